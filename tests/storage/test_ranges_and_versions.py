"""Reading objects by ranges, writing them in parts, and telling whether they have changed."""

import io
import json
import random

import h5py
import numpy as np
import pytest

import shardwright as sw
from shardwright import storage
from shardwright.storage import objects
from tests.gcs_server import BUCKET
from tests.stores import files_in, s3_client, upload, write_images
from tests.support import column, write_parquet


@pytest.mark.parametrize("size", [0, 1, 65_536, 300_000])
def test_an_object_reads_as_its_bytes_do(store, size):
    rng = random.Random(size)
    expected = io.BytesIO(rng.randbytes(size))
    storage.write_bytes(f"{store}/file", expected.getvalue())
    with storage.open_input(f"{store}/file") as file:
        assert (file.size(), file.seek(0, io.SEEK_END), file.read(1)) == (size, size, b"")
        expected.seek(size)
        for _ in range(60):
            if rng.random() < 0.4:
                file.seek(expected.seek(rng.randrange(size + 10)))
            wanted = rng.choice([0, 1, 999, 70_000])
            assert file.read(wanted) == expected.read(wanted)


def test_small_reads_in_order_make_few_requests(gcs):
    storage.write_bytes(f"{gcs.folder}/file", bytes(4 << 20))
    with storage.open_input(f"{gcs.folder}/file") as file:
        assert sum(map(len, iter(lambda: file.read(4096), b""))) == 4 << 20
    assert len(gcs.requests) < 10


def test_an_object_that_shrinks_is_not_read_short(gcs):
    storage.write_bytes(f"{gcs.folder}/file", b"the whole of it")
    with storage.open_input(f"{gcs.folder}/file") as file:
        storage.write_bytes(f"{gcs.folder}/file", b"less")
        with pytest.raises(OSError, match="changed while being read"):
            file.read()


def test_small_hdf5_and_coco_files_are_read(gcs, tmp_path):
    (tmp_path / "arrays").mkdir()
    with h5py.File(tmp_path / "arrays/a.h5", "w") as file:
        file["x"] = np.arange(6)
    images = write_images(tmp_path / "coco") / "cat"
    annotations = {
        "images": [{"id": 1, "file_name": "0.png", "width": 24, "height": 20}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4]}],
        "categories": [{"id": 1, "name": "cat"}],
    }
    (images / "instances.json").write_text(json.dumps(annotations))
    upload(tmp_path, gcs.folder)

    assert sw.convert(f"{gcs.folder}/arrays", tmp_path / "a", verify=False).records == 6
    coco = f"{gcs.folder}/coco/cat/instances.json"
    assert sw.convert(coco, tmp_path / "b", verify=False).records == 1


@pytest.mark.parametrize("extra", [0, 3])
def test_a_large_file_appears_whole_or_not_at_all(store, monkeypatch, extra):
    monkeypatch.setattr(objects, "_PART", 5 << 20)
    data = np.random.default_rng(0).bytes((10 << 20) + extra)
    with storage.create(f"{store}/large") as sink:
        sink.write(data[:7])
        sink.write(np.frombuffer(data[7:], np.uint8))
        assert files_in(store) == []
    with pytest.raises(ZeroDivisionError), storage.create(f"{store}/large") as sink:
        sink.write(bytes(6 << 20))
        raise ZeroDivisionError
    assert storage.read_bytes(f"{store}/large") == data


def test_only_new_content_changes_an_object(store):
    storage.write_bytes(f"{store}/file", b"one")
    [listed] = storage.walk(store)
    assert listed == storage.stat(listed.path)
    assert not storage.has_changed(listed)
    storage.write_bytes(listed.path, b"two")
    same_time = storage.stat(listed.path)._replace(modified_ns=listed.modified_ns)
    assert not listed.is_same(same_time)


def test_a_change_of_metadata_is_no_change_to_the_nightly_job(gcs, tmp_path, out):
    write_parquet(tmp_path / "source/a.parquet", {"id": [1, 2]})
    source = upload(tmp_path / "source", f"{gcs.folder}/source")
    gcs.change_metadata()
    sw.convert(source, out, incremental=True)
    gcs.change_metadata()
    gcs.requests.clear()

    assert sw.convert(source, out, incremental=True).span is None
    assert not [url for _, url in gcs.requests if "alt=media" in url]
    assert column(out, "id") == [1, 2]


def test_any_name_is_listed_and_read(store):
    names = ["a b+c%20#?.bin", "é/[1].bin"]
    for name in names:
        storage.write_bytes(f"{store}/{name}", name.encode())
    assert [storage.read_bytes(file.path).decode() for file in storage.walk(store)] == names


def test_a_listing_misses_nothing_among_placeholders_and_pages(gcs):
    names = ["a", "a/b", "c//d", *(f"many/{number:04d}" for number in range(1001))]
    for name in [*names, "", "a/", "empty/"]:
        gcs.put(f"top/{name}", b"")
    assert files_in(f"gs://{BUCKET}/top") == names
    storage.remove_if_empty(f"gs://{BUCKET}/top/empty")
    storage.remove_tree(f"gs://{BUCKET}/top/a")
    assert storage.children(f"gs://{BUCKET}/top") == ["a", "c", "many"]


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_a_failed_upload_leaves_no_parts_to_be_billed(store, s3_endpoint, monkeypatch):
    monkeypatch.setattr(objects, "_PART", 5 << 20)

    def unfinished():
        key = objects.locate(f"{store}/large")[1]
        found = s3_client(s3_endpoint).list_multipart_uploads(Bucket=BUCKET, Prefix=key)
        return len(found.get("Uploads", ()))

    with pytest.raises(ZeroDivisionError), storage.create(f"{store}/large") as sink:
        sink.write(bytes(6 << 20))
        assert unfinished() == 1
        raise ZeroDivisionError
    assert unfinished() == 0
