"""`load`, `verify` and `export` on files that have no manifest."""

import io

import numpy as np
import PIL.Image
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

import shardwright as sw
from shardwright import storage
from tests.foreign import example, sequence, write_records
from tests.support import column, loaded


def exported(path, tmp_path, **options):
    sw.export(path, tmp_path / "back.parquet", overwrite=True, **options)
    return pq.read_table(tmp_path / "back.parquet")


@pytest.mark.parametrize("name", ["csv_example_gen/Split-eval", "external/tfrecord"])
def test_exported_taxi_rows_agree_with_tfx_bsl(data, tmp_path, name):
    folder = data / "tfrecord-tfx" / name
    records = tf.data.TFRecordDataset(sorted(map(str, folder.iterdir())), "GZIP")
    (serialized,) = records.batch(20_000)
    theirs = ExamplesToRecordBatchDecoder().DecodeBatch(list(serialized.numpy())).to_pydict()

    ours = exported(folder, tmp_path).to_pydict()

    assert {
        name: [v if v is None else [v] for v in found] for name, found in ours.items()
    } == theirs


def test_public_files_load_with_their_splits(data):
    folder = data / "tfrecord-tfx"

    assert [len(sw.load(folder / "penguin", split)) for split in ("train", "eval")] == [234, 100]
    assert sw.load(folder / "mnist.tfrecord").element_spec["image_floats"].shape == [784]
    assert loaded(folder / "penguin/data/Split-eval") == loaded(folder / "penguin", "eval")


def test_lists_absence_and_steps(tmp_path):
    records = [
        sequence({"id": 1, "tags": [1, 2], "xy": [0.5, 1.0]}, clicks=[[1], [2, 3]], time=[7, 8]),
        sequence({"id": 2, "tags": (int,), "age": 30}, clicks=[], time=[]),
        sequence({"id": 3}, time=[9]),
    ]
    path = write_records(tmp_path / "x", records, "ZLIB")

    assert exported(path, tmp_path).to_pydict() == {
        "age": [None, 30, None],
        "clicks": [[[1], [2, 3]], [], None],
        "id": [1, 2, 3],
        "tags": [[1, 2], [], None],
        "time": [[7, 8], [], [9]],
        "xy": [[0.5, 1.0], None, None],
    }
    assert loaded(path, batch_size=3) == [
        {
            "age": [0, 30, 0],
            "age__valid": [False, True, False],
            "clicks": [[[1], [2, 3]], [], []],
            "id": [1, 2, 3],
            "tags": [[1, 2], [], []],
            "time": [[7, 8], [], [9]],
            "xy": [[0.5, 1.0], [], []],
        }
    ]


def test_steps_keep_all_64_bits(tmp_path):
    times = [[1_700_000_000_000, 2**31], [], [-(2**63), 2**63 - 1]]
    records = [sequence({"time": 2**40}, at=one, none=[(int,)]) for one in times]

    assert exported(write_records(tmp_path / "x", records), tmp_path)["at"].to_pylist() == times


@pytest.mark.parametrize(
    ("last", "name", "expected"),
    [
        ({"n": 1, "rare": 5}, "rare", 5),
        ({"n": [1, 2]}, "n", [1, 2]),
        ({"n": (int,)}, "n", []),
        ({}, "n", None),
    ],
)
def test_nothing_is_lost_beyond_the_sample(tmp_path, last, name, expected):
    common = example(n=1, pad=bytes(300)).SerializeToString()
    path = write_records(tmp_path / "x", [common] * 12_000 + [example(pad=b"", **last)])
    assert sw.inspect(path).sampled

    assert exported(path, tmp_path)[name][-1].as_py() == expected
    assert column(path, name)[-1] == (0 if expected is None else expected)


def test_a_change_of_kind_beyond_the_sample_is_refused(tmp_path):
    path = write_records(tmp_path / "x", [example(n=1.0, pad=bytes(300))] * 12_000 + [example(n=1)])

    for read in (sw.load, lambda path: exported(path, tmp_path)):
        with pytest.raises(sw.SchemaError, match=r"int64 in .* row 12,000"):
            read(path)
    assert exported(path, tmp_path, schema={"features": {"n": {"drop": True}}}).num_columns == 1


def test_a_given_schema_shapes_and_types_the_values(tmp_path):
    png, pixels = io.BytesIO(), np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    PIL.Image.fromarray(pixels).save(png, "PNG")
    raw = np.array([0.1, 0.2]).tobytes()
    record = example(grid=list(range(64)), raw=raw, word=b"hi", pet=1, photo=png.getvalue(), x=1)
    path = write_records(tmp_path / "x", [record])
    features = {
        "grid": {"dtype": "uint8", "shape": [8, 8]},
        "raw": {"dtype": "float64", "shape": [2]},
        "word": {"dtype": "string"},
        "pet": {"type": "label", "names": ["cat", "dog"]},
        "photo": {"type": "image"},
        "x": {"drop": True},
    }
    shared = {"grid": np.arange(64).reshape(8, 8).tolist(), "raw": [0.1, 0.2]}

    assert loaded(path, schema={"features": features}) == [
        shared | {"word": b"hi", "pet": 1, "photo": pixels.tolist()}
    ]
    assert exported(path, tmp_path, schema={"features": features}).to_pylist() == [
        shared | {"word": "hi", "pet": "dog", "photo": png.getvalue()}
    ]


@pytest.mark.parametrize(
    ("features", "words"),
    [
        ({"n": {"dtype": "int8"}}, "row 1  n: 300 does not fit int8"),
        ({"n": {"dtype": "float32"}}, "stored as int64"),
        ({"n": {"shape": [2]}}, r"row 0  n: has 1 value, the schema says \(2,\)"),
        ({"pair": {"shape": [2]}}, "needs a `default`"),
        ({"m": {"from": "n"}}, "cannot be renamed"),
        ({"pari": {}}, "Did you mean 'pair'"),
    ],
)
def test_load_refuses_a_schema_that_would_misread(tmp_path, features, words):
    path = write_records(tmp_path / "x", [example(n=1, pair=[1, 2]), example(n=300)])

    with pytest.raises(sw.ShardwrightError, match=words):
        sw.load(path, schema={"features": features})


def test_a_default_fills_a_whole_shape_and_a_whole_schema_is_trusted(tmp_path):
    path = write_records(tmp_path / "x", [example(n=1, pair=[1, 2]), example(n=2)])
    filled = {"features": {"pair": {"shape": [2], "default": -1}}}
    whole = sw.Schema.from_spec({"features": {"n": {"dtype": "int64"}}})

    assert column(path, "pair", schema=filled) == [[1, 2], [-1, -1]]
    assert loaded(path, schema=whole) == [{"n": 1}, {"n": 2}]


def test_verify_checks_framing_and_parsing_and_says_so(tmp_path, cli):
    path = write_records(tmp_path / "a.tfrecord", [example(n=1), example(n=2)])

    code, text, _ = cli("verify", tmp_path)

    assert (code, "2 records in 1 shard" in text, "no source to compare" in text) == (0, True, True)
    with pytest.raises(sw.VerificationError, match="row 1  n: 2 is above the maximum 1"):
        sw.verify(path, schema={"features": {"n": {"max": 1}}})
    write_records(tmp_path / "b.tfrecord", [example(n=0.5), b"plain text"])
    (tmp_path / "c.tfrecord").write_bytes(path.read_bytes()[:-1])
    with pytest.raises(sw.VerificationError) as failure:
        sw.verify(tmp_path)
    cut, unparsed, kind = failure.value.details["problems"]
    assert "c.tfrecord is damaged" in cut and "b.tfrecord row 1" in unparsed and "kind" in kind


def test_mixed_compression_and_unpublished_work_are_not_loaded(tmp_path):
    write_records(tmp_path / "mixed/a.tfrecord", [example(n=1)])
    write_records(tmp_path / "mixed/b.tfrecord", [example(n=2)], "GZIP")
    write_records(tmp_path / "killed/span-00001-0123456789ab/train.tfrecord", [example(n=1)])

    with pytest.raises(sw.SourceError, match="compressed in different ways"):
        sw.load(tmp_path / "mixed")
    assert exported(tmp_path / "mixed", tmp_path)["n"].to_pylist() == [1, 2]
    with pytest.raises(sw.OutputError, match="no manifest"):
        sw.load(tmp_path / "killed")


def test_files_in_an_object_store(tmp_path, store):
    path = write_records(tmp_path / "x", [example(n=1), example(n=2)], "GZIP")
    storage.write_bytes(f"{store}/in/part-0", path.read_bytes())

    assert sw.inspect(f"{store}/in").records == 2
    assert column(f"{store}/in/part-*", "n") == [1, 2]
    sw.export(f"{store}/in", f"{store}/out/x.parquet")
    with storage.open_input(f"{store}/out/x.parquet") as file:
        assert pq.read_table(file)["n"].to_pylist() == [1, 2]
    assert storage.children(f"{store}/out") == ["x.parquet"]
