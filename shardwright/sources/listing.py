"""From the user's SOURCE arguments to a listing: its files, and the kinds that they are of."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright import storage
from shardwright.codecs.signatures import SOUND_SUFFIXES, SUFFIXES
from shardwright.dataset.clutter import LeftOut, doubles
from shardwright.dataset.file_columns import FileColumns, Walked, files_in
from shardwright.dataset.listing import Walk
from shardwright.dataset.reach import Reach
from shardwright.dataset.table_folders import table_kind
from shardwright.errors import SourceError, UsageError, count, some
from shardwright.schemas import arrays, names
from shardwright.schemas.arrays import Array
from shardwright.sources.base import Listed, Source, suffix_of
from shardwright.storage import File
from shardwright.storage.archives.paths import leads_into_archive

_ALIAS = re.compile(r"([^\W\d]\w*)=(.+)", re.DOTALL)
_ENDING = re.compile(r"(\.[a-z]\w*)?(\.(gz|gzip|bz2|xz|zst|lz4|snappy|zz|zlib))?$")
_NUMBERS = re.compile(r"[-_.]\d[-\w]*(?=(\.\w+)?$)")
_SEVEN_ZIP = re.compile(r"\.7z(\.\d+)?$", re.IGNORECASE)
"""The one suffix that would be taken for a part's number."""
_SAMPLE_FILES = 200
FILES_A_CHUNK = 1 << 15

Park = Callable[[Any], Callable[[], Any]]
"""Puts a value out of memory, and gives what fetches it."""


@dataclass
class Kind:
    """The files of a listing whose names end alike."""

    files: int = 0
    sample: list[Listed] = field(default_factory=list)
    """The first files, and the largest, since COCO's one may lie behind many small ones."""

    def merge(self, later: "Kind") -> None:
        self.files += later.files
        self.sample += later.sample
        if rest := self.sample[_SAMPLE_FILES - 1 :]:
            self.sample[_SAMPLE_FILES - 1 :] = [max(rest, key=lambda one: one.file.size)]


class Chunk(NamedTuple):
    """A run of a listing, parked."""

    columns: Callable[[], FileColumns]
    files: int


@dataclass
class Listing:
    """Every file that counts, once, in the order of the arguments and by name within each.

    Those of a walk's branches are merged. It holds none of its files but samples.
    """

    reach: Reach
    chunks: list[Chunk] = field(default_factory=list)
    kinds: dict[str, Kind] = field(default_factory=dict)
    """By ending, such as `.csv.gz`. The head of a table's log has its format's name."""
    left_out: LeftOut = field(default_factory=LeftOut)
    reached: set[int] = field(default_factory=set)
    has_links: bool = False
    matched: set[int] = field(default_factory=set)
    """The patterns whose files count as named by the user."""

    @classmethod
    def of(cls, reach: Reach, walk: Walk, park: Park) -> "Listing":
        listing = cls(reach, left_out=walk.left_out, reached=walk.reached)
        for found in walk.chunks(FILES_A_CHUNK):
            listing._add(found, park)
        return listing

    def _add(self, found: FileColumns, park: Park) -> None:
        self.chunks.append(Chunk(park(found), len(found)))
        self.has_links |= bool(found.numbers("is_linked").any())
        if not names.is_ascii(found.table["path"]):
            for path in itertools.filterfalse(is_utf8, found.texts("path")):
                _refuse_bytes_as_text(path, path[len(self.reach.shared) :])
        (codes, endings), sizes, samples = _endings(found), found.numbers("size"), []
        counts = np.bincount(codes).tolist()
        for rows in np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1]):
            rest = rows[_SAMPLE_FILES - 1 :]
            largest = [rest[sizes[rest].argmax()]] if len(rest) else []
            samples.append(np.array([*rows[: _SAMPLE_FILES - 1], *largest]))
        listed = self.listed(found.take(np.concatenate(samples)))
        for ending, files, rows in zip(endings, counts, samples, strict=True):
            kind = Kind(files, list(itertools.islice(listed, len(rows))))
            self.kinds.setdefault(ending, Kind()).merge(kind)

    def merge(self, later: "Listing") -> None:
        self.chunks += later.chunks
        self.left_out.merge(later.left_out)
        self.reached |= later.reached
        self.has_links |= later.has_links
        for ending, kind in later.kinds.items():
            self.kinds.setdefault(ending, Kind()).merge(kind)

    def settled(self, park: Park) -> "Listing":
        """Once every branch is in: without the second names of its files."""
        reach = self.reach
        reach.refuse_barren(self.reached)
        alike = self._alike() if self.has_links else []
        if not (seconds := doubles(alike, reach.shared, reach.roles, self.left_out)):
            return self
        listing = Listing(reach, left_out=self.left_out)
        for found in (chunk.columns() for chunk in self.chunks):
            if len(kept := np.flatnonzero([one not in seconds for one in found])):
                listing._add(found.take(kept), park)
        return listing

    def _alike(self) -> list[Walked]:
        """The files that may share an inode, found with 8 bytes for each of the others."""
        hashes = (map(hash, chunk.columns().texts("inode")) for chunk in self.chunks)
        keys = np.fromiter(itertools.chain.from_iterable(hashes), np.int64, self.files)
        keys.sort()
        shared = set(keys[1:][keys[1:] == keys[:-1]].tolist()) - {hash("")}
        chunks = self.chunks if shared else ()
        return [one for chunk in chunks for one in chunk.columns() if hash(one.inode) in shared]

    @property
    def files(self) -> int:
        return sum(chunk.files for chunk in self.chunks)

    def holds(self, names: Iterable[str]) -> bool:
        """Whether each name is a file's or a folder's."""
        left = [f"\0{name}/" for name in names]
        for chunk in self.chunks:
            paths = "\0" + "/\0".join(map(self.reach.name_of, chunk.columns().texts("path"))) + "/"
            if not (left := [path for path in left if path not in paths]):
                return True
        return False

    def take_all_matches(self) -> None:
        self.matched = {number for number, (_, parts) in enumerate(self.reach.starts) if parts}

    def __iter__(self) -> Iterator[Listed]:
        for chunk in self.chunks:
            yield from self.listed(chunk.columns())

    def listed(self, found: FileColumns) -> Iterator[Listed]:
        return map(self._listed, found.numbers("argument").tolist(), files_in(found.table))

    def names_of(self, found: FileColumns) -> pa.Array:
        """The `Listed.name` of each."""
        if self.reach.opened:
            return names.column_of_names(list(map(self.reach.name_of, found.texts("path"))))
        shared = len(self.reach.shared.encode(errors="surrogatepass"))
        return pc.binary_replace_slice(found.table["path"], 0, shared, b"")

    def _listed(self, number: int, file: File) -> Listed:
        reach = self.reach
        given = number in self.matched or file.path == reach.paths[number]
        return Listed(file, reach.name_of(file.path), given, reach.roles[number], number)

    def why_empty(self) -> str:
        notes = " ".join(self.left_out.notes()).removesuffix(".")
        return "it holds no files" + (f" that count. {notes}" if notes else "")

    def notes(self, ignored: Counter[str], source: Source) -> list[str]:
        """What was left out: by the lister, and by a source that counted it by suffix."""
        notes = []
        if ignored:
            kinds = some(f"{files:,} {suffix}" for suffix, files in ignored.most_common())
            notes.append(f"Left out {count(ignored.total(), 'file')} of other kinds: {kinds}.")
        # Where a source took some files of a kind, its count does not tell which.
        whole = (k for k in self.kinds.values() if ignored[suffix_of(k.sample[0].name)] >= k.files)
        if names := [one.name for kind in whole for one in kind.sample[:3]]:
            notes.append(f"Among them: {', '.join(names[:8])}.")
        for noun, suffixes in (("image", SUFFIXES), ("sound", SOUND_SUFFIXES)):
            media = [k for end, k in self.kinds.items() if end in suffixes and not ignored[end]]
            if media and source.names_images and not source.one_row_a_unit:
                found = count(sum(kind.files for kind in media), noun)
                notes.append(f"Of {found} in the source, only those that a record names are read.")
        return [*notes, *self.left_out.notes()]


def reach_of(sources: Sequence[str], output: str | None = None) -> Reach:
    aliases, paths = zip(*map(split_alias, sources), strict=True)
    return Reach(paths, aliases, output)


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


def _endings(found: FileColumns) -> tuple[Array, list[str]]:
    """Each file's place among the distinct endings, and those, as they first occur."""
    bases = names.partition(found.table["path"], "/", from_end=True)[1]
    codes, suffixes = names.coded(names.partition(bases, ".")[1])
    endings = np.array([_ending_of(f".{one}") for one in suffixes], object)
    is_json = np.array([one.startswith(".json") for one in endings])
    column = names.column_of_names(endings.tolist()).take(arrays.from_numbers(codes))
    if is_json.any():
        each = zip(found.texts("path"), endings[codes], is_json[codes], strict=True)
        column = names.column_of_names([(j and table_kind(p)) or end for p, end, j in each])
    return names.coded(column)


def _ending_of(suffixes: str) -> str:
    if _SEVEN_ZIP.search(suffixes):
        return ".7z"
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
    # An archive is opened only once the job has its staging.
    if leads_into_archive(path):
        return True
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
