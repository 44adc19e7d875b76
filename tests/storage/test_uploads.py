"""What a run sends to a bucket, what it holds on the local disk, and what a kill leaves."""

import os
import signal
import subprocess
import sys
import tempfile

import pytest

import shardwright as sw
from shardwright import storage
from shardwright.conversion import attempts, infer_schema, publish
from shardwright.dataset import verification
from shardwright.storage import objects, overlay
from tests.gcs_server import BUCKET
from tests.stores import files_in, s3_client, shards_in, write_events
from tests.support import shard_bytes

SPLIT = {"split": "train=0.8,test=0.2", "shard_size": "100KB"}
only_gs = pytest.mark.parametrize("counted", ["gs"], indirect=True)

KILLED_WHILE_UPLOADING = """
import os, signal, sys
import shardwright as sw
from shardwright.storage import objects, s3
objects._PART = 5 << 20
s3._Upload._complete = lambda upload: os.kill(os.getpid(), signal.SIGKILL)
sw.convert(*sys.argv[1:], verify=False)
"""


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def source(tmp_path):
    return write_events(tmp_path / "source", width=100)


def sent(counted):
    return sum(one.nbytes for one in counted.requests)


@pytest.mark.parametrize("options", [SPLIT, {"shuffle": True, "shards": 3}])
def test_each_shard_is_uploaded_once(counted, source, out, temporary, options):
    sw.convert(source, out, verify=False, **options)
    result = sw.convert(source, target := f"{counted.folder}/out", **options)

    assert not [one for one in counted.requests if one.is_copy]
    published = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    assert published * 0.99 < sent(counted) < published * 1.02
    # For a shard: writing it, and reading it back. The rest does not grow with the job.
    assert len(counted.requests) <= 4 * result.shards + 45
    assert shards_in(target) == shard_bytes(out)
    assert storage.children(target) == ["manifest.json", result.span]
    assert not list(temporary.glob("shardwright*"))


@only_gs
def test_shards_of_the_users_function_are_uploaded_once(counted, source):
    options = {"map_batches": lambda rows: rows, "workers": 1, "verify": False}
    result = sw.convert(source, target := f"{counted.folder}/out", **options)

    assert not [one for one in counted.requests if one.is_copy]
    assert (result.records, storage.children(target)) == (2000, ["manifest.json", result.span])


def test_a_failed_run_leaves_its_work_in_the_bucket(any_store, source, temporary):
    options = {"schema": {"features": {"user": {"dtype": "bool"}}}, "verify": False}
    with pytest.raises(sw.BadRecordsError):
        sw.convert(source, any_store, **options)

    assert not list(temporary.glob("shardwright*"))
    assert "rejected.jsonl" in map(storage.basename, files_in(any_store))
    assert sw.convert(source, any_store, max_errors=2000, **options).reused_tasks == 1


@only_gs
@pytest.mark.parametrize("room", [0, 400_000])
def test_what_finds_no_room_waits_in_the_bucket(counted, source, out, temporary, monkeypatch, room):
    monkeypatch.setattr(objects, "_PART", 256 << 10)
    held, finish = [], publish.publish

    def measured(*arguments):
        held.append(
            sum(one.stat().st_size for one in temporary.glob("*/files/*/*") if one.is_file())
        )
        return finish(*arguments)

    sw.convert(source, out, verify=False)
    monkeypatch.setattr(publish, "publish", measured)
    result = sw.convert(source, target := f"{counted.folder}/out", local_disk=room, verify=False)

    assert held[0] <= room
    assert [one.is_copy for one in counted.requests].count(True) == result.shards == 1
    assert shards_in(target) == shard_bytes(out)
    assert storage.children(target) == ["manifest.json", result.span]


def test_a_run_that_was_taken_for_dead_publishes_nothing(gcs, source, monkeypatch):
    publishing = attempts.publishing

    def after_a_long_sleep(*arguments):
        gcs.objects.clear()
        monkeypatch.setattr(overlay, "_HEARTBEAT_SECONDS", 0)
        return publishing(*arguments)

    monkeypatch.setattr(attempts, "publishing", after_a_long_sleep)
    with pytest.raises(sw.OutputError, match="the run was stopped"):
        sw.convert(source, f"{gcs.folder}/out", verify=False)
    assert files_in(gcs.folder) == []


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_the_next_run_takes_over_from_a_killed_one(store, s3_endpoint, tmp_path, temporary):
    source, target = write_events(tmp_path / "source", width=800), f"{store}/out"
    client, key = s3_client(s3_endpoint), objects.locate(target)[1]
    others = f"{key}/span-00001-0123456789ab/of-a-live-run"
    client.create_multipart_upload(Bucket=BUCKET, Key=others)

    def unfinished():
        uploads = client.list_multipart_uploads(Bucket=BUCKET).get("Uploads", ())
        return [one["Key"] for one in uploads if one["Key"].startswith(key)]

    command = [sys.executable, "-c", KILLED_WHILE_UPLOADING, source, target]
    killed = subprocess.run(command, env=os.environ | {"TMPDIR": str(temporary)}, check=False)
    assert (killed.returncode, len(unfinished())) == (-signal.SIGKILL, 2)

    result = sw.convert(source, target, verify=False)

    assert result.reused_tasks > 0
    assert unfinished() == [others]
    assert storage.children(target) == ["manifest.json", result.span]
    assert not list(temporary.glob("shardwright*"))


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_large_shard_is_verified_without_a_copy(any_store, source, monkeypatch, compression):
    monkeypatch.setattr(verification, "_MOST_COPIED_BYTES", 1000)
    monkeypatch.delattr(storage, "local_copy")
    assert sw.convert(source, any_store, compression=compression).verified

    [shard] = sw.files(any_store)
    data = bytearray(storage.read_bytes(shard))
    data[len(data) // 2] ^= 1
    storage.write_bytes(shard, bytes(data))
    with pytest.raises(sw.VerificationError, match="is damaged at byte"):
        sw.verify(any_store)


def test_a_shard_that_no_object_could_hold_is_refused_before_any_work(gcs, source, monkeypatch):
    monkeypatch.setattr(infer_schema, "MOST_OBJECT_BYTES", 500_000)
    with pytest.raises(sw.UsageError, match="Ask for more --shards"):
        sw.convert(source, gcs.folder, shards=1)
    assert files_in(gcs.folder) == []
    assert sw.convert(source, gcs.folder, shards=2, verify=False).shards == 2


def test_the_largest_object_fits_the_parts_that_s3_allows():
    sizes = [objects.part_bytes(number) for number in range(10_000)]
    assert max(sizes) <= 5 << 30
    assert sum(sizes) >= 5 << 40
