"""The user's function on images and labels."""

import numpy as np
import pyarrow.compute as pc
import pytest

import shardwright as sw
from tests.pictures import encoded, noise, write_files
from tests.support import loaded, rejections, shard_bytes, write_parquet


@pytest.fixture
def animals(tmp_path):
    files = {
        "cat/0.jpg": encoded(noise(seed=0), "JPEG"),
        "cat/1.png": encoded(noise(seed=1), orientation=6),
        "dog/2.png": encoded(noise(seed=2)),
    }
    write_files(tmp_path / "animals", files)
    return tmp_path / "animals"


@pytest.mark.parametrize(
    "code",
    [
        {"map": lambda record: record if record["image"].shape[2] == 3 else None},
        {"map_batches": lambda batch: batch.filter(pc.field("label") != "cow")},
    ],
)
def test_untouched_images_keep_their_bytes(animals, tmp_path, out, code):
    plain = sw.convert(animals, tmp_path / "plain", verify=False)

    result = sw.convert(animals, out, verify=False, **code)

    assert shard_bytes(out) == shard_bytes(tmp_path / "plain")
    assert (result.features, result.repairs) == (plain.features, plain.repairs)


def test_pixels_come_upright_and_may_change_in_place(animals, out):
    def blacken(record):
        if record["path"].endswith("png"):
            record["image"][0] = 0
        record["label"] = record["label"].replace("cat", "pet")
        return record

    result = sw.convert(animals, out, map=blacken)

    _, turned, plain = records = sorted(loaded(out), key=lambda one: one["path"])
    for record, pixels in (turned, np.rot90(noise(seed=1), -1)), (plain, noise(seed=2)):
        pixels[0] = 0
        assert record["image"] == pixels.tolist()
    assert (animals / "cat/0.jpg").read_bytes() in shard_bytes(out)[0][1]
    assert [result.classes["label"][one["label"]] for one in records] == ["pet", "pet", "dog"]
    assert result.classes["label"] == ["pet", "dog"]


def test_an_image_that_is_not_read_is_not_decoded(animals, out):
    (animals / "dog/3.png").write_bytes(encoded(noise())[:200])
    (animals / "cat/4.png").write_bytes(encoded(noise())[:200])

    def crop_cats(record):
        return {"image": record["image"][:8, :8]} if record["label"] == "cat" else None

    result = sw.convert(animals, out, map=crop_cats, max_errors=1, resize="4x4")

    assert (result.written, result.dropped) == (2, 2)
    assert result.features == {"image": "image uint8 (4, 4, 3)"}
    assert [(one["file"], one["feature"]) for one in rejections(out)] == [("cat/4.png", "image")]


def test_a_mask_stays_on_an_image_that_was_turned(tmp_path, out):
    mask = np.zeros((24, 32), np.uint8)
    mask[:4] = 1
    write_files(tmp_path, {"a.png": encoded(noise(), orientation=3), "m.png": encoded(mask)})
    table = write_parquet(tmp_path / "t.parquet", {"image": ["a.png"], "mask": ["m.png"]})

    sw.convert(table, out, map=lambda record: record | {"image": 255 - record["image"]})

    [record] = loaded(out)
    assert record["image"] == (255 - noise()[::-1, ::-1]).tolist()
    assert record["mask"] == mask[::-1, :, None].tolist()
