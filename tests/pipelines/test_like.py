"""--like: a test set or a new delivery under another data set's schema."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import shardwright as sw
from tests.support import loaded, rejections, shard_bytes, write_parquet

TRAIN = "Id,zip,age,fare,note,pet\n1,01234,30,1.5,NA,dog\n2,A1,,2.5,x,cat\n3,7,41,3,y,emu\n"
SCHEMA = {"features": {"id": {"from": "Id", "dtype": "int16"}, "pet": {"type": "label"}}}


def saved(path, text):
    Path(path).write_text(text)
    return path


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    folder = tmp_path_factory.mktemp("like")
    source = saved(folder / "train.csv", TRAIN)
    sw.convert(source, folder / "train", schema=SCHEMA, float32=True, null="NA", verify=False)
    return folder / "train"


def test_the_same_source_gives_the_same_bytes_and_schema(train, out):
    sw.convert(train.parent / "train.csv", out, like=train, verify=False)

    assert (shard_bytes(out), sw.schema(out)) == (shard_bytes(train), sw.schema(train))


def test_cells_are_read_as_its_types_and_the_label_may_be_absent(train, tmp_path, out):
    source = saved(tmp_path / "test.csv", "extra,fare,note,zip,Id,age\nq,2,NA,12,9,5\n")

    result = sw.convert(source, out, like=train)

    assert sw.schema(out) == sw.schema(train).without("pet")
    present = {"id": 9, "zip": b"12", "age": 5, "age__valid": True, "fare": 2.0}
    assert loaded(out) == [present | {"note": b"", "note__valid": False}]
    assert "Absent from the source, and so not stored: pet." in result.notes
    assert "Left out 1 column: extra." in result.notes


def test_ids_are_kept_and_an_unknown_class_or_a_new_null_is_a_bad_record(train, tmp_path, out):
    rows = "Id,zip,fare,pet\n1,a,1,emu\n2,a,1,yak\n3,a,,emu\n"
    (tmp_path / "job.yaml").write_text(f"source: new.csv\nlike: {train}\nmax_errors: 2")
    saved(tmp_path / "new.csv", rows)

    sw.convert(output=out, job=tmp_path / "job.yaml", verify=False)

    assert [(one["pet"], one["age__valid"]) for one in loaded(out)] == [(2, False)]
    assert [(one["row"], one["feature"]) for one in rejections(out)] == [(1, "pet"), (2, "fare")]


def test_a_schema_changes_single_features(train, tmp_path):
    source = saved(tmp_path / "test.csv", "Id,fare,row\n1,,7\n")
    changes = {"fare": {"default": -1}, "zip": {"drop": True}, "row": {}}

    features = sw.plan(source, like=train, schema={"features": changes}).schema.features

    assert list(features) == ["id", "age", "fare", "note", "row"]
    assert features["fare"].to_spec() == {"dtype": "float32", "default": -1}


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("Id,fare,pet\n1,2,dog\n", {}, "lacks 'zip'"),
        ("zip,fare\na,2\n", {}, "lacks 'Id'"),
        (TRAIN, {"sequence": True}, "--sequence would make the records unlike"),
        (TRAIN, {"like": "."}, "is not a data set"),
    ],
)
def test_what_would_be_unlike_is_refused(train, tmp_path, text, options, words):
    with pytest.raises(sw.ShardwrightError, match=words):
        sw.plan(saved(tmp_path / "test.csv", text), **{"like": train} | options)


@pytest.mark.parametrize("labels", [(), ("rooms", "area")], ids=["none", "several"])
def test_where_no_label_is_known_an_absent_feature_is_not_taken_for_it(labels, out):
    house, schema = {"rooms": 3, "area": 7}, {name: {"type": "label"} for name in labels}
    sw.convert([house | {"price": 9}], out, schema={"features": schema}, verify=False)

    for given, lacked in ((house, "price"), ({"rooms": 3, "price": 9}, "area")):
        with pytest.raises(sw.SchemaError, match=f"`{lacked}: {{drop: true}}`"):
            sw.plan([given], like=out)
        with pytest.raises(sw.SchemaError, match=f"`without='{lacked}'`"):
            sw.encode(given, out)
    plan = sw.plan([house], like=out, schema={"features": {"price": {"drop": True}}})
    assert list(plan.schema.features) == ["rooms", "area"]
    assert b"price" not in sw.encode(house, out, without="price")


def test_a_declared_label_outranks_text_that_is_only_named_like_one(out):
    schema = {"features": {"survived": {"type": "label"}}}
    sw.convert([{"age": 3, "class": "First", "survived": "no"}], out, schema=schema, verify=False)

    assert b"survived" not in sw.encode({"age": 3, "class": "First"}, out)
    with pytest.raises(sw.SchemaError, match="lacks 'class'"):
        sw.encode({"age": 3, "survived": "no"}, out)


def test_a_label_that_is_blank_throughout_is_not_stored(train, tmp_path, out):
    row = {"Id": 1, "zip": "a", "fare": 2.0}
    frame = pd.DataFrame([row | {"pet": np.nan}])
    frame.to_parquet(tmp_path / "test.parquet")
    frame.to_json(tmp_path / "test.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "test.csv", index=False)
    in_memory = frame, [row | {"pet": None}]

    result = sw.convert(tmp_path / "test.csv", out, like=train, verify=False)

    assert "Blank throughout, and so not stored: pet." in result.notes
    for source in (tmp_path / "test.parquet", tmp_path / "test.jsonl", *in_memory):
        assert sw.plan(source, like=train).schema == sw.schema(train).without("pet")
    for batch in in_memory:
        assert sw.encode(batch, train) == [sw.encode(row, train)]
    assert sw.encode(row, train) in shard_bytes(out)[0][1]


def test_the_inputs_of_a_tuple_may_come_without_its_labels(tmp_path, out):
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    sw.convert((x, np.arange(3)), tmp_path / "train", verify=False)

    sw.convert(x, out, like=tmp_path / "train", verify=False)

    assert np.array_equal(np.reshape(loaded(out), (3, 2)), x)
    assert list(sw.plan((x,), like=tmp_path / "train").schema.features) == ["f0"]


def test_images_take_its_settings_and_are_sought_in_their_own_folder(tmp_path, out):
    for split, mode, shade in (("train", "RGB", (9, 9, 9)), ("test", "L", 200)):
        (tmp_path / f"{split}_images").mkdir()
        Image.new(mode, (20, 10), shade).save(tmp_path / f"{split}_images/1.png")
        write_parquet(tmp_path / f"{split}.parquet", {"file": ["1.png"]})
    train, test = tmp_path / "made", tmp_path / "test.parquet"
    schema = {"features": {"file": {"type": "image", "folder": "train_images"}}}
    sw.convert(tmp_path / "train.parquet", train, resize=8, schema=schema, verify=False)

    sw.convert(test, out, like=train, image_folder="test_images")

    assert np.array_equal(loaded(out)[0]["file"], np.full((8, 8, 3), 200))
    assert sw.plan(test, like=train).schema.features["file"].folder != "train_images"


def test_groups_are_made_as_they_were(tmp_path, out):
    rows = [{"user": 1, "at": at, "item": at * 2} for at in (3, 1, 2)]
    sw.convert(rows, tmp_path / "a", group_by="user", order_by="at", last=2, verify=False)

    sw.convert(rows, out, like=tmp_path / "a")

    assert loaded(out) == [{"user": 1, "at": [2, 3], "item": [4, 6]}]
    assert sw.encode({"user": 1, "at": [1, 2, 3], "item": [2, 4, 6]}, out) in shard_bytes(out)[0][1]
    with pytest.raises(sw.BadRecordsError, match="at: is not in the order"):
        sw.encode({"user": 1, "at": [3, 1, 2], "item": [6, 2, 4]}, out)
    with pytest.raises(sw.BadRecordsError, match="item: has 2 steps, where at has 3"):
        sw.encode({"user": 1, "at": [1, 2, 3], "item": [2, 4]}, out)
