"""Progress on stderr: a live bar on a terminal, plain lines elsewhere."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

from shardwright.conversion.progress import Watcher

_LINE_SECONDS = 10


class _Lines(Watcher):
    def begin(self, stage: str, total: int | None = None) -> None:
        self._stage, self._total, self._done, self._shown = stage, total, 0, time.monotonic()
        print(f"{stage} {total:,} records" if total else stage, file=sys.stderr, flush=True)

    def show(self, records: int) -> None:
        self._done += records
        if self._total and time.monotonic() - self._shown > _LINE_SECONDS:
            self._shown = time.monotonic()
            print(f"{self._stage}: {self._done:,} of {self._total:,}", file=sys.stderr, flush=True)


class _Bar(Watcher):
    def __init__(self, bar: Any) -> None:
        super().__init__()
        self._bar, self._task = bar, bar.add_task("Starting", total=None)

    def begin(self, stage: str, total: int | None = None) -> None:
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(stage, total=total)

    def show(self, records: int) -> None:
        self._bar.advance(self._task, records)


@contextlib.contextmanager
def terminal_watcher() -> Iterator[Watcher]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich.console import Console
    from rich.progress import Progress

    # On a descriptor of its own, since stderr's is held back while TensorFlow is imported.
    with (
        open(os.dup(sys.stderr.fileno()), "w") as terminal,
        Progress(console=Console(file=terminal), transient=True, redirect_stdout=False) as bar,
    ):
        yield _Bar(bar)
