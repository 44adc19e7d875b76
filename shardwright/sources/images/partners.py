"""Which files share a stem, and so a record: masks, captions, and those of `name=PATH` sources."""

import functools
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from shardwright.codecs.signatures import family_of, has_image_suffix, read_head
from shardwright.errors import UsageError, some
from shardwright.schemas.split_names import split_in, split_of
from shardwright.sources.base import Listed, reading, suffix_of
from shardwright.sources.folder_source import FolderCensus
from shardwright.sources.images.folder_pairs import IMAGES, is_mask, without_mask_ending

MASK, TEXTS = "mask", ("txt", "json")
# A target may as well be a photograph.
_UNSURE = re.compile(r"(^|/)([\w-]+[ _-])?targets?/", re.IGNORECASE)
_MASK_FOLDER = re.compile(r"labels?|segs?", re.IGNORECASE)
_BOXES = re.compile(rb"(\s*\d+([ \t,]+[-+.\de]+){4,})+\s*")
_LOOKED_AT = 8

Key = tuple[str, ...]


class Paired(NamedTuple):
    """A source's files, by the feature that each is and the record that it is in."""

    types: dict[str, str]
    """Of each feature: a type of media, or one of TEXTS. The first one's files lead."""
    files: dict[str, dict[Key, list[Listed]]]
    """By feature."""
    others: list[Listed]


def names_features(census: FolderCensus) -> bool:
    return bool(census.aliases - {None, "label"})


def may_hold_pairs(census: FolderCensus) -> bool:
    """Partners sort alike, so the first names of each folder show it."""
    records = [f"{folder}/{n}".lstrip("/") for folder, own in census.samples.items() for n in own]
    others = (f"{folder}/{n}".lstrip("/") for folder, own in census.others.items() for n in own)
    if any(_text_type(name) for own in census.others.values() for name in own):
        keys = {key for name in records for key in (_stem(name), name)}
        if any(_text_type(name) and _stem(name) in keys for name in others):
            return True
    return _have_masks(records)


def _have_masks(names: list[str]) -> bool:
    """Most of them, or most of the images, must have a partner."""
    if not (masks := set(filter(_is_mask, names))) or any(map(_UNSURE.search, masks)):
        return False
    own, others = set(map(_key, masks)), {_key(name) for name in names if name not in masks}
    # mask/1.jpg and glove/1.jpg are in classes, as mask/1.jpg and no_mask/1.jpg are.
    return 2 * len(own & others) >= min(len(own), len(others)) > 0


def _is_mask(name: str) -> bool:
    folder, _, base = name.rpartition("/")
    stem = base.rpartition(".")[0]
    return (_holds_masks(folder) or without_mask_ending(stem) != stem) and has_image_suffix(base)


@functools.lru_cache(maxsize=1024)
def _holds_masks(folder: str) -> bool:
    return is_mask(f"{folder}/") or any(map(_MASK_FOLDER.fullmatch, folder.split("/")[-2:]))


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def _text_type(name: str) -> str | None:
    return suffix if (suffix := suffix_of(name)[1:]) in TEXTS else None


def _key(name: str) -> Key:
    """The same for `train/images/a.jpg`, `train_masks/a_mask.png` and `labels/train/a.png`."""
    *folders, stem = _stem(name).split("/")
    stem = without_mask_ending(stem)
    return *filter(None, map(_plain_folder, folders)), stem


@functools.lru_cache(maxsize=1024)
def _plain_folder(name: str) -> str:
    if split := split_of(name):
        return split
    if IMAGES.fullmatch(name) or _holds_masks(name):
        start = re.match(r"train|val(id)?|test", name, re.IGNORECASE)
        return split_in(name) or (start[0].lower() if start else "")
    return name


def found(files: Iterable[Listed], lead: str, is_record: Callable[[Listed], bool]) -> Paired | None:
    """By the usual names of folders, and by the text beside half the files or more."""
    records, others = list[Listed](), list[Listed]()
    for one in files:
        (records if is_record(one) else others).append(one)
    by_key: dict[str, dict[Key, list[Listed]]] = {lead: defaultdict(list)}
    has_masks = lead == "image" and _have_masks([one.name for one in records])
    keys: dict[str, Key] = {}
    for one in records:
        role = MASK if has_masks and _is_mask(one.name) else lead
        key = _key(one.name) if has_masks else (_stem(one.name),)
        by_key.setdefault(role, defaultdict(list))[key].append(one)
        if role == lead:
            keys[_stem(one.name)] = keys[one.name] = key
    folders = set(map(posixpath.dirname, keys))
    for kind in TEXTS:
        own = [one for one in others if _text_type(one.name) == kind]
        beside = [one for one in own if _stem(one.name) in keys]
        used = {posixpath.dirname(one.name) for one in beside}
        near = sum(posixpath.dirname(same[0].name) in used for same in by_key[lead].values())
        if beside and 2 * len(beside) >= near and not _hold_boxes(beside):
            texts = by_key[kind] = defaultdict(list)
            for one in own:
                # One that is named as no image is, such as classes.txt, is a document.
                if _stem(one.name) in keys:
                    texts[keys[_stem(one.name)]].append(one)
                elif posixpath.dirname(one.name) in folders and not _is_document(one.name):
                    texts[(one.name,)].append(one)
            taken = {one.name for same in texts.values() for one in same}
            others = [one for one in others if one.name not in taken]
    return Paired({role: role for role in by_key}, by_key, others) if len(by_key) > 1 else None


def _is_document(name: str) -> bool:
    stem = posixpath.basename(_stem(name))
    words = r"readme|licen[sc]e|copying|notes?|class(es)?|labels?|config|meta|info|credits?|list"
    return bool(split_of(stem) or re.search(rf"(?<![a-z])({words})", stem.lower()))


def _hold_boxes(files: list[Listed]) -> bool:
    """As Darknet keeps them beside each image."""
    filled = [one for one in files if one.file.size][:_LOOKED_AT]
    for one in filled:
        with reading(one.name, "text"):
            if not _BOXES.fullmatch(read_head(one.file.path, 1024).strip().partition(b"\n")[0]):
                return False
    return bool(filled)


def named(files: Iterable[Listed], format: str) -> Paired:
    """Each `name=PATH` is a feature. Its files are those of its commonest type."""
    by_name = defaultdict[str, list[Listed]](list)
    for one in files:
        by_name[one.alias or ""].append(one)
    if len(by_name) < 2 or any(not name or name == "path" or split_of(name) for name in by_name):
        raise UsageError(
            f"{some(f'{name}=' for name in by_name if name)} means nothing for a source in "
            f"{format} format. Names before = are either all splits, such as train and test, or "
            "all features, two or more, as in image=images mask=masks.\n"
            "Splits of such pairs come from the folders in them, or from --split."
        )
    types, others = dict[str, str](), list[Listed]()
    for name, own in by_name.items():
        kinds = [family_of(one.name) or _text_type(one.name) or suffix_of(one.name) for one in own]
        kind = Counter(kinds).most_common(1)[0][0]
        others += [one for one, its in zip(own, kinds, strict=True) if its != kind]
        own[:] = [one for one, its in zip(own, kinds, strict=True) if its == kind]
        types[name] = kind if kind in ("image", "audio", *TEXTS) else "file"
        if kind == "image" and _holds_masks(name) and not _UNSURE.search(f"{name}/"):
            types[name] = MASK
    # An image leads, in whatever order the sources come.
    types = dict(sorted(types.items(), key=lambda item: item[1] not in ("image", "audio")))
    return Paired(types, dict(_by_key({name: by_name[name] for name in types})), others)


def below_their_folder(leads: list[Listed]) -> list[Listed]:
    """Named without the folders that hold them all, which are no classes."""
    shared = posixpath.commonpath([posixpath.dirname(one.name) for one in leads]).split("/")
    split = next(filter(split_of, reversed(shared)), "")
    start = len("/".join(shared))
    names = (posixpath.join(split, one.name[start:].lstrip("/")) for one in leads)
    return [one._replace(name=name, top="") for one, name in zip(leads, names, strict=True)]


def _by_key(by_name: dict[str, list[Listed]]) -> Iterator[tuple[str, dict[Key, list[Listed]]]]:
    """Folders count, but for those that set one feature's files apart from another's."""
    folders = {
        name: {tuple(one.name.split("/")[:-1]) for one in own} for name, own in by_name.items()
    }
    everywhere = set.intersection(*({n for path in own for n in path} for own in folders.values()))
    stems = {
        name: [without_mask_ending(_stem(posixpath.basename(one.name))) for one in own]
        for name, own in by_name.items()
    }
    is_flat = any(len(own) == 1 for own in folders.values())
    by_stem_alone = is_flat and all(len(set(own)) == len(own) for own in stems.values())
    for name, own in by_name.items():
        shared = set.intersection(*map(set, folders[name])) - everywhere
        by_key = defaultdict[Key, list[Listed]](list)
        for one, stem in zip(own, stems[name], strict=True):
            place = [_plain_folder(n) for n in one.name.split("/")[:-1] if n not in shared]
            by_key[(stem,) if by_stem_alone else (*filter(None, place), stem)].append(one)
        yield name, by_key
