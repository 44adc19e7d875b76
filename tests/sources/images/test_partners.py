"""Files that share a stem make one record."""

import pytest

import shardwright as sw
from tests.pictures import write_files
from tests.shades import convert, pairs, shade, stored
from tests.support import rejections


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.png", "masks/{}.png"),
        ("train/img/{}.png", "train/mask/{}.png"),
        ("images/training/{}.png", "annotations/training/{}.png"),
        ("JPEGImages/{}.png", "SegmentationClass/{}.png"),
        ("images/{}.png", "annotations/trimaps/{}.png"),
        ("train/{}.png", "train_masks/{}_mask.png"),
        ("train/{}.png", "trainannot/{}.png"),
        ("{}.png", "{}_mask.png"),
    ],
)
def test_masks_are_found_under_their_usual_names(source, image, mask):
    write_files(source, {name.format(n): shade(n) for name in (image, mask) for n in (1, 2)})
    plan = sw.plan(source)
    types = {name: one.type for name, one in plan.schema.features.items()}
    assert (plan.rows, types) == (2, {"image": "image", "mask": "mask", "path": "tensor"})


def test_each_split_pairs_its_own_files_and_one_may_have_no_masks(source, out):
    files = {
        f"{split}/{folder}/{stem}.png": shade(start + offset + stem)
        for split, start in (("train", 0), ("val", 100))
        for folder, offset in (("images", 10), ("masks", 20))
        for stem in (1, 10, 2)
    }
    result = convert(source, out, files | {"test/images/1.png": shade(200)}, verify=True)
    assert pairs(out, "image", "mask") == [(11, 21), (20, 30), (12, 22)]
    assert pairs(out, "image", "mask", "val") == [(111, 121), (120, 130), (112, 122)]
    assert pairs(out, "image", "mask__valid", "test") == [(200, False)]
    assert "The split test has no files for mask, so that is null." in result.notes


def test_named_sources_are_features(source, out):
    files = {"photos/cat/a.png": shade(1), "photos/dog/b.png": shade(2), "gt/README.md": b"x"}
    files |= {"gt/a.png": shade(3), "gt/b.png": shade(4), "t/a.txt": b"one", "t/b.txt": b"two"}
    write_files(source, files)
    sources = [f"{n}={source / f}" for n, f in (("text", "t"), ("image", "photos"), ("mask", "gt"))]
    result = sw.convert(sources, out, shuffle=False, verify=False)
    assert stored(out) == [
        {"image": 1, "mask": 3, "text": "one", "label": 0, "path": "photos/cat/a.png"},
        {"image": 2, "mask": 4, "text": "two", "label": 1, "path": "photos/dog/b.png"},
    ]
    assert any("1 .md" in note for note in result.notes)
    with pytest.raises(sw.UsageError, match="all splits"):
        sw.plan([sources[1], f"test={source / 'gt'}"])


def test_a_file_without_one_partner_is_a_bad_record_until_that_comes(source, out):
    names = "images/a images/b images/lone masks/a masks/b masks/b_mask masks/stray"
    files = {f"{name}.png": shade(n) for n, name in enumerate(names.split())}
    with pytest.raises(sw.BadRecordsError, match="3 of 4"):
        convert(source, out, files)
    convert(source, out, files, max_errors=3, incremental=True)
    assert [(one["file"], one["reason"][:21]) for one in rejections(out)] == [
        ("images/b.png", "may be any of masks/b"),
        ("images/lone.png", "no file has the stem "),
        ("masks/stray.png", "has no image of the s"),
    ]
    (source / "masks/b_mask.png").unlink()
    convert(
        source, out, {"masks/lone.png": shade(7), "images/stray.png": shade(8)}, incremental=True
    )
    assert pairs(out, "image", "mask") == [(0, 3), (1, 4), (2, 7), (8, 6)]


def test_text_and_json_beside_each_image_are_stored_as_they_are(source, out):
    files = {f"{stem}.png": shade(n) for n, stem in enumerate("abcd")} | {"README.txt": "about"}
    files |= {"a.txt": "\ufeffé\n", "b.txt": b"\xe9", "c.txt": "", "d.png.txt": "7"}
    files |= {"a.json": '{"x": 1}', "b.json": "{}", "c.json": "{", "d.json": "[]"}
    convert(source, out, files, max_errors=2, verify=True)
    assert stored(out) == [
        {"image": 0, "txt": "é\n", "json": '{"x": 1}', "path": "a.png"},
        {"image": 3, "txt": "7", "json": "[]", "path": "d.png"},
    ]
    reasons = [one["reason"] for one in rejections(out)]
    assert "b.txt is not UTF-8" in reasons[0]
    assert "c.json is not valid JSON" in reasons[1]


@pytest.mark.parametrize(
    "texts",
    [{"a.txt": b"0 0.5 0.5 0.2 0.2\n", "b.txt": b"", "c.txt": b""}, {"a.txt": b"a remark"}],
    ids=["boxes", "few"],
)
def test_texts_that_are_no_captions_are_left_out(source, texts):
    write_files(source, {f"{stem}.png": shade(1) for stem in "abc"} | texts)
    plan = sw.plan(source, format="images")
    assert list(plan.schema.features) == ["image", "path"]
    assert any(f"{len(texts)} .txt" in note for note in plan.notes)


def test_a_data_set_of_lone_images_stays_one(source, out):
    convert(source, out, {"a.png": shade(1)}, incremental=True)
    convert(source, out, {"b.png": shade(2), "b.txt": "two"}, incremental=True)
    assert stored(out) == [{"image": 1, "path": "a.png"}, {"image": 2, "path": "b.png"}]
