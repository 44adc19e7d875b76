"""Dates and times from other times, from counts and from ISO text. What is unfit becomes a null."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas import arrays, numerals

ISO_DATE = r"\d{4}-\d\d-\d\d"
ISO_CLOCK = r"[T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)?"
ISO_OFFSET = r"(Z|[-+]\d\d(:?\d\d)?)"
_DAY = 86_400
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DAYS = (-719_162, 2_932_896)
"""The years 1 to 9999."""
_DATE_AS_NUMBER = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){2})?"
_DAY_AS_NUMBER = r"(19|20)\d\d(0[1-9]|1[0-2])?|\d\d(0[1-9]|1[0-2])[0-3]\d"
"""2024, 202401 and 240131."""


def is_moment(arrow: pa.DataType) -> bool:
    """Whether it is a date, a time of day or both."""
    return pa.types.is_temporal(arrow) and not pa.types.is_duration(arrow)


def from_times(values: pa.Array, arrow: pa.DataType) -> pa.Array:
    """A time without a zone is what the clocks show in the zone that it is given."""
    zone, new_zone = getattr(values.type, "tz", None), getattr(arrow, "tz", None)
    if new_zone and not zone:
        local = from_times(values, pa.timestamp(arrow.unit))
        early, late = (
            pc.assume_timezone(local, new_zone, ambiguous=end, nonexistent=end)
            for end in ("earliest", "latest")
        )
        # When the clocks change, they show an hour twice or never.
        return _where_equal(_where_equal(early, early, late), pc.local_timestamp(early), local)
    if zone and not new_zone:
        if not pa.types.is_date(arrow) and zone not in ("UTC", "Etc/UTC", "+00:00"):
            return pa.nulls(len(values), arrow)
        values = pc.local_timestamp(values)
    try:
        result = values.cast(arrow, safe=False)
        return _where_equal(result, result.cast(values.type, safe=False), values)
    except pa.ArrowNotImplementedError:
        return pa.nulls(len(values), arrow)


def from_counts(counts: pa.Array, arrow: pa.DataType) -> pa.Array:
    """From int64 counts of the type's unit."""
    numbers, fits = arrays.numbers_of(counts), arrays.validity(counts)
    if pa.types.is_date(arrow):
        days, rest = np.divmod(numbers, _DAY * 1000 if arrow == pa.date64() else 1)
        fits = fits & (rest == 0) & (days >= _DAYS[0]) & (days <= _DAYS[1])
    elif pa.types.is_time(arrow):
        fits = fits & (numbers >= 0) & (numbers < _DAY * _PER_SECOND[arrow.unit])
    elif pa.types.is_timestamp(arrow):
        days = numbers // (_DAY * _PER_SECOND[arrow.unit])
        fits = fits & (days >= _DAYS[0]) & (days <= _DAYS[1])
    return arrays.from_numbers(numbers.astype(f"i{arrow.byte_width}"), fits, arrow)


def without_spelt_dates(counts: pa.Array, arrow: pa.DataType) -> pa.Array:
    """With a null for each int64 whose digits may spell a date, and so count nothing."""
    numbers = arrays.numbers_of(counts)
    if arrow == pa.date32():
        suspects, spelling = (numbers >= 10**5) | np.isin(numbers // 100, (19, 20)), _DAY_AS_NUMBER
    elif pa.types.is_timestamp(arrow):
        centuries = np.where(numbers < 10**8, numbers // 10**6, numbers // 10**12)
        suspects, spelling = np.isin(centuries, (19, 20)), _DATE_AS_NUMBER
    else:
        return counts
    if not suspects.any():
        return counts
    return arrays.only(counts, ~numerals.matches(counts.cast(pa.string()), spelling))


def from_texts(texts: pa.Array, arrow: pa.DataType) -> pa.Array:
    if not (pa.types.is_date(arrow) or pa.types.is_timestamp(arrow)):
        return arrays.cast_each(texts, arrow)
    try:
        return texts.cast(arrow)
    except pa.ArrowInvalid:
        texts = pc.ascii_trim_whitespace(texts)
    # Arrow refuses more decimals than the unit has, even zeros.
    texts = pc.replace_substring_regex(texts, r"(\.\d*[1-9])0+($|[-+Z])|\.0+($|[-+Z])", r"\1\2\3")
    unit = getattr(arrow, "unit", "s")
    naive = arrays.only(texts, numerals.matches(texts, f"{ISO_DATE}({ISO_CLOCK})?"))
    result = from_times(arrays.cast_each(naive, pa.timestamp(unit)), arrow)
    if not getattr(arrow, "tz", None):
        return result
    zoned = arrays.only(texts, numerals.matches(texts, ISO_DATE + ISO_CLOCK + ISO_OFFSET))
    return pc.coalesce(result, arrays.cast_each(zoned, arrow))


def _where_equal(values: pa.Array, first: pa.Array, second: pa.Array) -> pa.Array:
    return arrays.only(values, arrays.numbers_of(first) == arrays.numbers_of(second))
