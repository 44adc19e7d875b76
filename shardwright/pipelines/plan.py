"""What a conversion would do, without doing it, and without Beam."""

import dataclasses
import itertools
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from shardwright.conversion import describe_units, infer_schema, processes
from shardwright.conversion.indexed_source import read_in_parallel
from shardwright.conversion.job_files import read_job
from shardwright.conversion.list_files import list_files
from shardwright.conversion.mapping import plans
from shardwright.conversion.plan import Plan
from shardwright.conversion.spooling import with_spooled
from shardwright.errors import naming_true_cause
from shardwright.pipelines import runners


@naming_true_cause()
def plan(source: Any = None, **options: Any) -> Plan:
    """The schema, the conflicts between files and the output's size, for `convert`'s options."""
    job = dataclasses.replace(read_job(source, None, options), on_one_machine=True)
    with (
        tempfile.TemporaryDirectory(prefix="shardwright-") as scratch,
        ThreadPoolExecutor(job.options.workers or runners.usable_cores()) as pool,
        processes.worker_processes(job, runners.usable_cores()),
    ):
        with read_in_parallel(job, source, runners.usable_cores()) as items:
            job = with_spooled(dataclasses.replace(job, output=scratch), items, in_process=True)
        job = job.with_code_parked(job.scratch)
        reading = job.before_map

        def by_page(step: Callable[..., Any], context: Any, placed: Iterable[Any]) -> Any:
            for _, page in itertools.groupby(placed, lambda one: one[0]):
                yield list(pool.map(lambda one: step(reading, context, one[2]), page))

        selection, chunks = list_files(job)
        found = by_page(describe_units.describe, selection, chunks)
        described = list(map(describe_units.merge_described, found))
        if job.code:
            draft, pages = plans.draft_inputs(job, selection, described)
        else:
            draft, pages = infer_schema.draft_plan(job, selection, described, allow_conflicts=True)
        tasks = (
            one for page in pages for one in infer_schema.divide_into_tasks(reading, draft, page[2])
        )
        discovered = map(
            infer_schema.merge_discovered, by_page(infer_schema.discover, draft, tasks)
        )
        if job.code:
            return plans.try_on_sample(job, plans.settle_inputs(job, draft, list(discovered))[0])
        return infer_schema.settle_plan(job, draft, list(discovered))[0]
