"""Splits, a fixed number of shards, and windows of each user's events."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import inputs
from benchmarks.bench import conversion

_SHARDS, _WINDOW = 64, 20


def small_table(folder: Path, scale: float) -> None:
    inputs._parquet(folder, inputs._clicks, 6e5 * scale, 8)


def few_events(folder: Path, scale: float) -> None:
    inputs.events(folder, scale / 6)


def _deal(choose: Callable[[Any], Any], ways: int, source: Path, out: Path) -> None:
    """`choose` gives the number of an output file for each of a file's labels."""
    import tensorflow as tf

    from benchmarks import peers

    def work(core: int) -> list[bytes]:
        writers = [tf.io.TFRecordWriter(f"{out}/{core}-{way}.tfrecord") for way in range(ways)]
        for path in sorted(source.iterdir())[core :: peers.CORES]:
            rows = pq.ParquetFile(path).read(use_threads=False)
            records = (one for batch in rows.to_batches(8192) for one in peers._examples(batch))
            for way, record in zip(choose(rows["label"].to_numpy()).tolist(), records, strict=True):
                writers[way].write(record)
        for writer in writers:
            writer.close()
        return []

    peers.on_all_cores(work, range(peers.CORES), out)


def split(source: Path, out: Path) -> None:
    rng = np.random.default_rng(0)
    _deal(lambda labels: rng.random(len(labels)) < 0.2, 2, source, out)


def stratify(source: Path, out: Path) -> None:
    """Exact within each file, which takes no pass of its own."""

    def choose(labels: Any) -> Any:
        order = np.lexsort((np.random.default_rng(0).random(len(labels)), labels))
        return np.argsort(order) % 5 == 0

    _deal(choose, 2, source, out)


def shards(source: Path, out: Path) -> None:
    from benchmarks.peers import CORES

    ways = max(1, _SHARDS // CORES)
    _deal(lambda labels: np.arange(len(labels)) * ways // len(labels), ways, source, out)


def windows(source: Path, out: Path) -> None:
    """As Examples of lists, which tfx-bsl can encode and SequenceExamples are slower than."""
    from benchmarks import peers

    def encode(core: int) -> Iterator[bytes]:
        rows = pq.read_table(source, use_threads=False)
        rows = rows.filter(rows["user"].to_numpy() % peers.CORES == core)
        rows = rows.sort_by([("user", "ascending"), ("time", "ascending")])
        columns = {name: rows[name].to_numpy() for name in rows.column_names}
        users = columns.pop("user")
        starts = np.flatnonzero(users[: 1 - _WINDOW] == users[_WINDOW - 1 :])
        for some in np.array_split(starts, 1 + len(starts) // 8192):
            steps = (some[:, None] + np.arange(_WINDOW)).ravel()
            offsets = np.arange(len(some) + 1) * _WINDOW
            lists = {n: pa.ListArray.from_arrays(offsets, v[steps]) for n, v in columns.items()}
            yield from peers._examples(pa.record_batch({"user": users[some], **lists}))

    peers.on_all_cores(encode, range(peers.CORES), out)


_SHARES = ("--split", "train=0.8,test=0.2")
_WINDOWS = ("--group-by", "user", "--order-by", "time", "--window", str(_WINDOW))
CASES = {
    "split": conversion(small_table, {"tfx-bsl": f"{__name__}:split"}, *_SHARES),
    "stratify": conversion(
        small_table, {"tfx-bsl": f"{__name__}:stratify"}, *_SHARES, "--stratify"
    ),
    "shards": conversion(small_table, {"tfx-bsl": f"{__name__}:shards"}, "--shards", str(_SHARDS)),
    "windows": conversion(few_events, {"tfx-bsl": f"{__name__}:windows"}, *_WINDOWS),
}
