"""New rows for keys that already have a record.

The record leaves its span, and its steps are grouped again with the new rows. Where the records do
not hold all that grouping needs, the spans of those keys are converted again from their files.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.conversion.increments import group_keys
from shardwright.conversion.increments.carry_records import Carry, stored_as
from shardwright.conversion.increments.group_keys import ORIGINAL, ORIGINS, KeySet
from shardwright.conversion.increments.ledger import Ledger, reading
from shardwright.conversion.increments.row_samples import (
    RowFinder,
    leaving_faults_to_the_conversion,
)
from shardwright.conversion.increments.source_lists import Converted
from shardwright.conversion.job import Job, unstash
from shardwright.conversion.plan import ORDER, Base, Plan
from shardwright.dataset import record_runs
from shardwright.dataset.manifest import Manifest, Span
from shardwright.errors import SchemaError, count, some
from shardwright.records import grouping
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.checks import check
from shardwright.schemas.features import Feature, Tensor
from shardwright.schemas.schema import Schema
from shardwright.sources.base import Piece, Source, Unit
from shardwright.sources.batches import read_batches
from shardwright.storage.threads import map_ahead


class Regrouping(NamedTuple):
    leaving: dict[str, Array]
    """By span: the rows in its list of groups."""
    carries: list[Carry]


def obstacle(job: Job, schema: Schema) -> str | None:
    """Why a group cannot be made again from its record, if it cannot."""
    if schema.window:
        return "windows leave steps out"
    for column in job.options.order_by:
        feature = schema.features.get(stored_as(schema, column) or "")
        is_rounded = job.options.float32 and getattr(feature, "dtype", "") == "float32"
        if feature is None or is_rounded or getattr(feature, "default", None) is not None:
            return f"the records do not hold {column} exactly"
    return None


def with_origins(job: Job, base: Base, published: list[Converted], replaced: set[str]) -> Base:
    """The files that are converted again keep their steps' places among those of the others."""
    assert base.manifest
    if obstacle(job, base.manifest.dataset_schema):
        return base
    own = [
        (one.name, one.origin or one.span.number) for one in published if one.span.name in replaced
    ]
    dropped = tuple(sorted({origin for _, origin in own}))
    return dataclasses.replace(base, origins=dict(own), dropped_origins=dropped)


def spans_to_convert(
    job: Job, manifest: Manifest, ledger: Ledger, units: list[Unit], finder: RowFinder
) -> dict[str, str]:
    """The original spans that hold keys of these units, each with the reason."""
    schema, batches = manifest.dataset_schema, list[pa.RecordBatch]()
    features = {name: schema.features[name] for name in schema.group_by}
    for unit in units:
        with leaving_faults_to_the_conversion():
            batches += _keys_in(finder.source, [finder.whole(unit)], features)
    new = KeySet(batches)
    return {
        name: f"the new files hold more rows for {shown}, and {obstacle(job, schema)}"
        for name, shown in _holding(new, manifest, ledger)
    }


def refuse_known_keys(job: Job, plan: Plan, keys: list[str]) -> None:
    """For those that the user's function makes, which `spans_to_convert` cannot see."""
    manifest = plan.base.manifest
    if not (manifest and (why := obstacle(job, plan.schema))):
        return
    batches = []
    for path in keys:
        with reading(path):
            batches += group_keys.batches_in(storage.read_bytes(path))
    new = KeySet([batch.select(plan.schema.group_by) for batch in batches])
    for name, shown in _holding(new, manifest, Ledger(job.output, manifest.ledger)):
        if name in plan.base.kept_spans:
            raise SchemaError(
                f"there are more rows for keys that {name} has already grouped ({shown}). They "
                f"cannot be added, since {why}, and the keys that your function makes are not "
                "known in time; nothing was published.\nAdd a column such as the day to "
                "--group-by, or convert everything anew with --overwrite."
            )


def _holding(new: KeySet, manifest: Manifest, ledger: Ledger) -> Iterator[tuple[str, str]]:
    """Each original span that has some of the keys, and those in words."""
    schema = manifest.dataset_schema
    for span in manifest.spans:
        if (groups := group_keys.read(ledger, span, schema)) and (held := new.holds(groups)).any():
            numbers = arrays.numbers_of(groups[ORIGINAL])
            for one in span.originals:
                if rows := np.flatnonzero(held & (numbers == one.number))[:5].tolist():
                    yield one.name, some(grouping.show_key(groups, schema, row) for row in rows)


def with_known_groups(job: Job, plan: Plan) -> Plan:
    """The plan, with the published groups that new rows join or changed files had a part in."""
    base, schema = plan.base, plan.schema
    if not (base.is_added_to and base.manifest and schema.group_by) or obstacle(job, schema):
        return plan
    if not plan.rows and not base.dropped_origins:
        return plan
    new, ledger = KeySet(list(_new_keys(job, plan))), Ledger(job.output, base.manifest.ledger)
    found = Regrouping({}, [])
    for span in base.manifest.spans:
        _find_in(span, plan, new, ledger, found)
    if not found.leaving and not found.carries:
        return plan
    if found.carries and not plan.rows:
        raise SchemaError(
            "the deleted files share groups with others, which can be made again only beside new "
            "rows; nothing was published.\nRun again when there are some, or restore those files."
        )
    helpers = dict(plan.helpers)
    for name in plan.helpers_for(ORDER):
        # The new files may have a narrower type than the old steps need.
        stored = schema.features[stored_as(schema, name.removeprefix(ORDER)) or ""]
        if isinstance(stored, Tensor) and stored.dtype != "string":
            helpers[name] = helpers[name].but(dtype=stored.dtype)
    groups = sum(one.chosen.records for one in found.carries)
    note = f"Made {count(groups, 'published group')} again, whose earlier steps count as read."
    return dataclasses.replace(
        plan,
        helpers=helpers,
        splits=tuple(dict.fromkeys([*plan.splits, *(c.chosen.shard.split for c in found.carries)])),
        notes=plan.notes + [note] * bool(groups),
        regrouping=job.stash(found),
    )


def _new_keys(job: Job, plan: Plan) -> Iterator[pa.RecordBatch]:
    features = {name: plan.schema.features[name] for name in plan.schema.group_by}

    def keys_in(task: Any) -> list[pa.RecordBatch]:
        job.watcher.advance(0)
        source, pieces = (
            task.opened(job, plan) if plan.inputs else (job.source(plan.format), task.pieces)
        )
        return list(_keys_in(source, pieces, features))

    tasks: Iterable[Any] = (t for page in plan.task_pages.values() for t in unstash(page).tasks)
    for batches in map_ahead(keys_in, (task for task in tasks if task.rows), job.options.workers):
        yield from batches


def _keys_in(
    source: Source, pieces: list[Piece], features: dict[str, Feature]
) -> Iterator[pa.RecordBatch]:
    for batch in read_batches(source, pieces, features) if pieces[0].stop else ():
        rows, misfits = check(batch.columns, features)
        good = np.ones(len(rows), bool)
        good[[problem.row for problem in batch.problems + misfits]] = False
        if good.any():
            yield grouping.distinct(rows.filter(arrays.from_numbers(good)))


def _find_in(span: Span, plan: Plan, new: KeySet, ledger: Ledger, found: Regrouping) -> None:
    schema, dropped = plan.schema, plan.base.dropped_origins
    if not (groups := group_keys.read(ledger, span, schema)):
        return
    if not (dropped and ORIGINS in groups.schema.names) and not new.holds(groups).any():
        return
    groups = group_keys.placed(ledger.output, span, groups, schema)
    offsets, origins = group_keys.origins_of(groups)
    lost = np.diff(arrays.offsets_from(np.isin(origins, dropped))[offsets])
    kept = [one.number for one in span.originals if one.name in plan.base.kept_spans]
    is_kept = np.isin(arrays.numbers_of(groups[ORIGINAL]), kept)
    is_touched = new.holds(groups) | (lost > 0) | ~is_kept
    if len(leaving := np.flatnonzero(is_touched & is_kept)):
        found.leaving[span.name] = leaving
    if not (is_carried := is_touched & (lost < np.diff(offsets))).any():
        return
    rows = {s: np.flatnonzero(is_carried & group_keys.in_split(groups, s)) for s in span.splits}
    runs = group_keys.runs_of(span, groups, is_carried)
    for chosen in record_runs.located(ledger.output, span, runs):
        own, rows[chosen.shard.split] = np.split(rows[chosen.shard.split], [chosen.records])
        found.carries.append(Carry(chosen, groups[ORIGINS].take(arrays.from_numbers(own))))
