"""The numbers of `statistics.json`, which the report draws."""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.reporting.gathering import as_texts, column_name, files_in, levels_in
from shardwright.reporting.merging import Merged
from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array
from shardwright.schemas.layout import Leaf

Statistics = dict[str, Any]

_TOP_VALUES = 10
_TOP_BYTES = 200
_MOST_VALUES = 200_000
_MOST_FILES = 200
BINS = 24
_STEPS = np.linspace(0, 1, BINS + 1)


def statistics(merged: Merged, leaves: list[Leaf]) -> Statistics:
    # The later sample has fewer columns and more records.
    sample_of = {name: sample for sample in merged.samples for name in sample.schema.names}
    features = {
        leaf.key: _feature(leaf, sample_of[column_name(leaf)], merged)
        for leaf in (leaves if merged.samples else ())
        if not leaf.is_mask
    }
    return {"records": merged.records, "features": features}


def kind_of(leaf: Leaf) -> str:
    """Images that are stored as raw pixels count as numbers."""
    if leaf.feature.class_names is not None:
        return "label"
    if media := files_in(leaf):
        return media.family
    if pa.types.is_temporal(leaf.dtype.arrow):
        return "time"
    named = {"string": "text", "binary": "bytes", "bool": "flag", "null": "null"}
    return named.get(leaf.dtype.name, "number")


def _feature(leaf: Leaf, sample: pa.RecordBatch, merged: Merged) -> Statistics:
    kind = kind_of(leaf)
    found = {"kind": kind, "nulls": merged.nulls[column_name(leaf)], "sampled_records": len(sample)}
    levels = list(levels_in(sample, leaf))
    for (_, lists), (step, _) in itertools.pairwise(levels):
        if step is None and "lengths" not in found:
            lengths = pc.list_value_length(lists).drop_null()
            found["lengths"] = distribution(arrays.numbers_of(lengths))
    values = levels[-1][1]
    if len(levels) > 1:
        found["null_values"] = values.null_count
    values = values.drop_null() if values.null_count else values
    found["values"] = len(values)
    most = _MOST_FILES if files_in(leaf) else _MOST_VALUES
    if len(values) > most:
        chosen = np.random.default_rng(0).choice(len(values), most, replace=False, shuffle=False)
        values = values.take(arrays.from_numbers(chosen))
    found["sampled_values"] = len(values)
    if files_in(leaf):
        found["formats"] = dict(merged.formats[leaf.key].most_common())
    if leaf.key in merged.classes:
        found["classes"] = _classes(leaf, merged.classes[leaf.key])
    return found | _values(leaf, kind, values)


def _values(leaf: Leaf, kind: str, values: pa.Array) -> Statistics:
    if kind == "null":
        return {}
    if kind == "time":
        return time_distribution(arrays.numbers_of(values), values.type)
    if kind == "number":
        is_decimal = pa.types.is_decimal(values.type)
        numbers = arrays.numbers_of(values.cast(pa.float64(), False) if is_decimal else values)
        if numbers.dtype.kind != "c":
            return distribution(numbers)
        with np.errstate(all="ignore"):
            return distribution(np.abs(numbers))
    if kind in ("label", "flag"):
        return _top(leaf, values)
    sizes = {"bytes": distribution(arrays.numbers_of(pc.binary_length(values)))}
    if media := files_in(leaf):
        facts = media.measure(values).items()
        return sizes | {k: distribution(v) if isinstance(v, np.ndarray) else v for k, v in facts}
    is_short = sizes["bytes"].get("median", 0) <= _TOP_BYTES
    return sizes | (_top(leaf, values) if kind == "text" or is_short else {})


def _top(leaf: Leaf, values: pa.Array) -> Statistics:
    distinct, times = pc.value_counts(values).flatten()
    counts = arrays.numbers_of(times)
    order = np.argsort(-counts, kind="stable")[:_TOP_VALUES]
    texts = as_texts(distinct.take(arrays.from_numbers(order)))
    names = (name_of(leaf, text)[:_TOP_BYTES] for text in texts)
    top = [[name, count] for name, count in zip(names, counts[order].tolist(), strict=True)]
    return {"distinct": len(distinct), "top": top}


def _classes(leaf: Leaf, by_split: dict[str, Counter[str]]) -> dict[str, dict[str, int]]:
    """The most common first, each with its count in each split; unused names too."""
    total: Counter[str] = Counter()
    total.update({str(number): 0 for number in range(len(leaf.feature.class_names or ()))})
    for counts in by_split.values():
        total.update(counts)
    return {
        name_of(leaf, value): {split: counts[value] for split, counts in by_split.items()}
        for value, _ in total.most_common()
    }


def name_of(leaf: Leaf, value: str | int) -> str:
    names = leaf.feature.class_names
    return names[int(value)] if names else str(value)


def distribution(numbers: Array) -> dict[str, Any]:
    """Everything but `nan` and `infinite` is about the finite numbers, and absent without any."""
    found: dict[str, Any] = {}
    is_float = numbers.dtype.kind == "f"
    with np.errstate(all="ignore"):
        ordered = np.sort(numbers).astype(np.float64, copy=False) if is_float else np.sort(numbers)
        if is_float:
            found = {"nan": 0, "infinite": 0}
            if len(ordered) and not math.isfinite(ordered[0] + ordered[-1]):
                nan, finite = int(np.isnan(ordered).sum()), np.isfinite(ordered)
                found = {"nan": nan, "infinite": len(ordered) - nan - int(finite.sum())}
                ordered = ordered[finite]
        if not len(ordered):
            return found
        low, high = ordered[0].item(), ordered[-1].item()
        # Scaled, since the sum of large float64 values overflows.
        scale = float(max(abs(low), abs(high))) or 1.0
        scaled = ordered / scale
        mean = float(scaled.sum()) / len(scaled)
        scaled -= mean
        return found | {
            "min": low,
            "median": ordered[(len(ordered) - 1) // 2].item(),
            "max": high,
            "mean": mean * scale,
            "std": min(1.0, math.sqrt(np.square(scaled).sum() / len(scaled))) * scale,
            "zeros": len(ordered) - int(np.count_nonzero(ordered)),
            "histogram": _histogram(ordered, low, high),
        }


def _histogram(ordered: Array, low: Any, high: Any) -> dict[str, Any]:
    """Bins of one width, the first from `start`."""
    if isinstance(low, int):
        # Whole widths, or some bins would hold one more integer than their neighbours.
        width = (high - low) // (BINS + BINS // 3) + 1
        edges = np.array(range(low, high + 1, width), ordered.dtype)
    else:
        width = high / BINS - low / BINS
        edges = low * (1 - _STEPS[:-1]) + high * _STEPS[:-1] if width else ordered[:1]
        edges = np.maximum.accumulate(edges)
    starts = ordered.searchsorted(edges).tolist()
    counts = [end - start for start, end in zip(starts, [*starts[1:], len(ordered)], strict=True)]
    return {"start": low, "width": width, "counts": counts}


def time_distribution(ticks: Array, arrow: pa.DataType) -> dict[str, Any]:
    """The same with its range as text. A timestamp with a zone is given in UTC."""
    found = distribution(ticks)
    if not found:
        return found
    show = _time_writer(arrow)
    return {key: show(found[key]) for key in ("min", "median", "max")} | {
        "histogram": found["histogram"]
    }


def _time_writer(arrow: pa.DataType) -> Callable[[int], str]:
    if pa.types.is_duration(arrow):
        return lambda ticks: f"{ticks:,} {arrow.unit}"
    unit: Any = {pa.date32(): "D", pa.date64(): "ms"}.get(arrow) or arrow.unit

    def show(ticks: int) -> str:
        # NumPy, because Python's dates end with the year 9999.
        day, _, time = str(np.datetime64(ticks, unit)).partition("T")
        time = time.rstrip("0").rstrip(".") if "." in time else time
        if pa.types.is_timestamp(arrow):
            return f"{day} {time}" + (" UTC" if arrow.tz else "")
        return time if pa.types.is_time(arrow) else day

    return show
