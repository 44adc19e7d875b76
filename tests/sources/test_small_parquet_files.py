"""Small Parquet files are described and read many at a time, to the same effect as one by one."""

import datetime
import decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwright as sw
from shardwright import storage
from shardwright.errors import SourceError
from shardwright.sources.base import Piece, Unit
from shardwright.sources.parquet import Parquet

FILES = 12


def table_of(number):
    random, rows = np.random.default_rng(number), 3 + number
    gaps = random.random(rows) < 0.2
    return pa.table(
        {
            "id": np.arange(rows) + 100 * number,
            "score": pa.array(random.random(rows), mask=gaps),
            "word": ["w" * size for size in random.integers(0, 40, rows)],
            "rare": pa.array([number or None] * rows, pa.int32()),
            "ids": [list(range(size)) for size in random.integers(0, 4, rows)],
            "point": [{"x": row, "tags": ["a"] * (row % 3)} for row in range(rows)],
            "day": [datetime.date(2020, 1, 1 + row) for row in range(rows)],
            "price": [decimal.Decimal("1.25")] * rows,
        }
    )


def with_duckdb(table, path):
    duckdb.from_arrow(table).write_parquet(str(path))


def with_pandas(table, path):
    frame = table.drop_columns("rare").to_pandas()
    frame.index = pd.RangeIndex(frame.id[0], frame.id[0] + len(frame))
    frame.astype({"word": "string"}).to_parquet(path)


WRITERS = {
    "pyarrow": pq.write_table,
    "row groups": lambda table, path: pq.write_table(table, path, row_group_size=2),
    "no statistics": lambda table, path: pq.write_table(table, path, write_statistics=False),
    "new pages": lambda table, path: pq.write_table(
        table, path, data_page_version="2.0", write_page_index=True, write_page_checksum=True
    ),
    "duckdb": with_duckdb,
    "pandas": with_pandas,
}


def written(folder, write=pq.write_table, make=table_of):
    paths = [folder / f"part-{number:02d}.parquet" for number in range(FILES)]
    for number, path in enumerate(paths):
        write(make(number), path)
    return [Unit(path.name, (storage.stat(str(path)),), "ns") for path in paths]


def whole(units):
    return [Piece(unit, 0, Parquet().describe(unit).rows) for unit in units]


def rows_of(batches):
    return [row for batch in batches for row in batch.columns.to_pylist()]


@pytest.mark.parametrize("writer", WRITERS)
def test_together_they_tell_and_hold_what_each_does_alone(tmp_path, writer):
    units = written(tmp_path, WRITERS[writer])
    assert Parquet().describe_together(units) == dict(enumerate(map(Parquet().describe, units)))
    columns = ["id", "word", "score", "ids", "point", "price"]
    (batch,) = Parquet().read(whole(units), columns)
    tables = [pq.read_table(unit.files[0].path, columns=columns) for unit in units]
    assert rows_of([batch]) == [row for table in tables for row in table.to_pylist()]
    assert batch.origins == [(u.name, 0, len(t)) for u, t in zip(units, tables, strict=True)]


def test_files_of_another_type_no_rows_or_a_part_keep_their_places(tmp_path):
    def make(number):
        table = pa.table({"x": pa.array([number] * 3, pa.int8() if number == 4 else pa.int64())})
        return table[:0] if number == 8 else table

    units = written(tmp_path, make=make)
    assert list(Parquet().describe_together(units)) == [0, 1, 2, 3, 5, 6, 7, 9, 10, 11]
    pieces = [piece for piece in whole(units) if piece.stop]
    pieces[-1] = pieces[-1]._replace(stop=1)
    expected = [number for number in range(11) if number != 8 for _ in range(3)] + [11]
    assert [row["x"] for row in rows_of(Parquet().read(pieces, ["x"]))] == expected


def test_a_named_range_index_is_each_file_s_own(tmp_path):
    def make(number):
        return pd.DataFrame({"x": [1, 2]}, pd.RangeIndex(number, number + 2, name="step"))

    units = written(tmp_path, pd.DataFrame.to_parquet, make)
    assert all("step" in one.features for one in Parquet().describe_together(units).values())
    rows = rows_of(Parquet().read(whole(units), ["x", "step"]))
    assert [row["step"] for row in rows] == [n + step for n in range(FILES) for step in (0, 1)]


def test_small_files_of_huge_rows_are_not_decoded_at_once(tmp_path):
    words = pa.DictionaryArray.from_arrays(np.zeros(1500, np.int32), ["x" * 10_000])
    units = written(tmp_path, make=lambda _: pa.table({"x": words.cast(pa.string())}))
    assert max(one.columns.nbytes for one in Parquet().read(whole(units), ["x"])) <= 64 << 20


def test_damage_to_any_byte_never_reaches_the_rows_of_another_file(tmp_path):
    schema = pa.schema([pa.field("x", pa.int64(), nullable=False)])

    def write(table, path):
        pq.write_table(table, path, compression="none", store_schema=False)

    units = written(tmp_path, write, lambda n: pa.table([[n, n + 50, n]], schema=schema))
    pieces, path, refused = whole(units), tmp_path / units[5].name, 0
    sound = path.read_bytes()

    def outcome(groups):
        try:
            return [rows_of(Parquet().read(group, ["x"])) for group in groups]
        except SourceError as error:
            return error.details["file"]

    for at in range(len(sound)):
        path.write_bytes(sound[:at] + bytes([(sound[at] + 2) % 256]) + sound[at + 1 :])
        together, alone = outcome([pieces]), outcome([pieces[5:6]])
        if isinstance(together, str):
            refused += 1
            assert together == alone == path.name
        elif not isinstance(alone, str) and len(alone[0]) == 3:
            rows = [[{"x": n}, {"x": n + 50}, {"x": n}] for n in range(FILES)]
            assert together[0] == [row for one in [*rows[:5], *alone, *rows[6:]] for row in one]
    assert refused > 20


def test_each_row_gets_the_split_and_folders_of_its_own_file(tmp_path):
    for number in range(40):
        day = "__HIVE_DEFAULT_PARTITION__" if number == 7 else number
        folder = tmp_path / "in" / ("train" if number % 4 else "test") / f"day={day}"
        folder.mkdir(parents=True)
        pq.write_table(pa.table({"x": [number] * 2}), folder / "part.parquet")
    sw.convert(tmp_path / "in", tmp_path / "out", verify=False)
    sw.export(tmp_path / "out", tmp_path / "test.parquet", split="test")
    sw.export(tmp_path / "out", tmp_path / "train.parquet", split="train")
    test, train = (pq.read_table(tmp_path / f"{one}.parquet") for one in ("test", "train"))
    assert sorted(test["x"].to_pylist()) == sorted([*range(0, 40, 4)] * 2)
    assert len(train) == 60
    for row in test.to_pylist() + train.to_pylist():
        assert row["day"] == (None if row["x"] == 7 else row["x"])


def test_statistics_that_arrow_distrusts_are_not_used(tmp_path):
    def as_old_writer(table, path):
        pq.write_table(table, path)
        writer = pq.read_metadata(path).created_by.encode()
        old = b"parquet-mr version 1.7.0".ljust(len(writer))
        path.write_bytes(path.read_bytes().replace(writer, old))

    units = written(tmp_path, as_old_writer)
    assert "word" in Parquet().describe(units[0]).unsure
    assert Parquet().describe_together(units) == {}
