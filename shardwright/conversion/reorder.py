"""The passes over spilled rows: stratifying, dividing large buckets, shuffling and grouping."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.conversion import infer_schema, receipts
from shardwright.conversion.job import Run
from shardwright.conversion.receipts import Receipt
from shardwright.conversion.recipe import ORDER, SPLIT, STRATUM, Recipe, read_recipe
from shardwright.conversion.state import State, into_buckets
from shardwright.conversion.task_output import Destination, TaskOutput, format_inputs
from shardwright.errors import SchemaError
from shardwright.records import grouping, keys, spills, splitting
from shardwright.records.encoder import MAX_RECORD_BYTES
from shardwright.records.parts import RecordTooLargeError
from shardwright.records.spills import KEY, SPILL_BYTES, Block
from shardwright.records.taking import take_rows
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.sources import tasks

REFINING_PASSES = 2
"""With the first pass and a fan-out of 64, enough for 16 TB. Past that the fan-out grows."""


class Item(NamedTuple):
    recipe: str
    blocks: list[Block]
    destination: Destination
    earlier: list[str]
    quotas: list[list[int]] | None = None


def first_fan_out(run: Run, state: State) -> int:
    """How many ways rows are scattered when they leave the source; 0 if they keep their order."""
    assert state.recipe is not None
    if not read_recipe(state.recipe).reorders:
        return 0
    survey, encoded = state.survey, infer_schema.estimated_bytes(run, state)
    in_memory = max(1, survey.nbytes * infer_schema.rows_to_read(run, state) // survey.rows)
    # A bucket becomes a part, so it is sized as a task is.
    part_bytes = tasks.task_bytes(encoded, run.options.shard_bytes)
    state.bucket_bytes = min(SPILL_BYTES, max(1 << 20, part_bytes * in_memory // encoded))
    return spills.fan_out(in_memory, state.bucket_bytes, 1 + REFINING_PASSES)


def no_strata(recipe: Recipe) -> Array:
    """A zero for null and for each label; empty if the run does not stratify."""
    label = recipe.helpers.get(STRATUM)
    return np.zeros(0 if label is None else len(getattr(label, "names", ())) + 1, np.int64)


def strata_of(labels: pa.Array) -> Array:
    return (arrays.numbers_of(labels) + 1) * arrays.validity(labels)


def stratifying_items(run: Run, state: State) -> Iterator[Item]:
    strata, state.strata, state.buckets = state.strata, [], []
    if not state.recipe:
        return
    run.watcher.begin("Stratifying", state.read - state.rejected)
    rng = np.random.default_rng(keys.hash_text("", run.options.seed, "strata"))
    counts = [np.array(task_counts) for _, task_counts in strata]
    remaining = splitting.quotas(np.sum(counts, axis=0), run.options.shares, rng)
    ways, earlier = first_fan_out(run, state), receipts.earlier_runs(run)
    for (blocks, _), task_counts in zip(strata, counts, strict=True):
        quotas = splitting.deal(remaining, task_counts, rng).tolist()
        yield Item(
            state.recipe, blocks, Destination(ways, _encoded(state, blocks)), earlier, quotas
        )


def stratify(run: Run, item: Item) -> Receipt:
    def work(rows: Iterator[pa.RecordBatch], recipe: Recipe, output: TaskOutput) -> None:
        remaining = np.array(item.quotas)
        rng = np.random.default_rng(keys.hash_text(str(item.quotas), run.options.seed, "strata"))
        for batch in rows:
            splits = splitting.by_quota(strata_of(batch[STRATUM]), remaining, rng).astype(np.int8)
            index = batch.schema.get_field_index(SPLIT)
            output.add_many(batch.set_column(index, SPLIT, arrays.from_numbers(splits)))

    return _over_blocks(run, item, "stratify", work)


def refining_items(run: Run, state: State, passes_left: int) -> list[Item]:
    """Divides the buckets that are too large to sort in memory, by their true sizes."""
    items, state.refining = [], []
    earlier = receipts.earlier_runs(run)
    for number, blocks in enumerate(state.buckets):
        if state.recipe and _size(blocks) > SPILL_BYTES * 3 // 2:
            destination = Destination(
                spills.fan_out(_size(blocks), state.bucket_bytes, passes_left)
            )
            ends = itertools.accumulate(block.size for block in blocks)
            for _, run_of in itertools.groupby(
                zip(blocks, ends, strict=True), lambda pair: pair[1] // SPILL_BYTES
            ):
                items.append(
                    Item(state.recipe, [block for block, _ in run_of], destination, earlier)
                )
                state.refining.append(number)
    if items:
        run.watcher.begin("Dividing", sum(block.rows for item in items for block in item.blocks))
    return items


def refine(run: Run, item: Item) -> Receipt:
    def work(rows: Iterator[pa.RecordBatch], recipe: Recipe, output: TaskOutput) -> None:
        for batch in rows:
            output.add(batch)

    return _over_blocks(run, item, "refine", work)


def after_refining(run: Run, state: State, results: list[Receipt]) -> None:
    divided: dict[int, list[Receipt]] = {}
    for number, receipt in zip(state.refining, results, strict=True):
        divided.setdefault(number, []).append(receipt)
    state.buckets = [
        bucket
        for number, blocks in enumerate(state.buckets)
        for bucket in (into_buckets(divided[number]) if number in divided else [blocks])
    ]


def ordering_items(run: Run, state: State) -> list[Item]:
    buckets, state.buckets = state.buckets, []
    if not state.recipe or not buckets:
        return []
    run.watcher.begin("Grouping" if run.group_by else "Shuffling", state.read - state.rejected)
    earlier = receipts.earlier_runs(run)
    return [
        Item(state.recipe, blocks, Destination(0, _encoded(state, blocks)), earlier)
        for blocks in buckets
    ]


def order(run: Run, item: Item) -> Receipt:
    def work(batches: Iterator[pa.RecordBatch], recipe: Recipe, output: TaskOutput) -> None:
        schema = recipe.dataset_schema
        if schema.group_by and _size(item.blocks) > 3 * MAX_RECORD_BYTES:
            raise _huge_group(next(batches), recipe)
        rows = pa.concat_batches(list(batches))
        if schema.group_by:
            events, rows = (
                rows,
                grouping.group(rows, schema, [SPLIT, KEY], recipe.helpers_for(ORDER)),
            )
            output.attach("keys", _as_stream(rows.select(schema.group_by)))
        if recipe.shuffle:
            rows = take_rows(rows, np.argsort(arrays.numbers_of(rows[KEY]), kind="stable"))
        try:
            output.add_many(rows)
        except RecordTooLargeError:
            # Single rows were measured before they were spilled.
            raise _huge_group(events, recipe) from None

    return _over_blocks(run, item, "order", work)


def _over_blocks(run: Run, item: Item, kind: str, work: Callable[..., None]) -> Receipt:
    recipe = read_recipe(item.recipe)

    def attempt() -> Receipt:
        with TaskOutput(run, recipe, item.destination) as output:
            work(spills.read_blocks(run.parts, item.blocks, recipe.row_schema), recipe, output)
            return output.finish()

    contents = [(block.size, block.checksum) for block in item.blocks]
    inputs = [kind, contents, item.quotas, format_inputs(run, recipe, item.destination)]
    receipt = receipts.once(run, item.earlier, inputs, attempt)
    run.watcher.advance(sum(block.rows for block in item.blocks))
    return receipt


def _size(blocks: list[Block]) -> int:
    return sum(block.size for block in blocks)


def _encoded(state: State, blocks: list[Block]) -> int:
    rows = sum(block.rows for block in blocks)
    return rows * (state.survey.nbytes // state.survey.rows + state.row_overhead)


def _as_stream(batch: pa.RecordBatch) -> Any:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write(batch)
    return sink.getvalue()


def _huge_group(rows: pa.RecordBatch, recipe: Recipe) -> SchemaError:
    _, firsts, counts = np.unique(
        arrays.numbers_of(rows[KEY]), return_index=True, return_counts=True
    )
    key = grouping.show_key(rows, recipe.dataset_schema, int(firsts[counts.argmax()]))
    return SchemaError(
        f"the rows of {key} would make one record of more than {MAX_RECORD_BYTES:,} bytes, "
        "which is "
        "the limit; nothing was published.\nAdd a column such as the day to --group-by."
    )
