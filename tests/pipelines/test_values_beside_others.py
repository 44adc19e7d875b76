"""A value's fate does not depend on the values in its batch, nor on its being in a dict."""

from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import shardwright as sw
from shardwright.conversion.check_elements import Checker
from shardwright.dataset import marks
from tests.support import column

BAD = "rejected"
EAST, WEST = (datetime(2020, 1, 1, tzinfo=timezone(timedelta(hours=h))) for h in (2, -5))
MAP = {"type": "map", "shape": [None]}
MAP |= {"fields": {"key": {"dtype": "string"}, "value": {"dtype": "int64"}}}
DECIMALS = [Decimal("1.5"), Decimal("2.125"), "z", Decimal("1.5")]


def checker(**features):
    return Checker.of({"features": features})


@pytest.mark.parametrize(
    ("spec", "values", "expected"),
    [
        ({"type": "label"}, DECIMALS, ["1.5", "2.125", "z", "1.5"]),
        ({"dtype": "float32"}, [0.5, 16777217, 3], [0.5, BAD, 3.0]),
        ({"dtype": "string"}, [0.5, 10**15, True], ["0.5", "1000000000000000", "true"]),
        ({"dtype": "string", "shape": [None]}, [DECIMALS[:2]], [["1.5", "2.125"]]),
        ({"fields": {"a": {"dtype": "float32"}}}, [{"a": 0.5}, {"a": 16777217}], [{"a": 0.5}, BAD]),
        ({"names": ["true", "false", "2"]}, [2, True, False], ["2", "true", "false"]),
        ({"dtype": "timestamp[us]"}, [EAST], [BAD]),
        ({"dtype": "date32"}, [EAST, WEST], [date(2020, 1, 1)] * 2),
        ({"dtype": "int64"}, [datetime(2020, 1, 1), date(2020, 1, 1), 5], [BAD, BAD, 5]),
        (
            {"dtype": "int64", "counts": "timestamp[s]"},
            [datetime(2020, 1, 1), date(2020, 1, 1)],
            [1577836800] * 2,
        ),
        ({"fields": {"a": {"dtype": "int8", "nullable": True}}}, [{}], [{"a": None}]),
        (
            MAP,
            [{"b": 2}, [("a", 1)], [{"value": 3, "key": "c"}], {}],
            [[("b", 2)], [("a", 1)], [("c", 3)], []],
        ),
    ],
)
def test_a_value_is_checked_as_it_is_alone(spec, values, expected):
    def outcomes(rows):
        for one in checker(x=spec).check(rows):
            if isinstance(one, dict):
                yield one["record"]["row"], BAD
            else:
                yield from zip(one["row"].to_pylist(), one["x"].to_pylist(), strict=True)

    rows = [{"row": row, "x": value} for row, value in enumerate(values)]
    assert dict(outcomes(rows)) == dict(enumerate(expected))
    assert dict(pair for row in rows for pair in outcomes([row])) == dict(enumerate(expected))


def test_a_conversion_casts_each_value_from_its_own_type(out):
    columns = {
        "kind": [*DECIMALS, "z", "z"],
        "text": [0.5, 10**15, True, 2, "a", "a"],
        "single": [0.5, 1, 2, 3, 16777217, 0.5],
        "time": [datetime(2020, 1, 1)] * 5 + [EAST],
        "map": [{"b": 2}, [("a", 1)], {}, {"c": 3}, {}, {}],
    }
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    dtypes = {"text": "string", "single": "float32", "time": "timestamp[us]"}
    features = {"kind": {"type": "label"}, "map": MAP}
    features |= {name: {"dtype": dtype} for name, dtype in dtypes.items()}

    result = sw.convert(rows, out, schema={"features": features}, max_errors=2)

    assert (result.written, result.rejected) == (4, 2)
    assert sw.schema(out).features["kind"].names == ("1.5", "2.125", "z")
    assert column(out, "text") == [b"0.5", b"1000000000000000", b"true", b"2"]
    assert [one["map"]["value"].numpy().tolist() for one in sw.load(out)] == [[2], [1], [], [3]]


def test_no_column_is_lost_to_another_of_its_name():
    twice = pa.RecordBatch.from_arrays([pa.array([1]), pa.array([2])], ["x", "x"])
    with pytest.raises(sw.UsageError, match="two columns have this name"):
        list(checker(x={"dtype": "int64"}).check([twice]))
    renaming = checker(x={"from": "A", "dtype": "int64"})
    (rejected,) = renaming.check([{"A": 1, "x": 5}])
    assert "also the schema's name for 'A'" in rejected["reason"]
    with pytest.raises(sw.UsageError, match="also the schema's name for 'A'"):
        list(renaming.encode([pa.record_batch({"A": [1], "x": [5]})]))


@pytest.mark.parametrize(
    ("spec", "values", "message"),
    [
        ({}, [[1, 2]], "give its dtype"),
        ({"dtype": "int64"}, [[1, 2]], r"the schema says \(\)"),
        ({"dtype": "int64"}, [date(2020, 1, 1)], "say what its integers count"),
    ],
)
def test_no_batch_decides_how_records_are_encoded(spec, values, message):
    with pytest.raises(sw.ShardwrightError, match=message):
        list(checker(x=spec).encode([pa.record_batch({"x": values})]))


def test_an_image_of_two_axes_keeps_them():
    (batch,) = checker(x={"type": "image"}).check([{"x": np.zeros((2, 3), np.uint8)}])
    assert marks.feature_of(marks.mark_of(batch.schema.field("x"))).shape == (2, 3)
