"""Faults before the digest is taken, which only the witnesses can show."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardwright as sw
from shardwright.conversion import reorder
from shardwright.dataset import agreement, proving, witnesses
from shardwright.records import columns, grouping, spills
from shardwright.schemas import casting
from tests.support import shard_bytes, write_parquet

ROWS = 3000
THIRDS = {"train": 0.4, "validation": 0.3, "test": 0.3}
JOBS = {
    "plain": {},
    "split": {"split": THIRDS, "shards": 3, "compression": "gzip"},
    "shuffled": {"split": THIRDS, "shuffle": True, "shard_size": "20KB"},
    "stratified": {"split": THIRDS, "stratify": True},
    "grouped": {"group_by": ["user"], "order_by": ["price"], "shuffle": True, "shards": 2},
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    ids = np.arange(ROWS)
    table = {
        "id": ids,
        "user": ids % 97,
        "price": np.sin(ids),
        "tags": [[i, i + 1, i + 2] for i in range(ROWS)],
        "label": [("cat", "dog")[i % 2] for i in range(ROWS)],
    }
    return write_parquet(tmp_path_factory.mktemp("source") / "items.parquet", table)


@pytest.fixture
def small_spills(monkeypatch):
    """So that rows are scattered, and their buckets divided again."""
    for module in (spills, reorder):
        monkeypatch.setattr(module, "SPILL_BYTES", 32 << 10)
    monkeypatch.setattr(spills, "MAX_FAN_OUT", 2)


def refused(source, out, **options):
    with pytest.raises(sw.VerificationError, match="nothing was published") as raised:
        sw.convert(source, out, **options)
    assert not list(out.glob("manifest.json"))
    assert not shard_bytes(out)
    return str(raised.value)


def reverse_values(monkeypatch):
    values_of = columns.values_of

    def backwards(array, dtype):
        values = values_of(array, dtype)
        return values[::-1].copy() if isinstance(values, np.ndarray) else values

    monkeypatch.setattr(columns, "values_of", backwards)


def test_reversed_values_are_named_by_file_row_and_feature(tmp_path, out, monkeypatch):
    reverse_values(monkeypatch)
    said = refused(write_parquet(tmp_path / "a.parquet", {"x": [[1, 2, 3]]}), out)
    assert "differs from a.parquet row 0: x[0] is 1 in the source, and TensorFlow parses 3" in said


@pytest.mark.parametrize("job", JOBS)
def test_every_witness_is_compared_and_a_fault_in_shredding_is_caught(
    source, tmp_path, monkeypatch, small_spills, job
):
    taken, compared = [], []
    take, compare = witnesses.Sampler.take, agreement.disagreement

    def taking(*given):
        found = take(*given)
        taken.extend(one.row for one in found)
        return found

    def comparing(witness, *others):
        compared.append(witness.row)
        return compare(witness, *others)

    monkeypatch.setattr(witnesses.Sampler, "take", taking)
    monkeypatch.setattr(agreement, "disagreement", comparing)
    sw.convert(source, tmp_path / "sound", **JOBS[job])
    assert {0, ROWS - 1} < set(taken)
    assert sorted(compared) == sorted(taken)
    reverse_values(monkeypatch)
    assert "differs from items.parquet row" in refused(source, tmp_path / "faulty", **JOBS[job])


def test_a_fault_in_casting_is_caught_by_the_second_process(tmp_path, out, monkeypatch):
    cast = casting._cast_numbers

    def through_float16(values, target):
        return cast(values.astype(np.float16), target)

    monkeypatch.setattr(casting, "_cast_numbers", through_float16)
    (tmp_path / "a.csv").write_text("id,price\n1,0.5\n2,0.1\n")
    with proving.in_second_process(1):
        said = refused(tmp_path / "a.csv", out, float32=True)
    assert "differs from a.csv row 1: price is " in said
    assert "TensorFlow parses 0.0999755859375" in said


@pytest.mark.parametrize("scatters", [False, True])
def test_a_column_permuted_against_the_others_is_caught(
    source, out, monkeypatch, request, scatters
):
    take = spills.take_rows

    def askew(rows, order):
        others = take(rows, np.roll(order, 1))
        return take(rows, order).set_column(2, "price", others["price"])

    if scatters:
        request.getfixturevalue("small_spills")
    monkeypatch.setattr(spills, "take_rows", askew)
    said = refused(source, out, shuffle=True)
    assert "differs from items.parquet row" in said
    assert ": price is " in said


@pytest.mark.parametrize("stored", ["png", "raw"])
def test_images_permuted_against_their_rows_are_caught(tmp_path, out, monkeypatch, stored):
    take, files = spills.take_rows, [io.BytesIO() for _ in range(4)]
    for shade, file in enumerate(files):
        Image.new("RGB", (8, 8), (shade, 0, 0)).save(file, "png")
    source = write_parquet(tmp_path / "a.parquet", {"image": [one.getvalue() for one in files]})

    def askew(rows, order):
        return take(rows, order).set_column(0, "image", take(rows, np.roll(order, 1))["image"])

    monkeypatch.setattr(spills, "take_rows", askew)
    schema = {"features": {"image": {"type": "image", "format": stored}}}
    assert ": image" in refused(source, out, shuffle=True, schema=schema)


def test_one_row_doubled_and_one_lost_are_caught(source, out, monkeypatch):
    take = spills.take_rows
    monkeypatch.setattr(
        spills, "take_rows", lambda rows, order: take(rows, np.r_[order[:9], order[8], order[10:]])
    )
    assert "rows were doubled or lost" in refused(source, out, shuffle=True)


def test_steps_in_another_order_than_was_sorted_are_caught(source, out, monkeypatch):
    lists = grouping.arrays.variable_lists

    def group(*given, group=grouping.group):
        with monkeypatch.context() as patch:
            patch.setattr(grouping.arrays, "variable_lists", lambda at, rows: lists(at, rows[::-1]))
            return group(*given)

    monkeypatch.setattr(grouping, "group", group)
    assert "differs from items.parquet row" in refused(source, out, group_by=["user"])


def test_reused_work_keeps_its_witnesses_and_no_left_out_column(tmp_path, out, monkeypatch):
    table = pa.table({"x": [[1, 2, 3], [-1]], "who": ["secret-1", "secret-2"]})
    pq.write_table(table, source := tmp_path / "a.parquet")
    options = {"schema": {"features": {"x": {"min": 0}}}, "columns": ["x"]}
    with monkeypatch.context() as patch, pytest.raises(sw.BadRecordsError):
        reverse_values(patch)
        sw.convert(source, out, **options)
    [parked] = out.rglob("*.witnesses")
    assert json.loads(parked.read_text())
    assert not any(b"secret" in one.read_bytes() for one in out.rglob("*") if one.is_file())
    assert "differs from a.parquet row 0" in refused(source, out, max_errors=1, **options)
