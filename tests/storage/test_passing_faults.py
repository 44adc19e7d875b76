"""A passing fault is waited out or named, and a refusal fails at once."""

import itertools
import os
import resource

import pytest

import shardwright as sw
from shardwright import errors, storage
from shardwright.conversion import convert_task
from shardwright.storage import downloads, objects, retries
from tests.gcs_server import CUT, LOST, RESET
from tests.stores import free_port, point_at, upload, write_images
from tests.support import column, write_parquet

pytestmark = pytest.mark.usefixtures("impatient")


@pytest.fixture
def source(tmp_path):
    write_parquet(tmp_path / "source/a.parquet", {"id": list(range(50))})
    return tmp_path / "source"


def test_a_conversion_outlasts_every_kind_of_fault(gcs, source, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE", 10.0)
    remote = upload(source, f"{gcs.folder}/source")
    faults = itertools.cycle([503, None, RESET, None, 429, None, CUT, None, LOST, None, None])
    gcs.fault = lambda method, url: next(faults)

    assert sw.convert(remote, f"{gcs.folder}/out").records == 50
    assert column(f"{gcs.folder}/out", "id") == list(range(50))


@pytest.mark.parametrize("fault", [503, RESET, LOST])
def test_each_part_of_an_upload_is_tried_again(gcs, monkeypatch, fault):
    monkeypatch.setattr(objects, "_PART", 256 << 10)
    faults, data = itertools.cycle([fault, None]), bytes(range(251)) * 3000
    gcs.fault = lambda method, url: next(faults)
    storage.write_bytes(f"{gcs.folder}/large", data)
    assert storage.read_bytes(f"{gcs.folder}/large") == data


@pytest.mark.parametrize("side", ["source", "output"])
def test_an_outage_is_named_and_waited_for_once(gcs, source, out, monkeypatch, side):
    # Or so small a source would have been fetched before the outage.
    monkeypatch.setattr(downloads, "_MOST_BYTES", 0)
    made = convert_task.TaskOutput
    monkeypatch.setattr(convert_task, "TaskOutput", lambda *given: gcs.falter(999) or made(*given))
    paths = (upload(source, gcs.folder), out) if side == "source" else (source, gcs.folder)

    with pytest.raises(sw.ShardwrightError, match=r"unavailable: .*503.*\nRun it again") as failure:
        sw.convert(*paths)

    assert "may write" not in str(failure.value)
    assert "Replace the file" not in str(failure.value)
    # One spell of patience has room for about 50 tries.
    assert len(gcs.requests) < 100


def test_patience_returns_with_the_store(gcs):
    gcs.falter(999)
    with pytest.raises(errors.StoreUnavailableError):
        storage.stat(f"{gcs.folder}/file")
    gcs.recover()
    assert storage.stat(f"{gcs.folder}/file") is None
    faults = [None, 503, 503]
    gcs.fault = lambda method, url: faults.pop()
    assert storage.stat(f"{gcs.folder}/file") is None


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_store_that_is_down_is_unavailable(monkeypatch, scheme):
    folder = point_at(monkeypatch, scheme, f"http://127.0.0.1:{free_port()}")
    with pytest.raises(errors.StoreUnavailableError, match=folder):
        storage.children(folder)


@pytest.mark.parametrize("scheme", ["s3", "gs"])
@pytest.mark.parametrize(("status", "tries"), [(401, 1), (403, 1), (429, 3), (503, 3)])
def test_only_a_passing_fault_is_tried_again(gcs, monkeypatch, scheme, status, tries):
    monkeypatch.setattr(retries, "PATIENCE", 10.0)
    folder = point_at(monkeypatch, scheme, gcs.endpoint)
    gcs.fault = lambda method, url: status if len(gcs.requests) < 3 else 403
    with pytest.raises(OSError, match="was refused"):
        storage.read_bytes(f"{folder}/file")
    assert len(gcs.requests) == tries


def test_missing_credentials_fail_at_once(gcs, monkeypatch, tmp_path):
    from google.auth.exceptions import DefaultCredentialsError

    def no_credentials(*arguments, **options):
        raise DefaultCredentialsError("Your default credentials were not found.")

    monkeypatch.setattr("shardwright.storage.gcs.Client", no_credentials)
    with pytest.raises(sw.ShardwrightError, match="no credentials for gs://shards/"):
        sw.convert(gcs.folder, tmp_path / "out")


def test_a_lack_of_descriptors_is_blamed_on_no_file(tmp_path):
    source = write_images(tmp_path / "images")
    records = sw.convert(source, tmp_path / "warm").records
    limits, failures = resource.getrlimit(resource.RLIMIT_NOFILE), []
    for spare in range(12):
        held = [os.open(os.devnull, os.O_RDONLY) for _ in range(spare + 1)]
        for descriptor in held:
            os.close(descriptor)
        resource.setrlimit(resource.RLIMIT_NOFILE, (held[-1], limits[1]))
        try:
            result = sw.convert(source, tmp_path / f"out{spare}", max_errors=5)
        except sw.ShardwrightError as error:
            failures.append(str(error))
        else:
            assert result.records == records
            break
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(failures) > 1
    assert [text for text in failures if "no file descriptors left" not in text] == []


def test_a_long_list_is_not_read_to_be_counted():
    assert errors.some(range(10**12), 2) == "0, 1 and 999,999,999,998 more"
    assert errors.some(iter("abc"), 2) == "a, b and 1 more"
    assert errors.some(["a"]) == "a"
