"""Listing the source, and describing its files."""

import dataclasses
import itertools
import json

from shardwright import storage
from shardwright.conversion import staging
from shardwright.conversion.increments import changes, source_lists
from shardwright.conversion.infer_schema import Handover, no_records
from shardwright.conversion.job import Run
from shardwright.conversion.recipe import source_for
from shardwright.conversion.state import State
from shardwright.sources import layout_columns, listing, registry
from shardwright.sources.base import Source
from shardwright.sources.layout import Layout, Published
from shardwright.sources.survey import Survey
from shardwright.sources.tasks import Extent


def begin(run: Run) -> Handover:
    run.watcher.begin("Listing")
    state = State(staging.read_base(run), run.output)
    files = listing.Listing(run.sources, run.output)
    if not files.kinds and not (run.options.incremental and state.base):
        raise no_records(run, files.why_empty())
    state.format = registry.choose(files, run.options.format)
    source = source_for(run, state.format)
    layout = _layout(run, state, source)
    units = layout.units(files)
    if run.options.incremental and state.base:
        units = changes.select(run, state, units)
    first = list(itertools.islice(units, 1))
    units, shuffle = itertools.chain(first, units), run.options.shuffle
    if shuffle is None:
        # A flat folder is not listed class by class.
        shuffle = any(map(source.is_among_classes, first))
    if shuffle and source.one_row_a_unit and not run.group_by:
        units = listing.shuffled(units, run.options.seed)
    else:
        state.shuffle_rows = shuffle
    if source.one_row_a_unit:
        units = itertools.islice(units, run.options.limit)
    chunks = [run.stash(json.dumps(chunk).encode()) for chunk in listing.in_chunks(units)]
    state.notes += [*layout.notes, *files.notes(layout.ignored, state.format)]
    return state, [(state.format, chunk) for chunk in chunks]


def _layout(run: Run, state: State, source: Source) -> Layout:
    options, published = run.options, None
    state.survey.published = frozenset() if options.incremental else None
    if options.incremental and (manifest := state.manifest):
        units = source_lists.read_sources(run.output, manifest.spans)
        files = {one.path: list(one.span.splits) for one in units}
        published = Published(files, manifest.splits)
        source = dataclasses.replace(source, features=manifest.dataset_schema.features)
        state.survey.published = frozenset(source.features)
    by_option = bool(options.split or options.split_by)
    return Layout(source, run.sources, options.incremental, published, by_option)


def describe(run: Run, item: tuple[str, str]) -> tuple[str, Survey]:
    format, chunk = item
    source, described, extents = source_for(run, format), [], []
    for unit in map(listing.unit_from, json.loads(storage.read_bytes(chunk))):
        run.watcher.advance(0)
        found = layout_columns.described(unit, source.describe(unit))
        unit = unit if found.note is None else unit._replace(note=found.note)
        described.append((unit.name, found))
        readable = run.options.incremental and unit.files[0].size
        fingerprint = source_lists.fingerprint(unit.files[0]) if readable else None
        extents.append(Extent(unit, found.rows, found.nbytes, found.cuts, fingerprint))
    return run.stash(json.dumps(extents).encode()), Survey.of(described, run.declared)
