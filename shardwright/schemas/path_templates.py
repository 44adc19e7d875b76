"""The schema key `path`: text such as `images/{id}.jpg`, which makes a file's path of a row."""

import functools
import re
import string
from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas import arrays

SPLIT = "split"
"""Stands for the row's split, unless a column has this name."""
_WIDTH = re.compile(r"0([1-9]\d?)d?")
# A backslash counts as a slash, as it does when the file is looked for.
_UP = r"\.\.(/|$)"
_ROOTED = r"^(/|[\w+.-]+://)"


class Part(NamedTuple):
    text: str
    column: str | None
    """Whose value follows the text."""
    width: int
    """That zeros bring the value to."""


@functools.lru_cache(maxsize=256)
def parts_of(template: str) -> tuple[Part, ...]:
    """Raises ValueError. A name is only ever a column's: nothing in it is evaluated."""
    parts = []
    for text, column, form, conversion in string.Formatter().parse(template):
        width = _WIDTH.fullmatch(form or "")
        if column == "" or conversion or (form and not width):
            raise ValueError("write a column as {id}, or as {id:06} to pad it with zeros")
        parts.append(Part(text, column, int(width[1]) if width else 0))
    if not any(part.column for part in parts):
        raise ValueError("it names no column; write one in braces, as in images/{id}.jpg")
    return tuple(parts)


def columns_in(template: str) -> list[str]:
    return list(dict.fromkeys(part.column for part in parts_of(template) if part.column))


def around(before: str, column: str, after: str) -> str:
    before, after = (re.sub("([{}])", r"\1\1", text) for text in (before, after))
    return f"{before}{{{column}}}{after}"


def filled(template: str, texts: Mapping[str, pa.Array]) -> pa.Array:
    """Null where a value is null or empty."""
    pieces = []
    for text, column, width in parts_of(template):
        pieces.append(arrays.from_texts([text])[0])
        if column:
            is_filled = arrays.numbers_of(pc.binary_length(texts[column])) > 0
            pieces.append(pc.utf8_lpad(arrays.only(texts[column], is_filled), width, "0"))
    return pc.binary_join_element_wise(*pieces, arrays.from_texts([""])[0])


def climbing(template: str, paths: pa.Array) -> arrays.Mask:
    """The paths that their values lead out of the folder which the template names."""

    def steps(texts: pa.Array) -> arrays.Array:
        texts = pc.replace_substring(pc.utf8_trim_whitespace(texts), "\\", "/")
        rooted = pc.count_substring_regex(texts, _ROOTED)
        # Doubled, so that each step has a slash of its own before it.
        ups = pc.count_substring_regex(pc.replace_substring(texts, "/", "//"), f"(^|/){_UP}")
        return arrays.numbers_of(pc.add(rooted, ups))

    own = "".join(part.text + "x" * bool(part.column) for part in parts_of(template))
    return (steps(paths) > steps(arrays.from_texts([own]))[0]) & arrays.validity(paths)
