"""Whether files are parts of one table, or folds, variants and classes that must not be stacked."""

import functools
import re
from collections.abc import Collection, Iterable, Iterator

from shardwright import storage
from shardwright.errors import SourceError, some
from shardwright.schemas.split_names import Hint, split_of, without_split
from shardwright.sources.base import reading
from shardwright.storage import File

_COUNTER = re.compile(
    r"(?<![a-z0-9])(?:"
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=[a-f]*\d)[0-9a-f]{4,}|[0-9a-f]{8,}|x?a?[a-z]"
    r"|jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
    r"|mon|tue|wed|thu|fri|sat|sun|(?:mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|(?:part|shard|chunk|batch|of|day|week|month)\d*"
    r")(?![a-z0-9])|[\W\d_]"
)
_FOLD = re.compile(r"(?<![a-z])(?:k?fold|cv|split|seed)[ _=-]?\d+", re.IGNORECASE)
_VERSION = re.compile(r"(?<![a-z])v(?:ersion)?[ _-]?\d+|\(\d+\)", re.IGNORECASE)
_COPY = re.compile(r"( ?\(\d+\)| (- )?copy( \d+)?)(?=\.[^/]*$)", re.IGNORECASE)
_SAMPLE = 200
_COMPARED_BYTES = 1 << 20


@functools.lru_cache(maxsize=1 << 12)
def series_of(name: str) -> str:
    """What is left of a name without its split and all that counts or dates a part."""
    parts = (part for part in name.split("/") if "=" not in part)
    return _COUNTER.sub("", without_split("/".join(parts)).lower())


def stem_of(name: str) -> str:
    """A path without the endings of its file."""
    folder, slash, base = name.rpartition("/")
    return folder + slash + re.sub(r"(\.[a-zA-Z]\w*)+$", "", base)


def fold_of(name: str) -> str:
    """The fold above a split. Folds inside a split are its parts."""
    return "".join(_FOLD.findall(_around_split(name)))


def refuse_variants(
    names: dict[Hint, list[str]], splits: dict[Hint, str | None], only_folds: bool
) -> None:
    """A split that is there twice, under names that do not count parts, may hold its rows twice."""
    is_divided = len(set(splits.values())) > 1
    found: dict[str, dict[tuple[str, ...], str]] = {}
    for hint, sample in names.items():
        split = splits[hint] or hint.folder or hint.word
        is_bare = any(split_of(stem_of(name).rpartition("/")[2]) for name in sample)
        for name in sample if split and (is_divided or is_bare or hint.slot or hint.folder) else ():
            variant = () if only_folds else _variant_of(name, hint)
            found.setdefault(split or "", {}).setdefault((fold_of(name), *variant), name)
    for split, variants in found.items():
        if len(variants) > 1:
            raise several_variants(split, variants.values())


def several_variants(split: str, names: Collection[str]) -> SourceError:
    return SourceError(
        f"the split {split} is there {len(names):,} times: {some(names)}. These may be folds or "
        "variants that repeat each other's records, or parts of one set; nothing was published.\n"
        "For one of them, give only its folder or its files. To join them, name each split's "
        "files, as in train='FOLDER/*/train*' test='FOLDER/*/test*'."
    )


def _variant_of(name: str, hint: Hint) -> tuple[str, ...]:
    around = _around_split(name)
    if hint.slot and not hint.folder and "=" not in name:
        # The Hub's configs may differ by a number alone.
        return (name.rpartition("/")[0],)
    if hint.glued and not hint.word and not hint.folder:
        return series_of(name.rpartition("/")[0]), hint.glued[0]
    return series_of(around), "".join(_VERSION.findall(around))


def _around_split(name: str) -> str:
    """Below a split's folder, files may be called anything."""
    parts = name.split("/")
    ends = (end for end, part in enumerate(parts[:-1]) if split_of(stem_of(part)))
    end = max(ends, default=None)
    return stem_of(name) if end is None else "/".join(parts[:end])


def class_of(name: str) -> str | None:
    """The first folder of a table that is neither a split nor a column."""
    folders = name.split("/")[:-1]
    return next((one for one in folders if "=" not in one and not split_of(one)), None)


def refuse_classes(names: Iterable[str]) -> None:
    """walk/s1.csv and run/s1.csv differ in their folder alone, which no column would tell."""
    seen: dict[str, str] = {}
    for name in names:
        base, folder = name.rpartition("/")[2], class_of(name) or ""
        is_part = re.match(r"(part|data|shard|chunk)[-_.]?\d|\d{4}", base)
        if series_of(folder) and not is_part and not _FOLD.search(folder):
            other = seen.setdefault(base, name)
            if series_of(class_of(other) or "") != series_of(folder):
                raise SourceError(
                    f"{other} and {name} differ only in their folders, which may be classes, or "
                    "may mean nothing; nothing was published.\nTo store the folder's name in the "
                    "column label, give the source as label=FOLDER. To take all as one set "
                    "without it, give it as train=FOLDER."
                )


class Copies:
    """Refuses a file that was downloaded twice. By name, `a (1).csv` comes before `a.csv`."""

    def __init__(self, published: Collection[str] = ()) -> None:
        self._published = published
        self._marked: dict[tuple[str, int], list[File]] = {}

    def add(self, file: File) -> None:
        key = _COPY.sub("", file.path), file.size
        for other in self._marked.get(key, ()):
            paths = {file.path, other.path}
            is_new = len(paths) > 1 and not all(path in self._published for path in paths)
            if is_new and _head_of(file) == _head_of(other):
                raise SourceError(
                    f"{other.path} seems to be a copy of {file.path}, whose records would be "
                    "stored twice; nothing was published.\nRemove one, or rename it to read both.",
                    {"file": other.path},
                )
        if key[0] != file.path and file.size:
            self._marked.setdefault(key, []).append(file)


@functools.lru_cache(maxsize=1 << 12)
def _head_of(file: File) -> int:
    with reading(file.path, "a file"):
        return hash(storage.read_head(file.path, _COMPARED_BYTES))


class Sample:
    """The first few names in each of the first folders, gathered while a listing streams by."""

    def __init__(self) -> None:
        self._folders: dict[str, list[str]] = {}
        self._last = ""

    def add(self, name: str) -> None:
        stem, _, ending = name.rpartition(".")
        if stem == self._last.rpartition(".")[0] and ending in ("tsv", "feather", "pq"):
            raise SourceError(
                f"{self._last} and {name} may be one table saved twice, or two parts of it; "
                "nothing was published.\nFor one, choose by a pattern, as in 'FOLDER/*."
                f"{ending}'. For both, give the source as train=FOLDER."
            )
        self._last, folder = name, name.rpartition("/")[0]
        if folder in self._folders or len(self._folders) < _SAMPLE:
            names = self._folders.setdefault(folder, [])
            names += [name] * (len(names) < _SAMPLE)

    def __iter__(self) -> Iterator[str]:
        return (name for names in self._folders.values() for name in names)
