"""On one machine no core waits for another's share, and proving begins before converting ends."""

import threading
from pathlib import Path

import numpy as np
import pytest

import shardwright as sw
from shardwright.conversion import convert_task
from shardwright.dataset import proving
from shardwright.records.shards import Joiner
from tests.support import column, write_parquet

ROWS, FILES = 50, 6
OPTIONS = {"shard_size": "4MB", "workers": 2}


@pytest.fixture
def source(tmp_path):
    """A task and a shard for each file."""
    rng = np.random.default_rng(0)
    for file in range(FILES):
        ids = np.arange(ROWS) + file * ROWS
        write_parquet(
            tmp_path / f"in/{file}.parquet", {"id": ids, "x": [rng.bytes(80_000) for _ in ids]}
        )
    return tmp_path / "in"


def hold_task(monkeypatch, name, until, done=lambda: None):
    convert = convert_task._convert

    def held(job, plan, task, destination):
        if task.pieces[0].unit.name == name:
            assert until.wait(60)
        receipt = convert(job, plan, task, destination)
        done()
        return receipt

    monkeypatch.setattr(convert_task, "_convert", held)


def test_a_free_worker_takes_every_task_behind_a_slow_one(source, out, monkeypatch):
    others_done, finished = threading.Event(), []

    def done():
        finished.append(1)
        if len(finished) == FILES - 1:
            others_done.set()

    hold_task(monkeypatch, "0.parquet", others_done, done)

    sw.convert(source, out, **OPTIONS)

    assert column(out, "id") == list(range(ROWS * FILES))


def test_each_published_file_is_the_one_that_was_proved_early(source, out, monkeypatch):
    check, proved, inodes = proving.check, threading.Event(), []

    def noted(claim, advance):
        inodes.append(Path(claim.path).stat().st_ino)
        problem = check(claim, advance)
        proved.set()
        return problem

    monkeypatch.setattr(proving, "check", noted)
    hold_task(monkeypatch, f"{FILES - 1}.parquet", proved)

    sw.convert(source, out, index=True, **OPTIONS)

    shards = sorted(out.glob("span-*/*.tfrecord"))
    assert sorted(inodes) == sorted(shard.stat().st_ino for shard in shards)
    assert [len(one.with_suffix(".index").read_text().splitlines()) for one in shards] == [
        ROWS
    ] * FILES
    assert not (out / "_staging").exists()


def test_a_fault_in_an_early_shard_stops_the_run_and_names_the_shard(source, out, monkeypatch):
    join, joined = Joiner.join, []

    def damaging(joiner, cuts, path):
        result = join(joiner, cuts, path)
        if "scratch" in Path(path).parts:
            joined.append(path)
            with open(path, "r+b") as shard:
                shard.seek(1000)
                shard.write(b"damage")
        return result

    monkeypatch.setattr(Joiner, "join", damaging)

    with pytest.raises(sw.VerificationError, match=r"5 of 6 shards(?s:.*)train-00000-of-00006"):
        sw.convert(source, out, **OPTIONS)
    assert not (out / "manifest.json").exists()
