"""The columns of a pipeline's elements, and what a check of their values would not notice."""

from typing import Any

import pyarrow as pa

from shardwright.schemas import arrays
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Spec
from shardwright.sources.python.columns import named_arrow
from shardwright.sources.python.joining import spec_of, target_of
from shardwright.sources.python.snapshots import Snapshots
from shardwright.sources.python.widening import MisfitError


def column_from(name: str, values: list[Any], declared: Declared) -> pa.Array:
    """Raises MisfitError where joining the values, or checking them, would hide something."""
    column = named_arrow(name, Snapshots().copy(values), spec_of(declared, name))
    if doubt := doubt_about(declared, name, column.type):
        raise MisfitError(doubt, name=name)
    if pa.types.is_large_binary(column.type) and str in set(map(type, values)):
        raise MisfitError("mixes text, which may be a path, with bytes", name=name)
    for spec in declared.specs_for(name).values():
        if field := _unnamed_field(column.type, spec):
            raise MisfitError(f"has the field {field!r}, which the schema lacks", name=name)
    return column


def doubt_about(declared: Declared, column: str, arrow: pa.DataType) -> str | None:
    """Why the column's values would be lost, or mean different things in different rows."""
    if not (specs := declared.specs_for(column)):
        source = declared.column_of(column)
        return f"is a column, and also the schema's name for {source!r}; rename one of them"
    if any(_lacks_unit(arrow, spec) for spec in specs.values()):
        return 'is a time; say what its integers count, as in `counts: "timestamp[s]"`'
    return None


def _lacks_unit(arrow: pa.DataType, spec: Spec) -> bool:
    while hasattr(arrow, "value_type"):
        arrow = arrow.value_type
    if pa.types.is_struct(arrow):
        specs = spec.get("fields") or {}
        return any(_lacks_unit(one.type, specs.get(one.name) or {}) for one in arrow)
    target = target_of(spec) if pa.types.is_temporal(arrow) and not spec.get("counts") else None
    return target is not None and pa.types.is_integer(target.arrow)


def _unnamed_field(arrow: pa.DataType, spec: Spec) -> str | None:
    while arrays.is_list(arrow):
        arrow = arrow.value_type
    if not (pa.types.is_struct(arrow) and (specs := spec.get("fields"))):
        return None
    found = (_unnamed_field(f.type, specs[f.name]) if f.name in specs else f.name for f in arrow)
    return next(filter(None, found), None)
