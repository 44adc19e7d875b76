"""A structure that drops a mask never turns a null into a value."""

import io
import math
import runpy
from pathlib import Path

import PIL.Image
import pyarrow as pa
import pytest
import tensorflow as tf

import shardwright as sw
from shardwright.dataset import parser
from tests.support import as_python, column, loaded, span_file, write_parquet


def png():
    PIL.Image.new("RGB", (1, 1), "white").save(file := io.BytesIO(), "png")
    return file.getvalue()


# The first row is the split train, and the second is test.
COLUMNS = {
    "part": ["train", "test"],
    "y": [1, None],
    "flag": [True, None],
    "text": ["a", None],
    "price": [0.5, None],
    "kind": ["cat", None],
    "filled": [1, None],
    "items": [[1], [2, None]],
    "reals": [[0.5], None],
    "pair": pa.array([[1, 2], None], pa.list_(pa.int64(), 2)),
    "gappy": pa.array([[1, None], None], pa.list_(pa.int64(), 2)),
    "at": [{"x": 1, "z": 0.5}, None],
    "photo": [png(), None],
}
FEATURES = {"kind": {"type": "label"}, "filled": {"default": 7}, "photo": {"type": "image"}}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("nulls") / "out"
    sw.convert(pa.table(COLUMNS), out, schema={"features": FEATURES}, split_by="part", verify=False)
    return out


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        *((name, f"{name}__valid") for name in ("y", "flag", "text", "reals", "pair", "photo")),
        ("items", "items__valid_1"),
        ("at/x", "at__valid"),
    ],
)
def test_the_split_that_holds_a_null_is_refused_with_the_remedy(out, name, mask):
    with pytest.raises(sw.UsageError, match=f"`{name}` holds nulls .* Add `{mask}`"):
        sw.load(out, "test", structure=name)


def test_the_split_without_nulls_loads(out):
    names = ("y", "flag", "text", "items", "reals", "pair", "at/x", "photo")

    assert loaded(out, structure=names) == [(1, True, b"a", [1], [0.5], [1, 2], 1, [[[255] * 3]])]


def test_nulls_that_show_need_no_mask(out):
    names = ("price", "at/z", "kind", "filled", "y", "y__valid")

    [(price, z, *others)] = loaded(out, "test", structure=names)

    assert math.isnan(price) and math.isnan(z)
    assert others == [-1, 7, 0, False]


def test_one_mask_answers_for_another_only_where_it_covers_the_nulls(out):
    assert loaded(out, "test", structure=("gappy", "gappy__valid")) == [([0, 0], False)]
    assert loaded(out, "test", structure=("gappy", "gappy__valid_1")) == [([0, 0], [False] * 2)]
    with pytest.raises(sw.UsageError, match="Add `gappy__valid_1`"):
        sw.load(out, structure=("gappy", "gappy__valid"))


def test_a_span_older_than_a_column_is_refused_in_format_1():
    rows = Path(__file__).parents[1] / "released" / "format-1" / "rows"

    with pytest.raises(sw.UsageError, match="Add `seen__valid`"):
        sw.load(rows, structure="seen")
    assert column(rows, "seen", spans=2) == [1_704_067_200_000_000]


def test_a_null_far_into_a_split_is_found_by_its_count_or_when_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(parser, "_PREVIEW_BYTES", 0)
    source = write_parquet(tmp_path / "a.parquet", {"y": [1, 2, None], "z": [[1], [2], [None]]})
    sw.convert(source, out := tmp_path / "out", verify=False)

    with pytest.raises(sw.UsageError, match="Add `y__valid`"):
        sw.load(out, structure="y")
    for batch_size in (None, 2):
        dataset = sw.load(out, structure="z", batch_size=batch_size)
        with pytest.raises(tf.errors.InvalidArgumentError, match="Add `z__valid_1`"):
            list(dataset)


def test_a_stored_structure_is_guarded_in_the_generated_reader_too(tmp_path):
    source = write_parquet(tmp_path / "a.parquet", {n: COLUMNS[n] for n in ("part", "y")})
    out = tmp_path / "out"
    sw.convert(source, out, schema={"structure": ["y"]}, split_by="part", verify=False)
    read = runpy.run_path(span_file(out, "reader.py"))["load"]

    assert [as_python(record) for record in read("train")] == loaded(out) == [(1,)]
    for load in (read, lambda split: sw.load(out, split)):
        with pytest.raises(ValueError, match="Add `y__valid`"):
            load("test")


def test_a_feature_that_foreign_records_lack_is_refused(tmp_path):
    for split, names in {"train": ["x", "y"], "test": ["x"]}.items():
        example = tf.train.Example()
        for name in names:
            example.features.feature[name].int64_list.value.append(3)
        with tf.io.TFRecordWriter(str(tmp_path / f"{split}.tfrecord")) as writer:
            writer.write(example.SerializeToString())

    assert loaded(tmp_path, structure=("x", "y")) == [(3, 3)]
    with pytest.raises(sw.UsageError, match="Add `y__valid`"):
        sw.load(tmp_path, "test", structure=("x", "y"))
