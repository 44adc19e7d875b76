import json

import numpy as np
import pytest

import shardwright as sw
from shardwright.errors import UsageError
from tests.pictures import encoded, write_files
from tests.sources.detection.test_detection import CANVAS, boxes_of, coco
from tests.support import loaded

PATCH = np.zeros((40, 60, 3), np.uint8)
PATCH[4:12, 8:20] = 255
UNDO = {1: 0, 3: 2, 6: 1, 8: -1}


def xml(height, width, extra=""):
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    box = "<bndbox><xmin>8</xmin><ymin>4</ymin><xmax>20</xmax><ymax>12</ymax></bndbox>"
    return f"<annotation>{size}<object><name>lamp</name>{box}{extra}</object></annotation>"


def annotated(folder, format, *images):
    """Each image is the way in which it was annotated, its orientation, and its width."""
    files, listed = {}, []
    for number, (way, turn, width) in enumerate(images):
        stored = np.rot90(PATCH[:, :width], UNDO[turn] if way == "upright" else 0)
        files[f"{number}.png"] = encoded(stored.copy(), orientation=turn)
        listed.append({"file_name": f"{number}.png", "width": width, "height": 40})
        files |= {f"{number}.xml": xml(40, width)} if format == "voc" else {}
    boxes = [(number, [8, 4, 12, 8]) for number in range(len(images))]
    files |= {"a.json": coco(listed, boxes)} if format == "coco" else {}
    return write_files(folder / "set", files)


def assert_on_patches(out):
    for record in sw.load(out).as_numpy_iterator():
        y, x = np.nonzero(record["image/encoded"][..., 0] > 127)
        assert np.allclose(boxes_of(record), [[x.min(), y.min(), x.max() + 1, y.max() + 1]])


@pytest.mark.parametrize(("format", "way"), [("voc", "upright"), ("coco", "stored")])
def test_other_images_tell_how_boxes_were_drawn(tmp_path, out, format, way):
    source = annotated(tmp_path, format, (way, 3, 60), (way, 8, 40), (way, 1, 60), (way, 6, 60))
    sw.convert(source, out, verify=False, resize=120, channels=3)
    assert_on_patches(out)


@pytest.mark.parametrize(("format", "way"), [("coco", "upright"), ("voc", "stored")])
def test_where_none_tells_the_option_does(tmp_path, out, format, way):
    source = annotated(tmp_path, format, (way, 3, 60), (way, 6, 40))
    whole = {"features": {"image/encoded": {"dtype": "uint8", "shape": [9, 9, 3], "resize": 9}}}
    with pytest.raises(UsageError, match=r"(?s)0\.png .*--boxes upright.*--boxes stored"):
        sw.convert(source, out, schema=whole)
    sw.convert(source, out, boxes=way, verify=False)
    assert_on_patches(out)


def test_images_that_disagree_tell_nothing(tmp_path, out):
    source = annotated(tmp_path, "voc", ("upright", 6, 60), ("stored", 6, 60), ("stored", 3, 60))
    with pytest.raises(UsageError, match=r"0\.png was annotated upright and 1\.png as stored"):
        sw.convert(source, out)
    with pytest.raises(UsageError, match="against --boxes stored"):
        sw.convert(source / "0.xml", out, boxes="stored")


def test_an_increment_follows_what_the_published_images_told(tmp_path, out):
    source = annotated(tmp_path, "voc", ("upright", 6, 60))
    sw.convert(source, out, incremental=True, verify=False)
    write_files(source, {"b.png": encoded(np.rot90(PATCH, 2).copy(), orientation=3)})
    write_files(source, {"b.xml": xml(40, 60)})
    assert sw.convert(source, out, incremental=True, verify=False).written == 1
    assert_on_patches(out)


def test_voc_in_subfolders_with_all_that_is_not_stored_counted(tmp_path, out):
    files = {
        "Annotations/north/a.xml": xml(40, 60, "<part><name>bulb</name></part>" * 2),
        "Annotations/south/a.xml": xml(40, 60, "<occluded>0</occluded>"),
        "JPEGImages/north/a.png": encoded(PATCH),
        "JPEGImages/south/a.png": encoded(CANVAS),
        "JPEGImages/west/a.png": encoded(CANVAS),
        "SegmentationClass/west/a.png": encoded(PATCH),
        "ImageSets/Main/Train.txt": "north/a\ngone\n",
        "ImageSets/Main/val.txt": "south/a\n",
    }
    result = sw.convert(write_files(tmp_path / "set", files), out, verify=False)
    for split, name, pixels in (("train", b"north/a.png", PATCH), ("val", b"south/a.png", CANVAS)):
        (record,) = loaded(out, split)
        assert (record["image/filename"], record["image/encoded"]) == (name, pixels.tolist())
    assert result.repairs == {"<part> not stored": 2}
    for told in ("1 segmentation masks", "1 .png without XML", "1 named in ImageSets"):
        assert told in " ".join(result.notes)


@pytest.mark.parametrize("inner", ["", "north/"])
def test_image_folder_beats_the_usual_place_of_voc(tmp_path, out, inner):
    files = {f"Annotations/{inner}a.xml": xml(40, 60), f"JPEGImages/{inner}a.png": encoded(CANVAS)}
    source = write_files(tmp_path / "set", files | {f"night/{inner}a.png": encoded(PATCH)})
    sw.convert(source, out, image_folder="../night", verify=False)
    assert loaded(out, structure="image/encoded") == [PATCH.tolist()]


def test_coco_counts_what_it_does_not_store(tmp_path):
    document = json.loads(coco([{"file_name": "a.png"}], [(0, [1, 1, 2, 2])] * 3))
    first, second, third = document["annotations"]
    first |= {"attributes": {"occluded": True}, "score": 0.5}
    second["attributes"], third["attributes"] = {"occluded": False}, {}
    files = {"a.png": encoded(PATCH), "b.png": encoded(PATCH), "a.json": json.dumps(document)}
    notes = " ".join(sw.plan(write_files(tmp_path, files)).notes)
    assert "2 with attributes" in notes
    assert "1 with score" in notes
    assert "1 .png that no annotation file lists" in notes
