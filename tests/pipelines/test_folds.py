"""--folds: plain, stratified, by key, and both."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

import shardwright as sw
from tests.support import shard_bytes, write_parquet

FOLDS = [f"fold{fold}" for fold in range(5)]


def stored(out, split, name):
    records = map(
        tf.train.Example.FromString,
        tf.data.TFRecordDataset(sw.files(out, split)).as_numpy_iterator(),
    )
    return [one.features.feature[name].int64_list.value[0] for one in records]


@pytest.fixture
def visits(tmp_path):
    """120 patients with 1 to 30 visits each, of whom 10 have the rare class."""
    patients = np.repeat(np.arange(120), np.random.default_rng(0).integers(1, 31, 120))
    target = np.where(patients < 10, 2, patients % 2)
    columns = {"row": np.arange(len(patients)), "patient": patients, "target": target}
    return write_parquet(tmp_path / "visits.parquet", columns), columns


@pytest.mark.parametrize("split_by", [None, "patient"])
@pytest.mark.parametrize("stratify", [False, True])
def test_each_row_is_in_one_fold(visits, out, stratify, split_by):
    source, columns = visits

    result = sw.convert(source, out, folds=5, stratify=stratify, split_by=split_by)

    rows = [stored(out, fold, "row") for fold in FOLDS]
    assert list(result.splits) == FOLDS
    assert sorted(np.concatenate(rows)) == list(columns["row"])
    assert (sum(len({*columns["patient"][own]}) for own in rows) == 120) == bool(split_by)
    if stratify:
        spread = np.ptp([np.bincount(columns["target"][own], minlength=3) for own in rows], axis=0)
        assert (spread <= (8 if split_by else 1)).all()


def test_keys_are_dealt_alike_over_many_tasks_and_anew_for_another_seed(tmp_path):
    for part in range(4):
        keys = np.arange(3000) % 701
        write_parquet(tmp_path / "in" / f"part-{part}.parquet", {"key": keys, "label": keys % 7})
    options = {"folds": 5, "stratify": True, "split_by": "key", "shuffle": True, "verify": False}

    for name, more in {"a": {"workers": 1}, "b": {"workers": 2}, "c": {"seed": 1}}.items():
        sw.convert(tmp_path / "in", tmp_path / name, shard_size="64KB", **options, **more)

    keys = [stored(tmp_path / "a", fold, "key") for fold in FOLDS]
    assert sum(map(len, map(set, keys))) == 701
    assert all(abs(n - 12000 / 35) < 20 for own in keys for n in Counter(np.mod(own, 7)).values())
    assert shard_bytes(tmp_path / "a") == shard_bytes(tmp_path / "b")
    assert set(stored(tmp_path / "c", "fold0", "key")) != set(keys[0])


@pytest.mark.parametrize("options", [{}, {"stratify": True}, {"stratify": True, "split_by": "id"}])
def test_a_test_set_stays_beside_the_folds(tmp_path, out, options):
    ids = np.arange(100)
    write_parquet(tmp_path / "in/train.parquet", {"id": ids, "label": ids % 2})
    write_parquet(tmp_path / "in/test.parquet", {"id": ids[:9] + 100})

    result = sw.convert(tmp_path / "in", out, folds=5, **options)

    assert stored(out, "test", "id") == list(range(100, 109))
    assert not options or [result.splits[fold].records for fold in FOLDS] == [20] * 5
    if not options:
        write_parquet(tmp_path / "in/test-2.parquet", {"id": ids[:9] + 200})
        with pytest.raises(sw.UsageError, match="folds that lie beside the split 'test'"):
            sw.convert(tmp_path / "in", out, folds=5, incremental=True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"folds": 1}, "folds"),
        ({"folds": 2, "split": "a=.5,b=.5"}, "--folds cannot go with --split"),
        ({"folds": 5, "split_by": "target", "stratify": True}, "fewer --folds"),
    ],
)
def test_folds_that_cannot_be_are_refused(visits, out, options, words):
    with pytest.raises(sw.ShardwrightError, match=words):
        sw.convert(visits[0], out, **options)
