"""Stored images as pixels, with TensorFlow alone, since `reader.py` holds a copy of this."""

from typing import Any

import tensorflow as tf


def decode_images(stored: Any, image: dict[str, Any]) -> Any:
    """Pixels for stored images, in whatever lists they lie. Mixed sizes make lists ragged."""
    own_axes = 2 + image["channel_axis"] if image["raw"] else 0
    size = image["resize"] or image["size"]
    if stored.shape.rank == own_axes:
        return _image(stored, image)
    if image["raw"] and not image["resize"]:
        return stored
    if isinstance(stored, tf.RaggedTensor) and stored.shape.rank > own_axes + 1:
        return stored.with_values(decode_images(stored.values, image))
    if stored.shape.rank > own_axes + 1:
        length, inner = stored.shape[1], stored.shape[2:]
        flat = decode_images(tf.reshape(stored, [-1, *inner]), image)
        if None in size:
            return tf.RaggedTensor.from_uniform_row_length(flat, length, validate=False)
        return tf.reshape(flat, [-1, length, *flat.shape[1:]])
    shape = [*size, *[image["channels"]] * image["channel_axis"]]
    if None not in size:
        spec = tf.TensorSpec(shape, image["dtype"])
        return tf.map_fn(lambda one: _image(one, image), stored, fn_output_signature=spec)
    spec = tf.RaggedTensorSpec([None, None, *shape[2:]], image["dtype"], 1)

    def each(files: tf.Tensor) -> Any:
        return tf.map_fn(
            lambda one: tf.RaggedTensor.from_tensor(_image(one, image)),
            files,
            fn_output_signature=spec,
        )

    # map_fn fails on an empty list of ragged tensors, so that gets a null image for a moment.
    if stored.shape[0]:
        return each(stored)
    return tf.cond(tf.size(stored) > 0, lambda: each(stored), lambda: each(tf.fill([1], ""))[:0])


def _decode_file(file: tf.Tensor, image: dict[str, Any]) -> tf.Tensor:
    """A null image is stored as no bytes, and is black."""
    channels, dtype = image["channels"], tf.as_dtype(image["dtype"])
    return tf.cond(
        tf.strings.length(file) > 0,
        lambda: tf.io.decode_image(file, channels, dtype, expand_animations=False),
        lambda: tf.zeros([*(side or 1 for side in image["size"]), channels], dtype),
    )


def _image(stored: Any, image: dict[str, Any]) -> tf.Tensor:
    if image["raw"]:
        pixels = stored.to_tensor() if isinstance(stored, tf.RaggedTensor) else stored
        pixels = pixels if image["channel_axis"] else pixels[..., None]
    else:
        pixels = _decode_file(stored, image)
    pixels = tf.ensure_shape(pixels, [*image["size"], image["channels"]])
    if image["resize"]:
        method = "nearest" if image["nearest"] else "bilinear"
        resized = tf.image.resize(pixels, image["resize"], method, antialias=True)
        is_rounded = resized.dtype.is_floating and pixels.dtype.is_integer
        pixels = tf.cast(tf.round(resized) if is_rounded else resized, pixels.dtype)
    return pixels if image["channel_axis"] else pixels[..., 0]


def check_images(files: tf.Tensor, image: dict[str, Any]) -> tf.Tensor:
    """Fails unless each decodes, to the schema's size."""

    def checked(file: tf.Tensor) -> tf.Tensor:
        size = tf.shape(_decode_file(file, image))[:2]
        wanted = tf.constant([side or 0 for side in image["size"]])
        words = tf.strings.format("it is {}x{}, not the size in the schema", [size[0], size[1]])
        with tf.control_dependencies(
            [tf.Assert(tf.reduce_all((size == wanted) | (wanted == 0)), [words])]
        ):
            return tf.identity(size)

    return tf.map_fn(checked, files, fn_output_signature=tf.int32)
