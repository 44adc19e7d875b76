"""Comparing a span's statistics with earlier ones, and judging what stands out.

A change stands out only if it is large, and also more than chance would give at that many values.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from statistics import median_low
from typing import NamedTuple

from shardwright.dataset.manifest import Span
from shardwright.errors import count
from shardwright.reporting.drift import Alert, Classes, Drift, FeatureDrift, Range, Share
from shardwright.reporting.statistics import Statistics
from shardwright.reporting.templating import clip, number, percent

_CHANCE = 4
"""Standard errors. Hundreds of features are compared every night."""
_ROWS_FACTOR = 2
_NULL_CHANGE = 0.05
_CLASS_CHANGE = 0.1
_SHIFT = 1
_FAR_WIDTHS = 10
_FEWEST_VALUES = 20
_MOST_CLASSES = 20
_MOST_SHIFT = 1e12
_MEASURES = ("lengths", "width", "height", "seconds")

_Tell = Callable[[str, str], None]
"""Takes the kind of an alert and its words."""


class Earlier(NamedTuple):
    span: Span
    numbers: Statistics
    """Empty if its statistics are lost."""


class Baseline(NamedTuple):
    """What a run is compared with."""

    earlier: list[Earlier]
    rows: int
    """The run's new ones."""


def compare(baseline: Baseline, numbers: Statistics) -> Drift:
    """`numbers` is empty if the run wrote no span."""
    earlier, rows = baseline
    delivered = [one.numbers.get("drift", {}).get("rows", one.span.read) for one in earlier]
    delivered = list(filter(None, delivered)) or [one.span.read for one in earlier]
    usual, features = median_low(delivered), {}
    alerts = list(_row_alerts(rows, usual, delivered, max(one.span.created for one in earlier)))
    for key, now in numbers.get("features", {}).items():
        before = [
            own | {"records": one.numbers["records"]}
            for one in earlier
            if (own := one.numbers.get("features", {}).get(key))
        ]

        def tell(kind: str, words: str, key: str = key) -> None:
            alerts.append(Alert(kind=kind, feature=key, text=f"{clip(key, 60)} {words}"))

        if before:
            features[key] = _feature(now | {"records": numbers["records"]}, before, tell)
    every = features.values()
    shares = (share for one in every for share in (one.nulls, one.nan) if share)
    shifts = (own.shift or 0 for one in every for own in one.ranges.values())
    return Drift(
        spans=[one.span.name for one in earlier],
        rows=rows,
        usual_rows=usual,
        rows_ratio=rows / max(1, usual),
        max_null_change=max((abs(share.change) for share in shares), default=0),
        max_shift=max(map(abs, shifts), default=0),
        max_class_distance=max((one.classes.distance for one in every if one.classes), default=0),
        alerts=alerts,
        features=features,
    )


def _row_alerts(rows: int, usual: int, delivered: list[int], latest: str) -> Iterator[Alert]:
    """Against the fewest and the most, so that a quiet weekend is no news."""
    if not rows:
        since = latest[:16].replace("T", " ")
        text = f"no new rows since {since} UTC, usually {usual:,}"
        yield Alert(kind="no_rows", text=text)
        return
    few, many = (rows, min(delivered)) if rows < usual else (max(delivered), rows)
    if many > _ROWS_FACTOR * few and many - few > _CHANCE * math.sqrt(many):
        yield Alert(kind="rows", text=f"{count(rows, 'new row')}, usually {usual:,}")


def _feature(now: Statistics, before: list[Statistics], tell: _Tell) -> FeatureDrift:
    def lacking(kind: str, word: str, whole: str) -> Share | None:
        then = [one for one in before if kind in one]
        total, total_before = now[whole], sum(one[whole] for one in then)
        if kind not in now or not total or not total_before:
            return None
        share = _share(now[kind] / total, sum(one[kind] for one in then) / total_before)
        if _is_telling(share, total, total_before, _NULL_CHANGE):
            tell(kind, f"is {word} in {percent(share.now)}, was {percent(share.before)}")
        return share

    nulls, nan = lacking("nulls", "null", "records"), lacking("nan", "NaN", "sampled_values")
    before, ranges = [one for one in before if one["kind"] == now["kind"]], {}
    for measure in ("values", *_MEASURES):
        own, *then = (
            one if measure == "values" else one.get(measure, {}) for one in (now, *before)
        )
        if "min" in own and (then := [one for one in then if "min" in one]):
            ranges[measure] = _range(own, then, "" if measure == "values" else f"{measure} ", tell)
    return FeatureDrift(nulls=nulls, nan=nan, ranges=ranges, classes=_classes(now, before, tell))


def _share(now: float, before: float) -> Share:
    return Share(now=now, before=before, change=now - before)


def _is_telling(share: Share, total: int, total_before: int, least: float) -> bool:
    pooled = (share.now * total + share.before * total_before) / (total + total_before)
    error = math.sqrt(abs(pooled * (1 - pooled)) * (1 / total + 1 / total_before))
    return abs(share.change) >= max(least, _CHANCE * error)


def _size(spread: Statistics) -> int:
    return sum(spread["histogram"]["counts"])


def _range(now: Statistics, before: list[Statistics], measure: str, tell: _Tell) -> Range:
    # A time's text does not sort, but its histogram is in ticks.
    first = min(before, key=lambda one: one["histogram"]["start"])
    last = max(before, key=lambda one: one["max"] if "mean" in one else _end(one["histogram"]))
    ends = Range(min=now["min"], max=now["max"], min_before=first["min"], max_before=last["max"])
    if "mean" not in now:
        return ends
    # Scaled, since the squares of large float64 values overflow.
    scale = max(map(abs, (now["min"], now["max"], first["min"], last["max"]))) or 1
    size, size_before = _size(now), sum(map(_size, before))
    parts = [(_size(one) / size_before, one["mean"] / scale, one["std"] / scale) for one in before]
    is_constant = first["min"] == last["max"]
    mean = parts[0][1] if is_constant else max(-1, min(1, sum(w * own for w, own, _ in parts)))
    ends = ends.model_copy(update={"mean": now["mean"], "mean_before": mean * scale})
    if _always_moves(now, before):
        return ends
    std = math.hypot(*(math.sqrt(w) * math.hypot(spread, own - mean) for w, own, spread in parts))
    moved, own_std = now["mean"] / scale - mean, now["std"] / scale
    if is_constant:
        moved, std = moved * (now["min"] != first["min"] or now["max"] != last["max"]), 0
    shift = max(-_MOST_SHIFT, min(_MOST_SHIFT, moved / (std or own_std or abs(moved) or 1)))
    error = math.hypot(own_std / math.sqrt(size), std * math.sqrt(1 / size + 1 / size_before))
    low, high = first["min"] / scale, last["max"] / scale
    beyond = max(low - now["min"] / scale, now["max"] / scale - high)
    is_enough = size_before >= _FEWEST_VALUES
    is_far = not is_constant and beyond > _FAR_WIDTHS * (high - low)
    # A column that is nearly always the same may well be so for a whole day.
    is_stuck = now["min"] == now["max"] and size >= _FEWEST_VALUES and all(map(_varies, before))
    if is_enough and abs(shift) >= _SHIFT and abs(moved) >= _CHANCE * error:
        tell("range", f"{measure}has the mean {number(now['mean'])}, was {number(mean * scale)}")
    elif is_enough and (is_far or is_stuck):
        was = _from_to(first["min"], last["max"])
        tell("range", f"{measure}is {_from_to(now['min'], now['max'])}, was {was}")
    return ends.model_copy(update={"shift": shift})


def _end(histogram: Statistics) -> float:
    return histogram["start"] + histogram["width"] * len(histogram["counts"])


def _from_to(low: float, high: float) -> str:
    return f"always {number(low)}" if low == high else f"{number(low)} to {number(high)}"


def _varies(spread: Statistics) -> bool:
    return max(spread["histogram"]["counts"]) <= _size(spread) / 2


def _always_moves(now: Statistics, before: list[Statistics]) -> bool:
    """As ids and day numbers do. After one span, that shows only in going on where it ended."""
    if len(before) == 1:
        low, high = before[0]["min"], before[0]["max"]
        return now["max"] > high and abs(now["min"] - high) <= max(1, (high - low) / 10) * (
            isinstance(high, int) or high - low > 10
        )
    steps = [
        abs(b["mean"] - a["mean"]) > min(a["std"], b["std"]) for a, b in itertools.pairwise(before)
    ]
    return 2 * sum(steps) > len(steps)


def _class_counts(found: Statistics) -> Counter[str] | None:
    """Of a label, or of any feature with so few values that its most common are all."""
    if "classes" in found:
        return Counter({name: sum(own.values()) for name, own in found["classes"].items()})
    return (
        Counter(dict(found["top"])) if found.get("distinct") == len(found.get("top", ())) else None
    )


def _classes(now: Statistics, before: list[Statistics], tell: _Tell) -> Classes | None:
    counts, each = _class_counts(now), [_class_counts(one) for one in before if one["values"]]
    if not counts or not each or None in each:
        return None
    then, known = sum(filter(None, each), Counter[str]()), {n for own in each for n in own or ()}
    total, total_before = counts.total(), then.total()
    # One value a span, and another each time, is the name of the day.
    is_dated = len(counts) == 1 and len(then) == len(each) and all(len(o or ()) == 1 for o in each)
    if not total or not total_before or (is_dated and "classes" not in now):
        return None
    shares = {
        name: _share(counts[name] / total, then[name] / total_before) for name in counts + then
    }
    order = sorted(shares, key=lambda name: -abs(shares[name].change))
    new = [name for name in order if name not in known]
    missing = [name for name in order if not counts[name]]
    moved = [n for n in order if _is_telling(shares[n], total, total_before, _CLASS_CHANGE)]
    moved += [name for name in missing if _is_telling(shares[name], total, total_before, 0)]
    distance = sum(abs(share.change) for share in shares.values()) / 2
    # No sample of this size strays further from its source by chance.
    noise = (math.sqrt(len(shares)) / 2 + 2) * math.sqrt(1 / total + 1 / total_before)
    if new and now["kind"] == "label":
        more = f" and {len(new) - 1:,} more" if new[1:] else ""
        tell("classes", f"has the new class '{clip(new[0], 40)}'{more}")
    elif moved or distance >= max(_CLASS_CHANGE, noise):
        name = (moved or order)[0]
        words = f"{percent(shares[name].now)}, was {percent(shares[name].before)}"
        tell("classes", f"is '{clip(name, 40)}' in {words}")
    return Classes(
        distance=distance,
        shares={name: shares[name] for name in order[:_MOST_CLASSES]},
        new=new[:_MOST_CLASSES],
        missing=missing[:_MOST_CLASSES],
    )
