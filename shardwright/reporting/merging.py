"""Merging what the tasks gathered: every count, and one even sample of the whole span."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.reporting.gathering import (
    HEADER_SIZE_BYTES,
    MAX_CLASSES,
    MOST_TASKS_SAMPLED,
    as_buffers,
    merged_records,
    sampled_columns,
)
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.layout import Leaf
from shardwright.storage.threads import map_ahead

_REMOTE_READERS = 64


@dataclass
class Merged:
    records: int = 0
    label_changes: int = 0
    """How many records have another label than the one before."""
    nulls: Counter[str] = field(default_factory=Counter)
    """By column."""
    classes: dict[str, dict[str, Counter[str]]] = field(default_factory=dict)
    """By leaf, then by split."""
    formats: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """The image files of each leaf."""
    samples: list[pa.RecordBatch] = field(default_factory=list)
    """One for each entry of `sampled_columns`; none if the span has no records."""
    given_up: set[str] = field(default_factory=set)
    """The leaves with too many classes to count."""

    def to_bytes(self) -> bytes:
        """In the form of one task's file, so that it can be merged again."""
        classes = self.classes | dict.fromkeys(self.given_up)
        counts = self.records, self.label_changes, self.nulls, classes, self.formats
        return b"".join(as_buffers(*counts, self.samples))


def merge(paths: Sequence[str], leaves: list[Leaf], arrow: pa.Schema) -> Merged:
    """`paths` hold each task's `Gatherer.to_buffers`, in the order of the records."""
    merged = Merged()
    given_up = merged.given_up
    records, extents = [], []
    for start, header in _in_order(_read_header, paths, paths):
        records.append(header["records"])
        extents.append([[0, start], *header["samples"]])
        merged.label_changes += header.get("label_changes", 0)
        merged.nulls.update(header["nulls"])
        for key, formats in header["formats"].items():
            merged.formats[key].update(formats)
        for key, by_split in header["classes"].items():
            if by_split is None:
                given_up.add(key)
            for split, counts in () if key in given_up else by_split.items():
                total = merged.classes.setdefault(key, defaultdict(Counter))[split]
                total.update(counts)
                given_up |= {key} if len(total) > MAX_CLASSES else set()
    merged.records = sum(records)
    merged.classes = {key: one for key, one in merged.classes.items() if key not in given_up}
    if not paths:
        return merged
    rows, sizes = np.array(extents).T
    starts = np.cumsum(sizes, axis=0)
    for number, columns in enumerate(sampled_columns(leaves)):
        schema = pa.schema([arrow.field(name) for name in columns])
        held, size = rows[number + 1], sizes[number + 1]
        quotas = _quotas(np.array(records), held, int(size.sum()))
        merged.samples.append(_draw(paths, starts[number], size, quotas, schema))
    return merged


def _quotas(records: Array, held: Array, held_bytes: int) -> Array:
    """How many records to draw from each task, so that every record has the same chance."""
    random = np.random.default_rng(0)
    weights = records * (held > 0)
    if not weights.any():
        return weights
    if len(weights) > MOST_TASKS_SAMPLED:
        # One task from each equal stretch of the records, which sorted input cannot skew.
        stretches = np.arange(MOST_TASKS_SAMPLED) + random.random(MOST_TASKS_SAMPLED)
        points = stretches / MOST_TASKS_SAMPLED * weights.sum()
        hits = np.searchsorted(np.cumsum(weights), points, side="right")
        weights = np.bincount(hits, minlength=len(weights))
    wanted = merged_records(held_bytes / held.sum())
    rate = min(wanted / weights.sum(), (held / np.maximum(weights, 1))[weights > 0].min())
    ends = np.floor(np.cumsum(weights) * rate + random.random()).astype(np.int64)
    return np.minimum(np.diff(ends, prepend=0), held)


def _draw(
    paths: Sequence[str], starts: Array, sizes: Array, quotas: Array, schema: pa.Schema
) -> pa.RecordBatch:
    def draw(task: int) -> pa.RecordBatch:
        with storage.open_input(paths[task]) as file:
            file.seek(int(starts[task]))
            held = pa.ipc.read_record_batch(file.read_buffer(int(sizes[task])), schema)
        if quotas[task] == len(held):
            return held
        chosen = np.random.default_rng(task).choice(len(held), quotas[task], replace=False)
        return held.take(arrays.from_numbers(chosen))

    drawn = list(_in_order(draw, np.flatnonzero(quotas).tolist() or [0], paths))
    return drawn[0] if len(drawn) == 1 else pa.concat_batches(drawn)


def _read_header(path: str) -> tuple[int, dict[str, Any]]:
    """Where the header ends, and what it says."""
    with storage.open_input(path) as file:
        size = int.from_bytes(file.read(HEADER_SIZE_BYTES), "little")
        return HEADER_SIZE_BYTES + size, json.loads(file.read(size))


def _in_order(
    read: Callable[[Any], Any], items: Sequence[Any], paths: Sequence[str]
) -> Iterator[Any]:
    """Many at once from an object store, where each read is mostly waiting."""
    is_remote = paths and storage.is_remote(paths[0])
    return map_ahead(read, items, _REMOTE_READERS) if is_remote else map(read, items)
