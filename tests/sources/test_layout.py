"""What the names of files and folders mean."""

import numpy as np
import pandas as pd
import pytest

import shardwright as sw
from shardwright.errors import SourceError, UsageError
from shardwright.schemas.split_names import splits_of
from tests.pictures import encoded, noise, write_files
from tests.support import column

JPEG = encoded(noise(), "JPEG")
WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "tsv": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
}


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_tables(folder, tables):
    """Each is a dict of columns, or the values of `id`."""
    for name, columns in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        table = pd.DataFrame(columns if isinstance(columns, dict) else {"id": columns})
        WRITERS[name.rpartition(".")[2]](table, folder / name)
    return folder


def write_arrays(folder, arrays):
    for name, values in arrays.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / name, values)
    return folder


def converted(source, name="id", **options):
    """The values of one column, by split."""
    sw.convert(source, "out", verify=False, **options)
    sw.export("out", "rows.parquet", split_column="@", overwrite=True)
    rows = pd.read_parquet("rows.parquet").astype(object)
    values = rows[name].where(rows[name].notna(), None)
    return {split: list(values[rows["@"] == split]) for split in set(rows["@"])}


@pytest.mark.parametrize(
    "files",
    [
        {"train.csv": "train", "dev.tsv": "dev", "Test.csv": "test", "sample.csv": None},
        {"mnist_train.csv": "train", "fashion-mnist_test.csv": "test"},
        {"KDDTrain+.csv": "train", "KDDTest+.csv": "test", "CONTEST.csv": None},
        {"train/test_scores.csv": "train", "val/0.csv": "val"},
        {"train.parquet/part-0.parquet": "train", "test.parquet/part-0.parquet": "test"},
        {"split=train/0.csv": "train", "split=test/0.csv": "test"},
        {"split=train/0.csv": "train", "split=calib/0.csv": "calib"},
        {"xtrain.npy": "train", "ytest.npy": "test"},
        {"dev/train.csv": "train", "dev/test.csv": "test"},
        {
            "data/train-00000-of-00002.parquet": "train",
            "data/test_matched-00000-of-00001.parquet": "test_matched",
            "data/unsupervised-00000-of-00001.parquet": "unsupervised",
        },
        dict.fromkeys(["blood_test_1.csv", "blood_test_2.csv"], "train"),
        dict.fromkeys(["latest.csv", "values.csv", "devices.csv", "trains.csv"], "train"),
        dict.fromkeys(["env=dev/0.csv", "env=test/0.csv", "env=prod/0.csv"], "train"),
    ],
    ids=lambda files: next(iter(files)),
)
def test_names_tell_the_splits(files):
    assert splits_of(list(files)) == list(files.values())


@pytest.mark.parametrize("kind", ["csv", "parquet", "feather"])
def test_split_and_key_folders_of_every_table_format(tmp_path, kind):
    tables = {"train/zip=007/0": [1, 2], "train/zip=12/0": [3], "test/zip=a%20b/0": [4]}
    source = write_tables(tmp_path / "in", {f"{n}.{kind}": ids for n, ids in tables.items()})
    assert converted(source, "zip") == {"train": ["007", "007", "12"], "test": ["a b"]}


def test_a_competitions_folder(tmp_path):
    tables = {
        "train.csv": {"id": [1, 2], "y": [0, 1]},
        "test.csv": [3],
        "sample_submission.csv": {"id": [3], "y": [0]},
    }
    source = write_tables(tmp_path / "in", tables)
    assert any("1 file in no split: sample_submission.csv" in n for n in sw.plan(source).notes)
    assert converted(source, "y") == {"train": [0, 1], "test": [None]}
    with pytest.raises(SourceError, match=r"sample_submission\.csv"):
        sw.plan(sorted(source.iterdir()))
    with pytest.raises(UsageError, match="--split would mix"):
        sw.convert(source, "mixed", split="train=0.5,test=0.5")


def test_one_split_word_among_plain_names_must_be_settled(tmp_path):
    write_tables(tmp_path / "in", {"mnist.csv": [1, 2], "mnist_test.csv": [3]})
    with pytest.raises(SourceError, match=r"(?s)mnist_test\.csv.*mnist\.csv.*train=PATH"):
        sw.plan("in")
    assert converted(["train=in/mnist.csv", "Test=in/mnist_test.csv"]) == {
        "train": [1, 2],
        "test": [3],
    }
    assert converted("train=in", overwrite=True) == {"train": [1, 2, 3]}
    assert converted("in/mnist_test.csv", overwrite=True) == {"train": [3]}


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        (["x=a.csv"], "x= means nothing"),
        (["train=a.csv", "extra=b.csv"], "extra= means nothing"),
        (["train=a.csv", "b.csv"], "b.csv has no split"),
        (["train=a.csv", "test=a.csv"], "in both train= and test="),
    ],
)
def test_a_name_that_cannot_take_effect_is_an_error(tmp_path, sources, message):
    write_tables(tmp_path, {"a.csv": [1], "b.csv": [2]})
    with pytest.raises(UsageError, match=message):
        sw.plan(sources)


def test_an_increment_of_one_splits_file(tmp_path):
    write_tables(tmp_path, {"jan/train.csv": [1], "feb/test.csv": [2], "mar/rows.csv": [3]})
    options = {"incremental": True, "on_missing": "keep"}
    sw.convert("jan", "out", verify=False, **options)
    assert converted("feb/test.csv", **options) == {"train": [1], "test": [2]}
    with pytest.raises(SourceError, match=r"rows\.csv"):
        sw.convert("mar", "out", **options)
    assert converted("test=mar", **options) == {"train": [1], "test": [2, 3]}


def test_a_data_set_that_merged_its_splits_takes_increments(tmp_path):
    source = write_tables(tmp_path / "in", {"train.csv": [1], "test.csv": [2], "rest.csv": [3]})
    sw.convert("train=in", "out", verify=False)
    write_tables(source, {"test_2.csv": [4]})
    notes = sw.convert(source, "out", incremental=True, verify=False).notes
    assert any("published in another split" in n and "test.csv" in n for n in notes)
    assert (column("out", "id"), column("out", "id", "test")) == ([3, 2, 1], [4])


def test_arrays_named_for_their_splits(tmp_path):
    arrays = {"x_train": [[1], [2]], "y_train": [0, 1], "x_test": [[3], [4]], "y_test": [2, 3]}
    np.savez("mnist.npz", **arrays)
    for source in (write_arrays(tmp_path / "in", arrays), "mnist.npz"):
        assert converted(source, "y", overwrite=True) == {"train": [0, 1], "test": [2, 3]}
        assert set(sw.schema("out").features) == {"x", "y"}
    assert sw.convert("mnist.npz", "out", incremental=True).span is None
    write_arrays(tmp_path, {"a": [1], "b": [2]})
    both = converted(["train=a.npy", "test=b.npy"], "value", overwrite=True)
    assert both == {"train": [1], "test": [2]}
    assert set(sw.plan(["key=in/x_test.npy", "val=in/y_test.npy"]).schema.features) == {
        "key",
        "val",
    }


@pytest.mark.parametrize("names", [("1", "2", "1"), ("tom", "felix", "rex")])
def test_arrays_in_class_folders_keep_their_labels(tmp_path, names):
    folders = ("train/cat", "train/dog", "test/dog")
    arrays = {f"{f}/{name}": n for n, (f, name) in enumerate(zip(folders, names, strict=True))}
    source = write_arrays(tmp_path / "in", arrays)
    assert converted(source, "label") == {"train": ["cat", "dog"], "test": ["dog"]}
    assert column("out", "value") == [0, 1]


def write_images(tmp_path, *names):
    return write_files(tmp_path / "in", dict.fromkeys(names, JPEG))


@pytest.mark.parametrize(
    "names",
    [
        ("images/a.jpg", "depth/a.png"),
        ("cars/a.jpg", "car_masks/a_mask.png"),
        ("case1/images/a.jpg", "case1/masks/x.png", "case2/images/b.jpg", "case2/masks/y.png"),
        ("images/train/a.jpg", "labels/train/a.txt"),
        ("train/images/a.jpg", "train/labels/a.txt"),
    ],
    ids=lambda names: names[1],
)
def test_masks_and_boxes_are_not_classes(tmp_path, names):
    with pytest.raises(SourceError, match=r"seems to hold the (masks|boxes)"):
        sw.plan(write_images(tmp_path, *names))


@pytest.mark.parametrize(
    ("sources", "folders", "classes"),
    [
        ("in", ["mask", "no_mask"], ("mask", "no_mask")),
        ("in", ["train/n1/images", "train/n2/images", "val/images"], ("n1", "n2")),
        ("in", ["train/train/cat", "train/train/dog", "test/test"], ("cat", "dog")),
        ("in", ["batch1/cat", "batch2/cat", "batch2/dog"], ("cat", "dog")),
        ("in", ["batch1/train/cat", "batch2/test/dog"], ("cat", "dog")),
        ("in", ["cat/2019", "cat/2020", "dog/2019", "dog/2020"], ("cat", "dog")),
        ("in", ["pets_train/cat", "pets_train/dog", "pets_test/cat"], ("cat", "dog")),
        (["in/north", "in/south"], ["north/cat", "south/cat"], ("cat",)),
        (["in/jan", "in/feb"], ["jan/cat", "feb/dog"], ("cat", "dog")),
        (["in/cat", "in/dog"], ["cat", "dog"], ("cat", "dog")),
        (["train=in/a", "test=in/b"], ["a/cat", "a/dog", "b"], ("cat", "dog")),
        ("label=in", ["cat/in", "cat/out", "dog/in", "dog/out"], ("cat", "dog")),
    ],
)
def test_which_folders_are_the_classes(tmp_path, sources, folders, classes):
    write_images(tmp_path, *(f"{folder}/1.jpg" for folder in folders))
    assert sw.plan(sources).schema.features["label"].names == classes


def test_two_levels_that_may_both_be_the_classes(tmp_path):
    source = write_images(tmp_path, *(f"{a}/{b}/1.jpg" for a in "xy" for b in ("cat", "dog")))
    with pytest.raises(SourceError, match=r"outer folders \(x, y\) or the inner ones \(cat, dog\)"):
        sw.plan(source)


def test_an_added_folder_keeps_the_classes(tmp_path):
    sw.convert(write_images(tmp_path, "north/cat/1.jpg", "north/dog/1.jpg"), "out", verify=False)
    source = write_images(tmp_path, "south/dog/2.jpg")
    sw.convert(source, "out", incremental=True, verify=False)
    assert sw.schema("out").features["label"].names == ("cat", "dog")
    assert sorted(column("out", "label")) == [0, 1, 1]


def test_features_and_labels_in_two_tables_are_not_stacked(tmp_path):
    tables = {f"{x}_{split}.csv": {x: [1]} for x in "Xy" for split in ("train", "test")}
    with pytest.raises(sw.SchemaError, match="not parts of one table"):
        sw.plan(write_tables(tmp_path / "in", tables))
