"""Pascal VOC: one XML file describes one image."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar
from xml.etree.ElementTree import XML

from shardwright import storage
from shardwright.codecs.image.feature import Mask
from shardwright.codecs.signatures import has_image_suffix, read_head
from shardwright.errors import SourceError, some
from shardwright.schemas.arrays import Array
from shardwright.schemas.checks import Problem
from shardwright.schemas.features import Feature
from shardwright.schemas.features.media import column_of_paths
from shardwright.schemas.split_names import hint_of, split_of
from shardwright.sources.base import (
    Batch,
    Description,
    Listed,
    Origin,
    Piece,
    Repair,
    Unit,
    reading,
    suffix_of,
)
from shardwright.sources.batches import column_of
from shardwright.sources.detection import base, voc_layout
from shardwright.sources.detection.base import OBJECT, Detection
from shardwright.sources.detection.shapes import CLASS_MASK, OBJECT_MASK
from shardwright.sources.detection.voc_layout import image_key, stem_of
from shardwright.sources.units import Units
from shardwright.storage import File

_DIFFICULT, _TRUNCATED, _VIEW = (OBJECT + name for name in ("difficult", "truncated", "view"))
_STORED_TAGS = ("name", "bndbox", "pose", "truncated", "difficult")
_CORNERS = {side: storage.basename(side) for side in base.SIDES}
_MOST_BYTES = 16 << 20
_MASK_FOLDER = re.compile(r"(?:^|/)Segmentation(Class|Object)([^/]*)/")
_MASKS = {"Class": CLASS_MASK, "Object": OBJECT_MASK}


class Voc(Detection):
    """A unit's note tells, for each kind of mask in the set, which of its files that is, or 0."""

    name: ClassVar[str] = "voc"
    suffixes: ClassVar[tuple[str, ...]] = (".xml",)
    one_row_a_unit: ClassVar[bool] = True
    extras: ClassVar[dict[str, str]] = {_DIFFICULT: "int64", _TRUNCATED: "int64", _VIEW: "string"}

    @classmethod
    def claims(cls, sample: Sequence[Listed]) -> int:
        files = [one for one in sample if cls.has_suffix(one.name) and one.file.size][:20]
        with reading("an XML file", "Pascal VOC"):
            heads = [read_head(one.file.path, 4096) for one in files]
        return len(sample) * any(re.search(rb"<annotation[\s>]", head) for head in heads)

    def select(self, files: Iterable[Listed], ignored: Counter[str]) -> Iterator[Unit]:
        annotations, lists, rasters, texts = [], [], [], []
        for listed in files:
            if self.has_suffix(listed.name):
                annotations.append(listed)
            elif voc_layout.split_listed_by(listed.name):
                lists.append(listed)
            elif has_image_suffix(listed.name):
                rasters.append(listed)
            else:
                ignored[suffix_of(listed.name)] += 1
                if suffix_of(listed.name) == ".txt" and split_of(stem_of(listed.name)):
                    texts.append(listed.name)
        owed = Counter(stem_of(one.name) for one in annotations)
        keys = {image_key(one.name) for one in annotations}
        masks: dict[str, dict[tuple[str, str], File]] = {}
        for file, name, *_ in rasters:
            if folder := _MASK_FOLDER.search(name):
                kind, key = _MASKS[folder[1]], image_key(name)
                if folder[2] or key not in keys or key in masks.get(kind, ()):
                    ignored["segmentation masks without XML, or in other folders"] += 1
                else:
                    masks.setdefault(kind, {})[key] = file
            elif owed[stem_of(name)]:
                owed[stem_of(name)] -= 1
            else:
                ignored[f"{suffix_of(name)} without XML"] += 1
        # VOC's own lists for segmentation divide the same images in another way.
        main = [one for one in lists if "ImageSets/Main/" in one.name]
        ignored.update(".txt" for one in lists if main and one not in main)
        named = voc_layout.read_split_lists(main or lists)
        entries = list(voc_layout.entries_for([one.name for one in annotations], named))
        if absent := len(named.keys() - set(entries)):
            ignored["named in ImageSets but without XML"] += absent
        splits = [
            one.split or (named[entry] if entry else hint_of(one.name).folder)
            for one, entry in zip(annotations, entries, strict=True)
        ]
        if not any(splits) and not self.features and len(texts) > 1:
            raise SourceError(
                f"{some(texts)} may divide the images into splits; nothing was published.\n"
                "For those splits, list each image's name in ImageSets/Main/train.txt and the "
                "like. To take all the images as one set, give the source as train=FOLDER."
            )
        default = base.UNLISTED if any(splits) else ""
        for listed, split in zip(annotations, splits, strict=True):
            own, note = [listed.file], dict.fromkeys(sorted(masks), 0)
            for kind in note:
                mask = masks[kind].get(image_key(listed.name))
                note[kind] = len(own) if mask else 0
                own += [mask] if mask else []
            yield Unit(listed.name, tuple(own), note or None, split or default)

    def describe(self, unit: Unit) -> Description:
        return Description(
            _features(*((kind, bool(place)) for kind, place in (unit.note or {}).items())),
            1,
            unit.files[0].size // 4,
            remarks=(base.UNLISTED_REMARK,) if unit.split == base.UNLISTED else (),
        )

    def weigh(self, units: Units) -> Array:
        return units.sizes // 4

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        images = (one for name, one in self.features.items() if column_of(name, one) == base.IMAGE)
        folder = getattr(next(images, None), "folder", None)
        batch = self.parsed_once(pieces, folder, lambda: self._parse(pieces, folder))
        for kind in (kind for kind in _MASKS.values() if kind in columns):
            places = [(piece.unit, (piece.unit.note or {}).get(kind)) for piece in pieces]
            paths = [unit.files[at].path if at else "" for unit, at in places]
            batch.columns = batch.columns.append_column(kind, column_of_paths(paths))
        yield batch

    def _parse(self, pieces: Sequence[Piece], folder: str | None) -> Batch:
        units, rows, problems, repairs = [piece.unit for piece in pieces], [], [], []
        for row, unit in enumerate(units):
            try:
                rows.append(_row_of(unit, folder))
                repairs += [
                    Repair(row, base.BOX, f"<{tag}> not stored") for tag in rows[-1]["rest"]
                ]
            except ValueError as error:
                problems.append(Problem(row, base.BOX, f"{error}; correct the file"))
                rows.append(_UNREAD)
        origins = [Origin(unit.name, 0, 1) for unit in units]
        return Batch(self.as_columns(rows), origins, problems=problems, repairs=repairs)


@functools.cache
def _features(*masks: tuple[str, bool]) -> dict[str, Feature | str]:
    return Voc.features_with(None) | {
        kind: Mask.model_construct(nullable=() if is_there else (0,)) for kind, is_there in masks
    }


_UNREAD = dict.fromkeys((base.IMAGE, base.FILENAME, base.SOURCE_ID), "") | {
    base.HEIGHT: 0,
    base.WIDTH: 0,
    "objects": [],
}


def _row_of(unit: Unit, folder: str | None) -> dict[str, Any]:
    """Raises ValueError for a file that is not as VOC has it."""
    from defusedxml import DefusedXmlException, ElementTree

    file = unit.files[0]
    if file.size > _MOST_BYTES:
        raise ValueError(f"is larger than {_MOST_BYTES >> 20} MB, the limit for an XML file")
    try:
        with reading(unit.name, "Pascal VOC"):
            data = storage.read_bytes(file.path)
        # The guarded parser is several times slower. In UTF-16, a declaration has zeros in it.
        may_declare = b"<!" in data or b"\0" in data
        root = ElementTree.fromstring(data) if may_declare else XML(data)
    except DefusedXmlException:
        raise ValueError("declares XML entities, which are not expanded") from None
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"is not valid XML ({error})") from None
    if root.tag != "annotation":
        raise ValueError(f"starts with <{root.tag}>, not <annotation>")
    filename = _text(root, "filename", "").replace("\\", "/")
    raster, inner = voc_layout.find_image(file.path, filename, folder)
    return {
        base.IMAGE: raster,
        base.FILENAME: storage.join(inner, storage.basename(raster)),
        base.SOURCE_ID: storage.join(inner, stem_of(unit.name)),
        base.HEIGHT: _number(root, "size/height", "0"),
        base.WIDTH: _number(root, "size/width", "0"),
        "objects": [_object_of(element) for element in root.findall("object")],
        "rest": [
            one.tag[:40]
            for element in root.findall("object")
            for one in element
            if one.tag not in _STORED_TAGS and (len(one) or (one.text or "").strip().strip("0."))
        ],
    }


def _object_of(element: Any) -> dict[str, Any]:
    box = _quick_box(element) or {
        side: _number(element, f"bndbox/{tag}") for side, tag in _CORNERS.items()
    }
    flags = {
        flag: int(_text(element, tag, "0").lower() in ("1", "true", "yes"))
        for flag, tag in ((_DIFFICULT, "difficult"), (_TRUNCATED, "truncated"))
    }
    texts = {base.TEXT: _text(element, "name"), _VIEW: _text(element, "pose", "Unspecified")}
    return box | flags | texts


def _quick_box(element: Any) -> dict[str, float] | None:
    """ElementTree finds a tag in C, but follows a path in Python."""
    try:
        text_of = element.find("bndbox").findtext
        return {side: float(text_of(tag)) for side, tag in _CORNERS.items()}
    except (AttributeError, TypeError, ValueError):
        return None


def _text(element: Any, path: str, default: str | None = None) -> str:
    text = (element.findtext(path) or "").strip() or default
    if text is None:
        raise ValueError(f"an <{element.tag}> has no <{path}>")
    return text


def _number(element: Any, path: str, default: str | None = None) -> float:
    text = _text(element, path, default)
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"<{path}> is {text[:40]!r}, not a number") from None
