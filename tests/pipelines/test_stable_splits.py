"""A record keeps its split, or the run stops."""

import datetime
import gzip
import json
import shutil
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import shardwright as sw
from shardwright.records.keys import value_keys
from tests.pipelines.stored import stored
from tests.support import write_parquet

RELEASED = Path(__file__).parents[1] / "released" / "format-1"
OPTIONS = {"split": "train=0.7,test=0.3", "verify": False}


def held_out(out, below=10**9):
    return [i for i in stored(out, "id", "test") if i < below]


def write_ids(path, ids):
    return write_parquet(path, {"id": np.array(ids)})


def times(unit, *seconds):
    start = datetime.datetime(2024, 1, 1)
    return pa.array([start + datetime.timedelta(seconds=s) for s in seconds], pa.timestamp(unit))


def decimals(scale, *texts):
    return pa.array(map(Decimal, texts), pa.decimal128(12, scale))


@pytest.mark.parametrize(
    ("published", "first", "second"),
    [
        ("string", pa.array(["1", "20"], pa.large_string()), pa.array([1, 20])),
        ("int8", pa.array([1, 2**40]), pa.array(["1", str(2**40)], pa.large_string())),
        ("int64", pa.array([1, 20]), pa.array([1.0, 20.0])),
        ("float32", pa.array([0.1, 0.7], pa.float32()), pa.array([0.1, 0.7])),
        ("timestamp[ms]", times("ms", 0, 10), times("s", 0, 10)),
        ("timestamp[s]", times("ms", 10, 0.5), times("ns", 10, 0.5)),
        ("decimal(9, 1)", decimals(2, "1.5", "10.25"), decimals(4, "1.5", "10.25")),
    ],
)
def test_a_key_has_one_hash_in_any_type(published, first, second):
    one, other = (value_keys([keys], 2, 0, "split", [published]) for keys in (first, second))

    assert one.tolist() == other.tolist()
    assert one[0] != one[1]


@pytest.mark.parametrize("columns", [None, "id"])
def test_users_keep_their_split_when_their_column_is_retyped(tmp_path, out, columns):
    options = OPTIONS | {"split_by": "user", "columns": columns}
    (tmp_path / "in").mkdir()
    rows = "".join(f"{i},{i}\n" for i in range(200))
    (tmp_path / "in/1.csv").write_text(f"user,id\n{rows}guest,200\n")
    sw.convert(tmp_path / "in", out, incremental=True, **options)
    first = held_out(out, 200)
    (tmp_path / "in/2.csv").write_text(f"user,id\n{rows}")

    sw.convert(tmp_path / "in", out, incremental=True, **options)
    assert held_out(out, 200) == first * 2
    (tmp_path / "in/1.csv").unlink()
    sw.convert(tmp_path / "in", out, overwrite=True, **options)
    assert held_out(out) == first


def test_rows_keep_their_split_in_any_company(tmp_path, out):
    jan, feb = tmp_path / "in/jan", tmp_path / "in/feb"
    write_ids(jan / "part-0.parquet", range(300))
    write_ids(feb / "part-0.parquet", range(300, 600))
    sw.convert(jan, out, **OPTIONS)
    first = held_out(out)

    sw.convert([feb, jan], out, incremental=True, **OPTIONS)
    both = held_out(out)
    assert both[: len(first)] == first
    assert [i - 300 for i in both[len(first) :]] != first
    for sources in ([feb, jan], tmp_path / "in"):
        sw.convert(sources, out, overwrite=True, **OPTIONS)
        assert sorted(held_out(out)) == both
    moved = shutil.move(tmp_path / "in", tmp_path / "moved")
    sw.convert([moved / "jan", moved / "feb/*.parquet"], tmp_path / "fresh", **OPTIONS)
    assert held_out(tmp_path / "fresh") == both


@pytest.mark.parametrize("mode", ["incremental", "overwrite"])
def test_a_rewritten_file_keeps_its_splits_or_stops_the_run(tmp_path, out, mode):
    options, path = OPTIONS | {mode: True}, tmp_path / "in/a.parquet"
    sw.convert(write_ids(path, range(300)).parent, out, **options)
    first = held_out(out)

    for ids, words in [(range(1, 300), "would move"), (range(1000, 1300), "cannot be recognised")]:
        with pytest.raises(sw.SchemaError, match=f"{words}(.|\n)*--split-by"):
            sw.convert(write_ids(path, ids).parent, out, **options)
    corrected = [-1 if i == first[0] else i for i in range(900)]
    sw.convert(write_ids(path, corrected).parent, out, **options)
    assert held_out(out, 300) == [-1, *first[1:]]

    path.unlink()
    write_ids(path.with_name("a-v2.parquet"), [*corrected, 900])
    sw.convert(path.parent, out, **options, on_missing="replace" if mode == "incremental" else None)
    assert held_out(out, 300) == [-1, *first[1:]]


def test_the_same_file_written_again_can_be_converted_with_other_options(tmp_path, out):
    columns = {"id": range(300), "other": range(300)}
    sw.convert(write_parquet(tmp_path / "a.parquet", columns), out, **OPTIONS)
    first = held_out(out)

    write_parquet(tmp_path / "a.parquet", columns)
    sw.convert(tmp_path / "a.parquet", out, overwrite=True, columns="id", **OPTIONS)

    assert held_out(out) == first


def test_a_rolling_window_passes_but_not_old_rows_under_the_next_name(tmp_path, out):
    options = OPTIONS | {"overwrite": True}
    old = write_ids(tmp_path / "in/day-1.parquet", range(300))
    sw.convert(old.parent, out, **options)
    old.unlink()

    with pytest.raises(sw.SchemaError, match="--split-by"):
        sw.convert(
            write_ids(old.with_name("day-2.parquet"), range(250, 600)).parent, out, **options
        )
    sw.convert(write_ids(old.with_name("day-2.parquet"), range(300, 600)).parent, out, **options)

    assert sorted(stored(out, "id") + held_out(out)) == list(range(300, 600))


def released(name, out, source):
    """A copy of a data set, as if its files had been in `source`."""
    shutil.copytree(RELEASED / name, out)
    (path,) = out.glob("span-*/sources.jsonl.gz")
    text = gzip.decompress(path.read_bytes()).decode()
    path.write_bytes(gzip.compress(text.replace('"/data', json.dumps(str(source))[:-1]).encode()))
    return held_out(out)


@pytest.mark.parametrize("mode", ["incremental", "overwrite"])
def test_rows_of_the_first_release_keep_their_split(tmp_path, out, mode):
    first = released("split-rows", out, tmp_path / "in")
    write_ids(tmp_path / "in/jan/part-0.parquet", [*range(40), 100])
    write_ids(tmp_path / "in/feb/part-0.parquet", range(40, 80))

    sw.convert([tmp_path / "in/jan", tmp_path / "in/feb"], out, **OPTIONS, **{mode: True})
    sw.convert(tmp_path / "in", tmp_path / "fresh", **OPTIONS)

    assert held_out(out, 80) == first
    assert sorted(held_out(tmp_path / "fresh", 80)) == first


@pytest.mark.parametrize(("name", "columns"), [("split-keys", None), ("split-unstored", "id")])
def test_keys_of_the_first_release_keep_their_split(tmp_path, out, name, columns):
    first = released(name, out, tmp_path)
    rows = "".join(f"{i},{i}\n" for i in range(40))
    (tmp_path / "in").mkdir()
    (tmp_path / "in/1.csv").write_text(f"user,id\n{rows}guest,40\n")
    (tmp_path / "in/2.csv").write_text(f"user,id\n{rows}")

    sw.convert(tmp_path / "in", out, incremental=True, split_by="user", columns=columns, **OPTIONS)

    assert held_out(out) == first + [i for i in first if i < 40]
