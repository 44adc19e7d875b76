"""Zip and tar files are read as the folders that they hold."""

import io
import os
import shutil
import struct
import tarfile
import zipfile

import h5py
import numpy as np
import pytest

import shardwright as sw
from shardwright import storage
from shardwright.storage import sinks
from shardwright.storage.archives import archive, members, tars
from tests.stores import shards_in, write_arrays, write_events, write_images
from tests.support import column, shard_bytes

ROWS = b"id\n1\n2\n"


def pack(folder, format="zip", to=None):
    """With the folder's own name on top, as `zip -r` and `tar c` leave it."""
    to = to or folder.parent / "packed" / folder.name
    return shutil.make_archive(to, format, folder.parent, folder.name)


def zip_of(path, files, method=zipfile.ZIP_DEFLATED):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", method) as file:
        for name, data in files.items() if isinstance(files, dict) else files:
            file.writestr(name, data)
    return path


def tar_of(path, files, mode="w"):
    """A pair of a type and a target stands for a link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as file:
        for name, data in files.items() if isinstance(files, dict) else files:
            info = tarfile.TarInfo(name)
            if isinstance(data, tuple):
                (info.type, info.linkname), data = data, b""
            info.size = len(data)
            file.addfile(info, io.BytesIO(data))
    return path


def shards(source, out, **options):
    sw.convert(source, out, verify=False, overwrite=True, **options)
    return shard_bytes(out)


def refusal(source, **options):
    with pytest.raises(sw.SourceError) as error:
        sw.plan(source, **options)
    return str(error.value)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = write_images(tmp_path_factory.mktemp("images") / "photos")
    return folder, shards(folder, folder.parent / "out")


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in sorted(folder.rglob("*.*"))}


@pytest.mark.parametrize("inner", ["", "/images"])
def test_a_zip_and_a_tar_of_photos_give_the_folders_records(data, tmp_path, out, inner):
    folder = data / f"photos-cat-goat{inner}"
    options = {} if inner else {"format": "images"}
    expected = shards(folder, out, **options)
    assert expected
    for format in ("zip", "tar"):
        assert shards(pack(folder, format, tmp_path / "download"), out, **options) == expected


@pytest.mark.parametrize("format", ["gztar", "bztar", "xztar"])
def test_a_compressed_tar_is_unpacked_once_and_only_in_staging(images, out, format, monkeypatch):
    source, unpacked, plain = pack(images[0], format), [], tars.plain
    monkeypatch.setattr(tars, "plain", lambda *given: unpacked.append(1) or plain(*given))
    written, create = [], sinks.create
    monkeypatch.setattr(sinks, "create", lambda p, **how: written.append(p) or create(p, **how))

    assert shards(source, out) == images[1]
    # Once for a look at its first members, and once in full.
    assert len(unpacked) <= 2
    assert written and all(path.startswith(f"{out}/_staging/") for path in written)
    assert not list(out.rglob("unpacked-*"))


def write_hdf5(folder):
    folder.mkdir()
    with h5py.File(folder / "a.h5", "w") as file:
        file["x"] = np.arange(40.0).reshape(10, 4)
        file.create_dataset("y", data=np.arange(10), compression="gzip")
    return folder


def write_listed_images(folder):
    names = contents(write_images(folder))
    (folder / "list.csv").write_text("file,n\n" + "".join(f"{name},1\n" for name in names))
    return folder


def write_records(folder):
    sw.convert({"x": np.arange(9)}, folder, verify=False)
    return folder


@pytest.mark.parametrize(
    "write", [write_events, write_arrays, write_hdf5, write_listed_images, write_records]
)
def test_each_source_works_in_an_archive(tmp_path, out, write, monkeypatch):
    folder = write(tmp_path / "data")
    expected = shards(folder, out)
    monkeypatch.setattr(archive, "_HELD_BYTES", 1000)

    assert shards(pack(folder), out) == expected
    if write is write_events:
        stored = zip_of(tmp_path / "stored.zip", contents(folder), zipfile.ZIP_STORED)
        assert shards(stored, out) == expected
    assert shards(pack(folder, "tar"), out) == expected


def test_annotations_find_their_images_in_the_archive(data, tmp_path, out):
    coco, inner = data / "coco-tiny", "annotations/instances_val2017.json"
    packed = pack(coco, to=tmp_path / "coco")
    assert shards(f"{packed}/coco-tiny/{inner}", out, limit=3) == shards(coco / inner, out, limit=3)
    packed = pack(data / "voc-bccd", "tar", tmp_path / "voc")
    assert shards(packed, out, limit=3) == shards(data / "voc-bccd", out, limit=3)


def test_a_table_finds_its_files_in_the_archives_beside_it(tmp_path, out):
    folder, download = tmp_path / "contest", tmp_path / "download"
    files = contents(write_images(tmp_path / "photos"))
    files = {f"n{name.split('/')[1][0]}.png": data for name, data in files.items()}
    table = "id,score\n" + "".join(f"{name[:-4]},1\n" for name in files)
    shutil.unpack_archive(zip_of(download / "photos.zip", files), folder / "photos")
    for place in (folder, download):
        (place / "scores.csv").write_text(table)
    expected = shards(folder, out)

    assert shards(download, out) == expected
    (download / "scores.csv").unlink()
    zip_of(download / "scores.csv.zip", {"scores.csv": table})
    pack(folder / "photos", to=download / "photos")
    assert shards(download, out) == expected
    assert shards(pack(download, "tar"), out) == expected


def test_what_a_mac_adds_is_skipped_and_named(images, tmp_path, out):
    files = {f"photos/{name}": data for name, data in contents(images[0]).items()}
    source = zip_of(tmp_path / "a.ZIP", files | {"__MACOSX/photos/cat/._0.png": b"\0\5\26\7"})

    assert shards(source, out) == images[1]
    assert "__MACOSX" in " ".join(sw.plan(source).notes)


def test_archives_stand_for_folders_of_their_names(images, tmp_path, out):
    for name in ("cat", "goat"):
        tar_of(tmp_path / f"classes/{name}.tar", contents(images[0] / name))
        pack(images[0] / name, to=tmp_path / "wrapped" / name)
    assert shards(tmp_path / "classes", out) == images[1]
    assert shards(sorted((tmp_path / "wrapped").iterdir()), out) == images[1]
    # As ImageNet comes.
    assert shards(pack(tmp_path / "classes", "gztar"), out) == images[1]

    zip_of(tmp_path / "tables/train.csv.zip", {"train.csv": ROWS})
    zip_of(tmp_path / "tables/test.zip", {"part-0.csv": ROWS + b"3\n"})
    result = sw.convert(tmp_path / "tables", out, overwrite=True, verify=False)
    assert result.records == 5
    assert column(out, "id", "test") == [1, 2, 3]


def test_a_path_or_a_pattern_may_lead_into_an_archive(tmp_path):
    source = tar_of(tmp_path / "a.tgz", {"x/a.csv": ROWS, "y/a.csv": ROWS, "y/b.csv": ROWS}, "w:gz")
    assert sw.plan(f"{source}/y").rows == 4
    assert sw.plan(f"{source}/*/a.csv").rows == 4
    assert sw.plan([f"train={source}/x", f"test={source}/y/b.csv"]).splits == ("train", "test")
    assert "does not exist" in refusal(f"{source}/z")


def test_an_archive_beside_other_data_is_no_silent_addition(tmp_path):
    (tmp_path / "a.csv").write_bytes(ROWS)
    backup = zip_of(tmp_path / "backup.zip", {"a.csv": ROWS})

    assert "backup.zip may hold more data, or a copy" in refusal(tmp_path)
    assert sw.plan(tmp_path, format="csv").rows == 2
    assert sw.plan([tmp_path / "a.csv", backup]).rows == 4
    assert sw.plan(backup, format="files").rows == 1
    (tmp_path / "a.csv").unlink()
    (tmp_path / "latest.zip").symlink_to(backup)
    assert sw.plan(tmp_path).rows == 2
    tar_of(tmp_path / "backup.tar", {"a.csv": ROWS})
    assert "may hold the same files" in refusal(tmp_path)
    zip_of(write_images(tmp_path / "photos") / "old.zip", {"a.gif": b"GIF89a"})
    assert "old.zip may hold more data" in refusal(tmp_path / "photos")


def test_a_folder_named_like_an_archive_is_a_folder(tmp_path):
    assert sw.plan(write_events(tmp_path / "events.zip")).rows == 2000


def test_zip64_and_every_method(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 200)
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        path = zip_of(tmp_path / f"{method}.zip", {"a": ROWS * 99, "empty": b""}, method)
        assert b"\xff" * 8 in path.read_bytes()
        assert storage.read_bytes(f"{path}/a") == ROWS * 99
        assert storage.read_head(f"{path}/a", 5) == ROWS[:5]
        assert storage.read_bytes(f"{path}/empty") == b""


def test_names_keep_their_bytes_unless_the_zip_states_their_meaning(tmp_path):
    stated = zipfile.ZipInfo("c1.csv")
    stated.extra = (
        struct.pack("<HHBL", 0x7075, 12, 1, zipfile.crc32(b"c\x82.csv")) + "cé.csv".encode()
    )
    windows = zipfile.ZipInfo("d\\e.csv")
    windows.create_system = 0
    path = zip_of(tmp_path / "a.zip", dict.fromkeys(["a12.csv", "b1.csv", stated, windows], ROWS))
    raw = path.read_bytes().replace(b"a12.", "aé.".encode()).replace(b"b1.", b"b\xe9.")
    path.write_bytes(raw.replace(b"c1.", b"c\x82."))

    assert storage.children(str(path)) == ["aé.csv", os.fsdecode(b"b\xe9.csv"), "cé.csv", "d"]
    assert sw.plan(path).rows == 8


def test_links_are_followed_within_the_archive_only(tmp_path):
    files = {
        "v2/a.csv": ROWS,
        "v2/hard.csv": (tarfile.LNKTYPE, "v2/a.csv"),
        "v2/up": (tarfile.SYMTYPE, ".."),
        "latest": (tarfile.SYMTYPE, "v2"),
    }
    source = tar_of(tmp_path / "a.tar", files)
    assert sw.plan(source).rows == sw.plan(f"{source}/latest").rows == 2

    (tmp_path / "secret.csv").write_bytes(ROWS)
    for target in ("../secret.csv", str(tmp_path / "secret.csv"), "b.csv"):
        source = tar_of(tmp_path / "b.tar", {"a.csv": ROWS, "b.csv": (tarfile.SYMTYPE, target)})
        assert "b.csv has vanished, or is a link to nothing" in refusal(source)
    assert "lies outside it" in refusal(zip_of(tmp_path / "c.zip", {"../a.csv": ROWS}))


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_members_of_one_name(tmp_path):
    twice = [("a.csv", ROWS), ("a.csv", ROWS + b"3\n")]
    plan = sw.plan(tar_of(tmp_path / "updated.tar", twice))
    assert plan.rows == 3
    assert "an earlier copy of an archive's member: a.csv" in " ".join(plan.notes)
    assert "two different files named 'a.csv'" in refusal(zip_of(tmp_path / "a.zip", twice))
    assert sw.plan(zip_of(tmp_path / "same.zip", twice[:1] * 2)).rows == 2


def test_an_empty_archive_has_no_records(tmp_path):
    for source in (zip_of(tmp_path / "a.zip", {}), tar_of(tmp_path / "b.tar", {})):
        assert "it holds no files" in refusal(source)


def test_joined_tars_are_read_to_the_end(tmp_path):
    parts = (tar_of(tmp_path / name, {f"{name}.csv": ROWS}).read_bytes() for name in "ab")
    (tmp_path / "both.tar").write_bytes(b"".join(parts))
    assert sw.plan(tmp_path / "both.tar").rows == 4


def test_an_encrypted_member_is_named(tmp_path):
    path = zip_of(tmp_path / "a.zip", {"a.csv": ROWS})
    raw = bytearray(path.read_bytes())
    raw[raw.index(b"PK\1\2") + 8] |= 1
    path.write_bytes(raw)
    assert "a.zip/a.csv: it is encrypted" in refusal(path)


@pytest.mark.parametrize("mode", ["zip", "w", "w:gz", "w:bz2", "w:xz"])
def test_an_archive_that_is_cut_anywhere_is_refused(tmp_path, mode):
    files = {"a.csv": ROWS, "b.csv": ROWS}
    path = (
        zip_of(tmp_path / "a.zip", files)
        if mode == "zip"
        else tar_of(tmp_path / "a.tar", files, mode)
    )
    raw = path.read_bytes()
    for size in (0, 100, 512, 515, 1024, 1100, 2048) if mode == "w" else (0, 20, 90, len(raw) - 2):
        path.write_bytes(raw[:size])
        assert f"{path} is cut off or damaged" in refusal(path)


@pytest.mark.parametrize("held", [0, 1000])
def test_damage_is_found_by_the_checksums(tmp_path, monkeypatch, held):
    monkeypatch.setattr(archive, "_HELD_BYTES", held)
    path = zip_of(tmp_path / "a.zip", {"a.csv": ROWS}, zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(ROWS, b"id\n1\n7\n"))
    assert "a.zip/a.csv is cut off or damaged: its checksum (CRC) is wrong" in refusal(path)

    raw = bytearray(zip_of(path, {"a.csv": ROWS, "b.csv": ROWS}).read_bytes())
    raw[raw.index(b"PK\1\2") + 32] = 255
    path.write_bytes(raw)
    assert "its directory lacks members" in refusal(path)

    path = tar_of(tmp_path / "a.tar", {"a.csv": ROWS, "b.csv": ROWS})
    path.write_bytes(path.read_bytes().replace(b"b.csv", b"c.csv"))
    assert "bad checksum" in refusal(path)


def test_expansion_and_nesting_have_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(members, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    zeros = {"a.csv": b"0\n" * (1 << 20)}
    for source in (zip_of(tmp_path / "a.zip", zeros), tar_of(tmp_path / "b.tgz", zeros, "w:gz")):
        assert "expands to more than 1.0 MB" in refusal(source)

    inner = zip_of(tmp_path / "c.zip", {"a.csv": b"0\n" * (1 << 18)}).read_bytes()
    assert "expands to" in refusal(zip_of(tmp_path / "d.zip", {f"{n}.zip": inner for n in "xyz"}))
    inner = ROWS
    for name in ("a.csv", "b.zip", "c.zip", "d.zip"):
        inner = zip_of(tmp_path / "e.zip", {name: inner}).read_bytes()
    assert "lies in 3 archives" in refusal(tmp_path / "e.zip")


@pytest.mark.parametrize(("write", "suffix"), [(zip_of, "zip"), (tar_of, "tar")])
def test_an_increment_converts_only_the_new_members(tmp_path, out, write, suffix):
    files, options = {"1.csv": ROWS}, {"incremental": True, "verify": False}
    write(tmp_path / f"days/a.{suffix}", files)
    sw.convert(tmp_path / "days", out, **options)
    first = shard_bytes(out)

    write(tmp_path / f"days/a.{suffix}", files | {"2.csv": b"id\n3\n"})
    write(tmp_path / f"days/b.{suffix}", {"3.csv": b"id\n4\n"})
    sw.convert(tmp_path / "days", out, **options)
    assert (column(out, "id"), shard_bytes(out)[:1]) == ([1, 2, 3, 4], first)

    write(tmp_path / f"days/b.{suffix}", {"3.csv": b"id\n5\n"})
    sw.convert(tmp_path / "days", out, **options)
    assert column(out, "id") == [1, 2, 3, 5]


def test_a_function_maps_the_members(images, out):
    sw.convert(
        pack(images[0], "gztar"),
        out,
        verify=False,
        map=lambda row: {"width": row["image"].shape[1]},
    )
    assert column(out, "width") == [24] * 10


def test_archives_on_a_cluster(images, out, dask_cluster):
    flags = [f"--dask_client_address={dask_cluster}"]
    assert shards(pack(images[0], "gztar"), out, runner="dask", beam_options=flags) == images[1]


@pytest.mark.parametrize(("format", "suffix"), [("zip", "zip"), ("gztar", "tgz")])
def test_archives_in_a_bucket(images, store, format, suffix):
    storage.write_bytes(f"{store}/photos.{suffix}", storage.read_bytes(pack(images[0], format)))
    sw.convert(f"{store}/photos.{suffix}", f"{store}/out", verify=False)
    assert shards_in(f"{store}/out") == images[1]
