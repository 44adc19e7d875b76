"""Listing the source, and choosing the units that a job converts."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Iterator

from shardwright.conversion import staging
from shardwright.conversion.increments import changes, source_lists
from shardwright.conversion.job import Job
from shardwright.conversion.plan import Base, Selection
from shardwright.errors import SourceError, some
from shardwright.sources import listing, registry
from shardwright.sources.base import Source, Unit
from shardwright.sources.layout import Layout, Published

UNITS_A_PAGE = 1 << 20


def list_files(job: Job) -> tuple[Selection, list[tuple[int, int, str]]]:
    """With the stashed chunks of units, each after its page and index."""
    job.watcher.begin("Listing")
    options, base = job.options, Base(job.output, staging.read_base(job))
    adds = options.incremental and base.manifest
    files = listing.Listing(job.sources, job.output)
    if not files.kinds and not adds:
        raise no_records(job, files.why_empty())
    format = registry.choose(files, options.format)
    source = job.source(format)
    layout = _layout(job, base, source)
    units, notes = layout.units(files), list[str]()
    if adds:
        base, units, notes = changes.select(job, base, source, units)
    first = list(itertools.islice(units, 1))
    units, shuffle = itertools.chain(first, units), options.shuffle
    if shuffle is None:
        # A flat folder is not listed class by class.
        shuffle = any(map(source.is_among_classes, first))
    if shuffle and source.one_row_a_unit and not job.group_by:
        units, shuffle = listing.shuffled(units, options.seed), False
    if source.one_row_a_unit:
        units = itertools.islice(units, options.limit)
    chunks = list(_stashed(job, units))
    notes += [*layout.notes, *files.notes(layout.ignored, format)]
    return Selection(format, base, shuffle, notes), chunks


def _layout(job: Job, base: Base, source: Source) -> Layout:
    options, published = job.options, None
    if options.incremental and (manifest := base.manifest):
        units = source_lists.read_sources(job.output, manifest.spans)
        files = {one.path: list(one.span.splits) for one in units}
        published = Published(files, manifest.splits)
        source = dataclasses.replace(source, features=manifest.dataset_schema.features)
    by_option = bool(options.split or options.split_by)
    return Layout(source, job.sources, options.incremental, published, by_option)


def _stashed(job: Job, units: Iterable[Unit]) -> Iterator[tuple[int, int, str]]:
    before = 0
    for index, chunk in enumerate(listing.in_chunks(units)):
        # JSON is the same for every attempt, which a pickle of the units would not be.
        yield before // UNITS_A_PAGE, index, job.stash(json.dumps(chunk))
        before += len(chunk)


def no_records(job: Job, why: str) -> SourceError:
    return SourceError(
        f"the source {some(job.sources)} has no records: {why}; nothing was published.\n"
        "Check the path, and the --format."
    )
