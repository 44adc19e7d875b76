import os

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import shardwright as sw
from tests.support import column, loaded, write_parquet


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("load")
    columns = {
        "id": np.arange(103),
        "tokens": [[7] * (i % 3) for i in range(103)],
        "at": [{"x": 0.5}] * 103,
    }
    sw.convert(write_parquet(folder / "a.parquet", columns), folder / "out", shards=3)
    return folder / "out"


def test_shapes_and_cardinality_are_known(out):
    single, batched = sw.load(out), sw.load(out, batch_size=10)
    whole = sw.load(out, batch_size=10, drop_remainder=True)

    assert [len(single), len(batched), len(whole)] == [103, 11, 10]
    assert single.element_spec["tokens"] == tf.TensorSpec([None], tf.int64)
    assert batched.element_spec["tokens"] == tf.RaggedTensorSpec([None, None], tf.int64, 1)
    assert whole.element_spec["at"]["x"] == tf.TensorSpec([10], tf.float64)
    assert next(iter(single.padded_batch(3)))["tokens"].numpy().tolist() == [[0, 0], [7, 0], [7, 7]]


def test_a_structure_picks_and_nests_features(out):
    assert loaded(out, structure=({"in": "tokens"}, "at/x"))[1] == ({"in": [7]}, 0.5)
    assert loaded(out, structure=("tokens",))[1] == ([7],)


def test_shuffling_is_seeded_and_differs_between_epochs(out):
    dataset = sw.load(out, batch_size=103, structure="id", shuffle=True)

    first, second = (next(iter(dataset)).numpy().tolist() for _ in range(2))

    assert sorted(first) == sorted(second) == list(range(103))
    assert first != second
    assert column(out, "id", shuffle=True) == first != column(out, "id", shuffle=True, seed=1)


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_worker_gets_its_own_share_even_with_fewer_shards(out, shuffle):
    contexts = [tf.distribute.InputContext(5, worker, 5) for worker in range(5)]

    shares = [column(out, "id", shuffle=shuffle, input_context=context) for context in contexts]

    assert [len(share) for share in shares] == [21, 21, 21, 20, 20]
    assert sorted(i for share in shares for i in share) == list(range(103))


@pytest.mark.parametrize("shuffle", [False, True])
def test_automatic_sharding_gives_every_record_to_one_worker(out, shuffle):
    from tensorflow.python.distribute.input_ops import auto_shard_dataset

    def share(worker):
        dataset = sw.load(out, batch_size=4, structure="id", shuffle=shuffle)
        return [int(i) for batch in auto_shard_dataset(dataset, 5, worker) for i in batch]

    assert sorted(i for worker in range(5) for i in share(worker)) == list(range(103))


def test_mistakes_name_what_there_is(out):
    with pytest.raises(sw.UsageError, match=r"no split 'trian'. Did you mean 'train'"):
        sw.load(out, "trian")
    with pytest.raises(sw.UsageError, match="Did you mean 'tokens'"):
        sw.load(out, structure="token")


def test_pad_makes_batches_dense_in_any_structure(tmp_path):
    out = tmp_path / "lists"
    ids, words = [[1, 2], [], [3]], [["a"], ["b", "c"], []]
    sw.convert(pa.table({"ids": pa.array(ids, pa.list_(pa.uint8())), "words": words}), out)

    [both] = loaded(out, batch_size=3, structure=("ids", "words"), pad=9)

    assert both == ([[1, 2], [9, 9], [3, 9]], [[b"a", b""], [b"b", b"c"], [b"", b""]])
    assert loaded(out, batch_size=2, structure=("ids",), pad=0) == [([[1, 2], [0, 0]],), ([[3]],)]
    with pytest.raises(sw.UsageError, match="-1 does not fit uint8"):
        sw.load(out, batch_size=3, pad=-1)


@pytest.mark.parametrize("width", [1, 2000], ids=["small records", "large records"])
def test_a_shard_that_lost_its_last_record_is_an_error(tmp_path, width):
    sw.convert(np.ones((10, width), np.float32), out := tmp_path / "out", verify=False)
    [shard] = sw.files(out)
    os.truncate(shard, os.path.getsize(shard) * 9 // 10)

    with pytest.raises(tf.errors.OpError, match=r"does not hold the records|contained only 9"):
        list(sw.load(out, batch_size=4))
