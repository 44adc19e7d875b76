"""Spooling each bundle of a PCollection, and gathering those that the runner kept."""

import dataclasses
import pickle
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

_Element = tuple[int, tuple[str, bytes]]


class Bundle(Protocol):
    def add(self, element: Any) -> None: ...

    def finish(self) -> Any:
        """Says where the elements went."""


class _Collect(beam.DoFn):
    """A bundle that fails, or whose twin wins, emits nothing, so what it wrote never counts."""

    def __init__(self, begin: Callable[[], Bundle]) -> None:
        self._begin = begin
        # By thread, since Dask may give one instance to several.
        self._bundles: dict[int, Bundle] = {}

    def start_bundle(self) -> None:
        self._bundles[threading.get_ident()] = self._begin()

    def process(self, element: Any) -> None:
        self._bundles[threading.get_ident()].add(element)

    def finish_bundle(self) -> Iterator[Any]:
        outcome = self._bundles.pop(threading.get_ident()).finish()
        yield GlobalWindows.windowed_value((0, (uuid.uuid4().hex, pickle.dumps(outcome))))


@dataclasses.dataclass(eq=False)
class GatherBundles(beam.PTransform):
    """Adds each bundle's elements to a `Bundle`, then runs `then` once on how they finished."""

    begin: Callable[[], Bundle]
    then: Callable[[list[Any]], Iterable[Any]]

    def __post_init__(self) -> None:
        super().__init__()

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        if not elements.windowing.is_default():
            elements |= "Ignore windows" >> beam.WindowInto(GlobalWindows())
        collected = elements | "Collect" >> beam.ParDo(_Collect(self.begin)).with_output_types(
            _Element
        )
        # So that `then` runs even if there is no element.
        seed = elements.pipeline | "Seed" >> beam.Create([(0, ("", b""))], reshuffle=False)
        return (
            (collected, seed)
            | "Join" >> beam.Flatten()
            | "Gather" >> beam.GroupByKey()
            | "Then" >> beam.FlatMap(_gather, self.then)
        )


def _gather(element: tuple[int, Any], then: Callable[[list[Any]], Iterable[Any]]) -> Iterator[Any]:
    # By name, so that an outcome which arrives twice counts once.
    outcomes = sorted(dict(element[1]).items())
    yield from then([pickle.loads(payload) for name, payload in outcomes if name])
