"""What must be unpacked to be read in any order lies in the running job's staging, once."""

import hashlib
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from shardwright.errors import ShardwrightError, SourceError, output_error
from shardwright.storage import files, sinks
from shardwright.storage.paths import File, join


class Lender(Protocol):
    @property
    def scratch(self) -> str: ...


_lenders: weakref.WeakValueDictionary[int, Lender] = weakref.WeakValueDictionary()
_folders: set[str] = set()
_held: dict[Any, Any] = {}
_locks: dict[Any, threading.RLock] = {}
_lending = threading.Lock()


def lend_scratch(lender: Lender) -> None:
    """Lets archives be unpacked in a scratch folder, for as long as its lender lives."""
    with _lending:
        _lenders.pop(id(lender), None)
        _lenders[id(lender)] = lender
        if lender.scratch not in _folders:
            # What is held is one job's, so that a process which runs many does not grow.
            _folders.add(lender.scratch)
            _held.clear()
            _locks.clear()


def once(key: Any, make: Callable[[], Any]) -> Any:
    """Made by one thread, and held for all."""
    if (value := _held.get(key)) is None:
        with _locks.setdefault(key, threading.RLock()):
            if (value := _held.get(key)) is None:
                value = _held[key] = make()
    return value


def staged(origin: File, kind: str, blocks: Callable[[], Iterable[bytes]]) -> str:
    """The path of a file with these blocks, unless some worker has written it already."""

    def write() -> str:
        name = hashlib.sha256(ascii(origin).encode()).hexdigest()
        if not files.stat(path := join(_folder(origin), f"unpacked-{name}-{kind}")):
            try:
                with sinks.create(path, durable=False) as sink:
                    for block in blocks():
                        sink.write(block)
            except OSError as error:
                raise _blamed(error, origin, path) from None
        return path

    if not files.stat(path := once((origin, kind), write)):
        # It lay with another job of this process, which has ended.
        _held.pop((origin, kind), None)
        path = once((origin, kind), write)
    return path


def _blamed(error: OSError, origin: File, path: str) -> ShardwrightError | OSError:
    is_source = error.filename and origin.path.startswith(str(error.filename))
    return error if is_source or not error.errno else output_error(error, path)


def has_folder() -> bool:
    return bool(_lenders)


def _folder(origin: File) -> str:
    with _lending:
        for lender in reversed(list(_lenders.values())):
            return lender.scratch
    raise SourceError(
        f"{origin.path} is compressed, and only a source can be read so.\nUnpack it first.",
        {"file": origin.path},
    )
