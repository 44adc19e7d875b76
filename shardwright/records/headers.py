"""Which files of a column have the same header, so that one of them can speak for the rest."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import int64, uint64

from shardwright.records.columns import strings_of
from shardwright.records.primitives import BYTES, INTS, OUT_INTS, get_u64, helper, kernel
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array

_PNG = np.uint64(int.from_bytes(b"\x89PNG\r\n\x1a\n", "little"))
IDAT = int.from_bytes(b"IDAT")
_START_OF_SCAN = 0xDA


def first_alike(files: pa.Array, lengths: Array) -> Array:
    """For each file, the first that starts with the same `lengths` bytes. With 0, it is itself."""
    data, offsets = strings_of(files)
    # Every other value of this array is a header.
    bounds = np.column_stack([offsets[:-1], offsets[:-1] + lengths]).reshape(-1)
    buffers = [None, pa.py_buffer(np.append(bounds, offsets[-1])), pa.py_buffer(data)]
    halves = pa.Array.from_buffers(pa.large_binary(), len(bounds), buffers)
    places = np.arange(len(files))
    codes = pc.dictionary_encode(halves.take(arrays.from_numbers(2 * places))).indices
    _, firsts, kinds = np.unique(arrays.numbers_of(codes), return_index=True, return_inverse=True)
    return np.where(lengths > 0, firsts[kinds], places)


def image_header_lengths(files: pa.Array) -> Array:
    """Up to a PNG's or a JPEG's pixels. 0 for a null, another format, or an irregular header."""
    lengths = np.zeros(len(files), np.int64)
    _measure(*strings_of(files), lengths)
    return lengths * arrays.validity(files)


@helper
def big_endian(data: Any, at: int, width: int) -> int:
    value = 0
    for byte in range(width):
        value = value << 8 | int64(data[uint64(at + byte)])
    return value


@helper
def is_png(data: Any, start: int, stop: int) -> bool:
    return stop - start >= 8 and get_u64(data, start) == _PNG


@helper
def _png_header_end(data: Any, start: int, stop: int) -> int:
    at = start + 8
    while at + 8 <= stop:
        if big_endian(data, at + 4, 4) == IDAT:
            return at
        at += 12 + big_endian(data, at, 4)
    return start


@helper
def _jpeg_header_end(data: Any, start: int, stop: int) -> int:
    at = start + 2
    while at + 4 <= stop and data[at] == 0xFF:
        marker, length = data[at + 1], big_endian(data, at + 2, 2)
        at += 2 + length
        if length < 2 or at > stop or not (0xC0 <= marker <= 0xCF or 0xDA <= marker <= 0xFE):
            break
        if marker == _START_OF_SCAN:
            return at
    return start


@kernel(BYTES, INTS, OUT_INTS)
def _measure(data: Any, offsets: Any, lengths: Any) -> None:
    for row in range(len(lengths)):
        start, stop = offsets[row], offsets[row + 1]
        if is_png(data, start, stop):
            lengths[row] = _png_header_end(data, start, stop) - start
        elif stop - start > 2 and big_endian(data, start, 2) == 0xFFD8:
            lengths[row] = _jpeg_header_end(data, start, stop) - start
