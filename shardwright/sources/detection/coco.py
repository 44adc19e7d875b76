"""COCO's JSON: one file describes many images."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import xxhash

from shardwright import storage
from shardwright.codecs.signatures import has_image_suffix
from shardwright.errors import SourceError, count, some
from shardwright.schemas.arrays import from_texts, nulls, offsets_from, variable_lists
from shardwright.schemas.checks import Problem
from shardwright.schemas.features import Tensor
from shardwright.schemas.split_names import hint_of, split_in
from shardwright.sources.base import (
    Batch,
    Description,
    Listed,
    Origin,
    Piece,
    Unit,
    reading,
    suffix_of,
)
from shardwright.sources.detection import base, coco_companions, shapes
from shardwright.sources.detection.base import OBJECT, Detection
from shardwright.sources.named_files import files_near, leads_to_file

_CROWD, _CATEGORY = OBJECT + "is_crowd", OBJECT + "class/category_id"
CAPTION = "image/caption"
_OPTIONAL = shapes.shape_features(True, True) | {
    CAPTION: Tensor.model_construct(dtype="string", shape=(None,))
}
_PROBLEM = "\0problem"
_END_BYTES = 256 << 10
_SPOOL_ROWS = 1024
_STORED_KEYS = (
    "id",
    "image_id",
    "bbox",
    "category_id",
    "area",
    "iscrowd",
    "segmentation",
    "keypoints",
    "num_keypoints",
)
_FILE_NAME = re.compile(rb'"file_name"\s*:\s*("(?:[^"\\]|\\.)*")')
_WRONG_VALUE = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


class Coco(Detection):
    name: ClassVar[str] = "coco"
    suffixes: ClassVar[tuple[str, ...]] = (".json",)
    extras: ClassVar[dict[str, str]] = {_CROWD: "int64", base.AREA: "float32", _CATEGORY: "int64"}

    @classmethod
    def claims(cls, sample: Sequence[Listed]) -> int:
        return len(sample) * any(map(_lists_in, files_near(sample, cls.suffixes)))

    def select(self, files: Iterable[Listed], ignored: Counter[str]) -> Iterator[Unit]:
        found, images = [], Counter[str]()
        for listed in files:
            if self.has_suffix(listed.name) and (listed.given or _lists_in(listed.file)):
                found.append(listed)
            elif has_image_suffix(listed.name):
                images[storage.basename(listed.name)] += 1
            else:
                ignored[suffix_of(listed.name)] += 1
        companions = coco_companions.grouped(found)
        joined = [one for group in companions.values() for one in group]
        alone = [one for one in found if one not in joined]
        instances = [one for one in alone if storage.basename(one.name).startswith("instances")]
        usual = instances or [one for one in alone if _lists_in(one.file) == "objects"] or alone
        chosen = [one for one in alone if one.given or one in usual]
        used = [*chosen, *(other for one in chosen for other in companions.get(one.name, ()))]
        ignored.update(f"of other annotations ({one.name})" for one in found if one not in used)
        for one in chosen if images else ():
            images.subtract(_names_in(one))
        ignored.update(
            f"{suffix_of(name)} that no annotation file lists" for name in images.elements()
        )
        splits = [hint.folder or hint.word for hint in map(hint_of, (one.name for one in chosen))]
        splits = [one.split or split for one, split in zip(chosen, splits, strict=True)]
        is_divided = any(splits) and not (len(chosen) == 1 and chosen[0].given)
        published = [name for name in _OPTIONAL if name in self.features] or None
        for listed, split in zip(chosen, splits, strict=True):
            if is_divided and not split:
                raise SourceError(
                    f"{listed.name} names no split, as the other annotation files do.\n"
                    "Put train, val or test in its name, or name the files to convert."
                )
            own = tuple(one.file for one in (listed, *companions.get(listed.name, ())))
            yield Unit(listed.name, own, published, split=split if split and is_divided else "")

    def describe(self, unit: Unit) -> Description:
        with reading(unit.name, "COCO JSON", ValueError, RecursionError):
            document = _parsed(unit.files[0])
        remarks = []
        for file in unit.files[1:]:
            with reading(file.path, "COCO JSON", *_WRONG_VALUE, RecursionError):
                remarks += coco_companions.join(
                    document, _parsed(file), storage.basename(file.path)
                )
        with reading(unit.name, "COCO JSON", ValueError):
            names, rows, orphans = _rows_of(document)
            folder = _find_folder(unit, [row[base.IMAGE] for row in rows[:20]])
        if orphans:
            raise SourceError(
                f"{unit.name} has {count(len(orphans), 'annotation')} of images that it does not "
                f"list (image_id {some(dict.fromkeys(orphans))}); nothing was published.\n"
                "Add the images to `images`, or remove those annotations.",
                {"file": unit.name},
            )
        with reading(unit.name, "COCO JSON", OverflowError):
            table = self._table_of(rows, published=unit.note or ())
        self._spool(unit, table)
        features = self.features_with(names)
        if CAPTION in table.schema.names and not names:
            features = {name: one for name, one in features.items() if not name.startswith(OBJECT)}
        features |= {name: one for name, one in _OPTIONAL.items() if name in table.schema.names}
        remarks += _not_stored(unit, document)
        return Description(features, len(rows), table.nbytes, note=folder, remarks=tuple(remarks))

    def files_folder(self, unit: Unit) -> str:
        return unit.note

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        for unit, start, stop in pieces:
            with storage.open_input(self._spool_path(unit)) as file:
                spooled = pa.ipc.open_file(file)
                for first in range(start - start % _SPOOL_ROWS, stop, _SPOOL_ROWS):
                    rows = spooled.get_batch(first // _SPOOL_ROWS)
                    rows = rows[max(0, start - first) : stop - first]
                    reasons = enumerate(rows[_PROBLEM].to_pylist())
                    yield Batch(
                        rows,
                        [Origin(unit.name, max(start, first), len(rows))],
                        problems=[
                            Problem(row, base.BOX, reason) for row, reason in reasons if reason
                        ],
                    )

    def _table_of(self, rows: list[dict[str, Any]], published: Sequence[str]) -> pa.RecordBatch:
        table = self.as_columns(rows)
        table = table.append_column(_PROBLEM, from_texts([row[_PROBLEM] for row in rows]))
        if captions := [text for row in rows for text in row[CAPTION]]:
            offsets = offsets_from(np.array([len(row[CAPTION]) for row in rows], np.int64))
            table = table.append_column(CAPTION, variable_lists(offsets, from_texts(captions)))
        # A later file that has no captions, or no objects, still fits its data set.
        none = variable_lists(np.zeros(len(rows) + 1, np.int64), nulls(0, pa.null()))
        has_objects = any(row["objects"] for row in rows)
        for name in published:
            if name not in table.schema.names and (name == CAPTION or not has_objects):
                table = table.append_column(name, none)
        return table

    def _spool(self, unit: Unit, table: pa.RecordBatch) -> None:
        """Parks the rows where each task can read its own, without parsing the JSON again."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, table.schema) as writer:
            for first in range(0, len(table), _SPOOL_ROWS):
                writer.write_batch(table[first : first + _SPOOL_ROWS])
        storage.write_bytes(self._spool_path(unit), sink.getvalue(), durable=False)

    def _spool_path(self, unit: Unit) -> str:
        return storage.join(
            self.scratch, f"coco-{xxhash.xxh3_128_hexdigest(ascii(unit.files).encode())}"
        )


def _lists_in(file: storage.File) -> Literal["objects", "captions"] | None:
    """By both ends, since the lists come in any order and each may be long."""
    if not file.size:
        return None
    with reading(file.path, "a file"), storage.open_input(file.path) as stream:
        ends = stream.read(_END_BYTES)
        stream.seek(max(len(ends), file.size - _END_BYTES))
        ends += stream.read(_END_BYTES)
    if b'"images"' not in ends and b'"annotations"' not in ends:
        return None
    if b'"caption"' in ends and b'"image_id"' in ends and b'"bbox"' not in ends:
        return "captions"
    return "objects" if b'"categories"' in ends or b'"category_id"' in ends else None


def _parsed(file: storage.File) -> Any:
    return json.loads(storage.read_bytes(file.path), object_hook=_slim)


def _slim(fields: dict[str, Any]) -> dict[str, Any]:
    """Outlines are most of a file, and take a quarter of the memory when packed."""
    if fields.get("segmentation"):
        fields["segmentation"] = shapes.packed(fields["segmentation"])
    return fields


def _names_in(listed: Listed) -> Iterator[str]:
    """Of its images, in a fraction of the time that parsing takes."""
    with reading(listed.name, "COCO JSON", ValueError):
        for name in _FILE_NAME.findall(storage.read_bytes(listed.file.path)):
            yield storage.basename(json.loads(name).replace("\\", "/"))


def _not_stored(unit: Unit, document: dict[str, Any]) -> tuple[str, ...]:
    keys = Counter(
        key
        for one in document.get("annotations") or ()
        if not _is_caption(one)
        for key, value in one.items()
        if key not in _STORED_KEYS and value
    )
    told = some((f"{number:,} with {key}" for key, number in keys.most_common()), 12)
    return (f"Not stored, of the annotations in {unit.name}: {told}.",) if keys else ()


def _rows_of(document: Any) -> tuple[tuple[str, ...], list[dict[str, Any]], list[Any]]:
    """The class names, a row for each image, and the ids of images that are not listed."""
    try:
        stated = document.get("annotations") or ()
        has_objects = not stated or not all(map(_is_caption, stated))
        categories = document["categories"] if has_objects else ()
        by_id = sorted(categories, key=lambda category: int(category["id"]))
        skeleton, slots = coco_companions.keypoint_slots(by_id, stated)
        has_outlines = any(one.get("segmentation") for one in stated)
        names = {int(category["id"]): str(category["name"]) for category in by_id}
        if unnamed := [one["id"] for one in by_id if one["name"] in (None, "")]:
            raise ValueError(f"the category {unnamed[0]} has no name")
        rows: dict[str, dict[str, Any]] = {
            str(image["id"]): {
                base.IMAGE: str(image["file_name"]),
                base.FILENAME: str(image["file_name"]),
                base.SOURCE_ID: str(image["id"]),
                base.HEIGHT: float(image.get("height") or 0),
                base.WIDTH: float(image.get("width") or 0),
                "objects": [],
                "has_outlines": has_outlines,
                "skeleton": skeleton,
                CAPTION: [],
                _PROBLEM: "",
            }
            for image in document["images"]
        }
        annotations = [(str(one["image_id"]), one) for one in stated]
    except _WRONG_VALUE as error:
        raise ValueError(_explain(error)) from None
    if len(rows) < len(document["images"]):
        ids = Counter(str(image["id"]) for image in document["images"])
        raise ValueError(f"several images have the id {ids.most_common(1)[0][0]}")
    for owner, annotation in annotations:
        try:
            if owner in rows and _is_caption(annotation):
                rows[owner][CAPTION].append(_caption_of(annotation))
            elif owner in rows:
                rows[owner]["objects"].append(_object_of(annotation, names, slots))
        except _WRONG_VALUE as error:
            rows[owner][_PROBLEM] = f"annotation {annotation.get('id')}: {_explain(error)}"
    orphans = [owner for owner, _ in annotations if owner not in rows]
    return tuple(dict.fromkeys(names.values())), list(rows.values()), orphans


def _is_caption(annotation: dict[str, Any]) -> bool:
    return "caption" in annotation and "bbox" not in annotation


def _caption_of(annotation: dict[str, Any]) -> str:
    if not isinstance(caption := annotation["caption"], str):
        raise ValueError("its caption is not text")
    caption.encode()  # JSON can spell half a surrogate pair.
    return caption


def _object_of(
    annotation: dict[str, Any], names: dict[int, str], slots: dict[int, tuple[int, int]]
) -> dict[str, Any]:
    if len(annotation["bbox"]) != 4:
        raise ValueError("bbox is not x, y, width and height")
    left, top, width, height = map(float, annotation["bbox"])
    if (category := int(annotation["category_id"])) not in names:
        raise ValueError(f"category_id {category} is not among the categories")
    return dict(zip(base.SIDES, (left, top, left + width, top + height), strict=True)) | {
        base.TEXT: names[category],
        base.AREA: float(annotation.get("area") or width * height),
        _CROWD: int(annotation.get("iscrowd") or 0),
        _CATEGORY: category,
        "outline": annotation.get("segmentation"),
        "keypoints": (*slots[category], points)
        if (points := annotation.get("keypoints"))
        else None,
    }


def _explain(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"the key {error} is missing"
    return str(error) if isinstance(error, ValueError) else f"a value has the wrong type ({error})"


def _find_folder(unit: Unit, names: list[str]) -> str:
    """Where COCO and the annotation tools put the images, seen from the JSON file."""
    path = unit.files[0].path
    stem = storage.basename(path).rpartition(".")[0]
    subsets = dict.fromkeys([stem.rpartition("_")[2], stem, split_in(stem) or stem])
    inner = [*subsets, *(f"images/{name}" for name in subsets), "", "images", "data"]
    for folder in (storage.join(start, name) for start in ("", "..") for name in inner):
        if any(leads_to_file(storage.join(storage.parent(path), folder), name) for name in names):
            return folder
    return ""
