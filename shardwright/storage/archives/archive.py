"""One archive: its folders, its links, and the bytes of its members."""

import errno
import functools
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from shardwright.errors import SourceError
from shardwright.storage import files, objects
from shardwright.storage.archives import scratch, tars, zips
from shardwright.storage.archives.members import (
    PLAIN,
    Member,
    damaged,
    most_bytes,
    tidy_name,
    too_large,
)
from shardwright.storage.archives.window import Window
from shardwright.storage.paths import File, is_remote

MOST_DEPTH = 3
_MOST_HOPS = 40
_HELD_BYTES = 4 << 20
"""A larger member is not unpacked in memory each time that it is opened."""

Place = tuple[str, int]
"""A file outside any archive, and where in it some bytes begin."""


class Archive:
    def __init__(self, file: File, outer: "tuple[Archive, str] | None") -> None:
        """`outer` is the archive that holds it, with its name there."""
        self.file, self.path, self._outer = file, file.path, outer
        self._depth: int = outer[0]._depth + 1 if outer else 1
        if self._depth > MOST_DEPTH:
            raise SourceError(
                f"{file.path} lies in {MOST_DEPTH} archives, and no more are opened; nothing was "
                "published.\nUnpack the outer one, and convert the folder.",
                {"file": file.path},
            )
        # Archives in an archive share its limit.
        self._limit: int = (
            outer[0]._limit * file.size // max(1, outer[0]._bytes)
            if outer
            else most_bytes(file.size)
        )
        self._is_zip = file.path.lower().endswith(".zip")
        with _opened(self._packed_place(), file.size) as stream:
            self._is_compressed = not self._is_zip and tars.decompressor_of(stream) is not None
        self.members: dict[str, Member] = {}
        self.replaced: list[str] = []
        """The names of members that a later one of the same name replaces."""
        for name, member in self._zip_members() if self._is_zip else self._tar_members():
            if (before := self.members.get(name)) and before != member:
                self._note_twice(name, before, member)
            self.members[name] = member
        self.members.pop("", None)
        sizes = {one.offset: one.size for one in self.members.values() if not one.refusal}
        self._bytes: int = sum(sizes.values())
        if self._bytes > self._limit:
            raise too_large(self.path, self._limit)
        self._has_symlinks = any(one.link is not None for one in self.members.values())
        self.has_links = self._has_symlinks or len(sizes) < len(self.members)

    def _zip_members(self) -> Iterator[tuple[str, Member]]:
        with _opened(self._place(), self.file.size) as stream:
            for name, member in zips.members_in(stream, self.path):
                yield tidy_name(name, self.path), member

    def _tar_members(self) -> Iterator[tuple[str, Member]]:
        """A tar has no directory, so one worker goes through it and leaves one for the others."""

        def lines() -> Iterator[bytes]:
            members = scan()
            while some := list(itertools.islice(members, 4096)):
                yield json.dumps(some)[1:-1].encode() + b"\n"

        def scan() -> Iterator[tuple[str, Member]]:
            size = None if self._is_compressed else self.file.size
            with _opened(self._place(), size) as stream:
                yield from tars.members_in(stream, self.path)

        if not scratch.has_folder():
            return scan()
        index = files.read_bytes(scratch.staged(self.file, "index", lines))
        found = json.loads(b"[%b]" % index.rstrip().replace(b"\n", b","))
        return ((name, Member(*fields)) for name, fields in found)

    def _note_twice(self, name: str, before: Member, member: Member) -> None:
        """In a tar the last counts, which is how `tar -u` updates. Zip has no such rule."""
        if self._is_zip and (before.size, before.crc) != (member.size, member.crc):
            raise SourceError(
                f"{self.path} holds two different files named {name!r}; nothing was published.\n"
                "Pack it again with the right one.",
                {"file": self.path},
            )
        self.replaced.append(name)

    @functools.cached_property
    def folders(self) -> dict[str, dict[str, bool]]:
        """The names in each, and whether they are folders."""
        folders = defaultdict[str, dict[str, bool]](dict, {"": {}})
        for name in self.members:
            is_folder = False
            while name:
                name, _, base = name.rpartition("/")
                is_known = name in folders
                if folders[name].setdefault(base, is_folder) != is_folder:
                    raise damaged(self.path, f"{base!r} is both a file and a folder")
                name, is_folder = "" if is_known else name, True
        return dict(folders)

    def real(self, name: str) -> str | None:
        """With its links followed. None if they lead out of the archive, or in a circle."""
        if not self._has_symlinks:
            return name
        done, left, hops = list[str](), name.split("/")[::-1], 0
        while left:
            if (part := left.pop()) == "..":
                if not done:
                    return None
                done.pop()
            elif part not in ("", "."):
                member = self.members.get("/".join([*done, part]))
                if not member or member.link is None:
                    done.append(part)
                elif member.link.startswith("/") or (hops := hops + 1) > _MOST_HOPS:
                    return None
                else:
                    left += member.link.split("/")[::-1]
        return "/".join(done)

    def member(self, name: str) -> Member | None:
        return self.members.get(self.real(name) or "")

    def stat(self, name: str) -> File | None:
        if not (member := self.member(name)):
            return None
        # A checksum outlasts repacking. Without one, a member is as new as its archive.
        version = self.file.version if member.crc is None else f"crc-{member.crc:08x}"
        return File(f"{self.path}/{name}", member.size, member.modified_ns, version)

    def read(self, name: str, most: int | None = None) -> bytes:
        """All of a member, or its start."""
        member, path = self._readable(name), f"{self.path}/{name}"
        size = member.size if most is None else min(most, member.size)
        if not self._is_zip:
            return _read(self._place(), member.offset, size, path)
        if size < member.size:
            return next(self._blocks(member, path, size), b"")
        length = min(member.end - member.offset, member.packed + zips.MOST_HEADER_BYTES)
        return zips.unpacked(member, _read(self._place(), member.offset, length, path), path)

    def local_place(self) -> Place | None:
        """Where the members' offsets count from, if that is on a disk."""
        return None if is_remote((place := self._place())[0]) else place

    def open(self, name: str) -> pa.NativeFile:
        member = self._readable(name)
        if self._is_zip and member.size <= _HELD_BYTES:
            return pa.BufferReader(self.read(name))
        return _opened(self.place_of(name), member.size)

    def place_of(self, name: str) -> Place:
        """Where a member's bytes lie unpacked, with their checksum checked."""
        member, path = self._readable(name), f"{self.path}/{name}"
        file, start = self._place()
        if not self._is_zip:
            return file, start + member.offset
        blocks = functools.partial(self._blocks, member, path)
        if member.method != PLAIN:
            return scratch.staged(self.file, str(member.offset), blocks), 0

        def checked() -> int:
            if scratch.has_folder():
                # An empty file tells the other workers that it has been checked.
                scratch.staged(self.file, str(member.offset), lambda: (b"" for _ in blocks()))
            return self._start_of(member, path)

        return file, start + scratch.once((self.file, member.offset), checked)

    def _start_of(self, member: Member, path: str) -> int:
        return member.offset + zips.header_bytes(
            _read(self._place(), member.offset, 30, path), path
        )

    def _blocks(self, member: Member, path: str, *size: int) -> Iterator[bytes]:
        file, start = self._place()
        with _opened((file, start + self._start_of(member, path)), member.packed) as stream:
            yield from zips.blocks(member, stream, path, *size)

    def _readable(self, name: str) -> Member:
        path = f"{self.path}/{name}"
        if not (member := self.member(name)):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        if member.refusal:
            raise SourceError(
                f"cannot read {path}: {member.refusal}; nothing was published.\n"
                "Unpack the archive, and convert the folder.",
                {"file": path},
            )
        return member

    def _packed_place(self) -> Place:
        return self._outer[0].place_of(self._outer[1]) if self._outer else (self.path, 0)

    def _place(self) -> Place:
        """Where the members' offsets count from."""
        if not self._is_compressed:
            return self._packed_place()
        return scratch.staged(self.file, "tar", self._expanded), 0

    def _expanded(self) -> Iterator[bytes]:
        with _opened(self._packed_place(), self.file.size) as stream:
            read: Callable[[], Any] = tars.plain(stream, self.path, self._limit).read
            yield from iter(read, b"")


def _opened(place: Place, size: int | None) -> pa.NativeFile:
    file = files.open_input(place[0])
    if size is None or (not place[1] and size == file.size()):
        return file
    return pa.PythonFile(Window(file, place[1], size), "r")


def _read(place: Place, offset: int, size: int, member: str) -> bytes:
    path, start = place[0], place[1] + offset
    if not size:
        return b""
    if is_remote(path):
        data = objects.read(path, start, start + size)
    else:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            data = os.pread(descriptor, size, start)
            while len(data) < size and (
                more := os.pread(descriptor, size - len(data), start + len(data))
            ):
                data += more
        finally:
            os.close(descriptor)
    if len(data) != size:
        raise damaged(member, "it ends too early")
    return data
