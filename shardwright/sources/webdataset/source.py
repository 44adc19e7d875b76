"""A record for each sample, with its key and a feature for each suffix."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import pyarrow as pa

from shardwright import storage
from shardwright.errors import SourceError, count, some
from shardwright.schemas import arrays
from shardwright.schemas.checks import Problem
from shardwright.schemas.features import Feature, Tensor
from shardwright.sources.base import (
    BATCH_BYTES,
    Batch,
    Description,
    Listed,
    Origin,
    Piece,
    Source,
    Unit,
    reading,
)
from shardwright.sources.batches import column_of
from shardwright.sources.python.spool import as_batch
from shardwright.sources.webdataset import samples
from shardwright.storage.archives import scratch
from shardwright.storage.archives.members import TARS

KEY = "__key__"
_MOST_BYTES = 2_000_000_000
_MOST_ROWS = 1 << 14

Place = tuple[int, int] | None
"""A member's offset and size, if the sample has one."""


class _Index(NamedTuple):
    keys: list[str]
    places: dict[str, list[Place]]
    """By suffix."""
    others: list[str]
    """The members that belong to no sample."""


class WebDataset(Source):
    name: ClassVar[str] = "webdataset"
    suffixes: ClassVar[tuple[str, ...]] = TARS
    takes: ClassVar[tuple[str, ...]] = ("key_end",)

    @classmethod
    def claims(cls, sample: Sequence[Listed]) -> int:
        own = [one for one in sample if cls.has_suffix(one.name)]
        return len(own) if own and samples.is_shard(own[0]) else 0

    def describe(self, unit: Unit) -> Description:
        from shardwright.sources.webdataset.members import kind_of

        features: dict[str, Feature | str] = {KEY: Tensor.model_construct(dtype="string")}
        with reading(unit.name, "WebDataset"), samples.open_shard(unit.files[0]) as shard:
            index, remarks, nbytes = _index(unit, shard, self.settings.get("key_end")), [], 0
            for suffix, places in index.places.items():
                blocks = _blocks(shard, {suffix: places}, 0, len(places))
                specs = list(self.declared.specs_for(suffix).values())
                feature = kind_of(suffix).feature((one[suffix] for *_, one in blocks), specs)
                lacking = [key for key, one in zip(index.keys, places, strict=True) if not one]
                if lacking:
                    feature = feature if isinstance(feature, str) else feature.with_nulls(0)
                    remarks.append(
                        f"In {unit.name}, {suffix} is null for {count(len(lacking), 'sample')} "
                        f"without a .{suffix}: {some(lacking, 3)}."
                    )
                features[suffix] = feature
                nbytes += sum(one[1] for one in places if one)
        if index.others:
            remarks.append(f"In {unit.name}, these belong to no sample: {some(index.others, 3)}.")
        nbytes += sum(map(len, index.keys))
        return Description(features, len(index.keys), nbytes, remarks=tuple(remarks))

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        from shardwright.sources.webdataset.members import kind_of

        users: dict[str, list[Feature]] = {column: [] for column in columns}
        for name, feature in self.features.items():
            users.get(column_of(name, feature), []).append(feature)
        for unit, start, stop in pieces:
            with reading(unit.name, "WebDataset"), samples.open_shard(unit.files[0]) as shard:
                index = _index(unit, shard, self.settings.get("key_end"))
                wanted = {name: index.places[name] for name in columns if name in index.places}
                for first, last, contents in _blocks(shard, wanted, start, stop):
                    found = {KEY: arrays.from_texts(index.keys[first:last])}
                    problems = list[Problem]()
                    for name, own in contents.items():
                        found[name], bad = kind_of(name).column(name, own, users[name])
                        problems += (_with_key(one, index.keys[first + one.row]) for one in bad)
                    origin = Origin(unit.name, first, last - first)
                    yield Batch(as_batch(found, origin.rows), [origin], problems=problems)


def _with_key(problem: Problem, key: str) -> Problem:
    row, name, reason = problem
    return Problem(row, name, f"{key}.{name} {reason}")


def _index(unit: Unit, shard: pa.NativeFile, key_end: str | None) -> _Index:
    """Made once, and left in staging, so that a task can start at any sample."""

    def made() -> Iterator[bytes]:
        others = list[str]()
        found = samples.samples_in(shard, unit.files[0].path, others, key_end)
        places: dict[str, list[Place]] = {}
        for row, (key, members) in enumerate(found):
            for suffix, member in members.items():
                if member.size > _MOST_BYTES:
                    raise SourceError(
                        f"{key}.{suffix} in {unit.name} is larger than 2 GB, the limit for a "
                        "record.\nPack the shard again without it."
                    )
                if suffix not in places:
                    places[suffix] = [None] * len(found)
                places[suffix][row] = member.offset, member.size
        yield json.dumps([[key for key, _ in found], places, others]).encode()

    return _Index(
        *json.loads(storage.read_bytes(scratch.staged(unit.files[0], f"samples-{key_end}", made)))
    )


def _blocks(
    shard: pa.NativeFile, places: dict[str, list[Place]], start: int, stop: int
) -> Iterator[tuple[int, int, dict[str, list[bytes | None]]]]:
    """Runs of samples, with their members by suffix. They are read in the shard's own order."""
    while start < stop:
        last, nbytes = start, 0
        while last < min(stop, start + _MOST_ROWS) and nbytes < BATCH_BYTES:
            nbytes += sum(one[1] for own in places.values() if (one := own[last]))
            last += 1
        wanted = itertools.chain.from_iterable(own[start:last] for own in places.values())
        read = {at: shard.read_at(size, at) for at, size in sorted(filter(None, wanted))}
        yield (
            start,
            last,
            {n: [p and read[p[0]] for p in own[start:last]] for n, own in places.items()},
        )
        start = last
