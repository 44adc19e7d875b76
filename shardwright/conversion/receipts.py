"""Receipts for finished tasks, by which a retry or a later run reuses their work."""

import functools
import importlib.metadata
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import xxhash
from pydantic import Field

from shardwright import storage
from shardwright.conversion.job import STAGING, Job
from shardwright.errors import OutputError, SourceError
from shardwright.records import frames
from shardwright.records.parts import Part, check_marks, checksum
from shardwright.records.spills import SpillBlock, read_block
from shardwright.schemas.documents import Document
from shardwright.storage import File
from shardwright.storage.threads import map_ahead
from shardwright.version import VERSION

_LIBRARIES = (
    "apache-beam",
    "tensorflow",
    "pyarrow",
    "numpy",
    "numba",
    "isal",
    "pillow",
    "simplejpeg",
    "opencv-python-headless",
)


class Receipt(Document):
    read: int = 0
    rejected: int = 0
    dropped: int = 0
    added: int = 0
    repairs: dict[str, int] = Field(default_factory=dict)
    parts: list[Part] = Field(default_factory=list)
    blocks: list[SpillBlock] = Field(default_factory=list)
    strata: list[int] = Field(default_factory=list)
    """The rows of each label, when stratifying."""
    cuts: dict[str, int] = Field(default_factory=dict)
    """When grouping: counts of the groups, their records, and the steps that are left out."""
    attachments: dict[str, str] = Field(default_factory=dict)
    """Other files that the task left beside its parts, by kind."""
    files: dict[str, int] = Field(default_factory=dict)
    """The size of every file that it wrote."""
    checksums: dict[str, str] = Field(default_factory=dict)
    """Of its attachments. Parts, marks and blocks have checksums of their own."""
    reused: bool = False
    seal: str = ""
    """The checksum of all the rest."""

    def sealed(self) -> "Receipt":
        rest = self.model_copy(update={"seal": ""}).to_bytes()
        return self.model_copy(update={"seal": xxhash.xxh3_64_hexdigest(rest)})

    @property
    def counters(self) -> dict[str, int]:
        return {
            "records_read": self.read,
            "records_written": self.read + self.added - self.dropped - self.rejected,
            "records_rejected": self.rejected,
        }


@functools.cache
def versions() -> dict[str, str]:
    return {"shardwright": VERSION} | {
        name: importlib.metadata.version(name) for name in _LIBRARIES
    }


def earlier_runs(job: Job) -> list[str]:
    """The staging folders in which finished work may lie."""
    root = storage.join(job.output, STAGING)
    folders = (storage.join(root, name) for name in storage.children(root))
    return [
        one
        for one in folders
        if one != job.staging and storage.is_folder(storage.join(one, "receipts"))
    ]


def once(job: Job, earlier: list[str], inputs: Any, work: Callable[[], Receipt]) -> Receipt:
    """The receipt for `inputs`, which must hold everything that decides the task's bytes."""
    key = xxhash.xxh3_128_hexdigest(json.dumps([inputs, versions()]).encode())
    name = storage.join("receipts", f"{key}.json")
    for folder in (job.staging, *earlier):
        if receipt := _adopt(job, folder, name):
            receipt = receipt.model_copy(update={"reused": receipt.reused or folder != job.staging})
            break
    else:
        receipt = work()
    # If a crash loses or cuts it, the task is simply done again.
    storage.write_bytes(storage.join(job.staging, name), receipt.sealed().to_bytes(), durable=False)
    return receipt


def _adopt(job: Job, folder: str, name: str) -> Receipt | None:
    """Links another run's files into this one's staging, and leaves that run as it is."""
    if not storage.stat(storage.join(folder, name)):
        return None
    try:
        receipt = Receipt.from_bytes(storage.read_bytes(storage.join(folder, name)))
        parts = storage.join(folder, "parts")
        if receipt != receipt.sealed() or not _is_sound(receipt, parts):
            return None
        for file in receipt.files if folder != job.staging else ():
            file = storage.basename(file)
            storage.link(storage.join(parts, file), storage.join(job.parts, file))
        for _, referenced in attached_lines(job.parts, receipt.attachments.get("referenced")):
            if storage.has_changed(File(*referenced)):
                return None
    except (OSError, ValueError, SourceError, OutputError):
        return None
    return receipt


def _is_sound(receipt: Receipt, folder: str) -> bool:
    """Reads all that the task wrote. Damage may also raise."""
    for file, size in receipt.files.items():
        found = storage.stat(storage.join(folder, storage.basename(file)))
        if found is None or found.size != size:
            return False
    for part in receipt.parts:
        check_marks(folder, part)
        blocks = frames.read_blocks(storage.join(folder, part.file))
        if sum(len(block.records) for block in blocks) != part.records:
            return False
    for block in receipt.blocks:
        read_block(folder, block)
    return all(
        checksum(storage.join(folder, file)) == value for file, value in receipt.checksums.items()
    )


def attached_lines(folder: str, *attachments: str | None) -> Iterator[Any]:
    for name in filter(None, attachments):
        lines = storage.read_bytes(storage.join(folder, name)).splitlines()
        # Many at a call, which costs several times what a short line does.
        for start in range(0, len(lines), 1024):
            yield from json.loads(b"[%b]" % b",".join(lines[start : start + 1024]))


def concatenate(files: Iterable[str], path: str) -> None:
    with storage.create(path) as sink:
        for data in map_ahead(storage.read_bytes, files):
            sink.write(data)
