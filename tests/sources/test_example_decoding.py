"""The kernel gives what tfx-bsl gives, or leaves the records to it."""

import random

import pytest
import tensorflow as tf
from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

from shardwright.records.example_columns import columns_in


def example(rng, names):
    record = tf.train.Example()
    for name in names:
        feature, length = record.features.feature[name], rng.choice([0, 1, 1, 3, 40])
        if len(name) % 3 == 0:
            feature.bytes_list.value.extend(rng.randbytes(rng.randrange(20)) for _ in range(length))
        elif len(name) % 3 == 1:
            feature.float_list.value.extend(rng.random() for _ in range(length))
        else:
            numbers = [0, -1, 127, 128, 2**63 - 1, -(2**63)]
            feature.int64_list.value.extend(rng.choices(numbers, k=length))
    return record.SerializeToString()


def by_tfx_bsl(records):
    batch = ExamplesToRecordBatchDecoder().DecodeBatch(records)
    return dict(zip(batch.schema.names, batch.columns, strict=True))


def as_text(columns):
    for column in columns.values():
        column.validate(full=True)
    return [(name, column.type, repr(column.to_pylist())) for name, column in columns.items()]


def test_records_with_any_keys_are_decoded_as_by_tfx_bsl():
    rng = random.Random(0)
    names = [*(f"{'image/object/é'[:length]}{n}" for length in range(15) for n in range(20))]
    records = [example(rng, ["all", *rng.sample(names, rng.randrange(40))]) for _ in range(100)]

    assert as_text(columns_in(records)) == as_text(by_tfx_bsl(records))


def test_a_changed_record_is_decoded_alike_or_not_at_all():
    rng, decoded = random.Random(0), 0
    for _ in range(3000):
        sound, changed = (bytearray(example(rng, ["a", "b", "ab", "abc"])) for _ in range(2))
        at = rng.randrange(len(changed))
        changed[at : at + rng.choice([0, 1, 1, 1])] = [rng.choice([0, 1, 10, 18, 26, 97, 128, 255])]
        records = [bytes(sound), bytes(changed[: rng.choice([None, None, None, at])])]
        if columns := columns_in(records):
            decoded += 1
            assert as_text(columns) == as_text(by_tfx_bsl(records))

    assert 500 < decoded < 2500


@pytest.mark.parametrize("names", [[], [str(number) for number in range(4097)]])
def test_no_keys_or_too_many_are_left_to_tfx_bsl(names):
    assert columns_in([example(random.Random(0), names)]) is None
