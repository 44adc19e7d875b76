import datetime
import decimal

import numpy as np
import pyarrow as pa
import pytest

from shardwright.schemas import Feature, dtypes
from shardwright.schemas.checks import check

NAN_REMEDY = "; keep it a float, or make it a null. In a DataFrame, a `default` fills it"


def checked(values, **spec):
    """The value of each row, or in place of a bad one its reason."""
    batch, problems = check(pa.record_batch({"x": values}), {"x": Feature.from_spec(spec)})
    batch.validate(full=True)
    assert batch["x"].type == Feature.from_spec(spec).arrow_type()
    reasons = {problem.row: problem.reason for problem in problems}
    return [reasons.get(row) or batch["x"][row].as_py() for row in range(len(batch))]


def unfit(value, dtype):
    return f"{value} does not fit {dtype}"


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([127, 128, -129], "int8", [127, unfit(128, "int8"), unfit(-129, "int8")]),
        ([-1, 5], "uint64", [unfit(-1, "uint64"), 5]),
        (pa.array([2**63], pa.uint64()), "int64", [unfit(2**63, "int64")]),
        (
            [2.0, 2.5, float("nan")],
            "int32",
            [2, unfit(2.5, "int32"), unfit("nan", "int32") + NAN_REMEDY],
        ),
        ([2.0**63, -(2.0**63)], "int64", [unfit(2.0**63, "int64"), -(2**63)]),
        ([2**24, 2**24 + 1], "float32", [2.0**24, unfit(2**24 + 1, "float32")]),
        ([2**63 - 1], "float64", [unfit(2**63 - 1, "float64")]),
        (
            [0.1, 1e39, float("inf")],
            "float32",
            [np.float32(0.1), unfit("1e+39", "float32"), np.inf],
        ),
        ([0, 1, 2], "bool", [False, True, unfit(2, "bool")]),
        (["7", "x", "300"], "int8", [7, unfit("'x'", "int8"), unfit("'300'", "int8")]),
        (["0.5", "1e39"], "float32", [0.5, unfit("'1e39'", "float32")]),
        ([b"ok", b"\xff"], "string", ["ok", unfit(b"\xff", "string")]),
        ([1.25, 1.255], "decimal(5, 2)", [decimal.Decimal("1.25"), unfit(1.255, "decimal(5, 2)")]),
        ([decimal.Decimal("1.50"), decimal.Decimal("2.00")], "int8", [unfit("1.50", "int8"), 2]),
        (
            pa.array([0, 1], pa.timestamp("s")),
            "date32",
            [datetime.date(1970, 1, 1), unfit("1970-01-01 00:00:01", "date32")],
        ),
        (
            pa.array([1000, 1], pa.duration("ms")),
            "duration[s]",
            [datetime.timedelta(seconds=1), unfit(1, "duration[s]")],
        ),
    ],
)
def test_a_value_fits_a_declared_dtype_or_is_bad(values, dtype, expected):
    assert checked(values, dtype=dtype) == expected


@pytest.mark.parametrize(
    ("values", "shape", "expected"),
    [
        ([[[[1, 2]]]], [2], [[1, 2]]),
        ([[1, 2]], [1, 2, 1], [[[[1], [2]]]]),
        ([[[1], [2]]], [1, 2], [[[1, 2]]]),
        ([[5], [6], [7, 8]], [], [5, 6, "has shape (2,), the schema says ()"]),
        ([5], [1], [[5]]),
        ([[[1, 2, 3]], [[4]]], [None], [[1, 2, 3], [4]]),
        (
            [[1, 2], [1], []],
            [2],
            [
                [1, 2],
                "has shape (1,), the schema says (2,)",
                "has shape (0,), the schema says (2,)",
            ],
        ),
        ([[[1, 2], [3]]], [2, 2], ["has shape (2, 1 to 2), the schema says (2, 2)"]),
        ([[1, 2, 3, 4]], [2, 2], ["has shape (4,), the schema says (2, 2)"]),
        ([[[1, 2, 3], [4, 5, 6]]], [3, 2], ["has shape (2, 3), the schema says (3, 2)"]),
        ([5], [2], ["has shape (), the schema says (2,)"]),
    ],
)
def test_only_axes_of_one_are_dropped_or_added(values, shape, expected):
    assert checked(values, dtype="int64", shape=shape) == expected


def test_a_fault_deep_in_a_row_is_that_rows():
    values = [[{"n": [1]}], [], [{"n": []}, {"n": [2, 9]}], [{"n": [None]}], [None]]
    fields = {"n": {"dtype": "int8", "shape": [None], "max": 5}}

    assert checked(values, fields=fields, shape=[None]) == [
        [{"n": [1]}],
        [],
        "9 is above the maximum 5",
        "holds a null; `nullable: [1]` in the schema allows that",
        "holds a null; `nullable: [1]` in the schema allows that",
    ]


def test_values_hidden_under_a_null_array_do_not_come_through():
    hidden = pa.FixedSizeListArray.from_arrays(pa.array([1, 2]), 2, mask=pa.array([True]))
    feature = Feature.from_spec({"dtype": "int64", "shape": [2], "nullable": True})

    batch, _ = check(pa.record_batch({"x": hidden}), {"x": feature})

    assert batch["x"].values.to_pylist() == [None, None]


def test_a_label_must_be_among_the_names():
    names = {"type": "label", "names": ["no", "yes"]}

    assert checked(["yes", "maybe"], **names) == [1, "'maybe' is not among the names (no, yes)"]
    assert checked([1, 2], **names) == [1, "2 is not the id of one of the 2 names"]
    assert checked([True], **names) == [1]
    assert checked([7, 3], type="label", names=[3, 7]) == [1, 0]
    assert checked([2.0, 0.5], type="label", names=[0.5, 2]) == [1, 0]


def test_a_permuted_tensor_loads_in_its_logical_order():
    logical = np.arange(24).reshape(1, 2, 3, 4).transpose(0, 3, 1, 2)
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], permutation=[2, 0, 1])
    column = pa.ExtensionArray.from_storage(kind, pa.array([range(24)], kind.storage_type))

    assert checked(column, dtype="int64", shape=[4, 2, 3]) == logical.tolist()


@pytest.mark.parametrize(
    ("first", "second", "both"),
    [
        ("int32", "int64", "int64"),
        ("int8", "uint8", "int16"),
        ("int32", "float32", "float64"),
        ("int64", "uint64", None),
        ("int64", "float64", None),
        ("decimal(5, 2)", "decimal(4, 0)", "decimal(6, 2)"),
        ("timestamp[ms]", "timestamp[us]", "timestamp[us]"),
        ("timestamp[ms]", "timestamp[ms, UTC]", None),
        ("string", "int8", None),
    ],
)
def test_dtypes_unify_only_without_loss(first, second, both):
    assert dtypes.unify(first, second) == dtypes.unify(second, first) == both
