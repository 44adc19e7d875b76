"""The strict check of PNGs, for many at once and without the GIL.

Once the rows have inflated and name valid filters, nothing else can fail. A file that does not pass
may still be good: then a decoder has the last word.
"""

import ctypes
from typing import Any

import numpy as np
import pyarrow as pa
from imagecodecs import _deflate
from numba import int32, uint32

from shardwright.records.columns import strings_of
from shardwright.records.headers import IDAT, big_endian, is_png
from shardwright.records.intrinsics import address, call
from shardwright.records.primitives import (
    BYTES,
    INTS,
    OUT_BYTES,
    OUT_FLAGS,
    OUT_INTS,
    addresses_in,
    copy,
    get_u64,
    helper,
    kernel,
)
from shardwright.schemas.arrays import Array, Mask

_LIBDEFLATE = addresses_in(
    ctypes.CDLL(_deflate.__file__),
    "libdeflate_alloc_decompressor",
    "libdeflate_zlib_decompress_ex",
    "libdeflate_free_decompressor",
    "libdeflate_crc32",
)
_ALLOCATE, _INFLATE, _FREE, _CRC = range(4)
_IHDR, _PLTE, _IEND = map(int.from_bytes, (b"IHDR", b"PLTE", b"IEND"))
_REMARKS = tuple(map(int.from_bytes, (b"tEXt", b"zTXt", b"iTXt", b"tIME", b"eXIf")))
"""The chunks that may follow the pixels."""
_MOST_REMARK_BYTES = 1 << 16
_SAMPLES = (1, 0, 3, 0, 2, 0, 4)
"""In a pixel, by colour type. A palette's indices are left to a decoder."""
_LEAST_BYTES = 57
_MOST_SIDE, _MOST_GROWTH, _LAST_FILTER, _WINDOW = 1 << 16, 1032, 4, 1 << 15


def are_sound(files: pa.Array, asked: Mask) -> Mask:
    """Of those that are `asked`: the PNGs whose every checksum holds, and whose rows inflate."""
    _inflate(*strings_of(files), sound := asked.copy())
    return sound


def filtered_rows(file: bytes) -> Array | None:
    """Each row after the byte that names its filter, if the file is sound."""
    sound = np.ones(1, bool)
    rows = _inflate(np.frombuffer(file, np.uint8), np.array([0, len(file)]), sound)
    return rows if sound[0] else None


def _inflate(data: Array, offsets: Array, sound: Mask) -> Array | None:
    """Clears `sound` for the files that are not. Only the last one's rows are kept."""
    strides, heights = np.zeros((2, len(sound)), np.int64)
    _measure(data, offsets, sound, strides, heights)
    if not sound.any():
        return None
    sizes = (np.diff(offsets)[sound].max(), (strides * heights)[sound].max(), 8)
    packed, rows, used = (np.frombuffer(pa.allocate_buffer(int(n)), np.uint8) for n in sizes)
    _check(_LIBDEFLATE, data, offsets, strides, heights, packed, rows, used, sound)
    return rows


@kernel(BYTES, INTS, OUT_FLAGS, OUT_INTS, OUT_INTS)
def _measure(data: Any, offsets: Any, sound: Any, strides: Any, heights: Any) -> None:
    for row in range(len(sound)):
        at, size = offsets[row], offsets[row + 1] - offsets[row]
        sound[row] &= size >= _LEAST_BYTES and is_png(data, at, at + size)
        if sound[row]:
            width, height = big_endian(data, at + 16, 4), big_endian(data, at + 20, 4)
            bits, colours = big_endian(data, at + 24, 1), big_endian(data, at + 25, 1)
            samples = _SAMPLES[colours] if colours < len(_SAMPLES) else 0
            strides[row], heights[row] = 1 + (width * samples * bits + 7) // 8, height
            sound[row] = (
                big_endian(data, at + 8, 4) == 13
                and big_endian(data, at + 12, 4) == _IHDR
                and 0 < width < _MOST_SIDE
                and 0 < height < _MOST_SIDE
                and samples > 0
                # No other method, and no interlacing.
                and big_endian(data, at + 26, 3) == 0
                and strides[row] * height <= size * _MOST_GROWTH
            )


@helper
def _is_optional(name: int) -> bool:
    """Four letters, of which the first is in lower case and the third is not."""
    for shift in (0, 8, 16, 24):
        if not ord("a") <= (name >> shift & 0xFF | 0x20) <= ord("z"):
            return False
    return name & 0x20002000 == 0x20000000


@helper
def _gather(libdeflate: Any, data: Any, start: int, stop: int, packed: Any) -> int:
    """Joins the contents of the IDAT chunks, and gives their length; 0 if a chunk is amiss."""
    at, filled, has_ended = start + 8, 0, False
    while at + 12 <= stop:
        size, name = big_endian(data, at, 4), big_endian(data, at + 4, 4)
        if at + 12 + size > stop:
            break
        checksum = uint32(call(libdeflate[_CRC], (0, address(data, at + 4), size + 4)))
        if checksum != big_endian(data, at + 8 + size, 4):
            break
        if name == _IEND:
            return 0 if size else filled
        if name == IDAT and size and not has_ended:
            filled = copy(packed, filled, data, at + 8, size)
        elif filled and name in _REMARKS and size <= _MOST_REMARK_BYTES:
            has_ended = True
        elif filled or not (at == start + 8 or name == _PLTE or _is_optional(name)):
            break
        at += 12 + size
    return 0


@helper
def _suits_zlib(packed: Any, length: int, expected: int) -> bool:
    """Where libpng and zlib, with which TensorFlow decodes, allow less than libdeflate does."""
    if not 8 <= length <= 2 * expected + 1024:
        return False
    has_own_codes = packed[2] >> 1 & 3 == 2
    has_too_many_codes = has_own_codes and (packed[2] >> 3 > 29 or packed[3] & 31 > 29)
    return 256 << (packed[0] >> 4) >= min(expected, _WINDOW) and not has_too_many_codes


@kernel(INTS, BYTES, INTS, INTS, INTS, OUT_BYTES, OUT_BYTES, OUT_BYTES, OUT_FLAGS)
def _check(
    libdeflate: Any,
    data: Any,
    offsets: Any,
    strides: Any,
    heights: Any,
    packed: Any,
    rows: Any,
    used: Any,
    sound: Any,
) -> None:
    inflater = call(libdeflate[_ALLOCATE], (0,))
    for row in range(len(sound)):
        if not sound[row]:
            continue
        length = _gather(libdeflate, data, offsets[row], offsets[row + 1], packed)
        expected = strides[row] * heights[row]
        # Without a place for the length that it made, any but the expected one is an error.
        given = (
            inflater,
            address(packed, 0),
            length,
            address(rows, 0),
            expected,
            address(used, 0),
            0,
        )
        sound[row] = (
            inflater != 0
            and _suits_zlib(packed, length, expected)
            and int32(call(libdeflate[_INFLATE], given)) == 0
            and get_u64(used, 0) == length
        )
        for at in range(0, expected * sound[row], strides[row]):
            sound[row] &= rows[at] <= _LAST_FILTER
    call(libdeflate[_FREE], (inflater,))
