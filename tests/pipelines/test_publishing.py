import errno
import json
import os
import socket
import threading

import numpy as np
import pytest

import shardwright as sw
from shardwright.conversion import convert_task
from shardwright.records.shards import Joiner
from shardwright.storage import sinks
from tests.support import column, manifest_of, shard_bytes, write_parquet


@pytest.fixture
def old(tmp_path, out):
    """A published data set, and a check that it is still whole."""
    sw.convert(write_parquet(tmp_path / "old.parquet", {"x": [1, 2, 3]}), out)
    before = manifest_of(out), shard_bytes(out)
    return lambda: (manifest_of(out), shard_bytes(out)) == before and column(out, "x") == [1, 2, 3]


@pytest.fixture
def new(tmp_path):
    return write_parquet(tmp_path / "new" / "new.parquet", {"x": [7, 8]})


def test_a_data_set_is_a_manifest_and_one_span_which_a_glob_finds(old, out):
    manifest = manifest_of(out)

    (span,) = manifest["spans"]
    assert manifest["format_version"] == 2
    assert sorted(path.name for path in out.iterdir()) == ["manifest.json", span["name"]]
    assert sw.files(out) == [str(path) for path in out.glob("span-*/train-*.tfrecord")]
    assert (span["read"], span["written"], span["rejected"], span["source_files"]) == (3, 3, 0, 1)
    assert span["created"].endswith("+00:00")
    assert {"shardwright", "tensorflow", "pyarrow"} <= set(span["versions"])


def test_an_existing_data_set_is_refused(old, new, out):
    with pytest.raises(
        sw.OutputError, match=r"already holds a data set.\nReplace it with --overwrite"
    ):
        sw.convert(new, out)

    assert old()


def test_overwriting_removes_only_what_we_wrote(old, new, out):
    (old_span,) = out.glob("span-*")
    theirs = [out / "notes.txt", old_span / "mine.tfrecord", out / "_staging" / "mine" / "a"]
    theirs.append(out / "span-00009-0123456789ab" / "a")
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("theirs")

    result = sw.convert(new, out, overwrite=True)

    assert column(out, "x") == [7, 8]
    assert result.replaced == [old_span.name]
    assert [path.read_text() for path in theirs] == ["theirs"] * 4
    assert list(old_span.iterdir()) == [old_span / "mine.tfrecord"]


def test_a_foreign_manifest_is_never_replaced(new, out):
    out.mkdir()
    (out / "manifest.json").write_text('{"name": "my web app"}')

    with pytest.raises(sw.OutputError, match="not a Shardwright manifest"):
        sw.convert(new, out, overwrite=True)

    assert manifest_of(out) == {"name": "my web app"}


def test_a_newer_format_is_refused_by_name(old, out):
    (out / "manifest.json").write_text(json.dumps(manifest_of(out) | {"format_version": 3}))

    with pytest.raises(sw.OutputError, match=r"format version 3.*Upgrade"):
        sw.load(out)


@pytest.mark.parametrize("files", [0, 1])
def test_a_source_without_records_is_an_error(tmp_path, out, files):
    (tmp_path / "empty").mkdir()
    for _ in range(files):
        write_parquet(tmp_path / "empty" / "a.parquet", {"x": np.zeros(0)})

    with pytest.raises(sw.SourceError, match="has no records"):
        sw.convert(tmp_path / "empty", out)

    assert not out.exists()


def test_a_full_disk_gives_one_message(old, new, out, monkeypatch):
    def write_to_full_disk(descriptor, data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(sinks.os, "write", write_to_full_disk)
        with pytest.raises(sw.OutputError, match=r"No space left on device.*\nFree some space"):
            sw.convert(new, out, overwrite=True)

    assert old()
    assert not list(out.glob("_staging/**/*.tfrecord"))


def test_an_unwritable_output_gives_one_message(new, tmp_path):
    (tmp_path / "file").write_text("")

    with pytest.raises(sw.OutputError, match=r"cannot write to .*file/out: Not a directory"):
        sw.convert(new, tmp_path / "file" / "out")
    with pytest.raises(sw.OutputError, match="is a file"):
        sw.convert(new, tmp_path / "file")


@pytest.mark.parametrize("source", ["new", "new/**", "n*"])
def test_an_output_inside_the_source_is_refused(new, tmp_path, source):
    with pytest.raises(sw.UsageError, match="lies inside the source"):
        sw.convert(tmp_path / source, tmp_path / "new" / "out")

    assert list(new.parent.iterdir()) == [new]


def test_a_source_that_vanishes_is_named(old, new, out, monkeypatch):
    convert = convert_task.convert_task
    monkeypatch.setattr(
        convert_task, "convert_task", lambda *given: (new.unlink(), convert(*given))[1]
    )

    with pytest.raises(sw.SourceError, match=r"new.parquet has vanished"):
        sw.convert(new, out, overwrite=True)

    assert old()


def test_a_file_that_changes_while_it_is_read_is_not_published(old, new, out, monkeypatch):
    convert = convert_task.convert_task

    def change_first(*given):
        write_parquet(new, {"x": [8, 7]})
        return convert(*given)

    monkeypatch.setattr(convert_task, "convert_task", change_first)

    with pytest.raises(sw.SourceError, match=r"new.parquet changed while it was being read"):
        sw.convert(new, out, overwrite=True)

    assert old()


def test_of_two_overlapping_runs_one_wins_and_the_other_says_so(
    old, new, tmp_path, out, monkeypatch
):
    rival = write_parquet(tmp_path / "rival.parquet", {"x": [5]})
    join, waiting = Joiner.join, [rival]

    def let_the_rival_finish_first(*given):
        if waiting:
            thread = threading.Thread(
                target=sw.convert, args=(waiting.pop(), out), kwargs={"overwrite": True}
            )
            thread.start()
            thread.join()
        # Fails if the rival has touched this live run's parts.
        return join(*given)

    monkeypatch.setattr(Joiner, "join", let_the_rival_finish_first)

    with pytest.raises(sw.OutputError, match="another run published"):
        sw.convert(new, out, overwrite=True)

    assert column(out, "x") == [5]
    assert sw.files(out) == [str(path) for path in out.glob("span-*/train-*.tfrecord")]


def test_every_file_is_flushed_before_the_manifest_appears(new, out, monkeypatch):
    flushed, fsync = set(), os.fsync

    def note(descriptor):
        if not (out / "manifest.json").exists():
            flushed.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", note)

    sw.convert(new, out)

    assert [path for path in [out, *out.rglob("*")] if path.stat().st_ino not in flushed] == []


def test_a_local_run_opens_no_socket(new, out, monkeypatch):
    import grpc

    used = []
    monkeypatch.setattr(grpc, "server", lambda *given, **_: used.append(given))
    for name in ("bind", "connect", "connect_ex"):
        monkeypatch.setattr(socket.socket, name, lambda _, address: used.append(address))

    assert sw.convert(new, out, runner="DirectRunner", workers=3).written == 2
    assert used == []
