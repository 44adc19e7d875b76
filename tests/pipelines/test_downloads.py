"""Joined tables and paired files, with increments, a function, Dask and a bucket."""

import json

import numpy as np
import pytest
import soundfile

import shardwright as sw
from tests.pictures import write_files
from tests.shades import convert, pairs, shade, stored
from tests.stores import point_at, shards_in, upload
from tests.support import shard_bytes


def ids(day):
    return {f"day-{day}.csv": f"id,tags\n00{day},a b\n", f"pics/00{day}.png": shade(day)}


def scattered(day):
    """Each file but the first lies off the template."""
    table = "id\n" + "".join(f"x{one}\n" for one in range(1, day + 1))
    return {"labels.csv": table, f"part{day}/x{day}.png": shade(day)}


def metadata(day):
    line = json.dumps({"file_name": f"{day}.png", "text": "a cat"})
    return {f"batch{day}/metadata.jsonl": line, f"batch{day}/{day}.png": shade(day)}


def masks(day):
    image = {f"images/{day}.png": shade(day), f"images/{day}.txt": "a cat"}
    return image | {f"masks/{day}.png": shade(0)}


TEMPLATE = {"image": {"path": "pics/{id}.png"}, "tags": {"type": "label", "separator": " "}}
LAYOUTS = pytest.mark.parametrize(
    ("files", "options"),
    [(ids, {"schema": {"features": TEMPLATE}}), (scattered, {}), (metadata, {}), (masks, {})],
    ids=["template", "ids", "metadata", "pairs"],
)


def brighter(record):
    return record | {"image": record["image"] + 100}


@LAYOUTS
def test_an_increment_takes_new_and_changed_files_through_a_function(tmp_path, out, files, options):
    options = options | {"incremental": True, "map": brighter, "map_version": "1"}
    convert(tmp_path / "in", out, files(1), **options)
    first = next(name for name in files(1) if name.endswith(".png"))
    convert(tmp_path / "in", out, files(2) | {first: shade(9)}, **options)
    assert sorted(record["image"] for record in stored(out)) == [102, 109]


@LAYOUTS
def test_dask_and_a_bucket_give_the_same_shards(
    tmp_path, out, dask_cluster, s3_endpoint, monkeypatch, files, options
):
    source, beam_options = tmp_path / "in", [f"--dask_client_address={dask_cluster}"]
    convert(source, out, files(1) | files(2), runner="dask", beam_options=beam_options, **options)
    assert [record["image"] for record in stored(out)] == [1, 2]
    bucket = point_at(monkeypatch, "s3", s3_endpoint)
    sw.convert(upload(source, f"{bucket}/in"), f"{bucket}/out", verify=False, **options)
    assert shards_in(f"{bucket}/out") == shard_bytes(out)


def test_splits_by_the_files_folders_outlast_a_function(tmp_path, out):
    table = {"labels.csv": "id\na\nb\nc\n", "test/b.png": shade(2)}
    convert(tmp_path / "in", out, table | {f"train/{n}.png": shade(1) for n in "ac"}, map=brighter)
    assert pairs(out) == [("a", 101), ("c", 101)]
    assert pairs(out, split="test") == [("b", 102)]


def test_ids_name_sounds_and_arrays_too(tmp_path, out):
    write_files(source := tmp_path / "in", {"t.csv": b"id,y\nab,1\n", "clips/README": b"x"})
    soundfile.write(source / "clips/ab.wav", np.array([5, -7], "int16"), 8000)
    np.save(source / "clips/ab.npy", np.arange(3))
    sw.convert(source, out, verify=False)
    (record,) = sw.load(out).as_numpy_iterator()
    assert (record["audio"].tolist(), record["file"].tolist()) == ([[5], [-7]], [0, 1, 2])


def test_metadata_may_list_several_files_to_a_row(tmp_path, out):
    lines = [{"file_names": ["a.png", "b.png"], "n": 1}, {"file_names": ["../c.png"], "n": 2}]
    files = {"x/metadata.jsonl": "\n".join(map(json.dumps, lines)), "c.png": shade(3)}
    convert(tmp_path / "in", out, files | {"x/a.png": shade(1), "x/b.png": shade(2)}, max_errors=1)
    assert pairs(out, "n", "images") == [(1, [1, 2])]
