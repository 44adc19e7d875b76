"""Labels, several splits, fixed lengths and the latest spans, in `load` and in `reader.py`."""

import functools
import inspect
import runpy
import shutil

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import shardwright as sw
from tests.support import as_python, span_file, write_parquet


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """Three spans. Each adds two records to `train` and one to `test`."""
    folder = tmp_path_factory.mktemp("arguments")
    for day in range(3):
        for split, ids in (("train", [0, 1]), ("test", [2])):
            columns = {
                "id": [10 * day + i for i in ids],
                "y": pa.array([[1, 0, None][i] for i in ids], pa.int64()),
                "tokens": pa.array([[[5], [6, None, 8], []][i] for i in ids], pa.list_(pa.int64())),
                "lines": [[["a"], ["b", "c"]] for _ in ids],
            }
            write_parquet(folder / "in" / split / f"{day}.parquet", columns)
        schema = {"features": {"y": {"nullable": True}}}
        sw.convert(folder / "in", folder / "out", incremental=True, schema=schema, verify=False)
    return folder / "out"


@pytest.fixture(scope="module")
def reader(out):
    return runpy.run_path(span_file(out, "reader.py"))["load"]


def first(dataset):
    return as_python(next(iter(dataset)))


def test_the_reader_has_the_arguments_of_load(reader):
    ours, its = (
        [(one.name, one.kind, one.default) for one in inspect.signature(load).parameters.values()]
        for load in (sw.load, reader)
    )

    assert [one for one in ours if one[0] not in ("path", "schema")] == its[:-1]


def test_splits_are_read_in_the_order_given_and_spans_can_be_the_latest(out, reader):
    for load in (functools.partial(sw.load, out), reader):
        dataset = load(["test", "train"], 100, "id", spans="latest:2")
        assert first(dataset) == [12, 22, 10, 11, 20, 21]
    assert sw.files(out, spans="latest") == sw.files(out, spans=3)
    assert sw.files(out, spans="latest:9") == sw.files(out)


def test_a_label_leaves_the_inputs_with_its_mask(out, reader):
    for load in (functools.partial(sw.load, out), reader):
        inputs, y = first(load(batch_size=2, label="y"))
        assert (sorted(inputs), y) == (["id", "lines", "tokens", "tokens__valid_1"], [1, 0])
    assert first(sw.load(out, "test", None, "id", label=("y", "y__valid"))) == (2, (0, False))


def test_pad_to_gives_static_shapes_to_a_list_and_its_mask(out):
    lengths = {"tokens": 4, "lines": (3, 2)}
    dataset = sw.load(out, batch_size=2, pad_to=lengths, pad=-1, drop_remainder=True)

    batch = first(dataset)

    assert all(spec.shape.is_fully_defined() for spec in dataset.element_spec.values())
    assert batch["tokens"] == [[5, -1, -1, -1], [6, 0, 8, -1]]
    assert batch["tokens__valid_1"] == [[True, False, False, False], [True, False, True, False]]
    assert batch["lines"][0] == [[b"a", b""], [b"b", b"c"], [b"", b""]]


def test_pad_to_also_changes_an_axis_of_fixed_length(tmp_path):
    sw.convert({"x": np.ones((1, 2, 3), np.int8)}, out := tmp_path / "out", verify=False)

    dataset = sw.load(out, structure="x", pad_to={"x": (3, 2)}, pad=7, truncate=True)

    assert first(dataset) == [[1, 1], [1, 1], [7, 7]]


@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_longer_list_is_cut_only_when_asked(reader, batch_size):
    load = functools.partial(reader, "train", batch_size, "lines", pad_to={"lines": (2, 1)})

    with pytest.raises(tf.errors.InvalidArgumentError, match="`lines` holds a list of 2, longer"):
        first(load())
    assert np.ravel(first(load(truncate=True)))[:2].tolist() == [b"a", b"b"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"split": ["train", "train"]}, "list of different names"),
        ({"split": ["train", "tset"]}, "Did you mean 'test'"),
        ({"split": "test", "label": "y"}, "Add `y__valid` to `label`"),
        ({"label": "idd"}, "label names 'idd'.*Did you mean 'id'"),
        ({"label": "id", "structure": ("id", "lines")}, "both the structure and the label"),
        ({"spans": "latest:0"}, "no span 'latest:0'"),
        ({"pad_to": {"token": 3}}, "Did you mean 'tokens'"),
        ({"pad_to": {"id": 3}}, "'id' is a single value"),
        ({"pad_to": {"tokens": 0}}, "whole number from 1"),
        ({"pad_to": 3}, "lengths by name"),
        ({"truncate": True}, "pad_to, which is not given"),
        ({"shuffle": True, "shuffle_buffer": "lots"}, "a size such as '1GB'"),
    ],
)
def test_mistakes_are_refused_before_any_record_is_read(out, arguments, words):
    with pytest.raises(sw.UsageError, match=words):
        sw.load(out, **arguments)


def test_a_span_that_is_removed_under_a_reader_is_named(out, tmp_path):
    copy = shutil.copytree(out, tmp_path / "copy [1]")
    dataset = sw.load(copy, structure="id", batch_size=100)
    shutil.rmtree(span_file(copy, ""))

    with pytest.raises(tf.errors.OpError, match=r"span-00003-\S+ is gone.*--keep-replaced"):
        list(dataset)
