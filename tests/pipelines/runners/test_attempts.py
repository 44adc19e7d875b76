"""Steps that run twice, at the same moment, or after the job has ended, as on Dataflow."""

import dataclasses
import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import shardwright as sw
from shardwright import storage
from shardwright.conversion import attempts, infer_schema, status, verify_shards
from shardwright.conversion import publish as publishing
from shardwright.conversion.job_files import read_job
from shardwright.transforms.conversion import ListFiles, convert_files
from tests.stores import files_in, shards_in
from tests.support import column, write_parquet

STEPS = ["begin", "apply", "decide", "conclude"]
_real = {name: getattr(attempts, name) for name in STEPS}
_real_finish = verify_shards.join_and_prove


def _step(name, *arguments):
    """Found by name when the graph is unpickled, so that it sees the test's `_attempting`."""
    listed = (*arguments[:-1], list(arguments[-1])) if name != "begin" else arguments
    return _attempting(functools.partial(_attempt, name, listed))


def _attempt(name, arguments):
    outcome = _real[name](*arguments)
    return outcome if name == "conclude" else list(outcome)


def _attempting(attempt):
    return attempt()


@pytest.fixture
def attempting(monkeypatch):
    """Sets how each step is attempted: a function that is given one attempt to call."""

    def use(function):
        monkeypatch.setitem(globals(), "_attempting", function)
        for name in STEPS:
            monkeypatch.setattr(attempts, name, functools.partial(_step, name))

    return use


@pytest.fixture
def source(tmp_path):
    for file in range(2):
        ids = np.arange(60) + 60 * file
        write_parquet(tmp_path / f"source/{file}.parquet", {"id": ids, "user": ids % 7})
    return tmp_path / "source"


def without_launcher(source, output, **options):
    job = dataclasses.replace(read_job(source, output, options), awaited=False)
    pipeline = beam.Pipeline(FnApiRunner(), PipelineOptions([]))
    convert_files(pipeline | ListFiles(job), job)
    return pipeline.run()


def twice_in_turn(attempt):
    attempt()
    return attempt()


def twice_at_once(attempt):
    start = threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda _: (start.wait(), attempt())[1], range(2)))[1]


def contents(folder):
    return {name: storage.read_bytes(f"{folder}/{name}") for name in files_in(folder)}


def check_repeats(source, plain, output, attempting, repeat, **options):
    options |= {"shards": 2, "index": True}
    sw.convert(source, plain, **options)
    made = []
    attempting(lambda attempt: made.append(attempt) or repeat(attempt))

    without_launcher(source, output, **options)

    assert shards_in(output) == shards_in(plain)
    names = [sorted(map(storage.basename, files_in(folder))) for folder in (output, plain)]
    assert names[0] == names[1]
    published = contents(output)
    for late in made:
        late()
    assert contents(output) == published
    assert sw.verify(output).shards == 2


@pytest.mark.parametrize(
    ("repeat", "options"),
    [(twice_in_turn, {}), (twice_at_once, {"group_by": "user", "shuffle": True})],
)
def test_every_step_may_repeat(source, tmp_path, out, attempting, repeat, options):
    check_repeats(source, tmp_path / "plain", str(out), attempting, repeat, **options)


def test_every_step_may_repeat_in_a_store(source, out, any_store, attempting):
    check_repeats(source, out, f"{any_store}/out", attempting, twice_at_once)


def test_an_attempt_that_outlives_the_job_harms_nothing(source, any_store, monkeypatch):
    output, made = f"{any_store}/out", []
    monkeypatch.setitem(globals(), "_attempting", lambda attempt: made.append(attempt) or attempt())
    monkeypatch.setattr(verify_shards, "join_and_prove", _finish)
    without_launcher(source, output, shards=1, compression="gzip")
    published = contents(output)

    # It has found the run open, and gets to its parts only when they are gone.
    with pytest.raises(FileNotFoundError):
        made[0]()

    assert contents(output) == published


def _finish(*arguments):
    return _attempting(functools.partial(_real_finish, *arguments))


def test_a_crash_just_after_the_swap_is_made_good(source, out, monkeypatch):
    sw.convert(source, out, limit=1)
    swap = storage.swap

    def swap_and_fail(*arguments):
        swap(*arguments)
        raise ConnectionResetError

    monkeypatch.setattr(storage, "swap", swap_and_fail)
    result = sw.convert(source, out, overwrite=True)

    assert (result.read, result.records) == (120, 120)
    assert storage.children(str(out)) == ["manifest.json", result.span]


def test_a_run_that_is_stopped_while_it_publishes_stays_whole(source, any_store, monkeypatch):
    output, publish = f"{any_store}/out", publishing.publish

    def stopped_meanwhile(run, *arguments):
        status.close(run)
        return publish(run, *arguments)

    monkeypatch.setattr(publishing, "publish", stopped_meanwhile)
    without_launcher(source, output)

    assert column(output, "id") == list(range(120))
    assert not [name for name in files_in(output) if name.startswith("_staging")]


def _finish_badly(job, totals, packing):
    finished = _real_finish(job, totals, packing)
    if "00001-of" in packing.name:
        raise MemoryError("out of memory")
    return finished


def test_a_job_that_fails_alone_leaves_no_shard(source, any_store, monkeypatch):
    output = f"{any_store}/out"
    with monkeypatch.context() as patch:
        patch.setattr(verify_shards, "join_and_prove", _finish_badly)
        with pytest.raises(RuntimeError, match="MemoryError: out of memory"):
            without_launcher(source, output, shards=2)

    assert storage.children(output) == ["_staging"]
    assert sw.convert(source, output, shards=2).reused_tasks == 1


def test_an_error_among_lazy_items_is_reported_cleanly(source, out, monkeypatch):
    plan_tasks = infer_schema.divide_into_tasks

    def cut_short(*arguments):
        yield from plan_tasks(*arguments)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(infer_schema, "divide_into_tasks", cut_short)
    with pytest.raises(sw.OutputError, match=r"^cannot write to .*No space left"):
        sw.convert(source, out)
    assert not list(out.glob("span-*"))


def test_two_listings_that_differ_are_not_mixed(source, out, attempting):
    def list_again(attempt):
        outcome = attempt()
        if attempt.args[0] == "begin":
            write_parquet(source / "00.parquet", {"id": [-1], "user": [0]})
            return attempt()
        return outcome

    attempting(list_again)
    with pytest.raises(sw.SourceError, match="the source changed while"):
        sw.convert(source, out)


def test_counters_count_each_row_once(source, out):
    schema = {"features": {"id": {"min": 5}}}
    job = without_launcher(source, out, schema=schema, max_errors=5, shuffle=True)

    counters = {}
    for counter in job.metrics().query()["counters"]:
        name = counter.key.metric.name
        counters[name] = counters.get(name, 0) + counter.committed
    assert counters == {"records_read": 120, "records_written": 115, "records_rejected": 5}
