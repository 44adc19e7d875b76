"""The Arrow types that a table's owner expects: the source's own, where they still hold."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas import arrays, dtypes
from shardwright.schemas.features import Feature, Map, Struct, Tensor
from shardwright.schemas.schema import Schema

_PLAIN = {"string": pa.string(), "binary": pa.binary()}
_VIEWS = (pa.string_view(), pa.binary_view())


class DictionaryFullError(Exception):
    """The source's files had different categories, which together outgrow their index type."""


def table_schema(schema: Schema, sources: list[pa.Field], wide_indices: bool = False) -> pa.Schema:
    """Where a feature was narrowed, relabelled or reshaped, it gets its natural type."""
    known = {field.name: field for field in sources}
    fields = []
    for name, feature in schema.record_features.items():
        source = known.get(name)
        if source is not None and schema.group_by and not schema.is_constant(name):
            source = pa.field(name, pa.list_(source.with_name("item")))
        fields.append(_Chooser(wide_indices).field(name, feature, 0, source))
    return pa.schema(fields)


class _Chooser:
    def __init__(self, wide_indices: bool, in_struct: bool = False) -> None:
        self._wide_indices, self._in_struct = wide_indices, in_struct

    def field(self, name: str, feature: Feature, depth: int, source: pa.Field | None) -> pa.Field:
        arrow = self._type(feature, depth, None if source is None else source.type)
        nullable = source is None or source.nullable or depth in feature.nullable
        return pa.field(name, arrow, nullable or pa.types.is_null(arrow))

    def _type(self, feature: Feature, depth: int, source: pa.DataType | None) -> pa.DataType:
        shape = feature.stored().shape[depth:]
        if isinstance(source, pa.RunEndEncodedType):
            # Parquet has no such type.
            return self._type(feature, depth, source.value_type)
        if isinstance(source, pa.DictionaryType):
            values = self._type(feature, depth, source.value_type)
            if values not in _PLAIN.values():
                # Parquet gives a dictionary back for these alone.
                return values
            # Never ordered, since the records do not hold the order of the categories.
            return pa.dictionary(pa.int32() if self._wide_indices else source.index_type, values)
        if isinstance(source, pa.FixedShapeTensorType):
            item = self._item(feature, source.value_type)
            whole = all(at <= depth for at in feature.nullable)
            if whole and shape == arrays.tensor_shape(source) and item == source.value_type:
                return pa.fixed_shape_tensor(item, shape) if source.permutation else source
            source = None
        if isinstance(source, pa.BaseExtensionType) and pa.types.is_nested(source.storage_type):
            storage = self._type(feature, depth, source.storage_type)
            return source if storage == source.storage_type else storage
        if not shape:
            return self._item(feature, source)
        if isinstance(feature, Map) and len(shape) == 1:
            return self._map(feature, source)
        return self._list(feature, depth, source)

    def _list(self, feature: Feature, depth: int, source: pa.DataType | None) -> pa.DataType:
        listed = source is not None and arrays.is_list(source)
        inner = source.field(0) if source is not None and listed else None
        item = self.field("item" if inner is None else inner.name, feature, depth + 1, inner)
        if size := feature.stored().shape[depth]:
            return pa.list_(item, size)
        makers = {
            pa.LargeListType: pa.large_list,
            pa.ListViewType: pa.list_view,
            pa.LargeListViewType: pa.large_list_view,
        }
        return makers.get(type(source), pa.list_)(item)

    def _map(self, feature: Map, source: pa.DataType | None) -> pa.DataType:
        known = source if isinstance(source, pa.MapType) else None
        inside = _Chooser(self._wide_indices, in_struct=True)
        key = inside.field("key", feature.fields["key"], 0, known and known.key_field)
        value = inside.field("value", feature.fields["value"], 0, known and known.item_field)
        return pa.map_(key.with_nullable(False), value, bool(known and known.keys_sorted))

    def _item(self, feature: Feature, source: pa.DataType | None) -> pa.DataType:
        stored = feature.stored()
        if isinstance(stored, Struct):
            known = {one.name: one for one in source} if isinstance(source, pa.StructType) else {}
            inside = _Chooser(self._wide_indices, in_struct=True)
            return pa.struct(
                inside.field(name, one, 0, known.get(name)) for name, one in stored.fields.items()
            )
        assert isinstance(stored, Tensor)
        dtype = stored.value_type if feature.class_names is None else dtypes.parse("string")
        arrow = _PLAIN.get(dtype.name, dtype.arrow)
        if pa.types.is_decimal(arrow) and not 0 <= arrow.scale <= arrow.precision:
            # Parquet's scale lies between zero and the precision.
            digits = max(arrow.precision - min(arrow.scale, 0), arrow.scale)
            return dtypes.parse(f"decimal({digits}, {max(arrow.scale, 0)})").arrow
        # pyarrow cannot write a view that is a field.
        if source is None or pa.types.is_nested(source) or (self._in_struct and source in _VIEWS):
            return arrow
        return source if dtypes.name_of(source) == dtype.name else arrow


def with_names(array: pa.Array, feature: Feature) -> pa.Array:
    """A checked column with each label's name in place of its id."""
    if not _has_label(feature):
        return array
    valid = arrays.validity(array) if array.null_count else None
    if isinstance(array.type, pa.FixedSizeListType):
        items = with_names(arrays.fixed_items(array), feature)
        return arrays.fixed_lists(array.type.list_size, items, valid)
    if arrays.is_list(array.type):
        offsets, items = arrays.open_lists(array)
        return arrays.variable_lists(offsets, with_names(items, feature), valid)
    if isinstance(feature, Struct):
        fields = {name: with_names(array.field(name), one) for name, one in feature.fields.items()}
        return arrays.structs(fields, valid)
    ids = arrays.numbers_of(array)
    return arrays.from_texts(feature.class_names or ()).take(
        arrays.from_numbers(ids, arrays.validity(array) & (ids >= 0))
    )


def _has_label(feature: Feature) -> bool:
    if isinstance(feature, Struct):
        return any(map(_has_label, feature.fields.values()))
    return feature.class_names is not None


def retype(array: pa.Array, field: pa.Field) -> pa.Array:
    """A checked column as a field of `table_schema`."""
    if array.null_count and not field.nullable and not pa.types.is_nested(array.type):
        # These lie under a null struct, and Parquet's writer refuses them even there.
        buffers = [None, *array.buffers()[1:]]
        array = pa.Array.from_buffers(array.type, len(array), buffers, offset=array.offset)
    return _as_type(array, field.type)


def _as_type(array: pa.Array, arrow: pa.DataType) -> pa.Array:
    if array.type == arrow:
        return array
    if isinstance(arrow, pa.DictionaryType):
        encoded = pc.dictionary_encode(_as_type(array, arrow.value_type))
        if len(encoded.dictionary) - 1 > np.iinfo(str(arrow.index_type)).max:
            raise DictionaryFullError
        return encoded.cast(arrow)
    if isinstance(arrow, pa.FixedShapeTensorType):
        items = array
        for _ in arrow.shape:
            items = arrays.fixed_items(items)
        flat = arrays.fixed_lists(arrow.storage_type.list_size, items, arrays.validity(array))
        return arrow.wrap_array(_as_type(flat, arrow.storage_type))
    if isinstance(arrow, pa.BaseExtensionType):
        return arrow.wrap_array(_as_type(array, arrow.storage_type))
    if pa.types.is_fixed_size_binary(arrow):
        # What stands under a null struct is empty.
        texts = pc.ascii_rpad(array.view(pa.large_string()), width=arrow.byte_width)
        return texts.view(pa.large_binary()).cast(arrow)
    if not pa.types.is_nested(arrow):
        return array.cast(arrow)
    buffers = [
        arrays.from_numbers(arrays.validity(array)).buffers()[1] if array.null_count else None
    ]
    if isinstance(arrow, pa.StructType):
        children = [retype(array.field(index), one) for index, one in enumerate(arrow)]
    elif isinstance(arrow, pa.FixedSizeListType):
        children = [retype(arrays.fixed_items(array), arrow.value_field)]
    else:
        offsets, items = arrays.open_lists(array)
        large = isinstance(arrow, pa.LargeListType | pa.LargeListViewType)
        offsets = offsets if large else offsets.astype(np.int32)
        buffers.append(pa.py_buffer(offsets))
        if isinstance(arrow, pa.ListViewType | pa.LargeListViewType):
            buffers.append(pa.py_buffer(np.diff(offsets)))
        children = [retype(items, arrow.field(0))]
    return pa.Array.from_buffers(arrow, len(array), buffers, children=children)


def with_one_dictionary(table: pa.Table) -> pa.Table:
    """As a reader will get a row group back."""
    try:
        return table.unify_dictionaries()
    except pa.ArrowInvalid:
        raise DictionaryFullError from None
