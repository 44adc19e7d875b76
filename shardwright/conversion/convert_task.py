"""The pass over the source: read, check against the schema, route, and write or spill."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.conversion import receipts, rejections, reorder
from shardwright.conversion.increments.carry_records import Carry, carries, carry
from shardwright.conversion.increments.row_samples import RowSampler
from shardwright.conversion.increments.source_lists import digest, is_sampled_whole
from shardwright.conversion.job import Job, unstash
from shardwright.conversion.mapping.spool import MappedTask
from shardwright.conversion.plan import SPLIT, Plan
from shardwright.conversion.receipts import Receipt
from shardwright.conversion.routing import Router
from shardwright.conversion.task_output import Attachments, Destination, TaskOutput, format_inputs
from shardwright.dataset.witnesses import Sampler
from shardwright.records.columns import shred
from shardwright.records.encoder import MAX_RECORD_BYTES, Encoder
from shardwright.records.parts import too_large
from shardwright.schemas import arrays
from shardwright.schemas.checks import Problem, check
from shardwright.schemas.features import Feature
from shardwright.schemas.schema import Schema
from shardwright.sources.base import Batch, Piece, Source
from shardwright.sources.batches import column_of, refuse_changed, refuse_changed_units
from shardwright.sources.preparing import as_prepared, read_prepared
from shardwright.sources.tasks import MOST_UNITS, Task
from shardwright.sources.units import Pieces, remote_units
from shardwright.storage import File

_PATIENCE = 10_000
"""Rejections past the whole run's budget after which one task stops the run."""
_WITHHELD = "does not fit its type or any split; a column that is left out is not shown"
_WORST_GROWTH = 80
"""A bit in Arrow is at most ten bytes on the wire."""


def tasks_of(job: Job, plan: Plan, page: int) -> Iterator[tuple[int, int, Task | Carry | None]]:
    """None stands for a page that has only empty files to account for."""
    carried = carries(plan) if page == min(plan.task_pages) else ()
    tasks = [*carried, *unstash(plan.task_pages[page]).tasks]
    return ((page, index, task) for index, task in enumerate(tasks or [None]))


def convert_task(job: Job, plan: Plan, task: Task | MappedTask | Carry | None) -> Receipt:
    if task is None:
        return Receipt()
    if isinstance(task, MappedTask) and not task.rows:
        with Attachments(job) as files:
            return files.receipt(**_closing_counts(job, plan, task, files, Counter(), Counter()))
    ways = 1 if plan.split_rule == "strata" else reorder.first_fan_out(job, plan)
    if isinstance(task, Carry):
        return carry(job, plan, task, ways)
    pieces, names = task.pieces, plan.dealing.names
    destination = Destination(ways, task.nbytes, task.nbytes / max(1, plan.estimated_bytes))
    dealt_as = {name: names[name] for name in pieces.units.names if name in names} if names else {}
    inputs = [pieces.digest, job.declared.features, job.options.source_settings, dealt_as]
    inputs += format_inputs(job, plan, destination)
    if isinstance(task, MappedTask):
        # Their names are unique, so only the same run of the user's function has them.
        inputs.append(task.receipt.attachments)
    receipt = receipts.once(
        job, plan.earlier_jobs, inputs, lambda: _convert(job, plan, task, destination)
    )
    if receipt.reused:
        job.watcher.advance(task.rows)
    if isinstance(task, MappedTask):
        task.release(job)
    return receipt


def _rows_of(job: Job, plan: Plan, task: Task | MappedTask) -> tuple[Source, Sequence[Piece]]:
    """Where the rows to store are read from."""
    if isinstance(task, MappedTask):
        return task.opened(job, plan)
    return job.source(plan.format), task.pieces


def _convert(job: Job, plan: Plan, task: Task | MappedTask, destination: Destination) -> Receipt:
    (source, pieces), total = _rows_of(job, plan, task), task.rows
    features = plan.schema.features | plan.helpers
    router = Router(plan, job.options, plan.dealing.names)
    sampler = Sampler(plan.schema, plan.leaves, total, math.ceil(len(task.pieces) / MOST_UNITS))
    stored = as_prepared(plan.schema.features)
    row_sampler = RowSampler(source, plan.schema, pieces)
    read, rejected, is_intact = 0, 0, True
    repairs, strata = Counter[str](), reorder.no_strata(plan)
    with job.reading(remote_units(task.pieces)), TaskOutput(job, plan, destination) as output:
        for batch in read_prepared(source, pieces, features):
            rows, problems = _routed_rows(batch, plan, router)
            good = np.ones(len(rows), bool)
            good[[problem.row for problem in problems]] = False
            if not plan.reorders and (problems or len(plan.splits) > 1):
                _report_splits(batch, np.where(good, arrays.numbers_of(rows[SPLIT]), -1), output)
            output.attach_lines("samples", row_sampler.take(rows, good, batch))
            rows = rows.filter(arrays.from_numbers(good)) if problems else rows
            output.add(rows, sampler.take(batch, stored, good))
            output.attach_lines("rejected", rejections.as_lines(batch, problems))
            repairs.update(report_files(job, batch, good, output))
            if len(strata):
                strata += reorder.count_strata(plan, rows, output)
            read, rejected = read + len(good), rejected + len(good) - len(rows)
            is_intact &= batch.is_intact
            job.watcher.advance(len(good))
            if rejected > job.options.budget(plan.rows) + _PATIENCE and read < total:
                listed = [storage.join(job.parts, output.finish().attachments["rejected"])]
                raise rejections.too_many(job, listed, rejected, plan.rows, complete=False)
        counts = Counter(read=read, rejected=rejected)
        closing = _closing_counts(job, plan, task, output, counts, repairs)
        return output.finish(is_intact, **closing, strata=strata.tolist())


def _closing_counts(
    job: Job,
    plan: Plan,
    task: Task | MappedTask,
    output: Attachments,
    counts: Counter[str],
    repairs: Counter[str],
) -> dict[str, Any]:
    """For the receipt, which also tells what became of the inputs of the user's function."""
    pieces = task.pieces
    _report_digests(_to_digest(job, plan, pieces), output)
    refuse_changed_units(pieces)
    if not isinstance(task, MappedTask):
        return {**counts, "repairs": repairs}
    mapped = task.receipt
    for kind in ("rejected", "repaired", "referenced", "digests"):
        if name := mapped.attachments.get(kind):
            output.attach(kind, storage.read_bytes(storage.join(job.parts, name)))
    return mapped.model_dump(include={"read", "dropped", "added"}) | {
        "rejected": mapped.rejected + counts["rejected"],
        "repairs": repairs + Counter(mapped.repairs),
    }


def report_files(job: Job, batch: Batch, good: arrays.Mask, output: Attachments) -> list[str]:
    """Lists the files that its rows name, and the repairs to them, whose kinds it gives."""
    if job.options.incremental:
        _report_digests({file for _, file in batch.referenced}, output)
    _report_referenced(batch, output)
    return _report_repairs(batch, good, output)


def check_rows(
    batch: Batch, features: dict[str, Feature], helpers: dict[str, Feature]
) -> tuple[pa.RecordBatch, list[Problem]]:
    """A prepared batch in the features' types, and why rows are bad: unread, misfit or too big."""
    checked, misfits = check(batch.columns, as_prepared(features) | helpers)
    unread = {problem.row for problem in batch.problems}
    # Measuring rows of a wrongly huge shape would take gigabytes.
    all_bad = len({one.row for one in misfits}) == len(checked)
    oversized = [] if all_bad else _oversized(checked, features)
    return checked, batch.problems + [one for one in misfits + oversized if one.row not in unread]


def _routed_rows(batch: Batch, plan: Plan, router: Router) -> tuple[pa.RecordBatch, list[Problem]]:
    """The routed rows, and the problems of the bad ones, by row, the earliest found first."""
    checked, problems = check_rows(batch, plan.schema.features, plan.helpers)
    rows, unrouted = router.route(checked, batch)
    unread = {problem.row for problem in batch.problems}
    stored = {column_of(name, feature) for name, feature in plan.schema.features.items()}
    named: dict[tuple[int, str], Problem] = {}
    for problem in problems + [one for one in unrouted if one.row not in unread]:
        if helper := plan.helpers.get(problem.feature):
            problem = problem._replace(feature=helper.source or "")
            if problem.feature not in stored and not problem.reason.startswith("is null"):
                problem = problem._replace(reason=_WITHHELD)
        elif problem.feature in plan.schema.group_by and problem.reason.startswith("is null"):
            problem = problem._replace(reason="is null, so the row has no group")
        named.setdefault((problem.row, problem.feature), problem)
    return rows, sorted(named.values(), key=lambda problem: problem.row)


def _oversized(checked: pa.RecordBatch, features: dict[str, Feature]) -> list[Problem]:
    if checked.get_total_buffer_size() * _WORST_GROWTH < MAX_RECORD_BYTES:
        return []
    encoder = Encoder(Schema(features))
    sizes = encoder.measure(shred(checked, encoder.leaves), len(checked)).sizes
    return [
        Problem(
            row,
            max(features, key=lambda name: checked[name].slice(row, 1).nbytes),
            f"the record {too_large(sizes[row])}; divide it into several",
        )
        for row in np.flatnonzero(sizes > MAX_RECORD_BYTES).tolist()
    ]


def _report_repairs(batch: Batch, good: arrays.Mask, output: Attachments) -> list[str]:
    kept = [repair for repair in batch.repairs if good[repair.row]]
    origins = batch.origins_of(repair.row for repair in kept)
    lines = [
        {"file": file, "row": row, "feature": repair.feature, "repair": repair.kind}
        for (file, row), repair in zip(origins, kept, strict=True)
    ]
    output.attach_lines("repaired", lines)
    return [repair.kind for repair in kept]


def _report_splits(batch: Batch, splits: arrays.Array, output: Attachments) -> None:
    """For each unit: how many rows were rejected, and how many went to each split."""
    names, _, sizes = zip(*batch.origins, strict=True)
    width = int(splits.max(initial=0)) + 2
    cells = np.repeat(np.arange(len(names)) * width + 1, sizes) + splits
    counts = np.bincount(cells, minlength=len(names) * width).reshape(-1, width)
    output.attach_lines("splits", [[names, counts.tolist()]])


def _to_digest(job: Job, plan: Plan, pieces: Pieces) -> set[File]:
    """The files of which a later run will ask whether their content has changed."""
    begun = pieces.starts == 0
    if job.options.incremental:
        # A unit's fingerprint covers all of its first file, if that is small.
        units = (unit.files for unit in pieces.units.take(np.flatnonzero(begun)))
        return {file for files in units for file in files[is_sampled_whole(files[0]) :]}
    if not plan.splits_by_place or plan.format == "python" or job.options.limit:
        return set()
    may_shift = pieces.units.take(np.flatnonzero(begun & (pieces.stops > 1)))
    return {file for unit in may_shift for file in unit.files}


def _report_digests(files: set[File], output: Attachments) -> None:
    """Taken while the files are in the page cache. In a bucket, the version is proof enough."""
    local = (file for file in sorted(files) if file.size and not storage.is_remote(file.path))
    output.attach_lines("digests", [[file.path, digest(file)] for file in local])


def _report_referenced(batch: Batch, output: Attachments) -> None:
    refuse_changed(file for _, file in batch.referenced)
    origins = batch.origins_of(row for row, _ in batch.referenced)
    lines = [[unit, file] for (unit, _), (_, file) in zip(origins, batch.referenced, strict=True)]
    output.attach_lines("referenced", lines)
