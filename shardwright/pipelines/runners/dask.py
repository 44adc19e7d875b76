"""A Dask cluster: the one at an address, or processes on this machine."""

import contextlib
import importlib.util
import ipaddress
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urlsplit

from shardwright.conversion.progress import Watcher
from shardwright.errors import ShardwrightError, UsageError, count
from shardwright.pipelines.runners.base import Build, Runner, quiet, usable_cores, wait_for

_LOOPBACK = "127.0.0.1"
_WORKER_ENVIRONMENT = {
    # Dask has malloc return memory at once, and then every batch pays for fresh pages.
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
}


class Dask(Runner):
    @property
    def is_remote(self) -> bool:
        if not (address := self.flag("dask_client_address")):
            return bool(self.flag("dask_scheduler_file"))
        host = urlsplit(address if "://" in address else f"//{address}").hostname or ""
        try:
            return not ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host != "localhost"

    def check(self, paths: Iterable[str]) -> None:
        super().check(paths)
        if not importlib.util.find_spec("distributed"):
            raise UsageError("--runner dask needs Dask. Install Shardwright's dask extra.")

    def run(self, build: Build, watcher: Watcher) -> None:
        import distributed
        from apache_beam.runners.dask.dask_runner import DaskRunner

        address, file = self.flag("dask_client_address"), self.flag("dask_scheduler_file")
        with (
            self.reporting(),
            quiet(),
            quiet("distributed"),
            contextlib.ExitStack() as stack,
        ):
            if not address and not file:
                address = stack.enter_context(local_cluster(self.workers or usable_cores()))
            timeout = int(self.flag("dask_connection_timeout") or 30)
            with distributed.Client(address, scheduler_file=file, timeout=timeout) as client:
                watcher.begin("Waiting for Dask's workers")
                client.wait_for_workers(1)
                threads = client.nthreads()
            watcher.begin(f"Running on {count(len(threads), 'Dask worker')}")
            pipeline = self.pipeline(DaskRunner(), address=address, partition_size=1)
            build(pipeline, lanes_for(sum(threads.values())))
            job = pipeline.run()
            # Beam leaves its client open.
            stack.callback(job.client.close)
            wait_for(job)


def lanes_for(threads: int) -> int:
    """Items fall into lanes by hash, so more lanes are more even, but each pair costs a task."""
    return min(4 * threads, max(32, 2 * threads))


@contextlib.contextmanager
def local_cluster(workers: int) -> Iterator[str]:
    """The address of a scheduler with so many worker processes, all listening on loopback only."""
    import distributed

    with (
        tempfile.TemporaryDirectory(prefix="shardwright-", ignore_cleanup_errors=True) as folder,
        distributed.LocalCluster(
            n_workers=0,
            host=_LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
        ) as cluster,
        _worker_processes(cluster.scheduler_address, workers, folder) as process,
    ):
        while len(cluster.scheduler.workers) < workers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
                with open(os.path.join(folder, "log")) as log:
                    raise ShardwrightError(f"Dask's workers did not start:\n{log.read()}")
        yield cluster.scheduler_address


@contextlib.contextmanager
def _worker_processes(address: str, workers: int, folder: str) -> Iterator[Any]:
    """Through Dask's command, since LocalCluster's own workers would run the user's script again.

    They stop by themselves if the scheduler dies.
    """
    command = [
        *(sys.executable, "-P", "-m", "distributed.cli.dask_worker", address),
        *(f"--nworkers={workers}", "--nthreads=1", "--memory-limit=0", "--death-timeout=60"),
        *(f"--host={_LOOPBACK}", "--no-dashboard", f"--dashboard-address={_LOOPBACK}:0"),
        f"--local-directory={folder}",
    ]
    environment = _WORKER_ENVIRONMENT | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with (
        open(os.path.join(folder, "log"), "wb") as log,
        subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
