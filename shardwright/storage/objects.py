"""Objects in a store, as files and folders."""

import contextlib
import functools
import io
import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from shardwright.storage import versions
from shardwright.storage.bucket import RangeError, StoreBucket, Upload
from shardwright.storage.paths import File
from shardwright.storage.threads import map_ahead

_LEAST_READ = 64 << 10
_MOST_READ_AHEAD = 8 << 20
_PART = 16 << 20
MOST_OBJECT_BYTES = 5 << 40


def locate(path: str) -> tuple[StoreBucket, str]:
    """The bucket of a gs:// or s3:// path, and the key in it."""
    scheme, _, inner = path.partition("://")
    name, _, key = inner.partition("/")
    if overlay := _overlay_of(path):
        return overlay, key
    # By process too, since a forked child must not talk on its parent's connections.
    with _connecting.setdefault(os.getpid(), threading.Lock()):
        return _bucket(scheme, name, endpoint_of(path), os.getpid()), key


def endpoint_of(path: str) -> str | None:
    if path.startswith("gs://"):
        return os.environ.get("STORAGE_EMULATOR_HOST")
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


_connecting: dict[int, threading.Lock] = {}
_overlays: dict[str, StoreBucket] = {}


@contextlib.contextmanager
def overlaid(folder: str, overlay: StoreBucket) -> Iterator[None]:
    """Within the block, it answers for all that lies in the folder."""
    _overlays[_as_prefix(folder)] = overlay
    try:
        yield
    finally:
        del _overlays[_as_prefix(folder)]


def _overlay_of(path: str) -> StoreBucket | None:
    return next((one for folder, one in _overlays.copy().items() if path.startswith(folder)), None)


@functools.cache
def _bucket(scheme: str, name: str, endpoint: str | None, process: int) -> StoreBucket:
    if scheme == "gs":
        from shardwright.storage.gcs import GcsBucket

        return GcsBucket(name, endpoint)
    from shardwright.storage.s3 import S3Bucket

    return S3Bucket(name, endpoint)


def stat(path: str) -> File | None:
    if (known := versions.current()) and (file := known.confirmed.get(path)):
        return file
    bucket, key = locate(path)
    with contextlib.suppress(FileNotFoundError):
        return bucket.stat(key) if key else None
    return None


def read(path: str, start: int = 0, stop: int | None = None) -> bytes:
    return (versions.current() or versions.Versions()).read(*locate(path), start, stop)


def read_head(path: str, size: int) -> bytes:
    try:
        return (versions.current() or versions.Versions()).read(*locate(path), 0, size, True)
    except RangeError:
        # It is empty.
        return b""


def is_folder(path: str) -> bool:
    bucket, prefix = locate(_as_prefix(path))
    with contextlib.suppress(FileNotFoundError):
        return any(
            page.files or page.folders or not prefix for page in bucket.pages(prefix, size=1)
        )
    return False


def entries(folder: str, most_files: float = math.inf) -> list[tuple[str, File | str]]:
    """By name, the files directly in a folder and the paths of its folders. A name may be both.

    Stops after the page that brings more than `most_files` files.
    """
    bucket, prefix = locate(_as_prefix(folder))
    start = len(bucket.root + prefix)
    found: list[tuple[str, File | str]] = []
    with contextlib.suppress(FileNotFoundError):
        for page in bucket.pages(prefix):
            # An object named as the folder is a placeholder, which some tools write.
            found += ((file.path[start:], file) for file in page.files if file.path[start:])
            found += ((key[len(prefix) : -1], bucket.root + key) for key in page.folders)
            if (most_files := most_files - len(page.files)) < 0:
                break
    return sorted(found, key=lambda entry: entry[0])


def copy(source: str, target: str) -> None:
    bucket, key = locate(source)
    (_overlay_of(target) or bucket).copy(key, target.removeprefix(bucket.root))


def abort_uploads(folder: str, is_dead: Callable[[str], bool]) -> None:
    """The unfinished ones below the folder, if `is_dead` says so of their keys."""
    bucket, prefix = locate(_as_prefix(folder))
    bucket.abort_uploads(prefix, is_dead)


def remove(path: str) -> None:
    bucket, key = locate(path)
    with contextlib.suppress(FileNotFoundError):
        bucket.delete(key)


def remove_if_empty(folder: str) -> None:
    """All there can be is a placeholder."""
    bucket, prefix = locate(_as_prefix(folder))
    with contextlib.suppress(FileNotFoundError):
        files, folders, following = bucket.page(prefix, "/", 2, None)
        if [file.path for file in files] == [bucket.root + prefix] and not (folders or following):
            bucket.delete(prefix)


def remove_tree(folder: str, start: str) -> None:
    bucket, prefix = locate(_as_prefix(folder))
    with contextlib.suppress(FileNotFoundError), ThreadPoolExecutor(32) as pool:
        for page in bucket.pages(prefix + start, delimiter=""):
            list(pool.map(remove, [file.path for file in page.files]))


def _as_prefix(folder: str) -> str:
    return folder if folder.endswith("/") else folder + "/"


class RangedFile(io.RawIOBase):
    """Reads an object by ranges. Seeking asks nothing, and no range starts at or past the end."""

    def __init__(self, path: str) -> None:
        self._bucket, self._key = locate(path)
        self._versions = versions.current() or versions.Versions()
        self.size = (self._versions.expected.get(path) or self._bucket.stat(self._key)).size
        self._position = 0
        self._held, self._held_at = b"", 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            raise OSError("it points to before its own start")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        stop = self.size if size is None or size < 0 else min(start + size, self.size)
        if start >= stop:
            return b""
        offset = start - self._held_at
        follows = 0 <= offset <= len(self._held)
        data = self._held[offset : stop - self._held_at] if follows else b""
        if (missing := start + len(data)) < stop:
            # Reading in order earns ever larger requests.
            ahead = min(2 * len(self._held), _MOST_READ_AHEAD) if follows else 0
            end = min(max(stop, missing + max(ahead, _LEAST_READ)), self.size)
            self._held, self._held_at = self.fetch(missing, end), missing
            data += self._held[: stop - missing]
        self._position = stop
        return data

    def blocks(self) -> Iterator[bytes]:
        """All of it, with the next block or two on their way."""
        starts = range(0, self.size, _PART)
        return map_ahead(lambda at: self.fetch(at, min(at + _PART, self.size)), starts, 2)

    def fetch(self, start: int, stop: int) -> bytes:
        data = self._versions.read(self._bucket, self._key, start, stop)
        if len(data) != stop - start:
            raise OSError("it changed while being read")
        return data


@contextlib.contextmanager
def create(path: str) -> Iterator["_PartSink"]:
    """An object that appears when the block ends well."""
    with ThreadPoolExecutor(1) as network:
        sink = _PartSink(*locate(path), network)
        try:
            yield sink
            sink.finish()
        except BaseException:
            sink.abort()
            raise


def part_bytes(number: int) -> int:
    """S3 takes 10,000 parts of at most 5 GB, so they grow."""
    return _PART << min(number // 1000, 8)


class _PartSink:
    """Uploads one part behind the caller. What fits in one part is written in one request."""

    def __init__(self, bucket: StoreBucket, key: str, network: ThreadPoolExecutor) -> None:
        self._bucket, self._key, self._network = bucket, key, network
        self._part = io.BytesIO()
        self._parts = 0
        self._upload: Upload | None = None
        self._sending: Future[None] | None = None

    def write(self, data: Any, /) -> None:
        rest = memoryview(data)
        rest = rest.cast("B") if rest.nbytes else memoryview(b"")
        # A full part waits, so that the last is never empty.
        while len(rest) > (room := part_bytes(self._parts) - self._part.tell()):
            self._part.write(rest[:room])
            rest = rest[room:]
            self._send(last=False)
        self._part.write(rest)

    def finish(self) -> None:
        if self._upload:
            self._send(last=True).result()
        else:
            self._bucket.write(self._key, self._part.getvalue())

    def abort(self) -> None:
        self._network.shutdown()
        if self._upload:
            with contextlib.suppress(OSError):
                self._upload.abort()

    def _send(self, last: bool) -> Future[None]:
        if self._sending:
            self._sending.result()
        self._upload = self._upload or self._bucket.upload(self._key)
        self._sending = self._network.submit(self._upload.send, self._part.getvalue(), last)
        self._part, self._parts = io.BytesIO(), self._parts + 1
        return self._sending
