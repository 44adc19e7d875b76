"""A launcher that cannot reach its job's service leaves the job alone."""

import os
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from unittest import mock

import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.dataflow import dataflow_runner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.runner import PipelineRunner

import shardwright as sw
from shardwright.conversion import publish as publishing
from shardwright.errors import JobStillRunningError
from shardwright.pipelines.runners import base
from tests.support import column, write_parquet

pytestmark = pytest.mark.usefixtures("impatient")


def dataflow_job(monkeypatch, *answers):
    """Beam's own result, on a client that gives these states or errors, the last for ever."""
    states, left = dataflow_runner.dataflow_api.JobState, list(answers)

    def get_job(job_id):
        answer = left.pop(0) if len(left) > 1 else left[0]
        if isinstance(answer, Exception):
            raise answer
        return mock.Mock(id=job_id, current_state=states[f"JOB_STATE_{answer}"])

    runner = mock.Mock(last_error_msg="out of memory")
    runner.dataflow_client.get_job = get_job
    runner.dataflow_client.list_messages.return_value = [], None
    monkeypatch.setattr(dataflow_runner, "time", mock.Mock(time=lambda: 0))
    running = mock.Mock(id="job", current_state=states.JOB_STATE_RUNNING)
    return dataflow_runner.DataflowPipelineResult(running, runner, PipelineOptions([]))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_dataflow_is_polled_again_until_its_job_has_ended(monkeypatch):
    throttled = [RuntimeError("429 Quota exceeded")] * 3

    job = dataflow_job(monkeypatch, *throttled, "RUNNING", *throttled, "DONE")
    base.wait_for(job)
    assert job.state == "DONE"

    with pytest.raises(dataflow_runner.DataflowRuntimeException, match="FAILED"):
        base.wait_for(dataflow_job(monkeypatch, *throttled, "FAILED"))

    job = dataflow_job(monkeypatch, *throttled)
    with pytest.raises(JobStillRunningError, match="Follow it at its page"):
        base.wait_for(job, "its page")
    job._runner.dataflow_client.modify_job_state.assert_not_called()


class Unreachable(PipelineRunner):
    """Runs the job in a thread, and cannot say how it is doing."""

    def run_pipeline(self, pipeline, options):
        job = self.threads.submit(FnApiRunner().run_pipeline, pipeline, options)
        self.jobs.append(job)
        assert self.reached.wait(60)
        return mock.Mock(state="RUNNING", **{"wait_until_finish.side_effect": OSError("403")})


def test_a_job_publishes_after_its_launcher_has_lost_touch(tmp_path, out, monkeypatch):
    write_parquet(tmp_path / "a.parquet", {"id": [1, 2, 3]})
    runner, resume, publish = Unreachable(), Event(), publishing.publish
    runner.reached, runner.jobs = Event(), []

    def later(*arguments):
        runner.reached.set()
        assert resume.wait(60)
        return publish(*arguments)

    monkeypatch.setattr(publishing, "publish", later)
    monkeypatch.setattr("apache_beam.runners.create_runner", lambda name: runner)
    with ThreadPoolExecutor(1) as runner.threads:
        try:
            with pytest.raises(JobStillRunningError, match="403"):
                flags = ["--shared_filesystem"]
                sw.convert(tmp_path / "a.parquet", out, runner="far", beam_options=flags)
            with pytest.raises(sw.SourceError):
                sw.convert(tmp_path / "absent", out)
            assert "manifest.json" not in os.listdir(out)
        finally:
            resume.set()
        runner.jobs[0].result()

    assert column(out, "id") == [1, 2, 3]
