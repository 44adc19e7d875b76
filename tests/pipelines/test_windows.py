"""The last steps of groups, and their windows."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import shardwright as sw
from shardwright.conversion import reorder
from shardwright.records import grouping, spills, windows
from shardwright.schemas import arrays
from tests.support import write_parquet

GROUPED = {"group_by": "user", "order_by": "time"}
EXAMPLES = {"record": "example"}


def write_events(path, sizes, first_user=0):
    """In no order. A row's item tells its user and its place."""
    rows = [
        {"user": user, "time": step, "item": user * 1000 + step}
        for user, size in enumerate(sizes, first_user)
        for step in range(size)
    ]
    np.random.default_rng(0).shuffle(rows)
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def items(out, split="train"):
    return [one["item"].tolist() for one in sw.load(out, split).as_numpy_iterator()]


def test_cuts_are_those_of_plain_slicing():
    rng = np.random.default_rng(0)
    for _ in range(300):
        offsets = np.cumsum([0, *rng.integers(1, 9, rng.integers(1, 5))])
        last, window, stride = (int(one) for one in rng.integers([0, 0, 1], [8, 6, 7]))
        groups = [list(one[-last:]) for one in np.split(np.arange(offsets[-1]), offsets[1:-1])]
        expected = [
            one[at : at + window]
            for one in groups
            for at in range(0, len(one) - window + 1, stride)
        ]
        expected = expected if window else groups

        cuts, counts = windows.cut(offsets, last or None, window or None, stride)

        assert [list(range(*ends)) for ends in zip(*cuts, strict=True)] == expected
        assert counts["left_out"] == offsets[-1] - len({step for one in expected for step in one})
        assert counts["short_groups"] == sum(len(one) < window for one in groups)


def test_the_summary_accounts_for_every_step(tmp_path, out, cli):
    source = write_events(tmp_path / "a.parquet", [9, 2, 3])
    flags = "--group-by user --order-by time --last 6 --window 3 --stride 2"

    code, said, _ = cli("convert", source, "-o", out, *flags.split())

    assert code == 0
    assert items(out) in (
        [[3, 4, 5], [5, 6, 7], [2000, 2001, 2002]],
        [[2000, 2001, 2002], [3, 4, 5], [5, 6, 7]],
    )
    assert sw.load(out, batch_size=2).element_spec["item"] == tf.TensorSpec([None, 3], tf.int64)
    assert "Read 14 rows: 8 written, 6 left out, 0 rejected." in said
    assert "3 steps before the --last 6" in said
    assert "1 of 3 groups, with 2 steps, shorter than --window 3" in said
    assert "1 step that no window reaches" in said
    assert cli("verify", out)[0] == 0
    manifest = json.loads((out / "manifest.json").read_text())
    manifest["spans"][0]["left_out"] = 5
    (out / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(sw.VerificationError, match="do not add up"):
        sw.load(out)


@pytest.mark.parametrize("record", ["example", "sequence"])
@pytest.mark.parametrize("cut", [{"last": 2}, {"window": 2}], ids=str)
def test_every_kind_of_step_is_proved_and_exported(tmp_path, out, record, cut):
    steps = {
        "price": [0.1, None, 2.5],
        "word": ["a", "bc", None],
        "tags": [[1], None, [2, None]],
        "pair": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int8(), 2)),
        "where": [{"x": 1, "y": ["p"]}, None, {"x": None, "y": []}],
        "kind": ["hat", "cap", "hat"],
    }
    table = pa.table({"user": ["u"] * 3, "age": [30] * 3, **steps})
    features = {"age": {"place": "context"}, "kind": {"type": "label"}}

    result = sw.convert(
        table, out, group_by="user", schema={"record": record, "features": features}, **cut
    )
    sw.export(out, tmp_path / "back.parquet")

    assert result.verified
    assert pq.read_table(tmp_path / "back.parquet").to_pylist() == [
        {"user": "u", "age": 30} | table.select(list(steps)).slice(start, 2).to_pydict()
        for start in ([1] if "last" in cut else [0, 1])
    ]
    stored = next(iter(tf.data.TFRecordDataset(sw.files(out)))).numpy()
    assert ("word" in tf.train.Example.FromString(stored).features.feature) == (record == "example")


def test_shuffled_windows_mix_across_buckets_and_keep_their_key_s_split(tmp_path, out, monkeypatch):
    for module in (spills, reorder):
        monkeypatch.setattr(module, "SPILL_BYTES", 40_000)
    source = write_events(tmp_path / "a.parquet", [500] * 8)

    sw.convert(source, out, window=4, shuffle=True, split="train=0.5,test=0.5", **GROUPED)

    train, test = items(out), items(out, "test")
    starts = [user * 1000 + step for user in range(8) for step in range(497)]
    assert sorted(train + test) == [list(range(start, start + 4)) for start in starts]
    users = [one[0] // 1000 for one in train]
    assert not {*users} & {one[0] // 1000 for one in test}
    assert {*users[:100]} == {*users[-100:]} == {*users} and len({*users}) > 1
    assert abs(np.corrcoef(range(len(train)), [one[0] % 1000 for one in train])[0, 1]) < 0.1


def test_no_window_crosses_a_split_by_time(tmp_path, out):
    source = write_events(tmp_path / "a.parquet", [5])
    sw.convert(source, out, window=2, split="train=..3,test=3..", split_by="time", **GROUPED)
    assert (items(out), items(out, "test")) == ([[0, 1], [1, 2]], [[3, 4]])


def test_windows_of_large_rows_are_made_a_few_at_a_time(out, monkeypatch):
    made, group = [], grouping.group
    monkeypatch.setattr(arrays, "batch_bytes", lambda columns=1: 200_000)
    monkeypatch.setattr(grouping, "group", lambda *all: made.append(group(*all)) or made[-1])
    table = pa.table({"user": [1] * 3000, "text": [""] * 2970 + ["x" * 5000] * 30})

    assert sw.convert(table, out, group_by="user", window=20).records == 2981
    assert max(one.nbytes for one in made) < 400_000 < sum(one.nbytes for one in made) / 5


def test_a_window_of_the_wrong_rows_is_caught(tmp_path, out, monkeypatch):
    steps = windows.Cuts.steps
    monkeypatch.setattr(windows.Cuts, "steps", lambda cuts, order: steps(cuts, np.roll(order, 1)))
    with pytest.raises(sw.VerificationError, match=r"differs from a\.parquet row"):
        sw.convert(
            write_events(tmp_path / "a.parquet", [9]), out, window=3, shuffle=True, **GROUPED
        )


def test_increments_remember_short_groups_and_keep_the_window(tmp_path, out):
    folder = write_events(tmp_path / "in/a.parquet", [3]).parent
    options = {"incremental": True, "verify": False, **GROUPED}
    sw.convert(folder, out, window=3, schema=EXAMPLES, **options)
    write_events(folder / "b.parquet", [2], first_user=1)
    result = sw.convert(folder, out, window=3, schema=EXAMPLES, **options)
    assert (result.records, result.left_out, items(out)) == (0, 2, [[0, 1, 2]])

    write_parquet(folder / "c.parquet", {"user": [1], "time": [2], "item": [1002]})
    sw.convert(folder, out, window=3, schema=EXAMPLES, **options)
    assert items(out) == [[0, 1, 2], [1000, 1001, 1002]]
    with pytest.raises(sw.ShardwrightError, match="window"):
        sw.convert(folder, out, window=2, schema=EXAMPLES, **options)


@pytest.mark.parametrize("name", ["schema.yaml", "schema.pbtxt"])
def test_the_written_schema_makes_the_same_windows_again(tmp_path, out, name):
    source = write_events(tmp_path / "a.parquet", [4])
    span = sw.convert(source, out, window=3, schema=EXAMPLES, verify=False, **GROUPED).span
    schema = shutil.copy(out / span / name, tmp_path)
    assert sw.plan(source, schema=schema).schema == sw.schema(out)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"window": 2}, "--window cuts the steps of a group, so it needs --group-by"),
        ({"last": 2}, "--last cuts the steps of a group, so it needs --group-by"),
        ({"stride": 2, **GROUPED}, "needs --window"),
        ({"last": 2, "window": 3, **GROUPED}, "--last 2 leaves too few steps"),
        ({"window": 2, "schema": {"window": 3}, **GROUPED}, "is not what --window says"),
        ({"schema": {"window": 0}, **GROUPED}, "window is a number of steps"),
        ({"window": 5, **GROUPED}, "no group has the 5 steps of a window"),
        ({"window": 10**20, **GROUPED}, "window"),
    ],
)
def test_cuts_that_cannot_work_are_refused(tmp_path, out, options, complaint):
    with pytest.raises(sw.ShardwrightError, match=complaint):
        sw.convert(write_events(tmp_path / "a.parquet", [4, 1]), out, **options)
