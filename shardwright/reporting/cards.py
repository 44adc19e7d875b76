"""One feature's statistics as a chart and a few facts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from shardwright.reporting.statistics import Statistics
from shardwright.reporting.templating import number, percent
from shardwright.schemas.layout import Leaf

CHART_WIDTH, CHART_HEIGHT = 480, 100
_BARS = 5


class Columns(NamedTuple):
    """A chart of upright bars."""

    path: str
    left: str
    right: str
    caption: str = ""


class Bar(NamedTuple):
    name: str
    share: float
    length: float
    """From 0 to 1, against the longest."""


class Card(NamedTuple):
    name: str
    type: str
    kind: str
    columns: Columns | None
    bars: list[Bar]
    facts: dict[str, str]
    warnings: list[str]


def card(leaf: Leaf, found: Statistics, records: int) -> Card:
    kind = found["kind"]
    bars = _bars(found)
    if "seconds" in found:
        columns = _histogram(found["seconds"], "duration in seconds")
    elif "bytes" in found:
        columns = None if bars else _histogram(found["bytes"], "length in bytes")
    else:
        columns = _histogram(found, "magnitude" if "complex" in leaf.dtype.name else "")
    if "histogram" in found and found["min"] == found["max"]:
        columns, bars = None, [Bar(number(found["min"]), 1, 1)]
    return Card(
        leaf.key, type_of(leaf), kind, columns, bars, _facts(found), _warnings(found, records)
    )


def type_of(leaf: Leaf) -> str:
    name = leaf.dtype.name if leaf.feature.type == "tensor" else leaf.feature.type
    return f"{name} {shape_of(leaf.shape)}" if leaf.shape else name


def shape_of(shape: Sequence[int | None]) -> str:
    return f"[{', '.join(str(size or '?') for size in shape)}]"


def columns_path(heights: Sequence[float], fewest_slots: int = 1) -> str:
    """An SVG path. Whatever is not zero stays visible."""
    slot = CHART_WIDTH / max(len(heights), fewest_slots)
    width = f"{slot - min(4, slot / 6):.1f}"
    scale = CHART_HEIGHT / (max(heights) or 1)
    return "".join(
        f"M{slot * index:.1f} {CHART_HEIGHT}v-{max(2, round(height * scale))}"
        f"h{width}V{CHART_HEIGHT}z"
        for index, height in enumerate(heights)
        if height
    )


def _histogram(found: Statistics, caption: str) -> Columns | None:
    if "histogram" not in found:
        return None
    path = columns_path(found["histogram"]["counts"])
    ends = [number(found["min"]), number(found["max"])]
    days = [end.partition(" ")[0] for end in ends]
    left, right = days if ":" in ends[0] and days[0] != days[1] else ends
    return Columns(path, left, right, caption)


def _bars(found: Statistics) -> list[Bar]:
    if "classes" in found:
        top = [(name, sum(counts.values())) for name, counts in found["classes"].items()]
        total = sum(times for _, times in top)
    else:
        top, total = found.get("top", []), found["sampled_values"]
    if not total or not top:
        return []
    # Values that never repeat are only examples, so they get no bar.
    longest = top[0][1] if top[0][1] > 1 else total
    return [Bar(name, times / total, times / longest) for name, times in top[:_BARS] if times]


def _facts(found: Statistics) -> dict[str, str]:
    facts: dict[str, Any] = {key: found[key] for key in ("mean", "std", "median") if key in found}
    if "formats" in found:
        facts |= {
            key: _span(found[key]) for key in ("width", "height", "seconds") if found.get(key)
        }
        facts |= {"rate": f"{found['rate']:,} Hz"} if "rate" in found else {}
        facts |= found["formats"]
    elif "classes" in found:
        facts["classes"] = len(found["classes"])
    elif "distinct" in found:
        facts["distinct"] = found["distinct"]
    if found.get("bytes"):
        facts["bytes"] = _span(found["bytes"])
    if found.get("lengths"):
        facts["list length"] = _span(found["lengths"])
    return {name: number(value) for name, value in facts.items()}


def _span(found: Statistics) -> str:
    return " to ".join(dict.fromkeys(number(found[end]) for end in ("min", "max")))


def _warnings(found: Statistics, records: int) -> list[str]:
    inner = found.get("null_values", 0)
    shares = {
        "null": (found["nulls"], records),
        "null inside": (inner, inner + found["values"]),
        "NaN": (found.get("nan"), found["sampled_values"]),
        "infinite": (found.get("infinite"), found["sampled_values"]),
    }
    return [f"{percent(part / whole)} {what}" for what, (part, whole) in shares.items() if part]
