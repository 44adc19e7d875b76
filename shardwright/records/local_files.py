"""System calls for many small files at once, since each would take the GIL back in between.

Whatever does not go well is left to `storage`, which tries again and tells why.
"""

import ctypes
import os
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import int32, int64, types

from shardwright.records.columns import strings_of
from shardwright.records.intrinsics import address, call
from shardwright.records.primitives import (
    BYTES,
    INT,
    INTS,
    OUT_BYTES,
    OUT_FLAGS,
    OUT_INTS,
    addresses_in,
    copy,
    get_u32,
    get_u64,
    helper,
    kernel,
)
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array, Mask
from shardwright.schemas.names import numbers_joined

_LIBC = ctypes.CDLL(None)
_ADVICE = ["posix_fadvise"] * hasattr(_LIBC, "posix_fadvise")
_READING = addresses_in(_LIBC, "open", "read", "close", *_ADVICE)
_WILL_NEED = getattr(os, "POSIX_FADV_WILLNEED", 0)
_AT_ONCE = 8
"""Files that a disk is asked for before the first is awaited."""
_READ_ONLY = os.O_RDONLY | os.O_CLOEXEC
_PATH_BYTES = 4096
# Linux's statx has one layout on every processor, which stat has not.
_HERE, _STATUS_BYTES = -100, 256
_WANTED = 0x4 | 0x100 | 0x200 | 0x80 | 0x40
_LINKS, _INODE, _SIZE, _CHANGED, _MODIFIED = 16, 32, 40, 96, 112


class Statuses(NamedTuple):
    """With -1 for a file that was not found."""

    sizes: Array
    modified: Array
    changed: Array
    inodes: Array
    links: Array

    @property
    def versions(self) -> pa.Array:
        """As `storage.stat` gives them."""
        return numbers_joined(self.modified, self.changed)


def read_files(paths: pa.Array, sizes: Array) -> pa.Array:
    """That many bytes of each, or null."""
    data, offsets = pa.allocate_buffer(int(sizes.sum())), np.zeros(len(paths) + 1, np.int64)
    valid, name = np.zeros(len(paths), bool), np.empty(_PATH_BYTES, np.uint8)
    if data.size:
        out, opened = np.frombuffer(data, np.uint8), np.empty(_AT_ONCE, np.int64)
        _read(_READING, *strings_of(paths), sizes, name, opened, out, offsets, valid)
    buffers = [arrays.from_numbers(valid).buffers()[1], pa.py_buffer(offsets), data]
    return pa.Array.from_buffers(pa.large_binary(), len(paths), buffers)


def statuses(paths: pa.Array) -> Statuses:
    found = np.full((len(Statuses._fields), len(paths)), -1, np.int64)
    if hasattr(_LIBC, "statx"):
        (statx,), name = addresses_in(_LIBC, "statx"), np.empty(_PATH_BYTES, np.uint8)
        _stat(statx, *strings_of(paths), name, np.empty(_STATUS_BYTES, np.uint8), found)
    return Statuses(*found)


def are_unchanged(paths: pa.Array, sizes: Array, versions: pa.Array) -> Mask:
    """True where `storage.stat` would surely find this size and version."""
    now = statuses(paths)
    return (now.sizes == sizes) & arrays.numbers_of(pc.equal(now.versions, versions))


@helper
def _spell(name: Any, paths: Any, start: int, stop: int) -> int:
    """As C wants it. One that is too long becomes empty, which names nothing."""
    name[copy(name, 0, paths, start, stop - start) if stop - start < len(name) else 0] = 0
    return address(name, 0)


@kernel(INTS, BYTES, INTS, INTS, OUT_BYTES, OUT_INTS, OUT_BYTES, OUT_INTS, OUT_FLAGS)
def _read(
    libc: Any,
    paths: Any,
    bounds: Any,
    sizes: Any,
    name: Any,
    opened: Any,
    out: Any,
    ends: Any,
    valid: Any,
) -> None:
    for first in range(0, len(sizes), len(opened)):
        rows = range(first, min(first + len(opened), len(sizes)))
        for row in rows:
            path = _spell(name, paths, bounds[row], bounds[row + 1])
            file = int32(call(libc[0], (path, _READ_ONLY))) if sizes[row] else -1
            opened[row - first] = file
            if file >= 0 and len(libc) > 3:
                call(libc[3], (file, 0, sizes[row], _WILL_NEED))
        for row in rows:
            file, end, size = opened[row - first], ends[row], sizes[row]
            if file >= 0:
                valid[row] = call(libc[1], (file, address(out, end), size)) == size
                call(libc[2], (file,))
            ends[row + 1] = end + size * valid[row]


@helper
def _nanoseconds(status: Any, at: int) -> int:
    return int64(get_u64(status, at)) * 1_000_000_000 + int64(get_u32(status, at + 8))


@helper
def _is_near(status: Any, at: int) -> bool:
    """Whether a time's nanoseconds fit 64 bits."""
    return -(1 << 33) < int64(get_u64(status, at)) < 1 << 33


@kernel(INT, BYTES, INTS, OUT_BYTES, OUT_BYTES, types.int64[:, ::1])
def _stat(statx: int, paths: Any, bounds: Any, name: Any, status: Any, found: Any) -> None:
    for row in range(len(bounds) - 1):
        path = _spell(name, paths, bounds[row], bounds[row + 1])
        failed = int32(call(statx, (_HERE, path, 0, _WANTED, address(status, 0))))
        if failed or get_u32(status, 0) & _WANTED != _WANTED:
            continue
        if _is_near(status, _MODIFIED) and _is_near(status, _CHANGED):
            found[0, row] = get_u64(status, _SIZE)
            found[1, row] = _nanoseconds(status, _MODIFIED)
            found[2, row] = _nanoseconds(status, _CHANGED)
            found[3, row] = get_u64(status, _INODE)
            found[4, row] = get_u32(status, _LINKS)
