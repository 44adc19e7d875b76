"""The bits of a JPEG's scan, and lookups from the next few of them to what they code.

A step tells how many bits to pass over, how many of those are a coefficient's value, and how far
that advances in the block's 64 coefficients. Steps are packed so that they can be added up.
"""

from typing import Any

import numba
import numpy as np
from numba import int64, types, uint64

from shardwright.records.headers import big_endian
from shardwright.records.intrinsics import leading_zeros, swap_bytes
from shardwright.records.jpeg_frames import (
    AC,
    COMPONENTS,
    DC,
    INTERVAL,
    MCUS_ACROSS,
    MCUS_DOWN,
    SCAN,
    code_table_size,
)
from shardwright.records.primitives import get_u64, helper, put_byte, put_u64

STEPS = types.uint32[::1]
_WINDOW = 11
"""The bits that are looked up at once. With more, the lookups outgrow the first cache."""
_AC_RUNS, _DC_RUNS, _AC_STEPS, _DC_STEPS, _LOOKUP = (part << _WINDOW for part in range(1, 6))
"""The parts of a lookup, and its size. A run sums up all the steps whose codes lie in the window.

The runs for each narrower window lie at the start, from `1 << width`.
"""
_END_OF_BLOCK, _UNKNOWN = 1 << 10, 1 << 12
"""Advances that leave the block. The second is for bits that start with no whole code."""
SLACK = 512
"""Bytes after the bits, since their end is looked for only after each block."""
_LOW_BITS, _HIGH_BITS = np.uint64(0x7F7F7F7F7F7F7F7F), np.uint64(0x8080808080808080)
_NOWHERE = 1 << 60
_FIRST_RESTART, _END = 0xFFD0, 0xFFD9


def new_lookups() -> tuple[Any, Any]:
    """For three components, and where the DC and AC tables lie that each was made of."""
    return np.empty(3 * _LOOKUP, np.uint32), np.zeros(6, np.int64)


@helper
def bits_of(step: int) -> int:
    return step & 63


@helper
def value_bits_of(step: int) -> int:
    return step >> 8 & 15


@helper
def advance_of(step: int) -> int:
    return step >> 16


@helper
def bits_at(bits: Any, place: int) -> Any:
    """At least 57, in the high end of a word."""
    return swap_bytes(get_u64(bits, place >> 3)) << uint64(place & 7)


@helper
def _look_up(lookup: Any, part: int, ahead: Any) -> int:
    return int64(lookup[uint64(part) + (ahead >> uint64(64 - _WINDOW))])


@helper
def _step(length: int, symbol: int, is_dc: bool) -> int:
    advance = _END_OF_BLOCK if symbol == 0 and not is_dc else (symbol >> 4) + 1
    return length + (symbol & 15) | (symbol & 15) << 8 | advance << 16


@numba.njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _long_step(data: Any, table: int, is_dc: bool, ahead: Any) -> int:
    """Without a lookup. It is too rare to be inlined."""
    first, symbols = 0, table + 16
    for length in range(1, 17):
        count, code = big_endian(data, table + length - 1, 1), int64(ahead >> uint64(64 - length))
        if code - first < count:
            return _step(length, big_endian(data, symbols + code - first, 1), is_dc)
        first, symbols = (first + count) << 1, symbols + count
    return _UNKNOWN << 16


@helper
def _is_regular(data: Any, table: int, is_dc: bool) -> bool:
    """No code is all ones, and each symbol has a meaning in a sequential scan."""
    free = 1
    for length in range(16):
        free = 2 * free - big_endian(data, table + length, 1)
        if free < 1:
            return False
    for at in range(table + 16, table + code_table_size(data, table)):
        symbol = big_endian(data, at, 1)
        if symbol > 15 and (is_dc or (symbol & 15 == 0 and symbol != 0xF0)):
            return False
    return True


@helper
def _fill(data: Any, table: int, lookups: Any, lookup: int, part: int, width: int) -> None:
    at, symbols, is_dc = lookup + part, table + 16, part in (_DC_RUNS, _DC_STEPS)
    for length in range(1, width + 1):
        for _ in range(data[table + length - 1]):
            step = _step(length, big_endian(data, symbols, 1), is_dc)
            goes_on = part <= _DC_RUNS and advance_of(step) != _END_OF_BLOCK
            runs = 1 << (max(width - bits_of(step), 0) if goes_on else 0)
            for rest in range(1 << (width - length)):
                after = lookups[uint64(lookup + runs + (rest & runs - 1))]
                lookups[uint64(at + rest)] = step + after
            at, symbols = at + (1 << (width - length)), symbols + 1
    for rest in range(at, lookup + part + (1 << width)):
        lookups[uint64(rest)] = _UNKNOWN << 16 if width == _WINDOW else 0


@helper
def _is_same(data: Any, table: int, other: int) -> bool:
    for at in range(code_table_size(data, table)):
        if data[uint64(table + at)] != data[uint64(other + at)]:
            return False
    return True


@helper
def lookup_of(frame: Any, component: int) -> int:
    """Where it starts. The two components of colour most often share one."""
    shares = component == 2 and frame[DC + 1] == frame[DC + 2] and frame[AC + 1] == frame[AC + 2]
    return (component - shares) * _LOOKUP


@helper
def make_lookups(data: Any, frame: Any, lookups: Any, made_of: Any) -> bool:
    """Those that an earlier file of `data` left are kept, if its tables were the same."""
    for one in range(frame[COMPONENTS]):
        dc, ac, lookup = frame[DC + one], frame[AC + one], lookup_of(frame, one)
        if lookup != one * _LOOKUP or (
            made_of[one]
            and _is_same(data, dc, made_of[one])
            and _is_same(data, ac, made_of[3 + one])
        ):
            continue
        if not (_is_regular(data, dc, True) and _is_regular(data, ac, False)):
            return False
        # The runs of each width are made of narrower ones. The other three parts follow them.
        for turn in range(_WINDOW + 4):
            width = min(turn, _WINDOW)
            part = (1 + turn - width) << width
            _fill(data, dc if part in (_DC_RUNS, _DC_STEPS) else ac, lookups, lookup, part, width)
        made_of[one], made_of[3 + one] = dc, ac
    return True


@helper
def _unstuff(data: Any, at: int, stop: int, bits: Any) -> tuple[int, int]:
    """Copies up to a marker, without the zero after each 0xFF. Gives its place, and the length."""
    length = 0
    while at + 2 <= stop:
        if at + 10 <= stop:
            word = get_u64(data, at)
            put_u64(bits, length, word)
            marks = ((word & _LOW_BITS) + (_HIGH_BITS >> uint64(7))) & word & _HIGH_BITS
            if not marks:
                at, length = at + 8, length + 8
                continue
            plain = leading_zeros(swap_bytes(marks)) >> 3
            at, length = at + plain, length + plain
        is_stuffed = data[uint64(at)] == 0xFF
        if is_stuffed and data[uint64(at + 1)]:
            break
        at, length = at + 1 + is_stuffed, put_byte(bits, length, data[uint64(at)])
    return at, length


@helper
def each_interval(work: Any, data: Any, stop: int, frame: Any, bits: Any, rest: Any) -> bool:
    """Whether all the markers are right, and `work` takes up just the bits between them."""
    at, first, mcus = frame[SCAN], 0, frame[MCUS_DOWN] * frame[MCUS_ACROSS]
    while first < mcus:
        at, length = _unstuff(data, at, stop, bits)
        last = min(first + frame[INTERVAL], mcus)
        marker = _END if last == mcus else _FIRST_RESTART + first // frame[INTERVAL] % 8
        if at + 2 > stop or big_endian(data, at, 2) != marker:
            return False
        if not 0 <= 8 * length - work(data, frame, bits, 8 * length, first, last, rest) < 8:
            return False
        at, first = at + 2, last
    return at == stop


@helper
def next_step(data: Any, frame: Any, lookup: Any, component: int, is_dc: bool, ahead: Any) -> int:
    step = _look_up(lookup, _DC_STEPS if is_dc else _AC_STEPS, ahead)
    if advance_of(step) == _UNKNOWN:
        return _long_step(data, frame[(DC if is_dc else AC) + component], is_dc, ahead)
    return step


@helper
def take(bits: Any, place: int, step: int) -> tuple[int, Any]:
    """The new place, and 26 or more of the bits there."""
    # From the old place, so that this load need not wait for the step's lookup.
    return place + bits_of(step), bits_at(bits, place) << uint64(bits_of(step))


@helper
def _is_amiss(reached: int) -> bool:
    return reached > 64 and not _END_OF_BLOCK <= reached < _END_OF_BLOCK + 64


@helper
def leave_block(
    data: Any,
    frame: Any,
    lookup: Any,
    component: int,
    bits: Any,
    place: int,
    ahead: Any,
    reached: int,
) -> tuple[int, Any]:
    """Passes over the coefficients after those `reached`. A wrong code leads past any end."""
    part = _AC_RUNS if reached else _DC_RUNS
    while reached < 64:
        step = _look_up(lookup, part, ahead)
        if _is_amiss(reached + advance_of(step)):
            # The run went on into the next block, or a code is long.
            step = next_step(data, frame, lookup, component, reached == 0, ahead)
        place, ahead = take(bits, place, step)
        reached, part = reached + advance_of(step), _AC_RUNS
    return _NOWHERE if _is_amiss(reached) else place, ahead
