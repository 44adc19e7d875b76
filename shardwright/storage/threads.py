"""Working ahead in threads, for what releases the GIL: tfx-bsl, Arrow and reading files."""

import contextvars
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

from shardwright.storage.paths import is_remote

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8
"""One thread reads the frames for all of them, and cannot feed more."""


def map_waiting(
    work: Callable[[Item], Result], items: Iterable[Item], path: str
) -> Iterator[Result]:
    """`map` for small requests about `path`, of which a store is sent many at once."""
    return map_ahead(work, items, 16) if is_remote(path) else map(work, items)


def map_ahead(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Iterator[Result]:
    """`map`, in order, working only a few items ahead of the caller."""
    threads = threads or min(pa.cpu_count(), _MOST_THREADS)
    pending = deque[Future[Result]]()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(contextvars.copy_context().run, work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
