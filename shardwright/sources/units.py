"""Many units as columns, so that a step need not make objects for each of a million files."""

import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardwright.dataset.file_columns import FILE_COLUMNS, FileColumns, columns_of, files_in
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.names import (
    bytes_of,
    coded,
    column_of_names,
    from_bytes,
    is_ascii,
    names_in,
    to_bytes,
)
from shardwright.sources.base import Piece, Unit
from shardwright.storage import File

_COLUMNS = ("name", *FILE_COLUMNS, "other_files", "layout")
"""Those from `path` to `version` are of the first file. `layout` is the rest of a unit, as JSON."""


class Units:
    def __init__(self, table: pa.RecordBatch) -> None:
        self.table = table

    @classmethod
    def of(cls, units: Sequence[Unit]) -> Self:
        names, files, notes, splits, *others = zip(*units, strict=True)
        # Units that share these most often share the very objects.
        keys = list(zip(map(id, notes), splits, *(map(id, one) for one in others), strict=True))
        examples = dict(zip(keys, units, strict=True))
        layouts = {key: json.dumps(unit[2:]) for key, unit in examples.items()}
        columns = [
            column_of_names(names),
            *columns_of([own[0] for own in files]),
            column_of_names([json.dumps(own[1:]) if len(own) > 1 else "" for own in files]),
            column_of_names([layouts[key] for key in keys]),
        ]
        return cls(pa.RecordBatch.from_arrays(columns, _COLUMNS))

    def for_files(self, examples: Array, names: pa.Array, files: FileColumns) -> Self:
        """A unit for each file, like the one of these that is its example."""
        rest = self.table.select(_COLUMNS[-2:]).take(arrays.from_numbers(examples))
        columns = [names, *files.table.select(FILE_COLUMNS).columns, *rest.columns]
        return type(self)(pa.RecordBatch.from_arrays(columns, _COLUMNS))

    @classmethod
    def joined(cls, parts: Iterable["Units"]) -> Self:
        return cls(pa.concat_batches([part.table for part in parts]))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(from_bytes(data))

    def to_bytes(self) -> bytes:
        """The same for the same units, which a pickle would not be."""
        return to_bytes(self.table)

    def take(self, places: Array) -> Self:
        return type(self)(self.table.take(arrays.from_numbers(places)))

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Unit]:
        firsts, places, layouts = self.first_files(), *self.layouts
        others = self.texts("other_files")
        for name, file, more, place in zip(
            self.names, firsts, others, places.tolist(), strict=True
        ):
            files = (file, *itertools.starmap(File, json.loads(more))) if more else (file,)
            yield Unit(name, files, *layouts[place][2:])

    def first_files(self) -> Iterator[File]:
        return files_in(self.table)

    def texts(self, column: str) -> list[str]:
        return names_in(self.table[column])

    @functools.cached_property
    def names(self) -> list[str]:
        return self.texts("name")

    @property
    def sizes(self) -> Array:
        """Of each one's first file."""
        return arrays.buffer_of(self.table["size"], np.int64)

    @property
    def have_one_file(self) -> bool:
        return not len(bytes_of(self.table["other_files"]))

    @functools.cached_property
    def layouts(self) -> tuple[Array, list[Unit]]:
        """Each one's place among the distinct layouts, and those, as units of no name or file."""
        places, texts = coded(self.table["layout"])
        distinct = json.loads(f"[{','.join(texts)}]")
        return places, [Unit("", (), *fields) for fields in distinct]

    @functools.cached_property
    def are_local(self) -> bool:
        """Whether each is one file, and none lies in a bucket."""
        paths = self.table["path"]
        return self.have_one_file and pc.all(pc.starts_with(paths, "/")).as_py()

    @property
    def is_ascii(self) -> bool:
        """Then the names and paths in `table` are spelled as the filesystem spells them."""
        return is_ascii(self.table["name"]) and is_ascii(self.table["path"])


class Pieces(Sequence[Piece]):
    """They become objects only when someone asks for one."""

    def __init__(self, units: Units, starts: Array, stops: Array) -> None:
        self.units, self.starts, self.stops = units, starts, stops

    @classmethod
    def of(cls, pieces: Sequence[Piece]) -> "Pieces":
        if isinstance(pieces, Pieces):
            return pieces
        units, starts, stops = zip(*pieces, strict=True)
        return cls(Units.of(units), np.array(starts, np.int64), np.array(stops, np.int64))

    @classmethod
    def from_bytes(cls, data: bytes) -> "Pieces":
        table = Units.from_bytes(data).table
        starts, stops = (arrays.numbers_of(table[name]) for name in ("start", "stop"))
        return cls(Units(table.select(_COLUMNS)), starts, stops)

    def to_bytes(self) -> bytes:
        table = self.units.table.append_column("start", arrays.from_numbers(self.starts))
        return Units(table.append_column("stop", arrays.from_numbers(self.stops))).to_bytes()

    @property
    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.to_bytes())

    @functools.cached_property
    def _objects(self) -> list[Piece]:
        return list(map(Piece, self.units, self.starts.tolist(), self.stops.tolist()))

    def __len__(self) -> int:
        return len(self.units)

    def __iter__(self) -> Iterator[Piece]:
        return iter(self._objects)

    def __getitem__(self, place: Any) -> Any:
        return self._objects[place]


def layouts_of(pieces: Sequence[Piece]) -> Iterable[Unit]:
    """Units that show every note, split, partition and path column of the pieces."""
    return pieces.units.layouts[1] if isinstance(pieces, Pieces) else (p.unit for p in pieces)


def layouts_by_name(pieces: Sequence[Piece]) -> dict[str, Unit]:
    """Likewise, for each unit."""
    if not isinstance(pieces, Pieces):
        return {piece.unit.name: piece.unit for piece in pieces}
    places, layouts = pieces.units.layouts
    return dict(zip(pieces.units.names, map(layouts.__getitem__, places.tolist()), strict=True))


def remote_units(pieces: Sequence[Piece]) -> Iterator[Unit]:
    """And perhaps some others."""
    if not (isinstance(pieces, Pieces) and pieces.units.are_local):
        yield from (piece.unit for piece in pieces)


def rows_in(pieces: Sequence[Piece]) -> int:
    if isinstance(pieces, Pieces):
        return int((pieces.stops - pieces.starts).sum())
    return sum(piece.stop - piece.start for piece in pieces)
