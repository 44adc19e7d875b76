"""Where a shard is proved: in this process, or in a second one.

Importing Beam and importing TensorFlow each keep one core busy. In two processes they overlap.
And after a fork, the parent's TensorFlow is of no use.
"""

import contextlib
import multiprocessing
import os
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import IO, Any, NamedTuple

from shardwright import process
from shardwright.dataset import runtime
from shardwright.dataset.manifest import Shard
from shardwright.dataset.witnesses import Witness
from shardwright.errors import ShardwrightError, VerificationError, count
from shardwright.schemas.documents import Compression, Document
from shardwright.schemas.features.base import added_types

Advance = Callable[[int], None]

_KEEP_FREED_PAGES = {"MALLOC_TRIM_THRESHOLD_": "268435456", "MALLOC_MMAP_THRESHOLD_": "33554432"}
"""Or glibc would give back each batch's memory, and fault it in again for the next."""


class Claim(NamedTuple):
    """What a file is said to hold."""

    path: str
    shard: Shard
    schema_spec: dict[str, Any]
    compression: Compression
    record_bytes: int
    thorough: bool = False
    """Has every JPEG decoded."""
    witnesses: Sequence[Witness] = ()


class Verification(Document):
    """A proof that held. One that does not raises VerificationError."""

    path: str
    records: int
    shards: int
    compared: bool = True
    """Whether there were digests from a source to compare the values with."""


def check(claim: Claim, advance: Advance) -> str | None:
    """What is wrong with the shard, if anything."""
    if _second and all(map(_is_importable, added_types())):
        return _second.check(claim, advance)
    if process.has_stranded_tensorflow:
        return _helper_of(os.getpid()).check(claim, advance)
    from shardwright.dataset.verification import verifier_for

    verifier = verifier_for(claim.schema_spec, claim.compression)
    return verifier.check(claim, advance)


def _is_importable(kind: type) -> bool:
    """A script's own class is not: importing the script would run it again."""
    return kind.__module__ != "__main__"


def verification_error(problems: list[str], shards: int, outcome: str = "") -> VerificationError:
    more = f"  and {len(problems) - 10:,} more\n" if len(problems) > 10 else ""
    return VerificationError(
        f"{len(problems):,} of {count(shards, 'shard')} failed verification{outcome}.\n"
        + "".join(f"  {problem}\n" for problem in problems[:10])
        + f"{more}Convert again. If it fails again, check the disk, and then report a bug.",
        {"problems": problems},
    )


class _SecondProcess:
    def __init__(self, threads: int, log: IO[bytes]) -> None:
        ours, theirs = zip(*(multiprocessing.Pipe() for _ in range(threads)), strict=True)
        descriptors = [pipe.fileno() for pipe in theirs]
        self.child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *map(str, descriptors)],
            env=_KEEP_FREED_PAGES | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(sys.path)},
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            # Ctrl-C is the launcher's to handle.
            process_group=0,
        )
        self.is_broken = False
        self._log, self._idle = log, queue.SimpleQueue[Connection]()
        for mine, other in zip(ours, theirs, strict=True):
            self._idle.put(mine)
            other.close()

    def check(self, claim: Claim, advance: Advance) -> str | None:
        pipe = self._idle.get()
        try:
            pipe.send((claim, [*filter(_is_importable, added_types())]))
            while isinstance(answer := pipe.recv(), int):
                advance(answer)
        except BaseException as error:
            # Or what is left of this answer would be taken for the next one's.
            pipe.close()
            self.is_broken = True
            if isinstance(error, EOFError | ConnectionError):
                raise self._death() from None
            raise
        finally:
            self._idle.put(pipe)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _death(self) -> ShardwrightError:
        code = self.child.wait()
        self._log.seek(0)
        said = self._log.read().decode(errors="replace").strip().splitlines()[-3:]
        return ShardwrightError(
            f"TensorFlow's process ended with code {code} while verifying.\n"
            + "".join(f"  {line}\n" for line in said)
            + "If memory ran out, run again with fewer --workers. Finished work will be reused."
        )


_second: _SecondProcess | None = None
_helpers: dict[int, _SecondProcess] = {}
_starting = threading.Lock()


def _helper_of(pid: int) -> _SecondProcess:
    """Serves all of a forked process's runs, and ends when that closes its pipes by ending."""
    with _starting:
        if pid not in _helpers or _helpers[pid].is_broken:
            log = tempfile.TemporaryFile()  # noqa: SIM115
            _helpers[pid] = _SecondProcess(os.cpu_count() or 1, log)
        return _helpers[pid]


@contextlib.contextmanager
def in_second_process(threads: int) -> Iterator[None]:
    global _second
    with tempfile.TemporaryFile() as log:
        _second = second = _SecondProcess(threads, log)
        try:
            yield
        finally:
            # It only reads, so it may end at any point.
            second.child.kill()
            second.child.wait()
            _second = None


def _serve(pipe: Connection) -> None:
    try:
        while True:
            claim, _types = pipe.recv()
            try:
                pipe.send(check(claim, pipe.send))
            except Exception as error:
                pipe.send(error)
    finally:
        # The launcher is gone, or has given up.
        os._exit(1)


if __name__ == "__main__":
    process.dedicate()
    with process.importing(without=["keras", "pandas", "scipy", "h5py", "googleapiclient"]):
        runtime.tensorflow()
        import shardwright.dataset.verification  # noqa: F401
    first, *others = (Connection(int(descriptor)) for descriptor in sys.argv[1:])
    for other in others:
        threading.Thread(target=_serve, args=[other]).start()
    _serve(first)
