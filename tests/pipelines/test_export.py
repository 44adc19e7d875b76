import datetime
import decimal
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings

import shardwright as sw
from shardwright.dataset.assembly import Assembler
from shardwright.dataset.decoding import decode
from shardwright.dataset.tables import ShardFile, Table
from shardwright.records.frames import read_blocks
from tests import strategies, wire
from tests.foreign import example, write_records
from tests.support import write_parquet


def assert_same(found, expected):
    """Types and values, with NaN equal to itself and -0.0 unlike 0.0."""
    assert found.schema == expected.schema
    found.validate(full=True)
    for name in expected.column_names:
        if not found[name].equals(expected[name]) or "float" in str(found[name].type):
            assert repr(found[name].to_pylist()) == repr(expected[name].to_pylist()), name


def exported(dataset, **options):
    target = dataset.with_name("exported.parquet")
    result = sw.export(dataset, target, overwrite=True, **options)
    table = pq.read_table(target, page_checksum_verification=True)
    assert (result.records, result.bytes) == (len(table), target.stat().st_size)
    return table


def round_trip(tmp_path, columns, **options):
    source = write_parquet(tmp_path / "source.parquet", columns)
    sw.convert(source, tmp_path / "out", verify=False, overwrite=True, **options)
    return exported(tmp_path / "out"), pq.read_table(source)


@settings(max_examples=80)
@given(strategies.tables())
def test_any_table_is_reassembled_from_its_records(tmp_path_factory, table):
    """Without Beam, which makes room for many more tables."""
    (batch,), path = table.to_batches(), tmp_path_factory.getbasetemp() / "any.tfrecord"
    for record in ("example", "sequence"):
        schema = wire.schema_of(batch, record)
        path.write_bytes(wire.encode(batch, schema)[0])
        shards = [ShardFile(str(path), "train", len(table))]
        stored = Table(schema, list(table.schema), shards, Assembler(schema).assemble)

        found = [rows for _, rows in stored.batches(stored.arrow_schema())]

        assert_same(pa.Table.from_batches(found), table)


# Shrinking would take hundreds of conversions; the test above does that quickly.
@settings(max_examples=5, phases=[Phase.generate])
@given(strategies.columns(max_columns=10).map(strategies.as_table))
def test_any_table_goes_through_convert_and_export(tmp_path_factory, table):
    for sequence in (False, True):
        assert_same(*round_trip(tmp_path_factory.mktemp("trip"), table, sequence=sequence))


@pytest.mark.parametrize("sequence", [False, True])
def test_awkward_values_and_rare_types_come_back(tmp_path, sequence):
    required = pa.struct(
        [
            pa.field("id", pa.binary(2), False),
            pa.field("sum", pa.decimal128(30, 2), False),
            pa.field("kind", pa.dictionary(pa.int8(), pa.string()), False),
        ]
    )
    tensor = pa.fixed_shape_tensor(pa.uint8(), (8, 8))
    columns = {
        "float": [0.620390625, -0.0, float("nan")],
        "integer": [10236529664, None, -(2**63)],
        "unsigned": pa.array([2**64 - 1, 0, 1], pa.uint64()),
        "bytes": [b"\0\0", b"", None],
        "lists": [[1, None, 3], [], None],
        "nothing": pa.nulls(3),
        "empty": pa.array([[], [None], None], pa.list_(pa.null())),
        "category": pa.array(["b", None, "a"], pa.dictionary(pa.int8(), pa.string())),
        "view": pa.array([["a"], None, []], pa.list_view(pa.string_view())),
        "uuid": pa.array([bytes(16), None, b"0123456789abcdef"], pa.uuid()),
        "json": pa.array(["{}", "1", None], pa.json_()),
        "flag": pa.array([1, 0, None], pa.bool8()),
        "money": pa.array([decimal.Decimal("-1.25"), None, 0], pa.decimal32(5, 2)),
        "wide": pa.array([decimal.Decimal("1E-20"), None, 0], pa.decimal256(60, 25)),
        "tensor": tensor.wrap_array(pa.array([range(64), None, [7] * 64], tensor.storage_type)),
        "required": pa.array([{"id": b"ab", "sum": 1, "kind": "x"}, None, None], required),
    }
    found, source = round_trip(tmp_path, columns, sequence=sequence)

    assert found.schema == source.schema
    assert repr(found.to_pydict()) == repr(source.to_pydict())


def test_a_changed_feature_gets_its_natural_type(tmp_path):
    columns = {
        "x": [0.5, 0.25],
        "n": [1, None],
        "pet": [1, 0],
        "tags": [["b", None], []],
        "pair": [[1, 2], [3, 4]],
        "old": ["a", "b"],
    }
    features = {
        "n": {"dtype": "int8", "default": -1},
        "pet": {"type": "label", "names": ["cat", "dog"]},
        "tags": {"type": "label"},
        "pair": {"shape": [2]},
        "new": {"from": "old"},
    }
    found, _ = round_trip(tmp_path, columns, float32=True, schema={"features": features})

    expected = {
        "x": pa.array([0.5, 0.25], pa.float32()),
        "n": pa.array([1, -1], pa.int8()),
        "pet": ["dog", "cat"],
        "tags": [["b", None], []],
        "pair": pa.array([[1, 2], [3, 4]], pa.list_(pa.int64(), 2)),
        "new": ["a", "b"],
    }
    assert_same(found, pa.table(expected))


def test_a_group_is_one_row_of_lists(tmp_path):
    days = [datetime.date(2024, 1, day) for day in (2, 3, 1)]
    columns = {"user": ["a", "b", "a"], "day": days, "items": [[1], None, [2, 3]]}

    found, _ = round_trip(tmp_path, columns, group_by="user", order_by="day")

    assert found.sort_by("user").to_pylist() == [
        {"user": "a", "day": [days[2], days[0]], "items": [[2, 3], [1]]},
        {"user": "b", "day": [days[1]], "items": [None]},
    ]


def test_all_spans_and_splits_and_a_column_that_came_later(tmp_path, out):
    options = {"incremental": True, "split_by": "part", "compression": "gzip", "verify": False}
    write_parquet(tmp_path / "in/a.parquet", {"id": [1, 2], "part": ["train", "test"]})
    sw.convert(tmp_path / "in", out, **options)
    added = {"id": [3], "part": ["test"], "point": [{"xy": [0.5], "name": "p"}]}
    write_parquet(tmp_path / "in/b.parquet", added)
    sw.convert(tmp_path / "in", out, **options)

    assert exported(out, split_column="split").sort_by("id").to_pylist() == [
        {"id": 1, "part": "train", "point": None, "split": "train"},
        {"id": 2, "part": "test", "point": None, "split": "test"},
        {"id": 3, "part": "test", "point": {"xy": [0.5], "name": "p"}, "split": "test"},
    ]
    assert exported(out, split="test")["id"].to_pylist() == [2, 3]
    with pytest.raises(sw.UsageError, match="Did you mean 'test'"):
        exported(out, split="tests")


@pytest.mark.parametrize("shards", [1, 2])
def test_categories_that_outgrow_their_index_get_a_wider_one(tmp_path, out, shards):
    names = [f"name {number}" for number in range(200)]
    for number, half in enumerate((names[:100], names[100:])):
        column = pa.array(half, pa.dictionary(pa.int8(), pa.string()))
        write_parquet(tmp_path / f"in/{number}.parquet", {"name": column})
    sw.convert(tmp_path / "in", out, shards=shards, verify=False)

    found = exported(out)["name"]

    assert (found.to_pylist(), found.type) == (names, pa.dictionary(pa.int32(), pa.string()))


def test_no_file_is_overwritten_unasked_or_left_partial(tmp_path, out, cli):
    round_trip(tmp_path, {"id": range(1000)})
    target = tmp_path / "to" / "kept.parquet"
    target.parent.mkdir()
    target.write_text("mine")

    code, _, error = cli("export", out, "-o", target)
    assert (code, target.read_text()) == (1, "mine")
    assert "--overwrite" in error

    (shard,) = out.glob("span-*/*.tfrecord")
    whole = shard.read_bytes()
    last = len(example(id=999).SerializeToString()) + 16
    for data, words in ((whole[:-3], "after 999 good records"), (whole[:-last], "not the 1,000")):
        shard.write_bytes(data)
        code, _, error = cli("export", out, "-o", target, "--overwrite")
        assert (code, list(target.parent.iterdir()), target.read_text()) == (1, [target], "mine")
        assert words in error

    shard.write_bytes(whole)
    code, text, _ = cli("export", out, "-o", target, "--overwrite", "--json")
    assert (code, json.loads(text)["records"]) == (0, 1000)
    assert pq.read_table(target)["id"].to_pylist() == list(range(1000))


@pytest.mark.parametrize(
    ("features", "words"),
    [
        ({"pair": [1, 2, 3]}, "pair: has a number of values"),
        ({"pair": [0.5, 1.5]}, "is a float list"),
        ({"pair": None}, "pair: is missing"),
        ({"rows/ragged_row_lengths_0": [2]}, "do not add up"),
    ],
)
def test_records_that_do_not_fit_their_schema_are_refused(tmp_path, features, words):
    specs = {
        "pair": {"dtype": "int64", "shape": [2]},
        "rows": {"dtype": "int64", "shape": [-1, -1]},
    }
    good = {"pair": [1, 2], "rows/ragged_flat_values": [5], "rows/ragged_row_lengths_0": [1]}
    path = write_records(tmp_path / "x", [example(**good | features)])
    (decoded,) = decode(next(read_blocks(str(path))))

    with pytest.raises(sw.SourceError, match=words):
        Assembler(sw.Schema.from_spec({"features": specs})).assemble(decoded)


def test_export_and_inspect_import_neither_beam_nor_tensorflow(tmp_path, out):
    round_trip(tmp_path, {"id": [1]})
    program = (
        "import sys, shardwright as sw; sw.export(*sys.argv[1:]); sw.inspect(sys.argv[1]);"
        "print(sorted({'apache_beam', 'tensorflow', 'numba', 'pandas'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", program, out, tmp_path / "new.parquet"]

    assert subprocess.run(command, capture_output=True, text=True).stdout == "[]\n"
