"""SIGKILL at seeded moments. `make kill-test` runs 200 rounds."""

import os
import random
import shutil
from collections import Counter

import numpy as np
import pytest

import shardwright as sw
from tests.pipelines.killing import started_killer
from tests.support import column, shard_bytes, write_parquet

ROUNDS = int(os.environ.get("KILL_ROUNDS", "9"))


@pytest.fixture
def convert():
    with started_killer() as run:

        def ask(options, **moment):
            answer = run(options, **moment)
            assert "error" not in answer
            return answer

        yield ask


def write_day(folder, day, first):
    ids = np.arange(first, first + 3000)
    write_parquet(folder / f"{day}.parquet", {"id": ids, "text": [f"{i:1500}" for i in ids]})


def state_of(out):
    return column(out, "id") if (out / "manifest.json").exists() else None


def test_a_killed_run_leaves_the_old_or_the_new_state_and_a_rerun_finishes_it(
    convert, tmp_path, out
):
    source, start = tmp_path / "in", tmp_path / "start"
    common = {"source": str(source), "output": str(out), "shard_size": "4MB", "verify": False}
    for day in (1, 2):
        write_day(source, day, 10_000 * day)
        convert(common | {"output": str(start), "incremental": True})
    write_day(source, 2, 50_000)
    write_day(source, 3, 60_000)
    kinds = {
        "first": {"shuffle": True},
        "overwrite": {"overwrite": True},
        "incremental": {"incremental": True},
    }

    def reset(kind):
        shutil.rmtree(out, ignore_errors=True)
        if kind != "first":
            shutil.copytree(start, out)

    undisturbed = {}
    for kind, options in kinds.items():
        reset(kind)
        undisturbed[kind] = (
            state_of(out),
            convert(common | options),
            state_of(out),
            shard_bytes(out),
        )
    rng, outcomes = random.Random(8), Counter()
    for number in range(ROUNDS):
        kind = list(kinds)[number % 3]
        old, timing, new, shards = undisturbed[kind]
        # By the clock; before any change to a file; and before one of the last, in publishing.
        moment = [
            {"seconds": rng.uniform(0, timing["seconds"])},
            {"change": rng.randrange(timing["changes"])},
            {"change": rng.randrange(timing["changes"] // 2, timing["changes"])},
        ][number // 3 % 3]
        reset(kind)

        ended = convert(common | kinds[kind], **moment)["ended"]

        found = state_of(out)
        assert found in (old, new), (kind, moment)
        outcomes["ended first" if ended else "killed, new" if found == new else "killed, old"] += 1
        convert(common | kinds[kind] | ({"overwrite": True} if kind == "first" else {}))
        assert shard_bytes(out) == shards, (kind, moment)
        assert sorted(sw.files(out)) == sorted(map(str, out.glob("span-*/train-*.tfrecord")))
        assert len(list(out.glob("span-*"))) == (2 if kind == "incremental" else 1), (kind, moment)
        assert not (out / "_staging").exists(), (kind, moment)
    print(f"\n{ROUNDS} rounds: {dict(outcomes)}")
    assert outcomes["ended first"] <= ROUNDS // 3
