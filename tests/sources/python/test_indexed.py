"""Datasets that have a length and items by index, and the values that PyTorch users put in them."""

import os
import threading

import numpy as np
import pytest
from PIL import Image

import shardwright as sw
from tests.support import shard_bytes


def dataset(length, item, **state):
    """Defined in a function, so that a worker need not import this file."""

    class Items:
        def __len__(self):
            return length

        def __getitem__(self, index):
            return item(index)

    items = Items()
    vars(items).update(state)
    return items


def test_workers_give_the_shards_of_a_serial_read(tmp_path):
    buffer = np.zeros(4096, np.int32)

    def item(index):
        (tmp_path / f"read-by-{os.getpid()}").touch()
        buffer[:] = index
        return {
            "x": buffer[: 4000 + index % 7],
            "name": f"n{index}",
        }, index / 2 if index > 700 else 1

    for workers in (2, 1):
        assert not (tmp_path / f"read-by-{os.getpid()}").exists()
        options = {"workers": workers, "verify": False, "split": "train=0.8,test=0.2"}
        assert sw.convert(dataset(1100, item), tmp_path / str(workers), **options).written == 1100
    assert len(list(tmp_path.glob("read-by-*"))) == 3
    assert shard_bytes(tmp_path / "1") == shard_bytes(tmp_path / "2")


@pytest.mark.parametrize("workers", [1, 2])
def test_an_index_error_is_no_early_end(workers):
    with pytest.raises(sw.SourceError, match="raised IndexError at record 5"):
        sw.plan(dataset(9, lambda index: [1, 2, 3, 4, 5][index]), workers=workers)


def test_a_crash_names_the_items():
    with pytest.raises(sw.ShardwrightError, match=r"code 7 while it worked on items 0 to 0 of"):
        sw.plan(dataset(9, lambda index: index or os._exit(7)), workers=2)


@pytest.mark.parametrize(
    ("state", "words"), [(threading.Lock(), "pickle"), (np.random.default_rng(0), "random")]
)
def test_what_workers_cannot_share_is_read_in_the_launcher(caplog, state, words):
    launcher = os.getpid()
    source = dataset(9, lambda index: {launcher: index}[os.getpid()], state=state)
    assert sw.plan(source, workers=2).rows == 9
    assert "read in one process" in caplog.text
    assert words in caplog.text


def test_pil_images_are_images_with_the_same_pixels(out):
    random = np.random.default_rng(0)
    colour = random.integers(0, 256, (3, 9, 7, 3), np.uint8)
    deep = random.integers(0, 65536, (3, 9, 7), np.uint16)
    real = random.random((3, 9, 7), np.float32)
    records = [tuple(map(Image.fromarray, one)) for one in zip(colour, deep, real, strict=True)]

    sw.convert(records, out)

    assert {one.type for one in sw.schema(out).features.values()} == {"image"}
    loaded = next(sw.load(out, batch_size=3, shuffle=False).as_numpy_iterator())
    for found, given in zip(loaded, (colour, deep, real), strict=True):
        np.testing.assert_array_equal(found.reshape(given.shape), given, strict=True)


def test_a_map_may_give_a_pil_image_for_only_some_records(tmp_path, out):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 7, 3), np.uint8)
    for name in ("a.png", "b.png"):
        Image.fromarray(pixels).save(tmp_path / name)

    def crop_one(record):
        if record["path"] == "b.png":
            record["image"] = Image.fromarray(record["image"]).crop((0, 0, 4, 5))
        return record

    sw.convert(tmp_path / "*.png", out, map=crop_one, workers=1, verify=False)

    found = {one["path"]: one["image"].tolist() for one in sw.load(out).as_numpy_iterator()}
    assert found == {b"a.png": pixels.tolist(), b"b.png": pixels[:5, :4].tolist()}


class StandIn:
    """As a tensor that requires gradients, which refuses to become an array by itself."""

    dtype = "torch.float16"

    def detach(self):
        return self

    to_dense = detach

    def numpy(self, force=False):
        if not force:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad")
        return np.ones(3, np.float16)


def test_a_tensor_is_detached():
    feature = sw.plan([{"x": StandIn()}]).schema.features["x"]
    assert (feature.dtype, feature.shape) == ("float16", (3,))


def test_real_tensors_datasets_and_loaders(tmp_path):
    torch = pytest.importorskip("torch")
    x = torch.arange(12.0).reshape(6, 2).requires_grad_()
    tensors = (x, x.bfloat16(), torch.arange(6, dtype=torch.int16))
    items = torch.utils.data.TensorDataset(*(one.detach() for one in tensors))
    loader = torch.utils.data.DataLoader(items, batch_size=4)
    sources = [tensors, list(zip(*tensors, strict=True)), items, loader]
    for number, source in enumerate(sources):
        out = tmp_path / str(number)
        sw.convert(source, out, batched=source is loader, workers=2, verify=False)
        found = next(sw.load(out, batch_size=6, shuffle=False).as_numpy_iterator())
        assert [one.dtype for one in found] == [np.float32, np.float32, np.int16]
        assert [one.tolist() for one in found] == [one.tolist() for one in tensors]
