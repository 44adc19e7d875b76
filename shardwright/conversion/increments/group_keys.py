"""A span's list of its groups: their keys, and where each of their steps came from.

Except for windows, it has a row for each record, in the order of the records of each split.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright import storage
from shardwright.conversion.increments.ledger import Ledger, damaged, reading
from shardwright.conversion.increments.stored_records import stored_records
from shardwright.dataset import record_runs
from shardwright.dataset.manifest import Span
from shardwright.records import grouping, keys
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array, Mask
from shardwright.schemas.schema import Schema

KEYS = "keys.arrows"
"""Arrow streams, one after another."""
ORIGINAL = "\0original"
"""The number of the original span that holds the group."""
SPLIT_NAME = "\0split"
ORIGINS = "\0origins"
"""For each step, the number of the span that first converted its file."""
OWN = 2**31 - 1
"""Stands for the number of the span being written, which no task may depend on. It sorts last."""


def as_stream(groups: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, groups.schema, options=options) as writer:
        writer.write(groups)
    return sink.getvalue()


def batches_in(data: bytes) -> list[pa.RecordBatch]:
    file, batches = pa.BufferReader(data), []
    while file.tell() < file.size():
        batches += pa.ipc.open_stream(file)
    for batch in batches:
        batch.validate(full=True)
    return batches


def read(ledger: Ledger, span: Span, schema: Schema) -> pa.RecordBatch | None:
    """None if it has no groups. Format 1 kept only their keys."""
    with reading(storage.join(ledger.output, span.name, KEYS), pa.ArrowException, KeyError):
        if not (batches := batches_in(ledger.read(span, KEYS))):
            if span.records:
                raise EOFError
            return None
        groups = pa.concat_batches(batches)
        groups.select(schema.group_by)
    if ORIGINAL in groups.schema.names:
        return groups
    return groups.append_column(ORIGINAL, _numbers(np.full(len(groups), span.number)))


def placed(output: str, span: Span, groups: pa.RecordBatch, schema: Schema) -> pa.RecordBatch:
    """With each record's split, and real numbers for its origins."""
    if schema.window:
        return groups
    if ORIGINS not in groups.schema.names:
        groups = _from_shards(output, span, schema)
    counts = {name: int(in_split(groups, name).sum()) for name in span.splits}
    if len(groups) != span.records or any(n != span.splits[s].records for s, n in counts.items()):
        raise damaged(storage.join(output, span.name, KEYS))
    offsets, origins = origins_of(groups)
    own = np.repeat(arrays.numbers_of(groups[ORIGINAL]), np.diff(offsets))
    lists = arrays.variable_lists(offsets, _numbers(np.where(origins == OWN, own, origins)))
    names = [*schema.group_by, SPLIT_NAME, ORIGINAL]
    return pa.record_batch([*map(groups.column, names), lists], [*names, ORIGINS])


def listed(
    records: pa.RecordBatch, schema: Schema, splits: pa.Array, origins: pa.Array
) -> pa.RecordBatch:
    names = [*schema.group_by, SPLIT_NAME, ORIGINS]
    return pa.record_batch([*map(records.column, schema.group_by), splits, origins], names)


def own_origins(offsets: Array) -> pa.Array:
    return arrays.variable_lists(offsets, arrays.from_numbers(np.full(offsets[-1], OWN, np.int32)))


def origins_of(groups: pa.RecordBatch) -> tuple[Array, Array]:
    """The offset of each group's steps, and the origin of each step."""
    offsets, origins = arrays.open_lists(groups[ORIGINS])
    return offsets, arrays.numbers_of(origins)


def in_split(groups: pa.RecordBatch, name: str) -> Mask:
    return arrays.numbers_of(pc.equal(groups[SPLIT_NAME], arrays.from_texts([name])[0]))


def runs_of(span: Span, groups: pa.RecordBatch, chosen: Mask) -> record_runs.Runs:
    return {name: record_runs.runs_where(chosen[in_split(groups, name)]) for name in span.splits}


class KeySet:
    def __init__(self, batches: Sequence[pa.RecordBatch]) -> None:
        self._keys = pa.concat_batches(batches) if batches else None
        self._hashes = np.unique(_hashes(self._keys)) if batches else np.zeros(0, np.uint64)

    def holds(self, groups: pa.RecordBatch) -> Mask:
        found = np.zeros(len(groups), bool)
        if self._keys is None or not len(self._hashes):
            return found
        # By hash first, so that a span without any costs nothing for each key of the set.
        own = groups.select(self._keys.schema.names)
        hashes = _hashes(own)
        nearest = self._hashes.searchsorted(hashes).clip(max=len(self._hashes) - 1)
        if len(likely := np.flatnonzero(self._hashes[nearest] == hashes)):
            found[likely] = grouping.are_among(own.take(arrays.from_numbers(likely)), self._keys)
        return found


def _hashes(columns: pa.RecordBatch) -> Array:
    return keys.value_keys(columns.columns, len(columns), 0, "group")


def _numbers(values: Array) -> pa.Array:
    return arrays.from_numbers(values.astype(np.int32))


def _from_shards(output: str, span: Span, schema: Schema) -> pa.RecordBatch:
    stepped, batches = [name for name in schema.features if not schema.is_constant(name)], []
    for chosen in record_runs.located(output, span, record_runs.runs_of(span, [span.name])):
        for records in stored_records(chosen, schema):
            size = len(records)
            offsets = arrays.open_lists(records[stepped[0]])[0] if stepped else np.arange(size + 1)
            splits = arrays.from_texts([chosen.shard.split]).take(_numbers(np.zeros(size)))
            batches.append(listed(records, schema, splits, own_origins(offsets)))
    groups = pa.concat_batches(batches)
    return groups.append_column(ORIGINAL, _numbers(np.full(len(groups), span.number)))
