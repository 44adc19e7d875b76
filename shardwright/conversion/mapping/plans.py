"""The two plans of a job with a function: that of its inputs, and then that of its outputs."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from shardwright import storage
from shardwright.conversion import (
    describe_units,
    infer_schema,
    media_features,
    published_types,
    receipts,
    rejections,
    resolve_schema,
    staging,
)
from shardwright.conversion.conflicts import refuse_conflicts
from shardwright.conversion.describe_units import Described
from shardwright.conversion.increments import changes
from shardwright.conversion.infer_schema import Discovered
from shardwright.conversion.job import Job, unstash
from shardwright.conversion.mapping.map_task import Mapped, map_task
from shardwright.conversion.mapping.spool import MappedTask
from shardwright.conversion.plan import Base, Plan, Selection
from shardwright.errors import SchemaError, SourceError, UsageError, count, some
from shardwright.schemas.features import Feature, Label, Media
from shardwright.schemas.schema import Schema, names_in
from shardwright.sources import media_sample, tasks
from shardwright.sources.base import Description, Source
from shardwright.sources.python.spool import Spool
from shardwright.sources.python.widening import MisfitError, Tally
from shardwright.sources.survey import Survey

_Placed = list[tuple[int, int, Any]]
_SAMPLE_TASKS, _SAMPLE_ROWS, _SAMPLE_BYTES = 8, 128, 1 << 20


class MappedPage(NamedTuple):
    number: int
    tasks: str
    """Where its page of mapped tasks is stashed."""
    found: Mapped
    """With only its first task that has outputs."""
    counts: Counter[str]
    rejected: list[str]


def draft_inputs(job: Job, selection: Selection, pages: list[Described]) -> tuple[Plan, _Placed]:
    """What is published describes outputs, so it has no say here."""
    base = selection.base
    if not any(page.survey.rows for page in pages):
        return infer_schema.draft_plan(job, selection, pages)
    alone = selection._replace(base=Base(base.output))
    reading, columns = job.before_map, {name for page in pages for name in page.survey.columns}
    specs = {name: spec for name, spec in reading.declared.features.items() if name in columns}
    for survey, name in ((page.survey, name) for page in pages for name in page.survey.variants):
        # Paths and bytes that are declared to stay so are not taken for media.
        dtype = getattr(survey.feature(name), "dtype", None)
        if dtype in ("string", "binary") and dtype in reading.declared.later_dtypes(name):
            specs[name] = specs.get(name, {}) | {"dtype": dtype}
    declared = dataclasses.replace(reading.declared, features=specs)
    reading = dataclasses.replace(reading, declared=declared)
    plan, placed = infer_schema.draft_plan(reading, alone, pages, allow_conflicts=True)
    # Only the outputs' nulls matter.
    survey = dataclasses.replace(plan.survey, unsure=set())
    has_boxes = type(job.source(plan.format)).complete is not Source.complete
    if has_boxes and (job.options.resize or job.options.rotate):
        raise UsageError(
            "--resize and --rotate would move the images after your function, without their "
            "boxes.\nDo that in the function, or convert with them first and map that data set."
        )
    return dataclasses.replace(plan, base=base, survey=survey, conflicts=[]), placed


def settle_inputs(job: Job, draft: Plan, pages: list[Discovered]) -> tuple[Plan, _Placed]:
    task_pages, found, _ = infer_schema.merge_discovered(pages)
    plan = dataclasses.replace(
        draft, task_pages=task_pages, earlier_jobs=receipts.earlier_runs(job)
    )
    if plan.rows:
        features = media_features.settled(job.before_map, draft.schema.features | found)
        features = media_features.completed(job.source(plan.format).settle(features))
        plan = dataclasses.replace(plan, schema=Schema(features))
        if job.map_batches and job.splits_by_place:
            extents = describe_units.read_extents(plan.extents)
            plan = dataclasses.replace(plan, dealing=changes.dealing_of(job, plan, extents))
        job.watcher.begin("Mapping", plan.rows)
    return plan, [(number, 0, number) for number in task_pages]


def tasks_of(job: Job, plan: Plan, page: int) -> Iterator[tuple[int, int, Any]]:
    own = unstash(plan.task_pages[page]).tasks
    return ((page, index, task) for index, task in enumerate(own or [None]))


def add_up_mapped(job: Job, plan: Plan, number: int, mapped: list[Mapped]) -> MappedPage:
    found, counts = _merged(job, mapped), Counter[str]()
    own = [task for one in mapped for task in one.tasks]
    for task in own:
        receipt = task.receipt
        counts.update(read=receipt.read, rejected=receipt.rejected, added=receipt.added)
        counts.update(nbytes=task.nbytes)
    names = (task.receipt.attachments.get("rejected") for task in own)
    page = job.stash(unstash(plan.task_pages[number])._replace(tasks=own))
    return MappedPage(number, page, found, counts, [storage.join(job.parts, n) for n in names if n])


def _merged(job: Job, mapped: list[Mapped]) -> Mapped:
    both = Mapped([], Tally(), {}, set(), {}, set())
    for one in (one for one in mapped if one.tasks and one.tasks[0].rows):
        try:
            both.tally.add(one.tally, job.declared)
        except MisfitError as error:
            unit, start, _ = one.tasks[0].pieces[0]
            raise SchemaError(
                f"what your function made of {unit.name} from row {start:,} on cannot be stored; "
                f"nothing was published.\n  {error.name}: {error}\n{error.remedy}",
                {"file": unit.name, "row": start, "feature": error.name},
            ) from None
        both.tasks = both.tasks or one.tasks[:1]
        both.names |= one.names
        both.changed |= one.changed
        both.splits |= one.splits
        both.depths |= one.depths
    for name, dtype in sorted(both.depths):
        if dtype == "uint8" and (name, "uint16") in both.depths:
            raise SchemaError(
                f"your function gave {name} as uint16 for some records and left others as uint8, "
                "which would be multiplied by 257; nothing was published.\n"
                'Give them all one dtype, as with `.astype("uint16")`.',
                {"feature": name},
            )
    return both


def draft_outputs(
    job: Job, inputs: Plan, pages: list[MappedPage], allow_conflicts: bool = False
) -> tuple[Plan, _Placed]:
    """The plan as far as the outputs' types tell it, and the numbers of its pages of tasks."""
    found = _merged(job, [page.found for page in pages])
    counts, rows = sum((page.counts for page in pages), Counter[str]()), found.tally.rows
    _refuse_counts(job, inputs, counts, rows, [path for page in pages for path in page.rejected])
    base, read = inputs.base, inputs.survey.columns
    gone = [name for name in read if name not in found.names]
    job = dataclasses.replace(job, declared=job.declared.after_reading(read, gone))
    plan = Plan(
        inputs.format,
        base,
        _survey(job, inputs, found, counts["nbytes"]),
        base.schema_to_keep or Schema({}),
        inputs.notes,
        inputs.extents,
        rows=rows,
        # A shuffled listing would leave the outputs of one file side by side.
        shuffles_rows=inputs.shuffles_rows or bool(job.options.shuffle and counts["added"]),
        task_pages={page.number: page.tasks for page in pages},
        inputs=inputs,
    )
    if rows:
        source, pieces = found.tasks[0].opened(job, plan, media_sample.ROWS)
        plan = infer_schema.sized(
            job.after_map, resolve_schema.with_features(job, plan), source, pieces
        )
        if gone:
            note = f"Your function left out {count(len(gone), 'column')}: {some(gone, 12)}."
            plan = dataclasses.replace(plan, notes=[*plan.notes, note])
    if not allow_conflicts:
        refuse_conflicts(plan.conflicts)
    if infer_schema.unsettled(plan):
        job.watcher.begin("Surveying", rows)
    return plan, [(number, 0, number) for number in plan.task_pages]


def _refuse_counts(
    job: Job, inputs: Plan, counts: Counter[str], rows: int, rejected: list[str]
) -> None:
    is_empty = not rows and not inputs.base.kept_spans
    if counts["rejected"] > job.options.budget(counts["read"]) or (is_empty and rejected):
        staging.clear_dead_runs(job)
        raise rejections.too_many(job, rejected, counts["rejected"], counts["read"], True)
    if is_empty:
        raise SourceError(
            f"your function gave no record for any of {count(counts['read'], 'input')}; nothing "
            "was published.\nCheck that it returns the record: None drops it."
        )
    if job.options.stratify and counts["added"] and not job.options.split_by:
        raise UsageError(
            "--stratify deals records one by one, so it would put those that your function made "
            "of one input in different splits.\nLeave it out: --split alone keeps them together."
        )


def _survey(job: Job, inputs: Plan, found: Mapped, nbytes: int) -> Survey:
    features: dict[str, Any] = dict.fromkeys(found.names, "the job leaves it out")
    features |= found.tally.features
    changed = {name: _anew(features[name]) for name in found.changed if name in features}
    if published := inputs.base.schema_to_keep:
        values = Spool(tally=Tally(changed))
        published_types.adopt(values, published.features, job.declared)
        features = {
            n: f for n, f in features.items() if n not in changed or n in values.tally.features
        }
        changed = values.tally.features
    before = inputs.survey
    types = (before.types.get(name) for name in features if name not in changed)
    # A nesting has no place for a new feature, nor for the mask of a null.
    nesting = job.declared.nesting
    fits = set(names_in(nesting)) == found.names.keys() and not found.tally.unsure
    description = Description(
        features | changed,
        found.tally.rows,
        nbytes,
        unsure=frozenset(found.tally.unsure),
        arrow=pa.schema(one for one in types if one is not None),
        splits=tuple(name for name in before.splits if name in found.splits),
        record=before.record,
        structure=before.structure or (nesting if fits else None),
    )
    return Survey.of([("what your function gave", description)], job.declared)


def _anew(feature: Feature | str) -> Feature | str:
    """Without what was discovered of the inputs."""
    if isinstance(feature, Label):
        return Label(shape=feature.shape)
    return feature.unseen() if isinstance(feature, Media) else feature


def tasks_to_see(job: Job, plan: Plan, page: int) -> Iterator[tuple[int, int, Any]]:
    own = unstash(plan.task_pages[page]).tasks if infer_schema.unsettled(plan) else []
    work = [task for task in own if task.rows] or [None]
    return ((page, i, ({page: plan.task_pages[page]}, task)) for i, task in enumerate(work))


def discover(job: Job, plan: Plan, work: tuple[dict[int, str], MappedTask | None]) -> Discovered:
    page, task = work
    found = infer_schema.discover_in(job, plan, *task.opened(job, plan)) if task else {}
    return Discovered(page, found)


def settle_outputs(job: Job, draft: Plan, pages: list[Discovered]) -> tuple[Plan, _Placed]:
    task_pages, found, _ = infer_schema.merge_discovered(pages)
    for name, label in found.items():
        before = draft.of_source.schema.features.get(label.source or name)
        is_new = name in draft.schema.features and draft.schema.features[name].is_unsettled
        if is_new and isinstance(label, Label) and isinstance(before, Label):
            found[name] = label.but(names=_in_old_places(label.class_names, before.class_names))
    return infer_schema.settle_plan(job.after_map, draft, [Discovered(task_pages, found)])


def _in_old_places(names: tuple[str, ...], old: tuple[str, ...]) -> tuple[str, ...]:
    """New names take the ids of those that are gone, so that the others keep theirs."""
    kept = set(names).intersection(old)
    new = (name for name in names if name not in kept)
    placed = [name if name in kept else next(new, None) for name in old]
    return (*(name for name in placed if name is not None), *new)


def try_on_sample(job: Job, inputs: Plan) -> Plan:
    """The plan that the first rows of a few tasks suggest."""
    number = min(inputs.task_pages)
    own = unstash(inputs.task_pages[number]).tasks
    row_bytes = max(1, inputs.value_bytes // inputs.survey.rows)
    rows = min(_SAMPLE_ROWS, _SAMPLE_BYTES // row_bytes + 1)
    sample = [tasks.first_of(task, rows) for task in own[:: -(-len(own) // _SAMPLE_TASKS)]]
    page = add_up_mapped(job, inputs, number, [map_task(job, inputs, task) for task in sample])
    tried = page.counts["read"]
    if not page.found.tasks and not page.rejected:
        note = f"Your function gave no record for the {count(tried, 'row')} that it was tried on."
        return dataclasses.replace(inputs, schema=Schema({}), rows=0, notes=[*inputs.notes, note])
    draft, _ = draft_outputs(job, inputs, [page], allow_conflicts=True)
    found = [discover(job, draft, work) for *_, work in tasks_to_see(job, draft, number)]
    note = (
        f"Your function was tried on {tried:,} of {count(inputs.rows, 'row')}. The others may "
        "widen the schema, and the numbers are estimates."
    )
    draft = dataclasses.replace(
        draft,
        rows=draft.rows * inputs.rows // tried,
        notes=[*draft.notes, note] if tried < inputs.rows else draft.notes,
    )
    return settle_outputs(job, draft, found)[0]
