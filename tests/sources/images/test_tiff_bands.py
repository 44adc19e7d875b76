import io
import itertools

import numpy as np
import pytest
import tifffile

import shardwright as sw
from shardwright.codecs.image.feature import Image, Mask
from shardwright.codecs.image.preparing import open_raster, prepare
from shardwright.schemas.features.media import BadValueError
from tests.pictures import by_path, encoded, noise, write_files
from tests.support import rejections


def tiff(pixels, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **options)
    return file.getvalue()


def bands(count, dtype="uint16"):
    values = np.random.default_rng(count).integers(0, 256, (20, 36, count * 8), np.uint8)
    if np.dtype(dtype).kind == "f":
        return (values[..., :count] / 7 - 9).astype(dtype)
    return values.view(dtype)[..., :count].copy()


def read(content, kind=Image):
    image = open_raster(content)
    feature = kind(channels=1 if kind is Mask else image.channels, dtype=image.dtype, format="raw")
    return prepare(image, feature).value


@pytest.mark.parametrize(
    "dtype",
    ["uint8", "int8", "uint16", "int16", "uint32", "int64", "float16", "float32", "float64"],
)
def test_every_band_is_exact_in_any_layout(dtype):
    storage = [{}, {"compression": "lzw", "byteorder": ">"}, {"tile": (16, 16), "bigtiff": True}]
    for count, planar, options in itertools.product((2, 3, 4, 13), ("contig", "separate"), storage):
        pixels = bands(count, dtype)
        stored = np.moveaxis(pixels, 2, 0) if planar == "separate" else pixels
        colours = {"photometric": "rgb", "extrasamples": [0] * (count - 3)}
        for meaning in [{"photometric": "minisblack"}, colours][: 1 + (count > 2)]:
            found = read(tiff(stored, planarconfig=planar, **meaning, **options))
            assert found.dtype == dtype
            assert np.array_equal(found, pixels), (count, planar, options, meaning)


def test_pages_that_are_bands_or_overviews_are_no_frames():
    pixels = bands(5)
    planes = np.moveaxis(pixels, 2, 0)
    assert np.array_equal(read(tiff(pixels)), pixels)
    for flavour in ("imagej", "ome"):
        content = tiff(planes, metadata={"axes": "CYX"}, **{flavour: True})
        assert np.array_equal(read(content), pixels)
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(planes[0])
        writer.write(planes[0, ::2, ::2], subfiletype=1)
    assert np.array_equal(read(file.getvalue()), pixels[..., :1])
    with pytest.raises(BadValueError, match="several frames"):
        read(tiff(planes))


def test_rare_samples_keep_their_numbers():
    plane = bands(1)[..., 0]
    assert np.array_equal(read(tiff(plane % 2 == 1), Mask)[..., 0], plane % 2)
    pairs = bands(2, "float32")
    assert np.array_equal(read(tiff(pairs.view(np.complex64)[..., 0])), pairs)


def test_bands_load_exactly_and_none_is_invented(tmp_path, out):
    pixels = bands(4)
    pixels[..., 3] = 65535
    whole = tiff(pixels, photometric="rgb", extrasamples=[0])
    files = {"a.tif": whole, "b.png": encoded(noise(20, 36)), "c.tif": whole[:-9]}
    sw.convert(write_files(tmp_path / "set", files), out, max_errors=2)
    assert np.array_equal(by_path(out)["a.tif"], pixels)
    three, cut = (line["reason"] for line in rejections(out))
    assert three.startswith("has 3 bands, the schema says 4")
    assert cut.startswith("is a truncated TIFF")


@pytest.mark.parametrize(("count", "dtype"), [(2, "uint8"), (13, "float32")])
def test_any_number_of_bands_is_published(tmp_path, out, count, dtype):
    pixels = bands(count, dtype)
    files = {"a.tif": tiff(pixels, photometric="minisblack", planarconfig="contig")}
    sw.convert(write_files(tmp_path / "set", files), out)
    assert np.array_equal(by_path(out)["a.tif"], pixels)


def test_a_fourth_band_does_not_weigh_the_others_when_resized():
    pixels = np.uint8([[[10, 10, 10, 0], [30, 30, 30, 200]]])
    image = open_raster(tiff(pixels, photometric="rgb", extrasamples=[0]))
    feature = Image(channels=4, dtype="uint8", format="raw", resize=1)
    assert prepare(image, feature).value.tolist() == [[[20, 20, 20, 100]]]
