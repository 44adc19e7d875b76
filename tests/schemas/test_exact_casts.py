import datetime as dt
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from shardwright.schemas import Feature
from shardwright.schemas.checks import check

BAD = "a bad record"
PARIS = ZoneInfo("Europe/Paris")
IN_PARIS = "timestamp[us, Europe/Paris]"
TEN = dt.datetime(2024, 1, 1, 10)


def cast(values, dtype):
    batch, problems = check(
        pa.record_batch({"x": values}), {"x": Feature.from_spec({"dtype": dtype})}
    )
    bad = {problem.row for problem in problems}
    return [BAD if row in bad else batch["x"][row].as_py() for row in range(len(batch))]


@pytest.mark.parametrize(
    ("dtype", "cases"),
    [
        ("int64", {"1234567890123456789.0": 1234567890123456789, "1.5": BAD, "-0.0": 0, "": BAD}),
        ("int64", {"1.200e+03": 1200, "+7": 7, " 8 ": 8, "1e999999999": BAD, "nan": BAD}),
        ("int64", {f"{2**63}.0": BAD, f"{-(2**63)}.0": -(2**63), "1." + "0" * 90 + "1": BAD}),
        ("int8", {"0xFF": BAD, "0x7f": 127, "128": BAD}),
        ("uint64", {f"{2**64 - 1}.0": 2**64 - 1, "-1": BAD, f"{2**64}": BAD}),
        ("decimal(5, 2)", {"1.250": Decimal("1.25"), "1e3": BAD, str(2**128 + 1): BAD, "0": 0}),
        ("decimal(38, 30)", {"1": 1, "340282367": BAD}),
        ("float64", {"9007199254740993": BAD, "9007199254740992": 2.0**53, "0.1": 0.1}),
        ("float64", {"0.12345678901234567890123": BAD, "99999999999999.99": BAD, "1e23": 1e23}),
        ("float64", {"1e400": BAD, "1e-400": BAD, "-inf": -np.inf, "0.0e-400": 0, "x": BAD}),
        ("float64", {"1.2345e-323": BAD, "5e-324": 5e-324, "0.1" + "0" * 40 + "1": BAD}),
        ("float32", {"0.12345678901234567890123": np.float32(0.123456789), "1e400": BAD}),
        ("date32", {"2024-02-30": BAD, "2024-01-01 00:00:00": TEN.date(), "2024-01-01 10:00": BAD}),
        ("timestamp[s]", {"2024-01-01 10:00:00.000": TEN, "2024-01-01 10:00:00.5": BAD}),
        ("timestamp[s]", {"2024-01-01T10:00+01:00": BAD}),
        ("timestamp[ns]", {"9999-12-31": BAD}),
        (
            IN_PARIS,
            dict.fromkeys(["2024-01-01 10:00", "2024-01-01T09:00Z"], TEN.replace(tzinfo=PARIS)),
        ),
        (IN_PARIS, {TEN: TEN.replace(tzinfo=PARIS), dt.datetime(2024, 3, 31, 2, 30): BAD}),
        (IN_PARIS, {dt.datetime(2024, 10, 27, 2, 30): BAD}),
        (IN_PARIS, {TEN.date(): dt.datetime(2024, 1, 1, tzinfo=PARIS)}),
        ("timestamp[us]", {TEN.replace(tzinfo=PARIS): BAD}),
        ("timestamp[us]", {TEN.replace(tzinfo=dt.UTC): TEN}),
        ("timestamp[ns]", {dt.datetime(9999, 1, 1): BAD}),
        ("date32", {dt.datetime(2024, 1, 1, tzinfo=PARIS): TEN.date()}),
        ("time[us]", {TEN: BAD}),
        ("date64", {20240101: BAD, 86_400_000: dt.date(1970, 1, 2)}),
        ("date32", {20240101: BAD, 1: dt.date(1970, 1, 2)}),
        ("timestamp[s]", {20240101: BAD, 1704103200: TEN, 1704103200000: BAD}),
        ("time[s]", {86_400: BAD, 60: dt.time(0, 1)}),
        ("float64", {Decimal("0.10"): 0.1, Decimal("9007199254740993"): BAD}),
        ("int64", {Decimal(2**64 + 1): BAD, Decimal("3.0"): 3}),
        ("int8", {b"0xFF": BAD, b"7": 7}),
    ],
)
def test_a_cast_is_exact_or_a_bad_record(dtype, cases):
    assert cast(list(cases), dtype) == list(cases.values())
    assert [cast([value], dtype)[0] for value in cases] == list(cases.values())


@pytest.mark.parametrize("form", ["%r", "%.17g", "%.18e", "%.15g", "%.25e", "%.40e", "%f"])
def test_what_a_float_printer_writes_converts(form):
    rng = np.random.default_rng(0)
    floats = rng.integers(0, 0x7FE << 52, 2000).view(np.float64).tolist()
    floats += [*rng.normal(size=2000).tolist(), *(2.0**n for n in range(-1074, 1023)), 0.0]
    texts = [form % one for one in floats]

    assert cast(texts, "float64") == [float(text) for text in texts]


def test_long_numbers_convert_only_if_the_float_gives_them_back():
    rng = np.random.default_rng(1)
    sizes, powers = rng.integers(17, 32, 3000), rng.integers(-300, 300, 3000)
    texts = [
        f"{rng.integers(1, 10)}.{''.join(map(str, rng.integers(1, 10, size)))}e{power}"
        for size, power in zip(sizes, powers, strict=True)
    ]
    back = [f"{float(text):.{size}e}" for text, size in zip(texts, sizes, strict=True)]
    same = [Fraction(a) == Fraction(b) for a, b in zip(texts, back, strict=True)]

    assert any(same)
    assert [value != BAD for value in cast(texts, "float64")] == same


def test_no_pair_of_types_fails_or_makes_a_null():
    sources = [[True], [3], [2.5], ["3"], ["x"], [b"\xff"], [Decimal("1.5")], [TEN], [TEN.date()]]
    sources += [[TEN.time()], [dt.timedelta(1)], [TEN.replace(tzinfo=PARIS)], np.float16([1])]
    names = [
        "bool",
        "int8",
        "uint64",
        "float16",
        "float64",
        "complex64",
        "string",
        "binary",
        "null",
    ]
    names += ["date32", "date64", "time[s]", "duration[s]", "timestamp[s]", IN_PARIS]
    for values in sources:
        for dtype in [*names, "decimal(5, 2)", "decimal(50, 2)"]:
            assert cast(values, dtype) != [None], (values, dtype)
