"""Parking data from Python in staging, where any runner can read it."""

import dataclasses
import functools
import shutil
import weakref
from typing import Any

from shardwright import storage
from shardwright.conversion import published_types
from shardwright.conversion.job import Job
from shardwright.dataset.manifest import is_dataset, read_manifest
from shardwright.errors import SourceError, UsageError, count, show_bytes, suggest
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Feature
from shardwright.schemas.schema import names_in, renamed
from shardwright.sources import lifted_fields
from shardwright.sources.python import feeding, spool
from shardwright.sources.python.nesting import Nesting
from shardwright.sources.python.source import Spooled
from shardwright.sources.python.spooler import Spooler

_USED_UP = "If it is a generator, check that nothing has used it up."
_ROOM_FACTOR = 2
"""The parts and the shards of a spool take about this many times its own size."""
_MOST_IN_A_BUCKET = 256 << 30
"""A bucket never fills, but a source without an end must still be stopped."""


def with_spooled(job: Job, source: Any, in_process: bool = False) -> Job:
    """The run, with data in memory replaced by the index of its spool.

    Arrays that workers `in_process` can reach are not written, and stay held while the run lives.
    The user's code runs in other processes, which cannot reach them.
    """
    if job.sources:
        if job.options.batched:
            raise UsageError("`batched` is for generators in Python; these sources are files.")
        return job
    if job.options.incremental:
        raise UsageError(
            "`incremental` tells new data from old by its files, and data from Python has none.\n"
            "Save each portion as a Parquet or .npz file and convert those, or use `overwrite`."
        )
    job, options = reading_spool(job), job.options
    held: spool.Held = []
    endless = options.limit is None and feeding.may_be_endless(source)
    job.watcher.begin("Reading from Python")
    with spooler_for(job) as spooler:
        hold_in = held if in_process and not job.code else None
        for _ in feeding.feed(spooler, source, options.batched, options.limit, hold_in):
            if endless:
                _refuse_to_fill(job, spooler)
        spooled = spooler.finish()
    write_index(job, spooled)
    assert spooler.nesting is not None
    if job.code:
        declared = dataclasses.replace(job.declared, nesting=spooler.nesting.structure)
        return dataclasses.replace(job, declared=declared)
    job = dataclasses.replace(job, declared=_with_nesting(job, spooler.nesting, spooled))
    spool.held[job.sources[0]] = held
    # Every copy of the run in this process shares its `declared`.
    weakref.finalize(job.declared, spool.held.pop, job.sources[0])
    return job


def reading_spool(job: Job) -> Job:
    """The run whose source is the spool that is about to be written."""
    if job.options.format not in (None, Spooled.name):
        raise UsageError("`format` names a kind of file; leave it out for data from Python.")
    options = job.options.model_copy(update={"format": Spooled.name})
    return dataclasses.replace(job, sources=(storage.join(job.scratch, "python"),), options=options)


def spooler_for(job: Job, whole: bool = True) -> Spooler:
    asked, job = job.declared, job.before_map
    declared = job.declared
    if job.code and isinstance(asked.structure, list):
        # It names the parts of a tuple for the function too.
        columns = {name: asked.column_of(name) for name in names_in(asked.structure)}
        declared = dataclasses.replace(declared, structure=renamed(asked.structure, columns))
    return Spooler(job.scratch, declared, functools.partial(is_used, job), whole)


def write_index(job: Job, spooled: spool.Spool, if_empty: str = _USED_UP) -> None:
    for name in job.before_map.options.columns or () if spooled.columns else ():
        column = job.declared.column_of(name)
        if {column, *lifted_fields.holders_of(column)}.isdisjoint(
            [*spooled.columns, *job.declared.paths]
        ):
            hint = suggest(name, spooled.columns)
            raise UsageError(f"columns: there is no column {name!r}. {hint}")
    if spooled.examples and spooled.tally.rows:
        raise SourceError(
            "some elements are Examples and others are not; nothing was published.\n"
            "Give them all one form."
        )
    is_added = job.options.incremental and is_dataset(job.output)
    if not (spooled.tally.rows or spooled.examples or is_added):
        raise SourceError(f"the source has no records; nothing was published.\n{if_empty}")
    if is_added and not job.code:
        published = read_manifest(job.output).dataset_schema.features
        published_types.adopt(spooled, published, job.declared)
    spooled.write_index(job.sources[0])


def is_used(job: Job, column: str) -> bool:
    options, declared = job.options, job.declared
    names = (*(options.columns or ()), *job.group_by, *options.order_by, *options.split_by)
    if column in (*names, *map(declared.column_of, names), *declared.path_ids):
        return True
    if any(column in lifted_fields.holders_of(one) for one in lifted_fields.asked_of(declared)):
        return True
    if job.is_closed and not declared.specs_for(column).keys() & declared.features.keys():
        return False
    specs = declared.specs_for(column).values()
    return not options.columns and not all(spec.get("drop") for spec in specs)


def _refuse_to_fill(job: Job, spooler: Spooler) -> None:
    if storage.is_remote(job.output):
        room = _MOST_IN_A_BUCKET
    else:
        room = shutil.disk_usage(job.output).free // _ROOM_FACTOR
    if spooler.nbytes > room:
        raise SourceError(
            f"the source has yielded {count(spooler.rows, 'record')} ({show_bytes(spooler.nbytes)})"
            " and has not ended, and there is no room for more; nothing was published.\n"
            "Generators for Keras often never end: say how many records to read with `limit`.",
            {"read": spooler.rows},
        )


def _with_nesting(job: Job, nesting: Nesting, spooled: spool.Spool) -> Declared:
    """The user's schema, and where that is silent, what the records' own nesting says."""
    declared = job.declared
    specs = {name: dict(spec) for name, spec in declared.features.items()}
    features = {
        name: (column, feature)
        for column, feature in spooled.tally.features.items()
        for name, spec in declared.specs_for(column).items()
        if isinstance(feature, Feature) and not spec.get("drop")
        if not job.options.columns or {name, column} & {*job.options.columns, *job.group_by}
    }
    has_steps = bool(nesting.step_names) and not job.group_by and declared.record is None
    for name, (column, feature) in features.items():
        if column in nesting.step_names:
            specs[name] = {"shape": [None, *feature.shape[1:]]} | specs.get(name, {})
        elif has_steps and not job.options.sequence:
            specs[name] = {"place": "context"} | specs.get(name, {})
    structure = declared.structure
    if structure is None:
        structure = renamed(nesting.structure, {c: name for name, (c, _) in features.items()})
        for name in names_in(structure) if structure is not None else ():
            # A null would load as zero, since the user's nesting has no place for its mask.
            if features[name][0] in spooled.tally.unsure and "default" not in specs.get(name, {}):
                specs[name] = {"nullable": False} | specs.get(name, {})
    record = "sequence" if has_steps else declared.record
    return dataclasses.replace(declared, features=specs, structure=structure, record=record)
