"""Deflate for bytes that come in long runs, as a mask's do: each is a byte and its repeats."""

from typing import Any

import numpy as np
from numba import int64, uint64

from shardwright.records.primitives import BYTES, INT, OUT_BYTES, get_u64, helper, kernel, put_u64
from shardwright.schemas.arrays import Array

_SHORTEST, _LONGEST = 3, 258
_LAST_FIXED_BLOCK = 0b011


def _fixed_code(symbol: int) -> tuple[int, int]:
    """Its bits in the order in which they are written, and their number. RFC 1951, 3.2.6."""
    ranges = ((280, 0xC0, 8), (256, 0, 7), (144, 0x190, 9), (0, 0x30, 8))
    first, code, width = next(one for one in ranges if symbol >= one[0])
    return int(f"{code + symbol - first:0{width}b}"[::-1], 2), width


def _repeat_code(length: int) -> tuple[int, int]:
    """With the five zeros that say to copy from one byte back."""
    more = length - _SHORTEST
    extra = 0 if length == _LONGEST else max(0, more.bit_length() - 3)
    code, width = _fixed_code(285 if length == _LONGEST else 257 + 4 * extra + (more >> extra))
    return code | more % (1 << extra) << width, width + extra + 5


_CODES = np.array(
    [*map(_fixed_code, range(257)), *map(_repeat_code, range(_SHORTEST, _LONGEST + 1))], np.uint64
)
_END, _REPEATS = 256, 257 - _SHORTEST


def deflated(data: Array) -> bytes:
    out = np.empty(len(data) * 9 // 8 + 16, np.uint8)
    return out[: _deflate(data, out)].tobytes()


@helper
def _put(out: Any, bit: int, held: Any, code: int) -> tuple[int, Any]:
    """`held` has the bits of the byte that is not yet full."""
    held |= _CODES[code, 0] << uint64(bit & 7)
    put_u64(out, bit >> 3, held)
    end = bit + int64(_CODES[code, 1])
    return end, held >> uint64((end & ~7) - (bit & ~7))


@kernel(BYTES, OUT_BYTES, returns=INT)
def _deflate(data: Any, out: Any) -> int:
    at, bit, held = 0, 3, uint64(_LAST_FIXED_BLOCK)
    while at < len(data):
        byte, end = data[at], at + 1
        while end + 8 <= len(data) and get_u64(data, end) == get_u64(data, end - 1):
            end += 8
        while end < len(data) and data[end] == byte:
            end += 1
        repeats = 0
        while at < end:
            is_repeat = repeats >= _SHORTEST
            bit, held = _put(out, bit, held, _REPEATS + repeats if is_repeat else byte)
            at += repeats if is_repeat else 1
            repeats = min(end - at, _LONGEST)
    return (_put(out, bit, held, _END)[0] + 7) >> 3
