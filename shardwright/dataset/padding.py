"""Lists as dense tensors. `reader.py` holds a copy of this."""

from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.dataset.choices import keys_in, keys_of
from shardwright.errors import UsageError, suggest


def padded(
    tensors: dict[str, Any],
    layout: dict[str, Any],
    is_batch: bool,
    pad: float | None = None,
    pad_to: dict[str, Any] | None = None,
    truncate: bool = False,
) -> dict[str, Any]:
    """The tensors of the layout's structure, by their names, padded as `load` describes."""
    tensors = {key: tensors[key] for key in keys_in(layout["structure"])}
    if not isinstance(pad_to or {}, dict):
        raise UsageError(f"pad_to gives lengths by name, as in {{'tokens': 128}}, not {pad_to!r}.")
    if truncate and not pad_to:
        raise UsageError("truncate cuts lists to the lengths in pad_to, which is not given.")
    lengths: dict[str, list[Any]] = {}
    # In this order, a field's own length overrules its struct's.
    for name, length in sorted((pad_to or {}).items()):
        keys = keys_of(layout["leaves"], name) & tensors.keys()
        if not keys:
            raise UsageError(
                f"pad_to names {name!r}, which is not loaded. {suggest(name, tensors)}"
            )
        shapes = [tensors[key].shape.as_list()[is_batch:] for key in keys]
        lengths |= dict.fromkeys(keys, _by_axis(name, length, shapes))
    for key, tensor in tensors.items():
        if key in lengths and tensor.shape.rank > is_batch:
            batch = tensor if is_batch else tf.expand_dims(tensor, 0)
            batch = _to_lengths(key, batch, lengths[key], _filler(tensor, pad or 0), truncate)
            tensors[key] = batch if is_batch else batch[0]
        elif pad is not None and isinstance(tensor, tf.RaggedTensor):
            tensors[key] = tensor.to_tensor(_filler(tensor, pad))
    return tensors


def _by_axis(name: str, length: Any, shapes: list[list[Any]]) -> list[Any]:
    """One length is that of the first axis that varies."""
    if isinstance(length, (list, tuple)):
        lengths = list(length)
    else:
        axis = min((shape.index(None) for shape in shapes if None in shape), default=0)
        lengths = [None] * axis + [length]
    given = [one for one in lengths if one is not None]
    if not given or not all(isinstance(one, (int, np.integer)) and one > 0 for one in given):
        raise UsageError(
            f"pad_to: the length of {name!r} is a whole number from 1, not {length!r}."
        )
    if len(lengths) > (axes := max(map(len, shapes))):
        has = f"has the shape {max(shapes, key=len)}" if axes else "is a single value"
        raise UsageError(f"pad_to: {name!r} {has}, so it cannot be padded to {length!r}.")
    return lengths


def _to_lengths(key: str, batch: Any, lengths: list[Any], filler: Any, truncate: bool) -> tf.Tensor:
    known = batch.shape.as_list()
    shape = list(known)
    ragged = batch if isinstance(batch, tf.RaggedTensor) else tf.RaggedTensor.from_tensor(batch)
    for axis, length in enumerate(lengths[: len(shape) - 1], 1):
        shape[axis] = length or shape[axis]
        if length and not truncate:
            longest = ragged.bounding_shape(axis)
            before = f"pad_to: `{key}` holds a list of "
            after = f", longer than {length}. Give a greater length, or cut it with truncate=True."
            words = tf.strings.join([before, tf.as_string(longest), after])
            tf.raw_ops.Assert(condition=longest <= length, data=[words])
    # `to_tensor` changes only the axes that vary.
    varied = [size or shape[axis] for axis, size in enumerate(known)]
    dense = ragged.to_tensor(filler, shape=varied)
    if varied != shape:
        added = [[0, max(0, (shape[axis] or 0) - (size or 0))] for axis, size in enumerate(varied)]
        dense = tf.pad(dense, added, constant_values=filler)[tuple(map(slice, shape))]
    return tf.ensure_shape(dense, shape)


def _filler(tensor: Any, number: float) -> Any:
    if not tensor.dtype.is_numeric:
        return tf.zeros([], tensor.dtype)
    with np.errstate(invalid="ignore"):
        filler = np.array(number).astype(tensor.dtype.as_numpy_dtype)
    if tensor.dtype.is_integer and filler != number:
        raise UsageError(f"pad: {number} does not fit {tensor.dtype.name}. Choose another.")
    return filler
