"""A few sampled images for the report, with their labels and boxes."""

import base64
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.reporting import detection
from shardwright.reporting.gathering import levels_in, values_in
from shardwright.reporting.statistics import kind_of, name_of
from shardwright.schemas import arrays
from shardwright.schemas.features import Feature
from shardwright.schemas.layout import Leaf

_PANELS = 12
_PANELS_A_RECORD = 3
_MOST_BOXES = 40
_MOST_LABELS = 4


class Box(NamedTuple):
    """In shares of the image."""

    left: float
    top: float
    width: float
    height: float
    label: int
    name: str


class Panel(NamedTuple):
    feature: str
    jpeg: str
    """In base64."""
    width: int
    height: int
    boxes: list[Box]


class Figure(NamedTuple):
    panels: list[Panel]
    labels: list[tuple[str, str]]
    """The feature and the name."""


def thumbnails(sample: pa.RecordBatch, leaves: list[Leaf]) -> list[Figure]:
    by_key = {leaf.key: leaf for leaf in leaves if not leaf.is_mask}
    images = [leaf for leaf in by_key.values() if type(leaf.feature).show is not Feature.show]
    images = images[:_PANELS_A_RECORD]
    labels = [leaf for leaf in by_key.values() if kind_of(leaf) == "label" and not leaf.shape]
    if not images:
        return []
    wanted = min(len(sample), _PANELS // len(images))
    found = []
    for row in np.linspace(0, len(sample) - 1, wanted).astype(int).tolist():
        record = sample.slice(row, 1)
        panels = [one for leaf in images if (one := _panel(record, leaf, by_key))]
        names = [
            (leaf.key, name_of(leaf, number))
            for leaf in labels[:_MOST_LABELS]
            for number in values_in(record, leaf).to_pylist()
        ]
        found += [Figure(panels, names)] if panels else []
    return found


def _panel(record: pa.RecordBatch, leaf: Leaf, by_key: dict[str, Leaf]) -> Panel | None:
    _, values = list(levels_in(record, leaf))[-1 - len(leaf.feature.stored().shape)]
    if not (shown := leaf.feature.show(values)):
        return None
    text = base64.b64encode(shown.jpeg).decode()
    return Panel(leaf.key, text, shown.width, shown.height, _boxes(record, leaf, by_key))


def _boxes(record: pa.RecordBatch, image: Leaf, by_key: dict[str, Leaf]) -> list[Box]:
    leaves = [by_key[key] for key in (*detection.CORNERS, detection.CLASS) if key in by_key]
    if image.key != detection.IMAGE or list(map(kind_of, leaves)) != ["number"] * 4 + ["label"]:
        return []
    *corners, labels = (values_in(record, leaf)[:_MOST_BOXES] for leaf in leaves)
    shares = (np.nan_to_num(arrays.numbers_of(one).real).clip(0, 1).tolist() for one in corners)
    return [
        Box(left, top, right - left, bottom - top, label, name_of(leaves[-1], label))
        for left, top, right, bottom, label in zip(*shares, labels.to_pylist(), strict=False)
    ]
