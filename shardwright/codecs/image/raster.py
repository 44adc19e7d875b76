"""What every kind of image tells from its header, and how it gives its pixels."""

import contextlib
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator

from shardwright.codecs.image.feature import too_large
from shardwright.errors import is_passing
from shardwright.schemas.arrays import Array
from shardwright.schemas.features.media import BadValueError

Size = tuple[int, int]
"""Height and width."""
ORIENTATION_TAG = 0x0112


class Raster(ABC):
    """Making one reads the header only."""

    format: str
    size: Size
    """As the pixels lie in the file, before `orientation`."""
    channels = 3
    """Not counting alpha."""
    dtype = "uint8"
    has_alpha = False
    """It may still be opaque everywhere."""
    is_premultiplied = False
    """Its colours have been weighted by alpha already."""
    has_bands = False
    """Its channels are neither grey nor colours, and none of them is alpha."""
    has_frames = False
    has_palette = False
    is_doubtful = False
    """`check` found it decodable, but not strictly as its format prescribes."""
    orientation = 1
    decodable: tuple[int, ...] = ()
    """The channel counts at which TensorFlow gives the right pixels."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.repairs: list[str] = []

    def set_size(self, height: int, width: int) -> None:
        if not height or not width:
            raise BadValueError(f"has no pixels: its size is {height}x{width}")
        if excess := too_large(height, width):
            raise BadValueError(f"is too large: {excess}")
        self.size = height, width

    @property
    def upright_size(self) -> Size:
        return self.size[::-1] if self.orientation > 4 else self.size

    @abstractmethod
    def pixels(self, at_least: Size | None = None) -> Array:
        """Height, width and channels, alpha last. They may be scaled down as far as `at_least`."""

    def indices(self) -> Array:
        """The same for a mask: the numbers in the file, not the colours that they stand for."""
        return self.pixels()

    def check(self) -> None:
        """Proves that all of it can be decoded."""
        self.pixels()

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[None]:
        """Around a library's reader, which answers a damaged file with errors of every kind."""
        try:
            yield
        except Exception as error:
            if isinstance(error, BadValueError | MemoryError) or is_passing(error):
                raise
            raise self._blamed(error) from None

    def _blamed(self, error: Exception) -> BadValueError:
        return self.damaged(error)

    def damaged(self, why: object) -> BadValueError:
        return BadValueError(f"is a damaged {self.format.upper()} ({why}); replace it")


class Pixels(Raster):
    """An array of height, width and channels."""

    format = "array"

    def __init__(self, pixels: Array) -> None:
        super().__init__(b"")
        self._pixels = pixels
        self.set_size(*pixels.shape[:2])
        self.channels, self.dtype = pixels.shape[2], pixels.dtype.name

    def pixels(self, at_least: Size | None = None) -> Array:
        return self._pixels


def orientation_in(exif: bytes) -> int:
    """Pillow takes longer over this one tag than a thumbnail takes to decode."""
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (start,) = struct.unpack_from(order + "I", exif, 4)
        (entries,) = struct.unpack_from(order + "H", exif, start)
        for entry in range(start + 2, start + 2 + 12 * entries, 12):
            tag, kind = struct.unpack_from(order + "HH", exif, entry)
            if tag == ORIENTATION_TAG:
                (value,) = struct.unpack_from(order + ("H" if kind == 3 else "I"), exif, entry + 8)
                return value if 1 <= value <= 8 else 1
    except struct.error:
        pass  # Viewers, too, show an image with broken EXIF as it lies.
    return 1
