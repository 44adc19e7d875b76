"""Old spans are removed and small ones joined, and later runs go on as if they had not been."""

import itertools
import json
import os
import runpy
import shutil
import time
import types

import pyarrow as pa
import pytest

import shardwright as sw
from shardwright.conversion.increments import changes
from shardwright.conversion.spans import upkeep
from shardwright.dataset import manifest
from tests.pipelines.killing import started_killer
from tests.pipelines.stored import stored
from tests.support import column, loaded, manifest_of, shard_bytes, write_parquet
from tests.test_released import VERSION_1

DAY = 86_400


class Nights:
    def __init__(self, folder, **options):
        self.source, self.out = folder / "in", folder / "out"
        self.options = {"incremental": True, "verify": False, "workers": 1} | options

    def deliver(self, day, ids=None, **more):
        ids = range(10 * day, 10 * day + 10) if ids is None else ids
        write_parquet(self.source / f"{day:02d}.parquet", {"id": list(ids), **more})

    def run(self, *days, **options):
        for day in days:
            self.deliver(day)
        return sw.convert(self.source, self.out, **self.options | options)

    def folders(self):
        return sorted(path.name for path in self.out.glob("span-*"))


@pytest.fixture
def nights(tmp_path):
    made = Nights(tmp_path)
    for day in range(3):
        made.run(day)
    return made


@pytest.fixture
def clock(monkeypatch):
    held = types.SimpleNamespace(now=time.time())
    monkeypatch.setattr(manifest, "time", types.SimpleNamespace(time=lambda: held.now))
    return held


def test_pruned_files_are_not_converted_again_even_if_they_are_corrected(nights):
    done = sw.prune(nights.out, keep_last=1)
    assert (len(done.pruned), done.pruned_records, done.records) == (2, 20, 10)
    assert len(nights.folders()) == 1

    nights.deliver(0, [77, *range(1, 10)])
    result = nights.run(3)
    assert "1 file that changed after being pruned" in " ".join(result.notes)
    sw.prune(nights.out, keep_last=1)
    assert nights.run().span is None
    assert stored(nights.out, "id") == [*range(30, 40)]
    assert sw.verify(nights.out).records == 10
    assert len([*nights.out.glob("*.ledger")]) == 1
    with pytest.raises(sw.UsageError, match="pruned or replaced"):
        sw.files(nights.out, spans=[1])

    nights.run(incremental=False, overwrite=True)
    assert (len(stored(nights.out, "id")), [*nights.out.glob("*.ledger")]) == (40, [])


def test_compacting_keeps_order_splits_label_ids_and_rejections(tmp_path):
    schema = {"features": {"shop": {"type": "label"}, "id": {"max": 1000}}}
    options = {"split": "train=.5,test=.5", "max_errors": 1, "index": True}
    nights = Nights(tmp_path, schema=schema, **options)
    for day, shop in enumerate(["north", "east", "best"]):
        more = {"extra": [1.5] * 20} if day else {}
        nights.deliver(day, [*range(20 * day, 20 * day + 19), 5000], shop=[shop] * 20, **more)
        nights.run()
    before = {split: repr(loaded(nights.out, split)) for split in ("train", "test")}
    second = column(nights.out, "id", "test", spans=[2])

    done = sw.compact(nights.out)

    assert nights.folders() == done.written
    assert len(shard_bytes(nights.out)) == len([*nights.out.glob("*/*.index")]) == 2
    assert {split: repr(loaded(nights.out, split)) for split in before} == before
    assert sw.schema(nights.out).features["shop"].names == ("north", "east", "best")
    assert column(nights.out, "id", "test", spans=[2]) == second
    assert column(nights.out, "id", "test", spans="latest:2")[: len(second)] == second
    assert sorted(column(nights.out, "id", ["train", "test"], spans=[1, 3], shuffle=True)) == [
        *range(19),
        *range(40, 59),
    ]
    reader = runpy.run_path(str(nights.out / done.written[0] / "reader.py"))
    assert [int(one) for one in reader["load"]("test", structure="id", spans=2)] == second
    with pytest.raises(sw.UsageError, match="shares its shards"):
        sw.files(nights.out, spans=[2])
    assert manifest_of(nights.out)["spans"][0]["verified"]
    assert sw.verify(nights.out).records == 57
    assert (sw.compact(nights.out).replaced, nights.run().span) == ([], None)

    sw.prune(nights.out, keep_last=2)
    (rejected,) = nights.out.glob("*/rejected.jsonl")
    files = [json.loads(line)["file"] for line in rejected.read_text().splitlines()]
    assert files == ["01.parquet", "02.parquet"]


def test_a_rewrite_of_a_compacted_file_converts_only_its_own_span_and_keeps_its_place(nights):
    sw.compact(nights.out)
    (nights.source / "00.parquet").unlink()
    nights.deliver(1, [100, 101])

    assert nights.run().read == 2
    assert stored(nights.out, "id") == [*range(10), 100, 101, *range(20, 30)]
    assert sw.verify(nights.out).records == 22

    sw.compact(nights.out, verify=False)
    nights.run(on_missing="drop")
    assert stored(nights.out, "id") == [100, 101, *range(20, 30)]


def test_an_expired_file_is_carried_out_of_a_joined_span_and_rows_keep_their_splits(tmp_path):
    nights = Nights(tmp_path, split="train=.5,test=.5", on_missing="replace")
    nights.run(0)
    nights.run(1, 2)
    nights.run(3)
    sw.compact(nights.out, verify=False)
    before = stored(nights.out, "id", "test")
    (nights.source / "01.parquet").unlink()
    nights.deliver(2, range(21, 30))
    with pytest.raises(sw.SchemaError, match="would move to another split"):
        nights.run()

    nights.deliver(2, [*range(20, 30), 99])
    nights.run()
    assert [one for one in stored(nights.out, "id", "test") if one != 99] == before
    assert sw.verify(nights.out).records == 41


def test_joined_spans_keep_their_own_ages(tmp_path, clock):
    nights = Nights(tmp_path)
    for day in range(3):
        nights.run(day)
        clock.now += 10 * DAY
    sw.compact(nights.out, verify=False)

    assert sw.prune(nights.out, older_than="25d", verify=False).pruned_records == 10
    assert stored(nights.out, "id") == [*range(10, 30)]
    assert nights.run().span is None
    with pytest.raises(sw.OutputError, match=r"(?s)no record would be left.*--keep-last 1 keeps"):
        sw.prune(nights.out, older_than="1d")


def test_only_small_spans_are_joined_and_each_fills_a_shard(tmp_path):
    nights = Nights(tmp_path, compression="gzip")
    for day, rows in enumerate([400, 400, 400, 400, 3000]):
        nights.deliver(day, [hash((day, row)) for row in range(rows)])
        nights.run()
    before, sizes = column(nights.out, "id"), [len(data) for _, data in shard_bytes(nights.out)]
    large = nights.folders()[-1]

    done = sw.compact(nights.out, shard_size=int(2.5 * sizes[0]))

    assert [len(names) for names in done.rewritten] == [3]
    assert large in nights.folders()
    assert (len(shard_bytes(nights.out)), column(nights.out, "id")) == (3, before)


def test_a_dry_run_tells_and_changes_nothing(nights, cli):
    before = sorted(nights.out.rglob("*")), manifest_of(nights.out)

    assert (
        "Would prune 10 records of 1 span"
        in cli("prune", nights.out, "--keep-last=2", "--dry-run")[1]
    )
    told = json.loads(cli("compact", nights.out, "--dry-run", "--json")[1])

    assert (told["rewritten"], told["spans"]) == ([nights.folders()], 1)
    assert (sorted(nights.out.rglob("*")), manifest_of(nights.out)) == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "say what to prune"),
        (["--keep-last=0"], "greater than 0"),
        (["--older-than=30"], "not a time"),
        (["--older-than=6m"], "minutes or months"),
        (["--older-than=1d", "--keep-last=1"], "by number or by age"),
    ],
)
def test_a_doubtful_request_is_refused(cli, out, arguments, words):
    code, _, error = cli("prune", out, *arguments)
    assert (code, words in error) == (2, True)


def test_a_job_file_asks_for_both_after_each_run(tmp_path, cli):
    nights, job = Nights(tmp_path), tmp_path / "job.yaml"
    job.write_text("{source: in, output: out, incremental: true, keep_last: 3, compact: true}")
    for day in range(5):
        nights.deliver(day)
        code, said, _ = cli("convert", "--job", job, "--no-verify")

    assert (code, "Pruned 10 records of 1 span" in said) == (0, True)
    assert stored(nights.out, "id") == [*range(20, 50)]
    assert [len(span["members"]) for span in manifest_of(nights.out)["spans"]] == [2, 0]


def test_a_damaged_span_is_not_joined_and_holds_back_no_new_records(nights):
    first, second, _ = sorted(nights.out.glob("*/*.tfrecord"))
    shutil.copy(second, first)

    with pytest.raises(
        sw.OutputError, match=r"(?s)was published, and then.*tfrecord is missing or"
    ):
        nights.run(3, compact=True)

    assert len(nights.folders()) == len(manifest_of(nights.out)["spans"]) == 4
    assert not (nights.out / "_staging").exists()


def test_replaced_spans_wait_for_their_readers(nights, clock):
    old, reading = nights.folders(), sw.load(nights.out, structure="id")
    (joined,) = sw.compact(nights.out, keep_replaced="48h", verify=False).written
    clock.now += DAY
    newest = nights.run(3).span

    assert [int(one) for one in reading] == [*range(30)]
    assert nights.folders() == [*old, joined, newest]
    assert sw.verify(nights.out).records == 40

    clock.now += DAY + 2
    nights.run()
    assert nights.folders() == [joined, newest]
    with pytest.raises(Exception, match="--keep-replaced 48h"):
        list(reading)


@pytest.mark.parametrize("step", ["rewritten", "commit"])
def test_compacting_loses_to_a_run_that_publishes_first(nights, monkeypatch, step):
    real = getattr(upkeep, step)

    def after_a_rival(*arguments):
        monkeypatch.setattr(upkeep, step, real)
        nights.deliver(1, [100])
        nights.run()
        return real(*arguments)

    monkeypatch.setattr(upkeep, step, after_a_rival)
    with pytest.raises(sw.OutputError, match="another run published"):
        sw.compact(nights.out, verify=False)

    assert stored(nights.out, "id") == [*range(10), 100, *range(20, 30)]
    assert len(nights.folders()) == 3


def test_a_conversion_loses_to_a_compaction_that_removed_what_it_reads(nights, monkeypatch):
    real = changes.select

    def after_a_rival(*arguments):
        sw.compact(nights.out, verify=False)
        return real(*arguments)

    monkeypatch.setattr(changes, "select", after_a_rival)
    with pytest.raises(sw.OutputError, match="another run published"):
        nights.run(3)
    assert stored(nights.out, "id") == [*range(30)]


def test_a_kill_leaves_the_old_data_set_or_the_new_one(nights, tmp_path):
    sw.compact(nights.out, verify=False)
    nights.run(3)
    options, states = {"path": str(tmp_path / "copy"), "keep_last": 3, "verify": False}, set()
    with started_killer() as ask:
        for change in itertools.count(0, int(os.environ.get("KILL_EVERY", "17"))):
            shutil.rmtree(copy := options["path"], ignore_errors=True)
            shutil.copytree(nights.out, copy)
            if ask(options, command="prune", change=change)["ended"]:
                break
            states.add(tuple(stored(copy, "id")))
            sw.prune(**options)
            assert stored(copy, "id") == [*range(10, 40)]
            after = manifest_of(copy)
            names = {"manifest.json", after["ledger"], *(span["name"] for span in after["spans"])}
            assert set(os.listdir(copy)) == names
    assert states == {tuple(range(40)), tuple(range(10, 40))}


def test_a_data_set_that_reads_a_compacted_one_stores_nothing_twice(nights, tmp_path):
    options = {"output": tmp_path / "next", "incremental": True, "verify": False}
    sw.convert(nights.out, **options)
    sw.compact(nights.out, verify=False)
    sw.prune(nights.out, keep_last=2, verify=False)
    nights.run(3)

    sw.convert(nights.out, **options)
    assert stored(tmp_path / "next", "id") == [*range(10, 40)]


def test_format_1_is_compacted_and_pruned(out):
    shutil.copytree(VERSION_1 / "rows", out)
    before = repr([loaded(out), loaded(out, "test")])

    sw.compact(out)

    assert repr([loaded(out), loaded(out, "test")]) == before
    assert (column(out, "id", spans=[2]), sw.verify(out).records) == ([4], 4)
    assert manifest_of(out)["format_version"] == 2
    with pytest.raises(sw.OutputError, match="split 'test'"):
        sw.prune(out, keep_last=1)


def test_format_1_grows_and_loses_its_first_span(tmp_path, out):
    shutil.copytree(VERSION_1 / "sequences", out)
    tags = pa.array([[4]])
    more = write_parquet(tmp_path / "more.parquet", {"user": ["c"], "time": [9], "tags": tags})
    options = {"group_by": "user", "order_by": "time", "compression": "gzip"}

    sw.convert(more, out, incremental=True, keep_last=1, **options)

    assert (column(out, "time"), sw.verify(out).records) == ([[9]], 1)
