"""What a span of Python values takes over from the data set that it is added to.

Python has no int16 and no label, so a published type holds where it can neither round a value nor
change its meaning. Any other type is left as it came, for the drift gate to judge.
"""

import contextlib

import pyarrow as pa

from shardwright.schemas import dtypes
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Feature, Label, Struct, Tensor, declare
from shardwright.schemas.features.label import NUMBER
from shardwright.sources.python.spool import Spool

_SHOWN_BY_DATA = {"nullable", "shape", "dtype", "channel_axis"}


def adopt(spooled: Spool, published: dict[str, Feature], declared: Declared) -> None:
    found = spooled.tally.features
    features = dict(found)
    for name, old in published.items():
        column = old.source or name
        new = found.get(column)
        if not isinstance(new, Feature):
            continue
        if old.source is None:
            features[name] = _as_published(new, old)
        elif name not in declared.features and declared.specs_for(column) == {column: {}}:
            features[name] = _as_published(new, old).but(source=column)
            if column not in published:
                features.pop(column, None)
                spooled.columns.pop(column, None)
    spooled.tally.features = features


def _as_published(new: Feature, old: Feature) -> Feature:
    if isinstance(new, Struct) and isinstance(old, Struct):
        pairs = new.fields.items()
        return new.but(fields={n: _as_published(f, old.fields.get(n, f)) for n, f in pairs})
    if not isinstance(new, Tensor) or isinstance(old, Struct):
        return new
    spec = {key: value for key, value in old.to_spec().items() if key not in _SHOWN_BY_DATA}
    spec.pop("from", None)
    if isinstance(old, Tensor) and _keeps_meaning(new.value_type, old):
        spec["dtype"] = old.dtype
    elif isinstance(old, Tensor):
        spec.pop("counts", None)
    elif isinstance(old, Label) and not old.ids:
        if not _could_name(new.value_type, old):
            return new
        spec.pop("names", None)
    with contextlib.suppress(ValueError):
        return declare(new, spec)
    return new


def _could_name(new: dtypes.DType, old: Label) -> bool:
    """Beside names that are words, a number may be an id or a new class."""
    if new.name == "bool":
        return not {"true", "false"}.isdisjoint(old.class_names)
    if new.is_number:
        return any(map(NUMBER.fullmatch, old.class_names))
    return new.name in ("string", "binary", "null")


def _keeps_meaning(new: dtypes.DType, old: Tensor) -> bool:
    """Whether the cast is between things of one kind, and so is exact or a bad record."""
    if dtypes.unify(new.name, old.dtype) == old.dtype or (old.parse and new.name == "string"):
        return True
    if pa.types.is_integer(new.arrow):
        is_number = old.value_type.is_number or pa.types.is_decimal(old.value_type.arrow)
        return bool(old.counts) or (is_number and old.dtype != "bool")
    return pa.types.is_temporal(new.arrow) and any(
        one not in (None, "null") and dtypes.unify(new.name, one) for one in (old.dtype, old.counts)
    )
