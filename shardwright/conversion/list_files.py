"""Listing the source, and choosing the units that a job converts, in their order.

Workers walk branches of the source. Where files are records, they then count and select a group of
files each. Any other source is shown its whole listing by one worker.
"""

import dataclasses
import functools
import itertools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from shardwright import storage
from shardwright.conversion import staging, status
from shardwright.conversion.increments import changes, source_lists
from shardwright.conversion.job import Job, unstash
from shardwright.conversion.plan import Base, Selection
from shardwright.dataset.listing import WHOLE, Branch, Walk
from shardwright.errors import SourceError, some
from shardwright.records.keys import hash_texts
from shardwright.schemas.arrays import Array
from shardwright.schemas.features import Media
from shardwright.sources import alike_files
from shardwright.sources.archives import with_archives_opened
from shardwright.sources.base import Source, Unit
from shardwright.sources.folder_source import FolderCensus, FolderSource
from shardwright.sources.joins import Joins, choose
from shardwright.sources.layout import Layout, Published
from shardwright.sources.listing import Listing, reach_of
from shardwright.sources.units import Units
from shardwright.storage.threads import map_ahead

UNITS_A_PAGE = 1 << 20
FILES_A_GROUP = 1 << 19
_UNITS_A_CHUNK = 4096
_UNIT_BYTES = 2 << 20
"""In a chunk or a page, a unit weighs one more for each of these that it holds."""
_MERGED_AT_ONCE = 32
_HELD_VALUES = 3

Parked = Callable[[], Any]
_Works = list[tuple[int, int, Any]]


@dataclasses.dataclass(frozen=True)
class _Stashed:
    path: str

    def __call__(self) -> Any:
        return unstash(self.path)


@dataclasses.dataclass(frozen=True)
class Search:
    """What the steps before have found."""

    base: Base
    listing: Listing
    format: str = ""
    joins: Joins | None = None
    judged: dict[str | None, Any] | None = None
    """What the folders mean, if a census has told."""
    shuffle: bool | None = None
    ignored: Counter[str] = dataclasses.field(default_factory=Counter)
    parked: Iterator[int] | None = None
    """Counts the values, if all steps run in one process, where the first few need no file."""

    def park(self, job: Job, value: Any, is_summary: bool = False) -> Parked:
        if self.parked and (is_summary or next(self.parked) < _HELD_VALUES):
            return lambda: value
        return _Stashed(job.stash(value))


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


class _Block(NamedTuple):
    """Units that belong to one bucket: a range of their hashes, or else a run of the listing."""

    bucket: tuple[int, int]
    rows: Parked
    """The units, and the hash and the weight of each."""
    units: int
    weight: int


def list_files(job: Job) -> tuple[Selection, _Works]:
    """All the steps in turn. Gives the stashed chunks of units, each after its page and index."""
    search = dataclasses.replace(_search(job), parked=itertools.count())
    search, groups = choose_format(job, search, [walk(job, search, WHOLE)])
    search, groups = judge_folders(job, search, (count(job, search, one[2]) for one in groups))
    selected = [select(job, search, page, [group]) for page, _, group in groups]
    selection, buckets = number_units(job, search, selected)
    return selection, [chunk for one in buckets for chunk in order(job, selection, one[2])]


def divide_walk(job: Job) -> tuple[Search, _Works]:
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


def choose_format(job: Job, search: Search, parts: list[Parked]) -> tuple[Search, _Works]:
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
    size = _group_size(listing)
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


def judge_folders(job: Job, search: Search, parts: Iterable[Parked]) -> tuple[Search, _Works]:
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
) -> tuple[Selection | None, list[_Block]]:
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
        parts = map(Units.of, iter(lambda: list(itertools.islice(units, _UNITS_A_CHUNK)), []))
    by_hash = bool(shuffle) and source.one_row_a_unit and not job.group_by
    blocks = list(_blocks(job, search, number, parts, by_hash))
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


def _blocks(
    job: Job, search: Search, group: int, units: Iterator[Units], by_hash: bool
) -> Iterator[_Block]:
    size = _group_size(search.listing)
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
            yield _Block(bucket, place, len(part.keys), int(part.weights.sum()))


def number_units(
    job: Job, search: Search, selected: list[tuple[Selection | None, list[_Block]]]
) -> tuple[Selection, _Works]:
    """Each bucket, with the weight of the units before it, and how many of its own count."""
    selection, buckets = selected[0][0], defaultdict(list)
    assert selection
    for _, blocks in selected:
        for block in blocks:
            buckets[block.bucket].append(block)
    limit = job.options.limit if job.source(search.format).one_row_a_unit else None
    placed: _Works = []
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
        full = min(weight + min(max(4, weight // 2), _UNITS_A_CHUNK), next_page)
        stop = min(int(ends.searchsorted(full)) + 1, len(ends))
        yield weight, Units(rows.units.table[first:stop]).to_bytes()
        weight, first = int(ends[stop - 1]), stop


def _group_size(listing: Listing) -> int:
    """Each group has a block for each range, so memory is traded against the number of blocks."""
    return min(FILES_A_GROUP, max(1 << 15, 50 * math.isqrt(listing.files)))


def _each(job: Job, request: Callable[[Any], Any], values: Iterable[Any]) -> Iterator[Any]:
    return map_ahead(request, values, 16) if storage.is_remote(job.output) else map(request, values)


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


def _paged(values: Iterable[Any]) -> _Works:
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
