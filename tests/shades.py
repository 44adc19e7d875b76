"""Sources whose images each have one shade, by which a record shows which file it holds."""

import io

import numpy as np
import PIL.Image

import shardwright as sw
from tests.pictures import encoded, write_files


def shade(value, format="PNG"):
    """An image that tells which file it is."""
    return encoded(np.full((4, 4, 3), value, np.uint8), format)


def stored(out, split="train"):
    """The records, with each image as its shade."""

    def plain(value):
        if isinstance(value, bytes) and value.startswith((b"\x89PNG", b"\xff\xd8")):
            return int(np.asarray(PIL.Image.open(io.BytesIO(value))).max())
        if isinstance(value, np.ndarray):
            return [plain(one) for one in value.tolist()]
        return value.decode() if isinstance(value, bytes) else value

    records = sw.load(out, split, decode=False).as_numpy_iterator()
    return [{name: plain(value) for name, value in one.items()} for one in records]


def pairs(out, first="id", second="image", split="train"):
    return [(record[first], record[second]) for record in stored(out, split)]


def convert(source, out, files, **options):
    write_files(source, {n: c.encode() if isinstance(c, str) else c for n, c in files.items()})
    return sw.convert(source, out, **{"verify": False} | options)
