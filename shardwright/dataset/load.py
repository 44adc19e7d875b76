"""A data set as a `tf.data.Dataset`."""

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from shardwright import process
from shardwright.dataset import runtime
from shardwright.dataset.datasets import Spans, open_split
from shardwright.dataset.hidden_nulls import counted_hidden_null
from shardwright.dataset.parser_layout import decoding_features, parser_layout
from shardwright.errors import UsageError, naming_true_cause
from shardwright.schemas.schema import Structure

if TYPE_CHECKING:
    import tensorflow as tf


@naming_true_cause()
def load(
    path: str | os.PathLike[str],
    split: str = "train",
    batch_size: int | None = None,
    structure: Structure = None,
    shuffle: bool = False,
    *,
    seed: int = 0,
    drop_remainder: bool = False,
    pad: float | None = None,
    decode: bool = True,
    image_size: tuple[int, int] | int | None = None,
    spans: Spans = None,
    schema: object = None,
    input_context: "tf.distribute.InputContext | None" = None,
) -> "tf.data.Dataset":
    """A split's records, with the source's dtypes, shapes and structure.

    Args:
      batch_size: None yields single records. In a batch, lists and unequal images are ragged.
      structure: feature names nested in tuples and dicts. Only those are parsed. Raises if
        that drops the mask of a null which would then pass for a value.
      shuffle: shuffles shards and records, anew for each epoch, the same way for the same `seed`.
      pad: makes ragged tensors dense, with this number, or False or "", after the shorter lists.
      decode: False gives images as they are stored, which is most often a file's bytes.
      image_size: stretches every image to this height and width, so that batches are dense.
      spans: the numbers or names of the spans to read; all of them by default.
      schema: for TFRecords that Shardwright did not write; overrides what is inferred.
      input_context: from `distribute_datasets_from_function`; yields only that worker's share.
    """
    if batch_size is not None and batch_size < 1:
        raise UsageError(f"batch_size is at least 1, or None for single records, not {batch_size}.")
    shards = open_split(path, split, spans, schema)
    layout = parser_layout(shards.schema, structure)
    decoded = decoding_features(shards.schema, layout) if decode else {}
    if image_size is not None and not any("image_size" in f.load_options for f in decoded.values()):
        raise UsageError("image_size is for decoded images, and none would be loaded.")
    if process.has_stranded_tensorflow:
        raise UsageError(
            "TensorFlow ran before this process was forked, and would hang in it.\n"
            'Start the process with multiprocessing.get_context("spawn"), or load in the parent.'
        )
    tf = runtime.tensorflow()
    from shardwright.dataset import parser

    decoders = {key: one.decoder(image_size=image_size) for key, one in decoded.items()}
    read = functools.partial(
        parser.read,
        shards.paths,
        shards.counts,
        shards.compression,
        shards.record_bytes,
        open_shard=runtime.shard_opener(shards.paths),
    )
    guards = layout["guards"]
    if complaint := (
        shards.is_own and counted_hidden_null(guards, shards.paths, shards.counts or ())
    ) or (guards and parser.first_hidden_null(read(), layout, shards.record_bytes)):
        raise UsageError(complaint)
    count, share = None if shards.counts is None else sum(shards.counts), None
    if input_context is not None:
        share = workers, worker = input_context.num_input_pipelines, input_context.input_pipeline_id
        count = None if count is None else len(range(worker, count, workers))
    records = read(seed if shuffle else None, share)
    dataset = parser.to_tensors(
        records, layout, shards.record_bytes, batch_size, drop_remainder, decoders
    )
    if pad is not None:
        # Wrapped, or a tuple would be spread over the arguments.
        padding = tf.autograph.experimental.do_not_convert(_padding_with(pad))
        dataset = tf.data.Dataset.zip((dataset,)).map(padding)
    dataset = parser.with_length(dataset, count, batch_size, drop_remainder)
    return parser.with_sharding(dataset, shuffle, share is not None)


def _padding_with(number: float) -> Callable[..., Any]:
    tf = runtime.tensorflow()

    def dense(tensor: Any) -> Any:
        if not isinstance(tensor, tf.RaggedTensor):
            return tensor
        if not tensor.dtype.is_numeric:
            return tensor.to_tensor()
        with np.errstate(invalid="ignore"):
            filler = np.array(number).astype(tensor.dtype.as_numpy_dtype)
        if tensor.dtype.is_integer and filler != number:
            raise UsageError(f"pad: {number} does not fit {tensor.dtype.name}. Choose another.")
        return tensor.to_tensor(filler)

    return lambda element: tf.nest.map_structure(dense, element)
