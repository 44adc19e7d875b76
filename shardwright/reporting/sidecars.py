"""The files that describe a span to people and to other tools."""

import hashlib
import importlib.resources
import inspect
import json
import re
from typing import Any

from shardwright.dataset.parser_layout import catalogue_of
from shardwright.errors import some, suggest
from shardwright.reporting import detection, tfds
from shardwright.reporting.compare_spans import compare
from shardwright.reporting.drift import Drift
from shardwright.reporting.label_order import sorted_label_notes
from shardwright.reporting.merging import merge
from shardwright.reporting.page import page
from shardwright.reporting.spans import FinishedSpan
from shardwright.reporting.statistics import Statistics, statistics
from shardwright.reporting.templating import render
from shardwright.schemas.layout import Leaf
from shardwright.schemas.pbtxt import to_pbtxt
from shardwright.schemas.schema import Schema

REPORT = "report.html"
STATISTICS = "statistics.json"
_READER_MODULES = ("choices", "runs", "steps", "reading", "padding", "parser", "loader")


def files(finished: FinishedSpan) -> tuple[dict[str, bytes], list[str]]:
    """The files by name, and a note for what was left out."""
    schema, leaves, span = finished.schema, finished.leaves, finished.span
    texts = {
        "schema.yaml": schema.to_yaml(),
        "schema.pbtxt": to_pbtxt(schema, leaves),
        "reader.py": _reader_source(schema, leaves, finished.schema_spec, span.name),
    }
    if (label_map := detection.label_map(schema)) is not None:
        texts["label_map.pbtxt"] = label_map
    merged = merge(finished.gathered, leaves, schema.arrow_schema())
    notes = list(sorted_label_notes(finished, merged))
    if why := tfds.obstacle(schema, leaves, finished.compression, span.splits, merged.formats):
        notes.append(f"The files for TensorFlow Datasets were left out: {why}.")
    else:
        texts |= tfds.files(leaves, finished.shards)
        if keys := tfds.omitted(leaves):
            notes.append(
                f"The files for TensorFlow Datasets omit what it cannot read: {', '.join(keys)}."
            )
    numbers = statistics(merged, leaves)
    drift = compare(finished.baseline, numbers) if finished.baseline else None
    texts[STATISTICS] = _feature_a_line(numbers, drift)
    texts[REPORT] = page(finished, numbers, merged.samples, notes, drift)
    return {name: text.encode(errors="backslashreplace") for name, text in texts.items()}, notes


def _feature_a_line(numbers: Statistics, drift: Drift | None) -> str:
    lines = (f" {json.dumps(key)}: {json.dumps(one)}" for key, one in numbers["features"].items())
    end = "\n}" + (f',\n"drift": {json.dumps(drift.model_dump())}' if drift else "") + "}\n"
    return f'{{"records": {numbers["records"]}, "features": {{\n' + ",\n".join(lines) + end


def _reader_source(
    schema: Schema, leaves: list[Leaf], schema_spec: dict[str, Any], span: str
) -> str:
    """`reader.py`: the code behind `load`, with one data set's catalogue."""
    decoded = {one.key: one.feature for one in leaves if one.feature.decodes and not one.is_mask}
    decoders = {key: own for key, one in decoded.items() if (own := one.standalone_decoder())}
    modules = [f"shardwright.dataset.{name}" for name in _READER_MODULES]
    modules += dict.fromkeys(own[0] for own in decoders.values())
    return render(
        "reader.py.jinja",
        code="\n\n".join(
            [inspect.getsource(suggest), inspect.getsource(some), *map(_code_of, modules)]
        ),
        catalogue=catalogue_of(schema),
        decoders=decoders,
        undecoded=[key for key in decoded if key not in decoders],
        span=span,
        digest=hashlib.sha256(json.dumps(schema_spec).encode()).hexdigest(),
    )


def _code_of(module: str) -> str:
    """Read as text, since importing it would import TensorFlow. What it imports is copied too."""
    package, _, name = module.rpartition(".")
    source = (importlib.resources.files(package) / f"{name}.py").read_text("utf-8")
    return re.sub(
        r"(?m)^from shardwright\S* import (\([^)]*\)|.*)\n", "", source.split('"""', 2)[2]
    ).lstrip("\n")
