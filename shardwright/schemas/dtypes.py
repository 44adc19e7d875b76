"""The value types that a feature can hold, by the names used in schema files."""

import functools
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardwright.errors import suggest

# Arrow has no complex numbers, so they travel as their little-endian bytes.
COMPLEX = {
    name: pa.opaque(pa.binary(size), name, "shardwright")
    for name, size in (("complex64", 8), ("complex128", 16))
}
_NUMBERS = ["bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]
_NUMBERS += ["float16", "float32", "float64"]
_PLAIN = {
    **{name: pa.from_numpy_dtype(np.dtype(name)) for name in _NUMBERS},
    **COMPLEX,
    "string": pa.large_string(),
    "binary": pa.large_binary(),
    "date32": pa.date32(),
    "date64": pa.date64(),
    "null": pa.null(),
}
_NAMES = {arrow: name for name, arrow in _PLAIN.items() if name not in COMPLEX}
_TIMED = re.compile(r"(timestamp|time|duration)\[(s|ms|us|ns)(?:, *(.+))?\]")
_DECIMAL = re.compile(r"decimal\((\d+), *(-?\d+)\)")
_UNITS = ["s", "ms", "us", "ns"]
INT64_DIGITS = 18


@dataclass(frozen=True)
class DType:
    name: str
    arrow: pa.DataType
    """The type of checked batches."""
    loaded: str
    """The dtype that `load` gives: a NumPy name, or "string"."""

    @property
    def meaning(self) -> str:
        """Equal where stored values read alike: more digits before a point change none."""
        return re.sub(r"^decimal\(\d+", self.loaded, self.name)

    @property
    def is_number(self) -> bool:
        return self.name in _NUMBERS or self.name in COMPLEX


@functools.cache
def parse(name: str) -> DType:
    """Raises ValueError for an unknown name."""
    if name in _PLAIN:
        arrow = _PLAIN[name]
    elif timed := _TIMED.fullmatch(name):
        kind, unit, zone = timed.groups()
        clock = pa.time32 if unit in ("s", "ms") else pa.time64
        make = {"timestamp": lambda u: pa.timestamp(u, zone), "time": clock}.get(kind, pa.duration)
        arrow = make(unit)
    elif decimal := _DECIMAL.fullmatch(name):
        digits, scale = map(int, decimal.groups())
        arrow = (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale)
    else:
        others = [
            "timestamp[us]",
            "timestamp[us, UTC]",
            "time[us]",
            "duration[us]",
            "decimal(9, 2)",
        ]
        raise ValueError(f"{name!r} is not a dtype. {suggest(name, [*_PLAIN, *others])}")
    if name in _NUMBERS or name in COMPLEX:
        return DType(name, arrow, name)
    wide = pa.types.is_decimal(arrow) and arrow.precision > INT64_DIGITS
    text = wide or name in ("string", "binary")
    return DType(name_of(arrow), arrow, "string" if text else "int64")


def name_of(arrow: pa.DataType) -> str:
    """The dtype that holds an Arrow type's values exactly. Raises ValueError if none does."""
    types = pa.types
    if isinstance(arrow, pa.BaseExtensionType):
        if arrow in COMPLEX.values():
            return arrow.type_name
        return "bool" if arrow == pa.bool8() else name_of(arrow.storage_type)
    if arrow in _NAMES:
        return _NAMES[arrow]
    if types.is_string(arrow) or types.is_string_view(arrow):
        return "string"
    if types.is_binary(arrow) or types.is_binary_view(arrow) or types.is_fixed_size_binary(arrow):
        return "binary"
    if types.is_timestamp(arrow):
        return f"timestamp[{arrow.unit}, {arrow.tz}]" if arrow.tz else f"timestamp[{arrow.unit}]"
    if types.is_time(arrow):
        return f"time[{arrow.unit}]"
    if types.is_duration(arrow):
        return f"duration[{arrow.unit}]"
    if types.is_decimal(arrow):
        return f"decimal({arrow.precision}, {arrow.scale})"
    raise ValueError(f"the Arrow type {arrow} cannot be stored")


def unify(first: str, second: str) -> str | None:
    """The narrowest dtype that holds every value of both, if there is one."""
    if first == second or "null" in (first, second):
        return second if first == "null" else first
    a, b = parse(first), parse(second)
    if a.is_number and b.is_number:
        both = np.promote_types(first, second)
        # NumPy sends 64-bit integers to float64, which holds only 53 bits.
        lossy = both.kind in "fc" and {first, second} & {"int64", "uint64"}
        return None if lossy else both.name
    if {first, second} == {"string", "binary"}:
        return "binary"
    if {first, second} == {"date32", "date64"}:
        return "date64"
    if pa.types.is_decimal(a.arrow) and pa.types.is_decimal(b.arrow):
        scale = max(a.arrow.scale, b.arrow.scale)
        digits = scale + max(t.precision - t.scale for t in (a.arrow, b.arrow))
        return f"decimal({digits}, {scale})" if digits <= 76 else None
    x, y = _TIMED.fullmatch(first), _TIMED.fullmatch(second)
    if x and y and x[1] == y[1] and bool(x[3]) == bool(y[3]):
        zone = "" if not x[3] else f", {x[3] if x[3] == y[3] else 'UTC'}"
        return f"{x[1]}[{max(x[2], y[2], key=_UNITS.index)}{zone}]"
    return None
