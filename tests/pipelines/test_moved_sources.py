"""A source at another path is recognised, and no record is lost or doubled."""

import shutil

import numpy as np
import pytest
from PIL import Image

import shardwright as sw
from shardwright import storage
from shardwright.conversion.increments import moved_sources
from shardwright.errors import SchemaError
from tests.stores import gcs, gs_endpoint, s3_endpoint, store, upload  # noqa: F401
from tests.support import column, shard_bytes, write_parquet

SPLIT = {"split": "train=0.5,test=0.5"}


def run(source, out, **options):
    return sw.convert(source, out, **{"incremental": True, "verify": False, "workers": 1} | options)


def deliver(folder, day, rows=20, noise=0):
    """With `noise` bytes a row, so that a fingerprint does not cover the file."""
    random = np.random.default_rng(day)
    columns = {"id": np.arange(rows) + 100 * day, "pad": [random.bytes(noise) for _ in range(rows)]}
    return write_parquet(folder / f"day={day}" / "part.parquet", columns)


def copy(source, target):
    """With new times."""
    return shutil.copytree(source, target, copy_function=shutil.copyfile)


def copy_and_delete(source, target):
    copy(source, target)
    shutil.rmtree(source)


def ids(out):
    return {split: sorted(column(out, "id", split)) for split in ("train", "test")}


def paint(path, shade):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (2, 2), shade).save(path, compress_level=0)


@pytest.fixture
def old(tmp_path):
    return tmp_path / "old"


@pytest.fixture
def new(tmp_path):
    return tmp_path / "mount" / "new"


@pytest.mark.parametrize(
    ("move", "on_missing"), [(shutil.move, None), (copy, "keep"), (copy_and_delete, "drop")]
)
def test_nothing_is_converted_again_or_hashed_twice(old, new, out, move, on_missing, monkeypatch):
    deliver(old, 1), deliver(old, 2, noise=10_000)
    run(old, out)
    before = shard_bytes(out)
    new.parent.mkdir()
    move(old, new)

    result = run(new, out, on_missing=on_missing)

    assert (result.span, result.missing, shard_bytes(out)) == (None, [], before)
    assert result.notes == [f"Recognised 2 files of {old} in {new}."]
    monkeypatch.delattr(moved_sources, "digest")
    deliver(new, 3)
    assert (run(new, out).read, run(new, out).notes) == (20, [])


def test_rows_keep_their_splits_through_moves_upkeep_and_changes(old, new, out, tmp_path):
    for day in (1, 2, 3):
        deliver(old, day)
        run(old, out, **SPLIT)
    sw.prune(out, keep_last=2, verify=False)
    before = ids(out)
    copy_and_delete(old, new)
    deliver(new, 2, rows=21)

    assert run(new, out, **SPLIT).read == 21
    sw.compact(out, verify=False)
    last = shutil.move(new, tmp_path / "last")
    deliver(last, 3, rows=21)
    assert run(last, out, **SPLIT).read == 21

    after = ids(out)
    assert {name: [one for one in own if one % 100 < 20] for name, own in after.items()} == before
    assert sum(map(len, after.values())) == sw.verify(out).records == 42


def test_a_copy_that_differs_only_in_the_middle_is_not_taken_for_the_same(old, new, out):
    deliver(old, 1), deliver(old, 2, noise=10_000)
    run(old, out)
    copy_and_delete(old, new)
    data = bytearray((path := new / "day=2" / "part.parquet").read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    pads = column(out, "pad")

    run(new, out)

    assert sum(a != b for a, b in zip(pads, column(out, "pad"), strict=True)) == 1


@pytest.mark.parametrize(("on_missing", "kept"), [("keep", [0, 1, 2]), ("replace", [0, 2])])
def test_a_folder_for_each_delivery_is_not_guessed_at(old, new, out, on_missing, kept):
    for folder, row in ((old, 1), (new, 2)):
        write_parquet(folder / "fixed.parquet", {"id": [0]})
        write_parquet(folder / "today.parquet", {"id": [row]})
    run(old, out)

    with pytest.raises(SchemaError, match=r"may have moved.*today\.parquet"):
        run(new, out)
    run(new, out, on_missing=on_missing)

    assert sorted(column(out, "id")) == kept


def test_the_same_bytes_in_another_partition_are_other_rows(old, out):
    for day in (1, 2):
        write_parquet(old / f"day={day}" / "part.parquet", {"id": [7]})
        run(old / f"day={day}", out, on_missing="keep")

    assert column(out, "id") == [7, 7]


def test_one_of_two_sources_moves_and_an_expired_file_comes_back(old, new, out, tmp_path):
    deliver(old, 1), deliver(old, 2), deliver(other := tmp_path / "other", 3)
    run([old, other], out)
    copy(old, new)
    shutil.rmtree(new / "day=1")

    assert run([new, other], out).missing == [str(new / "day=1" / "part.parquet")]
    deliver(new, 1)
    result = run([new, other], out)

    assert (result.span, result.missing) == (None, [])


def test_a_disk_to_a_bucket_and_on(old, out, store):  # noqa: F811
    deliver(old, 1), deliver(old, 2, noise=10_000)
    run(old, out)
    first, second = upload(old, f"{store}/first"), upload(old, f"{store}/old/second")
    shutil.rmtree(old)

    assert run(first, out).span is None
    storage.remove_tree(first)
    assert run(second, out).span is None


def test_what_a_bucket_cannot_prove_is_made_again_in_place(old, out, store):  # noqa: F811
    deliver(old, 1, noise=10_000)
    run(first := upload(old, f"{store}/first"), out, **SPLIT)
    before = ids(out)
    storage.remove_tree(first)

    result = run(old, out, **SPLIT)

    # An ETag is the object's MD5, while a generation tells nothing of the content.
    assert (result.read, ids(out)) == (0 if store.startswith("s3") else 20, before)


def test_class_folders(old, new, out):
    for shade, name in enumerate(["cat/1", "cat/2", "dog/1"]):
        paint(old / f"{name}.png", shade)
    run(old, out)
    copy_and_delete(old, new)
    paint(new / "dog" / "2.png", 9)

    assert run(new, out).read == 1


@pytest.mark.parametrize("place", ["inside", "beside", "absolute", "option"])
def test_images_that_a_table_names_are_watched_where_they_now_are(old, new, out, place):
    start = {"inside": "photos/", "beside": "../photos/", "absolute": f"{old}/photos/"}.get(
        place, ""
    )
    folder = "tables/photos" if place == "inside" else "photos"
    for shade in range(3):
        paint(old / folder / f"{shade}.png", shade)
    write_parquet(old / "tables" / "a.parquet", {"image": [f"{start}{n}.png" for n in range(3)]})

    def convert(root):
        told = {"image_folder": str(root / folder)} if place == "option" else {}
        return run(root / "tables" / "a.parquet", out, **told)

    convert(old)
    (copy if place == "absolute" else copy_and_delete)(old, new)

    assert convert(new).span is None
    paint((old if place == "absolute" else new) / folder / "1.png", 99)
    assert convert(new).read == 3
    assert [image[0][0][0] for image in column(out, "image")] == [0, 99, 2]


def test_images_move_while_their_table_stays(old, new, out, tmp_path):
    paint(old / "a.png", 1)
    table = write_parquet(tmp_path / "a.parquet", {"image": ["a.png"]})
    run(table, out, image_folder=str(old))
    copy_and_delete(old, new)

    assert [run(table, out, image_folder=str(new)).span for _ in range(2)] == [None, None]


def test_keep_does_not_double_a_file_that_grew_on_the_way(old, new, out):
    deliver(old, 1), deliver(old, 2)
    run(old, out)
    deliver(copy(old, new), 2, rows=21)

    with pytest.raises(SchemaError, match="run once with --on-missing replace"):
        run(new, out, on_missing="keep")
