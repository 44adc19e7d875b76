"""COCO keeps the keypoints and the captions of an instances file's images in files of their own."""

import re
from collections.abc import Iterable
from typing import Any

from shardwright.errors import count
from shardwright.sources.base import Listed

_KINDS = ("instances", "person_keypoints", "captions")
_NAME = re.compile(rf"(.*/|)({'|'.join(_KINDS)})([^/]*)")


def grouped(files: list[Listed]) -> dict[str, list[Listed]]:
    """By the name of the file that they add to."""
    groups: dict[tuple[str, str], dict[str, Listed]] = {}
    for one in files:
        if found := _NAME.fullmatch(one.name):
            groups.setdefault((found[1], found[3]), {})[found[2]] = one
    companions = {}
    for group in groups.values():
        first, *others = (kind for kind in _KINDS if kind in group)
        companions[group[first].name] = [group[kind] for kind in others]
    return companions


def join(document: Any, companion: Any, name: str) -> list[str]:
    """Adds its captions and keypoints to the document. Gives a remark on any that fit nothing.

    Ids alone could agree by chance, so an image goes by its file, and an object by its box too.
    """
    ids = {image["file_name"]: image["id"] for image in document["images"]}
    owners = {str(image["id"]): ids.get(image["file_name"]) for image in companion["images"]}
    annotations = document["annotations"] = document.get("annotations") or []
    objects = {_identity(one, one["image_id"]): one for one in annotations if "bbox" in one}
    left = 0
    for one in companion.get("annotations") or ():
        owner = owners.get(str(one["image_id"]))
        if owner is not None and "bbox" not in one:
            annotations.append(one | {"image_id": owner})
        elif owner is not None and (same := objects.get(_identity(one, owner))):
            same["keypoints"] = one.get("keypoints")
        else:
            left += 1
    skeletons = {one["name"]: one.get("keypoints") for one in companion.get("categories") or ()}
    for category in document.get("categories") or ():
        category["keypoints"] = skeletons.get(category["name"]) or category.get("keypoints")
    remark = f"Not stored: {count(left, 'annotation')} in {name}, of other images or objects."
    return [remark] if left else []


def _identity(annotation: dict[str, Any], image: Any) -> tuple[Any, ...]:
    return str(image), annotation.get("id"), *annotation["bbox"]


def keypoint_slots(
    categories: list[Any], annotations: Iterable[Any]
) -> tuple[tuple[str, ...], dict[int, tuple[int, int]]]:
    """The names of the keypoints that every object gets, and each category's first and number.

    The Object Detection API wants as many for each object, so skeletons follow each other.
    """
    lengths = {
        str(one.get("category_id")): len(one["keypoints"]) // 3
        for one in annotations
        if one.get("keypoints")
    }
    firsts, slots, names = dict[tuple[str, ...], int](), {}, list[str]()
    for category in categories if lengths else ():
        stated = category.get("keypoints") or range(lengths.get(str(category["id"]), 0))
        if (own := tuple(map(str, stated))) not in firsts:
            firsts[own] = len(names)
            names += own
        slots[int(category["id"])] = firsts[own], len(own)
    return tuple(names), slots
