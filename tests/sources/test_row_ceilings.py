"""A dictionary is decoded ahead only where the footer does not tell how much it stands for."""

import contextlib

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwright.sources.row_ceilings import ceiling_of


def with_duckdb(table, path):
    duckdb.from_arrow(table).write_parquet(str(path))


@pytest.mark.parametrize(
    ("write", "length", "is_probed"),
    [(pq.write_table, 10, False), (pq.write_table, 1000, True), (with_duckdb, 10, True)],
)
def test_only_texts_of_unknown_or_great_size_are_probed(tmp_path, write, length, is_probed):
    words = pa.array([str(number).zfill(length) for number in range(500)])
    write(pa.table({"x": words.take(np.arange(50_000) % 500)}), path := tmp_path / "a.parquet")
    probed = []

    def as_coded(leaves):
        probed.extend(leaves)
        return contextlib.closing(pq.ParquetFile(path, read_dictionary=leaves))

    ceiling = ceiling_of(pq.ParquetFile(path), [0], [0], as_coded)

    assert probed == [0] * is_probed
    assert 32 << 20 < ceiling.rows * length <= 64 << 20
