"""WebDataset shards give a record for each sample, with a feature for each suffix."""

import io
import tarfile
import wave

import numpy as np
import pytest
import webdataset
from PIL import Image

import shardwright as sw
from shardwright import storage
from tests.sources.test_archives import refusal, shards, tar_of
from tests.stores import shards_in
from tests.support import column, loaded, rejections


def write_shard(path, samples):
    path.parent.mkdir(exist_ok=True)
    with webdataset.TarWriter(str(path)) as writer:
        for sample in samples:
            writer.write(sample)
    return path


def pixels(seed):
    return np.random.default_rng(seed).integers(0, 255, (6, 5, 3), "u1")


def png(seed=0):
    Image.fromarray(pixels(seed)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def sound(samples):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(np.array(samples, "<i2").tobytes())
    return file.getvalue()


def labelled(numbers):
    return [{"__key__": f"{n:04}", "png": png(n), "cls": n} for n in numbers]


def test_the_public_shard_equals_tarfiles_values(data, out):
    with tarfile.open(data / "webdataset/sample.tgz") as tar:
        members = {one.name: tar.extractfile(one).read() for one in tar}

    sw.convert(data / "webdataset", out)
    records = loaded(out)
    assert [one["__key__"].decode() + ".cls" for one in records] == list(members)[::2]
    for record in records:
        key = record["__key__"].decode()
        image = np.atleast_3d(Image.open(io.BytesIO(members[f"{key}.png"])))
        assert (record["cls"], record["png"]) == (int(members[f"{key}.cls"]), image.tolist())


def test_each_suffix_is_a_feature_of_its_kind(tmp_path, out):
    samples = [
        {
            "__key__": f"a/{n}",
            "cls": 7 * n,
            "left.png": png(n),
            "txt": f"é {n}\n",
            "json": {"id": 2**60 + n, "tags": ["x"] * n},
            "depth.npy": np.full((n + 1, 2), n, np.float16),
            "wav": sound([n, -3, 9]),
            "pkl": b"\x80\4N.",
        }
        for n in range(3)
    ]
    sw.convert(write_shard(tmp_path / "data.tar", samples), out)

    assert loaded(out) == [
        {
            "__key__": f"a/{n}".encode(),
            "cls": 7 * n,
            "left.png": pixels(n).tolist(),
            "txt": f"é {n}\n".encode(),
            "json": {"id": 2**60 + n, "tags": [b"x"] * n},
            "depth.npy": [[n, n]] * (n + 1),
            "wav": [[n], [-3], [9]],
            "pkl": b"\x80\4N.",
        }
        for n in range(3)
    ]


def test_what_is_missing_or_broken_is_accounted_for(tmp_path, out):
    files = {"README": b"", "a.cls": b"cat\n", "a.json": b'{\n "n": 1\n}', "a.txt": b"a"}
    files |= {"b.cls": b"dog", "b.json": b'{"n": 2}', "c.cls": b"cat", "c.json": b"{", "c.txt": b""}
    files |= {"e.cls": b"cat", "e.npy": b"\x93NUMPY"}
    result = sw.convert(tar_of(tmp_path / "a.tar", files), out, max_errors=2, verify=False)

    assert column(out, "cls") == [0, 1]
    assert [one["json"]["n"] for one in loaded(out)] == [1, 2]
    notes = " ".join(result.notes)
    assert "txt is null for 2 samples without a .txt: b, e" in notes
    assert "belong to no sample: README" in notes
    assert [one["feature"] for one in rejections(out)] == ["json", "npy"]
    assert "c.json ends before its JSON does" in rejections(out)[0]["reason"]


def test_a_shard_is_told_from_a_packed_folder_or_the_run_stops(tmp_path):
    pairs = {f"{n}.{suffix}": png() for n in "ab" for suffix in ("png", "bin")}
    images = {"a.png": png(), "b.png": png()}

    assert sw.plan(tar_of(tmp_path / "part-00001.tar", pairs)).format == "webdataset"
    assert sw.plan(tar_of(tmp_path / "photos.tar", images)).format == "images"
    for source in (tar_of(tmp_path / "a.tar", pairs), tar_of(tmp_path / "a-0000.tar", images)):
        assert "may be a WebDataset shard or a packed folder" in refusal(source)
        assert "png" in sw.plan(source, format="webdataset").schema.features
        assert "image" in sw.plan(source, format="images").schema.features


def test_a_sample_must_lie_together_and_be_whole(tmp_path):
    apart = dict.fromkeys(["a.cls", "b.cls", "a.txt", "b.txt"], b"1")
    assert "members of 'a' do not follow each other" in refusal(tar_of(tmp_path / "a.tar", apart))
    twice = [("a.cls", b"1"), ("a.cls", b"2")]
    assert "two members of one suffix" in refusal(tar_of(tmp_path / "a.tar", twice))
    path = write_shard(tmp_path / "b.tar", labelled(range(40)))
    path.write_bytes(path.read_bytes()[:150_000])
    assert "b.tar is cut off" in refusal(path)


def test_shards_name_splits_and_take_increments_and_a_function(tmp_path, out):
    write_shard(tmp_path / "data/train-0000.tar", labelled([3, 1]))
    write_shard(tmp_path / "data/test-0000.tar", labelled([2]))
    sw.convert(tmp_path / "data", out, incremental=True, verify=False)
    write_shard(tmp_path / "data/train-0001.tar.gz", labelled([12]))
    sw.convert(tmp_path / "data", out, incremental=True, verify=False)
    assert (column(out, "cls"), column(out, "cls", "test")) == ([3, 1, 12], [2])

    mapped = tmp_path / "mapped"
    sw.convert(
        tmp_path / "data", mapped, verify=False, map=lambda row: {"sum": int(row["png"].sum())}
    )
    assert column(mapped, "sum", "test") == [pixels(2).sum()]


@pytest.fixture(scope="module")
def shard(tmp_path_factory):
    path = write_shard(tmp_path_factory.mktemp("shard") / "a-0000.tgz", labelled(range(5)))
    return path, shards(path, path.parent / "out")


def test_shards_in_a_bucket(shard, store):
    path, expected = shard
    storage.write_bytes(f"{store}/data/{path.name}", path.read_bytes())
    sw.convert(f"{store}/data", f"{store}/out", verify=False)
    assert shards_in(f"{store}/out") == expected


def test_shards_on_a_cluster(shard, out, dask_cluster):
    flags = [f"--dask_client_address={dask_cluster}"]
    assert shards(shard[0], out, runner="dask", beam_options=flags) == shard[1]
