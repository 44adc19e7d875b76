"""What one would write without Shardwright, on every core."""

import io
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tensorflow as tf

from benchmarks import map_functions
from benchmarks.inputs import small_dicts

CORES = int(os.environ.get("PEER_PROCESSES") or os.cpu_count() or 1)


def _write(records: Iterable[bytes], path: Path, compression: str = "") -> None:
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)


def on_all_cores(
    encode: Callable[[Any], Iterable[bytes]], items: Sequence[Any], out: Path, compression: str = ""
) -> None:
    def work(core: int) -> None:
        records = (record for item in items[core::CORES] for record in encode(item))
        _write(records, out / f"{core}.tfrecord", compression)

    workers = [
        multiprocessing.get_context("fork").Process(target=work, args=[c]) for c in range(CORES)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    if any(worker.exitcode for worker in workers):
        sys.exit("a worker failed")


def example(*kinds: dict[str, Any]) -> bytes:
    """From the features of bytes, of integers and of floats. Filling it in place is fastest."""
    record = tf.train.Example()
    features = record.features.feature
    for kind, named in zip(("bytes_list", "int64_list", "float_list"), kinds, strict=False):
        for name, values in named.items():
            getattr(features[name], kind).value.extend(values)
    return record.SerializeToString()


def _over_parquet(
    encode: Callable[[pa.RecordBatch], Iterable[bytes]],
    source: Path,
    out: Path,
    compression: str = "",
) -> None:
    paths = sorted(source.iterdir())
    # With fewer files than cores, each core reads them all and encodes its share of the batches.
    ways = CORES if len(paths) < CORES else 1

    def encode_share(item: tuple[Path, int]) -> Iterator[bytes]:
        file = pq.ParquetFile(item[0])
        group = file.metadata.row_group(0)
        rows = max(1, min(8192, (16 << 20) * group.num_rows // group.total_byte_size))
        for number, batch in enumerate(file.iter_batches(rows, use_threads=False)):
            if number % ways == item[1]:
                yield from encode(batch)

    on_all_cores(
        encode_share, [(path, way) for path in paths for way in range(ways)], out, compression
    )


def _as_list(column: pa.Array) -> pa.Array:
    """The only types that tfx-bsl encodes. It has no exact float64, so that is rounded."""
    listed = pa.types.is_list(column.type)
    item = column.type.value_type if listed else column.type
    kind = pa.float32() if pa.types.is_floating(item) else pa.large_binary()
    kind = pa.int64() if pa.types.is_integer(item) else kind
    if listed:
        return column.cast(pa.large_list(kind))
    nulls = column.is_null() if column.null_count else None
    return pa.LargeListArray.from_arrays(np.arange(len(column) + 1), column.cast(kind), mask=nulls)


def _tfx_bsl(columns: dict[str, pa.Array]) -> list[bytes]:
    # Only the peers that use it pay for its import.
    from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder

    return RecordBatchToExamplesEncoder().encode(pa.record_batch(columns))


def _examples(batch: pa.RecordBatch) -> list[bytes]:
    return _tfx_bsl(dict(zip(batch.schema.names, map(_as_list, batch.columns), strict=True)))


def table(source: Path, out: Path, compression: str = "") -> None:
    _over_parquet(_examples, source, out, compression)


def csv(source: Path, out: Path) -> None:
    import pyarrow.csv

    # Told the types, as its author would know them.
    types = {f"I{i}": pa.float32() for i in range(13)} | {f"C{i}": pa.string() for i in range(26)}
    reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=4 << 20)
    converting = pyarrow.csv.ConvertOptions(column_types=types)

    def encode(path: Path) -> Iterator[bytes]:
        for batch in pyarrow.csv.open_csv(path, reading, convert_options=converting):
            yield from _examples(batch)

    on_all_cores(encode, sorted(source.iterdir()), out)


def table_gzip(source: Path, out: Path) -> None:
    table(source, out, "GZIP")


def nested(source: Path, out: Path) -> None:
    def encode(batch: pa.RecordBatch) -> list[bytes]:
        level, columns = batch["tree"].values, {}
        offsets = batch["tree"].offsets
        while pa.types.is_list(level.type):
            lengths = pc.list_value_length(level).cast(pa.int64())
            columns[f"tree/ragged_row_lengths_{len(columns)}"] = pa.ListArray.from_arrays(
                offsets, lengths
            )
            offsets, level = level.offsets.take(offsets), level.values
        return _tfx_bsl(
            columns | {"tree/ragged_flat_values": pa.ListArray.from_arrays(offsets, level)}
        )

    _over_parquet(encode, source, out)


def _sequence(row: dict[str, Any]) -> bytes:
    record = tf.train.SequenceExample()
    record.context.feature["user"].int64_list.value.append(row.pop("user"))
    for name, steps in row.items():
        add = record.feature_lists.feature_list[name].feature.add
        if name == "dwell":
            for step in steps:
                add().float_list.value.append(step)
        elif name == "tags":
            for step in steps:
                add().int64_list.value.extend(step)
        else:
            for step in steps:
                add().int64_list.value.append(step)
    return record.SerializeToString()


def sequences(source: Path, out: Path) -> None:
    _over_parquet(lambda batch: map(_sequence, batch.to_pylist()), source, out)


def groups(source: Path, out: Path) -> None:
    def encode(core: int) -> Iterator[bytes]:
        rows = pa.concat_tables(
            pq.ParquetFile(path).read(use_threads=False) for path in sorted(source.iterdir())
        )
        rows = rows.filter(rows["user"].to_numpy() % CORES == core)
        rows = rows.sort_by([("user", "ascending"), ("time", "ascending")])
        columns = {name: rows[name].to_numpy() for name in rows.column_names}
        users, starts = np.unique(columns.pop("user"), return_index=True)
        for user, start, stop in zip(users, starts, [*starts[1:], len(rows)], strict=True):
            yield _sequence(
                {"user": user} | {n: v[start:stop].tolist() for n, v in columns.items()}
            )

    on_all_cores(encode, range(CORES), out)


def _over_matrices(open_array: Callable[[], Any], out: Path) -> None:
    def encode(core: int) -> Iterator[bytes]:
        array = open_array()
        for start in range(core * 64, array.shape[0], CORES * 64):
            block = np.asarray(array[start : start + 64])
            offsets = np.arange(len(block) + 1) * block[0].size
            yield from _tfx_bsl({"spectrum": pa.LargeListArray.from_arrays(offsets, block.ravel())})

    on_all_cores(encode, range(CORES), out)


def matrices(source: Path, out: Path) -> None:
    _over_matrices(lambda: np.load(source / "spectrum.npy", mmap_mode="r"), out)


def hdf5(source: Path, out: Path) -> None:
    import h5py

    _over_matrices(lambda: h5py.File(source / "spectra.h5")["spectrum"], out)


def _over_images(prepare: Callable[[bytes], bytes], source: Path, out: Path) -> None:
    def encode(path: Path) -> list[bytes]:
        record = tf.train.Example()
        features = record.features.feature
        features["image"].bytes_list.value.append(prepare(path.read_bytes()))
        features["label"].int64_list.value.append(int(path.parent.name[-1]))
        features["path"].bytes_list.value.append(bytes(path))
        return [record.SerializeToString()]

    on_all_cores(encode, sorted(source.glob("*/*")), out)


def opencv(source: Path, out: Path) -> None:
    import cv2

    cv2.setNumThreads(1)

    def prepare(data: bytes) -> bytes:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
        if pixels is None:
            raise ValueError("a bad image")
        return data

    _over_images(prepare, source, out)


def pillow(source: Path, out: Path, resize: bool = False) -> None:
    from PIL import Image

    def prepare(data: bytes) -> bytes:
        image = Image.open(io.BytesIO(data))
        image.draft(*(("RGB", (224, 224)) if resize else ("L", (1, 1))))
        image.load()
        if not resize:
            return data
        encoded = io.BytesIO()
        image.resize((224, 224), Image.Resampling.BILINEAR).save(encoded, "JPEG", quality=95)
        return encoded.getvalue()

    _over_images(prepare, source, out)


def pillow_resize(source: Path, out: Path) -> None:
    pillow(source, out, resize=True)


def generator(rows: Path, out: Path) -> None:
    """One process, since a generator cannot be divided."""

    def encode(row: dict[str, Any]) -> bytes:
        record = tf.train.Example()
        features = record.features.feature
        features["id"].int64_list.value.append(row["id"])
        features["score"].float_list.value.append(row["score"])
        features["name"].bytes_list.value.append(row["name"].encode())
        features["tags"].int64_list.value.extend(row["tags"])
        return record.SerializeToString()

    _write(map(encode, small_dicts(int(rows.name))), out / "0.tfrecord")


def _over_rows(function: Callable[[Any], Any], source: Path, out: Path) -> None:
    def encode(batch: pa.RecordBatch) -> list[bytes]:
        rows = list(filter(None, map(function, batch.to_pylist())))
        return _examples(pa.RecordBatch.from_pylist(rows))

    _over_parquet(encode, source, out)


def fingerprint(source: Path, out: Path) -> None:
    _over_rows(map_functions.fingerprint, source, out)


def derive(source: Path, out: Path) -> None:
    _over_rows(map_functions.derive, source, out)


def derive_protobuf(source: Path, out: Path) -> None:
    def encode(batch: pa.RecordBatch) -> Iterator[bytes]:
        for row in filter(None, map(map_functions.derive, batch.to_pylist())):
            record = tf.train.Example()
            features = record.features.feature
            features["dwell"].float_list.value.append(row.pop("dwell"))
            for name, value in row.items():
                features[name].int64_list.value.append(value)
            yield record.SerializeToString()

    _over_parquet(encode, source, out)


def pack(source: Path, out: Path) -> None:
    packer = map_functions.Pack()

    def encode(batch: pa.RecordBatch) -> list[bytes]:
        ids = packer(batch)["ids"]
        offsets = np.arange(len(ids) + 1) * ids.shape[1]
        return _tfx_bsl({"ids": pa.LargeListArray.from_arrays(offsets, ids.astype("i8").ravel())})

    _over_parquet(encode, source, out)


def identity(source: Path, out: Path) -> None:
    _over_parquet(lambda batch: _examples(map_functions.identity(batch)), source, out)


def export(dataset: Path, out: Path) -> None:
    from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

    def decode(path: Path) -> list[bytes]:
        decoder, writer = ExamplesToRecordBatchDecoder(), None
        for records in tf.data.TFRecordDataset(str(path)).batch(32_768).as_numpy_iterator():
            lists = decoder.DecodeBatch(records.tolist())
            rows = pa.record_batch(
                [column.flatten() for column in lists.columns], lists.schema.names
            )
            writer = writer or pq.ParquetWriter(out / f"{path.stem}.parquet", rows.schema)
            writer.write(rows)
        if writer:
            writer.close()
        return []

    on_all_cores(decode, sorted(dataset.glob("span-*/*.tfrecord")), out)
