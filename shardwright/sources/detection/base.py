"""What COCO, Pascal VOC and YOLO share: the features, and annotations that follow their image."""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import xxhash

from shardwright import storage
from shardwright.codecs.image.boxes import drawn_on
from shardwright.codecs.image.feature import Image, Mask
from shardwright.codecs.signatures import format_of
from shardwright.errors import UsageError
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.checks import Problem
from shardwright.schemas.features import Feature, Label, Tensor
from shardwright.sources.base import Batch, Piece, Repair, Source
from shardwright.sources.batches import column_of
from shardwright.sources.detection.placement import Canvas, place_boxes
from shardwright.sources.detection.shapes import MASKS, Shapes, shape_columns
from shardwright.sources.units import Pieces

IMAGE = "image/encoded"
BACKGROUND = "background"
"""The name of id 0, which the Object Detection API keeps for itself."""
OBJECT = "image/object/"
LABEL, TEXT, AREA = OBJECT + "class/label", OBJECT + "class/text", OBJECT + "area"
BOX = OBJECT + "bbox"
SIDES = tuple(f"{BOX}/{side}" for side in ("xmin", "ymin", "xmax", "ymax"))
HEIGHT, WIDTH, FORMAT = "image/height", "image/width", "image/format"
FILENAME, SOURCE_ID = "image/filename", "image/source_id"
UNLISTED = "unlisted"
UNLISTED_REMARK = f"Images that no split names are in the split {UNLISTED}."


class Detection(Source):
    """`read` gives the size as the annotations state it, or 0, and boxes in pixels."""

    is_table: ClassVar[bool] = False
    names_images: ClassVar[bool] = True
    takes: ClassVar[tuple[str, ...]] = ("boxes",)
    in_fractions: ClassVar[bool] = False
    """Whether `read` gives fractions of the size in place of pixels."""
    extras: ClassVar[dict[str, str]]
    """The dtypes of the format's other facts about an object."""

    @classmethod
    def features_with(cls, names: tuple[str, ...] | None) -> dict[str, Feature | str]:
        single = {HEIGHT: "int64", WIDTH: "int64"} | dict.fromkeys(
            (FILENAME, SOURCE_ID, FORMAT), "string"
        )
        lists = dict.fromkeys(SIDES, "float32") | {TEXT: "string"} | cls.extras
        return {
            IMAGE: Image.model_construct(box_evidence={}),
            **{name: Tensor.model_construct(dtype=dtype) for name, dtype in single.items()},
            **{name: Tensor.model_construct(dtype=d, shape=(None,)) for name, d in lists.items()},
            LABEL: Label.model_construct(shape=(None,), names=names),
        }

    @classmethod
    def as_columns(cls, rows: Iterable[dict[str, Any]]) -> pa.RecordBatch:
        """A row has IMAGE, FILENAME, SOURCE_ID, its size, and `objects` with their columns."""
        rows = list(rows)
        objects = [one for row in rows for one in row["objects"]]
        offsets = arrays.offsets_from(np.array([len(row["objects"]) for row in rows], np.int64))

        def values(owners: list[dict[str, Any]], name: str, dtype: str) -> pa.Array:
            found = [owner[name] for owner in owners]
            if dtype == "string":
                return arrays.from_texts(found)
            return arrays.from_numbers(np.array(found, dtype.replace("float32", "float64")))

        columns = {name: values(rows, name, "string") for name in (IMAGE, FILENAME, SOURCE_ID)}
        columns |= {name: values(rows, name, "float64") for name in (HEIGHT, WIDTH)}
        for name, dtype in (
            dict.fromkeys(SIDES, "float64") | {TEXT: "string"} | cls.extras
        ).items():
            columns[name] = arrays.variable_lists(offsets, values(objects, name, dtype))
        columns[LABEL] = columns[TEXT]
        columns |= shape_columns(rows)
        return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))

    def parsed_once(self, pieces: Sequence[Piece], key: Any, parse: Callable[[], Batch]) -> Batch:
        """The survey and the conversion read the same tasks, so the first parks its batch."""
        if not (self.scratch and isinstance(pieces, Pieces)):
            return parse()
        name = xxhash.xxh3_128_hexdigest(ascii((pieces.digest, key)).encode())
        if storage.stat(path := storage.join(self.scratch, f"{self.name}-{name}")):
            return pickle.loads(storage.read_bytes(path))
        storage.write_bytes(path, pickle.dumps(batch := parse()), durable=False)
        return batch

    def settle(self, features: dict[str, Feature]) -> dict[str, Feature]:
        """With label ids that start at 1. Raises UsageError if boxes cannot follow the image."""
        made_of = {column_of(name, feature): feature for name, feature in features.items()}
        if not isinstance(image := made_of.get(IMAGE), Image):
            raise UsageError(f"boxes are checked against their image, so keep {IMAGE} as an image.")
        if image.rotate % 90:
            raise UsageError(
                f"a box turned by {image.rotate:g} degrees is no box. Rotate by a multiple of 90."
            )
        features = features | {
            name: _following(one, image)
            for name, one in features.items()
            if column_of(name, one) in MASKS
        }
        return {
            name: feature.but(
                names=tuple(dict.fromkeys((BACKGROUND, *(feature.class_names or ()))))
            )
            if column_of(name, feature) == LABEL and feature.class_names is not None
            else feature
            for name, feature in features.items()
        }

    def discover(self, batch: Batch, feature: Any, each: Callable[..., Any]) -> Feature | None:
        """With the first file for each way of drawing boxes."""
        if getattr(feature, "box_evidence", None) is None:
            return super().discover(batch, feature, each)
        (offsets, boxes, stated), evidence = _annotations_in(batch), dict[str, str]()

        def watched(look: Any) -> Iterator[tuple[int, Any]]:
            for row, header in each(look):
                own = boxes[offsets[row] : offsets[row + 1]]
                if way := drawn_on(own, stated[row], header.size, header.orientation):
                    evidence.setdefault(way, batch.columns[FILENAME][row].as_py())
                yield row, header

        shown = feature.discover_files(watched)
        return shown and shown.but(box_evidence=evidence)

    def complete(self, batch: Batch, prepared: dict[str, tuple[Any, list[Any]]]) -> None:
        """Makes the annotations those of the prepared images, and the sizes too."""
        image, rasters = prepared[IMAGE]
        columns = dict(zip(batch.columns.schema.names, batch.columns.columns, strict=True))
        offsets, boxes, stated = _annotations_in(batch)
        shapes, canvases = Shapes(columns, self.features, prepared), dict[int, Canvas]()
        faults, growth = dict[int, Problem](), np.ones(len(rasters))
        for row, raster in enumerate(rasters):
            if raster:
                own = boxes[offsets[row] : offsets[row + 1]]
                growth[row] = math.prod(raster.geometry.scaled) / math.prod(raster.source_size)
                try:
                    canvases[row] = Canvas.of(
                        raster, own, stated[row], image.boxes, self.in_fractions
                    )
                except ValueError as error:
                    faults[row] = Problem(row, BOX, str(error))
        kept, owners = np.ones(len(boxes), bool), np.arange(len(rasters)).repeat(np.diff(offsets))
        if rows := list(canvases):
            drawn = np.isin(owners, rows)
            boxes[drawn], kept[drawn], wrong = place_boxes(
                list(canvases.values()), np.searchsorted(rows, owners[drawn]), boxes[drawn]
            )
            faults |= {rows[at]: Problem(rows[at], BOX, why) for at, why in wrong.items()}
        for row in sorted(canvases.keys() - faults):
            try:
                shapes.place(row, canvases[row], kept[offsets[row] : offsets[row + 1]])
                batch.repairs += [Repair(row, BOX, kind) for kind in canvases[row].notes]
            except ValueError as error:
                faults[row] = Problem(row, getattr(error, "feature", BOX), str(error))
        batch.problems += sorted(faults.values())
        objects = {name: columns[name].flatten() for name in (TEXT, LABEL, *self.extras)}
        objects |= {side: arrays.from_numbers(boxes[:, axis]) for axis, side in enumerate(SIDES)}
        if AREA in objects:
            objects[AREA] = arrays.from_numbers(arrays.numbers_of(objects[AREA]) * growth[owners])
        offsets, keep = arrays.offsets_from(kept)[offsets], arrays.from_numbers(kept)
        columns |= {
            n: arrays.variable_lists(offsets, one.filter(keep)) for n, one in objects.items()
        }
        columns |= shapes.columns()
        sizes = np.array([one.geometry.frame if one else (0, 0) for one in rasters], np.int64)
        columns[HEIGHT], columns[WIDTH] = map(arrays.from_numbers, sizes.T)
        files = (one.value if one else b"" for one in rasters)
        formats = [(format_of(file) or "") if isinstance(file, bytes) else "raw" for file in files]
        columns[FORMAT] = arrays.from_texts(formats)
        batch.columns = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))


def _following(mask: Feature, image: Image) -> Feature:
    """A schema may resize or rotate the image alone."""
    if not isinstance(mask, Mask):
        raise UsageError(
            "masks are moved with their image, so keep each as `type: mask`, or drop it."
        )
    moves = {key: getattr(image, key) for key in ("resize", "resize_mode", "rotate")}
    return mask.but(**moves).with_pixels(image.size, mask.channels)


def _annotations_in(batch: Batch) -> tuple[Array, Array, Array]:
    """Where each row's boxes start, the boxes, and each row's stated size."""
    columns = batch.columns
    return (
        arrays.open_lists(columns[TEXT])[0],
        np.stack([arrays.numbers_of(columns[side].flatten()) for side in SIDES], axis=1),
        np.stack([arrays.numbers_of(columns[side]) for side in (HEIGHT, WIDTH)], axis=1),
    )
