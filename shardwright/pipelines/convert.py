"""Launching a conversion."""

import contextlib
import dataclasses
import os
import time
from typing import Any

from shardwright import storage
from shardwright.conversion import processes, progress, staging, status
from shardwright.conversion.indexed_source import read_in_parallel
from shardwright.conversion.job import Job
from shardwright.conversion.job_files import read_job
from shardwright.conversion.local_staging import held_locally
from shardwright.conversion.result import Result
from shardwright.conversion.spans.rivals import naming_rivals
from shardwright.conversion.spooling import with_spooled
from shardwright.errors import (
    JobStillRunningError,
    OutputError,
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
    return launch(read_job(source, output, options), progress.Watcher(), source)


def launch(job: Job, watcher: progress.Watcher, source: Any = None) -> Result:
    """`source` is the data in memory, if the job has no paths."""
    started = time.monotonic()
    if not job.output:
        raise UsageError("no output is given. Name one with -o, or in a --job file with `output:`.")
    runner = runners.choose(job.options, job.beam_options)
    runner.check([*(listing.split_alias(path)[1] for path in job.sources), job.output])
    listing.refuse_overlap(job.sources, job.output)
    on_one_machine = isinstance(runner, runners.Direct)
    job = dataclasses.replace(job, awaited=runner.awaited, on_one_machine=on_one_machine)
    try:
        if job.awaited:
            result = _await(job, source, runner, watcher)
        else:
            # The output is not even looked at: the job's own steps check it, and clean up.
            note = _submit(job, source, runner, watcher)
            result = Result(output=job.output, finished=False, notes=[note])
    except OSError as error:
        raise output_error(error, job.output) from None
    if result.upkeep_error:
        done = f"{result.span} was published" if result.span else "nothing was new"
        raise OutputError(
            f"{done}, and then pruning or compacting failed:\n{result.upkeep_error}",
            {"span": result.span},
        )
    return result.model_copy(update={"seconds": round(time.monotonic() - started, 3)})


def _await(job: Job, source: Any, runner: runners.Runner, watcher: progress.Watcher) -> Result:
    base = staging.read_base(job)
    with contextlib.ExitStack() as stack:
        if not storage.is_remote(job.output) and not storage.is_folder(job.output):
            stack.callback(storage.remove_if_empty, job.output)
        stack.enter_context(progress.watching(job.id, watcher))
        stack.enter_context(staging.claimed(job))
        stack.enter_context(held_locally(job))
        try:
            with naming_rivals(job, base):
                result = _result_of(job, source, runner, watcher)
        except JobStillRunningError:
            # Its files are the job's now, as they are when a launcher dies.
            raise
        except BaseException:
            watcher.cancel()
            with contextlib.suppress(OSError, ShardwrightError):
                status.close(job)
                staging.clear_dead_runs(job, keep_work=True)
            raise
        # The data set is whole, and the next run clears what is left.
        with contextlib.suppress(OSError):
            status.close(job, succeeded=True)
    return result


def _result_of(job: Job, source: Any, runner: runners.Runner, watcher: progress.Watcher) -> Result:
    try:
        _submit(job, source, runner, watcher)
    except ShardwrightError as error:
        # A runner may fail after the data set is published.
        try:
            is_published = status.RESULT in status.marks(job)
        except OSError:
            is_published = False
        if not is_published:
            raise error
    return Result.from_bytes(status.read(job, status.RESULT))


def _submit(job: Job, source: Any, runner: runners.Runner, watcher: progress.Watcher) -> str | None:
    def build(pipeline: Any, lanes: int) -> None:
        from shardwright.transforms.conversion import ListFiles, convert_files

        convert_files(pipeline | ListFiles(job, lanes), job)

    cores = runners.usable_cores()
    with processes.worker_processes(job, cores), runner.started(job.options.verify, job.staging):
        with read_in_parallel(job, source, cores) as items:
            job = with_spooled(job, items, in_process=job.on_one_machine)
        parking = runner.parking(job.scratch)
        job = job.with_sources_parked(parking).with_code_parked(parking)
        if not isinstance(runner, runners.Direct):
            return runner.run(build, watcher)
        # Only now, so that TensorFlow's process need not wait for the kernels' import.
        from shardwright.conversion import local_pool

        with local_pool.serving(job, runner.threads):
            # The steps have the threads, so Beam needs only one.
            dataclasses.replace(runner, workers=1).run(build, watcher)
        return None
