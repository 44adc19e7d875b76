"""Witnesses agree with every right conversion, and with no wrong one."""

import ast
import datetime
import decimal
import itertools
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.dataset import agreement, witnesses
from shardwright.records.columns import shred
from shardwright.schemas.arrays import from_numbers
from shardwright.schemas.checks import check
from shardwright.schemas.features import Feature
from shardwright.schemas.inference import infer
from shardwright.schemas.layout import leaves
from shardwright.schemas.schema import Schema
from shardwright.sources.base import Batch, Origin
from tests import strategies

PARIS = "timestamp[us, Europe/Paris]"
NOON = datetime.datetime(2024, 7, 1, 12)


def differences(source, feature, converted=None):
    """For each good row of `source`, against what `converted`, by default the same, becomes."""
    schema = Schema({"x": Feature.from_spec(feature) if isinstance(feature, dict) else feature})
    layout, rows = leaves(schema), len(source)
    written = pa.record_batch({"x": source if converted is None else converted})
    checked, problems = check(written, schema.features)
    good = ~np.isin(np.arange(rows), [one.row for one in problems])
    batch = Batch(pa.record_batch({"x": source}), [Origin("a.parquet", 0, rows)])
    taken = witnesses.Sampler(schema, layout, rows).take(batch, schema.features, good)
    columns = shred(checked.filter(pa.array(good)), layout)
    parked = (witnesses.Witness(*one) for one in json.loads(json.dumps(taken)))
    return [
        agreement.disagreement(one, one.position, columns, layout, [False] * len(layout))
        for one in parked
    ]


@pytest.mark.parametrize("module", [witnesses, agreement])
def test_the_second_leg_imports_nothing_else_of_the_package(module):
    tree = ast.parse(Path(module.__file__).read_text())
    run = [one for one in tree.body if not ast.unparse(one).startswith("if TYPE_CHECKING:")]
    imports = [
        ast.unparse(node).split()[1]
        for node in itertools.chain.from_iterable(map(ast.walk, run))
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert "numpy" in imports
    assert {one for one in imports if one.startswith(("shardwright", "."))} <= {agreement.__name__}


def nullable(feature):
    fields = {name: nullable(one) for name, one in getattr(feature, "fields", {}).items()}
    feature = feature.with_nulls(*range(len(feature.shape) + 1))
    return feature.but(fields=fields) if fields else feature


@settings(max_examples=150)
@given(strategies.tables())
def test_any_nesting_agrees_with_itself(table):
    for column in table.columns:
        source = column.combine_chunks()
        found = differences(source, nullable(infer(source.type)))
        assert found
        assert not any(found)


@settings(max_examples=300)
@given(st.data())
def test_axes_of_one_may_come_and_go_and_defaults_may_fill(data):
    sizes = st.lists(st.sampled_from([None, 1, 2]), max_size=3)
    kind, shape = pa.int8(), data.draw(sizes)
    for size in data.draw(sizes):
        kind = pa.list_(kind, size or -1)
    values = strategies.values(kind, data.draw(st.booleans()))
    source = pa.array(data.draw(st.lists(values, min_size=1, max_size=4)), kind)
    spec = {"dtype": "int16", "shape": shape, "default": data.draw(st.sampled_from([None, 7]))}
    assert not any(differences(source, nullable(Feature.from_spec(spec))))


TEXTS = [
    ["1", " 2 ", "+3", "-0", "1e3", "0x1F", "007", "1.0", "20240101", "18446744073709551615"],
    ["0.1", "1.50", "nan", "-inf", "1e-50", "16777217", "0.30000000000000004", ".5", "1" * 70],
    ["true", "F", "t", "False", "0", "", "NA", "größe", "x" * 300, None],
    ["2024-07-01", "2024-07-01 12:30", "2024-07-01T12", "2024-07-01T12:30:01.123456789"],
    ["2024-07-01T00:00:00Z", "2024-01-01 00:00:00.500+05:30", "1900-01-01", "2100-07-01 00:00"],
    ["12:30", "12:30:01.25", "2024-07-01T12:00+02", "0001-01-01", "9999-12-31 23:59:59"],
]
NUMBERS = [0, 1, 2, -1, 100, 86_400_000, 20240101, 1_719_784_800, 2**53 + 1, None]
TIMES = [pa.timestamp(u, z) for u in ("s", "ns") for z in (None, "UTC", "Europe/Paris", "+05:30")]
TIMES += [pa.date64(), pa.time64("us"), pa.duration("ms")]
SOURCES = [
    *(pa.array(texts, kind) for texts in TEXTS for kind in (pa.string(), pa.binary_view())),
    *(pa.array(NUMBERS).view(kind) for kind in (pa.int64(), pa.uint64(), *TIMES)),
    *(pa.array([0, 1, 19_000, None], kind) for kind in (pa.date32(), pa.time32("s"))),
    *(
        pa.array(np.array([0.1, 1, -0.0, 2.5, 1e-7, 60_000, np.nan, np.inf], width))
        for width in ("f2", "f4", "f8")
    ),
    pa.array([1e22, 1e300, 5e-324, 1 / 3]),
    pa.array([True, False, None]),
    pa.array([0, 3, None], pa.int8()).view(pa.bool8()),
    pa.array(["1", None, "0", "1"]).dictionary_encode(),
    pa.RunEndEncodedArray.from_arrays([2, 3], [1, None]),
    pa.array(map(decimal.Decimal, ["1.50", "-0.01", "0", "1"]), pa.decimal128(9, 2)),
    pa.array(map(decimal.Decimal, ["1e-9", "1e40", "0"]), pa.decimal256(60, 9)),
]
DTYPES = "bool int8 int64 uint64 float16 float32 float64 complex64 string binary date32 date64"
DTYPES += " time[s] time[ns] duration[s] duration[us] timestamp[s] timestamp[ns] timestamp[ms,UTC]"
DTYPES += " timestamp[us,Europe/Paris] timestamp[s,+05:30] decimal(9,2) decimal(38,9) decimal(9,-2)"
FEATURES = [
    *({"dtype": dtype} for dtype in DTYPES.split()),
    *(
        {"dtype": dtype, "counts": counts}
        for dtype in ("int64", "timestamp[ms]", "date32", PARIS)
        for counts in ("timestamp[s]", "timestamp[ms, UTC]", PARIS, "date32", "duration[ms]")
    ),
    {"dtype": "float32", "default": 0.1},
    {"dtype": "string", "default": 5},
    {"dtype": "date32", "default": "2020-02-29"},
    {"dtype": "decimal(9, 2)", "default": 1.1},
    {"dtype": "date32", "parse": "%Y%m%d"},
    {"dtype": "time[us]", "parse": "%H:%M"},
    {"type": "label", "names": ["a", "b", "c"], "default": "b"},
    {"type": "label", "names": ["2", "1", "0.1", "-0", "nan", "x" * 300, "1.5", "2024-07-01"]},
    {"type": "label", "names": ["true", "false", "1970-01-02", "00:00:01"]},
    {"type": "label", "names": ["2", "1", "0"], "ids": True, "default": "2"},
    {"type": "label", "names": ["2", "0", "F"], "missing": ["NA", "1", "true", "0.1"]},
]


@pytest.mark.parametrize("feature", FEATURES, ids=str)
def test_no_cast_raises_a_false_alarm(feature):
    found = [one for source in SOURCES for one in differences(source, feature | {"nullable": True})]
    assert found
    assert [one for one in found if one] == []


def tensors(values, **more):
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 2], **more)
    return pa.ExtensionArray.from_storage(kind, pa.array(values, pa.list_(pa.int64(), 4)))


def struct_of(kind="struct", **fields):
    return {"type": kind, "fields": {name: {"dtype": dtype} for name, dtype in fields.items()}}


ENTRIES = pa.map_(pa.string(), pa.int64())
LONG = b"a" * (3 << 20)
WRONG = [
    ({"dtype": "int64"}, ["12"], ["13"]),
    ({"dtype": "uint64"}, [str(2**64 - 1)], [str(2**64 - 2)]),
    ({"dtype": "float32"}, [0.1], [0.10000001]),
    ({"dtype": "float64"}, ["0.1"], [float(np.float32(0.1))]),
    ({"dtype": "bool"}, ["t"], ["f"]),
    ({"dtype": "string"}, [1.5], [2.5]),
    ({"dtype": "string"}, ["007"], ["7"]),
    ({"dtype": "string"}, [NOON], [NOON.replace(hour=1)]),
    ({"dtype": "binary"}, [LONG + b"b"], [LONG + b"c"]),
    ({"dtype": "decimal(9, 2)"}, ["1.50"], ["15"]),
    ({"dtype": "decimal(30, 2)"}, [decimal.Decimal("1.5")], [decimal.Decimal("1.51")]),
    ({"dtype": "timestamp[ns]"}, ["2024-01-01 00:00:00.000000001"], ["2024-01-01"]),
    ({"dtype": PARIS}, [NOON], [NOON.replace(tzinfo=datetime.UTC)]),
    ({"dtype": "date32", "parse": "%d/%m/%Y"}, ["01/02/2024"], ["02/01/2024"]),
    ({"dtype": "timestamp[ms]", "counts": "timestamp[s]"}, [5000], [5]),
    ({"dtype": "int64", "nullable": True}, pa.array([None], pa.int64()), [0]),
    ({"dtype": "int64", "nullable": True}, [0], [None]),
    ({"dtype": "int64", "default": 7}, [None], [0]),
    ({"type": "label", "names": ["cat", "dog"]}, ["cat"], ["dog"]),
    ({"type": "label", "names": ["1", "2"]}, [1], [2]),
    ({"type": "label", "names": ["cat", "dog"]}, [1], [0]),
    ({"dtype": "int64", "shape": [None]}, [[1, 2, 3]], [[3, 2, 1]]),
    ({"dtype": "int64", "shape": [None]}, [[1, 2]], [[1, 2, 3]]),
    ({"dtype": "int64", "shape": [None]}, [[*range(9999)]], [[*range(9998), 0]]),
    ({"dtype": "int64", "shape": [None, None]}, [[[1], [2, 3]]], [[[1, 2], [3]]]),
    ({"dtype": "int64", "shape": [None], "nullable": True}, [[]], [None]),
    ({"dtype": "int64", "shape": [2]}, [[[1], [2]]], [[[2], [1]]]),
    ({"dtype": "int64", "shape": [2, 2]}, tensors([[1, 2, 3, 4]]), tensors([[1, 3, 2, 4]])),
    (struct_of(a="int64", b="int64"), [{"a": 1, "b": 2}], [{"a": 2, "b": 1}]),
    (
        struct_of("map", key="string", value="int64") | {"shape": [None]},
        pa.array([[("a", 1), ("b", 2)]], ENTRIES),
        pa.array([[("a", 2), ("b", 1)]], ENTRIES),
    ),
]


@pytest.mark.parametrize(("feature", "source", "other"), WRONG, ids=lambda one: str(one)[:40])
def test_another_value_is_told_from_the_right_one(feature, source, other):
    source, other = (one if isinstance(one, pa.Array) else pa.array(one) for one in (source, other))
    assert differences(source, feature) == [None]
    [found] = differences(source, feature, other)
    assert found.startswith("differs from a.parquet row 0: x")


@pytest.mark.parametrize(
    ("feature", "source"),
    [
        ({"dtype": "int64", "shape": [2, 2]}, tensors([[1, 2, 3, 4]], permutation=[1, 0])),
        ({"dtype": "complex64"}, from_numbers(np.array([0.1 + 2j]))),
        ({"dtype": "float32"}, from_numbers(np.array([0.1 + 0j]))),
        ({"dtype": "int8", "shape": [None]}, pa.array([[1, 2]], pa.list_view(pa.int8()))),
        ({"dtype": "int8", "shape": [None], "nullable": True, "omitted": True}, pa.nulls(1)),
        ({"dtype": "binary"}, pa.array([bytes(range(16))], pa.uuid())),
    ],
    ids=lambda one: str(getattr(one, "type", "")),
)
def test_rare_arrow_types_raise_no_false_alarm(feature, source):
    assert differences(source, feature) == [None]


@pytest.mark.parametrize("others", [[[1]], [[1], [2, 3]]])
def test_a_default_fills_a_null_list_beside_a_row_of_a_wrong_shape(others):
    feature = Feature.from_spec({"dtype": "int64", "shape": [2], "default": 7})
    checked, _ = check(pa.record_batch({"x": [None, *others]}), {"x": feature})
    assert checked["x"][0].as_py() == [7, 7]


def test_a_witness_of_a_huge_record_is_small_and_holds_no_other_column_or_field():
    values = pa.FixedSizeListArray.from_arrays(pa.array(np.zeros(10**7, np.uint8)), 10**7)
    columns = {"x": values, "s": [{"kept": "open", "other": "secret"}], "left_out": ["secret"]}
    specs = {"x": {"dtype": "uint8", "shape": [10**7]}, "s": struct_of(kept="string")}
    schema = Schema({name: Feature.from_spec(spec) for name, spec in specs.items()})
    batch = Batch(pa.record_batch(columns), [Origin("a.parquet", 0, 1)])
    sampler = witnesses.Sampler(schema, leaves(schema), 1)
    text = json.dumps(sampler.take(batch, schema.features, np.ones(1, bool)))
    assert "open" in text
    assert "secret" not in text
    assert len(text) < 2000
