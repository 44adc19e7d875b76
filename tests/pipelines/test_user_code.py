"""The user's code reaches worker processes, which end with their launcher."""

import contextlib
import ctypes
import os
import pickle
import shutil
import subprocess
import sys
import threading
from dataclasses import replace

import psutil
import pytest

from shardwright.conversion import progress
from shardwright.conversion.job_files import read_job
from shardwright.conversion.processes import in_process, worker_processes
from shardwright.errors import (
    OutputError,
    ShardwrightError,
    SourceError,
    StoreUnavailableError,
    UsageError,
    is_passing,
)


def job_with(code, **options):
    return replace(read_job("in.csv", "out", {"map": code, **options}), on_one_machine=True)


@pytest.fixture(scope="module")
def job():
    job = job_with(lambda record: record, workers=1)
    with worker_processes(job, 1):
        yield job


def test_a_class_is_made_once_in_a_process_of_its_own(job):
    class Counter:
        calls = 0

        def __call__(self):
            self.calls += 1
            return self.calls, os.getpid(), {"apache_beam", "tensorflow"} & sys.modules.keys()

    code = job_with(Counter).map
    first, second = (in_process(job, "a task", lambda: code.function()()) for _ in range(2))
    assert first[1] != os.getpid()
    assert (first, second) == ((1, first[1], set()), (2, first[1], set()))


def test_a_file_and_its_imports_reach_a_worker_that_lacks_them(job, tmp_path):
    for factor in (2, 3):
        folder = tmp_path / "code"
        (folder / f"tools{factor}").mkdir(parents=True)
        (folder / f"tools{factor}" / "sizes.py").write_text(f"FACTOR = {factor}\n")
        (folder / "prep.py").write_text(
            f"def fn(x):\n    from tools{factor} import sizes\n    return x * sizes.FACTOR\n"
        )
        (folder / "job.yaml").write_text("source: in.csv\nmap: prep.py:fn\n")
        whole = read_job(None, "out", {"job": folder / "job.yaml"})
        code = whole.with_code_parked(str(tmp_path)).map
        shutil.rmtree(folder)
        assert in_process(job, "a task", lambda code: code.function()(7), code) == 7 * factor


def test_a_worker_forgets_the_modules_of_an_earlier_job(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "versioned").mkdir()
    for value in (1, 22):
        (tmp_path / "versioned" / "prep.py").write_text(f"def fn():\n    return {value}\n")
        code = job_with("versioned.prep:fn").map
        assert in_process(job, "a task", lambda code: code.function()(), code) == value


def test_parked_code_is_small_and_is_not_run_if_it_has_changed(tmp_path):
    table = list(range(100_000))
    parked = job_with(lambda x: table[x]).with_code_parked(str(tmp_path))
    assert len(pickle.dumps(parked.map)) < 1000
    next(tmp_path.iterdir()).write_bytes(job_with(print).map.data)
    with pytest.raises(OutputError, match="changed after"):
        parked.map.function()


def test_an_error_is_placed_in_the_users_file_and_not_in_a_library(tmp_path):
    (tmp_path / "prep.py").write_text("import json\ndef fn(text):\n    return json.loads(text)\n")
    code = job_with(f"{tmp_path}/prep.py:fn").map
    with pytest.raises(ValueError) as raised:
        code.function()("{")
    assert code.where(raised.value) == "prep.py line 3"
    code = job_with(lambda text: 1 / 0).map
    with pytest.raises(ZeroDivisionError) as raised:
        code.function()("")
    assert code.where(raised.value).startswith("test_user_code.py line")


@pytest.mark.parametrize(
    ("source", "name", "words"),
    [
        ("def clean(x): ...", "prep.py:claen", "has no 'claen'. Did you mean 'clean'"),
        ("x = 1\ndef fn(:", "prep.py:fn", "prep.py line 2: SyntaxError"),
        ("import no_such_library", "prep.py:fn", "line 1: ModuleNotFoundError"),
        ("import sys\nsys.exit(2)", "prep.py:fn", "line 2: SystemExit"),
        ("fn = 3", "prep.py:fn", "not a function or class"),
        ("", "other.py:fn", "there is no file"),
        ("", "prep.py", "FILE.py:NAME or MODULE:NAME"),
        ("", "no_such_package.prep:fn", "No module named 'no_such_package'"),
    ],
)
def test_a_wrong_name_or_file_is_explained(tmp_path, monkeypatch, source, name, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prep.py").write_text(source)
    with pytest.raises(UsageError, match=words):
        job_with(name)


def test_what_cannot_be_pickled_is_explained():
    lock = threading.Lock()
    with pytest.raises(UsageError, match=r"(?s)cannot be sent.*lock.*Give a class"):
        job_with(lambda record: lock)


def test_an_increment_asks_for_the_codes_version():
    with pytest.raises(UsageError, match="needs --map-version"):
        job_with(len, incremental=True)
    assert job_with(len, incremental=True, map_version=2).options.meaning() == {"map_version": "2"}


def test_an_error_comes_back_with_its_details_and_its_cause(job):
    def fail():
        try:
            raise StoreUnavailableError("503")
        except OSError:
            raise SourceError("cannot read", {"row": 3}) from None

    with pytest.raises(SourceError, match="cannot read") as raised:
        in_process(job, "a task", fail)
    assert raised.value.details == {"row": 3}
    assert is_passing(raised.value)


@pytest.mark.parametrize(
    ("crash", "words"),
    [(lambda: os._exit(3), "code 3"), (lambda: ctypes.string_at(0), "Segmentation fault")],
)
def test_a_crash_names_the_task(job, crash, words):
    with pytest.raises(ShardwrightError, match=f"{words}.* a.csv rows 0 to 9"):
        in_process(job, "a.csv rows 0 to 9", crash)


def test_progress_arrives_and_cancelling_stops_code_that_never_returns(job):
    class Stopper(progress.Watcher):
        records = 0

        def show(self, records):
            self.records += records
            if self.records:
                self.cancel()

    def work():
        job.watcher.advance(5)
        threading.Event().wait()

    with progress.watching(job.id, watcher := Stopper()), pytest.raises(progress.CancelledError):
        in_process(job, "a task", work)
    assert watcher.records == 5


LAUNCHER = """
import dataclasses, os
from shardwright.conversion import job_files, processes

def hold_the_gil():
    print("worker", os.getpid())
    sum(range(1 << 60))

job = job_files.read_job("in.csv", "out", {"map": len, "workers": 1})
job = dataclasses.replace(job, on_one_machine=True)
with processes.worker_processes(job, 1):
    processes.in_process(job, "a task", hold_the_gil)
"""


def test_a_worker_prints_to_stderr_listens_nowhere_and_ends_with_a_killed_launcher():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", LAUNCHER], **pipes) as launcher:
        worker = psutil.Process(int(launcher.stderr.readline().split()[1]))
        try:
            assert worker.net_connections("inet") == []
            launcher.kill()
            # The pipes end only when the worker has gone too.
            assert launcher.communicate(timeout=30) == (b"", b"")
        finally:
            launcher.kill()
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()
