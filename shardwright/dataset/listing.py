"""Which files count: the one lister behind every command."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from shardwright import storage
from shardwright.dataset.clutter import (
    COPY,
    NO_DATA,
    SECOND_NAME,
    LeftOut,
    decompressed,
    doubles,
    is_plain,
    why_not,
)
from shardwright.dataset.file_columns import FileColumns, OnDisk, Walked, in_chunks
from shardwright.dataset.reach import (
    WHOLE,
    Branch,
    Key,
    Place,
    Reach,
    entries_in,
    inode_of,
    is_folder_entry,
    naming_the_folder,
    ways_after,
    ways_of,
)
from shardwright.dataset.table_folders import Rule, head_of, is_span, marks_in, rules_in, table_kind
from shardwright.storage import File
from shardwright.storage.archives import paths as archived
from shardwright.storage.threads import map_ahead

_FILES_AT_ONCE = 4096


class Walk:
    """The files of one branch, in the order of the paths and by name within each."""

    def __init__(self, reach: Reach, branch: Branch = WHOLE) -> None:
        self._reach, self._named, (self._start, self._stop) = reach, reach.named, branch
        self._rules: dict[tuple[str, bool], list[Rule]] = {}
        self.left_out = LeftOut()
        self.reached: set[int] = set()
        """The numbers of the paths that led to anything."""

    def __iter__(self) -> Iterator[Walked]:
        return itertools.chain.from_iterable(self.chunks(_FILES_AT_ONCE))

    def chunks(self, size: int) -> Iterator[FileColumns]:
        """Each but the last has that many files."""
        with naming_the_folder(self._reach.paths[0]):
            # The walk goes on while the system is asked about the files so far.
            yield from map_ahead(FileColumns.of, in_chunks(self._met(), size), 1)

    def _met(self) -> Iterator[Walked | OnDisk]:
        reach, seen = self._reach, defaultdict[str | None, set[str]](set)
        for number, path in enumerate(reach.paths):
            if not self._start[:1] <= (number,) < self._stop:
                continue
            before = self.left_out.counts.total()
            with naming_the_folder(path):
                for one in self._from(number, path):
                    self.reached.add(number)
                    yield from _unseen(one, seen[reach.roles[number]]) if reach.overlaps else [one]
            if self.left_out.counts.total() > before:
                self.reached.add(number)

    def _from(self, number: int, path: str) -> Iterable[Walked | OnDisk]:
        reach, file = self._reach, self._named.get(path)
        (root, parts), several = reach.starts[number], len(reach.paths) > 1
        if file and table_kind(path):
            return [Walked(number, file)]
        rules = self._rules_above(root, bool(file))
        # Several paths may be a shell's pattern, which knows nothing of what counts.
        may_be_clutter = several and not reach.roles[number]
        if may_be_clutter and (reason := self._why_unwanted(path if file else root, rules)):
            self._leave_out((number,), path, reason)
            return ()
        if file:
            return [Walked(number, file, inode_of(path), several)]
        if path in reach.opened and root != path:
            self._leave_out_replaced((number,), path)
            for name in filter(NO_DATA.fullmatch, storage.children(path)):
                self._leave_out((number,), f"{path}/{name}", why_not(name, [], False) or "")
        return self._walk(Place(root, (number,), ways_of([parts]), rules, reach.overlaps))

    def _leave_out(self, key: Key, path: str, reason: str) -> None:
        # Several branches pass through a folder, and only one of them tells of it.
        if key >= self._start:
            self.left_out.add(reason, [path.removeprefix(self._reach.shared)])

    def _leave_out_replaced(self, key: Key, folder: str) -> None:
        for name in archived.replaced_in(folder):
            self._leave_out(key, f"{folder}/{name}", "an earlier copy of an archive's member")

    def _rules_above(self, root: str, holds_named: bool) -> list[Rule]:
        """A partition, or a link to one, is as much part of a table as the table's own folder."""
        if (root, holds_named) not in self._rules:
            named = [*self._named] if holds_named else []
            own = storage.children(root) if len(named) > 1 else marks_in(root) if named else []
            rules = rules_in(root, own, named) if named else []
            for folder in dict.fromkeys([*_above(root), *_above(storage.real_path(root))]):
                if (key := (f"{folder}/..", holds_named)) not in self._rules:
                    self._rules[key] = rules_in(folder, marks_in(folder), named)
                rules += self._rules[key]
            self._rules[root, holds_named] = rules
        return self._rules[root, holds_named]

    def _why_unwanted(self, path: str, rules: list[Rule]) -> str | None:
        if decompressed(path) in self._named:
            return COPY
        names = (path + "/").removeprefix(self._reach.shared).split("/")[:-1]
        reasons = (why_not(name, rules, name.startswith(".")) for name in names)
        return next(filter(None, reasons), None)

    def _walk(
        self, place: Place, found: list[tuple[str, Any]] | None = None
    ) -> Iterator[Walked | OnDisk]:
        folder, real, number = place.folder, storage.real_path(place.folder), place.key[0]
        if place.is_linked and any(
            (ancestor + "/").startswith(storage.join(real, "")) for ancestor in place.above
        ):
            return self._leave_out(place.key, folder, "a link to a folder above itself")
        dataset = storage.parent(real) if is_span(storage.basename(real)) else real
        if self._reach.output == dataset:
            return self._leave_out(place.key, folder, "the output of this run")
        found = entries_in(folder) if found is None else found
        if opened := self._reach.opened:
            self._leave_out_replaced(place.key, folder)
            found = [(n, path if (path := f"{folder}/{n}") in opened else e) for n, e in found]
        has_links = archived.has_links(folder)
        names = {name for name, _ in found if name}
        if (takes_all := () in place.wanted) and (head := head_of(folder, names)):
            yield from [Walked(number, head)] * (place.key >= self._start)
            return None
        rules = place.rules + rules_in(folder.rstrip("/") or "/", names)
        # A store is asked for the next few folders at once.
        within = self._within(place.key, found) if takes_all and storage.is_remote(folder) else ()
        early = {
            e: None for n, e in within if isinstance(e, str) and why_not(n, rules, False) is None
        }
        ahead = zip(early, map_ahead(entries_in, early, 8), strict=True)
        entries, local = self._within(place.key, found), list[str]()
        # Where nothing but its name can rule a file out, that is all that is asked about it.
        is_simple = takes_all and not rules
        for name, entry in entries:
            if (
                is_simple
                and type(entry) is os.DirEntry
                and entry.is_file(follow_symlinks=False)
                and is_plain(name)
                and not (opened and storage.is_archive(name))
            ):
                local.append(entry.path)
                continue
            if local:
                yield OnDisk(number, local, place.is_linked)
                local = []
            wanted = place.wanted if takes_all else ways_after(place.wanted, name)
            is_folder = is_folder_entry(entry)
            if not (wanted if is_folder else () in wanted):
                continue
            is_asked_for = not takes_all and any(way[0] == name for way in place.wanted)
            reason = why_not(name, rules, is_asked_for)
            if (plain := decompressed(name)) in names and (
                takes_all or () in ways_after(place.wanted, plain)
            ):
                reason = reason or COPY
            if opened and not is_folder and self._is_opened_already(f"{folder}/{name}"):
                reason = reason or SECOND_NAME
            if reason is not None:
                path = storage.join(folder, name) + "/" * is_folder
                self._leave_out((*place.key, name), path, reason)
                continue
            is_local = isinstance(entry, os.DirEntry)
            is_linked = place.is_linked or has_links or (is_local and entry.is_symlink())
            if is_folder:
                key, above = (*place.key, name), (*place.above, real)
                inner = Place(os.fspath(entry), key, wanted, rules, is_linked, above)
                listed = (own for path, own in ahead if path == entry)
                yield from self._walk(inner, next(listed) if entry in early else None)
            elif not is_local:
                yield Walked(number, entry, inode_of(entry.path) if has_links else "", has_links)
            elif entry.is_symlink() and not os.path.exists(entry.path):
                # Listed, so that whoever wants it reports it, instead of losing it silently.
                yield Walked(number, File(entry.path, 0, 0))
            elif entry.is_file():
                yield OnDisk(number, [entry.path], is_linked)
            else:
                self._leave_out((*place.key, name), entry.path, "no ordinary file")
        if local:
            yield OnDisk(number, local, place.is_linked)

    def _is_opened_already(self, path: str) -> bool:
        is_there = storage.is_archive(path) and storage.stat(path)
        return bool(is_there) and inode_of(path) in self._reach.opened_inodes

    def _within(self, key: Key, found: list[tuple[str, Any]]) -> Iterable[tuple[str, Any]]:
        """A folder's entries that lie in the branch, or lead to its start."""
        if self._start <= key and key != self._stop[: len(key)]:
            return found
        leading = self._start[: len(key) + 1]
        return (
            (name, entry)
            for name, entry in found
            if self._start <= (own := (*key, name)) < self._stop
            or (own == leading and is_folder_entry(entry))
        )


def files_in(paths: Sequence[str]) -> tuple[list[tuple[int, File]], str, list[str]]:
    """Each file after the number of its path, the folder that they share, and what was left out."""
    found = list(walk := Walk(reach := Reach(paths)))
    reach.refuse_barren(walk.reached)
    seconds = doubles(found, reach.shared, reach.roles, walk.left_out)
    kept = [(one.argument, one.file) for one in found if one not in seconds]
    return kept, reach.shared, walk.left_out.notes()


def _unseen(met: Walked | OnDisk, seen: set[str]) -> list[Walked | OnDisk]:
    paths = met.paths if isinstance(met, OnDisk) else [met.file.path]
    seen.update(new := [path for path in paths if path not in seen])
    return [met._replace(paths=new) if isinstance(met, OnDisk) else met] if new else []


def _above(path: str) -> Iterator[str]:
    while (path := storage.parent(path)).strip("/") not in ("", "gs:", "s3:"):
        yield path
