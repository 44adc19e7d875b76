"""A task's rows as marked batches, for a pipeline that does not convert them."""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.conversion import rejections
from shardwright.conversion.convert_task import check_rows
from shardwright.conversion.job import Job
from shardwright.conversion.plan import Plan
from shardwright.dataset import marks
from shardwright.errors import BadRecordsError
from shardwright.schemas import arrays
from shardwright.schemas.schema import Schema
from shardwright.sources.batches import column_of, refuse_changed_units
from shardwright.sources.preparing import read_prepared
from shardwright.sources.tasks import Task

_log = logging.getLogger("shardwright")


class Read(NamedTuple):
    rows: pa.RecordBatch
    rejected: int


def read_task(job: Job, plan: Plan, task: Task | None) -> Iterator[Read]:
    schema, types = plan.schema, plan.survey.types
    fields = ((name, types.get(column_of(name, one))) for name, one in schema.features.items())
    arrow = marks.marked_schema(
        Schema(schema.features) if schema.group_by else schema,
        [field.with_name(name) for name, field in fields if field is not None],
    )
    for checked, splits, bad in _checked(job, plan, task):
        if bad and not job.options.budget(plan.rows):
            raise _too_many(f"a record does not fit the schema.\n  {_in_words(bad[0])}")
        rows = marks.marked(checked, schema.features, arrow)
        for line in bad:
            _log.warning("Left out %s", _in_words(line))
        yield Read(rows if splits is None else marks.with_splits(rows, splits), len(bad))


def count_bad(job: Job, plan: Plan, task: Task | None) -> int:
    return sum(len(bad) for *_, bad in _checked(job, plan, task))


def add_up_bad(job: Job, plan: Plan, page: int, counts: list[int]) -> int:
    return sum(counts)


def within_budget(job: Job, plan: Plan, counts: list[int]) -> tuple[Plan, list[Any]]:
    """The plan and its pages of tasks again, unless too many rows are bad."""
    if sum(counts) > job.options.budget(plan.rows):
        raise _too_many(f"{sum(counts):,} of {plan.rows:,} records do not fit the schema.")
    return plan, [(number, 0, number) for number in plan.task_pages]


def tell_notes(job: Job, plan: Plan, page: int) -> list[tuple[int, int, int]]:
    """What `convert` says in its summary, such as which files it ignores."""
    for note in plan.notes if page == min(plan.task_pages) else ():
        _log.warning("%s", note)
    return [(page, 0, page)]


def _checked(
    job: Job, plan: Plan, task: Task | None
) -> Iterator[tuple[pa.RecordBatch, pa.Array | None, list[dict[str, Any]]]]:
    """The good rows, their splits if the source has several, and a line on each bad row."""
    if task is None:
        return
    for batch in read_prepared(job.source(plan.format), task.pieces, plan.schema.features):
        rows, problems = check_rows(batch, plan.schema.features, {})
        splits = pa.array(batch.splits, pa.string()) if len(plan.splits) > 1 else None
        if problems:
            good = arrays.from_numbers(~np.isin(np.arange(len(rows)), [p.row for p in problems]))
            rows, splits = rows.filter(good), None if splits is None else splits.filter(good)
        yield rows, splits, rejections.as_lines(batch, sorted(problems, key=lambda one: one.row))
    refuse_changed_units(task.pieces)


def _in_words(line: dict[str, Any]) -> str:
    return f"{line['file']} row {line['row']:,}  {line['feature']}: {line['reason']}"


def _too_many(what: str) -> BadRecordsError:
    return BadRecordsError(f"{what}\nFix the source, or allow more to be left out with max_errors.")
