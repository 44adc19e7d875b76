import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import shardwright as sw
from shardwright.conversion import convert_task, reorder
from shardwright.records import parts
from tests.support import column, rejections, shard_bytes, write_parquet

SCHEMA = {"features": {"age": {"dtype": "int16", "min": 0}, "pair": {"shape": [2]}}}


@pytest.fixture
def source(tmp_path):
    pairs = [[1.5, 2.5]] * 2000
    write_parquet(
        tmp_path / "in/day=03/part-7.parquet",
        {"age": [1] * 2000, "pair": [*pairs[:1204], [1.0], *pairs[1205:]]},
    )
    write_parquet(
        tmp_path / "in/day=04/part-0.parquet", {"age": [*[2] * 17, -3], "pair": pairs[:18]}
    )
    return tmp_path / "in"


def test_bad_records_stop_the_run_and_are_named(source, out):
    with pytest.raises(sw.BadRecordsError) as caught:
        sw.convert(source, out, schema=SCHEMA)

    listed = Path(caught.value.details["rejected_file"])
    assert str(caught.value).splitlines() == [
        "2 of 2,018 records do not fit the schema; nothing was published.",
        "  day=03/part-7.parquet row 1,204  pair: has shape (1,), the schema says (2,)",
        "  day=04/part-0.parquet row 17     age: -3 is below the minimum 0",
        "Fix them, or allow them to be left out with --max-errors 2. Finished work will be reused.",
        f"The list is in {listed}",
    ]
    assert [json.loads(line)["row"] for line in listed.read_text().splitlines()] == [1204, 17]
    assert [path.name for path in out.iterdir()] == ["_staging"]


def test_a_rerun_that_allows_them_reuses_the_work_and_lists_them(source, out, tmp_path):
    with pytest.raises(sw.BadRecordsError):
        sw.convert(source, out, schema=SCHEMA, max_errors=1, workers=1)

    result = sw.convert(source, out, schema=SCHEMA, max_errors="0.1%", workers=3)

    assert (result.read, result.written, result.rejected, result.reused_tasks) == (2018, 2016, 2, 1)
    assert rejections(out)[1] == {
        "file": "day=04/part-0.parquet",
        "row": 17,
        "feature": "age",
        "reason": "-3 is below the minimum 0",
    }
    assert column(out, "age") == [1] * 1999 + [2] * 17
    assert not (out / "_staging").exists()
    sw.convert(source, tmp_path / "fresh", schema=SCHEMA, max_errors=2)
    assert shard_bytes(out) == shard_bytes(tmp_path / "fresh")


def test_only_the_tasks_of_unchanged_files_and_schemas_are_reused(tmp_path, out):
    ages = np.ones(200_000, np.int64)
    for name in "abc":
        write_parquet(tmp_path / f"in/{name}.parquet", {"age": ages})
    write_parquet(tmp_path / "in/b.parquet", {"age": np.append(ages[1:], -1)})
    with pytest.raises(sw.BadRecordsError):
        sw.convert(tmp_path / "in", out, schema={"features": {"age": {"min": 0}}})
    with pytest.raises(sw.BadRecordsError):
        sw.convert(tmp_path / "in", tmp_path / "other", schema={"features": {"age": {"min": 0}}})
    write_parquet(tmp_path / "in/b.parquet", {"age": ages * 5})

    same = sw.convert(tmp_path / "in", out, schema={"features": {"age": {"min": 0}}})
    other = sw.convert(
        tmp_path / "in", tmp_path / "other", schema={"features": {"age": {"dtype": "int8"}}}
    )

    assert (same.reused_tasks, other.reused_tasks) == (2, 0)
    assert sum(column(out, "age")) == 7 * 200_000


def test_a_row_with_two_faults_is_one_rejection(tmp_path, out):
    source = write_parquet(tmp_path / "a.parquet", {"age": [1, 70_000], "pair": [[1, 2], [3]]})

    assert sw.convert(source, out, schema=SCHEMA, max_errors=1).rejected == 1

    (line,) = rejections(out)
    assert (line["reason"], line["also"][0]["feature"]) == ("70000 does not fit int16", "pair")


def test_a_run_that_rejects_everything_publishes_nothing(tmp_path, out):
    source = write_parquet(tmp_path / "a.parquet", {"age": [-1], "pair": [[1, 2]]})

    with pytest.raises(sw.BadRecordsError, match="Fix the source or the schema"):
        sw.convert(source, out, schema=SCHEMA, max_errors="100%")


def test_a_large_run_stops_once_its_budget_is_certainly_exceeded(tmp_path, out):
    source = write_parquet(tmp_path / "a.parquet", {"age": np.full(1_000_000, -1, np.int8)})

    with pytest.raises(sw.BadRecordsError, match=r"^at least") as caught:
        sw.convert(source, out, schema={"features": {"age": {"min": 0}}})

    assert caught.value.details["rejected"] < 500_000


def test_an_unreadable_file_is_named_whatever_the_budget(source, out):
    cut = source / "day=04/part-0.parquet"
    cut.write_bytes(cut.read_bytes()[:-20])

    with pytest.raises(sw.SourceError, match=r"cannot read day=04/part-0.parquet as Parquet"):
        sw.convert(source, out, max_errors="100%")


@pytest.fixture
def small_limit(monkeypatch):
    for module in (convert_task, reorder, parts):
        monkeypatch.setattr(module, "MAX_RECORD_BYTES", 1000)


def test_a_record_past_the_size_limit_is_refused(tmp_path, out, small_limit):
    source = write_parquet(tmp_path / "a.parquet", {"n": [1, 2], "blob": [b"x" * 900, b"x" * 1000]})

    with pytest.raises(
        sw.BadRecordsError, match=r"row 1  blob: the record would take 1,0\d\d bytes"
    ):
        sw.convert(source, out)


def test_a_group_past_the_size_limit_is_named(tmp_path, out, small_limit):
    table = pa.table({"user": ["a", "b", "b", "b"], "blob": [b"x" * 400] * 4})

    with pytest.raises(sw.SchemaError, match="the rows of user='b' would make one record of more"):
        sw.convert(write_parquet(tmp_path / "a.parquet", table), out, group_by="user")
