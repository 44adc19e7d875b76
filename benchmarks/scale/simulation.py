"""Runs the cluster's form of the graph in this process, and scales what each step took."""

import contextlib
import dataclasses
import gc
import math
import pickle
import re
import time
import tracemalloc
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import mock

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.worker import statesampler

from benchmarks.scale import store
from benchmarks.scale.jobs import HugeJob
from shardwright.conversion import attempts, order_units, publish, staging
from shardwright.conversion.job import Job, unstash
from shardwright.conversion.job_files import read_job
from shardwright.storage import objects
from shardwright.transforms.conversion import ListFiles, convert_files

MEASURES = ("element", "stash", "given", "memory", "processor", "waiting")
"""The bytes of the largest element and stashed value that a call made, of all the elements that it
was given and of its memory; and its seconds."""
_SIZES = MEASURES[:3]
_BY_PAGE = re.compile(
    "(Settle the plan|Add up|Commit)/Fold|Hand out tasks|Key by bucket|Pack shards"
)
_EMPTY = b"", 0


@dataclasses.dataclass
class Step:
    """The most that any one call of a step took."""

    calls: int = 0
    most: dict[str, float] = dataclasses.field(default_factory=lambda: dict.fromkeys(MEASURES, 0))
    total: Counter[str] = dataclasses.field(default_factory=Counter)
    is_serial: bool = False
    is_full_size: bool = False

    def note(self, **measures: float) -> None:
        self.total.update(measures)
        for name, amount in measures.items():
            self.most[name] = max(self.most[name], amount)


@dataclasses.dataclass
class Run:
    job: HugeJob
    steps: dict[str, Step]


class _Meter:
    def __init__(self, job: HugeJob, traces_memory: bool) -> None:
        self.job, self.traces_memory = job, traces_memory
        self.steps: dict[str, Step] = defaultdict(Step)
        self.current = Step()

    def around(
        self, function: Callable[..., Any], is_serial: bool, takes_works: bool = True
    ) -> Any:
        def call(*arguments: Any) -> Any:
            name = statesampler.get_current_tracker().current_state().name.step_name
            self.current = step = self.steps[name]
            step.calls, step.is_serial = step.calls + 1, is_serial
            given = [pickle.dumps(one) for one in arguments[-1]] if takes_works else []
            # Or else a step would be timed for walking over all that the runner holds.
            gc.freeze()
            if self.traces_memory and (step.calls < 20 or step.calls % 50 == 0):
                attempts._context_at.cache_clear()
                tracemalloc.start()
            began, waited = time.process_time(), self.job.store.waited
            if takes_works:
                arguments = *arguments[:-1], [pickle.loads(one) for one in given]
            made = function(*arguments)
            elements = list(made) if isinstance(made, Iterator | list) else [made]
            step.note(processor=time.process_time() - began, waiting=self.job.store.waited - waited)
            step.note(memory=tracemalloc.get_traced_memory()[1], given=sum(map(len, given)))
            tracemalloc.stop()
            step.note(element=max((len(pickle.dumps(one)) for one in elements), default=0))
            return elements if isinstance(made, Iterator) else made

        return call


def simulate(job: HugeJob, traces_memory: bool = False, publishes_all: bool = False) -> Run:
    """Tracing makes the times worthless. `publishes_all` repeats the pages up to the full size."""
    meter, stash, publish_pages = _Meter(job, traces_memory), Job.stash, publish.publish

    def stashed(owner: Job, value: Any) -> str:
        path = stash(owner, value)
        meter.current.note(stash=job.store.objects[path.removeprefix(job.store.root)][1])
        return path

    def publish_all(owner: Job, totals: Any, pages: list[Any]) -> Any:
        times = round(1 / job.fraction)
        attachments = {kind: paths * times for kind, paths in totals.attachments.items()}
        totals = dataclasses.replace(totals, pages=totals.pages * times, attachments=attachments)
        # Only the first page holds its digests.
        shards = [dataclasses.replace(s, digests="") for one in pages for s in unstash(one.shards)]
        others = [publish.ShardPage(owner.stash(shards), len(shards), [], {})] * (times - 1)
        folder = staging.building_folder(owner, None).removeprefix(job.store.root)
        for number in range(len(shards) * (times - 1)):
            job.store.objects[f"{folder}/train-{number:06d}-of-999999.tfrecord"] = _EMPTY
        meter.current.is_full_size = True
        return publish_pages(owner, totals, pages + others)

    job.fill()
    with contextlib.ExitStack() as patches:
        patches.callback(gc.unfreeze)
        for owner, name, stand_in in [
            (objects, "_bucket", lambda *_: job.store),
            (ThreadPoolExecutor, "submit", store.submit),
            (Job, "stash", stashed),
            (publish, "publish", publish_all if publishes_all else publish_pages),
            (attempts, "apply", meter.around(attempts.apply, False)),
            (attempts, "decide", meter.around(attempts.decide, True)),
            (attempts, "conclude", meter.around(attempts.conclude, True)),
            (staging, "sweep", meter.around(staging.sweep, False, takes_works=False)),
            (_First, "step", meter.around(attempts.begin, True, takes_works=False)),
            (attempts, "begin", _First.begin),
        ]:
            patches.enter_context(mock.patch.object(owner, name, stand_in))
        for owner, name, stand_in in job.stand_ins():
            patches.enter_context(mock.patch.object(owner, name, stand_in))
        asked = read_job(job.store.root + "source", job.store.root + "output", job.options)
        asked = dataclasses.replace(asked, awaited=False)
        with beam.Pipeline(FnApiRunner(), PipelineOptions([])) as pipeline:
            convert_files(pipeline | ListFiles(asked), asked)
    return Run(job, dict(meter.steps))


class _First:
    """The graph holds the first step's function itself, so that must pickle by name."""

    step: Any = None

    @staticmethod
    def begin(*arguments: Any) -> Any:
        return _First.step(*arguments)


def scaled(small: Run, large: Run) -> dict[str, dict[str, float]]:
    """The most that one call of each step would take at full size."""
    return {
        name: {measure: _scaled(small, large, name, measure) for measure in MEASURES}
        for name in large.steps
    }


def _scaled(small: Run, large: Run, name: str, measure: str) -> float:
    job, low, high = large.job, small.job.fraction, large.job.fraction
    before, step = small.steps[name], large.steps[name]
    last = step.most[measure]
    pages = math.ceil(job.files * (1 + job.file_bytes // (2 << 20)) / order_units.UNITS_A_PAGE)

    def along_line(fraction: float) -> float:
        return last + max(0, last - before.most[measure]) / (high - low) * max(0, fraction - high)

    def power(measure: str) -> float:
        first, then = before.most[measure], step.most[measure]
        return min(1, math.log(then / first, high / low)) if 0 < first < then else 0

    if step.is_full_size and measure != "given":
        return last
    if "Draft the plan/Decide" in name:
        # It has seen one page of the listing.
        return last * pages
    if re.search("(Settle the plan|Add up|Commit)/Decide", name):
        # As far as there are as many pages as at full size.
        return along_line(1 / job.shrink)
    if "Sweep" in name and measure in ("processor", "waiting"):
        # Its calls are as many at any size, and share the files evenly.
        more = max(0, step.total[measure] - before.total[measure]) / step.calls
        return last + more / (high - low)
    if step.is_serial:
        return along_line(1)
    if step.calls == 1:
        # Its page is not full yet. None holds more than a page or a group of the listing.
        is_listing = name.startswith("ListFiles")
        return along_line(
            min(1, order_units.FILES_A_GROUP / job.files) if is_listing else 1 / pages
        )
    # Its calls multiply. A first page that has only now filled says nothing of growth.
    if before.calls == 1:
        figure = last
    elif measure in ("processor", "memory"):
        # Much of these is constant. The rest grows as the fastest size does, or as a group.
        growth = max(*map(power, _SIZES), 0.5 if name.startswith("ListFiles") else 0.01)
        more = max(0, last - before.most[measure]) / (high**growth - low**growth)
        figure = last + more * (1 - high**growth)
    else:
        figure = last / high ** power(measure)
    return figure * (job.shrink if _BY_PAGE.search(name) else 1)
