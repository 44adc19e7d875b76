"""Progress and cancellation for steps that run in the launcher's own process."""

import contextlib
import threading
from collections.abc import Iterator


class Watcher:
    """Hears how a run is going. This one says nothing."""

    def __init__(self) -> None:
        self._is_cancelled = False
        self._lock = threading.Lock()

    def begin(self, stage: str, total: int | None = None) -> None:
        """A stage begins, with so many records to go through."""

    def show(self, records: int) -> None:
        """So many more records are done. Never called from two threads at once."""

    def advance(self, records: int) -> None:
        """Also stops the calling step, if another has failed."""
        if self._is_cancelled:
            raise CancelledError
        with self._lock:
            self.show(records)

    def cancel(self) -> None:
        self._is_cancelled = True


class CancelledError(Exception):
    pass


_watchers: dict[str, Watcher] = {}


def watcher_of(run_id: str) -> Watcher:
    return _watchers.get(run_id) or Watcher()


@contextlib.contextmanager
def watching(run_id: str, watcher: Watcher) -> Iterator[None]:
    _watchers[run_id] = watcher
    try:
        yield
    except BaseException:
        # Left in place, so that threads which are still working see it.
        watcher.cancel()
        raise
    del _watchers[run_id]
