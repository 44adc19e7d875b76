"""Columns that hold places in an image, which resizing or rotating it would make wrong."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from shardwright.codecs.image.feature import Image
from shardwright.errors import UsageError, some
from shardwright.schemas.features import Feature, Tensor
from shardwright.schemas.features.base import Path
from shardwright.schemas.features.media import Asked
from shardwright.schemas.features.struct import features_in

_SHAPES = r"b?box(es)?|bnd ?box|keypoints?|landmarks?|polygons?"
_LISTED = re.compile(rf"\b({_SHAPES})\b")
_SPELLED = re.compile(r"(.* )?(bbox(es)?|boxes|bounding box|keypoints|landmarks|polygons?)")
_END = r"(min|max|[0-4]|c|cent(er|re))"
_ALONG = [
    re.compile(rf"(.* )?({_END} ?)?({axis}|{sides})( ?{_END})?")
    for axis, sides in (("x", "left|right|w|width"), ("y", "top|bottom|h|height"))
]


def refuse_left_behind(
    features: dict[str, Feature], asked: Asked, are_fractions: Callable[[list[Path]], bool]
) -> None:
    """A column that the schema names is stored as it is."""
    moved = {
        path: image
        for path, image in features_in(features, Image)
        if (image.resize or image.rotate)
        and (asked.options.resize or asked.options.rotate or asked.spec_at(path))
    }
    found = [path for path in _coordinates(features) if path[0] not in asked.specs] if moved else []
    keep_fractions = all(
        not image.rotate and image.resize_mode in ("stretch", "shorter") for image in moved.values()
    )
    if found and not (keep_fractions and are_fractions(found)):
        columns = dict.fromkeys(path[0] for path in found)
        raise UsageError(
            f"{some(map('/'.join, found))} may hold coordinates in {'/'.join(next(iter(moved)))}, "
            "and would not follow as it is resized or rotated; nothing was published.\n"
            "For boxes that fit, convert without resizing, or with --resize alone after making "
            "them fractions of the image's size, as --map can.\n"
            "To store the numbers as they are, name the columns in the schema: "
            f"`features: {{{', '.join(f'{name}: {{}}' for name in columns)}}}`."
        )


def _coordinates(features: dict[str, Feature]) -> Iterator[Path]:
    """By name: lists such as `bbox`, and numbers side by side such as xmin, ymin, xmax and ymax."""
    beside = defaultdict[Path, tuple[list[Path], list[Path]]](lambda: ([], []))
    for path, one in features_in(features, Tensor):
        name, is_number = _words(path[-1]), one.dtype.startswith(("int", "uint", "float"))
        if is_number and len(one.shape) and _LISTED.search(name) and one.shape[-1] != 1:
            if not re.search(r"\b(ids?|labels?|class(es)?|scores?|count|num|visib\w+)\b", name):
                yield path
        elif one.dtype == "string" and _SPELLED.fullmatch(name):
            yield path
        elif is_number:
            for along, own in zip(_ALONG, beside[path[:-1]], strict=True):
                own += [path] * bool(along.fullmatch(name))
    for across, down in beside.values():
        # Sizes alone are the image's own.
        places = [[p for p in own if not _is_size(p)] for own in (across, down)]
        if all(places) and min(len(across), len(down)) > 1:
            yield from (across + down) if len(places[0]) == 1 else places[0] + places[1]


def _is_size(path: Path) -> bool:
    return _words(path[-1]).rpartition(" ")[2] in ("w", "h", "width", "height")


def _words(name: str) -> str:
    return " ".join(re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
