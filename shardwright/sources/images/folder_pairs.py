"""Folders that hold the masks or boxes of another's images, and so are not classes."""

import itertools
import re
from collections.abc import Callable, Collection, Iterable

from shardwright.errors import SourceError
from shardwright.schemas.split_names import split_of

IMAGES = re.compile(r"(jpeg|png)?(images?|imgs?)|leftimg8bit|inputs?", re.IGNORECASE)
_TARGETS = re.compile(
    r"(?!(no|non|with|without)[ _-])(\w+[ _-])?"
    r"(masks|labels|annotations?|gt|gtfine|ground.?truths?|segmentation\w*|trimaps|targets)",
    re.IGNORECASE,
)
_MAYBE_TARGETS = re.compile(r"mask|label|target|segs?", re.IGNORECASE)
"""These also name real classes."""
_ENDING = re.compile(r"[_-](mask|label|gt|seg\w*)$", re.IGNORECASE)
SAMPLE = 200


def refuse_masks(folders: Collection[str], files: Callable[[], Iterable[str]], remedy: str) -> None:
    """`files` gives the names of all the files in those folders."""
    names = {name for folder in folders for name in folder.split("/")}
    images, targets = set(filter(IMAGES.fullmatch, names)), set(filter(_TARGETS.fullmatch, names))
    targets |= set(filter(_MAYBE_TARGETS.fullmatch, names)) if images else set()

    def parents(wanted: set[str]) -> set[str]:
        paths = (folder.split("/") for folder in folders)
        return {"/".join(p[:i]) for p in paths for i, name in enumerate(p) if name in wanted}

    if targets and parents(images) & parents(targets):
        partner: str | None = min(images)
    elif targets:
        partner = _partner(targets, files)
    else:
        # Such as depth/ beside images/.
        paths = [folder.split("/") for folder in folders] if images else []
        beside = parents(images)
        targets = {p[i] for p in paths for i in range(len(p)) if "/".join(p[:i]) in beside}
        targets = {name for name in targets - images if not split_of(name)}
        partner = _partner(targets, files) if targets else None
    if partner is not None:
        raise SourceError(
            f"{min(targets)}/ seems to hold the masks or labels of {partner or '.'}/, so these are "
            f"not two classes; nothing was published.\n{remedy} "
            "If they are classes after all, give the source as label=FOLDER."
        )


def is_box_file(name: str) -> bool:
    return name.lower().endswith(".txt") and "labels" in name.lower().split("/")[:-1]


def refuse_boxes(box_files: Collection[str], images: Iterable[str]) -> None:
    stems = {_stem(name): name for name in box_files}
    for image in images if stems else ():
        if boxes := stems.get(_stem(image)):
            raise SourceError(
                f"{boxes} seems to hold the boxes of {image}, in YOLO's format, which is not "
                "supported yet; nothing was published.\nExport the boxes as COCO or Pascal VOC. "
                "For the images without them, give only the images' folder."
            )


def _partner(targets: set[str], files: Callable[[], Iterable[str]]) -> str | None:
    """A folder elsewhere, if most of the targets are named after files there."""

    def is_target(name: str) -> bool:
        return not targets.isdisjoint(name.split("/")[:-1])

    stems = set(map(_stem, itertools.islice(filter(is_target, files()), SAMPLE)))
    found = {_stem(name): name for name in files() if _stem(name) in stems and not is_target(name)}
    return min(found.values()).rpartition("/")[0] if 2 * len(found) > len(stems) else None


def _stem(name: str) -> str:
    return _ENDING.sub("", name.rpartition("/")[2].rpartition(".")[0])
