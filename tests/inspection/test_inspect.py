import io
import json
import random

import numpy as np
import PIL.Image
import pytest
import tensorflow as tf

import shardwright as sw
from tests.foreign import count_parsed, example, run_spec, sequence, write_records
from tests.support import write_parquet

PUBLIC = {
    "csv_example_gen": (5091, "example", "gzip"),
    "external/tfrecord": (15_000, "example", "gzip"),
    "external/tfrecord_sequence": (15_000, "sequence", "gzip"),
    "tfrecord_sequence": (15_000, "sequence", "gzip"),
    "penguin": (334, "example", "gzip"),
    "mnist.tfrecord": (1000, "example", "none"),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_files_are_counted_and_their_spec_parses_every_record(data, name):
    path = data / "tfrecord-tfx" / name
    records, kind, compression = PUBLIC[name]

    found = sw.inspect(path)

    assert (found.records, found.record, found.compression) == (records, kind, [compression])
    assert (found.exact, found.damage) == (True, [])
    assert count_parsed(found.spec, [path] if path.is_file() else path.rglob("*.gz")) == records


def test_features_are_described(tmp_path):
    png = io.BytesIO()
    PIL.Image.new("RGB", (5, 4)).save(png, "PNG")
    tensor = tf.io.serialize_tensor(np.zeros((2, 3))).numpy()
    shared = {"picture": png.getvalue(), "matrix": tensor, "raw": b"\0\xff", "word": b"BMW"}
    records = [example(ids=[1, 2, 3], rare=0.5, **shared), example(ids=(int,), **shared)]

    found = sw.inspect(write_records(tmp_path / "x", records, "ZLIB"))

    assert {
        f.name: (f.kinds, f.lengths, f.present, f.holds, f.details) for f in found.features
    } == {
        "ids": (["int64"], (0, 3), 2, None, ""),
        "rare": (["float"], (1, 1), 1, None, ""),
        "picture": (["bytes"], (1, 1), 2, "image", "PNG 4x5 RGB"),
        "matrix": (["bytes"], (1, 1), 2, "serialized tensor", "float64 (2, 3)"),
        "raw": (["bytes"], (1, 1), 2, "binary", ""),
        "word": (["bytes"], (1, 1), 2, "text", ""),
    }
    assert found.examples[0]["ids"] == "[1, 2, 3]"
    assert count_parsed(found.spec, [tmp_path / "x"]) == 2


def test_feature_lists_of_every_form_get_a_spec_that_parses(tmp_path):
    records = [
        sequence({"id": 1}, id=[1], pair=[[1, 2], [3, 4]], free=[[1.0], (float,)], rare=[b"a"]),
        sequence({"id": 2}, id=[], pair=[], free=[[1.0, 2.0]], never=[]),
    ]
    path = write_records(tmp_path / "x", records)

    found = sw.inspect(path)

    assert found.record == "sequence"
    assert run_spec(found.spec, [path])["sequence_spec"] == {
        "id": tf.io.FixedLenSequenceFeature([], tf.int64),
        "pair": tf.io.FixedLenSequenceFeature([2], tf.int64),
        "free": tf.io.VarLenFeature(tf.float32),
        "rare": tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
    }
    assert count_parsed(found.spec, [path]) == 2


def test_names_and_values_stay_text(tmp_path):
    names = ['a"b', "line\nbreak", "\x1b[2J", "größe", "back\\", '": 1, **print("x"), "']
    record = example(**dict.fromkeys(names, b"\x1b[31m"))
    record.features.feature["none\nraise SystemExit"].Clear()
    path = write_records(tmp_path / "x", [record])

    found = sw.inspect(path)

    assert set(run_spec(found.spec, [path])["feature_spec"]) == set(names)
    assert "\x1b" not in str(found)


def test_damage_is_located_and_fails_the_command(tmp_path, cli):
    records = [example(n=1000 + n) for n in range(10)]
    size = len(records[0].SerializeToString()) + 16
    whole = write_records(tmp_path / "part-0", records).read_bytes()
    (tmp_path / "part-1").write_bytes(whole[: 7 * size + 5])
    (tmp_path / "part-2").write_bytes(b"\xff" + whole[1:])
    write_records(tmp_path / "part-3", [records[0], b"plain text"])

    code, text, _ = cli("inspect", tmp_path, "--json")

    cut, headless, other = json.loads(text)["damage"]
    assert (code, json.loads(text)["records"]) == (1, 19)
    assert (cut["file"], cut["offset"], cut["good_records"]) == (f"{tmp_path}/part-1", 7 * size, 7)
    assert (headless["file"], headless["offset"]) == (f"{tmp_path}/part-2", 0)
    assert (other["file"], other["row"]) == (f"{tmp_path}/part-3", 1)
    assert f"byte {7 * size}, after 7 good records" in cli("inspect", tmp_path)[1]


def test_warnings(tmp_path):
    ordered = [example(label=n // 50, x=n if n != 70 else 0.5) for n in range(100)]
    write_records(tmp_path / "bad/a-00000-of-00003.tfrecord", ordered)
    write_records(tmp_path / "bad/a-00001-of-00003.tfrecord", [], "GZIP")
    labels = random.Random(0).choices(range(3), k=100)
    write_records(tmp_path / "good/a.tfrecord", [example(label=n, id=n) for n in labels])
    (tmp_path / "good/a.tfrecord.index").write_text("0 30\n")

    empty, absent, kind, order = sw.inspect(tmp_path / "bad").warnings

    assert empty == "1 empty shard: a-00001-of-00003.tfrecord"
    assert "only 2 of the 3 shards" in absent
    assert "'x' changes kind" in kind and kind.endswith("row 70")
    assert "sorted by 'label'" in order
    good = sw.inspect(tmp_path / "go*")
    assert (good.files, good.warnings, good.damage) == (1, [], [])


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_large_files_are_sampled_and_it_says_so(tmp_path, compression):
    noise = random.Random(0)
    records = [example(x=noise.randbytes(300)) for _ in range(12_000)]
    path = write_records(tmp_path / "x", [*records, example(rare=1)], compression)

    sample, whole = sw.inspect(path), sw.inspect(path, all=True)

    assert (sample.sampled, sample.exact, sample.damage) == (True, False, [])
    assert sample.records == pytest.approx(12_001, rel=0.03)
    assert "sample" in str(sample) and "about" in str(sample)
    assert (whole.sampled, whole.records) == (False, 12_001)
    assert [one.name for one in whole.features] == ["rare", "x"]
    if not compression:
        path.write_bytes(path.read_bytes()[:-1])
        assert [one["good_records"] for one in sw.inspect(path).damage] == [12_000]


def test_our_own_data_set(tmp_path, out):
    columns = {"x": [0.5] * 10, "rows": [[[1], []]] * 10, "part": ["train"] * 7 + ["test"] * 3}
    source = write_parquet(tmp_path / "in.parquet", columns)
    sw.convert(source, out, split_by="part", verify=False)

    found = sw.inspect(out)

    assert (found.splits, found.damage) == ({"train": 7, "test": 3}, [])
    assert "x: {dtype: float64}" in str(found)
    assert count_parsed(found.spec, sw.files(out)) == 7
    (shard,) = out.glob("span-*/test-*.tfrecord")
    shard.write_bytes(b"")
    assert "that were written" in sw.inspect(out).damage[0]["message"]
    shard.unlink()
    assert sw.inspect(out).damage[0]["message"] == f"{shard} is missing"


def test_what_is_not_there_is_a_clear_error(tmp_path, cli):
    (tmp_path / "notes.txt").write_text("hello, this is not a record")

    for path in (tmp_path, tmp_path / "absent", tmp_path / "*.tfrecord"):
        code, _, error = cli("inspect", path)
        assert (code, "Check the path" in error) == (1, True)
    code, text, _ = cli("inspect", tmp_path / "notes.txt")
    assert (code, "may not be a TFRecord file" in text) == (1, True)
