"""Kernels for the usual CSV: rows of one width, whose quotes follow RFC 4180."""

from typing import Any

import numpy as np
import pyarrow as pa
from numba import int64, types, uint64

from shardwright.records.primitives import BYTES, INT, OUT_BYTES, copy, helper, kernel
from shardwright.schemas import arrays

_FEED, _RETURN, _QUOTE, _MINUS, _POINT, _ZERO, _E = b'\n\r"-.0e'
_NO_QUOTE = 256
_PLACES = types.Array(types.int32, 1, "C", readonly=True)
_OUT_PLACES = types.int32[::1]
_STRIP_CELLS = 4096
"""Their bytes stay in the processor's nearest cache while each column takes its own."""
WHOLE, PRINTED, OTHER = range(3)


def split(block: bytes, sign: str, width: int, has_quotes: bool) -> list[pa.Array] | None:
    """The columns as text, with a null for a cell without bytes. None for an unusual block."""
    data = np.frombuffer(block if block.endswith(b"\n") else block + b"\n", np.uint8)
    quote = _QUOTE if has_quotes else _NO_QUOTE
    # Only the pages that are written to cost anything.
    starts = np.empty(len(data) + 2, np.int32)
    rows, odd = divmod(_find(data, ord(sign), quote, starts), width)
    if odd or rows <= 0:
        return None
    offsets = np.empty((width, rows + 1), np.int32)
    sizes, nulls = np.zeros((2, width), np.int32)
    if not _measure(data, starts, rows, sizes, nulls):
        return None
    if b"\r" in block and _has_lone_return(data, quote):
        return None
    firsts, text = arrays.offsets_from(sizes), np.empty(len(data), np.uint8)
    valid = np.empty((width, rows), bool)
    if not _gather(data, starts, quote, firsts, offsets, valid, text):
        return None
    return [
        pa.StringArray.from_buffers(
            rows,
            pa.py_buffer(offsets[at]),
            pa.py_buffer(text[firsts[at] : firsts[at] + offsets[at, -1]]),
            pa.py_buffer(np.packbits(valid[at], bitorder="little")) if nulls[at] else None,
        )
        for at in range(width)
    ]


def form_of(cells: pa.Array) -> int:
    """WHOLE if all are integers of up to 15 digits, PRINTED if all are as floats are printed."""
    data = np.frombuffer(cells.buffers()[2] or b"", np.uint8)
    return int(_form(data, arrays.buffer_of(cells, np.int32, extra=1)))


@kernel(BYTES, INT, INT, _OUT_PLACES, returns=INT)
def _find(data: Any, sign: int, quote: int, starts: Any) -> int:
    """Notes where each cell starts, without a branch, and counts them; 0 if a quote stays open."""
    starts[0], cells, outside = 0, uint64(1), True
    for at in range(len(data)):
        byte = data[uint64(at)]
        outside ^= byte == quote
        starts[cells] = at + 1
        cells += uint64(((byte == sign) | (byte == _FEED)) & outside)
    return int(cells - uint64(1)) if outside else 0


@kernel(BYTES, INT, returns=types.boolean)
def _has_lone_return(data: Any, quote: int) -> bool:
    outside, found = True, False
    for at in range(len(data) - 1):
        byte = data[uint64(at)]
        outside ^= byte == quote
        found |= (byte == _RETURN) & (data[uint64(at + 1)] != _FEED) & outside
    return found


@helper
def _extent(data: Any, starts: Any, cell: int, is_last: bool) -> tuple[int, int]:
    start, stop = int64(starts[uint64(cell)]), starts[uint64(cell + 1)] - 1
    return start, stop - (is_last and stop > start and data[uint64(stop - 1)] == _RETURN)


@kernel(BYTES, _PLACES, INT, _OUT_PLACES, _OUT_PLACES, returns=types.boolean)
def _measure(data: Any, starts: Any, rows: int, sizes: Any, nulls: Any) -> bool:
    """Sums up each column, and tells whether every line ends after the last one."""
    width, is_even = len(sizes), True
    for row in range(rows):
        for column in range(width):
            cell, is_last = row * width + column, column == width - 1
            start, stop = _extent(data, starts, cell, is_last)
            sizes[uint64(column)] += stop - start
            nulls[uint64(column)] += stop == start
            is_even &= (data[uint64(starts[uint64(cell + 1)] - 1)] == _FEED) == is_last
    return is_even


@helper
def _unquote(out: Any, at: int, data: Any, start: int, stop: int) -> int:
    """Where the copy ends, or -1 for a quote that neither encloses the cell nor is doubled."""
    is_quoted = stop > start and data[uint64(start)] == _QUOTE
    start, stop = start + is_quoted, stop - is_quoted
    if is_quoted and data[uint64(stop)] != _QUOTE:
        return -1
    while start < stop:
        out[uint64(at)] = byte = data[uint64(start)]
        at, start = at + 1, start + 1
        if byte == _QUOTE:
            if not is_quoted or start == stop or data[uint64(start)] != _QUOTE:
                return -1
            start += 1
    return at


@kernel(
    *(BYTES, _PLACES, INT, types.int64[::1], types.int32[:, ::1], types.boolean[:, ::1], OUT_BYTES),
    returns=types.boolean,
)
def _gather(
    data: Any, starts: Any, quote: int, firsts: Any, offsets: Any, valid: Any, out: Any
) -> bool:
    width, rows = valid.shape
    step = max(16, _STRIP_CELLS // width)
    for column in range(width):
        offsets[column, 0] = 0
    for top in range(0, rows, step):
        for column in range(width):
            first = firsts[column]
            at = first + offsets[column, top]
            for row in range(top, min(rows, top + step)):
                start, stop = _extent(data, starts, row * width + column, column == width - 1)
                if quote == _NO_QUOTE:
                    at = copy(out, at, data, start, stop - start)
                else:
                    at = _unquote(out, at, data, start, stop)
                    if at < 0:
                        return False
                offsets[uint64(column), uint64(row + 1)] = at - first
                valid[uint64(column), uint64(row)] = stop > start
    return True


@helper
def _after_digits(data: Any, at: int, stop: int, highest: int = 9) -> int:
    while at < stop and uint64(data[uint64(at)] - _ZERO) <= uint64(highest):
        at += 1
    return at


@kernel(BYTES, _PLACES, returns=INT)
def _form(data: Any, offsets: Any) -> int:
    """A printed float is below 1e11, has up to 17 digits, and is not far below 1e-99."""
    are_whole = are_printed = True
    for cell in range(len(offsets) - 1):
        start, stop = offsets[uint64(cell)], offsets[uint64(cell + 1)]
        first = start + (start < stop and data[uint64(start)] == _MINUS)
        at = _after_digits(data, first, stop)
        digits = at - first
        is_zero = digits > 0 and data[uint64(first)] == _ZERO
        if not digits or (is_zero and digits > 1):
            return OTHER
        are_whole &= at == stop and digits <= 15 and not (is_zero and first > start)
        are_printed &= digits <= 11
        if at < stop and data[uint64(at)] == _POINT:
            first = _after_digits(data, at + 1, min(stop, at + 10), 0) if is_zero else at + 1
            at = _after_digits(data, first, stop)
            are_printed &= digits - is_zero + at - first <= 17
        if 3 <= stop - at <= 4 and data[uint64(at)] == _E and data[uint64(at + 1)] == _MINUS:
            at = _after_digits(data, at + 2, stop)
        if at < stop or not (are_whole or are_printed):
            return OTHER
    return WHOLE if are_whole else PRINTED
