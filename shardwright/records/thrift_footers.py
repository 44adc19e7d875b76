"""A kernel that goes through the Thrift footers of many Parquet files, which lie end to end."""

from typing import Any, NamedTuple

import numpy as np
from numba import int64, types, uint64

from shardwright.records.primitives import (
    BYTES,
    INTS,
    OUT_BYTES,
    OUT_INTS,
    copy,
    get_u32,
    helper,
    kernel,
    put_varint,
)
from shardwright.schemas.arrays import Array

_MAGIC = int.from_bytes(b"PAR1", "little")
_FALSE, _BYTE, _I16, _I64, _DOUBLE, _BINARY, _LIST, _STRUCT = 2, 3, 4, 6, 7, 8, 9, 12
# The way to a field is a byte for each field's id, as parquet.thrift numbers them.
_ROWS, _GROUP, _ENCRYPTION, _CHUNK, _GROUP_ROWS = 0x03, 0x04, 0x08, 0x0401, 0x0403
_OTHER_FILE, _CHUNK_FACTS, _STATISTICS = 0x040101, 0x040103, 0x0401030C
_TEXT_BYTES = 0x0401031001
_DEEPEST = 7
_TABLE = types.int64[:, ::1]

TEXT_BYTES, VALUES, SIZE, STORED_SIZE, DATA_PAGE, DICTIONARY_PAGE = 0, 5, 6, 7, 9, 11
_STATISTIC, _FACTS = 12, 19
OLD_MOST, OLD_LEAST, NULLS, _, MOST, LEAST = range(_STATISTIC + 1, _FACTS)
"""The columns of `Footers.chunks`. Of the least and greatest values it has the lengths."""
START, HEAD_END, TAIL_START, GROUPS, CHUNKS, MOVED = range(6)
"""The columns of `Footers.files`. The last three tell where a file's share of that array ends."""


class Footers(NamedTuple):
    files: Array
    """A row for each after one of zeros. A file that is not plain has no row groups."""
    rows: Array
    """Of each row group."""
    chunks: Array
    """With -1 for what is not stated."""
    moved: Array
    """The row groups in Thrift, with offsets that count from the start of all the files.

    Each claims one row more than it has, so that a page of too many values shows in the total.
    """


def walk(data: Array, bounds: Array, has_pages: bool = True) -> Footers:
    """Files without pages are only footers, of which nothing is moved."""
    # Only the pages that are written to cost anything.
    most, files = len(data) // 32, np.zeros((len(bounds), MOVED + 1), np.int64)
    rows, chunks = np.empty(most, np.int64), np.empty((most, _FACTS), np.int64)
    moved = np.empty(4 * len(data) * has_pages, np.uint8)
    _walk(data, bounds, np.empty((_DEEPEST, 3), np.int64), files, rows, chunks, moved)
    return Footers(files, rows[: files[-1, GROUPS]], chunks[: files[-1, CHUNKS]], moved)


@helper
def _varint(data: Any, at: int, stop: int) -> tuple[int, int]:
    """With where it ends, which is past `stop` if it does not."""
    value = 0
    for shift in range(0, 7 * min(10, stop - at), 7):
        byte, at = int64(data[uint64(at)]), at + 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
    return 0, stop + 1


@helper
def _footer(
    data: Any, first: int, stop: int, stack: Any, file: Any, rows: Any, chunks: Any, moved: Any
) -> bool:
    """Adds one to the arrays, from where `file` says that they end. False unless it is plain."""
    at = copied = file[START]
    # In a list, `left` items of the kind `last` remain. In a struct, `last` is a field's id.
    depth, parent, left, last, untold = 0, 0, -1, 0, -1
    while at < stop:
        if not left or (left < 0 and not data[uint64(at)]):
            at += left < 0
            if not depth:
                return at == stop and not untold and file[TAIL_START] > 0
            if not left and parent == _GROUP:
                file[TAIL_START] = at
                if len(moved):
                    file[MOVED] = copy(moved, file[MOVED], data, copied, at - copied)
            depth -= 1
            parent, left, last = stack[depth, 0], stack[depth, 1], stack[depth, 2]
            continue
        if left > 0:
            way, kind, left = parent, max(last, _BYTE), left - 1
        else:
            header, at = int64(data[uint64(at)]), at + 1
            last, kind = last + (header >> 4), header & 15
            way = parent << 8 | last
            if header < 16 or last > 255 or way in (_ENCRYPTION, _OTHER_FILE):
                return False
            if (way == _ROWS and header != 16 | _I64) or (way == _GROUP and header != 16 | _LIST):
                return False
        before, value = at, 0
        if kind in (_STRUCT, _LIST):
            if depth == _DEEPEST or (kind == _LIST and left >= 0):
                return False
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = parent, left, last
            depth, parent, left, last = depth + 1, way, -1, 0
            if kind == _LIST:
                left, last, at = int64(data[uint64(at)] >> 4), int64(data[uint64(at)] & 15), at + 1
                if left == 15:
                    left, at = _varint(data, at, stop)
                copied = at if way == _GROUP else copied
            elif way in (_GROUP, _CHUNK):
                if max(file[GROUPS], file[CHUNKS]) == len(rows):
                    return False
                if way == _GROUP:
                    rows[file[GROUPS]] = 0
                for fact in range(_FACTS * (way == _CHUNK)):
                    chunks[file[CHUNKS], fact] = -1
                file[GROUPS if way == _GROUP else CHUNKS] += 1
            continue
        if _I16 <= kind <= _I64 or kind == _BINARY:
            value, at = _varint(data, at, stop)
            if kind == _BINARY and not 0 <= value <= stop - at:
                return False
            at, value = (at + value, value) if kind == _BINARY else (at, value >> 1 ^ -(value & 1))
        elif kind in (_BYTE, _DOUBLE):
            at += 1 if kind == _BYTE else 8
        elif kind > _FALSE:
            return False
        if left >= 0 or at > stop:
            continue
        if way == _ROWS:
            untold, file[HEAD_END] = value, before - 1
        elif way == _GROUP_ROWS and file[GROUPS]:
            rows[file[GROUPS] - 1], untold = value, untold - value
        elif way == _TEXT_BYTES and file[CHUNKS]:
            chunks[file[CHUNKS] - 1, TEXT_BYTES] = value
        elif parent == _STATISTICS and _STATISTIC + last < _FACTS and file[CHUNKS]:
            chunks[file[CHUNKS] - 1, _STATISTIC + last] = value
        elif parent == _CHUNK_FACTS and last < _STATISTIC and file[CHUNKS]:
            chunks[file[CHUNKS] - 1, last] = value
        is_offset = parent == _CHUNK_FACTS and last in (DATA_PAGE, DICTIONARY_PAGE)
        is_count = way == _GROUP_ROWS or way == _CHUNK_FACTS << 8 | VALUES
        if len(moved) and (is_offset or is_count) and kind == _I64 and value > 0:
            if value >> 31:
                return False
            end = copy(moved, file[MOVED], data, copied, before - copied)
            file[MOVED] = put_varint(moved, end, 2 * (value + (first if is_offset else 1)))
            copied = at
    return False


@kernel(BYTES, INTS, _TABLE, _TABLE, OUT_INTS, _TABLE, OUT_BYTES)
def _walk(
    data: Any, bounds: Any, stack: Any, files: Any, rows: Any, chunks: Any, moved: Any
) -> None:
    for number in range(len(bounds) - 1):
        first, stop, file = bounds[number], bounds[number + 1] - 8, files[number + 1]
        for column in range(GROUPS, MOVED + 1):
            file[column] = files[number, column]
        if stop - first < 4 or get_u32(data, stop + 4) != _MAGIC:
            continue
        file[START] = stop - int64(get_u32(data, stop))
        is_plain = file[START] >= first + 4
        is_plain = is_plain and _footer(data, first, stop, stack, file, rows, chunks, moved)
        for chunk in chunks[files[number, CHUNKS] : file[CHUNKS] if len(moved) else 0]:
            # Among other files, a chunk that left its own would be read from a neighbour.
            page = chunk[DICTIONARY_PAGE] if chunk[DICTIONARY_PAGE] > 0 else chunk[DATA_PAGE]
            room = file[START] - first - min(page, chunk[DATA_PAGE])
            is_plain &= chunk[DATA_PAGE] > 0 and chunk[VALUES] > 0 and 0 < chunk[SIZE] < 1 << 31
            is_plain &= 0 < chunk[STORED_SIZE] <= room
        for column in range(GROUPS, MOVED + 1):
            file[column] = file[column] if is_plain else files[number, column]
