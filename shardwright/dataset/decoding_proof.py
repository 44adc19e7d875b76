"""The proof that TensorFlow decodes a shard's values, such as its images."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.dataset import runtime
from shardwright.records.columns import Column, Strings
from shardwright.schemas import arrays
from shardwright.schemas.features.base import Proven
from shardwright.schemas.layout import Leaf


class UndecodableError(Exception):
    """Says which record; its cause says why."""


class DecodingProof:
    def __init__(self, leaf: Leaf, prove: Callable[[Any], Any]) -> None:
        tf, self._leaf = runtime.tensorflow(), leaf
        self._shape = () if leaf.dtype.loaded == "string" else leaf.dense_shape
        signature = [tf.TensorSpec([None, *self._shape], leaf.dtype.loaded)]
        self._prove = tf.function(
            prove, input_signature=signature, autograph=False
        ).get_concrete_function()

    def check(self, column: Column, first_record: int, proven: Proven | None) -> None:
        """`proven` lets the feature pass over kinds that have loaded. None decodes all."""
        leaf, stored = self._leaf, column.values
        values: Any
        if isinstance(stored, Strings):
            buffers = [None, pa.py_buffer(stored.offsets), pa.py_buffer(stored.data)]
            files = pa.Array.from_buffers(pa.large_binary(), len(stored.offsets) - 1, buffers)
            slots = range(len(files)) if proven is None else leaf.feature.unproven(files, proven)
            chosen = files.take(arrays.from_numbers(np.array(slots, np.int64)))
            values, per_item = chosen.to_pylist(), leaf.dense_size
        else:
            values, per_item = stored.reshape(-1, *self._shape), 1
            slots = range(len(values))
        if not len(slots) or not self._failure(values):
            return
        for index, slot in enumerate(slots):
            if failure := self._failure(values[index : index + 1]):
                record = first_record + _record_of(slot // per_item, column)
                raise UndecodableError(
                    f"has a value that does not load, in {leaf.key} of record {record:,}"
                ) from failure

    def _failure(self, values: Any) -> Exception | None:
        tf = runtime.tensorflow()
        try:
            self._prove(tf.constant(values))
        except tf.errors.OpError as error:
            return error
        return None


def proofs_for(leaves: list[Leaf]) -> dict[int, DecodingProof]:
    return {
        index: DecodingProof(leaf, prove)
        for index, leaf in enumerate(leaves)
        if not leaf.is_mask and (prove := leaf.feature.prover())
    }


def _record_of(slot: int, column: Column) -> int:
    for offsets in reversed(column.splits):
        slot = int(np.searchsorted(offsets, slot, side="right")) - 1
    return slot
