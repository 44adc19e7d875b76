"""Whether a column of text means the order that it sorts in, told from a value of each form."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas import arrays, numerals
from shardwright.schemas.date_formats import MONTHS, WEEKDAYS
from shardwright.schemas.times import ISO_CLOCK, ISO_DATE, ISO_OFFSET

_MOST_FORMS = 200
_NAMED = "|".join(f"{name[:3]}({name[3:]})?" for name in f"{MONTHS} {WEEKDAYS}".split())
_DATE = (
    r"(.*\D)?\d\d?[-/.]\d\d?[-/.]\d{4}(\D.*)?|\d\d?[-/.]\d\d?[-/.]\d\d([ T].*)?"
    r"|(\d\d?|(?i:[qhw]\d\d?))[-/. ](19|20)\d\d|(0[1-9]|[12]\d|3[01]){2}(19|20)\d\d"
    rf"|(?i:([\d ,./-]*({_NAMED}|sept))+([\d ,./:+-]|gmt|utc)*|.*\d:\d\d ?[ap]\.?m\.?)"
)
"""Dates and times that do not begin with their largest unit, or that name it."""
_YEAR_FIRST = r"(19|20)\d\d(0[1-9]|1[0-2])\d\d"
_ISO = f"{ISO_DATE}({ISO_CLOCK}{ISO_OFFSET}?)?"
_ZONED = r"\d{4}.\d\d.\d\d.\d\d[\d:.]* ?(?P<zone>[A-Z]{1,5}|[-+]\d\d(:?\d\d)?)"
_LARGEST_FIRST = r"(19|20)\d\d([-/._]\d\d){1,2}|\d\d:\d\d"
_HASH = r"(?i:[0-9a-f-]{8,})"
_PARSE = 'Say how its dates are written in --schema, as in `NAME: {parse: "%d/%m/%Y"}`'
_DECLARE = (
    "Declare what it holds in --schema, as in `NAME: {dtype: float64}` for numbers or "
    '`NAME: {parse: "%d/%m/%Y"}` for dates'
)


def examples(values: pa.Array) -> list[str]:
    """A text of each form, where texts of a form differ only in their digits."""
    texts = values.unique().drop_null()
    offsets = arrays.buffer_of(texts, np.int64, extra=1)
    octets = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    zeroed = np.where(octets - np.uint8(ord("0")) < 10, np.uint8(ord("0")), octets)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(zeroed)]
    forms = pa.Array.from_buffers(pa.large_string(), len(texts), buffers).dictionary_encode()
    picks = np.unique(arrays.numbers_of(forms.indices), return_index=True)[1][:_MOST_FORMS]
    chosen = texts.take(arrays.from_numbers(picks)).to_pylist()
    if any(re.fullmatch(_ZONED, text) for text in chosen):
        # Offsets are alike in form, and summer time changes them.
        ends = pc.utf8_slice_codeunits(texts, -5)
        zoned = numerals.matches(texts, ".*[-+]\\d\\d(:?\\d\\d)?")
        ends = pc.replace_substring_regex(arrays.only(ends, zoned), r".*[-+]", "")
        firsts = pc.index_in(ends.unique()[:_MOST_FORMS], value_set=ends)
        chosen += texts.take(firsts).to_pylist()
    return thinned(chosen)


def thinned(texts: Iterable[str]) -> list[str]:
    by_form = {_form(text): text for text in sorted(texts, reverse=True)}
    return sorted(by_form.values(), key=lambda text: (len(text), text))[:_MOST_FORMS]


def dtype_for(texts: list[str], bounds: list[str]) -> str:
    """What to compare a column as. Raises ValueError, which calls it NAME, if nothing will do."""
    if texts and all(re.fullmatch(_ISO, text) for text in texts):
        return _dtype_for_iso(texts, bounds)
    dates = [t for t in texts if re.fullmatch(_DATE, t) and not re.fullmatch(_YEAR_FIRST, t)]
    # A few names, such as May, are words too.
    if any(re.search(r"\d", text) for text in dates) or 2 * len(dates) > len(texts):
        raise ValueError(f"dates such as {dates[0]!r} are not in order as text.\n{_PARSE}")
    are_hashes = all(re.fullmatch(_HASH, text) for text in texts)
    if not (are_hashes and re.search("(?i)[a-df]", "".join(texts))):
        _refuse_mixed(texts)
        _refuse_uneven([*texts, *bounds])
    if all(re.match(_LARGEST_FIRST, text) for text in texts):
        _refuse_unlike(texts, bounds)
    return "string"


def _dtype_for_iso(texts: list[str], bounds: list[str]) -> str:
    for bound in bounds:
        if not re.fullmatch(rf"\d{{4}}(-\d\d)?|{_ISO}", bound):
            raise ValueError(f"{bound!r} is not written as its dates are.\nWrite it as {texts[0]}")
    if _are_nested(map(_form, texts)) and not _unlike(texts, bounds):
        return "string"
    zoned = {bool(re.search(f"{ISO_CLOCK}{ISO_OFFSET}$", text)): text for text in texts}
    if len(zoned) > 1:
        raise ValueError(
            f"{zoned[True]!r} has an offset and {zoned[False]!r} has none.\n"
            'Give the zone in --schema, as in `NAME: {dtype: "timestamp[us, UTC]"}`'
        )
    unit = "ns" if any(re.search(r"\.\d{7}", text) for text in texts) else "us"
    return f"timestamp[{unit}, UTC]" if True in zoned else f"timestamp[{unit}]"


def _refuse_mixed(texts: list[str]) -> None:
    """A number or a date beside other text, such as NA, and numbers with signs or exponents."""
    for kind in (numerals.FINITE, r"\d{4}[-/.]\d\d[-/.]\d\d.*"):
        known = [text for text in texts if re.fullmatch(kind, text)]
        if known and (others := [text for text in texts if text not in known]):
            raise ValueError(f"it holds {others[0]!r} beside {known[0]!r}.\n{_DECLARE}")
    if odd := [text for text in texts if _is_number(text) and re.search("[-+eE]", text)]:
        raise ValueError(f"numbers such as {odd[0]!r} are not in order as text.\n{_DECLARE}")


def _refuse_uneven(texts: list[str]) -> None:
    """Numbers in the same place must be as wide, or 10 comes before 9."""
    widths: dict[str, tuple[int, str]] = {}
    for text in texts:
        for digits in re.finditer(r"[0-9]+", re.sub(r"(:\d\d)\.\d+$", r"\1", text[:200])):
            place = _form(text[: digits.start()])
            width, other = widths.setdefault(place, (len(digits[0]), text))
            if width != len(digits[0]):
                raise ValueError(
                    f"{other!r} and {text!r} would be compared sign by sign, which puts 10 "
                    f"before 9.\n{_DECLARE}"
                )


def _refuse_unlike(texts: list[str], bounds: list[str]) -> None:
    """Dates sort as text only among those that are written alike, in one zone."""
    if pair := _unlike(texts, bounds):
        raise ValueError(f"{pair[0]!r} is not written as the bound {pair[1]!r} is.\n{_PARSE}")
    zones = {found["zone"]: text for text in texts if (found := re.fullmatch(_ZONED, text))}
    starts = {_form(text[:5]): text for text in texts}
    for what, kinds in (("in different zones", zones), ("not written alike", starts)):
        if len(kinds) > 1:
            first, second, *_ = kinds.values()
            raise ValueError(f"{first!r} and {second!r} are {what}.\n{_PARSE}")


def _unlike(texts: list[str], bounds: list[str]) -> tuple[str, str] | None:
    """A bound may stop short of a text. One that goes on would sort after the same moment."""
    pairs = ((text, bound) for bound in bounds for text in texts)
    return next((pair for pair in pairs if not _form(pair[0]).startswith(_form(pair[1]))), None)


def _are_nested(forms: Iterable[str]) -> bool:
    ordered = sorted(forms, key=len)
    return all(map(ordered[-1].startswith, ordered))


def _form(text: str) -> str:
    zone = re.fullmatch(_ZONED, text)
    end = zone.start("zone") if zone else len(text)
    return re.sub("[0-9]", "0", text[:end]) + text[end:]


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(numerals.FINITE, text))
