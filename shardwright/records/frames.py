"""Reading TFRecord frames, with both checksums checked and any damage located.

A kernel is used only on request, since importing Numba would take longer than the whole of
`inspect`.
"""

import contextlib
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import google_crc32c
import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.errors import SourceError, count
from shardwright.records.inflating import Codec, InflateError, codec_by_magic, pieces
from shardwright.schemas.arrays import Array, Mask, offsets_from

_LENGTH = struct.Struct("<Q")
_HEADER, _FRAME = 12, 16
_MOST_BYTES = 2**31 - 1
"""Protobuf's limit for a message."""
_BLOCK_RECORDS = 8192


class Mark(NamedTuple):
    """Where a record begins: its row, and its byte offset before compression."""

    row: int = 0
    offset: int = 0


START = Mark()


class Block(NamedTuple):
    """A run of whole, sound records."""

    path: str
    records: list[bytes]
    start: Mark
    end: Mark
    share: float
    """About how much of the file lies before `end`."""


class DamageError(SourceError):
    def __init__(self, path: str, at: Mark, reason: str, codec: Codec = None) -> None:
        inflated = " of the uncompressed data" if codec else ""
        self.finding = (
            f"{path} is damaged at byte {at.offset:,}{inflated}, "
            f"after {count(at.row, 'good record')}: {reason}"
        )
        super().__init__(
            f"{self.finding}.\nCopy or write the file again, or leave it out.",
            {"file": path, "offset": at.offset, "good_records": at.row, "reason": reason},
        )
        self._arguments = (path, at, reason, codec)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), self._arguments


def sniff(path: str) -> tuple[Codec, bool]:
    """A file's compression, by its content, and whether it begins with a record."""
    with _opened(path) as file:
        return _sniff(file)


def read_blocks(path: str, start: Mark = START, in_bulk: bool = False) -> Iterator[Block]:
    """Every record up to the first damage, for which it then raises a DamageError.

    Memory follows the bytes that are really there, never a length field.
    """
    with _opened(path) as file:
        codec, size = _sniff(file)[0], file.size()
        at, held, held_bytes, needed = start, list[bytes](), 0, _HEADER
        try:
            for piece, consumed in pieces(file, codec, start.offset):
                held.append(piece)
                held_bytes += len(piece)
                if held_bytes < needed:
                    continue
                data = b"".join(held)
                records, offsets, fault = (_split_in_bulk if in_bulk else _split)(data)
                first, scale = at, consumed / size / (at.offset + len(data))
                for row in range(0, len(records), _BLOCK_RECORDS):
                    stop = min(len(records), row + _BLOCK_RECORDS)
                    end = Mark(first.row + stop, first.offset + int(offsets[stop]))
                    yield Block(path, records[row:stop], at, end, end.offset * scale)
                    at = end
                rest = data[at.offset - first.offset :]
                held, held_bytes, needed = [rest], len(rest), _HEADER
                if len(rest) >= _HEADER and not fault:
                    needed = _LENGTH.unpack_from(rest)[0] + _FRAME
                    fault = _fault_in_header(rest, None if codec else size - at.offset)
                if fault:
                    raise DamageError(path, at, _for_row(fault, at), codec)
        except InflateError as error:
            raise DamageError(path, at, str(error), codec) from None
        if held_bytes:
            raise DamageError(path, at, _CUT_SHORT, codec)


def ends_whole(path: str, within: int) -> bool:
    """Whether a plain file ends with a frame of at most so many bytes. Reads only those."""
    with _opened(path) as file:
        file.seek(max(0, file.size() - within))
        tail = file.read()
    if len(tail) < _FRAME:
        return False
    # A frame that ends the file has a length that counts down to its end.
    lengths = np.arange(len(tail) - _FRAME, -1, -1, dtype=np.uint32)
    found = np.flatnonzero(_words(tail)[: len(lengths)] == lengths)
    return any(_split(tail[start:])[0] for start in found[-8:].tolist())


_CUT_SHORT = "it ends inside a record, so it was cut short or never closed"
_BAD_LENGTH = "the checksum of a record's length is wrong"


def _for_row(fault: str, at: Mark) -> str:
    if fault == _BAD_LENGTH and not at.row:
        return "it does not begin with a record, so it may not be a TFRecord file at all"
    return fault


@contextlib.contextmanager
def _opened(path: str) -> Iterator[pa.NativeFile]:
    try:
        with storage.open_input(path) as file:
            yield file
    except FileNotFoundError:
        raise SourceError(f"{path} is missing. Restore it.", {"file": path}) from None
    except OSError as error:
        raise SourceError(f"cannot read {path}: {error}.", {"file": path}) from None


def _sniff(file: pa.NativeFile) -> tuple[Codec, bool]:
    head = file.read(_HEADER)
    # A plain file's first length can look like either magic number.
    if _is_header(head):
        return None, True
    if not (codec := codec_by_magic(head)):
        return None, False
    inflated = b""
    try:
        for piece in pieces(file, codec):
            if len(inflated := inflated + piece.data) >= _HEADER:
                break
    except InflateError:
        # One in 500 damaged plain files begins as zlib data does.
        return (codec if codec == "gzip" or head[0] == 0x78 else None), False
    return codec, _is_header(inflated)


def _is_header(data: bytes) -> bool:
    return len(data) >= _HEADER and bool(_checksums_match([data[:8]], _words(data[8:_HEADER]))[0])


def _fault_in_header(data: bytes, bytes_left: int | None) -> str | None:
    (length,) = _LENGTH.unpack_from(data)
    if not _is_header(data):
        return _BAD_LENGTH
    if length > _MOST_BYTES:
        return f"a record claims {length:,} bytes, and protobuf's limit is {_MOST_BYTES:,}"
    return _CUT_SHORT if bytes_left is not None and length + _FRAME > bytes_left else None


def _split(data: bytes) -> tuple[list[bytes], Array, str | None]:
    """The sound records at the start of `data`, their offsets, and what is wrong with the next."""
    records, at, last, length_at = [], 0, len(data) - _FRAME, _LENGTH.unpack_from
    while at <= last and (end := at + length_at(data, at)[0]) <= last:
        records.append(data[at + _HEADER : end + _HEADER])
        at = end + _FRAME
    lengths = np.fromiter(map(len, records), np.int64, len(records))
    offsets, words = offsets_from(lengths + _FRAME), _words(data)
    headers = _checksums_match(map(_LENGTH.pack, map(len, records)), words[offsets[:-1] + 8])
    sound = headers & _checksums_match(records, words[offsets[1:] - 4])
    if sound.all():
        return records, offsets, None
    bad = int(sound.argmin())
    fault = "the checksum of a record's bytes is wrong" if headers[bad] else _BAD_LENGTH
    return records[:bad], offsets, fault


def _split_in_bulk(data: bytes) -> tuple[list[bytes], Array, str | None]:
    from shardwright.records.frame_checks import sound_offsets

    offsets = sound_offsets(data)
    starts, stops = (offsets[:-1] + _HEADER).tolist(), (offsets[1:] - _FRAME + _HEADER).tolist()
    fault = _split(rest)[2] if len(rest := data[offsets[-1] :]) >= _FRAME else None
    return [data[start:stop] for start, stop in zip(starts, stops, strict=True)], offsets, fault


def _words(data: bytes) -> Array:
    """The 32-bit word that begins at each byte."""
    return np.ndarray((len(data) - 3,), "<u4", data, strides=(1,))


def _checksums_match(parts: Iterable[bytes], stored: Array) -> Mask:
    crcs = np.fromiter(map(google_crc32c.value, parts), np.uint32, len(stored))
    return ((crcs >> 15) | (crcs << 17)) + np.uint32(0xA282EAD8) == stored
