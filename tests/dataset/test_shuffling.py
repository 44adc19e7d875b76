"""A shuffle mixes sorted records, and goes on from a checkpoint as if it had never stopped."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import shardwright as sw
from shardwright.dataset import runs

RECORDS = 200_000


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("shuffling") / "out"
    ids = np.arange(RECORDS)
    sw.convert({"id": ids, "label": ids * 4 // RECORDS}, out, shards=1, verify=False)
    return out


def test_a_small_buffer_mixes_one_sorted_shard_for_each_worker(out):
    context = tf.distribute.InputContext(2, 1, 2)
    dataset = sw.load(out, "train", 500, "label", True, shuffle_buffer=2000, input_context=context)

    shares = np.array([np.bincount(batch, minlength=4) for batch in dataset.take(150)]) / 500

    assert shares.min() > 0.1 and shares.max() < 0.4


def test_convert_says_when_only_its_own_shuffle_can_mix(tmp_path, monkeypatch):
    def is_noted(labels, **options):
        columns = {"x": np.arange(len(labels)), "target": labels}
        result = sw.convert(columns, tmp_path / "out", overwrite=True, verify=False, **options)
        return any("sorted by target" in note and "--shuffle" in note for note in result.notes)

    in_order = np.arange(40_000) // 10_000
    assert not is_noted(in_order, compression="gzip"), "the buffer holds them all"
    monkeypatch.setattr(runs, "_SHUFFLE_MEMORY", "100KB")
    assert is_noted(in_order, compression="gzip")
    assert not is_noted(in_order), "a plain shard is read in many places at once"
    assert is_noted(np.arange(40_000) // 200), "which are too few for 200 classes"
    assert not is_noted(in_order, compression="gzip", shuffle=True)


@pytest.mark.parametrize("width", [1, 2000], ids=["small records", "large records"])
def test_a_restored_iterator_goes_on_exactly_into_later_epochs(tmp_path, width):
    columns = {"id": np.arange(90), "filler": np.zeros((90, width), np.uint8)}
    sw.convert(columns, out := tmp_path / "out", shards=3, verify=False)

    def restored(path=None):
        # The prefetch runs past the end of an epoch before its last batch is handed out.
        dataset = sw.load(out, "train", 30, "id", True, shuffle_buffer=20).prefetch(2).repeat(3)
        checkpoint = tf.train.Checkpoint(batches=iter(dataset))
        if path:
            checkpoint.read(path)
        return checkpoint

    running, batches, saved = restored(), [], {}
    for step, batch in enumerate(running.batches, 1):
        batches.append(batch.numpy().tolist())
        if step in (1, 3):
            saved[step] = running.write(str(tmp_path / f"step{step}"))

    epochs = [tuple(itertools.chain(*batches[at : at + 3])) for at in (0, 3, 6)]
    assert len(set(epochs)) == 3 and all(sorted(one) == list(range(90)) for one in epochs)
    for step, path in saved.items():
        assert [batch.numpy().tolist() for batch in restored(path).batches] == batches[step:]
