"""A folder of many files is listed as columns, with the outcome that each file has by itself."""

import os

import pytest

from shardwright import storage
from shardwright.conversion import list_files
from shardwright.conversion.job import unstash
from shardwright.conversion.job_files import read_job
from shardwright.dataset.listing import Walk
from shardwright.dataset.reach import Reach
from shardwright.sources import listing
from shardwright.sources.units import Units
from tests.pictures import write_files

MANY = [f"{label}/{number:03}.jpg" for label in ("cat", "dog") for number in range(200)]
JPEG = b"\xff\xd8\xff\xe0" + bytes(40)


def listed(source, out, **options):
    selection, chunks = list_files.list_files(read_job(source, out, {"shuffle": False} | options))
    units = [unit for *_, path in sorted(chunks) for unit in Units.from_bytes(unstash(path))]
    return units, " ".join(selection.notes)


def test_each_file_is_what_the_system_says_of_it(tmp_path):
    source = write_files(tmp_path / "in", {name: name for name in MANY})
    odd = ["cat/100é.jpg", os.fsdecode(b"cat/100\xff.jpg"), "dog/far.jpg", "dog/old.jpg"]
    write_files(source, dict.fromkeys(odd, "odd"))
    os.utime(source / "dog/far.jpg", ns=(0, 10**19))
    os.utime(source / "dog/old.jpg", ns=(0, -(10**9) - 5))
    (source / "cat/050link.jpg").symlink_to("051.jpg")
    (source / "cat/060lost.jpg").symlink_to("nothing")
    os.link(source / "dog/007.jpg", source / "dog/007hard.jpg")

    found = {one.file.path: one for one in Walk(Reach([str(source)]))}

    assert list(found) == sorted(str(path) for path in source.glob("*/*"))
    assert found.pop(f"{source}/cat/060lost.jpg").file.size == 0
    assert [one.file for one in found.values()] == list(map(storage.stat, found))
    linked = [storage.basename(path) for path, one in found.items() if one.is_linked]
    assert linked == ["050link.jpg", "007.jpg", "007hard.jpg"]
    assert len({one.inode for one in found.values()}) == len(found) - 2


@pytest.mark.parametrize("chunk", [7, 150, 1 << 15])
def test_odd_files_late_in_a_folder_are_accounted_for(tmp_path, out, monkeypatch, chunk):
    monkeypatch.setattr(listing, "FILES_A_CHUNK", chunk)
    images = [*MANY, "cat/150.JPG", "cat/jpg", "dog/190", "dog/z.b.jpg"]
    others = [f"dog/{number}.md" for number in range(40)] + ["dog/191", "dog/.192.jpg"]
    source = write_files(tmp_path / "in", dict.fromkeys(images, JPEG) | dict.fromkeys(others, "x"))
    (source / "dog/199again.jpg").symlink_to("199.jpg")

    units, notes = listed(source, out)

    assert [unit.name for unit in units] == sorted(images)
    assert [unit.files for unit in units] == [(storage.stat(f"{source}/{u.name}"),) for u in units]
    assert all(unit.note[1] == unit.name[:3] for unit in units)
    assert "Left out 41 files of other kinds: 40 .md, 1 no suffix." in notes
    assert "dog/.192.jpg" in notes
    assert "another name for a file that is read: dog/199again.jpg" in notes


@pytest.mark.parametrize(("last", "splits"), [("z_train", {"train", "test"}), ("zebra", {""})])
def test_names_tell_splits_only_if_the_last_one_does_too(tmp_path, out, last, splits):
    names = [f"cat/{number:03}_{('train', 'test')[number % 2]}.jpg" for number in range(100)]
    source = write_files(tmp_path / "in", dict.fromkeys([*names, f"cat/{last}.jpg"], JPEG))

    units, _ = listed(source, out)

    assert {unit.split for unit in units} == splits
    assert all(unit.split in unit.name for unit in units)
