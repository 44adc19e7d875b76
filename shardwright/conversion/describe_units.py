"""Asking the source what each unit holds, and merging that into a survey."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardwright import storage
from shardwright.conversion.increments import source_lists
from shardwright.conversion.job import Job, unstash
from shardwright.conversion.plan import Selection
from shardwright.schemas.arrays import Array
from shardwright.sources import layout_columns
from shardwright.sources.base import Description, Source, Unit
from shardwright.sources.folder_source import FolderSource
from shardwright.sources.ranges import RangedSource
from shardwright.sources.survey import Survey
from shardwright.sources.tasks import Extent, Extents
from shardwright.sources.units import Units
from shardwright.storage.threads import map_ahead

_MOST_HELD_COLUMNS = 200_000
"""Of all the descriptions that are in memory at once."""
_SMALL_BYTES = 4 << 20


class Described(NamedTuple):
    extents: list[str]
    """Where they are stashed."""
    survey: Survey


def ranges_in(job: Job, selection: Selection, chunk: str) -> Iterator[tuple[int, Unit, int]]:
    """The ranges of a chunk's large units, each after its unit and that unit's place."""
    if isinstance(source := job.source(selection.format), RangedSource):
        for place, unit in enumerate(_units_in(chunk)):
            yield from ((place, unit, number) for number in range(source.ranges(unit)))


def examine_range(job: Job, selection: Selection, work: tuple[int, Unit, int]) -> tuple[int, Any]:
    (place, unit, number), source = work, job.source(selection.format)
    assert isinstance(source, RangedSource)
    return place, source.examine(unit, number)


def describe(job: Job, selection: Selection, chunk: str, *examined: tuple[int, Any]) -> Described:
    source, listed = job.source(selection.format), _units_in(chunk)
    weights = source.weigh(listed)
    if weights is None or job.options.incremental or source.declared.paths:
        extents, survey = _describe_each(job, source, list(listed), examined)
    else:
        extents, survey = _describe_by_layout(job, source, listed, weights)
    return Described([job.stash(extents.pack())], survey)


def _describe_by_layout(
    job: Job, source: Source, units: Units, weights: Array
) -> tuple[Extents, Survey]:
    job.watcher.advance(0)
    _, firsts, times = np.unique(units.layouts[0], return_index=True, return_counts=True)
    described = [
        (unit.name, layout_columns.described(unit, source.describe(unit), source.declared))
        for unit in units.take(firsts)
    ]
    survey = Survey.of(described, job.declared, times.tolist())
    survey.nbytes, nothing = int(weights.sum()), list[Any]([None] * len(units))
    return Extents(units, [1] * len(units), weights.tolist(), nothing, nothing), survey


def _describe_each(
    job: Job, source: Source, units: list[Unit], examined: Sequence[tuple[int, Any]]
) -> tuple[Extents, Survey]:
    survey, extents = Survey(), []
    described: list[tuple[str, Description]] = []

    def look_at(place: int) -> tuple[Description, Extent]:
        job.watcher.advance(0)
        unit, ranges = units[place], [found for owner, found in examined if owner == place]
        if ranges and isinstance(source, RangedSource):
            found = source.describe(unit, ranges)
        else:
            found = together.pop(place) if place in together else source.describe(unit)
        found = layout_columns.described(unit, found, source.declared)
        unit = unit if found.note is None else unit._replace(note=found.note)
        readable = job.options.incremental and unit.files[0].size
        fingerprint = source_lists.fingerprint(unit.files[0]) if readable else None
        return found, Extent(unit, found.rows, found.nbytes, found.cuts, fingerprint)

    # Small objects take a wait each, and little memory.
    waits = all(storage.is_remote(f.path) and f.size < _SMALL_BYTES for u in units for f in u.files)
    waits &= job.options.incremental or not isinstance(source, FolderSource)
    places, together = range(len(units)), source.describe_together(units)
    with job.reading(units, again=True):
        for found, extent in map_ahead(look_at, places, 16) if waits else map(look_at, places):
            described.append((extent.unit.name, found))
            extents.append(extent)
            if len(described) * len(found.features) > _MOST_HELD_COLUMNS:
                survey.merge(Survey.of(described, job.declared))
                described.clear()
    survey.merge(Survey.of(described, job.declared))
    return Extents.of(extents), survey


def _units_in(chunk: str) -> Units:
    return Units.from_bytes(unstash(chunk))


def merge_described(described: list[Described]) -> Described:
    survey = Survey()
    for one in described:
        survey.merge(one.survey)
    return Described([path for one in described for path in one.extents], survey)


def read_extents(paths: Iterable[str]) -> Iterator[Extent]:
    for path in paths:
        yield from Extents.unpack(unstash(path)).each()
