"""A schema as TFX's `schema.pbtxt`: the features on the wire, and the tensors that they make."""

import json
from collections.abc import Iterator
from typing import Any

from google.protobuf import text_format

from shardwright.schemas.layout import Leaf
from shardwright.schemas.schema import Schema

STEPS = "##SEQUENCE##"
"""The struct under which tfx-bsl puts a SequenceExample's feature lists."""
TAG = "shardwright"
"""Marks annotations, whose comments say what TFX cannot, such as that some bytes are a float64."""

_TYPES = {"int64": "INT", "float": "FLOAT", "bytes": "BYTES"}
_HEADER = "# proto-file: tensorflow_metadata/proto/v0/schema.proto\n# proto-message: Schema\n"

_Fields = dict[str, Any]
"""A message, as its constructor takes it."""


def to_pbtxt(schema: Schema, leaves: list[Leaf]) -> str:
    from tensorflow_metadata.proto.v0 import schema_pb2

    spec = schema.to_spec()
    unwritten = spec.pop("features")
    message, steps = schema_pb2.Schema(annotation=_annotation(spec)), schema_pb2.StructDomain()
    tensors = message.tensor_representation_group[""].tensor_representation
    for leaf in leaves:
        column = leaf.path[0]
        declared = {column: unwritten.pop(column)} if column in unwritten else None
        features = (steps if leaf.steps else message).feature
        features.add(name=leaf.values_key, annotation=_annotation(declared), **_traits(leaf))
        for key in leaf.length_keys:
            features.add(name=key, type="INT", annotation=_annotation(None))
        for name, tensor in _tensors(leaf):
            tensors[name].CopyFrom(schema_pb2.TensorRepresentation(**tensor))
    if steps.feature:
        message.feature.add(name=STEPS, type="STRUCT", struct_domain=steps)
    return _HEADER + text_format.MessageToString(message, as_utf8=True)


def _annotation(spec: object) -> _Fields:
    return {"tag": [TAG], "comment": [json.dumps(spec)] if spec else []}


def _traits(leaf: Leaf) -> _Fields:
    traits: _Fields = {"type": _TYPES[leaf.kind]}
    if shape := _fixed_shape(leaf):
        traits |= {"presence": {"min_fraction": 1}, "shape": shape}
    if leaf.feature.class_names is not None and not leaf.is_mask:
        # A null inside a list lies on the wire as -1.
        least = -1 if leaf.feature.nullable and not leaf.optional else 0
        most = len(leaf.feature.class_names) - 1
        traits["int_domain"] = {"min": least, "max": most, "is_categorical": True}
    return traits


def _item_shape(leaf: Leaf) -> tuple[int, ...]:
    """The dense axes on the wire, where a complex number is a pair."""
    if leaf.raw:
        return ()
    return (*leaf.dense_shape, 2) if leaf.dtype.loaded.startswith("complex") else leaf.dense_shape


def _fixed_shape(leaf: Leaf) -> _Fields | None:
    if leaf.steps or leaf.optional or leaf.omitted or (leaf.ragged_rank and not leaf.raw):
        return None
    return {"dim": [{"size": size} for size in _item_shape(leaf)]}


def _tensors(leaf: Leaf) -> Iterator[tuple[str, _Fields]]:
    def ragged(key: str, *partitions: _Fields) -> _Fields:
        path = {"step": [STEPS] * leaf.steps + [key]}
        return {"ragged_tensor": {"feature_path": path, "partition": partitions}}

    # Row lengths cannot divide one string of raw bytes, so they are tensors of their own.
    yield from ((key, ragged(key)) for key in leaf.length_keys if leaf.raw)
    if shape := _fixed_shape(leaf):
        yield leaf.key, {"dense_tensor": {"column_name": leaf.values_key, "shape": shape}}
    else:
        # Without a varying axis of its own, a step's list is the first of the dense axes.
        sizes = _item_shape(leaf)[leaf.steps and leaf.ragged_rank == 1 :]
        varying = ({"row_length": key} for key in leaf.length_keys if not leaf.raw)
        uniform = ({"uniform_row_length": size} for size in sizes)
        yield leaf.key, ragged(leaf.values_key, *varying, *uniform)
