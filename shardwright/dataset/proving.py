"""Where a shard is proved: in this process, or in a second one.

Importing Beam and importing TensorFlow each keep one core busy. In two processes they overlap.
And after a fork, the parent's TensorFlow is of no use.
"""

import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

from shardwright import children, process
from shardwright.children import Advance
from shardwright.dataset import runtime
from shardwright.dataset.manifest import Shard
from shardwright.dataset.witnesses import Witness
from shardwright.errors import ShardwrightError, VerificationError, count
from shardwright.schemas.documents import Compression, Document
from shardwright.schemas.features.base import added_types

_OTHER_APIS = (
    *("__internal__", "compat", "distribute", "experimental", "feature_column", "lite", "mlir"),
    *("profiler", "saved_model", "summary", "test", "tpu", "train", "xla"),
)
"""They take a fifth of its import. A proof must use none, as two threads may not wake one."""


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
    is_intact: bool = False
    """Its files passed their strict check on the way in, which the digests extend to the shard."""


class Verification(Document):
    """A proof that held. One that does not raises VerificationError."""

    path: str
    records: int
    shards: int
    compared: bool = True
    """Whether there were digests from a source to compare the values with."""


def check(claim: Claim, advance: Advance) -> str | None:
    """What is wrong with the shard, if anything."""
    second = _second
    if second and claim.path.startswith(second.folder) and all(map(_is_importable, added_types())):
        return second.check(claim, advance)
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
    def __init__(self, threads: int, log: IO[bytes], folder: str = "") -> None:
        self.folder = folder
        self.child, self._log = children.Child(__name__, threads, log), log

    def check(self, claim: Claim, advance: Advance) -> str | None:
        try:
            return self.child.call(_check, (added_types(), claim), advance)
        except children.ChildEndedError as how:
            self._log.seek(0)
            said = self._log.read().decode(errors="replace").strip().splitlines()[-3:]
            raise ShardwrightError(
                f"TensorFlow's process ended {how} while verifying.\n"
                + "".join(f"  {line}\n" for line in said)
                + "If memory ran out, run again with fewer --workers. Finished work will be reused."
            ) from None


_second: _SecondProcess | None = None
_helpers: dict[int, _SecondProcess] = {}
_starting = threading.Lock()
_first_run = threading.Lock()


def _helper_of(pid: int) -> _SecondProcess:
    """Serves all of a forked process's runs, and ends when that closes its pipes by ending."""
    with _starting:
        if pid not in _helpers or _helpers[pid].child.has_ended:
            log = tempfile.TemporaryFile()  # noqa: SIM115
            _helpers[pid] = _SecondProcess(os.cpu_count() or 1, log)
        return _helpers[pid]


def spares_the_import() -> bool:
    """For a caller without TensorFlow. Only once, as one with many runs is better off with it."""
    can_start_python = bool(sys.executable) and not getattr(sys, "frozen", False)
    return can_start_python and "tensorflow" not in sys.modules and _first_run.acquire(False)


@contextlib.contextmanager
def in_second_process(threads: int, folder: str = "") -> Iterator[None]:
    """For the shards below `folder`, since a caller may have other runs in other threads."""
    global _second
    with tempfile.TemporaryFile() as log:
        _second = second = _SecondProcess(threads, log, folder)
        try:
            yield
        finally:
            # It only reads, so it may end at any point.
            second.child.end()
            _second = None


def _check(types: Sequence[type], claim: Claim, advance: Advance) -> str | None:
    """The user's `types` are defined here by being sent."""
    return check(claim, advance)


def _import_tensorflow() -> None:
    unused = ["keras", "jax", "pandas", "scipy", "h5py", "googleapiclient"]
    with process.importing(unused, later=(f"tensorflow._api.v2.{one}" for one in _OTHER_APIS)):
        runtime.tensorflow()
        import shardwright.dataset.verification  # noqa: F401


if __name__ == "__main__":
    children.serve(_import_tensorflow)
