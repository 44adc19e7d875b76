import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.coders import example_coder, sequence_example_coder
from tfx_bsl.tfxio.dataset_options import TensorFlowDatasetOptions
from tfx_bsl.tfxio.tf_example_record import TFExampleRecord
from tfx_bsl.tfxio.tf_sequence_example_record import TFSequenceExampleRecord

import shardwright as sw
from shardwright.errors import UsageError
from shardwright.schemas.declared import Declared
from tests.reporting.tables import AWKWARD_NAMES
from tests.support import as_python, column, shard_bytes, span_file

IN_THE_CONTEXT = {
    "flag": [1, 0, 1],
    "single": [1.5, float("-inf"), 0],
    "text": ["é".encode(), b"", b"c"],
    "animal": [1, 0, 1],
    "maybe": [[1.5], [], [2]],
    "user/id": [0, 1, 2],
    "nested": [[[1], [], [2, 3]], [], [[4]]],
    "points": [[[1, 2], [3, 4]], [], [[5, 6]]],
    "matrix": [[[n, n + 1, n + 2], [n + 3, n + 4, n + 5]] for n in (0, 6, 12)],
    "pair": [[[1], []], [[], []], [[2, 3], [4]]],
    **{name: [n, n + 1, n + 2] for n, name in enumerate(AWKWARD_NAMES)},
}


def tfx_schema(out):
    return text_format.Parse(span_file(out, "schema.pbtxt").read_text(), schema_pb2.Schema())


def read_both_ways(tfxio, decoder, out, compression):
    """As TensorFlow parses the shards for tfx-bsl, and as it makes tensors of Arrow batches."""
    options = TensorFlowDatasetOptions(batch_size=3, shuffle=False, num_epochs=1)
    (parsed,) = tfxio.TensorFlowDataset(options)
    records = list(tf.data.TFRecordDataset(sw.files(out), compression).as_numpy_iterator())
    adapted = tfxio.TensorAdapter().ToBatchTensors(decoder.DecodeBatch(records))
    return as_python(parsed), as_python(adapted)


def test_tf_example_record_reads_the_shards(examples):
    schema = tfx_schema(examples)
    tfxio = TFExampleRecord(sw.files(examples), schema=schema, telemetry_descriptors=["test"])
    decoder = example_coder.ExamplesToRecordBatchDecoder(schema.SerializeToString())

    for tensors in read_both_ways(tfxio, decoder, examples, ""):
        assert {name: tensors[name] for name in IN_THE_CONTEXT} == IN_THE_CONTEXT
        assert tensors["tokens"] == [[1, 2, 3], [], [4]]
        assert tensors["words__valid"] == [1, 0, 1]
        assert tf.io.decode_raw(tensors["double"], tf.float64)[:, 0].numpy().tolist() == [
            0.1,
            1e300,
            -0.3,
        ]
        assert tensors["deep/ragged_row_lengths_0"] == [[1, 0], [], [2]]


def test_tf_sequence_example_record_reads_the_shards(sequences):
    schema = tfx_schema(sequences)
    tfxio = TFSequenceExampleRecord(sw.files(sequences), ["test"], schema=schema)
    decoder = sequence_example_coder.SequenceExamplesToRecordBatchDecoder(
        "##SEQUENCE##", schema.SerializeToString()
    )

    for tensors in read_both_ways(tfxio, decoder, sequences, "GZIP"):
        assert {name: tensors[name] for name in IN_THE_CONTEXT} == IN_THE_CONTEXT
        assert tensors["tokens"] == [[[1], [2], [3]], [], [[4]]]


@pytest.mark.parametrize("kind", ["examples", "sequences"])
def test_our_schema_pbtxt_makes_the_same_shards_again(kind, request, out):
    first = request.getfixturevalue(kind)
    compression = "gzip" if kind == "sequences" else None
    schema = span_file(first, "schema.pbtxt")
    source = first.parent / "source.parquet"
    sw.convert(source, out, schema=schema, compression=compression, verify=False)

    assert shard_bytes(out) == shard_bytes(first)
    assert span_file(out, "schema.yaml").read_text() == span_file(first, "schema.yaml").read_text()


def test_the_taxi_schema_gives_the_taxi_table_its_wire_types(data, out):
    folder = data / "tfrecord-tfx"
    source, path = folder / "external/parquet/data.parquet", folder / "schema_gen/schema.pbtxt"
    sw.convert(source, out, schema=path, verify=False)

    theirs = text_format.Parse(path.read_text(), schema_pb2.Schema())
    assert {f.name: f.type for f in tfx_schema(out).feature} == {
        f.name: f.type for f in theirs.feature
    }
    assert column(out, "fare") == pytest.approx(pq.read_table(source)["fare"].to_pylist())


def test_the_other_public_schemas_are_understood(data):
    penguin = Declared.read(data / "tfrecord-tfx/penguin/schema/schema.pbtxt")
    assert penguin.features["species"] == {"dtype": "int64", "shape": [1], "nullable": False}
    assert penguin.features["body_mass_g"]["dtype"] == "float32"

    sequence = Declared.read(data / "tfrecord-tfx/schema_gen_sequence/schema.pbtxt")
    assert sequence.record == "sequence"
    assert sequence.features == {
        "f": {"dtype": "float32", "place": "context"},
        "i": {"dtype": "int64", "place": "context"},
        "s": {"dtype": "binary", "place": "steps"},
    }


def test_domains_become_bounds_and_deprecated_features_are_dropped(tmp_path):
    path = tmp_path / "schema.pbtxt"
    text = """
        feature { name: "age" type: INT int_domain { min: 0 max: 120 } }
        feature { name: "share" type: FLOAT domain: "unit" value_count { min: 3 max: 3 } }
        feature { name: "old" type: INT lifecycle_stage: DEPRECATED }
        float_domain { name: "unit" max: 1 }
    """
    path.write_text(text, "utf-8-sig", newline="\r\n")

    assert Declared.read(path).features == {
        "age": {"dtype": "int64", "min": 0, "max": 120},
        "share": {"dtype": "float32", "shape": [3], "max": 1},
        "old": {"drop": True},
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'feature {\n  name: "a"\n  typ: INT\n}', 'line 3: .* no field named "typ"'),
        (b"", "has no `feature"),
        ('feature { name: "a" }'.encode("utf-16"), "Save it as UTF-8"),
        (b"feature { struct_domain { " * 5000, "nested too deeply|too deep"),
        (b'feature { name: "a" annotation { tag: "shardwright" comment: "{" } }', "damaged"),
    ],
    ids=["typo", "empty", "utf-16", "deep", "annotation"],
)
def test_a_bad_schema_pbtxt_is_explained(content, message, tmp_path):
    (tmp_path / "schema.pbtxt").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        Declared.read(tmp_path / "schema.pbtxt")


def test_an_edit_to_our_schema_pbtxt_is_never_ignored(examples, tmp_path):
    text, path = span_file(examples, "schema.pbtxt").read_text(), tmp_path / "schema.pbtxt"
    small = '"small"\n  type: INT'

    path.write_text(text.replace(small, small + " int_domain { min: 5 }"))
    assert Declared.read(path).features["small"] == {"dtype": "int8", "min": 5}

    path.write_text(text.replace(small, '"small" type: FLOAT'))
    with pytest.raises(UsageError, match="small: its name, type or shape is not what"):
        Declared.read(path)
