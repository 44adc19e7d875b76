"""Python values as Arrow columns, exactly.

NumPy's and Arrow's own inference would round an integer beside a float, cut trailing NULs and
drop time zones, so values are converted a type at a time, and then joined by checked casts.
"""

import datetime
import decimal
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.schemas import arrays
from shardwright.schemas.features import Feature, Spec
from shardwright.sources.arrays import values as numpy_values
from shardwright.sources.python.joining import joined, target_of
from shardwright.sources.python.snapshots import ImageFile, Snapshots
from shardwright.sources.python.widening import MisfitError, refuse_many_fields

Column = Any
"""A value for each record: a list of snapshots, an Arrow array, or anything like a NumPy array."""

_WIDEST_DIGITS = 76


def named_arrow(name: str, column: Column, spec: Spec | None = None) -> pa.Array:
    """Raises MisfitError, with the name, if the values have no exact form together."""
    try:
        return to_arrow(column, spec)
    except MisfitError as error:
        error.name = name
        raise
    except (ValueError, TypeError, OverflowError, pa.ArrowException) as error:
        raise MisfitError(str(error), name=name) from None


def to_arrow(column: Column, spec: Spec | None = None) -> pa.Array:
    """`spec` is what the schema declares of it."""
    if isinstance(column, list):
        return from_values(column, spec)
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.Array):
        return column
    return numpy_values.from_numpy(
        np.asanyarray(column), functools.partial(_from_objects, spec=spec)
    )


def from_values(values: Sequence[Any], spec: Spec | None = None) -> pa.Array:
    convert = functools.partial(_from_one_type, spec=spec or {})
    return _by_group(values, type, convert, spec or {}) if values else pa.nulls(0)


def by_key(dicts: Sequence[dict[Any, Any]]) -> dict[Any, list[Any]]:
    """Each key's values, with None where a dict lacks it."""
    if len(set(map(len, dicts))) == 1:
        try:
            return {key: list(map(operator.itemgetter(key), dicts)) for key in dicts[0]}
        except KeyError:
            pass
    keys = dict.fromkeys(itertools.chain.from_iterable(dicts))
    refuse_many_fields(len(keys))
    return {key: list(map(dict.get, dicts, itertools.repeat(key))) for key in keys}


def by_name(dicts: Sequence[dict[Any, Any]]) -> dict[str, list[Any]]:
    columns = by_key(dicts)
    if len(named := {str(key): one for key, one in columns.items()}) < len(columns):
        raise MisfitError("has two keys that are written alike, such as 1 and '1'")
    return named


def _from_objects(flat: arrays.Array, spec: Spec | None = None) -> pa.Array:
    return from_values(Snapshots().copy(flat.tolist()), spec)


def _by_group(
    values: Sequence[Any],
    key: Callable[[Any], Any],
    convert: Callable[[Sequence[Any]], pa.Array],
    spec: Spec,
) -> pa.Array:
    """Converts the values of each key by themselves, and puts them back in order."""
    if len(set(map(key, values))) == 1:
        return convert(values)
    numbers = {one: number for number, one in enumerate(dict.fromkeys(map(key, values)))}
    groups = np.fromiter(map(numbers.__getitem__, map(key, values)), np.int64, len(values))
    parts: list[pa.Array] = []
    picks, valid = np.zeros(len(values), np.int64), np.ones(len(values), bool)
    for one, number in numbers.items():
        members = groups == number
        if one is type(None):
            valid = ~members
        else:
            picks[members] = sum(map(len, parts)) + np.arange(members.sum())
            parts.append(convert(list(itertools.compress(values, members.tolist()))))
    return joined(parts, spec).take(arrays.from_numbers(picks, None if valid.all() else valid))


def _from_one_type(values: Sequence[Any], spec: Spec) -> pa.Array:
    for kinds, convert_as in _DECLARED_CONVERTERS:
        if isinstance(values[0], kinds):
            return convert_as(values, spec)
    for kinds, convert in _CONVERTERS:
        if isinstance(values[0], kinds):
            return convert(values)
    raise MisfitError(
        f"holds an object of type {type(values[0]).__name__}, which cannot be stored",
        "Give numbers, text, bytes, dates or arrays, alone or in lists, tuples and dicts.",
    )


def _numbers(dtype: Any, values: Sequence[Any]) -> pa.Array:
    return numpy_values.from_flat(np.fromiter(values, dtype, len(values)), _from_objects)


def _integers(values: Sequence[int]) -> pa.Array:
    try:
        return _numbers(np.int64, values)
    except OverflowError:
        low, high = min(values), max(values)
    if low >= 0 and high < 2**64:
        return _numbers(np.uint64, values)
    if any(-(2**63) <= value < 2**64 for value in values):
        raise MisfitError("its integers do not fit one type of 64 bits")
    if max(high, -low) >= 10**_WIDEST_DIGITS:
        raise MisfitError(f"holds an integer of more than {_WIDEST_DIGITS} digits")
    return pa.array(map(decimal.Decimal, values), pa.decimal256(_WIDEST_DIGITS, 0))


def _lengths(values: Sequence[Any]) -> arrays.Array:
    return np.fromiter(map(len, values), np.int64, len(values))


def _texts(values: Sequence[str]) -> pa.Array:
    joined = "".join(values)
    pieces = values if joined.isascii() else list(map(str.encode, values))
    return numpy_values.from_bytes(_lengths(pieces), joined.encode(), pa.large_string())


def _bytes(values: Sequence[bytes]) -> pa.Array:
    return numpy_values.from_bytes(_lengths(values), b"".join(values), pa.large_binary())


def _image_files(values: Sequence[bytes]) -> pa.Array:
    """In the form in which tables hold images, and by which they are recognised."""
    return arrays.structs({"bytes": _bytes(values), "path": _texts([""] * len(values))})


def _lists(values: Sequence[Any], spec: Spec) -> pa.Array:
    items = list(itertools.chain.from_iterable(values))
    if spec.get("type") == "map":
        return numpy_values.in_lists(_lengths(values), _entries(items, spec), len(values))
    return numpy_values.in_lists(_lengths(values), from_values(items, spec), len(values))


def _entries(items: list[Any], spec: Spec) -> pa.Array:
    """The items of a declared map's lists: pairs, dicts of `key` and `value`, or further maps."""
    shape = Feature._read_shape(spec.get("shape", ()))
    if len(shape) > 1:
        return from_values(items, spec | {"shape": shape[1:]})
    entries = [
        {"key": one[0], "value": one[1]} if isinstance(one, list | tuple) and len(one) == 2 else one
        for one in items
    ]
    # In this order, since a map's fields are taken by position.
    entries = [dict(sorted(e.items(), key=str)) if type(e) is dict else e for e in entries]
    return from_values(entries, spec | {"type": "struct"})


def _dicts(values: Sequence[dict[Any, Any]], spec: Spec) -> pa.Array:
    if spec.get("type") == "map":
        return _lists([one.items() for one in values], spec)
    specs = spec["fields"] if isinstance(spec.get("fields"), dict) else {}
    columns = by_name(values) or {name: [None] * len(values) for name in specs}
    fields = {
        name: from_values(column, specs[name] if isinstance(specs.get(name), dict) else {})
        for name, column in columns.items()
    }
    return arrays.structs(fields) if fields else pa.nulls(len(values))


def _arrays(values: Sequence[Any], spec: Spec) -> pa.Array:
    from_objects = functools.partial(_from_objects, spec=spec)
    stack = functools.partial(numpy_values.from_many, from_objects=from_objects)
    return _by_group(values, operator.attrgetter("dtype", "ndim"), stack, spec)


def _masked_arrays(values: Sequence[Any], spec: Spec) -> pa.Array:
    return joined([to_arrow(one[None]) for one in values], spec)


def _decimals(values: Sequence[decimal.Decimal], spec: Spec) -> pa.Array:
    if (target := target_of(spec)) and target.name in ("string", "binary"):
        # One array would give each the places of the longest.
        return _by_group(values, lambda one: one.as_tuple().exponent, pa.array, spec)
    return pa.array(values)


def _clock_times(values: Sequence[datetime.time]) -> pa.Array:
    if any(value.tzinfo for value in values):
        raise MisfitError("holds a time of day with a time zone, which cannot be stored")
    times = pa.array(values, pa.time64("us"))
    if not hasattr(values[0], "nanosecond"):
        return times
    rest = _numbers(np.int64, [getattr(value, "nanosecond", 0) for value in values])
    counts = arrays.numbers_of(times.cast(pa.int64())) * 1000 + arrays.numbers_of(rest)
    return arrays.from_numbers(counts).cast(pa.time64("ns"))


def _datetimes(values: Sequence[datetime.datetime], spec: Spec) -> pa.Array:
    target = target_of(spec)
    if target is None or target.is_number or getattr(target.arrow, "tz", None):
        return _by_group(values, lambda one: not one.tzinfo, _instants, spec)
    # The declared type has no zone, so what the clock showed matters.
    in_own_zone = functools.partial(_instants, in_utc=False)
    return _by_group(values, lambda one: one.utcoffset(), in_own_zone, spec)


def _instants(values: Sequence[datetime.datetime], in_utc: bool = True) -> pa.Array:
    # pandas' subclasses hold nanoseconds.
    unit = "ns" if any(getattr(value, "nanosecond", 0) for value in values) else "us"
    offset = None if in_utc else values[0].utcoffset()
    zone = datetime.timezone(offset) if offset else values[0].tzinfo and "UTC"
    return pa.array(values, pa.timestamp(unit, zone), from_pandas=True)


def _durations(values: Sequence[datetime.timedelta]) -> pa.Array:
    unit = "ns" if any(getattr(value, "nanoseconds", 0) for value in values) else "us"
    return pa.array(values, pa.duration(unit))


_DECLARED_CONVERTERS: list[tuple[Any, Callable[[Sequence[Any], Spec], pa.Array]]] = [
    (list | tuple, _lists),
    (dict, _dicts),
    (np.ma.MaskedArray, _masked_arrays),
    (np.ndarray | np.datetime64 | np.timedelta64, _arrays),
    (datetime.datetime, _datetimes),
    (decimal.Decimal, _decimals),
]
_CONVERTERS: list[tuple[Any, Callable[[Sequence[Any]], pa.Array]]] = [
    (type(None), lambda values: pa.nulls(len(values))),
    (bool, functools.partial(_numbers, bool)),
    (int, _integers),
    (float, functools.partial(_numbers, np.float64)),
    (complex, functools.partial(_numbers, np.complex128)),
    (str, _texts),
    (ImageFile, _image_files),
    (bytes, _bytes),
    (np.number | np.bool_, lambda values: _numbers(values[0].dtype, values)),
    (datetime.date, lambda values: pa.array(values, pa.date32())),
    (datetime.time, _clock_times),
    (datetime.timedelta, _durations),
]
