"""The same job on a cluster of two worker processes."""

import contextlib
import os
import signal
import subprocess
import sys

import distributed
import psutil
import pytest

import shardwright as sw
from tests.stores import write_arrays, write_events, write_images
from tests.support import shard_bytes

pytestmark = pytest.mark.services


@pytest.fixture
def on_dask(dask_cluster):
    return {"runner": "dask", "beam_options": [f"--dask_client_address={dask_cluster}"]}


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (write_events, {"group_by": "user", "order_by": "id", "split": "train=0.7,test=0.3"}),
        (write_events, {"split": "train=0.7,test=0.3", "shuffle": True, "shards": 4}),
        (write_arrays, {"compression": "gzip"}),
        (write_images, {"resize": "16x16", "shards": 3}),
    ],
)
def test_shards_equal_the_direct_runners(on_dask, tmp_path, out, make, options):
    source = make(tmp_path / "source")
    direct = sw.convert(source, tmp_path / "direct", **options)

    result = sw.convert(source, out, **options, **on_dask)

    assert shard_bytes(out) == shard_bytes(tmp_path / "direct")
    assert (result.read, result.splits, result.verified) == (direct.read, direct.splits, True)
    assert sorted(os.listdir(out)) == ["manifest.json", result.span]


def test_errors_read_as_on_the_direct_runner(on_dask, tmp_path, out):
    source = write_events(tmp_path / "source")
    sw.convert(source, out)
    [shard] = out.glob("span-*/*.tfrecord")
    shard.write_bytes(shard.read_bytes()[:-1])
    (source / "1.parquet").write_bytes(b"PAR1")

    def errors(**runner):
        with pytest.raises(sw.SourceError) as converting:
            sw.convert(source, tmp_path / "never", **runner)
        with pytest.raises(sw.VerificationError) as verifying:
            sw.verify(out, **runner)
        return [(str(one.value), one.value.details) for one in (converting, verifying)]

    assert errors(**on_dask) == errors()
    assert not (tmp_path / "never").exists()


class Spy(distributed.WorkerPlugin):
    """Notes which process encodes and verifies, and kills a worker in the middle of each once."""

    name = "spy"

    def __init__(self, folder, kills):
        self.folder, self.kills = folder, kills

    def setup(self, worker):
        from shardwright.dataset.verification import Verifier
        from shardwright.records.parts import PartWriter

        self.patch = pytest.MonkeyPatch()
        self.patch.setattr(PartWriter, "add", self.noting("encode", PartWriter.add))
        self.patch.setattr(Verifier, "check", self.noting("verify", Verifier.check))

    def teardown(self, worker):
        self.patch.undo()

    def noting(self, kind, method):
        def noted(*arguments, **keywords):
            result = method(*arguments, **keywords)
            with open(self.folder / kind, "a") as log:
                print(os.getpid(), file=log)
            if kind in self.kills and len(pids(self.folder / kind)) >= 3:
                with contextlib.suppress(FileExistsError):
                    (self.folder / f"killed in {kind}").touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)
            return result

        return noted


def pids(log):
    return [int(pid) for pid in log.read_text().split()]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A source of a dozen tasks, and its shards from the direct runner."""
    folder = tmp_path_factory.mktemp("large")
    sw.convert(write_events(folder / "source", 12, 1000), folder / "out", shard_size="4MB")
    return folder / "source", shard_bytes(folder / "out")


@pytest.mark.parametrize("kills", [(), ("encode", "verify")], ids=["undisturbed", "killed"])
def test_both_workers_work_and_either_may_die(dask_cluster, on_dask, large, tmp_path, out, kills):
    source, expected = large
    with distributed.Client(dask_cluster, set_as_default=False) as client:
        client.register_plugin(Spy(tmp_path, kills))
        try:
            result = sw.convert(source, out, shard_size="4MB", **on_dask)
        finally:
            client.unregister_worker_plugin("spy")
        client.wait_for_workers(2, timeout=60)
        workers = set(client.run(os.getpid).values())

    assert (result.read, result.records, result.shards) == (12_000, 12_000, 12)
    assert shard_bytes(out) == expected
    assert sorted(os.listdir(out)) == ["manifest.json", result.span]
    assert len(list(tmp_path.glob("killed in *"))) == len(kills)
    if not kills:
        assert set(pids(tmp_path / "encode")) == set(pids(tmp_path / "verify")) == workers


def test_the_cluster_listens_on_loopback_only(dask_cluster):
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [one for process in family for one in process.net_connections()]
    # MinIO, if another test has started it, is on IPv6's loopback too.
    assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} - {"::1"} == {"127.0.0.1"}


def test_a_local_cluster_is_silent_and_needs_no_main_guard(tmp_path, out):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, shardwright as sw\n"
        "print(sw.convert(sys.argv[1], sys.argv[2], runner='dask', workers=1).records)\n"
    )
    command = [sys.executable, script, write_events(tmp_path / "source"), out]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("2000\n", "")
