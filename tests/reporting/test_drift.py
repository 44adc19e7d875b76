"""A run is compared with the spans before it, and says only what stands out."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwright as sw
from shardwright import storage
from shardwright.dataset.manifest import Span
from shardwright.reporting.compare_spans import Baseline, Earlier, compare
from shardwright.reporting.statistics import distribution
from tests.reporting.test_page import MARKUP, browser, open_report  # noqa: F401
from tests.support import write_parquet
from tests.test_released import VERSION_1

QUICK = {"incremental": True, "verify": False, "workers": 1}


def deliver(source, day, rows=1000, **changed):
    random = np.random.default_rng(day)
    columns = {
        "id": np.arange(rows) + 1000 * day,
        "seen": pa.array(np.arange(rows) + 86_400 * day, pa.timestamp("s")),
        "price": np.resize([10.0, 30.0], rows),
        "income": random.lognormal(0, 1.5, rows),
        "age": pa.array(random.integers(18, 90, rows), mask=np.arange(rows) % 50 == 0),
        "label": np.resize(["cat", "dog"], rows),
        MARKUP: np.resize([MARKUP, "plain"], rows),
    }
    write_parquet(source / f"date=2024-01-{day:02d}" / "a.parquet", columns | changed)


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    folder, results = tmp_path_factory.mktemp("usual"), []
    for day in range(1, 4):
        deliver(folder / "in", day)
        results.append(sw.convert(folder / "in", folder / "out", **QUICK))
    return folder, results


@pytest.fixture
def source(usual, tmp_path, out):
    shutil.copytree(usual[0] / "out", out)
    yield usual[0] / "in"
    for folder in sorted((usual[0] / "in").iterdir())[3:]:
        shutil.rmtree(folder)


def test_usual_days_raise_nothing_though_ids_and_dates_move(usual):
    first, second, third = usual[1]

    assert first.drift is None
    assert second.drift.alerts == third.drift.alerts == []
    assert (third.drift.spans, third.drift.rows_ratio) == ([first.span, second.span], 1)
    ids = third.drift.features["id"].ranges["values"]
    assert (ids.min_before, ids.max_before, ids.min, ids.shift) == (1000, 2999, 3000, None)
    assert third.drift.max_shift < 0.2


def test_an_odd_day_shows_in_the_json_and_as_text_in_the_page(source, out, cli, open_report):  # noqa: F811
    odd = {
        "price": [50.0, 70.0] * 100,
        "age": [None, 30, 50, 80] * 50,
        "label": ["cat"] * 180 + ["dog"] * 20,
        MARKUP: [MARKUP] * 200,
    }
    deliver(source, 4, 200, **odd)

    _, printed, _ = cli("convert", source, "-o", out, "--incremental", "--no-verify", "--json")

    drift = json.loads(printed)["drift"]
    assert (drift["rows"], drift["usual_rows"], drift["rows_ratio"]) == (200, 1000, 0.2)
    figures = [drift[f"max_{name}"] for name in ("null_change", "shift", "class_distance")]
    assert figures == pytest.approx([0.23, 4, 0.5])
    assert drift["features"]["label"]["classes"]["shares"]["cat"]["now"] == 0.9
    assert [alert["text"] for alert in drift["alerts"]][:4] == [
        "200 new rows, usually 1,000",
        "price has the mean 60, was 20",
        "age is null in 25%, was 2%",
        "label is 'cat' in 90%, was 50%",
    ]
    page = open_report(out)
    assert page.locator("#drift mark").all_inner_texts() == [a["text"] for a in drift["alerts"]]
    assert MARKUP in page.locator("#drift table").inner_text()
    assert page.locator("#drift img, script").count() == 0


@pytest.mark.parametrize("has_file", [False, True])
def test_a_day_with_no_rows_is_reported_and_is_no_yardstick(source, out, cli, has_file):
    if has_file:
        deliver(source, 4, 0)

    code, printed, _ = cli("convert", source, "-o", out, "--incremental", "--no-verify")

    assert code == 0
    assert "Drift: no new rows since 20" in printed
    deliver(source, 5, 100)
    drift = sw.convert(source, out, **QUICK).drift
    assert (len(drift.spans), [alert.kind for alert in drift.alerts]) == (3, ["rows"])


def test_rows_that_are_converted_again_are_not_new(tmp_path, out):
    deliver(tmp_path / "in", 1)
    sw.convert(tmp_path / "in", out, **QUICK)
    deliver(tmp_path / "in", 1, 1010)
    deliver(tmp_path / "in", 2)

    result = sw.convert(tmp_path / "in", out, **QUICK)

    assert (result.read, result.drift.rows) == (2010, 1010)


def test_compacting_changes_no_figure_and_pruned_spans_leave(source, out, tmp_path):
    joined = shutil.copytree(out, tmp_path / "joined")
    sw.compact(joined, verify=False)
    deliver(source, 4)

    assert sw.convert(source, joined, **QUICK).drift.features == (
        sw.convert(source, out, **QUICK).drift.features
    )
    sw.prune(joined, keep_last=2, verify=False)
    deliver(source, 5)
    drift = sw.convert(source, joined, **QUICK).drift
    assert drift.features["id"].ranges["values"].min_before == 3000


def test_only_the_last_seven_spans_are_read(tmp_path, out, monkeypatch):
    paths, read = [], storage.read_bytes
    for day in range(9):
        write_parquet(tmp_path / "in" / f"{day}.parquet", {"x": [day]})
        if day == 8:
            monkeypatch.setattr(storage, "read_bytes", lambda at: paths.append(at) or read(at))
        result = sw.convert(tmp_path / "in", out, **QUICK)

    assert result.drift.features["x"].ranges["values"].min_before == 1
    assert len([p for p in paths if p.endswith("statistics.json") and result.span not in p]) == 7


@pytest.mark.parametrize("is_lost", [False, True])
def test_format_1_spans_are_compared_with(tmp_path, out, is_lost):
    shutil.copytree(VERSION_1 / "sequences", out)
    if is_lost:
        next(out.glob("span-*/statistics.json")).write_text("{")
    more = tmp_path / "more.parquet"
    pq.write_table(pa.table({"user": ["c"], "time": [9], "tags": [[4]]}), more)

    drift = sw.convert(
        more, out, group_by="user", order_by="time", compression="gzip", **QUICK
    ).drift

    assert (drift.rows, drift.usual_rows) == (1, 3)
    ranges = [one.ranges["values"] for key, one in drift.features.items() if key == "time"]
    assert [(one.min_before, one.max_before) for one in ranges] == [(1, 5)] * (not is_lost)


def told(*days):
    """The alerts on the last of these days of numbers."""

    def numbers(values):
        found = distribution(np.asarray(values))
        own = {"kind": "number", "nulls": 0, "values": len(values), "sampled_values": len(values)}
        return {"records": len(values), "features": {"x": own | found}}

    span = Span.model_construct(name="", created="", read=100)
    drift = compare(
        Baseline([Earlier(span, numbers(one)) for one in days[:-1]], 100), numbers(days[-1])
    )
    json.dumps(drift.model_dump(), allow_nan=False)
    return [alert.text for alert in drift.alerts]


EVEN = np.arange(100.0)


@pytest.mark.parametrize(
    ("days", "alerts"),
    [
        ([EVEN, EVEN, [*EVEN[1:], -9999]], ["x is -9,999 to 99, was 0 to 99"]),
        ([EVEN, EVEN, [50.0] * 100], ["x is always 50, was 0 to 99"]),
        ([EVEN, EVEN * 100], ["x has the mean 4,950, was 49.5"]),
        ([EVEN, [*EVEN[::2], *[np.nan] * 50]], ["x is NaN in 50%, was 0%"]),
        ([[0.1] * 100] * 3 + [[0.2] * 100], ["x has the mean 0.2, was 0.1"]),
        ([[0.1] * 100, [0.1] * 33, [0.1] * 77], []),
        ([[day] * 100 for day in (29, 30, 31, 1)], []),
        ([[-1.7e308, 1.7e308] * 50] * 3, []),
        ([[1, 2], [40, 90]], []),
    ],
)
def test_what_stands_out_in_numbers(days, alerts):
    assert told(*days) == alerts


def test_chance_alone_raises_nothing():
    random = np.random.default_rng(0)
    for size, draw in [(30, random.normal), (30, random.exponential), (1000, random.lognormal)]:
        assert not any(told(*(draw(size=size) for _ in range(8))) for _ in range(100))
