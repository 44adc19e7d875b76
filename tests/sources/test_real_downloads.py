"""What real downloads hold besides their records, and the sources that users give for them."""

import pytest

import shardwright as sw
from tests.pictures import write_files
from tests.shades import convert, pairs, shade, stored

XML = (
    "<annotation><size><width>4</width><height>4</height></size><object><name>dog</name><bndbox>"
    "<xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax></bndbox></object></annotation>"
)
BOX = b"1 0.5 0.5 0.5 0.5"
TEXT = "image/object/class/text"


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.mark.parametrize("schema", [None, {"features": {"image": {"path": "i/{id}.png"}}}])
def test_ids_that_look_like_fractions_stay_text(source, out, schema):
    ids = ["1.10", "1.1", "1e5"]
    files = {f"i/{name}.png": shade(n) for n, name in enumerate(ids)}
    convert(source, out, files | {"t.csv": "\n".join(["id", *ids])}, schema=schema)
    assert pairs(out) == [("1.10", 0), ("1.1", 1), ("1e5", 2)]


def test_a_list_of_a_few_files_is_not_the_data_set(source):
    images = {f"{name}.png": shade(1) for name in ("cat/a", "cat/b", "cat/c", "dog/d")}
    write_files(source, images | {"damaged.csv": b"file,size\nd.png,1\n"})
    with pytest.raises(sw.SourceError, match="only 1 of 4 files"):
        sw.plan(source)
    assert [sw.plan(source, format=format).rows for format in ("csv", "images")] == [1, 4]
    (source / "damaged.csv").rename(source / "train_labels.csv")
    assert sw.plan(source).rows == 1


def test_ids_with_a_suffix_find_their_masks_beside_other_formats(source, out):
    files = {"train.csv": "img,xmin\nb.png,1\na.png,2\n", "copy/0.tfrec": "x", "human.xlsx": "x"}
    files |= {"train/a.png": shade(8), "train_masks/a_mask.png": shade(1)}
    files |= {"train/b.png": shade(9), "train_masks/b_mask.png": shade(2)}
    notes = " ".join(convert(source, out, files, resize="2x2").notes)
    assert pairs(out, "image", "mask") == [(9, 2), (8, 1)]
    assert "copy/0.tfrec" in notes and "human.xlsx" in notes
    assert "xmin kept the source's values" in notes


def test_files_that_only_a_left_out_table_names_are_counted(source, out):
    files = {f"{table}.csv": f"id,y\n{table[:2]},1\n" for table in ("train", "test", "other")}
    files |= {f"i/{name}.png": shade(1) for name in ("tr", "te", "ot")}
    notes = " ".join(convert(source, out, files).notes)
    assert "1 file that no row names: 1 in i/, such as i/ot.png" in notes


@pytest.mark.parametrize(
    ("config", "text"),
    [
        ("set/data.yaml", "path: /gone\ntrain: ../images/a\nval: images/b\ntest: images/test"),
        ("configs/pets.yaml", "path: ../set\ntrain: [images/a]\nval: images/b"),
        ("set/data.yaml", "train: a.txt\nval: images/b"),
    ],
)
def test_data_yaml_is_a_source(source, out, config, text):
    files = {f"set/images/{n}/1.png": shade(i) for i, n in enumerate("abc")}
    files |= {f"set/labels/{n}/1.txt": BOX for n in "abc"} | {"set/a.txt": b"./images/a/1.png"}
    write_files(source, files | {config: f"{text}\nnames: [cat, dog]".encode()})
    assert sw.convert(source / config, out, verify=False).written == 2
    found = [pairs(out, "image/encoded", TEXT, split) for split in ("train", "val")]
    assert found == [[(0, ["dog"])], [(1, ["dog"])]]


def test_data_yaml_must_lead_to_its_images_and_labels(source):
    write_files(source, {"data.yaml": b"train: images/train\nnames: [cat]"})
    with pytest.raises(sw.SourceError, match="'images/train' for train, which is not there"):
        sw.plan(source / "data.yaml")
    write_files(source, {"images/train/a.png": shade(1), "boxes/train/a.txt": BOX})
    with pytest.raises(sw.SourceError, match="no image has a label file"):
        sw.plan(source / "data.yaml")


@pytest.mark.parametrize("folder", ["ann", "yolo_labels"])
def test_other_names_of_the_folder_of_labels(source, folder):
    write_files(source, {"img/a.png": shade(1), f"{folder}/a.txt": BOX})
    assert TEXT in sw.plan(source).schema.features


def test_lists_of_splits_beside_voc_files_are_not_passed_over(source, out):
    files = {f"images/{n}.png": shade(1) for n in "ab"} | {f"xmls/{n}.xml": XML for n in "ab"}
    files |= {"trainval.txt": "a 1 1", "test.txt": "b 1 1", "SegmentationClass/a.png": shade(1)}
    with pytest.raises(sw.SourceError, match="may divide the images"):
        convert(source, out, files)
    notes = " ".join(sw.convert(f"train={source}", out, verify=False).notes)
    assert len(stored(out)) == 2
    assert "omit what it cannot read: image/segmentation/class/encoded." in notes
    assert "Lists load ragged" not in notes


def test_lists_divide_class_folders(source, out):
    files = {f"{name}.png": shade(n) for n, name in enumerate(["no/a", "no/b", "yes/a"])}
    files |= {"testing_list.txt": "yes/a.png\r\nup/a.png\r\n", "validation_list.txt": "no/b\n"}
    result = convert(source, out, files, incremental=True)
    assert "1 named in testing_list.txt but not there" in " ".join(result.notes)
    more = {"yes/c.png": shade(3), "validation_list.txt": "no/b\nyes/c\n"}
    convert(source, out, more, incremental=True)
    found = [pairs(out, "label", "image", split) for split in ("train", "validation", "testing")]
    assert found == [[(0, 0)], [(0, 1), (1, 3)], [(1, 2)]]


def test_lists_divide_pairs(source, out):
    files = {f"JPEGImages/{name}.png": shade(10 + n) for n, name in enumerate("abc")}
    files |= {f"SegmentationClass/{name}.png": shade(n) for n, name in enumerate("abc")}
    lists = {"train": "a", "val": "b", "trainval": "a\nb"}
    convert(source, out, files | {f"ImageSets/{name}.txt": text for name, text in lists.items()})
    found = [pairs(out, "image", "mask", split) for split in ("train", "val", "unlisted")]
    assert found == [[(10, 0)], [(11, 1)], [(12, 2)]]


@pytest.mark.parametrize("line", ["a.png", "no/a.png 1"])
def test_a_list_in_doubt_stops_the_run(source, line):
    write_files(source, {"no/a.png": shade(0), "yes/a.png": shade(1), "test.txt": line.encode()})
    with pytest.raises(sw.SourceError, match="may divide the files"):
        sw.plan(source)


def test_a_missing_file_is_not_sent_to_an_option_for_images(source, out):
    files = {"t.csv": "scan,y\ngone.dcm,1\n"}
    with pytest.raises(sw.BadRecordsError, match="another start with the schema's `folder`"):
        convert(source, out, files, schema={"features": {"scan": {"type": "file"}}})
