"""On one machine, a run's staging folder in a bucket lies on the local disk while there is room.

So its steps ask nothing of the store, and a shard's bytes are uploaded once, under the shard's
name. What a failed run has finished goes to the bucket, and the next run sends a killed one's.
"""

import contextlib
import hashlib
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from shardwright import storage
from shardwright.conversion import staging
from shardwright.conversion.job import Job
from shardwright.storage import objects, overlay
from shardwright.storage.threads import map_ahead

_PREFIX = "shardwright-staging-"
_MOST_BYTES = 8 << 30
_MOST_SECONDS = 600
"""Of work that is lost with the machine."""
_KEPT_SECONDS = 24 * 3600
_RUN, _FILES = "run", "files"
_waiting: dict[str, Callable[[], object]] = {}


@contextlib.contextmanager
def held_locally(job: Job) -> Iterator[None]:
    """The worker processes of the user's function use staging too, so see `after_map`."""
    if not (storage.is_remote(job.output) and job.on_one_machine):
        yield
        return
    address = f"{job.output} {objects.endpoint_of(job.output)}".encode(errors="surrogateescape")
    own = f"{_PREFIX}{hashlib.sha256(address).hexdigest()[:16]}-"
    _settle_killed_runs(job, own)
    with contextlib.ExitStack() as stack:
        if job.options.local_disk != 0 and job.code:
            _waiting[job.id] = lambda: stack.enter_context(_held(job, own))
            stack.callback(_waiting.pop, job.id, None)
        elif job.options.local_disk != 0:
            stack.enter_context(_held(job, own))
        yield


def after_map(job: Job) -> None:
    """From here on, only this process uses staging."""
    if begin := _waiting.pop(job.id, None):
        begin()


@contextlib.contextmanager
def _held(job: Job, own: str) -> Iterator[None]:
    room = job.options.local_disk
    until = math.inf if room else time.monotonic() + _MOST_SECONDS
    folder = Path(tempfile.mkdtemp(prefix=own))
    room = room or min(_MOST_BYTES, shutil.disk_usage(folder).free // 2)
    with storage.locked(str(folder / _RUN)):
        # Only now, since a folder that has this file and no lock is a killed run's.
        (folder / _RUN).write_text(storage.basename(job.staging))
        try:
            held = overlay.Overlay(job.staging, str(folder / _FILES), room, until)
            if job.code:
                held.take_in()
            with objects.overlaid(job.staging, held):
                yield
        finally:
            with contextlib.suppress(OSError):
                _send_on(folder, job.staging)
                shutil.rmtree(folder)


def _settle_killed_runs(job: Job, own: str) -> None:
    """Those of other outputs wait a day for their own rerun."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            found = folder.lstat()
            if found.st_uid != os.getuid() or not (name := (folder / _RUN).read_text()):
                continue
            if not folder.name.startswith(own) and time.time() - found.st_mtime < _KEPT_SECONDS:
                continue
            with storage.locked(str(folder / _RUN), wait=False):
                if folder.name.startswith(own):
                    run = storage.join(storage.parent(job.staging), name)
                    _send_on(folder, run)
                    storage.write_bytes(storage.join(run, staging.ENDED), b"")
                shutil.rmtree(folder)


def _send_on(folder: Path, run: str) -> None:
    """A receipt follows its parts, and the mark that the run has ended follows all."""
    files = folder / _FILES

    def send(path: Path) -> None:
        overlay.send(str(path), storage.join(run, str(path.relative_to(files))))

    for pattern in ("parts/*", "receipts/*", "*.jsonl", staging.ENDED):
        list(map_ahead(send, (one for one in files.glob(pattern) if one.suffix != ".tmp"), 8))
