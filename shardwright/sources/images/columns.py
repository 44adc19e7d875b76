"""Finding the pictures in Arrow columns, at any depth, and putting others in their place."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.codecs.image.feature import Image
from shardwright.codecs.image.raster import BadPictureError
from shardwright.schemas import arrays, axes
from shardwright.schemas.arrays import Array
from shardwright.schemas.features import Feature, Struct
from shardwright.schemas.features.base import show_shape

Path = tuple[str, ...]
Cell = bytes | str | Array | BadPictureError | None
"""One picture as the source holds it: a file's contents, its path, or pixels."""


class Pictures(NamedTuple):
    """The pictures of one image feature, out of their lists."""

    path: Path
    image: Image
    values: pa.Array
    starts: Array
    """The first picture of each row, and the end of the last."""


def images_in(features: dict[str, Feature], path: Path = ()) -> Iterator[tuple[Path, Image]]:
    for name, feature in features.items():
        if isinstance(feature, Image):
            yield (*path, name), feature
        elif isinstance(feature, Struct):
            yield from images_in(feature.fields, (*path, name))


def with_images(
    features: dict[str, Feature], change: Callable[[Path, Image], Feature], path: Path = ()
) -> dict[str, Feature]:
    changed = dict(features)
    for name, feature in features.items():
        if isinstance(feature, Image):
            changed[name] = change((*path, name), feature)
        elif isinstance(feature, Struct):
            changed[name] = feature.but(fields=with_images(feature.fields, change, (*path, name)))
    return changed


def rebuilt(
    column: pa.Array, feature: Feature, path: Path, replace: Callable[[Pictures], pa.Array]
) -> pa.Array:
    """The column with what `replace` gives for the pictures of each image feature in it."""
    return _visit(column, feature, path, replace, np.arange(len(column) + 1))


def _visit(
    array: pa.Array,
    feature: Feature,
    path: Path,
    replace: Callable[[Pictures], pa.Array],
    starts: Array,
    depth: int = 0,
) -> pa.Array:
    array = arrays.plain(array)
    valid = arrays.validity(array) if array.null_count else None
    is_whole = isinstance(feature, Image) and depth == len(feature.lists)
    if arrays.is_list(array.type) and not (is_whole and _ends_in_numbers(array.type)):
        offsets, items = arrays.open_lists(array)
        items = _visit(items, feature, path, replace, offsets[starts], depth + 1)
        return arrays.variable_lists(offsets, items, valid)
    if isinstance(feature, Image):
        return replace(Pictures(path, feature, array, starts))
    if not isinstance(feature, Struct) or not pa.types.is_struct(array.type):
        return array
    names = feature.fields if feature.type == "map" else array.type.names
    fields = dict(zip(names, array.flatten(), strict=False))
    for name in dict.fromkeys(inner[0] for inner, _ in images_in(feature.fields)):
        if name in fields:
            fields[name] = _visit(
                fields[name], feature.fields[name], (*path, name), replace, starts
            )
    return arrays.structs(fields, valid)


def cells_of(values: pa.Array, image: Image) -> Sequence[Cell]:
    kind = values.type
    if values.null_count == len(values):
        return [None] * len(values)
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return values.to_pylist()
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        # As bytes, since a file's name need not be UTF-8.
        names = values.cast(pa.large_binary()).to_pylist()
        return [os.fsdecode(name) if name else None for name in names]
    if pa.types.is_struct(kind) and "bytes" in kind.names:
        fields = dict(zip(kind.names, map(arrays.plain, values.flatten()), strict=True))
        contents, paths = (
            cells_of(fields.get(n, fields["bytes"]), image) for n in ("bytes", "path")
        )
        return [path if data is None else data for data, path in zip(contents, paths, strict=True)]
    if arrays.is_list(kind) and _ends_in_numbers(kind):
        return _arrays(values, image)
    misfit = BadPictureError(f"is {kind}, not a path, a file's bytes or an array of pixels")
    return [misfit if valid else None for valid in arrays.validity(values)]


def column_of_files(files: Sequence[bytes | None]) -> pa.Array:
    """`pa.array` would import pandas."""
    offsets = arrays.offsets_from(np.array([len(one or b"") for one in files], np.int64))
    valid = np.packbits(np.array([one is not None for one in files], bool), bitorder="little")
    # From Arrow's pool, which reuses its pages; `join` would fault in new ones for every batch.
    data = pa.allocate_buffer(int(offsets[-1]))
    view = memoryview(data).cast("B") if data.size else memoryview(bytearray())
    for file, start in zip(files, offsets.tolist(), strict=False):
        if file:
            view[start : start + len(file)] = file
    buffers = [pa.py_buffer(valid), pa.py_buffer(offsets), data]
    return pa.Array.from_buffers(pa.large_binary(), len(files), buffers)


def column_of_paths(paths: Sequence[str]) -> pa.Array:
    return column_of_files(list(map(os.fsencode, paths))).view(pa.large_string())


def column_of_pixels(pictures: Sequence[Any], image: Image) -> pa.Array:
    present = [one for one in pictures if one is not None]
    if not present:
        return pa.nulls(len(pictures))
    values = arrays.from_numbers(np.concatenate([one.reshape(-1) for one in present]))
    if image.channel_axis:
        values = arrays.fixed_lists(image.channels or 1, values)
    heights, widths = np.array([(0, 0) if p is None else p.shape[:2] for p in pictures]).T
    lines = arrays.variable_lists(arrays.offsets_from(np.repeat(widths, heights)), values)
    return arrays.variable_lists(arrays.offsets_from(heights), lines, heights > 0)


def _ends_in_numbers(kind: pa.DataType) -> bool:
    while hasattr(kind, "value_type"):
        kind = kind.value_type
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _arrays(column: pa.Array, image: Image) -> list[Cell]:
    """Each picture as height, width and channels. Only axes of one are dropped or added."""
    values, starts = column, np.arange(len(column) + 1)
    sizes, even = [], np.ones(len(column), bool)
    while arrays.is_list(values.type):
        offsets, values = arrays.open_lists(values)
        values, lengths = arrays.plain(values), np.diff(offsets)
        size = np.append(lengths, 0)[starts[:-1]]
        even &= (
            np.diff(arrays.offsets_from(lengths != np.repeat(size, np.diff(starts)))[starts]) == 0
        )
        sizes.append(size)
        starts = offsets[starts]
    if values.null_count:
        even &= np.diff(arrays.offsets_from(~arrays.validity(values))[starts]) == 0
    numbers, wanted = arrays.numbers_of(values), image.shape[len(image.lists) :]
    cells: list[Cell] = []
    for slot, (valid, shape) in enumerate(
        zip(arrays.validity(column), np.transpose(sizes).tolist(), strict=True)
    ):
        while len(shape) > 3 and 1 in shape:
            shape.remove(1)
        if len(shape) == 3 and shape[0] == 1 and shape[2] > 4 and image.channels != shape[2]:
            del shape[0]
        if valid and even[slot] and len(shape) in (2, 3):
            cells.append(numbers[starts[slot] : starts[slot + 1]].reshape([*shape, 1][:3]))
        elif valid:
            found = axes.shape_of(column, slot) + ("" if even[slot] else " with gaps")
            cells.append(
                BadPictureError(f"has shape {found}, the schema says {show_shape(wanted)}")
            )
        else:
            cells.append(None)
    return cells
