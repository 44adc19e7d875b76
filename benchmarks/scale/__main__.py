"""Prints the most that one call of each step would take at full size."""

import argparse

from benchmarks.scale.jobs import Images, Table
from benchmarks.scale.simulation import MEASURES, scaled, simulate
from benchmarks.scale.store import Store

_JOBS = {"table": Table, "images": Images}
_TIMED = {"table": (780, 1), "images": (640, 4)}
"""One part in how many the larger run is, and how many times smaller its pages are."""
_TRACED = {"table": (6250, 8), "images": (640, 4)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make scale", description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(_JOBS), help=" or ".join(_JOBS))
    parser.add_argument("--one-in", type=int, help="the larger run; the other is half of it")
    parser.add_argument("--shrink", type=int, help="how many times smaller the pages are")
    parser.add_argument("--memory", action="store_true", help="in place of the times")
    asked = parser.parse_args()
    times = ("processor", "waiting")
    shown = [name for name in MEASURES if name not in (times if asked.memory else ("memory",))]
    for name in asked.jobs:
        kind, (one_in, shrink) = _JOBS[name], (_TRACED if asked.memory else _TIMED)[name]
        one_in, shrink = asked.one_in or one_in, asked.shrink or shrink
        small = simulate(kind(Store(), 0.5 / one_in, shrink), asked.memory)
        large = simulate(kind(Store(), 1 / one_in, shrink), asked.memory, publishes_all=True)
        print(f"\n{kind.__doc__}\nScaled from 1/{2 * one_in:,} and 1/{one_in:,}.")
        print(" " * 40, *(f"{one} {'s' if one in times else 'MB'}".rjust(12) for one in shown))
        for step, figures in scaled(small, large).items():
            cells = (f"{figures[one] / (1 if one in times else 1e6):12,.1f}" for one in shown)
            print(f"{step.removesuffix('/Apply'):40}", *cells)


main()
