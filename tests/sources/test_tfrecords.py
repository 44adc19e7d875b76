import json
import random

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import shardwright as sw
from tests.foreign import example, read_records, sequence, write_records
from tests.support import column, loaded, rejections, shard_bytes, write_parquet


def test_examples_come_back_on_the_wire_as_they_were(tmp_path, out):
    """Each file alone would suggest another schema."""
    files = [
        [example(id=1, n=1, pair=[1.0, 2.0], tags=[b"a"], only_here=[1, 2])],
        [example(id=2, n=[1, 2], tags=(bytes,)), example(id=3, n=(int,), age=0)],
        [],
    ]
    for number, (records, codec) in enumerate(zip(files, ("", "GZIP", "ZLIB"), strict=True)):
        write_records(tmp_path / f"in/part-{number}", records, codec)

    result = sw.convert(tmp_path / "in", out, shards=3)

    assert (result.written, result.verified) == (3, True)
    assert read_records(sw.files(out)) == files[0] + files[1]
    sw.export(out, tmp_path / "back.parquet")
    assert pq.read_table(tmp_path / "back.parquet")["tags"].to_pylist() == [[b"a"], [], None]


def test_sequences_do_too_also_shuffled_and_converted_twice(tmp_path, out):
    files = [
        [sequence({"id": 1, "tags": [1, 2]}, a=[1], b=[[1, 2]], rare=[b"x"], none=[])],
        [sequence({"id": 2}, a=[[1, 2], (int,)], b=[]), sequence({"id": 3}, a=[], b=[[3, 4]])],
    ]
    for number, records in enumerate(files):
        write_records(tmp_path / f"in/{number}.tfrecord", records)

    sw.convert(tmp_path / "in", tmp_path / "first", shuffle=True, compression="gzip")
    sw.convert(tmp_path / "first", out)

    found = read_records(sw.files(out), tf.train.SequenceExample)
    found.sort(key=lambda record: record.context.feature["id"].int64_list.value[0])
    assert found == files[0] + files[1]


def test_public_files_keep_their_records_and_splits(data, out):
    folder = data / "tfrecord-tfx/penguin"

    sw.convert(folder, out)

    for split in ("train", "eval"):
        theirs = read_records(folder.glob(f"data/Split-{split}/*"), compression="GZIP")
        assert read_records(sw.files(out, split)) == theirs


def test_a_large_file_is_divided_between_tasks(tmp_path, out):
    noise = random.Random(0)
    records = [example(id=n, pad=noise.randbytes(2000)) for n in range(7000)]
    path = write_records(tmp_path / "x.tfrecord", records)

    assert sw.convert(path, out, shard_size="4MB", verify=False).shards > 1
    assert read_records(sw.files(out)) == records
    sw.convert(path, out, limit=4321, verify=False, overwrite=True)
    assert read_records(sw.files(out)) == records[:4321]


def test_a_schema_shapes_them_and_bad_records_are_named(tmp_path, out):
    records = [example(m=[1, 2, 3, 4], pet=b"dog", x=1), example(m=[1], pet=b"cat", x=2), b"text"]
    path = write_records(tmp_path / "x.tfrecord", [*records, example(m=[0] * 4, pet=b"cat", x=0.5)])
    features = {
        "grid": {"from": "m", "dtype": "int8", "shape": [2, 2]},
        "pet": {"type": "label"},
        "x": {"dtype": "float32"},
    }

    with pytest.raises(sw.SchemaError, match=r"x: .*int64 in .* row 0 and float in .* row 3"):
        sw.convert(path, out, max_errors=2)
    sw.convert(path, out, schema={"features": features}, max_errors=2)

    assert loaded(out) == [
        {"grid": [[1, 2], [3, 4]], "pet": 1, "x": 1.0},
        {"grid": [[0, 0], [0, 0]], "pet": 0, "x": 0.5},
    ]
    assert [(one["row"], one["reason"]) for one in rejections(out)] == [
        (1, "has 1 value, the schema says (2, 2)"),
        (2, "is neither an Example nor a SequenceExample"),
    ]


def test_damage_stops_the_conversion(tmp_path, out, cli):
    path = write_records(tmp_path / "x.tfrecord", [example(n=1)] * 3)
    path.write_bytes(path.read_bytes()[:-1])

    code, text, _ = cli("convert", path, "-o", out, "--json")

    assert (code, json.loads(text)["good_records"], out.exists()) == (1, 2, False)


@pytest.mark.parametrize("options", [{}, {"group_by": "user"}])
def test_our_own_data_set_keeps_its_schema_splits_and_bytes(tmp_path, out, options):
    columns = {
        "user": [1, 1, 2],
        "part": ["train", "train", "test"],
        "x": [0.1, None, 0.3],
        "grid": pa.array([[[1, 2]], None, [[3, 4]]], pa.list_(pa.list_(pa.int8(), 2))),
        "when": pa.array([1, 2, 3], pa.timestamp("ms", "Asia/Tokyo")),
        "box": [{"name": "7"}, None, {"name": "3"}],
    }
    features = {"y": {"from": "x", "default": -1}, "box": {"fields": {"name": {"type": "label"}}}}
    schema = {"features": features, "structure": [["when", "y"], "box"]}
    source, first = write_parquet(tmp_path / "in.parquet", columns), tmp_path / "first"
    sw.convert(source, first, schema=schema, split_by="part", verify=False, **options)
    write_records(first / "span-00009-0123456789ab/train-00000-of-00001.tfrecord", [example(n=1)])

    sw.convert(first, out, verify=False)

    assert shard_bytes(out) == shard_bytes(first)[:-1]
    assert sw.load(out).element_spec == sw.load(first).element_spec
    for dataset in (first, out):
        sw.export(dataset, dataset.with_suffix(".parquet"))
    assert pq.read_table(out.with_suffix(".parquet")) == pq.read_table(
        first.with_suffix(".parquet")
    )
    sw.convert(first, out, columns="user", overwrite=True, verify=False)
    assert column(out, "user", "test") == [2]
    next(first.glob("span-00001-*/test-*.tfrecord")).unlink()
    with pytest.raises(sw.SourceError, match="is missing"):
        sw.convert(first, out, overwrite=True)


def test_images_are_not_turned_twice_and_export_as_their_bytes(tmp_path, out):
    (tmp_path / "in/cat").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(0, 255, (8, 8, 3), np.uint8)
    PIL.Image.fromarray(pixels).save(tmp_path / "in/cat/a.png")
    sw.convert(tmp_path / "in", tmp_path / "first", rotate=20, verify=False)

    sw.convert(tmp_path / "first", out, verify=False)
    sw.export(out, tmp_path / "back.parquet")

    assert shard_bytes(out) == shard_bytes(tmp_path / "first")
    (stored,) = read_records(sw.files(out))
    (row,) = pq.read_table(tmp_path / "back.parquet").to_pylist()
    assert (row["image"], row["label"]) == (
        stored.features.feature["image"].bytes_list.value[0],
        "cat",
    )
