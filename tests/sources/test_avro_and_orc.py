"""Avro and ORC files, written by fastavro, Polars and Arrow."""

import datetime
import decimal

import fastavro
import polars
import pyarrow as pa
import pytest
from pyarrow import orc

import shardwright as sw
from shardwright.sources import avro
from shardwright.sources.base import Piece
from tests.sources.reading import read_directly
from tests.support import column


def write_avro(path, fields, records, **options):
    fields = [{"name": name, "type": kind} for name, kind in fields.items()]
    with open(path, "wb") as file:
        fastavro.writer(file, {"type": "record", "name": "r", "fields": fields}, records, **options)
    return path


def in_runs(unit, rows):
    return [Piece(unit, start, min(start + 777, rows)) for start in range(0, rows, 777)]


def test_avro_values_keep_their_types(tmp_path, out):
    point = {
        "type": "record",
        "name": "point",
        "fields": [{"name": "x", "type": ["null", "float"]}],
    }
    fields = {
        "id": ["int", "long"],
        "never_null": ["null", "string"],
        "kind": {"type": "enum", "name": "kinds", "symbols": ["A", "B"]},
        "p": point,
        "ps": {"type": "array", "items": "point"},
        "m": {"type": "map", "values": "boolean"},
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2},
        "day": {"type": "int", "logicalType": "date"},
        "at": {"type": "long", "logicalType": "timestamp-micros"},
    }
    record = {
        "id": 2**63 - 1,
        "never_null": "é",
        "kind": "B",
        "p": {"x": 0.5},
        "ps": [{"x": None}],
        "m": {"k": True},
        "price": decimal.Decimal("1234567890123456789012345678.90"),
        "day": datetime.date(9999, 12, 31),
        "at": datetime.datetime(2020, 1, 2, 3, 4, 5, 6, datetime.UTC),
    }
    path = write_avro(tmp_path / "a.avro", fields, [record])

    assert read_directly(path) == [record | {"m": [("k", True)]}]
    assert sw.convert(path, out).verified
    features = sw.plan(path).schema.features
    assert (features["never_null"].nullable, features["ps"].fields["x"].nullable) == ((), (0,))


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "xz", "snappy"])
def test_any_run_of_avro_rows_can_be_read(tmp_path, monkeypatch, codec):
    monkeypatch.setattr(avro, "_RUN_BYTES", 1000)
    path, records = tmp_path / "a.avro", [{"id": row} for row in range(3000)]
    if codec == "snappy":
        polars.DataFrame(records).write_avro(path, "snappy", "r")
    else:
        write_avro(path, {"id": "long"}, records, codec=codec, sync_interval=500)

    assert read_directly(path, in_runs) == records


def test_an_avro_field_with_no_arrow_type_can_be_left_out(tmp_path):
    fields = {"id": "long", "either": ["long", "string"], "next": ["null", "r"]}
    path = write_avro(tmp_path / "a.avro", fields, [{"id": 1, "either": "a", "next": None}])

    told = " ".join(sw.plan(path).conflicts)
    assert "it is a union of int64 and" in told and "the record r holds itself" in told
    assert not sw.plan(path, columns=["id"]).conflicts


def test_any_run_of_orc_rows_can_be_read(tmp_path, out):
    table = pa.table(
        {"id": range(5000), "a.b": [[{"x": None if n == 4999 else n}] for n in range(5000)]}
    )
    orc.write_table(table, tmp_path / "a.orc", stripe_size=1, batch_size=1000)
    assert orc.ORCFile(tmp_path / "a.orc").nstripes > 1

    assert read_directly(tmp_path, in_runs) == table.to_pylist()
    assert sw.convert(tmp_path / "a.orc", out).verified
    assert column(out, "id") == list(range(5000))


@pytest.mark.parametrize("kind", ["Avro", "ORC"])
def test_a_cut_file_stops_the_run(tmp_path, kind):
    path = tmp_path / f"a.{kind.lower()}"
    if kind == "ORC":
        orc.write_table(pa.table({"id": range(500)}), path)
    else:
        write_avro(path, {"id": "long"}, [{"id": row} for row in range(500)])
    path.write_bytes(path.read_bytes()[:-20])

    with pytest.raises(sw.SourceError, match=f"cannot read {path.name} as {kind}"):
        sw.plan(path)
