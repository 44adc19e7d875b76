"""Receipts for finished tasks, by which a retry or a later run reuses their work."""

import functools
import importlib.metadata
import json
from collections.abc import Callable
from typing import Any

import xxhash
from pydantic import Field

from shardwright import storage
from shardwright.pipelines.run import STAGING, Run
from shardwright.records.parts import Part
from shardwright.records.spills import Block
from shardwright.schemas.manifest import Document
from shardwright.storage import File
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
    repairs: dict[str, int] = Field(default_factory=dict)
    parts: list[Part] = Field(default_factory=list)
    blocks: list[Block] = Field(default_factory=list)
    strata: list[int] = Field(default_factory=list)
    """The rows of each label, when stratifying."""
    attachments: dict[str, str] = Field(default_factory=dict)
    """Other files that the task left beside its parts, by kind."""
    files: dict[str, int] = Field(default_factory=dict)
    """The size of every file that it wrote."""
    reused: bool = False

    @property
    def counters(self) -> dict[str, int]:
        return {
            "records_read": self.read,
            "records_written": self.read - self.rejected,
            "records_rejected": self.rejected,
        }


@functools.cache
def versions() -> dict[str, str]:
    return {"shardwright": VERSION} | {
        name: importlib.metadata.version(name) for name in _LIBRARIES
    }


def earlier_runs(run: Run) -> list[str]:
    """The staging folders in which finished work may lie."""
    root = storage.join(run.output, STAGING)
    folders = (storage.join(root, name) for name in storage.children(root))
    return [
        one
        for one in folders
        if one != run.staging and storage.is_folder(storage.join(one, "receipts"))
    ]


def once(run: Run, earlier: list[str], inputs: Any, work: Callable[[], Receipt]) -> Receipt:
    """The receipt for `inputs`, which must hold everything that decides the task's bytes."""
    key = xxhash.xxh3_128_hexdigest(json.dumps([inputs, versions()]).encode())
    name = storage.join("receipts", f"{key}.json")
    for folder in (run.staging, *earlier):
        if receipt := _adopt(run, folder, name):
            receipt = receipt.model_copy(update={"reused": receipt.reused or folder != run.staging})
            break
    else:
        receipt = work()
    # If a crash loses or cuts it, the task is simply done again.
    storage.write_bytes(storage.join(run.staging, name), receipt.to_bytes(), durable=False)
    return receipt


def _adopt(run: Run, folder: str, name: str) -> Receipt | None:
    """Links another run's files into this one's staging, and leaves that run as it is."""
    if not storage.stat(storage.join(folder, name)):
        return None
    try:
        receipt = Receipt.from_bytes(storage.read_bytes(storage.join(folder, name)))
        for file, size in receipt.files.items():
            found = storage.stat(storage.join(folder, "parts", storage.basename(file)))
            if found is None or found.size != size:
                return None
            if folder != run.staging:
                storage.link(found.path, storage.join(run.parts, storage.basename(file)))
        for _, referenced in referenced_files(run, receipt.attachments.get("referenced")):
            if storage.has_changed(referenced):
                return None
    except (OSError, ValueError):
        return None
    return receipt


def referenced_files(run: Run, attachment: str | None) -> list[tuple[str, File]]:
    """The files that a task's rows named, each with the name of the unit that named it."""
    lines = (
        storage.read_bytes(storage.join(run.parts, attachment)).splitlines() if attachment else []
    )
    return [(unit, File(*file)) for unit, file in map(json.loads, lines)]
