"""Labels, order, defaults and declared keys, from the source to the records."""

import datetime as dt
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import shardwright as sw
from shardwright.errors import BadRecordsError, SchemaError, UsageError
from shardwright.schemas.features import label
from shardwright.sources import discovery
from tests.support import column, shard_bytes, span_file, write_parquet

LABEL = {"type": "label"}


@pytest.fixture
def convert(tmp_path):
    def run(columns, features=None, name="a", **options):
        write_parquet(tmp_path / "in" / f"{name}.parquet", columns)
        options.setdefault("schema", {"features": features})
        return sw.convert(
            tmp_path / "in", options.pop("output", tmp_path / "out"), verify=False, **options
        )

    return run


@pytest.fixture
def plan(tmp_path):
    def run(columns, /, schema=None, **options):
        return sw.plan(write_parquet(tmp_path / "plan.parquet", columns), schema=schema, **options)

    return run


def names_of(output, name="y"):
    names = sw.schema(output).features[name].names
    return [names[position] for position in column(output, name)]


def test_discovered_names_match_by_value_also_from_the_saved_schema(convert, tmp_path):
    first = convert({"y": [1, 2, 3, None]}, {"y": LABEL | {"default": "unknown"}})
    saved = tmp_path / "saved.yaml"
    saved.write_text(sw.schema(first.output).to_yaml())
    again = convert({"y": [1, 2, 3, None]}, schema=saved, output=tmp_path / "again")

    assert names_of(first.output) == ["1", "2", "3", "unknown"]
    assert shard_bytes(again.output) == shard_bytes(first.output)


def test_numbers_beside_words_keep_their_class_and_their_split(tmp_path):
    (tmp_path / "a.csv").write_text("y,n\n1,10\n2,20\n")
    (tmp_path / "b.csv").write_text("y,n\n1,11\nholdout,99\n")
    output = tmp_path / "out"
    sw.convert(str(tmp_path / "*.csv"), output, schema={"features": {"y": LABEL}}, split_by="y")

    assert sw.schema(output).features["y"].names == ("1", "2", "holdout")
    assert [column(output, "y", split) for split in ("1", "2", "holdout")] == [[0, 0], [1], [2]]
    assert column(output, "n", "holdout") == [99]


def test_positions_among_numeric_names_are_asked_for(convert):
    names = {"names": [1, 2, "more"]}
    with pytest.raises(BadRecordsError, match="ids: true"):
        convert({"y": [0, 2]}, {"y": names})

    assert names_of(convert({"y": [0, 2]}, {"y": names | {"ids": True}}).output) == ["1", "more"]


def test_a_whole_number_is_one_class_however_it_is_written(convert, plan):
    with pytest.raises(SchemaError, match="one class or two"):
        plan({"y": ["1", "1.0"]}, {"features": {"y": LABEL}})
    convert({"y": [1, 2]}, {"y": LABEL}, incremental=True)
    output = convert({"y": ["2.0", "other"]}, {"y": LABEL}, "b", incremental=True).output

    assert names_of(output) == ["1", "2", "2", "other"]


def test_overwriting_keeps_the_ids_or_says_that_they_changed(convert):
    convert({"y": ["cat", "dog"]}, {"y": LABEL})
    grown = convert({"y": ["ant", "cat", "dog"]}, {"y": LABEL}, overwrite=True)
    assert column(grown.output, "y") == [2, 0, 1]
    assert not any("ids" in note for note in grown.notes)

    shrunk = convert({"y": ["ant", "dog"]}, {"y": LABEL}, overwrite=True)
    assert any("The ids of y changed, since cat" in note for note in shrunk.notes)


def test_the_limit_on_names_holds_over_all_tasks(monkeypatch):
    monkeypatch.setattr(label, "MAX_NAMES", 3)
    with pytest.raises(SchemaError, match="more than 3 different"):
        discovery.merged("y", [label.Label(names=("a", "b")), label.Label(names=("c", "d"))])


@pytest.mark.parametrize(
    "texts",
    [
        ["9/30/2024", "10/1/2024"],
        ["30.09.2024", "01.10.2024"],
        ["09/30/24", "10/01/23"],
        ["30 Sep 2024", "01 Oct 2024"],
        ["2024-9-30", "2024-10-1"],
        ["Jan", "Feb", "Mar"],
        ["01:00 PM", "11:00 AM"],
        ["9:30", "10:30"],
        ["9", "10"],
        ["1", "NA"],
        ["-1", "-2"],
        ["2024-01-01", "NA"],
        ["frame_9", "frame_10"],
    ],
)
def test_text_that_does_not_sort_as_it_is_meant_is_refused(plan, texts):
    columns = {"id": [1] * len(texts), "t": texts}
    with pytest.raises(SchemaError, match=r"--order-by t is text(?s:.*)parse"):
        plan(columns, group_by="id", order_by="t")
    with pytest.raises(SchemaError, match=r"--split-by t is text(?s:.*)parse"):
        plan(columns, split_by="t", split=f"train=..{texts[0]},test={texts[0]}..")


@pytest.mark.parametrize(
    ("texts", "spec"),
    [
        (["2023-12-31", "2024-01-01", "2024-01-01 10:00:00.5"], {}),
        (["2024-10-27T02:30:00+02:00", "2024-10-27T02:10:00+01:00"], {}),
        (["2024-01-01T10:00:00Z", "2024-01-01T10:00:00.5Z"], {}),
        (["009", "010"], {}),
        (["1f3a77c2", "20b1d9e4"], {}),
        (["Ann", "Bob", "May"], {}),
        (["9/30/2024", "10/1/2024"], {"parse": "%m/%d/%Y", "drop": True}),
        (["10", "9"], {"dtype": "binary"}),
        ([9, 10], LABEL),
    ],
)
def test_steps_come_in_the_order_that_is_meant(convert, texts, spec):
    steps = list(range(len(texts)))
    columns = {"id": [1] * len(texts), "t": texts[::-1], "n": steps[::-1]}

    output = convert(columns, {"t": spec}, group_by="id", order_by="t").output

    assert column(output, "n") == [steps]


def test_a_range_cuts_parsed_dates(convert):
    columns = {"t": ["30/09/2024", "01/10/2024", "31/02/2024"]}
    split = "train=..2024-10-01,test=2024-10-01.."
    result = convert(columns, {"t": {"parse": "%d/%m/%Y"}}, split_by="t", split=split, max_errors=1)

    assert result.rejected == 1
    assert column(result.output, "t", "test") == [(dt.date(2024, 10, 1) - dt.date(1970, 1, 1)).days]


def test_plain_tensorflow_sees_a_default(convert):
    columns = {"n": [None, 7], "s": [None, "a"], "v": [None, [1.0, None]], "none": [None, None]}
    features = {"n": {"default": -1}, "s": {"default": "?"}, "none": {"default": 5}}
    features["v"] = {"dtype": "float32", "shape": [2], "default": 9}
    convert(columns, features, incremental=True)
    output = convert({"n": [8, None]}, {}, "b", incremental=True).output

    shards = sorted(map(str, span_file(output, "").parent.glob("span-*/*.tfrecord")))
    spec = {name: tf.io.FixedLenFeature([], tf.int64) for name in ("n", "none")}
    spec |= {"s": tf.io.FixedLenFeature([], tf.string), "v": tf.io.FixedLenFeature([2], tf.float32)}
    parsed = tf.io.parse_example(list(tf.data.TFRecordDataset(shards)), spec)
    assert {name: one.numpy().tolist() for name, one in parsed.items()} == {
        "n": [-1, 7, 8, -1],
        "s": [b"?", b"a", b"?", b"?"],
        "v": [[9, 9], [1, 9], [9, 9], [9, 9]],
        "none": [5, 5, 5, 5],
    }
    with pytest.raises(SchemaError, match="n cannot change"):
        convert({"n": [None, 1]}, features | {"n": {"default": 0}}, "c", incremental=True)


def test_float32_gives_a_decimal_its_value(convert):
    assert column(convert({"x": [Decimal("12.25")]}, float32=True).output, "x") == [12.25]


@pytest.mark.parametrize(
    ("schema", "options", "words"),
    [
        ({"record": "example"}, {"sequence": True}, "record: example"),
        ({"group_by": "x"}, {"group_by": "id"}, "not what --group-by says"),
        ({"features": {"id": {"drop": True}}}, {"group_by": "id"}, "stores its keys"),
        ({"features": {"id": {"drop": True}}}, {"columns": "id,x"}, "--columns names it"),
        ({"features": {"idd": {"drop": True}}}, {}, "Did you mean 'id'"),
        ({"features": {"id": {"drop": "no"}}}, {}, "true or false"),
        ({"features": {"id": {"place": "steps"}}}, {"group_by": "id"}, "key of a group"),
        ({"features": {"x": {"place": "context"}}}, {}, "for SequenceExamples"),
        ({"features": {"x": {"dtype": "float64"}}}, {"float32": True}, "would round"),
        ({"features": {"s": {"fields": {"age": {"from": "b"}}}}}, {}, "not for fields"),
        ({"features": {"s": {"fields": {"agee": {"min": 0}}}}}, {}, "Did you mean 'age'"),
        ({"features": {"x": {"parse": "%Y", "dtype": "string"}}}, {}, "leave the dtype out"),
        ({"features": {"x": {"shape": [100_000, 100_000]}}}, {}, "2 GB"),
    ],
)
def test_a_key_that_would_have_no_effect_is_an_error(plan, schema, options, words):
    with pytest.raises(UsageError, match=words):
        plan({"id": [1], "x": [0.5], "s": [{"age": 3}]}, schema, **options)


def test_an_increment_cannot_be_given_other_ids(convert):
    convert({"y": [0, 1]}, {"y": {"names": ["cat", "dog"]}}, incremental=True)
    with pytest.raises(SchemaError, match="y cannot change"):
        convert({"y": [0]}, {"y": {"names": ["ant", "cat", "dog"]}}, "b", incremental=True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_stays_bounded_whatever_the_schema(tmp_path):
    rows = 3000
    columns = {"short": [[1.0]] * rows, "rank": [1.0] * rows, "null": pa.nulls(rows)}
    columns |= {"inner": [[[1.0, 2.0]] * rows] + [[]] * (rows - 1)}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    script = """
import shardwright as sw
for name in ("short", "rank", "null", "inner"):
    shape = [None, 150528] if name == "inner" else [150528]
    schema = {"features": {name: {"dtype": "float64", "shape": shape, "nullable": False}}}
    try:
        sw.convert("a.parquet", name, schema=schema, columns=name, verify=False)
    except sw.ShardwrightError as error:
        print(error.details["rejected"])
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    *rejected, peak_kb = map(int, done.stdout.split())

    assert rejected == [rows, rows, rows, 1]
    assert peak_kb < 700_000


def test_a_released_data_set_with_defaults_loads_and_grows(convert, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "released/format-1/defaults", tmp_path / "out")
    columns = {"n": pa.nulls(1), "pair": [[None, 2]], "y": ["b"], "price": [Decimal("2.5")]}
    features = {"n": {"default": -1}, "pair": {"shape": [2], "default": 9}, "y": LABEL}

    output = convert(columns, features, float32=True, incremental=True).output

    assert sw.verify(output).records == 3
    assert column(output, "n") == [-1, 7, -1]
    assert column(output, "pair") == [[9, 9], [1, 9], [9, 2]]
    assert names_of(output) == ["u", "a", "b"]
    assert column(output, "price") == [15, 15, 25]
