"""A PNG's pixels, from the rows that its strict check inflates at twice the speed of libpng."""

from typing import Any

import numpy as np
from numba import int32, uint64

from shardwright.records.png_rows import filtered_rows
from shardwright.records.primitives import BYTES, INT, OUT_BYTES, helper, kernel
from shardwright.schemas.arrays import Array

_SUB, _UP, _AVERAGE, _PAETH = range(1, 5)


def pixels_of(file: bytes, shape: tuple[int, int, int], dtype: str) -> Array | None:
    """The shape and dtype are those of its header. None if the file is not sound."""
    if (rows := filtered_rows(file)) is None:
        return None
    # The filters of the first row look at one of zeros.
    pixels = np.empty((1 + shape[0], *shape[1:]), np.dtype(dtype).newbyteorder(">"))
    _unfilter(rows, *pixels.strides[:2], pixels.view(np.uint8).reshape(-1))
    return pixels[1:].astype(dtype, copy=False)


@helper
def _paeth(left: int, up: int, corner: int) -> int:
    """The nearest of the three to `left + up - corner`, in a form that needs no branch."""
    low, high, turn = min(left, up), max(left, up), 3 * corner - up - left
    return high if turn <= low else low if high <= turn else corner


@kernel(BYTES, INT, INT, OUT_BYTES)
def _unfilter(rows: Any, row_bytes: int, pixel_bytes: int, pixels: Any) -> None:
    pixels[:row_bytes] = 0
    step, stop = uint64(pixel_bytes), uint64(row_bytes)
    for row in range(len(rows) // (1 + row_bytes)):
        kind, given = rows[row * (1 + row_bytes)], rows[row * (1 + row_bytes) + 1 :]
        above, own = pixels[row * row_bytes :], pixels[(row + 1) * row_bytes :]

        for at in range(pixel_bytes):
            own[at] = given[at] + (above[at] >> (kind == _AVERAGE)) * (kind > _SUB)
        if kind == _SUB:
            for at in range(step, stop):
                own[at] = given[at] + own[at - step]
        elif kind == _AVERAGE:
            for at in range(step, stop):
                own[at] = given[at] + ((own[at - step] + above[at]) >> 1)
        elif kind == _PAETH:
            for at in range(step, stop):
                own[at] = given[at] + _paeth(
                    int32(own[at - step]), int32(above[at]), int32(above[at - step])
                )
        else:
            for at in range(step, stop):
                own[at] = given[at] + above[at] * (kind == _UP)
