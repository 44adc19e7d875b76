"""Workers' shares are disjoint and complete, whatever each worker does."""

import json
import runpy

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.distribute import input_lib, input_ops

import shardwright as sw
from shardwright.dataset.reading import Records, in_batches, open_range
from shardwright.dataset.runs import Stored
from tests.support import span_file

WORKERS, RECORDS = 4, 203


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("shares") / "out"
    sw.convert(np.arange(RECORDS), out, shards=3, verify=False)
    return out


def check(dataset_of):
    """Each worker has a seed of its own, and has peeked another number of times."""
    shares = []
    for worker in range(WORKERS):
        dataset = dataset_of(worker)
        for _ in range(worker % 2):
            next(iter(dataset))
        first, second = (np.hstack(list(dataset)).tolist() for _ in range(2))

        assert sorted(first) == sorted(second)
        assert first != second
        shares.append(first)
    assert [len(share) for share in shares] == [51, 51, 51, 50]
    assert sorted(np.hstack(shares)) == list(range(RECORDS))


def test_shares_from_an_input_context(out):
    def dataset_of(worker):
        context = tf.distribute.InputContext(WORKERS, worker, WORKERS)
        return sw.load(out, batch_size=8, shuffle=True, seed=worker, input_context=context)

    check(dataset_of)


def test_shares_that_a_strategy_cuts(out):
    strategy = tf.distribute.OneDeviceStrategy("/cpu:0")

    def dataset_of(worker):
        return input_lib.DistributedDataset(
            input_lib.InputWorkers([("/device:CPU:0", ["/device:CPU:0"])]),
            strategy,
            sw.load(out, batch_size=8, shuffle=True, seed=worker, pad=0).prefetch(1),
            num_replicas_in_sync=WORKERS,
            input_context=tf.distribute.InputContext(WORKERS, worker, WORKERS),
        )

    check(dataset_of)


def test_shares_of_single_records_from_the_generated_reader(out):
    load = runpy.run_path(span_file(out, "reader.py"))["load"]

    check(lambda n: input_ops.auto_shard_dataset(load(shuffle=True, seed=n).batch(8), WORKERS, n))


@pytest.mark.parametrize("workers", [2, 3], ids=["by record", "by file"])
def test_shares_of_files_whose_lengths_are_unknown(out, workers):
    records = Records(Stored(sw.files(out), None, None, 50), False, open_range)
    shares = tf.data.Dataset.from_tensor_slices([records.share(workers, n) for n in range(workers)])

    [found] = in_batches(records.in_order(shares), 2 * RECORDS)

    assert sorted(found.numpy()) == sorted(
        tf.data.TFRecordDataset(sw.files(out)).as_numpy_iterator()
    )


def test_offsets_that_were_changed_are_not_followed(tmp_path):
    sw.convert(np.arange(1000), out := tmp_path / "out", shards=1, verify=False)
    noted = json.loads(span_file(out, "offsets.json").read_text())
    for pair in next(iter(noted["shards"].values()))[1:-1]:
        pair[0] += 1
    span_file(out, "offsets.json").write_text(json.dumps(noted))

    [share] = sw.load(out, batch_size=500, input_context=tf.distribute.InputContext(2, 1, 2))

    assert share.numpy().tolist() == list(range(500, 1000))


def test_a_share_may_begin_within_a_gzip_shard(tmp_path):
    sw.convert(np.arange(1000), out := tmp_path / "out", compression="gzip", verify=False)
    load = runpy.run_path(span_file(out, "reader.py"))["load"]

    [share] = load(batch_size=500, input_context=tf.distribute.InputContext(2, 1, 2))

    assert share.numpy().tolist() == list(range(500, 1000))


@pytest.mark.parametrize(("size", "drops"), [(32, False), (100, False), (2, False), (32, True)])
def test_in_a_cluster_the_length_counts_a_strategys_steps(out, monkeypatch, size, drops):
    cluster = {"worker": [f"127.0.0.1:{port}" for port in range(1, WORKERS + 1)]}
    task = {"type": "worker", "index": 0}
    with monkeypatch.context() as patch:
        patch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": task}))
        dataset = sw.load(out, batch_size=size, drop_remainder=drops)

    steps = [
        step.numpy()
        for step in input_lib.DistributedDataset(
            input_lib.InputWorkers([("/device:CPU:0", ["/device:CPU:0"])]),
            tf.distribute.OneDeviceStrategy("/cpu:0"),
            dataset,
            num_replicas_in_sync=WORKERS,
            input_context=tf.distribute.InputContext(WORKERS, 0, WORKERS),
        )
    ]

    assert len(dataset) <= len(steps)
    assert np.hstack(steps[: len(dataset)]).tolist() == list(range(32 if drops else 51))
    assert drops or np.hstack(list(dataset)).tolist() == list(range(RECORDS))
