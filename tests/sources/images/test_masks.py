import numpy as np
import pandas as pd
import PIL.Image
import pytest

import shardwright as sw
from shardwright.errors import UsageError
from tests.pictures import encoded, noise, write_files
from tests.support import rejections

PHOTO = noise(24, 36)
IDS = np.zeros((24, 36), np.uint8)
IDS[3:10, 5:14], IDS[15:, 21:] = 7, 27
INSTANCES = np.kron(np.arange(54, dtype=np.uint16).reshape(6, 9) * 99, np.ones((4, 4), np.uint16))
PALETTE = PIL.Image.fromarray(IDS)
PALETTE.putpalette(noise(28, 1).tobytes())


def table(folder, **columns):
    names = {c: [f"{c}{row}.png" for row in range(len(files))] for c, files in columns.items()}
    for column, files in columns.items():
        write_files(folder / "set", dict(zip(names[column], files, strict=True)))
    pd.DataFrame(names).to_csv(folder / "set/t.csv", index=False)
    return folder / "set/t.csv"


def test_a_mask_of_any_name_gains_no_class(tmp_path, out):
    masks = {"gt": IDS, "y": (IDS > 0) * np.uint8(255), "target": PALETTE, "cells": INSTANCES}
    files = {name: [encoded(one)] for name, one in masks.items()}
    source = table(tmp_path, x=[encoded(PHOTO)], depth=[encoded(noise(24, 36, 1))], **files)
    sw.convert(source, out, resize="17x23", verify=False)
    (record,) = sw.load(out).as_numpy_iterator()
    for name, mask in masks.items():
        assert set(record[name].flat) == set(np.asarray(mask).flat), name
    assert [sw.schema(out).features[name].type for name in ("x", "depth")] == ["image"] * 2


def test_doubt_stops_the_run_only_where_it_matters(tmp_path):
    source = table(tmp_path, gt=[encoded(IDS)])
    for doubtful in (source, source.with_name("gt0.png")):
        with pytest.raises(UsageError, match=r"(?s)\{type: mask\}.*\{type: image\}"):
            sw.plan(doubtful, resize=8)
    assert sw.plan(source).schema.features["gt"].type == "image"
    for kind in ("image", "mask"):
        plan = sw.plan(source, resize=8, schema={"features": {"gt": {"type": kind}}})
        assert plan.schema.features["gt"].type == kind


def test_a_mask_follows_its_image_and_one_of_another_size_is_bad(tmp_path, out):
    marked = np.dstack([IDS, PHOTO[..., 1:]])
    images = [encoded(marked, orientation=turn) for turn in (*range(1, 9), 6, 6, 1)]
    masks = [encoded(IDS)] * 8 + [encoded(IDS, orientation=6), encoded(np.rot90(IDS, -1).copy())]
    source = table(tmp_path, x=images, gt=[*masks, encoded(IDS[::2, ::2].copy())])
    sw.convert(source, out, max_errors=1, verify=False)
    records = list(sw.load(out).as_numpy_iterator())
    assert len(records) == 10
    assert all(np.array_equal(one["gt"], one["x"][..., :1]) for one in records)
    (line,) = rejections(out)
    assert (line["row"], line["feature"]) == (10, "gt")
    assert "is a mask of 12x18, but its image is 24x36" in line["reason"]


@pytest.mark.parametrize(("aligned", "shape"), [(True, (36, 24, 1)), (False, (24, 36, 1))])
def test_the_shape_is_that_of_the_turned_mask(tmp_path, out, aligned, shape):
    source = table(tmp_path, x=[encoded(PHOTO, "JPEG", 6)], gt=[encoded(IDS)])
    schema = {"features": {"gt": {"type": "mask", "aligned": aligned}}}
    sw.convert(source, out, schema=schema, verify=False)
    assert sw.schema(out).features["gt"].shape == shape
