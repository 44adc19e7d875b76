"""Daily runs against MinIO, with all that befalls a nightly job, beside a plain model.

DAYS=365 plays a year, and with `-s` prints what the runs cost. Only runs to be killed are forks.
"""

import http.client
import os
import random
import statistics
import struct
import time
import types
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tensorflow.core.example.example_pb2 import SequenceExample

import shardwright as sw
from shardwright import storage
from shardwright.conversion import staging
from shardwright.dataset import manifest
from tests.pipelines.killing import started_killer
from tests.stores import files_in, point_at

DAYS = int(os.environ.get("DAYS", "7"))
IS_LONG = DAYS > 30
KEPT_DAYS = 60 if IS_LONG else 3
DAY = 86_400
SPLITS = ("train", "test")
COMPARED = (10 if IS_LONG else 4, DAYS)
"""The days whose costs are compared. Each brings one file, with returning users in it."""


class Model:
    """What the data set should hold, by the rules in the manual."""

    def __init__(self):
        self.files = {}
        """For each file that has been converted: the day of its span, and its events."""
        self.users = {}
        """For each user: the day of the span with their record, and their events by file."""
        self.pruned = set()

    def convert(self, day, source):
        listed = {name: events for name, events in source.items() if name not in self.pruned}
        stale = {at for name, (at, was) in self.files.items() if listed.get(name, was) != was}
        names = [n for n in listed if n not in self.files or self.files[n][0] in stale]
        for user, (at, by_file) in list(self.users.items()):
            left = {name: events for name, events in by_file.items() if name not in names}
            self.users[user] = (day if left != by_file or at in stale else at), left
            if not left:
                del self.users[user]
        for name in names:
            self.files[name] = day, listed[name]
            for user, *event in listed[name]:
                by_file = self.users.get(user, (day, {}))[1]
                self.users[user] = day, by_file | {name: [*by_file.get(name, ()), event]}

    def prune(self, day):
        self.pruned |= {name for name, (at, _) in self.files.items() if at < day - KEPT_DAYS}
        self.files = {name: one for name, one in self.files.items() if name not in self.pruned}
        self.users = {user: one for user, one in self.users.items() if one[0] >= day - KEPT_DAYS}

    def records(self):
        return {
            user: sorted(event for events in by_file.values() for event in events)
            for user, (_, by_file) in self.users.items()
        }


class Source:
    """A file of events for each day. An event is a user, a time and an item."""

    def __init__(self, folder, rng):
        self.folder, self.rng, self.files = folder, rng, {}

    def write(self, day):
        # Users come for a few weeks, some for good.
        recent = (max(0, 10 * day - int(self.rng.expovariate(1 / 60))) for _ in range(36))
        users = [*recent, *self.rng.choices(range(8), k=4)]
        times = self.rng.sample(range(day * DAY, (day + 1) * DAY), len(users))
        items = [f"item{self.rng.randrange(5 + day // 3)}" for _ in users]
        self.files[f"{day:03d}"] = [*zip(users, times, items, strict=True)]
        pq.write_table(
            pa.table({"user": users, "time": times, "item": items}), sink := pa.BufferOutputStream()
        )
        storage.write_bytes(f"{self.folder}/{day:03d}.parquet", sink.getvalue().to_pybytes())


def records_in(out, splits_of_users):
    names, found = manifest.read_manifest(out).dataset_schema.features["item"].names, {}
    for split in SPLITS:
        for data in map(storage.read_bytes, manifest.read_manifest(out).shard_paths(out, split)):
            at = 0
            while at < len(data):
                (size,) = struct.unpack_from("<Q", data, at)
                record = SequenceExample.FromString(data[at + 12 : at + 12 + size])
                (user,) = record.context.feature["user"].int64_list.value
                times, items = (
                    [
                        step.int64_list.value[0]
                        for step in record.feature_lists.feature_list[key].feature
                    ]
                    for key in ("time", "item")
                )
                assert user not in found
                assert splits_of_users.setdefault(user, split) == split
                found[user] = [[when, names[item]] for when, item in zip(times, items, strict=True)]
                at += size + 16
    return found


@pytest.fixture
def requests(monkeypatch):
    sent, real = [], http.client.HTTPConnection.putrequest

    def counted(connection, method, *arguments, **options):
        sent.append(method)
        return real(connection, method, *arguments, **options)

    monkeypatch.setattr(http.client.HTTPConnection, "putrequest", counted)
    return sent


def test_a_run_asks_nothing_about_each_earlier_span(any_store, requests):
    source, costs = Source(f"{any_store}/in", random.Random(0)), []
    for day in range(1, 13):
        source.write(day)
        requests.clear()
        sw.convert(source.folder, f"{any_store}/out", incremental=True, verify=False)
        costs.append(len(requests))

    # The ledger is written anew every fifth night.
    assert 0 < costs[11] <= costs[6] + 8


def test_daily_runs_hold_the_models_records_at_a_steady_cost(s3_endpoint, monkeypatch, requests):
    folder, rng, start = point_at(monkeypatch, "s3", s3_endpoint), random.Random(0), time.time()
    clock = types.SimpleNamespace(time=lambda: start + day * DAY)
    monkeypatch.setattr(manifest, "time", clock)
    # A killed run has been silent for a day by the next one.
    monkeypatch.setattr(staging, "_SILENCE_NS", 0)
    source, out, model = Source(f"{folder}/in", rng), f"{folder}/out", Model()
    job = {"source": source.folder, "output": out, "incremental": True, "on_missing": "keep"}
    job |= {"group_by": "user", "order_by": "time", "split": "train=.7,test=.3"}
    job |= {"older_than": f"{KEPT_DAYS}d", "compact": True}
    job |= {"schema": {"features": {"item": {"type": "label"}}}}
    late, splits, costs, events = [], {}, {}, Counter()

    def befalls(name, every, short_on):
        happens = day not in (1, *COMPARED) and (
            rng.random() < 1 / every if IS_LONG else day == short_on
        )
        events[name] += happens
        return happens

    with started_killer() as ask:
        for day in range(1, DAYS + 1):
            if befalls("late files", 15, 2):
                late.append(day)
            else:
                source.write(day)
            if late and befalls("late arrivals", 4, 3):
                source.write(late.pop(0))
            if befalls("rewrites", 12, 5):
                source.write(int(rng.choice(sorted(source.files)[-20 if IS_LONG else -2 :])))
            states = [model.records()]
            model.convert(day, source.files)
            states.append(model.records())
            model.prune(day)
            if befalls("kills", 40, 6):
                moment = {"change": rng.randrange(100), "now": clock.time()}
                answer = ask(job | {"verify": False}, **moment)
                events["kills that came too late"] += answer["ended"]
                assert records_in(out, splits) in (*states, model.records())

            requests.clear()
            began = time.perf_counter(), time.process_time()
            sw.convert(**job)
            costs[day] = (
                len(requests),
                time.perf_counter() - began[0],
                time.process_time() - began[1],
            )

            assert records_in(out, splits) == model.records(), f"on day {day}"

    assert sw.verify(out).records == len(model.users)
    last = manifest.read_manifest(out)
    held = {name.partition("/")[0] for name in files_in(out)}
    assert held == {"manifest.json", last.ledger, *(span.name for span in last.spans)}
    assert model.pruned
    assert len(last.spans) <= 3
    assert any(span.members for span in last.spans)
    print(f"\n{DAYS} days: {dict(events)}, {len(model.pruned)} files pruned")
    for day in COMPARED:
        around = [costs[one] for one in costs if abs(one - min(day, DAYS - 4)) <= 4]
        medians = map(statistics.median, zip(*around, strict=True))
        words = "{:.0f} requests, {:.2f} s, {:.2f} s of processor time".format
        print(f"run {day}: {words(*costs[day])}; median of nine there: {words(*medians)}")
    print(f"most requests in a run: {max(costs.values())[0]}")
    assert costs[DAYS][0] <= 1.5 * costs[COMPARED[0]][0]
