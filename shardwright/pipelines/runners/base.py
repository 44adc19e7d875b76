"""What every runner does: check its options, run a graph, and turn a failure into a message."""

import argparse
import contextlib
import logging
import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardwright import storage
from shardwright.conversion.progress import Watcher
from shardwright.errors import (
    Failure,
    JobStillRunningError,
    ShardwrightError,
    UsageError,
    suggest,
)
from shardwright.storage import retries

Build = Callable[[Any, int], Any]
"""Adds the graph to a pipeline, given how many lanes to start it in."""

_SHARED = "--shared_filesystem"
_QUOTED_CHARACTERS = 2000


@dataclass
class Runner(ABC):
    name: str
    flags: list[str]
    """Beam's options."""
    workers: int | None

    @property
    def awaited(self) -> bool:
        """Whether `run` returns only when the job has ended."""
        return True

    @property
    def is_remote(self) -> bool:
        """Whether its workers may be on other machines."""
        return False

    @abstractmethod
    def run(self, build: Build, watcher: Watcher) -> str | None:
        """Raises the error of a failed step. If not `awaited`, says what became of the job."""

    @contextlib.contextmanager
    def started(self, verifies: bool, staging: str = "") -> Iterator[None]:
        """Around building and running a graph. Beam has not been imported yet.

        `staging` is where a conversion makes its shards.
        """
        yield

    def parking(self, scratch: str) -> str | None:
        """A folder for what is too large for the job request; None if the job will never run."""
        return scratch

    def check(self, paths: Iterable[str]) -> None:
        """Refuses what cannot work, before anything is written or submitted."""
        local = next((path for path in paths if not storage.is_remote(path)), None)
        if local and self.is_remote and _SHARED not in self.flags:
            raise UsageError(
                f"{local} is a local path, which the workers of --runner {self.name} cannot "
                "reach.\nUse gs:// or s3:// for the source and the output. If every worker "
                f"mounts that same path, say so with `-- {_SHARED}`."
            )

    def flag(self, name: str) -> str | None:
        """The value of one of Beam's options."""
        return getattr(take_flags(self.flags, name)[0], name)

    def pipeline(self, runner: Any, **overrides: Any) -> Any:
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions

        flags = [flag for flag in self.flags if flag != _SHARED]
        try:
            settings = PipelineOptions(flags, save_main_session=False, **overrides)
            return beam.Pipeline(runner, settings)
        except ValueError as error:
            raise UsageError(f"--runner {self.name}: {error}") from None
        except SystemExit:
            raise UsageError(f"Beam cannot read its options: {' '.join(self.flags)}") from None

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Raises a step's own error in place of the runner's account of it."""
        try:
            with _without_basic_config():
                yield
        except Exception as error:
            cause: BaseException | None = error
            # Beam wraps a Ctrl-C that arrives within a step.
            while cause := cause and cause.__context__:
                if isinstance(cause, KeyboardInterrupt):
                    raise cause from None
            if failure := Failure.reported_in(error):
                raise failure.as_error() from None
            if isinstance(error, ShardwrightError):
                raise
            reason = f"{type(error).__name__}: {str(error).strip()[-_QUOTED_CHARACTERS:]}"
            raise ShardwrightError(f"the job failed on --runner {self.name}. {reason}") from error


class Generic(Runner):
    """Any other Beam runner, with its options passed through."""

    @property
    def awaited(self) -> bool:
        return not self.flag("no_wait_until_finish")

    @property
    def is_remote(self) -> bool:
        from apache_beam.options.pipeline_options import StandardOptions

        kinds = {kind.__name__ for kind in type(self._create()).__mro__}
        in_this_process = self.flag("environment_type") == "LOOPBACK"
        return not in_this_process and kinds.isdisjoint(StandardOptions.LOCAL_RUNNERS)

    def run(self, build: Build, watcher: Watcher) -> str | None:
        with self.reporting(), quiet():
            pipeline = self.pipeline(self._create())
            build(pipeline, 1)
            job = pipeline.run()
            if not self.awaited:
                return f"Submitted the job to {self.name}."
            wait_for(job)
        return None

    def _create(self) -> Any:
        from apache_beam.runners import create_runner

        try:
            return create_runner(self.name)
        except (ValueError, ImportError, AttributeError):
            names = ["direct", "dask", "dataflow", "flink", "spark", "portable", "prism"]
            raise UsageError(
                f"{self.name!r} is not an installed Beam runner. {suggest(self.name, names)}"
            ) from None


def wait_for(job: Any, where: str = "its runner") -> None:
    """Waits for a Beam job, and takes it down if the launcher is interrupted."""
    try:
        state = _final_state(job, where)
    except KeyboardInterrupt:
        with contextlib.suppress(Exception):
            job.cancel()
        raise
    if state not in (None, "DONE"):
        raise RuntimeError(f"it ended in the state {state}")


def _final_state(job: Any, where: str) -> str | None:
    """Beam raises alike when a job fails and when asking about it does. Only its state tells."""
    from apache_beam.runners.runner import PipelineState

    pauses = retries.pauses()
    while True:
        began = time.monotonic()
        try:
            state = job.wait_until_finish()
            if state is None or PipelineState.is_terminal(state):
                return state
            reason = f"its state is {state}"
        except Exception as error:
            reason, state = f"{type(error).__name__}: {error}", None
            with contextlib.suppress(Exception):
                state = job.state
            if state == PipelineState.DONE:
                return state
            if Failure.reported_in(error):
                raise
            if PipelineState.is_terminal(state):
                # For the job's own error, since this one may have been the poll's.
                return job.wait_until_finish()
        if state and time.monotonic() - began > retries.PATIENCE / 5:
            # Polling worked for a good while, so this is a new fault.
            pauses = retries.pauses()
        if (pause := next(pauses, None)) is None:
            raise JobStillRunningError(
                f"lost touch with the job ({reason[:_QUOTED_CHARACTERS]}).\n"
                f"It was not cancelled, and will publish if it succeeds. Follow it at {where}."
            )
        time.sleep(pause)


def take_flags(flags: list[str], *names: str) -> tuple[argparse.Namespace, list[str]]:
    """The values of some of Beam's options, and the other options, without importing Beam."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in names:
        parser.add_argument(f"--{name}", nargs="?", const="true")
    return parser.parse_known_args(flags)


def usable_cores() -> int:
    """Within a container's limit too, which Beam's own count ignores."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


@contextlib.contextmanager
def quiet(library: str = "apache_beam") -> Iterator[None]:
    """Beam logs each failure's traceback, and warns wrongly that its threads are not parallel."""
    logger = logging.getLogger(library)
    level = logger.level

    def is_anothers(record: logging.LogRecord) -> bool:
        return library not in Path(record.pathname).parts

    logger.setLevel(logging.CRITICAL)
    # The portable runner hands the job's messages to the root logger.
    logging.root.addFilter(is_anothers)
    try:
        yield
    finally:
        logger.setLevel(level)
        logging.root.removeFilter(is_anothers)


@contextlib.contextmanager
def _without_basic_config() -> Iterator[None]:
    """Beam keeps calling `logging.basicConfig`, after which the caller's own does nothing."""
    stand_in = logging.StreamHandler()
    # It prints what Python would if there were no handler at all.
    stand_in.setLevel(logging.WARNING)
    stand_in.addFilter(lambda _: logging.root.handlers[:1] == [stand_in])
    logging.root.addHandler(stand_in)
    try:
        yield
    finally:
        logging.root.removeHandler(stand_in)
