"""`reader.py`: the parser that `load` uses, with one data set's layout."""

import hashlib
import importlib.resources
import json
from typing import Any

from shardwright.dataset.parser_layout import parser_layout
from shardwright.reporting.templating import render
from shardwright.schemas.schema import Schema


def reader_source(schema: Schema, schema_spec: dict[str, Any], span: str) -> str:
    # Read as text, since importing it would import TensorFlow.
    parser = (importlib.resources.files("shardwright.dataset") / "parser.py").read_text("utf-8")
    _, _docstring, code = parser.split('"""', 2)
    return render(
        "reader.py.jinja",
        parser=code.lstrip("\n"),
        layout=parser_layout(schema),
        span=span,
        digest=hashlib.sha256(json.dumps(schema_spec).encode()).hexdigest(),
    )
