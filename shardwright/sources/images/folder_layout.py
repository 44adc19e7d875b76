"""Which folders are splits, and which are classes."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from shardwright.errors import SourceError, some
from shardwright.schemas.split_names import split_in, split_of, without_split
from shardwright.sources.images.folder_pairs import IMAGES
from shardwright.sources.layout_series import fold_of, several_variants

_DELIVERY = re.compile(
    r"(batch|part|shard|chunk|day|week|month|upload|export|drop|run|fold|v)[ _-]?\d[-\d_]*"
    r"|(\w+=)?(19|20)\d\d(-?\d\d){0,2}"
    r"|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec",
    re.IGNORECASE,
)
_DRIVE_PART = re.compile(r".+-\d{8}T\d{6}Z(-\d+)+")
_PART_OF = re.compile(r"(.*[^\W\d].*)[ _.-](part[ _-]?)?\d+/\1", re.IGNORECASE)

Paths = dict[str, list[str]]


class Place(NamedTuple):
    """What a folder says about the files directly in it."""

    split: str = ""
    label: str = ""
    stray: str = ""
    """`split` or `class`, if they lie beside such folders instead of in one."""
    has_classes: bool = False
    """The source as a whole, that is."""


def places_of(
    folders: Collection[str],
    tops: Mapping[str, str] | None = None,
    classes: Collection[str] = (),
    outermost: bool = False,
    settled: bool = False,
) -> dict[str, Place]:
    """For the folders that hold records. What lies deeper than a class belongs to that class.

    `tops` has the part of each that the user gave as a source. `classes` are known beforehand, and
    `outermost` says that the first folders are the classes, whatever they hold. `settled` says
    that the user or a published data set has told the splits.
    """
    paths = {folder: folder.split("/") if folder else [] for folder in folders}
    paths = _below_tops(paths, tops or {}, classes)
    paths = _unwrapped(paths if outermost else _without_parts(paths, classes))
    paths = _with_plain_splits(paths, classes)
    if not settled:
        _refuse_repeated_splits(paths)
    level = next((level for level in (0, 1) if _are_splits(paths.values(), level)), None)
    splits = dict.fromkeys(paths, "")
    if level is not None:
        splits = {f: _split_name(path[level]) for f, path in paths.items() if len(path) > level}
        paths = {f: paths[f][:level] + paths[f][level + 1 :] for f in splits}
    if not outermost:
        paths = _below_deliveries(_without_fillers(paths, splits, classes), classes)
    places = {f: Place(splits[f], path[0] if path else "") for f, path in paths.items()}
    first_split = min(splits.values(), default="")
    labelled = {place.split for place in places.values() if place.label}
    for folder in folders:
        place = places.get(folder, Place(first_split, stray="split"))
        if place.split in labelled and not place.label and not place.stray:
            place = place._replace(stray="class")
        places[folder] = place._replace(has_classes=bool(labelled))
    return places


def is_delivery(folder: str) -> bool:
    """Whether the name tells when or in which lot files came, as `batch2` and `2024-05` do."""
    return _DELIVERY.fullmatch(folder) is not None


def _split_name(folder: str) -> str:
    return split_of(folder) or re.sub(r"\W", "_", folder.lower())


def _below_tops(paths: Paths, tops: Mapping[str, str], classes: Collection[str]) -> Paths:
    """Sources with class folders of their own mean side by side what each means alone."""
    given: dict[str, Paths] = {}
    for folder, path in paths.items():
        top = tops.get(folder, "")
        given.setdefault(top, {})[folder] = path[len(top.split("/")) if top else 0 :]
    if "" in given or any(top.rpartition("/")[2] in classes for top in given):
        return paths
    below: Paths = {}
    for top, inner in given.items():
        split = [name for name in top.split("/")[-1:] if split_of(name)]
        names = (name for path in inner.values() for name in path)
        has_classes = any(not split_of(name) and not IMAGES.fullmatch(name) for name in names)
        if len(given) > 1 and not split and not (has_classes and all(inner.values())):
            return paths
        below |= {folder: split + path for folder, path in _unwrapped(inner).items()}
    return below


def _without_parts(paths: Paths, classes: Collection[str]) -> Paths:
    """A folder that came in several archives, as `images_001/images` and `images_002/images`."""

    def is_part(name: str, inner: str) -> bool:
        found = _DRIVE_PART.fullmatch(name) or _PART_OF.fullmatch(f"{name}/{inner}")
        return bool(found) and name not in classes

    return {
        folder: [
            a for a, b in itertools.zip_longest(path, path[1:], fillvalue="") if not is_part(a, b)
        ]
        for folder, path in paths.items()
    }


def _unwrapped(paths: Paths) -> Paths:
    """Without the folders that hold everything else, as unpacked archives have."""
    while paths and all(len(path) > 1 for path in paths.values()):
        first, *others = {path[0] for path in paths.values()}
        if others or split_of(first):
            break
        paths = {folder: path[1:] for folder, path in paths.items()}
    return paths


def _with_plain_splits(paths: Paths, classes: Collection[str]) -> Paths:
    """`mnist_train` beside `mnist_test` or `test1`, but not `test_tube` beside `train_station`."""
    by_rest: dict[str, dict[str, str]] = {}
    for first in {path[0] for path in paths.values() if path}.difference(classes):
        if word := split_in(first):
            rest = without_split(first)
            by_rest.setdefault("" if rest.isdigit() else rest, {})[first] = word
    by_rest = {rest: words for rest, words in by_rest.items() if len({*words.values()}) > 1}
    # What is left of trainA and trainB is the class.
    plain = {
        first: [word, rest] if rest and len(by_rest) > 1 else [word]
        for rest, words in by_rest.items()
        for first, word in words.items()
    }
    return {f: [*plain.get(p[0], p[:1]), *p[1:]] if p else p for f, p in paths.items()}


def _refuse_repeated_splits(paths: Paths) -> None:
    """As in folds, or in an archive that holds a copy of itself."""
    words: dict[tuple[str, ...], dict[str, str]] = {}
    for folder, path in paths.items():
        depth = next((depth for depth, name in enumerate(path) if split_of(name)), None)
        if depth is not None:
            words.setdefault(tuple(path[:depth]), {}).setdefault(_split_name(path[depth]), folder)
    whole = {above: found for above, found in words.items() if len(found) > 1}
    folds = {fold_of("/".join(above)) for above in whole}
    if len(whole) > 1 and (() in whole or len(folds) > 1):
        split = min(next(iter(whole.values())))
        raise several_variants(split, [one.get(split, min(one.values())) for one in whole.values()])


def _without_fillers(paths: Paths, splits: dict[str, str], classes: Collection[str]) -> Paths:
    """A split's only folder is no class if it is `images`, or is named for the split again."""
    firsts: dict[str, set[str]] = {}
    for folder, path in paths.items():
        firsts.setdefault(splits[folder], set()).update(path[:1])
    filled = {
        split
        for split, names in firsts.items()
        for name in names
        if len(names) == 1 and name not in classes
        if IMAGES.fullmatch(name) or _split_name(name) == split
    }
    return {folder: path[splits[folder] in filled :] for folder, path in paths.items()}


def _below_deliveries(paths: Paths, classes: Collection[str]) -> Paths:
    """`batch1/cat` beside `batch2/cat` is a cat, and so is `cat/2019` beside `dog/2019`."""
    nested = [path for path in paths.values() if path]
    if not all(len(path) > 1 and not IMAGES.fullmatch(path[1]) for path in nested):
        return paths
    pairs = {(path[0], path[1]) for path in nested}
    outer, inner = {pair[0] for pair in pairs}, Counter(pair[1] for pair in pairs)
    if not outer.isdisjoint(classes) or all(map(is_delivery, inner)):
        return paths
    # a/abbey and b/bar are filed under their initials.
    is_index = len(outer) > 1 and all(a == b[0] and b[:3].isalpha() for a, b in pairs)
    if is_index or all(map(is_delivery, outer)) or not inner.keys().isdisjoint(classes):
        return _below_deliveries({folder: path[1:] for folder, path in paths.items()}, classes)
    kinds = Counter(a for a, b in pairs if not re.search(r"\d", b) and not split_of(b))
    all_branch = len(outer) > 1 and all(kinds[name] > 1 for name in outer)
    if all_branch or (len(inner) > 1 and 2 * len(inner) <= len(pairs) + 1):
        raise SourceError(
            f"the classes may be the outer folders ({some(sorted(outer))}) or the inner ones "
            f"({some(sorted(inner))}); nothing was published.\n"
            "For the outer ones, give the source as label=FOLDER. For the inner ones, give each "
            "outer folder as a source of its own."
        )
    return paths


def _are_splits(paths: Collection[list[str]], level: int) -> bool:
    """`train` beside `bus` and `car` is a class."""
    names = {path[level] for path in paths if len(path) > level}
    named = set(filter(split_of, names))
    if not named or level:
        return bool(named) and named == names
    others_are_nested = all(len(path) > 1 for path in paths if path[:1] and path[0] in named)
    below = {path[1] for path in paths if len(path) > 1 and path[0] in named}
    return named == names or len(named) > 1 or (others_are_nested and len(below) > 1)
