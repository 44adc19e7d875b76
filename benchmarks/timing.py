"""Times one contender as a whole process."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.bench import Command


class Timing(NamedTuple):
    seconds: float
    processor_seconds: float
    peak_bytes: int
    """Of all its processes together. Forked ones count the pages that they share twice."""
    output_bytes: int
    written: float
    """When a peer had written its shards; for anything else, its end."""
    flushed: float

    @property
    def busy(self) -> float:
        """The share of all cores that it used."""
        return self.processor_seconds / self.seconds / (os.cpu_count() or 1)


def measure(command: Command, out: Path) -> Timing:
    shutil.rmtree(out, ignore_errors=True)
    # So that nobody pays for flushing what the one before left in the page cache.
    os.sync()
    _read_inputs(command, out)
    with tempfile.TemporaryFile() as log:
        started = time.monotonic()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        with ThreadPoolExecutor(1) as watcher:
            ended = threading.Event()
            peak = watcher.submit(_peak_memory, psutil.Process(process.pid), ended)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.monotonic() - started
            ended.set()
        process.returncode = status
        if status:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read().decode()[-3000:]}")
    nbytes = sum(path.stat().st_size for path in out.rglob("*.tfrecord*"))
    marks = out / "marks.json"
    moments = json.loads(marks.read_text()) if marks.exists() else [started + seconds] * 2
    memory = max(peak.result(), usage.ru_maxrss << 10)
    processor = usage.ru_utime + usage.ru_stime
    return Timing(seconds, processor, memory, nbytes, *(one - started for one in moments))


def _read_inputs(command: Command, out: Path) -> None:
    """So that every contender finds them in the page cache."""
    block = bytearray(1 << 20)
    for folder in (one for one in command if isinstance(one, Path) and one != out):
        for path in filter(Path.is_file, [folder, *folder.rglob("*")]):
            with open(path, "rb", buffering=0) as file:
                while file.readinto(block):
                    pass


def _peak_memory(process: psutil.Process, ended: threading.Event) -> int:
    peak = 0
    while not ended.wait(0.25):
        with contextlib.suppress(psutil.NoSuchProcess):
            family = process, *process.children(recursive=True)
            peak = max(peak, sum(one.memory_info().rss for one in family))
    return peak
