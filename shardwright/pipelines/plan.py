"""What a conversion would do, without doing it."""

import dataclasses
import math
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from shardwright.conversion import infer_schema, list_files, resolve_schema
from shardwright.conversion.job import Run
from shardwright.conversion.job_files import is_paths, read_job
from shardwright.conversion.spooling import with_spooled
from shardwright.errors import naming_true_cause
from shardwright.pipelines import runners
from shardwright.schemas.schema import Schema


@dataclasses.dataclass(frozen=True)
class Plan:
    format: str
    schema: Schema
    """Without the features that are in conflict."""
    conflicts: list[str]
    files: int
    rows: int
    estimated_bytes: int
    """Before compression."""
    estimated_shards: int
    notes: list[str]


@naming_true_cause()
def plan(source: Any = None, **options: Any) -> Plan:
    """The schema, the conflicts between files and the output's size, for `convert`'s options."""
    job = read_job(source, None, options)
    workers = job.options.workers or runners.usable_cores()
    with (
        tempfile.TemporaryDirectory(prefix="shardwright-") as scratch,
        ThreadPoolExecutor(workers) as pool,
    ):
        paths = job.source if is_paths(job.source) else ()
        run = Run(paths, scratch, job.options, job.declared)
        run = with_spooled(run, job.source, in_process=True)
        state, chunks = list_files.begin(run)
        infer_schema.merge_surveys(
            run, state, list(pool.map(partial(list_files.describe, run), chunks))
        )
        assert state.draft is not None
        items = infer_schema.discovery_items(run, state)
        state.draft.settle(list(pool.map(partial(infer_schema.discover, run), items)))
    nbytes = infer_schema.estimated_bytes(run, state)
    splits = len(job.options.split or state.survey.splits) or 1
    shards = max(splits, math.ceil(nbytes / job.options.shard_bytes))
    return Plan(
        format=state.format,
        schema=resolve_schema.schema_of(run, state.draft, state.survey, None),
        conflicts=state.draft.conflicts,
        files=state.survey.units,
        rows=infer_schema.rows_to_read(run, state),
        estimated_bytes=nbytes,
        estimated_shards=job.options.shards * splits if job.options.shards else shards,
        notes=state.notes,
    )
