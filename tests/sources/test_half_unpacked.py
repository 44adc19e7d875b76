"""A folder stands for the archive beside it only if it has all of that archive's files."""

import shutil

import pytest

import shardwright as sw


@pytest.fixture(params=["zip", "gztar"])
def folder(tmp_path, request):
    (folder := tmp_path / "in" / "sales").mkdir(parents=True)
    for day in (1, 2):
        (folder / f"day-{day}.csv").write_text("id\n1\n2\n")
    (folder / ".DS_Store").write_text("clutter")
    shutil.make_archive(folder, request.param, folder.parent, "sales")
    (folder / ".DS_Store").unlink()
    return folder


def test_a_whole_folder_is_read_even_if_its_files_were_moved_or_renamed(folder):
    (folder / "sales").mkdir()
    (folder / "day-1.csv").rename(folder / "sales" / "day-1.csv")
    (folder / "day-2.csv").rename(folder / "sales" / "day-02.csv")

    assert sw.plan(folder.parent).rows == 4


def test_a_missing_file_stops_the_run(folder):
    (folder / "day-2.csv").unlink()

    with pytest.raises(sw.SourceError, match=r"sales lacks 1 file of .*day-2\.csv"):
        sw.plan(folder.parent)
    assert (sw.plan(folder).rows, sw.plan(next(folder.parent.glob("sales.*"))).rows) == (2, 4)


def test_a_file_that_was_cut_stops_the_run(folder):
    (folder / "day-2.csv").write_text("id\n1\n")

    with pytest.raises(sw.SourceError, match=r"day-2\.csv is shorter than in sales\."):
        sw.plan(folder.parent)
