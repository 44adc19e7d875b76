"""Whether a run is still going: a few small files that its launcher and every step can see.

A runner may start a step twice, and leave the second attempt running when the job has ended. A
run is open from its first step until it is closed, and no attempt starts work outside that time.
"""

import contextlib
import uuid
from collections.abc import Iterator

from shardwright import storage
from shardwright.conversion import staging
from shardwright.conversion.job import Run
from shardwright.dataset.manifest import Manifest, is_dataset, read_manifest

OPEN = "open"
RESULT = "result.json"
FAILURE = "failure.json"
_PUBLISHING = "publishing-"


def marks(run: Run) -> list[str]:
    return storage.children(_folder(run))


def read(run: Run, mark: str) -> bytes:
    return storage.read_bytes(storage.join(_folder(run), mark))


def write(run: Run, mark: str, data: bytes) -> None:
    storage.write_bytes(storage.join(_folder(run), mark), data, durable=False)


def published(run: Run) -> Manifest | None:
    """The manifest, if this run wrote it or it holds this run's span."""
    if not is_dataset(run.output):
        return None
    manifest = read_manifest(run.output)
    ours = manifest.run_id == run.id or any(span.name.endswith(run.id) for span in manifest.spans)
    return manifest if ours else None


@contextlib.contextmanager
def publishing(run: Run) -> Iterator[None]:
    """Keeps `close` from removing the span that the block may be about to publish.

    The block must check that the run is open. `close` does the two in the other order, so one of
    them always sees the other.
    """
    if not storage.is_remote(run.output):
        with staging.turn(run):
            yield
        return
    mark = _PUBLISHING + uuid.uuid4().hex
    write(run, mark, b"")
    try:
        yield
    finally:
        storage.remove(storage.join(_folder(run), mark))


def close(run: Run, succeeded: bool = False) -> None:
    """Ends the run, and removes what it has not published. A failed run keeps its finished work."""
    with staging.turn(run):
        storage.remove(storage.join(_folder(run), OPEN))
        if any(mark.startswith(_PUBLISHING) for mark in marks(run)):
            # That attempt closes the run again when it is done.
            return
        staging.abandon(run, keep_work=not (succeeded or published(run)))


def _folder(run: Run) -> str:
    return storage.join(run.scratch, "status")
