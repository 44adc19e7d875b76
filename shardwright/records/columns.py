"""Checked Arrow batches as flat NumPy columns, one for each leaf of the layout."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas import arrays, casting
from shardwright.schemas.arrays import Array, Mask, Offsets
from shardwright.schemas.dtypes import DType
from shardwright.schemas.features.label import NO_LABEL
from shardwright.schemas.layout import Leaf


class Strings(NamedTuple):
    data: Array
    offsets: Offsets
    """Into `data`; they need not start at zero."""


@dataclass(slots=True)
class Column:
    """A leaf's values for a batch of records, exactly as `load` will give them."""

    values: Array | Strings
    splits: tuple[Offsets, ...] = ()
    """Offsets for each ragged axis, outermost first, each from zero."""
    present: Mask | None = None
    """For a leaf that is optional or omitted."""


def shred(batch: pa.RecordBatch, leaves: list[Leaf]) -> list[Column]:
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    return [shred_leaf(columns[leaf.route[0]], leaf) for leaf in leaves]


def shred_leaf(array: pa.Array, leaf: Leaf) -> Column:
    splits: list[Offsets] = []
    present = arrays.validity(array) if leaf.omitted else None
    for step in leaf.route[1:]:
        if isinstance(step, str):
            array = array.field(step)
        elif step is None:
            offsets, array = arrays.open_lists(array)
            splits.append(offsets)
        else:
            if len(splits) < leaf.ragged_rank:
                splits.append(np.arange(len(array) + 1) * step)
            array = arrays.fixed_items(array)
    if leaf.is_mask:
        return Column(arrays.validity(array), tuple(splits))
    valid = arrays.validity(array) if array.null_count or leaf.optional else None
    values = values_of(array, leaf.dtype)
    if valid is not None and array.null_count:
        values = _fill(values, valid, fill_value(leaf))
    return Column(values, tuple(splits), valid if leaf.optional else present)


def values_of(array: pa.Array, dtype: DType) -> Array | Strings:
    """A flat checked array in its loaded dtype. Null slots hold anything."""
    if pa.types.is_null(array.type):
        return np.zeros(len(array), np.int64)
    if dtype.loaded == "string":
        return strings_of(
            array.cast(pa.large_string()) if pa.types.is_decimal(array.type) else array
        )
    if pa.types.is_decimal(array.type):
        return arrays.buffer_of(array, "V16").view(np.int64)[::2].copy()
    return arrays.numbers_of(array).astype(dtype.loaded, copy=False)


def fill_value(leaf: Leaf) -> Any:
    """What stands for a null: bytes, or a NumPy scalar of the loaded dtype."""
    default = leaf.default
    if default is None and leaf.feature.class_names is not None and not leaf.is_mask:
        default = NO_LABEL
    return _fill_value(leaf.dtype, default)


@functools.lru_cache(maxsize=4096, typed=True)
def _fill_value(dtype: DType, default: Any) -> Any:
    if default is None or dtype.name == "null":
        if dtype.loaded == "string":
            return b""
        kind = np.dtype(dtype.loaded)
        return kind.type(np.nan if kind.kind in "fc" else 0)
    value = values_of(casting.scalar(default, dtype), dtype)
    if isinstance(value, Strings):
        return value.data[value.offsets[0] : value.offsets[1]].tobytes()
    return value[0]


def strings_of(array: pa.Array) -> Strings:
    data = array.buffers()[2] if len(array) else None
    return Strings(np.frombuffer(data or b"", np.uint8), arrays.buffer_of(array, np.int64, extra=1))


def _fill(values: Array | Strings, valid: Mask, fill: Any) -> Array | Strings:
    if not isinstance(values, Strings):
        return np.where(valid, values, fill)
    if not fill and not (np.diff(values.offsets) * ~valid).any():
        return values
    buffers = [None, pa.py_buffer(values.offsets), pa.py_buffer(values.data)]
    strings = pa.Array.from_buffers(pa.large_binary(), len(valid), buffers)
    filler = pa.scalar(fill, pa.large_binary())
    return strings_of(pc.if_else(arrays.from_numbers(valid), strings, filler))
