"""Other people's TFRecords as the source of an incremental run, and under odd names."""

import os

import pytest
import tensorflow as tf

import shardwright as sw
from tests.support import column


def write_records(path, *records):
    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            lists = {name: {"int64_list": {"value": values}} for name, values in record.items()}
            writer.write(tf.train.Example(features={"feature": lists}).SerializeToString())


def test_later_foreign_files_fit_the_published_schema(tmp_path, out):
    days = [
        [{"id": [1], "tags": [1, 2]}, {"id": [2], "tags": []}],
        [{"id": [3], "tags": [7]}],
        [{"id": [4], "tags": [8, 9]}, {"id": [5]}],
        [{"id": [6], "tags": [5, 5]}],
    ]
    for day, records in enumerate(days):
        write_records(tmp_path / f"in/{day}.tfrecord", *records)
        sw.convert(tmp_path / "in", out, incremental=True)

    assert column(out, "id") == [1, 2, 3, 4, 5, 6]
    assert column(out, "tags") == [[1, 2], [], [7], [8, 9], [], [5, 5]]
    write_records(tmp_path / "in/9.tfrecord", {"id": [7, 8], "tags": []})
    with pytest.raises(sw.SchemaError, match="do not fit the published schema"):
        sw.convert(tmp_path / "in", out, incremental=True)


def test_records_load_and_verify_under_a_path_that_is_not_utf8(tmp_path, out):
    write_records(tmp_path / "in/a.tfrecord", {"id": [1]})
    sw.convert(tmp_path / "in", out, verify=False)

    for folder in (tmp_path / "in", out):
        moved = folder.rename(tmp_path / os.fsdecode(b"\xe9" + bytes(folder.name, "ascii")))
        assert (column(moved, "id"), sw.verify(moved).records) == ([1], 1)
