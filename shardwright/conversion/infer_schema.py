"""From a survey to the plan: what the metadata says, and then what only their values can tell."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from shardwright import storage
from shardwright.conversion import (
    local_staging,
    media_features,
    processes,
    receipts,
    resolve_schema,
)
from shardwright.conversion.conflicts import refuse_conflicts
from shardwright.conversion.describe_units import Described, merge_described, read_extents
from shardwright.conversion.increments import changes, regrouping
from shardwright.conversion.job import Job, unstash
from shardwright.conversion.list_files import no_records
from shardwright.conversion.plan import Plan, Selection
from shardwright.conversion.routing import Router
from shardwright.errors import UsageError, count, show_bytes
from shardwright.schemas.features import Feature
from shardwright.schemas.layout import leaves
from shardwright.schemas.schema import Schema
from shardwright.sources import discovery, media_sample, tasks
from shardwright.sources.base import Piece, Source, Unit
from shardwright.sources.tasks import Extents, Task
from shardwright.sources.units import remote_units
from shardwright.sources.wire_sizes import wire_share
from shardwright.storage.objects import MOST_OBJECT_BYTES
from shardwright.storage.threads import map_ahead

TASKS_A_PAGE = 256
_MOST_REMARKS = 12
_FRAME_BYTES = 19
_ENTRY_BYTES = 9
"""Tags and lengths around one key's values."""
_PREPARED_BYTES = 1 << 10
"""The least that preparing a value costs, however small it is."""
_FILE_BYTES = 16 << 10
_SMALL_BYTES = 4 << 20
_MAPPED_TASKS, _LEAST_MAPPED_BYTES = 12, 64 << 10


class TaskPage(NamedTuple):
    tasks: list[Task]
    empty: list[Unit]
    """The units without rows, which no task names."""
    fingerprints: dict[str, str]
    """By path. Only incremental runs take them."""


class Discovered(NamedTuple):
    task_pages: dict[int, str]
    features: dict[str, Feature]
    stashed: str = ""
    """Where the features are instead."""


def draft_plan(
    job: Job, selection: Selection, pages: list[Described], allow_conflicts: bool = False
) -> tuple[Plan, list[tuple[int, int, Any]]]:
    """The plan as far as metadata tells it, and the pages of units to divide into tasks."""
    (extents, survey), base = merge_described(pages), selection.base
    published = base.schema_to_keep
    if job.options.incremental:
        survey.published = frozenset(published.features if published else ())
    notes = [*selection.notes, *itertools.islice(survey.remarks, _MOST_REMARKS)]
    if (untold := len(survey.remarks) + survey.more_remarks - _MOST_REMARKS) > 0:
        notes.append(f"And {count(untold, 'more remark')} on the source's files.")
    rows = min(survey.rows, job.options.limit or survey.rows)
    plan = Plan(selection.format, base, survey, published or Schema({}), notes, extents, rows=rows)
    if rows:
        plan, sample = resolve_schema.with_features(job, plan), read_extents(extents)
        first = media_sample.first_rows(sample)
        with job.reading((piece.unit for piece in first), again=True):
            storage.fetch_ahead()
            plan = sized(job, plan, job.source(plan.format), first)
        plan = dataclasses.replace(plan, shuffles_rows=selection.shuffles_rows)
    elif not base.kept_spans:
        files = count(sum(1 for _ in read_extents(extents)), "file")
        raise no_records(job, f"its {files} in {plan.format} format hold no rows")
    if not allow_conflicts:
        refuse_conflicts(plan.conflicts)
    if unsettled(plan):
        job.watcher.begin("Surveying", rows)
    starts = itertools.accumulate((page.survey.rows for page in pages), initial=0)
    return plan, [
        (number, 0, (number, page.extents, job.options.limit and rows - start))
        for number, (page, start) in enumerate(zip(pages, starts, strict=False))
        if start < rows or not job.options.limit
    ]


def sized(job: Job, plan: Plan, source: Source, sample: list[Piece]) -> Plan:
    """With the images recognised, since they decide what a row weighs."""
    survey = plan.survey
    features, notes = media_features.recognised(
        job, source, sample, plan.schema.features, plan.base.schema_to_keep
    )
    if plan.inputs or not job.code:
        notes += media_features.notes_on_paths(job, source, sample, features)
    nbytes, preparing = survey.nbytes, None
    if weight := media_sample.weigh(source, sample, features):
        preparing = round(max(weight.outside, weight.stored - weight.inside))
        # The sample tells how images grow better than how large they are.
        inside = survey.rows * weight.inside
        inside = nbytes if inside > nbytes / 2 else inside
        stored = inside / weight.inside if inside and not weight.outside else survey.rows
        nbytes += round(stored * weight.stored - inside)
    schema = Schema(features)
    is_worth_a_sample = preparing is None and nbytes > job.options.shard_bytes
    return dataclasses.replace(
        plan,
        schema=schema,
        notes=plan.notes + notes,
        value_bytes=nbytes,
        wire_share=wire_share(source, sample, schema) if is_worth_a_sample else 1,
        preparing_bytes=preparing,
        row_overhead=_FRAME_BYTES + sum(len(leaf.key) + _ENTRY_BYTES for leaf in leaves(schema)),
    )


def unsettled(plan: Plan) -> dict[str, Feature]:
    features = plan.schema.features | plan.helpers if plan.rows else {}
    return {
        name: feature
        for name, feature in features.items()
        if name not in plan.settled
        if (feature.source or name) in plan.survey.unsure or feature.is_unsettled
    }


def divide_into_tasks(
    job: Job, plan: Plan, units: tuple[int, list[str], int | None]
) -> Iterator[tuple[int, int, tuple[dict[int, str], Task | None]]]:
    """Stashes the tasks a page at a time, and hands them out if their values must be seen."""
    (first, extents, limit), must_see = units, bool(unsettled(plan))
    empty, fingerprints = list[Unit](), dict[str, str]()

    def noted() -> Iterator[tuple[Extents, range]]:
        for path in extents:
            some = Extents.unpack(unstash(path))
            if all(some.rows) and not any(some.fingerprints):
                yield some, range(len(some.units))
                continue
            # One at a time, so that each is noted in the page that reaches it.
            for place, extent in enumerate(some.each()):
                if not extent.rows:
                    empty.append(extent.unit)
                if extent.fingerprint:
                    fingerprints[extent.unit.files[0].path] = extent.fingerprint
                yield some, range(place, place + 1)

    planned = _tasks(job, plan, noted(), limit)
    for number in itertools.count(first << 32):
        own = list(itertools.islice(planned, TASKS_A_PAGE))
        if not own and not empty:
            return
        page = {number: job.stash(TaskPage(own, empty, fingerprints))}
        empty.clear()
        # The latest unit has been seen, but its rows may lie in the next page.
        for path in list(fingerprints)[:-1]:
            del fingerprints[path]
        for index, task in enumerate(own if must_see and own else [None]):
            yield number, index, (page, task)


def _tasks(
    job: Job, plan: Plan, extents: Iterable[tuple[Extents, range]], limit: int | None
) -> Iterator[Task]:
    stored, shard_bytes = plan.estimated_bytes, job.options.shard_bytes
    if plan.preparing_bytes is None:
        size = tasks.task_bytes(stored, shard_bytes)
        # A function may take long over few bytes, and over a row far longer than skipping it does.
        if job.code and not (size > _SMALL_BYTES and tasks.makes_whole_shards(stored, shard_bytes)):
            size = min(size, max(stored // _MAPPED_TASKS, _LEAST_MAPPED_BYTES))
        sizing = tasks.Sizing(size, plan.row_overhead, bool(job.map), plan.wire_share)
        return tasks.plan_tasks(extents, sizing, limit)
    is_kept = not (plan.preparing_bytes or job.code) and stored >= plan.survey.nbytes
    if is_kept and plan.files == plan.survey.rows and tasks.makes_whole_shards(stored, shard_bytes):
        # Smaller tasks would write every byte twice: as a part, and then into its shard.
        size = tasks.task_bytes(stored, shard_bytes)
        sizing = tasks.Sizing(size, plan.row_overhead, True, counts_units=False)
        return tasks.plan_tasks(extents, sizing, limit)
    row_bytes = plan.row_overhead + plan.preparing_bytes + _PREPARED_BYTES
    load = plan.rows * (plan.survey.nbytes // plan.survey.rows + row_bytes)
    files, shrinks = min(plan.files, plan.rows), load > 3 * stored
    # Parts of shrunken images are joined in any case, so they may as well be many and even.
    size = tasks.task_bytes(load + _FILE_BYTES * files, shard_bytes) // (4 if shrinks else 1)
    size = min(size, max(load // _MAPPED_TASKS, _LEAST_MAPPED_BYTES)) if job.code else size
    planned = tasks.plan_tasks(extents, tasks.Sizing(size, row_bytes, True), limit)
    return (task._replace(nbytes=task.nbytes * stored // load) for task in planned)


def discover(job: Job, plan: Plan, work: tuple[dict[int, str], Task | None]) -> Discovered:
    page, task = work
    source = job.source(plan.format)
    return Discovered(page, discover_in(job, plan, source, task.pieces) if task else {})


def discover_in(
    job: Job, plan: Plan, source: Source, pieces: Sequence[Piece]
) -> dict[str, Feature]:
    features = {name: Feature.from_spec(one.to_spec()) for name, one in unsettled(plan).items()}
    with job.reading(remote_units(pieces), again=not job.code):
        return discovery.discover(source, pieces, features, job.watcher.advance)


def merge_discovered(discovered: list[Discovered]) -> Discovered:
    """A few at a time."""
    stashed = map_ahead(unstash, dict.fromkeys(one.stashed for one in discovered if one.stashed), 8)
    remaining = itertools.chain((one.features for one in discovered if one.features), stashed)
    found = list[dict[str, Feature]]()
    while more := list(itertools.islice(remaining, 32)):
        found += more
        found = [{name: discovery.merged(name, [one[name] for one in found]) for name in found[0]}]
    task_pages = {number: path for one in discovered for number, path in one.task_pages.items()}
    return Discovered(task_pages, found[0] if found else {})


def stash_discovered(job: Job, plan: Plan, page: int, discovered: list[Discovered]) -> Discovered:
    """Thousands of pages, each with a label's names, would not fit one worker's memory."""
    task_pages, features, _ = merge_discovered(discovered)
    return Discovered(task_pages, {}, job.stash(features) if features else "")


def _refuse_huge_shards(job: Job, nbytes: int, splits: int) -> None:
    options = job.options
    share = max(options.shares) / sum(options.shares) if options.shares else 1 / splits
    largest = int(nbytes * share)
    largest = largest // options.shards if options.shards else min(largest, options.shard_bytes)
    if storage.is_remote(job.output) and largest > MOST_OBJECT_BYTES:
        raise UsageError(
            f"a shard would take about {show_bytes(largest)}, and an object's limit is "
            f"{show_bytes(MOST_OBJECT_BYTES)}; nothing was published.\n"
            f"Ask for {'more --shards' if options.shards else 'a smaller --shard-size'}."
        )


def settle_plan(
    job: Job, draft: Plan, pages: list[Discovered]
) -> tuple[Plan, list[tuple[int, int, int]]]:
    """The finished plan, and the numbers of its pages of tasks."""
    if draft.inputs:
        processes.dismiss(job)
        local_staging.after_map(job)
    task_pages, found, _ = merge_discovered(pages)
    with changes.telling_loss(draft.base.overwrite_loss):
        plan = resolve_schema.with_schema(job, draft, found) if draft.rows else draft
        plan = changes.in_line_with_base(job, draft, plan, read_extents(plan.extents))
    if plan.rows and not plan.conflicts:
        # Made here too, so that a wrong range stops the run before any work.
        Router(plan, job.options, {})
        job.watcher.begin("Converting", plan.rows)
    splits, options = max(1, len(plan.splits)), job.options
    _refuse_huge_shards(job, plan.estimated_bytes, splits)
    by_size = max(splits, math.ceil(plan.estimated_bytes / options.shard_bytes))
    plan = dataclasses.replace(
        plan,
        estimated_shards=options.shards * splits if options.shards else by_size,
        task_pages=task_pages,
        earlier_jobs=receipts.earlier_runs(job),
    )
    return regrouping.with_known_groups(job, plan), [(number, 0, number) for number in task_pages]
