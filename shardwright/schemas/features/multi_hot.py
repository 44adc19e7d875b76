"""Lists of class ids as rows of 0 and 1, with TensorFlow alone, since `reader.py` holds a copy."""

from typing import Any

import tensorflow as tf


def multi_hot(ids: Any, label: dict[str, Any]) -> Any:
    """The innermost lists become an axis of the classes. A null's id, -1, sets none."""
    if ids.shape.rank == 1:
        return multi_hot(ids[None], label)[0]
    if ids.shape.rank > 2 and isinstance(ids, tf.RaggedTensor):
        return ids.with_values(multi_hot(ids.values, label))
    if ids.shape.rank > 2:
        return tf.map_fn(lambda own: multi_hot(own, label), ids, fn_output_signature=tf.float32)
    lists = ids if isinstance(ids, tf.RaggedTensor) else tf.RaggedTensor.from_tensor(ids)
    places = tf.stack([lists.value_rowids(), tf.maximum(lists.values, 0)], 1)
    shape = [lists.nrows(), label["classes"]]
    times = tf.scatter_nd(places, tf.cast(lists.values >= 0, tf.float32), shape)
    return tf.ensure_shape(tf.minimum(times, 1), [ids.shape[0], label["classes"]])
