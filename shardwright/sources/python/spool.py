"""A spool: files of Arrow streams or Examples, and the index of those that count."""

import base64
import dataclasses
import functools
import json
import uuid
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.schemas import arrays
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Feature
from shardwright.sources.python.columns import Column
from shardwright.sources.python.widening import Tally
from shardwright.storage import File

_EXAMPLE_FILE_BYTES = 32 << 20
_MESSAGES = ("tensorflow.Example", "tensorflow.SequenceExample")

Held = list[tuple[dict[str, Column], int]]
"""Slices of the caller's own arrays, each with its number of rows."""

held: dict[str, Held] = {}
"""By the path of its index: what workers in this process read in place of files."""


@dataclass
class Segment:
    """A run of batches at which reading can start."""

    start: int
    """An offset in its file, or a position among the held slices."""
    rows: int = 0
    nbytes: int = 0


@dataclass
class SpoolFile:
    file: File | None = None
    """None if its rows are held in memory."""
    segments: list[Segment] = field(default_factory=list)

    @property
    def nbytes(self) -> int:
        return sum(segment.nbytes for segment in self.segments)


@dataclass
class Spool:
    files: list[SpoolFile] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    columns: dict[str, None] = field(default_factory=dict)
    """Every name that the records have, including those that the job leaves out."""
    types: dict[str, pa.DataType | None] = field(default_factory=dict)
    """Of the columns that came as Arrow. None where the type changed."""
    form: dict[str, Any] = field(default_factory=dict)
    """The kind of record and the structure, where marked batches tell them."""
    examples: list[File] = field(default_factory=list)
    """TFRecord files, of the elements that were Examples already."""
    folder: str = field(default_factory=lambda: storage.absolute("."))
    """Where relative paths start: the caller's working folder, which a worker need not share."""

    def note_type(self, name: str, arrow: pa.DataType | None) -> None:
        if isinstance(getattr(arrow, "value_type", None), pa.BaseExtensionType):
            # Arrow cannot read back the type of what pandas.cut gives.
            arrow = None
        self.types[name] = arrow if self.types.get(name, arrow) == arrow else None

    def extend(self, other: "Spool", declared: Declared) -> None:
        self.tally.add(other.tally, declared)
        self.files += other.files
        self.examples += other.examples
        self.columns |= other.columns
        self.form |= other.form
        for name, arrow in other.types.items():
            self.note_type(name, arrow)

    def write_index(self, path: str) -> None:
        features = dict.fromkeys(self.columns, "the job leaves it out") | self.tally.features
        types = pa.schema({name: arrow for name, arrow in self.types.items() if arrow is not None})
        index = {
            "files": [dataclasses.astuple(one) for one in self.files],
            "features": {n: f if isinstance(f, str) else f.to_spec() for n, f in features.items()},
            "form": self.form,
            "examples": self.examples,
            "folder": self.folder,
            "unsure": sorted(self.tally.unsure),
            "types": base64.b64encode(types.serialize()).decode(),
        }
        storage.write_bytes(path, json.dumps(index).encode(), durable=False)


@functools.lru_cache(maxsize=2)
def read_index(path: str) -> Spool:
    index = json.loads(storage.read_bytes(path))
    files = [
        SpoolFile(file and File(*file), [Segment(*one) for one in segments])
        for file, segments in index["files"]
    ]
    features = {
        name: spec if isinstance(spec, str) else Feature.from_spec(spec)
        for name, spec in index["features"].items()
    }
    types = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(index["types"])))
    tally = Tally(features, set(index["unsure"]))
    by_name = {one.name: one.type for one in types}
    examples = [File(*one) for one in index["examples"]]
    return Spool(
        files, tally, dict.fromkeys(features), by_name, index["form"], examples, index["folder"]
    )


def as_batch(columns: dict[str, pa.Array], rows: int) -> pa.RecordBatch:
    """It keeps its number of rows even without a column."""
    if not columns:
        return pa.record_batch([pa.nulls(rows)], [""]).select([])
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))


def is_example(element: Any) -> bool:
    name = getattr(getattr(element, "DESCRIPTOR", None), "full_name", None)
    return isinstance(element, bytes) or name in _MESSAGES


class ExampleFiles:
    """Adds each file that it has written to `files`."""

    def __init__(self, folder: str, files: list[File]) -> None:
        self._folder, self._files = folder, files
        self._records: list[bytes] = []
        self._nbytes = 0

    def add(self, example: Any) -> None:
        self._records.append(example if isinstance(example, bytes) else example.SerializeToString())
        self._nbytes += len(self._records[-1]) + 16
        if self._nbytes >= _EXAMPLE_FILE_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._records:
            return
        from shardwright.records import kernels

        records, self._records, self._nbytes = self._records, [], 0
        gap = bytes(kernels.FOOTER + kernels.HEADER)
        data = bytearray(gap).join([b"", *records, b""])[kernels.FOOTER : -kernels.HEADER]
        sizes = np.fromiter(map(len, records), np.int64, len(records)) + len(gap)
        kernels.frame(arrays.offsets_from(sizes), np.frombuffer(data, np.uint8))
        path = storage.join(self._folder, f"{uuid.uuid4().hex}.tfrecord")
        storage.write_bytes(path, bytes(data), durable=False)
        self._files.append(storage.stat(path) or File(path, len(data), 0))
