"""Whether what TensorFlow parsed is what a witness says, by Python's own numbers and dates.

Like `witnesses`, this imports nothing of the package. A source value that Python cannot read, such
as a date in a spelling that only Arrow knows, is not compared.
"""

from __future__ import annotations

import datetime
import hashlib
import math
import re
import zoneinfo
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from shardwright.dataset.witnesses import Probe, Witness
    from shardwright.records.columns import Column
    from shardwright.schemas.layout import Leaf

END_BYTES = 1 << 16
"""Of a value longer than twice this, only both ends and the length are compared."""
_SHOWN_BYTES = 100
_FLOATS = {"halffloat": np.float16, "float": np.float32, "double": np.float64}
_DTYPES = {"float": "float32", "double": "float64", "large_string": "string"}
_FLAGS = {"true": 1, "t": 1, "false": 0, "f": 0}
_TIME = re.compile(r"(timestamp|time|duration|date)(\d*)(?:\[(\w+)(?:, (?:tz=)?(.+))?\])?")
_DAY = 86_400 * 10**9
_NANOSECONDS = {"day": _DAY, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_EPOCH = datetime.datetime(1970, 1, 1)


class _UnreadableError(Exception):
    pass


class _Time(NamedTuple):
    nanoseconds: int
    zone: str | None


def brief(head: bytes, tail: bytes, size: int) -> str:
    """Text or bytes as a short string, from a start and an end that may overlap."""
    if size <= _SHOWN_BYTES:
        return head.decode(errors="surrogateescape")
    hashed = hashlib.sha256(head[:END_BYTES] + tail[-END_BYTES:] * (size > END_BYTES))
    return f"{head[:20].decode(errors='replace')}... ({size:,} bytes, {hashed.hexdigest()[:12]})"


def stands_for_null(value: Any, kind: str, feature: Any) -> bool | None:
    """None if that depends on how the value is spelt."""
    if value is None or not (missing := getattr(feature, "missing", ())):
        return value is None
    if _TIME.fullmatch(kind) or isinstance(value, bool | list):
        return None
    if not isinstance(value, float) and str(value) in map(_briefly, missing):
        return True
    return None if any(_spells(one, value, kind) for one in missing) else False


def disagreement(
    witness: Witness, record: int, columns: list[Column], leaves: list[Leaf], is_step: list[bool]
) -> str | None:
    """The first difference between a witness and that record of the parsed columns."""
    for probe in witness.probes:
        index, path, kind, start, values = probe
        leaf = leaves[index]
        try:
            steps = (witness.step or 0,) * is_step[index]
            found = _look_up(probe, [*steps, *path], record, columns[index], leaf)
        except IndexError:
            found = [None] * len(values)
        for offset, (value, parsed) in enumerate(zip(values, found, strict=True)):
            if parsed is None or not _agrees(value, kind, parsed, leaf):
                where = "".join(f"[{one}]" for one in path)
                where += f", value {start + offset:,}," * (len(values) > 1 or start > 0)
                what = {"length": "has length", "size": "has size", "present": "is present:"}
                said = "null, with a default," if kind == "default" else repr(value)
                return (
                    f"differs from {witness.file} row {witness.row:,}: {leaf.key}{where} "
                    f"{what.get(kind, 'is')} {said} in the source, and TensorFlow parses "
                    f"{'nothing there' if parsed is None else repr(parsed)}"
                )
    return None


def _look_up(probe: Probe, path: list[int], record: int, column: Column, leaf: Leaf) -> list[Any]:
    _, _, kind, start, values = probe
    low, high = record, record + 1
    for axis, size in enumerate(leaf.shape):
        if axis < len(column.splits):
            low, high = int(column.splits[axis][low]), int(column.splits[axis][high])
        else:
            low, high = low * (size or 0), high * (size or 0)
        if axis < len(path):
            low = range(low, high)[path[axis]]
            high = low + 1
        elif kind == "length":
            break
    if kind in ("length", "size"):
        return [high - low]
    places = [range(low, high)[start + offset] for offset in range(len(values))]
    if kind == "present" and column.present is not None:
        return [bool(column.present[low])]
    if isinstance(column.values, np.ndarray):
        return [column.values[place].item() for place in places]
    data, offsets = column.values
    texts = (data[offsets[place] : offsets[place + 1]] for place in places)
    return [brief(one[:END_BYTES].tobytes(), one[-END_BYTES:].tobytes(), len(one)) for one in texts]


def _agrees(value: Any, kind: str, parsed: Any, leaf: Leaf) -> bool:
    if kind in ("length", "size", "present"):
        return bool(value == parsed)
    feature: Any = leaf.feature
    if value == parsed and _DTYPES.get(kind, kind) == leaf.dtype.name and feature.type == "tensor":
        return True
    stored = feature.stored()
    parse, counts = stored.parse, stored.counts
    if kind == "default":
        value, parse, counts = getattr(feature, "default", stored.default), None, None
        value = _briefly(value) if isinstance(value, str) else value
    try:
        if (names := feature.class_names) is not None:
            is_id = getattr(feature, "ids", False) and kind != "default"
            return _is_class(value, kind, parsed, names, is_id)
        if _TIME.fullmatch(leaf.dtype.name) or (counts and "int" in leaf.dtype.name):
            return _is_time(value, kind, parsed, leaf.dtype.name, parse, counts)
        if leaf.dtype.name in ("string", "binary"):
            return _spells(parsed, value, kind) if _is_typed(value, kind) else bool(value == parsed)
        return _is_number(value, kind, parsed, leaf)
    except _UnreadableError:
        return True


def _briefly(text: str) -> str:
    octets = text.encode(errors="backslashreplace")
    return brief(octets, octets, len(octets))


def _is_typed(value: Any, kind: str) -> bool:
    return not isinstance(value, str) or kind.startswith("decimal")


def _number(value: Any) -> Decimal:
    if isinstance(value, str):
        text = value.strip().lower()
        value = int(text, 16) if re.fullmatch("0x[0-9a-f]+", text) else _FLAGS.get(text, text)
    try:
        return Decimal(value)
    except (ArithmeticError, ValueError, TypeError):
        raise _UnreadableError from None


def _same(first: Any, second: Any) -> bool:
    return bool(first == second or (first != first and second != second))


def _rounded(number: Any, width: Any) -> float:
    with np.errstate(over="ignore"):
        return float(width(float(number)))


def _spells(text: str, value: Any, kind: str) -> bool:
    """Whether the text is one way to write the value."""
    if text == value:
        return True
    if isinstance(value, list):
        raise _UnreadableError
    if _TIME.fullmatch(kind) and not kind.startswith("duration"):
        gap = _read_time(text, None).nanoseconds - _counted(value, kind).nanoseconds
        return abs(gap) < (_DAY if kind.startswith("date") else 1)
    try:
        number = _number(text)
        if isinstance(value, float):
            return _same(_rounded(number, _FLOATS.get(kind, float)), value)
        return _same(number, _number(value))
    except (_UnreadableError, ArithmeticError, ValueError):
        return False


def _is_number(value: Any, kind: str, parsed: Any, leaf: Leaf) -> bool:
    name = leaf.dtype.name
    if name.startswith("decimal"):
        text = parsed if isinstance(parsed, str) else f"{parsed}e{-leaf.dtype.arrow.scale}"
        return _spells(text, value[0] if isinstance(value, list) else value, kind)
    real, imaginary = value if isinstance(value, list) else (value, 0)
    if not name.startswith(("float", "complex")):
        return bool(_number(real) == parsed)
    width = np.finfo(name).dtype.type
    pairs = (_number(real), parsed.real), (imaginary, parsed.imag)
    return all(_same(_rounded(given, width), found) for given, found in pairs)


def _is_class(value: Any, kind: str, parsed: int, names: tuple[str, ...], is_id: bool) -> bool:
    if is_id or not 0 <= parsed < len(names):
        return bool(is_id and _number(value) == parsed)
    if _briefly(names[parsed]) == value:
        return True
    if not _is_typed(value, kind):
        return value not in names and _spells(names[parsed], value, kind)
    # A number that is no name is a position.
    is_position = value == parsed and str(value).lower() not in names
    return is_position or _spells(names[parsed], value, kind)


def _is_time(
    value: Any, kind: str, parsed: int, dtype: str, parse: str | None, counts: str | None
) -> bool:
    found = _counted(parsed, dtype if _TIME.fullmatch(dtype) else counts or "")
    if _TIME.fullmatch(kind):
        given = _counted(value, kind)
    elif parse or not (_is_typed(value, kind) or (counts or dtype).startswith("duration")):
        given = _read_time(str(value), parse)
    else:
        given = _counted(int(_number(value)), counts or dtype)
    if counts and _counted(0, counts).zone not in (given.zone, found.zone):
        raise _UnreadableError
    if bool(given.zone) == bool(found.zone):
        return given.nanoseconds == found.nanoseconds
    return _on_the_clock(given) == _on_the_clock(found)


def _counted(count: int, dtype: str) -> _Time:
    found = _TIME.fullmatch(dtype)
    assert found
    unit = found[3] or ("day" if found[2] == "32" else "ms")
    return _Time(count * _NANOSECONDS[unit], found[4])


def _read_time(text: str, format: str | None) -> _Time:
    text, fraction = text.strip(), 0
    try:
        if format:
            format = format.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S").replace("%-", "%")
            moment = datetime.datetime.strptime(text, format)
            moment = moment if "%y" in format.lower() else moment.replace(year=1970)
        else:
            if digits := re.search(r"\.(\d+)", text):
                text, fraction = text.replace(digits[0], ""), int(digits[1].ljust(9, "0")[:9])
            moment = datetime.datetime.fromisoformat("1970-01-01 " * (text[2:3] == ":") + text)
    except ValueError:
        raise _UnreadableError from None
    since = moment.replace(tzinfo=None) - _EPOCH - (moment.utcoffset() or datetime.timedelta())
    return _Time(since // since.resolution * 1000 + fraction, "UTC" if moment.tzinfo else None)


def _on_the_clock(time: _Time) -> int:
    if time.zone in (None, "UTC"):
        return time.nanoseconds
    # Outside these years, Arrow's rules for a zone and Python's may differ.
    if not 0 <= (seconds := time.nanoseconds // 10**9) < 2**31:
        raise _UnreadableError
    try:
        is_offset = str(time.zone)[0] in "+-"
        fixed = datetime.datetime.strptime(str(time.zone), "%z").tzinfo if is_offset else None
        moment = datetime.datetime.fromtimestamp(
            seconds, fixed or zoneinfo.ZoneInfo(str(time.zone))
        )
    except (ValueError, KeyError):
        raise _UnreadableError from None
    offset = moment.utcoffset() or datetime.timedelta()
    return time.nanoseconds + math.floor(offset.total_seconds()) * 10**9
