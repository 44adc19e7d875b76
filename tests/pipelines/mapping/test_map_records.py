"""The user's function on each record of a table."""

import datetime
import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwright as sw
from tests.stores import write_events
from tests.support import (
    column,
    loaded,
    manifest_of,
    rejections,
    shard_bytes,
    span_file,
    write_parquet,
)


@pytest.fixture
def table(tmp_path):
    columns = {
        "id": pa.array(range(6), pa.int16()),
        "x": pa.array([[n, n + 0.5] for n in range(6)], pa.list_(pa.float32(), 2)),
        "tags": [None, *[["a"]] * 5],
        "day": [datetime.date(2024, 1, n + 1) for n in range(6)],
        "note": ["a", None, "c", "d", "e", "f"],
    }
    return write_parquet(tmp_path / "table.parquet", columns)


def test_an_identity_changes_no_byte(table, tmp_path, out):
    options = {"split": "train=0.5,test=0.5", "verify": False}
    sw.convert(table, tmp_path / "plain", **options)

    sw.convert(table, out, map=lambda record: {**record}, **options)

    assert shard_bytes(out) == shard_bytes(tmp_path / "plain")
    for key in ("schema", "source_types"):
        assert manifest_of(out)[key] == manifest_of(tmp_path / "plain")[key]


def test_every_input_is_accounted_for(table, out):
    def several(record):
        if record["id"] == 1:
            return
        for copy in range(2):
            record["x"] *= 2
            yield {"id": record["id"], "x": record["x"], "weekday": record["day"].weekday()}
            assert record["id"] != 4 or copy, "no fours"

    result = sw.convert(table, out, map=several, max_errors=1, limit=5)

    assert loaded(out) == [
        {"id": n, "x": [n * times, (n + 0.5) * times], "weekday": n}
        for n in (0, 2, 3)
        for times in (2, 4)
    ]
    assert result.features == {"id": "int16", "x": "float32 (2,)", "weekday": "int64"}
    counts = result.read, result.added, result.written, result.dropped, result.rejected
    assert counts == (5, 3, 6, 1, 1)
    [line] = rejections(out)
    number = several.__code__.co_firstlineno + 6
    assert (line["file"], line["row"], line["feature"]) == ("table.parquet", 4, "map")
    assert f"AssertionError at test_map_records.py line {number}: no fours" in line["reason"]
    assert "Your function left out 3 columns: tags, day, note." in result.notes
    assert "<b>1</b> dropped by your function" in span_file(out, "report.html").read_text()
    assert sw.verify(out)


def test_the_options_describe_the_output(table, out):
    def derived(record):
        size = record["id"] if record["id"] < 5 else 0.5
        return {"odd": record["id"] % 2, "size": size, "kind": record["note"], "other": object()}

    schema = {"features": {"kind": {"type": "label", "default": "none"}, "size": {"max": 3}}}
    options = {"group_by": "odd", "order_by": "size", "columns": "size,kind", "max_errors": 1}
    result = sw.convert(table, out, map=derived, schema=schema, **options)

    names = result.classes["kind"]
    groups = {one["odd"]: (one["size"], [names[n] for n in one["kind"]]) for one in loaded(out)}
    assert groups == {0: ([0, 2], ["a", "c"]), 1: ([0.5, 1, 3], ["f", "none", "d"])}
    assert [(line["row"], line["feature"]) for line in rejections(out)] == [(4, "size")]


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda record: None, sw.SourceError, "gave no record for any of 6 inputs"),
        (lambda record: 7, sw.BadRecordsError, "row 0  map: gave a int; return a dict"),
        (
            lambda record: {"v": "three" if record["id"] == 3 else 1},
            sw.SchemaError,
            "table.parquet row 3 cannot be stored",
        ),
    ],
)
def test_a_function_that_gives_nothing_to_store_is_refused(table, out, function, error, words):
    with pytest.raises(error, match=words):
        sw.convert(table, out, map=function)

    assert not (out / "manifest.json").exists()


def twice(record):
    yield from (record | {"copy": copy} for copy in range(2) if record["id"] % 3)


def doubled(batch):
    return pa.Table.from_batches([batch, batch]).filter(np.tile(np.array(batch["id"]) % 3 > 0, 2))


@pytest.mark.parametrize("code", [{"map": twice}, {"map_batches": doubled}])
def test_outputs_share_their_inputs_split_on_any_workers(tmp_path, out, dask_cluster, code):
    source = write_events(tmp_path / "source", width=32)
    options = {"split": "train=0.7,test=0.3", "shuffle": True, "verify": False}
    on_dask = {"runner": "dask", "beam_options": [f"--dask_client_address={dask_cluster}"]}
    sw.convert(source, tmp_path / "plain", **options)

    sw.convert(source, out, workers=1, **code, **options)
    sw.convert(source, tmp_path / "two", workers=2, **code, **options)
    sw.convert(source, tmp_path / "dask", **on_dask, **code, **options)

    assert shard_bytes(out) == shard_bytes(tmp_path / "two") == shard_bytes(tmp_path / "dask")
    expected = [n for n in column(tmp_path / "plain", "id", "test") if n % 3]
    assert sorted(column(out, "id", "test")) == sorted(expected * 2)


def test_a_batch_may_come_back_as_a_frame(table, out):
    def framed(batch):
        frame = batch.select(["id", "note"]).to_pandas()
        return frame[frame.id > 0].assign(half=frame.id / 2)

    result = sw.convert(table, out, map_batches=framed)

    assert (result.dropped, result.features["id"]) == (1, "int16")
    assert column(out, "half") == [0.5, 1, 1.5, 2, 2.5]
    assert result.features["note"] == "string with nulls"


def test_data_from_python_is_mapped_too(out):
    pairs = [(np.arange(3) + n, n) for n in range(3)]

    sw.convert(pairs, out, map=lambda one: {"sum": one["f0"].sum() + one["f1"]}, columns="sum")

    assert loaded(out) == [{"sum": 3}, {"sum": 7}, {"sum": 11}]


def test_the_class_names_in_a_hub_file_survive(tmp_path, out):
    stated = {"info": {"features": {"y": {"_type": "ClassLabel", "names": ["pos", "neg"]}}}}
    table = pa.table({"y": [1, 0]}, metadata={"huggingface": json.dumps(stated)})
    pq.write_table(table, source := tmp_path / "hub.parquet")
    schema = {"features": {"y": {"type": "label"}}}

    result = sw.convert(source, out, schema=schema, map=lambda one: one | {"seen": one["y"]})

    assert result.classes == {"y": ["pos", "neg"]}
    assert loaded(out) == [{"y": 1, "seen": b"neg"}, {"y": 0, "seen": b"pos"}]


def counting(log):
    def note(record):
        with open(log, "a") as file:
            file.write(f"{record['id']}\n")
        return record if record["id"] < 100 else None

    return note


def test_plan_tries_a_sample(tmp_path):
    source = write_parquet(tmp_path / "a.parquet", {"id": np.arange(2000) % 200})

    plan = sw.plan(source, map=counting(tmp_path / "log"))

    assert len((tmp_path / "log").read_text().split()) == 128
    assert list(plan.schema.features) == ["id"]
    assert "tried on 128 of 2,000 rows" in plan.notes[-1]


@pytest.mark.parametrize(("version", "calls"), [(None, 12), ("1", 6)])
def test_work_is_reused_only_under_a_version(table, tmp_path, out, version, calls):
    log, schema = tmp_path / "log", {"features": {"id": {"max": 4}}}
    options = {"map": counting(log), "map_version": version, "schema": schema, "verify": False}
    with pytest.raises(sw.BadRecordsError):
        sw.convert(table, out, **options)

    result = sw.convert(table, out, max_errors=1, **options)

    assert len(log.read_text().split()) == calls
    assert (result.written, result.reused_tasks) == (5, int(bool(version)))


def test_increments_map_each_file_once_and_keep_to_a_version(tmp_path, out):
    source, log = tmp_path / "days", tmp_path / "log"
    options = {"map": counting(log), "incremental": True, "verify": False}
    for day, ids in enumerate([[1, 2, 100], [101], [3]]):
        write_parquet(source / f"day-{day}.parquet", {"id": ids})
        assert sw.convert(source, out, map_version="1", **options).dropped == (day < 2)

    assert sw.convert(source, out, map_version="1", **options).span is None
    assert log.read_text().split() == ["1", "2", "100", "101", "3"]
    assert column(out, "id") == [1, 2, 3]
    with pytest.raises(sw.UsageError, match="--map-version: was 1, is now 2"):
        sw.convert(source, out, map_version="2", **options)
    assert "_staging" not in os.listdir(out)


def test_a_buffer_that_the_function_reuses_is_copied_each_time(tmp_path, out):
    source, buffer = write_parquet(tmp_path / "a.parquet", {"id": np.arange(2500)}), [0]

    def with_buffer(record):
        buffer[0] = record["id"]
        record["again"] = buffer
        return record

    sw.convert(source, out, map=with_buffer, verify=False)

    assert column(out, "again") == [[n] for n in range(2500)]
