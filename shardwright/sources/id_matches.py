"""Which of a table's columns names files by their stems, and where those files lie."""

import itertools
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from shardwright.codecs.signatures import family_of
from shardwright.errors import SourceError, count
from shardwright.schemas import path_templates
from shardwright.schemas.split_names import hint_of
from shardwright.sources.images.folder_pairs import is_mask, without_mask_ending

_OTHER_FILES = (".npy", ".dcm", ".nii", ".nii.gz", ".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4a")

Place = tuple[str, str]
"""What stands before and after an id in the name of its file."""


def type_of(name: str) -> str | None:
    """The feature type of a file that a table's rows may name."""
    return family_of(name) or ("file" if name.lower().endswith(_OTHER_FILES) else None)


class Match(NamedTuple):
    """The files of one type that a column names."""

    column: str
    type: str
    place: Place
    """Where most of them lie."""
    files: dict[str, str]
    """By id."""

    def template(self, table: str) -> str:
        before, after = self.place
        return path_templates.around(seen_from(table, f"{before}x")[:-1], self.column, after)

    def line(self, table: str) -> str:
        key = f'{self.type}: {{type: {self.type}, path: "{self.template(table)}"}}'
        return f"  {key}  for {count(len(self.files), 'file')}\n"


def seen_from(table: str, name: str) -> str:
    folder = posixpath.dirname(table)
    return posixpath.relpath(f"/{name}", f"/{folder}") if folder else name


class Stems:
    """The names of files, by what a row may call them."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names: dict[str, list[str]] = defaultdict(list)
        self._grouped: dict[str, dict[str, list[str]]] = {}
        self._folders = Counter[str]()
        for name in names:
            folder, _, base = name.rpartition("/")
            stem = base.removesuffix(".gz").rpartition(".")[0]
            self._folders[folder] += 1
            for key in {base, stem, without_mask_ending(stem)}:
                self._names[key].append(name)

    def _by_folder(self, key: str) -> dict[str, list[str]]:
        """Thousands of folders may each hold a 1.jpg."""
        if key not in self._grouped:
            self._grouped[key] = found = defaultdict[str, list[str]](list)
            for name in self._names.get(key, ()):
                found[posixpath.basename(posixpath.dirname(name))].append(name)
        return self._grouped[key]

    def named(self, value: str) -> Iterator[tuple[Place, str]]:
        """An id may start with folders of its own."""
        folder, _, key = value.rpartition("/")
        names = (
            self._by_folder(key).get(posixpath.basename(folder)) if folder else self._names.get(key)
        )
        for name in names or ():
            start = name.rfind("/") + 1
            before = name[:start].removesuffix(f"{folder}/") if folder else name[:start]
            if name.startswith(before + value) and before[-1:] in ("", "/"):
                yield (before, name[len(before) + len(value) :]), name
        # The mask of a.jpg is seldom a JPEG.
        if not folder and any(
            type_of(name) == "image" and name.endswith(key) for name in names or ()
        ):
            taken = set(map(posixpath.dirname, filter(is_mask, names or ())))
            for name in filter(is_mask, self._names.get(key.rpartition(".")[0], ())):
                if posixpath.dirname(name) not in taken:
                    yield (name[: name.rfind("/") + 1], ""), name

    def matches(
        self, table: str, split: str | None, columns: Mapping[str, Mapping[str, int]]
    ) -> list[Match]:
        """Of the one column that names files. `columns` has how many rows hold each value."""
        found = {
            column: places
            for column, rows in columns.items()
            if self._is_evidence(places := self._places(rows, split), rows)
        }
        ids = {column: set().union(*places.values()) for column, places in found.items()}
        most = max(map(len, ids.values()), default=0)
        # A few classes that count from 0 are also the stems of a few files that count from 0.
        serious = (c for c in found if 2 * len(ids[c]) > most or not all(map(str.isdigit, ids[c])))
        rivals = [_matches(table, column, found[column]) for column in serious]
        # As with an id beside the same with its suffix.
        in_order = {tuple(max(one, key=lambda m: len(m.files)).files.values()) for one in rivals}
        if len(in_order) > 1:
            raise in_doubt(f"several columns of {table} name files", table, [r[0] for r in rivals])
        return max(rivals, key=len, default=[])

    def _places(self, values: Iterable[str], split: str | None) -> dict[Place, dict[str, str]]:
        places = defaultdict[Place, dict[str, str]](dict)
        for value in values:
            for place, name in self.named(value):
                places[place][value] = name
        # train/1.jpg and test/1.jpg are not the same image.
        splits = {place: split_at(place[0]) for place in places}
        sizes = Counter[str | None]()
        for place, files in places.items():
            sizes[splits[place]] += len(files)
        if not split and len(sizes) > 1:
            (largest, most), (_, fewer) = sizes.most_common(2)
            is_whole = most > fewer and most >= len(set().union(*places.values()))
            split = largest if is_whole else None
        if split and split in sizes:
            own = set().union(*(files for p, files in places.items() if splits[p] == split))
            for place in [one for one in places if splits[one] not in (split, None)]:
                if not own.isdisjoint(places[place]):
                    del places[place]
        return places

    def _is_evidence(self, places: dict[Place, dict[str, str]], rows: Mapping[str, int]) -> bool:
        """Ids that are each there once may be a small split's, so all the tables are judged too."""
        ids = set().union(*places.values())
        named = sum(rows[one] for one in ids)
        if 2 * named <= sum(rows.values()):
            return False
        return named == len(ids) or self.is_no_chance(places.values())

    def peers(self, names: Collection[str]) -> int:
        """How many files lie in their folders, or in those beside them in the same split."""

        def place(folder: str) -> tuple[str, str | None]:
            return posixpath.dirname(folder), split_at(f"{folder}/")

        places = set(map(place, set(map(posixpath.dirname, names))))
        return sum(files for folder, files in self._folders.items() if place(folder) in places)

    def is_no_chance(self, files_by_id: Collection[Mapping[str, str]]) -> bool:
        """Numbers match by chance, unless they name most of the files in their folders."""
        names = {name for files in files_by_id for name in files.values()}
        beside = sum(self._folders[one] for one in set(map(posixpath.dirname, names)))
        return 2 * len(names) > beside or not all(map(str.isdigit, itertools.chain(*files_by_id)))


def split_at(folder: str) -> str | None:
    hint = hint_of(re.sub("[^/]*$", "", folder))
    return hint.folder or hint.word


def _matches(table: str, column: str, places: dict[Place, dict[str, str]]) -> list[Match]:
    by_type: dict[str, list[Match]] = {}
    for place, files in sorted(places.items(), key=lambda item: (-len(item[1]), item[0])):
        name = next(iter(files.values()))
        kind = type_of(name) or "file"
        kind = "mask" if kind == "image" and is_mask(name) else kind
        by_type.setdefault(kind, []).append(Match(column, kind, place, files))
    if "image" not in by_type and "mask" in by_type:
        by_type["image"] = [one._replace(type="image") for one in by_type.pop("mask")]
    found = []
    for _, own in sorted(by_type.items()):
        files = dict[str, str]()
        for one in own:
            if twice := files.keys() & one.files.keys():
                other = next(other for other in own if min(twice) in other.files)
                why = f"the {column} {min(twice)!r} in {table} is that of several files"
                raise in_doubt(why, table, [other, one])
            files |= one.files
        found.append(own[0]._replace(files=files))
    return found


def in_doubt(why: str, table: str, readings: list[Match]) -> SourceError:
    return SourceError(
        f"{why}; nothing was published.\nSay which are meant with --schema, under `features:`. "
        "For several, give each a name of its own.\n"
        + "".join(one.line(table) for one in readings[:8]).rstrip()
    )
