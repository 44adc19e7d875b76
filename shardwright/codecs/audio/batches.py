"""Many short sounds at once. Most are plain WAVs, of which the first 44 bytes tell everything."""

import contextlib

import numpy as np
import pyarrow as pa

from shardwright.codecs.audio import wav
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array, Mask
from shardwright.schemas.features.media import BadValueError

_HEADER = np.dtype([("riff", "S4"), ("rest", "<u4"), ("signature", "V32"), ("body", "<u4")])


def headers_of(files: pa.Array) -> tuple[Array, Array]:
    """With each file's size. A null's header, or that of a file too short for one, is zeros."""
    offsets = arrays.buffer_of(files, np.int64, extra=1)
    sizes, headers = np.diff(offsets) * arrays.validity(files), np.zeros(len(files), _HEADER)
    if (are_long := sizes >= wav.HEADER_BYTES).any():
        places = offsets[:-1][are_long, None] + np.arange(wav.HEADER_BYTES)
        headers[are_long] = np.frombuffer(files.buffers()[2], np.uint8)[places].view(_HEADER)[:, 0]
    return headers, sizes


def telling(heads: pa.Array, sizes: Array) -> Mask:
    """Of the plain WAVs of each form: the first, the shortest and the longest."""
    headers, tells = headers_of(heads)[0], np.ones(len(heads), bool)
    rows = np.flatnonzero(_are_whole(headers, sizes))
    _, kinds, counts = np.unique(headers["signature"][rows], False, True, True)
    for kind in np.flatnonzero(counts > 3):
        alike = rows[kinds == kind]
        with contextlib.suppress(BadValueError):
            if wav.read_header(headers[alike[0]].tobytes()).form:
                tells[alike[1:]] = False
                tells[alike[[sizes[alike].argmin(), sizes[alike].argmax()]]] = True
    return tells


def are_stored(files: pa.Array, form: wav.Form, length: int | None) -> Mask:
    """`wav.is_stored` of each, which is asked once for each header."""
    headers, sizes = headers_of(files)
    stored = _are_whole(headers, sizes)
    _, firsts, kinds = np.unique(headers[stored].view("V44"), True, True)
    examples = zip(headers[stored][firsts], sizes[stored][firsts].tolist(), strict=True)
    verdicts = [wav.is_stored(one.tobytes(), size, form, length) for one, size in examples]
    stored[stored] = np.array(verdicts, bool)[kinds]
    return stored


def _are_whole(headers: Array, sizes: Array) -> Mask:
    is_riff = (headers["riff"] == b"RIFF") & (sizes > wav.HEADER_BYTES)
    return is_riff & (headers["body"] == sizes - wav.HEADER_BYTES)
