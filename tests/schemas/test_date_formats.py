import datetime as dt
import random

import pyarrow as pa
import pytest

from shardwright.schemas.checks import check
from shardwright.schemas.features import NULL, declare


def parsed(values, format, **spec):
    feature = declare(NULL, {"parse": format, **spec})
    batch, problems = check(pa.record_batch({"x": values}), {"x": feature})
    bad = {problem.row for problem in problems}
    return ["bad" if row in bad else batch["x"][row].as_py() for row in range(len(batch))]


@pytest.mark.parametrize(
    "format",
    ["%d/%m/%Y %H:%M", "%a, %d %b %Y %H:%M:%S %z", "%B %d, %y %I:%M:%S.%f %p", "%Y%j%H"],
)
def test_it_reads_what_python_writes(format):
    rng = random.Random(0)
    zones = [dt.timezone(dt.timedelta(minutes=minutes)) for minutes in (0, -210, 345)]
    moments = (
        dt.datetime.fromtimestamp(rng.uniform(0, 2e9), rng.choice(zones)) for _ in range(500)
    )
    texts = [moment.strftime(format) for moment in moments]

    assert parsed(texts, format) == [dt.datetime.strptime(text, format) for text in texts]


@pytest.mark.parametrize(
    ("format", "cases"),
    [
        ("%d/%m/%Y", {"1/2/2024": dt.date(2024, 2, 1), "29/02/2024": dt.date(2024, 2, 29)}),
        ("%d/%m/%Y", dict.fromkeys(["31/02/2024", "1/13/2024", "1/2/24", "1/2/2024 x", ""], "bad")),
        ("%d/%m/%Y", {None: None, "0/1/2024": "bad"}),
        ("%Y%m%d", {20240101: dt.date(2024, 1, 1), 2024111: "bad"}),
        ("%Y%m%d", {"20240101.0": dt.date(2024, 1, 1), "20240101.5": "bad"}),
        ("%H.%M", {"9.30": dt.time(9, 30), "24.00": "bad"}),
        ("%a %F", {"Tue 2024-01-01": "bad", "MON 2024-01-01": dt.date(2024, 1, 1)}),
        ("%T.%f", {"10:00:00.0000001": "bad"}),
        ("%Y年%m月", {"2024年3月": dt.date(2024, 3, 1)}),
    ],
)
def test_it_is_strict(format, cases):
    assert parsed(list(cases), format) == list(cases.values())


def test_a_declared_zone_is_that_of_the_clock():
    (moment,) = parsed(["1/7/2024 10:00"], "%d/%m/%Y %H:%M", dtype="timestamp[s, Europe/Paris]")

    assert moment == dt.datetime(2024, 7, 1, 8, tzinfo=dt.UTC)


@pytest.mark.parametrize("format", ["dd/mm/yyyy", "%d/%M/%Y", "%d/%m", "%I:%M", "%Y %Z", "%F %m"])
def test_a_format_that_tells_no_one_time_is_refused(format):
    with pytest.raises(ValueError, match="parse"):
        declare(NULL, {"parse": format})
