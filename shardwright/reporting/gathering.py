"""What one task notes about its records: exact counts, and a random sample of bounded size.

A sample merges as a sketch does, but costs one `take` a batch however many features there are.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardwright.schemas import arrays
from shardwright.schemas.features import Media
from shardwright.schemas.layout import Leaf
from shardwright.schemas.targets import target_of

MAX_CLASSES = 2000
"""A label with more is sampled like any other feature."""
HEADER_SIZE_BYTES = 8
MOST_TASKS_SAMPLED = 256
_MERGED_BYTES = 4 << 20
_FEWEST_RECORDS = 200
_MOST_BYTES = 16 << 20
"""Large records may pass `_MERGED_BYTES`, up to this, on their way to `_FEWEST_RECORDS`."""
_SAMPLE_BYTES = 1 << 20
_FILE_SAMPLE_BYTES = 4 << 20
"""Photos are large, and cost far more to check than to copy."""
_LARGEST_SAMPLED_RECORD = 16 << 20
_BULKY_FROM = 256


class Gatherer:
    def __init__(self, leaves: list[Leaf], share: float = 1) -> None:
        """`share` is about how much of the span's bytes this task has."""
        self._records = self._label_changes = 0
        self._target = target_leaf(leaves)
        self._nulls = {column_name(leaf): 0 for leaf in leaves if leaf.may_be_absent}
        self._labels = list(filter(_holds_classes, leaves))
        self._classes: dict[str, dict[str, Counter[Any]] | None] = {
            leaf.key: defaultdict(Counter) for leaf in self._labels
        }
        self._files = [(leaf, media) for leaf in leaves if (media := files_in(leaf))]
        self._formats = {leaf.key: Counter[str]() for leaf, _ in self._files}
        whole, *small = sampled_columns(leaves)
        self._samplers = [
            _Sampler(whole, _FILE_SAMPLE_BYTES if self._files else _SAMPLE_BYTES, share)
        ]
        self._samplers += [_Sampler(columns, _SAMPLE_BYTES, share) for columns in small]

    def add(self, records: pa.RecordBatch, split: str) -> None:
        self._records += len(records)
        for name in self._nulls:
            self._nulls[name] += records.column(name).null_count
        if self._target:
            labels = records.column(self._target.key)
            self._label_changes += pc.not_equal(labels[1:], labels[:-1]).true_count
        for leaf in self._labels:
            if (by_split := self._classes[leaf.key]) is not None:
                found = count_values(values_in(records, leaf), MAX_CLASSES)
                by_split[split].update(found)
                if found is None or len(by_split[split]) > MAX_CLASSES:
                    self._classes[leaf.key] = None
        for leaf, media in self._files:
            self._formats[leaf.key].update(media.formats(values_in(records, leaf)))
        for sampler in self._samplers:
            sampler.add(records)

    def to_buffers(self) -> list[Any]:
        samples = [sampler.finish() for sampler in self._samplers]
        counts = self._records, self._label_changes, self._nulls, self._classes, self._formats
        return as_buffers(*counts, samples)


def merged_records(record_bytes: float) -> float:
    """How many the sample of a whole span should hold."""
    return max(_MERGED_BYTES / record_bytes, min(_FEWEST_RECORDS, _MOST_BYTES / record_bytes), 1)


def as_buffers(
    records: int,
    label_changes: int,
    nulls: dict[str, int],
    classes: Any,
    formats: Any,
    samples: list[pa.RecordBatch],
) -> list[Any]:
    """The size of a JSON header, the header, and each sample as an Arrow message."""
    messages = [sample.serialize() for sample in samples]
    fields = {
        "records": records,
        "label_changes": label_changes,
        "nulls": {name: number for name, number in nulls.items() if number},
        "classes": classes,
        "formats": formats,
        "samples": [[len(a), len(b)] for a, b in zip(samples, messages, strict=True)],
    }
    header = json.dumps(fields).encode()
    return [len(header).to_bytes(HEADER_SIZE_BYTES, "little") + header, *messages]


class _Sampler:
    """Gives each record a random number, and keeps the lowest: as many as fit the budget."""

    def __init__(self, columns: list[str], budget: int, share: float) -> None:
        # Twice what the merge should ask for, since the share is an estimate.
        self._share = 2 * max(share, 1 / MOST_TASKS_SAMPLED)
        self._columns, self._budget = columns, budget
        self._held: list[pa.RecordBatch] = []
        self._draws = np.zeros(0)
        self._threshold = 1.0
        self._records = self._bytes = 0

    def add(self, records: pa.RecordBatch) -> None:
        records = records.select(self._columns)
        self._records += len(records)
        self._bytes += pa.ipc.get_record_batch_size(records)
        record_bytes = max(1, self._bytes // self._records)
        room = max(self._budget // record_bytes, int(record_bytes <= _LARGEST_SAMPLED_RECORD))
        room = min(room, math.ceil(self._share * merged_records(record_bytes)))
        if not self._held:
            # By content, so that a rerun draws the same records and other tasks draw others.
            first = records.select(range(min(8, records.num_columns))).slice(0, min(1, room))
            self._random = np.random.default_rng(xxhash.xxh3_64_intdigest(first.serialize()))
        draws = self._random.random(len(records))
        rivals = np.concatenate([self._draws, draws[draws < self._threshold]])
        if len(rivals) > room:
            self._threshold = min(self._threshold, np.partition(rivals, room)[room])
        chosen = np.flatnonzero(draws < self._threshold)
        self._held.append(records.take(arrays.from_numbers(chosen)))
        self._draws = np.concatenate([self._draws, draws[chosen]])

    def finish(self) -> pa.RecordBatch:
        if len(self._held) == 1:
            return self._held[0]
        chosen = np.flatnonzero(self._draws < self._threshold)
        return pa.concat_batches(self._held).take(arrays.from_numbers(chosen))


def sampled_columns(leaves: list[Leaf]) -> list[list[str]]:
    """Whole records; and apart from them the small columns, of which many more fit a sample."""
    every = list(dict.fromkeys(map(column_name, leaves)))
    bulky = {
        column_name(leaf)
        for leaf in leaves
        if leaf.dtype.name == "binary"
        or isinstance(leaf.feature, Media)
        or (leaf.shape and leaf.dense_size >= _BULKY_FROM)
    }
    small = [name for name in every if name not in bulky]
    return [every, small] if bulky and small else [every]


def target_leaf(leaves: list[Leaf]) -> Leaf | None:
    """What a model would predict, if that is one value which may be a class."""
    own = {leaf.key: leaf for leaf in leaves if len(leaf.path) == 1 and not leaf.is_mask}
    leaf = own.get(target_of({key: one.feature for key, one in own.items()}) or "")
    kinds = ("string", "bool", "int", "uint", "float32", "float64")
    return leaf if leaf and not leaf.shape and leaf.dtype.name.startswith(kinds) else None


def column_name(leaf: Leaf) -> str:
    return str(leaf.route[0])


def levels_in(records: pa.RecordBatch, leaf: Leaf) -> Iterator[tuple[Any, pa.Array]]:
    """Each step of a leaf's route with the array that it leads to, without what nulls cover."""
    array = records.column(column_name(leaf))
    yield leaf.route[0], array
    for step in leaf.route[1:]:
        array = pc.struct_field(array, [step]) if isinstance(step, str) else array.flatten()
        yield step, array


def values_in(records: pa.RecordBatch, leaf: Leaf) -> pa.Array:
    """A leaf's values, flat and without nulls."""
    *_, (_, values) = levels_in(records, leaf)
    return values.drop_null() if values.null_count else values


def count_values(values: pa.Array, most: int) -> dict[str, int] | None:
    """How often each value occurs, by its text. None if there are more than `most`."""
    distinct, counts = pc.value_counts(values).flatten()
    if len(distinct) > most:
        return None
    return dict(zip(as_texts(distinct), arrays.numbers_of(counts).tolist(), strict=True))


def as_texts(values: pa.Array) -> list[str]:
    if not pa.types.is_large_binary(values.type):
        values = values.cast(pa.large_string()).view(pa.large_binary())
    return [value.decode(errors="backslashreplace") for value in values.to_pylist()]


def files_in(leaf: Leaf) -> Media | None:
    """Its feature, if each of its values is a file."""
    return leaf.feature if isinstance(leaf.feature, Media) and leaf.dtype.name == "binary" else None


def _holds_classes(leaf: Leaf) -> bool:
    if leaf.is_mask:
        return False
    if (names := leaf.feature.class_names) is not None:
        return len(names) <= MAX_CLASSES
    is_discrete = leaf.dtype.name.startswith(("string", "bool", "int", "uint"))
    return leaf.key.lower() == "label" and not leaf.shape and is_discrete
