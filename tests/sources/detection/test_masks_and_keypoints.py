import io
import json

import numpy as np
import PIL.Image
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import shardwright as sw
from shardwright.sources.detection import outlines
from tests.pictures import encoded, write_files
from tests.sources.detection.test_detection import CANVAS, LABEL, WHITE_BOX, coco
from tests.support import loaded, rejections, span_file

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

MASK, POINT = "image/object/mask", "image/object/keypoint/"
CLASSES, OBJECTS = (f"image/segmentation/{kind}/encoded" for kind in ("class", "object"))
WHITE = CANVAS[..., 0] // 255
POLYGON = [[24, 10, 36, 10, 36, 20, 24, 20]]


def pixels_of(file):
    return np.asarray(PIL.Image.open(io.BytesIO(file)))


def compressed(pixels):
    runs = coco_mask.encode(np.asfortranarray(pixels))
    return runs | {"counts": runs["counts"].decode()}


def annotated(images, objects, **category):
    """Each object is its image's number, and what it has besides the white box."""
    document = json.loads(coco(images, [(owner, WHITE_BOX) for owner, _ in objects]))
    for annotation, (_, more) in zip(document["annotations"], objects, strict=True):
        annotation |= more
    document["categories"][0] |= category
    return json.dumps(document)


def indexed(pixels):
    image = PIL.Image.fromarray(pixels.astype(np.uint8))
    image.putpalette(bytes(range(255, -1, -1)) * 3)
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def xml(*boxes):
    sides = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = (f"<object><name>a</name><bndbox>{sides.format(*b)}</bndbox></object>" for b in boxes)
    return f"<annotation>{''.join(objects)}</annotation>"


def test_coco_has_the_masks_of_pycocotools_and_the_keypoints_and_captions_of_its_json(data, out):
    sw.convert(data / "coco-tiny", out, verify=False)
    instances, people = (
        COCO(data / f"coco-tiny/annotations/{kind}_val2017.json")
        for kind in ("instances", "person_keypoints")
    )
    captions = json.loads((data / "coco-tiny/annotations/captions_val2017.json").read_text())
    masks = labelled = 0
    for record in loaded(out, "val", decode=False):
        image = int(record["image/source_id"])
        objects = instances.imgToAnns[image]
        for file, annotation in zip(record[MASK], objects, strict=True):
            assert np.array_equal(pixels_of(file), instances.annToMask(annotation))
        stated = [people.anns.get(one["id"], {}) for one in objects]
        points = np.reshape([one.get("keypoints", [0] * 51) for one in stated], (-1, 3))
        for axis, name, side in ((0, "x", "image/width"), (1, "y", "image/height")):
            assert record[POINT + name] == np.float32(points[:, axis] / record[side]).tolist()
        assert record[POINT + "visibility"] == points[:, 2].tolist()
        assert record[POINT + "num"] == [one.get("num_keypoints", 0) for one in stated]
        names = [name.decode() for name in record[POINT + "text"]]
        assert names == people.cats[1]["keypoints"] * len(objects)
        texts = [text.decode() for text in record["image/caption"]]
        assert texts == [
            one["caption"] for one in captions["annotations"] if one["image_id"] == image
        ]
        masks, labelled = masks + len(objects), labelled + sum(record[POINT + "num"])
    assert masks == 382
    assert labelled == sum(one["num_keypoints"] for one in people.anns.values()) > 0
    (batch,) = sw.load(out, "val", batch_size=2).take(1)
    assert batch[MASK].row_lengths().numpy().tolist() == batch[LABEL].row_lengths().numpy().tolist()
    tfds = pytest.importorskip("tensorflow_datasets")
    builder = tfds.builder_from_directory(span_file(out, "features.json").parent)
    (first,) = builder.as_dataset(split="val").take(1)
    assert first[LABEL].numpy().tolist() == batch[LABEL][0].numpy().tolist()


def test_compressed_runs_give_back_what_pycocotools_encoded():
    random = np.random.default_rng(0)
    for share in (0, 0.001, 0.1, 0.5, 0.999, 1):
        pixels = (random.random((211, 307)) < share).astype(np.uint8)
        assert np.array_equal(outlines.draw(compressed(pixels), pixels.shape, False), pixels)


@pytest.mark.parametrize(
    "options",
    [
        {"resize": "120x120", "resize_mode": "pad", "rotate": 90},
        {"schema": {"features": {"image/encoded": {"resize": 80, "resize_mode": "crop"}}}},
    ],
)
def test_masks_and_keypoints_stay_on_their_objects(tmp_path, out, options):
    files = {f"{turn}.png": encoded(CANVAS, orientation=turn) for turn in range(1, 9)}
    files["seen.png"] = encoded(np.ascontiguousarray(np.rot90(CANVAS)), orientation=6)
    images = [{"file_name": name, "width": 60, "height": 40} for name in files]
    runs = {"size": [40, 60], "counts": [970, *[10, 30] * 11, 10, 980]}
    objects = [
        (owner, {"segmentation": outline, "keypoints": [30, 15, 2, 0, 0, 0]})
        for owner in range(9)
        for outline in (POLYGON, runs, compressed(WHITE))
    ]
    files["a.json"] = annotated(images, objects, keypoints=["middle", "unseen"])
    sw.convert(write_files(tmp_path / "set", files), out, boxes="stored", **options)
    for record in sw.load(out).as_numpy_iterator():
        white = record["image/encoded"][..., :1] > 127
        assert np.array_equal(record[MASK], [white] * 3), record["image/filename"]
        for name, places in zip("yx", np.nonzero(white), strict=False):
            middle = (places.mean() + 0.5) / len(white)
            assert np.allclose(record[POINT + name], [middle, 0] * 3)


def test_what_is_cropped_away_or_broken_is_reported(tmp_path, out):
    broken = {
        "do not add up": {"segmentation": {"size": [40, 60], "counts": [5, 5]}},
        "not compressed run lengths": {"segmentation": {"size": [40, 60], "counts": "5Z"}},
        "its size is [60, 40]": {"segmentation": compressed(WHITE.T)},
        "far outside": {"segmentation": [[0, 0, 1e9, 0, 5, 5]]},
        "odd number": {"segmentation": [[0, 0, 9, 0, 5, 5, 1]]},
        "where 2 keypoints have 6": {"keypoints": [1, 1, 2]},
        "visibility of 0, 1 or 2": {"keypoints": [1, 1, 0.7] * 2},
    }
    objects = [
        (0, {"bbox": [0, 0, 5, 5], "segmentation": [[0, 0, 5, 0, 5, 5]]}),
        (0, {"segmentation": POLYGON, "keypoints": [30, 10, 1, 2, 10, 2]}),
        (0, {}),
        *enumerate(broken.values(), 1),
    ]
    text = annotated([{"file_name": "a.png"}] * 8, objects, keypoints=["in", "out"])
    source = write_files(tmp_path / "set", {"a.png": encoded(CANVAS), "a.json": text})
    result = sw.convert(source, out, max_errors=7, resize=40, resize_mode="crop", verify=False)
    assert result.repairs == {
        "box cropped away": 1,
        "keypoint cropped away": 1,
        "object without an outline given an empty mask": 1,
    }
    (record,) = loaded(out)
    assert np.array_equal(np.squeeze(record[MASK]), [WHITE[:, 10:50], np.zeros((40, 40))])
    assert record[POINT + "x"] == [0.5, 0, 0, 0]
    assert (record[POINT + "visibility"], record[POINT + "num"]) == ([1, 0, 0, 0], [1, 0])
    for line, cause in zip(rejections(out), broken, strict=True):
        assert cause in line["reason"]
    boxes_only = sw.convert(
        source, tmp_path / "boxes", columns=["image/encoded", LABEL], verify=False
    )
    assert boxes_only.records == 8


def test_an_increment_without_objects_has_no_masks_among_images_of_mixed_size(tmp_path, out):
    first = annotated(
        [{"file_name": "a.png"}], [(0, {"segmentation": POLYGON, "keypoints": [1, 1, 2]})]
    )
    source = write_files(tmp_path / "set", {"a.png": encoded(CANVAS), "a.json": first})
    sw.convert(source, out, incremental=True, verify=False)
    write_files(
        source, {"b.png": encoded(CANVAS[:9]), "b.json": coco([{"file_name": "b.png"}], [])}
    )
    sw.convert(source, out, incremental=True, verify=False)
    first, second = sw.load(out).as_numpy_iterator()
    assert np.array_equal(np.squeeze(first[MASK]), WHITE)
    assert len(second[MASK]) == len(second[POINT + "x"]) == 0


def test_captions_alone_are_a_source(tmp_path, out):
    document = {
        "images": [{"id": 4, "file_name": "a.png"}],
        "annotations": [{"id": 1, "image_id": 4, "caption": "Ein weißes Feld"}],
    }
    files = {"a.png": encoded(CANVAS), "captions.json": json.dumps(document)}
    sw.convert(write_files(tmp_path / "set", files), out, verify=False)
    (record,) = loaded(out)
    assert record["image/caption"] == ["Ein weißes Feld".encode()]
    assert LABEL not in record


@pytest.mark.parametrize("drawn", ["stored", "upright"])
def test_voc_masks_keep_their_numbers_and_follow_the_boxes(tmp_path, out, drawn):
    numbers = 2 * WHITE
    numbers[:5, :5], numbers[-1] = 1, 255
    seen = CANVAS if drawn == "stored" else np.ascontiguousarray(CANVAS[::-1, ::-1])
    files = {
        "Annotations/a.xml": xml((0, 0, 5, 5), (24, 10, 36, 20)),
        "Annotations/b.xml": xml(),
        "JPEGImages/a.png": encoded(seen, orientation=3),
        "JPEGImages/b.png": encoded(CANVAS),
        "SegmentationClass/a.png": indexed(15 * WHITE),
        "SegmentationObject/a.png": indexed(numbers),
        "ImageSets/Segmentation/val.txt": "a\nb\n",
    }
    source = write_files(tmp_path / "set", files)
    sw.convert(source, out, boxes=drawn, resize=40, resize_mode="crop")
    first, second = loaded(out, "val")
    white = np.array(first["image/encoded"])[..., :1] > 127
    assert np.array_equal(first[CLASSES], 15 * white)
    objects = np.array(first[OBJECTS])
    assert np.array_equal(objects == 1, white), "the object that is left is now the first"
    assert np.unique(objects).tolist() == [0, 1, 255]
    assert (first[f"{CLASSES}__valid"], second[f"{CLASSES}__valid"]) == (True, False)
