"""From the rows of one bucket to the records of its groups."""

import numpy as np
import pyarrow as pa

from shardwright.conversion import witness_files
from shardwright.conversion.increments import group_keys
from shardwright.conversion.job import Job
from shardwright.conversion.plan import ORDER, ORIGIN, SPLIT, Plan
from shardwright.conversion.task_output import TaskOutput
from shardwright.dataset.witnesses import Witness
from shardwright.errors import SchemaError
from shardwright.records import digests, grouping, windows
from shardwright.records.encoder import MAX_RECORD_BYTES
from shardwright.records.spills import KEY
from shardwright.schemas import arrays

_ROUTING = [SPLIT, KEY]


def write_groups(
    job: Job, plan: Plan, rows: pa.RecordBatch, witnesses: list[Witness], output: TaskOutput
) -> dict[str, int]:
    """Gives counts of what was made and what was left out."""
    schema = plan.schema
    ties = [ORIGIN] * plan.mixes_origins
    order, offsets = grouping.sort_steps(rows, schema, _ROUTING, plan.helpers_for(ORDER) + ties)
    cuts, counts = windows.cut(offsets, job.options.last, schema.window, plan.stride)
    witnesses = witness_files.grouped(witnesses, order, cuts)
    if not schema.window:
        _write_whole_groups(plan, rows, *cuts.steps(order), witnesses, output)
        return counts
    # Also the keys of groups too short for a window, which an increment may add to.
    firsts = arrays.from_numbers(order[offsets[:-1]])
    output.attach("keys", group_keys.as_stream(rows.select(schema.group_by).take(firsts)))
    # A batch at a time, since windows that overlap are many times as large as their rows.
    sizes = windows.row_bytes(rows, schema)[order]
    for first, own in cuts.in_batches(sizes, arrays.batch_bytes(rows.num_columns)):
        records = grouping.group(rows, schema, _ROUTING, *own.steps(order))
        if plan.shuffles_rows:
            groups = offsets[offsets.searchsorted(own.starts, "right") - 1]
            records = _with_own_keys(records, own.starts - groups)
        output.add(records, witness_files.within(witnesses, first, first + len(records)))
    return counts


def _with_own_keys(records: pa.RecordBatch, places: arrays.Array) -> pa.RecordBatch:
    """Each window's key for the shuffle, from its group's and from its place in that."""
    keys = places.astype(np.uint64) + np.uint64(1)
    digests.mix(keys)
    keys ^= arrays.numbers_of(records[KEY])
    digests.mix(keys)
    return records.set_column(records.schema.get_field_index(KEY), KEY, arrays.from_numbers(keys))


def _write_whole_groups(
    plan: Plan,
    rows: pa.RecordBatch,
    steps: arrays.Array,
    offsets: arrays.Array,
    witnesses: list[Witness],
    output: TaskOutput,
) -> None:
    if plan.mixes_origins:
        origins = arrays.variable_lists(offsets, rows[ORIGIN].take(arrays.from_numbers(steps)))
    else:
        origins = group_keys.own_origins(offsets)
    records = grouping.group(rows, plan.schema, _ROUTING, steps, offsets)
    records = records.append_column(ORIGIN, origins)
    if plan.shuffles_rows:
        records, witnesses = witness_files.shuffled(records, witnesses)
    splits = arrays.from_texts(plan.splits).take(records[SPLIT])
    listed = group_keys.listed(records, plan.schema, splits, records[ORIGIN])
    output.attach("keys", group_keys.as_stream(listed))
    output.add_many(records.drop_columns(ORIGIN), witnesses)


def too_large(rows: pa.RecordBatch, plan: Plan, to_sort: bool) -> SchemaError:
    """About the largest group, which is too much `to_sort`, or else for a record."""
    if plan.schema.window and not to_sort:
        return SchemaError(
            f"a window of {plan.schema.window:,} steps would make one record of more than "
            f"{MAX_RECORD_BYTES:,} bytes, which is the limit; nothing was published.\n"
            "Give a smaller --window."
        )
    _, firsts, counts = np.unique(
        arrays.numbers_of(rows[KEY]), return_index=True, return_counts=True
    )
    key = grouping.show_key(rows, plan.schema, int(firsts[counts.argmax()]))
    what = (
        f"are sorted in memory, and take more than {3 * MAX_RECORD_BYTES:,}"
        if to_sort
        else f"would make one record of more than {MAX_RECORD_BYTES:,}"
    )
    return SchemaError(
        f"the rows of {key} {what} bytes, which is the limit; nothing was published.\n"
        "Add a column such as the day to --group-by."
    )
