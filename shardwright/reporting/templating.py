"""The templates of the report and of `reader.py`, and how they word numbers and text."""

import functools
import importlib.resources
from typing import Any

from shardwright.errors import count, show_bytes


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def read_template(name: str) -> str:
    folder = importlib.resources.files("shardwright.reporting") / "templates"
    return (folder / name).read_text("utf-8")


@functools.cache
def _environment() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(read_template),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        optimized=False,
    )
    environment.filters.update(
        literal=repr,
        count=count,
        bytes=show_bytes,
        number=number,
        percent=percent,
        clip=clip,
    )
    return environment


def number(value: float | str) -> str:
    """Whole numbers in full, others to about four digits. Times are text already."""
    if isinstance(value, str):
        return value
    if isinstance(value, int) or 1000 <= abs(value) < 1e12:
        return f"{round(value):,}"
    return f"{value:.4g}"


def percent(share: float) -> str:
    """Rounding never turns a few into none, nor nearly all into all."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}".replace(".0%", "%")


def clip(text: str, most: int = 120) -> str:
    """With what a browser would hide, such as a newline, written as Python writes it."""
    shown = text if len(text) <= most else f"{text[: most - 1]}…"
    if shown.isprintable():
        return shown
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in shown)
