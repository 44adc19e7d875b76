"""Each kind of detection set in increments, through a function, on Dask and in a bucket."""

import numpy as np
import pytest

import shardwright as sw
from shardwright import storage
from tests.pictures import encoded, write_files
from tests.sources.detection import test_yolo
from tests.sources.detection.test_detection import CANVAS, LABEL
from tests.sources.detection.test_masks_and_keypoints import (
    CLASSES,
    MASK,
    POLYGON,
    WHITE,
    annotated,
    indexed,
    xml,
)
from tests.stores import point_at
from tests.support import loaded, shard_bytes


def files_of(kind, name):
    """Of one image, whose mask is its white box."""
    image = {f"images/{name}.png": encoded(CANVAS)}
    if kind == "voc":
        mask = {f"SegmentationClass/{name}.png": indexed(WHITE)}
        return image | mask | {f"Annotations/{name}.xml": xml((24, 10, 36, 20))}
    if kind == "yolo":
        label = f"0 {test_yolo.POLYGON} 0.4 0.3"
        return image | {f"labels/{name}.txt": label, "data.yaml": "names: [a]"}
    more = {"segmentation": POLYGON, "keypoints": [30, 15, 2]}
    return image | {f"{name}.json": annotated([{"file_name": f"{name}.png"}], [(0, more)])}


@pytest.fixture(params=["coco", "voc", "yolo"])
def kind(request):
    return request.param


@pytest.fixture
def mask(kind):
    return CLASSES if kind == "voc" else MASK


def test_increments_in_a_bucket(kind, mask, out, s3_endpoint, monkeypatch):
    source = point_at(monkeypatch, "s3", s3_endpoint)
    for name in "ab":
        for path, content in files_of(kind, name).items():
            if not storage.stat(path := f"{source}/{path}"):
                storage.write_bytes(path, content.encode() if isinstance(content, str) else content)
        assert sw.convert(source, out, incremental=True, verify=False).records == 1
    assert np.array_equal(np.squeeze(loaded(out, structure=mask)), [WHITE] * 2)


def test_a_function_gets_the_masks_as_pixels(kind, mask, tmp_path, out):
    def mirrored(record):
        return record | {mask: np.flip(record[mask], axis=-3), "area": np.sum(record[mask])}

    sw.convert(write_files(tmp_path / "set", files_of(kind, "a")), out, map=mirrored, verify=False)
    (record,) = loaded(out)
    assert (record["area"], record[LABEL]) == (120, [1])
    assert np.array_equal(np.squeeze(record[mask]), WHITE[::-1])


def test_dask_writes_the_same_bytes(kind, tmp_path, out, dask_cluster):
    source = write_files(tmp_path / "set", files_of(kind, "a") | files_of(kind, "b"))
    sw.convert(source, out, verify=False)
    flags = [f"--dask_client_address={dask_cluster}"]
    sw.convert(source, tmp_path / "dask", runner="dask", beam_options=flags, verify=False)
    assert shard_bytes(tmp_path / "dask") == shard_bytes(out)
