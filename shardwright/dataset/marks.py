"""Arrow metadata by which a batch keeps its meaning from one transform to the next.

A marked column names the feature that it was checked as. It holds a label's names, and images that
are ready to store.
"""

import dataclasses
import json
from typing import Any

import pyarrow as pa

from shardwright.dataset.source_types import retype, table_schema, with_names
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Feature, Spec
from shardwright.schemas.schema import Schema

_KEY = b"shardwright"
_DONE_ONCE = ("from", "folder", "path", "resize", "rotate")


def marked_schema(schema: Schema, source_fields: list[pa.Field]) -> pa.Schema:
    arrow = table_schema(schema, source_fields, wide_indices=True)
    features = zip(arrow, schema.record_features.values(), strict=True)
    fields = [field.with_metadata({_KEY: json.dumps(one.to_spec())}) for field, one in features]
    return pa.schema(fields, {_KEY: json.dumps(form_of(schema))})


def form_of(schema: Any) -> Spec:
    """What a whole or a declared schema says beside its features."""
    form = {"record": schema.record, "structure": schema.structure}
    return {key: value for key, value in form.items() if value not in (None, "example")}


def marked(
    checked: pa.RecordBatch, features: dict[str, Feature], arrow: pa.Schema
) -> pa.RecordBatch:
    """A checked batch in the types of a `marked_schema`."""
    columns = [retype(with_names(checked[one.name], features[one.name]), one) for one in arrow]
    return pa.RecordBatch.from_arrays(columns, schema=arrow)


def with_splits(rows: pa.RecordBatch, splits: pa.Array) -> pa.RecordBatch:
    name = "split"
    while name in rows.schema.names:
        name += "_"
    mark = {_KEY: json.dumps({"dtype": "string"})}
    return rows.append_column(pa.field(name, splits.type, metadata=mark), splits)


def mark_of(part: pa.Field | pa.Schema) -> Spec:
    return dict(json.loads((part.metadata or {}).get(_KEY, "{}")))


def feature_of(mark: Spec) -> Feature:
    """What a column with this mark holds."""
    return Feature.from_spec(left_to_do(mark, mark))


def left_to_do(spec: Spec, mark: Spec) -> Spec:
    """Without what has been done to the marked column, which must not happen twice."""
    done = {key for key in _DONE_ONCE if key in mark and spec.get(key) == mark[key]}
    if mark.get("type") == "label" or "names" in mark:
        done.add("ids")
    left = {key: value for key, value in spec.items() if key not in done}
    if isinstance(fields := left.get("fields"), dict):
        inner = mark.get("fields", {})
        left["fields"] = {n: left_to_do(one, inner.get(n, {})) for n, one in fields.items()}
    return left


def would_repeat(spec: Spec, mark: Spec) -> bool:
    """Whether the spec would turn an image again, or read a label's names as ids."""
    done = {key: value for key, value in mark.items() if key != "resize"}
    return left_to_do(spec, done) != spec


def declared_after(declared: Declared, checked: Declared) -> Declared:
    """What a schema still asks of the batches that another has checked."""
    specs = {}
    for name, spec in declared.features.items():
        done = checked.features.get(name, {})
        if not (spec.get("drop") and done.get("drop")):
            specs[name] = left_to_do(spec, done)
    return dataclasses.replace(declared, features=specs)
