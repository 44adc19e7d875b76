"""Threads in the launcher's own process, on Beam's embedded engine."""

import contextlib
import importlib
from collections.abc import Iterator

from shardwright import process
from shardwright.conversion.progress import Watcher
from shardwright.dataset import proving
from shardwright.pipelines.runners.base import Build, Runner, quiet, usable_cores

_UNUSED = (
    *("pandas", "scipy", "pymongo", "bson", "boto3", "cffi"),
    *("google.cloud", "google.auth", "google.api_core", "apitools"),
    "apache_beam.io.gcp.bigquery",
)
"""Optional to Beam and Numba, which spend half of their import on them."""
_SAMPLING_MS = 10


class Direct(Runner):
    @property
    def threads(self) -> int:
        return self.workers or usable_cores()

    @contextlib.contextmanager
    def started(self, verifies: bool, staging: str = "") -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if process.is_dedicated:
                if verifies:
                    stack.enter_context(proving.in_second_process(self.threads))
                with quiet(), process.importing(without=_UNUSED, later=["httplib2"]):
                    importlib.import_module("shardwright.transforms.conversion")
                _hurry_beams_sampler()
            # A store's credentials may be known to the caller's process alone.
            elif verifies and staging.startswith("/") and proving.spares_the_import():
                stack.enter_context(proving.in_second_process(self.threads, staging))
            yield

    def run(self, build: Build, watcher: Watcher) -> None:
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner

        with self.reporting(), quiet():
            # DirectRunner would first try to download Prism, and the other modes listen on every
            # interface.
            pipeline = self.pipeline(
                FnApiRunner(),
                direct_running_mode="in_memory",
                direct_num_workers=self.threads,
                # Inferring the types of our own fixed graph is a fifth of a small run.
                pipeline_type_check=False,
            )
            build(pipeline, 1)
            pipeline.run().wait_until_finish()


def _hurry_beams_sampler() -> None:
    """A run ends only when that thread next wakes, by default after up to 200 ms."""
    from apache_beam.runners.worker.statesampler import StateSampler

    StateSampler.__init__.__defaults__ = (_SAMPLING_MS,)
