"""Each table format in a bucket, with the user's function, in increments and on a cluster."""

import json

import fastavro
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from pyarrow import orc
from pyiceberg.catalog.sql import SqlCatalog

import shardwright as sw
from shardwright import storage
from tests.stores import point_at
from tests.support import column, shard_bytes


def add_jsonl(folder, rows):
    with pa.output_stream(folder / f"{rows[0]['id']}.jsonl.gz") as file:
        file.write("\n".join(map(json.dumps, rows)).encode())


def add_avro(folder, rows):
    tags = {"name": "tags", "type": {"type": "array", "items": "string"}}
    schema = {"type": "record", "name": "r", "fields": [{"name": "id", "type": "long"}, tags]}
    with open(folder / f"{rows[0]['id']}.avro", "wb") as file:
        fastavro.writer(file, schema, rows)


def add_orc(folder, rows):
    orc.write_table(pa.Table.from_pylist(rows), folder / f"{rows[0]['id']}.orc")


def add_delta(folder, rows):
    write_deltalake(folder, pa.Table.from_pylist(rows), mode="append", partition_by=["id"])


def add_iceberg(folder, rows):
    table = pa.Table.from_pylist(rows)
    with SqlCatalog("c", uri=f"sqlite:///{folder}.db", warehouse=f"file://{folder}") as catalog:
        catalog.create_namespace_if_not_exists("db")
        catalog.create_table_if_not_exists("db.t", table.schema, f"file://{folder}").append(table)


@pytest.fixture(params=[add_jsonl, add_avro, add_orc, add_delta, add_iceberg])
def add(request, tmp_path):
    """Adds rows with these ids to a source, and gives its folder."""
    (folder := tmp_path / "table").mkdir()

    def add(*ids):
        request.param(folder, [{"id": n, "tags": ["a"] * n} for n in ids])
        return folder

    return add


def test_increments_from_a_bucket_pass_through_the_users_function(
    add, s3_endpoint, monkeypatch, out
):
    bucket = point_at(monkeypatch, "s3", s3_endpoint)

    def convert(folder):
        for path in folder.rglob("*"):
            if path.is_file() and not storage.stat(key := f"{bucket}/{path.relative_to(folder)}"):
                storage.write_bytes(key, path.read_bytes())
        options = {"incremental": True, "map_version": "1", "verify": False}
        return sw.convert(bucket, out, map=lambda r: {"n": r["id"] * len(r["tags"])}, **options)

    assert (convert(add(1, 2)).read, convert(add(3)).read) == (2, 1)
    assert sorted(column(out, "n")) == [1, 4, 9]


def test_a_cluster_writes_the_same_shards(add, dask_cluster, tmp_path, out):
    source, address = add(1, 2, 3), f"--dask_client_address={dask_cluster}"
    sw.convert(source, tmp_path / "direct", verify=False)

    result = sw.convert(source, out, verify=False, runner="dask", beam_options=[address])

    assert result.records == 3 and shard_bytes(out) == shard_bytes(tmp_path / "direct")
