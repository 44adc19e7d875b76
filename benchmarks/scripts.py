"""Runs through Python. Run as `python -m benchmarks.scripts NAME SOURCE OUT`."""

import os
import pkgutil
import sys
from pathlib import Path
from typing import Any

import shardwright as sw


def convert(source: Path, out: Path) -> None:
    sw.convert(source, out)


def generator(rows: Path, out: Path, verify: bool = True) -> None:
    from benchmarks.inputs import small_dicts

    sw.convert(small_dicts(int(rows.name)), out, verify=verify)


def generator_unverified(rows: Path, out: Path) -> None:
    generator(rows, out, verify=False)


def _drain(batches: Any) -> None:
    for _ in batches:
        pass


def load(dataset: Path, out: Path) -> None:
    _drain(sw.load(dataset, batch_size=1024))


def load_without_tuner(dataset: Path, out: Path) -> None:
    _drain(_without_tuner(sw.load(dataset, batch_size=1024)))


def _without_tuner(batches: Any) -> Any:
    """tf.data's tuner times every record. Without it, parse_example is fastest."""
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = False
    return batches.prefetch(2).with_options(options)


def _by_hand(dataset: Path) -> tuple[Any, Any, dict[str, Any]]:
    import tensorflow as tf

    spec = {"label": tf.io.FixedLenFeature([], tf.int64)}
    spec |= {f"I{i}": tf.io.FixedLenFeature([], tf.float32) for i in range(13)}
    spec |= {f"C{i}": tf.io.FixedLenFeature([], tf.string) for i in range(26)}
    paths = sorted(map(str, dataset.glob("span-*/*.tfrecord")))
    return tf, tf.data.TFRecordDataset(paths, buffer_size=1 << 20), spec


def parse_example(dataset: Path, out: Path) -> None:
    tf, records, spec = _by_hand(dataset)
    parsed = records.batch(1024).map(lambda batch: tf.io.parse_example(batch, spec), os.cpu_count())
    _drain(_without_tuner(parsed))


def parse_single_example(dataset: Path, out: Path) -> None:
    tf, records, spec = _by_hand(dataset)
    parsed = records.map(lambda record: tf.io.parse_single_example(record, spec), tf.data.AUTOTUNE)
    _drain(parsed.batch(1024).prefetch(tf.data.AUTOTUNE))


if __name__ == "__main__":
    name, source, out = sys.argv[1:]
    function = pkgutil.resolve_name(name) if ":" in name else globals()[name]
    function(Path(source), Path(out))
    os._exit(0)
