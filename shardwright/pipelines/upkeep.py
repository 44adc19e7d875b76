"""Pruning and compacting, which need no runner."""

import datetime
import os
from typing import Any

from shardwright import storage
from shardwright.conversion import progress
from shardwright.conversion.job import Job
from shardwright.conversion.options import Options
from shardwright.conversion.result import Upkeep
from shardwright.conversion.spans.upkeep import keep_up
from shardwright.errors import UsageError, naming_true_cause, output_error

Duration = str | datetime.timedelta | None


def prune(
    path: str | os.PathLike[str],
    *,
    keep_last: int | None = None,
    older_than: Duration = None,
    keep_replaced: Duration = None,
    shard_size: str | int | None = None,
    verify: bool | None = None,
    workers: int | None = None,
    dry_run: bool = False,
    watcher: progress.Watcher | None = None,
) -> Upkeep:
    """Removes all but the newest spans. Incremental runs do not convert their files again."""
    if keep_last is None and older_than is None:
        raise UsageError("say what to prune, with --keep-last N or --older-than 30d.")
    ages = {"keep_last": keep_last, "older_than": older_than, "keep_replaced": keep_replaced}
    return _run(
        path, dry_run, watcher, shard_size=shard_size, verify=verify, workers=workers, **ages
    )


def compact(
    path: str | os.PathLike[str],
    *,
    keep_replaced: Duration = None,
    shard_size: str | int | None = None,
    verify: bool | None = None,
    workers: int | None = None,
    dry_run: bool = False,
    watcher: progress.Watcher | None = None,
) -> Upkeep:
    """Joins neighbouring small spans into full shards. The records and their order stay."""
    options = {"keep_replaced": keep_replaced, "shard_size": shard_size, "workers": workers}
    return _run(path, dry_run, watcher, compact=True, verify=verify, **options)


@naming_true_cause()
def _run(
    path: str | os.PathLike[str], dry_run: bool, watcher: progress.Watcher | None, **options: Any
) -> Upkeep:
    job = Job.of((), storage.absolute(path), Options.read(options), on_one_machine=True)
    try:
        with progress.watching(job.id, watcher or progress.Watcher()):
            return keep_up(job, dry_run)
    except OSError as error:
        raise output_error(error, job.output) from None
