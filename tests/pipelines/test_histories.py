"""Seeded histories of a source and its nightly job, against a plain list of the rows.

HISTORIES=200 runs so many. The runs that are to be killed are in forks.
"""

import itertools
import os
import random
import re
from collections import Counter

import pyarrow as pa
import pytest

import shardwright as sw
from tests.pipelines.killing import started_killer
from tests.pipelines.stored import stored
from tests.support import write_parquet

HISTORIES = int(os.environ.get("HISTORIES", "3"))
NIGHTS = 8
SPLITS = ("train", "test")


@pytest.fixture(scope="module")
def ask():
    with started_killer() as run:
        yield run


class Source:
    """A folder for each day, with one file in each, and the same in plain lists."""

    def __init__(self, folder, rng):
        self.folder, self.rng, self.numbers = folder, rng, itertools.count()
        self.files = {}
        """For each day, its file's name and its rows' ids."""
        self.types = {}
        self.shifted = set()
        """The days whose rows have changed places since the last run."""

    def ids(self, rows):
        return list(itertools.islice(self.numbers, rows))

    def write(self, day, ids, name=None, kind=None):
        name, kind = name or self.files[day][0], kind or self.types.get(day, pa.int64())
        users = pa.array([one % 50 for one in ids]).cast(kind)
        write_parquet(self.folder / day / name, {"id": ids, "user": users})
        self.files[day], self.types[day] = (name, ids), kind

    def path(self, day):
        return self.folder / day / self.files[day][0]

    def add(self, _):
        self.write(f"day{next(self.numbers)}", self.ids(self.rng.randint(40, 80)), "part-0.parquet")

    def append(self, day):
        self.write(day, self.files[day][1] + self.ids(5))

    def delete_a_row(self, day):
        self.write(day, self.files[day][1][1:])
        self.shifted.add(day)

    def swap_two_rows_unseen(self, day):
        before, (first, second, *rest) = self.path(day).stat(), self.files[day][1]
        self.write(day, [second, first, *rest])
        os.utime(self.path(day), ns=(before.st_atime_ns, before.st_mtime_ns))
        self.shifted.add(day)

    def rename(self, day):
        self.path(day).unlink()
        self.write(day, self.files[day][1] + self.ids(1), f"part-{next(self.numbers)}.parquet")

    def retype(self, day):
        self.write(day, self.files[day][1], kind=self.rng.choice([pa.int8(), pa.int32()]))

    def touch(self, day):
        self.path(day).touch()

    def remove(self, day):
        if len(self.files) > 1:
            self.path(day).unlink()
            del self.files[day]

    def change(self):
        changes = [self.add, self.add, self.append, self.delete_a_row, self.swap_two_rows_unseen]
        changes += [self.rename, self.retype, self.touch, self.remove]
        self.rng.choice(changes)(self.rng.choice(sorted(self.files)))


def error_of(options):
    try:
        sw.convert(**options)
    except sw.SchemaError as error:
        return str(error)
    return ""


def rows_in(out):
    return sorted((one, split) for split in SPLITS for one in stored(out, "id", split))


@pytest.mark.parametrize("seed", range(HISTORIES))
def test_the_data_set_holds_the_rows_that_it_should(ask, tmp_path, out, seed):
    rng = random.Random(seed)
    source, by_user = Source(tmp_path / "in", rng), seed % 3 > 0
    job = {"source": str(source.folder), "output": str(out), "split": "train=.5,test=.5"}
    job |= {"split_by": "user" if by_user else None, "shuffle": seed % 2 == 1, "verify": False}
    source.add(None)
    source.add(None)
    first = rng.choice([{}, {"limit": 35}, {"incremental": True}])
    sw.convert(**job | first)
    published = dict(list(source.files.items())[: 1 if "limit" in first else 2])
    published = {day: (name, ids[: first.get("limit")]) for day, (name, ids) in published.items()}
    splits, outcomes = {}, Counter()

    for _ in range(NIGHTS):
        before = rows_in(out)
        if seed % 2 == 0 and rng.random() < 0.5:
            sw.compact(out, verify=False)
            assert rows_in(out) == before
        for one, split in before:
            assert splits.setdefault(one % 50 if by_user else one, split) == split
        for _ in range(rng.randint(0, 2)):
            source.change()
        choice = rng.choice([None, "replace", "replace", "replace", "keep", "drop"])
        options = job | {"incremental": True, "on_missing": choice}
        gone = {
            day: file
            for day, file in published.items()
            if file[0] != source.files.get(day, [None])[0]
        }
        renamed = gone.keys() & source.files.keys()
        if choice == "keep" and renamed:
            choice = options["on_missing"] = "replace"
        kept = {} if choice == "drop" else {d: f for d, f in gone.items() if d not in renamed}
        expected = sorted(one for _, ids in (kept | source.files).values() for one in ids)

        if rng.random() < 0.3 and not ask(options, change=rng.randrange(70)).get("ended", True):
            outcomes["killed"] += 1
            assert rows_in(out) == before or [one for one, _ in rows_in(out)] == expected
        error = error_of(options)

        outcomes["stopped" if error else "ran"] += 1
        if not error:
            assert [one for one, _ in rows_in(out)] == expected
            published = kept | source.files
            source.shifted.clear()
            continue
        assert rows_in(out) == before
        if "--split-by" in error:
            assert not by_user
            assert source.shifted
            # The owner of the files undoes the change.
            for day in source.shifted & source.files.keys() & published.keys():
                ids = published[day][1]
                source.write(day, ids + sorted(set(source.files[day][1]) - set(ids)))
        elif "also holds the records" in error:
            assert kept
            assert choice != "replace" or job["shuffle"]
        else:
            assert re.search("which is gone, so it may hold the same", error), error
            assert renamed
            assert choice is None
    for one, split in rows_in(out):
        assert splits.setdefault(one % 50 if by_user else one, split) == split
    print(f"\nseed {seed}: {dict(outcomes)}")
