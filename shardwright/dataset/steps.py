"""Steps of a dataset that cost little to start. `reader.py` holds a copy of this.

TensorFlow optimizes the function of each step anew for every epoch, which takes ten times as long
as starting a plain pipeline. It does not for a function that is marked as bound to one device.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

_ON_ONE_DEVICE = {"experimental_ints_on_device": True, "_tf_data_function": True}


def flat_mapped(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    """As `dataset.flat_map`, of dense tensors."""
    return _with_function(tf.raw_ops.FlatMapDataset, dataset, function)


def mapped(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    """As `dataset.map`, from dense tensors to one."""
    return _with_function(tf.raw_ops.MapDataset, dataset, function, preserve_cardinality=True)


def interleaved(
    dataset: tf.data.Dataset, function: Callable[..., Any], width: int, in_threads: bool
) -> tf.data.Dataset:
    """As `dataset.interleave`, of dense tensors, in an order that never varies."""
    turns = {"cycle_length": width, "block_length": 1}
    if not in_threads:
        return _with_function(tf.raw_ops.InterleaveDataset, dataset, function, **turns)
    return _with_function(
        tf.raw_ops.ParallelInterleaveDatasetV4,
        dataset,
        function,
        **turns,
        buffer_output_elements=tf.data.AUTOTUNE,
        prefetch_input_elements=tf.data.AUTOTUNE,
        num_parallel_calls=width,
        deterministic="true",
    )


def applied(op: Callable[..., tf.Tensor], dataset: tf.data.Dataset, **arguments: Any) -> Any:
    """A step that leaves the elements' types as they are."""
    return _step(op, dataset, dataset.element_spec, arguments | dataset._flat_structure)


def _with_function(
    op: Callable[..., tf.Tensor],
    dataset: tf.data.Dataset,
    function: Callable[..., Any],
    **arguments: Any,
) -> Any:
    results: list[Any] = []

    def step(*tensors: tf.Tensor) -> tf.Tensor:
        element = tf.nest.pack_sequence_as(dataset.element_spec, tensors)
        results.append(
            result := function(*element) if type(element) is tuple else function(element)
        )
        return result if tf.is_tensor(result) else tf.data.experimental.to_variant(result)

    specs = tf.nest.flatten(dataset.element_spec)
    marked = tf.function(step, specs, autograph=False, experimental_attributes=_ON_ONE_DEVICE)
    traced, result = marked.get_concrete_function(), results[-1]
    arguments |= {"f": traced, "other_arguments": traced.captured_inputs}
    if not tf.is_tensor(result):
        return _step(op, dataset, result.element_spec, arguments | result._flat_structure)
    arguments |= {"output_types": [result.dtype], "output_shapes": [result.shape]}
    return _step(op, dataset, tf.TensorSpec(result.shape, result.dtype), arguments)


def _step(op: Callable[..., tf.Tensor], dataset: tf.data.Dataset, spec: Any, arguments: Any) -> Any:
    variant = op(input_dataset=tf.data.experimental.to_variant(dataset), **arguments)
    step = tf.data.experimental.from_variant(variant, spec)
    step.keeps_alive = dataset, arguments
    return step
