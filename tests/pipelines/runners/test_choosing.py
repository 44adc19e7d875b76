"""Names of runners, and what each refuses before it starts."""

import pytest

import shardwright as sw
from shardwright.conversion.options import Options
from shardwright.pipelines import runners
from tests.support import shard_bytes, write_parquet


def choose(name, *flags):
    return runners.choose(Options.read({"runner": name}), flags)


@pytest.mark.parametrize(
    ("name", "flags", "kind"),
    [
        (None, [], "Direct"),
        ("DirectRunner", [], "Direct"),
        ("apache_beam.runners.direct.direct_runner.DirectRunner", [], "Direct"),
        ("DaskRunner", [], "Dask"),
        ("apache_beam.runners.dask.dask_runner.DaskRunner", [], "Dask"),
        (None, ["--runner", "DataflowRunner"], "Dataflow"),
        ("dataflow", ["--runner=DataflowRunner"], "Dataflow"),
        ("FlinkRunner", [], "Generic"),
    ],
)
def test_spellings(name, flags, kind):
    assert type(choose(name, *flags)).__name__ == kind


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("dataflow", []),
        ("flink", []),
        ("dask", ["--dask_client_address=tcp://scheduler.example:8786"]),
        ("dask", ["--dask_client_address", "192.0.2.1:8786"]),
    ],
)
def test_a_remote_runner_refuses_local_paths(name, flags):
    with pytest.raises(sw.UsageError, match=r"^/data/in is a local path"):
        choose(name, *flags).check(["gs://b/in", "/data/in"])


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("dataflow", [], "is a local path"),
        ("dataflow", ["--shared_filesystem", "--project=p"], "needs --region, --temp_location"),
        ("dataflw", [], "Did you mean 'dataflow'"),
        ("dask", ["--runner=DataflowRunner"], "given twice"),
    ],
)
def test_a_refusal_comes_before_anything_is_written(cli, tmp_path, out, name, flags, message):
    code, _, said = cli("convert", tmp_path / "in", "-o", out, "--runner", name, "--", *flags)
    assert (code, message in said, out.exists()) == (2, True, False)


def test_workers_that_share_the_disk_may_use_it():
    assert not choose("dask", "--dask_client_address=tcp://127.0.0.1:8786").is_remote
    assert not choose("flink", "--environment_type=LOOPBACK").is_remote
    shared = choose("dask", "--dask_scheduler_file=/nfs/scheduler.json", "--shared_filesystem")
    shared.check(["/nfs/in"])
    assert shared.is_remote


def test_another_beam_runner_gives_the_same_bytes_and_messages(tmp_path, out):
    source = write_parquet(tmp_path / "in.parquet", {"id": range(50)})
    other = {"runner": "BundleBasedDirectRunner"}
    sw.convert(source, out)

    sw.convert(source, tmp_path / "other", **other)
    assert shard_bytes(tmp_path / "other") == shard_bytes(out)

    with pytest.raises(sw.BadRecordsError, match=r"^1 of 50 records does not fit"):
        sw.convert(source, tmp_path / "bad", schema={"features": {"id": {"min": 1}}}, **other)
