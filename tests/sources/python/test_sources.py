import collections
import dataclasses
import gc
import itertools
import pathlib
import shutil
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

import shardwright as sw
from shardwright.schemas.declared import Declared
from shardwright.sources.python import spool, spooler
from tests.support import column, loaded, rejections, shard_bytes

LATE = 1500
"""Past the first batch."""


def planned(source, **options):
    return sw.plan(source, **options).schema.to_spec()


def test_a_generator_may_reuse_its_buffers(out):
    def records():
        record = {"id": 0, "x": np.zeros(2, "f4"), "tags": [], "inner": {"raw": bytearray(2)}}
        for number in range(3):
            record["id"] = 2**64 - 1 - number
            record["x"][:] = record["inner"]["raw"][0] = number
            record["tags"].append(str(number))
            yield record

    assert sw.convert(records(), out).verified
    assert loaded(out) == [
        {"id": 2**64 - 1, "x": [0, 0], "tags": [b"0"], "inner": {"raw": b"\0\0"}},
        {"id": 2**64 - 2, "x": [1, 1], "tags": [b"0", b"1"], "inner": {"raw": b"\1\0"}},
        {"id": 2**64 - 3, "x": [2, 2], "tags": [b"0", b"1", b"2"], "inner": {"raw": b"\2\0"}},
    ]


X, Y = np.arange(12.0).reshape(4, 3), np.arange(4)
Pair = collections.namedtuple("Pair", "left right")
Point = dataclasses.make_dataclass("Point", ["u", "v"])


@pytest.mark.parametrize(
    ("source", "structure", "shapes"),
    [
        (X, "value", {"value": [3]}),
        ({"x": X, "y": [1, 2, 3, 4]}, None, {"x": [3], "y": None}),
        (((X, X), Y), [["f0_0", "f0_1"], "f1"], {"f0_0": [3], "f0_1": [3], "f1": None}),
        ([[X, X], Y], [["f0_0", "f0_1"], "f1"], {"f0_0": [3], "f0_1": [3], "f1": None}),
        ([X, Y], ["f0", "f1"], {"f0": [3], "f1": None}),
        (({"x": X}, {"x": Y}), [{"x": "x"}, {"x": "f1/x"}], {"x": [3], "f1/x": None}),
        ((pd.DataFrame({"a": Y}), pd.Series(Y)), [{"a": "a"}, "f1"], {"a": None, "f1": None}),
        ({"t": [Y, Y[:2]], "y": [0, 1]}, None, {"t": [None], "y": None}),
        ({"x": list(X), "y": Y}, None, {"x": [3], "y": None}),
        ({"x": list(X[:3]), "y": Y[:3]}, None, {"x": [3], "y": None}),
        ((list(X), Y), ["f0", "f1"], {"f0": [3], "f1": None}),
        (
            {"x": [X, X], "y": Y},
            {"x": ["x_0", "x_1"], "y": "y"},
            {"x_0": [3], "x_1": [3], "y": None},
        ),
        ([{"frames": [X, X]}, {"frames": [X]}], None, {"frames": [None, 4, 3]}),
        ([[], [[1, [2]]]], ["f0", "f1"], {"f0": [None], "f1": [None, 1]}),
        (np.zeros(4, [("a", "i1"), ("b", "f4", 2)]), None, {"a": None, "b": [2]}),
        ([X, X[:2]], "value", {"value": [None, 3]}),
        ([[1, 2], [3]], "value", {"value": [None]}),
        ([(1, "a"), (2, "b")], ["f0", "f1"], {"f0": None, "f1": None}),
        (({"a": 1}, {"a": 2}), None, {"a": None}),
        ([Pair(1, Y)], None, {"left": None, "right": [4]}),
        ([Point(1, 2)], None, {"u": None, "v": None}),
        ([{"p": (Y, 1)}], {"p": ["p_0", "p_1"]}, {"p_0": [4], "p_1": None}),
        (lambda: iter([{"a": [[1], [2, 3]]}]), None, {"a": [2, None]}),
        (pa.table({"a": [1, 2]}).to_reader(), None, {"a": None}),
    ],
)
def test_nesting_becomes_structure(source, structure, shapes):
    schema = planned(source)
    assert schema.get("structure") == structure
    assert {name: spec.get("shape") for name, spec in schema["features"].items()} == shapes


def test_load_gives_the_nesting_back(out):
    sw.convert((({"x": X}, np.asfortranarray(X, ">f4")), Y.astype("u1")), out)
    assert loaded(out)[1] == (({"x": [3, 4, 5]}, [3, 4, 5]), 1)
    assert sw.load(out).element_spec[1].dtype == "uint8"
    assert loaded(out, structure={"label": "f1"})[3] == {"label": 3}


def test_a_declared_structure_names_the_items_and_their_shapes_are_checked(out):
    schema = {
        "features": {"left": {"shape": [4, 3]}, "same": {"shape": [1]}},
        "structure": [["left", "right"], "same"],
    }
    records = [[[X[None], "a"], 0], [[X, "b"], 1], [[X.T, "c"], 1], [[X[..., None], "d"], 0]]
    sw.convert(iter(records), out, schema=schema, max_errors=1)
    assert loaded(out) == [((X.tolist(), n), [s]) for n, s in [(b"a", 0), (b"b", 1), (b"d", 0)]]
    reason = "has shape (3, 4), the schema says (4, 3)"
    assert rejections(out) == [{"file": "source", "row": 2, "feature": "left", "reason": reason}]


def test_a_structure_of_the_default_names_reorders(out):
    sw.convert([(1, 2)], out, schema={"structure": ["f1", "f0"]})
    assert loaded(out) == [(2, 1)]


def test_steps_beside_other_features(out):
    records = [
        {"steps": [(1, "a", [2]), (3, "b", [])], "x": Y, "label": 1},
        {"steps": [], "x": Y, "label": 0},
    ]
    sw.convert(records, out)
    assert sw.schema(out).record == "sequence"
    assert sw.load(out).element_spec["x"].shape == (4,)
    assert loaded(out) == [
        {"steps": ([1, 3], [b"a", b"b"], [[2], []]), "x": [0, 1, 2, 3], "label": 1},
        {"steps": ([], [], []), "x": [0, 1, 2, 3], "label": 0},
    ]


def test_late_changes_widen_the_schema(out):
    early = {"real": 3, "big": 1, "list": [1, 2], "small": np.int8(-1), "gone": 1, "late": None}
    last = {"real": 0.5, "big": 2**64 - 1, "list": [3], "small": np.int32(70_000), "late": "x"}
    sw.convert(itertools.chain([early] * LATE, [last | {"new": 2.5}]), out)
    names = ("real", "big", "list", "small", "gone__valid", "late", "new__valid")
    *batch, _ = loaded(out, batch_size=LATE + 1, structure=(*names, "late__valid"))[0]
    assert [values[0] for values in batch] == [3, 1, [1, 2], -1, True, b"", False]
    assert [values[-1] for values in batch] == [0.5, 2**64 - 1, [3], 70_000, False, b"x", True]


@pytest.mark.parametrize(
    ("early", "late", "line"),
    [
        (1, "one", "x: {dtype: string}"),
        (1, 2**70, "x: {dtype: string}"),
        (Y, Y[None], "x: {shape: [4]}"),
        ({"a": 1, "b": 1}, {"a": 1, "b": "one"}, "x: {fields: {b: {dtype: string}}}"),
        (Y, X, "x: {drop: true}"),
        ((1, 2), (1, 2, 3), "x: {}"),
    ],
)
def test_other_changes_name_the_record_and_a_line_that_accepts_it(early, late, line, tmp_path):
    records = [{"id": 0, "x": early}] * LATE + [{"id": 1, "x": late}]
    with pytest.raises(sw.SchemaError, match="record 1,500") as error:
        sw.convert(records, tmp_path / "refused")
    assert line in str(error.value)
    assert not (tmp_path / "refused").exists()
    (tmp_path / "schema.yaml").write_text(f"features:\n  {line}\n")
    result = sw.convert(records, tmp_path / "out", schema=tmp_path / "schema.yaml", verify=False)
    assert result.written == LATE + 1


def test_an_integer_that_a_later_float_would_round_is_rejected(out):
    with pytest.raises(sw.BadRecordsError, match=r"row 1 +x: 9007199254740993 does not fit"):
        sw.convert([{"x": x} for x in [0, 2**53 + 1, *range(LATE), 0.5]], out)


def test_a_null_in_a_tuple_does_not_load_as_zero(out):
    with pytest.raises(sw.BadRecordsError, match=r"row 1 +f1: is null"):
        sw.convert([(1, 2), (3, None)], out)
    sw.convert([(1, 2), (3, None)], out, schema={"features": {"f1": {"default": -1}}})
    assert loaded(out) == [(1, 2), (3, -1)]


def test_a_scalar_default_fills_the_shape(out):
    sw.convert([{"x": X}, {"x": None}], out, schema={"features": {"x": {"default": -1}}})
    assert loaded(out) == [{"x": X.tolist()}, {"x": [[-1] * 3] * 4}]


def test_a_dataframe(out):
    frame = pd.DataFrame(
        {
            "real": [np.nan, 1.5],
            "count": pd.array([None, 2**62 + 1], "Int64"),
            "kind": pd.Categorical(["b", "a"]),
            "text": ["x", None],
            "mixed": np.array([2**53, 0.5], object),
            "tokens": [np.array([1, 2], "i2"), np.array([3], "i2")],
            "when": pd.to_datetime([1, 2], unit="ns", utc=True),
            7: [1j, 2],
        },
        index=[10, 5],
    )
    sw.convert(frame, out)
    first, second = loaded(out)
    assert np.isnan(first["real"])
    assert not first["count__valid"]
    assert second == {
        "real": 1.5,
        "count": 2**62 + 1,
        "count__valid": True,
        "kind": b"a",
        "text": b"",
        "text__valid": False,
        "mixed": 0.5,
        "tokens": [3],
        "when": 2,
        "7": 2,
    }


def test_bins_of_a_dataframe_are_their_edges():
    fields = planned(pd.DataFrame({"bin": pd.cut([1, 2], 2)}))["features"]["bin"]["fields"]
    assert list(fields) == ["left", "right"]


def test_only_a_named_index_is_a_feature():
    frame = pd.DataFrame({"a": [1, 2, 3]}, index=[9, 4, 7])
    assert list(planned(frame)["features"]) == ["a"]
    assert list(planned(pa.Table.from_pandas(frame))["features"]) == ["a"]
    assert list(planned(frame.rename_axis("id"))["features"]) == ["id", "a"]


def test_tf_datasets(tmp_path):
    import tensorflow as tf

    dense = tf.data.Dataset.from_tensor_slices(({"x": X, "s": [b"a\0", b"", b"c", b"d"]}, Y))
    sw.convert(dense.repeat(), tmp_path / "dense", limit=5)
    assert sw.load(tmp_path / "dense").element_spec == dense.element_spec
    assert loaded(tmp_path / "dense")[4] == ({"x": [0, 1, 2], "s": b"a\0"}, 0)
    with pytest.raises(sw.UsageError, match="limit"):
        sw.convert(dense.repeat(), tmp_path / "endless")

    lists = [[[1], [2, 3]], [[4], [5]], [[], [6]]]
    ragged = tf.data.Dataset.from_tensor_slices({"r": tf.ragged.constant(lists, tf.int16)})
    sw.convert(ragged, tmp_path / "ragged")
    assert loaded(tmp_path / "ragged") == [{"r": one} for one in lists]
    assert sw.load(tmp_path / "ragged").element_spec["r"].dtype == tf.int16


def test_the_same_data_gives_the_same_bytes_however_it_arrives(tmp_path, monkeypatch):
    ids = np.arange(LATE)
    options = {"split": "a=0.5,b=0.5", "shuffle": True, "shards": 1, "verify": False}
    sw.convert({"id": ids}, tmp_path / "array", **options)
    monkeypatch.setattr(spooler, "_FILE_BYTES", 4000)
    sw.convert(({"id": i} for i in range(LATE)), tmp_path / "records", **options)
    batches = ({"id": part} for part in np.array_split(ids, 7))
    sw.convert(batches, tmp_path / "batches", batched=True, **options)
    expected = shard_bytes(tmp_path / "array")
    assert shard_bytes(tmp_path / "records") == shard_bytes(tmp_path / "batches") == expected
    assert sorted(
        column(tmp_path / "array", "id", "a") + column(tmp_path / "array", "id", "b")
    ) == [*range(LATE)]


def test_rejections_count_records_across_files(out, monkeypatch):
    monkeypatch.setattr(spooler, "_FILE_BYTES", 4000)
    records = ({"age": -1 if number == 9000 else 1} for number in range(10_000))
    sw.convert(records, out, schema={"features": {"age": {"min": 0}}}, max_errors=1, verify=False)
    assert [line["row"] for line in rejections(out)] == [9000]


def test_limit_takes_no_more_than_it_needs():
    numbers = (number for number in itertools.count())
    assert sw.plan(numbers, limit=7).rows == 7
    assert next(numbers) == 7
    assert sw.plan(itertools.repeat((X, Y)), batched=True, limit=10).rows == 10
    assert sw.plan(itertools.repeat([{"a": 1}] * 4), batched=True, limit=10).rows == 10
    assert sw.plan(X, limit=3).rows == 3


def test_an_endless_source_is_stopped_before_the_disk_is_full(out, monkeypatch):
    usage = shutil.disk_usage("/")._replace(free=30 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(sw.SourceError, match="`limit`") as error:
        sw.convert(itertools.repeat(np.zeros(1 << 20, "u1")), out)
    assert error.value.details["read"] < 30
    assert not out.exists()


def test_an_iterator_with_a_length_gives_one_epoch():
    class Epochs:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return X, Y

    assert sw.plan(Epochs(), batched=True).rows == 12


@pytest.mark.parametrize("kind", ["array", "generator"])
def test_memory_does_not_grow_with_the_source(kind, out):
    values = np.zeros((1000, 100_000), "u1")
    sw.plan(values[:1])
    tracemalloc.start()
    rows = sw.plan(values if kind == "array" else iter(values)).rows
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 1000
    assert peak < values.nbytes / 4


def test_arrays_in_memory_are_not_written_and_are_let_go(out, monkeypatch):
    monkeypatch.delattr(spooler, "_Writer")
    sw.convert({"x": X, "names": list("abcd")}, out, verify=False)
    assert column(out, "names") == [b"a", b"b", b"c", b"d"]
    gc.collect()
    assert not [path for path in spool.held if str(out) in path]


def test_a_large_lazy_array_is_not_held(tmp_path, monkeypatch):
    monkeypatch.setattr(spooler, "_MOST_HELD_COPIES", 10)
    held = []
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["group/x"] = X
        lazy = spooler.Spooler(str(tmp_path), Declared(), lambda name: True)
        lazy.add_batch(file, hold_in=held)
    assert (lazy.finish().tally.rows, list(lazy.spool.columns), held) == (4, ["group/x"], [])


def test_relative_image_paths_start_at_the_working_folder(tmp_path, out, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = np.arange(12, dtype="u1").reshape(2, 2, 3)
    Image.fromarray(pixels).save("a.png")
    forms = ["a.png", pathlib.Path("a.png"), pathlib.Path("a.png").read_bytes(), pixels]
    schema = {"features": {"photo": {"type": "image"}}}
    sw.convert(({"photo": form} for form in forms), out, schema=schema)
    assert loaded(out) == [{"photo": pixels.tolist()}] * 4


def test_what_the_job_leaves_out_need_not_be_storable():
    records = [({"a": 1, "handle": object()}, 2)]
    assert planned(records, columns="a,f1")["structure"] == [{"a": "a"}, "f1"]
    schema = {"features": {"handle": {"drop": True}, "b": {"from": "a"}}}
    assert planned(records, schema=schema)["structure"] == [{"a": "b"}, "f1"]


def failing():
    yield {"a": 1}
    raise FileNotFoundError("photo.jpg")


def holding_itself():
    record = {"a": []}
    record["a"].append(record)
    return [record]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (failing, {}, "raised FileNotFoundError at record 1: photo.jpg"),
        (holding_itself, {}, "holds itself"),
        ([], {}, "no records"),
        (np.zeros((0, 3)), {}, "no records"),
        (5, {}, "not a source"),
        ({"x": X, "y": Y[:3]}, {}, "x has 4, y has 3"),
        ({"x": X, "y": 1}, {}, "y: is a single int"),
        ([{"a": 1}, {"a": object()}], {}, "(?s)record 1 .*a: holds an object of type object"),
        ([{"a": 1}, (1,)], {}, "(?s)record 1 .*tuple where the first record has a dict"),
        ([{"age": 1}], {"columns": "aeg"}, "Did you mean 'age'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "two columns"),
        (X, {"incremental": True}, "incremental"),
        (X, {"format": "parquet"}, "format"),
        ("data.npy", {"batched": True}, "batched"),
    ],
)
def test_refusals(source, options, message, out):
    with pytest.raises(sw.ShardwrightError, match=message):
        sw.convert(source, out, **options)
    assert not out.exists()


def test_a_glob_of_files_is_not_taken_for_records(tmp_path, out):
    (tmp_path / "a.parquet").touch()
    with pytest.raises(sw.UsageError, match="give a list"):
        sw.convert(tmp_path.glob("*.parquet"), out)
