"""The passes over spilled rows: stratifying, dividing large buckets, shuffling and grouping."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.conversion import receipts, witness_files
from shardwright.conversion.job import Job, unstash
from shardwright.conversion.plan import ORDER, SPLIT, STRATUM, Plan
from shardwright.conversion.receipts import Receipt
from shardwright.conversion.task_output import Destination, TaskOutput, format_inputs
from shardwright.conversion.totals import Totals
from shardwright.dataset.witnesses import Witness
from shardwright.errors import SchemaError
from shardwright.records import grouping, keys, spills, splitting
from shardwright.records.encoder import MAX_RECORD_BYTES
from shardwright.records.parts import RecordTooLargeError
from shardwright.records.spills import KEY, SPILL_BYTES, SpillBlock
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.sources import tasks

REFINING_PASSES = 2
"""With the first pass and a fan-out of 64, enough for 16 TB. Past that the fan-out grows."""
_BUCKETS_A_PAGE = 512
_KEYS = 1 << 62
"""A bucket is a range of these, and goes by the start of that range."""
_Blocks = Iterator[tuple[pa.RecordBatch, list[Witness]]]


class Bucket(NamedTuple):
    """Some or all of the blocks of one range of keys."""

    start: int
    width: int
    blocks: list[SpillBlock]

    def divided(self, ways: int, blocks: Iterable[SpillBlock]) -> list["Bucket"]:
        by_way: defaultdict[int, list[SpillBlock]] = defaultdict(list)
        for block in blocks:
            by_way[block.bucket].append(block)
        width = self.width // ways
        return [Bucket(self.start + way * width, width, own) for way, own in by_way.items()]


class Division(NamedTuple):
    bucket: Bucket
    ways: int
    """0 if it is small enough as it is."""
    position: int


def _sizes(job: Job, plan: Plan) -> tuple[int, int]:
    """The bytes in memory of all the rows, and of a bucket of them."""
    in_memory = max(1, plan.value_bytes * plan.rows // plan.survey.rows)
    # A bucket becomes a part, so it is sized as a task is.
    part_bytes = tasks.task_bytes(plan.estimated_bytes, job.options.shard_bytes)
    return in_memory, min(SPILL_BYTES, max(1 << 20, part_bytes * in_memory // plan.estimated_bytes))


def first_fan_out(job: Job, plan: Plan) -> int:
    """How many ways rows are scattered when they leave the source; 0 if they keep their order."""
    return spills.fan_out(*_sizes(job, plan), 1 + REFINING_PASSES) if plan.reorders else 0


def no_strata(plan: Plan) -> Array:
    """A zero for null and for each label; empty if the run does not stratify."""
    label = plan.helpers.get(STRATUM)
    return np.zeros(0 if label is None else len(getattr(label, "names", ())) + 1, np.int64)


def strata_of(labels: pa.Array) -> Array:
    return (arrays.numbers_of(labels) + 1) * arrays.validity(labels)


def deal_quotas(
    job: Job, totals: Totals, position: int
) -> Iterator[tuple[int, int, tuple[list[SpillBlock], list[list[int]]]]]:
    """How many rows of each label each task of a page gives to each split."""
    page, counted = totals.pages[position], [p.strata for p in totals.pages if p.strata is not None]
    if page.strata is None:
        return
    rng = np.random.default_rng(keys.hash_text("", job.options.seed, "strata"))
    remaining = splitting.quotas(np.sum(counted, axis=0), job.options.shares, rng)
    # Each page deals to those before it again, and the last takes what is left.
    for one in counted[:-1]:
        own = splitting.deal(remaining, one, rng)
        if one is page.strata:
            remaining, rng = own, np.random.default_rng([position, int(rng.integers(1 << 62))])
            break
    for index, receipt in enumerate(unstash(page.receipts)):
        if receipt.strata:
            quotas = splitting.deal(remaining, np.array(receipt.strata), rng).tolist()
            yield page.number, index, (receipt.blocks, quotas)


def stratify(job: Job, totals: Totals, dealt: tuple[list[SpillBlock], list[list[int]]]) -> Receipt:
    plan, (blocks, quotas) = totals.plan, dealt

    def work(rows: _Blocks, output: TaskOutput) -> None:
        remaining = np.array(quotas)
        rng = np.random.default_rng(keys.hash_text(str(quotas), job.options.seed, "strata"))
        for batch, witnesses in rows:
            splits = splitting.by_quota(strata_of(batch[STRATUM]), remaining, rng).astype(np.int8)
            index = batch.schema.get_field_index(SPLIT)
            output.add_many(batch.set_column(index, SPLIT, arrays.from_numbers(splits)), witnesses)
            job.watcher.advance(len(batch))

    return _over_blocks(job, plan, blocks, first_fan_out(job, plan), ["stratify", quotas], work)


def key_by_bucket(job: Job, totals: Totals, position: int) -> list[tuple[int, int, Bucket]]:
    page = totals.pages[position]
    blocks = (
        [block for one in unstash(page.receipts) for block in one.blocks] if page.spilled else []
    )
    buckets = (
        Bucket(0, _KEYS, []).divided(first_fan_out(job, totals.plan), blocks) if blocks else []
    )
    return [(bucket.start, position, bucket) for bucket in buckets]


def plan_division(
    job: Job, totals: Totals, start: int, pieces: list[Bucket], passes_left: int
) -> Iterator[tuple[int, int, Division]]:
    """Runs of a bucket that is too large to sort in memory, and how many ways to scatter them."""
    bucket = _whole(pieces)
    if (size := _size(bucket.blocks)) <= SPILL_BYTES * 3 // 2:
        yield start, 0, Division(bucket, 0, 0)
        return
    ways = spills.fan_out(size, _sizes(job, totals.plan)[1], passes_left)
    ends = itertools.accumulate(block.size for block in bucket.blocks)
    pairs = zip(bucket.blocks, ends, strict=True)
    for index, own in itertools.groupby(pairs, lambda pair: pair[1] // SPILL_BYTES):
        yield start, index, Division(bucket._replace(blocks=[b for b, _ in own]), ways, index)


def divide(job: Job, totals: Totals, run: Division) -> list[tuple[int, int, Bucket]]:
    bucket, ways, index = run

    def work(rows: _Blocks, output: TaskOutput) -> None:
        for batch, witnesses in rows:
            output.add(batch, witnesses)
            job.watcher.advance(0)

    if not ways:
        return [(bucket.start, index, bucket)]
    receipt = _over_blocks(job, totals.plan, bucket.blocks, ways, ["divide"], work)
    return [(one.start, index, one) for one in bucket.divided(ways, receipt.blocks)]


def order(
    job: Job, totals: Totals, start: int, pieces: list[Bucket]
) -> list[tuple[int, int, Receipt]]:
    """Groups or shuffles the rows of one bucket, and writes them."""
    plan, blocks = totals.plan, _whole(pieces).blocks

    def work(batches: _Blocks, output: TaskOutput) -> None:
        schema = plan.schema
        if schema.group_by and _size(blocks) > 3 * MAX_RECORD_BYTES:
            raise _huge_group(next(batches)[0], plan)
        rows, witnesses = _joined(batches)
        if schema.group_by:
            events = rows
            rows, steps, offsets = grouping.group(
                events, schema, [SPLIT, KEY], plan.helpers_for(ORDER)
            )
            witnesses = witness_files.grouped(witnesses, steps, offsets)
            output.attach("keys", _as_stream(rows.select(schema.group_by)))
        if plan.shuffles_rows:
            by_key = np.argsort(arrays.numbers_of(rows[KEY]), kind="stable")
            rows, witnesses = spills.reordered(rows, by_key), witness_files.taken(witnesses, by_key)
        try:
            output.add_many(rows, witnesses)
        except RecordTooLargeError:
            # Single rows were measured before they were spilled.
            raise _huge_group(events, plan) from None

    receipt = _over_blocks(job, plan, blocks, 0, ["order"], work)
    job.watcher.advance(sum(block.rows for block in blocks))
    in_memory, bucket_bytes = _sizes(job, plan)
    # Large row groups make far fewer tasks than buckets.
    pages = max(len(plan.task_pages), in_memory // bucket_bytes // _BUCKETS_A_PAGE)
    return [(start * pages // _KEYS, start, receipt)]


def _over_blocks(
    job: Job,
    plan: Plan,
    blocks: list[SpillBlock],
    ways: int,
    kind: list[Any],
    work: Callable[..., None],
) -> Receipt:
    row_bytes = plan.value_bytes // plan.survey.rows + plan.row_overhead
    destination = Destination(ways, sum(block.rows for block in blocks) * row_bytes)

    def attempt() -> Receipt:
        with TaskOutput(job, plan, destination) as output:
            witnesses = (witness_files.read(job.parts, block.witnesses) for block in blocks)
            rows = spills.read_blocks(job.parts, blocks, plan.row_schema)
            work(zip(rows, witnesses, strict=True), output)
            return output.finish()

    contents = [
        (one.size, one.checksum, one.witnesses and one.witnesses.checksum) for one in blocks
    ]
    inputs = [kind, contents, format_inputs(job, plan, destination)]
    return receipts.once(job, plan.earlier_jobs, inputs, attempt)


def _joined(blocks: _Blocks) -> tuple[pa.RecordBatch, list[Witness]]:
    batches, witnesses, rows = [], list[Witness](), 0
    for batch, own in blocks:
        batches.append(batch)
        witnesses += witness_files.within(own, 0, len(batch), rows)
        rows += len(batch)
    return pa.concat_batches(batches), witnesses


def _whole(pieces: list[Bucket]) -> Bucket:
    return pieces[0]._replace(blocks=[block for piece in pieces for block in piece.blocks])


def _size(blocks: list[SpillBlock]) -> int:
    return sum(block.size for block in blocks)


def _as_stream(batch: pa.RecordBatch) -> Any:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write(batch)
    return sink.getvalue()


def _huge_group(rows: pa.RecordBatch, plan: Plan) -> SchemaError:
    _, firsts, counts = np.unique(
        arrays.numbers_of(rows[KEY]), return_index=True, return_counts=True
    )
    key = grouping.show_key(rows, plan.schema, int(firsts[counts.argmax()]))
    return SchemaError(
        f"the rows of {key} would make one record of more than {MAX_RECORD_BYTES:,} bytes, "
        "which is "
        "the limit; nothing was published.\nAdd a column such as the day to --group-by."
    )
