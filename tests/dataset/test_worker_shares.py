"""Workers' shares are disjoint and complete, whatever each worker does."""

import runpy

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.distribute import input_lib, input_ops

import shardwright as sw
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
