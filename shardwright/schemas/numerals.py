"""Numbers written as text, read without losing a digit."""

import functools
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas import arrays
from shardwright.schemas.arrays import Array, Mask

FINITE = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,9})?"
REAL = rf"{FINITE}|[-+]?(?i:nan|inf|infinity)"
_PRINTED_DIGITS = 17
_PRINTED_BELOW = 1e12
"""Float printers disagree on a 17th digit. From here on it counts cents or units, so must match."""
_PAIRED_DIGITS = 28
"""What arithmetic on a pair of floats can compare."""
_TAIL_DIGITS = 15


class _Digits(NamedTuple):
    """Magnitudes, as digits with no zero at either end, times a power of ten."""

    digits: pa.Array
    counts: Array
    powers: Array


def matches(texts: pa.Array, pattern: str) -> Mask:
    found = pc.match_substring_regex(texts, f"^(?:{pattern})$")
    return arrays.bits_of(found) & arrays.validity(texts)


def to_integers(texts: pa.Array, arrow: pa.DataType) -> pa.Array:
    """In an integer or decimal type, with a null for each text that is no such number."""
    is_decimal = pa.types.is_decimal(arrow)
    scale, most = (arrow.scale, arrow.precision) if is_decimal else (0, 20)
    # Arrow wraps hexadecimal into the sign bit, and overflows on long decimals.
    is_plain = (np.frombuffer(texts.buffers()[2] or b"", np.uint8) <= ord("9")).all()
    if is_plain and (not is_decimal or 0 <= scale <= 38 - _lengths(texts).max()):
        try:
            return texts.cast(arrow)
        except pa.ArrowInvalid:
            pass
    texts = pc.ascii_trim_whitespace(texts).cast(pa.large_string())
    fits = matches(texts, FINITE)
    digits, counts, powers = _digits(pc.if_else(arrays.from_numbers(fits), texts, _text("0")))
    zeros = np.where(counts > 0, powers + scale, 1)
    fits &= (zeros >= 0) & (counts + zeros <= most)
    signs = arrays.bits_of(pc.starts_with(texts, "-")) & (counts > 0)
    whole = pc.binary_join_element_wise(
        pc.binary_repeat(_text("-"), arrays.from_numbers(signs.astype(np.int64))),
        digits,
        pc.binary_repeat(_text("0"), arrays.from_numbers(zeros * fits)),
        _text(""),
    )
    if is_decimal:
        unscaled = (pa.decimal128 if arrow.byte_width == 16 else pa.decimal256)(most, 0)
        return arrays.only(whole, fits).cast(unscaled).view(arrow)
    wide = arrays.only(whole, fits).cast(pa.decimal128(38, 0))
    if (is_hex := matches(texts, "0[xX][0-9a-fA-F]{1,16}")).any():
        wide = pc.coalesce(wide, arrays.only(texts, is_hex).cast(pa.uint64()).cast(wide.type))
    limits = np.iinfo(str(arrow))
    low, high = arrays.from_texts([str(limits.min), str(limits.max)]).cast(wide.type)
    inside = arrays.bits_of(pc.and_(pc.greater_equal(wide, low), pc.less_equal(wide, high)))
    return arrays.only(wide, inside).cast(arrow)


def to_floats(texts: pa.Array, printed: bool = True, rounds: bool = False) -> tuple[pa.Array, Mask]:
    """As float64, with a null for what is no number, and the numbers that it does not hold.

    A float holds a number if it gives it back when printed to as many digits. `printed` allows
    for a float printer's choice of the last digit. With `rounds`, only the range counts.
    """
    try:
        floats = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        texts = pc.ascii_trim_whitespace(texts)
        floats = arrays.only(texts, matches(texts, REAL)).cast(pa.float64())
    sizes, lengths = np.abs(arrays.numbers_of(floats)), _lengths(texts)
    doubted = ~((sizes >= np.finfo(np.float64).tiny) & (sizes < np.inf))
    # No text of four signs is beyond the range.
    doubted &= lengths > 4
    if not rounds and lengths.max(initial=0) > _TAIL_DIGITS:
        most = np.where(printed & (sizes < _PRINTED_BELOW), _PRINTED_DIGITS, _TAIL_DIGITS)
        doubted |= _most_digits(texts, sizes) > most
    doubted &= arrays.validity(floats)
    lost = np.zeros(len(texts), bool)
    if doubted.any():
        picked = texts.filter(arrays.from_numbers(doubted))
        lost[doubted] = _are_lost(picked, sizes[doubted], printed, rounds)
    return floats, lost


def _most_digits(texts: pa.Array, sizes: Array) -> Array:
    """A quick upper bound on the significant digits, which is exact for the usual forms."""
    width = np.int64 if pa.types.is_large_string(texts.type) else np.int32
    offsets = arrays.buffer_of(texts, width, extra=1)
    octets = np.frombuffer(texts.buffers()[2], np.uint8)
    starts = offsets[:-1] + (octets.take(offsets[:-1], mode="clip") == ord("-"))
    leading = (sizes < 1) & (octets.take(starts, mode="clip") == ord("0"))
    zeros = 2 + sum((sizes < bound).view(np.int8) for bound in (0.1, 0.01, 0.001))
    scaled = octets.take(offsets[1:] - 4, mode="clip") == ord("e")
    # A long text of a small number has a point.
    point = (sizes < _PRINTED_BELOW) & (scaled | (sizes >= 1))
    return offsets[1:] - starts - np.where(leading & ~scaled, zeros, point + 4 * scaled)


def _are_lost(texts: pa.Array, sizes: Array, printed: bool, rounds: bool) -> Mask:
    usual = (sizes > 0) & (sizes < np.inf)
    lost = np.zeros(len(texts), bool)
    if not usual.all():
        lost[~usual] = matches(texts.filter(arrays.from_numbers(~usual)), r"[-+0.]*[1-9].*")
        texts, sizes = texts.filter(arrays.from_numbers(usual)), sizes[usual]
    if rounds or not usual.any():
        return lost
    digits, counts, powers = _digits(texts)
    held = (counts <= _PRINTED_DIGITS) & (sizes < _PRINTED_BELOW) & (sizes > 1e-307) & printed
    paired = ~held & (counts <= _PAIRED_DIGITS)
    tails = pc.utf8_slice_codeunits(digits.filter(arrays.from_numbers(paired)), -_TAIL_DIGITS)
    held[paired] = _end_in(sizes[paired], powers[paired], arrays.numbers_of(tails.cast(pa.int64())))
    for index in np.flatnonzero(counts > _PAIRED_DIGITS).tolist():
        again = f"{sizes[index]:.{counts[index] - 1}e}"
        held[index] = Decimal(again) == Decimal(texts[index].as_py()).copy_abs()
    if not held.all():
        # At a power of two, the shortest text of a float need not be the nearest.
        shortest = _digits(arrays.from_numbers(sizes[~held]).cast(pa.large_string()))
        same = pc.equal(shortest.digits, digits.filter(arrays.from_numbers(~held)))
        held[~held] = arrays.bits_of(same)
    lost[usual] = ~held
    return lost


def _end_in(sizes: Array, powers: Array, tails: Array) -> Mask:
    """Whether each size, rounded to its power of ten, ends in these digits."""
    if not len(sizes):
        return np.zeros(0, bool)
    tenths = np.array([_tenth(power) for power in range(powers.min(), powers.max() + 1)])
    high, low, shift = tenths.T[:, powers - powers.min()]
    fraction, exponent = np.frexp(sizes)
    # Dekker's product: what rounding takes from it is recovered from the factors' halves.
    (a, b), (c, d), product = _halves(fraction), _halves(high), fraction * high
    rest = (a * c - product) + a * d + b * c + b * d + fraction * low
    exponent += shift.astype(exponent.dtype)
    period = 10.0**_TAIL_DIGITS
    gap = np.fmod(np.ldexp(product, exponent), period) - tails
    rest = np.ldexp(rest, exponent)
    return np.abs(gap - np.round((gap + rest) / period) * period + rest) < 0.501


@functools.cache
def _tenth(power: int) -> tuple[float, float, int]:
    """Ten to the minus `power`, as the sum of two floats times a power of two."""
    shift = round(-power * 3.32)
    exact = Fraction(10) ** -power / Fraction(2) ** shift
    return float(exact), float(exact - Fraction(float(exact))), shift


def _halves(values: Array) -> tuple[Array, Array]:
    spread = values * (2.0**27 + 1)
    high = spread - (spread - values)
    return high, values - high


def _digits(texts: pa.Array) -> _Digits:
    """Of finite numbers, without nulls."""
    offsets, parts = arrays.open_lists(pc.split_pattern(pc.ascii_lower(texts), "e"))
    mantissas, scaled = parts.take(arrays.from_numbers(offsets[:-1])), np.diff(offsets) > 1
    exponents = pc.ascii_ltrim(parts.take(arrays.from_numbers(offsets[:-1][scaled] + 1)), "+")
    points, ends = arrays.numbers_of(pc.find_substring(mantissas, ".")), _lengths(mantissas)
    points = np.where(points < 0, ends, points)
    mantissas = pc.ascii_rtrim(mantissas, "0.")
    ends = _lengths(mantissas)
    powers = (points - ends + (ends > points)).astype(np.int64)
    powers[scaled] += arrays.numbers_of(exponents.cast(pa.int64()))
    digits = pc.replace_substring(pc.ascii_ltrim(mantissas, "+-0."), ".", "")
    return _Digits(digits, _lengths(digits), powers)


def _lengths(texts: pa.Array) -> Array:
    return arrays.numbers_of(pc.binary_length(texts))


def _text(text: str) -> pa.Scalar:
    return arrays.from_texts([text])[0]
