import decimal
import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import shardwright as sw
from shardwright.reporting import gathering, merging
from shardwright.reporting.statistics import distribution, statistics
from shardwright.schemas import Schema
from shardwright.schemas.layout import leaves
from tests.support import column, span_file, write_parquet


def statistics_of(out):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(span_file(out, "statistics.json").read_text(), parse_constant=refuse)


def gathered(folder, features, tasks):
    """The statistics of tasks, each of which is a list of batches."""
    schema = Schema.from_spec({"features": features})
    layout, paths = leaves(schema), []
    for number, batches in enumerate(tasks):
        gatherer = gathering.Gatherer(layout)
        for columns in batches:
            gatherer.add(pa.record_batch(columns, schema.arrow_schema()), "train")
        paths.append(str(folder / str(number)))
        with open(paths[-1], "wb") as file:
            file.writelines(gatherer.to_buffers())
    return statistics(merging.merge(paths, layout, schema.arrow_schema()), layout)["features"]


def test_a_small_data_set_is_described_exactly(examples):
    numbers = statistics_of(examples)
    features = numbers["features"]

    def some(name, *keys):
        return [features[name][key] for key in keys]

    assert numbers["records"] == 3
    assert some("small", "min", "median", "max", "zeros") == [-128, 0, 127, 1]
    assert some("small", "mean", "std") == pytest.approx([-1 / 3, np.std([-128, 0, 127])])
    assert some("huge", "min", "max") == [0, 2**64 - 1]
    assert some("single", "infinite", "nan", "min", "max") == [1, 0, 0, 1.5]
    assert some("maybe", "nulls", "values", "mean") == [1, 2, 1.75]
    assert some("holes", "nulls", "null_values", "values") == [1, 1, 1]
    assert some("price", "min", "max") == [-3, 1.25]
    assert some("when", "min", "max") == ["2024-01-01 00:00:00", "2024-01-03 00:00:00"]
    assert some("flag", "top") == [[["true", 2], ["false", 1]]]
    assert some("user/tags", "top", "distinct") == [[["x", 3]], 1]
    assert some("matrix", "values", "max") == [18, 17]
    assert features["tokens"]["lengths"]["histogram"]["counts"] == [1, 1, 0, 1]
    assert features["animals"]["classes"] == {"cat": {"train": 2}, "dog": {"train": 1}}


def test_images_are_measured_and_their_formats_counted(examples):
    picture = statistics_of(examples)["features"]["picture"]

    assert picture["formats"] == {"PNG": 1, "JPEG": 1, "BMP": 1}
    assert picture["top"] == [["3 x 2", 2], ["3 x 1", 1]]
    assert (picture["height"]["min"], picture["width"]["max"]) == (1, 3)


def test_complex_numbers_are_described_by_their_magnitude(waves):
    point = statistics_of(waves)["features"]["point"]
    assert (point["min"], point["max"]) == (1, 5)


def test_odd_values_do_not_fail_a_conversion(convert_columns):
    far = 9089380393200000000
    columns = {
        "nan": [np.nan, np.nan],
        "null": pa.nulls(2),
        "null text": pa.array([None, None], pa.string()),
        "null label": pa.array([None, None], pa.string()),
        "infinite": [np.inf, -np.inf],
        "vast": [-1.7e308, 1.7e308],
        "tiny": [0, 5e-324],
        "empty": pa.array([[], []], pa.list_(pa.float32())),
        "bytes": [b"\xff\xfe", b"\xff\xfe"],
        "far": pa.array([-far, far], pa.timestamp("us", "Asia/Tokyo")),
        "ends": pa.array([-(2**63), 2**63 - 1], pa.timestamp("ns")),
        "day": pa.array([-(2**31), 2**31 - 1], pa.date32()),
        "clock": pa.array([0, 86_399_500], pa.time32("ms")),
        "wait": pa.array([-(2**63), 5], pa.duration("us")),
        "wide": [decimal.Decimal("9" * 60), decimal.Decimal(1)],
        "int": [-(2**63), 2**63 - 1],
    }
    out, _ = convert_columns(columns, {"null label": {"type": "label", "names": ["a"]}})
    features = statistics_of(out)["features"]

    assert features["nan"]["nan"] == features["infinite"]["infinite"] == 2
    assert features["null"]["nulls"] == features["null text"]["nulls"] == 2
    assert (features["vast"]["mean"], features["vast"]["std"]) == (0, 1.7e308)
    assert features["bytes"]["top"] == [["\\xff\\xfe", 2]]
    assert features["far"]["max"] == "290000-12-30 23:00:00 UTC"
    assert features["clock"]["max"] == "23:59:59.5"
    assert features["wide"]["max"] == pytest.approx(1e60)


@given(
    arrays.arrays(
        st.sampled_from(["int8", "uint8", "int64", "uint64", "float16", "float32", "float64"]),
        st.integers(0, 40),
    )
)
def test_a_histogram_holds_every_finite_number(numbers):
    found = distribution(numbers)
    counts = found.get("histogram", {"counts": []})["counts"]

    assert sum(counts) == np.isfinite(numbers).sum()
    assert min(counts, default=0) >= 0
    json.dumps(found, allow_nan=False)


def test_bins_agree_with_numpy():
    numbers = np.random.default_rng(0).normal(size=5000)
    assert distribution(numbers)["histogram"]["counts"] == np.histogram(numbers, 24)[0].tolist()


@pytest.mark.parametrize(
    "sizes",
    [[400_000], [300_000, 5_000, 150_000, 20], [900, 100] * 600],
    ids=["one task", "uneven tasks", "many tasks"],
)
def test_sampling_is_even_on_sorted_input_and_counts_stay_exact(sizes, tmp_path, monkeypatch):
    monkeypatch.setattr(gathering, "_SAMPLE_BYTES", 256 << 10)
    rows = np.arange(sum(sizes))
    columns = {"row": rows, "label": pa.array((rows > 6).astype(int), mask=rows % 1000 == 999)}
    table, starts = pa.table(columns), np.cumsum([0, *sizes])
    tasks = [
        [batch.columns for batch in table.slice(start, size).to_batches(50_000)]
        for start, size in zip(starts, sizes, strict=False)
    ]
    features = {"row": {"dtype": "int64"}, "label": {"dtype": "int64", "nullable": True}}
    row, label = gathered(tmp_path, features, tasks).values()

    assert 10_000 < row["sampled_records"] < len(rows) / 2
    shares = np.cumsum(row["histogram"]["counts"]) / row["sampled_records"]
    assert shares == pytest.approx(np.arange(1, len(shares) + 1) / len(shares), abs=0.015)
    assert label["nulls"] == len(rows) // 1000
    assert label["classes"]["0"] == {"train": 7}


def test_large_features_do_not_thin_the_sample_of_small_ones(tmp_path):
    values = pa.FixedSizeListArray.from_arrays(np.ones(20_000 * 100, np.float32), 20_000)
    features = {"large": {"dtype": "float32", "shape": [20_000]}, "small": {"dtype": "int64"}}
    found = gathered(tmp_path, features, [[[values, np.arange(100)]]] * 2)

    assert 0 < found["large"]["sampled_records"] < 50
    assert found["small"]["sampled_records"] == 200


@pytest.mark.parametrize(("megabytes", "sampled"), [(2, 1), (17, 0)])
def test_records_larger_than_the_budget(megabytes, sampled, tmp_path):
    blobs = [bytes(megabytes << 20)] * 2
    found = gathered(tmp_path, {"blob": {"dtype": "binary"}}, [[[blobs]]])

    assert found["blob"]["sampled_records"] == sampled


def test_a_label_with_too_many_values_is_sampled_instead(tmp_path):
    tasks = [[[np.arange(start, start + 1500)]] for start in (0, 1500)]
    label = gathered(tmp_path, {"label": {"dtype": "int64"}}, tasks)["label"]

    assert "classes" not in label
    assert label["max"] == 2999


def test_class_balance_is_exact_for_each_split_after_shuffling(convert_columns):
    labels = np.repeat(["a", "b", "c"], [150_000, 49_990, 10])
    out, _ = convert_columns(
        {"label": labels}, {"label": {"type": "label"}}, split="train=0.7,test=0.3", shuffle=True
    )
    found = statistics_of(out)["features"]["label"]["classes"]

    for split in ("train", "test"):
        counts = np.bincount(column(out, "label", split)).tolist()
        assert [found[name][split] for name in "abc"] == counts


def test_grouped_rows_are_counted_once(convert_columns):
    out, _ = convert_columns({"user": [1, 2, 1, 1], "clicks": [5, 6, 7, 8]}, group_by="user")
    numbers = statistics_of(out)

    assert numbers["records"] == 2
    assert numbers["features"]["clicks"]["values"] == 4
    assert numbers["features"]["clicks"]["lengths"]["max"] == 3


def test_a_span_without_shards_has_a_report(tmp_path, out):
    write_parquet(tmp_path / "in/a.parquet", {"x": [1]})
    sw.convert(tmp_path / "in", out, incremental=True, verify=False)
    write_parquet(tmp_path / "in/b.parquet", {"x": pa.array([], pa.int64())})
    result = sw.convert(tmp_path / "in", out, incremental=True, verify=False)

    empty = {"records": 0, "features": {}, "drift": result.drift.model_dump()}
    assert (result.shards, statistics_of(out)) == (0, empty)
    assert "1 other span" in span_file(out, "report.html").read_text()
