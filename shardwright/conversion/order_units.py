"""Putting the units in their order, shuffled or as listed, and cutting that into chunks."""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from shardwright import storage
from shardwright.conversion.job import Job
from shardwright.conversion.plan import Selection
from shardwright.conversion.search import Parked, Search, Works
from shardwright.records.keys import hash_texts
from shardwright.schemas.arrays import Array
from shardwright.sources.listing import Listing
from shardwright.sources.units import Units
from shardwright.storage.threads import map_ahead

UNITS_A_PAGE = 1 << 20
FILES_A_GROUP = 1 << 19
UNITS_A_CHUNK = 4096
_UNIT_BYTES = 2 << 20
"""In a chunk or a page, a unit weighs one more for each of these that it holds."""


class _Rows(NamedTuple):
    units: Units
    keys: Array
    weights: Array

    @classmethod
    def of(cls, units: Units, seed: int | None) -> "_Rows":
        """With a `seed`, the keys shuffle them."""
        keys, sizes = np.zeros(len(units), np.uint64), units.sizes
        if seed is not None:
            keys = hash_texts(units.names, seed, "shuffle")
        if not units.have_one_file:
            sizes = np.array([sum(file.size for file in unit.files) for unit in units])
        return cls(units, keys, 1 + sizes // _UNIT_BYTES)

    @classmethod
    def joined(cls, parts: list["_Rows"]) -> "_Rows":
        units, keys, weights = zip(*parts, strict=True)
        return cls(Units.joined(units), np.concatenate(keys), np.concatenate(weights))

    @classmethod
    def unpack(cls, packed: tuple[bytes, ...]) -> "_Rows":
        units, keys, weights = packed
        return cls(Units.from_bytes(units), np.frombuffer(keys, "u8"), np.frombuffer(weights, "i8"))

    def pack(self) -> tuple[bytes, ...]:
        return self.units.to_bytes(), self.keys.tobytes(), self.weights.tobytes()

    def take(self, places: Array) -> "_Rows":
        return _Rows(self.units.take(places), self.keys[places], self.weights[places])


class Block(NamedTuple):
    """Units that belong to one bucket: a range of their hashes, or else a run of the listing."""

    bucket: tuple[int, int]
    rows: Parked
    """The units, and the hash and the weight of each."""
    units: int
    weight: int


def blocks_of(
    job: Job, search: Search, group: int, units: Iterator[Units], by_hash: bool
) -> Iterator[Block]:
    size = group_size(search.listing)
    ranges = 1 + search.listing.files // size
    for run in itertools.count():
        parts, held = list[_Rows](), 0
        while held < size and (some := next(units, None)):
            parts.append(_Rows.of(some, job.options.seed if by_hash else None))
            held += len(some)
        if not parts:
            return
        rows, buckets = _Rows.joined(parts), [(group, run)]
        parts = [rows]
        if by_hash:
            bounds = np.array([-(-(n << 64) // ranges) for n in range(ranges)], np.uint64)
            owners = np.searchsorted(bounds, rows.keys, "right") - 1
            numbers, counts = np.unique(owners, return_counts=True)
            places = np.split(np.argsort(owners, kind="stable"), np.cumsum(counts)[:-1])
            buckets, parts = [(number, 0) for number in numbers.tolist()], [*map(rows.take, places)]
        parked = _each(job, lambda one: search.park(job, one.pack()), parts)
        for bucket, part, place in zip(buckets, parts, parked, strict=True):
            yield Block(bucket, place, len(part.keys), int(part.weights.sum()))


def number_units(
    job: Job, search: Search, selected: list[tuple[Selection | None, list[Block]]]
) -> tuple[Selection, Works]:
    """Each bucket, with the weight of the units before it, and how many of its own count."""
    selection, buckets = selected[0][0], defaultdict(list)
    assert selection
    for _, blocks in selected:
        for block in blocks:
            buckets[block.bucket].append(block)
    limit = job.options.limit if job.source(search.format).one_row_a_unit else None
    placed: Works = []
    units = weight = 0
    for number, (_, blocks) in enumerate(sorted(buckets.items())):
        if not limit or units < limit:
            rows = [block.rows for block in blocks]
            placed.append((number, 0, (rows, weight, limit and limit - units)))
        units += sum(block.units for block in blocks)
        weight += sum(block.weight for block in blocks)
    return selection, placed


def order(
    job: Job, selection: Selection, bucket: tuple[list[Parked], int, int | None]
) -> Iterator[tuple[int, int, str]]:
    blocks, before, limit = bucket
    rows = _Rows.joined([_Rows.unpack(one) for one in _each(job, operator.call, blocks)])
    chunks = _chunks(rows.take(np.argsort(rows.keys, kind="stable")[:limit]), before)
    return _each(job, lambda one: (one[0] // UNITS_A_PAGE, one[0], job.stash(one[1])), chunks)


def _chunks(rows: _Rows, weight: int) -> Iterator[tuple[int, bytes]]:
    """Each after the weight before it. Small at first, so that a few files are still spread."""
    ends, first = weight + np.cumsum(rows.weights), 0
    while first < len(ends):
        next_page = (weight // UNITS_A_PAGE + 1) * UNITS_A_PAGE
        full = min(weight + min(max(4, weight // 2), UNITS_A_CHUNK), next_page)
        stop = min(int(ends.searchsorted(full)) + 1, len(ends))
        yield weight, Units(rows.units.table[first:stop]).to_bytes()
        weight, first = int(ends[stop - 1]), stop


def group_size(listing: Listing) -> int:
    """Each group has a block for each range, so memory is traded against the number of blocks."""
    return min(FILES_A_GROUP, max(1 << 15, 50 * math.isqrt(listing.files)))


def _each(job: Job, request: Callable[[Any], Any], values: Iterable[Any]) -> Iterator[Any]:
    return map_ahead(request, values, 16) if storage.is_remote(job.output) else map(request, values)
