"""The shape of every graph: one step hands out items, workers take them, one step gathers.

The graph is a single chain, without side inputs, tags or Reshuffle, since the Dask runner gets
those wrong. Elements describe work and never hold records.
"""

import contextlib
import dataclasses
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics

from shardwright.conversion.failures import Failure
from shardwright.errors import ShardwrightError

Handover = tuple[Any, Iterable[Any]]
"""State for the next gathering step, and the items for the workers before it."""

_STATE = -1
_Element = tuple[int, bytes]


def hand_out(handover: Handover) -> Iterator[_Element]:
    """The elements that a `Stage` takes."""
    state, items = handover
    for index, item in enumerate(items):
        yield index, pickle.dumps(item)
    yield _STATE, pickle.dumps(state)


@contextlib.contextmanager
def _noting_errors() -> Iterator[None]:
    try:
        yield
    except ShardwrightError as error:
        # On a copy, since a launcher in this process may show the original to the user.
        failure = Failure.of(error)
        noted = failure.as_error()
        noted.add_note(failure.as_note())
        raise noted from None


@dataclasses.dataclass(eq=False)
class _Work(beam.DoFn):
    work: Callable[[Any], Any]

    def process(self, element: tuple[int, Iterable[bytes]]) -> Iterator[tuple[int, _Element]]:
        index, (payload, *_) = element
        if index != _STATE:
            with _noting_errors():
                result = self.work(pickle.loads(payload))
            for name, amount in getattr(result, "counters", {}).items():
                Metrics.counter("shardwright", name).inc(amount)
            payload = pickle.dumps(result)
        yield 0, (index, payload)


@dataclasses.dataclass(eq=False)
class _Then(beam.DoFn):
    then: Callable[[Any, list[Any]], Any]
    last: bool

    def process(self, element: tuple[int, Iterable[_Element]]) -> Iterator[Any]:
        # By index, so that a result which arrives twice counts once.
        payloads = dict(element[1])
        state, *results = (pickle.loads(payloads[index]) for index in sorted(payloads))
        with _noting_errors():
            outcome = self.then(state, results)
            yield from [outcome] if self.last else hand_out(outcome)


@dataclasses.dataclass(eq=False)
class Stage(beam.PTransform):
    """Runs `work` on each item in parallel, then `then` once on the results, in order.

    `then` returns the next handover, or in the `last` stage the result of the whole graph.
    """

    work: Callable[[Any], Any]
    then: Callable[[Any, list[Any]], Any]
    last: bool = False

    def __post_init__(self) -> None:
        super().__init__()

    def expand(self, items: beam.PCollection) -> beam.PCollection:
        return (
            items
            | "Spread" >> beam.GroupByKey()
            | "Work" >> beam.ParDo(_Work(self.work))
            | "Gather" >> beam.GroupByKey()
            | "Then" >> beam.ParDo(_Then(self.then, self.last))
        )


@dataclasses.dataclass(eq=False)
class Start(beam.PTransform):
    """Runs `begin` once. Dask keeps as many partitions as there are first elements: `lanes`."""

    begin: Callable[[], Handover]
    lanes: int = 1

    def __post_init__(self) -> None:
        super().__init__()

    def expand(self, pipeline: beam.pvalue.PBegin) -> beam.PCollection:
        lanes = pipeline | "Lanes" >> beam.Create(range(self.lanes), reshuffle=False)
        return lanes | "Begin" >> beam.FlatMap(_begin_in_first_lane, self.begin)


def _begin_in_first_lane(lane: int, begin: Callable[[], Handover]) -> Iterator[_Element]:
    if lane == 0:
        with _noting_errors():
            yield from hand_out(begin())


@dataclasses.dataclass(eq=False)
class Conclude(beam.PTransform):
    """Runs `conclude` on the last stage's result, once the runner has settled on one attempt's."""

    conclude: Callable[[Any], Any]

    def __post_init__(self) -> None:
        super().__init__()

    def expand(self, result: beam.PCollection) -> beam.PCollection:
        return (
            result
            | "Key" >> beam.Map(_keyed)
            | "Settle" >> beam.GroupByKey()
            | "Conclude" >> beam.Map(_conclude, self.conclude)
        )


def _keyed(result: Any) -> _Element:
    return 0, pickle.dumps(result)


def _conclude(element: tuple[int, Iterable[bytes]], conclude: Callable[[Any], Any]) -> Any:
    with _noting_errors():
        return conclude(pickle.loads(next(iter(element[1]))))
