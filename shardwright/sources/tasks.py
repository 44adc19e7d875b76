"""Dividing the rows into tasks. They follow from the metadata and options, never the workers."""

import functools
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.schemas.arrays import Array
from shardwright.sources.base import Unit
from shardwright.sources.units import Pieces, Units, rows_in

_FEWEST_TASKS = 12
_FEWEST_UNJOINED, _SMALL_SHARD = 8, 0.625
"""Fewer tasks are worth it, if each still makes a shard of its own, and nothing is copied."""
_LEAST_BYTES = 4 << 20
_MOST_BYTES = 256 << 20
MOST_UNITS = 2000
_MOST_SMALL_UNITS = 1 << 17
"""In a task that is a shard's worth of one-row files."""
_UNIT_BYTES = 16 << 10
"""Opening a file costs about as much as converting this much."""


class _Runs(NamedTuple):
    """Runs of rows, as columns. Each lies in one unit, which is given by its place."""

    units: Units
    places: Array
    starts: Array
    stops: Array
    nbytes: Array

    def part(self, which: slice) -> "_Runs":
        return _Runs(self.units, *(column[which] for column in self[1:]))


class Sizing(NamedTuple):
    task_bytes: int
    row_bytes: int
    """What each row adds besides its values."""
    cut_anywhere: bool
    """For rows that cost so much more to convert than to skip that a row group is worth reading
    once for each task in it."""
    wire_share: float = 1
    counts_units: bool = True
    """Whether a task is smaller for each file that it has to open."""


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


@functools.lru_cache(maxsize=4)
def _unpacked(packed: bytes) -> Pieces:
    """Kept, since each step of a task asks, and a task may have thousands of files."""
    return Pieces.from_bytes(pa.decompress(packed[8:], int.from_bytes(packed[:8]), "zstd"))


def first_of(task: Task, rows: int) -> Task:
    pieces = task.pieces
    places = np.arange(len(pieces))
    whole = _Runs(pieces.units, places, pieces.starts, pieces.stops, 0 * places)
    return _task(list(_limited([whole], rows)), task.nbytes * min(rows, task.rows) // task.rows)


def makes_whole_shards(total_bytes: int, shard_bytes: int) -> bool:
    """Whether there is so much that a task for each shard keeps the cores busy."""
    return total_bytes >= _FEWEST_UNJOINED * shard_bytes * _SMALL_SHARD


def task_bytes(total_bytes: int, shard_bytes: int) -> int:
    """A shard's worth, so that parts need no joining, unless that would leave cores idle.

    It moves in halves, so that a little more data leaves the finished tasks as they are.
    """
    size = min(max(shard_bytes, _LEAST_BYTES), _MOST_BYTES)
    if total_bytes < _FEWEST_TASKS * size and makes_whole_shards(total_bytes, size):
        return max(int(size * _SMALL_SHARD), _LEAST_BYTES)
    while size > _LEAST_BYTES and total_bytes < size * _FEWEST_TASKS:
        size //= 2
    return size


def plan_tasks(
    extents: Iterable[tuple[Extents, range]], sizing: Sizing, limit: int | None
) -> Iterator[Task]:
    """For a range of the units of each of `extents`."""
    each: Iterable[_Runs] = (_runs(*some, sizing) for some in extents)
    unit_bytes, most = (_UNIT_BYTES, MOST_UNITS) if sizing.counts_units else (0, _MOST_SMALL_UNITS)
    held: list[_Runs] = []
    nbytes = units = 0
    for runs in each if limit is None else _limited(each, limit):
        first = 0
        for at, (start, size) in enumerate(
            zip(runs.starts.tolist(), runs.nbytes.tolist(), strict=True)
        ):
            load = nbytes + unit_bytes * (units - 1)
            if units and (load + size / 2 > sizing.task_bytes or units >= most):
                yield _task([*held, runs.part(slice(first, at))], nbytes)
                held, first, nbytes, units = [], at, 0, 0
            units += not (start and units)
            nbytes += size
        held.append(runs.part(slice(first, None)) if first else runs)
    if units:
        yield _task(held, nbytes)


def _runs(extents: Extents, places: range, sizing: Sizing) -> _Runs:
    units, all_rows, all_bytes, all_cuts, _ = extents
    size, row_bytes, cut_anywhere, wire_share, _ = sizing
    own = slice(places.start, places.stop)
    if len(places) > 1 and set(all_rows[own]) == {1} and not any(all_cuts[own]):
        nbytes = np.rint(np.array(all_bytes[own]) * wire_share).astype(np.int64) + row_bytes
        ones = np.ones(len(places), np.int64)
        return _Runs(units, np.arange(places.start, places.stop), ones - 1, ones, nbytes)
    found = []
    for place in places:
        start, cuts = 0, all_cuts[place]
        for rows, values_bytes in cuts or [(all_rows[place], all_bytes[place])]:
            whole = round(values_bytes * wire_share) + rows * row_bytes
            divisible = cut_anywhere or cuts is None
            ways = min(rows, math.ceil(whole / size - 0.2) if divisible else 1) or min(rows, 1)
            for way in range(ways):
                first, stop = start + rows * way // ways, start + rows * (way + 1) // ways
                found.append((place, first, stop, whole // ways))
            start += rows
    return _Runs(units, *np.array(found, np.int64).reshape(-1, 4).T)


def _limited(each: Iterable[_Runs], limit: int) -> Iterator[_Runs]:
    for runs in each:
        ends = np.cumsum(runs.stops - runs.starts)
        if (last := int(ends.searchsorted(limit))) == len(ends):
            limit -= int(ends[-1]) if len(ends) else 0
            yield runs
            continue
        runs = runs.part(slice(last + 1))
        stops, nbytes = runs.stops.copy(), runs.nbytes.copy()
        stops[last] -= ends[last] - limit
        rows, kept = (int(one[last] - runs.starts[last]) for one in (runs.stops, stops))
        nbytes[last] = int(nbytes[last]) * kept // rows
        yield runs._replace(stops=stops, nbytes=nbytes)
        return


def _task(held: list[_Runs], nbytes: int) -> Task:
    """With one piece for each unit, however many of its runs follow each other."""
    parts, bounds = [], []
    for units, own in itertools.groupby(held, lambda runs: runs.units):
        places, starts, stops = (
            np.concatenate(one) for one in zip(*(runs[1:4] for runs in own), strict=True)
        )
        begins = np.diff(places, prepend=-1) != 0
        parts.append(units.take(places[begins]))
        bounds.append([starts[begins], stops[np.roll(begins, -1)]])
    return Task.of(Pieces(Units.joined(parts), *np.hstack(bounds)), nbytes)
