import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import shardwright as sw
from shardwright.codecs.image import preparing
from shardwright.errors import UsageError, VerificationError
from tests.pictures import encoded, noise, write_files
from tests.support import loaded, write_parquet

SMALL, LARGE = noise(4, 6), noise(8, 8)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Two sizes: as files, raw, and in lists of fixed and of varying length."""
    folder, files = tmp_path_factory.mktemp("mixed"), [encoded(SMALL), encoded(LARGE)]
    columns = {"file": files, "raw": files, "pair": [files, files], "clip": [files, files[:1]]}
    features = {
        "file": {"type": "mask"},
        "raw": {"type": "image", "format": "raw"},
        "pair": {"type": "image", "shape": [2, None, None, 3]},
        "clip": {"type": "image"},
    }
    source = write_parquet(folder / "t.parquet", columns)
    sw.convert(source, folder / "out", schema={"features": features})
    return folder / "out"


def test_mixed_sizes_are_dense_alone_and_ragged_in_a_batch(mixed):
    both = [SMALL.tolist(), LARGE.tolist()]
    expected = {"file": both, "raw": both, "pair": [both, both], "clip": [both, both[:1]]}
    assert loaded(mixed, batch_size=2) == [expected]
    assert loaded(mixed) == [{name: one[row] for name, one in expected.items()} for row in (0, 1)]
    specs = sw.load(mixed).element_spec
    assert specs["file"] == specs["raw"] == tf.TensorSpec([None, None, 3], tf.uint8)
    assert next(iter(sw.load(mixed, batch_size=2)))["file"].to_tensor().shape == (2, 8, 8, 3)


def test_image_size_makes_batches_dense(mixed):
    dataset = sw.load(mixed, batch_size=2, image_size=4, drop_remainder=True)
    assert dataset.element_spec["raw"] == tf.TensorSpec([2, 4, 4, 3], tf.uint8)
    assert dataset.element_spec["pair"] == tf.TensorSpec([2, 2, 4, 4, 3], tf.uint8)
    (batch,) = dataset
    assert np.array_equal(batch["file"][1], LARGE[1::2, 1::2])
    assert np.allclose(batch["raw"][1], tf.image.resize(LARGE, (4, 4), antialias=True), atol=0.5)
    with pytest.raises(UsageError, match="none would be loaded"):
        sw.load(mixed, image_size=4, decode=False)


@pytest.fixture
def spoil(monkeypatch):
    """Stands for a fault of ours: one picture is changed after it has been checked."""

    def install(original, replacement):
        prepare = preparing.prepare

        def faulty(picture, image):
            prepared = prepare(picture, image)
            return (
                dataclasses.replace(prepared, value=replacement)
                if picture.data == original
                else prepared
            )

        monkeypatch.setattr(preparing, "prepare", faulty)

    return install


FIRST, SECOND = (encoded(noise(seed=seed), "JPEG") for seed in (0, 1))
FAULTS = {
    "a cut PNG": encoded(noise())[:200],
    "another size": encoded(SMALL),
    "a new kind of JPEG": encoded(noise(), "JPEG", progressive=True)[:300],
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_picture_that_does_not_load_is_not_published(tmp_path, out, spoil, fault):
    spoil(SECOND, fault)
    with pytest.raises(VerificationError, match="does not load, in image of record 1"):
        sw.convert(write_files(tmp_path / "in", {"a.jpg": FIRST, "b.jpg": SECOND}), out)


def test_verify_decodes_every_jpeg(tmp_path, out, spoil):
    spoil(SECOND, SECOND[:700])
    sw.convert(write_files(tmp_path / "in", {"a.jpg": FIRST, "b.jpg": SECOND}), out)
    with pytest.raises(VerificationError, match="does not load, in image of record 1"):
        sw.verify(out)
