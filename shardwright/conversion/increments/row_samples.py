"""Hashes of a few rows of each unit, by which its rows are known when its file is gone."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shardwright.errors import ShardwrightError, is_passing
from shardwright.records import digests
from shardwright.records.columns import Column, shred_leaf
from shardwright.records.keys import hash_text
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array, Mask
from shardwright.schemas.checks import check
from shardwright.schemas.layout import Leaf, leaves
from shardwright.schemas.schema import Schema
from shardwright.sources import layout_columns
from shardwright.sources.base import Batch, Piece, Source, Unit
from shardwright.sources.preparing import as_prepared, read_prepared

_PLACES = np.array([*range(16), *(step << power for power in range(2, 40) for step in range(4, 8))])
_PATIENCE = 1 << 16
"""The rows of a file after which a search that has found nothing in it moves on."""


class RowSampler:
    def __init__(self, source: Source, schema: Schema, pieces: Sequence[Piece]) -> None:
        # A file of one row is known by its bytes, and data from Python replaces nothing.
        self._is_idle = source.one_row_a_unit or source.name == "python"
        self._stored = leaves(Schema(schema.features))
        self._stops = {} if self._is_idle else {piece.unit.name: piece.stop for piece in pieces}

    def take(self, rows: pa.RecordBatch, good: Mask, batch: Batch) -> list[tuple[str, int, int]]:
        """The unit, place and hash of a unit's first rows, of ever fewer after, and of its last."""
        picked, start = dict[int, tuple[str, int]](), 0
        for name, first, size in () if self._is_idle else batch.origins:
            places = _PLACES[(first <= _PLACES) & (first + size > _PLACES)].tolist()
            places += [first + size - 1] * (size > 0 and first + size == self._stops.get(name))
            picked |= {row: (name, at) for at in places if good[row := start + at - first]}
            start += size
        if not picked:
            return []
        if len(picked) < len(rows):
            rows = rows.take(arrays.from_numbers(np.array([*picked])))
        hashes = _hashes(rows, self._stored)
        return [(*at, one) for at, one in zip(picked.values(), hashes.tolist(), strict=True)]


def _hashes(rows: pa.RecordBatch, stored: list[Leaf]) -> Array:
    """Of stored values only. A null adds nothing, so a column that is added later changes none."""
    total = np.zeros(len(rows), np.uint64)
    for leaf in (leaf for leaf in stored if not leaf.is_mask):
        array, hashes = rows[leaf.route[0]], np.ones(len(rows), np.uint32)
        column = shred_leaf(array, leaf)
        digests.absorb(hashes, Column(column.values, column.splits), leaf.dense_size)
        keyed = hashes.astype(np.uint64) ^ np.uint64(hash_text(leaf.key, 0, "sample"))
        digests.mix(keyed)
        total += keyed * arrays.validity(array)
    # As many bits as any reader of JSON keeps.
    return total >> np.uint64(11)


@dataclass
class FoundRows:
    """Where sampled rows turned up among other files, which are given by path."""

    times: Counter[int] = field(default_factory=Counter)
    holder: dict[int, str] = field(default_factory=dict)
    in_place: dict[tuple[int, int], str] = field(default_factory=dict)
    """By place and hash."""
    rows: dict[str, int] = field(default_factory=dict)
    """How many each file has."""


@dataclass
class RowFinder:
    """Reads files as the published schema would store them."""

    source: Source
    schema: Schema
    thorough: bool = False

    def __call__(self, units: Iterable[Unit], sampled: list[tuple[int, int]]) -> FoundRows:
        seen = FoundRows()
        places, wanted = (np.unique(one) for one in np.array(sampled, np.uint64).T)
        for unit in units:
            path, is_hit = unit.files[0].path, False
            with leaving_faults_to_the_conversion():
                for first, hashes, good in self._read(unit, seen):
                    nearest = np.searchsorted(wanted, hashes).clip(max=len(wanted) - 1)
                    hits = np.flatnonzero(good & (wanted[nearest] == hashes))
                    found, times = (v.tolist() for v in np.unique(hashes[hits], return_counts=True))
                    seen.times.update(dict(zip(found, times, strict=True)))
                    seen.holder |= dict.fromkeys(found, path)
                    for row in hits[np.isin(hits + first, places)].tolist():
                        seen.in_place[first + row, int(hashes[row])] = path
                    is_hit |= bool(found)
                    if first + len(hashes) >= _PATIENCE and not (is_hit or self.thorough):
                        break
        return seen

    def whole(self, unit: Unit) -> Piece:
        found = layout_columns.described(unit, self.source.describe(unit), self.source.declared)
        unit = unit if found.note is None else unit._replace(note=found.note)
        return Piece(unit, 0, found.rows)

    def _read(self, unit: Unit, seen: FoundRows) -> Iterator[tuple[int, Array, Mask]]:
        piece = self.whole(unit)
        seen.rows[unit.files[0].path] = piece.stop
        features, stored, first = self.schema.features, leaves(Schema(self.schema.features)), 0
        for batch in read_prepared(self.source, [piece], features) if piece.stop else ():
            rows, misfits = check(batch.columns, as_prepared(features))
            good = np.ones(len(rows), bool)
            good[[problem.row for problem in batch.problems + misfits]] = False
            yield first, _hashes(rows, stored), good
            first += len(rows)


@contextlib.contextmanager
def leaving_faults_to_the_conversion() -> Iterator[None]:
    try:
        yield
    except ShardwrightError as error:
        if is_passing(error):
            raise
