"""Reads Shardwright's TFRecords with TensorFlow alone.

A layout describes the records. It has a leaf for each tensor, and a structure that nests them.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from shardwright.dataset.padding import padded
from shardwright.dataset.reading import in_batches

Layout = dict[str, Any]
Leaf = dict[str, Any]

_WIRE_DTYPES = {"int64": tf.int64, "float": tf.float32, "bytes": tf.string}
_PARSE_BYTES = 2 << 20
_PREVIEW_BYTES = 64 << 20

as_written = tf.autograph.experimental.do_not_convert


def first_hidden_null(records: tf.data.Dataset, layout: Layout, record_bytes: int) -> str | None:
    """The complaint, if the first records hold a null that the structure would hide."""
    guards = layout["guards"]
    if not tf.executing_eagerly():
        return None
    masks = {name for guard in guards for name in (guard["mask"], *guard["kept"])}
    leaves = [leaf for leaf in layout["leaves"] if {leaf["name"], leaf["mask"]} & masks]

    def hidden(batch: tf.Tensor) -> tf.Tensor:
        tensors = parse(batch, layout | {"leaves": leaves})
        return tf.stack([_hides_a_null(tensors, guard) for guard in guards])

    previewed = 1 + _PREVIEW_BYTES // record_bytes
    size = min(previewed, _parse_size(record_bytes))
    batches = in_batches(records, size).take(previewed // size)
    for found in batches.map(as_written(hidden)).filter(tf.reduce_any).take(1):
        return str(guards[found.numpy().argmax()]["complaint"])
    return None


def _hides_a_null(tensors: dict[str, Any], guard: dict[str, Any]) -> tf.Tensor:
    """Whether a mask that is dropped is false anywhere that the masks which are kept are not."""

    def rows(name: str, width: int) -> tf.Tensor:
        return tf.reshape(getattr(tensors[name], "flat_values", tensors[name]), [-1, width])

    shown = rows(guard["mask"], 1)
    for name, (width, kept_width) in guard["kept"].items():
        is_null = ~tf.reduce_any(rows(name, kept_width), 1, keepdims=True)
        shown = tf.reshape(shown, [-1, width]) | is_null
    return ~tf.reduce_all(shown)


def _parse_size(record_bytes: int) -> int:
    return max(1, min(1024, _PARSE_BYTES // record_bytes))


def to_tensors(
    records: tf.data.Dataset,
    layout: Layout,
    record_bytes: int,
    batch_size: int | None = None,
    drop_remainder: bool = False,
    decoders: dict[str, Callable[[Any], Any]] | None = None,
    **padding: Any,
) -> tf.data.Dataset:
    """Parses in batches, which is several times faster, even to yield single records."""

    def element(tensors: dict[str, Any]) -> Any:
        return finish(tensors, layout, decoders or {}, bool(batch_size), **padding)

    if batch_size:
        batches = in_batches(records, batch_size, drop_remainder)
        whole = as_written(lambda batch: element(parse_guarded(batch, layout)))
        return batches.map(whole, tf.data.AUTOTUNE)
    # In place of `unbatch`, behind which tf.distribute does not look for the source.
    singly = as_written(tf.data.Dataset.from_tensor_slices)
    batches = in_batches(records, _parse_size(record_bytes))
    parsed = batches.map(as_written(lambda batch: parse_guarded(batch, layout)), tf.data.AUTOTUNE)
    # A list's spec stays ragged after unbatching, until a function has returned it.
    is_ragged = any(type(s) is not tf.TensorSpec for s in tf.nest.flatten(parsed.element_spec))
    if decoders or is_ragged or padding.get("pad_to"):
        threads = tf.data.AUTOTUNE if decoders else None
        return parsed.flat_map(singly).map(as_written(element), threads)
    return parsed.flat_map(as_written(lambda tensors: singly(element(tensors))))


def parse_guarded(serialized: tf.Tensor, layout: Layout) -> dict[str, Any]:
    """`parse`, which fails at a null that the structure would hide."""
    tensors = parse(serialized, layout)
    for guard in layout["guards"]:
        tf.debugging.Assert(~_hides_a_null(tensors, guard), [guard["complaint"]])
    return tensors


def finish(
    tensors: dict[str, Any],
    layout: Layout,
    decoders: dict[str, Callable[[Any], Any]],
    is_batch: bool = True,
    **padding: Any,
) -> Any:
    """Parsed tensors as an element of `load`: decoded, padded and nested."""
    decoded = {name: decode(tensors[name]) for name, decode in decoders.items()}
    return nest(layout["structure"], padded(tensors | decoded, layout, is_batch, **padding))


def nest(structure: Any, tensors: dict[str, Any]) -> Any:
    if isinstance(structure, dict):
        return {name: nest(inner, tensors) for name, inner in structure.items()}
    if isinstance(structure, list):
        return tuple(nest(inner, tensors) for inner in structure)
    return tensors[structure]


def parse(serialized: tf.Tensor, layout: Layout) -> dict[str, Any]:
    """A batch of records as one tensor for each leaf, by its name."""
    context: dict[str, Any] = {}
    feature_lists: dict[str, Any] = {}
    for leaf in layout["leaves"]:
        (feature_lists if leaf["steps"] else context).update(specs_of(leaf))
    if layout["record"] == "sequence":
        parsed, lists, _ = tf.io.parse_sequence_example(serialized, context, feature_lists)
        parsed.update(lists)
    else:
        parsed = tf.io.parse_example(serialized, context)
    records = serialized.shape[0] or tf.shape(serialized)[0]
    tensors = {}
    for leaf in layout["leaves"]:
        stored = parsed[leaf["key"]]
        if leaf["mask"]:
            tensors[leaf["name"]], tensors[leaf["mask"]] = _optional(stored, leaf)
        elif None in leaf["shape"]:
            tensors[leaf["name"]] = _ragged(stored, [parsed[k] for k in leaf["lengths"]], leaf)
        elif leaf["steps"] or leaf["raw"] or leaf["dtype"].startswith("complex"):
            values = _values(stored.flat_values if leaf["steps"] else stored, leaf)
            tensors[leaf["name"]] = tf.reshape(values, [records, *leaf["shape"]])
        else:
            tensors[leaf["name"]] = _values(stored, leaf)
    return tensors


def specs_of(leaf: Leaf) -> dict[str, Any]:
    dtype, shape, fill = _WIRE_DTYPES[leaf["kind"]], leaf["shape"], leaf["fill"]
    specs = {
        key: tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64) for key in leaf["lengths"]
    }
    if leaf["steps"] or leaf["mask"] or (None in shape and not leaf["raw"]):
        return specs | {leaf["key"]: tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)}
    # A span that is older than a column lacks it.
    absent, size = leaf["may_be_absent"], 0 if None in shape else leaf["dense_size"]
    if leaf["raw"]:
        spec = tf.io.FixedLenFeature([], dtype, fill[0] * size if absent else None)
    else:
        stored_shape = [*shape, 2] if len(fill) == 2 else shape
        default = (
            tf.reshape(tf.tile(tf.constant(fill, dtype), [size]), stored_shape) if absent else None
        )
        spec = tf.io.FixedLenFeature(stored_shape, dtype, default)
    return specs | {leaf["key"]: spec}


def _values(stored: tf.Tensor, leaf: Leaf) -> tf.Tensor:
    """From the wire's type to the source's. Raw and complex values come back flat."""
    dtype = tf.as_dtype(leaf["dtype"])
    if leaf["raw"]:
        same_size = None not in leaf["shape"]
        octets = tf.io.decode_raw(stored if same_size else tf.strings.reduce_join(stored), tf.uint8)
        if dtype.is_bool:
            return tf.reshape(octets, [-1]) > 0
        return tf.bitcast(tf.reshape(octets, [-1, dtype.size] if dtype.size > 1 else [-1]), dtype)
    if dtype.is_complex:
        return tf.bitcast(tf.reshape(stored, [-1, 2]), dtype)
    return tf.bitcast(stored, dtype) if dtype == tf.uint64 else tf.cast(stored, dtype)


def _optional(stored: tf.RaggedTensor, leaf: Leaf) -> tuple[tf.Tensor, tf.Tensor]:
    """A scalar that is left out when null, and whether it is there."""
    valid = stored.row_splits[1:] > stored.row_splits[:-1]
    ones = tf.cast(valid, tf.int32)
    # Fails if a record holds a list instead, whose values would slip into the records after it.
    found = tf.reshape(stored.values, [tf.reduce_sum(ones) * len(leaf["fill"])])
    values = _values(tf.concat([tf.constant(leaf["fill"], stored.dtype), found], 0), leaf)
    return tf.gather(values, tf.cumsum(ones) * ones), valid


def _ragged(stored: Any, lengths: list[tf.RaggedTensor], leaf: Leaf) -> tf.RaggedTensor:
    flat = stored.flat_values if isinstance(stored, tf.RaggedTensor) else stored
    axes = [stored.row_lengths()] if leaf["steps"] else []
    if lengths:
        axes += [lengths[0].nested_row_lengths()[-1], *(level.flat_values for level in lengths)]
    elif leaf["raw"] and len(axes) < leaf["ragged_rank"]:
        item_bytes = leaf["dense_size"] * tf.as_dtype(leaf["dtype"]).size
        axes.append(tf.cast(tf.strings.length(flat), tf.int64) // item_bytes)
    elif len(axes) < leaf["ragged_rank"]:
        axes.append(stored.nested_row_lengths()[-1] // (leaf["dense_size"] * len(leaf["fill"])))
    tensor = tf.reshape(_values(flat, leaf), [-1, *leaf["shape"][len(axes) :]])
    for depth, axis in reversed(list(enumerate(axes))):
        if (size := leaf["shape"][depth]) is None:
            tensor = tf.RaggedTensor.from_row_lengths(tensor, axis, validate=False)
        else:
            tensor = tf.RaggedTensor.from_uniform_row_length(tensor, size, validate=False)
    return tensor
