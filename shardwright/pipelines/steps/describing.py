"""Listing the source, and describing its files."""

import itertools
import json
from collections import Counter

from shardwright import storage
from shardwright.errors import count, some
from shardwright.pipelines import increments, staging
from shardwright.pipelines.recipe import source_for
from shardwright.pipelines.run import Run
from shardwright.pipelines.state import State
from shardwright.pipelines.steps.surveying import Handover, no_records
from shardwright.sources import listing, registry
from shardwright.sources.images.folders import is_among_classes
from shardwright.sources.survey import Survey
from shardwright.sources.tasks import Extent

_SAMPLE_FILES = 2000


def begin(run: Run) -> Handover:
    run.watcher.begin("Listing")
    state = State(staging.read_base(run), run.output)
    files = listing.list_files(run.sources)
    sample = list(itertools.islice(files, _SAMPLE_FILES))
    if not sample and not (run.options.incremental and state.base):
        raise no_records(run, "it holds no files")
    state.format = run.options.format or (registry.detect(sample).name if sample else "parquet")
    source, ignored = source_for(run, state.format), Counter[str]()
    units = source.select(itertools.chain(sample, files), ignored)
    if run.options.incremental and state.base:
        units = increments.select(run, state, units)
    first = list(itertools.islice(units, 1))
    units, shuffle = itertools.chain(first, units), run.options.shuffle
    if shuffle is None:
        # A flat folder is not listed class by class.
        shuffle = source.shuffles_by_default and any(map(is_among_classes, first))
    if shuffle and source.one_row_a_unit and not run.group_by:
        units = listing.shuffled(units, run.options.seed)
    else:
        state.shuffle_rows = shuffle
    if source.one_row_a_unit:
        units = itertools.islice(units, run.options.limit)
    chunks = [run.stash(json.dumps(chunk).encode()) for chunk in listing.in_chunks(units)]
    if ignored:
        kinds = some(f"{files:,} {suffix}" for suffix, files in ignored.most_common())
        state.notes.append(f"Left out {count(ignored.total(), 'file')} of other kinds: {kinds}.")
    return state, [(state.format, chunk) for chunk in chunks]


def describe(run: Run, item: tuple[str, str]) -> tuple[str, Survey]:
    format, chunk = item
    source, described, extents = source_for(run, format), [], []
    for unit in map(listing.unit_from, json.loads(storage.read_bytes(chunk))):
        run.watcher.advance(0)
        found = source.describe(unit)
        unit = unit if found.note is None else unit._replace(note=found.note)
        described.append((unit.name, found))
        readable = run.options.incremental and unit.files[0].size
        fingerprint = increments.fingerprint(unit.files[0]) if readable else None
        extents.append(Extent(unit, found.rows, found.nbytes, found.cuts, fingerprint))
    return run.stash(json.dumps(extents).encode()), Survey.of(described, run.declared)
