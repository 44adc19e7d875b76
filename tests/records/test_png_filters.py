import itertools
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf

from shardwright.codecs.image import png
from tests.pictures import encoded, noise

COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}


def png_of(rows, width, samples, bits):
    header = struct.pack(">IIBBBBB", width, len(rows), bits, COLOUR_TYPES[samples], 0, 0, 0)
    chunks = {b"IHDR": header, b"IDAT": zlib.compress(rows.tobytes()), b"IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)
        for name, body in chunks.items()
    )


@pytest.mark.parametrize(("samples", "bits"), list(itertools.product(COLOUR_TYPES, (8, 16))))
def test_rows_of_any_filter_give_tensorflows_pixels(samples, bits, monkeypatch):
    monkeypatch.delattr(png, "decode_deep")
    rng = np.random.default_rng(0)
    # Small differences make the ties that Paeth's filter must break in one order.
    for width, first, most in itertools.product((1, 70), range(5), (3, 256)):
        rows = rng.integers(0, most, (30, 1 + width * samples * bits // 8), np.uint8)
        rows[:, 0] = [first, *rng.integers(0, 5, 29)]
        file = png_of(rows, width, samples, bits)

        pixels, expected = png.Png(file).pixels(), tf.io.decode_png(file, 0, f"uint{bits}").numpy()

        assert pixels.dtype == expected.dtype
        assert np.array_equal(pixels, expected)


def test_a_transparent_colour_is_left_to_the_decoder():
    colours = noise()
    file = encoded(colours, transparency=tuple(colours[0, 0].tolist()))
    assert png.Png(file).pixels()[0, :2, 3].tolist() == [0, 255]
