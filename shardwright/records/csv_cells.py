"""Kernels for the usual CSV: rows of one width, whose quotes follow RFC 4180."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numba import int64, types, uint64

from shardwright.records.intrinsics import count_ones, trailing_zeros
from shardwright.records.primitives import (
    BYTES,
    INT,
    INTS,
    OUT_BYTES,
    OUT_INTS,
    bits_between,
    copy,
    helper,
    kernel,
)
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array

_FEED, _RETURN, _QUOTE = b'\n\r"'
PLACES = types.Array(types.int32, 1, "C", readonly=True)
_OUT_PLACES = types.int32[::1]
_STRIP_CELLS = 4096
"""Their bytes stay in the processor's nearest cache while each column takes its own."""
_SLACK, _SHORT_CELL = 128, 16
_ONE, _TOP = uint64(1), uint64(63)


class Grid(NamedTuple):
    """Where the cells of a block lie."""

    data: Array
    starts: Array
    """Of each cell, row by row, and then the end."""
    sizes: Array
    """Of each column, at most."""
    has_quotes: bool
    has_doubled_quotes: bool
    has_broken_cells: bool
    """Such as hold a line break."""
    has_empty_rows: bool

    @property
    def rows(self) -> int:
        return (len(self.starts) - 1) // len(self.sizes)

    def texts(self, columns: Sequence[int]) -> list[pa.Array]:
        """With a null for a cell without bytes."""
        width, picked = len(self.sizes), np.array(columns, np.int64)
        rows, firsts = self.rows, arrays.offsets_from(self.sizes[picked] + _SHORT_CELL)
        text, valid = _pooled(firsts[-1], np.uint8), np.empty((len(picked), rows), bool)
        offsets = _pooled(len(picked) * (rows + 1), np.int32).reshape(-1, rows + 1)
        quotes = self.has_quotes + self.has_doubled_quotes
        _gather(self.data, self.starts, width, picked, quotes, firsts, offsets, valid, text)
        bitmaps = np.packbits(valid, 1, "little")
        return [
            pa.StringArray.from_buffers(
                rows,
                pa.py_buffer(offsets[at]),
                pa.py_buffer(text[first : first + offsets[at, -1]]),
                None if valid[at].all() else pa.py_buffer(bitmaps[at]),
            )
            for at, first in enumerate(firsts[:-1].tolist())
        ]


def grid_of(block: bytes, sign: str, width: int, has_quotes: bool) -> Grid | None:
    """None for an unusual block."""
    data = padded(block, b"" if block.endswith(b"\n") else b"\n")
    starts, found = _pooled(_most_cells(data, ord(sign)) + _SLACK, np.int32), np.zeros(3, np.int64)
    cells = _find(data, ord(sign), has_quotes, starts, found) if sign.isascii() else 0
    lines, doubled, broken = found.tolist()
    if not cells or cells != lines * width:
        return None
    starts, sizes = starts[: cells + 1], np.zeros(width, np.int64)
    if (empties := _measure(data, starts, sizes)) < 0:
        return None
    return Grid(data, starts, sizes, has_quotes, bool(doubled), bool(broken), bool(empties))


def padded(text: Any, ending: bytes = b"") -> Array:
    """With bytes after it that are no text, so that a kernel may look past the last cell."""
    data = _pooled(len(text) + len(ending) + _SLACK, np.uint8)
    data[: len(text)] = np.frombuffer(text, np.uint8)
    data[len(text) :] = np.frombuffer(ending + b"\xff" * _SLACK, np.uint8)
    return data


def _pooled(length: int, dtype: Any) -> Array:
    """Arrow's pool reuses its pages."""
    return np.frombuffer(pa.allocate_buffer(int(length) * np.dtype(dtype).itemsize), dtype)


@kernel(BYTES, INT, returns=INT)
def _most_cells(data: Any, sign: int) -> int:
    cells = 0
    for at in range(0, len(data) - _SLACK, 64):
        cells += count_ones(
            bits_between(data, at, _FEED, _FEED) | bits_between(data, at, sign, sign)
        )
    return cells


@helper
def _after(bits: Any, before: Any) -> Any:
    """The bytes that follow these, where `before` is the same for the 64 bytes before."""
    return bits << _ONE | before >> _TOP


@kernel(BYTES, INT, types.boolean, _OUT_PLACES, OUT_INTS, returns=INT)
def _find(data: Any, sign: int, has_quotes: bool, starts: Any, found: Any) -> int:
    """Notes where each cell starts, and counts them; 0 for a stray quote or a lone return.

    It takes 64 bytes at a time, with a bit for each.
    """
    starts[0], cells, lines = 0, 1, 0
    inside = returns = closing = stray = doubled = broken = uint64(0)
    ends = _ONE << _TOP
    for at in range(0, len(data) - _SLACK, 64):
        returned, ended = returns, ends
        feeds, returns = (
            bits_between(data, at, _FEED, _FEED),
            bits_between(data, at, _RETURN, _RETURN),
        )
        ends = feeds | bits_between(data, at, sign, sign)
        if has_quotes:
            quotes, closed = bits_between(data, at, _QUOTE, _QUOTE), closing
            inside = quotes ^ inside >> _TOP
            for step in (1, 2, 4, 8, 16, 32):
                inside ^= inside << uint64(step)
            broken |= (feeds | returns) & inside
            feeds, returns, ends = feeds & ~inside, returns & ~inside, ends & ~inside
            closing = quotes & ~inside
            stray |= quotes & inside & ~_after(ends | closing, ended | closed)
            stray |= _after(closing, closed) & ~(ends | returns | quotes)
            doubled |= _after(closing, closed) & quotes
        stray |= _after(returns, returned) & ~feeds
        left, next_cells = ends, cells + count_ones(ends)
        # Eight at a time, whether there are as many or not, which spares a hard branch.
        while cells < next_cells:
            for cell in range(cells, cells + 8):
                starts[uint64(cell)], left = at + 1 + trailing_zeros(left), left & left - _ONE
            cells += 8
        cells, lines = next_cells, lines + count_ones(feeds)
    found[0], found[1], found[2] = lines, doubled != 0, broken != 0
    return 0 if stray or inside >> _TOP else cells - 1


@helper
def extent(data: Any, starts: Any, cell: int, is_last: bool) -> tuple[int, int]:
    start, stop = int64(starts[uint64(cell)]), starts[uint64(cell + 1)] - 1
    return start, stop - (is_last and stop > start and data[uint64(stop - 1)] == _RETURN)


@helper
def is_quoted(data: Any, start: int, stop: int) -> bool:
    return bool((stop > start) & (data[uint64(start)] == _QUOTE))


@helper
def strip_rows(width: int) -> int:
    return max(16, _STRIP_CELLS // width)


@kernel(BYTES, PLACES, OUT_INTS, returns=INT)
def _measure(data: Any, starts: Any, sizes: Any) -> int:
    """Sums up each column, and counts the empty rows; -1 if a line ends within a row."""
    width, empties = len(sizes), 0
    for first in range(0, len(starts) - 1, width):
        for column in range(width):
            cell = uint64(first + column)
            sizes[uint64(column)] += starts[cell + _ONE] - starts[cell] - 1
        if data[uint64(starts[uint64(first + width)] - 1)] != _FEED:
            return -1
        empties += extent(data, starts, first + width - 1, True)[1] - starts[uint64(first)] < width
    return empties


@kernel(BYTES, PLACES, INT, INTS, INT, INTS, types.int32[:, ::1], types.boolean[:, ::1], OUT_BYTES)
def _gather(
    data: Any,
    starts: Any,
    width: int,
    columns: Any,
    quotes: int,
    firsts: Any,
    offsets: Any,
    valid: Any,
    out: Any,
) -> None:
    """`quotes` is 1 if some cells are in quotes, and 2 if some also hold one."""
    rows, step = valid.shape[1], strip_rows(width)
    for place in range(len(columns)):
        offsets[place, 0] = 0
    for top in range(0, rows, step):
        for place in range(len(columns)):
            first, column = firsts[place], columns[place]
            at, own_offsets, own_valid = first + offsets[place, top], offsets[place], valid[place]
            for row in range(top, min(rows, top + step)):
                start, stop = extent(data, starts, row * width + column, column == width - 1)
                own_valid[uint64(row)] = stop > start
                if quotes and is_quoted(data, start, stop):
                    start, stop = start + 1, stop - 1
                    while quotes > 1 and start < stop:
                        out[uint64(at)] = byte = data[uint64(start)]
                        at, start = at + 1, start + 1 + (byte == _QUOTE)
                if stop - start <= _SHORT_CELL:
                    copy(out, at, data, start, _SHORT_CELL)  # One size needs no branch.
                else:
                    copy(out, at, data, start, stop - start)
                at += stop - start
                own_offsets[uint64(row + 1)] = at - first
