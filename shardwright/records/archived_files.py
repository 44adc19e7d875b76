"""Many small members of a local archive at once, read and inflated without the GIL."""

import contextlib
import ctypes
from typing import Any

import numpy as np
import pyarrow as pa
from imagecodecs import _deflate
from numba import int32, int64, uint32

from shardwright.records.intrinsics import address, call
from shardwright.records.primitives import (
    INTS,
    OUT_BYTES,
    OUT_FLAGS,
    OUT_INTS,
    addresses_in,
    copy,
    get_u32,
    helper,
    kernel,
)
from shardwright.schemas import arrays
from shardwright.storage.archives.members import DEFLATED, PLAIN, Member

_NAMES = ("alloc_decompressor", "deflate_decompress", "free_decompressor", "crc32")
_FUNCTIONS = np.append(
    addresses_in(ctypes.CDLL(_deflate.__file__), *(f"libdeflate_{name}" for name in _NAMES)),
    addresses_in(ctypes.CDLL(None), "pread"),
)
_ALLOCATE, _INFLATE, _FREE, _CRC, _READ = range(5)
_SIGNATURE, _HEADER_BYTES = int.from_bytes(b"PK\3\4", "little"), 30
_SLACK = 2048
"""For a zip member's header, and for what does not shrink. One that needs more is not read."""
_MOST_FILES = 64
_FIELDS, _IN_TAR = 7, -1


def read_members(members: list[tuple[tuple[str, int], Member] | None]) -> pa.Array:
    """Each is in a file, in an archive that begins there. Null for any not found to be sound."""
    files, rows = dict[str, int](), [(0,) * _FIELDS] * len(members)
    with contextlib.ExitStack() as stack:
        for row, found in enumerate(members):
            if found and (found[0][0] in files or len(files) < _MOST_FILES):
                (path, start), (offset, size, _, crc, method, packed, end, *_) = found
                if path not in files:
                    files[path] = stack.enter_context(open(path, "rb", buffering=0)).fileno()
                crc = _IN_TAR if crc is None else crc
                rows[row] = start + offset, size, packed, start + end, method, crc, files[path]
        table = np.array(rows, np.int64)
        data, offsets = pa.allocate_buffer(int(table[:, 1].sum())), np.zeros(len(rows) + 1, "i8")
        valid, raw = np.zeros(len(rows), bool), np.empty(table[:, 1].max() + _SLACK, np.uint8)
        if data.size:
            _read(_FUNCTIONS, table.ravel(), raw, np.frombuffer(data, np.uint8), offsets, valid)
    buffers = [arrays.from_numbers(valid).buffers()[1], pa.py_buffer(offsets), data]
    return pa.Array.from_buffers(pa.large_binary(), len(rows), buffers)


@helper
def _unzip(c: Any, inflater: int, member: Any, raw: Any, length: int, out: Any, to: int) -> bool:
    size, packed, method, crc = member[1], member[2], member[4], member[5]
    if length < _HEADER_BYTES or get_u32(raw, 0) != _SIGNATURE:
        return False
    at = _HEADER_BYTES + (int64(get_u32(raw, 26)) & 0xFFFF) + (int64(get_u32(raw, 26)) >> 16)
    if not 0 <= packed <= length - at:
        return False
    given = inflater, address(raw, at), packed, address(out, to), size, 0
    if method == PLAIN and packed == size:
        copy(out, to, raw, at, size)
    elif method != DEFLATED or not inflater or int32(call(c[_INFLATE], given)):
        return False
    return uint32(call(c[_CRC], (0, address(out, to), size))) == crc


@kernel(INTS, INTS, OUT_BYTES, OUT_BYTES, OUT_INTS, OUT_FLAGS)
def _read(c: Any, table: Any, raw: Any, out: Any, ends: Any, valid: Any) -> None:
    inflater = call(c[_ALLOCATE], (0,))
    for row in range(len(valid)):
        member, to = table[row * _FIELDS : (row + 1) * _FIELDS], ends[row]
        offset, size, end, file = member[0], member[1], member[3], member[6]
        if size and member[5] == _IN_TAR:
            valid[row] = call(c[_READ], (file, address(out, to), size, offset)) == size
        elif size:
            wanted = max(0, min(end - offset, len(raw)))
            length = call(c[_READ], (file, address(raw, 0), wanted, offset))
            valid[row] = _unzip(c, inflater, member, raw, length, out, to)
        ends[row + 1] = to + size * valid[row]
    call(c[_FREE], (inflater,))
