"""The masks and keypoints of a batch's objects.

They can be drawn only once their image's size and turn are known. Until then their features are
empty lists, and what the annotations state travels in a column of its own.
"""

import contextlib
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.codecs.image.feature import Mask
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.features import Feature, Tensor
from shardwright.schemas.features.media import column_of_files
from shardwright.sources.batches import column_of
from shardwright.sources.detection.placement import Canvas, renumbered
from shardwright.sources.media_columns import as_prepared

MASK = "image/object/mask"
CLASS_MASK, OBJECT_MASK = (f"image/segmentation/{kind}/encoded" for kind in ("class", "object"))
MASKS = (MASK, CLASS_MASK, OBJECT_MASK)
_X, _Y, _VISIBILITY, _NUM, _TEXT = (
    f"image/object/keypoint/{name}" for name in ("x", "y", "visibility", "num", "text")
)
KEYPOINTS = {_X: "float32", _Y: "float32", _VISIBILITY: "int64", _NUM: "int64", _TEXT: "string"}
_STATED = "\0shapes"
packed = pickle.dumps


class ShapeError(ValueError):
    def __init__(self, feature: str, reason: str) -> None:
        super().__init__(reason)
        self.feature = feature


def shape_features(has_outlines: bool, has_keypoints: bool) -> dict[str, Feature]:
    features: dict[str, Feature] = {}
    if has_outlines:
        features[MASK] = Mask.model_construct(shape=(None, None, None, 1), dtype="uint8")
    if has_keypoints:
        features |= {
            n: Tensor.model_construct(dtype=d, shape=(None,)) for n, d in KEYPOINTS.items()
        }
    return features


def shape_columns(rows: list[dict[str, Any]]) -> dict[str, pa.Array]:
    """Rows may have `has_outlines` and `skeleton`; objects, a packed `outline` and `keypoints`."""
    has_outlines = np.array([bool(row.get("has_outlines")) for row in rows])
    has_keypoints = np.array([bool(row.get("skeleton")) for row in rows])
    none, columns = np.zeros(len(rows) + 1, np.int64), {}
    if has_outlines.any():
        columns[MASK] = arrays.variable_lists(none, column_of_files([]), has_outlines)
    if has_keypoints.any():
        empty = arrays.variable_lists(none, arrays.from_numbers(none[:0]), has_keypoints)
        columns |= dict.fromkeys(KEYPOINTS, empty)
    if columns:
        stated = (
            (
                row["skeleton"],
                [(one.get("outline"), one.get("keypoints")) for one in row["objects"]],
            )
            for row in rows
        )
        columns[_STATED] = column_of_files(list(map(packed, stated)))
    return columns


class Shapes:
    """Gathers those that the features ask for, row by row."""

    def __init__(
        self,
        columns: dict[str, pa.Array],
        features: dict[str, Feature],
        prepared: dict[str, tuple[Any, list[Any]]],
    ) -> None:
        self._columns, self._rows = columns, len(next(iter(columns.values())))
        made_of = {name: column_of(name, one) for name, one in features.items()}
        ready = as_prepared(features)

        def masks_of(column: str) -> dict[str, Any]:
            names = (name for name in made_of if made_of[name] == column and column in columns)
            return {column_of(name, ready[name]): features[name] for name in names}

        self._instances, self._numbered = masks_of(MASK), masks_of(OBJECT_MASK)
        self._masks = {name: list[Any]([[]] * self._rows) for name in self._instances}
        self._objects = [one and one.value for one in prepared.get(OBJECT_MASK, (None, []))[1]]
        self._has_keypoints = _X in columns and not KEYPOINTS.keys().isdisjoint(made_of.values())
        self._points = [np.zeros((0, 0, 3))] * self._rows
        self._names: list[tuple[str, ...]] = [()] * self._rows

    def place(self, row: int, canvas: Canvas, kept: Array) -> None:
        """Those of the objects that are `kept`. Raises ShapeError."""
        if self._numbered and self._objects[row] is not None and not kept.all():
            self._objects[row] = renumbered(self._objects[row], kept, *self._numbered.values())
        if not ((self._instances or self._has_keypoints) and kept.any()):
            return
        skeleton, stated = pickle.loads(self._columns[_STATED][row].as_py())
        masks, points = {name: list[Any]() for name in self._instances}, []
        for number in np.flatnonzero(kept).tolist():
            outline, keypoints = stated[number]
            with _blaming(MASK, number):
                for name, feature in self._instances.items():
                    masks[name].append(
                        canvas.mask(pickle.loads(outline) if outline else [], feature)
                    )
            with _blaming(_X, number):
                if self._has_keypoints and skeleton:
                    points.append(canvas.keypoints(keypoints, len(skeleton)))
        for name, own in masks.items():
            self._masks[name][row] = own
        if points:
            self._points[row], self._names[row] = np.array(points), skeleton * len(points)

    def columns(self) -> dict[str, pa.Array]:
        found = {name: one.column(self._objects) for name, one in self._numbered.items()}
        for name, rows in self._masks.items():
            values = self._instances[name].column([mask for row in rows for mask in row])
            found[name] = self._lists(MASK, rows, values)
        if self._has_keypoints:
            x, y, visibility = np.concatenate([row.reshape(-1, 3) for row in self._points]).T
            numbers = {_X: x, _Y: y, _VISIBILITY: visibility.astype(np.int64)}
            for name, values in numbers.items():
                found[name] = self._lists(name, self._names, arrays.from_numbers(values))
            names = arrays.from_texts([name for row in self._names for name in row])
            labelled = np.concatenate([(row[..., 2] > 0).sum(axis=1) for row in self._points])
            found[_TEXT] = self._lists(_TEXT, self._names, names)
            found[_NUM] = self._lists(_NUM, self._points, arrays.from_numbers(labelled))
        return found

    def _lists(self, column: str, rows: list[Any], values: pa.Array) -> pa.Array:
        offsets = arrays.offsets_from(np.array(list(map(len, rows)), np.int64))
        return arrays.variable_lists(offsets, values, arrays.validity(self._columns[column]))


@contextlib.contextmanager
def _blaming(feature: str, number: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        why = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise ShapeError(
            feature, f"object {number}: {why}; correct it, or drop the feature with --schema"
        ) from None
