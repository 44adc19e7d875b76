"""A kernel that tells what the usual CSV columns hold, from their bytes where they lie."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numba import int64, types, uint64

from shardwright.records.csv_cells import PLACES, Grid, extent, is_quoted, padded, strip_rows
from shardwright.records.intrinsics import trailing_zeros
from shardwright.records.primitives import BYTES, INT, INTS, bits_between, get_u64, helper, kernel
from shardwright.schemas import arrays

WHOLE, PRINTED, TRUTH, TEXT, VALUES, NULLS, NULL_WORDS = (1 << bit for bit in range(7))
"""The first four hold for every value of a column, and the others tell what it has.

WHOLE is for integers of up to 15 digits, and PRINTED for floats as they are printed: below 1e11,
with up to 17 digits, and not far below 1e-99. TEXT is for a column that starts mostly with cells
which nobody would take for a number.
"""
_KINDS = WHOLE | PRINTED | TRUTH | TEXT
_SPACE, _MINUS, _POINT, _ZERO, _NINE, _E = b" -.09e"
_LONGEST_NUMBER, _LONGEST_WORD = 40, 7
_SMALL_LETTERS = 0x2020202020
_TRUE, _FALSE, _NAN, _INF = (
    int.from_bytes(w, "little") for w in (b"true", b"false", b"nan", b"inf")
)
# Of the other bytes, signs and spaces, and the starts of such as the euro and the long s.
_LETTERS = np.array([chr(n).isalpha() if n < 128 else n >= 0xC6 for n in range(256)])
_LETTERS[[*b"eE", 0xE2]] = False


class Reader:
    def __init__(self, null_words: Sequence[str], glance: int) -> None:
        """`glance` is the number of cells that a column starts with."""
        self._glance = glance
        self._words = np.array([_packed(word.encode()) for word in null_words], np.int64)
        self._initials = np.isin(np.arange(256), self._words & 255).view(np.uint8)

    def of_grid(self, grid: Grid) -> list[int]:
        return self._forms(grid.data, grid.starts, len(grid.sizes), True, grid.has_quotes)

    def of_cells(self, cells: pa.Array) -> int:
        offsets = arrays.buffer_of(cells, np.int32, extra=1)
        data = padded(memoryview(cells.buffers()[2] or b"")[offsets[0] : offsets[-1]])
        return self._forms(data, offsets - offsets[0], 1, False, False)[0]

    def _forms(self, data: Any, starts: Any, width: int, *options: bool) -> list[int]:
        found = np.zeros((width, 3), np.int64)
        _tell(data, starts, *options, self._words, self._initials, self._glance, found)
        return [form & ~(TEXT * (lead <= 0)) for form, _, lead in found.tolist()]


def _packed(word: bytes) -> int:
    return int.from_bytes(word, "little") | len(word) << 56


@helper
def _word(data: Any, start: int, size: int) -> int:
    """Up to seven bytes as one number."""
    return int64(get_u64(data, start)) & (1 << 8 * size) - 1


@helper
def _number(data: Any, start: int, size: int) -> int:
    """Which of WHOLE and PRINTED a cell is."""
    if size > _LONGEST_NUMBER:
        return 0
    others = ~bits_between(data, start, _ZERO, _NINE) | uint64(1 << size)
    first = int64(data[uint64(start)] == _MINUS)
    digits = trailing_zeros(others >> uint64(first))
    at, is_zero = first + digits, data[uint64(start + first)] == _ZERO
    if (digits == 0) | (is_zero & (digits > 1)):
        return 0
    if at == size:
        is_whole = (digits <= 15) & ~(is_zero & (first > 0))
        return WHOLE * is_whole | PRINTED * (digits <= 11)
    if data[uint64(start + at)] == _POINT:
        more = trailing_zeros(others >> uint64(at + 1))
        if digits + more > 17:
            zeros = trailing_zeros(~bits_between(data, start + at + 1, _ZERO, _ZERO))
            if digits + more - is_zero * (1 + min(zeros, more, 9)) > 17:
                return 0
        at += 1 + more
    if 3 <= size - at <= 4 and _word(data, start + at, 2) == _E | _MINUS << 8:
        at += 2 + trailing_zeros(others >> uint64(at + 2))
    return PRINTED * ((at == size) & (digits <= 11))


@helper
def _is_truth(data: Any, start: int, size: int) -> bool:
    word = _word(data, start, 5) | _SMALL_LETTERS
    return bool(((size == 4) & (word & 0xFFFFFFFF == _TRUE)) | ((size == 5) & (word == _FALSE)))


@helper
def _is_wordy(data: Any, start: int, stop: int) -> bool:
    """With a letter, or with a dash after a digit as in a date, and no name of a value."""
    head = _word(data, start + (data[uint64(start)] == _MINUS), 3) | _SMALL_LETTERS >> 16
    for name in (_NAN, _INF, _TRUE, _FALSE):
        if head == name & 0xFFFFFF:
            return False
    for at in range(start, stop):
        byte = data[uint64(at)]
        is_date = byte == _MINUS and at > start and _ZERO <= data[uint64(at - 1)] <= _NINE
        if _LETTERS[byte] or is_date:
            return True
    return False


@helper
def _is_among(word: int, words: Any) -> bool:
    found = False
    for at in range(len(words)):
        found |= word == words[at]
    return found


@kernel(BYTES, PLACES, types.boolean, types.boolean, INTS, BYTES, INT, types.int64[:, ::1])
def _tell(
    data: Any,
    starts: Any,
    is_grid: bool,
    has_quotes: bool,
    words: Any,
    initials: Any,
    glance: int,
    found: Any,
) -> None:
    """For each column: its form, the cells glanced at, and by how many the wordy ones lead."""
    width = len(found)
    rows, step = (len(starts) - 1) // width, strip_rows(width)
    for top in range(0, rows, step):
        for column in range(width):
            form = found[column, 0] if top else _KINDS
            seen, lead = found[column, 1], found[column, 2]
            for row in range(top, min(rows, top + step)):
                start, stop = extent(
                    data, starts, row * width + column, is_grid & (column == width - 1)
                )
                quoted = int64(has_quotes and is_quoted(data, start, stop))
                start, stop = start + quoted, stop - quoted + int64(not is_grid)
                size = stop - start
                if size == 0:
                    form |= NULLS
                    continue
                seen, initial = seen + 1, data[uint64(start)]
                if initials[initial] | (initial <= _SPACE):
                    if size <= _LONGEST_WORD and _is_among(
                        _word(data, start, size) | size << 56, words
                    ):
                        form |= NULL_WORDS
                        continue
                    if initial <= _SPACE or data[uint64(stop - 1)] <= _SPACE:
                        form &= ~_KINDS  # It may be a null word in padding.
                form |= VALUES
                if seen > glance and not form & (WHOLE | PRINTED | TRUTH):
                    continue
                if form & (WHOLE | PRINTED):
                    form &= _number(data, start, size) | ~(WHOLE | PRINTED)
                if form & TRUTH and not _is_truth(data, start, size):
                    form &= ~TRUTH
                if seen <= glance:
                    lead += 1 if _is_wordy(data, start, stop) else -1
            found[column, 0], found[column, 1], found[column, 2] = form, seen, lead
