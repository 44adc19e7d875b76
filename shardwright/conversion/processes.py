"""The worker processes of one machine, for the user's code, which would hold the GIL."""

import contextlib
import importlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from shardwright import children, process
from shardwright.conversion import progress
from shardwright.conversion.job import Job
from shardwright.errors import ShardwrightError

Value = TypeVar("Value")

_STARTED_EARLY = 4
"""Others start when there is work for them, so a small job stays small on a large machine."""


class WorkerEndedError(ShardwrightError):
    """A worker process crashed, or the user's code ended it."""


class Pool:
    def __init__(self, main: str, workers: int, cores: int) -> None:
        """`main` is the module that each process runs."""
        self._main, self.workers = main, workers
        # A descriptor of its own, since stderr's is held back while TensorFlow is imported.
        self._terminal = os.dup(2)
        self._threads = str(max(1, cores // workers))
        self._turns, self._lock = threading.Semaphore(workers), threading.Lock()
        self._is_closed = False
        self._all: list[children.Child] = []
        self._idle = [self._start() for _ in range(min(workers, _STARTED_EARLY))]

    def _start(self) -> children.Child:
        # With one hash seed, a set of strings has the same order in every worker.
        defaults = {"OMP_NUM_THREADS": self._threads, "PYTHONHASHSEED": "0"}
        self._all.append(children.Child(self._main, 1, self._terminal, **defaults))
        return self._all[-1]

    def call(self, job: Job, what: str, function: Callable[..., Value], *arguments: Any) -> Value:
        try:
            with self._borrowed() as child:
                return child.call(_watched, (job.id, function, arguments), job.watcher.advance)
        except children.ChildEndedError as how:
            raise WorkerEndedError(
                f"a worker process ended {how} while it worked on {what}; nothing was published.\n"
                "Check your code for a crash or an exit. If memory ran out, use fewer --workers.",
                {"task": what},
            ) from None

    @contextlib.contextmanager
    def _borrowed(self) -> Iterator[children.Child]:
        with self._turns:
            with self._lock:
                if self._is_closed:
                    raise progress.CancelledError
                child = self._idle.pop() if self._idle else self._start()
            try:
                yield child
            finally:
                if not child.has_ended:
                    self._idle.append(child)

    def dismiss(self) -> None:
        """The idle ones end while the caller goes on. Others start if there is work again."""
        with self._lock:
            while self._idle:
                self._idle.pop().kill()

    def close(self) -> None:
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
        for child in self._all:
            child.end()
        os.close(self._terminal)


_pools: dict[str, Pool] = {}


@contextlib.contextmanager
def worker_processes(job: Job, cores: int) -> Iterator[None]:
    """Within the block, `in_process` uses processes for a job on one machine."""
    if not (job.on_one_machine and job.code):
        yield
        return
    with contextlib.closing(Pool(__name__, job.options.workers or cores, cores)) as _pools[job.id]:
        try:
            yield
        finally:
            del _pools[job.id]


def dismiss(job: Job) -> None:
    """Frees the memory of the user's code, which has seen every row."""
    if pool := _pools.get(job.id):
        pool.dismiss()


def in_process(job: Job, what: str, function: Callable[..., Value], *arguments: Any) -> Value:
    """`function(*arguments)`, in a worker process if the job has any. A crash names `what`."""
    job.watcher.advance(0)
    pool = _pools.get(job.id)
    return pool.call(job, what, function, *arguments) if pool else function(*arguments)


class _Relay(progress.Watcher):
    def __init__(self, advance: children.Advance) -> None:
        super().__init__()
        self._advance = advance

    def show(self, records: int) -> None:
        self._advance(int(records))


def _watched(
    job_id: str, function: Callable[..., Value], arguments: Any, advance: children.Advance
) -> Value:
    with progress.watching(job_id, _Relay(advance)):
        return function(*arguments)


def _prepare() -> None:
    with process.importing(without=()):
        importlib.import_module("shardwright.conversion.mapping.map_task")


if __name__ == "__main__":
    children.serve(_prepare)
