"""WAV files: the header of anyone's, and the one plain form in which sound is stored."""

import functools
import struct
from typing import NamedTuple

import numpy as np

from shardwright.schemas.arrays import Array
from shardwright.schemas.features.media import BadValueError

HEADER_BYTES = 44
WIDTHS = {"uint8": 1, "int8": 1, "int16": 2, "int24": 3, "int32": 4, "float32": 4, "float64": 8}
"""The sample types, and the bytes that each takes."""
MOST_BYTES = 2_000_000_000
MOST_RATE, MOST_CHANNELS = 2_000_000, 256
_INTEGERS, _FLOATS, _EXTENSIBLE = 1, 3, 0xFFFE
_DTYPES = {
    (_FLOATS if name.startswith("float") else _INTEGERS, width): name
    for name, width in WIDTHS.items()
    if name != "int8"
}
_UNKNOWN_SIZES = range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 1 << 32)
"""What recorders and encoders write where they cannot go back to the header, as in a pipe."""
_SIZE, _PLAIN = struct.Struct("<I"), struct.Struct("<4sI32sI")


class Form(NamedTuple):
    rate: int
    channels: int
    dtype: str

    @property
    def frame_bytes(self) -> int:
        return self.channels * WIDTHS[self.dtype]


class Header(NamedTuple):
    form: Form | None
    """None for an encoding that takes a decoder, such as ADPCM."""
    start: int
    size: int | None
    """Of the samples. None if they last to the end of the file."""


class ShortHeaderError(BadValueError):
    """The bytes end before the samples begin."""


def read_header(data: bytes) -> Header:
    order, at, form, long_size = ">" if data[:4] == b"RIFX" else "<", 12, None, None
    try:
        while True:
            name, size = struct.unpack_from(f"{order}4sI", data, at)
            at += 8
            if name == b"data":
                break
            if name == b"fmt " and order == "<":
                form = _form_of(data[at : at + size])
            elif name == b"ds64":
                (long_size,) = struct.unpack_from("<Q", data, at + 8)
            at += size + size % 2
    except struct.error:
        raise ShortHeaderError("is cut short or damaged: it ends before any sample") from None
    if long_size is not None:
        return Header(form, at, long_size or None)
    is_unfinished = not size and not at < _SIZE.unpack_from(data, 4)[0] + 8 < _UNKNOWN_SIZES[0][0]
    is_open = is_unfinished or size in _UNKNOWN_SIZES[0] or size in _UNKNOWN_SIZES[1]
    return Header(form, at, None if is_open else size)


@functools.lru_cache(maxsize=256)
def _form_of(chunk: bytes) -> Form | None:
    code, channels, rate, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", chunk)
    if code == _EXTENSIBLE:
        (code,) = struct.unpack_from("<H", chunk, 24)
    if (dtype := _DTYPES.get((code, -(-bits // 8)))) is None:
        return None
    form = checked(Form(rate, channels, dtype))
    if frame_bytes != form.frame_bytes:
        raise BadValueError(
            f"is damaged: its header gives {frame_bytes} bytes to {channels} x {bits} bits"
        )
    return form


def checked(form: Form) -> Form:
    if not (0 < form.rate <= MOST_RATE and 0 < form.channels <= MOST_CHANNELS):
        raise BadValueError(
            f"has {form.channels:,} channels at {form.rate:,} Hz, and the limits are 1 to "
            f"{MOST_CHANNELS} channels and {MOST_RATE:,} Hz"
        )
    return form


def refuse_too_long(samples: float, form: Form) -> None:
    if samples * form.frame_bytes > MOST_BYTES:
        raise BadValueError(
            f"lasts {samples / form.rate:,.0f} s, which is past the limit of 2 GB of samples in a "
            "record; divide it into several"
        )


def body_of(data: bytes, header: Header) -> memoryview:
    """The bytes of the samples, all of which must be there."""
    body = memoryview(data)[header.start :][: header.size]
    if header.size and len(body) < header.size:
        raise BadValueError(
            f"is cut short: it has {len(body):,} of its {header.size:,} bytes of sound"
        )
    if header.form and len(body) % header.form.frame_bytes:
        raise BadValueError("is cut short: it ends within a sample")
    return body


@functools.lru_cache(maxsize=256)
def signature(facts: tuple[int, int, str]) -> bytes:
    """Bytes 8 to 40 of a stored file of some `Form`, which lie between its two sizes."""
    form = Form(*facts)
    code, frame = _FLOATS if form.dtype.startswith("float") else _INTEGERS, form.frame_bytes
    sizes = form.rate * frame, frame, 8 * WIDTHS[form.dtype]
    return struct.pack(
        "<8sIHHIIHH4s", b"WAVEfmt ", 16, code, form.channels, form.rate, *sizes, b"data"
    )


def plain(body: bytes | memoryview, form: Form) -> bytes:
    size = len(body)
    return _PLAIN.pack(b"RIFF", size + HEADER_BYTES - 8, signature(form), size) + body


def is_stored(head: bytes, file_bytes: int, form: Form, length: int | None) -> bool:
    """Whether a file is whole and plain already, as most are, and so needs no copy."""
    size, frame_bytes = file_bytes - HEADER_BYTES, form.frame_bytes
    header = b"RIFF", file_bytes - 8, signature(form), size
    is_whole = size >= 0 and size == (length or size // frame_bytes) * frame_bytes
    return is_whole and _PLAIN.unpack_from(head) == header


def loaded_dtype(dtype: str) -> str:
    """24 bits are the upper three bytes of an int32, as SciPy and soundfile give them."""
    return "int32" if dtype == "int24" else dtype


def unpack(body: bytes | memoryview, form: Form) -> Array:
    octets: Array = np.frombuffer(body, np.uint8)
    if form.dtype == "int24":
        octets = np.pad(octets.reshape(-1, 3), ((0, 0), (1, 0)))
    elif form.dtype == "int8":
        octets = octets ^ 0x80  # WAV has no signed bytes.
    return octets.view(loaded_dtype(form.dtype)).reshape(-1, form.channels)


def pack(samples: Array, dtype: str) -> memoryview:
    octets = np.ascontiguousarray(samples).reshape(-1).view(np.uint8)
    if dtype == "int24":
        octets = octets.reshape(-1, 4)[:, 1:].flatten()
    return (octets ^ 0x80 if dtype == "int8" else octets).data
