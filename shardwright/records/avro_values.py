"""Avro's binary encoding, run through by a program that copies each kind of value to a stream."""

from typing import Any

import numpy as np
import pyarrow as pa
from numba import int64, uint64

from shardwright.records.primitives import (
    BYTES,
    INT,
    INTS,
    OUT_BYTES,
    OUT_INTS,
    copy,
    helper,
    kernel,
    put_u64,
)
from shardwright.records.varints import get_varint
from shardwright.schemas.arrays import Array

# An instruction is a code and an argument. The one at `n` writes the stream `n`.
NUMBER = 0
"""A varint, as an int64."""
LENGTH = 1
"""Likewise, and it counts the bytes that the next instruction takes."""
UNION = 2
"""Likewise, and it picks one of the JUMPs that follow, which its argument counts."""
RAW = 3
"""As many bytes as the argument says, or for -1 the last LENGTH."""
DECIMAL = 4
"""The same bytes, a big-endian integer, as 32 little-endian ones."""
OPEN = 5
ITEM = 6
"""After OPEN. Goes on with an array's next item, or writes its length and jumps."""
JUMP = 7
CALL = 8
RETURN = 9
"""From a CALL, or else from the row."""

DECIMAL_BYTES = 32
_STACK = 1 << 16
_MOST_EMPTY_ITEMS = 1 << 24
"""Nulls and empty records take no bytes, so a damaged count of them would never run out."""


class BlockError(ValueError):
    """Its argument is the number of the block that does not hold what the program says."""


def streams_in(program: Array, blocks: list[bytes], rows: list[int]) -> list[pa.Buffer]:
    data = np.frombuffer(b"".join(blocks), np.uint8)
    given = program, data, np.cumsum(list(map(len, blocks))), np.array(rows, np.int64)
    sizes, stack = np.zeros(len(program) // 2, np.int64), np.empty(_STACK, np.int64)
    # Measured first, so that the streams fit one buffer.
    if (damaged := _run(*given, stack, sizes, np.empty(0, np.uint8))) >= 0:
        raise BlockError(damaged)
    ends = np.cumsum(room := sizes + -sizes % 64)
    out, starts = pa.allocate_buffer(int(ends[-1]) + 1), ends - room
    _run(*given, stack, starts.copy(), np.frombuffer(out, np.uint8))
    return list(map(out.slice, starts.tolist(), sizes.tolist()))


@helper
def _number(data: Any, at: int, end: int) -> tuple[int, int]:
    """With the position behind it, which is past `end` if it is no number."""
    value, at = get_varint(data, at, end)
    return int64(uint64(value) >> uint64(1)) ^ -(value & 1), at


@helper
def _widen(out: Any, to: int, data: Any, at: int, size: int) -> bool:
    """Whether it fits."""
    sign = 255 if size and data[at + max(0, size - DECIMAL_BYTES)] > 127 else 0
    for place in range(max(size, DECIMAL_BYTES)):
        byte = data[at + size - 1 - place] if place < size else sign
        if place >= DECIMAL_BYTES and byte != sign:
            return False
        if place < DECIMAL_BYTES and len(out):
            out[to + place] = byte
    return True


@kernel(INTS, BYTES, INTS, INTS, OUT_INTS, OUT_INTS, OUT_BYTES, returns=INT)
def _run(program: Any, data: Any, ends: Any, rows: Any, stack: Any, cursors: Any, out: Any) -> int:
    """The first damaged block, or -1. Without `out`, it only moves the cursors."""
    at, items = 0, len(data) + _MOST_EMPTY_ITEMS
    for block in range(len(ends)):
        end, left = ends[block], rows[block]
        if not 0 <= left <= items:
            return block
        items -= left
        step = top = value = 0
        while left:
            own = uint64(step)
            code, argument = program[own + own], program[own + own + uint64(1)]
            step += 1
            if code <= UNION:
                value, at = _number(data, at, end)
                if at > end or (code == UNION and not 0 <= value < argument):
                    return block
                if len(out):
                    put_u64(out, cursors[own], value)
                cursors[own] += 8
                if code == UNION:
                    step = program[uint64(2 * (step + value) + 1)]
            elif code <= DECIMAL:
                size = value if argument < 0 else argument
                if not 0 <= size <= end - at:
                    return block
                if code == DECIMAL and not _widen(out, cursors[own], data, at, size):
                    return block
                if code == RAW and len(out):
                    copy(out, cursors[own], data, at, size)
                cursors[own] += size if code == RAW else DECIMAL_BYTES
                at += size
            elif code == JUMP:
                step = argument
            elif code == ITEM:
                if not stack[top - 1]:
                    value, at = _number(data, at, end)
                    if value < 0:
                        value, at = -value, _number(data, at, end)[1]
                    if at > end or not 0 <= value <= items:
                        return block
                    items -= value
                    stack[top - 1] = value
                    stack[top - 2] += value
                if stack[top - 1]:
                    stack[top - 1] -= 1
                else:
                    top, step = top - 2, argument
                    if len(out):
                        put_u64(out, cursors[own], stack[top])
                    cursors[own] += 8
            elif code == RETURN:
                top, step, left = (top - 2, stack[top - 2], left) if top else (0, 0, left - 1)
            elif top == len(stack):
                return block
            else:
                stack[top], stack[top + 1] = step if code == CALL else 0, 0
                top, step = top + 2, argument if code == CALL else step
        if at != end:
            return block
    return -1
