"""Runs a peer, flushes its shards and re-parses them, noting when each stage ended.

Run as `python -m benchmarks.peer_run NAME SOURCE OUT`.
"""

import gc
import json
import os
import pkgutil
import sys
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tensorflow as tf

_DTYPES = {"int64_list": tf.int64, "float_list": tf.float32, "bytes_list": tf.string}
_BATCH_BYTES = 4 << 20


def _flush(path: Path) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def _parser(sample: list[bytes]) -> Callable[[Any], Any]:
    """With the spec that the peer's author would write: fixed lengths wherever they hold."""
    kinds, lengths, steps = {}, dict[str, list[int]](), {}
    for record in map(tf.train.SequenceExample.FromString, sample):
        for name, feature in record.context.feature.items():
            if kind := feature.WhichOneof("kind"):
                kinds[name] = _DTYPES[kind]
                lengths.setdefault(name, []).append(len(getattr(feature, kind).value))
        for name, listed in record.feature_lists.feature_list.items():
            steps[name] = tf.io.VarLenFeature(_DTYPES[listed.feature[0].WhichOneof("kind")])
    spec = {
        name: tf.io.FixedLenFeature(seen[:1], kinds[name])
        if seen == seen[:1] * len(sample)
        else tf.io.RaggedFeature(kinds[name])
        for name, seen in lengths.items()
    }
    if not steps:
        return lambda batch: tf.io.parse_example(batch, spec)
    ragged = {name: tf.io.RaggedFeature(feature.dtype) for name, feature in steps.items()}
    return lambda batch: tf.io.parse_sequence_example(batch, spec, ragged)


def _reparse(shards: list[Path], compression: str) -> None:
    sample, nbytes = [], 0
    for record in tf.data.TFRecordDataset(list(map(str, shards)), compression).as_numpy_iterator():
        sample.append(record)
        nbytes += len(record)
        if len(sample) >= 256 or (nbytes > _BATCH_BYTES >> 4 and len(sample) > 1):
            break
    parse, rows = _parser(sample), max(1, min(1024, _BATCH_BYTES * len(sample) // nbytes))
    options = tf.data.Options()
    # The tuner times every record.
    options.autotune.enabled = False
    calls = -(-(os.cpu_count() or 1) // len(shards))

    def drain(shard: Path) -> None:
        records = tf.data.TFRecordDataset(str(shard), compression, buffer_size=1 << 20)
        deque(records.batch(rows).map(parse, calls).with_options(options), 0)

    with ThreadPoolExecutor(len(shards)) as pool:
        deque(pool.map(drain, shards), 0)


def main(name: str, source: Path, out: Path) -> None:
    out.mkdir()
    gc.disable()
    pkgutil.resolve_name(name if ":" in name else f"benchmarks.peers:{name}")(source, out)
    written = time.monotonic()
    with ThreadPoolExecutor() as pool:
        deque(pool.map(_flush, out.iterdir()), 0)
    (out / "marks.json").write_text(json.dumps([written, time.monotonic()]))
    if shards := [path for path in out.glob("*.tfrecord") if path.stat().st_size > 32]:
        _reparse(shards, "GZIP" if name.endswith("gzip") else "")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
    # As Shardwright's command does, since tearing TensorFlow down takes most of a second.
    os._exit(0)
