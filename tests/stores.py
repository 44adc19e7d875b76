"""MinIO and a Cloud Storage server on 127.0.0.1, and small sources to put in them."""

import contextlib
import shutil
import socket
import subprocess
import time
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from shardwright import storage
from shardwright.storage import objects, retries
from tests import gcs_server, proxy
from tests.gcs_server import BUCKET
from tests.support import write_parquet

_KEY = "testing-key"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def s3_client(endpoint):
    """Another party's client, for what Shardwright itself never asks of a store."""
    import boto3

    keys = {"aws_access_key_id": _KEY, "aws_secret_access_key": _KEY}
    return boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys)


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    if not shutil.which("minio"):
        pytest.skip("minio is not on the PATH; conda-forge's minio-server has it")
    with minio(tmp_path_factory.mktemp("minio")) as endpoint:
        yield endpoint


@contextlib.contextmanager
def minio(home):
    """Gives its endpoint."""
    program, port = shutil.which("minio") or "minio", free_port()
    settings = {
        "HOME": str(home),
        "MINIO_ROOT_USER": _KEY,
        "MINIO_ROOT_PASSWORD": _KEY,
        **dict.fromkeys(["MINIO_BROWSER", "MINIO_UPDATE", "MINIO_CALLHOME_ENABLE"], "off"),
    }
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", home / "data"]
    with subprocess.Popen(command, env=settings) as server:
        try:
            while True:
                assert server.poll() is None, "MinIO did not start"
                with contextlib.suppress(ConnectionRefusedError):
                    socket.create_connection(("127.0.0.1", port)).close()
                    break
                time.sleep(0.05)
            # The client retries the 503 that MinIO gives while it starts.
            s3_client(f"http://127.0.0.1:{port}").create_bucket(Bucket=BUCKET)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture
def gcs(monkeypatch):
    """The server, with an empty `folder`."""
    with gcs_server.serving() as server:
        server.folder = point_at(monkeypatch, "gs", server.endpoint)
        yield server
    objects._bucket.cache_clear()


@pytest.fixture
def gs_endpoint(gcs):
    return gcs.endpoint


@pytest.fixture
def impatient(monkeypatch):
    """Passing faults are retried for a second, not for minutes."""
    monkeypatch.setattr(retries, "PATIENCE", 1.0)


def variables(scheme, endpoint):
    name = "AWS_ENDPOINT_URL" if scheme == "s3" else "STORAGE_EMULATOR_HOST"
    return {name: endpoint, "AWS_ACCESS_KEY_ID": _KEY, "AWS_SECRET_ACCESS_KEY": _KEY}


def point_at(monkeypatch, scheme, endpoint):
    """Sends a store's requests to a loopback server, and gives a fresh folder in it."""
    for name, value in variables(scheme, endpoint).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    return f"{scheme}://{BUCKET}/{uuid.uuid4().hex[:8]}"


@pytest.fixture(params=["s3", "gs"])
def store(request, monkeypatch):
    """An empty folder in each kind of store."""
    endpoint = request.getfixturevalue(f"{request.param}_endpoint")
    return point_at(monkeypatch, request.param, endpoint)


@pytest.fixture(params=["s3", "gs"])
def counted(request, monkeypatch):
    """A proxy before each kind of store, with an empty `folder`."""
    with proxy.before(request.getfixturevalue(f"{request.param}_endpoint")) as server:
        server.folder = point_at(monkeypatch, request.param, server.endpoint)
        yield server


@pytest.fixture
def any_store(gs_endpoint, monkeypatch):
    """An empty folder in the quicker server, for what does not depend on the kind of store."""
    return point_at(monkeypatch, "gs", gs_endpoint)


def write_events(folder, files=2, width=8):
    for file in range(files):
        ids = np.arange(1000) + 1000 * file
        noise = np.random.default_rng(file).random(1000 * width, np.float32)
        columns = {
            "id": ids,
            "user": ids % 37,
            "x": pa.FixedSizeListArray.from_arrays(noise, width),
        }
        write_parquet(folder / f"{file}.parquet", columns, use_dictionary=False, compression=None)
    return folder


def write_arrays(folder):
    folder.mkdir()
    for file in range(3):
        rng = np.random.default_rng(file)
        np.savez(folder / f"{file}.npz", x=rng.random((40, 6, 5)), y=rng.integers(9, size=40))
    return folder


def write_images(folder):
    for number in range(10):
        path = folder / ("cat", "goat")[number % 2] / f"{number}.{('png', 'jpg')[number // 5]}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(number).integers(0, 255, (20, 24, 3), "u1")).save(
            path
        )
    return folder


def upload(folder, target):
    for path in Path(folder).rglob("*"):
        if path.is_file():
            storage.write_bytes(f"{target}/{path.relative_to(folder)}", path.read_bytes())
    return target


def files_in(folder):
    """The name of every file below a folder, local or not."""
    folder = str(folder)
    found = storage.walk(folder) if storage.is_folder(folder) else ()
    return [file.path[len(folder) + 1 :] for file in found]


def shards_in(folder):
    """The name and bytes of whatever `span-*/*.tfrecord*` finds."""
    _, paths = storage.glob(f"{folder}/span-*/[!.]*.tfrecord*")
    return [(storage.basename(path), storage.read_bytes(path)) for path in paths]
