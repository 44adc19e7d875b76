"""PNG. Pillow would skip the checksums that TensorFlow insists on, and cut colour to 8 bits."""

import re
import struct
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from isal import isal_zlib

from shardwright.codecs.image.others import Other, decode_deep
from shardwright.codecs.image.raster import Raster, Size, orientation_in
from shardwright.schemas.arrays import Array, Mask
from shardwright.schemas.features.media import BadValueError, column_of_files

_SIGNATURE_BYTES = 8
_GREY, _PALETTE = 0, 3
_DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
"""The bits that a sample may have, by colour type."""
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_CHUNK_NAME = re.compile(rb"[A-Za-z]{2}[A-Z][A-Za-z]")


def are_sound(files: pa.Array, asked: Mask) -> Mask:
    """Its kernels are loaded only by a run that meets a PNG."""
    from shardwright.records import png_rows

    return png_rows.are_sound(files, asked)


class Png(Raster):
    format = "png"

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        if len(data) < 33 or not data.startswith(b"\0\0\0\rIHDR", _SIGNATURE_BYTES):
            raise self.damaged("its header is incomplete")
        width, height, self._bits, self._colours, methods, interlace = struct.unpack_from(
            ">IIBBHB", data, 16
        )
        if self._bits not in _DEPTHS.get(self._colours, ()) or methods or interlace > 1:
            raise self.damaged(f"colour type {self._colours} at {self._bits} bits is not valid")
        self.set_size(height, width)
        self.channels = 3 if self._colours & 2 else 1
        self.dtype = "uint16" if self._bits == 16 else "uint8"
        self.has_alpha = bool(self._colours & 4)
        self.has_palette = self._colours == _PALETTE or self._bits < 8
        self._key: bytes | None = None
        for name, start, stop in self._chunks():
            if name == b"IDAT":
                break
            if name == b"tRNS":
                self.has_alpha, self._key = True, data[start:stop]
            elif name == b"acTL":
                self.has_frames = int.from_bytes(data[start : start + 4]) > 1
            elif name == b"eXIf":
                self.orientation = orientation_in(data[start:stop].removeprefix(b"Exif\0\0"))
        self.decodable = (1, 3) if self.channels == 1 else (3,)
        # Below 8 bits, the alpha that TensorFlow adds is nearly transparent.
        self.decodable += (4,) * (self._bits >= 8 or self.has_alpha)

    def check(self) -> None:
        file = column_of_files([self.data])
        self.is_doubtful = not are_sound(file, np.ones(1, bool))[0]
        if self.is_doubtful:
            self.pixels()

    def pixels(self, at_least: Size | None = None) -> Array:
        if (plain := self._plain_pixels()) is not None:
            return plain
        view = memoryview(self.data)
        kept = [view[a - 8 : b + 4] for name, a, b in self._sound_chunks() if name in _PIXEL_CHUNKS]
        pixels = decode_deep(b"".join([view[:_SIGNATURE_BYTES], *kept]))
        if pixels is None:
            raise self.damaged("its pixels cannot be decoded")
        if self._colours == _GREY and self._key:
            opaque = np.iinfo(pixels.dtype).max
            key = int.from_bytes(self._key[:2]) * (opaque // (2**self._bits - 1))
            return np.dstack([pixels, np.where(pixels == key, 0, opaque).astype(pixels.dtype)])
        return pixels[..., ::3] if self.channels == 1 else pixels

    def indices(self) -> Array:
        if not self.has_palette:
            return self.pixels()
        if self._colours == _GREY:
            return self.pixels()[..., :1] // (255 // (2**self._bits - 1))
        self._sound_chunks()
        return Other(self.data, self.format).indices()

    def _plain_pixels(self) -> Array | None:
        """Of a file that passes the strict check, and holds each sample as it is."""
        if self.has_palette or self._key is not None:
            return None
        from shardwright.records import png_filters

        return png_filters.pixels_of(
            self.data, (*self.size, self.channels + self.has_alpha), self.dtype
        )

    def _chunks(self) -> Iterator[tuple[bytes, int, int]]:
        """Each chunk's name, with where its contents start and stop."""
        data, start, name = self.data, _SIGNATURE_BYTES + 8, b""
        while name != b"IEND":
            name, stop = (
                data[start - 4 : start],
                start + int.from_bytes(data[start - 8 : start - 4]),
            )
            # Pixels that are cut short still leave a header, which is read from a file's start.
            if start > len(data) or (stop + 4 > len(data) and name != b"IDAT"):
                raise BadValueError("is a truncated PNG: part of its data is missing; replace it")
            yield name, start, stop
            start = stop + 12

    def _sound_chunks(self) -> list[tuple[bytes, int, int]]:
        chunks, view = list(self._chunks()), memoryview(self.data)
        for name, start, stop in chunks:
            is_critical = name[:1].isupper()
            if not _CHUNK_NAME.fullmatch(name) or (is_critical and name not in _PIXEL_CHUNKS):
                raise self.damaged(f"it has an unknown chunk {name!r}")
            checksum = int.from_bytes(view[stop : stop + 4])
            if name in _PIXEL_CHUNKS and isal_zlib.crc32(view[start - 4 : stop]) != checksum:
                raise self.damaged(f"the checksum of {name.decode()} is wrong")
        places = [place for place, chunk in enumerate(chunks) if chunk[0] == b"IDAT"]
        if not places or places[-1] - places[0] >= len(places):
            raise self.damaged("its pixels are missing or scattered")
        return chunks
