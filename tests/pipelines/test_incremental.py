import shutil

import numpy as np
import pyarrow as pa
import pytest

import shardwright as sw
from shardwright.sources.parquet import Parquet
from tests.support import column, loaded, manifest_of, shard_bytes, write_parquet


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def night(folder, out):
    """Writes the given files, then runs the nightly job."""

    def run(files=(), **options):
        for name, columns in dict(files).items():
            write_parquet(
                folder / f"{name}.parquet", columns if isinstance(columns, dict) else {"x": columns}
            )
        result = sw.convert(folder, out, incremental=True, **options)
        assert sorted(map(str, out.glob("span-*/train-*.tfrecord"))) == sorted(sw.files(out))
        return result

    return run


def test_new_files_become_a_span_and_old_ones_are_not_opened(night, out, monkeypatch):
    night({"a/1": [1], "a/2": [2]})
    opened, describe = [], Parquet.describe
    monkeypatch.setattr(
        Parquet, "describe", lambda self, unit: (opened.append(unit.name), describe(self, unit))[1]
    )

    result = night({"a/0": [0]})

    assert (result.read, opened) == (1, ["a/0.parquet"])
    assert column(out, "x") == [1, 2, 0]
    assert column(out, "x", spans=1) == [1, 2]
    assert column(out, "x", spans=[result.span]) == [0]
    assert sw.verify(out).records == 3


def test_with_nothing_new_nothing_changes(night, out):
    night({"1": [1], "empty": np.zeros(0, int)})
    before = {path: path.stat().st_mtime_ns for path in out.rglob("*")}

    result = night()

    assert (result.span, result.read) == (None, 0)
    assert {path: path.stat().st_mtime_ns for path in out.rglob("*")} == before


def test_a_changed_file_has_its_span_replaced_in_place(night, out):
    first = night({"1": [1], "2": [2]})
    night({"3": [3]})

    result = night({"2": [20, 21]})

    assert result.replaced == [first.span]
    assert column(out, "x") == [1, 20, 21, 3]
    with pytest.raises(sw.UsageError, match="there is no span 1"):
        sw.load(out, spans=1)


def test_a_file_that_is_emptied_loses_its_records(night, out):
    night({"1": [1]})
    night({"2": [2]})

    night({"2": np.zeros(0, int)})

    assert column(out, "x") == [1]
    assert night().span is None


def test_a_deleted_file_keeps_its_records_and_is_reported(night, folder, out):
    night({"day=1/a": [1]})
    shutil.rmtree(folder / "day=1")

    result = night({"day=2/a": [2, 3]})

    assert result.missing == [str(folder / "day=1/a.parquet")]
    assert any("Kept the records of 1 deleted file" in note for note in result.notes)
    assert column(out, "x") == [1, 2, 3]


def rewrite_the_partition(folder):
    (folder / "b/part-1.parquet").unlink()
    write_parquet(folder / "b/part-9.parquet", {"x": [2, 3]})
    return "holds the rows of", [2, 3]


def move_the_file(folder):
    (folder / "c").mkdir()
    (folder / "b/part-1.parquet").rename(folder / "c/moved.parquet")
    return "seems to have the content of", [2]


@pytest.mark.parametrize("change", [rewrite_the_partition, move_the_file])
@pytest.mark.parametrize(("choice", "old"), [("keep", [1, 2]), ("drop", [1])])
def test_a_file_that_may_replace_a_deleted_one_needs_a_decision(
    night, folder, out, change, choice, old
):
    night({"a/part-0": [1], "b/part-1": [2]})
    why, new = change(folder)

    with pytest.raises(sw.SchemaError, match=f"{why} .*b/part-1.parquet, which is gone"):
        night()
    assert column(out, "x") == [1, 2]
    night(on_missing=choice)

    assert column(out, "x") == old + new
    assert night().span is None


def test_dropping_a_whole_span_needs_no_new_one(night, folder, out):
    night({"1": [1]})
    second = night({"2": [2]})
    (folder / "2.parquet").unlink()

    result = night(on_missing="drop")

    assert (result.span, result.replaced, column(out, "x")) == (None, [second.span], [1])
    assert night({"3": [3]}).span.startswith("span-00003")


def test_the_last_records_cannot_be_dropped(night, folder, out):
    night({"1": [1]})
    (folder / "1.parquet").unlink()

    with pytest.raises(sw.SourceError, match="no record"):
        night(on_missing="drop")

    assert column(out, "x") == [1]


def test_a_changed_file_that_shares_a_span_with_a_deleted_one_stops_the_run(night, folder, out):
    night({"1": [1], "2": [2]})
    (folder / "1.parquet").unlink()

    with pytest.raises(
        sw.SchemaError, match=r"also holds the records of .*1.parquet, which is gone"
    ):
        night({"2": [3]}, on_missing="keep")

    assert column(out, "x") == [1, 2]


def test_files_of_one_name_in_another_source_folder_are_new(folder, out):
    for day in (1, 2):
        write_parquet(folder / f"{day}/part-0.parquet", {"x": [day] * day})
        sw.convert(folder / str(day), out, incremental=True)

    assert column(out, "x") == [1, 2, 2]


def test_options_that_change_the_meaning_stop_the_run(night):
    night({"1": range(100)}, split="train=.5,test=.5")

    with pytest.raises(sw.UsageError, match="--seed: was not given, is now 3"):
        night({"2": [1]}, split="train=.5,test=.5", seed=3)
    assert night(split="train=.5,test=.5", shards=2, workers=1).written == 1


def test_a_feature_cannot_quietly_come_from_another_column(night):
    night({"1": {"a": [1], "b": [2]}}, schema={"features": {"x": {"from": "a"}}}, columns="x")

    with pytest.raises(sw.SchemaError, match=r"published: \{dtype: int64, from: a\}"):
        night({"2": {"a": [1], "b": [2]}}, schema={"features": {"x": {"from": "b"}}}, columns="x")


def test_new_labels_get_new_ids_and_old_ids_stay(night, out):
    labelled = {"features": {"x": {"type": "label"}}}
    night({"1": ["dog", "cat"]}, schema=labelled)

    night({"2": ["ant", "dog"]}, schema=labelled)
    night({"1": ["dog"]}, schema=labelled)

    assert sw.schema(out).features["x"].names == ("cat", "dog", "ant")
    assert column(out, "x") == [1, 2, 1]


def test_new_columns_first_nulls_and_narrower_types_are_accepted(night, out):
    night({"1": {"x": [1], "later": pa.nulls(1)}})

    grid = pa.array([[1.5, 2.5]], pa.list_(pa.float64(), 2))
    night({"2": {"x": pa.array([None], pa.int32()), "later": ["a"], "list": [[1]], "grid": grid}})

    old, new = loaded(out)
    assert np.isnan(old.pop("grid")).all()
    assert old == {
        "x": 1,
        "x__valid": True,
        "later": b"",
        "later__valid": False,
        "list": [],
        "list__valid": False,
        "grid__valid": False,
    }
    assert new == {
        "x": 0,
        "x__valid": False,
        "later": b"a",
        "later__valid": True,
        "list": [1],
        "list__valid": True,
        "grid": [1.5, 2.5],
        "grid__valid": True,
    }
    assert sw.verify(out).records == 2


@pytest.mark.parametrize(
    ("before", "after", "now"),
    [
        (np.array([1], "i4"), [2**40], "{dtype: int64}"),
        ([1], ["a"], "{dtype: string}"),
        ([[1]], [[None]], "{dtype: 'null', shape: [null], nullable: [1]}"),
        ([1], {"y": [1]}, "absent"),
    ],
)
def test_other_drift_stops_the_run_with_a_before_and_after(night, out, before, after, now):
    night({"1": before})
    published = manifest_of(out), shard_bytes(out)

    with pytest.raises(sw.SchemaError) as caught:
        night({"2": after})

    assert "  x\n    published: {dtype: int" in str(caught.value)
    assert f"    now:       {now}\n" in str(caught.value)
    assert (manifest_of(out), shard_bytes(out)) == published
