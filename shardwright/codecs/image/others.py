"""GIF, WebP, BMP and the rarer formats, through Pillow."""

import io
import struct

import numpy as np

from shardwright.codecs.image.feature import MAX_PIXELS
from shardwright.codecs.image.raster import ORIENTATION_TAG, Raster, Size
from shardwright.schemas.arrays import Array
from shardwright.schemas.features.media import BadValueError

_DEEP_GREYS = {"I;16": "uint16", "I;16B": "uint16", "I;16L": "uint16", "I": "int32", "F": "float32"}


class Other(Raster):
    def __init__(self, data: bytes, format: str) -> None:
        import PIL.Image

        super().__init__(data)
        self.format = format
        with self._decoding():
            self._image = image = PIL.Image.open(io.BytesIO(data), formats=[format.upper()])
            self.set_size(image.height, image.width)
            self.has_frames = getattr(image, "is_animated", False)
            self.has_alpha = image.has_transparency_data
            self.has_palette = image.mode in ("P", "PA", "1")
            self.channels = 1 if image.mode in ("1", "L", "LA", *_DEEP_GREYS) else 3
            self.dtype = self._depth()
            self.decodable = self._decodable()
            turn = image.getexif().get(ORIENTATION_TAG, 1)
        self.orientation = turn if turn in range(1, 9) else 1

    def pixels(self, at_least: Size | None = None) -> Array:
        image = self._image
        if image.mode == "CMYK":
            self.repairs.append("CMYK turned into RGB")
        with self._decoding():
            image.load()
            if image.mode in _DEEP_GREYS:
                return self._as_array(image)
            if self.dtype == "uint8":
                mode = ("L" if self.channels == 1 else "RGB") + "A" * self.has_alpha
                return self._as_array(image if image.mode == mode else image.convert(mode))
        pixels = decode_deep(self.data)
        if pixels is None or pixels.dtype != self.dtype or image.mode == "CMYK":
            raise BadValueError("has 16-bit colour of a kind that cannot be read; save it as PNG")
        return pixels

    def indices(self) -> Array:
        if not self.has_palette:
            return self.pixels()
        with self._decoding():
            indices = self._as_array(self._image)[..., :1]
        return np.minimum(indices, 1) if self._image.mode == "1" else indices

    def _as_array(self, image: object) -> Array:
        return np.atleast_3d(np.asarray(image)).astype(self.dtype, copy=False)

    def _depth(self) -> str:
        image = self._image
        if self.format == "ppm":
            arguments = image.tile[0].args
            largest = arguments[-1] if isinstance(arguments, tuple) else 0
            return "uint16" if image.mode == "I" or largest > 255 else "uint8"
        return _DEEP_GREYS.get(image.mode, "uint8")

    def _decodable(self) -> tuple[int, ...]:
        image = self._image
        if self.format == "webp":
            return (4,) if self.has_alpha else (3,)
        if self.format == "gif":
            covered = image.tile[0].extents == (0, 0, *image.size)
            # TensorFlow reads on to the trailer, and takes the canvas size from the frames.
            return (3,) if covered and not self.has_alpha and self.data.endswith(b"\0;") else ()
        if self.format == "bmp":
            start, header, bits, compression = struct.unpack_from("<II10xHI", self.data, 10)
            size = start + (image.width * 3 + 3) // 4 * 4 * image.height
            is_plain = header >= 40 and (bits, compression, size) == (24, 0, len(self.data))
            return (3,) if is_plain else ()
        return ()

    def _blamed(self, error: Exception) -> BadValueError:
        import PIL.Image

        if isinstance(error, PIL.Image.DecompressionBombError):
            return BadValueError(f"is too large: past the limit of {MAX_PIXELS:,} pixels")
        if isinstance(error, PIL.UnidentifiedImageError):
            return self.damaged("its header is broken, or of a kind that cannot be read")
        return self.damaged(error)


def decode_deep(data: bytes) -> Array | None:
    """OpenCV's codecs alone keep 16 bits of colour."""
    import cv2

    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        return None
    return None if pixels is None else _swap_red_and_blue(np.atleast_3d(pixels))


def encode_png(pixels: Array) -> bytes:
    import cv2

    return cv2.imencode(".png", _swap_red_and_blue(pixels))[1].tobytes()


def _swap_red_and_blue(pixels: Array) -> Array:
    import cv2

    code = {3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGBA}.get(pixels.shape[2])
    return pixels if code is None else cv2.cvtColor(pixels, code)
