from xml.etree import ElementTree

import numpy as np
import pytest

import shardwright as sw
from shardwright.errors import SourceError, UsageError
from tests.pictures import encoded, write_files
from tests.sources.detection.test_detection import CANVAS, LABEL, SIDES, TEXT, boxes_of, voc
from tests.support import loaded, rejections

IMAGE = encoded(CANVAS)
BOX = "0.5 0.375 0.2 0.25"
POLYGON = "0.4 0.25 0.6 0.25 0.6 0.5 0.4 0.5"
AROUND_WHITE = [24, 10, 36, 20]
MASK, POINT = "image/object/mask", "image/object/keypoint/"


def darknet(folder, lines, **others):
    files = {f"{n}.txt": text for n, text in enumerate(lines)}
    files |= {f"{n}.png": IMAGE for n in range(len(lines))}
    return write_files(folder / "set", files | {n.replace("_", "."): t for n, t in others.items()})


def test_voc_rewritten_as_yolo_gives_the_same_boxes(data, tmp_path, out):
    folder, names, stated = data / "voc-bccd", ["WBC", "RBC", "Platelets"], {}
    files = {"data.yaml": f"path: ../bccd\nval: images/val\ntest: images/test\nnames: {names}"}
    for split in ("val", "test"):
        for stem in (folder / f"ImageSets/Main/{split}.txt").read_text().split():
            objects = ElementTree.parse(folder / f"Annotations/{stem}.xml").findall("object")
            kinds = [one.findtext("name") for one in objects]
            boxes = np.array(
                [[one.findtext(f"bndbox/{s[-4:]}") for s in SIDES] for one in objects], float
            )
            low, high = boxes[:, :2] / (640, 480), boxes[:, 2:] / (640, 480)
            rows = np.hstack([(low + high) / 2, high - low])
            files[f"labels/{split}/{stem}.txt"] = "".join(
                f"{names.index(kind)} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n"
                for kind, (x, y, w, h) in zip(kinds, rows, strict=True)
            )
            files[f"images/{split}/{stem}.jpg"] = (folder / f"JPEGImages/{stem}.jpg").read_bytes()
            stated[split, stem] = kinds, boxes
    result = sw.convert(write_files(tmp_path / "set", files), out, verify=False)
    assert result.repairs == {"box of no area": 1}
    for split in ("val", "test"):
        for record in loaded(out, split, decode=False):
            kinds, boxes = stated.pop((split, record["image/source_id"].decode()))
            assert np.allclose(boxes_of(record), boxes, atol=0.001)
            assert record[LABEL] == [names.index(kind) + 1 for kind in kinds]
    assert not stated


@pytest.mark.parametrize(
    ("images", "labels", "others", "splits"),
    [
        (
            "{}/images",
            "{}/labels",
            {
                "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
                "nc: 2\nnames: ['010', no]\nroboflow: {version: 1}",
                "README.roboflow.txt": "Exported",
            },
            ("train", "valid"),
        ),
        (
            "images/{}",
            "labels/{}",
            {"my.yml": "train: C:\\d\\images\\day\rval: [images/night]\rnames:\n  1: no\n  0: 010"},
            ("day", "night"),
        ),
        (
            "data/obj/{}",
            "data/obj/{}",
            {
                "data/obj.names": "\ufeff010\r\nno\r\n\r\n",
                "data/train.txt": "/home/me/data/obj/x/a.png\n",
                "data/val.txt": "data/obj/y/a.png\ndata/obj/y/b.png\n",
            },
            ("x", "y"),
        ),
    ],
    ids=["roboflow", "ultralytics", "darknet"],
)
def test_layouts(tmp_path, out, images, labels, others, splits):
    first, second = splits
    files = {f"{images.format(s)}/a.png": IMAGE for s in splits} | {
        f"{labels.format(first)}/a.txt": f"1 {BOX}\r\n\r\n0\t{BOX} ",
        f"{labels.format(second)}/a.txt": "",
        f"{images.format(second)}/b.png": IMAGE,
    }
    result = sw.convert(write_files(tmp_path / "set", files | others), out, verify=False)
    assert result.repairs == {"image without a label file kept as background": 1}
    (record,) = loaded(out, "train")
    assert (record[TEXT], record[LABEL]) == ([b"no", b"010"], [2, 1])
    assert np.allclose(boxes_of(record), [AROUND_WHITE] * 2)
    assert loaded(out, "valid" if second == "valid" else "val", structure=LABEL) == [[], []]


def test_a_line_that_is_no_box_is_a_bad_record(tmp_path, out):
    wrong = {
        "line 2 has 5 numbers after its class, where a box has 4; a confidence": f"\n0 {BOX} 0.9",
        "has the class 2, but 2 are named": f"2 {BOX}",
        "holds 30, not a fraction": "0 30 15 12 10",
        "is not numbers between spaces": "0 0,5 0,5 0,1 0,1",
        "starts with 0.5": f"{BOX} 1",
        "is not inside the image": "0 0.9 0.9 0.5 0.5",
        "holds nan": "0 nan 0.5 0.1 0.1",
    }
    source = darknet(tmp_path, [f"0 {BOX}", *wrong.values()], classes_txt="a\nb", z_txt=f"0 {BOX}")
    assert sw.convert(source, out, max_errors=8, verify=False).records == 1
    for line, cause in zip(rejections(out), [*wrong, "has no image"], strict=True):
        assert cause in line["reason"]


def test_polygons_are_masks_and_poses_are_keypoints(tmp_path):
    source = darknet(tmp_path / "outlines", [f"3 {POLYGON} 0.4 0.3", f"3 {POLYGON}", ""])
    sw.convert(source, tmp_path / "masks", verify=False)
    *records, background = loaded(tmp_path / "masks")
    assert background[MASK] == []
    for record in records:
        assert np.array_equal(record[MASK], [CANVAS[..., :1] // 255])
        assert np.allclose(boxes_of(record), [AROUND_WHITE])
        assert (record[TEXT], record[LABEL]) == ([b"3"], [1])
    config = "names: [a]\nkpt_shape: [2, 3]\nkpt_names: {0: [head, tail]}"
    source = darknet(tmp_path / "poses", [f"0 {BOX} 0.5 0.25 1.0 0 0 0"], data_yaml=config)
    sw.convert(source, tmp_path / "points", rotate=180, verify=False)
    (record,) = loaded(tmp_path / "points")
    found = [record[POINT + name] for name in ("x", "y", "visibility", "num", "text")]
    assert found == [[0.5, 0], [0.75, 0], [1, 0], [1], [b"head", b"tail"]]


@pytest.mark.parametrize(
    ("line", "others", "message"),
    [
        (POLYGON, {}, "an oriented box"),
        (f"{BOX} 0.5 0.3 2", {}, "state kpt_shape"),
        (f"{BOX} 0.5 0.3", {}, "state kpt_shape"),
        (BOX, {"data_yaml": "nc: 3\nnames: [a, b]"}, "nc is 3, for 2 names"),
        (BOX, {"data_yaml": "names:\n  0: a\n  0: b"}, "the key 0 occurs twice"),
        (BOX, {"classes_txt": "a\n\nb"}, "class 1 has no name"),
        (BOX, {"classes_txt": "a\na"}, "2 classes have the name 'a'"),
        (BOX, {"classes_txt": "b\na", "data_yaml": "names: [a, b]"}, "class 0 is 'a' in .* 'b' in"),
        (BOX, {"train_txt": "0.png", "val_txt": "0.png"}, "also in train"),
    ],
)
def test_what_has_two_readings_stops_the_run(tmp_path, line, others, message):
    with pytest.raises(SourceError, match=message):
        sw.plan(darknet(tmp_path, [f"0 {line}"], **others))


def test_a_turned_image_needs_to_be_told_how_it_was_labelled(tmp_path, out):
    seen = encoded(np.ascontiguousarray(np.rot90(CANVAS)), orientation=6)
    source = write_files(tmp_path / "set", {"a.png": seen, "a.txt": f"0 {BOX}"})
    with pytest.raises(UsageError, match="--boxes upright"):
        sw.plan(source)
    sw.convert(source, out, boxes="upright", verify=False)
    assert np.allclose(boxes_of(loaded(out)[0]), [AROUND_WHITE])


@pytest.mark.parametrize(
    ("others", "feature"),
    [({"a.xml": voc("dog")}, "image/object/view"), ({"a.txt": "A dog"}, "image")],
)
def test_other_sets_with_text_files_are_not_taken(tmp_path, others, feature):
    source = write_files(tmp_path, {"a.png": IMAGE, "a.txt": f"0 {BOX}"} | others)
    assert feature in sw.plan(source).schema.features
