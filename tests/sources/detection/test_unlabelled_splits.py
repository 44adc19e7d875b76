"""A YOLO split without any label file is not a split of background images."""

import pytest
from PIL import Image

import shardwright as sw


def write_set(folder, unlabelled):
    for name in ("train/a", "train/empty", f"{unlabelled}/b"):
        (path := folder / "images" / f"{name}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(path)
    (folder / "labels/train").mkdir(parents=True)
    (folder / "labels/train/a.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    return folder


def test_a_test_split_whose_labels_are_withheld_is_left_out(tmp_path):
    plan = sw.plan(write_set(tmp_path, "test"))

    assert plan.rows == 2
    assert "1 .png in the split test, which has no labels" in " ".join(plan.notes)


def test_another_split_stops_the_run_until_it_has_a_label_file(tmp_path):
    with pytest.raises(sw.SourceError, match=r"no image in the split val\w* has a label file"):
        sw.plan(write_set(tmp_path, "val"))

    (tmp_path / "labels/val").mkdir()
    (tmp_path / "labels/val/b.txt").touch()
    assert sw.plan(tmp_path).rows == 3
