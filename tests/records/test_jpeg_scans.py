import contextlib
import random

import numpy as np
import pytest
import simplejpeg
import tensorflow as tf

from shardwright.codecs.image import batches
from shardwright.codecs.image.feature import Image
from shardwright.codecs.image.jpeg import Jpeg
from shardwright.records.columns import strings_of
from shardwright.records.jpeg_scans import are_whole
from shardwright.schemas.features.media import BadValueError, column_of_files
from tests.jpegs import by_opencv, mutated, ordinary, scene
from tests.pictures import encoded

ORDINARY = list(ordinary())
RGB = Image(channels=3, dtype="uint8")


class NotVouchedForError(Exception):
    pass


def whole(files):
    return are_whole(*strings_of(column_of_files(files)), np.ones(len(files), bool))


@pytest.fixture
def vouched(monkeypatch):
    """Gives those that pass the check without libjpeg's decoder."""

    def refuse(*_):
        raise NotVouchedForError

    def among(files):
        for file in files:
            with contextlib.suppress(BadValueError, NotVouchedForError):
                Jpeg(file).check()
                yield file

    monkeypatch.setattr(Jpeg, "_decode", refuse)
    return lambda files: list(among(files))


def assert_decode(files):
    for file in files:
        pixels = simplejpeg.decode_jpeg(file, strict=True)
        assert tf.io.decode_image(file, 3).shape == pixels.shape
        assert file.endswith(b"\xff\xd9")


def test_ordinary_jpegs_are_vouched_for_singly_and_in_a_batch(vouched):
    assert vouched(ORDINARY) == ORDINARY
    assert batches.intact(column_of_files(ORDINARY), RGB).all()


def test_what_is_vouched_for_decodes_without_a_warning(vouched):
    rng = random.Random(0)
    files = [mutated(rng.choice(ORDINARY), rng) for _ in range(20_000)]

    passed = vouched(files)

    assert 1000 < len(passed) < 10_000
    assert_decode(passed)
    # Lookups that are kept from one file to the next change no verdict.
    assert whole(files).tolist() == [whole([file])[0] for file in files]


def test_public_photos_are_vouched_for_and_damage_to_them_only_if_it_decodes(vouched, data):
    photos = [path.read_bytes() for path in sorted(data.glob("[cv]*/*/*.jpg"))[:70]]
    others = [path.read_bytes() for path in sorted(data.glob("[ei]*/*.jp*g"))]
    rng = random.Random(0)

    assert len(photos) == 70
    assert vouched(photos) == photos
    assert_decode(vouched(others + [mutated(photo, rng) for photo in photos * 5]))


def test_no_part_of_a_jpeg_is_whole_even_with_an_end_marker():
    for file in (by_opencv(scene(40, 40)), by_opencv(scene(40, 40), interval=2)):
        parts = [file[:size] + end for size in range(len(file) - 2) for end in (b"", b"\xff\xd9")]
        assert np.flatnonzero(whole([*parts, file])).tolist() == [len(parts)]


def test_a_batch_leaves_other_kinds_to_libjpeg():
    progressive = encoded(scene(40, 40), "JPEG", progressive=True)
    files = [progressive, progressive[:-90], ORDINARY[0] + b"\0", ORDINARY[0], None]

    assert whole(files).tolist() == [False, False, False, True, False]
    assert batches.intact(column_of_files(files), RGB).tolist() == [True, False, False, True, False]
