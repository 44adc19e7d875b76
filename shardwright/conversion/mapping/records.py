"""A batch's rows as the dicts that the user's function gets, and what it left untouched in them."""

import datetime
import functools
import operator
import pickle
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from shardwright.schemas import arrays
from shardwright.schemas.features import Feature, Media, Struct
from shardwright.schemas.features.base import Path
from shardwright.schemas.features.media import BadValueError, is_array
from shardwright.sources.base import Batch
from shardwright.sources.media_columns import as_prepared, values_in, with_media, with_values
from shardwright.sources.named_files import Locator, NamedFile

_Getter = Callable[[int], Any]
_DICTS_AT_ONCE = 256


class UnreadableError(Exception):
    """A value that the function asked for cannot be decoded."""

    def __init__(self, feature: str, reason: str) -> None:
        super().__init__(f"{feature} {reason}")
        self.feature, self.reason = feature, reason


class Kept:
    """Stands for a value that is still as the source holds it."""

    __slots__ = ("column", "row")

    def __init__(self, column: str, row: int) -> None:
        self.column, self.row = column, row


class Inputs:
    """Single values are made a column at a time. Arrays, lists and media wait to be asked for."""

    def __init__(self, batch: Batch, features: dict[str, Feature], locator: Locator) -> None:
        rows = batch.columns
        self.columns = dict(zip(rows.schema.names, rows.columns, strict=True))
        self.features, self.media = features, with_media(features).keys() & self.columns.keys()
        self._rows, self._files = len(rows), _Files(batch, features, locator)
        self.singles = {
            name: _singles(column)
            for name, column in self.columns.items()
            if name not in self.media and not pa.types.is_nested(column.type)
        }
        self._getters: dict[str, _Getter] = {}
        self._made: dict[str, tuple[Any, int]] = {}
        """The values made of the current row, each with its hash at that time."""
        self._row = 0

    @property
    def is_lazy(self) -> bool:
        return len(self.singles) < len(self.columns)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if not self.is_lazy:
            return chain.from_iterable(map(self._dicts, range(0, self._rows, _DICTS_AT_ONCE)))
        names = list(self.columns)
        columns = (self.singles.get(n) or map(Kept, repeat(n), range(self._rows)) for n in names)
        pairs = map(zip, repeat(names), zip(*columns, strict=True))
        return self._lazily(pairs)

    def _dicts(self, start: int) -> list[dict[str, Any]]:
        """Filled a column at a time, which takes half as long as making each from its row."""
        stop = min(self._rows, start + _DICTS_AT_ONCE)
        dicts = list(map(dict.copy, repeat(dict.fromkeys(self.singles), stop - start)))
        for name, values in self.singles.items():
            any(map(operator.setitem, dicts, repeat(name), values[start:stop]))
        return dicts

    def _lazily(self, pairs: Iterator[Any]) -> Iterator[dict[str, Any]]:
        for self._row, own in enumerate(pairs):
            self._made.clear()
            yield Record(own, self._make)

    def value_of(self, kept: Kept) -> Any:
        if (name := kept.column) not in self._getters:
            column = self._files.numbered(name) if name in self.media else self.columns[name]
            self._getters[name] = self._getter(column, self.features.get(name), (name,))
        return self._getters[name](kept.row)

    def _make(self, kept: Kept) -> Any:
        if kept.row != self._row:
            return self.value_of(kept)
        if kept.column not in self._made:
            value = self.value_of(kept)
            self._made[kept.column] = value, _hash(value)
        return self._made[kept.column][0]

    def with_kept(self, record: dict[str, Any]) -> dict[str, Any]:
        """An output of the current row, with `Kept` in place of each value that has not changed."""
        if isinstance(record, Record) and record.make != self._make:
            return dict(record)  # Of an earlier batch.
        fields = dict(dict.items(record))
        for column, (made, before) in self._made.items():
            names = [name for name, value in fields.items() if value is made]
            # Any None is the same object, so only its name tells that it is this one.
            names = [name for name in names if made is not None or name == column]
            if names and _hash(made) == before:
                fields |= dict.fromkeys(names, Kept(column, self._row))
        kept = {n: v for n, v in fields.items() if type(v) is Kept and v.column in self.media}
        if len({one.column for one in kept.values()}) < len(self.media):
            # A mask takes its turn from an image that will no longer lie beside it as it was.
            for name, one in kept.items():
                if getattr(self.features[one.column], "aligned", False):
                    self._files.repairs = 0
                    value = self.value_of(one)
                    fields[name] = value if self._files.repairs else one
        return fields

    def _getter(self, array: pa.Array, feature: Feature | None, path: Path) -> _Getter:
        array = arrays.plain(array)
        get, valid = self._valid_getter(array, feature, path), arrays.validity(array)
        return (lambda slot: get(slot) if valid[slot] else None) if array.null_count else get

    def _valid_getter(self, array: pa.Array, feature: Feature | None, path: Path) -> _Getter:
        if arrays.is_list(array.type):
            offsets, items = arrays.open_lists(array)
            starts = offsets.tolist()
            if not isinstance(feature, Media) and (block := _block(items)) is not None:
                return lambda slot: block[starts[slot] : starts[slot + 1]].copy()
            inner = self._getter(items, feature, path)
            gather = _stacked if is_array(array.type) and not isinstance(feature, Media) else list
            return lambda slot: gather([*map(inner, range(starts[slot], starts[slot + 1]))])
        if pa.types.is_struct(array.type):
            known = feature.fields if isinstance(feature, Struct) else {}
            fields = {
                name: self._getter(one, known.get(name), (*path, name))
                for name, one in zip(array.type.names, array.flatten(), strict=True)
            }
            return lambda slot: {name: get(slot) for name, get in fields.items()}
        if isinstance(feature, Media):
            return functools.partial(self._files.decoded, path)
        return _singles(array).__getitem__


class Record(dict[str, Any]):
    """A dict whose `Kept` values are made when they are read."""

    def __init__(self, fields: Any = (), make: Callable[[Kept], Any] | None = None) -> None:
        super().__init__(fields)
        self.make = make

    def __getitem__(self, name: str) -> Any:
        if type(value := super().__getitem__(name)) is Kept and self.make:
            self[name] = value = self.make(value)
        return value

    def __iter__(self) -> Iterator[str]:
        """With this defined, `dict(record)` and `**record` go through `__getitem__`."""
        return super().__iter__()

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def pop(self, name: str, *default: Any) -> Any:
        self.get(name)
        return super().pop(name, *default)

    def setdefault(self, name: str, default: Any = None) -> Any:
        super().setdefault(name, default)
        return self[name]

    def popitem(self) -> tuple[str, Any]:
        self.get(next(reversed(self), ""))
        return super().popitem()

    def items(self) -> Any:
        return dict(self).items()

    def values(self) -> Any:
        return dict(self).values()

    def copy(self) -> "Record":
        return Record(super().items(), self.make)

    def __or__(self, other: Any) -> Any:
        both = self.copy()
        both.update(other)
        return both

    def __eq__(self, other: object) -> bool:
        return dict(self) == other

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return dict, (dict(self),)


class _Files:
    """The media of a batch. Each file that is read is noted in the batch."""

    def __init__(self, batch: Batch, features: dict[str, Feature], locator: Locator) -> None:
        self._batch, self._features, self.repairs = batch, features, 0
        self._values = {one.path: one for one in values_in(batch.columns, features)}
        self._cells = {path: locator.cells_of(batch, one) for path, one in self._values.items()}

    def numbered(self, name: str) -> pa.Array:
        """A column with each value's slot in its place."""
        own = {name: self._features[name]}
        rows = with_values(
            self._batch.columns, own, lambda one: arrays.from_numbers(np.arange(len(one.array)))
        )
        return rows[as_prepared(own)[name].source]

    def decoded(self, path: Path, slot: int) -> Any:
        values = self._values[path]
        row = int(values.starts.searchsorted(slot, "right")) - 1
        cells, place = self._cells[path](row), slot - int(values.starts[row])

        def beside() -> list[tuple[Media, Any]]:
            found = []
            for other, cells_of in self._cells.items():
                own, feature = cells_of(row), self._values[other].feature
                partners = own[place : place + 1] if len(own) == len(cells) else own
                found += [(feature, self._open(other, row, c)) for c in partners if c is not None]
            return found

        if cells[place] is None:
            return None
        try:
            opened = self._open(path, row, cells[place])
            prepared = values.feature.for_function().prepare(opened, beside)
        except BadValueError as error:
            raise UnreadableError("/".join(path), str(error)) from None
        self.repairs += len(prepared.repairs)
        return prepared.value if isinstance(prepared.value, bytes) else np.array(prepared.value)

    def _open(self, path: Path, row: int, cell: Any) -> Any:
        is_named = isinstance(cell, NamedFile) and not cell.is_own
        try:
            if isinstance(cell, BadValueError):
                raise cell
            if is_named:
                self._batch.referenced.append((row, cell.find()))
            content = cell.read() if isinstance(cell, NamedFile) else cell
            return self._values[path].feature.open(content)
        except BadValueError as error:
            subject = f"{cell.text[:300]!r} " if is_named else ""
            raise UnreadableError("/".join(path), f"{subject}{error}") from None


def _is_number(arrow: pa.DataType) -> bool:
    kinds = pa.types
    is_real = kinds.is_integer(arrow) or kinds.is_floating(arrow) or kinds.is_boolean(arrow)
    return is_real or isinstance(arrow, pa.OpaqueType)


class _FineTime(datetime.time):
    """Python's own times stop at microseconds."""

    nanosecond = 0

    @classmethod
    def of(cls, nanoseconds: int) -> datetime.time:
        seconds, rest = divmod(nanoseconds, 10**9)
        time = cls(seconds // 3600, seconds // 60 % 60, seconds % 60, rest // 1000)
        time.nanosecond = rest % 1000
        return time


def _singles(array: pa.Array) -> list[Any]:
    if array.type == pa.time64("ns"):
        return [n if n is None else _FineTime.of(n) for n in array.cast(pa.int64()).to_pylist()]
    if not _is_number(array.type):
        try:
            return list(array.to_pylist())
        except (ValueError, OverflowError):
            # Times that Python's own types cannot hold.
            return list(array.to_numpy(zero_copy_only=False))
    values = arrays.numbers_of(array)
    if array.null_count:
        values = np.where(arrays.validity(array), values.astype(object), None)  # type: ignore[call-overload]
    return list(values.tolist())


def _block(items: pa.Array) -> arrays.Array | None:
    """Numbers of one shape and without a null, as one array."""
    shape = [len(items)]
    while not items.null_count and pa.types.is_fixed_size_list(items.type):
        shape.append(items.type.list_size)
        items = arrays.fixed_items(items)
    if items.null_count or not _is_number(items.type):
        return None
    return arrays.numbers_of(items).reshape(shape)


def _stacked(parts: list[Any]) -> Any:
    is_even = len({getattr(one, "shape", None) for one in parts}) == 1
    return np.stack(parts) if is_even and isinstance(parts[0], np.ndarray) else parts


def _hash(value: Any) -> int:
    if type(value) is np.ndarray and value.flags.c_contiguous:
        return hash((value.shape, value.dtype, xxhash.xxh3_64_intdigest(value.data)))
    try:
        return xxhash.xxh3_64_intdigest(pickle.dumps(value))
    except (pickle.PicklingError, TypeError, AttributeError):
        return -1  # The function has put something of its own in it.
