"""A file's bytes in bounded pieces, inflated if they are compressed."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import pyarrow as pa
from isal import isal_zlib
from isal.igzip_lib import IsalError

Codec = Literal["gzip", "zlib"] | None

_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_FIRST_BYTES = 32 << 10
"""Pieces begin small, for those who want only a sample."""
_PIECE_BYTES = 2 << 20
_INPUT_BYTES = 256 << 10
_SIP_BYTES = 8


class Inflated(NamedTuple):
    data: bytes
    consumed: int
    """How much of the file has been used up."""


class InflateError(Exception):
    pass


def codec_by_magic(head: bytes) -> Codec:
    if head.startswith(b"\x1f\x8b"):
        return "gzip"
    is_zlib = len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0
    return "zlib" if is_zlib else None


def pieces(file: pa.NativeFile, codec: Codec, start: int = 0) -> Iterator[Inflated]:
    """Gives all that can be read before an InflateError. Only a plain file has a `start`."""
    file.seek(start)
    if codec is None:
        size = _FIRST_BYTES
        while data := file.read(size):
            yield Inflated(data, file.tell())
            size = min(2 * size, _PIECE_BYTES)
        return
    given = consumed = 0
    try:
        for piece in _inflate(file, codec, file.size()):
            given, consumed = given + len(piece.data), piece.consumed
            yield piece
    except IsalError:
        # The call that failed took its good output with it, so that stretch is read again in sips.
        file.seek(0)
        try:
            for data, position in _inflate(file, codec, consumed):
                if len(data) > given:
                    yield Inflated(data[given:], position)
                given = max(0, given - len(data))
        except IsalError:
            raise InflateError(f"the {codec} data is corrupt") from None


def _inflate(file: pa.NativeFile, codec: str, sip_from: int) -> Iterator[Inflated]:
    inflater = isal_zlib.decompressobj(_WINDOW_BITS[codec])
    size, waiting = _FIRST_BYTES, b""
    while True:
        wanted = min(_INPUT_BYTES, max(_SIP_BYTES, sip_from - file.tell()))
        waiting = waiting or file.read(wanted)
        if inflater.eof and not waiting:
            return
        if inflater.eof:
            # Concatenated gzip files are one gzip file.
            inflater = isal_zlib.decompressobj(_WINDOW_BITS[codec])
        data = inflater.decompress(waiting, size)
        if not (data or waiting or inflater.eof):
            raise InflateError(f"the {codec} data ends early, so the file was cut short")
        waiting = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        if data:
            yield Inflated(data, file.tell() - len(waiting))
            size = min(2 * size, _PIECE_BYTES)
