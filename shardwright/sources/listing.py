"""From the user's SOURCE arguments to a stream of files, and of units."""

import functools
import itertools
import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from shardwright import storage
from shardwright.codecs.signatures import SUFFIXES as IMAGE_SUFFIXES
from shardwright.dataset.listing import Files
from shardwright.errors import SourceError, UsageError, count, some
from shardwright.sources.base import Listed, Unit, suffix_of
from shardwright.storage import File

_ALIAS = re.compile(r"([^\W\d]\w*)=(.+)", re.DOTALL)
_ENDING = re.compile(r"(\.[a-z]\w*)?(\.(gz|gzip|bz2|xz|zst|lz4|snappy|zz|zlib))?$")
_NUMBERS = re.compile(r"[-_.]\d[-\w]*(?=(\.\w+)?$)")
_SAMPLE_FILES = 200
_SHUFFLE_BUCKETS = 64


@dataclass
class Kind:
    """The files of a listing whose names end alike."""

    files: int = 0
    sample: list[Listed] = field(default_factory=list)
    """The first files, and the largest."""


class Listing:
    """Every file that counts, once, in the order of the arguments and by name within each."""

    def __init__(self, sources: Sequence[str], output: str | None = None) -> None:
        self._aliases, self._paths = zip(*map(split_alias, sources), strict=True)
        self.files = Files(self._paths, self._aliases, output)
        self._matched = [False] * len(sources)

    def take_all_matches(self) -> None:
        """From now on, what a pattern matches counts as named by the user."""
        self._matched = list(map(storage.is_pattern, self._paths))

    def __iter__(self) -> Iterator[Listed]:
        return itertools.starmap(self._listed, self.files)

    def _listed(self, number: int, file: File) -> Listed:
        name = file.path[len(self.files.shared) :]
        given = self._matched[number] or file.path == self._paths[number]
        return Listed(file, name, given, self._aliases[number])

    @functools.cached_property
    def kinds(self) -> dict[str, Kind]:
        """By ending, such as `.csv.gz`."""
        kinds: dict[str, Kind] = {}
        for number, file in self.files:
            ending = _ending(file.path.rpartition("/")[2])
            kind = kinds.get(ending) or kinds.setdefault(ending, Kind())
            kind.files += 1
            if not file.path.isascii():
                _refuse_bytes_as_text(file.path, file.path[len(self.files.shared) :])
            if kind.files <= _SAMPLE_FILES:
                kind.sample.append(self._listed(number, file))
            # COCO's one file may lie behind any number of small ones.
            elif file.size > kind.sample[-1].file.size:
                kind.sample[-1] = self._listed(number, file)
        return kinds

    def why_empty(self) -> str:
        notes = " ".join(self.files.notes()).removesuffix(".")
        return "it holds no files" + (f" that count. {notes}" if notes else "")

    def notes(self, ignored: Counter[str], format: str) -> list[str]:
        """What was left out: by the lister, and by a source that counted it by suffix."""
        notes = []
        if ignored:
            kinds = some(f"{files:,} {suffix}" for suffix, files in ignored.most_common())
            notes.append(f"Left out {count(ignored.total(), 'file')} of other kinds: {kinds}.")
        # Where a source took some files of a kind, its count does not tell which.
        whole = (k for k in self.kinds.values() if ignored[suffix_of(k.sample[0].name)] >= k.files)
        if names := [one.name for kind in whole for one in kind.sample[:3]]:
            notes.append(f"Among them: {', '.join(names[:8])}.")
        images = [k for end, k in self.kinds.items() if end in IMAGE_SUFFIXES and not ignored[end]]
        if images and format in ("csv", "coco"):
            found = count(sum(kind.files for kind in images), "image")
            notes.append(f"Of {found} in the source, only those that a record names are read.")
        return [*notes, *self.files.notes()]


def _refuse_bytes_as_text(path: str, name: str) -> None:
    """Any name will do for a file, except one that becomes a feature's name or a column's value."""
    *folders, base = name.split("/")
    texts = [base] if base.lower().endswith(".npy") else []
    if not all(map(is_utf8, texts + [folder for folder in folders if "=" in folder])):
        raise SourceError(
            f"{os.fsencode(path)!r} is not valid UTF-8, and its name would be stored as text.\n"
            "Rename it.",
            {"file": path},
        )


def is_utf8(path: str) -> bool:
    return not re.search("[\ud800-\udfff]", path)


def _ending(name: str) -> str:
    return _ending_of(name[name.find(".") :]) if "." in name else ""


@functools.lru_cache(maxsize=1024)
def _ending_of(suffixes: str) -> str:
    found = _ENDING.search(_NUMBERS.sub("", suffixes.lower()))
    return found[0] if found else ""


def resolve(argument: str | os.PathLike[str], base: str = "") -> str:
    """An argument with its path made absolute. It keeps the `name=` of a named array."""
    if not (text := os.fspath(argument)):
        raise UsageError("a source is empty text. Name a path; the working folder is `.`.")
    name, rest = split_alias(text)
    if name and storage.is_remote(rest):
        return f"{name}={storage.absolute(rest)}"
    path = storage.absolute(text, base)
    # A Hive folder has the same form, but it exists.
    if name and not _exists(path) and _exists(inner := storage.absolute(rest, base)):
        return f"{name}={inner}"
    return path


def split_alias(source: str) -> tuple[str | None, str]:
    named = _ALIAS.fullmatch(source)
    return (named[1], named[2]) if named else (None, source)


def _exists(path: str) -> bool:
    if storage.is_pattern(path):
        return bool(storage.glob(path)[1])
    return storage.is_folder(path) or storage.stat(path) is not None


def refuse_overlap(sources: Sequence[str], output: str) -> None:
    for _, path in map(split_alias, sources):
        if storage.is_inside(output, path) or storage.reaches(path, output):
            raise UsageError(
                f"the output {output} lies inside the source {path}, so later runs would read it.\n"
                "Choose an output outside the source."
            )


def shuffled(units: Iterable[Unit], seed: int) -> Iterator[Unit]:
    """In the order of a seeded hash of their names, sorting one bucket in memory at a time."""
    from shardwright.records.keys import hash_text

    with ExitStack() as stack:
        buckets = [
            stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(_SHUFFLE_BUCKETS)
        ]
        for unit in units:
            key = hash_text(unit.name, seed, "shuffle")
            buckets[key * _SHUFFLE_BUCKETS >> 64].write(f"{key:016x}{json.dumps(unit)}\n")
        for bucket in buckets:
            bucket.seek(0)
            yield from (unit_from(json.loads(line[16:])) for line in sorted(bucket))


def unit_from(fields: list[Any]) -> Unit:
    name, files, *others = fields
    return Unit(name, tuple(File(*file) for file in files), *others)


def in_chunks(units: Iterable[Unit]) -> Iterator[list[Unit]]:
    """Small at first, so that a few files are still described in parallel."""
    remaining = iter(units)
    for number in itertools.count():
        if not (chunk := list(itertools.islice(remaining, 4 << min(number // 2, 10)))):
            return
        yield chunk
