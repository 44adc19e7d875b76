"""Dividing the rows into tasks. They follow from the metadata and options, never the workers."""

import functools
import itertools
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.sources.base import Unit
from shardwright.sources.units import Pieces, Units, rows_in

_FEWEST_TASKS = 12
_FEWEST_UNJOINED, _SMALL_SHARD = 8, 0.625
"""Fewer tasks are worth it, if each still makes a shard of its own, and nothing is copied."""
_LEAST_BYTES = 4 << 20
_MOST_BYTES = 256 << 20
_MOST_UNITS = 2000
_UNIT_BYTES = 16 << 10
"""Opening a file costs about as much as converting this much."""


_Run = tuple[Units, int, int, int, int]
"""A unit by its place among some, then a start and a stop among its rows, and their bytes."""


class Extent(NamedTuple):
    """A described unit."""

    unit: Unit
    rows: int
    nbytes: int
    cuts: Sequence[tuple[int, int]] | None
    fingerprint: str | None = None


class Extents(NamedTuple):
    """Described units, as columns."""

    units: Units
    rows: list[int]
    nbytes: list[int]
    cuts: list[Sequence[tuple[int, int]] | None]
    fingerprints: list[str | None]

    @classmethod
    def of(cls, extents: Sequence[Extent]) -> "Extents":
        units, *others = zip(*extents, strict=True)
        return cls(Units.of(units), *map(list, others))

    @classmethod
    def unpack(cls, packed: tuple[bytes, str]) -> "Extents":
        return cls(Units.from_bytes(packed[0]), *json.loads(packed[1]))

    def pack(self) -> tuple[bytes, str]:
        return self.units.to_bytes(), json.dumps(self[1:])

    def each(self) -> Iterator[Extent]:
        return map(Extent, *self)


class Task(NamedTuple):
    packed: bytes
    """The pieces, compressed, since a runner may hold every task in memory."""
    rows: int
    nbytes: int
    """About how large its records will be."""

    @classmethod
    def of(cls, pieces: Pieces, nbytes: int) -> "Task":
        data = pieces.to_bytes()
        packed = len(data).to_bytes(8) + pa.compress(data, "zstd", asbytes=True)
        return cls(packed, rows_in(pieces), nbytes)

    @property
    def pieces(self) -> Pieces:
        return _unpacked(self.packed)


@functools.lru_cache(maxsize=32)
def _unpacked(packed: bytes) -> Pieces:
    """Kept, since each step of a task asks, and a task may have thousands of files."""
    return Pieces.from_bytes(pa.decompress(packed[8:], int.from_bytes(packed[:8]), "zstd"))


def first_of(task: Task, rows: int) -> Task:
    units, starts, stops = task.pieces.units, task.pieces.starts, task.pieces.stops
    whole = zip(
        itertools.repeat(units),
        itertools.count(),
        starts.tolist(),
        stops.tolist(),
        itertools.repeat(0),
    )
    return _task(list(_limited(whole, rows)), task.nbytes * min(rows, task.rows) // task.rows)


def task_bytes(total_bytes: int, shard_bytes: int) -> int:
    """A shard's worth, so that parts need no joining, unless that would leave cores idle.

    It moves in halves, so that a little more data leaves the finished tasks as they are.
    """
    size = min(max(shard_bytes, _LEAST_BYTES), _MOST_BYTES)
    if _FEWEST_TASKS * size > total_bytes >= _FEWEST_UNJOINED * size * _SMALL_SHARD:
        return max(int(size * _SMALL_SHARD), _LEAST_BYTES)
    while size > _LEAST_BYTES and total_bytes < size * _FEWEST_TASKS:
        size //= 2
    return size


def plan_tasks(
    extents: Iterable[tuple[Extents, range]],
    size: int,
    row_bytes: int,
    limit: int | None,
    cut_anywhere: bool,
    wire_share: float = 1,
) -> Iterator[Task]:
    """For a range of the units of each of `extents`.

    `row_bytes` is what each row adds besides its values.
    `cut_anywhere` is for rows that cost so much more to convert than to skip that a row group is
    worth reading once for each task in it.
    """
    runs = itertools.chain.from_iterable(
        _runs(*some, size, row_bytes, cut_anywhere, wire_share) for some in extents
    )
    held: list[_Run] = []
    nbytes = 0
    for run in runs if limit is None else _limited(runs, limit):
        load = nbytes + _UNIT_BYTES * (len(held) - 1)
        if held and (load + run[4] / 2 > size or len(held) >= _MOST_UNITS):
            yield _task(held, nbytes)
            held, nbytes = [], 0
        if run[2] and held:
            run = (*held.pop()[:3], *run[3:])
        held.append(run)
        nbytes += run[4]
    if held:
        yield _task(held, nbytes)


def _runs(
    extents: Extents,
    places: range,
    size: int,
    row_bytes: int,
    cut_anywhere: bool,
    wire_share: float,
) -> Iterator[_Run]:
    units, all_rows, all_bytes, all_cuts, _ = extents
    for place in places:
        whole, whole_bytes, cuts = all_rows[place], all_bytes[place], all_cuts[place]
        if whole == 1 and not cuts:
            yield units, place, 0, 1, round(whole_bytes * wire_share) + row_bytes
            continue
        start = 0
        for rows, values_bytes in cuts or [(whole, whole_bytes)]:
            nbytes = round(values_bytes * wire_share) + rows * row_bytes
            divisible = cut_anywhere or cuts is None
            ways = min(rows, math.ceil(nbytes / size - 0.2) if divisible else 1) or min(rows, 1)
            for way in range(ways):
                first, stop = start + rows * way // ways, start + rows * (way + 1) // ways
                yield units, place, first, stop, nbytes // ways
            start += rows


def _limited(runs: Iterable[_Run], limit: int) -> Iterator[_Run]:
    for units, place, start, stop, nbytes in runs:
        if stop - start >= limit:
            yield units, place, start, start + limit, nbytes * limit // (stop - start)
            return
        limit -= stop - start
        yield units, place, start, stop, nbytes


def _task(runs: list[_Run], nbytes: int) -> Task:
    owners, *numbers, _ = zip(*runs, strict=True)
    places, starts, stops = np.array(numbers, np.int64)
    counts = Counter(owners)
    own = np.split(places, np.cumsum(list(counts.values()))[:-1])
    return Task.of(Pieces(Units.joined(map(Units.take, counts, own)), starts, stops), nbytes)
