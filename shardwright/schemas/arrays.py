"""Moving between Arrow and NumPy without copies, and without importing pandas.

`pa.array` and `Array.to_numpy` import pandas on first use, which costs a third of a second.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas.dtypes import COMPLEX, parse

Array = npt.NDArray[Any]
Offsets = npt.NDArray[np.int64]
Mask = npt.NDArray[np.bool_]


def batch_bytes(columns: int = 1) -> int:
    """Enough to hide Python, which costs the same for each column of any batch."""
    return max(4 << 20, min(32 << 20, columns * 256 << 10))


def buffer_of(array: pa.Array, dtype: npt.DTypeLike, extra: int = 0) -> Array:
    """An array's fixed-width values, or with `extra=1` its offsets. Null slots hold anything."""
    kind = np.dtype(dtype)
    if not len(array):
        return np.zeros(extra, kind)
    return np.frombuffer(array.buffers()[1], kind, len(array) + extra, array.offset * kind.itemsize)


def bits_of(array: pa.Array, buffer: int = 1) -> Mask:
    if not len(array):
        return np.zeros(0, bool)
    first, skip = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[first:]
    return np.unpackbits(packed, count=skip + len(array), bitorder="little")[skip:].view(bool)


def validity(array: pa.Array) -> Mask:
    if array.null_count in (0, len(array)):
        return np.full(len(array), not array.null_count)
    return bits_of(array, 0)


def numbers_of(array: pa.Array) -> Array:
    """The values of a boolean, numeric or complex array. Null slots hold anything."""
    if pa.types.is_boolean(array.type):
        return bits_of(array)
    if isinstance(array.type, pa.OpaqueType):
        return buffer_of(array, array.type.type_name)
    kind = "f" if pa.types.is_floating(array.type) else "i"
    kind = "u" if pa.types.is_unsigned_integer(array.type) else kind
    return buffer_of(array, f"{kind}{array.type.byte_width}")


def from_numbers(values: Array, valid: Mask | None = None, arrow: pa.DataType = None) -> pa.Array:
    """Wraps native-order numbers, flattened. `arrow` names another type of the same width."""
    flat = np.ascontiguousarray(values).reshape(-1)
    data = _bitmap(flat) if flat.dtype == bool else pa.py_buffer(flat.view(np.uint8))
    buffers = [None if valid is None else _bitmap(valid), data]
    if flat.dtype.name in COMPLEX:
        storage = pa.Array.from_buffers(pa.binary(flat.itemsize), len(flat), buffers)
        return pa.ExtensionArray.from_storage(COMPLEX[flat.dtype.name], storage)
    return pa.Array.from_buffers(arrow or parse(flat.dtype.name).arrow, len(flat), buffers)


def from_texts(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    offsets = offsets_from(np.fromiter(map(len, encoded), np.int64, len(encoded)))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def only(array: pa.Array, kept: Mask) -> pa.Array:
    """With a null in place of each other value."""
    return array if kept.all() else array.take(from_numbers(np.arange(len(array)), kept))


def nulls(length: int, arrow: pa.DataType) -> pa.Array:
    """As `pa.nulls`, but over zeros that take no memory until something touches them."""
    if pa.types.is_fixed_size_list(arrow):
        items = nulls(length * arrow.list_size, arrow.value_type)
        return pa.Array.from_buffers(arrow, length, [_zeros(length // 8)], length, children=[items])
    if pa.types.is_primitive(arrow) and not pa.types.is_null(arrow):
        zeros = _zeros(length * arrow.bit_width // 8)
        return pa.Array.from_buffers(arrow, length, [zeros, zeros], length)
    return pa.nulls(length, arrow)


def cast_each(values: pa.Array, arrow: pa.DataType) -> pa.Array:
    """Arrow's checked cast with a null for each value that it refuses, found by halving."""
    try:
        return values.cast(arrow)
    except pa.ArrowNotImplementedError:
        return pa.nulls(len(values), arrow)
    except pa.ArrowInvalid:
        if len(values) <= 1:
            return pa.nulls(len(values), arrow)
        half = len(values) // 2
        return pa.concat_arrays([cast_each(values[:half], arrow), cast_each(values[half:], arrow)])


def offsets_from(lengths: Array) -> Offsets:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def variable_lists(offsets: Offsets, values: pa.Array, valid: Mask | None = None) -> pa.Array:
    buffers = [None if valid is None else _bitmap(valid), pa.py_buffer(offsets)]
    kind = pa.large_list(values.type)
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers, children=[values])


def fixed_lists(size: int, values: pa.Array, valid: Mask | None = None) -> pa.Array:
    buffers = [None if valid is None else _bitmap(valid)]
    kind = pa.list_(values.type, size)
    return pa.Array.from_buffers(kind, len(values) // size, buffers, children=[values])


def structs(fields: dict[str, pa.Array], valid: Mask | None = None) -> pa.Array:
    mask = None if valid is None else from_numbers(~valid)
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=mask)


def is_list(arrow: pa.DataType) -> bool:
    kinds = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType)
    return isinstance(arrow, (*kinds, pa.LargeListViewType, pa.MapType))


def fixed_items(array: pa.Array) -> pa.Array:
    """The items of fixed-size lists, those under nulls included."""
    size = array.type.list_size
    return array.values.slice(array.offset * size, len(array) * size)


def open_lists(array: pa.Array) -> tuple[Offsets, pa.Array]:
    """The offsets, from zero, and the items of any kind of list. A null list has no items."""
    if pa.types.is_map(array.type):
        array = array.view(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
    large = pa.types.is_large_list(array.type)
    if not array.null_count and (large or pa.types.is_list(array.type)):
        offsets = buffer_of(array, np.int64 if large else np.int32, extra=1)
        first, last = int(offsets[0]), int(offsets[-1])
        return np.subtract(offsets, first, dtype=np.int64), array.values.slice(first, last - first)
    return offsets_from(numbers_of(pc.list_value_length(array)) * validity(array)), array.flatten()


def plain(array: pa.Array) -> pa.Array:
    """The same values without a dictionary, run ends, string views or an extension's wrapper."""
    arrow = array.type
    if pa.types.is_dictionary(arrow):
        # Widened first, so that the repeated strings may pass 2 GB.
        values = plain(array.dictionary)
        if values.type in (pa.string(), pa.binary()):
            values = values.cast(parse(str(values.type)).arrow)
        return values.take(array.indices)
    if pa.types.is_run_end_encoded(arrow):
        return plain(pc.run_end_decode(array))
    if isinstance(arrow, pa.FixedShapeTensorType):
        return _tensors(array)
    if isinstance(arrow, pa.BaseExtensionType) and arrow not in COMPLEX.values():
        return array.storage.cast(pa.bool_()) if arrow == pa.bool8() else plain(array.storage)
    if pa.types.is_string_view(arrow):
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary()) if pa.types.is_binary_view(arrow) else array


def tensor_shape(arrow: pa.FixedShapeTensorType) -> tuple[int, ...]:
    return tuple(arrow.shape[axis] for axis in arrow.permutation or range(len(arrow.shape)))


def _tensors(array: pa.Array) -> pa.Array:
    values, shape = fixed_items(array.storage), tensor_shape(array.type) or (1,)
    if order := array.type.permutation:
        stored = np.arange(len(values)).reshape(-1, *array.type.shape)
        values = values.take(from_numbers(stored.transpose(0, *(axis + 1 for axis in order))))
    for size in reversed(shape[1:]):
        values = fixed_lists(size, values)
    return fixed_lists(shape[0], values, validity(array) if array.null_count else None)


def _zeros(nbytes: int) -> pa.Buffer:
    return pa.py_buffer(np.zeros(nbytes + 1, np.uint8))


def _bitmap(bits: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(bits, bitorder="little"))
