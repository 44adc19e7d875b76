"""What the user's function gives, as Arrow in staging, with the features that hold it."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.conversion.mapping.records import Inputs, Kept
from shardwright.conversion.mapping.spool import POSITION
from shardwright.schemas import arrays
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Feature, Label, Media, Struct, Tensor
from shardwright.schemas.inference import infer_columns
from shardwright.sources.arrow import columns_with_nulls
from shardwright.sources.base import BATCH_BYTES
from shardwright.sources.python import joining, tables
from shardwright.sources.python.columns import by_name, named_arrow
from shardwright.sources.python.snapshots import Snapshots
from shardwright.sources.python.spool import as_batch
from shardwright.sources.python.widening import MisfitError, Tally

_inferred = functools.lru_cache(maxsize=64)(infer_columns)

_Columns = dict[str, tuple[pa.Array, str | None]]
"""Each with the name of the input column that it is untouched values of, if it is."""


@dataclass
class Outputs:
    """Raises MisfitError at an output that cannot be stored, with its input's place in `blamed`."""

    file: Any
    features: dict[str, Feature]
    """Of the inputs."""
    declared: Declared
    wants: Callable[[str], bool]
    tally: Tally = field(default_factory=Tally)
    names: dict[str, None] = field(default_factory=dict)
    """Including those that the job leaves out."""
    changed: set[str] = field(default_factory=set)
    """The columns in which the function has put values that the input's feature may not hold."""
    depths: set[tuple[str, str]] = field(default_factory=set)
    """The columns with untouched uint8 images, and those with new uint16 pixels."""
    nbytes: int = 0
    blamed: int = 0

    def add_records(
        self, records: list[Any], rows: list[int], inputs: Inputs, first: int
    ) -> dict[int, MisfitError]:
        """`rows` tells each record's row in `inputs`, whose own place in the task is `first`.

        Leaves out, and gives, the rows with an output that cannot be stored even by itself.
        """
        numbers = np.array(rows, np.int64)

        @functools.lru_cache(maxsize=1)
        def columns(start: int, stop: int) -> _Columns:
            found = self._wanted(by_name(records[start:stop]))
            if inputs.media and any(_mixes_media(one, inputs) for one in found.values()):
                raise MisfitError("mixes media of several kinds")
            own, picks = rows[start:stop], numbers[start:stop]
            return {n: self._column(n, values, own, picks, inputs) for n, values in found.items()}

        def misfits(start: int, stop: int) -> dict[int, MisfitError]:
            try:
                columns(start, stop)
            except MisfitError as error:
                if stop - start == 1:
                    return {rows[start]: error}
                return misfits(start, (start + stop) // 2) | misfits((start + stop) // 2, stop)
            return {}

        if unfit := misfits(0, len(records)):
            records = [one for one, row in zip(records, rows, strict=True) if row not in unfit]
            rows = [row for row in rows if row not in unfit]
            numbers = np.array(rows, np.int64)
            columns.cache_clear()
        if records:
            self._add(columns, numbers + first, 0, len(records))
        # The closures refer to themselves, so only the collector would free what they hold.
        columns.cache_clear()
        records = []
        return unfit

    def add_table(self, table: Any, given: pa.RecordBatch, positions: arrays.Array) -> int:
        """Gives its number of rows. Unless that is as given, all count as of the first input."""
        self.blamed = int(positions[0])
        nest = tables.as_nest(table)
        if isinstance(nest, list) and all(isinstance(one, dict) for one in nest):
            nest = by_name(nest) if nest else {}
        if not isinstance(nest, dict):
            raise MisfitError(
                f"is a {type(table).__name__}",
                "Return a batch, a table, a DataFrame or a dict of arrays.",
            )
        found = {
            name: tables.settle_nan(tables.as_column(name, one), self._had_nulls(given, name))
            for name, one in self._wanted({str(key): one for key, one in nest.items()}).items()
        }
        rows = tables.common_length(found)
        if rows != len(positions):
            positions = np.full(rows, positions[0])

        def columns(start: int, stop: int) -> _Columns:
            converted: _Columns = {}
            for name, column in found.items():
                part = column[start:stop]
                array = self._arrow(name, Snapshots().copy(part) if type(part) is list else part)
                is_alike = name in given.schema.names and given[name].type == array.type
                is_plain = not isinstance(self.features.get(name), Media | Label)
                converted[name] = array, name if is_alike and is_plain else None
            return converted

        row_bytes = sum(map(tables.row_bytes, found.values())) if rows else 0
        step = 2 * BATCH_BYTES // max(1, row_bytes) + 1
        for start in range(0, rows, step):
            self._add(columns, positions, start, min(rows, start + step))
        return rows

    def _column(
        self, name: str, values: list[Any], rows: list[int], picks: arrays.Array, inputs: Inputs
    ) -> tuple[pa.Array, str | None]:
        given, numbers = inputs.singles.get(name), picks
        if given and all(map(operator.is_, values, map(given.__getitem__, rows))):
            return inputs.columns[name].take(arrays.from_numbers(picks)), name
        if inputs.is_lazy and Kept in (kinds := set(map(type, values))):
            if len(kinds) == 1 and len({one.column for one in values}) == 1:
                picks, column = np.array([one.row for one in values]), values[0].column
                return inputs.columns[column].take(arrays.from_numbers(picks)), column
            values = [inputs.value_of(one) if type(one) is Kept else one for one in values]
        array = self._arrow(name, values)
        if isinstance(self.features.get(name), Struct) and name not in inputs.media:
            untouched = self._arrow(name, [inputs.value_of(Kept(name, row)) for row in rows])
            source = inputs.columns[name].take(arrays.from_numbers(numbers))
            array = _with_kept_fields(array, untouched, source)
        return array, None

    def _arrow(self, name: str, column: Any) -> pa.Array:
        return named_arrow(name, column, joining.spec_of(self.declared, name))

    def _had_nulls(self, given: pa.RecordBatch, name: str) -> bool:
        """Then a DataFrame's NaN in it is a null."""
        return name in given.schema.names and given[name].null_count > 0

    def _wanted(self, columns: dict[str, Any]) -> dict[str, Any]:
        self.names |= dict.fromkeys(columns)
        return {name: one for name, one in columns.items() if self.wants(name)}

    def _add(
        self, columns: Callable[[int, int], _Columns], positions: Any, start: int, stop: int
    ) -> None:
        """Halves what does not fit together, until it does or one record is to blame."""
        self.blamed = int(positions[start])
        try:
            found = columns(start, stop)
            batch = as_batch({name: array for name, (array, _) in found.items()}, stop - start)
            features = {
                name: self._feature(name, inferred, *found[name])
                for name, inferred in _inferred(tuple(batch.schema)).items()
            }
            self.tally.add(Tally(features, columns_with_nulls(batch), len(batch)), self.declared)
        except MisfitError:
            if stop - start == 1:
                raise
            self._add(columns, positions, start, (start + stop) // 2)
            self._add(columns, positions, (start + stop) // 2, stop)
            return
        stored = {n: arrays.plain(batch[n]) for n, f in features.items() if not isinstance(f, str)}
        self.nbytes += sum(one.nbytes for one in stored.values())
        batch = as_batch(stored | {POSITION: arrays.from_numbers(positions[start:stop])}, 0)
        # A stream for each batch, since the types may change from one to the next.
        with pa.ipc.new_stream(self.file, batch.schema) as stream:
            stream.write_batch(batch)

    def _feature(
        self, name: str, inferred: Feature | str, array: pa.Array, kept: str | None
    ) -> Feature | str:
        if (media := self.features.get(kept or name)) is not None and media.type == "image":
            dtype = getattr(media if kept else inferred, "dtype", None)
            if dtype == ("uint8" if kept else "uint16"):
                self.depths.add((name, dtype))
        if kept in self.features:
            self.changed |= {name} - {kept}
            return self.features[kept]
        before = self.features.get(name)
        if isinstance(before, Label) and getattr(inferred, "dtype", None) == "string":
            while arrays.is_list(array.type):
                array = array.flatten()
            if not {*pc.unique(array).drop_null().to_pylist()} <= {*before.class_names}:
                self.changed.add(name)
            return before.but(shape=getattr(inferred, "shape", ()))
        self.changed.add(name)
        if isinstance(before, Media) and isinstance(inferred, Struct):
            # As a PIL image is stored. In place of a mask it is still a mask.
            is_file = inferred.fields.keys() == {"bytes", "path"}
            file = Tensor.model_construct(dtype="binary", shape=inferred.shape)
            return (before.holding(file) if is_file else None) or inferred
        if isinstance(before, Media) and isinstance(inferred, Tensor):
            return before.holding(inferred) or inferred
        return inferred


def _with_kept_fields(made: pa.Array, untouched: pa.Array, source: pa.Array) -> pa.Array:
    """With the source's own values wherever `made` is what they would have become, `untouched`."""
    # By their bytes too, since a NaN equals nothing.
    packed = (pa.record_batch([one], [""]).serialize() for one in (made, untouched))
    if made.type == untouched.type and (made == untouched or operator.eq(*packed)):
        return source
    three = made, untouched, arrays.plain(source)
    nulls = made.is_null() if made.null_count else None
    if all(pa.types.is_struct(one.type) for one in three):
        new, same, old = (dict(zip(one.type.names, one.flatten(), strict=True)) for one in three)
        for name in new.keys() & same.keys() & old.keys():
            new[name] = _with_kept_fields(new[name], same[name], old[name])
        return pa.StructArray.from_arrays(list(new.values()), list(new), mask=nulls)
    if all(arrays.is_list(one.type) for one in three):
        offsets, items = zip(*map(arrays.open_lists, three), strict=True)
        if pa.types.is_struct(items[0].type) and all(
            np.array_equal(offsets[0], o) for o in offsets
        ):
            starts = arrays.from_numbers(offsets[0].astype(np.int64))
            return pa.LargeListArray.from_arrays(starts, _with_kept_fields(*items), mask=nulls)
    return made


def _mixes_media(values: list[Any], inputs: Inputs) -> bool:
    """A path and an array of pixels do not fit one column."""
    sources = {one.column if type(one) is Kept else None for one in values}
    return len(sources) > 1 and not inputs.media.isdisjoint(sources)
