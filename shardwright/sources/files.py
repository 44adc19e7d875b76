"""Any files, each as its path and its bytes, for formats that only the user's library reads."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import pyarrow as pa

from shardwright import storage
from shardwright.schemas import arrays
from shardwright.schemas.checks import Problem
from shardwright.schemas.features import Feature, Tensor
from shardwright.schemas.features.media import column_of_files
from shardwright.sources.base import (
    BATCH_BYTES,
    Batch,
    Description,
    Origin,
    Piece,
    Source,
    Unit,
    reading,
)
from shardwright.storage.threads import map_ahead

_FEATURES: dict[str, Feature | str] = {
    "path": Tensor.model_construct(dtype="string"),
    "bytes": Tensor.model_construct(dtype="binary"),
}
_MOST_BYTES = 2**31 - 1


class Files(Source):
    name: ClassVar[str] = "files"
    suffixes: ClassVar[tuple[str, ...]] = ("",)
    is_table: ClassVar[bool] = False
    splits_by_name: ClassVar[bool] = True
    one_row_a_unit: ClassVar[bool] = True

    def describe(self, unit: Unit) -> Description:
        return Description(_FEATURES, 1, unit.files[0].size + len(unit.name))

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        for units in _in_batches(pieces):
            found, problems = {"path": arrays.from_texts([unit.name for unit in units])}, []
            if "bytes" in columns:
                is_remote = storage.is_remote(units[0].files[0].path)
                contents = list(
                    map_ahead(_content, units, 32) if is_remote else map(_content, units)
                )
                found["bytes"] = column_of_files([one or b"" for one in contents])
                problems = [
                    Problem(row, "bytes", "is larger than 2 GB, the limit for a file in a record")
                    for row, one in enumerate(contents)
                    if one is None
                ]
            rows = pa.RecordBatch.from_arrays(list(found.values()), list(found))
            yield Batch(rows, [Origin(unit.name, 0, 1) for unit in units], problems=problems)


def _in_batches(pieces: Sequence[Piece]) -> Iterator[list[Unit]]:
    units, nbytes = [], 0
    for unit, *_ in pieces:
        units.append(unit)
        if (nbytes := nbytes + unit.files[0].size) >= BATCH_BYTES:
            yield units
            units, nbytes = [], 0
    if units:
        yield units


def _content(unit: Unit) -> bytes | None:
    with reading(unit.name, "a file"):
        file = unit.files[0]
        return storage.read_bytes(file.path) if file.size <= _MOST_BYTES else None
