"""Any files, each as its path and its bytes, for formats that only the user's library reads."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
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
from shardwright.sources.units import Pieces, Units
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

    def weigh(self, units: Units) -> arrays.Array:
        return units.sizes + np.diff(arrays.buffer_of(units.table["name"], np.int64, extra=1))

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        units = Pieces.of(pieces).units
        cuts = np.flatnonzero(np.diff(np.cumsum(units.sizes) // BATCH_BYTES)) + 1
        for places in np.split(np.arange(len(units)), cuts):
            own = units.take(places)
            found, problems = {"path": arrays.from_texts(own.names)}, []
            if "bytes" in columns:
                found["bytes"] = _contents(own)
                problems = [
                    Problem(row, "bytes", "is larger than 2 GB, the limit for a file in a record")
                    for row in np.flatnonzero(own.sizes > _MOST_BYTES).tolist()
                ]
            rows = pa.RecordBatch.from_arrays(list(found.values()), list(found))
            yield Batch(rows, [Origin(name, 0, 1) for name in own.names], problems=problems)


def _contents(units: Units) -> pa.Array:
    if not units.are_local:
        return column_of_files(list(map_ahead(_content, units, 32)))
    if units.is_ascii and units.sizes.max() < BATCH_BYTES:
        from shardwright.records.local_files import read_files

        if not (contents := read_files(units.table["path"], units.sizes)).null_count:
            return contents
    return column_of_files(list(map(_content, units)))


def _content(unit: Unit) -> bytes:
    with reading(unit.name, "a file"):
        file = unit.files[0]
        return storage.read_bytes(file.path) if file.size <= _MOST_BYTES else b""
