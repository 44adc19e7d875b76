"""COCO's JSON: one file describes many images."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import pyarrow as pa
import xxhash

from shardwright import storage
from shardwright.codecs.signatures import has_image_suffix
from shardwright.errors import SourceError, count, some
from shardwright.schemas.arrays import from_texts
from shardwright.schemas.checks import Problem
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
from shardwright.sources.detection import base
from shardwright.sources.detection.base import OBJECT, Detection
from shardwright.sources.named_files import files_near, leads_to_file

_CROWD, _CATEGORY = OBJECT + "is_crowd", OBJECT + "class/category_id"
_PROBLEM = "\0problem"
_END_BYTES = 256 << 10
_SPOOL_ROWS = 1024
_STORED_KEYS = ("id", "image_id", "bbox", "category_id", "area", "iscrowd")
_FILE_NAME = re.compile(rb'"file_name"\s*:\s*("(?:[^"\\]|\\.)*")')
_WRONG_VALUE = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


class Coco(Detection):
    name: ClassVar[str] = "coco"
    suffixes: ClassVar[tuple[str, ...]] = (".json",)
    extras: ClassVar[dict[str, str]] = {_CROWD: "int64", base.AREA: "float32", _CATEGORY: "int64"}

    @classmethod
    def claims(cls, sample: Sequence[Listed]) -> int:
        return len(sample) * any(map(_is_coco, files_near(sample, cls.suffixes)))

    def select(self, files: Iterable[Listed], ignored: Counter[str]) -> Iterator[Unit]:
        found, images = [], Counter[str]()
        for listed in files:
            if self.has_suffix(listed.name) and (listed.given or _is_coco(listed.file)):
                found.append(listed)
            elif has_image_suffix(listed.name):
                images[storage.basename(listed.name)] += 1
            else:
                ignored[suffix_of(listed.name)] += 1
        # COCO's own keypoint files list the images of its instance files a second time.
        instances = [one for one in found if storage.basename(one.name).startswith("instances")]
        chosen = [one for one in found if one.given or one in instances or not instances]
        ignored.update(f"of other annotations ({one.name})" for one in found if one not in chosen)
        for one in chosen if images else ():
            images.subtract(_names_in(one))
        ignored.update(
            f"{suffix_of(name)} that no annotation file lists" for name in images.elements()
        )
        splits = [hint.folder or hint.word for hint in map(hint_of, (one.name for one in chosen))]
        splits = [one.split or split for one, split in zip(chosen, splits, strict=True)]
        is_divided = any(splits) and not (len(chosen) == 1 and chosen[0].given)
        for listed, split in zip(chosen, splits, strict=True):
            if is_divided and not split:
                raise SourceError(
                    f"{listed.name} names no split, as the other annotation files do.\n"
                    "Put train, val or test in its name, or name the files to convert."
                )
            yield Unit(listed.name, (listed.file,), split=split if split and is_divided else "")

    def describe(self, unit: Unit) -> Description:
        with reading(unit.name, "COCO JSON", ValueError, RecursionError):
            document = json.loads(storage.read_bytes(unit.files[0].path), object_hook=_slim)
            names, rows, orphans = _rows_of(document)
            folder = _find_folder(unit, [row[base.IMAGE] for row in rows[:20]])
        if orphans:
            raise SourceError(
                f"{unit.name} has {count(len(orphans), 'annotation')} of images that it does not "
                f"list (image_id {some(dict.fromkeys(orphans))}); nothing was published.\n"
                "Add the images to `images`, or remove those annotations.",
                {"file": unit.name},
            )
        nbytes, remarks = self._spool(unit, rows), _not_stored(unit, document)
        features = self.features_with(names)
        return Description(features, len(rows), nbytes, note=folder, remarks=remarks)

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

    def _spool(self, unit: Unit, rows: list[dict[str, Any]]) -> int:
        """Parks the rows where each task can read its own, without parsing the JSON again."""
        with reading(unit.name, "COCO JSON", OverflowError):
            table = self.as_columns(rows)
        table = table.append_column(_PROBLEM, from_texts([row[_PROBLEM] for row in rows]))
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, table.schema) as writer:
            for first in range(0, len(rows), _SPOOL_ROWS):
                writer.write_batch(table[first : first + _SPOOL_ROWS])
        storage.write_bytes(self._spool_path(unit), sink.getvalue(), durable=False)
        return table.nbytes

    def _spool_path(self, unit: Unit) -> str:
        return storage.join(
            self.scratch, f"coco-{xxhash.xxh3_128_hexdigest(ascii(unit.files).encode())}"
        )


def _is_coco(file: storage.File) -> bool:
    """By both ends, since the lists come in any order and each may be long."""
    if not file.size:
        return False
    with reading(file.path, "a file"), storage.open_input(file.path) as stream:
        ends = stream.read(_END_BYTES)
        stream.seek(max(len(ends), file.size - _END_BYTES))
        ends += stream.read(_END_BYTES)
    has_lists = b'"images"' in ends or b'"annotations"' in ends
    return has_lists and (b'"categories"' in ends or b'"category_id"' in ends)


def _slim(fields: dict[str, Any]) -> dict[str, Any]:
    """Outlines are most of a file, and are not stored."""
    if "segmentation" in fields:
        fields["segmentation"] = bool(fields["segmentation"])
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
        for key, value in one.items()
        if key not in _STORED_KEYS and value
    )
    told = some((f"{number:,} with {key}" for key, number in keys.most_common()), 12)
    return (f"Not stored, of the annotations in {unit.name}: {told}.",) if keys else ()


def _rows_of(document: Any) -> tuple[tuple[str, ...], list[dict[str, Any]], list[Any]]:
    """The class names, a row for each image, and the ids of images that are not listed."""
    try:
        by_id = sorted(document["categories"], key=lambda category: int(category["id"]))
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
                _PROBLEM: "",
            }
            for image in document["images"]
        }
        annotations = [(str(one["image_id"]), one) for one in document.get("annotations") or ()]
    except _WRONG_VALUE as error:
        raise ValueError(_explain(error)) from None
    if len(rows) < len(document["images"]):
        ids = Counter(str(image["id"]) for image in document["images"])
        raise ValueError(f"several images have the id {ids.most_common(1)[0][0]}")
    for owner, annotation in annotations:
        try:
            if owner in rows:
                rows[owner]["objects"].append(_object_of(annotation, names))
        except _WRONG_VALUE as error:
            rows[owner][_PROBLEM] = f"annotation {annotation.get('id')}: {_explain(error)}"
    orphans = [owner for owner, _ in annotations if owner not in rows]
    return tuple(dict.fromkeys(names.values())), list(rows.values()), orphans


def _object_of(annotation: dict[str, Any], names: dict[int, str]) -> dict[str, Any]:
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
