"""Delta and Iceberg tables, written by their own libraries."""

import base64
import datetime
import decimal
import json
import shutil
import struct
import sys
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg import manifest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.transforms import BucketTransform
from pyiceberg.types import LongType, StringType
from pyroaring import BitMap64

import shardwright as sw
from shardwright.sources.base import Piece
from shardwright.sources.logged.delta import Delta
from tests.sources.reading import read_directly
from tests.support import column, write_parquet

QUICK = {"verify": False}


def ids(*values, **others):
    return pa.table({"id": pa.array(values, pa.int64()), **others})


def values(source, name="id"):
    return sorted(row[name] for row in read_directly(source))


@pytest.fixture
def catalog(tmp_path):
    catalog = SqlCatalog("c", uri="sqlite://", warehouse=f"file://{tmp_path}/lake")
    catalog.create_namespace("db")
    yield catalog
    catalog.close()


def folder_of(table):
    return table.location().removeprefix("file://")


def addition(path):
    added = {"path": path.name, "size": path.stat().st_size, "partitionValues": {}}
    return added | {"modificationTime": 0, "dataChange": True}


def commit(table, *actions):
    (table / "_delta_log").mkdir(exist_ok=True)
    version = len(list(table.glob("_delta_log/*.json")))
    (table / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("simple_table", {"id": [5, 7, 9]}),
        ("table-with-dv-small", {"value": [*range(1, 9)]}),
        (
            "delta-0.8.0-partitioned",
            {
                "value": [b"%d" % n for n in range(1, 8)],
                "year": [b"2020"] * 3 + [b"2021"] * 4,
                "month": b"1 12 12 12 2 2 4".split(),
            },
        ),
        (
            "table_with_column_mapping",
            {
                "Company Very Short": [b"BME"] + [b"BMS"] * 4,
                "Super Name": (
                    b"Anthony Johnson,Mr. Daniel Ferguson MD,Nathan Bennett,Stephanie Mcgrath,"
                    b"Timothy Lamb"
                ).split(b","),
            },
        ),
    ],
)
def test_public_delta_tables_have_their_expected_values(data, out, name, expected):
    assert sw.convert(data / "delta-tables" / name, out).verified

    assert {key: sorted(column(out, key)) for key in expected} == expected


def test_delta_partitions_keep_their_types_and_old_files_lack_new_columns(tmp_path):
    moment = datetime.datetime(2020, 1, 2, 3, 4, 5, 6, datetime.UTC)
    first = ids(1, 2, 3, p=["a b%/é", None, "007"], t=[moment] * 3, d=[decimal.Decimal("1.50")] * 3)
    first = first.append_column("s", pa.array([{"a": [1]}] * 3))
    write_deltalake(tmp_path, first, partition_by=["p", "t", "d"])
    DeltaTable(tmp_path).create_checkpoint()
    later = first.drop(["s"])[:1].append_column("s", pa.array([{"a": [], "b": "new"}]))
    write_deltalake(tmp_path, later, mode="append", schema_mode="merge")
    DeltaTable(tmp_path).delete("id = 3")
    expected = pa.table(DeltaTable(tmp_path).scan()).to_pylist()
    (tmp_path / f"_delta_log/{0:020}.json").unlink()

    assert sorted(read_directly(tmp_path), key=str) == sorted(expected, key=str)
    assert len(expected) == 3 and {"a": [1], "b": None} in [row["s"] for row in expected]


def test_a_deletion_vector_holds_in_any_run_of_rows(tmp_path):
    write_deltalake(tmp_path, ids(-1))
    path = write_parquet(tmp_path / "more.parquet", {"id": range(100)}, row_group_size=10)
    gone = {0, 1, 9, *range(20, 35), 99}
    vector = struct.pack("<I", 1681511377) + BitMap64(gone).serialize()
    letters = bytes.maketrans(
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
        b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    )
    text = base64.b85encode(vector, pad=True).translate(letters).decode()
    inline = {"storageType": "i", "pathOrInlineDv": text}
    inline |= {"sizeInBytes": len(vector), "cardinality": len(gone)}
    added = addition(path) | {"deletionVector": inline}
    features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("deletionVectors",))
    commit(
        tmp_path,
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"add": added},
    )
    kept = sorted(set(range(100)) - gone)

    def in_sevens(unit, rows):
        return [Piece(unit, start, min(start + 7, rows)) for start in range(0, rows, 7)]

    assert [row["id"] for row in read_directly(tmp_path, in_sevens)] == [*kept, -1]
    assert sorted(pa.table(DeltaTable(tmp_path).scan())["id"].to_pylist()) == [-1, *kept]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_finds_renamed_and_widened_fields_at_any_depth(tmp_path, mode):
    def field(name, number, kind):
        mapped = {
            "delta.columnMapping.id": number,
            "delta.columnMapping.physicalName": f"c{number}",
        }
        return {"name": name, "type": kind, "nullable": True, "metadata": mapped}

    def stored(number, kind):
        name = f"c{number}" if mode == "name" else f"other{number}"
        return pa.field(name, kind, metadata={"PARQUET:field_id": str(number)})

    item = pa.struct([stored(3, pa.int32()), stored(4, pa.int32())])
    schema = pa.schema([stored(1, pa.timestamp("us", "UTC")), stored(2, pa.list_(item))])
    end = datetime.datetime(9999, 12, 31, tzinfo=datetime.UTC)
    path = tmp_path / "a.parquet"
    pq.write_table(
        pa.table([[end], [[(3, 4)]]], schema=schema),
        path,
        use_deprecated_int96_timestamps=True,
        store_schema=False,
    )
    item = {"type": "struct", "fields": [field("x", 4, "long"), field("y", 5, "string")]}
    items = {"type": "array", "elementType": item, "containsNull": True}
    fields = [field("until", 1, "timestamp"), field("items", 2, items)]
    table = {"id": "t", "format": {"provider": "parquet", "options": {}}, "partitionColumns": []}
    table["schemaString"] = json.dumps({"type": "struct", "fields": fields})
    table["configuration"] = {"delta.columnMapping.mode": mode}
    protocol = {"minReaderVersion": 2, "minWriterVersion": 5}
    commit(tmp_path, {"protocol": protocol}, {"metaData": table}, {"add": addition(path)})

    assert read_directly(tmp_path) == [{"until": end, "items": [{"x": 4, "y": None}]}]


def test_a_damaged_deletion_vector_stops_the_run(data, tmp_path):
    table = shutil.copytree(data / "delta-tables/table-with-dv-small", tmp_path / "t")
    (vector,) = table.glob("deletion_vector_*")
    vector.chmod(0o600)
    vector.write_bytes(vector.read_bytes()[:-6] + b"\1\0" + vector.read_bytes()[-4:])

    with pytest.raises(sw.SourceError, match="fails its checksum"):
        sw.plan(table)


def test_tables_are_never_mixed_or_read_as_plain_files(tmp_path):
    for name in ("splits/train", "splits/test", "db/a", "db/b", "mixed/t"):
        write_deltalake(tmp_path / name, ids(1))
    write_parquet(tmp_path / "mixed/a.parquet", {"id": [1]})

    assert sorted(sw.plan(tmp_path / "splits").splits) == ["test", "train"]
    assert sw.plan([tmp_path / "db/a", tmp_path / "db/b"]).rows == 2
    for source, options, message in [
        ("db", {}, "several tables"),
        ("mixed", {}, "2 kinds of data"),
        ("db/a", {"format": "parquet"}, "--format delta"),
        ("db/a", {"format": "jsonl"}, "--format delta"),
    ]:
        with pytest.raises(sw.SourceError, match=message):
            sw.plan(tmp_path / source, **options)


def test_a_table_that_cannot_be_read_rightly_says_why(tmp_path, monkeypatch):
    write_deltalake(tmp_path, ids(1))
    next(tmp_path.glob("*.parquet")).unlink()
    with pytest.raises(sw.SourceError, match="is missing, though the table"):
        sw.plan(tmp_path)

    features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("novelty",))
    commit(tmp_path, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    with pytest.raises(sw.SourceError, match="novelty"):
        sw.plan(tmp_path)

    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(sw.UsageError, match=rf"pip install '\.\[{Delta.name}\]'"):
        sw.plan(tmp_path)


def test_a_copied_iceberg_table_equals_pyicebergs_scan(catalog, tmp_path, out):
    rows = pa.table(
        {
            "id": pa.array([1, 2, 3], pa.int32()),
            "a": ["x", "y", "z"],
            "b": ["p", "q", None],
            "day": [datetime.date(2024, 1, n) for n in (1, 1, 2)],
            "s": [[{"old": 1}], [], [{"old": 3}]],
            "m": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int64())),
            "gone": [7, 8, 9],
        }
    )
    table = catalog.create_table("db.t", rows.schema)
    with table.update_spec() as spec:
        spec.add_identity("day")
    table.append(rows)
    table.delete("id = 2")
    with table.update_spec() as spec:
        spec.add_field("id", BucketTransform(2), "id_bucket")
    for old, new in [("a", "swap"), ("b", "a"), ("swap", "b"), ("s.element.old", "new")]:
        table.update_schema().rename_column(old, new).commit()
    table.update_schema().delete_column("gone").update_column("id", LongType()).commit()
    table.update_schema().add_column("gone", StringType()).commit()
    expected = table.scan().to_arrow().sort_by("id").to_pylist()
    copy = shutil.move(folder_of(table), tmp_path / "copy")

    found = sorted(read_directly(copy), key=lambda row: row["id"])

    for row in expected:
        row["m"] = row["m"] and [{"key": key, "value": value} for key, value in row["m"]]
    assert found == expected
    assert [(row["b"], row["s"], row["gone"]) for row in found] == [
        ("x", [{"new": 1}], None),
        ("z", [{"new": 3}], None),
    ]
    assert sw.convert(copy, out).verified and sorted(column(out, "id")) == [1, 3]


def test_iceberg_finds_columns_of_added_files_by_their_earlier_names(catalog, tmp_path):
    table = catalog.create_table("db.t", ids().schema)
    table.add_files([str(write_parquet(tmp_path / "a.parquet", {"id": [4, 5]}))])
    table.update_schema().rename_column("id", "key").commit()

    assert values(folder_of(table), "key") == [4, 5]


def with_delete_file(table, data, content, format="PARQUET", **stated):
    """As Spark and Flink write one. pyiceberg writes none."""
    path = Path(folder_of(table), "data", f"deletes-{len(table.history())}")
    path.write_bytes(data) if format == "PUFFIN" else pq.write_table(data, path)
    with table.transaction() as change, change.update_snapshot().fast_append() as snapshot:
        fields = {"file_format": manifest.FileFormat[format], "partition": manifest.Record()}
        fields |= {"record_count": 1, "file_size_in_bytes": path.stat().st_size, "content": content}
        file = manifest.DataFile.from_args(file_path=f"file://{path}", **fields | stated)
        file.spec_id = table.spec().spec_id
        snapshot.append_data_file(file)


def puffin(data_file, rows):
    vector = bytes.fromhex("d1d33964") + BitMap64(rows).serialize()
    blob = struct.pack(">I", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
    entry = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
    entry |= {"offset": 4, "length": len(blob), "properties": {"referenced-data-file": data_file}}
    footer = json.dumps({"blobs": [entry]}).encode()
    return b"PFA1" + blob + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1"


def test_icebergs_position_deletes_and_deletion_vectors_are_honoured(catalog, out):
    table = catalog.create_table("db.t", ids().schema)
    table.append(ids(10, 11, 12, 13))
    table.append(ids(20, 21))
    paths = {task.file.record_count: task.file.file_path for task in table.scan().plan_files()}
    sw.convert(folder_of(table), out, incremental=True, **QUICK)
    by_position = manifest.DataFileContent.POSITION_DELETES
    with_delete_file(table, pa.table({"file_path": [paths[4]] * 2, "pos": [0, 2]}), by_position)
    with_delete_file(table, puffin(paths[2], [1]), by_position, "PUFFIN")

    sw.convert(folder_of(table), out, incremental=True, **QUICK)

    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == [11, 13, 20]
    assert sorted(column(out, "id")) == [11, 13, 20]


def test_an_equality_delete_holds_for_earlier_rows_of_its_partition(catalog):
    table = catalog.create_table(
        "db.t", ids(k=pa.array([], pa.string()), p=pa.array([], pa.int64())).schema
    )
    with table.update_spec() as spec:
        spec.add_identity("p")
    table.append(ids(1, 1, 2, 2, 1, k=["a", "b", None, "a", "a"], p=[0, 0, 0, 0, 7]))
    keys = pa.table({"id": [1, 2], "k": ["a", None]}, table.schema().select("id", "k").as_arrow())
    stated = {"equality_ids": [1, 2], "partition": manifest.Record(0)}
    with_delete_file(table, keys, manifest.DataFileContent.EQUALITY_DELETES, **stated)
    table.append(ids(2, k=pa.array([None], pa.string()), p=[0]))
    table.update_schema().rename_column("k", "kind").commit()

    rows = [tuple(row.values()) for row in read_directly(folder_of(table))]

    assert sorted(rows, key=str) == [(1, "a", 7), (1, "b", 0), (2, "a", 0), (2, None, 0)]


def test_a_dropped_iceberg_table_is_not_taken_for_its_successor(catalog):
    dropped = catalog.create_table("db.t", ids().schema)
    dropped.append(ids(1))
    dropped.append(ids(2))
    catalog.drop_table("db.t")
    table = catalog.create_table("db.t", ids().schema)
    table.append(ids(7))

    with pytest.raises(sw.SourceError, match="which of its versions is current"):
        sw.plan(folder_of(table))
    assert values(table.metadata_location.removeprefix("file://")) == [7]


def test_increments_follow_a_table_through_deletes_and_compaction(tmp_path, out):
    table = tmp_path / "t"
    write_deltalake(table, ids(1, 2))
    sw.convert(table, out, incremental=True, **QUICK)
    write_deltalake(table, ids(3, 4), mode="append")
    assert sw.convert(table, out, incremental=True, **QUICK).read == 2

    DeltaTable(table).delete("id = 1")
    DeltaTable(table).optimize.compact()
    sw.convert(table, out, incremental=True, **QUICK)
    assert sorted(column(out, "id")) == [2, 3, 4]

    write_deltalake(tmp_path / "other", ids(9))
    sw.convert(tmp_path / "other", out, incremental=True, **QUICK)
    assert sorted(column(out, "id")) == [2, 3, 4, 9]
