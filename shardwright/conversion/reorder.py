"""The passes over spilled rows: stratifying, dividing large buckets, shuffling and grouping."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.conversion import group_rows, keyed_folds, receipts, witness_files
from shardwright.conversion.job import Job, unstash
from shardwright.conversion.plan import LOT, SPLIT, STRATUM, Plan
from shardwright.conversion.receipts import Receipt
from shardwright.conversion.task_output import Destination, TaskOutput, format_inputs
from shardwright.conversion.totals import Totals
from shardwright.dataset.witnesses import Witness
from shardwright.records import keys, spills, splitting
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


def _sizes(job: Job, plan: Plan, are_windows: bool = False) -> tuple[int, int]:
    """The bytes in memory of all the rows, or of their windows, and of a bucket of them."""
    in_memory = plan.value_bytes * plan.rows // plan.survey.rows
    if are_windows:
        in_memory = in_memory * (plan.schema.window or 1) // plan.stride
    in_memory, stored = max(1, in_memory), max(1, plan.estimated_bytes)
    # A bucket becomes a part, so it is sized as a task is.
    part_bytes = tasks.task_bytes(stored, job.options.shard_bytes)
    return in_memory, min(SPILL_BYTES, max(1 << 20, part_bytes * in_memory // stored))


def first_fan_out(job: Job, plan: Plan, are_windows: bool = False) -> int:
    """How many ways rows or windows are scattered once made; 0 if they keep their order."""
    if not (plan.shuffles_rows if are_windows else plan.reorders):
        return 0
    return spills.fan_out(*_sizes(job, plan, are_windows), 1 + REFINING_PASSES)


def no_strata(plan: Plan) -> Array:
    """A zero for null and for each label; empty if the run does not stratify."""
    label = plan.helpers.get(STRATUM)
    return np.zeros(0 if label is None else len(getattr(label, "names", ())) + 1, np.int64)


def _waiting(rows: pa.RecordBatch) -> tuple[arrays.Mask, Array]:
    """The rows that are not in a split of the source's own, and their strata."""
    waits, labels = arrays.numbers_of(rows[SPLIT]) == 0, rows[STRATUM]
    return waits, ((arrays.numbers_of(labels) + 1) * arrays.validity(labels))[waits]


def count_strata(plan: Plan, rows: pa.RecordBatch, output: TaskOutput) -> Array:
    waits, strata = _waiting(rows)
    if plan.deals_keys and len(strata):
        lots = arrays.numbers_of(rows[LOT])[waits]
        output.attach(keyed_folds.TALLY, keyed_folds.tally(lots, strata))
    return np.bincount(strata, minlength=len(no_strata(plan)))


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
            (waits, strata), splits = _waiting(batch), arrays.numbers_of(batch[SPLIT]).copy()
            splits[waits] = (
                np.frombuffer(totals.folds, np.int8)[arrays.numbers_of(batch[LOT])[waits]]
                if totals.folds
                else splitting.by_quota(strata, remaining, rng)
            )
            index = batch.schema.get_field_index(SPLIT)
            output.add_many(batch.set_column(index, SPLIT, arrays.from_numbers(splits)), witnesses)
            job.watcher.advance(len(batch))

    kind = ["stratify", quotas, totals.folds.hex()]
    return _over_blocks(job, totals, blocks, first_fan_out(job, plan), kind, work)


def key_by_bucket(job: Job, totals: Totals, position: int) -> list[tuple[int, int, Bucket]]:
    page = totals.pages[position]
    blocks = (
        [block for one in unstash(page.receipts) for block in one.blocks] if page.spilled else []
    )
    if not blocks:
        return []
    ways = first_fan_out(job, totals.plan, totals.are_grouped)
    return [(one.start, position, one) for one in Bucket(0, _KEYS, []).divided(ways, blocks)]


def plan_division(
    job: Job, totals: Totals, start: int, pieces: list[Bucket], passes_left: int
) -> Iterator[tuple[int, int, Division]]:
    """Runs of a bucket that is too large to sort in memory, and how many ways to scatter them."""
    bucket = _whole(pieces)
    if (size := _size(bucket.blocks)) <= SPILL_BYTES * 3 // 2:
        yield start, 0, Division(bucket, 0, 0)
        return
    ways = spills.fan_out(size, _sizes(job, totals.plan, totals.are_grouped)[1], passes_left)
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
    receipt = _over_blocks(job, totals, bucket.blocks, ways, ["divide"], work)
    return [(one.start, index, one) for one in bucket.divided(ways, receipt.blocks)]


def order(
    job: Job, totals: Totals, start: int, pieces: list[Bucket]
) -> list[tuple[int, int, Receipt]]:
    """Groups or shuffles the rows of one bucket, and writes them. Windows may be spilled again."""
    plan, blocks = totals.plan, _whole(pieces).blocks
    groups = plan.schema.group_by and not totals.are_grouped

    def work(batches: _Blocks, output: TaskOutput) -> dict[str, int] | None:
        if groups and _size(blocks) > 3 * MAX_RECORD_BYTES:
            is_cut = bool(job.options.last or plan.schema.window)
            raise group_rows.too_large(next(batches)[0], plan, is_cut)
        rows, witnesses = _joined(batches)
        try:
            if groups:
                return group_rows.write_groups(job, plan, rows, witnesses, output)
            output.add_many(*witness_files.shuffled(rows, witnesses))
            return None
        except RecordTooLargeError:
            # Single rows were measured before they were spilled.
            raise group_rows.too_large(rows, plan, False) from None

    ways = first_fan_out(job, plan, True) if groups and plan.schema.window else 0
    receipt = _over_blocks(job, totals, blocks, ways, ["order"], work)
    job.watcher.advance(sum(block.rows for block in blocks))
    in_memory, bucket_bytes = _sizes(job, plan, totals.are_grouped)
    # Large row groups make far fewer tasks than buckets.
    pages = max(len(plan.task_pages), in_memory // bucket_bytes // _BUCKETS_A_PAGE)
    return [(start * pages // _KEYS, start, receipt)]


def _over_blocks(
    job: Job,
    totals: Totals,
    blocks: list[SpillBlock],
    ways: int,
    kind: list[Any],
    work: Callable[..., dict[str, int] | None],
) -> Receipt:
    """`work` may give counts for the receipt."""
    plan, arrow = totals.plan, totals.plan.row_schema
    row_bytes = plan.value_bytes * (plan.schema.window or 1) // plan.survey.rows + plan.row_overhead
    if totals.are_grouped:
        arrow = pa.schema([*plan.schema.arrow_schema(), arrow.field(SPLIT), arrow.field(KEY)])
    else:
        row_bytes //= plan.stride
    destination = Destination(ways, sum(block.rows for block in blocks) * row_bytes)

    def attempt() -> Receipt:
        with TaskOutput(job, plan, destination) as output:
            witnesses = (witness_files.read(job.parts, block.witnesses) for block in blocks)
            rows = spills.read_blocks(job.parts, blocks, arrow)
            return output.finish(cuts=work(zip(rows, witnesses, strict=True), output) or {})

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
