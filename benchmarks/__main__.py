"""Times each contender as a whole process, taking turns, and prints medians as Markdown."""

import argparse
import contextlib
import os
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.cases import CASES, GROUPS, Bench, Command


class Timing(NamedTuple):
    seconds: float
    processor_seconds: float
    peak_bytes: int
    """Of all its processes together. Forked ones count the pages that they share twice."""
    output_bytes: int


def measure(command: Command, out: Path) -> Timing:
    shutil.rmtree(out, ignore_errors=True)
    # So that nobody pays for flushing what the one before left in the page cache.
    os.sync()
    _read_inputs(command, out)
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        with ThreadPoolExecutor(1) as watcher:
            ended = threading.Event()
            peak = watcher.submit(_peak_memory, psutil.Process(process.pid), ended)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
            ended.set()
        process.returncode = status
        if status:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read().decode()[-3000:]}")
    written = sum(path.stat().st_size for path in out.rglob("*.tfrecord*"))
    memory = max(peak.result(), usage.ru_maxrss << 10)
    return Timing(seconds, usage.ru_utime + usage.ru_stime, memory, written)


def _read_inputs(command: Command, out: Path) -> None:
    """So that every contender finds them in the page cache."""
    block = bytearray(1 << 20)
    for folder in (one for one in command if isinstance(one, Path) and one != out):
        for path in filter(Path.is_file, folder.rglob("*")):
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


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=["main"], help=", ".join([*GROUPS, *CASES]))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of records")
    parser.add_argument("--only", default="", help="only contenders with this in their name")
    scratch = Path(tempfile.gettempdir(), "shardwright-benchmarks")
    parser.add_argument("--folder", type=Path, default=scratch, help="keeps the inputs")
    given = parser.parse_args()
    bench = Bench(given.folder, given.scale)
    print("| Case | Contender | Seconds | Range | Speed | CPU seconds | Peak MB | Output MB |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name in (name for wanted in given.names for name in GROUPS.get(wanted, [wanted])):
        # Inputs are made in another process, or each child would inherit this one's peak memory.
        with ProcessPoolExecutor(1) as maker:
            contenders = maker.submit(_contenders, name, bench).result()
        timings = {label: list[Timing]() for label in contenders if given.only in label}
        for _ in range(given.runs):
            for label, runs in timings.items():
                runs.append(measure(contenders[label], bench.out))
        medians = [Timing(*map(statistics.median, zip(*r, strict=True))) for r in timings.values()]
        for (label, runs), median in zip(timings.items(), medians, strict=True):
            print(
                f"| {name} | {label} | {median.seconds:.2f} "
                f"| {min(runs).seconds:.1f}-{max(runs).seconds:.1f} "
                f"| {medians[0].seconds / median.seconds:.2f}x | {median.processor_seconds:.1f} "
                f"| {max(run.peak_bytes for run in runs) >> 20} "
                f"| {median.output_bytes / 2**20:.0f} |",
                flush=True,
            )
    shutil.rmtree(bench.out, ignore_errors=True)


def _contenders(name: str, bench: Bench) -> dict[str, Command]:
    return CASES[name](bench)


if __name__ == "__main__":
    main()
