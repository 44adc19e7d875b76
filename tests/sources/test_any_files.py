"""`--format files`: any file, as its path and its bytes."""

import pytest

import shardwright as sw

FILES = {
    "train/a.nii.gz": b"\x1f\x8b not really",
    "train/deep/no_suffix": b"\0\xff",
    "train/empty.txt": b"",
    "test/b.png": b"\x89PNG\r\n\x1a\n cut short",
}


@pytest.fixture
def source(tmp_path):
    for name, content in (FILES | {"train/.DS_Store": b"x"}).items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(content)
    return tmp_path / "in"


def test_every_file_is_a_record_in_its_folders_split(source, out):
    sw.convert(source, out, format="files")

    for split in ("train", "test"):
        records = sw.load(out, split=split).as_numpy_iterator()
        assert {one["path"].decode(): one["bytes"] for one in records} == {
            name: content for name, content in FILES.items() if name.startswith(split)
        }


def test_it_is_suggested_and_never_chosen(source):
    with pytest.raises(sw.SourceError, match="--format files"):
        sw.plan(source / "train" / "a.nii.gz")
    assert sw.plan(source / "train" / "a.nii.gz", format="files").rows == 1
