"""How a step's plain function is spread over workers, and how its results are merged in a tree.

The graph is a single chain, without side inputs, tags or Reshuffle, since the Dask runner gets
those wrong. On one machine all of a step's work is one element, which it shares among threads.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics

from shardwright.conversion import attempts, local_pool, staging
from shardwright.conversion.attempts import Placed, Work
from shardwright.conversion.job import Job
from shardwright.conversion.result import Result
from shardwright.errors import ShardwrightError

beam.coders.registry.register_coder(Work, beam.coders.PickleCoder)

_Group = tuple[Any, Iterable[Work]]
_RANGE_BITS = 20
"""Of a range's index, those that count within its value."""


@dataclasses.dataclass(eq=False)
class Step(beam.PTransform):
    """A transform of one job's work."""

    job: Job

    def __post_init__(self) -> None:
        super().__init__()

    def _per_group(
        self, works: beam.PCollection, label: str, key: Callable[[Work], Any], step: "_Apply"
    ) -> beam.PCollection:
        if self.job.on_one_machine:
            return works | "Apply" >> beam.ParDo(_InThreads(key, step))
        return _grouped(works, label, key) | "Apply" >> beam.ParDo(step)


@dataclasses.dataclass(eq=False)
class Expand(Step):
    """Turns each value into any number of others, which `function` gives their places."""

    function: Callable[[Job, Any, Any], Placed]

    def expand(self, works: beam.PCollection) -> beam.PCollection:
        return self._per_group(works, "Spread", _own_place, _Expand(self.job, self.function))


@dataclasses.dataclass(eq=False)
class ForEach(Step):
    """Turns each value into one other, in the same place."""

    function: Callable[[Job, Any, Any], Any]

    def expand(self, works: beam.PCollection) -> beam.PCollection:
        return self._per_group(works, "Spread", _own_place, _Each(self.job, self.function))


@dataclasses.dataclass(eq=False)
class WithRanges(Step):
    """As `ForEach`, but a cluster first examines each value's ranges, and gives it the results."""

    ranges: Callable[[Job, Any, Any], Iterable[Any]]
    examine: Callable[[Job, Any, Any], Any]
    function: Callable[..., Any]

    def expand(self, works: beam.PCollection) -> beam.PCollection:
        job = self.job
        if job.on_one_machine:
            return ForEach(job, self.function).expand(works)
        ranges = _grouped(works, "Spread", _own_place) | "Cut" >> beam.ParDo(_Cut(job, self.ranges))
        examine = beam.ParDo(_Examine(job, self.examine))
        examined = _grouped(ranges, "Spread ranges", _own_place) | "Examine" >> examine
        joined = _grouped(examined, "Join ranges", _whole_place)
        return joined | "Apply" >> beam.ParDo(_Each(job, self.function))


@dataclasses.dataclass(eq=False)
class ForEachPage(Step):
    """Gives `function` the number of a page and its values, in order."""

    function: Callable[[Job, Any, int, list[Any]], Placed]

    def expand(self, works: beam.PCollection) -> beam.PCollection:
        return self._per_group(works, "By page", _page, _Apply(self.job, self.function))


@dataclasses.dataclass(eq=False)
class Merge(Step):
    """Sums up each page with `fold`, and gives only those sums to `decide`, on one worker."""

    fold: Callable[[Job, Any, int, list[Any]], Any]
    decide: Callable[[Job, Any, list[Any]], Any]

    def expand(self, works: beam.PCollection) -> beam.PCollection:
        fold, decide = _Fold(self.job, self.fold), _Decide(self.job, self.decide)
        if self.job.on_one_machine:
            return works | "Decide" >> beam.ParDo(_InThreads(_page, fold, decide))
        folded = _grouped(works, "By page", _page) | "Fold" >> beam.ParDo(fold)
        return _grouped(folded, "Gather", _one_key) | "Decide" >> beam.ParDo(decide)


@dataclasses.dataclass(eq=False)
class Once(beam.PTransform):
    """Runs `function` once. Dask keeps as many partitions as there are first elements: `lanes`."""

    function: Callable[[], Iterable[Any]]
    lanes: int = 1

    def __post_init__(self) -> None:
        super().__init__()

    def expand(self, pipeline: beam.pvalue.PBegin) -> beam.PCollection:
        lanes = pipeline | "Lanes" >> beam.Create(range(self.lanes), reshuffle=False)
        return lanes | "Begin" >> beam.FlatMap(_in_first_lane, self.function)


class Conclude(Step):
    """Gives the job's `Result`, once the runner has settled on one attempt's, or raises."""

    def expand(self, works: beam.PCollection) -> beam.PCollection:
        if self.job.on_one_machine:
            return works | "End" >> beam.Map(
                lambda all_of, job: attempts.conclude(job, all_of), self.job
            )
        heaps = works | "Find leftovers" >> beam.FlatMap(_with_heaps, self.job)
        works = _grouped(heaps, "Spread", _own_place) | "Sweep" >> beam.FlatMap(_sweep)
        return _grouped(works, "Settle", _one_key) | "End" >> beam.Map(_conclude, self.job)


@dataclasses.dataclass(eq=False)
class _Apply(beam.DoFn):
    job: Job
    function: Callable[..., Any]

    def process(self, group: _Group) -> Iterator[Work]:
        return attempts.apply(self.job, self.function, group[1])


class _Expand(_Apply):
    def process(self, group: _Group) -> Iterator[Work]:
        def step(job: Job, context: Any, page: int, values: list[Any]) -> Placed:
            return self.function(job, context, *values)

        return attempts.apply(self.job, step, group[1])


class _Each(_Apply):
    def process(self, group: _Group) -> Iterator[Work]:
        (_, index), works = group

        def step(job: Job, context: Any, page: int, values: list[Any]) -> Placed:
            result = self.function(job, context, *values)
            for name, amount in getattr(result, "counters", {}).items():
                Metrics.counter("shardwright", name).inc(amount)
            return [(page, index, result)]

        return attempts.apply(self.job, step, works)


class _Cut(_Apply):
    def process(self, group: _Group) -> Iterator[Work]:
        (_, index), works = group

        def step(job: Job, context: Any, page: int, values: list[Any]) -> Placed:
            with_ranges = [*values, *self.function(job, context, *values)]
            return ((page, *one) for one in enumerate(with_ranges, index << _RANGE_BITS))

        return attempts.apply(self.job, step, works)


class _Examine(_Each):
    def process(self, group: _Group) -> Iterator[Work]:
        (_, index), works = group
        return super().process(group) if index % (1 << _RANGE_BITS) else iter(works)


class _Fold(_Apply):
    def process(self, group: _Group) -> Iterator[Work]:
        def step(job: Job, context: Any, page: int, values: list[Any]) -> Placed:
            return [(page, 0, self.function(job, context, page, values))]

        return attempts.apply(self.job, step, group[1])


class _Decide(_Apply):
    def process(self, group: _Group) -> Iterator[Work]:
        return attempts.decide(self.job, self.function, group[1])


@dataclasses.dataclass(eq=False)
class _InThreads(beam.DoFn):
    """The embedded runner would deal the work once, and idle a core whose share is done."""

    key: Callable[[Work], Any]
    step: _Apply
    then: _Apply | None = None

    def default_type_hints(self) -> Any:
        """Beam asks many times, and parses its options anew for each answer."""
        return beam.typehints.decorators.IOTypeHints.empty()

    def process(self, works: list[Work]) -> list[list[Work]]:
        groups = itertools.groupby(sorted(works, key=self.key), self.key)
        held = [(key, list(group)) for key, group in groups]
        done = local_pool.share(self.step.job, self.step.process, held)
        return [list(self.then.process((0, done))) if self.then else done]


def _grouped(works: beam.PCollection, label: str, key: Callable[[Work], Any]) -> beam.PCollection:
    kind = beam.typehints.KV[key.__annotations__["return"], Work]
    keyed = works | f"{label}: key" >> beam.Map(_keyed, key).with_output_types(kind)
    return keyed | label >> beam.GroupByKey()


def _keyed(work: Work, key: Callable[[Work], Any]) -> tuple[Any, Work]:
    return key(work), work


def _own_place(work: Work) -> tuple[int, int]:
    return work.page, work.index


def _whole_place(work: Work) -> tuple[int, int]:
    return work.page, work.index >> _RANGE_BITS


def _page(work: Work) -> int:
    return work.page


def _one_key(work: Work) -> int:
    return 0


def _in_first_lane(lane: int, function: Callable[[], Iterable[Any]]) -> Iterable[Any]:
    return function() if lane == 0 else ()


def _with_heaps(end: Work, job: Job) -> Iterator[Work]:
    yield end
    # The data set is whole, and the next run clears what is left.
    with contextlib.suppress(OSError, ShardwrightError):
        heaps = staging.heaps(job, end.value.shards) if isinstance(end.value, Result) else ()
        yield from (Work("", 0, index, heap) for index, heap in enumerate(heaps))


def _sweep(group: _Group) -> Iterator[Work]:
    for work in group[1]:
        if isinstance(work.value, staging.Heap):
            with contextlib.suppress(OSError):
                staging.sweep(work.value)
        else:
            yield work


def _conclude(group: _Group, job: Job) -> Any:
    works = list(group[1])
    if any(isinstance(work.value, Result) for work in works):
        with contextlib.suppress(OSError, ShardwrightError):
            staging.clear_dead_runs(job)
    return attempts.conclude(job, works)
