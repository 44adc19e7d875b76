"""From shards to a dataset of tensors: what `load` and `reader.py`, which holds a copy, share."""

import json
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from shardwright.dataset.parser import Layout, first_hidden_null, to_tensors
from shardwright.dataset.reading import Records, anew_each_epoch, open_range, with_length
from shardwright.dataset.runs import Stored
from shardwright.errors import UsageError


def load_stored(
    stored: Stored,
    layout: Layout,
    decoders: dict[str, Callable[[Any], Any]],
    opener: Callable[..., Any] = open_range,
    *,
    batch_size: int | None,
    drop_remainder: bool,
    shuffle: bool,
    seed: int,
    shuffle_buffer: int | str | None,
    input_context: Any,
    **padding: Any,
) -> tf.data.Dataset:
    if batch_size is not None and batch_size < 1:
        raise UsageError(f"batch_size is at least 1, or None for single records, not {batch_size}.")
    if layout["guards"]:
        whole = Records(stored, False, opener)
        in_order = whole.in_order(tf.data.Dataset.from_tensors(whole.share(1, 0)))
        if complaint := first_hidden_null(in_order, layout, stored.record_bytes):
            raise UsageError(complaint)
    records = Records(stored, shuffle, opener)
    count = None if stored.counts is None else sum(stored.counts)
    if input_context is None:
        shares = records.dealt_shares()
    else:
        workers, worker = input_context.num_input_pipelines, input_context.input_pipeline_id
        shares = tf.data.Dataset.from_tensors(records.share(workers, worker))
        count = None if count is None else len(range(worker, count, workers))

    def parsed(serialized: tf.data.Dataset) -> tf.data.Dataset:
        sizes = stored.record_bytes, batch_size, drop_remainder
        return to_tensors(serialized, layout, *sizes, decoders, **padding)

    def epoch(share: tf.Tensor, own_seed: tf.Tensor) -> tf.data.Dataset:
        return parsed(records.shuffled(share, own_seed, shuffle_buffer))

    sharing = _workers_in_cluster() if batch_size and input_context is None else 1
    length = count and _steps(count, batch_size or 1, drop_remainder, sharing)
    if shuffle:
        dataset = anew_each_epoch(shares, seed, epoch, length)
    else:
        dataset = with_length(parsed(records.in_order(shares)), length)
    options, policy = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policy.OFF if input_context else policy.AUTO
    return dataset.with_options(options)


def _workers_in_cluster() -> int:
    """Those of the MultiWorkerMirroredStrategy that TF_CONFIG makes this process a part of."""
    config = json.loads(os.environ.get("TF_CONFIG") or "{}")
    jobs = config.get("cluster", {})
    if "ps" in jobs or config.get("task", {}).get("type") not in ("chief", "worker"):
        return 1
    return max(1, len(jobs.get("chief", ())) + len(jobs.get("worker", ())))


def _steps(records: int, batch_size: int, drop_remainder: bool, workers: int) -> int:
    """Keras 2 takes as many as the length says. Each worker's batch is cut into one for each."""
    if drop_remainder:
        return records // workers // batch_size * workers
    batches, rest = divmod(-(-records // workers), batch_size)
    return max(batches * workers + min(workers, rest), -(-records // batch_size))
