"""Telling that another run has published meanwhile."""

import contextlib
from collections.abc import Iterator

from shardwright import storage
from shardwright.conversion import status
from shardwright.conversion.job import Job
from shardwright.dataset.manifest import MANIFEST
from shardwright.errors import OutputError, SourceError, is_passing


@contextlib.contextmanager
def naming_rivals(job: Job, base: bytes | None) -> Iterator[None]:
    """A file of the base that has gone is no damage if another run has published meanwhile."""
    try:
        yield
    except (OutputError, SourceError) as error:
        is_ours = any(f"{job.output}/{start}" in str(error) for start in ("span-", "sources-"))
        path = storage.join(job.output, MANIFEST)
        may_be_lost = base and is_ours and not is_passing(error) and not status.published(job)
        if may_be_lost and storage.stat(path) and storage.read_bytes(path) != base:
            raise lost_error(job) from None
        raise


def lost_error(job: Job) -> OutputError:
    return OutputError(
        f"another run published to {job.output} while this one was working, so this one "
        "published nothing.\nRun it again if that is still needed. Finished work will be reused.",
        {"rival": True},
    )
