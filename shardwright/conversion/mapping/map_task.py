"""Putting each input of a task through the user's function, once."""

import functools
import itertools
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.conversion import convert_task, receipts, rejections, spooling
from shardwright.conversion.job import Job
from shardwright.conversion.mapping.outputs import Outputs
from shardwright.conversion.mapping.records import Inputs, UnreadableError
from shardwright.conversion.mapping.spool import SPOOL, MappedTask
from shardwright.conversion.plan import Plan
from shardwright.conversion.processes import in_process
from shardwright.conversion.receipts import Receipt
from shardwright.conversion.routing import splits_by_place
from shardwright.conversion.task_output import Attachments
from shardwright.dataset.source_types import with_names
from shardwright.errors import SchemaError, ShardwrightError, count
from shardwright.schemas import arrays
from shardwright.schemas.checks import Findings, Problem, check
from shardwright.schemas.features import NULL, Feature, Label
from shardwright.schemas.features.struct import with_each
from shardwright.sources.base import BATCH_BYTES, Batch, Source
from shardwright.sources.batches import read_batches, refuse_changed_units
from shardwright.sources.media_columns import as_prepared, with_media
from shardwright.sources.named_files import Locator
from shardwright.sources.preparing import read_prepared
from shardwright.sources.python.snapshots import Snapshots, fields_of
from shardwright.sources.python.spool import as_batch
from shardwright.sources.python.widening import MisfitError, Tally
from shardwright.sources.tasks import Task

_FOUND = "found"
_MOST_RECORDS = 2048
_SMALL_BYTES = 1024
_IMMUTABLE = frozenset({int, float, bool, str, type(None)})
_PATIENCE = 1000
"""Failures past the whole run's budget after which one task stops the run."""


@dataclass
class Mapped:
    """What the function made of some tasks."""

    tasks: list[MappedTask]
    tally: Tally
    names: dict[str, None]
    changed: set[str]
    splits: dict[str, None]
    depths: set[tuple[str, str]]


def map_task(job: Job, plan: Plan, task: Task | None) -> Mapped:
    if task is None:
        return Mapped([], Tally(), {}, set(), {}, set())
    options, pieces = job.options, task.pieces
    # Nothing but the user's word tells that the code is that of an earlier run.
    code = [bool(job.map), options.map_version, options.map_version is None and job.id]
    dealt_as = [plan.dealing.names.get(piece.unit.name) for piece in pieces]
    asked = [job.declared.features, options.columns, options.source_settings, options.meaning()]
    what = f"the task that starts at {pieces[0].unit.name} row {pieces[0].start:,}"
    receipt = receipts.once(
        job,
        plan.earlier_jobs,
        [code, pieces.digest, plan.schema_spec, asked, dealt_as],
        lambda: in_process(job, what, _map, job, plan, task),
    )
    job.watcher.advance(task.rows * receipt.reused)
    (found,) = receipts.attached_lines(job.parts, receipt.attachments[_FOUND])
    features = {
        name: spec if isinstance(spec, str) else Feature.from_spec(spec)
        for name, spec in found["features"].items()
    }
    return Mapped(
        [MappedTask(task, receipt, found["rows"], found["nbytes"], found["split_ends"])],
        Tally(features, set(found["unsure"]), found["rows"]),
        dict.fromkeys(found["names"]),
        set(found["changed"]),
        dict.fromkeys(found["splits"]),
        {(name, dtype) for name, dtype in found["depths"]},
    )


def _map(job: Job, plan: Plan, task: Task) -> Receipt:
    with job.reading(piece.unit for piece in task.pieces), Attachments(job) as files:
        run = _Run(job, plan, task, files)
        try:
            run.go()
        except MisfitError as error:
            raise _misfit(job, task, run.outputs.blamed, error) from None
        refuse_changed_units(task.pieces)
        return run.finish()


class _Run:
    def __init__(self, job: Job, plan: Plan, task: Task, files: Attachments) -> None:
        self._job, self._plan, self._task, self._files = job, plan, task, files
        self._code = code = job.map or job.map_batches
        assert code is not None
        self._function, self._where = code.function(), code.where
        self._option = "map" if job.map else "map_batches"
        features = with_each(plan.schema.features, Label, lambda _, one: one.but(ids=False))
        # Nulls are found anew, since the function may have dropped or filled them.
        media = with_media(features)
        self._features = {n: f if n in media else f.but(nullable=()) for n, f in features.items()}
        wants = functools.partial(spooling.is_used, job)
        declared = job.declared.after_reading(plan.survey.columns)
        self.outputs = Outputs(_Spool(files), self._features, declared, wants)
        self._read = self._rejected = self._dropped = 0
        self._repairs: list[str] = []
        self._split_ends: list[tuple[str, int]] = []
        self._splits: dict[str, None] = {}

    def go(self) -> None:
        job, pieces, features = self._job, self._task.pieces, self._plan.schema.features
        source = job.source(self._plan.format)
        # Boxes follow from their images, which therefore cannot wait.
        prepares = bool(job.map_batches) or type(source).complete is not Source.complete
        # A column that the files disagree on is given as each has it.
        wanted = {name: features.get(name, NULL) for name in self._plan.survey.variants}
        locator = Locator(source, pieces)
        for batch in (read_prepared if prepares else read_batches)(source, pieces, wanted):
            self._check(batch, prepares)
            if job.map:
                self._map_records(batch, Inputs(batch, self._features, locator))
            else:
                self._map_batch(batch)
            self._account(batch)

    def _check(self, batch: Batch, is_prepared: bool) -> None:
        """Gives each column one type for all the files, and each label its names."""
        features, rows = self._plan.schema.features, batch.columns
        waiting = {} if is_prepared else with_media(features)
        ready = as_prepared({name: one for name, one in features.items() if name not in waiting})
        checked, problems = check(rows, ready, Findings(reports_nulls=False))
        unread = {problem.row for problem in batch.problems}
        batch.problems += [one for one in problems if one.row not in unread]
        columns = {}
        for name in self._plan.survey.variants:
            if name in ready:
                columns[name] = with_names(checked[name], features[name])
            else:
                is_there = name in rows.schema.names
                columns[name] = arrays.plain(rows[name]) if is_there else pa.nulls(len(rows))
        batch.columns = as_batch(columns, len(rows))

    def _map_records(self, batch: Batch, inputs: Inputs) -> None:
        function, snapshots, rows = self._function, Snapshots(), list[int]()

        def copy_lazy(record: dict[str, Any]) -> Any:
            return snapshots.copy(inputs.with_kept(record))

        copy, records = copy_lazy if inputs.is_lazy else snapshots.copy, snapshots.records
        unread = {problem.row for problem in batch.problems}
        are_small, is_fixed = False, _IMMUTABLE.issuperset
        for row, record in enumerate(inputs):
            if row in unread:
                continue
            try:
                made = function(record)
                if type(made) is dict:
                    # A dict of its own, of small values that cannot change, needs no copy.
                    is_safe = are_small and made is record and is_fixed(map(type, made.values()))
                    records.append(made if is_safe else copy(made))
                    rows.append(row)
                elif made is not None and (several := [*map(copy, _records_in(made))]):
                    records += several
                    rows += [row] * len(several)
                else:
                    self._dropped += 1
            except Exception as error:
                batch.problems.append(self._problem(row, error))
                if self._is_hopeless(len(batch.problems)):
                    break
            if len(rows) >= _MOST_RECORDS or snapshots.nbytes >= BATCH_BYTES:
                before = self.outputs.nbytes
                self._add(batch, inputs, snapshots.take(), rows)
                are_small = self.outputs.nbytes - before < _SMALL_BYTES * len(rows)
                records, rows = snapshots.records, []
        self._add(batch, inputs, records, rows)

    def _add(self, batch: Batch, inputs: Inputs, records: list[Any], rows: list[int]) -> None:
        if records:
            unfit = self.outputs.add_records(records, rows, inputs, self._read)
            batch.problems += [Problem(row, e.name or "map", str(e)) for row, e in unfit.items()]
            rows = [row for row in rows if row not in unfit] if unfit else rows
            self._splits |= dict.fromkeys(
                map(batch.splits.__getitem__, rows) if batch.splits else ()
            )

    def _map_batch(self, batch: Batch) -> None:
        for rows in self._by_split(batch):
            given = batch.columns
            given = given if len(rows) == len(given) else given.take(arrays.from_numbers(rows))
            try:
                made = self._function(given)
                tables = list(made) if isinstance(made, Iterator) else [made]
            except Exception as error:
                _, name, why = self._problem(0, error)
                why += f", in a batch of {count(len(rows), 'row')}"
                batch.problems += [Problem(row, name, why) for row in rows.tolist()]
                continue
            positions = rows + self._read
            outputs = sum(
                self.outputs.add_table(one, given, positions) for one in tables if one is not None
            )
            self._dropped += max(0, len(rows) - outputs)
            if outputs and batch.splits:
                self._splits[batch.splits[rows[0]]] = None

    def _by_split(self, batch: Batch) -> list[arrays.Array]:
        """The good rows of each split. Nobody can tell which input of a batch an output is of."""
        splits: Any = np.zeros(len(batch.columns), np.int8)
        if self._job.splits_by_place:
            splits = splits_by_place(batch, self._job.options, self._plan.dealing.names).astype(int)
        elif batch.splits and len(set(batch.splits)) > 1:
            splits = np.unique(batch.splits, return_inverse=True)[1]
        splits[[problem.row for problem in batch.problems]] = -1
        found = (np.flatnonzero(splits == split) for split in range(int(splits.max()) + 1))
        return [rows for rows in found if len(rows)]

    def _problem(self, row: int, error: Exception) -> Problem:
        if isinstance(error, ShardwrightError | MemoryError):
            raise error
        if isinstance(error, UnreadableError):
            return Problem(row, error.feature, error.reason)
        if isinstance(error, _NoRecordError):
            return Problem(row, self._option, str(error))
        where, text = self._where(error), " ".join(str(error).split())[:500]
        told = f"raised {type(error).__name__}" + f" at {where}" * bool(where)
        return Problem(row, self._option, f"{told}: {text}" if text else told)

    def _is_hopeless(self, more: int = 0) -> bool:
        return self._rejected + more > self._job.options.budget(self._plan.rows) + _PATIENCE

    def _account(self, batch: Batch) -> None:
        good = np.ones(len(batch.columns), bool)
        good[[problem.row for problem in batch.problems]] = False
        problems = sorted(batch.problems, key=lambda problem: problem.row)
        self._files.attach_lines("rejected", rejections.as_lines(batch, problems))
        self._repairs += convert_task.report_files(self._job, batch, good, self._files)
        end = self._read
        for split, run in itertools.groupby(batch.splits or ()):
            self._split_ends.append((split, end := end + len(list(run))))
        self._read, self._rejected = self._read + len(good), self._rejected + int((~good).sum())
        self._job.watcher.advance(len(good))
        if self._is_hopeless():
            name = self._files.receipt().attachments["rejected"]
            listed = [storage.join(self._job.parts, name)]
            raise rejections.too_many(self._job, listed, self._rejected, self._plan.rows, False)

    def finish(self) -> Receipt:
        outputs, tally = self.outputs, self.outputs.tally
        found = {
            "features": {
                n: f if isinstance(f, str) else f.to_spec() for n, f in tally.features.items()
            },
            "unsure": sorted(tally.unsure),
            "rows": tally.rows,
            "nbytes": outputs.nbytes,
            "names": list(outputs.names),
            "changed": sorted(outputs.changed),
            "depths": sorted(outputs.depths),
            "splits": list(self._splits),
            "split_ends": self._split_ends,
        }
        self._files.attach(_FOUND, json.dumps(found).encode())
        return self._files.receipt(
            read=self._read,
            rejected=self._rejected,
            dropped=self._dropped,
            added=tally.rows - (self._read - self._rejected - self._dropped),
            repairs=Counter(self._repairs),
        )


class _Spool(NamedTuple):
    """An attachment as the file that Arrow expects."""

    files: Attachments
    closed: bool = False

    def write(self, data: Any) -> None:
        self.files.attach(SPOOL, data)


class _NoRecordError(Exception):
    pass


def _records_in(made: Any) -> Iterator[dict[str, Any]]:
    """One at a time, so that each is copied before a generator goes on to change it."""
    is_many = isinstance(made, Iterator | list)
    for one in made if is_many else [made]:
        if (record := one if isinstance(one, dict) else fields_of(one)) is not None:
            yield record
        elif one is not None:
            raise _NoRecordError(f"gave a {type(one).__name__}; return a dict, or None to drop it")


def _misfit(job: Job, task: Task, position: int, error: MisfitError) -> SchemaError:
    for unit, start, stop in task.pieces:  # noqa: B007
        if position < stop - start:
            break
        position -= stop - start
    made = "map made of" if job.map else "map_batches made of the batch with"
    what = f"{error.name}: {error}" if error.name else f"it {error}"
    return SchemaError(
        f"what {made} {unit.name} row {start + position:,} cannot be stored; nothing was "
        f"published.\n  {what}\n{error.remedy or 'Fix the function, or leave the feature out.'}",
        {"file": unit.name, "row": start + position, "feature": error.name},
    )
