"""Turning rows into one record for each key, or for each window of its rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.errors import SchemaError
from shardwright.records import digests, keys
from shardwright.records.columns import shred
from shardwright.schemas import arrays, casting
from shardwright.schemas.arrays import Array, Mask
from shardwright.schemas.layout import leaves
from shardwright.schemas.schema import Schema


def sort_steps(
    rows: pa.RecordBatch, schema: Schema, also_by: list[str], order_by: list[str]
) -> tuple[Array, Array]:
    """The order that brings each group's rows together, and the offset of each group in that.

    Groups are in the order of their first rows. Ties in `order_by` keep theirs, nulls last.
    """
    groups = _number_groups([rows[name] for name in (*schema.group_by, *also_by)])
    sort_columns = [arrays.from_numbers(groups), *(_sortable(rows[name]) for name in order_by)]
    names = [str(position) for position in range(len(sort_columns))]
    order = pc.sort_indices(pa.record_batch(sort_columns, names), [(n, "ascending") for n in names])
    steps, offsets = arrays.numbers_of(order), arrays.offsets_from(np.bincount(groups))
    _check_constants(rows, schema, steps[offsets[:-1]][groups])
    return steps, offsets


def group(
    rows: pa.RecordBatch, schema: Schema, also_by: list[str], steps: Array, offsets: Array
) -> pa.RecordBatch:
    """The schema's records, with the `also_by` columns, of the rows between each two offsets."""
    once, each = arrays.from_numbers(steps[offsets[:-1]]), arrays.from_numbers(steps)

    def column(name: str) -> pa.Array:
        if name in also_by or schema.is_constant(name):
            return rows[name].take(once)
        if schema.window:
            return arrays.fixed_lists(schema.window, rows[name].take(each))
        return arrays.variable_lists(offsets, rows[name].take(each))

    names = [*schema.features, *also_by]
    return pa.record_batch(list(map(column, names)), names)


def are_among(first: pa.RecordBatch, second: pa.RecordBatch) -> Mask:
    """Which rows of `first` are in `second` too."""
    groups = _number_groups(pa.concat_batches([first, second]).columns)
    return np.isin(groups[: len(first)], groups[len(first) :])


def distinct(rows: pa.RecordBatch) -> pa.RecordBatch:
    _, firsts = np.unique(_number_groups(rows.columns), return_index=True)
    return rows.take(arrays.from_numbers(firsts))


def show_key(rows: pa.RecordBatch, schema: Schema, row: int) -> str:
    return ", ".join(f"{name}={casting.show(rows[name], row)}" for name in schema.group_by)


def _number_groups(columns: list[pa.Array]) -> Array:
    groups = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        encoded = keys.widened(column).dictionary_encode()
        codes = arrays.numbers_of(encoded.indices).astype(np.int64)
        if groups.any() and len(encoded.dictionary) > 1:
            pairs = arrays.from_numbers(groups * len(encoded.dictionary) + codes)
            codes = arrays.numbers_of(pairs.dictionary_encode().indices).astype(np.int64)
        groups = codes if len(encoded.dictionary) > 1 else groups
    return groups


def _sortable(column: pa.Array) -> pa.Array:
    return column.cast(pa.float32()) if column.type == pa.float16() else column


def _check_constants(rows: pa.RecordBatch, schema: Schema, firsts: Array) -> None:
    constants = {n: f for n, f in schema.features.items() if f.place == "context"}
    layout = leaves(Schema(constants))
    hashes = digests.hash_records(shred(rows, layout), layout, len(rows))
    for leaf, row_hashes in zip(layout, hashes, strict=True):
        if len(differing := np.flatnonzero(row_hashes != row_hashes[firsts])):
            raise SchemaError(
                f"{leaf.route[0]} is placed in the context, but has several values for "
                f"{show_key(rows, schema, int(differing[0]))}; nothing was published.\n"
                "Remove `place: context` to keep a value for each step."
            )
