"""The kernels for long blocks and columns find what Arrow's reader and the patterns find."""

import random
from typing import Any

import pyarrow as pa
import pytest

from shardwright.records import csv_cells
from shardwright.sources import csv_rows, csv_scans, csv_types

PLAIN = ["", "a", "12", "née", " x ", "\ufeffb", "eight by", "more than sixteen bytes"]
QUOTED = ['""', '"a,b"', '"a\nb"', '"a\r\nb"', '"a\r"', '"a""b"', '""""', '"""a"""']
ODD = ['5"', 'a"b"', '"a"b', '"', "a\rb", "\r", "\n", ",", '"a" ', "a\\,b"]
NUMBERS = [
    *("0", "-0", "7", "-12", "007", "-", "+1", "1.", ".5", "0.5", "-0.25", "00.5", "1.200"),
    *("1e-5", "1e-05", "1.5e-100", "1e-400", "1e5", "1e-", "1.5.2", "1,5", " 1", "NA", "nan", "x"),
    *("9" * 11 + ".5", "9" * 12 + ".99999", "9" * 15, "9" * 16, "9" * 20, "0." + "0" * 400 + "1"),
    *("0.30000000000000004", "0.300000000000000041", "1.2345678901234567", "1.23456789012345678"),
    *("0.00000000012345678901234567", "0.0000000000123456789012345671", "0.0", "0e-5"),
]
WORDS = [
    *("true", "FALSE", "trues", "fals", "Inf", "-inf", "-nan", "infinity", "NaN ", " nan", "12E3"),
    *("null", "N/a", "#N/A", "<na>", "\\N", "\\n", "NA ", " NA", "NA\t", "Nancy", "no", "nulls"),
    *("train", "2024-03-01", "1-", "5 €", "£5", "$ 5", "5%", "1 200", "東京", "é", "", '""', '"7"'),
]


def outcome(dialect: csv_rows.Dialect, block: bytes) -> Any:
    try:
        cells, *rest = csv_rows.parse(dialect, block)
    except ValueError as error:
        return str(error)
    cells.validate(full=True)
    return cells.to_pydict(), rest


def test_a_block_is_split_as_arrow_splits_it(monkeypatch: pytest.MonkeyPatch) -> None:
    rng = random.Random(0)
    for _ in range(1500):
        width, ending = rng.randint(1, 3), rng.choice(["\n", "\r\n"])
        words = rng.choice([PLAIN, PLAIN + QUOTED, (PLAIN + QUOTED) * 4 + ODD])
        lines = [",".join(rng.choices(words, k=width)) for _ in range(rng.randint(1, 20))]
        block = (ending.join(lines) + rng.choice(["", ending]) or ending).encode()
        dialect = csv_rows.Dialect(",", rng.choice(["double", "none", "backslash"]), ["c"] * width)
        monkeypatch.setattr(csv_rows, "_LONG_BLOCK", 1 << 30)
        expected = outcome(dialect, block)
        monkeypatch.setattr(csv_rows, "_LONG_BLOCK", 0)
        assert outcome(dialect, block) == expected, block


def test_the_kernel_takes_quoted_cells_and_windows_lines() -> None:
    grid = csv_cells.grid_of(b'1,"a,""b"""\r\n,"c\nd"\r\n3,', ",", 2, True)
    columns = grid.texts([0, 1]) if grid else []
    assert [one.to_pylist() for one in columns] == [["1", None, "3"], ['a,"b"', "c\nd", None]]


@pytest.mark.parametrize("delimiter", ",;")
def test_a_long_column_is_typed_as_a_short_one(
    delimiter: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    for usual in ("1", "0.5", "9" * 15, None):
        for cell in NUMBERS:
            column = pa.array([usual, cell], pa.string())
            monkeypatch.setattr(csv_types, "_LONG_COLUMN", 2)
            expected = csv_types.guess(column, delimiter)
            monkeypatch.setattr(csv_types, "_LONG_COLUMN", 0)
            assert csv_types.guess(column, delimiter) == expected, (usual, cell)


def test_a_block_is_examined_in_place_as_its_cells_are(monkeypatch: pytest.MonkeyPatch) -> None:
    def facts(long: int) -> Any:
        monkeypatch.setattr(csv_rows, "_LONG_BLOCK", long)
        monkeypatch.setattr(csv_types, "_LONG_COLUMN", long)
        try:
            return csv_scans.examine(dialect, 99, 0, block), csv_rows._end_of_rows(block, dialect)
        except ValueError as error:
            return str(error)

    rng, in_place = random.Random(0), 0
    cells = NUMBERS + WORDS * 2 + QUOTED + ["1", "0.5", "word", "true"] * 12 + ODD[:3]
    for _ in range(700):
        sign, ending = rng.choice(",;\t"), rng.choice(["\n", "\r\n"])
        pools = [rng.sample(cells, rng.randint(1, 3)) for _ in range(rng.randint(1, 3))]
        rows = [sign.join(map(rng.choice, pools)) for _ in range(rng.choice([1, 3, 9, 40]))]
        block = (ending.join(rows) + ending).encode()
        dialect = csv_rows.Dialect(sign, rng.choice(["double", "none"]), ["c"] * len(pools))
        assert facts(1 << 30) == facts(0), block
        in_place += csv_rows.bare_grid(dialect, block) is not None
    assert in_place > 450


def test_only_the_start_of_a_column_tells_whether_it_was_meant_as_numbers() -> None:
    def spoiler(cells: list[str]) -> str:
        block = "".join(f"{cell},a rather long cell of text\n" for cell in cells).encode()
        dialect = csv_rows.Dialect(",", "double", ["x", "y"])
        return csv_scans.examine(dialect, 0, 0, block).guesses[0].spoiler

    assert spoiler(["1"] * 100 + ["word"] * 5000) == "'word'"
    assert spoiler(["1"] * 99 + ["word"] * 101 + ["1"] * 5000) == ""
