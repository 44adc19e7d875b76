import datetime
import decimal
import io
import pickle
import typing
import uuid

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.utils.timestamp import Duration, Timestamp
from PIL import Image

import shardwright as sw
from shardwright.conversion.check_elements import Checker
from shardwright.errors import Failure, StoreUnavailableError
from shardwright.transforms import (
    CheckSchema,
    EncodeExamples,
    ReadDataset,
    ReadSource,
    VerifyDataset,
    WriteDataset,
    write_dataset,
)
from tests.support import column, loaded


@pytest.fixture
def run(tmp_path):
    """Gives the elements of each PCollection that `build` returns, and then the counters."""

    def run(build):
        flags = [f"--temp_location={tmp_path / 'temp'}"]
        pipeline = beam.Pipeline(FnApiRunner(), PipelineOptions(flags, save_main_session=False))
        outputs = build(pipeline)
        outputs = outputs if isinstance(outputs, list) else [outputs]
        folders = [tmp_path / uuid.uuid4().hex for _ in outputs]
        for output, folder in zip(outputs, folders, strict=True):
            folder.mkdir()
            _ = output | folder.name >> beam.Map(save, folder)
        result = pipeline.run()
        result.wait_until_finish()
        counters = {one.key.metric.name: one.result for one in result.metrics().query()["counters"]}
        found = [[pickle.loads(file.read_bytes()) for file in one.iterdir()] for one in folders]
        return *found, counters

    return run


def save(element, folder):
    (folder / uuid.uuid4().hex).write_bytes(pickle.dumps(element))


def rows_of(batches, key):
    return sorted((row for one in batches for row in one.to_pylist()), key=lambda row: row[key])


def stored(out):
    return sorted(tf.data.TFRecordDataset(sw.files(out)).as_numpy_iterator())


def image_file(seed, format="PNG"):
    pixels, file = np.random.default_rng(seed).integers(0, 255, (6, 8, 3), np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(file, format)
    return file.getvalue()


def test_a_source_is_read_in_its_types_with_its_splits(tmp_path, run):
    (tmp_path / "train.csv").write_text("id,price,label\n1,0.5,dog\n2,,cat\n")
    (tmp_path / "test.csv").write_text("id,price,label\n3,2.5,cat\n")
    schema = {"features": {"label": {"type": "label"}}}

    batches, counters = run(lambda p: p | ReadSource(str(tmp_path / "*.csv"), schema=schema))

    assert rows_of(batches, "id") == [
        {"id": 1, "price": 0.5, "label": "dog", "split": "train"},
        {"id": 2, "price": None, "label": "cat", "split": "train"},
        {"id": 3, "price": 2.5, "label": "cat", "split": "test"},
    ]
    assert counters["records_read"] == 3
    assert not list((tmp_path / "temp").iterdir())


def test_a_bad_source_row_is_left_out_only_within_max_errors(tmp_path, run, out):
    pq.write_table(pa.table({"x": [1, -2, -3, 4]}), source := tmp_path / "in.parquet")
    schema = {"features": {"x": {"min": 0}}}

    with pytest.raises(Exception, match="row 1  x: -2 is below"):
        run(lambda p: p | ReadSource(source, schema=schema))
    with pytest.raises(Exception, match="2 of 4 records"):
        run(lambda p: p | ReadSource(source, schema=schema, max_errors=1) | WriteDataset(out))
    batches, counters = run(lambda p: p | ReadSource(source, schema=schema, max_errors="50%"))

    assert not (out / "manifest.json").exists()
    assert (rows_of(batches, "x"), counters["records_rejected"]) == ([{"x": 1}, {"x": 4}], 2)
    with pytest.raises(sw.UsageError, match="shards"):
        ReadSource(source, shards=2)


def test_each_element_is_valid_or_rejected_with_its_record(run):
    schema = {"features": {"id": {"dtype": "int8"}, "v": {"dtype": "float32", "shape": [2]}}}
    good = [{"id": 1, "v": [1, 2]}, beam.Row(id=2, v=[0.5, 1]), {"id": "3", "v": np.ones(2)}]
    bad = [{"id": 300, "v": [1, 2]}, {"id": 5, "v": [1]}, {"v": [1, 2]}, {"id": {6}, "v": [1, 2]}]
    batch = pa.record_batch({"id": [7, 800], "v": [[3, 4], [5, 6]], "note": ["kept", "lost"]})

    def build(pipeline):
        checked = pipeline | beam.Create([*good, *bad, batch, 9]) | CheckSchema(schema)
        return [checked.valid, checked.rejected]

    valid, rejected, counters = run(build)

    assert rows_of(valid, "id") == [
        {"id": 1, "v": [1, 2]},
        {"id": 2, "v": [0.5, 1]},
        {"id": 3, "v": [1, 1]},
        {"id": 7, "v": [3, 4], "note": "kept"},
    ]
    assert {one.schema.field("id").type for one in valid} == {pa.int8()}
    records = [*bad, {"id": 800, "v": [5, 6], "note": "lost"}, 9]
    assert {str(one["record"]): one["feature"] for one in rejected} == dict(
        zip(map(str, records), ["id", "v", "id", "id", "id", ""], strict=True)
    )
    assert (counters["records_valid"], counters["records_rejected"]) == (4, 6)


def test_a_verdict_does_not_depend_on_the_rows_beside_it(tmp_path):
    (path := tmp_path / "a.png").write_bytes(image_file(1))
    pet = {"fields": {"age": {"dtype": "int8"}, "kind": {"names": ["dog", "cat"]}}}
    good = {"image": image_file(0), "pet": {"age": 1, "kind": "cat"}}
    changes = [{}, {"image": str(path)}, {"image": None}, {"pet": {"age": 1, "kind": "ant"}}]
    changes += [{"pet": good["pet"] | {"name": "Rex"}}, {"pet": {"kind": "dog"}}]
    checker = Checker.of({"features": {"image": {"type": "image"}, "pet": pet}})

    found = list(checker.check([good | change for change in changes]))

    valid = [row for one in found if not isinstance(one, dict) for row in one.to_pylist()]
    assert valid == [good, good | {"image": image_file(1)}]
    features = [one["feature"] for one in found if isinstance(one, dict)]
    assert features == ["image", "pet/kind", "pet", "pet/age"]


def test_checked_rows_are_encoded_and_written_as_convert_stores_them(tmp_path, run):
    image = {"type": "image", "from": "file", "rotate": 30, "resize": 4, "format": "jpeg"}
    label = {"names": ["2", "0", "1"], "ids": True}
    tags = {"dtype": "string", "shape": [None]}
    features = {"image": image, "label": label, "tags": tags, "junk": {"drop": True}}
    schema = {"features": features | {"x": {"dtype": "float64", "nullable": True}}}
    rows = [
        {"file": image_file(n), "label": n, "tags": ["a"] * n, "junk": 1, "x": n / 3 or None}
        for n in range(3)
    ]
    sw.convert(rows, tmp_path / "converted", schema=schema, verify=False)

    def build(pipeline):
        checked = pipeline | beam.Create([*rows, rows[0] | {"file": b"?"}]) | CheckSchema(schema)
        _ = checked.valid | "Bare" >> WriteDataset(tmp_path / "bare", verify=False)
        _ = checked.valid | "Again" >> WriteDataset(tmp_path / "again", schema=schema)
        return [checked.valid | EncodeExamples(schema), checked.rejected]

    records, rejected, _ = run(build)

    assert sorted(records) == stored(tmp_path / "converted")
    spec = {"label": tf.io.FixedLenFeature([], tf.int64)}
    assert sorted(tf.io.parse_example(records, spec)["label"].numpy()) == [0, 1, 2]
    assert [one["feature"] for one in rejected] == ["image"]
    for name in ("bare", "again"):
        assert stored(tmp_path / name) == stored(tmp_path / "converted")
        written = sw.schema(tmp_path / name).features
        assert (written["label"].names, written["image"].shape) == (("2", "0", "1"), (4, 4, 3))


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"x": {"dtype": "int8"}, "y": {"drop": True}}, "x: 300"),
        ({"x": {"dtype": "int64"}}, "does not settle how 'y'"),
        ({"x": {"dtype": "int64"}, "y": {"type": "label"}}, "does not settle how 'y'"),
        ({"x": {"min": 0}, "y": {"drop": True}}, "x: give its dtype"),
    ],
)
def test_encoding_refuses_what_does_not_fit_or_is_not_settled(features, message):
    with pytest.raises(sw.ShardwrightError, match=message):
        list(Checker.of({"features": features}).encode([{"x": 300, "y": "a"}]))


def test_images_keep_their_meaning_from_a_folder_and_from_a_data_set(tmp_path, run):
    for number, name in enumerate(["cat/a.png", "cat/b.jpg", "dog/c.bmp"]):
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(image_file(number, {"jpg": "JPEG"}.get(name[-3:], name[-3:])))
    first, second, third = (tmp_path / name for name in ("first", "second", "third"))
    sw.convert(tmp_path / "in", first, rotate=10, verify=False)

    def build(pipeline):
        written = pipeline | ReadSource(tmp_path / "in", rotate=10) | WriteDataset(second)
        batches = written | ReadDataset(second, "train")
        _ = batches | "Copy" >> WriteDataset(third, verify=False)
        return [
            batches,
            pipeline | "First" >> ReadDataset(first) | EncodeExamples(sw.schema(first)),
            written | VerifyDataset(second),
        ]

    batches, records, (verification,), counters = run(build)

    assert [row["label"] for row in rows_of(batches, "path")] == ["cat", "cat", "dog"]
    assert sorted(records) == stored(third) == stored(second) == stored(first)
    assert sw.schema(third).features["image"].type == "image"
    assert (verification.records, counters["records_verified"]) == (3, 3)


def test_a_schema_that_would_change_checked_batches_again_is_refused(out):
    schema = {"features": {"label": {"names": ["1", "0"], "ids": True}}}
    (batch,) = Checker.of(schema).check([{"label": 0}])

    with pytest.raises(sw.SchemaError, match="a second time"):
        sw.plan(batch, schema=schema)
    assert sw.plan(batch).schema.features["label"].names == ("1", "0")


def test_examples_are_written_serialized_or_not(out, run):
    def example(number):
        one = tf.train.Example()
        one.features.feature["id"].int64_list.value.append(number)
        one.features.feature["v"].float_list.value.extend([0.5] * number)
        return one.SerializeToString() if number % 2 else one

    run(lambda p: p | beam.Create([1, 2, 3]) | beam.Map(example) | WriteDataset(out))

    assert sorted(loaded(out, structure=("id", "v"))) == [(n, [0.5] * n) for n in (1, 2, 3)]
    with pytest.raises(Exception, match="some elements are Examples"):
        run(lambda p: p | beam.Create([example(1), {"id": 2}]) | WriteDataset(out, overwrite=True))


class Stop(typing.NamedTuple):
    name: str
    at: Timestamp


def test_the_values_of_bigquery_and_of_beam_schemas_come_back(out, run):
    moment = datetime.datetime(2024, 5, 6, 7, 8, 9, 10, datetime.UTC)
    rows = [
        {
            "id": number,
            "price": decimal.Decimal(price),
            "seen": moment,
            "local": moment.replace(tzinfo=None),
            "day": moment.date(),
            "clock": moment.time(),
            "raw": b"\0\xff",
            "owner": {"name": "a", "scores": [1.5] * number} if number else None,
            "items": [{"sku": "x", "count": 2}] * number,
        }
        for number, price in enumerate(["1.5", "12345678901234567890.123456789", "-7"])
    ]
    beams = {"stop": Stop("b", Timestamp.from_utc_datetime(moment)), "took": Duration(micros=5)}

    def build(pipeline):
        elements = pipeline | beam.Create(rows) | beam.Map(lambda row: row | beams)
        return elements | WriteDataset(out) | ReadDataset(out)

    batches, _ = run(build)

    plain = {"stop": {"name": "b", "at": moment}, "took": datetime.timedelta(microseconds=5)}
    assert rows_of(batches, "id") == [row | plain for row in rows]


def test_a_span_is_added_with_the_published_ids_and_splits(out, run):
    options = {"split": "a=0.5,b=0.5", "split_by": "user", "verify": False, "incremental": True}

    def add(label, users, **more):
        rows = [{"user": user, "label": label} for user in range(users)]
        return run(lambda p: p | beam.Create(rows) | WriteDataset(out, **options, **more))[0][0]

    add("dog", 20, schema={"features": {"label": {"type": "label"}, "user": {"dtype": "int16"}}})
    before = column(out, "user", "a")
    result, nothing = add("cat", 20), add("cat", 0)

    assert (result.written, result.missing, nothing.span) == (20, [], None)
    assert sorted(column(out, "user", "a")) == sorted(before * 2)
    assert column(out, "label", "a") == [0] * len(before) + [1] * len(before)
    features = sw.schema(out).features
    assert (features["label"].names, features["user"].dtype) == (("dog", "cat"), "int16")


def test_only_a_passing_fault_is_raised_to_the_runner(out, monkeypatch):
    def bundle_after(error):
        def create(*arguments, **options):
            raise error

        monkeypatch.setattr("shardwright.storage.create", create)
        bundle = write_dataset._Bundle(WriteDataset(out)._job)
        bundle.add({"x": 1})
        return bundle.finish()

    failure = bundle_after(PermissionError(13, "Permission denied"))
    assert isinstance(failure, Failure)
    assert "may write there" in failure.message
    with pytest.raises(sw.OutputError, match="when the store is back"):
        bundle_after(StoreUnavailableError("503"))
