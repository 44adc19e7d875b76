"""Zarr stores are read as HDF5 files are."""

import json
import shutil
import sys

import numpy as np
import pytest
import zarr

import shardwright as sw
from tests.sources.test_archives import refusal, shards
from tests.stores import shards_in, upload
from tests.support import column, loaded

X = np.arange(60, dtype=">f4").reshape(10, 2, 3)


def write_store(path, version=3, **layout):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    group.create_array("x", data=X, chunks=(2, 1, 3), **layout)
    group.create_array("meta/y", data=np.arange(10) + 2**60, chunks=(3,))
    return group


@pytest.mark.parametrize(("version", "layout"), [(2, {"order": "F"}), (3, {"shards": (4, 2, 3)})])
def test_a_groups_arrays_are_features(tmp_path, out, version, layout):
    group = write_store(tmp_path / "data/store", version, **layout)
    group.create_array("name", shape=(10,), chunks=(4,), dtype=str)[:] = list("abcdefghié")
    group.create_array("sparse", shape=(10,), chunks=(5,), dtype="u1", fill_value=7)[5:] = 1

    sw.convert(tmp_path / "data", out)
    assert loaded(out) == [
        {"x": X[n].tolist(), "meta/y": 2**60 + n, "name": name.encode(), "sparse": (7, 1)[n // 5]}
        for n, name in enumerate("abcdefghié")
    ]


def test_stores_lie_side_by_side_or_follow_each_other(tmp_path):
    def features(source):
        plan = sw.plan(source)
        return list(plan.schema.features), plan.rows, tuple(sorted(plan.splits, reverse=True))

    for name in ("x", "y"):
        zarr.save_array(tmp_path / f"pair/{name}.zarr", X)
    assert features(tmp_path / "pair") == (["x", "y"], 10, ("train",))
    assert features([f"a={tmp_path}/pair/x.zarr", f"b={tmp_path}/pair/y.zarr"])[0] == ["a", "b"]

    for number in range(2):
        zarr.save_array(tmp_path / f"parts/part-{number}.zarr", X * 0, zarr_format=2 + number)
    assert features(tmp_path / "parts") == (["value"], 20, ("train",))

    for name in ("train", "test"):
        write_store(tmp_path / f"splits/{name}.zarr")
        zarr.open_group(tmp_path / "one.zarr").create_array(f"{name}/x", data=X)
    assert features(tmp_path / "splits") == (["meta/y", "x"], 20, ("train", "test"))
    assert features(tmp_path / "one.zarr") == (["x"], 20, ("train", "test"))
    assert features(tmp_path / "splits/test.zarr/x")[:2] == (["x"], 10)


def test_what_cannot_be_read_is_named(tmp_path, out, monkeypatch):
    write_store(store := tmp_path / "a.zarr", 2)
    (store / "x/1.0.0").write_bytes(b"damaged")
    with pytest.raises(sw.SourceError, match="as Zarr: a chunk of rows 0 to 10 is damaged"):
        sw.convert(store, out)

    metadata = json.loads((store / "x/.zarray").read_text())
    (store / "x/.zarray").write_text(json.dumps(metadata | {"compressor": {"id": "pickle"}}))
    assert "pickled Python objects" in refusal(store)
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(sw.UsageError, match=r"pip install '\.\[zarr\]'"):
        sw.plan(store)


def test_an_increment_sees_a_chunk_change_and_rows_appended(tmp_path, out):
    group = zarr.open_group(store := tmp_path / "a.zarr")
    array = group.create_array("n", data=np.array([1, 2, 0, 0]), chunks=(2,))

    def values():
        sw.convert(store, out, incremental=True, verify=False)
        return column(out, "n")

    assert values() == [1, 2, 0, 0]
    array[3] = 4
    assert values() == [1, 2, 0, 4]
    array.append(np.array([5]))
    assert values() == [1, 2, 0, 4, 5]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    write_store(path := tmp_path_factory.mktemp("zarr") / "a.zarr")
    return path, shards(path, path.parent / "out")


def test_a_store_in_a_zip_with_a_function_and_on_a_cluster(converted, out, dask_cluster):
    path, expected = converted
    assert shards(shutil.make_archive(path, "zip", path), out) == expected
    flags = [f"--dask_client_address={dask_cluster}"]
    assert shards(path, out, runner="dask", beam_options=flags) == expected
    sw.convert(path, out, overwrite=True, verify=False, map=lambda row: {"top": row["x"].max()})
    assert column(out, "top") == X.max(axis=(1, 2)).tolist()


def test_a_store_in_a_bucket(converted, store):
    sw.convert(upload(converted[0], f"{store}/a.zarr"), f"{store}/out", verify=False)
    assert shards_in(f"{store}/out") == converted[1]
