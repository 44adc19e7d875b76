"""JPEG, through a decoder that reports libjpeg's warnings. TensorFlow's hides them."""

import re
import struct

import numpy as np
import simplejpeg

from shardwright.codecs.image import jpeg_headers
from shardwright.codecs.image.jpeg_headers import APP0, APP1, APP2, APP14, END, START, START_OF_SCAN
from shardwright.codecs.image.others import Other
from shardwright.codecs.image.raster import Raster, Size, orientation_in
from shardwright.schemas.arrays import Array, Mask
from shardwright.schemas.features.media import BadValueError

QUALITY = 95
_SEQUENTIAL, _PROGRESSIVE = (0xC0, 0xC1), 0xC2
_MOST_SHRUNK_PIXELS = 1 << 22
"""The kernel needs about 30 bytes for each."""
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
_MOST_SPARE_BYTES = 7
"""Webcams round a frame up with whatever their buffer held."""
_STRAY = "JPEG with stray bytes"


def are_whole(data: Array, offsets: Array, asked: Mask) -> Mask:
    """Its kernel is loaded only by a run that checks a JPEG."""
    from shardwright.records import jpeg_scans

    return jpeg_scans.are_whole(data, offsets, asked)


class Jpeg(Raster):
    format = "jpeg"

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._process = self._components = marker = 0
        self._has_extras = False
        for marker, start, stop in jpeg_headers.segments(data):
            if marker in jpeg_headers.FRAMES and stop - start >= 6:
                _, height, width, self._components = struct.unpack_from(">BHHB", data, start)
                self._process = marker
                self.set_size(height, width)
            elif marker == APP1 and data.startswith(b"Exif\0\0", start) and self.orientation == 1:
                self.orientation = orientation_in(data[start + 6 : stop])
            elif marker == APP2 and data.startswith(b"MPF\0", start):
                self._has_extras = True
        if not self._process or marker != START_OF_SCAN:
            raise self.damaged("its header is incomplete")
        self.channels = 1 if self._components == 1 else 3
        if self._components != 4 and self._process in (*_SEQUENTIAL, _PROGRESSIVE):
            self.decodable = (1, 3)

    @property
    def plain_colours(self) -> str | None:
        """The colour space, if the header is sequential and gives libjpeg nothing to warn of."""
        if self._process not in _SEQUENTIAL or self._has_extras:
            return None
        try:
            return simplejpeg.decode_jpeg_header(self.data, strict=True)[2]
        except (ValueError, KeyError):  # The second is for a sampling that it has no name for.
            return None

    def check(self) -> None:
        data, offsets = np.frombuffer(self.data, np.uint8), np.array([0, len(self.data)])
        if not (self.plain_colours and are_whole(data, offsets, np.ones(1, bool))[0]):
            self._decode_least()

    def vouches_for(self, data: bytes) -> bool:
        """Whether another file with this very header decodes, and needs no repair."""
        self.data, self.repairs = data, []
        try:
            self._decode_least()
        except BadValueError:
            return False
        return not self.repairs

    def pixels(self, at_least: Size | None = None) -> Array:
        (height, width), (least_height, least_width) = self.size, at_least or self.size
        if at_least and (shrunk := self._shrunk(at_least)) is not None:
            return shrunk
        # Other factors have no SIMD code, so they are no faster than the next larger size.
        factor = next(
            (f for f in (8, 4, 2) if height >= least_height * f and width >= least_width * f), 1
        )
        size = -(-height // factor), -(-width // factor)
        pixels = self._colours(size)
        if pixels.shape[:2] == self.size or not (height % factor or width % factor):
            return pixels
        import cv2

        # The last row and column stand for fewer pixels, so the size alone would squeeze the rest.
        down, across = factor * least_height / height, factor * least_width / width
        pixels = cv2.resize(pixels, None, fx=across, fy=down, interpolation=cv2.INTER_AREA)
        return np.atleast_3d(pixels)[:least_height, :least_width]

    def _colours(self, size: Size) -> Array:
        if self._components != 4:
            return self._decode("GRAY" if self.channels == 1 else "RGB", size)
        self.repairs.append("CMYK turned into RGB")
        # Files hold the inks inverted, as Adobe's programs wrote them.
        light = self._decode("CMYK", size).astype(np.uint16)
        return ((light[..., :3] * light[..., 3:] + 127) // 255).astype(np.uint8)

    def _shrunk(self, size: Size) -> Array | None:
        is_smaller = size != self.size and size[0] <= self.size[0] and size[1] <= self.size[1]
        if not is_smaller or size[0] * size[1] > _MOST_SHRUNK_PIXELS:
            return None
        from shardwright.records import jpeg_shrinking

        is_known = self.plain_colours in ("Gray", "YCbCr")
        return jpeg_shrinking.shrunk(self.data, *size) if is_known else None

    def _decode_least(self) -> None:
        # Every coefficient is still read, but an eighth of the size in grey is all that is made.
        self._decode("GRAY", (1, 1))

    def _decode(self, colours: str, at_least: Size) -> Array:
        def decode(data: bytes, strict: bool = True) -> Array:
            return simplejpeg.decode_jpeg(
                data, colours, min_height=at_least[0], min_width=at_least[1], strict=strict
            )

        if self._has_extras:
            self.repairs.append("JPEG with a preview or second view, which is not loaded")
        try:
            pixels = decode(self.data)
        except ValueError as warning:
            if "subsampling level" in str(warning):
                return self._decode_leniently(colours)
            # Only the first warning is told, and a harmless one may hide missing data.
            self._report(str(warning))
            tidy = self._tidied()
            try:
                return decode(tidy)
            except ValueError as error:
                if not (left := _LEFT_OVER.search(str(error))):
                    raise self._refusal(str(error)) from None
            if not _is_padding(tidy, int(left[1])):
                raise self.damaged(f"its pixels end {left[1]} bytes before their data") from None
            return decode(tidy, strict=False)
        if not self._has_extras and not self.data.endswith(END):
            self.repairs.append(_STRAY)
        return pixels

    def _decode_leniently(self, colours: str) -> Array:
        """The strict decoder knows only the usual samplings."""
        if colours == "CMYK":
            raise BadValueError("is a CMYK JPEG of a rare kind; save it as RGB")
        self.repairs.append("JPEG with a rare sampling, in which gaps cannot be detected")
        return Other(self.data, self.format).pixels()

    def _report(self, warning: str) -> None:
        if "Premature end of JPEG file" in warning and self._process in _SEQUENTIAL:
            self.data += END
            self.repairs.append("missing JPEG end marker added")
        else:
            self.repairs.append(_STRAY if "extraneous" in warning else "JPEG with an odd header")

    def _tidied(self) -> bytes:
        """The same scans behind a header that gives libjpeg nothing to warn of."""
        parts, stop = [START], 0
        for marker, start, stop in jpeg_headers.segments(self.data):
            segment = self.data[start - 4 : stop]
            if marker == APP0 and segment.startswith(b"JFIF\0", 4):
                parts.append(segment[:9] + b"\1" + segment[10:])
            elif marker == START_OF_SCAN and self._process in _SEQUENTIAL:
                # Some phones leave these three unset, as a sequential scan has no use for them.
                parts.append(segment[:-3] + b"\0\x3f\0")
            elif marker < APP0 or marker == APP14:
                parts.append(segment)
        return b"".join([*parts, self.data[stop:]])

    def _refusal(self, error: str) -> BadValueError:
        if "premature end" in error.lower():
            return BadValueError("is a truncated JPEG: part of its data is missing; replace it")
        return self.damaged(error.rpartition("(): ")[2])


def _is_padding(data: bytes, left_over: int) -> bool:
    """Zeros or text. Damage that makes the decoder lose its place leaves coded pixels instead."""
    end = data.find(END, jpeg_headers.segments(data)[-1][2])
    return left_over <= _MOST_SPARE_BYTES or data[end - left_over : end].isascii()


def encode(pixels: Array) -> bytes:
    colours, sampling = ("GRAY", "Gray") if pixels.shape[2] == 1 else ("RGB", "420")
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), QUALITY, colours, sampling)
