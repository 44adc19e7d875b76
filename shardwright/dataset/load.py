"""A data set as a `tf.data.Dataset`."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from shardwright import process
from shardwright.dataset import runtime
from shardwright.dataset.datasets import Spans, Splits, open_split, with_offsets
from shardwright.dataset.hidden_nulls import counted_hidden_null
from shardwright.dataset.parser_layout import decoding_features, parser_layout
from shardwright.errors import UsageError, naming_true_cause
from shardwright.schemas.schema import Structure

if TYPE_CHECKING:
    import tensorflow as tf


@naming_true_cause()
def load(
    path: str | os.PathLike[str],
    split: Splits = "train",
    batch_size: int | None = None,
    structure: Structure = None,
    shuffle: bool = False,
    *,
    label: Structure = None,
    seed: int = 0,
    shuffle_buffer: int | str | None = None,
    drop_remainder: bool = False,
    pad: float | None = None,
    pad_to: dict[str, int | Sequence[int | None]] | None = None,
    truncate: bool = False,
    decode: bool = True,
    image_size: tuple[int, int] | int | None = None,
    spans: Spans = None,
    schema: object = None,
    input_context: "tf.distribute.InputContext | None" = None,
) -> "tf.data.Dataset":
    """A split's records, with the source's dtypes, shapes and structure.

    Args:
      split: a name, or a list of names, which are read as one.
      batch_size: None yields single records. In a batch, lists and unequal images are ragged.
      structure: feature names nested in tuples and dicts. Only those are parsed. Raises if
        that drops the mask of a null which would then pass for a value.
      shuffle: shuffles the records anew for each epoch, the same way for the same `seed`.
      label: yields `(inputs, label)`. The inputs are the `structure`, or a dict of all the rest.
      shuffle_buffer: how many records are held for shuffling, or their memory, such as "1GB".
      pad: makes ragged tensors dense, with this number, or False or "", after the shorter lists.
      pad_to: pads these features to a length, or to one for each axis. A longer list is an error.
      truncate: keeps the start of a list that is longer than its length in `pad_to`.
      decode: False gives images as they are stored, which is most often a file's bytes.
      image_size: stretches every image to this height and width, so that batches are dense.
      spans: the numbers or names of the spans to read, or "latest:3"; all by default.
      schema: for TFRecords that Shardwright did not write; overrides what is inferred.
      input_context: from `distribute_datasets_from_function`; yields only that worker's share.
    """
    stored, found = open_split(path, split, spans, schema)
    layout = parser_layout(found, structure, label)
    decoded = decoding_features(found, layout) if decode else {}
    if image_size is not None and not any("image_size" in f.load_options for f in decoded.values()):
        raise UsageError("image_size is for decoded images, and none would be loaded.")
    if process.has_stranded_tensorflow:
        raise UsageError(
            "TensorFlow ran before this process was forked, and would hang in it.\n"
            'Start the process with multiprocessing.get_context("spawn"), or load in the parent.'
        )
    if stored.is_own:
        if complaint := counted_hidden_null(layout["guards"], stored.paths, stored.counts or ()):
            raise UsageError(complaint)
        stored = with_offsets(stored)
    opener = runtime.shard_opener(stored.paths)
    from shardwright.dataset.loader import load_stored

    return load_stored(
        stored,
        layout,
        {key: one.decoder(image_size=image_size) for key, one in decoded.items()},
        opener,
        batch_size=batch_size,
        drop_remainder=drop_remainder,
        shuffle=shuffle,
        seed=seed,
        shuffle_buffer=shuffle_buffer,
        input_context=input_context,
        pad=pad,
        pad_to=pad_to,
        truncate=truncate,
    )
