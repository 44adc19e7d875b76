"""What only the values tell: example records, what bytes hold, and whether labels are sorted."""

import io
import math
import re
import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf import empty_pb2, message, unknown_fields

from shardwright.codecs.signatures import format_of, sound_format_of
from shardwright.dataset.assembly import open_wire
from shardwright.dataset.decoding import Decoded, kind_of
from shardwright.errors import count
from shardwright.inspection.census import Key
from shardwright.schemas import arrays
from shardwright.schemas.features.media import BadValueError

IMAGE, TENSOR, TEXT, BINARY = "image", "serialized tensor", "text", "binary"
SOUND = "sound"

_SHOWN_VALUES = 6
_SHOWN_STEPS = 3
_SHOWN_CHARACTERS = 60
# By their numbers in TensorFlow's DataType.
_TENSOR_DTYPES = {
    **dict(enumerate(["float32", "float64", "int32", "uint8", "int16", "int8", "string"], 1)),
    8: "complex64",
    9: "int64",
    10: "bool",
    14: "bfloat16",
    17: "uint16",
    18: "complex128",
    19: "float16",
    22: "uint32",
    23: "uint64",
}
_LABEL_NAME = re.compile(r"label|class|target|categor|species|^y$", re.IGNORECASE)
_SHAPE_NAME = re.compile(r"shape|dims|size", re.IGNORECASE)
_IDENTIFIED_VALUES = 8
_MOST_CLASSES = 100_000
_MOST_AXES = 8
_LONG_RUN = 50


def identify(value: bytes) -> tuple[str, str]:
    """One of the kinds of content, and details such as a size."""
    if image := _image(value):
        return IMAGE, image
    if sound := _sound(value):
        return SOUND, sound
    if tensor := _tensor(value):
        return TENSOR, tensor
    try:
        text = value.decode()
    except UnicodeDecodeError:
        return BINARY, ""
    return TEXT if "".join(text[:1000].split()).isprintable() else BINARY, ""


def readable(values: pa.Scalar) -> str:
    """A record's list, or its list of steps, cut short."""
    if not values.is_valid:
        return "[]"
    items = values.values
    nested = pa.types.is_large_list(items.type) or pa.types.is_null(items.type)
    most = _SHOWN_STEPS if nested else _SHOWN_VALUES
    shown = [readable(one) if nested else _value(one.as_py()) for one in items[:most]]
    if len(items) > most:
        shown.append(f"... {count(len(items), 'step' if nested else 'value')}")
    return f"[{', '.join(shown)}]"


def _value(value: Any) -> str:
    if not isinstance(value, bytes):
        return str(np.float32(value) if isinstance(value, float) else value)
    kind, details = identify(value)
    if kind == TEXT:
        text = value.decode()
        return repr(text[:_SHOWN_CHARACTERS]) + "..." * (len(text) > _SHOWN_CHARACTERS)
    if kind == BINARY and len(value) <= 16:
        return repr(value)
    return f"<{f'{kind}, {details}, ' if details else ''}{count(len(value), 'byte')}>"


def _image(value: bytes) -> str | None:
    if not format_of(value):
        return None
    from PIL import Image

    try:
        # Only the header is read, so no size is too large.
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(value)) as image:
            return f"{image.format} {image.height}x{image.width} {image.mode}"
    except (OSError, ValueError, Image.DecompressionBombError):
        return None


def _sound(value: bytes) -> str | None:
    if not (format := sound_format_of(value)):
        return None
    from shardwright.codecs.audio.reading import peek

    try:
        (rate, channels, dtype), length = peek(value)
    except BadValueError:
        return None
    lasting = f" {length / rate:.2f} s" if length else ""
    return f"{format.upper()} {dtype} {rate} Hz {count(channels, 'channel')}{lasting}"


def _tensor(value: bytes) -> str | None:
    """A TensorProto begins with its dtype and shape. Reading them needs no TensorFlow."""
    if value[:1] != b"\x08" or value[2:3] != b"\x12" or value[1] not in _TENSOR_DTYPES:
        return None
    try:
        axes = _fields(_fields(value, 2)[0], 2)
        shape = tuple(int(*_fields(axis, 1)) for axis in axes)
    except (message.DecodeError, TypeError, ValueError):
        return None
    return f"{_TENSOR_DTYPES[value[1]]} {shape}"


def _fields(serialized: bytes, number: int) -> list[Any]:
    found = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(serialized))
    return [field.data for field in found if field.field_number == number]


@dataclass
class _Runs:
    """How often a label differs from the one before it."""

    classes: Counter[object] = field(default_factory=Counter)
    changes: int = 0
    last: object = None

    def add(self, labels: pa.Array) -> None:
        if len(self.classes) > _MOST_CLASSES:
            return
        self.changes += pc.not_equal(labels[1:], labels[:-1]).true_count
        self.changes += self.last not in (None, labels[0].as_py())
        self.last = labels[-1].as_py()
        found, times = labels.value_counts().flatten()
        self.classes.update(dict(zip(found.to_pylist(), times.to_pylist(), strict=True)))

    def warning(self, name: str, complete: bool) -> str | None:
        total = self.classes.total()
        shuffled = (total - 1) * (1 - sum((n / total) ** 2 for n in self.classes.values()))
        if self.changes < min(shuffled / 2, shuffled - 3.5 * math.sqrt(shuffled)):
            return (
                f"the records are sorted by {name!r}: it changes {self.changes:,} times in "
                f"{total:,} records, where shuffled ones would change about {shuffled:,.0f} times"
            )
        if not complete and not self.changes and total >= _LONG_RUN:
            return f"the records may be sorted by {name!r}: it is the same in the whole sample"
        return None


class Observer:
    """Is shown runs of records in order."""

    def __init__(self, show: int = 0, labels: frozenset[str] = frozenset()) -> None:
        self.records: list[dict[str, str]] = []
        self.shapes: dict[str, list[int]] = {}
        """The first value of each feature that looks like another's shape."""
        self._show, self._labels = show, labels
        self._identified: dict[Key, list[tuple[str, str]]] = {}
        self._runs: dict[str, _Runs] = {}

    def __call__(self, decoded: Decoded) -> None:
        columns = {Key(name, False): column for name, column in decoded.context.items()}
        columns |= {Key(name, True): column for name, column in decoded.steps.items()}
        for row in range(0 if decoded.fault else min(decoded.rows, self._show - len(self.records))):
            self.records.append(
                {
                    key.name + " (steps)" * key.in_steps: readable(column[row])
                    for key, column in sorted(columns.items())
                    if column[row].is_valid
                }
            )
        for key, column in columns.items():
            kind, values = kind_of(column), open_wire(column)[1]
            if kind == "bytes":
                self._identify(key, open_wire(values)[1] if key.in_steps else values)
            if key.in_steps or kind not in ("int64", "bytes"):
                continue
            if key.name in self._labels or _LABEL_NAME.search(key.name):
                # Not one for each record: a box's class, say.
                if len(values) == decoded.rows and values.nbytes < 256 * len(values):
                    self._runs.setdefault(key.name, _Runs()).add(values)
            elif kind == "int64" and _SHAPE_NAME.search(key.name):
                first = open_wire(column)[0][1]
                self.shapes.setdefault(key.name, values[: min(first, _MOST_AXES)].to_pylist())

    def holds(self, key: Key) -> tuple[str, str] | None:
        """The kind of content of a bytes feature, and the details of its first values."""
        if not (found := self._identified.get(key)):
            return None
        kinds = {kind for kind, _ in found}
        if len(kinds) > 1:
            return BINARY, ""
        details = list(dict.fromkeys(one for _, one in found))
        return kinds.pop(), details[0] + " and others" * (len(details) > 1)

    def order_warnings(self, complete: bool) -> list[str]:
        found = (runs.warning(name, complete) for name, runs in self._runs.items())
        return [warning for warning in found if warning]

    def _identify(self, key: Key, values: pa.Array) -> None:
        found = self._identified.setdefault(key, [])
        if wanted := _IDENTIFIED_VALUES - len(found):
            filled = arrays.numbers_of(pc.binary_length(values)).nonzero()[0][:wanted]
            found += [identify(values[index].as_py()) for index in filled.tolist()]
