"""From what the files say of themselves to the schema and the tasks."""

import contextlib
import dataclasses
import json
from collections.abc import Iterable, Iterator
from typing import Any

from shardwright import storage
from shardwright.conversion import image_features, label_ids, resolve_schema
from shardwright.conversion.job import Run
from shardwright.conversion.recipe import source_for
from shardwright.conversion.state import State
from shardwright.errors import OutputError, SourceError, count, some
from shardwright.schemas.features import Feature
from shardwright.schemas.layout import leaves
from shardwright.schemas.schema import Schema
from shardwright.sources import discovery, listing, tasks
from shardwright.sources.detection.base import Detection
from shardwright.sources.survey import Survey
from shardwright.sources.tasks import Extent, Task

Handover = tuple[Any, Iterable[Any]]

_MOST_REMARKS = 12
_FRAME_BYTES = 19
_ENTRY_BYTES = 9
"""Tags and lengths around one key's values."""
_PICTURE_BYTES = 1 << 10
"""The least that a picture costs, however small."""
_FILE_BYTES = 16 << 10


def merge_surveys(run: Run, state: State, results: list[tuple[str, Survey]]) -> None:
    for extents, survey in results:
        state.extents.append(extents)
        state.survey.merge(survey)
    remarks = list(state.survey.remarks)
    state.notes += remarks[:_MOST_REMARKS]
    if untold := remarks[_MOST_REMARKS:]:
        state.notes.append(f"And {count(len(untold), 'more remark')} on the source's files.")
    if state.survey.rows:
        state.draft = resolve_schema.draft(run, state.survey, published_schema(state))
        _find_pictures(run, state, state.draft)
        layout = leaves(Schema(state.draft.features))
        state.row_overhead = _FRAME_BYTES + sum(len(leaf.key) + _ENTRY_BYTES for leaf in layout)
    elif not state.kept_spans:
        files = sum(1 for _ in read_extents(state))
        raise no_records(run, f"its {count(files, 'file')} in {state.format} format hold no rows")


def _find_pictures(run: Run, state: State, draft: resolve_schema.Draft) -> None:
    source, sample = source_for(run, state.format), image_features.sample_of(read_extents(state))
    draft.features, notes = image_features.with_pictures(
        run, source, sample, draft.features, published_schema(state)
    )
    state.notes += notes
    survey = state.survey
    draft.has_boxes, draft.source_bytes = isinstance(source, Detection), survey.nbytes
    if weight := image_features.weight_of(source, sample, draft.features):
        draft.picture_work = round(max(weight.outside, weight.stored - weight.inside))
        # The sample tells how pictures grow better than how large they are.
        inside = survey.rows * weight.inside
        inside = survey.nbytes if inside > survey.nbytes / 2 else inside
        stored = inside / weight.inside if inside and not weight.outside else survey.rows
        survey.nbytes += round(stored * weight.stored - inside)


def after_describing(run: Run, state: State, results: list[tuple[str, Survey]]) -> Handover:
    merge_surveys(run, state, results)
    if state.draft:
        state.draft.refuse_conflicts()
    return state, discovery_items(run, state)


def discovery_items(run: Run, state: State) -> Iterable[tuple[str, str, Task]]:
    if not state.draft or not (unsettled := state.draft.unsettled(state.survey)):
        return []
    run.watcher.begin("Surveying", rows_to_read(run, state))
    specs = run.stash(json.dumps({name: one.to_spec() for name, one in unsettled.items()}).encode())
    planned = list(plan_tasks(run, state))
    # Kept for the conversion, since planning takes a while where there are very many files.
    state.draft.tasks = run.stash(json.dumps([(t.packed.hex(), *t[1:]) for t in planned]).encode())
    return ((state.format, specs, task) for task in planned)


def discover(run: Run, item: tuple[str, str, Task]) -> dict[str, Feature]:
    format, specs, task = item
    features = {n: Feature.from_spec(s) for n, s in json.loads(storage.read_bytes(specs)).items()}
    return discovery.discover(source_for(run, format), task.pieces, features, run.watcher.advance)


def after_discovering(run: Run, state: State, results: list[dict[str, Feature]]) -> Handover:
    if not state.draft:
        return state, []
    state.draft.settle(results)
    schema = resolve_schema.schema_of(run, state.draft, state.survey, published_schema(state))
    schema = schema if state.adds else _with_old_ids(run, state, schema)
    state.notes += image_features.notes_on(schema.features, run)
    recipe = resolve_schema.recipe_of(
        run, state.format, schema, state.draft, state.survey, state.shuffle_rows
    )
    state.recipe = run.stash(recipe.to_bytes())
    return state, plan_tasks(run, state)


def _with_old_ids(run: Run, state: State, schema: Schema) -> Schema:
    old: dict[str, Feature] = {}
    # A data set may be overwritten because its manifest is damaged.
    with contextlib.suppress(OutputError, ValueError):
        old = state.manifest.dataset_schema.features if state.manifest else {}
    features, notes = label_ids.with_old_ids(schema.features, old, run.declared.features)
    state.notes += notes
    return dataclasses.replace(schema, features=features)


def published_schema(state: State) -> Schema | None:
    """The schema that this run must keep to, if it adds to a data set."""
    manifest = state.manifest if state.adds else None
    return manifest.dataset_schema if manifest else None


def read_extents(state: State) -> Iterator[Extent]:
    for path in state.extents:
        for unit, *sizes in json.loads(storage.read_bytes(path)):
            yield Extent(listing.unit_from(unit), *sizes)


def rows_to_read(run: Run, state: State) -> int:
    return min(state.survey.rows, run.options.limit or state.survey.rows)


def estimated_bytes(run: Run, state: State) -> int:
    survey = state.survey
    return (
        rows_to_read(run, state) * (survey.nbytes + survey.rows * state.row_overhead) // survey.rows
    )


def plan_tasks(run: Run, state: State) -> Iterator[Task]:
    assert state.draft is not None
    if state.draft.tasks:
        kept = json.loads(storage.read_bytes(state.draft.tasks))
        return (Task(bytes.fromhex(packed), *sizes) for packed, *sizes in kept)
    work, stored = state.draft.picture_work, estimated_bytes(run, state)
    extents, limit, shard_bytes = read_extents(state), run.options.limit, run.options.shard_bytes
    if work is None:
        size = tasks.task_bytes(stored, shard_bytes)
        return tasks.plan_tasks(extents, size, state.row_overhead, limit, False)
    row_bytes = state.row_overhead + work + _PICTURE_BYTES
    load = rows_to_read(run, state) * (state.draft.source_bytes // state.survey.rows + row_bytes)
    files, shrinks = min(state.survey.units, rows_to_read(run, state)), load > 3 * stored
    # Parts of shrunken pictures are joined in any case, so they may as well be many and even.
    size = tasks.task_bytes(load + _FILE_BYTES * files, shard_bytes) // (4 if shrinks else 1)
    planned = tasks.plan_tasks(extents, size, row_bytes, limit, True)
    return (task._replace(nbytes=task.nbytes * stored // load) for task in planned)


def no_records(run: Run, why: str) -> SourceError:
    return SourceError(
        f"the source {some(run.sources)} has no records: {why}; nothing was published.\n"
        "Check the path, and the --format."
    )
