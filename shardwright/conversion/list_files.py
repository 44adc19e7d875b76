"""Listing the source, and choosing the units that a job converts, in their order.

Workers walk branches of the source. Where files are records, they then count and select a group of
files each. Any other source is shown its whole listing by one worker.
"""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.conversion import order_units, staging, status
from shardwright.conversion.increments import changes, source_lists
from shardwright.conversion.job import Job
from shardwright.conversion.order_units import UNITS_A_CHUNK, Block, blocks_of, number_units, order
from shardwright.conversion.plan import Base, Selection
from shardwright.conversion.search import Parked, Search, Works
from shardwright.dataset.listing import Walk
from shardwright.dataset.reach import WHOLE, Branch
from shardwright.errors import SourceError, some
from shardwright.schemas.features import Media
from shardwright.sources import alike_files
from shardwright.sources.archives import with_archives_opened
from shardwright.sources.base import Source, Unit
from shardwright.sources.folder_source import FolderCensus, FolderSource
from shardwright.sources.joins import Joins, choose
from shardwright.sources.layout import Layout, Published
from shardwright.sources.listing import Listing, reach_of
from shardwright.sources.units import Units

_MERGED_AT_ONCE = 32


@dataclasses.dataclass
class _Counted:
    censuses: dict[str | None, FolderCensus]
    ignored: Counter[str]
    groups: list[tuple[slice, Parked]]
    """The chunks of each, and which of their files are records."""

    def merge(self, later: "_Counted") -> None:
        for name, census in later.censuses.items():
            self.censuses.setdefault(name, FolderCensus()).merge(census)
        self.ignored += later.ignored
        self.groups += later.groups


def list_files(job: Job) -> tuple[Selection, Works]:
    """All the steps in turn. Gives the stashed chunks of units, each after its page and index."""
    search = dataclasses.replace(_search(job), parked=itertools.count())
    search, groups = choose_format(job, search, [walk(job, search, WHOLE)])
    search, groups = judge_folders(job, search, (count(job, search, one[2]) for one in groups))
    selected = [select(job, search, page, [group]) for page, _, group in groups]
    selection, buckets = number_units(job, search, selected)
    return selection, [chunk for one in buckets for chunk in order(job, selection, one[2])]


def divide_walk(job: Job) -> tuple[Search, Works]:
    search = _search(job)
    return search, _paged(search.listing.reach.branches())


def _search(job: Job) -> Search:
    job.watcher.begin("Listing")
    storage.lend_scratch(job)
    base = Base(job.output, staging.read_base(job))
    return Search(base, Listing(reach_of(job.sources, job.output)), shuffle=job.options.shuffle)


def walk(job: Job, search: Search, branch: Branch) -> Parked:
    storage.lend_scratch(job)
    reach, park = search.listing.reach, functools.partial(search.park, job)
    return park(Listing.of(reach, Walk(reach, branch), park), is_summary=True)


def merge(job: Job, search: Search, page: int, parts: list[Parked]) -> Parked:
    return search.park(job, _merged(parts))


def choose_format(job: Job, search: Search, parts: list[Parked]) -> tuple[Search, Works]:
    """With the groups of files to count, if a census can tell their layout."""
    storage.lend_scratch(job)
    park = functools.partial(search.park, job)
    listing = with_archives_opened(_merged(parts).settled(park), job.options.format, park)
    if not search.parked:
        agree(job, "listed", repr(listing.chunks).encode())
    adds = job.options.incremental and search.base.manifest
    if not listing.kinds and not adds:
        raise no_records(job, listing.why_empty())
    format, listing, joins = _with_joins(job, search, listing)
    search = dataclasses.replace(search, listing=listing, format=format, joins=joins)
    roles = [role for role, _ in itertools.groupby(listing.reach.roles)]
    # The files of a split must follow each other, and none may be in two.
    is_plain = len(roles) == len(set(roles)) and not (len(roles) > 1 and listing.reach.overlaps)
    if adds or not is_plain or not isinstance(job.source(format), FolderSource):
        return search, []
    size = order_units.group_size(listing)
    befores = itertools.accumulate((chunk.files for chunk in listing.chunks[:-1]), initial=0)
    sizes = Counter(before // size for before in befores).values()
    ends = itertools.accumulate(sizes, initial=0)
    return search, _paged(itertools.starmap(slice, itertools.pairwise(ends)))


def _with_joins(job: Job, search: Search, listing: Listing) -> tuple[str, Listing, Joins | None]:
    """Files are not looked for where the user has told their folder, or a data set has none."""
    manifest = search.base.manifest if job.options.incremental and not job.code else None
    published = manifest.dataset_schema.features if manifest else {}
    may_add = not published or any(isinstance(one, Media) for one in published.values())
    is_told = job.options.image_folder or any("folder" in s for s in job.declared.features.values())

    def source_of(format: str) -> Source:
        return dataclasses.replace(job.source(format), features=published)

    return choose(listing, job.options.format, source_of, job.declared, may_add and not is_told)


def count(job: Job, search: Search, chunks: slice) -> Parked:
    layout, whole = _layout(job, search), _Counted({}, Counter(), [])
    marks = []
    for chunk in search.listing.chunks[chunks]:
        censuses, ignored, are_records = alike_files.count(layout, search.listing, chunk.columns())
        whole.merge(_Counted(censuses, ignored, []))
        marks.append(np.packbits(are_records).tobytes())
    whole.groups = [(chunks, search.park(job, marks))]
    return search.park(job, whole, is_summary=True)


def judge_folders(job: Job, search: Search, parts: Iterable[Parked]) -> tuple[Search, Works]:
    """With the groups of files to select from. Without a census, all are one group."""
    if not (counted := _merged(parts)):
        return search, [(0, 0, None)]
    layout = _layout(job, search)
    source = layout.source
    assert isinstance(source, FolderSource)
    if any(map(source.needs_all_files, counted.censuses.values())):
        return search, [(0, 0, None)]
    judged, shuffle = layout.judge(counted.censuses), search.shuffle
    name, census = next(iter(counted.censuses.items()))
    if shuffle is None and census.first:
        shuffle = any(map(source.is_among_classes, source.units([census.first], judged[name])))
    search = dataclasses.replace(search, judged=judged, shuffle=shuffle, ignored=counted.ignored)
    return search, [(number, 0, group) for number, group in enumerate(counted.groups)]


def select(
    job: Job, search: Search, number: int, groups: list[tuple[slice, Parked] | None]
) -> tuple[Selection | None, list[Block]]:
    """Makes the units of a group. The first group also tells what holds for them all."""
    layout, base, listing, notes = _layout(job, search), search.base, search.listing, list[str]()
    source, shuffle, (group,) = layout.source, search.shuffle, groups
    if group:
        parts, layout.ignored = _units_in(search, layout, *group), search.ignored
    else:
        base, units = _all_units(job, search, layout, notes)
        first = list(itertools.islice(units, 1))
        if shuffle is None:
            # A flat folder is not listed class by class.
            shuffle = isinstance(source, FolderSource) and any(map(source.is_among_classes, first))
        units = itertools.chain(first, units)
        if source.one_row_a_unit and not (shuffle and not job.group_by):
            units = itertools.islice(units, job.options.limit)
        parts = map(Units.of, iter(lambda: list(itertools.islice(units, UNITS_A_CHUNK)), []))
    by_hash = bool(shuffle) and source.one_row_a_unit and not job.group_by
    blocks = list(blocks_of(job, search, number, parts, by_hash))
    notes += [*layout.notes, *listing.notes(layout.ignored, source)]
    selection = Selection(search.format, base, bool(shuffle) and not by_hash, notes)
    return None if number else selection, blocks


def _units_in(search: Search, layout: Layout, chunks: slice, marks: Parked) -> Iterator[Units]:
    for chunk, bits in zip(search.listing.chunks[chunks], marks(), strict=True):
        if len(records := np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8)))):
            found = chunk.columns()
            found = found if len(records) == len(found) else found.take(records)
            yield alike_files.units(layout, search.listing, found, search.judged or {})


def _all_units(
    job: Job, search: Search, layout: Layout, notes: list[str]
) -> tuple[Base, Iterator[Unit]]:
    """From the whole listing. An increment has only what is new, and learns what stays."""
    base, listing = search.base, search.listing
    if joins := search.joins:
        units = layout.units(joins.tables(listing), joins.columns)
        notes += joins.notes
    else:
        units = layout.units(listing)
    if job.options.incremental and base.manifest:
        base, units, gone = changes.select(job, base, job.source(search.format), units)
        notes += gone
    elif base.manifest:
        units = changes.noting_loss(job.output, base.manifest, units, notes)
    return base, units


def _layout(job: Job, search: Search) -> Layout:
    options, source, published = job.options, job.source(search.format), None
    if options.incremental and (manifest := search.base.manifest):
        units = source_lists.published(job.output, manifest)
        files = {one.path: list(one.span.splits) for one in units}
        published = Published(files, manifest.splits)
        source = dataclasses.replace(source, features=manifest.dataset_schema.features)
        if isinstance(source, FolderSource):
            source = dataclasses.replace(source, may_pair=any(one.files[1:] for one in units))
    by_option = bool(options.split or options.split_by)
    return Layout(source, job.with_all_sources().sources, options.incremental, published, by_option)


def _paged(values: Iterable[Any]) -> Works:
    return [(number // _MERGED_AT_ONCE, number, value) for number, value in enumerate(values)]


def _merged(parts: Iterable[Parked]) -> Any:
    loaded = (part() for part in parts)
    whole: Any = next(loaded, None)
    for later in loaded:
        whole.merge(later)
    return whole


def agree(job: Job, mark: str, found: bytes) -> None:
    """After losing a worker, Dask mixes what two attempts handed out, so they must agree."""
    if mark in status.marks(job) and status.read(job, mark) != found:
        raise SourceError(
            "the source changed while the job was running; nothing was published.\n"
            "Run it again. Finished work will be reused."
        )
    status.write(job, mark, found)


def no_records(job: Job, why: str) -> SourceError:
    return SourceError(
        f"the source {some(job.sources)} has no records: {why}; nothing was published.\n"
        "Check the path, and the --format."
    )
