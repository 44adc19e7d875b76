"""Records for a consumer that already exists: --strict, and fields as features of their own."""

import pytest
import tensorflow as tf

import shardwright as sw
from tests.support import loaded, write_parquet

ROWS = [
    {"user": {"age": 30, "home": {"city": "a"}}, "boxes": [{"x": 0.5, "kind": "cat"}], "n": 1},
    {"user": None, "boxes": [], "n": 2},
    {"user": {"age": 5, "home": None}, "boxes": [{"x": 1.0, "kind": "ant"}] * 2, "n": 3},
]
LIFTED = {
    "age": {"from": "user/age", "default": -1},
    "city": {"from": "user.home.city"},
    "box/x": {"from": "boxes/x", "dtype": "float32"},
    "box/kind": {"from": "boxes/kind", "type": "label"},
}


def source_in(form, tmp_path):
    columns = {name: [row[name] for row in ROWS] for name in ROWS[0]}
    return ROWS if form == "python" else write_parquet(tmp_path / "rows.parquet", columns)


@pytest.mark.parametrize("form", ["parquet", "python"])
def test_only_the_lifted_fields_are_on_the_wire(form, tmp_path, out):
    result = sw.convert(source_in(form, tmp_path), out, schema={"features": LIFTED}, strict=True)

    records = list(tf.data.TFRecordDataset(sw.files(out)).as_numpy_iterator())
    keys = [set(tf.train.Example.FromString(one).features.feature) for one in records]
    assert keys == [set(LIFTED), set(LIFTED) - {"city"}, set(LIFTED) - {"city"}]
    assert [[one[name] for name in LIFTED] for one in loaded(out)] == [
        [30, b"a", [0.5], [1]],
        [-1, b"", [], []],
        [5, b"", [1.0, 1.0], [0, 0]],
    ]
    assert "Left out 3 columns: the rest of user, the rest of boxes, n." in result.notes
    assert sw.encode(ROWS, out) == records == [sw.encode(row, out) for row in ROWS]


def test_without_strict_the_struct_stays_and_with_it_only_named_fields(tmp_path):
    source = source_in("parquet", tmp_path)

    beside = sw.plan(source, schema={"features": {"age": LIFTED["age"]}})
    named = sw.plan(source, schema={"features": {"boxes": {"fields": {"x": {}}}}}, strict=True)

    assert list(beside.schema.features) == ["user", "boxes", "n", "age"]
    assert [leaf.key for leaf in named.leaves] == ["boxes/x"]
    assert named.notes == ["Left out the fields boxes/kind."]


@pytest.mark.parametrize(
    ("values", "key", "cure"),
    [
        ([[1], None], "x__valid", {"omitted": True}),
        ([[1, None], [2]], "x__valid_1", {"default": 0}),
        ([[[1, 2]], [[3, 4], [5, 6]]], "x/ragged_row_lengths_0", {"shape": [None, 2]}),
    ],
)
def test_values_that_need_another_key_are_refused_until_declared(tmp_path, values, key, cure):
    source = write_parquet(tmp_path / "rows.parquet", {"x": values})

    with pytest.raises(sw.SchemaError, match=f"{key} would"):
        sw.plan(source, strict=True)
    cured = sw.plan(source, strict=True, schema={"features": {"x": cure}})
    assert [leaf.values_key for leaf in cured.leaves] == ["x"]


def test_a_misspelt_field_is_refused(tmp_path):
    with pytest.raises(sw.UsageError, match="names 'user/aeg', which the source lacks"):
        sw.plan(source_in("parquet", tmp_path), schema={"features": {"a": {"from": "user/aeg"}}})
