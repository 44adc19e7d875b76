"""How many requests it takes to read a source in a bucket."""

from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest

import shardwright as sw
from shardwright import storage
from shardwright.conversion import convert_task
from shardwright.sources import parquet_blocks
from shardwright.storage import downloads
from tests.stores import upload, write_images
from tests.support import shard_bytes, write_parquet


@pytest.fixture
def no_room(monkeypatch):
    """As on a cluster, or when the source is larger than what one machine keeps."""
    monkeypatch.setattr(downloads, "_MOST_BYTES", 0)


def requests_to_convert(source, counted, out, suffixes, **options):
    """By the name of the object that they are for."""
    remote = upload(source, f"{counted.folder}/source")
    counted.requests.clear()
    sw.convert(remote, out, verify=False, **options)
    names = (one.url.partition("?")[0] for one in counted.requests)
    return Counter(name.partition("/source/")[2] for name in names if name.endswith(suffixes))


def test_a_wide_table_takes_a_few_requests(counted, tmp_path, out):
    values = np.random.default_rng(0).random((500, 5500), np.float32)
    columns = {f"c{number}": one for number, one in enumerate(values)}
    path = tmp_path / "source/wide.parquet"
    write_parquet(path, columns, row_group_size=1400, use_dictionary=False)
    assert path.stat().st_size > 11e6 and pq.read_metadata(path).num_row_groups == 4

    requests = requests_to_convert(path.parent, counted, out, ".parquet")

    sw.convert(path.parent, tmp_path / "local", verify=False)
    assert shard_bytes(out) == shard_bytes(tmp_path / "local")
    # The footer in two, when it is described and for each task, and one for a task's rows.
    assert requests["wide.parquet"] <= 2 + 3 * 4


@pytest.mark.parametrize("counted", ["gs"], indirect=True)
def test_a_row_group_too_large_to_hold_is_fetched_once(
    counted, tmp_path, out, monkeypatch, no_room
):
    for name in ("BLOCK", "GAP", "HELD", "WHOLE_GROUP", "WINDOWS", "LEAST_WINDOW"):
        limit = getattr(parquet_blocks, f"_{name}_BYTES")
        monkeypatch.setattr(parquet_blocks, f"_{name}_BYTES", limit // 16)
    values = np.random.default_rng(0).random((3, 500_000))
    path = tmp_path / "source/a.parquet"
    write_parquet(path, dict(zip("abc", values, strict=True)), use_dictionary=False)

    requests = requests_to_convert(path.parent, counted, out, ".parquet")

    sw.convert(path.parent, tmp_path / "local", verify=False)
    assert shard_bytes(out) == shard_bytes(tmp_path / "local")
    assert 12 <= requests["a.parquet"] <= 2 + 12 + 2


def test_an_image_takes_one_request(counted, tmp_path, out):
    source = write_images(tmp_path / "source")
    requests = requests_to_convert(source, counted, out, (".png", ".jpg"), incremental=True)
    assert list(requests.values()) == [1] * 10


def test_an_image_that_a_row_names_takes_one_request(counted, tmp_path, out):
    source = write_images(tmp_path / "source")
    names = [str(path.relative_to(source)) for path in sorted(source.glob("*/*"))]
    more = [f"more/{number}.png" for number in range(10)]
    for name in more:
        storage.write_bytes(str(source / name), (source / names[0]).read_bytes())
    write_parquet(source / "table.parquet", {"image": names * 7 + more})

    requests = requests_to_convert(source, counted, out, ".png", format="parquet")

    # Those of the first rows are also looked for, to tell what the column holds.
    assert [requests[name] for name in more] == [1] * 10


@pytest.mark.parametrize("counted", ["gs"], indirect=True)
def test_without_room_the_header_takes_another(counted, tmp_path, out, no_room):
    source = write_images(tmp_path / "source")
    for number in range(30):
        (source / f"cat/more-{number}.png").write_bytes((source / "cat/0.png").read_bytes())
    requests = requests_to_convert(source, counted, out, (".png", ".jpg"))
    # The first 16 are a sample too.
    assert sorted(requests.values())[:24] == [2] * 24


@pytest.mark.parametrize("name", ["cat/0.png", "a.parquet"])
def test_an_object_that_changes_after_the_listing_stops_the_run(
    store, tmp_path, out, monkeypatch, no_room, name
):
    source = tmp_path / "source"
    write_images(source) if "/" in name else write_parquet(source / name, {"id": [1]})
    remote, convert = upload(source, f"{store}/source"), convert_task._convert

    def after_a_change(*arguments):
        storage.write_bytes(f"{remote}/{name}", (source / name).read_bytes()[::-1])
        return convert(*arguments)

    monkeypatch.setattr(convert_task, "_convert", after_a_change)
    with pytest.raises(sw.SourceError, match=f"{name} changed while it was being read"):
        sw.convert(remote, out, verify=False, max_errors=5)
