"""Carrying the records of expired files from a replaced span into the one that takes its place."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.conversion.increments.source_lists import Converted, damaged, read_sources
from shardwright.conversion.job import Job
from shardwright.conversion.plan import Plan
from shardwright.conversion.receipts import Receipt
from shardwright.conversion.task_output import Destination, TaskOutput
from shardwright.dataset.manifest import read_shard_list
from shardwright.records import frames, keys
from shardwright.schemas import arrays


class Carry(NamedTuple):
    shard: str
    split: str
    records: int
    runs: list[tuple[int, int]]
    """The start and stop of each run of its records to carry."""


def carries(output: str, carried: Sequence[Converted]) -> Iterator[Carry]:
    paths = {one.path for one in carried}
    for span in {one.span.name: one.span for one in carried}.values():
        runs: dict[str, list[tuple[int, int]]] = {split: [] for split in span.splits}
        ends = Counter[str]()
        for one in read_sources(output, [span]):
            for split, records in (one.records or {}).items():
                if one.path in paths:
                    runs[split].append((ends[split], ends[split] + records))
                ends[split] += records
        starts = Counter[str]()
        for shard in read_shard_list(output, span).shards:
            first, path = starts[shard.split], storage.join(output, span.name, shard.name)
            starts[shard.split] += shard.records
            own = [
                (max(0, start - first), stop - first)
                for start, stop in runs[shard.split]
                if start < first + shard.records and stop > first
            ]
            if own:
                yield Carry(path, shard.split, shard.records, own)
        if starts != ends:
            raise damaged(storage.join(output, span.name))


def carry(job: Job, plan: Plan, item: Carry, ways: int) -> Receipt:
    """They are decoded and written again, so that they are verified and counted with the rest."""
    from shardwright.dataset.assembly import Assembler
    from shardwright.dataset.decoding import decode

    wanted = np.zeros(item.records, bool)
    for start, stop in item.runs:
        wanted[start:stop] = True
    assembler, seen = Assembler(plan.schema), 0
    with TaskOutput(job, plan, Destination(ways)) as output:
        for decoded in (one for block in frames.read_blocks(item.shard) for one in decode(block)):
            split = np.full(decoded.rows, plan.splits.index(item.split), np.int8)
            columns = [*assembler.assemble(decoded).columns, arrays.from_numbers(split)]
            if plan.reorders:
                place = [(storage.basename(item.shard), seen, decoded.rows)]
                columns.append(
                    arrays.from_numbers(keys.position_keys(place, job.options.seed, "shuffle"))
                )
            rows = pa.record_batch(columns, schema=plan.row_schema)
            if (seen := seen + decoded.rows) <= item.records:
                output.add(rows.filter(arrays.from_numbers(wanted[seen - decoded.rows : seen])))
        if seen != item.records:
            raise damaged(item.shard)
        return output.finish(read=int(wanted.sum()))
