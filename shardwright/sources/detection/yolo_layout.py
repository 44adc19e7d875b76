"""Which label file, which class names and which split belong to each image of a YOLO set."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from shardwright import storage
from shardwright.codecs.signatures import has_image_suffix
from shardwright.errors import SourceError
from shardwright.schemas.split_names import hint_of, split_in, split_of
from shardwright.sources.base import Listed, reading
from shardwright.sources.detection import yolo_names
from shardwright.sources.detection.yolo_names import read_config
from shardwright.storage import File

IMAGES = re.compile(r"(jpeg)?images?|imgs?", re.IGNORECASE)
LABELS = re.compile(r"(yolo[_-]?)?(labels?|ann(s|ots?|otations?)?)([_-]?yolo)?", re.IGNORECASE)


def is_in(kind: re.Pattern[str], name: str) -> bool:
    return any(map(kind.fullmatch, name.split("/")[:-1]))


def key_of(name: str) -> str:
    """`images/train/a.jpg`, `train/labels/a.txt` and `train/a.txt` are all `train/a`."""
    *folders, stem = name.rpartition(".")[0].split("/")
    return "/".join(
        [*(f for f in folders if not (IMAGES.fullmatch(f) or LABELS.fullmatch(f))), stem]
    )


def short_name(name: str) -> str:
    """An image's path below the folders that every set has."""
    parts = name.split("/")
    usual = (i + 1 for i, part in enumerate(parts[:-1]) if IMAGES.fullmatch(part) or split_of(part))
    return "/".join(parts[max(usual, default=0) :])


def config_for(folders: Sequence[str], configs: list[File]) -> File | None:
    """The one above an image or its label file, or else any. All of those must agree."""
    above = [c for c in configs if any(_is_below(f, storage.parent(c.path)) for f in folders)]
    found = above or configs or list(_outside_source(folders[0]))
    found = sorted(found, key=lambda file: not yolo_names.is_yaml(file.path))
    for other in found[1:]:
        first, second = read_config(found[0]).names, read_config(other).names
        if numbers := [n for n in first if first[n] != second.get(n, first[n])]:
            raise SourceError(
                f"class {numbers[0]} is {first[numbers[0]]!r} in {found[0].path}, and "
                f"{second[numbers[0]]!r} in {other.path}; nothing was published.\n"
                "Correct or remove the wrong one."
            )
    return found[0] if found else None


def _outside_source(folder: str) -> Iterator[File]:
    """For a source such as `set/train`."""
    while IMAGES.fullmatch(name := storage.basename(folder)) or split_of(name):
        folder = storage.parent(folder)
        files = (storage.stat(storage.join(folder, one)) for one in yolo_names.USUAL_FILES)
        yield from filter(yolo_names.is_config, filter(None, files))


def sources_of(config: File) -> list[str]:
    """A data.yaml, with the folders of images and of labels that it names."""
    found = [config.path]
    for split, entries in read_config(config).splits.items():
        for entry in entries:
            if place := _find(config, entry, _exists):
                found += _with_labels(place) if storage.is_folder(place) else _in_list(place)
            elif split != "test":  # Roboflow names one whether there is one or not.
                raise SourceError(
                    f"{config.path} names {entry!r} for {split}, which is not there; nothing was "
                    "published.\nCorrect it or `path`, or give the set's folder as the source."
                )
    return list(dict.fromkeys(found))


def _exists(path: str) -> bool:
    return storage.is_folder(path) or storage.stat(path) is not None


def _with_labels(folder: str) -> list[str]:
    above, found, below = f"{folder}/".rpartition("/images/")
    labels = f"{above}/labels/{below}".rstrip("/")
    return [folder, labels] if found and storage.is_folder(labels) else [folder]


def _in_list(path: str) -> list[str]:
    """A list of images, with their folders."""
    with reading(path, "a list of images", ValueError):
        lines = yolo_names.text_of(storage.stat(path) or File(path, 0, 0)).splitlines()
    found, start = [path], storage.parent(path)
    for folder in dict.fromkeys("/".join(parts[:-1]) for parts in map(_parts, lines) if parts):
        places = (storage.join(start, ending) for ending in _endings(folder.split("/")))
        found += _with_labels(next(filter(storage.is_folder, places), start).rstrip("/"))
    return found


def splits_of(
    images: list[Listed], configs: list[File], texts: list[Listed], ignored: Counter[str]
) -> dict[str, str]:
    """By path. `texts` may be lists of images; those that are, are removed."""
    folders = {storage.parent(one.file.path) for one in images}
    lists = {one.file.path: one for one in texts}
    named = dict[str, str]()

    def is_listed(path: str) -> bool:
        return path in lists or any(_is_below(folder, path) for folder in folders)

    for config in configs:
        for split, entries in read_config(config).splits.items():
            for entry in entries:
                if place := _find(config, entry, is_listed):
                    # Small sets name their training images for validation too.
                    named.setdefault(place, split)
    if not named:
        named = {path: split_in(storage.basename(path)) or "" for path in lists}
    listed = _listed(
        images, [(lists[p], s) for p, s in named.items() if s and p in lists], texts, ignored
    )
    hints = {
        storage.parent(one.file.path): hint_of(storage.parent(one.name) + "/") for one in images
    }
    by_word = len({hint.word for hint in hints.values()} - {None}) > 1
    by_folder = {}
    for folder, hint in hints.items():
        places = [place for place in named if _is_below(folder, place)]
        stated = named[max(places, key=len)] if places else ""
        own = hint.folder or (by_word and hint.word) or ""
        # Roboflow's `val` is the folder `valid`, which is that split's name in its other formats.
        by_folder[folder] = own if own.startswith(stated) else stated
    paths = (one.file.path for one in images)
    return {path: listed.get(path) or by_folder[storage.parent(path)] for path in paths}


def _is_below(path: str, folder: str) -> bool:
    """By name, since `images` is often a link to elsewhere."""
    return f"{path}/".startswith(f"{folder}/")


def _parts(path: str) -> list[str]:
    parts = posixpath.normpath(path.strip().replace("\\", "/")).split("/")
    return [part for part in parts if part not in ("", ".", "..")]


def _find(config: File, entry: str, is_there: Callable[[str], bool]) -> str | None:
    """By its longest ending that is there, since paths are often those of another machine."""
    parts, start = _parts(entry), storage.parent(config.path)
    stated = storage.absolute(entry, storage.absolute(read_config(config).path or ".", start))
    if storage.is_remote(stated) == storage.is_remote(start) and is_there(stated):
        return stated
    endings = list(_endings(parts))
    for root in (start, storage.parent(start)):
        # A missing `test/images` is not `images`.
        for ending in (e for e in endings if split_in(e) or not split_in("/".join(parts[-2:]))):
            path = storage.join(root, ending)
            if is_there(path):
                return path
    return None


def _listed(
    images: list[Listed],
    lists: list[tuple[Listed, str]],
    texts: list[Listed],
    ignored: Counter[str],
) -> dict[str, str]:
    by_ending, splits = defaultdict[str, list[str]](list), dict[str, str]()
    for one in images if lists else ():
        for ending in _endings(one.name.split("/")):
            by_ending[ending].append(one.file.path)
    # trainval repeats train and val, so it comes last and takes only what they leave.
    for listed, split in sorted(lists, key=lambda pair: pair[1] == "trainval"):
        with reading(listed.name, "a list of images", ValueError):
            lines = list(filter(None, map(_parts, yolo_names.text_of(listed.file).splitlines())))
        if not any(has_image_suffix(parts[-1]) for parts in lines):
            continue
        texts.remove(listed)
        for parts in lines:
            if not (paths := next(filter(None, map(by_ending.get, _endings(parts))), None)):
                ignored[f"named in {listed.name} but not there"] += 1
            elif len(paths) > 1 or splits.setdefault(paths[0], split) != split != "trainval":
                why = "fits several images" if paths[1:] else f"is also in {splits[paths[0]]}"
                raise SourceError(
                    f"{listed.name} lists {'/'.join(parts)!r}, which {why}; nothing was "
                    "published.\nCorrect the list."
                )
    return splits


def _endings(parts: list[str]) -> Iterator[str]:
    """The longest first."""
    return ("/".join(parts[first:]) for first in range(len(parts)))
