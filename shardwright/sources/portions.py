"""Dividing a batch whose rows grow when checked, as nulls do that stand for large arrays."""

import bisect
import itertools
import math
import operator
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from shardwright.schemas import arrays, axes
from shardwright.schemas.arrays import Array
from shardwright.schemas.features import Feature, Media, Struct, Tensor
from shardwright.schemas.features.struct import with_each
from shardwright.sources.base import Batch, Origin

_PORTION_BYTES = 16 << 20
_SLOT_BYTES = 8


def in_portions(batches: Iterable[Batch], features: dict[str, Feature]) -> Iterator[Batch]:
    columns = {name: feature.source or name for name, feature in features.items()}
    # An image that stays a file is one value, whatever its pixels would take.
    features = with_each(features, Media, lambda _, one: one.stored())
    sizes = {name: _fixed_bytes(feature) for name, feature in features.items()}
    fixed = sum(size or 0 for size in sizes.values())
    varying = [(columns[n], features[n]) for n, size in sizes.items() if size is None]
    for batch in batches:
        rows = batch.columns
        nbytes = np.full(len(rows), float(fixed))
        for name, feature in varying:
            if name in rows.schema.names:
                nbytes += _row_bytes(rows[name], feature)
        most = max(_PORTION_BYTES, 2 * rows.get_total_buffer_size())
        if nbytes.sum() <= most:
            yield batch
            continue
        ends, start = np.cumsum(nbytes), 0
        while start < len(rows):
            reach = ends[start] - nbytes[start] + _PORTION_BYTES
            stop = max(start + 1, int(np.searchsorted(ends, reach, "right")))
            yield portion(batch, start, stop)
            start = stop


def _fixed_bytes(feature: Feature) -> int | None:
    """Of any one value, null or not. None if it has lists of arrays, whose number varies."""
    item: int | None = _SLOT_BYTES
    if isinstance(feature, Struct):
        fields = [_fixed_bytes(field) for field in feature.fields.values()]
        item = None if None in fields else sum(size or 0 for size in fields)
    elif isinstance(feature, Tensor) and feature.value_type.is_number:
        item = np.dtype(feature.dtype).itemsize
    for size in reversed(feature.shape):
        # Plain lists are about as large in the source as they will be.
        if item is None or (size is None and item > 2 * _SLOT_BYTES):
            return None
        item = _SLOT_BYTES if size is None else item * size
    return item


def _row_bytes(values: pa.Array, feature: Feature) -> Array:
    if (fixed := _fixed_bytes(feature)) is not None:
        return np.full(len(values), float(fixed))
    values = arrays.plain(values)
    if feature.shape and arrays.is_list(values.type):
        offsets, items = arrays.open_lists(axes.align(values, feature.shape)[0])
        ends = np.cumsum(_row_bytes(items, feature.but(shape=feature.shape[1:])))
        return np.diff(np.concatenate([[0], ends])[offsets]) + _outer_bytes(feature)
    nbytes = np.full(len(values), _outer_bytes(feature))
    if isinstance(feature, Struct) and not feature.shape and pa.types.is_struct(values.type):
        children = dict(zip(values.type.names, values.flatten(), strict=True))
        for name, field in feature.fields.items():
            nbytes += _row_bytes(children.get(name, pa.nulls(len(values))), field)
    return nbytes


def _outer_bytes(feature: Feature) -> float:
    """Of the fixed axes before the first that varies."""
    outer = feature.shape[: (*feature.shape, None).index(None)]
    return float(_SLOT_BYTES * math.prod(size or 1 for size in outer))


def portion(batch: Batch, start: int, stop: int) -> Batch:
    return next(portions(batch, [(start, stop)]))


def portions(batch: Batch, bounds: Iterable[tuple[int, int]]) -> Iterator[Batch]:
    firsts = [0, *itertools.accumulate(map(operator.itemgetter(2), batch.origins))]
    return (_portion(batch, firsts, start, stop) for start, stop in bounds)


def _portion(batch: Batch, firsts: list[int], start: int, stop: int) -> Batch:
    low, high = bisect.bisect_right(firsts, start) - 1, bisect.bisect_left(firsts, stop)
    origins = batch.origins[low:high]
    for run in {low, high - 1}:
        file, row, rows = batch.origins[run]
        before, after = max(0, start - firsts[run]), max(0, firsts[run + 1] - stop)
        origins[run - low] = Origin(file, row + before, rows - before - after)
    inside = range(start, stop)
    return Batch(
        batch.columns[start:stop],
        [origin for origin in origins if origin.rows],
        batch.splits and batch.splits[start:stop],
        [one._replace(row=one.row - start) for one in batch.problems if one.row in inside],
        [one._replace(row=one.row - start) for one in batch.repairs if one.row in inside],
        [(row - start, file) for row, file in batch.referenced if row in inside],
    )
