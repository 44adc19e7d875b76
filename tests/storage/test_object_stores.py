"""Every command from and to gs:// and s3://."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import shardwright as sw
from shardwright import storage
from shardwright.conversion import publish as publishing
from tests.stores import files_in, shards_in, upload, write_arrays, write_images
from tests.support import column, shard_bytes, write_parquet


@pytest.fixture
def source(tmp_path):
    for day in range(2):
        ids = np.arange(50) + 50 * day
        write_parquet(tmp_path / f"source/day={day}/a part.parquet", {"id": ids, "user": ids % 7})
    return tmp_path / "source"


def test_a_store_gives_the_bytes_that_a_disk_gives(store, source, out, cli):
    storage.write_bytes(f"{store}/schema.yaml", b"features:\n  id: {dtype: int16}\n")
    remote, target = upload(source, f"{store}/source"), f"{store}/out"
    options = ["--schema", f"{store}/schema.yaml", "--shuffle", "--shards", 2, "--index"]

    assert cli("convert", source, "-o", out, *options)[0] == 0
    code, printed, _ = cli("convert", f"{remote}/*/*.parquet", "-o", target, *options, "--json")

    assert (code, json.loads(printed)["written"]) == (0, 100)
    assert shards_in(target) == shard_bytes(out)
    assert sorted(column(target, "id")) == list(range(100))
    assert sw.load(target).element_spec["id"].dtype == "int16"
    assert sw.verify(target).records == 100
    assert sw.plan(remote).rows == 100
    assert cli("inspect", sw.files(target)[0])[0] == 0
    assert cli("export", target, "-o", f"{store}/back.parquet")[0] == 0
    with storage.open_input(f"{store}/back.parquet") as exported:
        assert sorted(pq.read_table(exported)["id"].to_pylist()) == list(range(100))
    local_names = {name.rpartition("/")[2] for name in files_in(out)}
    assert {name.rpartition("/")[2] for name in files_in(target)} == local_names

    first = sw.files(target)[0]
    storage.write_bytes(first, storage.read_bytes(first)[:-1] + b"?")
    with pytest.raises(sw.VerificationError, match="train-00000-of-00002"):
        sw.verify(target)


@pytest.mark.parametrize("make", [write_arrays, write_images])
def test_arrays_and_images_are_read_from_a_store(store, tmp_path, out, make):
    source = make(tmp_path / "source")
    sw.convert(source, out)
    sw.convert(upload(source, f"{store}/source"), tmp_path / "other")
    assert shard_bytes(tmp_path / "other") == shard_bytes(out) != []


def test_increments_and_overwrites_leave_exactly_the_data_set(any_store, source, tmp_path):
    remote, target = upload(source, f"{any_store}/source"), f"{any_store}/out"
    sw.convert(remote, target, incremental=True)
    assert sw.convert(remote, target, incremental=True).span is None

    write_parquet(tmp_path / "new/day=2/a.parquet", {"id": [100], "user": [0]})
    assert sw.convert(upload(tmp_path / "new", remote), target, incremental=True).read == 1
    assert column(target, "id") == list(range(101))

    result = sw.convert(remote, target, overwrite=True, limit=3)
    assert storage.children(target) == ["manifest.json", result.span]


def test_of_two_overlapping_runs_one_wins_and_the_other_says_so(store, source, monkeypatch):
    target, publish, winners = f"{store}/out", publishing.publish, []

    def after_a_rival(*arguments):
        monkeypatch.setattr(publishing, "publish", publish)
        winners.append(sw.convert(source, target, limit=3))
        return publish(*arguments)

    monkeypatch.setattr(publishing, "publish", after_a_rival)
    with pytest.raises(sw.OutputError, match="another run published"):
        sw.convert(source, target)

    assert column(target, "id") == [0, 1, 2]
    assert [name for name in storage.children(target) if "span" in name] == [winners[0].span]
    assert sw.convert(source, target, overwrite=True).reused_tasks == 1


def test_what_is_missing_gets_a_message(store, source):
    with pytest.raises(sw.SourceError, match=f"{store}/nothing does not exist"):
        sw.convert(f"{store}/nothing", f"{store}/out")
    assert files_in(store) == []
    with pytest.raises(sw.OutputError, match="cannot write to"):
        sw.convert(source, f"{store[:5]}no-such-bucket/out")


def test_a_listing_finds_folders_that_have_no_placeholder(store):
    paths = [f"{store}/{name}" for name in ("a/b/c", "a/d", "e")]
    for path in paths:
        storage.write_bytes(path, b"x")
    assert storage.children(store) == ["a", "e"]
    assert list(storage.walk(store)) == [storage.stat(path) for path in paths]


def test_a_failed_upload_leaves_the_finished_file(store):
    storage.write_bytes(f"{store}/shard", b"whole")
    with pytest.raises(ZeroDivisionError), storage.create(f"{store}/shard") as sink:
        sink.write(b"ha")
        raise ZeroDivisionError
    assert files_in(store) == ["shard"]
    assert storage.read_bytes(f"{store}/shard") == b"whole"
