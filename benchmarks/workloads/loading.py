"""`load` against pipelines that are tuned by hand, for a table, lists of tokens and images."""

import functools
import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import shardwright as sw
from benchmarks.bench import Bench, Contenders, Make

_BATCHES = {"scalars": 1024, "token_lists": 128, "small_images": 64}
_BUFFERS = {"scalars": 100_000, "token_lists": 100_000, "small_images": 10_000}


def scalars(folder: Path, scale: float) -> None:
    random, rows = np.random.default_rng(0), int(2_000_000 * scale)
    columns = {f"f{i}": random.random(rows, np.float32) for i in range(10)}
    columns |= {f"i{i}": random.integers(0, 1000, rows) for i in range(10)}
    pq.write_table(pa.table(columns), folder / "table.parquet", row_group_size=100_000)


def token_lists(folder: Path, scale: float) -> None:
    random = np.random.default_rng(0)
    lengths = random.integers(20, 300, int(1_000_000 * scale))
    tokens = random.integers(0, 50_000, lengths.sum(), np.int32)
    lists = pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), tokens)
    table = pa.table({"tokens": lists, "label": lengths % 2})
    pq.write_table(table, folder / "tokens.parquet", row_group_size=50_000)


def small_images(folder: Path, scale: float) -> None:
    import simplejpeg

    random = np.random.default_rng(0)
    for index in range(int(30_000 * scale)):
        pixels = random.integers(0, 256, (56, 56, 3), np.uint8).repeat(4, 0).repeat(4, 1)
        path = folder / f"class{index % 10}" / f"{index}.jpg"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(simplejpeg.encode_jpeg(pixels, 75))


def _kind(dataset: Path) -> str:
    return dataset.name.partition("-")[0]


def by_hand(dataset: Path, out: Path, shuffle: bool = False) -> None:
    import tensorflow as tf

    kind, single, tuned = _kind(dataset), tf.io.FixedLenFeature, tf.data.AUTOTUNE
    paths = sorted(map(str, dataset.glob("span-*/*.tfrecord")))
    records = tf.data.TFRecordDataset(paths, buffer_size=1 << 20)
    records = records.shuffle(_BUFFERS[kind]) if shuffle else records
    spec: dict[str, Any] = {"label": single([], tf.int64)}
    if kind == "small_images":

        def decoded(record: Any) -> Any:
            parsed = tf.io.parse_single_example(record, spec | {"image": single([], tf.string)})
            return tf.io.decode_jpeg(parsed["image"], 3), parsed["label"]

        batches = records.map(decoded, tuned).batch(_BATCHES[kind])
    else:
        spec["tokens"] = tf.io.RaggedFeature(tf.int64)
        if kind == "scalars":
            spec = {f"f{i}": single([], tf.float32) for i in range(10)}
            spec |= {f"i{i}": single([], tf.int64) for i in range(10)}
        parse = functools.partial(tf.io.parse_example, features=spec)
        batches = records.batch(_BATCHES[kind]).map(parse, os.cpu_count())
    for _ in batches.prefetch(tuned):
        pass


def load(dataset: Path, out: Path, shuffle: bool = False) -> None:
    kind = _kind(dataset)
    structure = ("image", "label") if kind == "small_images" else None
    for _ in sw.load(dataset, "train", _BATCHES[kind], structure, shuffle):
        pass


by_hand_shuffled = functools.partial(by_hand, shuffle=True)
load_shuffled = functools.partial(load, shuffle=True)


def _case(make: Make, suffix: str, bench: Bench) -> Contenders:
    dataset = bench.dataset(make)
    return {
        "parse_example": bench.script(f"{__name__}:by_hand{suffix}", dataset),
        "load": bench.script(f"{__name__}:load{suffix}", dataset),
    }


CASES = {
    f"load-{name}{suffix.replace('_', '-')}": functools.partial(_case, make, suffix)
    for name, make in {"table": scalars, "tokens": token_lists, "images": small_images}.items()
    for suffix in ("", "_shuffled")
}
