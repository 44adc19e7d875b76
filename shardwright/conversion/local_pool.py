"""The threads of a job on one machine: a free one takes the next piece of a step's work."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from shardwright import storage
from shardwright.conversion.attempts import Work
from shardwright.conversion.job import Job
from shardwright.conversion.receipts import Receipt
from shardwright.conversion.totals import Totals
from shardwright.conversion.verify_shards import EarlyShards, begun_early

_threads: dict[str, Executor] = {}


@contextlib.contextmanager
def serving(job: Job, threads: int) -> Iterator[None]:
    """No thread outlives the block, so none writes to staging after it has been cleared."""
    steps, provers = ThreadPoolExecutor(threads), ThreadPoolExecutor(threads)
    # A bucket cannot rename, and with --shards no cut is known before the last record.
    if not (storage.is_remote(job.output) or job.options.shards):
        begun_early[job.id] = EarlyShards(job, provers)
    _threads[job.id] = steps
    with storage.keeping_downloads(job.id):
        try:
            yield
        except BaseException:
            job.watcher.cancel()
            raise
        finally:
            for pool in (steps, provers):
                pool.shutdown(cancel_futures=True)
            del _threads[job.id]
            begun_early.pop(job.id, None)


def share(job: Job, step: Callable[[Any], Iterable[Work]], groups: list[Any]) -> list[Work]:
    """What `step` gives for each group, in order."""
    steps, early, done = _threads[job.id], begun_early.get(job.id), []
    for works in steps.map(lambda group: list(step(group)), groups):
        done += works
        for work in works:
            if early and isinstance(work.value, Receipt):
                plan = decided.plan if isinstance(decided := work.decided, Totals) else decided
                early.offer(plan, work.page, work.value.parts)
    return done
