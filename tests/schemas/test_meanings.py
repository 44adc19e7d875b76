"""Values whose meaning is more than their type: units, indexes, gaps in labels, dates as text."""

import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwright as sw
from shardwright.schemas import text_order
from shardwright.schemas.checks import check
from shardwright.schemas.features import Feature
from tests.support import column

LABEL = {"type": "label"}
NEW_YEAR = datetime.datetime(2024, 1, 1)


@pytest.fixture
def convert(tmp_path, out):
    """Adds files with a column x, a list as Parquet and a text as CSV, and gives x as it loads."""

    def run(spec, files, **options):
        (source := tmp_path / "in").mkdir(exist_ok=True)
        for name, values in files.items():
            if isinstance(values, str):
                (source / f"{name}.csv").write_text("x\n" + values.replace(" ", "\n") + "\n")
            else:
                table = values if isinstance(values, pa.Table) else pa.table({"x": values})
                pq.write_table(table, source / f"{name}.parquet")
        sw.convert(source, out, schema={"features": {"x": spec}}, verify=False, **options)
        return column(out, "x")

    return run


def checked(values, **spec):
    rows, problems = check(pa.record_batch({"x": values}), {"x": Feature.from_spec(spec)})
    return [one.reason for one in problems] or rows["x"].to_pylist()


@pytest.mark.parametrize(
    ("texts", "bounds"),
    [
        (["2024/03/01"], ["2024-06-01"]),
        (["2024.03.01"], ["2024-06-01"]),
        (["2024-06"], ["2024-06-01"]),
        (["09:30"], ["09:30:00"]),
        (["2024/03/01", "2024-06-01"], []),
        (["2024-11-03 01:30:00 EDT", "2024-11-03 01:10:00 EST"], []),
        (["2024-11-03 01:30:00 -0400", "2024-11-03 01:10:00 -0500"], []),
    ],
)
def test_dates_that_are_not_written_alike_are_not_compared_as_text(texts, bounds):
    with pytest.raises(ValueError, match="parse"):
        text_order.dtype_for(text_order.examples(pa.array(texts, pa.large_string())), bounds)


def test_a_bound_may_be_coarser_than_the_text_and_a_finer_one_compares_times():
    assert text_order.dtype_for(["2024/03/01"], ["2024/06"]) == "string"
    assert text_order.dtype_for(["2024-06-01"], ["2024-06-01T00:00"]) == "timestamp[us]"


def test_times_as_integers_count_one_unit_in_all_files_and_increments(convert):
    at = {unit: pa.array([NEW_YEAR], pa.timestamp(unit)) for unit in ("ms", "us", "ns")}
    spec = {"dtype": "int64"}
    convert(spec, {"a": at["ms"], "b": at["us"]}, incremental=True)
    assert convert(spec, {"c": at["ns"]}, incremental=True) == [1704067200000000] * 3


def test_dates_beside_times_as_integers_need_their_unit(convert):
    files = {"a": pa.array([NEW_YEAR], pa.timestamp("ms")), "b": [NEW_YEAR.date()]}
    with pytest.raises(sw.SchemaError, match="counts: date32"):
        convert({"dtype": "int64"}, files)
    assert convert({"dtype": "int64", "counts": "timestamp[s]"}, {}) == [1704067200] * 2


def test_digits_that_spell_a_date_are_no_count_of_days_unless_declared():
    reasons = checked([2024, 202401, 240131, 19723], dtype="date32")
    assert [reason.split()[0] for reason in reasons] == ["2024", "202401", "240131"]
    assert checked([2024], dtype="date32", counts="date32") == [datetime.date(1975, 7, 18)]
    assert checked([1704067200], dtype="timestamp[us]", counts="timestamp[s]") == [NEW_YEAR]


def test_letters_as_bool_and_the_remedy_for_nan():
    assert checked(["t", "f", "T", "false"], dtype="bool") == [True, False, True, False]
    assert "`default`" in checked([1.0, float("nan")], dtype="int64")[0]


def test_a_period_is_refused(tmp_path):
    frame = pd.DataFrame({"p": pd.period_range("2024-01", periods=2, freq="M")})
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.parquet"):
        with pytest.raises(sw.SchemaError, match="to_timestamp"):
            sw.convert(source, tmp_path / "out")


@pytest.mark.parametrize("is_saved", [False, True])
def test_an_unnamed_index_that_holds_data_is_a_feature(is_saved, tmp_path, out):
    frame = pd.DataFrame({"v": [1, 2]}, index=["ann", "bo"])
    frame.to_parquet(tmp_path / "a.parquet")
    sw.convert(tmp_path / "a.parquet" if is_saved else frame, out, verify=False)
    assert column(out, "__index_level_0__") == [b"ann", b"bo"]


@pytest.mark.parametrize("name", [None, "__null_dask_index__"])
def test_row_numbers_are_left_out_and_named(name, tmp_path, out):
    frame = pd.DataFrame({"v": [1, 2, 3]}, index=pd.Index([7, 3, 4], name=name))
    frame.to_parquet(tmp_path / "a.parquet")
    result = sw.convert(tmp_path / "a.parquet", out, verify=False)
    assert list(sw.schema(out).features) == ["v"]
    assert f"Left out {name or '__index_level_0__'}" in str(result)


@pytest.mark.parametrize("values", [[1.0, float("nan"), 10.0, 2.0], "1.0 nan 10.0 2.0"])
def test_nan_among_numbers_is_no_class_and_they_are_in_numeric_order(values, convert):
    assert convert(LABEL, {"a": values}) == [0, -1, 2, 1]


def test_nan_among_words_is_a_class(convert):
    assert convert(LABEL, {"a": ["nan", "eng"]}) == [1, 0]


def test_minus_one_beside_ids_must_be_explained(convert):
    with pytest.raises(sw.SchemaError, match="missing: -1"):
        convert(LABEL, {"a": "0 1", "b": "-1"})
    assert convert(LABEL | {"missing": -1}, {}) == [0, 1, -1]


@pytest.mark.parametrize("spec", [LABEL, {"names": ["pos", "neg"]}])
def test_a_class_label_of_the_hub_keeps_its_names_and_ids(spec, convert, out):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features({"x": datasets.ClassLabel(names=["pos", "neg"])})
    table = pa.table({"x": [1, 0, -1]}, features.arrow_schema)
    with pytest.raises(sw.UsageError, match="in that order"):
        convert({"names": ["neg", "pos"]}, {"a": table})
    assert convert(spec, {}) == [1, 0, -1]
    assert sw.schema(out).features["x"].names == ("pos", "neg")


@pytest.mark.parametrize(
    "files", [{"a": ["cat", "dog"], "b": [1, 0]}, {"a": "cat dog", "b": "1 0"}]
)
def test_names_beside_ids_must_be_explained(files, convert):
    with pytest.raises(sw.SchemaError, match="may be their ids"):
        convert(LABEL, files)
    assert convert({"names": ["dog", "cat"]}, {}) == [1, 0, 1, 0]


def test_a_misspelt_field_is_refused_but_one_that_some_files_have_is_not(convert, tmp_path):
    with pytest.raises(sw.UsageError, match=r"no field 'agee'.*age"):
        convert({"fields": {"agee": {"dtype": "int8"}}}, {"a": [{"age": 1}], "b": [{"id": 2}]})
    schema = {"features": {"x": {"fields": {"age": {"dtype": "int8"}}}}}
    sw.convert(tmp_path / "in", tmp_path / "fine", schema=schema, verify=False)
    assert sw.schema(tmp_path / "fine").features["x"].fields["age"].dtype == "int8"


def test_an_ordered_category_is_not_ordered_as_text(out):
    levels = ["low", "mid", "high"]
    frame = pd.DataFrame({"u": 1, "x": pd.Categorical(levels, levels, ordered=True)})
    with pytest.raises(sw.SchemaError, match="ordered category"):
        sw.convert(frame, out, group_by="u", order_by="x")
