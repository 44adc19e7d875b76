"""Fitting a column's lists to a declared shape. Only axes of one are dropped or added."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas import arrays
from shardwright.schemas.arrays import Mask
from shardwright.schemas.features import Shape

_LONG = 512
"""Lists from this size are copied whole, since an index for each item would outweigh them."""


def as_fixed(lists: pa.Array, size: int) -> tuple[pa.Array, Mask | None]:
    """Exactly `size` items for each list, null where it is null or has another length."""
    if getattr(lists.type, "list_size", None) == size and not lists.null_count:
        return arrays.fixed_items(lists), None
    offsets, items = arrays.open_lists(lists)
    right = np.diff(offsets) == size
    if right.all():
        return items, None
    wrong, items = ~right & arrays.validity(lists), arrays.plain(items)
    if size < _LONG:
        picks = np.where(right[:, None], offsets[:-1, None] + np.arange(size), 0)
        taken = items.take(arrays.from_numbers(picks, np.repeat(right, size)))
    else:
        gap = pa.nulls(size, items.type)
        runs = zip(offsets.tolist(), right.tolist(), strict=False)
        taken = pa.concat_arrays([items.slice(at, size) if fits else gap for at, fits in runs])
    return taken, wrong if wrong.any() else None


def fits_by_type(arrow: pa.DataType, shape: Shape) -> bool:
    for size in shape:
        if not arrays.is_list(arrow) or size not in (None, getattr(arrow, "list_size", None)):
            return False
        arrow = arrow.field(0).type
    return True


def misfits(lists: pa.Array, shape: Shape) -> Mask:
    """The values that have another shape, found without making room for the right one."""
    lists = arrays.plain(lists)
    if not shape or not arrays.is_list(lists.type):
        return arrays.validity(lists) & (bool(shape) or arrays.is_list(lists.type))
    offsets, items = arrays.open_lists(lists)
    wrong = (np.diff(offsets) != shape[0]) & arrays.validity(lists) & (shape[0] is not None)
    if any(shape[1:]):
        wrong |= np.diff(arrays.offsets_from(misfits(items, shape[1:]))[offsets]) > 0
    return wrong


def align(column: pa.Array, shape: Shape) -> tuple[pa.Array, Mask | None]:
    """The column with the declared number of axes, and the rows in which a dropped one is not 1.

    A column that cannot be aligned comes back as it is, for the check to report.
    """
    declared = [size for size in shape if size != 1]
    # Only an axis of one in the shape can be in another place in a column of the same rank.
    sizes = _sizes(column, look=1 in shape)
    if len(sizes) == len(shape) and (
        sizes.count(1) != shape.count(1)
        or all(size == 1 for size, wanted in zip(sizes, shape, strict=True) if wanted == 1)
    ):
        return column, None
    sizes = _sizes(column, look=True)
    ones = [axis for axis, size in enumerate(sizes) if size == 1]
    surplus = len(sizes) - len(declared)
    if not 0 <= surplus <= len(ones):
        return column, None
    # An axis of one that stands where the schema lets the length vary is kept.
    kept = [axis for axis in range(len(sizes)) if axis not in ones[:surplus]]
    if any(sizes[axis] == 1 and size for axis, size in zip(kept, declared, strict=True)):
        ones.reverse()
    unfit = np.zeros(len(column), bool)
    for axis in sorted(ones[:surplus], reverse=True):
        column, wrong = _drop_axis(column, axis)
        unfit |= wrong
    for axis, size in enumerate(shape):
        if size == 1:
            column = _add_axis(column, axis)
    return column, unfit


def shape_of(column: pa.Array, row: int) -> str:
    """One row's shape, with a range where its inner lists differ."""
    level, sizes = arrays.plain(column.slice(row, 1)), []
    while arrays.is_list(level.type) and level.null_count < len(level):
        offsets, items = arrays.open_lists(level)
        lengths = np.diff(offsets)[arrays.validity(level)]
        low, high = lengths.min(), lengths.max()
        sizes.append(str(low) if low == high else f"{low} to {high}")
        level = arrays.plain(items)
    return f"({sizes[0]},)" if len(sizes) == 1 else f"({', '.join(sizes)})"


def _sizes(column: pa.Array, look: bool) -> list[int | None]:
    """Each axis's size by its type; with `look`, also 1 where most lists have one item."""
    sizes: list[int | None] = []
    level = column if look else column.slice(0, 0)
    while arrays.is_list((level := arrays.plain(level)).type):
        size = getattr(level.type, "list_size", None)
        if size is not None:
            level = arrays.fixed_items(level)
        else:
            lists = len(level) - level.null_count
            offsets, level = arrays.open_lists(level)
            size = 1 if lists and 2 * (np.diff(offsets) == 1).sum() >= lists else None
        sizes.append(size)
    return sizes


def _drop_axis(column: pa.Array, axis: int) -> tuple[pa.Array, Mask]:
    column = arrays.plain(column)
    if axis == 0:
        items, wrong = as_fixed(column, 1)
        if column.null_count:
            items = pc.take(
                items, arrays.from_numbers(np.arange(len(items)), arrays.validity(column))
            )
        return items, np.zeros(len(column), bool) if wrong is None else wrong
    offsets, items = arrays.open_lists(column)
    items, wrong = _drop_axis(items, axis - 1)
    wrong_rows = np.diff(arrays.offsets_from(wrong)[offsets]) > 0
    return arrays.variable_lists(offsets, items, arrays.validity(column)), wrong_rows


def _add_axis(column: pa.Array, axis: int) -> pa.Array:
    column = arrays.plain(column)
    if axis == 0:
        return arrays.fixed_lists(1, column, arrays.validity(column))
    offsets, items = arrays.open_lists(column)
    return arrays.variable_lists(offsets, _add_axis(items, axis - 1), arrays.validity(column))
