"""Lists such as `testing_list.txt`, which divide the files of class folders into splits."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from shardwright import storage
from shardwright.schemas.split_names import hint_of, split_in
from shardwright.sources.base import Listed, reading
from shardwright.sources.folder_source import FolderCensus
from shardwright.sources.images.folder_pairs import is_mask

_MOST_BYTES = 256 << 20


def _split_listed_by(name: str) -> str | None:
    return split_in(posixpath.basename(name)) if name.lower().endswith(".txt") else None


def may_divide(census: FolderCensus) -> bool:
    """Only where neither the user nor the names tell the splits."""
    listed = {_split_listed_by(name) for own in census.others.values() for name in own}
    if not census.first or census.first.split or listed <= {None, "train"}:
        return False
    hints = {hint_of(f"{folder}/") for folder in census.tops}
    words = {hint.word for hint in hints} - {None}
    by_name = None not in census.words and len(census.words) > 1
    return not (by_name or len(words) > 1 or any(hint.folder for hint in hints))


def divided(
    files: Iterable[Listed], is_record: Callable[[Listed], bool], ignored: Counter[str]
) -> list[Listed] | None:
    """The files with their splits, and without the lists. None unless the lists leave no doubt."""
    files = list(files)
    lists = {one: split for one in files if (split := _split_listed_by(one.name))}
    if len(set(lists.values())) < len(lists):
        return None  # They are folds, or say something of each class.
    by_ending = defaultdict[str, list[str]](list)
    records = [one.name for one in files if is_record(one)]
    for name in records:
        for parts in (name.split("/"), posixpath.splitext(name)[0].split("/")):
            for start in range(len(parts)):
                by_ending["/".join(parts[start:])].append(name)
    splits, absent = dict[str, str](), Counter[str]()
    # trainval repeats train and val, so it comes last and takes only what they leave.
    for listed, split in sorted(lists.items(), key=lambda item: item[1] == "trainval"):
        found = [by_ending.get(line, []) for line in _lines(listed)]
        if not any(found) or any(sum(not is_mask(name) for name in own) > 1 for own in found):
            return None
        for name in (name for own in found for name in own):
            other = splits.setdefault(name, split)
            if other != split and (split != "trainval" or other.startswith("test")):
                return None
        absent[f"named in {listed.name} but not there"] += found.count([])
    rest = "unlisted" if any(split.startswith("train") for split in lists.values()) else "train"
    splits = {name: splits.get(name, rest) for name in records}
    if len(set(splits.values())) < 2:
        return None
    ignored += absent
    return [one._replace(split=splits.get(one.name, "")) for one in files if one not in lists]


def _lines(listed: Listed) -> list[str]:
    with reading(listed.name, "UTF-8 text", UnicodeError):
        data = storage.read_bytes(listed.file.path) if listed.file.size <= _MOST_BYTES else b""
        lines = data.decode("utf-8-sig").replace("\\", "/").splitlines()
    return [line.strip().removeprefix("./") for line in lines if line.strip()]
