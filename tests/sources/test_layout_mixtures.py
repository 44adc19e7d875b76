"""Files that only look like parts of one set, or like classes."""

import re

import numpy as np
import pytest

import shardwright as sw
from shardwright.errors import SchemaError, SourceError
from shardwright.schemas.split_names import splits_of
from shardwright.sources.images.folder_layout import places_of
from tests.pictures import write_files
from tests.sources.test_layout import converted, write_arrays, write_images, write_tables

SHARD = "train-00000-of-00001.parquet"


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_columns(tmp_path, files):
    tables = {name: {column: [1] for column in row.split()} for name, row in files.items()}
    return write_tables(tmp_path / "in", tables)


@pytest.mark.parametrize(
    "files",
    [
        {"ratings.csv": "user movie rating time", "tags.csv": "user movie tag time"},
        {"orders/part-0.parquet": "id total", "customers/part-0.parquet": "id name"},
        {"table1.csv": "id a b", "table2.csv": "id c d"},
        {"data.csv": "id x y", "sample_submission.csv": "id y"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_different_tables_are_stacked_only_on_request(tmp_path, files):
    source = with_columns(tmp_path, files)
    with pytest.raises(SchemaError, match=r"(?s)not parts of one table.*nullable: true"):
        sw.plan(source)
    first, second = (set(row.split()) for row in files.values())
    features = {name: {"nullable": True} for name in first ^ second}
    assert sw.plan(source, schema={"features": features}).rows == 2


@pytest.mark.parametrize(
    "files",
    [
        {"2024-01-01.csv": "id", "2024-01-02.csv": "id a b"},
        {"sales-jan.csv": "id x a", "sales-feb.csv": "id x b"},
        {"north.csv": "id x", "south.csv": "id x y"},
        {"eu/part-0.parquet": "id", "us/part-0.parquet": "id"},
        {"train_part1.csv": "id", "train_part2.csv": "id", "test.csv": "id"},
        {"train/cats.csv": "id", "train/dogs.csv": "id", "test/cats.csv": "id"},
        {"jan/train.csv": "id", "feb/train.csv": "id", "feb/test.csv": "id"},
        {"blood_test_north.csv": "id", "blood_test_south.csv": "id"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_parts_of_one_table_need_no_option(tmp_path, files):
    assert sw.plan(with_columns(tmp_path, files)).rows == len(files)


@pytest.mark.parametrize(
    "files",
    [
        {"datatraining.csv": "training", "datatest.csv": "test", "datatest2.csv": "test"},
        {"shuttle_trn.csv": "train", "shuttle_tst.csv": "test"},
        {"contest.csv": "train", "latest.csv": "train", "constraints.csv": "train"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_split_words_that_are_short_or_glued_on(files):
    assert splits_of(list(files)) == list(files.values())


@pytest.mark.parametrize(
    "names",
    [
        (f"main/{SHARD}", f"socratic/{SHARD}"),
        (f"wiki-103/{SHARD}", f"wiki-2/{SHARD}"),
        ("dev_matched.tsv", "dev_mismatched.tsv", "train.tsv"),
        ("train.csv", "train_small.csv"),
        ("train_v1.csv", "train_v2.csv", "test.csv"),
        ("train (1).csv", "train.csv"),
        ("data.csv", "data.tsv"),
    ],
    ids=lambda names: names[1],
)
def test_variants_are_not_joined(tmp_path, names):
    source = write_tables(tmp_path / "in", {name: [1] for name in names})
    with pytest.raises(SourceError, match=".*".join(map(re.escape, names[:2]))):
        sw.plan(source)
    assert sw.plan("train=in").rows == len(names)


def test_folds_are_taken_one_at_a_time_or_joined_by_name(tmp_path):
    tables = {"fold0/train": [1], "fold0/test": [2], "fold1/train": [2], "fold1/test": [1]}
    write_tables(tmp_path / "in", {f"{name}.csv": ids for name, ids in tables.items()})
    with pytest.raises(SourceError, match="folds or variants"):
        sw.plan("in")
    assert converted("in/fold1") == {"train": [2], "test": [1]}
    joined = converted(["train=in/*/train*", "test=in/*/test*"], overwrite=True)
    assert joined == {"train": [1, 2], "test": [2, 1]}


def test_a_pattern_is_read_in_the_format_that_is_named(tmp_path):
    write_files(tmp_path / "in", {"a.txt": b"id\n1\n", "b.txt": b"id\n2\n"})
    assert converted("in/*.txt", format="csv") == {"train": [1, 2]}


def test_tables_in_class_folders(tmp_path):
    write_tables(tmp_path / "in", {"run/s1.csv": [1, 2], "walk/s1.csv": [3]})
    with pytest.raises(SourceError, match=r"(?s)run/s1\.csv and walk/s1\.csv.*label=FOLDER"):
        sw.plan("in")
    assert converted("label=in", "label") == {"train": ["run", "run", "walk"]}
    assert list(sw.plan("train=in").schema.features) == ["id"]


@pytest.mark.parametrize(
    "layout",
    [
        {"train": ("train", ""), "test1": ("test", "")},
        {"box_train": ("train", ""), "box_test": ("test", ""), "query": ("query", "")},
        {f"{split}{side}": (split, side) for split in ("train", "test") for side in "AB"},
        {"a/abbey": ("", "abbey"), "a/airport": ("", "airport"), "b/bar": ("", "bar")},
        {"training/image_2": ("training", ""), "testing/image_2": ("testing", "")},
        {name: ("", name) for name in ("train", "bullet_train", "test_tube")},
    ],
    ids=lambda layout: list(layout)[1],
)
def test_splits_and_classes_of_image_folders(layout):
    assert {folder: place[:2] for folder, place in places_of(layout).items()} == layout


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("input/1.png", "target/1.png"), "masks or labels"),
        (("images/01_training.tif", "1st_manual/01_manual1.gif"), "masks or labels"),
        (("A/t_1.png", "B/t_1.png", "label/t_1.png"), "masks or labels"),
        (("low/1.png", "high/1.png"), "may be pairs"),
        ([f"{side}/{name}.png" for side in ("day", "night") for name in "abcdefghi"], "be pairs"),
        (("training/image_2/0.png", "training/label_2/0.txt"), "boxes"),
        (("colon/aca/1.png", "colon/n/2.png", "lung/scc/3.png", "lung/ok/4.png"), "outer folders"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[1],
)
def test_partners_of_images_are_records_only_on_request(tmp_path, names, message):
    with pytest.raises(SourceError, match=message):
        sw.plan(write_images(tmp_path, *names))
    assert sw.plan("label=in").rows == sum(not name.endswith(".txt") for name in names)


@pytest.mark.parametrize("classes", ["cat dog", "high low medium", "glove helmet mask"])
def test_classes_may_count_their_files_alike(tmp_path, classes):
    names = [f"{name}/{number}.jpg" for name in classes.split() for number in range(12)]
    label = sw.plan(write_images(tmp_path, *names)).schema.features["label"]
    assert list(label.names) == classes.split()


@pytest.mark.parametrize("tops", [("", "copy/"), ("fold0/", "fold1/")])
def test_split_folders_that_are_there_twice(tmp_path, tops):
    names = [f"{t}{s}/{c}/1.jpg" for t in tops for s in ("train", "test") for c in ("ill", "well")]
    with pytest.raises(SourceError, match="is there 2 times"):
        sw.plan(write_images(tmp_path, *names))
    assert sw.plan(f"in/{tops[1]}").rows == 4
    joined = sw.plan(["train=in/*/train*", "test=in/*/test*"])
    assert joined.schema.features["label"].names == ("ill", "well")


@pytest.mark.parametrize(
    "lists", [("meta/train.txt", "meta/test.txt"), ("train_test_split.txt",), ("test_images.lst",)]
)
def test_lists_of_splits_are_not_passed_over(tmp_path, lists):
    source = write_images(tmp_path, "images/pie/1.jpg", "images/ribs/2.jpg")
    write_files(source, dict.fromkeys(lists, b"pie/1\n"))
    with pytest.raises(SourceError, match="may divide the files"):
        sw.plan(source)
    assert sw.plan("train=in").schema.features["label"].names == ("pie", "ribs")
    for split, row in {"train": "pie/1.jpg,pie", "test": "ribs/2.jpg,ribs"}.items():
        (source / f"{split}.csv").write_text(f"image,label\nimages/{row}\n")
    assert sw.plan(["in/train.csv", "in/test.csv"]).schema.features["image"].type == "image"


def test_archives_in_class_folders_keep_their_labels(tmp_path):
    for name in ("run/1", "run/2", "walk/1"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        np.savez(f"in/{name}", x=np.zeros((5, 3)))
    assert converted("in", "label") == {"train": ["run", "run", "walk"]}
    assert list(sw.schema("out").features["x"].shape) == [5, 3]


def test_archives_of_one_nameless_array_are_named_by_their_files(tmp_path):
    (tmp_path / "in").mkdir()
    for split, labels in {"train": [4, 5], "test": [6]}.items():
        np.savez(f"in/k-{split}-imgs", np.zeros((len(labels), 2, 2), np.uint8))
        np.savez(f"in/k-{split}-labels", labels)
    assert converted("in", "k-labels") == {"train": [4, 5], "test": [6]}


def test_the_first_numbered_array_is_a_record_like_the_next(tmp_path):
    for name in ("001", "002"):
        source = write_arrays(tmp_path / "in", {name: np.zeros((4, 3))})
        assert sw.convert(source, "out", incremental=True, verify=False).written == 1
    assert list(sw.schema("out").features["value"].shape) == [4, 3]
