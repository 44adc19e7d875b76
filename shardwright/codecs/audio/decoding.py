"""Stored sound as samples, with TensorFlow alone, since `reader.py` holds a copy of this."""

from typing import Any

import tensorflow as tf


def decode_sounds(stored: Any, sound: dict[str, Any]) -> Any:
    """Samples by channels for WAV files, in whatever lists they lie. Mixed lengths are ragged."""
    if isinstance(stored, tf.RaggedTensor):
        return stored.with_values(decode_sounds(stored.values, sound))
    samples, lengths = _samples_of(tf.reshape(stored, [-1]), sound)
    if sound["length"]:
        own = [sound["length"], sound["channels"]]
        samples = tf.reshape(samples, tf.concat([tf.shape(stored), own], 0))
        return tf.ensure_shape(samples, [*stored.shape, *own])
    if not stored.shape.rank:
        return samples
    samples = tf.RaggedTensor.from_row_lengths(samples, lengths, validate=False)
    for size in reversed(stored.shape[1:]):
        samples = tf.RaggedTensor.from_uniform_row_length(samples, size, validate=False)
    return samples


def _samples_of(files: tf.Tensor, sound: dict[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
    """Those of all the files, end to end, and how many each has. A null is stored as no bytes."""
    dtype, width, channels = tf.as_dtype(sound["dtype"]), sound["width"], sound["channels"]
    is_null = tf.strings.length(files) == 0
    header = tf.strings.substr(tf.where(is_null, " " * 44, files), 0, 44)
    fits = is_null | (tf.strings.substr(header, 8, 32) == bytes.fromhex(sound["signature"]))
    complaint = "a sound is not a plain WAV file of the schema's rate, channels and dtype"
    with tf.control_dependencies([tf.Assert(tf.reduce_all(fits), [complaint])]):
        bodies = tf.strings.substr(tf.where(is_null, header, files), 44, -1)
    if sound["length"]:
        silence = tf.constant(b"\x80" if width == 1 else b"\0")
        size = sound["length"] * channels * width
        bodies = tf.cond(
            tf.reduce_any(is_null),
            lambda: tf.where(is_null, tf.strings.reduce_join(tf.fill([size], silence)), bodies),
            lambda: bodies,
        )
    joined = tf.strings.reduce_join(bodies)
    if width == 3:
        octets = tf.reshape(tf.io.decode_raw(joined, tf.uint8), [-1, 3])
        samples = tf.bitcast(tf.pad(octets, [[0, 0], [1, 0]]), dtype)
    else:
        samples = tf.io.decode_raw(joined, dtype)
    if dtype == tf.int8:
        samples = tf.bitwise.bitwise_xor(samples, tf.constant(-128, dtype))
    lengths = tf.cast(tf.strings.length(bodies), tf.int64) // (width * channels)
    return tf.reshape(samples, [-1, channels]), lengths
