"""A served model gets the very bytes, and so the very tensors, that it was trained on."""

import datetime
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from PIL import Image

import shardwright as sw
from tests.support import as_python

ROWS = [
    {
        "Age": [31, None, 7][row % 3],
        "x": row / 7,
        "narrow": row / 3,
        "other": row,
        "flag": row % 2 == 0,
        "city": "zürich" * row,
        "day": datetime.date(2024, 1, 1 + row),
        "price": Decimal(row).scaleb(-2),
        "tokens": list(range(row % 4)),
        "user": {"id": row, "scores": [0.5] * row},
        "label": ["dog", "cat", "emu"][row % 3],
    }
    for row in range(9)
]
FLOAT = {"dtype": "float32"}
FEATURES = {"age": {"from": "Age"}, "narrow": FLOAT, "other": FLOAT, "label": {"type": "label"}}


def stored(path):
    return list(tf.data.TFRecordDataset(sw.files(path)).as_numpy_iterator())


def unlabelled(row):
    return {name: value for name, value in row.items() if name != "label"}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    out = tmp_path_factory.mktemp("serving") / "table"
    sw.convert(ROWS, out, schema={"features": FEATURES}, verify=False)
    return out


def test_one_record_or_a_batch_in_any_form_has_the_stored_bytes(table):
    records, columns = stored(table), {name: [row[name] for row in ROWS] for name in ROWS[0]}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda row: sw.encode(row, like=table), ROWS)) == records
    for batch in (ROWS, pa.table(columns), pd.DataFrame(ROWS)):
        assert sw.encode(batch, like=table) == records
    assert sw.encode(columns, like=table, batched=True) == records
    by_feature = {name.lower(): value for name, value in reversed(ROWS[0].items())}
    assert sw.encode(by_feature | {"unused": object()}, like=table) == records[0]
    assert sw.encode([], like=table) == []


def test_without_the_label_it_has_the_bytes_of_a_test_set(table, out):
    sw.convert(list(map(unlabelled, ROWS)), out, like=table, verify=False)

    assert [sw.encode(unlabelled(row), table) for row in ROWS] == stored(out)
    assert sw.encode(ROWS, table, without="label") == stored(out)
    assert sw.encode([ROWS[0], unlabelled(ROWS[1])], table) == [stored(table)[0], stored(out)[1]]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"label": "yak"}, "label: 'yak' is not among the names"),
        ({"Age": 1.5}, "age: 1.5 does not fit int64"),
        ({"other": 2**24 + 1}, "other: 16777217 does not fit float32"),
        ({"x": None}, "x: is null"),
        ({"x": object()}, "x: holds an object"),
        ({"tokens": [[1, 2], [3, 4]]}, "tokens: has shape"),
    ],
)
def test_a_bad_value_is_named(table, change, words):
    for given in (ROWS[0] | change, [ROWS[1], ROWS[0] | change]):
        with pytest.raises(sw.BadRecordsError, match=words):
            sw.encode(given, table)


def test_an_absent_input_is_refused(table):
    with pytest.raises(sw.SchemaError, match="lacks 'x'"):
        sw.encode({name: one for name, one in ROWS[0].items() if name != "x"}, table)
    with pytest.raises(sw.BadRecordsError, match="AGE: is spelt 'Age'"):
        sw.encode({name.replace("Age", "AGE"): one for name, one in ROWS[0].items()}, table)


def test_tuples_are_taken_and_a_replaced_data_set_is_noticed(out):
    x, y = np.arange(6, dtype=np.float32).reshape(3, 2), np.arange(3)
    sw.convert((x, y), out, verify=False)
    assert sw.encode((x, y), out, batched=True) == stored(out)
    assert sw.encode((x[1], y[1]), out) == stored(out)[1]
    parse = sw.parser(out, without=sw.schema(out).structure[1])
    assert as_python(parse([sw.encode(x[1], out)])) == [[2, 3]]

    sw.convert((x.astype(np.float64), y), out, overwrite=True, verify=False)

    assert sw.encode((x[1], y[1]), out) == stored(out)[1]


def test_the_spec_parses_what_load_gives(table):
    spec = sw.feature_spec(table, without=["label", "user"])

    parsed = tf.io.parse_example(sw.encode(list(map(unlabelled, ROWS)), table), spec)

    batch = next(iter(sw.load(table, batch_size=9)))
    assert "label" not in parsed
    assert sw.diagnose(table, spec).ok
    for name in ("age", "narrow", "city", "tokens"):
        assert as_python(parsed[name]) == as_python(batch[name])
    with pytest.raises(sw.UsageError, match="Did you mean 'label'"):
        sw.feature_spec(table, without="lable")


def test_diagnose_names_float32_for_our_own_float64(table):
    floats = dict.fromkeys(["x", "city"], tf.io.FixedLenFeature([], tf.float32))

    found = sw.diagnose(table, floats).mismatches

    assert [(one.feature, "--float32" in one.message) for one in found] == [
        ("x", True),
        ("city", False),
    ]


def exported(model, parse, folder):
    """The signature of a SavedModel that parses, and then calls the model."""
    module = tf.Module()
    module.weights = list(model.weights)
    serve = tf.function(
        lambda examples: {"y": model(parse(examples))},
        input_signature=[tf.TensorSpec([None], tf.string)],
    )
    tf.saved_model.save(module, str(folder), signatures=serve)
    return tf.saved_model.load(str(folder))


class Model:
    """Every value of every tensor has a say in its answer."""

    weights = (tf.Variable(np.random.default_rng(0).normal(size=(1000, 3))),)

    def __call__(self, batch):
        def numbers(tensor):
            is_text = tensor.dtype == tf.string
            values = tf.strings.to_hash_bucket_fast(tensor, 99) if is_text else tensor
            return tf.reshape(tf.cast(values, tf.float64), [tf.shape(tensor)[0], -1])

        inputs = tf.concat(list(map(numbers, tf.nest.flatten(batch))), 1)
        return tf.reduce_sum(inputs[:, :, None] * self.weights[0][: tf.shape(inputs)[1]], 1)


def test_a_saved_model_predicts_from_the_bytes_what_the_model_does_from_load(table, tmp_path):
    inputs, _ = next(iter(sw.load(table, batch_size=9, label="label", pad=0)))
    saved = exported(Model(), sw.parser(table, without="label", pad=0), tmp_path)

    examples = tf.constant([sw.encode(unlabelled(row), like=table) for row in ROWS])

    served = saved.signatures["serving_default"](examples)["y"]
    assert np.array_equal(served, Model()(inputs))
    assert len(np.unique(served)) == 27


def test_so_it_does_for_images_as_paths_bytes_and_pixels(tmp_path, out):
    paths = [tmp_path / "in" / name for name in ("cat/a.jpg", "cat/b.png", "dog/c.png")]
    for seed, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(0, 256, (20, 30 + seed, 3), np.uint8)
        Image.fromarray(pixels).save(path)
    sw.convert(tmp_path / "in", out, resize=8, resize_mode="pad", shuffle=False, verify=False)
    saved = exported(Model(), sw.parser(out, structure="image"), tmp_path / "model")

    images = [paths[0].read_bytes(), paths[1], Image.open(paths[2])]
    examples = tf.constant([sw.encode({"image": image}, like=out) for image in images])

    batch = next(iter(sw.load(out, batch_size=3, structure="image")))
    assert np.array_equal(saved.signatures["serving_default"](examples)["y"], Model()(batch))
    whole = [
        {"image": one, "label": one.parent.name, "path": f"{one.parent.name}/{one.name}"}
        for one in paths
    ]
    assert sw.encode(whole, like=out) == stored(out)
    assert sw.encode(whole[2] | {"image": pixels}, like=out) == stored(out)[2]
