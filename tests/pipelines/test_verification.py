import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import shardwright as sw
from shardwright.dataset import proving
from shardwright.records import kernels
from shardwright.records.shards import Joiner
from tests.support import column, manifest_of, shard_bytes, write_parquet

SHARD = "train-00001-of-00002.tfrecord"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    columns = {
        "id": np.arange(100),
        "price": np.linspace(1, 2, 100),
        "name": [f"item {i:03d}" for i in range(100)],
        "tags": [[i % 7, 1] for i in range(100)],
    }
    return write_parquet(tmp_path_factory.mktemp("source") / "items.parquet", columns)


@pytest.fixture(scope="module")
def published(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    copy = shutil.copy(source, tmp_path_factory.mktemp("gone"))
    sw.convert(copy, folder, shards=2)
    Path(copy).unlink()
    return folder


def rewrite(change):
    """Damage that keeps every frame and checksum valid."""

    def damage(path):
        stored = tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
        records = [tf.train.Example.FromString(record) for record in stored]
        change(records)
        path.unlink()
        with tf.io.TFRecordWriter(str(path)) as writer:
            for record in records:
                writer.write(record.SerializeToString())

    return damage


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 4
    path.write_bytes(data)


def change_a_value(records):
    records[3].features.feature["tags"].int64_list.value[1] = 2


def swap_a_value(records):
    first, second = (records[i].features.feature["name"].bytes_list.value for i in (3, 40))
    first[0], second[0] = second[0], first[0]


def lengthen_a_scalar(records):
    records[0].features.feature["id"].int64_list.value.append(1)


def replace_with_its_neighbour(records):
    records[8] = records[7]


DAMAGE = {
    "a flipped bit": (flip_a_bit, "corrupted record"),
    "a cut shard": (lambda path: path.write_bytes(path.read_bytes()[:-30]), "truncated record"),
    "a missing shard": (Path.unlink, "is missing"),
    "a missing record": (rewrite(list.pop), "holds 49 records, not the 50"),
    "a doubled record": (rewrite(lambda all: all.append(all[0])), "holds 51 records, not the 50"),
    "one doubled, one missing": (rewrite(replace_with_its_neighbour), "for: id, price, name, tags"),
    "a changed value": (rewrite(change_a_value), "in their order, for: tags\n"),
    "a swapped value": (rewrite(swap_a_value), "in their order, for: name\n"),
    "a wrong shape": (rewrite(lengthen_a_scalar), "Key: id"),
}


def test_verify_passes_without_the_source(published):
    proof = sw.verify(published)

    assert (proof.records, proof.shards) == (100, 2)


@pytest.mark.parametrize("kind", DAMAGE)
def test_verify_names_the_shard_and_what_is_wrong(published, out, kind):
    damage, words = DAMAGE[kind]
    shutil.copytree(published, out)
    damage(Path(sw.files(out)[1]))

    with pytest.raises(sw.VerificationError) as caught:
        sw.verify(out)

    assert str(caught.value).startswith("1 of 2 shards failed verification")
    assert SHARD in str(caught.value)
    assert words in str(caught.value)


def test_damage_during_a_run_publishes_nothing_and_is_not_reused(source, out, monkeypatch):
    join = Joiner.join

    def join_badly(self, cuts, path):
        shard = join(self, cuts, path)
        if path.endswith(SHARD):
            rewrite(swap_a_value)(Path(path))
        return shard

    with monkeypatch.context() as patch:
        patch.setattr(Joiner, "join", join_badly)
        with pytest.raises(sw.VerificationError, match=f"{SHARD} does not hold .* for: name"):
            sw.convert(source, out, shards=2)

    assert not out.exists()
    assert sw.convert(source, out, shards=2).reused_tasks == 0


def break_the_encoder(monkeypatch):
    write = kernels.write

    def write_wrong_numbers(column, cursors, out):
        key, kind, data, numbers, *rest = column
        numbers = numbers ^ 1 if key.tobytes().endswith(b"id") else numbers
        write((key, kind, data, numbers, *rest), cursors, out)

    monkeypatch.setattr(kernels, "write", write_wrong_numbers)


def test_a_broken_encoder_is_caught_and_the_old_data_set_survives(
    source, published, out, monkeypatch
):
    shutil.copytree(published, out)
    before = manifest_of(out), shard_bytes(out)
    break_the_encoder(monkeypatch)

    with pytest.raises(sw.VerificationError, match=r"00001.tfrecord does not hold .* for: id\n"):
        sw.convert(source, out, overwrite=True)

    assert (manifest_of(out), shard_bytes(out)) == before
    assert column(out, "id") == list(range(100))


def test_an_unverified_run_says_so_and_can_be_proved_wrong_later(source, out, monkeypatch):
    break_the_encoder(monkeypatch)

    result = sw.convert(source, out, verify=False)

    assert not result.verified
    assert not manifest_of(out)["spans"][0]["verified"]
    with pytest.raises(sw.VerificationError, match="for: id"):
        sw.verify(out)


def test_a_second_process_gives_the_same_verdicts_and_its_death_is_no_proof(published, out):
    shutil.copytree(published, out)

    with proving.in_second_process(threads=2):
        assert sw.verify(out, workers=2).records == 100
        rewrite(change_a_value)(next(out.glob(f"span-*/{SHARD}")))
        with pytest.raises(sw.VerificationError, match=f"{SHARD} does not hold .* for: tags"):
            sw.verify(out, workers=2)
        proving._second.child.process.kill()
        with pytest.raises(sw.ShardwrightError, match="TensorFlow's process ended with code -9"):
            sw.verify(published, workers=2)


@pytest.mark.parametrize("length", [1, 2000])
def test_strings_with_several_axes_are_proved_in_their_order(out, length):
    words = np.array([letter * length for letter in "abcdefghijkl"]).reshape(2, 3, 2)

    sw.convert({"words": words}, out)

    assert [one["words"].tolist() for one in sw.load(out).as_numpy_iterator()] == words.astype(
        "S"
    ).tolist()
