import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import shardwright as sw
from shardwright.conversion import reorder
from shardwright.records import grouping, spills
from tests.support import loaded, write_parquet


def first_record(out):
    stored = tf.data.TFRecordDataset(sw.files(out)).as_numpy_iterator()
    return tf.train.SequenceExample.FromString(next(stored))


def steps(record, key):
    return [list(step.int64_list.value) for step in record.feature_lists.feature_list[key].feature]


def test_scalars_are_the_context_and_lists_are_steps_unless_placed(tmp_path, out):
    row = {
        "id": 7,
        "tags": [1, 2, 3],
        "clicks": [4, 5],
        "events": [{"kind": 1, "items": [3, 4, 5]}, {"kind": 3, "items": []}],
    }
    source = write_parquet(tmp_path / "a.parquet", {name: [value] for name, value in row.items()})

    sw.convert(source, out, sequence=True, schema={"features": {"tags": {"place": "context"}}})

    record = first_record(out)
    assert sorted(record.context.feature) == ["id", "tags"]
    assert steps(record, "clicks") == [[4], [5]]
    assert steps(record, "events/kind") == [[1], [3]]
    assert steps(record, "events/items") == [[3, 4, 5], []]
    assert loaded(out) == [row | {"events": {"kind": [1, 3], "items": [[3, 4, 5], []]}}]
    spec = sw.load(out).element_spec
    assert spec["clicks"] == tf.TensorSpec([None], tf.int64)
    assert isinstance(spec["events"]["items"], tf.RaggedTensorSpec)


def test_groups_gather_rows_from_many_files_in_several_passes(tmp_path, out, monkeypatch):
    # Small enough that no bucket of the first pass fits in memory.
    for module in (spills, reorder):
        monkeypatch.setattr(module, "SPILL_BYTES", 40_000)
    monkeypatch.setattr(spills, "MAX_FAN_OUT", 4)
    held, group = [], grouping.group
    monkeypatch.setattr(
        grouping,
        "group",
        lambda rows, *rest: (held.append(len(rows)), group(rows, *rest))[1],
    )
    rng = np.random.default_rng(0)
    events = pd.DataFrame(
        {
            "user": rng.integers(0, 500, 20_000).astype(str),
            "time": rng.integers(0, 9, 20_000),
            "row": range(20_000),
        }
    )
    for part in range(8):
        write_parquet(tmp_path / f"in/{part}.parquet", events[part * 2500 : (part + 1) * 2500])

    result = sw.convert(tmp_path / "in", out, group_by="user", order_by="time")

    expected = events.sort_values("time", kind="stable").groupby("user")["row"].agg(list)
    found = loaded(out)
    assert (result.read, result.written, result.records, len(found)) == (20_000, 20_000, 500, 500)
    assert {record["user"].decode(): record["row"] for record in found} == expected.to_dict()
    assert max(held) < 2000


def test_several_keys_constants_and_nulls(tmp_path, out):
    columns = {
        "user": [1, 1, 2, 1, None],
        "day": ["a", "b", "a", "a", "a"],
        "country": ["fr", "fr", "de", "fr", "fr"],
        "time": [None, 1, 1, 5, 1],
        "items": [[1], [2], [3], [4, 5], []],
    }
    source = write_parquet(tmp_path / "a.parquet", columns)
    declared = {"features": {"country": {"place": "context"}, "time": {"drop": True}}}

    with pytest.raises(sw.BadRecordsError, match="row 4  user: is null, so the row has no group"):
        sw.convert(source, out, group_by="user,day", order_by="time", schema=declared)
    sw.convert(source, out, group_by="user,day", order_by="time", schema=declared, max_errors=1)

    assert loaded(out) == [
        {"user": 1, "day": b"a", "country": b"fr", "items": [[4, 5], [1]]},
        {"user": 1, "day": b"b", "country": b"fr", "items": [[2]]},
        {"user": 2, "day": b"a", "country": b"de", "items": [[3]]},
    ]


def test_a_constant_that_varies_is_an_error(tmp_path, out):
    source = write_parquet(tmp_path / "a.parquet", {"user": [1, 1], "country": ["fr", "de"]})

    with pytest.raises(sw.SchemaError, match=r"country .* has several values for user=1"):
        sw.convert(
            source, out, group_by="user", schema={"features": {"country": {"place": "context"}}}
        )
