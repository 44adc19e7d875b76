"""Reading a Dataset, which has a length and items by index, in worker processes.

They only fetch and copy the items. The launcher spools those in order, so the records and the
shards are those of a serial read.
"""

import contextlib
import logging
import os
import random
import tempfile
import time
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from shardwright import children
from shardwright.conversion.job import Job
from shardwright.conversion.processes import Pool, WorkerEndedError
from shardwright.conversion.user_code import UserCode
from shardwright.sources.base import BATCH_BYTES
from shardwright.sources.python import feeding, tables
from shardwright.sources.python.snapshots import Snapshots
from shardwright.storage.threads import map_ahead

_MOST_PICKLED = 256 << 20
"""Each worker holds a copy, and a Dataset that large has its items in memory already."""
_MOST_ITEMS = 1024
_AIMED_SECONDS = 0.1
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)

_log = logging.getLogger("shardwright")


@contextlib.contextmanager
def read_in_parallel(job: Job, source: Any, cores: int) -> Iterator[Any]:
    """What to spool in place of `source`, which is itself unless it is such a Dataset."""
    workers = job.options.workers or cores
    if workers == 1 or not feeding.is_dataset(source) or not (code := _sendable(source)):
        yield source
        return
    with contextlib.ExitStack() as stack:
        code.park(folder := stack.enter_context(tempfile.TemporaryDirectory(prefix="shardwright-")))
        code, pool = code.parked_in(folder), Pool(__name__, workers, cores)
        items = _Items(job, source, code, pool)
        # The processes end first, since the threads wait for them.
        stack.callback(items.stream.close)
        stack.callback(pool.close)
        yield items


def _sendable(source: Any) -> UserCode | None:
    def refuse_random_state(part: Any) -> None:
        is_torch = (type(part).__module__, type(part).__name__) == ("torch._C", "Generator")
        if is_torch or isinstance(part, _GENERATORS):
            raise ValueError("it holds a random generator, whose numbers each worker would repeat")

    try:
        return UserCode.pickled(
            source.__getitem__, "__getitem__", check=refuse_random_state, most_bytes=_MOST_PICKLED
        )
    except Exception as error:
        _log.warning("The %s is read in one process: %s.", type(source).__name__, error)
        return None


class _Run(NamedTuple):
    """The first few of the items that were asked for."""

    items: list[Any]
    fullness: float
    """Its share of the time or the bytes that a run should take."""
    failure: str = ""
    """Why the next item could not be read."""


class _Items:
    def __init__(self, job: Job, source: Any, code: UserCode, pool: Pool) -> None:
        self._job, self._source, self._code, self._pool = job, source, code, pool
        self._length = len(source)
        self._step = 1
        self.stream = self._read()

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return self.stream

    def _read(self) -> Generator[Any, None, None]:
        done = 0
        for runs in map_ahead(self._fetch, self._ranges(), self._pool.workers):
            for run in runs:
                yield from run.items
                done += len(run.items)
            if failure := runs[-1].failure:
                self._pool.close()
                # Here it raises with its own traceback, unless it only works in this process.
                yield self._source[done]
                _log.warning("From item %d, the source is read in one process: %s.", done, failure)
                yield from (self._source[index] for index in range(done + 1, self._length))
                return

    def _ranges(self) -> Iterator[range]:
        start = 0
        while start < self._length:
            yield (indices := range(start, min(self._length, start + self._step)))
            start = indices.stop

    def _fetch(self, indices: range) -> list[_Run]:
        runs: list[_Run] = []
        while indices and not (runs and runs[-1].failure):
            what = f"items {indices[0]:,} to {indices[-1]:,} of the {type(self._source).__name__}"
            batched = self._job.options.batched
            try:
                run = self._pool.call(self._job, what, _read_run, self._code, indices, batched)
            except WorkerEndedError:
                raise
            except Exception as error:
                run = _Run([], 1, repr(error))
            runs.append(run)
            indices = indices[len(run.items) :]
            self._step = int(np.clip(len(run.items) / max(run.fullness, 0.25), 1, _MOST_ITEMS))
        return runs


def _read_run(code: UserCode, indices: range, batched: bool) -> _Run:
    item_at, snapshots, items = code.function(), Snapshots(), list[Any]()
    began = time.monotonic()
    for index in indices:
        try:
            item = item_at(index)
            if batched or tables.is_table(item) or isinstance(item, os.PathLike):
                # Sent at once and as it is, before the next item can reuse its buffers.
                return _Run([*items, item], 1)
            items.append(snapshots.copy(item))
        except Exception as error:
            return _Run(items, 1, repr(error))
        if snapshots.nbytes > BATCH_BYTES:
            break
    seconds = time.monotonic() - began
    return _Run(items, max(seconds / _AIMED_SECONDS, 2 * snapshots.nbytes / BATCH_BYTES))


if __name__ == "__main__":
    children.serve(lambda: None)
