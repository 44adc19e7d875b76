"""YOLO: a text file for each image, with a line for each object in fractions of its size."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

from shardwright import storage
from shardwright.codecs.signatures import has_image_suffix
from shardwright.errors import SourceError, UsageError
from shardwright.schemas.checks import Problem
from shardwright.schemas.features import Feature
from shardwright.schemas.split_names import split_of
from shardwright.sources.base import (
    Batch,
    Description,
    Listed,
    Origin,
    Piece,
    Repair,
    Unit,
    suffix_of,
)
from shardwright.sources.detection import base, shapes, yolo_layout, yolo_lines, yolo_names
from shardwright.sources.detection.base import Detection
from shardwright.sources.detection.yolo_layout import IMAGES, LABELS, is_in, key_of
from shardwright.sources.named_files import leads_to_file
from shardwright.storage import File
from shardwright.storage.threads import map_ahead

_SAMPLE_FILES = 50
_STORE_THREADS = 8
_USUAL_IMAGES = (".jpg", ".png", ".jpeg", ".JPG", ".PNG", ".JPEG", ".bmp", ".webp", ".tif", ".tiff")


class Yolo(Detection):
    """A unit's files are an image, its label file and the file of class names, if it has those."""

    name: ClassVar[str] = "yolo"
    suffixes: ClassVar[tuple[str, ...]] = (".txt",)
    one_row_a_unit: ClassVar[bool] = True
    in_fractions: ClassVar[bool] = True
    extras: ClassVar[dict[str, str]] = {}

    @classmethod
    def claims(cls, sample: Sequence[Listed]) -> int:
        if any(one.given and yolo_names.is_yaml(one.name) for one in sample[:1]):
            return len(sample) * yolo_names.is_config(sample[0].file)
        texts = [one for one in sample if cls.has_suffix(one.name) and one.file.size]
        return len(sample) * any(map(_is_label, (one for one in texts[:20] if not one.given)))

    def select(self, files: Iterable[Listed], ignored: Counter[str]) -> Iterator[Unit]:
        images, texts, configs = list[Listed](), list[Listed](), list[File]()
        is_given = False
        for listed in files:
            if has_image_suffix(listed.name):
                images.append(listed)
            elif yolo_names.is_config(listed.file):
                configs.append(listed.file)
                is_given |= listed.given
            elif self.has_suffix(listed.name):
                texts.append(listed)
            else:
                ignored[suffix_of(listed.name)] += 1
        if not images and not self.features:
            raise SourceError(
                "the source holds no image; nothing was published.\nGive the folder that holds "
                "both the images and the labels of a YOLO set, or a data.yaml that names them."
            )
        labels, others = _paired(images, texts)
        if is_given and not labels and not self.features:
            raise SourceError(
                "no image has a label file, in `labels` for `images` or beside it; nothing was "
                "published.\nGive the folder that holds both the images and the labels."
            )
        splits = yolo_layout.splits_of(images, configs, others, ignored)
        labelled = {storage.parent(path) for path in labels}
        kept = []
        for one in images:
            folder = storage.parent(one.file.path)
            if folder in labelled or is_in(IMAGES, one.name) or split_of(storage.basename(folder)):
                kept.append(one)
            else:
                ignored[f"{suffix_of(one.name)} in folders without labels"] += 1
        default = base.UNLISTED if any(splits.values()) else ""
        if labels or not self.features:
            kept = _in_labelled_splits(kept, labels, splits, ignored)
        owners = Counter(one.name for one in labels.values())
        config_for = functools.cache(lambda *folders: yolo_layout.config_for(folders, configs))
        has_outlines = functools.cache(functools.partial(self._has_outlines, labels.values()))
        for one in kept:
            label = labels.get(one.file.path)
            own = (one.file, label.file) if label else (one.file,)
            config = config_for(*(storage.parent(file.path) for file in own))
            has_yaml = bool(config and yolo_names.is_yaml(config.path))
            is_pose = bool(config and yolo_names.read_config(config).keypoints)
            note = {"label": label and label.name, "config": bool(config)}
            note["outlines"] = not is_pose and has_outlines(has_yaml)
            if label and owners[label.name] > 1:
                note["problem"] = f"shares {label.name} with another image; rename one"
            split = splits[one.file.path] or default
            yield Unit(one.name, (*own, config) if config else own, note, split)
        # A label file without its image is a bad record, and must not add a split or a feature.
        for listed in others:
            if kept and yolo_lines.holds_objects(listed, is_in(LABELS, listed.name)):
                lost = {"label": None, "problem": "has no image of its name; restore or remove it"}
                own = (listed.file, config) if config else (listed.file,)
                yield Unit(listed.name, own, note | lost, split)
            else:
                ignored[suffix_of(listed.name)] += 1

    def _has_outlines(self, labels: Iterable[Listed], has_yaml: bool) -> bool:
        """By files from all over the set, and the largest, since an outline is a long line."""
        declared = map(self.declared.column_of, self.declared.features)
        if shapes.MASK in (*self.features, *declared, *self.declared.later_specs):
            return True
        filled = sorted((one for one in labels if one.file.size), key=lambda one: -one.file.size)
        rest = filled[_SAMPLE_FILES:]
        return yolo_lines.are_outlines(
            filled[:_SAMPLE_FILES] + rest[:: len(rest) // _SAMPLE_FILES + 1], has_yaml
        )

    def describe(self, unit: Unit) -> Description:
        config = unit.files[-1] if unit.note["config"] else None
        remarks = [
            f"The class names are those of {config.path}."
            if config
            else "No data.yaml, classes.txt or obj.names was found, so classes are named by number."
        ]
        remarks += [base.UNLISTED_REMARK] * (unit.split == base.UNLISTED)
        features = _features(config, unit.note["outlines"])
        return Description(features, 1, unit.files[0].size, remarks=tuple(remarks))

    def settle(self, features: dict[str, Feature]) -> dict[str, Feature]:
        if any(getattr(feature, "folder", None) for feature in features.values()):
            raise UsageError(
                "--image-folder would do nothing, since YOLO's images are found in the source.\n"
                "Give the folders of the images and of the labels as sources."
            )
        return super().settle(features)

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        yield self.parsed_once(pieces, None, lambda: self._parse(pieces))

    def _parse(self, pieces: Sequence[Piece]) -> Batch:
        units = [piece.unit for piece in pieces]
        is_remote = storage.is_remote(units[0].files[0].path)
        rows = list(map_ahead(_row_of, units, _STORE_THREADS) if is_remote else map(_row_of, units))
        return Batch(
            self.as_columns(rows),
            [Origin(unit.name, 0, 1) for unit in units],
            problems=[
                Problem(i, base.BOX, r["problem"]) for i, r in enumerate(rows) if r["problem"]
            ],
            repairs=[
                Repair(row, base.BOX, "image without a label file kept as background")
                for row, unit in enumerate(units)
                if not unit.note["label"] and not rows[row]["problem"]
            ],
        )


def _is_label(listed: Listed) -> bool:
    """Outside a folder of labels, any table of numbers looks like one, so it needs its image."""
    if is_in(LABELS, listed.name):
        return yolo_lines.holds_objects(listed, in_any_unit=True)
    folder, stem = storage.parent(listed.file.path), storage.basename(listed.name)[: -len(".txt")]
    return yolo_lines.holds_objects(listed) and any(
        leads_to_file(folder, stem + suffix) for suffix in _USUAL_IMAGES
    )


def _in_labelled_splits(
    images: list[Listed], labels: dict[str, Listed], splits: dict[str, str], ignored: Counter[str]
) -> list[Listed]:
    """A whole split is not background. A test split's labels are often withheld."""
    labelled, kept = {splits[path] for path in labels}, []
    for one in images:
        if (split := splits[one.file.path]) in labelled:
            kept.append(one)
        elif labelled and (not split or split.startswith("test")):
            where = f"the split {split or base.UNLISTED}"
            ignored[f"{suffix_of(one.name)} in {where}, which has no labels"] += 1
        else:
            raise SourceError(
                f"no image in the {f'split {split}' if split else 'source'} has a label file, such "
                f"as one for {one.name}; nothing was published.\nRestore the labels, or leave "
                "those images out of the source. If they do show no objects, give one of them an "
                "empty label file."
            )
    return kept


def _paired(images: list[Listed], texts: list[Listed]) -> tuple[dict[str, Listed], list[Listed]]:
    """The label file by each image's path, and the other texts."""
    by_key = defaultdict[str, list[Listed]](list)
    for one in texts:
        by_key[key_of(one.name)].append(one)
    labels = {}
    for one in images:
        if found := by_key.get(key_of(one.name)):
            # Beside a folder of labels, a text next to the image is something else.
            labels[one.file.path] = max(found, key=lambda text: is_in(LABELS, text.name))
    taken = {one.name for one in labels.values()}
    return labels, [one for one in texts if one.name not in taken]


@functools.lru_cache(maxsize=16)
def _features(file: File | None, has_outlines: bool) -> dict[str, Feature | str]:
    config = yolo_names.read_config(file) if file else None
    features = Yolo.features_with(tuple(config.names.values()) if config else None)
    return features | shapes.shape_features(has_outlines, bool(config and config.keypoints))


def _row_of(unit: Unit) -> dict[str, Any]:
    note, name = unit.note, yolo_layout.short_name(unit.name)
    config = yolo_names.read_config(unit.files[-1]) if note["config"] else None
    row = {
        base.IMAGE: unit.files[0].path,
        base.FILENAME: name,
        base.SOURCE_ID: name.rpartition(".")[0],
        base.HEIGHT: 0,
        base.WIDTH: 0,
        "objects": [],
        "has_outlines": note["outlines"],
        "skeleton": config.keypoints if config else (),
        "problem": note.get("problem"),
    }
    if note["label"] and not row["problem"]:
        try:
            text = yolo_names.text_of(unit.files[1])
            row["objects"] = yolo_lines.objects_in(text, config, note["outlines"])
        except ValueError as error:
            row["problem"] = f"{note['label']}: {error}"
    return row
