"""Images as arrays of numbers, to and from Arrow's lists."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.codecs.image.feature import Image
from shardwright.schemas import arrays, axes
from shardwright.schemas.arrays import Array
from shardwright.schemas.features.base import show_shape
from shardwright.schemas.features.media import BadValueError


def column_of_pixels(rasters: Sequence[Any], image: Image) -> pa.Array:
    present = [one for one in rasters if one is not None]
    if not present:
        return pa.nulls(len(rasters))
    values = arrays.from_numbers(np.concatenate([one.reshape(-1) for one in present]))
    if image.channel_axis:
        values = arrays.fixed_lists(image.channels or 1, values)
    heights, widths = np.array([(0, 0) if p is None else p.shape[:2] for p in rasters]).T
    lines = arrays.variable_lists(arrays.offsets_from(np.repeat(widths, heights)), values)
    return arrays.variable_lists(arrays.offsets_from(heights), lines, heights > 0)


def pixels_in(column: pa.Array, image: Image) -> list[Array | BadValueError | None]:
    """Each image as height, width and channels. Only axes of one are dropped or added."""
    values, starts = column, np.arange(len(column) + 1)
    sizes, even = [], np.ones(len(column), bool)
    while arrays.is_list(values.type):
        offsets, values = arrays.open_lists(values)
        values, lengths = arrays.plain(values), np.diff(offsets)
        size = np.append(lengths, 0)[starts[:-1]]
        even &= (
            np.diff(arrays.offsets_from(lengths != np.repeat(size, np.diff(starts)))[starts]) == 0
        )
        sizes.append(size)
        starts = offsets[starts]
    if values.null_count:
        even &= np.diff(arrays.offsets_from(~arrays.validity(values))[starts]) == 0
    numbers, wanted = arrays.numbers_of(values), image.shape[len(image.lists) :]
    cells: list[Array | BadValueError | None] = []
    for slot, (valid, shape) in enumerate(
        zip(arrays.validity(column), np.transpose(sizes).tolist(), strict=True)
    ):
        while len(shape) > 3 and 1 in shape:
            shape.remove(1)
        if len(shape) == 3 and shape[0] == 1 and shape[2] > 4 and image.channels != shape[2]:
            del shape[0]
        if valid and even[slot] and len(shape) in (2, 3):
            cells.append(numbers[starts[slot] : starts[slot + 1]].reshape([*shape, 1][:3]))
        elif valid:
            found = axes.shape_of(column, slot) + ("" if even[slot] else " with gaps")
            cells.append(BadValueError(f"has shape {found}, the schema says {show_shape(wanted)}"))
        else:
            cells.append(None)
    return cells
