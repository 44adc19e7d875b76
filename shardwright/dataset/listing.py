"""Which files count: the one lister behind every command."""

import fnmatch
import itertools
import marshal
import os
import re
import tempfile
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from shardwright import storage
from shardwright.dataset.table_folders import Rule, is_span, marks_in, rules_in
from shardwright.errors import SourceError, count
from shardwright.storage import File, objects
from shardwright.storage.paths import on_disk

_NO_DATA = re.compile(
    r"(?P<unfinished>_temporary|_staging|_tmp(\..*)?|beam-temp-.*|_impala_insert_staging|__magic.*"
    r"|incomplete\..*|[^.].*\.(te?mp|part|partial|crdownload|_COPYING_|in(complete|progress).*))"
    r"|\..*|~\$.*|.*~|__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN|(?i:thumbs\.db|desktop\.ini)"
    # What Spark, Hadoop and Dask leave beside their output.
    r"|_SUCCESS|_(common_|spark_)?metadata|_(started|committed)_.*|.*_\$folder\$",
    re.DOTALL,
)
_TABLE = re.compile(r"(?i)\.(parq|pq|csv|tsv|arrow|feather|ipc|tfr|rec)[^/]*$|/[^./]*$")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_COPY = "a compressed copy of a file that is read"
_CHUNK = 4096
_MEMORY_BYTES = 16 << 20
_NAMED = 5

_Found = tuple[File, int, bool]
"""A file, a number that its other names share, and whether it may have such names."""


class NoMatchError(SourceError):
    """A pattern matches nothing."""


class _Place(NamedTuple):
    """Where a walk is."""

    folder: str
    wanted: list[tuple[str, ...]]
    """Each way in which a pattern may go on from here. An empty one takes everything."""
    rules: list[Rule]
    is_linked: bool
    above: tuple[str, ...] = ()


class Files:
    """All that some files, folders and patterns reach, in their order and by name within each.

    Whether a file counts may depend on any other, so a long listing waits on disk.
    A file is listed once for each of the `roles` in which the paths reach it.
    """

    def __init__(
        self, paths: Sequence[str], roles: Sequence[str | None] = (), output: str | None = None
    ) -> None:
        self._roles = roles or [None] * len(paths)
        self._output = output and _real(output)
        self._left_out: Counter[str] = Counter()
        self._examples: defaultdict[str, list[str]] = defaultdict(list)
        self._rules: dict[tuple[str, bool], list[Rule]] = {}
        self._spool = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self._ends = [0]
        try:
            self._named = {path: file for path in paths if (file := storage.stat(path))}
            starts = [self._start(path) for path in paths]
            self.roots = [root for root, _ in starts]
            """For each path, the folder that it names or lies in, or where its wildcards begin."""
            self.shared = shared_folder([storage.join(root, "") for root in self.roots])
            """The folder that holds them all."""
            linked = self._keep(self._reach(paths, starts))
        except OSError as error:
            where = os.fsdecode(error.filename or paths[0])
            raise SourceError(
                f"cannot list {where}: {error.strerror or error}.\n"
                "Check that you may read it, or leave it out of the source.",
                {"file": where},
            ) from None
        self._doubles = set(self._find_doubles(linked)) if linked else set()

    def __iter__(self) -> Iterator[tuple[int, File]]:
        """Each file, after the number of the path that reached it."""
        for position, (number, file, _, _) in enumerate(self._kept()):
            if position not in self._doubles:
                yield number, File._make(file)

    def notes(self) -> list[str]:
        """What was left out, and why."""
        return [
            f"Skipped as {reason}: {', '.join(self._examples[reason])}"
            + (f" and {count(total - _NAMED, 'other')}." if total > _NAMED else ".")
            for reason, total in self._left_out.items()
            if reason
        ]

    def _leave_out(self, path: str, reason: str) -> None:
        self._left_out[reason] += 1
        if self._left_out[reason] <= _NAMED:
            self._examples[reason].append(path.removeprefix(self.shared))

    def _start(self, path: str) -> tuple[str, tuple[str, ...]]:
        if path in self._named:
            return storage.parent(path), ()
        root, parts = path, list[str]()
        while storage.is_pattern(root):
            root, _, last = root.rpartition("/")
            parts.insert(0, last)
        if not storage.is_folder(root or "/"):
            raise _nothing_at(path, bool(parts))
        return root or "/", tuple(parts)

    def _reach(
        self, paths: Sequence[str], starts: list[tuple[str, tuple[str, ...]]]
    ) -> Iterator[tuple[int, _Found]]:
        several, seen = len(paths) > 1, set()
        for number, (path, (root, parts)) in enumerate(zip(paths, starts, strict=True)):
            file, role = self._named.get(path), self._roles[number]
            rules = self._rules_above(root, bool(file))
            # Several paths may be a shell's pattern, which knows nothing of what counts.
            if (
                several
                and not role
                and (reason := self._why_unwanted(path if file else root, rules))
            ):
                self._leave_out(path, reason)
                continue
            before, is_empty = self._left_out.total(), True
            place = _Place(root, _ways([parts]), rules, several)
            for one in [(file, _inode(path), several)] if file else self._walk(place):
                is_empty = False
                if (role, one[0].path) not in seen:
                    yield number, one
                if several:
                    seen.add((role, one[0].path))
            if parts and is_empty and self._left_out.total() == before:
                raise _nothing_at(path, True)

    def _rules_above(self, root: str, holds_named: bool) -> list[Rule]:
        """A partition, or a link to one, is as much part of a table as the table's own folder."""
        if (root, holds_named) not in self._rules:
            named = [*self._named] if holds_named else []
            own = storage.children(root) if len(named) > 1 else marks_in(root) if named else []
            rules = rules_in(root, own, named) if named else []
            for folder in dict.fromkeys([*_above(root), *_above(_real(root))]):
                if (key := (f"{folder}/..", holds_named)) not in self._rules:
                    self._rules[key] = rules_in(folder, marks_in(folder), named)
                rules += self._rules[key]
            self._rules[root, holds_named] = rules
        return self._rules[root, holds_named]

    def _why_unwanted(self, path: str, rules: list[Rule]) -> str | None:
        if _decompressed(path) in self._named:
            return _COPY
        names = (path + "/").removeprefix(self.shared).split("/")[:-1]
        reasons = (_why_not(name, rules, name.startswith(".")) for name in names)
        return next(filter(None, reasons), None)

    def _walk(self, place: _Place) -> Iterator[_Found]:
        folder, real = place.folder, _real(place.folder)
        if place.is_linked and any(
            (ancestor + "/").startswith(storage.join(real, "")) for ancestor in place.above
        ):
            return self._leave_out(folder, "a link to a folder above itself")
        if self._output == (storage.parent(real) if is_span(storage.basename(real)) else real):
            return self._leave_out(folder, "the output of this run")
        found = _entries(folder)
        names = {name for name, _ in found if name}
        rules = place.rules + rules_in(folder.rstrip("/") or "/", names)
        takes_all = () in place.wanted
        for name, entry in found:
            wanted = place.wanted if takes_all else _after(place.wanted, name)
            is_folder = _is_folder(entry)
            if not (wanted if is_folder else () in wanted):
                continue
            is_asked_for = not takes_all and any(way[0] == name for way in place.wanted)
            reason = _why_not(name, rules, is_asked_for)
            if (plain := _decompressed(name)) in names and (
                takes_all or () in _after(place.wanted, plain)
            ):
                reason = reason or _COPY
            if reason is not None:
                self._leave_out(storage.join(folder, name) + "/" * is_folder, reason)
                continue
            is_local = isinstance(entry, os.DirEntry)
            is_linked = place.is_linked or (is_local and entry.is_symlink())
            if is_folder:
                inner = os.fspath(entry)
                yield from self._walk(_Place(inner, wanted, rules, is_linked, (*place.above, real)))
            elif not is_local:
                yield entry, 0, False
            elif entry.is_symlink() and not os.path.exists(entry.path):
                # Listed, so that whoever wants it reports it, instead of losing it silently.
                yield File(entry.path, 0, 0), 0, False
            elif entry.is_file():
                status = entry.stat()
                yield on_disk(entry.path, status), _number(status), is_linked or status.st_nlink > 1
            else:
                self._leave_out(entry.path, "no ordinary file")

    def _keep(self, found: Iterator[tuple[int, _Found]]) -> set[int]:
        """Spools the listing, and tells which files may be in it under several names."""
        linked = set()
        while chunk := [
            (number, tuple(file), inode, is_linked)
            for number, (file, inode, is_linked) in itertools.islice(found, _CHUNK)
        ]:
            linked |= {inode for _, _, inode, is_linked in chunk if is_linked and inode}
            self._ends.append(self._ends[-1] + self._spool.write(marshal.dumps(chunk)))
        return linked

    def _kept(self) -> Iterator[Any]:
        for start, end in itertools.pairwise(self._ends):
            self._spool.seek(start)
            yield from marshal.loads(self._spool.read(end - start))

    def _find_doubles(self, linked: set[int]) -> Iterator[int]:
        """Of the names that give the same records, the file's own stays, or else the first."""
        names = Counter(inode for _, _, inode, _ in self._kept() if inode in linked)
        alike = defaultdict(list)
        for position, (number, (path, size, *_), inode, _) in enumerate(self._kept()):
            if names[inode] > 1 and size:
                is_link = (
                    os.path.realpath(path) != _real(self.shared) + path[len(self.shared) - 1 :]
                )
                key = inode, size, self._roles[number], _meaning(path)
                alike[key].append(
                    (is_link, "/latest" in path[len(self.shared) - 1 :], position, path)
                )
        for _, *others in map(sorted, alike.values()):
            for *_, position, path in others:
                self._leave_out(path, "another name for a file that is read")
                yield position


def shared_folder(paths: Sequence[str]) -> str:
    """With its last slash."""
    levels = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    alike = itertools.takewhile(lambda names: len(set(names)) == 1, levels)
    return "".join(f"{names[0]}/" for names in alike)


def _meaning(path: str) -> tuple[str, ...]:
    """What a file's place adds to its records: a table's partitions, or else a class."""
    if _TABLE.search(path):
        return tuple(name for name in os.path.realpath(path).split("/")[:-1] if "=" in name)
    return (storage.basename(os.path.realpath(storage.parent(path))),)


def _why_not(name: str, rules: list[Rule], is_asked_for: bool) -> str | None:
    if not is_asked_for and (clutter := _NO_DATA.fullmatch(name)):
        return "unfinished" if clutter["unfinished"] else "hidden, or a tool's marker"
    for rule in rules:
        if rule.is_stale(name):
            return rule.reason
    return None


def _decompressed(name: str) -> str:
    return name.rpartition(".")[0] if name.endswith(_COMPRESSED) else ""


def _ways(patterns: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """`**` may also stand for no folder at all."""
    ways: dict[tuple[str, ...], None] = {}
    for parts in patterns:
        ways[parts] = None
        while parts[:1] == ("**",):
            ways[parts := parts[1:]] = None
    return list(ways)


def _after(wanted: list[tuple[str, ...]], name: str) -> list[tuple[str, ...]]:
    return _ways(
        way if way[0] == "**" else way[1:]
        for way in wanted
        if way[0] == name or fnmatch.fnmatchcase(name, way[0])
    )


def _entries(folder: str) -> list[tuple[str, Any]]:
    """By name: a local entry, or in a store a File or a folder's path."""
    if storage.is_remote(folder):
        return objects.entries(folder)
    with os.scandir(folder) as scan:
        return sorted((entry.name, entry) for entry in scan)


def _is_folder(entry: os.DirEntry[str] | File | str) -> bool:
    if not isinstance(entry, os.DirEntry):
        return isinstance(entry, str)
    # A circle of links makes `is_dir` raise.
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def _number(status: os.stat_result) -> int:
    return status.st_ino and status.st_dev << 64 | status.st_ino


def _inode(path: str) -> int:
    return 0 if storage.is_remote(path) else _number(os.stat(path))


def _real(path: str) -> str:
    return path.removesuffix("/") if storage.is_remote(path) else os.path.realpath(path)


def _above(path: str) -> Iterator[str]:
    while (path := storage.parent(path)).strip("/") not in ("", "gs:", "s3:"):
        yield path


def _nothing_at(path: str, is_pattern: bool) -> SourceError:
    if is_pattern:
        return NoMatchError(f"nothing matches {path}. Check the pattern.", {"file": path})
    return SourceError(f"{path} does not exist. Check the path.", {"file": path})
