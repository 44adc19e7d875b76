import csv
import json

import numpy as np
import pytest

import shardwright as sw
from shardwright.errors import SourceError, UsageError
from tests.pictures import encoded, write_files
from tests.support import loaded, rejections, span_file

SIDES = [f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")]
LABEL, TEXT = "image/object/class/label", "image/object/class/text"
CANVAS = np.zeros((40, 60, 3), np.uint8)
CANVAS[10:20, 24:36] = 255
WHITE_BOX = [24, 10, 12, 10]


def boxes_of(record):
    """In pixels of the stored picture."""
    size = [record["image/width"], record["image/height"]]
    return np.transpose([record[side] for side in SIDES]).reshape(-1, 4) * (size * 2)


def coco(images, boxes):
    return json.dumps(
        {
            "images": [{"id": number} | image for number, image in enumerate(images)],
            "annotations": [
                {"id": number, "image_id": owner, "bbox": box, "category_id": 7}
                for number, (owner, box) in enumerate(boxes)
            ],
            "categories": [{"id": 7, "name": "Square"}],
        }
    )


def voc(*names):
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>3.5</xmax><ymax>4</ymax></bndbox>"
    objects = "".join(f"<object><name> {name} </name>{box}</object>" for name in names)
    return f"<annotation><filename>old.jpg</filename>{objects}</annotation>"


def test_coco_matches_its_annotations(data, out):
    sw.convert(data / "coco-tiny", out)
    stated = json.loads((data / "coco-tiny/annotations/instances_val2017.json").read_text())
    names = {category["id"]: category["name"] for category in stated["categories"]}
    labels = sw.schema(out).features[LABEL].names
    assert labels == ("background", *names.values())
    records = loaded(out, "val", decode=False)
    assert (len(records), sum(len(one[LABEL]) for one in records)) == (50, 382)
    assert sum(not one[LABEL] for one in records) == 2
    for record in records:
        own = [a for a in stated["annotations"] if a["image_id"] == int(record["image/source_id"])]
        boxes = np.reshape(
            [[x, y, x + w, y + h] for x, y, w, h in (a["bbox"] for a in own)], (-1, 4)
        )
        assert np.allclose(boxes_of(record), boxes, atol=0.02)
        assert [labels[label] for label in record[LABEL]] == [names[a["category_id"]] for a in own]
        assert record["image/object/is_crowd"] == [a["iscrowd"] for a in own]
        file = data / "coco-tiny/val2017" / record["image/filename"].decode()
        assert (record["image/encoded"], record["image/format"]) == (file.read_bytes(), b"jpeg")


def test_voc_matches_its_csv_and_the_box_of_no_area_is_reported(data, out):
    folder = data / "voc-bccd"
    assert sw.convert(folder, out).repairs == {"box of no area": 1}
    assert "BloodImage_00338.xml" in span_file(out, "repaired.jsonl").read_text()
    found = []
    for split in ("val", "test"):
        records = loaded(out, split, decode=False)
        listed = (folder / f"ImageSets/Main/{split}.txt").read_text().split()
        assert [one["image/source_id"].decode() for one in records] == listed
        found += [
            (one["image/filename"].decode(), text.decode(), *box.round())
            for one in records
            for text, box in zip(one[TEXT], boxes_of(one), strict=True)
        ]
    with open(folder / "test.csv") as table:
        stated = [
            (row["filename"], row["cell_type"], *(int(row[side[-4:]]) for side in SIDES))
            for row in csv.DictReader(table)
            if (folder / "JPEGImages" / row["filename"]).exists()
        ]
    assert len(found) == 2083
    assert sorted(found) == sorted(stated)


@pytest.mark.parametrize(
    "options",
    [
        {"resize": "80x120", "rotate": 180},
        {"resize": "120x120", "resize_mode": "pad", "rotate": 90},
        {"resize": "80x80", "resize_mode": "crop", "rotate": 270},
    ],
)
def test_boxes_stay_around_their_objects(tmp_path, out, options):
    files = {f"{turn}.png": encoded(CANVAS, orientation=turn) for turn in range(1, 9)}
    images = [{"file_name": name, "width": 60, "height": 40} for name in files]
    # This one was annotated as a viewer shows it.
    files["seen.png"] = encoded(np.ascontiguousarray(np.rot90(CANVAS)), orientation=6)
    images.append({"file_name": "seen.png", "width": 60, "height": 40})
    files["a.json"] = coco(images, [(owner, WHITE_BOX) for owner in range(9)])
    sw.convert(write_files(tmp_path / "set", files), out, verify=False, boxes="stored", **options)
    for record in sw.load(out).as_numpy_iterator():
        y, x = np.nonzero(record["image/encoded"][..., 0] > 127)
        around = [x.min(), y.min(), x.max() + 1, y.max() + 1]
        assert np.allclose(boxes_of(record), [around], atol=0.7), record["image/filename"]


def test_boxes_are_checked_against_the_decoded_size(tmp_path, out):
    images = [{"file_name": "a.png"}] * 4 + [{"file_name": "a.png", "width": 120, "height": 80}]
    boxes = [
        (0, [20, 0, 41, 9]),
        (0, [0, 0, 5, 5]),
        (1, [50, 0, 20, 9]),
        (2, [9, 9, -2, 1]),
        (3, [1]),
    ]
    source = write_files(
        tmp_path / "set", {"a.png": encoded(CANVAS), "a.json": coco(images, boxes)}
    )
    result = sw.convert(source, out, max_errors=4, resize=40, resize_mode="crop")
    assert result.repairs == {"box clipped to its image": 1, "box cropped away": 1}
    (record,) = loaded(out)
    assert np.allclose(boxes_of(record), [[10, 0, 40, 9]])
    assert record[LABEL] == [1]
    causes = ["not inside the image of 60 by 40", "ends before", "bbox is not", "120 wide"]
    for line, cause in zip(rejections(out), causes, strict=True):
        assert cause in line["reason"]
    with pytest.raises(UsageError, match="multiple of 90"):
        sw.plan(source, rotate=20)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (coco([], [(3, WHITE_BOX)]), "image_id 3"),
        (coco([{"file_name": "a", "id": 1}] * 2, []), "several images have the id 1"),
        (coco([{}], []), "'file_name' is missing"),
        (coco([], [])[:-5], "cannot read a.json as COCO JSON"),
    ],
)
def test_a_broken_coco_file_is_named(tmp_path, text, message):
    with pytest.raises(SourceError, match=message):
        sw.plan(write_files(tmp_path, {"a.json": text}), format="coco")


def test_voc_ids_start_at_one_and_stay_and_entities_are_not_expanded(tmp_path, out):
    entity = '<!DOCTYPE annotation [<!ENTITY name "expanded">]>' + voc("&name;")
    files = {"a.xml": voc("Dog", "fox"), "b.xml": voc(), "c.xml": entity}
    source = write_files(tmp_path / "set", files | {f"{n}.png": encoded(CANVAS) for n in "abcd"})
    sw.convert(source, out, incremental=True, max_errors=1, verify=False)
    assert "entities" in rejections(out)[0]["reason"]
    write_files(source, {"d.xml": voc("Ant", "fox")})
    sw.convert(source, out, incremental=True, verify=False)
    assert sw.schema(out).features[LABEL].names == ("background", "Dog", "fox", "Ant")
    assert loaded(out, structure=LABEL) == [[1, 2], [], [3, 2]]
