"""A line of a YOLO label file: a class's number, then a box, an outline, or a box and keypoints."""

import contextlib
import re
from collections.abc import Iterable
from typing import Any

from shardwright.codecs.signatures import read_head
from shardwright.errors import SourceError
from shardwright.sources.base import Listed, reading
from shardwright.sources.detection import base, shapes
from shardwright.sources.detection.yolo_names import Config, text_of

# Wider than what is read, so that boxes in another spelling are refused, not kept as captions.
_LIKE_A_LINE = re.compile(rb"^\W*\d+(\.0*)?([ \t,;]+-?[\d.][\d.eE+-]*){4,}[ \t,;]*$", re.MULTILINE)
_FRACTION = re.compile(rb"(?<!\d)0?[.,]\d")
_BOX, _ORIENTED = 4, 8
_FARTHEST = 2
"""A fraction may overshoot a little, but not as a number of pixels does."""
_AS_OUTLINES = f"declare `{shapes.MASK}: {{}}` with --schema"


def holds_objects(listed: Listed, in_any_unit: bool = False) -> bool:
    with reading(listed.name, "text"):
        head = read_head(listed.file.path, 4096) if listed.file.size else b""
    line = _LIKE_A_LINE.search(head.replace(b"\0", b"").replace(b"\r", b"\n"))
    return bool(line and (in_any_unit or _FRACTION.search(line[0])))


def are_outlines(sample: Iterable[Listed], has_yaml: bool) -> bool:
    """Raises SourceError if the lines may be something else. A YAML would state any keypoints."""
    longer: list[tuple[str, list[float]]] = []
    for listed in sample:
        with contextlib.suppress(ValueError):  # The conversion names it.
            lines = [
                list(map(float, line.split()[1:])) for line in text_of(listed.file).splitlines()
            ]
            longer += [(listed.name, values) for values in lines if len(values) > _BOX + 1]
    if len({len(values) for _, values in longer}) != 1:
        return bool(longer)
    name, values = longer[0]
    if len(values) == _ORIENTED:
        other = "an oriented box (OBB), whose angle the Object Detection API has no feature for"
        remedy = "To store each as a mask with the upright box around it, " + _AS_OUTLINES
    elif len(values) % 2 or (not has_yaml and all(_may_be_box(*one[:_BOX]) for _, one in longer)):
        other = "a box with keypoints (pose)"
        remedy = f"For keypoints, state kpt_shape in data.yaml. For polygons, {_AS_OUTLINES}"
    else:
        return True
    raise SourceError(
        f"{name} has {len(values)} numbers after a class, as have the other files. That may be a "
        f"polygon, or {other}; nothing was published.\n{remedy}.",
        {"file": name},
    )


def _may_be_box(x: float, y: float, width: float, height: float) -> bool:
    return max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) < 0.51


def objects_in(text: str, config: Config | None, has_outlines: bool) -> list[dict[str, Any]]:
    objects = []
    for number, line in enumerate(text.splitlines(), 1):
        try:
            objects += [_object_of(line.split(), config, has_outlines)] if line.strip() else []
        except ValueError as error:
            raise ValueError(f"line {number} {error}") from None
    return objects


def _object_of(words: list[str], config: Config | None, has_outlines: bool) -> dict[str, Any]:
    try:
        number, *values = map(float, words)
    except ValueError:
        raise ValueError(f"is not numbers between spaces: {' '.join(words)[:60]!r}") from None
    if not number.is_integer() or number < 0:
        raise ValueError(f"starts with {words[0]}, not a class's number")
    if config and number not in config.names:
        raise ValueError(f"has the class {words[0]}, but {len(config.names)} are named, from 0")
    found: dict[str, Any] = {base.TEXT: config.names[int(number)] if config else str(int(number))}
    if config and config.keypoints:
        if len(values) != (wanted := _BOX + len(config.keypoints) * config.keypoint_values):
            raise ValueError(f"has {len(values)} numbers after its class; kpt_shape says {wanted}")
        values, points = values[:_BOX], values[_BOX:]
        found["keypoints"] = 0, len(config.keypoints), _visible(points, config.keypoint_values)
    if len(values) == _BOX:
        x, y, width, height = values
        sides = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    elif len(values) < _BOX or len(values) % 2:
        raise ValueError(
            f"has {len(values)} numbers after its class, where a box has 4"
            + "; a confidence or a track's id is not read" * (len(values) == _BOX + 1)
            + "; keypoints need kpt_shape in data.yaml" * (len(values) > _BOX + 1)
        )
    elif has_outlines:
        found["outline"] = shapes.packed([values])
        sides = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    else:
        raise ValueError(f"is a polygon in a set of boxes; to store masks, {_AS_OUTLINES}")
    if wrong := [value for value in values if not abs(value) < _FARTHEST]:
        raise ValueError(f"holds {wrong[0]:g}, not a fraction of the image's size")
    return found | dict(zip(base.SIDES, sides, strict=True))


def _visible(points: list[float], values: int) -> list[float]:
    """With a visibility for each. Without one, a point at 0, 0 or below is not labelled."""
    pairs = list(zip(points[::values], points[1::values], strict=True))
    if wrong := [value for pair in pairs for value in pair if not abs(value) < _FARTHEST]:
        raise ValueError(f"holds {wrong[0]:g}, not a fraction of the image's size")
    if values == 3:
        return points
    return [v for x, y in pairs for v in ((x, y, 2) if min(x, y) >= 0 < x + y else (0, 0, 0))]
