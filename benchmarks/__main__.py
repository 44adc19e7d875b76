"""Times each contender as a whole process, taking turns, and prints medians as Markdown."""

import argparse
import shutil
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import floors
from benchmarks.bench import BARE, VERIFIED, Bench, Contenders
from benchmarks.cases import CASES, GROUPS
from benchmarks.timing import Timing, measure

_EACH = """| Case | Contender | Seconds | Range | Speed | CPU seconds | Peak MB | Output MB |
|---|---|--:|--:|--:|--:|--:|--:|"""
_RATIOS = """
| Workload | Peer: writes, flushes, re-parses | `--no-verify` | Verified | Verified, against \
a peer that only writes | Floor | Cores busy | Peak MB |
|---|---|--:|--:|--:|---|--:|--:|"""


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=["main"], help=", ".join([*GROUPS, *CASES]))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of records")
    parser.add_argument("--only", default="", help="only contenders with this in their name")
    scratch = Path(tempfile.gettempdir(), "shardwright-benchmarks")
    parser.add_argument("--folder", type=Path, default=scratch, help="keeps the inputs")
    given = parser.parse_args()
    bench, ratios = Bench(given.folder, given.scale), []
    print(_EACH)
    for name in (name for wanted in given.names for name in GROUPS.get(wanted, [wanted])):
        contenders = _apart(_contenders, name, bench)
        timings = {label: list[Timing]() for label in contenders if given.only in label}
        for _ in range(given.runs):
            for label, runs in timings.items():
                runs.append(measure(contenders[label], bench.out))
        medians = {
            label: Timing(*map(statistics.median, zip(*runs, strict=True)))
            for label, runs in timings.items()
        }
        for label, median in medians.items():
            runs, first = timings[label], next(iter(medians.values()))
            speed = (first.flushed if BARE in label else first.seconds) / median.seconds
            print(
                f"| {name} | {label} | {median.seconds:.2f} "
                f"| {min(runs).seconds:.1f}-{max(runs).seconds:.1f} "
                f"| {speed:.2f}x | {median.processor_seconds:.1f} "
                f"| {max(run.peak_bytes for run in runs) >> 20} "
                f"| {median.output_bytes / 2**20:.0f} |",
                flush=True,
            )
        if medians.keys() > {BARE, VERIFIED}:
            ratios.append(_ratios(name, medians, contenders, bench))
    if ratios:
        print(_RATIOS, *ratios, sep="\n")
    shutil.rmtree(bench.out, ignore_errors=True)


def _ratios(name: str, medians: dict[str, Timing], contenders: Contenders, bench: Bench) -> str:
    """Like with like: bare against a peer that flushes, verified against one that re-parses."""
    bare, verified = medians.pop(BARE), medians.pop(VERIFIED)
    label, peer = min(medians.items(), key=lambda item: item[1].seconds)
    source = next(one for one in contenders[BARE] if isinstance(one, Path))
    limits = {
        "disk": _apart(floors.writing, bare.output_bytes, bench.out),
        "processor": _apart(floors.decoding, source),
        "parse": peer.seconds - peer.flushed,
    }
    floor = max(limits, key=limits.__getitem__)
    return (
        f"| {name} | {label}: {peer.written:.1f}, {peer.flushed:.1f}, {peer.seconds:.1f} s "
        f"| {bare.seconds:.1f} s, {peer.flushed / bare.seconds:.2f}x "
        f"| {verified.seconds:.1f} s, {peer.seconds / verified.seconds:.2f}x "
        f"| {peer.written / verified.seconds:.2f}x | {floor}, {limits[floor]:.1f} s "
        f"| {bare.busy:.0%}, {verified.busy:.0%} | {verified.peak_bytes / 2**20:.0f} |"
    )


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """In another process, or each contender would inherit this one's peak memory."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def _contenders(name: str, bench: Bench) -> Contenders:
    return CASES[name](bench)


if __name__ == "__main__":
    main()
