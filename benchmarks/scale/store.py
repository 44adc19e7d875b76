"""An object store in memory, which counts how long a real one would have kept its caller."""

import threading
from concurrent.futures import ThreadPoolExecutor

from sortedcontainers import SortedDict

from shardwright.storage import File
from shardwright.storage.bucket import Fetched, KeyPage, StoreBucket

_REQUEST_SECONDS = 0.03
_CLIENT_SECONDS = 0.001
"""Of a request, what threads cannot share."""
_BYTES_A_SECOND = 100e6
_thread = threading.local()
_submit = ThreadPoolExecutor.submit


def submit(pool, work, /, *arguments, **named):
    """Stands in for a pool's own, and tells the store how many threads share the waiting."""

    def run():
        _thread.peers = pool._max_workers
        return work(*arguments, **named)

    return _submit(pool, run)


class Store(StoreBucket):
    def __init__(self) -> None:
        super().__init__("s3", "simulated")
        self.objects = SortedDict()
        """Each one's bytes, and the size that it is listed with."""
        self.waited = 0.0
        self.lock = threading.RLock()

    def put(self, key: str, data: bytes = b"", size: int | None = None) -> None:
        """Without a request."""
        with self.lock:
            self.objects[key] = data, len(data) if size is None else size

    def _request(self, nbytes: int = 0) -> None:
        shared = max(_REQUEST_SECONDS / getattr(_thread, "peers", 1), _CLIENT_SECONDS)
        with self.lock:
            self.waited += shared + nbytes / _BYTES_A_SECOND

    def _get(self, key: str) -> tuple[bytes, int]:
        if (found := self.objects.get(key)) is None:
            self._request()
            raise FileNotFoundError(key)
        return found

    def status_of(self, error: Exception) -> None:
        return None

    def stat(self, key: str) -> File:
        size = self._get(key)[1]
        self._request()
        return File(self.root + key, size, 1 << 60, "0123456789abcdef" * 2)

    def page(self, prefix: str, delimiter: str, size: int, token: str | None) -> KeyPage:
        files, folders, start = [], [], token or prefix
        with self.lock:
            self._request()
            keys = self.objects.irange(start)
            while (key := next(keys, None)) is not None and key.startswith(prefix):
                if len(files) + len(folders) == size:
                    return KeyPage(files, folders, key)
                if delimiter and (end := key.find(delimiter, len(prefix)) + 1):
                    folders.append(key[:end])
                    keys = self.objects.irange(key[:end] + "\U0010ffff")
                else:
                    listed = self.objects[key][1]
                    files.append(File(self.root + key, listed, 1 << 60, "0123456789abcdef" * 2))
        return KeyPage(files, folders, None)

    def fetch(self, key: str, start: int, stop: int | None) -> Fetched:
        data = bytes(memoryview(self._get(key)[0])[start:stop])
        self._request(len(data))
        return Fetched(data, "0123456789abcdef" * 2)

    def write(self, key: str, data: bytes, if_version: str | None = None) -> None:
        self._request(len(data))
        self.put(key, data)

    def upload(self, key: str) -> "_Upload":
        return _Upload(self, key)

    def copy(self, key: str, target: str) -> None:
        self._request()
        self.put(target, *self._get(key))

    def delete(self, key: str) -> None:
        with self.lock:
            self._request()
            self.objects.pop(key, None)


class _Upload:
    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key, self._parts = store, key, []

    def send(self, data: bytes, last: bool) -> None:
        # A file that is joined from every page's is never read again.
        if len(self._parts) < 8:
            self._parts.append(data)
        self._store._request(len(data))
        if last:
            self._store.put(self._key, b"".join(self._parts))

    def abort(self) -> None:
        self._parts.clear()
