import gc
import os
import socket
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.update(
    TF_CPP_MIN_LOG_LEVEL="3",
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
)

# Beam and TensorFlow hold millions of objects, which each full collection would walk.
gc.set_threshold(50_000, 20, 100)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

pytest_plugins = ["tests.clusters"]

PUBLIC_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_collection_modifyitems(items):
    """Marks the tests that start Dask or MinIO, which `make service-test` runs."""
    for item in items:
        chosen = getattr(item, "callspec", None) and item.callspec.params.values()
        is_on_s3 = any(isinstance(one, str) and one == "s3" for one in chosen or ())
        if is_on_s3 or {"dask_cluster", "s3_endpoint"} & set(item.fixturenames):
            item.add_marker("services")


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Fails a test before it looks up another host, as cloud clients do at any excuse."""
    look_up = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host not in ("127.0.0.1", "::1", "localhost"):
            pytest.fail(f"the test sought {host}")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture(scope="session")
def data():
    """The folder of public test files."""
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public test files are not in ../shared/data")
    return PUBLIC_DATA


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and gives its exit code, stdout and stderr."""
    from shardwright.cli.main import main

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run
