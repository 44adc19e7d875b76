import io
import random

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
from PIL.Image import Resampling

from shardwright.codecs.image.feature import Image
from shardwright.codecs.image.jpeg import Jpeg
from shardwright.codecs.image.preparing import prepare
from shardwright.records.columns import strings_of
from shardwright.records.jpeg_scans import are_whole
from shardwright.records.jpeg_shrinking import shrunk
from shardwright.schemas.features.media import column_of_files
from tests.jpegs import SAMPLINGS, by_opencv, mutated, ordinary, scene
from tests.pictures import decoded, difference, encoded

SCENE = scene(203, 301)
FILES = {
    **{sampling: by_opencv(SCENE, sampling) for sampling in SAMPLINGS},
    "restarts": by_opencv(SCENE, interval=3, optimize=True),
    "best": by_opencv(SCENE, quality=100),
    "grey": encoded(SCENE[..., 1], "JPEG", subsampling=2),
    "16-bit quantizers": encoded(SCENE, "JPEG", qtables=[[9] * 40 + [300] * 24] * 2),
    "stored as RGB": encoded(SCENE, "JPEG", keep_rgb=True),
    "progressive": encoded(SCENE, "JPEG", progressive=True),
    "turned": encoded(SCENE, "JPEG", orientation=6),
}
LEFT_TO_LIBJPEG = ("stored as RGB", "progressive")


def resized(file, size):
    return prepare(Jpeg(file), Image(channels=3, dtype="uint8", format="raw", resize=size)).value


def by_lanczos(file, size):
    image = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(file))).convert("RGB")
    return np.asarray(image.resize(size[::-1], Resampling.LANCZOS))


@pytest.mark.parametrize("kind", FILES)
def test_a_shrunk_jpeg_looks_as_pillows_full_one_does(kind, monkeypatch):
    if kind not in LEFT_TO_LIBJPEG:
        monkeypatch.delattr(Jpeg, "_decode")
    for size in [(190, 200), (64, 64), (101, 33), (20, 150)]:
        assert difference(resized(FILES[kind], size), by_lanczos(FILES[kind], size)) < 3


def test_with_every_frequency_kept_the_pixels_are_libjpegs():
    for kind, mode in (("444", "RGB"), ("grey", "L")):
        expected = np.atleast_3d(decoded(FILES[kind], mode))
        assert difference(shrunk(FILES[kind], 203, 301), expected) < 0.6


def test_one_pixel_is_the_mean_of_all():
    file = by_opencv(scene(64, 96) // 2 + 64)
    assert np.allclose(shrunk(file, 1, 1), decoded(file).mean(axis=(0, 1)), atol=1)


@pytest.mark.parametrize("size", [(100, 100), (61, 83), (130, 150), (9, 11)])
def test_a_fine_pattern_turns_grey(size):
    board = (np.indices((200, 200)).sum(axis=0) % 2 * 255).astype(np.uint8)
    assert np.abs(shrunk(encoded(board, "JPEG", quality=95), *size) - 127.5).mean() < 16


def test_photos_come_closer_to_lanczos_than_through_libjpeg(data, monkeypatch):
    photos = [path.read_bytes() for path in sorted(data.glob("coco-tiny/*/*.jpg"))[:20]]
    expected = [by_lanczos(photo, (224, 224)) for photo in photos]

    def errors():
        return np.array([*map(difference, (resized(one, 224) for one in photos), expected)])

    own = errors()
    monkeypatch.setattr(Jpeg, "_shrunk", lambda *_: None)

    assert (own < errors()).all()


def test_just_the_files_whose_scans_are_whole_are_shrunk():
    rng, sound = random.Random(1), list(ordinary())
    files = sound + [mutated(rng.choice(sound), rng) for _ in range(5000)]

    made = [shrunk(file, rng.randint(1, 30), rng.randint(1, 30)) is not None for file in files]

    whole = are_whole(*strings_of(column_of_files(files)), np.ones(len(files), bool))
    assert made == whole.tolist()
    assert all(made[: len(sound)])
