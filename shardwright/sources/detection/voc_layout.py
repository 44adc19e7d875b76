"""Where a Pascal VOC file's image lies, and which split it is in."""

import re
from collections.abc import Iterator

from shardwright import storage
from shardwright.codecs.signatures import has_image_suffix
from shardwright.errors import SourceError
from shardwright.schemas.split_names import split_of
from shardwright.sources.base import Listed, reading
from shardwright.sources.named_files import leads_to_file

_SPLIT_LIST = re.compile(r"(?:.*/)?ImageSets/(?:Main|Segmentation)/([^/]+)\.txt")
_ANNOTATIONS = re.compile(r"(.*)/(?:annotations?|labels|xmls?)/(.+)", re.IGNORECASE)
_IN_SET = re.compile(
    r"(?:(.*)/)?(?:annotations?|labels|xmls?|SegmentationClass|SegmentationObject)/(.+)",
    re.IGNORECASE,
)
_IMAGE_FOLDERS = ("JPEGImages", "images", "Images", "Data")
_SUFFIXES = (".jpg", ".jpeg", ".png", ".JPG", ".JPEG", ".PNG", ".bmp", ".tif", ".tiff", ".webp")

Splits = dict[tuple[str, str], str]
"""By the set's folder, and an image's name without its suffix."""


def stem_of(name: str) -> str:
    return storage.basename(name).rpartition(".")[0]


def split_listed_by(name: str) -> str | None:
    found = _SPLIT_LIST.fullmatch(name)
    return split_of(found[1]) if found else None


def image_key(name: str) -> tuple[str, str]:
    """The set's folder and the image's name, from the path of an XML file or of a mask."""
    found = _IN_SET.fullmatch(name.rpartition(".")[0])
    return (found[1] or "", found[2]) if found else (storage.parent(name), stem_of(name))


def read_split_lists(lists: list[Listed]) -> Splits:
    splits: Splits = {}
    # trainval repeats train and val, so it comes last and takes only what they leave.
    for listed in sorted(lists, key=lambda one: split_listed_by(one.name) == "trainval"):
        root = listed.name.rpartition("ImageSets/")[0].rstrip("/")
        split = split_listed_by(listed.name) or ""
        with reading(listed.name, "UTF-8 text", UnicodeError):
            text = storage.read_bytes(listed.file.path).decode("utf-8-sig")
        for name in filter(None, map(str.strip, text.replace("\\", "/").splitlines())):
            stem = name.rpartition(".")[0] if has_image_suffix(name) else name
            other = splits.setdefault((root, stem), split)
            if other != split and (split != "trainval" or other.startswith("test")):
                raise SourceError(
                    f"{listed.name} lists {stem!r}, which is also in the split {other}.\n"
                    "Remove it from one list, or give only the Annotations folder as the source."
                )
    return splits


def entries_for(names: list[str], splits: Splits) -> Iterator[tuple[str, str] | None]:
    """The line of the split lists that means each XML file."""
    # Darknet's lists give whole paths, often those of another machine.
    endings: dict[tuple[str, str], tuple[str, str] | None] = {}
    for root, stem in splits:
        parts = stem.split("/")
        for start in range(len(parts)):
            ending = root, "/".join(parts[start:])
            endings[ending] = None if ending in endings else (root, stem)
    endings |= {entry: entry for entry in splits}
    for name in names:
        *folders, stem = name.rpartition(".")[0].split("/")
        keys = (
            ("/".join(folders[:depth]), "/".join([*folders[start:], stem]))
            for depth in reversed(range(max(1, len(folders))))
            for start in range(depth + 1, max(1, len(folders)) + 1)
        )
        yield next(filter(None, map(endings.get, keys)), None)


def find_image(path: str, filename: str, folder: str | None) -> tuple[str, str]:
    """An XML file's image, seen from that file or from `folder`, and the subfolder that both share.

    The file's own name comes first, since renaming leaves <filename> stale.
    """
    stem, stated, beside = stem_of(path), storage.basename(filename), storage.parent(path)
    own = [stated] if stem_of(stated) == stem else []
    names = [name for name in (*own, *(stem + suffix for suffix in _SUFFIXES), stated) if name]
    nested = _ANNOTATIONS.fullmatch(beside)
    inner = nested[2] if nested else ""
    up = "../" * (inner.count("/") + 1) if inner else ""
    if folder is None:
        images = [f"../{name}" for name in _IMAGE_FOLDERS]
        mirrors = [f"{up}{one}/{inner}" for one in images if inner]
        below = [f"{up}{one}/{storage.parent(filename)}" for one in images]
        places = ["", *mirrors, *below, *images, "..", *(up + one for one in images)]
    else:
        mirrors = [storage.absolute(inner, storage.join(beside, up, folder))] if inner else []
        places = [*mirrors, storage.parent(filename), ""]
    start = storage.join(beside, folder or "")
    for name in names:
        for place in dict.fromkeys(places):
            candidate = storage.join(place, name)
            if leads_to_file(start, candidate):
                return candidate, inner if place in mirrors else ""
    return stated or f"{stem}.jpg", ""
