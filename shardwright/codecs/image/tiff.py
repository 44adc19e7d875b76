"""TIFF, through tifffile. Pillow would drop bands, and scramble planes of 16 bits."""

import contextlib
import io
from typing import Any

import numpy as np

from shardwright.codecs.image.geometry import upright
from shardwright.codecs.image.others import Other
from shardwright.codecs.image.raster import ORIENTATION_TAG, Raster, Size
from shardwright.schemas.arrays import Array
from shardwright.schemas.features.media import BadValueError

_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 1, 2, 3, 5, 6, 8
_PREMULTIPLIED, _ALPHA = 1, 2
_MOST_BYTES = 2_000_000_000


class Tiff(Raster):
    format = "tiff"
    _stack: Any

    def __init__(self, data: bytes) -> None:
        import tifffile

        super().__init__(data)
        with self._decoding():
            file = tifffile.TiffFile(io.BytesIO(data))
            pages: list[Any] = list(file.pages)
            if not pages:
                raise self.damaged("it has no page")
            # Overviews and validity masks go with a page, and are no frames.
            whole = [one for one in pages if not (one.is_reduced or one.is_mask)] or pages
            self._page = page = whole[0]
            planes, depth, height, width, samples = page.shaped
            self._stack, self._band_axis = _stack_of_bands(file) if len(whole) > 1 else (None, 0)
            self.channels = planes * samples
            if self._stack:
                sides = list(self._stack.shape)
                self.channels = sides.pop(self._band_axis)
                height, width = sides
            self.set_size(height, width)
            # ImageJ gives a large stack only one page.
            frames = max(len(whole), depth, (file.imagej_metadata or {}).get("images", 1))
            self.has_frames = frames > 1 and not self._stack
            self._read_samples(page)
            turn = page.tags.valueof(ORIENTATION_TAG, 1)
            self.orientation = int(turn) if turn in range(1, 9) else 1
            self._shown = self._as_shown(page)
        if self._shown:
            self.channels, self.has_alpha = self._shown.channels, self._shown.has_alpha
        self.has_bands = self.channels not in (1, 3)
        if any(one.is_mask for one in pages):
            self.repairs.append("TIFF with a validity mask, which is not stored")

    def pixels(self, at_least: Size | None = None) -> Array:
        if not self._shown:
            return self._samples()
        pixels = self._shown.pixels()
        self.repairs += self._shown.repairs
        # Pillow turns a TIFF upright, which `orientation` has yet to do.
        turn = self._shown.orientation
        return upright(pixels, {6: 8, 8: 6}.get(turn, turn))

    def indices(self) -> Array:
        if self.has_palette:
            return self._samples()[..., :1]
        return self._samples() if self.channels == 1 else self.pixels()

    def _read_samples(self, page: Any) -> None:
        if page.dtype is None:
            raise _unsupported(f"samples of {page.bitspersample} bits in this format")
        dtype, extras = page.dtype, tuple(page.extrasamples)
        if dtype.kind == "c":
            dtype, self.channels = np.finfo(dtype).dtype, 2 * self.channels
            self.repairs.append("complex band split into real and imaginary")
        self.dtype = "uint8" if dtype.kind == "b" else dtype.name
        if self.size[0] * self.size[1] * self.channels * dtype.itemsize > _MOST_BYTES:
            raise BadValueError("is too large: its bands are past the limit of 2 GB")
        is_shallow = self.channels == 1 and page.bitspersample < 8
        self.has_palette = page.photometric == _PALETTE or is_shallow
        colours = {_GREY: 1, _RGB: 3}.get(page.photometric)
        if extras in ((_PREMULTIPLIED,), (_ALPHA,)) and self.channels - 1 == colours:
            self.has_alpha = page.bitspersample in (8, 16) and dtype.kind == "u"
            self.is_premultiplied = self.has_alpha and extras == (_PREMULTIPLIED,)
            self.channels -= self.has_alpha

    def _as_shown(self, page: Any) -> Other | None:
        """Pillow's reading, where the samples stand for colours and it knows which."""
        is_coded = page.photometric in (_WHITE_IS_ZERO, _CMYK, _YCBCR, _LAB) or self.has_palette
        is_plain = self.dtype == "uint8" and 0 not in page.extrasamples and not self._stack
        if is_coded and is_plain and page.index == 0:
            with contextlib.suppress(BadValueError):
                return Other(self.data, self.format)
        return None

    def _samples(self) -> Array:
        import tifffile

        page = self._page
        if page.compression not in tifffile.TIFF.DECOMPRESSORS:
            raise _unsupported(f"the compression {getattr(page.compression, 'name', 'unknown')}")
        with self._decoding():
            for one in self._stack or [page]:
                # Or tifffile would give zeros for what is missing.
                ends = np.add(one.dataoffsets, one.databytecounts)
                if ends.max() > len(self.data):
                    raise BadValueError(
                        "is a truncated TIFF: part of its data is missing; replace it"
                    )
            if self._stack:
                pixels = np.moveaxis(self._stack.asarray(maxworkers=1), self._band_axis, 2)
            else:
                planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
                pixels = np.moveaxis(planes, 0, 2).reshape(*self.size, -1)
        pixels = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))
        return pixels.view(self.dtype)

    def _blamed(self, error: Exception) -> BadValueError:
        is_valid = isinstance(error, NotImplementedError | ImportError)
        return _unsupported(str(error)) if is_valid else self.damaged(error)


def _stack_of_bands(file: Any) -> tuple[Any, int]:
    """The pages and their axis of bands, if the file says that together they are one image."""
    stack = file.series[0]
    if len(file.series) == 1 and stack.axes == "CYX":
        return stack, 0
    # Given height, width and bands, tifffile and scikit-image write each row as a page.
    is_rows = stack.kind == "shaped" and stack.axes == "QYX" and len(file.series) == 1
    return (stack, 2) if is_rows and stack.shape[2] < min(stack.shape[:2]) else (None, 0)


def _unsupported(what: str) -> BadValueError:
    return BadValueError(f"is a TIFF of a kind that cannot be read ({what}); save it anew")
