"""Carrying published records into the span that a run writes.

They are those of expired files whose span is replaced, and groups that are to be made again.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.conversion.increments.ledger import damaged
from shardwright.conversion.increments.source_lists import read_sources
from shardwright.conversion.increments.stored_records import stored_records
from shardwright.conversion.job import Job, unstash
from shardwright.conversion.plan import ORDER, ORIGIN, SPLIT, Plan
from shardwright.conversion.receipts import Receipt
from shardwright.conversion.task_output import Destination, TaskOutput
from shardwright.dataset import record_runs
from shardwright.dataset.record_runs import ShardRuns
from shardwright.dataset.source_types import with_names
from shardwright.errors import SchemaError
from shardwright.records import keys
from shardwright.records.spills import KEY
from shardwright.schemas import arrays
from shardwright.schemas.checks import check
from shardwright.schemas.schema import Schema


class Carry(NamedTuple):
    chosen: ShardRuns
    origins: pa.Array | None = None
    """For groups: a list for each, with the origin of each step."""


def carries(plan: Plan) -> Iterator[Carry]:
    base, manifest = plan.base, plan.base.manifest
    if plan.regrouping:
        yield from unstash(plan.regrouping).carries
    if not (manifest and base.carried):
        return
    paths, ledger = {one.path for one in base.carried}, base.ledger()
    for span in manifest.holding({one.span.name for one in base.carried}):
        runs: record_runs.Runs = {split: [] for split in span.splits}
        units = read_sources(base.output, [span], ledger)
        for original in (one for one in span.originals if one.name not in base.kept_spans):
            bounds = record_runs.runs_of(span, [original.name])
            ends = Counter({split: own[0][0] for split, own in bounds.items() if own})
            own = [one for one in units if one.span.name == original.name]
            for one in own if any(one.path in paths for one in own) else ():
                for split, records in (one.records or {}).items():
                    if one.path in paths:
                        runs[split].append((ends[split], ends[split] + records))
                    ends[split] += records
                if one is own[-1] and ends != {s: b[0][1] for s, b in bounds.items() if b}:
                    raise damaged(storage.join(base.output, span.name))
        yield from map(Carry, record_runs.located(base.output, span, runs))


def carry(job: Job, plan: Plan, item: Carry, ways: int) -> Receipt:
    """They are decoded and written again, so that they are verified and counted with the rest."""
    (chosen, origins), seed, seen, read = item, job.options.seed, 0, 0
    with TaskOutput(job, plan, Destination(ways)) as output:
        for records in stored_records(chosen, plan.schema):
            if origins is not None:
                columns = _steps_of(plan, records, origins.slice(seen, len(records)))
                size, group = len(columns[ORIGIN]), map(columns.get, plan.schema.group_by)
                hashes = keys.value_keys(group, size, seed, "group")
            else:
                columns = dict(zip(records.schema.names, records.columns, strict=True))
                size = len(records)
                hashes = keys.position_keys([(chosen.shard.name, seen, size)], seed, "shuffle")
            split = np.full(size, plan.splits.index(chosen.shard.split), np.int8)
            columns |= {SPLIT: arrays.from_numbers(split), KEY: arrays.from_numbers(hashes)}
            arrow = plan.row_schema
            output.add(pa.record_batch([columns[name] for name in arrow.names], schema=arrow))
            seen, read = seen + len(records), read + size
            job.watcher.advance(0)
        return output.finish(read=read)


def stored_as(schema: Schema, column: str) -> str | None:
    """The feature that an option means by its name or its column's."""
    named = (name for name, one in schema.features.items() if one.source == column)
    return column if column in schema.features else next(named, None)


def _steps_of(plan: Plan, records: pa.RecordBatch, origins: pa.Array) -> dict[str, pa.Array]:
    """The rows that the groups were made of, but for those of files that are converted again."""
    schema, (offsets, origin) = plan.schema, arrays.open_lists(origins)
    steps = np.flatnonzero(~np.isin(arrays.numbers_of(origin), plan.base.dropped_origins))
    each, once = map(arrays.from_numbers, (steps, offsets.searchsorted(steps, "right") - 1))
    columns = {ORIGIN: origin.take(each)}
    for name in schema.features:
        if schema.is_constant(name):
            columns[name] = records[name].take(once)
            continue
        own, values = arrays.open_lists(records[name])
        if not np.array_equal(own, offsets):
            raise damaged(f"a list of keys in {plan.base.output}")
        columns[name] = values.take(each)
    for key in plan.helpers_for(ORDER):
        name = stored_as(schema, key.removeprefix(ORDER)) or ""
        stored = pa.record_batch([with_names(columns[name], schema.features[name])], [name])
        helper = plan.helpers[key].but(source=name, parse=None)
        checked, misfits = check(stored, {name: helper})
        if misfits:
            raise SchemaError(
                f"--order-by {name} cannot compare the new rows with the published steps, in which "
                f"{misfits[0].reason}; nothing was published.\nWrite it in one form."
            )
        columns[key] = checked[name]
    return columns
