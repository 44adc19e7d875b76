"""The schema's `parse`: dates and times in a format of `strptime`, read strictly.

Arrow's own `strptime` turns 31 February into March, and knows no fractions of a second.
"""

import functools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array, Mask

MONTHS = "january february march april may june july august september october november december"
WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_WORDS = {
    "B": MONTHS.split(),
    "b": [name[:3] for name in MONTHS.split()],
    "A": WEEKDAYS.split(),
    "a": [name[:3] for name in WEEKDAYS.split()],
    "p": ["am", "pm"],
}
_WIDTHS = {"Y": 4, "y": 2, "m": 2, "d": 2, "j": 3, "H": 2, "I": 2, "M": 2, "S": 2}
_PATTERNS = {
    **{code: rf"\d{{{width}}}" for code, width in _WIDTHS.items()},
    **{code: "|".join(words) for code, words in _WORDS.items()},
    "f": r"\d{1,9}",
    "z": r"z|[-+](?:[01]\d|2[0-3])(?::?[0-5]\d)?",
}
_RIVALS = ("Yy", "mbBj", "dj", "HI", "aA")
_NEEDS = {"mbBj": "Yy", "d": "mbB", "aA": "dj", "I": "p", "p": "I", "M": "HI", "S": "M", "f": "S"}
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_DAY = 86_400


@functools.cache
def compiled(format: str) -> re.Pattern[str]:
    """With a group for each code. Raises ValueError unless the format tells one date or time."""
    tokens = re.findall(r"%-?.?|\s+|.", format.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S"))
    codes = [token[-1] if token[0] == "%" and token != "%%" else "" for token in tokens]
    if unknown := [
        t for t, code in zip(tokens, codes, strict=True) if code not in ("", *_PATTERNS)
    ]:
        raise ValueError(f"parse has no code {unknown[0]}. Choose from: %{' %'.join(_PATTERNS)}")
    for kind in (*_RIVALS, *_PATTERNS):
        if sum(map(codes.count, kind)) > 1:
            raise ValueError(f"parse takes only one of %{' %'.join(kind)}; minutes are %M")
    for kind, needed in (*_NEEDS.items(), ("z", "Yy")):
        if set(kind) & set(codes) and not set(needed) & set(codes):
            raise ValueError(f"parse needs %{' or %'.join(needed)} beside %{' or %'.join(kind)}")
    if not any(codes):
        raise ValueError('parse takes a format such as "%d/%m/%Y"')
    parts = []
    for place, (token, code) in enumerate(zip(tokens, codes, strict=True)):
        pattern = _PATTERNS.get(code, " +" if token.isspace() else re.escape(token[-1].lower()))
        # A leading zero may be missing only where no other number touches it.
        near = codes[max(place - 1, 0) : place + 2]
        if code in set("mdjHI") and sum(one in _WIDTHS for one in near) == 1:
            pattern = rf"\d{{1,{_WIDTHS[code]}}}"
        parts.append(f"(?P<{code}>{pattern})" if code else pattern)
    return re.compile(f"^{''.join(parts)}$")


def dtype_of(format: str) -> str:
    """The dtype that holds what the format tells."""
    codes = set(compiled(format).groupindex)
    if not codes & set("Yy"):
        return "time[us]"
    if "z" in codes:
        return "timestamp[us, UTC]"
    return "timestamp[us]" if codes & set("HI") else "date32"


def read(texts: pa.Array, format: str, unit: str) -> pa.Array:
    """In the format's own type, with a null for each text that is not exactly such a time."""
    encoded = texts.dictionary_encode()
    folded = pc.ascii_lower(pc.ascii_trim_whitespace(encoded.dictionary))
    if "." not in format:
        # pandas writes 20240930 as 20240930.0 in a column that has gaps.
        folded = pc.replace_substring_regex(folded, r"^(\d+)\.0$", r"\1")
    found = pc.extract_regex(folded, compiled(format).pattern)
    fields = dict(zip(found.type.names, found.flatten(), strict=True))
    days, is_day = _days(fields, len(found))
    seconds, is_clock = _seconds(fields, len(found))
    if "f" in fields:
        fields["f"] = pc.ascii_rpad(fields["f"], 9, "0")
    fraction, rest = np.divmod(_number(fields, "f", 0, len(found)), _NANOSECONDS[unit])
    fits = arrays.validity(found) & is_day & is_clock & (rest == 0)
    per_second, seconds = 10**9 // _NANOSECONDS[unit], days * _DAY + seconds
    fits &= np.abs(seconds) < (2**63 - 1) // per_second
    dtype = dtype_of(format)
    arrow = pa.timestamp(unit, "UTC" if "UTC" in dtype else None)
    moments = arrays.from_numbers(seconds * per_second + fraction, fits, arrow)
    if dtype == "time[us]":
        moments = moments.cast((pa.time32 if unit in ("s", "ms") else pa.time64)(unit))
    return moments.take(encoded.indices)


def _number(fields: dict[str, pa.Array], codes: str, absent: int, size: int) -> Array:
    """By whichever of the codes the format has. A word counts from one."""
    for code in set(codes) & set(fields):
        if code in _WORDS:
            places = pc.index_in(fields[code], value_set=arrays.from_texts(_WORDS[code]))
            return arrays.numbers_of(places).astype(np.int64) + 1
        return arrays.numbers_of(fields[code].cast(pa.int64()))
    return np.full(size, absent)


def _days(fields: dict[str, pa.Array], size: int) -> tuple[Array, Mask]:
    year, month = _number(fields, "Yy", 1970, size), _number(fields, "mbB", 1, size)
    if "y" in fields:
        year = year + np.where(year < 69, 2000, 1900)
    months = (year - 1970) * 12 + month - 1
    first, end = (
        (months + later).astype("M8[M]").astype("M8[D]").astype(np.int64)
        for later in (0, 12 if "j" in fields else 1)
    )
    days = first + _number(fields, "dj", 1, size) - 1
    fits = (year > 0) & (month >= 1) & (month <= 12) & (days >= first) & (days < end)
    if fields.keys() & set("aA"):
        fits &= _number(fields, "aA", 0, size) == (days + 3) % 7 + 1
    return days, fits


def _seconds(fields: dict[str, pa.Array], size: int) -> tuple[Array, Mask]:
    hour, minute, second = (_number(fields, codes, 0, size) for codes in ("HI", "M", "S"))
    fits = (hour < 24) & (minute < 60) & (second < 60)
    if "I" in fields:
        fits &= (hour >= 1) & (hour <= 12)
        hour = hour % 12 + 12 * (_number(fields, "p", 1, size) - 1)
    if "z" in fields:
        digits = pc.ascii_rpad(pc.replace_substring_regex(fields["z"], r"\D", ""), 4, "0")
        hours, minutes = np.divmod(arrays.numbers_of(digits.cast(pa.int64())), 100)
        is_west = arrays.bits_of(pc.starts_with(fields["z"], "-"))
        minute = minute + np.where(is_west, 1, -1) * (hours * 60 + minutes)
    return (hour * 60 + minute) * 60 + second, fits
