import datetime
import decimal

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import shardwright as sw
from tests.support import column, loaded, span_file, write_parquet


def stored(out):
    records = tf.data.TFRecordDataset(sw.files(out)).as_numpy_iterator()
    return [tf.train.Example.FromString(record).features.feature for record in records]


def test_awkward_values_come_back_exact_in_their_own_dtypes(tmp_path, out):
    tensor = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(6, dtype="f4").reshape(1, 2, 3))
    columns = {
        "f64": ([0.620390625], tf.float64, 0.620390625),
        "i64": ([10236529664], tf.int64, 10236529664),
        "u64": (pa.array([2**64 - 1], pa.uint64()), tf.uint64, 2**64 - 1),
        "nul": ([b"\0\0"], tf.string, b"\0\0"),
        "f16": (np.array([0.1], "f2"), tf.float16, float(np.float16(0.1))),
        "tiny": (np.array([1e-45], "f4"), tf.float32, float(np.float32(1e-45))),
        "i8": (np.array([-128], "i1"), tf.int8, -128),
        "flag": ([True], tf.bool, True),
        "day": ([datetime.date(1970, 1, 11)], tf.int64, 10),
        "at": (pa.array([5], pa.timestamp("us", "Asia/Tokyo")), tf.int64, 5),
        "price": ([decimal.Decimal("-12.34")], tf.int64, -1234),
        "wide": ([decimal.Decimal("1" * 20 + ".5")], tf.string, b"1" * 20 + b".5"),
        "kind": (pa.array(["a"]).dictionary_encode(), tf.string, b"a"),
        "view": (
            pa.array(["longer than twelve bytes"], pa.string_view()),
            tf.string,
            b"longer than twelve bytes",
        ),
        "tensor": (tensor, tf.float32, [[0, 1, 2], [3, 4, 5]]),
        "pixels": (pa.array([[255] * 64], pa.list_(pa.uint8(), 64)), tf.uint8, [255] * 64),
    }
    source = write_parquet(tmp_path / "a.parquet", {n: c[0] for n, c in columns.items()})

    result = sw.convert(source, out)

    spec = sw.load(out).element_spec
    assert {name: one.dtype for name, one in spec.items()} == {n: c[1] for n, c in columns.items()}
    assert loaded(out) == [{name: c[2] for name, c in columns.items()}]
    assert spec["tensor"].shape == (2, 3)
    assert stored(out)[0]["pixels"].bytes_list.value == [b"\xff" * 64]
    assert sw.schema(out).features["at"].dtype == "timestamp[us, Asia/Tokyo]"
    assert any("raw bytes, in f64. --float32" in note for note in result.notes)


def test_nulls_load_with_a_mask_or_as_the_default(tmp_path, out):
    columns = {
        "list": [[1, None, 3], [], None],
        "text": ["", None, "a"],
        "age": [None, 4, None],
        "none": pa.nulls(3),
        "grid": [None, [[1.0, 2.0]], None],
        "whole": [[], [1], []],
    }
    declared = {"age": {"default": -1}, "grid": {"shape": [1, 2], "default": 9}}

    sw.convert(write_parquet(tmp_path / "a.parquet", columns), out, schema={"features": declared})

    (batch,) = loaded(out, batch_size=3)
    assert batch == {
        "list": [[1, 0, 3], [], []],
        "list__valid": [True, True, False],
        "list__valid_1": [[True, False, True], [], []],
        "text": [b"", b"", b"a"],
        "text__valid": [True, False, True],
        "age": [-1, 4, -1],
        "none": [0, 0, 0],
        "none__valid": [False] * 3,
        "grid": [[[9, 9]], [[1, 2]], [[9, 9]]],
        "whole": [[], [1], []],
    }
    assert ["text" in record for record in stored(out)] == [True, False, True]


def test_files_unify_without_loss(tmp_path, out):
    write_parquet(tmp_path / "in/1.parquet", {"n": np.array([1], "i4"), "s": [{"a": 1}], "l": [[]]})
    write_parquet(
        tmp_path / "in/2.parquet",
        {"new": ["x"], "n": [2**40], "s": [{"a": 2, "b": "y"}], "l": [["z"]]},
    )
    write_parquet(tmp_path / "in/3.parquet", {"n": pa.array([], pa.string())})

    sw.convert(tmp_path / "in", out)

    assert loaded(out) == [
        {
            "n": 1,
            "s": {"a": 1, "b": b"", "b__valid": False},
            "l": [],
            "new": b"",
            "new__valid": False,
        },
        {
            "n": 2**40,
            "s": {"a": 2, "b": b"y", "b__valid": True},
            "l": [b"z"],
            "new": b"x",
            "new__valid": True,
        },
    ]


def test_plan_lists_every_conflict_and_a_declared_dtype_settles_it(tmp_path, out):
    write_parquet(tmp_path / "in/1.parquet", {"a": [1], "b": [1], "c": [1]})
    write_parquet(tmp_path / "in/2.parquet", {"a": ["2"], "b": [0.5], "c": [2]})

    assert sw.plan(tmp_path / "in").conflicts == [
        "a: {dtype: int64} in 1.parquet; {dtype: string} in 2.parquet",
        "b: {dtype: int64} in 1.parquet; {dtype: float64} in 2.parquet",
    ]
    with pytest.raises(sw.SchemaError, match="leave 2 features without a type"):
        sw.convert(tmp_path / "in", out)
    sw.convert(
        tmp_path / "in",
        out,
        schema={"features": {"a": {"dtype": "int8"}, "b": {"dtype": "float64"}}},
    )
    assert loaded(out) == [{"a": 1, "b": 1.0, "c": 1}, {"a": 2, "b": 0.5, "c": 2}]


def test_float32_is_a_float_list_and_an_overflow_is_a_bad_record(tmp_path, out):
    source = write_parquet(tmp_path / "a.parquet", {"x": [0.1, 1e300], "s": [{"y": [0.2]}] * 2})

    result = sw.convert(source, out, float32=True, max_errors=1)

    (record,) = stored(out)
    assert record["x"].float_list.value == [np.float32(0.1)]
    assert record["s/y"].float_list.value == [np.float32(0.2)]
    assert result.rejected == 1
    assert not any("raw bytes" in note for note in result.notes)


def test_labels_are_given_or_discovered_in_a_stable_order(tmp_path, out):
    write_parquet(
        tmp_path / "in/1.parquet",
        {"pet": ["dog", "cat"], "n": [10, 2], "tags": [["b"], []], "same": [1, 0]},
    )
    write_parquet(
        tmp_path / "in/2.parquet",
        {"pet": ["ant", None], "n": [2, 9], "tags": [["a", "b"], []], "same": [0, 0]},
    )
    declared = {name: {"type": "label"} for name in ("pet", "n", "tags")}
    declared["same"] = {"type": "label", "names": ["different", "same"]}

    sw.convert(tmp_path / "in", out, schema={"features": declared})

    assert {name: feature.names for name, feature in sw.schema(out).features.items()} == {
        "pet": ("ant", "cat", "dog"),
        "n": ("2", "9", "10"),
        "tags": ("a", "b"),
        "same": ("different", "same"),
    }
    assert loaded(out, batch_size=4) == [
        {
            "pet": [2, 1, 0, -1],
            "pet__valid": [True, True, True, False],
            "n": [2, 0, 0, 1],
            "tags": [[1], [], [0, 1], []],
            "same": [1, 0, 0, 0],
        }
    ]


def test_columns_can_be_chosen_renamed_and_dropped(tmp_path, out):
    import pandas as pd

    frame = pd.DataFrame({"a": [1], "b": [2], "c": [3], "d.e": [4]}, index=[9])
    frame.to_parquet(tmp_path / "a.parquet")
    declared = {"features": {"first": {"from": "a"}, "b": {"drop": True}}}

    sw.convert(tmp_path / "a.parquet", out, schema=declared)
    sw.convert(tmp_path / "a.parquet", tmp_path / "some", schema=declared, columns="d.e,first")

    assert loaded(out) == [{"first": 1, "c": 3, "d.e": 4}]
    assert loaded(tmp_path / "some") == [{"d.e": 4, "first": 1}]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"columns": "agee"}, "no column 'agee'. Did you mean 'age'"),
        (
            {"schema": {"features": {"Age": {}}}},
            "names 'Age', which the source lacks. Did you mean 'age'",
        ),
        ({"schema": {"features": {"age": {"dtype": "flaot32"}}}}, "Did you mean 'float32'"),
        (
            {"schema": {"features": {"age": {"shpe": [1]}}}},
            "age: a tensor has no key 'shpe'. Did you mean 'shape'",
        ),
        (
            {"schema": {"features": {"age": {"default": "old"}}}},
            "default: 'old' does not fit int64",
        ),
        ({"schema": {"structure": ["age", "nope"]}}, "the structure names 'nope'"),
        ({"order_by": "age"}, "needs --group-by"),
    ],
)
def test_mistakes_are_explained_before_any_work(tmp_path, options, words):
    with pytest.raises(sw.UsageError, match=words):
        sw.plan(write_parquet(tmp_path / "a.parquet", {"age": [1]}), **options)


def test_two_features_with_one_key_are_refused(tmp_path):
    source = write_parquet(tmp_path / "a.parquet", {"a": [{"b": 1}], "a/b": [2]})

    with pytest.raises(sw.SchemaError, match="stored under the name 'a/b'"):
        sw.plan(source)


def test_nesting_has_a_limit(tmp_path, out):
    def nested(levels):
        value = 7
        for _ in range(levels):
            value = [value]
        return value

    sw.convert(write_parquet(tmp_path / "a.parquet", {"x": [nested(32)]}), out)

    assert column(out, "x") == [nested(32)]
    too_deep = write_parquet(tmp_path / "b.parquet", {"x": [nested(33)], "y": [1]})
    assert "nested more than 32 levels deep" in sw.plan(too_deep).conflicts[0]


def test_the_stored_schema_file_gives_the_same_schema_again(tmp_path, out):
    columns = {
        "no": [None, 1.0],
        "m": pa.array([[("k", [1])], None], pa.map_(pa.string(), pa.list_(pa.int8()))),
        "l": ["007", "1e3"],
    }
    source = write_parquet(tmp_path / "a.parquet", columns)
    sw.convert(
        source,
        out,
        sequence=True,
        schema={"features": {"l": {"type": "label"}, "no": {"default": float("inf")}}},
    )

    assert sw.plan(source, schema=span_file(out, "schema.yaml")).schema == sw.schema(out)
