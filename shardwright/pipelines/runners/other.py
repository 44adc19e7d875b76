"""Any other Beam runner, with its options passed through."""

from typing import Any

from shardwright.conversion.progress import Watcher
from shardwright.errors import UsageError, suggest
from shardwright.pipelines.runners.base import Build, Runner, quiet, wait_for


class Other(Runner):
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
