"""`report.html`. Every list on it is cut short, so its size is bounded."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright import storage
from shardwright.dataset.manifest import Shard
from shardwright.errors import show_bytes
from shardwright.reporting import cards, detection
from shardwright.reporting.drift import Drift, FeatureDrift
from shardwright.reporting.spans import FinishedSpan
from shardwright.reporting.statistics import Statistics
from shardwright.reporting.templating import read_template, render
from shardwright.reporting.thumbnails import thumbnails
from shardwright.schemas.layout import Leaf

_MOST_FEATURES = 200
_MOST_LABELS = 4
_MOST_CLASSES = 20
_MOST_BALANCED_SPLITS = 4
_MOST_SHARD_BARS = 120
_MOST_REASONS = 30
_MOST_BYTES = 2 << 20
_EXAMPLES = 3
_VALUES = re.compile(r"""'[^']*'|"[^"]*"|(?<!\w)-?\d(?:[\d,.:+e-]*\d)?|\(.*""")


def page(
    finished: FinishedSpan,
    numbers: Statistics,
    samples: list[pa.RecordBatch],
    notes: list[str],
    drift: Drift | None,
) -> str:
    span, records, features = finished.span, numbers["records"], numbers["features"]
    leaves = [leaf for leaf in finished.leaves if not leaf.is_mask]
    shown = leaves[:_MOST_FEATURES]
    labels = [(key, one["classes"]) for key, one in features.items() if one.get("classes")]
    rejections = _grouped_rejections(finished.rejected_file)
    return render(
        "report.html",
        css=read_template("report.css"),
        name=storage.basename(finished.output),
        finished=finished,
        span=span,
        records=records,
        size=sum(shard.bytes for shard in finished.shards),
        load_split="train" if "train" in span.splits else next(iter(span.splits), "train"),
        notes=list(dict.fromkeys([*finished.notes, *notes])),
        drift=drift,
        drifted=_drifted(drift) if drift else [],
        features=len(leaves),
        rows=[_schema_row(leaf, features.get(leaf.key), records) for leaf in shown],
        cards=[cards.card(leaf, features[leaf.key], records) for leaf in shown if features],
        sampling=_sampling(numbers),
        shard_charts={split: _shard_chart(finished.shards, split) for split in span.splits},
        balances=[_balance(*label, list(span.splits)) for label in labels[:_MOST_LABELS]],
        thumbnails=thumbnails(samples[0], leaves) if samples else [],
        rejections=rejections[:_MOST_REASONS],
        listed=sum(group.times for group in rejections[:_MOST_REASONS]),
        repairs=_grouped_repairs(finished.repaired_file, finished.repairs),
        chart=(cards.CHART_WIDTH, cards.CHART_HEIGHT),
    )


def _drifted(drift: Drift) -> list[tuple[str, FeatureDrift, set[str]]]:
    """Each with the kinds of its alerts, and those that have any first."""
    kinds: dict[str | None, set[str]] = {}
    for alert in drift.alerts:
        kinds.setdefault(alert.feature, set()).add(alert.kind)
    keys = sorted(drift.features, key=lambda key: key not in kinds)[:_MOST_FEATURES]
    return [(key, drift.features[key], kinds.get(key, set())) for key in keys]


def _schema_row(leaf: Leaf, found: Statistics | None, records: int) -> dict[str, Any]:
    wire = "raw bytes" if leaf.raw else f"{leaf.kind}_list"
    loaded, inner = leaf.feature.loaded_item() or (leaf.dtype.loaded, ())
    shape = [*leaf.shape, *inner]
    return {
        "name": leaf.key,
        "type": leaf.dtype.name if leaf.feature.type == "tensor" else leaf.feature.type,
        "loaded": loaded,
        "shape": cards.shape_of(shape) if shape else "",
        "wire": f"{wire}, in steps" if leaf.steps else wire,
        "nulls": found["nulls"] / records if found else 0,
    }


def _sampling(numbers: Statistics) -> dict[str, Any]:
    features = numbers["features"].values()
    sizes = [one["sampled_records"] for one in features] or [0]
    thinned = any(one["sampled_values"] < one["values"] for one in features)
    return {"fewest": min(sizes), "most": max(sizes), "thinned": thinned}


def _shard_chart(shards: list[Shard], split: str) -> cards.Columns:
    sizes = np.array([shard.bytes for shard in shards if shard.split == split])
    runs = np.array_split(sizes, min(len(sizes), _MOST_SHARD_BARS))
    caption = " to ".join(dict.fromkeys(map(show_bytes, (sizes.min(), sizes.max()))))
    return cards.Columns(cards.columns_path([run.mean() for run in runs], 12), caption, "")


def _balance(name: str, classes: dict[str, dict[str, int]], splits: list[str]) -> dict[str, Any]:
    """Each class's share of each split."""
    splits = splits[:_MOST_BALANCED_SPLITS]
    if (
        name == detection.CLASS
        and len(classes) > 1
        and not any(classes.get("background", {}).values())
    ):
        classes = {value: counts for value, counts in classes.items() if value != "background"}
    totals = [sum(counts.get(split, 0) for counts in classes.values()) or 1 for split in splits]
    rows = [
        (
            value,
            sum(counts.values()),
            [counts.get(split, 0) / total for split, total in zip(splits, totals, strict=True)],
        )
        for value, counts in list(classes.items())[:_MOST_CLASSES]
    ]
    return {
        "name": name,
        "splits": splits,
        "rows": rows,
        "largest": max(max(shares) for _, _, shares in rows) or 1,
        "more": len(classes) - len(rows),
    }


@dataclass
class _Example:
    file: str
    row: int
    reason: str


@dataclass
class _Group:
    feature: str
    times: int = 0
    examples: list[_Example] = field(default_factory=list)


def _grouped_rejections(path: str) -> list[_Group]:
    """From the start of the file. Reasons that differ only in their values are one."""
    groups: dict[tuple[str, str], _Group] = {}
    for line in _first_lines(path):
        key = line["feature"], _VALUES.sub("", line["reason"])
        group = groups.setdefault(key, _Group(line["feature"]))
        group.times += 1
        _add_example(group, line, line["reason"])
    return sorted(groups.values(), key=lambda group: -group.times)


def _grouped_repairs(path: str, counts: Counter[str]) -> dict[str, _Group]:
    """By kind, with exact counts."""
    groups = {kind: _Group("", times) for kind, times in counts.most_common()}
    for line in _first_lines(path) if counts else ():
        _add_example(groups[line["repair"]], line, line["feature"])
    return groups


def _add_example(group: _Group, line: dict[str, str], reason: str) -> None:
    if len(group.examples) < _EXAMPLES:
        group.examples.append(_Example(line["file"], int(line["row"]), reason))


def _first_lines(path: str) -> list[dict[str, str]]:
    with storage.open_input(path) as file:
        return [json.loads(line) for line in file.read(_MOST_BYTES).split(b"\n")[:-1]]
