"""A drawn mask's PNG holds its pixels."""

import io
import zlib

import numpy as np
import PIL.Image
import pytest

from shardwright.codecs.image.mask_png import encode_mask
from shardwright.records.run_packing import deflated


def test_runs_of_every_byte_and_length_inflate_to_themselves():
    runs = np.repeat((np.arange(800) % 256).astype("u1"), np.arange(800))
    noise = np.random.default_rng(0).integers(144, 256, 5000, "u1")

    for data in (runs, noise, noise[:1], noise[:0]):
        assert zlib.decompress(deflated(data), -15) == data.tobytes()


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (70, 600)])
def test_pillow_reads_the_pixels(size, order):
    pixels = np.asarray(np.random.default_rng(0).random(size) > 0.9, "u1", order)

    assert np.array_equal(PIL.Image.open(io.BytesIO(encode_mask(pixels))), pixels)
