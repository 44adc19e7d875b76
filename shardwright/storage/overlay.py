"""A folder in a bucket that only this process uses, held on the local disk while there is room."""

import contextlib
import os
import threading
import time
import uuid
from collections import defaultdict

from shardwright.storage import files, objects
from shardwright.storage.bucket import Fetched, KeyPage, StoreBucket, Upload
from shardwright.storage.paths import File, join, parent

ALIVE = "alive"
"""The one object that is always in the bucket, by which other runs know of this one."""
_HEARTBEAT_SECONDS = 3600
_COPY_BYTES = 4 << 20


class Overlay(StoreBucket):
    """It knows every object in the folder, so only reading one that found no room is a request."""

    def __init__(self, folder: str, local: str, room: int, until: float) -> None:
        """Nothing more is held after `until`, on the monotonic clock."""
        self.store, self._prefix = objects.locate(join(folder, ""))
        self.name, self.root = self.store.name, self.store.root
        self._local, self._room, self._until = local, room, until
        self._lock = threading.RLock()
        self._folders = defaultdict[str, dict[str, File]](dict)
        self._held: set[str] = set()
        self._seen_alive = 0.0

    def status_of(self, error: Exception) -> None:
        return None

    def stat(self, key: str) -> File:
        if not (file := self._folders.get(parent(key), {}).get(key)):
            raise FileNotFoundError(2, "No such object", self.root + key)
        return file

    def page(self, prefix: str, delimiter: str, size: int, token: str | None) -> KeyPage:
        found, folders = list[File](), set[str]()
        with self._lock:
            if self._is_alive():
                self._beat()
            for folder, own in self._folders.items():
                is_below = folder.startswith(prefix)
                if own and is_below and delimiter:
                    folders.add(prefix + folder[len(prefix) :].partition("/")[0] + "/")
                elif is_below or folder == parent(prefix):
                    found += (file for key, file in own.items() if key.startswith(prefix))
        return KeyPage(sorted(found), sorted(folders), None)

    def fetch(self, key: str, start: int, stop: int | None) -> Fetched:
        file = self.stat(key)
        if key not in self._held:
            return Fetched(self.store.read(key, start, stop), file.version)
        with open(self._path(key), "rb") as stream:
            stream.seek(start)
            size = (file.size if stop is None else min(stop, file.size)) - start
            return Fetched(stream.read(size), file.version)

    def write(self, key: str, data: bytes, if_version: str | None = None) -> None:
        assert if_version is None
        self.upload(key).send(data, True)

    def upload(self, key: str) -> Upload:
        with self._lock:
            self._beat()
        return _Upload(self, key, f"{self._path(key)}.{uuid.uuid4().hex}.tmp")

    def copy(self, key: str, target: str) -> None:
        """One of the two may lie outside the folder."""
        if key in self._held:
            send(self._path(key), self.root + target)
            return
        self.store.copy(key, target)
        if target.startswith(self._prefix):
            with self._lock:
                self._beat()
            self.add(target, self.store.stat(target).size)

    def delete(self, key: str) -> None:
        file = self.stat(key)
        if key not in self._held:
            with contextlib.suppress(FileNotFoundError):
                self.store.delete(key)
        with self._lock:
            self._folders[parent(key)].pop(key, None)
            if key in self._held:
                self._held.remove(key)
                self._room += file.size
                files.remove(self._path(key))

    def take_in(self) -> None:
        """Learns of the objects that are in the folder already."""
        for page in self.store.pages(self._prefix, delimiter=""):
            for file in page.files:
                key = file.path.removeprefix(self.root)
                self._folders[parent(key)][key] = file

    def reserve(self, nbytes: int) -> bool:
        """Once it has refused, it always does, so that a task's files lie with its receipt."""
        with self._lock:
            self._room -= nbytes
            if self._room < 0:
                self._until = 0
            return time.monotonic() < self._until

    def add(self, key: str, size: int, local: str | None = None) -> None:
        """`local` has its bytes, unless the store does."""
        with self._lock:
            if local:
                os.replace(local, self._path(key))
                self._held.add(key)
            elif key in self._held:
                self.delete(key)
            file = File(self.root + key, size, time.time_ns(), uuid.uuid4().hex)
            self._folders[parent(key)][key] = file

    def _path(self, key: str) -> str:
        return join(self._local, key.removeprefix(self._prefix))

    def _is_alive(self) -> bool:
        return (key := self._prefix + ALIVE) in self._folders[parent(key)]

    def _beat(self) -> None:
        """If another run has taken this one for dead and removed its folder, that is empty."""
        key = self._prefix + ALIVE
        if self._is_alive():
            if time.time() - self._seen_alive < _HEARTBEAT_SECONDS:
                return
            try:
                self.store.stat(key)
            except FileNotFoundError:
                self._folders.clear()
                self._held.clear()
                files.remove_tree(self._local)
                return
        self.store.write(key, b"")
        self.add(key, 0)
        self._seen_alive = time.time()


class _Upload:
    """Goes to a local file, and moves to the store if the room runs out."""

    def __init__(self, overlay: Overlay, key: str, local: str) -> None:
        self._overlay, self._key, self._local = overlay, key, local
        self._sizes: list[int] = []
        self._remote: Upload | None = None

    def send(self, data: bytes, last: bool) -> None:
        overlay, is_held = self._overlay, not self._remote and self._hold(data)
        if not is_held and last and not self._sizes:
            overlay.store.write(self._key, data)
        elif not is_held:
            (self._remote or self._move()).send(data, last)
        self._sizes.append(len(data))
        if last:
            overlay.add(self._key, sum(self._sizes), self._local if is_held else None)

    def abort(self) -> None:
        files.remove(self._local)
        if self._remote:
            self._remote.abort()

    def _hold(self, data: bytes) -> bool:
        try:
            if self._overlay.reserve(len(data)):
                os.makedirs(parent(self._local), exist_ok=True)
                with open(self._local, "ab") as file:
                    file.write(data)
                return True
        except OSError:
            # Others have filled the disk.
            self._overlay.reserve(1 << 62)
        return False

    def _move(self) -> Upload:
        self._remote = remote = self._overlay.store.upload(self._key)
        if self._sizes:
            with open(self._local, "rb") as file:
                for size in self._sizes:
                    remote.send(file.read(size), False)
        files.remove(self._local)
        return remote


def send(local: str, path: str) -> None:
    with open(local, "rb") as file, objects.create(path) as sink:
        while block := file.read(_COPY_BYTES):
            sink.write(block)
