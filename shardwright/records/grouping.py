"""Turning rows into one record for each key."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.errors import SchemaError
from shardwright.records import digests, keys
from shardwright.records.columns import shred
from shardwright.schemas import arrays, casting
from shardwright.schemas.arrays import Array
from shardwright.schemas.layout import leaves
from shardwright.schemas.schema import Schema


def group(
    rows: pa.RecordBatch, schema: Schema, also_by: list[str], order_by: list[str]
) -> tuple[pa.RecordBatch, Array, Array]:
    """The schema's records, with the `also_by` columns, in the order of their first rows.

    Rows that tie in `order_by` keep their order, and nulls come last. Also gives the order in
    which the records hold the rows, and the offset of each record in that.
    """
    groups = _number_groups([rows[name] for name in (*schema.group_by, *also_by)])
    sort_columns = [arrays.from_numbers(groups), *(_sortable(rows[name]) for name in order_by)]
    names = [str(position) for position in range(len(sort_columns))]
    order = pc.sort_indices(pa.record_batch(sort_columns, names), [(n, "ascending") for n in names])
    offsets = arrays.offsets_from(np.bincount(groups))
    firsts = arrays.numbers_of(order)[offsets[:-1]]
    _check_constants(rows, schema, firsts[groups])
    once = arrays.from_numbers(firsts)
    columns = [
        rows[name].take(once)
        if schema.is_constant(name)
        else arrays.variable_lists(offsets, rows[name].take(order))
        for name in schema.features
    ]
    columns += [rows[name].take(once) for name in also_by]
    records = pa.record_batch(columns, [*schema.features, *also_by])
    return records, arrays.numbers_of(order), offsets


def shared_keys(first: pa.RecordBatch, second: pa.RecordBatch) -> pa.RecordBatch:
    """The rows of `second` that are in `first` too."""
    groups = _number_groups(pa.concat_batches([first, second]).columns)
    return second.filter(arrays.from_numbers(np.isin(groups[len(first) :], groups[: len(first)])))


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
