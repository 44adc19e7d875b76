"""From Arrow types to features."""

from collections.abc import Iterable

import pyarrow as pa

from shardwright.schemas import arrays, dtypes
from shardwright.schemas.features import Feature, Map, Shape, Struct, Tensor
from shardwright.schemas.features.base import MAX_DEPTH


def infer(arrow: pa.DataType, depth: int = 0) -> Feature:
    """The feature for a column without nulls. Raises ValueError if it cannot be stored."""
    shape: Shape = ()
    while depth + len(shape) <= MAX_DEPTH:
        if pa.types.is_dictionary(arrow) or pa.types.is_run_end_encoded(arrow):
            arrow = arrow.value_type
        elif isinstance(arrow, pa.FixedShapeTensorType):
            shape, arrow = shape + (arrays.tensor_shape(arrow) or (1,)), arrow.value_type
        elif isinstance(arrow, pa.BaseExtensionType) and pa.types.is_nested(arrow.storage_type):
            arrow = arrow.storage_type
        elif pa.types.is_map(arrow):
            entry = {"key": arrow.key_type, "value": arrow.item_type}
            fields = {name: infer(kind, depth + len(shape) + 2) for name, kind in entry.items()}
            return Map.model_construct(shape=(*shape, None), fields=fields)
        elif arrays.is_list(arrow):
            shape, arrow = (*shape, getattr(arrow, "list_size", None) or None), arrow.value_type
        elif pa.types.is_struct(arrow):
            fields = {field.name: infer(field.type, depth + len(shape) + 1) for field in arrow}
            if not fields or len(fields) < arrow.num_fields:
                raise ValueError("a struct needs fields, each with a name of its own")
            return Struct.model_construct(shape=shape, fields=fields)
        else:
            return Tensor.model_construct(dtype=dtypes.name_of(arrow), shape=shape)
    raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep, which is the limit")


def infer_columns(fields: Iterable[pa.Field]) -> dict[str, Feature | str]:
    """Each column's feature, or in its place the reason why it cannot be stored."""
    features: dict[str, Feature | str] = {}
    for field in fields:
        try:
            if _extension_of(field) == "pandas.period":
                raise ValueError("pandas' Period has no Arrow type (use `.dt.to_timestamp()`)")
            features[field.name] = (
                "two columns have this name" if field.name in features else infer(field.type)
            )
        except ValueError as error:
            features[field.name] = str(error)
    return features


def _extension_of(field: pa.Field) -> str:
    """Its name stays in the metadata unless the library that defines it is imported."""
    stated = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode(errors="replace")
    return str(getattr(field.type, "extension_name", stated))
