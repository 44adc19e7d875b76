import contextlib
import io
import struct
import zlib

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.codecs.image.feature import Image, Mask
from shardwright.codecs.image.preparing import open_raster, prepare
from shardwright.schemas.features.media import BadValueError
from tests.pictures import decoded, difference, encoded, noise

JPEG = encoded(noise(96, 96), "JPEG")
PROGRESSIVE = encoded(noise(96, 96), "JPEG", progressive=True)
SCAN = JPEG.index(b"\xff\xda")
HALF = JPEG[: len(JPEG) // 2]
STRAY_HEADER = JPEG[:SCAN] + b"junk" + JPEG[SCAN:]
UNSET_SCAN = JPEG[: SCAN + 11] + b"\0\0\0" + JPEG[SCAN + 14 :]
PNG = encoded(noise())
END = b"\xff\xd9"


def prepared(content, kind=Image, channels=3, dtype="uint8", **settings):
    return prepare(open_raster(content), kind(channels=channels, dtype=dtype, **settings))


def raw(content, kind=Image, **settings):
    return prepared(content, kind, format="raw", **settings).value


def png_of(height, width, rows):
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0),
        b"IDAT": zlib.compress(rows),
        b"IEND": b"",
    }
    return PNG[:8] + b"".join(
        len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)
        for name, body in chunks.items()
    )


BAD = {
    "empty": (b"", "is empty"),
    "page": (b"<!DOCTYPE html><html>404</html>", "HTML page"),
    "half": (HALF, "truncated JPEG"),
    "half with an end": (HALF + END, "truncated JPEG"),
    "half behind stray bytes": (STRAY_HEADER[: len(HALF)] + END, "truncated JPEG"),
    "half behind an odd header": (UNSET_SCAN[: len(HALF)] + END, "truncated JPEG"),
    "whole scans missing": (PROGRESSIVE[: PROGRESSIVE.rindex(b"\xff\xc4")], "truncated JPEG"),
    "header only": (JPEG[:100], "header is incomplete"),
    "half a PNG": (PNG[: len(PNG) // 2], "truncated PNG"),
    "flipped bit": (PNG[:100] + bytes([PNG[100] ^ 1]) + PNG[101:], "checksum"),
    "rows missing": (png_of(4, 4, bytes(10)), "damaged PNG"),
    "unknown filter": (png_of(1, 4, b"\x09abcd"), "damaged PNG"),
    "huge": (png_of(20_000, 20_000, b""), "limit of 120,000,000 pixels"),
    "huge PGM": (b"P5 20000 20000 255 ", "limit of 120,000,000 pixels"),
    "half a GIF": (encoded(noise(), "GIF")[:1200], "damaged GIF"),
    "half a WebP": (encoded(noise(), "WEBP")[:300], "damaged WEBP"),
    "transparent": (encoded(noise(channels=4)), "--transparency"),
}


@pytest.mark.parametrize(("content", "reason"), BAD.values(), ids=BAD)
@pytest.mark.parametrize("resize", [None, 8])
def test_a_bad_picture_is_refused_with_its_cause(content, reason, resize):
    with pytest.raises(BadValueError, match=reason):
        prepared(content, resize=resize)


ODD = {
    "between segments": (STRAY_HEADER, "JPEG with stray bytes"),
    "before the end": (JPEG[:-2] + b"junk" * 8 + END, "JPEG with stray bytes"),
    "after the end": (JPEG + b"junk", "JPEG with stray bytes"),
    "unset scan": (UNSET_SCAN, "JPEG with an odd header"),
    "no end": (JPEG[:-2], "missing JPEG end marker added"),
}


@pytest.mark.parametrize(("content", "kind"), ODD.values(), ids=ODD)
def test_a_whole_jpeg_with_an_oddity_is_kept_and_reported(content, kind):
    result = prepared(content)
    assert result.repairs == [kind]
    assert np.array_equal(tf.io.decode_jpeg(result.value), tf.io.decode_jpeg(JPEG))


def test_a_jpeg_with_a_rare_sampling_is_kept():
    content = bytearray(encoded(np.full((8, 16, 3), 128, np.uint8), "JPEG", keep_rgb=True))
    frame = content.index(b"\xff\xc0")
    content[frame + 8], content[frame + 11] = 24, 0x31
    result = prepared(bytes(content))
    assert "rare sampling" in result.repairs[0]
    assert np.array_equal(tf.io.decode_jpeg(result.value), np.full((8, 24, 3), 128))


OPAQUE = np.dstack([noise(), np.full((24, 32), 255, np.uint8)])
DECODABLE = [
    JPEG,
    PROGRESSIVE,
    PNG,
    encoded(noise(channels=1)),
    encoded(OPAQUE),
    *(encoded(noise(5, 7), format) for format in ("GIF", "BMP", "WEBP")),
]


@pytest.mark.parametrize("content", DECODABLE, ids=range(len(DECODABLE)))
def test_what_tensorflow_decodes_is_kept_byte_for_byte(content):
    kept = prepared(content)
    assert (kept.value, kept.repairs) == (content, [])
    pixels = tf.io.decode_image(content, 3, expand_animations=False).numpy()
    assert difference(pixels, decoded(content)) < (2 if content.startswith(b"\xff") else 1e-9)


@settings(max_examples=400)
@given(st.sampled_from(DECODABLE), st.floats(0, 1), st.integers(0, 255), st.booleans())
def test_whatever_damage_is_accepted_tensorflow_can_decode(content, where, value, cuts):
    place = int(where**3 * (len(content) - 1))
    damaged = content[:place] + (b"" if cuts else bytes([value]) + content[place + 1 :])
    with contextlib.suppress(BadValueError):
        result = prepared(damaged, transparency="drop")
        pixels = tf.io.decode_image(result.value, 3, expand_animations=False)
        assert pixels.shape == (*result.geometry.frame, 3)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP", "JPEG"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_orientation_is_applied_without_loss(format, orientation):
    content = encoded(noise(6, 9), format, orientation, lossless=True)
    expected = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(content)))
    result = prepared(content)
    assert result.value.startswith(b"\x89PNG")
    assert np.array_equal(decoded(result.value), expected)
    assert result.geometry.frame == expected.size[::-1]


@pytest.mark.parametrize(
    ("background", "expected"),
    [("white", [227, 127, 127]), ("black", [100, 0, 0]), ("drop", [200, 0, 0])],
)
def test_transparency_is_removed_as_declared(background, expected):
    result = prepared(encoded(np.uint8([[[200, 0, 0, 128]]])), transparency=background)
    assert decoded(result.value).tolist() == [[expected]]
    assert result.repairs == ["transparency removed"]


def test_invisible_colour_does_not_bleed_when_resizing():
    pixels = np.uint8([[[255, 0, 0, 255], [0, 255, 0, 0]]])
    assert raw(encoded(pixels), channels=4, resize=1).tolist() == [[[255, 0, 0, 128]]]


def test_the_stored_format():
    assert prepared(JPEG, resize=96).value == JPEG
    small = PIL.Image.open(io.BytesIO(prepared(JPEG, resize="20x30").value))
    quality_95 = PIL.Image.open(io.BytesIO(encoded(noise(), "JPEG", quality=95)))
    assert (small.format, small.size) == ("JPEG", (30, 20))
    assert small.quantization == quality_95.quantization
    assert prepared(JPEG, rotate=10).value.startswith(b"\x89PNG")
    assert np.array_equal(decoded(prepared(JPEG, format="png").value), decoded(JPEG))
    assert prepared(PNG, format="jpeg").value.startswith(b"\xff\xd8")


@pytest.mark.parametrize("size", [(100, 100), (61, 83), (30, 300), (9, 11)])
def test_shrinking_is_antialiased(size):
    board = np.indices((200, 200)).sum(axis=0) % 2 * np.uint8(255)
    pixels = raw(board.astype(np.uint8)[..., None], channels=1, resize=size)
    assert pixels.shape == (*size, 1)
    assert np.abs(pixels - 127.5).mean() < 16


def test_a_jpeg_decoded_at_reduced_scale_looks_as_pillows_full_one():
    smooth = PIL.Image.fromarray(noise(15, 20)).resize((1000, 750), PIL.Image.Resampling.BICUBIC)
    content = encoded(smooth, "JPEG", quality=90)
    assert difference(raw(content, resize=224), np.asarray(smooth.resize((224, 224)))) < 2.5


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("stretch", [[2, 4], [2, 4]]),
        ("pad", [[2, 4], [9, 9]]),
        ("crop", [[2, 4], [2, 4]]),
        ("shorter", [[2, 2, 4, 4], [2, 2, 4, 4]]),
    ],
)
def test_resize_modes(mode, expected):
    pixels = np.uint8([[2, 2, 4, 4], [2, 2, 4, 4]])[..., None]
    assert raw(pixels, channels=1, resize=2, resize_mode=mode, fill=9)[..., 0].tolist() == expected


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float64", "int64"])
def test_rotation_is_counter_clockwise_and_fills_the_corners(dtype):
    pixels = np.asarray(PIL.Image.fromarray(noise(5, 5)).resize((40, 40)))
    turn = {"dtype": dtype, "fill": [1, 2, 3]}
    assert np.array_equal(raw(pixels.astype(dtype), rotate=90, **turn), np.rot90(pixels))
    turned = raw(pixels.astype(dtype), rotate=20, **turn)
    expected = np.asarray(PIL.Image.fromarray(pixels).rotate(20, PIL.Image.Resampling.BILINEAR))
    assert (turned.dtype, turned[0, 0].tolist()) == (dtype, [1, 2, 3])
    assert difference(turned[8:-8, 8:-8], expected[8:-8, 8:-8]) < 1


@pytest.mark.parametrize("format", ["PNG", "GIF", "TIFF"])
def test_a_mask_keeps_its_indices_and_blends_none(format):
    indices = np.uint8([0, 3, 7])[noise(12, 12, 1) % 3]
    picture = PIL.Image.fromarray(indices)
    picture.putpalette(noise(8, 1).tobytes())
    content = encoded(picture, format, optimize=False)
    assert np.array_equal(decoded(prepared(content, Mask, 1).value, "L"), indices)
    assert np.array_equal(raw(content, Mask, channels=1, resize=4)[..., 0], indices[1::3, 1::3])
    turned = raw(content, Mask, channels=1, dtype="uint16", rotate=20, fill=255)
    assert set(turned.flat) == {0, 3, 7, 255}


@pytest.mark.parametrize("side", [256, 257, 263, 130])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_shrinking_keeps_an_edge_in_its_place_whatever_the_side(side, mode):
    pixels = np.zeros((side, side), np.uint8)
    pixels[-33:], pixels[:, -50:] = 255, 255
    image = PIL.Image.fromarray(pixels)
    image.convert(mode).save(file := io.BytesIO(), "JPEG", quality=98, progressive=True)

    made = prepared(file.getvalue(), resize=32, format="raw").value

    assert made.shape == (32, 32, 3)
    white = made[:, 0, 0].sum() / 255, made[0, :, 0].sum() / 255
    assert white == pytest.approx((33 * 32 / side, 50 * 32 / side), abs=0.2)


def test_a_jpeg_whose_decoder_lost_its_place_is_refused_but_padding_is_not():
    PIL.Image.fromarray(noise(21, 21)).resize((256, 256)).save(file := io.BytesIO(), "JPEG")
    whole, refused = file.getvalue(), 0
    for at in range(1000, len(whole) - 1000, 97):
        try:
            prepared(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        except BadValueError as error:
            refused += "bytes before their data" in str(error)

    assert refused > 5
    for padding in (bytes(300), b"\xc3\x91\x85" * 3):
        assert set(prepared(whole[:-2] + padding + END).repairs) <= {"JPEG with stray bytes"}
