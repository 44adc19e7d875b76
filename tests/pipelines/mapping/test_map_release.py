"""What the user's function needed is given back before the job ends."""

import os
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwright.conversion import progress
from shardwright.conversion.job_files import read_job
from shardwright.pipelines.convert import launch


def has_ended(pid):
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | os.WNOHANG) is not None


@pytest.mark.parametrize("version", [None, "1"])
def test_workers_end_and_only_reusable_outputs_stay(tmp_path, out, version):
    pq.write_table(pa.table({"x": [1, 2, 3]}), source := tmp_path / "in.parquet")
    seen = {}

    def note_process(record):
        (tmp_path / "pid").write_text(str(os.getpid()))
        return record

    class Looking(progress.Watcher):
        def begin(self, stage, total=None):
            if stage == "Publishing":
                seen["outputs"] = len(list(out.rglob("*.outputs")))
                pid, deadline = int((tmp_path / "pid").read_text()), time.monotonic() + 20
                while not (ended := has_ended(pid)) and time.monotonic() < deadline:
                    time.sleep(0.01)
                seen["has ended"] = ended

    options = {"map": note_process, "map_version": version, "workers": 1, "verify": False}
    launch(read_job(source, out, options), Looking())

    assert seen == {"outputs": 1 if version else 0, "has ended": True}
