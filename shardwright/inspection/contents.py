"""What a bytes value holds, and values in a form that a person can read."""

import io
import warnings
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf import empty_pb2, message, unknown_fields

from shardwright.errors import count

IMAGE, TENSOR, TEXT, BINARY = "image", "serialized tensor", "text", "binary"

_SHOWN_VALUES = 6
_SHOWN_STEPS = 3
_SHOWN_CHARACTERS = 60
_IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"BM", b"RIFF", b"II*\0", b"MM\0*")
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


def identify(value: bytes) -> tuple[str, str]:
    """One of the four kinds of content, and details such as a size."""
    if image := _image(value):
        return IMAGE, image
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
    if not value.startswith(_IMAGE_STARTS):
        return None
    from PIL import Image

    try:
        # Only the header is read, so no size is too large.
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(value)) as image:
            return f"{image.format} {image.height}x{image.width} {image.mode}"
    except (OSError, ValueError, Image.DecompressionBombError):
        return None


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
