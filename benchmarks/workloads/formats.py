"""The advertising log, reviews and matrices of the main workloads, in the other file formats."""

import gzip
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import inputs
from benchmarks.bench import Make, conversion
from benchmarks.workloads.json_lines import json_lines

_FILES = 8


def _logs(scale: float) -> Iterator[tuple[str, pa.Table]]:
    for file in range(_FILES):
        rows = inputs._clicks(np.random.default_rng(file), int(6e5 * scale / _FILES))
        yield f"part-{file:05d}", pa.table(rows)


def avro(folder: Path, scale: float) -> None:
    """As Spark writes it: every field may be null, and blocks are packed."""
    import fastavro

    kinds = {"l": "long", "I": "float", "C": "string"}
    for name, rows in _logs(scale):
        fields = [{"name": one, "type": [kinds[one[0]], "null"]} for one in rows.column_names]
        schema = {"type": "record", "name": "click", "fields": fields}
        with open(folder / f"{name}.avro", "wb") as file:
            fastavro.writer(file, schema, rows.to_pylist(), "deflate", 64_000)


def orc(folder: Path, scale: float) -> None:
    import pyarrow.orc

    for name, rows in _logs(scale):
        pyarrow.orc.write_table(rows, folder / f"{name}.orc", compression="snappy")


def feather(folder: Path, scale: float) -> None:
    import pyarrow.feather

    for name, rows in _logs(scale):
        pyarrow.feather.write_feather(rows, folder / f"{name}.feather")


def delta(folder: Path, scale: float) -> None:
    import deltalake

    for _, rows in _logs(scale):
        deltalake.write_deltalake(folder, rows, mode="append")


def iceberg(folder: Path, scale: float) -> None:
    """Its log names each file in full, so it is written where the folder will be moved to."""
    from pyiceberg.catalog.sql import SqlCatalog

    place = folder.with_name(f"iceberg-{scale:g}")
    catalog = SqlCatalog("lake", uri="sqlite://", warehouse=place.as_uri())
    catalog.create_namespace("db")
    for _, rows in _logs(scale):
        catalog.create_table_if_not_exists("db.clicks", rows.schema, place.as_uri()).append(rows)
    place.rename(folder)


def tfrecords(folder: Path, scale: float) -> None:
    from benchmarks import peers

    for name, rows in _logs(scale):
        peers._write(peers._examples(rows.to_batches()[0]), folder / f"{name}.tfrecord")


def _pack(folder: Path) -> None:
    for path in list(folder.iterdir()):
        with open(path, "rb") as plain, gzip.open(f"{path}.gz", "wb", 6) as packed:
            shutil.copyfileobj(plain, packed)
        path.unlink()


def csv_gz(folder: Path, scale: float) -> None:
    inputs.csv(folder, scale / 4)
    _pack(folder)


def jsonl_gz(folder: Path, scale: float) -> None:
    json_lines(folder, scale / 4)
    (whole,) = folder.iterdir()
    lines = whole.read_bytes().splitlines(keepends=True)
    whole.unlink()
    for file in range(_FILES):
        (folder / f"part-{file:05d}.jsonl").write_bytes(b"".join(lines[file::_FILES]))
    _pack(folder)


def zarr_store(folder: Path, scale: float) -> None:
    import zarr

    spectra = np.concatenate(list(inputs._spectra(int(8192 * scale)))).round(2)
    zarr.open_group(folder / "spectra.zarr").create_array(
        "spectrum", data=spectra, chunks=(32, 222, 88)
    )


def npz(folder: Path, scale: float) -> None:
    for file, block in enumerate(inputs._spectra(int(6144 * scale))):
        np.savez_compressed(folder / f"part-{file:05d}.npz", spectrum=block.round(2))


def _over_tables(read: Callable[[Any], pa.Table], items: Sequence[Any], out: Path) -> None:
    from benchmarks import peers

    def encode(item: Any) -> Iterable[bytes]:
        pa.set_cpu_count(1)
        return (one for batch in read(item).to_batches(8192) for one in peers._examples(batch))

    peers.on_all_cores(encode, sorted(items), out)


def from_avro(source: Path, out: Path) -> None:
    def read(path: Path) -> pa.Table:
        import polars

        return polars.read_avro(path).to_arrow()

    _over_tables(read, list(source.iterdir()), out)


def from_orc(source: Path, out: Path) -> None:
    import pyarrow.orc

    _over_tables(pyarrow.orc.read_table, list(source.iterdir()), out)


def from_feather(source: Path, out: Path) -> None:
    import pyarrow.feather

    _over_tables(pyarrow.feather.read_table, list(source.iterdir()), out)


def _parquet(path: str) -> pa.Table:
    return pq.ParquetFile(path.removeprefix("file://")).read(use_threads=False)


def from_delta(source: Path, out: Path) -> None:
    import deltalake

    _over_tables(_parquet, deltalake.DeltaTable(source).file_uris(), out)


def from_iceberg(source: Path, out: Path) -> None:
    from pyiceberg.table import StaticTable

    table = StaticTable.from_metadata(str(max(source.glob("metadata/*.metadata.json"))))
    _over_tables(_parquet, [task.file.file_path for task in table.scan().plan_files()], out)


def from_tfrecords(source: Path, out: Path) -> None:
    """Decodes each record to check it, and writes it as it was."""
    import tensorflow as tf
    from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

    from benchmarks.peers import on_all_cores

    def copy(path: Path) -> Iterator[bytes]:
        for batch in tf.data.TFRecordDataset(str(path), buffer_size=1 << 20).batch(4096):
            ExamplesToRecordBatchDecoder().DecodeBatch(records := batch.numpy().tolist())
            yield from records

    on_all_cores(copy, sorted(source.iterdir()), out)


def from_jsonl_gz(source: Path, out: Path) -> None:
    from benchmarks.peers import example, on_all_cores

    def encode(path: Path) -> Iterator[bytes]:
        with gzip.open(path) as file:
            for row in map(json.loads, file):
                yield example(
                    {"text": [row["text"].encode()], "user/name": [row["user"]["name"].encode()]},
                    {"id": [row["id"]], "label": [row["label"]], "tokens": row["tokens"]}
                    | {"user/age": [row["user"]["age"]]},
                    {"score": [row["score"]]},
                )

    on_all_cores(encode, sorted(source.iterdir()), out)


def from_zarr(source: Path, out: Path) -> None:
    import zarr

    from benchmarks import peers

    peers._over_matrices(lambda: zarr.open_array(source / "spectra.zarr/spectrum"), out)


def from_npz(source: Path, out: Path) -> None:
    def read(path: Path) -> pa.Table:
        block = np.load(path)["spectrum"]
        offsets = np.arange(len(block) + 1) * block[0].size
        return pa.table({"spectrum": pa.ListArray.from_arrays(offsets, block.ravel())})

    _over_tables(read, list(source.iterdir()), out)


_PEERS: dict[str, tuple[Make, str, str]] = {
    "avro": (avro, "Polars and tfx-bsl", f"{__name__}:from_avro"),
    "orc": (orc, "pyarrow and tfx-bsl", f"{__name__}:from_orc"),
    "feather": (feather, "pyarrow and tfx-bsl", f"{__name__}:from_feather"),
    "delta": (delta, "deltalake and tfx-bsl", f"{__name__}:from_delta"),
    "iceberg": (iceberg, "PyIceberg and tfx-bsl", f"{__name__}:from_iceberg"),
    "tfrecords": (tfrecords, "tfx-bsl's decoder", f"{__name__}:from_tfrecords"),
    "csv-gz": (csv_gz, "pyarrow and tfx-bsl", "csv"),
    "jsonl-gz": (jsonl_gz, "json and protobuf", f"{__name__}:from_jsonl_gz"),
    "zarr": (zarr_store, "zarr and tfx-bsl", f"{__name__}:from_zarr"),
    "npz": (npz, "NumPy and tfx-bsl", f"{__name__}:from_npz"),
}
CASES = {name: conversion(make, {label: peer}) for name, (make, label, peer) in _PEERS.items()}
