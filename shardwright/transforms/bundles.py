"""What the public transforms share: taking a PCollection a bundle or a list at a time."""

import dataclasses
import pickle
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.transforms.window import GlobalWindows

from shardwright.transforms.steps import Once

_Element = tuple[int, tuple[str, bytes]]
_LIST_RECORDS = 1024
_RECORD_BYTES = 8 << 10
"""A larger record counts as several."""


def count(name: str, amount: int = 1) -> None:
    Metrics.counter("shardwright", name).inc(amount)


def in_lists(elements: beam.PCollection) -> beam.PCollection:
    """Lists that are long enough to check fast, and small enough to hold. Windows stay apart."""
    batch = beam.BatchElements(_LIST_RECORDS, _LIST_RECORDS, element_size_fn=_weight)
    return elements | "Batch" >> batch


def _weight(element: Any) -> int:
    if hasattr(element, "num_rows"):
        return _LIST_RECORDS
    values = element.values() if isinstance(element, dict) else element
    sizes = map(_bytes_in, values if isinstance(values, Iterable) else ())
    return 1 + sum(sizes) // _RECORD_BYTES


def _bytes_in(value: Any) -> int:
    return len(value) if isinstance(value, bytes | str | list) else getattr(value, "nbytes", 0)


def once_after(
    start: beam.pvalue.PBegin | beam.PCollection, function: Callable[[], Iterable[Any]]
) -> beam.PCollection:
    """Runs `function` once: at the start of a pipeline, or when a PCollection has ended."""
    if isinstance(start, beam.pvalue.PBegin):
        return start | "List" >> Once(function)
    return start | "List" >> GatherBundles(Bundle, lambda bundles: function())


class Bundle:
    def add(self, element: Any) -> None:
        """By itself, a bundle keeps nothing."""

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
