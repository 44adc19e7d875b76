"""From and to MinIO, with and without 30 ms added to each request.

MinIO and the proxy run on the same cores as the conversion, for as long as the benchmark does.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import inputs
from benchmarks.bench import CLI, Bench, Case, Contenders, Make

_DELAYS = {"no delay": 0.0, "30 ms a request": 0.03}


def _serve(source: Path, home: Path, benchmark: int) -> None:
    from shardwright import storage
    from shardwright.storage.threads import map_ahead
    from tests import proxy, stores

    def upload(path: Path) -> None:
        target = f"s3://{stores.BUCKET}/source/{path.relative_to(source)}"
        storage.write_bytes(target, path.read_bytes())

    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, home)
        endpoint = stack.enter_context(stores.minio(home))
        os.environ |= stores.variables("s3", endpoint)
        os.environ.pop("AWS_ENDPOINT_URL_S3", None)
        list(map_ahead(upload, filter(Path.is_file, source.rglob("*")), 8))
        proxies = [stack.enter_context(proxy.before(endpoint, one)) for one in _DELAYS.values()]
        print(*(one.endpoint for one in proxies), flush=True)
        while psutil.pid_exists(benchmark):
            time.sleep(0.5)


def _in_bucket(make: Make, times: float) -> Case:
    def contenders(bench: Bench) -> Contenders:
        from tests import stores

        # Cases are made in a child of the benchmark.
        arguments = [bench.source(make, times), tempfile.mkdtemp(dir=bench.folder), os.getppid()]
        command = [sys.executable, "-m", __name__, *map(str, arguments)]
        server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert server.stdout
        root, commands = f"s3://{stores.BUCKET}", {}
        for label, endpoint in zip(_DELAYS, server.stdout.readline().split(), strict=True):
            variables = (f"{name}={one}" for name, one in stores.variables("s3", endpoint).items())
            convert = [*CLI, "convert", f"{root}/source", "-o", f"{root}/out", "--overwrite"]
            commands[label] = ["env", "-u", "AWS_ENDPOINT_URL_S3", *variables, *convert]
        return commands

    return contenders


CASES = {
    "table-in-a-bucket": _in_bucket(inputs.table, 0.1),
    "jpegs-in-a-bucket": _in_bucket(inputs.jpegs, 0.06),
}

if __name__ == "__main__":
    _serve(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
