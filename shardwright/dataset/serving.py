"""Parsing a data set's records outside `load`: in your own pipeline, or inside a served model."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

from shardwright.dataset import datasets, runtime
from shardwright.dataset.parser_layout import decoding_features, describe, parser_layout
from shardwright.schemas.layout import leaves
from shardwright.schemas.schema import Names, Structure


def feature_spec(path: str | os.PathLike[str], without: Names = ()) -> Any:
    """The dict for `tf.io.parse_example`; for SequenceExamples, the context's and the steps'.

    It gives values as they are stored, so images and float64 are bytes; `parser` decodes them.

    Args:
      without: features to leave out, such as the label.
    """
    schema = datasets.schema(path).without(without)
    runtime.tensorflow()
    from shardwright.dataset.parser import specs_of

    context, steps = dict[str, Any](), dict[str, Any]()
    for leaf in leaves(schema):
        # Dense, with the value that `load` gives for a null.
        dense = dataclasses.replace(leaf, optional=False, may_be_absent=True)
        (steps if leaf.steps else context).update(
            specs_of(describe(dense if leaf.optional else leaf))
        )
    return (context, steps) if schema.record == "sequence" else context


def parser(
    path: str | os.PathLike[str],
    without: Names = (),
    structure: Structure = None,
    *,
    image_size: tuple[int, int] | int | None = None,
    pad: float | None = None,
    pad_to: dict[str, Any] | None = None,
    truncate: bool = False,
) -> Callable[[Any], Any]:
    """A function from a vector of serialized records to the batch that `load` would give.

    It runs only TensorFlow's own ops, so a SavedModel can hold it. `without` names features to
    leave out, such as the label. The other arguments are those of `load`.
    """
    schema, tf = datasets.schema(path).without(without), runtime.tensorflow()
    from shardwright.dataset.parser import finish, parse_guarded

    layout = parser_layout(schema, structure)
    decoded = decoding_features(schema, layout)
    decoders = {key: one.decoder(image_size=image_size) for key, one in decoded.items()}

    def parse(serialized: Any) -> Any:
        tensors = parse_guarded(
            tf.reshape(tf.convert_to_tensor(serialized, tf.string), [-1]), layout
        )
        return finish(tensors, layout, decoders, pad=pad, pad_to=pad_to, truncate=truncate)

    as_written: Callable[[Any], Any] = tf.autograph.experimental.do_not_convert(parse)
    return as_written
