"""The proof that TensorFlow decodes a shard's pictures, to the shape that the schema says."""

import itertools
from typing import Any

import numpy as np

from shardwright.codecs.image import jpeg_headers
from shardwright.dataset import runtime
from shardwright.records.columns import Column, Strings
from shardwright.schemas.layout import Leaf


class UndecodableError(Exception):
    """Says which record; its cause says why."""


class PictureProof:
    def __init__(self, leaf: Leaf, image: dict[str, Any]) -> None:
        tf = runtime.tensorflow()
        from shardwright.dataset import parser

        def shapes(files: Any) -> Any:
            return tf.map_fn(
                lambda file: tf.shape(parser.decode(file, image | {"size": [None, None]}))[:2],
                files,
                fn_output_signature=tf.int32,
            )

        self._key, self._dense_size = leaf.key, leaf.dense_size
        self._size = np.array([side or 0 for side in image["size"]])
        traced = tf.function(
            shapes, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False
        )
        self._shapes = traced.get_concrete_function()

    def check(self, column: Column, first_record: int, proven: set[object] | None) -> None:
        """`proven` gathers the kinds of JPEG header that have been decoded. None decodes all.

        Each JPEG has been through a stricter decoder already, so only its kind is in question.
        """
        assert isinstance(column.values, Strings)
        data, chosen = column.values.data.data, {}
        for slot, (start, stop) in enumerate(itertools.pairwise(column.values.offsets.tolist())):
            file = bytes(data[start:stop])
            if proven is not None and file.startswith(jpeg_headers.START):
                if (kind := (self._key, jpeg_headers.kind_of(file))) in proven:
                    continue
                proven.add(kind)
            if file:
                chosen[slot] = file
        if not chosen or not self._failure(list(chosen.values())):
            return
        for slot, suspect in chosen.items():
            if failure := self._failure([suspect]):
                record = first_record + _record_of(slot // self._dense_size, column)
                raise UndecodableError(
                    f"has a picture that does not load, in {self._key} of record {record:,}"
                ) from failure

    def _failure(self, files: list[bytes]) -> Exception | None:
        tf = runtime.tensorflow()
        try:
            sizes = np.asarray(self._shapes(tf.constant(files)))
        except tf.errors.OpError as error:
            return error
        if ((sizes != self._size) & (self._size > 0)).any():
            return ValueError(f"it is {sizes[0, 0]}x{sizes[0, 1]}, which is not the schema's size")
        return None


def _record_of(slot: int, column: Column) -> int:
    for offsets in reversed(column.splits):
        slot = int(np.searchsorted(offsets, slot, side="right")) - 1
    return slot
