"""Whether a run is still going: a few small files that its launcher and every step can see.

A runner may start a step twice, and leave the second attempt running when the job has ended. A
run is open from its first step until it is closed, and no attempt starts work outside that time.
"""

import contextlib
import uuid
from collections.abc import Iterator

from shardwright import storage
from shardwright.conversion import staging
from shardwright.conversion.job import Job
from shardwright.dataset.manifest import Manifest, manifest_in

OPEN = "open"
RESULT = "result.json"
FAILURE = "failure.json"
_PUBLISHING = "publishing-"


def marks(job: Job) -> list[str]:
    return storage.children(_folder(job))


def read(job: Job, mark: str) -> bytes:
    return storage.read_bytes(storage.join(_folder(job), mark))


def write(job: Job, mark: str, data: bytes) -> None:
    storage.write_bytes(storage.join(_folder(job), mark), data, durable=False)


def published(job: Job) -> Manifest | None:
    """The manifest, if this run wrote it or it holds this run's span."""
    if not (manifest := manifest_in(job.output)):
        return None
    ours = manifest.run_id == job.id or any(
        span.name.endswith(job.id) for span in manifest.originals
    )
    return manifest if ours else None


@contextlib.contextmanager
def publishing(job: Job) -> Iterator[None]:
    """Keeps `close` from removing the span that the block may be about to publish.

    The block must check that the run is open. `close` does the two in the other order, so one of
    them always sees the other.
    """
    if not storage.is_remote(job.output):
        with staging.turn(job):
            yield
        return
    mark = _PUBLISHING + uuid.uuid4().hex
    write(job, mark, b"")
    try:
        yield
    finally:
        storage.remove(storage.join(_folder(job), mark))


def close(job: Job, succeeded: bool = False) -> None:
    """Ends the run, and removes what it has not published. A failed run keeps its finished work."""
    with staging.turn(job):
        storage.remove(storage.join(_folder(job), OPEN))
        if any(mark.startswith(_PUBLISHING) for mark in marks(job)):
            # That attempt closes the run again when it is done.
            return
        staging.abandon(job, keep_work=not (succeeded or published(job)))


def _folder(job: Job) -> str:
    return storage.join(job.scratch, "status")
