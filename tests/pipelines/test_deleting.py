"""A run deletes only what is provably its own and dead, on any filesystem."""

import errno
import fcntl
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

import shardwright as sw
from shardwright import storage
from shardwright.conversion import staging
from tests.stores import files_in
from tests.support import column, write_parquet


@pytest.fixture
def source(tmp_path):
    write_parquet(tmp_path / "source/a.parquet", {"id": [1, 2, 3]})
    return tmp_path / "source"


def test_a_linked_span_is_unlinked_and_not_emptied(source, out, tmp_path):
    other = tmp_path / "other"
    span = sw.convert(source, other, verify=False).span
    before = files_in(other)
    out.mkdir()
    shutil.copy(other / "manifest.json", out)
    (out / span).symlink_to(other / span)

    result = sw.convert(source, out, overwrite=True, verify=False)

    assert files_in(other) == before
    assert sorted(os.listdir(out)) == ["manifest.json", result.span]


def test_what_only_looks_like_a_run_stays(source, out, tmp_path):
    theirs = [out / "_staging/202401011200/ended", tmp_path / "elsewhere/ended"]
    for path in theirs:
        path.parent.mkdir(parents=True)
        path.write_text("theirs")
        os.utime(path, (0, 0))
    (out / "_staging/202401011300").mkdir()
    (out / "_staging/shardwright-0123456789ab").symlink_to(tmp_path / "elsewhere")

    sw.convert(source, out, overwrite=True, verify=False)

    assert [path.read_text() for path in theirs] == ["theirs"] * 2
    assert len(os.listdir(out / "_staging")) == 3


def test_on_nfs_a_failing_run_leaves_a_live_run_alone(source, out, monkeypatch):
    flock, swap = fcntl.flock, storage.swap

    def as_between_hosts(descriptor, operation):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                raise OSError(errno.EBADF, os.strerror(errno.EBADF))
            flock(descriptor, operation)

    def after_a_failing_run(*arguments):
        with pytest.raises(sw.SourceError):
            sw.convert(source / "absent", out)
        return swap(*arguments)

    monkeypatch.setattr(fcntl, "flock", as_between_hosts)
    monkeypatch.setattr(storage, "swap", after_a_failing_run)
    result = sw.convert(source, out)

    assert column(out, "id") == [1, 2, 3]
    assert sorted(os.listdir(out)) == ["manifest.json", result.span]


def test_a_lock_excludes_though_its_file_comes_and_goes(tmp_path):
    counter = tmp_path / "counter"
    counter.write_text("0")

    def add(_):
        with storage.locked(str(counter)):
            counter.write_text(str(int(counter.read_text()) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(400)))
    assert (counter.read_text(), os.listdir(tmp_path)) == ("400", ["counter"])


@pytest.fixture(params=[errno.ENOTSUP, errno.EMFILE])
def gcsfuse(request, monkeypatch):
    """It has no hard links, and refuses to rename a folder with one of these errors."""
    rename = os.rename

    def refuse(*paths):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(os, "rename", lambda a, b: (refuse if os.path.isdir(a) else rename)(a, b))


def test_an_output_that_cannot_rename_a_folder_is_published(source, out, gcsfuse):
    sw.convert(source, out)
    result = sw.convert(source, out, overwrite=True)
    assert sw.verify(out).records == 3
    assert sorted(os.listdir(out)) == ["manifest.json", result.span]


def test_a_second_attempt_finishes_moving_a_span(tmp_path):
    moved = {"contents.txt": "a\nb\n", "a": "shard"}
    for folder, files in {"final": moved, "built": {"contents.txt": "b\n", "b": "shard"}}.items():
        for name, text in files.items():
            storage.write_bytes(str(tmp_path / folder / name), text.encode())

    staging.place_span(str(tmp_path / "built"), str(tmp_path / "final"))

    found = {path.name: path.read_text() for path in (tmp_path / "final").iterdir()}
    assert found == moved | {"b": "shard"}


def test_the_advice_to_overwrite_counts_what_would_go(source, out):
    sw.convert(source, out, verify=False)
    with pytest.raises(sw.OutputError, match="--overwrite, which deletes its 3 records"):
        sw.convert(source, out)
