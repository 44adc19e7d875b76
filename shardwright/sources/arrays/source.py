"""NumPy and HDF5 files. The first axis counts records, unless each file is one."""

import contextlib
import itertools
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa

from shardwright.errors import SchemaError, SourceError, count, show_bytes, some
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.sources.arrays import features, layouts, values
from shardwright.sources.arrays.features import LABEL
from shardwright.sources.arrays.files import Note, Opened, open_unit
from shardwright.sources.arrays.packing import Unpacked, unpacked
from shardwright.sources.arrays.stored import Stored
from shardwright.sources.base import (
    BATCH_BYTES,
    Batch,
    Description,
    Listed,
    Origin,
    Piece,
    Replay,
    Source,
    Unit,
    reading,
)
from shardwright.sources.python.spool import as_batch

FILE_COLUMN = "file"
"""The name of a record's file, for a job that asks for this column."""
_MOST_ROWS = 1 << 17
_MOST_ROW_BYTES = 2 << 30
_FILES_ARE_RECORDS = (
    "Each file was taken as one record. If its first axis counts records, declare one record's "
    "shape with --schema."
)


class Arrays(Source):
    name: ClassVar[str] = "arrays"
    suffixes: ClassVar[tuple[str, ...]] = (".npy", ".npz", ".h5", ".hdf5", ".hdf")
    is_table: ClassVar[bool] = False
    joins_files: ClassVar[bool] = True
    has_class_folders: ClassVar[bool] = True

    @classmethod
    def takes_name(cls, name: str) -> bool:
        return True

    def select(self, files: Iterable[Listed], ignored: Counter[str]) -> Iterator[Unit]:
        return layouts.units_in(Replay.of(self.own_files, files, ignored), self)

    def describe(self, unit: Unit) -> Description:
        note = Note.of(unit)
        is_record = note.is_record
        with self._open(unit) as opened:
            if not opened:
                raise SourceError(f"{unit.name} holds no array. Leave it out of the source.")
            wanted = {n: features.storable(n, one) for n, one in opened.items() if self._wants(n)}
            rows = 1 if is_record else _common_length(unit, wanted)
            forms = tuple(
                (n, features.form_of(one.stored, is_record, rows)) for n, one in opened.items()
            )
            for name in wanted:
                with opened[name].reading():
                    wanted[name].check_integrity()
        row_bytes = sum(one.row_bytes * (one.length if is_record else 1) for one in wanted.values())
        if row_bytes > _MOST_ROW_BYTES:
            raise SourceError(
                f"one record of {unit.name} would hold {show_bytes(row_bytes)}, and the limit is "
                "2 GB.\nSave the array with a first axis that counts smaller records."
            )
        if self._names_files:
            forms = ((FILE_COLUMN, (np.dtype(str), ())), *forms)
        remarks = [_FILES_ARE_RECORDS] * (is_record and not self._declares_shape)
        if packed := [name for name, one in wanted.items() if isinstance(one, Unpacked)]:
            remarks.append(f"Applied scale_factor and add_offset to {some(packed)}.")
        return Description(
            features.features_of(forms) if note.label is None else features.labelled(forms),
            rows,
            rows * row_bytes,
            None if is_record else _cuts(list(wanted.values()), rows, row_bytes),
            frozenset(name for name, one in opened.items() if features.may_hold_nulls(one.stored)),
            remarks=tuple(filter(None, [*remarks, note.remark])),
        )

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        if Note.of(pieces[0].unit).is_record:
            yield from self._read_records([piece.unit for piece in pieces], columns)
            return
        for unit, start, stop in pieces:
            with self._open(unit) as opened:
                chosen = {n: features.storable(n, opened[n]) for n in columns if n in opened}
                row_bytes = sum(one.row_bytes for one in chosen.values())
                step = min(_MOST_ROWS, BATCH_BYTES // max(1, row_bytes) + 1)
                for first in range(start, stop, step):
                    last, found = min(stop, first + step), {}
                    for name, stored in chosen.items():
                        with opened[name].reading():
                            found[name] = values.from_numpy(
                                stored.rows(first, last), features.from_objects
                            )
                    batch = self._batch(found, [unit], first, last - first)
                    batch.referenced = [(0, f) for one in chosen.values() for f in one.files_read()]
                    yield batch

    def _read_records(self, units: list[Unit], columns: Sequence[str]) -> Iterator[Batch]:
        """Many files to a batch, whatever their shapes."""
        records = ((unit, self._read_whole(unit, columns)) for unit in units)
        for _, alike in itertools.groupby(
            records,
            lambda pair: (
                Note.of(pair[0]).label is None,
                {name: (one.dtype, one.ndim) for name, one in pair[1].items()},
            ),
        ):
            while some_records := _a_batch_of(alike):
                names, found = [unit.name for unit, _ in some_records], {}
                for column in some_records[0][1]:
                    with reading(some(names), "arrays", ValueError):
                        many = [record[column] for _, record in some_records]
                        found[column] = values.from_many(many, features.from_objects)
                yield self._batch(found, [unit for unit, _ in some_records], 0, 1)

    def _read_whole(self, unit: Unit, columns: Sequence[str]) -> dict[str, Array]:
        record = {}
        with self._open(unit) as opened:
            for name in (name for name in columns if name in opened):
                with opened[name].reading():
                    record[name] = features.storable(name, opened[name]).whole()
        return record

    @contextlib.contextmanager
    def _open(self, unit: Unit) -> Iterator[dict[str, Opened]]:
        """Packed numbers give their physical values, unless they are declared as integers."""
        with open_unit(unit) as opened:
            for name, one in opened.items():
                stored = one.stored
                if isinstance(stored, Stored) and stored.packing and stored.dtype.kind in "iuf":
                    specs = self.declared.specs_for(name).values()
                    if not any("int" in str(spec.get("dtype")) for spec in specs):
                        opened[name] = one._replace(stored=unpacked(stored))
            yield opened

    def _batch(self, columns: dict[str, pa.Array], units: list[Unit], row: int, rows: int) -> Batch:
        """The same `rows` of each unit."""
        labels = [Note.of(unit).label for unit in units]
        texts = {FILE_COLUMN: [unit.name for unit in units]} if self._names_files else {}
        texts |= {LABEL: [label or "" for label in labels]} if labels[0] is not None else {}
        for name in texts.keys() - columns.keys():
            picks = arrays.from_numbers(np.repeat(np.arange(len(units)), rows))
            columns[name] = arrays.from_texts(texts[name]).take(picks)
        origins = [Origin(unit.name, row, rows) for unit in units]
        return Batch(as_batch(columns, rows * len(units)), origins)

    def _wants(self, column: str) -> bool:
        if self.columns is not None:
            return column in self.columns
        return not all(spec.get("drop") for spec in self.declared.specs_for(column).values())

    @property
    def _names_files(self) -> bool:
        declared = map(self.declared.column_of, self.declared.features)
        return FILE_COLUMN in (*(self.columns or ()), *declared)

    @property
    def _declares_shape(self) -> bool:
        return any("shape" in spec for spec in self.declared.features.values())


def _common_length(unit: Unit, wanted: dict[str, Stored]) -> int:
    by_length: dict[int | None, list[str]] = {}
    for name, one in wanted.items():
        by_length.setdefault(one.shape[0] if one.shape else None, []).append(name)
    lengths = [length for length in by_length if length is not None]
    if len(lengths) == len(by_length) <= 1 or not lengths:
        _refuse_other_axes(unit, wanted)
        return max(lengths, default=1)
    rows = max(lengths, key=lambda length: (len(by_length[length]), length))
    usual = by_length.pop(rows)
    odd = some(
        f"{name} " + ("is a single value" if length is None else f"has {count(length, 'row')}")
        for length, names in by_length.items()
        for name in names
    )
    where = unit.name if len(unit.files) == 1 else f"{unit.name} and the files beside it"
    raise SchemaError(
        f"the arrays in {where} differ in length: {odd}, but {some(usual)} "
        f"{'has' if len(usual) == 1 else 'have'} {rows:,}; nothing was published.\n"
        f"The first axis counts records. To convert those {rows:,}, add "
        f"--columns {shlex.quote(','.join(usual))}\n"
        "If a whole file is one record, declare an array's whole shape with --schema, or give "
        "a folder of .npy files a name, as in value=FOLDER.",
        {"file": unit.name, "columns": usual},
    )


def _refuse_other_axes(unit: Unit, wanted: dict[str, Stored]) -> None:
    """Latitudes are no feature of the days, even if there are as many of them."""
    axes = Counter(one.axis for one in wanted.values() if one.axis)
    if len(axes) > 1:
        ((axis, _),) = axes.most_common(1)
        usual = [name for name, one in wanted.items() if one.axis in ("", axis)]
        odd = some(f"{n} runs along {one.axis}" for n, one in wanted.items() if n not in usual)
        raise SchemaError(
            f"the arrays in {unit.name} differ in their first axis: {odd}, but {some(usual)} "
            f"along {axis}; nothing was published.\nThe first axis counts records. For a record "
            f"of each {axis}, add --columns {shlex.quote(','.join(usual))}",
            {"file": unit.name, "columns": usual},
        )


def _cuts(wanted: list[Stored], rows: int, row_bytes: int) -> list[tuple[int, int]] | None:
    """So that no chunk, and no compressed stream, is unpacked by more than one task."""
    # Reading a small array from its start costs each task little.
    large = [one for one in wanted if one.row_bytes * 16 >= row_bytes]
    if any(one.is_sequential for one in large):
        return [(rows, rows * row_bytes)]
    grain = max(large, key=lambda one: one.row_bytes).grain if large else 1
    if grain * row_bytes < BATCH_BYTES // 4:
        return None
    sizes = [min(grain, rows - start) for start in range(0, rows, grain)]
    return [(size, size * row_bytes) for size in sizes]


def _a_batch_of(
    records: Iterator[tuple[Unit, dict[str, Array]]],
) -> list[tuple[Unit, dict[str, Array]]]:
    taken, nbytes = [], 0
    for unit, record in records:
        taken.append((unit, record))
        nbytes += sum(one.nbytes for one in record.values())
        if nbytes >= BATCH_BYTES:
            break
    return taken
