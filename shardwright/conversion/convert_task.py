"""The pass over the source: read, check against the schema, route, and write or spill."""

import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.conversion import infer_schema, receipts, rejections, reorder, staging
from shardwright.conversion.increments import carry_records, changes, requests, stable_splits
from shardwright.conversion.increments.source_lists import digest, is_sampled_whole
from shardwright.conversion.infer_schema import Handover
from shardwright.conversion.job import Run
from shardwright.conversion.receipts import Receipt
from shardwright.conversion.recipe import SPLIT, STRATUM, Recipe, read_recipe, source_for
from shardwright.conversion.routing import Router
from shardwright.conversion.state import State
from shardwright.conversion.task_output import Destination, TaskOutput, format_inputs
from shardwright.errors import SchemaError
from shardwright.records.columns import shred
from shardwright.records.encoder import MAX_RECORD_BYTES, Encoder
from shardwright.records.parts import too_large
from shardwright.schemas import arrays, drift
from shardwright.schemas.checks import Problem, check
from shardwright.schemas.features import Feature
from shardwright.schemas.schema import Schema
from shardwright.sources.base import Batch, Piece
from shardwright.sources.batches import refuse_changed
from shardwright.sources.images.batches import as_prepared, read_prepared
from shardwright.sources.tasks import Task
from shardwright.storage import File

_PATIENCE = 10_000
"""Rejections past the whole run's budget after which one task stops the run."""
_WORST_GROWTH = 80
"""A bit in Arrow is at most ten bytes on the wire."""


class Item(NamedTuple):
    recipe: str
    task: Task
    destination: Destination
    earlier: list[str]
    total_rows: int
    dealt_as: dict[str, str]


def after_discovering(run: Run, state: State, results: list[dict[str, Feature]]) -> Handover:
    with changes.telling_loss(state.overwrite_loss):
        state, tasks = infer_schema.after_discovering(run, state, results)
        recipe = _in_line_with_published(run, state)
    if recipe is None:
        return state, []
    path = state.recipe = run.stash(recipe.to_bytes())
    # Made here too, so that a wrong range stops the run before any work.
    Router(recipe, run.options, {})
    rows, earlier = infer_schema.rows_to_read(run, state), receipts.earlier_runs(run)
    run.watcher.begin("Converting", rows)
    ways = 1 if recipe.split_rule == "strata" else reorder.first_fan_out(run, state)
    converting = (
        Item(path, task, Destination(ways, task.nbytes), earlier, rows, state.dealing.of(task))
        for task in tasks
    )
    return state, itertools.chain(
        carry_records.items(run.output, state.carried, path, ways), converting
    )


def _in_line_with_published(run: Run, state: State) -> Recipe | None:
    """The recipe, made to give records the splits that they had. None if no rows are new."""
    manifest = state.manifest
    if manifest and state.adds and not state.draft:
        requests.refuse_unapplied(manifest, run.options.columns, run.declared)
    if manifest and state.adds and state.draft:
        named = {*run.declared.features, *(run.options.columns or ())}
        state.notes += drift.column_changes(manifest.dataset_schema, state.draft.features, named)
    if state.recipe is None:
        if state.carried:
            raise SchemaError(
                f"{state.carried[0].span.name} must be made again, and the records of "
                f"{state.carried[0].path}, which is gone, can be carried over only beside new "
                "rows; nothing was published.\nRun again when there are some, or restore that file."
            )
        return None
    recipe = read_recipe(state.recipe)
    if carried := [split for one in state.carried for split in one.records or ()]:
        recipe = recipe.model_copy(update={"splits": [*dict.fromkeys(recipe.splits + carried)]})
    earlier = manifest if manifest and stable_splits.splits_alike(manifest, run.options) else None
    if recipe.splits_by_place and (earlier or len(run.sources) > 1):
        sources = run.with_all_sources().sources
        published = stable_splits.history(run.output, earlier)
        extents = infer_schema.read_extents(state)
        state.dealing = stable_splits.deal(
            extents, sources, published, state.kept_spans, state.carried
        )
    before = stable_splits.published_types(earlier) | state.key_types if earlier else {}
    types = stable_splits.key_types(recipe, before, run.options.float32)
    return stable_splits.with_key_types(recipe, types)


def convert(run: Run, item: Item | carry_records.Item) -> Receipt:
    if isinstance(item, carry_records.Item):
        return carry_records.carry(run, item)
    recipe, pieces = read_recipe(item.recipe), item.task.pieces
    inputs = [pieces, run.declared.features, run.options.source_settings, item.dealt_as]
    inputs += format_inputs(run, recipe, item.destination)
    receipt = receipts.once(run, item.earlier, inputs, lambda: _convert(run, recipe, item))
    if receipt.reused:
        run.watcher.advance(receipt.read)
    return receipt


def _convert(run: Run, recipe: Recipe, item: Item) -> Receipt:
    source, pieces = source_for(run, recipe.format), item.task.pieces
    features = recipe.dataset_schema.features | recipe.helpers
    router = Router(recipe, run.options, item.dealt_as)
    read = rejected = 0
    repairs, strata = Counter[str](), reorder.no_strata(recipe)
    with TaskOutput(run, recipe, item.destination) as output:
        for batch in read_prepared(source, pieces, features):
            rows, problems = _checked_rows(batch, recipe, router)
            good = np.ones(len(rows), bool)
            good[[problem.row for problem in problems]] = False
            if not recipe.reorders and (problems or len(recipe.splits) > 1):
                _report_splits(batch, np.where(good, arrays.numbers_of(rows[SPLIT]), -1), output)
            rows = rows.filter(arrays.from_numbers(good)) if problems else rows
            output.add(rows)
            output.attach_lines("rejected", rejections.as_lines(batch, problems))
            repairs.update(_report_repairs(batch, good, output))
            if run.options.incremental:
                _report_digests({file for _, file in batch.referenced}, output)
            _report_referenced(batch, output)
            if len(strata):
                strata += np.bincount(reorder.strata_of(rows[STRATUM]), minlength=len(strata))
            read, rejected = read + len(good), rejected + len(good) - len(rows)
            run.watcher.advance(len(good))
            if rejected > run.options.budget(item.total_rows) + _PATIENCE and read < item.task.rows:
                listed = [output.finish().attachments["rejected"]]
                raise rejections.too_many(run, listed, rejected, item.total_rows, complete=False)
        _report_digests(_to_digest(run, recipe, pieces), output)
        refuse_changed({file for piece in pieces for file in piece.unit.files})
        return output.finish(read=read, rejected=rejected, repairs=repairs, strata=strata.tolist())


def _checked_rows(
    batch: Batch, recipe: Recipe, router: Router
) -> tuple[pa.RecordBatch, list[Problem]]:
    """The routed rows, and the problems of the bad ones, by row, the earliest found first."""
    features = recipe.dataset_schema.features
    checked, misfits = check(batch.columns, as_prepared(features) | recipe.helpers)
    rows, unrouted = router.route(checked, batch)
    unread = {problem.row for problem in batch.problems}
    # Measuring rows of a wrongly huge shape would take gigabytes.
    all_bad = len({one.row for one in misfits}) == len(checked)
    oversized = [] if all_bad else _oversized(checked, features)
    later = [one for one in misfits + unrouted + oversized if one.row not in unread]
    named: dict[tuple[int, str], Problem] = {}
    for problem in batch.problems + later:
        if helper := recipe.helpers.get(problem.feature):
            problem = problem._replace(feature=helper.source or "")
        elif problem.feature in recipe.dataset_schema.group_by and problem.reason.startswith(
            "is null"
        ):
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


def _report_repairs(batch: Batch, good: arrays.Mask, output: TaskOutput) -> list[str]:
    kept = [repair for repair in batch.repairs if good[repair.row]]
    origins = batch.origins_of(repair.row for repair in kept)
    lines = [
        {"file": file, "row": row, "feature": repair.feature, "repair": repair.kind}
        for (file, row), repair in zip(origins, kept, strict=True)
    ]
    output.attach_lines("repaired", lines)
    return [repair.kind for repair in kept]


def _report_splits(batch: Batch, splits: arrays.Array, output: TaskOutput) -> None:
    """For each unit: how many rows were rejected, and how many went to each split."""
    names, _, sizes = zip(*batch.origins, strict=True)
    width = int(splits.max(initial=0)) + 2
    cells = np.repeat(np.arange(len(names)) * width + 1, sizes) + splits
    counts = np.bincount(cells, minlength=len(names) * width).reshape(-1, width)
    output.attach_lines("splits", [[names, counts.tolist()]])


def _to_digest(run: Run, recipe: Recipe, pieces: list[Piece]) -> set[File]:
    """The files of which a later run will ask whether their content has changed."""
    begun = [piece for piece in pieces if piece.start == 0]
    if run.options.incremental:
        # A unit's fingerprint covers all of its first file, if that is small.
        units = (piece.unit.files for piece in begun)
        return {file for files in units for file in files[is_sampled_whole(files[0]) :]}
    may_shift = recipe.splits_by_place and recipe.format != "python" and not run.options.limit
    return {file for piece in begun if may_shift and piece.stop > 1 for file in piece.unit.files}


def _report_digests(files: set[File], output: TaskOutput) -> None:
    """Taken while the files are in the page cache. In a bucket, the version is proof enough."""
    local = (file for file in sorted(files) if file.size and not storage.is_remote(file.path))
    output.attach_lines("digests", [[file.path, digest(file)] for file in local])


def _report_referenced(batch: Batch, output: TaskOutput) -> None:
    refuse_changed(file for _, file in batch.referenced)
    origins = batch.origins_of(row for row, _ in batch.referenced)
    lines = [[unit, file] for (unit, _), (_, file) in zip(origins, batch.referenced, strict=True)]
    output.attach_lines("referenced", lines)


def after_converting(run: Run, state: State, results: list[Receipt]) -> None:
    state.collect(results)
    state.read = sum(receipt.read for receipt in results)
    state.rejected = sum(receipt.rejected for receipt in results)
    for receipt in results:
        state.repairs.update(receipt.repairs)
    state.strata = [(receipt.blocks, receipt.strata) for receipt in results if receipt.strata]
    over = state.rejected > run.options.budget(state.read)
    if over or (results and state.rejected == state.read and not state.kept_spans):
        # Whatever could be reused from dead runs is in this one's staging now.
        staging.clear_dead_runs(run)
        listed = state.attachments["rejected"]
        raise rejections.too_many(run, listed, state.rejected, state.read, complete=True)
