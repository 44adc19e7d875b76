"""What a table's metadata hides: its index, the type of an empty column, and large values."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import shardwright as sw
from shardwright.sources.base import Piece, Unit
from shardwright.sources.parquet import Parquet
from shardwright.storage import stat
from tests.support import column, write_parquet

LARGE = "x" * 100_000


@pytest.mark.parametrize("kind", ["parquet", "feather"])
def test_a_named_range_index_is_a_column(tmp_path, out, kind):
    table = pd.DataFrame({"x": range(5)}, pd.RangeIndex(10, 0, -2, name="user"))
    options = {"row_group_size": 2} if kind == "parquet" else {"chunksize": 2}
    getattr(table, f"to_{kind}")(source := tmp_path / f"a.{kind}", **options)
    sw.convert(source, out, verify=False)
    assert column(out, "user") == [10, 8, 6, 4, 2]


def test_an_index_of_rows_that_were_cut_is_named_and_not_invented(tmp_path):
    table = pa.table(pd.DataFrame({"x": range(5)}, pd.RangeIndex(5, name="user")))
    plan = sw.plan(write_parquet(tmp_path / "a.parquet", table.slice(2)))
    assert list(plan.schema.features) == ["x"]
    assert any("index user" in note for note in plan.notes)


@pytest.mark.parametrize("kind", ["parquet", "feather"])
def test_a_column_of_nulls_takes_the_other_files_type(tmp_path, kind):
    for name, values in {"a": [np.nan], "b": ["word"], "c": pd.array([None], "Int8")}.items():
        getattr(pd.DataFrame({"x": values}), f"to_{kind}")(tmp_path / f"{name}.{kind}")
    assert sw.plan(tmp_path).schema.features["x"].to_spec() == {"dtype": "string", "nullable": True}
    assert sw.plan(tmp_path / f"c.{kind}").schema.features["x"].dtype == "int8"


def test_a_column_of_nulls_before_and_after_the_day_that_fills_it(tmp_path, out):
    nothing = pa.array([None], pa.float64())
    for day, values in enumerate([nothing, ["word"], nothing]):
        write_parquet(tmp_path / f"in/{day}.parquet", {"id": [day], "x": values})
        sw.convert(tmp_path / "in", out, incremental=True, verify=False)
    sw.export(out, tmp_path / "back.parquet")
    assert pa.parquet.read_table(tmp_path / "back.parquet")["x"].to_pylist() == [None, "word", None]


@pytest.mark.parametrize(
    ("first", "large", "options"),
    [
        (None, LARGE, {}),
        ("small", LARGE, {}),
        (None, LARGE, {"row_group_size": 2000}),
        (None, LARGE, {"use_dictionary": False, "compression": "zstd"}),
        (None, [LARGE], {}),
        (None, {"n": 1, "text": LARGE}, {}),
    ],
    ids=["nulls", "small", "groups", "plain", "lists", "structs"],
)
def test_batches_stay_small_when_large_values_come_late(tmp_path, first, large, options):
    both = pa.array([first, large])
    values = pa.chunked_array([both.take([0] * 2000), *[both.take([1] * 100)] * 20])
    source = write_parquet(tmp_path / "a.parquet", {"x": values}, **options)
    unit = Unit("a.parquet", (stat(str(source)),), "ns")

    sizes = [batch.columns.nbytes for batch in Parquet().read([Piece(unit, 0, 4000)], ["x"])]

    assert sum(sizes) > 200_000_000
    assert max(sizes) < 70_000_000
