"""From shards to a dataset of tensors: what `load` and `reader.py`, which holds a copy, share."""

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

    size = batch_size or 1
    length = count and (count // size if drop_remainder else -(-count // size))
    if shuffle:
        dataset = anew_each_epoch(shares, seed, epoch, length)
    else:
        dataset = with_length(parsed(records.in_order(shares)), length)
    options, policy = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policy.OFF if input_context else policy.AUTO
    return dataset.with_options(options)
