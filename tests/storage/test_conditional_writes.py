"""The manifest's compare-and-swap on object stores."""

import pytest

from shardwright import storage
from shardwright.storage import objects
from tests.gcs_server import LOST


def test_a_swap_needs_the_expected_content(store):
    path = f"{store}/manifest.json"
    assert not storage.swap(path, b"one", b"never")
    assert storage.swap(path, None, b"one")
    assert not storage.swap(path, None, b"never")
    assert not storage.swap(path, b"other", b"never")
    assert storage.swap(path, b"one", b"two")
    assert storage.read_bytes(path) == b"two"


@pytest.mark.parametrize("before", [None, b"old"])
def test_the_store_refuses_a_write_when_a_rival_came_after_the_comparison(
    store, monkeypatch, before
):
    path = f"{store}/manifest.json"
    if before:
        storage.write_bytes(path, before)
    bucket, key = objects.locate(path)
    write = bucket.write

    def after_a_rival(*request):
        write(key, b"rival")
        write(*request)

    monkeypatch.setattr(bucket, "write", after_a_rival)
    assert not storage.swap(path, before, b"ours")
    assert storage.read_bytes(path) == b"rival"


def test_a_swap_whose_answer_is_lost_has_still_won(gcs):
    faults = [LOST]
    gcs.fault = lambda method, url: faults.pop() if faults and method == "POST" else None
    assert storage.swap(f"{gcs.folder}/manifest.json", None, b"ours")
    assert [method for method, _ in gcs.requests].count("POST") == 2


def test_a_refusal_is_an_error_and_no_lost_race(gcs):
    gcs.fault = lambda method, url: 403 if method == "POST" else None
    with pytest.raises(OSError, match="403"):
        storage.swap(f"{gcs.folder}/manifest.json", None, b"ours")
