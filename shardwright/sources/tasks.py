"""Dividing the rows into tasks. They follow from the metadata and options, never the workers."""

import functools
import json
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from shardwright.sources.base import Piece, Unit
from shardwright.sources.listing import unit_from

_FEWEST_TASKS = 12
_FEWEST_UNJOINED, _SMALL_SHARD = 8, 0.625
"""Fewer tasks are worth it, if each still makes a shard of its own, and nothing is copied."""
_LEAST_BYTES = 4 << 20
_MOST_BYTES = 256 << 20
_MOST_UNITS = 2000
_UNIT_BYTES = 16 << 10
"""Opening a file costs about as much as converting this much."""


class Extent(NamedTuple):
    """A described unit."""

    unit: Unit
    rows: int
    nbytes: int
    cuts: Sequence[tuple[int, int]] | None
    fingerprint: str | None = None


class Task(NamedTuple):
    packed: bytes
    """The pieces, compressed, since a runner may hold every task in memory."""
    rows: int
    nbytes: int
    """About how large its records will be."""

    @property
    def pieces(self) -> list[Piece]:
        return list(_unpacked(self.packed))


@functools.lru_cache(maxsize=32)
def _unpacked(packed: bytes) -> list[Piece]:
    """Kept, since each step of a task asks, and a task may have thousands of files."""
    fields = json.loads(zlib.decompress(packed))
    return [Piece(unit_from(unit), start, stop) for unit, start, stop in fields]


def first_of(task: Task, rows: int) -> Task:
    runs = _limited(((piece, 0) for piece in task.pieces), rows)
    return _task([piece for piece, _ in runs], task.nbytes * min(rows, task.rows) // task.rows)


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
    extents: Iterable[Extent],
    size: int,
    row_bytes: int,
    limit: int | None,
    cut_anywhere: bool,
    wire_share: float = 1,
) -> Iterator[Task]:
    """`row_bytes` is what each row adds besides its values.

    `cut_anywhere` is for rows that cost so much more to convert than to skip that a row group is
    worth reading once for each task in it.
    """
    pieces: list[Piece] = []
    nbytes = 0
    for piece, piece_bytes in _limited(
        _runs(extents, size, row_bytes, cut_anywhere, wire_share), limit
    ):
        load = nbytes + _UNIT_BYTES * (len(pieces) - 1)
        if pieces and (load + piece_bytes / 2 > size or len(pieces) >= _MOST_UNITS):
            yield _task(pieces, nbytes)
            pieces, nbytes = [], 0
        if pieces and pieces[-1].unit is piece.unit:
            piece = piece._replace(start=pieces.pop().start)
        pieces.append(piece)
        nbytes += piece_bytes
    if pieces:
        yield _task(pieces, nbytes)


def _runs(
    extents: Iterable[Extent], size: int, row_bytes: int, cut_anywhere: bool, wire_share: float
) -> Iterator[tuple[Piece, int]]:
    for extent in extents:
        start = 0
        for rows, values_bytes in extent.cuts or [(extent.rows, extent.nbytes)]:
            nbytes = round(values_bytes * wire_share) + rows * row_bytes
            divisible = cut_anywhere or extent.cuts is None
            ways = min(rows, math.ceil(nbytes / size - 0.2) if divisible else 1) or min(rows, 1)
            for way in range(ways):
                piece = Piece(
                    extent.unit, start + rows * way // ways, start + rows * (way + 1) // ways
                )
                yield piece, nbytes // ways
            start += rows


def _limited(runs: Iterable[tuple[Piece, int]], limit: int | None) -> Iterator[tuple[Piece, int]]:
    for piece, nbytes in runs:
        rows = piece.stop - piece.start
        if limit is not None and rows >= limit:
            yield piece._replace(stop=piece.start + limit), nbytes * limit // rows
            return
        limit = None if limit is None else limit - rows
        yield piece, nbytes


def _task(pieces: list[Piece], nbytes: int) -> Task:
    rows = sum(piece.stop - piece.start for piece in pieces)
    return Task(zlib.compress(json.dumps(pieces).encode(), 1), rows, nbytes)
