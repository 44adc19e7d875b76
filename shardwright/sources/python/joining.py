"""Joining values of several types, so that none is changed before its declared type applies."""

import functools

import pyarrow as pa

from shardwright.schemas import dtypes
from shardwright.schemas.checks import Findings, Problem, check
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Feature, Spec, Tensor
from shardwright.schemas.inference import infer
from shardwright.schemas.schema import schema_line
from shardwright.sources.python.widening import MisfitError, widen


def spec_of(declared: Declared, column: str) -> Spec:
    """What is declared of a column. One that has several uses must keep its text, as a label."""
    specs = [spec for spec in declared.specs_for(column).values() if not spec.get("drop")]
    return {"type": "label"} if len(specs) > 1 else specs[0] if specs else {}


def target_of(spec: Spec) -> dtypes.DType | None:
    """The dtype that single values are cast to. A wrong one is refused with the schema."""
    if spec.get("type") == "label" or "names" in spec:
        return dtypes.parse("string")
    try:
        is_tensor = spec.get("type", "tensor") == "tensor" and spec.get("dtype")
        return dtypes.parse(str(spec["dtype"]).strip()) if is_tensor else None
    except ValueError:
        return None


def joined(parts: list[pa.Array], spec: Spec) -> pa.Array:
    if len({part.type for part in parts}) == 1:
        return pa.concat_arrays(parts)
    feature = functools.reduce(_widened, (infer(part.type) for part in parts))
    widened, problems = _cast(parts, feature)
    if problems:
        raise MisfitError(f"{problems[0].reason}, which the values beside it need")
    together, target = pa.concat_arrays(widened), target_of(spec)
    if target is None or not isinstance(feature, Tensor) or {"counts", "parse"} & spec.keys():
        return together
    if target.is_number and pa.types.is_temporal(feature.value_type.arrow):
        return together  # They are counted in the finest unit.
    wanted = feature.but(dtype=target.name)
    (alone, unfit), (beside, still_unfit) = _cast(parts, wanted), _cast(widened, wanted)
    if not unfit and "dtype" in spec:
        return pa.concat_arrays(alone)
    if len(unfit) > len(still_unfit):
        raise MisfitError(unfit[0].reason)
    if not unfit and alone != beside:
        kinds = " with ".join(str(part.type) for part in parts[:2])
        raise MisfitError(f"mixes {kinds}, which are written differently", "Give them as text.")
    return together


def _cast(parts: list[pa.Array], feature: Feature) -> tuple[list[pa.Array], list[Problem]]:
    checked = [
        check(pa.record_batch([part], ["part"]), {"part": feature}, Findings(reports_nulls=False))
        for part in parts
    ]
    return [one.column(0) for one, _ in checked], [p for _, found in checked for p in found]


def _widened(first: Feature, second: Feature) -> Feature:
    if both := widen(first, second):
        return both
    raise MisfitError(f"mixes {schema_line(first)} with {schema_line(second)}")
