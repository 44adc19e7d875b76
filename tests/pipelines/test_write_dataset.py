import json
import typing

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import shardwright as sw
from shardwright.transforms import bundles, write_dataset
from tests.support import column, loaded, rejections, shard_bytes


def write(elements, out, runner=FnApiRunner, flags=(), before=None, **options):
    """Runs a pipeline that ends in WriteDataset, and gives the results that came out of it."""
    log = out.with_name("results.jsonl")

    def save(result):
        with open(log, "ab") as file:
            file.write(result.to_bytes())

    pipeline = beam.Pipeline(runner(), PipelineOptions(list(flags), save_main_session=False))
    rows = pipeline | beam.Create(elements)
    _ = (rows | before if before else rows) | sw.WriteDataset(out, **options) | beam.Map(save)
    job = pipeline.run()
    try:
        job.wait_until_finish()
    finally:
        if hasattr(job, "client"):
            job.client.close()
    return [json.loads(line) for line in log.read_text().splitlines()]


@pytest.mark.parametrize(
    "name", ["fnapi", "bundle-based", pytest.param("dask", marks=pytest.mark.services)]
)
def test_every_runner_writes_the_same_records(name, out, request):
    runner, flags = FnApiRunner, ["--direct_num_workers=2"]
    if name == "bundle-based":
        runner = BundleBasedDirectRunner
    elif name == "dask":
        from apache_beam.runners.dask.dask_runner import DaskRunner

        address = request.getfixturevalue("dask_cluster")
        runner, flags = DaskRunner, [f"--dask_client_address={address}", "--dask_partition_size=20"]
    # Bundles differ in their types and shapes, and only one has the note.
    rows = [{"id": n, "x": n if n < 30 else n / 2, "t": np.ones(n // 20, "i1")} for n in range(50)]
    rows[49]["note"] = "last"
    schema = {"features": {"id": {"min": 1}}}

    (result,) = write(rows, out, runner, flags, schema=schema, max_errors=1)

    assert (result["read"], result["written"], result["verified"]) == (50, 49, True)
    records = sorted(loaded(out, structure=("id", "x", "t", "note__valid")))
    assert records == [(r["id"], r["x"], r["t"].tolist(), "note" in r) for r in rows[1:]]
    assert [line["reason"] for line in rejections(out)] == ["0 is below the minimum 1"]
    assert not (out / "_staging").exists()


def test_python_data_gives_the_same_bytes_on_a_cluster(tmp_path, dask_cluster):
    source = {"x": np.arange(3e6, dtype="f4").reshape(1000, -1), "name": [*map(str, range(1000))]}
    options = {"shard_size": "4MB", "shuffle": True, "verify": False}
    sw.convert(source, tmp_path / "held", **options)
    flags = [f"--dask_client_address={dask_cluster}"]
    sw.convert(source, tmp_path / "spooled", runner="dask", beam_options=flags, **options)
    assert len(shard_bytes(tmp_path / "held")) > 1
    assert shard_bytes(tmp_path / "spooled") == shard_bytes(tmp_path / "held")


class Ride(typing.NamedTuple):
    id: int
    stops: list[int]


def test_rows_batches_and_windows(out):
    def element(n):
        kinds = [
            {"id": n, "stops": (n,)},
            beam.Row(id=n, stops=[n]),
            Ride(n, [n]),
            pa.record_batch({"id": [n], "stops": [[n]]}),
        ]
        return beam.window.TimestampedValue(kinds[n % 4], n)

    windowed = beam.Map(element) | beam.WindowInto(beam.window.FixedWindows(3))
    write(range(8), out, before=windowed, split="a=0.5,b=0.5", verify=False)
    records = loaded(out, "a") + loaded(out, "b")
    assert sorted(records, key=lambda r: r["id"]) == [{"id": n, "stops": [n]} for n in range(8)]


def test_a_bundle_that_runs_or_arrives_twice_counts_once(out, monkeypatch):
    finish, gather = write_dataset._Bundle.finish, bundles._gather
    spooled = []

    def finish_after_a_twin(bundle):
        twin = write_dataset._Bundle(bundle._job)
        for number in range(5):
            twin.add({"id": number})
        spooled.append(finish(twin).files[0].file.size)
        return finish(bundle)

    monkeypatch.setattr(write_dataset._Bundle, "finish", finish_after_a_twin)
    monkeypatch.setattr(bundles, "_gather", lambda pair, then: gather((0, [*pair[1]] * 2), then))
    write([{"id": number} for number in range(5)], out, verify=False)
    assert spooled
    assert sorted(column(out, "id")) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("rows", "message"),
    [([], "has no records"), ([{"x": 1}, {"x": "one"}], "x: {dtype: string}")],
)
@pytest.mark.parametrize("runner", [FnApiRunner, BundleBasedDirectRunner])
def test_bad_data_fails_the_pipeline_and_leaves_nothing(rows, message, runner, out):
    with pytest.raises(Exception, match=message):
        write(rows, out, runner)
    assert not list(out.rglob("*"))


def test_options_that_cannot_apply_are_refused(out):
    with pytest.raises(sw.UsageError, match="runner"):
        sw.WriteDataset(out, runner="dask")
    with pytest.raises(sw.UsageError, match="on_missing"):
        write([{"x": 1}], out, incremental=True, on_missing="drop")
