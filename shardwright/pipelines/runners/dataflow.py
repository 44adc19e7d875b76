"""Google Cloud Dataflow."""

import importlib.util
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from shardwright import storage
from shardwright.conversion.progress import Watcher
from shardwright.errors import UsageError
from shardwright.pipelines.runners.base import Build, Runner, quiet, wait_for

_SETUP_FILE = Path(__file__).resolve().parents[3] / "setup.py"
_REQUIRED = ("project", "region", "temp_location")
_SIZES = ("num_workers", "max_num_workers")
_LEAST = "min_num_workers="
_WAYS_TO_INSTALL = ("sdk_container_image", "setup_file", "extra_package", "extra_packages")


class Dataflow(Runner):
    @property
    def awaited(self) -> bool:
        return not any(map(self.flag, ("dry_run", "template_location", "no_wait_until_finish")))

    @property
    def is_remote(self) -> bool:
        return True

    def parking(self, scratch: str) -> str | None:
        return None if self.flag("dry_run") else storage.absolute(self.flag("temp_location") or "")

    def check(self, paths: Iterable[str]) -> None:
        super().check(paths)
        # Beam would search the network for defaults, and create a bucket.
        if missing := [f"--{name}" for name in _REQUIRED if not self.flag(name)]:
            raise UsageError(
                f"--runner dataflow needs {', '.join(missing)}. End the command with\n"
                "  -- --project=PROJECT --region=REGION --temp_location=gs://BUCKET/temp"
            )
        self._check_temp_location()
        self.defaults()

    def _check_temp_location(self) -> None:
        """In place of an invalid one, Beam would create a bucket, even in a dry run."""
        from apache_beam.options.pipeline_options import GoogleCloudOptions
        from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
        from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner

        given = {name: self.flag(name) for name in ("temp_location", "dataflow_endpoint")}
        cloud = GoogleCloudOptions([], **given)
        validator = PipelineOptionsValidator(cloud, DataflowRunner())
        if validator.is_service_runner() and (
            problems := validator.validate_gcs_path(cloud, "temp_location")
        ):
            raise UsageError(f"--runner dataflow: {problems[0]}")

    def defaults(self) -> dict[str, Any]:
        """What we add to the user's options."""
        from apache_beam.options.pipeline_options import GoogleCloudOptions

        added: dict[str, Any] = {}
        if self.workers:
            added |= {name: self.workers for name in _SIZES if not self.flag(name)}
            # Autoscaling would cut workers in each serial step, and be slow to bring them back,
            # since it counts elements and ours are few and slow.
            service = GoogleCloudOptions(self.flags).dataflow_service_options or []
            own_scaling = any(map(self.flag, (*_SIZES, "autoscaling_algorithm")))
            if not own_scaling and not any(one.startswith(_LEAST) for one in service):
                added["dataflow_service_options"] = [*service, f"{_LEAST}{self.workers}"]
        if any(map(self.flag, _WAYS_TO_INSTALL)):
            return added
        if not _SETUP_FILE.is_file() or not importlib.util.find_spec("build"):
            raise UsageError(
                "Dataflow's workers need Shardwright. Name its image with --sdk_container_image, "
                "or run from a checkout with the dataflow extra, so that setup.py can stage it."
            )
        return added | {"setup_file": str(_SETUP_FILE)}

    def run(self, build: Build, watcher: Watcher) -> str | None:
        from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner

        with self.reporting():
            if (staging := self.flag("staging_location")) and not storage.is_remote(staging):
                # Beam would retry for minutes instead.
                Path(staging).mkdir(parents=True, exist_ok=True)
            pipeline = self.pipeline(DataflowRunner(), **self.defaults())
            build(pipeline, 1)
            job = pipeline.run()
            if self.flag("dry_run"):
                return "Dataflow's options and the job's graph are valid. Nothing was submitted."
            if template := self.flag("template_location"):
                return f"Wrote the job request to {template}."
            page = (
                f"https://console.cloud.google.com/dataflow/jobs/{self.flag('region')}/"
                f"{job.job_id()}?project={self.flag('project')}"
            )
            if not self.awaited:
                return f"Submitted the job: {page}"
            watcher.begin(f"Running on Dataflow: {page}")
            # Only now, since Beam's warnings are all that explains a slow submission.
            with quiet():
                wait_for(job, page)
        return None
