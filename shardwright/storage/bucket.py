"""What we ask of an object store, and how its errors become those of a filesystem."""

import errno
import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from shardwright.errors import StoreUnavailableError, lacks_descriptors
from shardwright.storage.paths import File
from shardwright.storage.retries import PASSING_STATUSES, Retrier

CONNECTIONS = 128
"""To one bucket from one process. Further requests wait."""

F = TypeVar("F", bound=Callable[..., Any])


class ConditionError(OSError):
    """The object is not the version that a write required."""


class RangeError(OSError):
    """The object ends before the range begins."""


class KeyPage(NamedTuple):
    files: list[File]
    folders: list[str]
    """Keys that end in a slash."""
    following: str | None


class Fetched(NamedTuple):
    data: bytes
    version: str
    """Empty if the store did not tell."""


class Upload(Protocol):
    """An object in parts, which appears only with the last."""

    def send(self, data: bytes, last: bool) -> None: ...

    def abort(self) -> None: ...


def request(method: F) -> F:
    """Marks a bucket's method as safe to repeat, and has it repeated while the store falters."""

    @functools.wraps(method)
    def retried(bucket: "StoreBucket", key: str, *arguments: Any) -> Any:
        def once() -> Any:
            try:
                with bucket.connections:
                    return method(bucket, key, *arguments)
            except Exception as error:
                if (status := bucket.status_of(error)) is None:
                    raise
                raise _os_error(status, bucket.root + key, error) from error

        return bucket.retrier.call(method.__name__, once)

    return cast(F, retried)


def _os_error(status: int, path: str, error: Exception) -> OSError:
    reason = " ".join(str(error).split()).rstrip(".")[:500]
    if status in PASSING_STATUSES and not lacks_descriptors(error):
        return StoreUnavailableError(f"the store of {path} is unavailable: {reason}")
    if status == 404:
        return FileNotFoundError(errno.ENOENT, "No such object or bucket", path)
    return {412: ConditionError, 416: RangeError}.get(status, OSError)(
        f"{path} was refused: {reason}"
    )


class StoreBucket(ABC):
    def __init__(self, scheme: str, name: str) -> None:
        self.name = name
        self.root = f"{scheme}://{name}/"
        self.retrier = Retrier()
        self.connections = threading.Semaphore(CONNECTIONS)

    @abstractmethod
    def status_of(self, error: Exception) -> int | None:
        """The HTTP status that a client's error amounts to. None if it is not the client's."""

    @abstractmethod
    def stat(self, key: str) -> File: ...

    @abstractmethod
    def page(self, prefix: str, delimiter: str, size: int, token: str | None) -> KeyPage: ...

    @abstractmethod
    def fetch(self, key: str, start: int, stop: int | None) -> Fetched:
        """A range must hold at least one of the object's bytes."""

    @abstractmethod
    def write(self, key: str, data: bytes, if_version: str | None = None) -> None:
        """An empty `if_version` requires that the object is absent."""

    @abstractmethod
    def upload(self, key: str) -> Upload: ...

    @abstractmethod
    def copy(self, key: str, target: str) -> None:
        """Within the bucket, without moving the bytes through this machine."""

    @abstractmethod
    def delete(self, key: str) -> None: ...

    def abort_uploads(self, prefix: str, is_dead: Callable[[str], bool]) -> None:  # noqa: B027
        """Nothing, for a store in which an unfinished upload is neither listed nor billed."""

    def read(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        return self.fetch(key, start, stop).data

    def pages(self, prefix: str, delimiter: str = "/", size: int = 1000) -> Iterator[KeyPage]:
        yield (page := self.page(prefix, delimiter, size, None))
        while page.following:
            yield (page := self.page(prefix, delimiter, size, page.following))
