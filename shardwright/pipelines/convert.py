"""Launching a conversion."""

import contextlib
import os
import time
from typing import Any

from shardwright import storage
from shardwright.conversion import progress, staging, status
from shardwright.conversion.job import Run
from shardwright.conversion.job_files import Job, is_paths, read_job
from shardwright.conversion.result import Result
from shardwright.conversion.spooling import with_spooled
from shardwright.errors import (
    JobStillRunningError,
    ShardwrightError,
    UsageError,
    naming_true_cause,
    output_error,
)
from shardwright.pipelines import runners
from shardwright.sources import listing


@naming_true_cause()
def convert(
    source: Any = None, output: str | os.PathLike[str] | None = None, **options: Any
) -> Result:
    """Converts a source into a verified data set at `output`, or raises a ShardwrightError.

    The options are those of `shardwright convert`, with underscores. `job` names a job file, and
    `beam_options` go to the runner.
    """
    return launch(read_job(source, output, options), progress.Watcher())


def launch(job: Job, watcher: progress.Watcher) -> Result:
    started = time.monotonic()
    if job.output is None:
        raise UsageError("no output is given. Name one with -o, or in a --job file with `output:`.")
    paths = job.source if is_paths(job.source) else ()
    runner = runners.choose(job.options, job.beam_options)
    runner.check([*(listing.split_alias(path)[1] for path in paths), job.output])
    listing.refuse_overlap(paths, job.output)
    run = Run(paths, job.output, job.options, job.declared, awaited=runner.awaited)
    try:
        if run.awaited:
            result = _await(run, job.source, runner, watcher)
        else:
            # The output is not even looked at: the job's own steps check it, and clean up.
            note = _submit(run, job.source, runner, watcher)
            result = Result(output=run.output, finished=False, notes=[note])
    except OSError as error:
        raise output_error(error, run.output) from None
    return result.model_copy(update={"seconds": round(time.monotonic() - started, 3)})


def _await(run: Run, source: Any, runner: runners.Runner, watcher: progress.Watcher) -> Result:
    staging.read_base(run)
    with contextlib.ExitStack() as stack:
        if not storage.is_remote(run.output) and not storage.is_folder(run.output):
            stack.callback(storage.remove_if_empty, run.output)
        stack.enter_context(progress.watching(run.id, watcher))
        stack.enter_context(staging.claimed(run))
        try:
            result = _result_of(run, source, runner, watcher)
        except JobStillRunningError:
            # Its files are the job's now, as they are when a launcher dies.
            raise
        except BaseException as error:
            watcher.fail(error)
            with contextlib.suppress(OSError, ShardwrightError):
                status.close(run)
                staging.clear_dead_runs(run, keep_work=True)
            raise
        # The data set is whole, and the next run clears what is left.
        with contextlib.suppress(OSError):
            status.close(run, succeeded=True)
    return result


def _result_of(run: Run, source: Any, runner: runners.Runner, watcher: progress.Watcher) -> Result:
    try:
        _submit(run, source, runner, watcher)
    except ShardwrightError as error:
        # A runner may fail after the data set is published.
        try:
            is_published = status.RESULT in status.marks(run)
        except OSError:
            is_published = False
        if not is_published:
            raise error
    return Result.from_bytes(status.read(run, status.RESULT))


def _submit(run: Run, source: Any, runner: runners.Runner, watcher: progress.Watcher) -> str | None:
    run = with_spooled(run, source, in_process=isinstance(runner, runners.Direct))
    run = run.with_sources_parked(runner.parking(run.scratch))

    def build(pipeline: Any, lanes: int) -> None:
        from shardwright.transforms import conversion as graph

        graph.conversion(pipeline | graph.start(run, lanes), run)

    with runner.started(run.options.verify):
        return runner.run(build, watcher)
