import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from tfx_bsl.coders import example_coder, sequence_example_coder

from shardwright.dataset import parser
from shardwright.dataset.parser_layout import parser_layout
from tests import strategies, wire
from tests.support import as_python

RECORDS = ["example", "sequence"]


def flattened(record, prefix=""):
    flat = {}
    for name, value in record.items():
        flat |= (
            flattened(value, f"{prefix}{name}/")
            if isinstance(value, dict)
            else {prefix + name: value}
        )
    return flat


@pytest.mark.parametrize("record", RECORDS)
@settings(max_examples=40)
@given(drawn=strategies.columns())
def test_tensorflow_gives_back_the_values_batched_and_singly(record, drawn):
    (batch,) = strategies.as_table(drawn).to_batches()
    schema = wire.schema_of(batch, record)
    records = tf.data.Dataset.from_tensor_slices(wire.encode(batch, schema)[1])
    layout = parser_layout(schema)

    (batched,) = parser.to_tensors(records, layout, 100, batch_size=len(batch))
    singles = [flattened(as_python(one)) for one in parser.to_tensors(records, layout, 100)]

    expected = wire.comparable(wire.expected_tensors(drawn))
    assert wire.comparable(flattened(as_python(batched))) == expected
    assert {
        name: wire.comparable([one[name] for one in singles]) for name in singles[0]
    } == expected


@pytest.mark.parametrize("record", RECORDS)
@settings(max_examples=50)
@given(drawn=strategies.columns())
def test_tfx_bsl_decodes_ours_as_it_does_protobufs(record, drawn):
    (batch,) = strategies.as_table(drawn).to_batches()
    _, ours = wire.encode(batch, wire.schema_of(batch, record))
    theirs = [one.SerializeToString() for one in wire.expected_records(drawn, record)]

    def decoded(records):
        if record == "example":
            decoder = example_coder.ExamplesToRecordBatchDecoder()
        else:
            decoder = sequence_example_coder.SequenceExamplesToRecordBatchDecoder("#steps")
        return wire.comparable(pa.table(decoder.DecodeBatch(records)).to_pylist())

    assert decoded(ours) == decoded(theirs)
