"""Avro's blocks give the values that fastavro wrote, or an error."""

import decimal
import io
import random

import fastavro
import pyarrow as pa
import pytest
from fastavro.utils import generate_many

from shardwright.records.avro_values import BlockError
from shardwright.sources.avro_types import fields_of


def record(name="r", **fields):
    listed = [{"name": key, "type": kind} for key, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def array(items):
    return {"type": "array", "items": items}


def encoded(schema, *records):
    stream = io.BytesIO()
    for one in records:
        fastavro.schemaless_writer(stream, schema, one)
    return stream.getvalue()


def decoded(schema, blocks, rows):
    fields = fields_of(schema)
    batch = fields.decoder.decode(blocks, rows, pa.struct(fields.arrow))
    return batch.to_pylist(maps_as_pydicts="strict")


def test_random_records_come_back_as_fastavro_reads_them():
    point = record("point", x=["float", "null", "double"], flag=["null", "boolean"], nothing="null")
    schema = record(
        number=["null", "int", "long"],
        word=["string", {"type": "enum", "name": "e", "symbols": ["A", "B"]}, "null"],
        blob=["null", "bytes", {"type": "fixed", "name": "f", "size": 3}],
        point=["null", point],
        deep=["null", {"type": "map", "values": ["null", array(["point", "null"])]}],
        small="int",
    )
    random.seed(0)
    alone = [encoded(schema, one) for one in generate_many(schema, 60)]
    expected = [fastavro.schemaless_reader(io.BytesIO(one), schema) for one in alone]

    assert decoded(schema, [b"".join(alone[:7]), b"", b"".join(alone[7:])], [7, 0, 53]) == expected
    assert [decoded(schema, [one], [1])[0] for one in alone] == expected


@pytest.mark.parametrize("precision", [9, 38, 76])
@pytest.mark.parametrize("kind", [{"type": "bytes"}, {"type": "fixed", "name": "f", "size": 40}])
def test_decimals_keep_their_sign(kind, precision):
    schema = record(d=kind | {"logicalType": "decimal", "precision": precision, "scale": 0})
    most = 10**precision - 1
    rows = [{"d": decimal.Decimal(one)} for one in (0, 127, 128, -1, -128, -129, most, -most)]

    assert decoded(schema, [encoded(schema, *rows)], [len(rows)]) == rows


def test_a_record_that_holds_itself_is_passed_over():
    schema = record(before="long", children=array(["null", "r"]), after="string")
    leaf = {"before": 3, "children": [], "after": "c"}
    row = {"before": 1, "children": [leaf | {"children": [None, leaf]}, leaf], "after": "a"}

    assert decoded(schema, [encoded(schema, row, leaf)], [2]) == [
        {"before": 1, "after": "a"},
        {"before": 3, "after": "c"},
    ]


def test_an_array_may_come_in_blocks_with_their_sizes():
    block = encoded("long", -2, 2, 10, 20, 1, 30, 0)

    assert decoded(record(a=array("long")), [block], [1]) == [{"a": [10, 20, 30]}]


@pytest.mark.parametrize(
    ("kind", "block"),
    [
        ("long", b"\x80"),
        ("long", b"\x80" * 10 + b"\x01"),
        ("long", b"\x02\x02"),
        ("double", b"1234567"),
        ("string", b"\x04a"),
        ("string", b"\x01"),
        (["null", "long"], b"\x04"),
        (["null", "long"], b"\x01"),
        (array("null"), encoded("long", 2**62, 0)),
        (array("long"), encoded("long", -(2**63), 0, 0)),
        ("r", b""),
        ({"type": "bytes", "logicalType": "decimal", "precision": 9}, encoded("bytes", b"\1" * 33)),
    ],
)
def test_a_block_that_does_not_hold_its_rows_is_refused(kind, block):
    with pytest.raises(BlockError, match="1"):
        decoded(record(a=kind), [b"", block], [0, 1])


@pytest.mark.parametrize(
    ("kind", "block"),
    [
        ("int", encoded("long", 2**31)),
        ("string", b"\x02\xff"),
        ({"type": "enum", "name": "e", "symbols": ["A"]}, b"\x02"),
        ({"type": "bytes", "logicalType": "decimal", "precision": 2}, b"\x02\x64"),
    ],
)
def test_a_value_that_its_type_does_not_allow_is_refused(kind, block):
    with pytest.raises(pa.ArrowException):
        decoded(record(a=kind), [block], [1])
