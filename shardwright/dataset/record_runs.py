"""Where the records of an original span lie, now that it may share shards with others."""

import dataclasses
import json
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from shardwright import storage
from shardwright.dataset.manifest import (
    Shard,
    ShardList,
    Span,
    digests_name,
    read_shard_list,
    shards_a_page,
)
from shardwright.errors import OutputError, is_passing
from shardwright.schemas.arrays import Array, Mask
from shardwright.schemas.layout import leaves
from shardwright.schemas.schema import Schema

Runs = dict[str, Any]
"""By split: the start and stop of each run of a span's records, ascending."""


class ShardRuns(NamedTuple):
    """Some or all of a published shard's records."""

    path: str
    shard: Shard
    schema_spec: dict[str, Any]
    """The one that it was written with."""
    runs: Array

    @property
    def records(self) -> int:
        return int(np.diff(self.runs).sum())

    @property
    def is_whole(self) -> bool:
        return self.records == self.shard.records

    def mask(self) -> Mask:
        edges = np.zeros(self.shard.records + 1, np.int8)
        edges[self.runs[:, 0]] += 1
        edges[self.runs[:, 1]] -= 1
        return edges.cumsum(dtype=np.int8)[:-1] > 0


def runs_of(span: Span, originals: Collection[str]) -> Runs:
    runs: Runs = {split: [] for split in span.splits}
    ends = dict.fromkeys(span.splits, 0)
    for one in span.originals:
        for name, split in one.splits.items():
            if one.name in originals:
                runs[name].append((ends[name], ends[name] + split.records))
            ends[name] += split.records
    return runs


def runs_where(chosen: Mask) -> Array:
    return np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)


def in_shards(folder: str, span: Span, listed: ShardList, runs: Runs) -> Iterator[ShardRuns]:
    """The shards that hold any of these records, in order."""
    left = {split: np.array(runs.get(split, ()), np.int64).reshape(-1, 2) for split in span.splits}
    firsts = dict.fromkeys(span.splits, 0)
    for shard in listed.shards:
        first, own = firsts[shard.split], left[shard.split]
        firsts[shard.split] = stop = first + shard.records
        own = own[own[:, 1].searchsorted(first, "right") : own[:, 0].searchsorted(stop)]
        own = (own - first).clip(0, shard.records)
        if len(own := own[own[:, 0] < own[:, 1]]):
            path = storage.join(folder, span.name, shard.name)
            yield ShardRuns(path, shard, listed.schema_spec, own)


def located(folder: str, span: Span, runs: Runs) -> list[ShardRuns]:
    """`in_shards`, each with its digests."""
    listed = read_shard_list(folder, span)
    for name, split in span.splits.items():
        if split.records != sum(one.records for one in listed.shards if one.split == name):
            raise _damaged(storage.join(folder, span.name))
    size, digests = (
        shards_a_page(len(leaves(Schema.from_spec(listed.schema_spec)))),
        dict[str, str](),
    )
    for start in range(0, len(listed.shards), size):
        path = storage.join(folder, span.name, digests_name(start // size))
        try:
            digests |= {} if listed.shards[start].digests else json.loads(storage.read_bytes(path))
        except (OSError, ValueError, TypeError) as error:
            raise error if is_passing(error) else _damaged(path) from None
    shards = [
        dataclasses.replace(one, digests=digests.get(one.name, one.digests))
        for one in listed.shards
    ]
    return list(in_shards(folder, span, listed.model_copy(update={"shards": shards}), runs))


def _damaged(path: str) -> OutputError:
    return OutputError(f"{path} is missing or damaged. Restore it, or convert again.")
