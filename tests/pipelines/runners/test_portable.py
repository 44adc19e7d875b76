"""The graph on Beam's portable runner, with the SDK harness of Dataflow's container."""

import contextlib
import ipaddress
import os
import shlex
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import psutil
import pytest

import shardwright as sw
from tests import job_server
from tests.stores import write_events, write_images
from tests.support import shard_bytes

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    command = [sys.executable, "-P", job_server.__file__, tmp_path_factory.mktemp("artifacts")]
    with subprocess.Popen(
        command,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            yield SimpleNamespace(pid=process.pid, port=int(process.stdout.readline()))
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def portable(server, workers=1):
    harness = f"{shlex.quote(sys.executable)} -m apache_beam.runners.worker.sdk_worker_main"
    flags = [
        f"--job_endpoint=127.0.0.1:{server.port}",
        "--environment_type=beam:env:harness_subprocess_python:v1",
        f"--environment_config={harness}",
        f"--direct_num_workers={workers}",
        "--sdk_location=container",
        "--experiments=disable_logging_submission_environment",
        "--shared_filesystem",
    ]
    return {"runner": "portable", "beam_options": flags}


@contextlib.contextmanager
def watching(server):
    """The addresses that the server's processes listen on, and those that load TensorFlow."""
    seen, done = SimpleNamespace(listening=set(), provers=set()), threading.Event()

    def watch():
        root = psutil.Process(server.pid)
        while not done.wait(0.5):
            for process in (root, *root.children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    sockets = process.net_connections()
                    seen.listening |= {one.laddr for one in sockets if one.status == "LISTEN"}
                    if process.pid not in seen.provers and any(
                        "libtensorflow" in one.path for one in process.memory_maps()
                    ):
                        seen.provers.add(process.pid)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield seen
    finally:
        done.set()
        watcher.join()


@pytest.mark.parametrize(
    ("make", "options", "workers"),
    [
        (write_events, {"split": "train=0.7,test=0.3", "shuffle": True, "shards": 4}, 2),
        (write_images, {"resize": "16x16", "shards": 3}, 1),
    ],
)
def test_shards_equal_the_direct_runners(server, tmp_path, out, make, options, workers):
    source = make(tmp_path / "source")
    direct = sw.convert(source, tmp_path / "direct", **options)

    with watching(server) as seen:
        result = sw.convert(source, out, **options, **portable(server, workers))

    assert shard_bytes(out) == shard_bytes(tmp_path / "direct") != []
    assert (result.read, result.splits, result.verified) == (direct.read, direct.splits, True)
    assert sorted(os.listdir(out)) == ["manifest.json", result.span]
    assert len(seen.provers - {server.pid}) == workers
    # The job server's own port, and those for control, data, state and logging.
    assert len(seen.listening) >= 5
    hosts = [ipaddress.ip_address(one.ip) for one in seen.listening]
    assert {str(getattr(host, "ipv4_mapped", host)) for host in hosts} == {"127.0.0.1"}


def test_an_error_reads_as_on_the_direct_runner(server, tmp_path, out, capfd, caplog):
    source = write_events(tmp_path / "source")
    schema = {"features": {"id": {"dtype": "int64", "max": 1990}}}

    def error(**runner):
        with pytest.raises(sw.BadRecordsError) as failure:
            sw.convert(source, out, schema=schema, **runner)
        assert not list(out.glob("manifest.json")) + list(out.glob("span-*"))
        return str(failure.value).splitlines()[:2]

    assert error(**portable(server)) == error()
    assert "Traceback" not in capfd.readouterr().err + caplog.text
