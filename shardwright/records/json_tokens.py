"""Kernels that turn lines of JSON into tokens, and tokens into columns.

A node is a place in a record, such as `meta.tags[]`; node 0 is the record. A token is one value:
its node and kind, where it is spelt, and its integer. Arrow's reader is no substitute: it rounds
large integers, takes text for dates, gives up at a broken line and crashes on a line of `null`.
"""

from typing import Any

import numpy as np
from numba import int64, types, uint64

from shardwright.records.primitives import (
    BYTES,
    INTS,
    OUT_BYTES,
    OUT_INTS,
    copy,
    get_u64,
    helper,
    kernel,
    put_byte,
)

KINDS = 11
NULL, BOOL, NATURAL, NEGATIVE, UNSIGNED, HUGE, FLOAT, TEXT, ESCAPED, LIST, OBJECT = range(KINDS)
"""NATURAL and NEGATIVE fit int64, UNSIGNED only uint64, and HUGE neither."""
PARENT, NAME, NAME_END, _SPELT, _SPELT_END, _NEXT, _FIRST, _ITEM, _OPEN, _OWNER = range(10)
NODE_FIELDS = 10
"""A list's item has the NAME -1. `_FIRST` and `_NEXT` guess the key that comes next."""
SYNTAX, CUT, NOT_UTF8, SURROGATE, TWICE, NO_OBJECT, _FULL = range(1, 8)

_TABLE = types.int64[:, ::1]
_ONES, _HIGHS = uint64(0x0101010101010101), uint64(0x8080808080808080)
_SPACES = 1 << 32 | 1 << 13 | 1 << 9
_WORDS = np.frombuffer(b"null true false NaN Infinity ", np.uint8)
_UNSIGNED_MAX = np.frombuffer(b"18446744073709551615", np.uint8)
_ESCAPES = np.zeros(256, np.uint8)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.full(256, -(1 << 20), np.int64)
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@helper
def _byte(data: Any, at: int) -> int:
    return int64(data[uint64(at)])


@helper
def _fault(kind: int, at: int) -> int:
    """In place of a position."""
    return -(at << 3 | kind)


@helper
def _skip_space(data: Any, at: int) -> int:
    while _byte(data, at) <= 32 and 1 << _byte(data, at) & _SPACES:
        at += 1
    return at


@helper
def _code_unit(data: Any, at: int) -> int:
    """Of the `\\uXXXX` at `at`, or negative."""
    if at + 6 > len(data) or _byte(data, at) != 92 or _byte(data, at + 1) != 117:
        return -1
    unit = 0
    for digit in range(at + 2, at + 6):
        unit = unit * 16 + _HEX[_byte(data, digit)]
    return unit


@helper
def _skip_plain(data: Any, at: int) -> int:
    """Whole words of ASCII without a quote, a backslash or a control character."""
    while at + 8 <= len(data):
        word = get_u64(data, at)
        quotes, slashes = word ^ _ONES * uint64(34), word ^ _ONES * uint64(92)
        if (word | word - _ONES * uint64(32) | quotes - _ONES | slashes - _ONES) & _HIGHS:
            break
        at += 8
    while 32 <= _byte(data, at) < 128 and _byte(data, at) != 34 and _byte(data, at) != 92:
        at += 1
    return at


@helper
def _text_end(data: Any, at: int) -> tuple[int, int]:
    """From behind the opening quote to behind the closing one, and the kind."""
    kind = TEXT
    while True:
        byte = _byte(data, at)
        if byte < 128 and byte != 92:
            at = _skip_plain(data, at)
            byte = _byte(data, at)
        if byte == 34:
            return at + 1, kind
        if byte < 32:
            return _fault(SYNTAX, at), kind
        if byte == 92:
            kind, unit = ESCAPED, _code_unit(data, at)
            if _ESCAPES[_byte(data, at + 1)]:
                at += 2
            elif unit < 0:
                return _fault(SYNTAX, at), kind
            elif unit >> 11 != 0x1B:
                at += 6
            elif unit >> 10 == 0x36 and _code_unit(data, at + 6) >> 10 == 0x37:
                at += 12
            else:
                return _fault(SURROGATE, at), kind
            continue
        low = 0xA0 if byte == 0xE0 else 0x90 if byte == 0xF0 else 0x80
        high = 0x9F if byte == 0xED else 0x8F if byte == 0xF4 else 0xBF
        for _ in range(1 + (byte >= 0xE0) + (byte >= 0xF0)):
            at += 1
            if byte < 0xC2 or byte > 0xF4 or _byte(data, at) < low or _byte(data, at) > high:
                return _fault(NOT_UTF8, at - 1), kind
            low, high = 0x80, 0xBF
        at += 1


@helper
def _unescape(out: Any, to: int, data: Any, at: int, stop: int) -> int:
    """Copies a text that `_text_end` has passed."""
    while at < stop:
        if _byte(data, at) != 92:
            end = min(stop, _skip_plain(data, at + 1))
            to, at = copy(out, to, data, at, end - at), end
        elif _byte(data, at + 1) != 117:
            to, at = put_byte(out, to, _ESCAPES[_byte(data, at + 1)]), at + 2
        else:
            code, at = _code_unit(data, at), at + 6
            if code >> 10 == 0x36:
                code, at = 0x10000 + ((code & 1023) << 10 | _code_unit(data, at) & 1023), at + 6
            more = int64(code >= 0x80) + int64(code >= 0x800) + int64(code >= 0x10000)
            to = put_byte(out, to, (0xFF80 >> more & 0xFF if more else 0) | code >> 6 * more)
            for shift in range(6 * more - 6, -1, -6):
                to = put_byte(out, to, 0x80 | code >> shift & 63)
    return to


@helper
def _word_end(data: Any, at: int, word: int) -> int:
    while _WORDS[word] != 32:
        if _byte(data, at) != _WORDS[word]:
            return _fault(SYNTAX, at)
        at, word = at + 1, word + 1
    return at


@helper
def _digits_end(data: Any, at: int) -> int:
    start = at
    while 48 <= _byte(data, at) <= 57:
        at += 1
    return at if at > start else _fault(SYNTAX, at)


@helper
def _number(data: Any, at: int) -> tuple[int, int, int]:
    """Its end, its kind and, if it is an integer of 64 bits, those."""
    is_negative = _byte(data, at) == 45
    start = at = at + is_negative
    value = uint64(0)
    while 48 <= _byte(data, at) <= 57:
        value, at = value * uint64(10) + uint64(_byte(data, at) - 48), at + 1
    if at == start:
        return _word_end(data, at, 20), FLOAT, 0
    if at - start > 1 and _byte(data, start) == 48:
        return _fault(SYNTAX, start), FLOAT, 0
    if _byte(data, at) == 46 or _byte(data, at) | 32 == 101:
        if _byte(data, at) == 46:
            at = _digits_end(data, at + 1)
        if at > 0 and _byte(data, at) | 32 == 101:
            at = _digits_end(data, at + 1 + (_byte(data, at + 1) in (43, 45)))
        return at, FLOAT, 0
    kind = NEGATIVE if is_negative else NATURAL
    if at - start > 18 and (at - start > 19 or value > uint64(2**63 - 1) + uint64(is_negative)):
        kind = HUGE if is_negative or at - start > 20 else UNSIGNED
        for place in range(20 if at - start == 20 else 0):
            difference = _byte(data, start + place) - int64(_UNSIGNED_MAX[place])
            if difference:
                kind = HUGE if difference > 0 else kind
                break
    return at, kind, -int64(value) if is_negative else int64(value)


@helper
def _are_same(first: Any, at: int, second: Any, start: int, stop: int) -> bool:
    if at + stop - start > len(first):
        return False
    while start < stop and _byte(first, at) == _byte(second, start):
        at, start = at + 1, start + 1
    return start == stop


@helper
def _new_node(nodes: Any, sizes: Any, parent: int) -> int:
    node = sizes[0]
    sizes[0] += 1
    for field in range(NODE_FIELDS):
        nodes[node, field] = 0
    nodes[node, PARENT], nodes[node, NAME], nodes[node, _OWNER] = parent, -1, -1
    return node


@helper
def _field(
    data: Any, at: int, end: int, parent: int, nodes: Any, names: Any, table: Any, sizes: Any
) -> int:
    """The node of the key that is spelt from `at` to `end`."""
    start = sizes[1]
    stop = _unescape(names, start, data, at + 1, end - 1)
    hashed = uint64(parent)
    for position in range(start, stop + 1):
        hashed = (hashed ^ hashed >> uint64(29)) * uint64(0x9E3779B97F4A7C15)
        hashed += uint64(names[position] if position < stop else 0)
    slot = int64(hashed >> uint64(32)) % len(table)
    while table[slot]:
        node = int64(table[slot])
        is_alike = nodes[node, NAME_END] - nodes[node, NAME] == stop - start
        is_alike = is_alike and nodes[node, PARENT] == parent
        if is_alike and _are_same(names, nodes[node, NAME], names, start, stop):
            return node
        slot = (slot + 1) % len(table)
    node = _new_node(nodes, sizes, parent)
    table[slot], sizes[1] = node, stop
    nodes[node, NAME], nodes[node, NAME_END] = start, stop
    nodes[node, _SPELT], nodes[node, _SPELT_END] = at, end
    return node


@helper
def _record(
    data: Any, at: int, tokens: Any, count: int, nodes: Any, names: Any, table: Any, sizes: Any
) -> tuple[int, int]:
    """The end of a line's object, and the count of tokens with its own. The nodes are the stack."""
    node = 0
    while True:
        start, byte, value = at, _byte(data, at), 0
        if byte == 34:
            at, kind = _text_end(data, at + 1)
        elif byte <= 57 or byte == 73:
            at, kind, value = _number(data, at)
        elif byte | 32 == 123:
            at, kind = at + 1, OBJECT if byte == 123 else LIST
        elif byte == 116 or byte == 102:
            at, kind, value = _word_end(data, at, 5 if byte == 116 else 10), BOOL, byte >> 4 & 1
        else:
            at, kind = _word_end(data, at, 16 if byte == 78 else 0), FLOAT if byte == 78 else NULL
        if at < 0:
            return at, count
        tokens[count, 0], tokens[count, 1] = node << 4 | kind, start << 32 | at
        tokens[count, 2] = value
        is_first = kind >= LIST
        if is_first:
            nodes[node, _OPEN] = count
        parent, count = node if is_first else nodes[node, PARENT], count + 1
        while True:
            at, opened = _skip_space(data, at), nodes[parent, _OPEN]
            is_list = tokens[opened, 0] & 15 == LIST
            if _byte(data, at) != (93 if is_list else 125):
                break
            at += 1
            tokens[opened, 1] = tokens[opened, 1] >> 32 << 32 | at
            if not parent:
                return at, count
            node, parent, is_first = parent, nodes[parent, PARENT], False
        if not is_first:
            if _byte(data, at) != 44:
                return _fault(SYNTAX, at), count
            at = _skip_space(data, at + 1)
        if sizes[0] == len(nodes):
            return _fault(_FULL, at), count
        if is_list:
            tokens[opened, 2] += 1
            if not nodes[parent, _ITEM]:
                nodes[parent, _ITEM] = _new_node(nodes, sizes, parent)
            node = nodes[parent, _ITEM]
            continue
        before, link = node, _FIRST if is_first else _NEXT
        node = nodes[before, link]
        if node and _are_same(data, at, data, nodes[node, _SPELT], nodes[node, _SPELT_END]):
            end = at + nodes[node, _SPELT_END] - nodes[node, _SPELT]
        elif _byte(data, at) != 34:
            return _fault(SYNTAX, at), count
        else:
            end = _text_end(data, at + 1)[0]
            if end < 0:
                return end, count
            node = nodes[before, link] = _field(data, at, end, parent, nodes, names, table, sizes)
        if nodes[node, _OWNER] == tokens[opened, 1]:
            return _fault(TWICE, at), count
        nodes[node, _OWNER], at = tokens[opened, 1], _skip_space(data, end)
        if _byte(data, at) != 58:
            return _fault(SYNTAX, at), count
        at = _skip_space(data, at + 1)


@kernel(BYTES, _TABLE, _TABLE, OUT_BYTES, types.int32[::1], OUT_INTS)
def tokenize(data: Any, tokens: Any, nodes: Any, names: Any, table: Any, sizes: Any) -> None:
    """`data` ends in a line feed. `sizes` gets the nodes, names' bytes, tokens and lines.

    A record's integer is its line. A broken line is one NULL token with its fault and place.
    It gives up if the nodes are full. `table` hashes the keys, and is longer than `nodes`.
    """
    at = count = line = 0
    _new_node(nodes, sizes, 0)
    while at < len(data):
        if _byte(data, at) == 0xEF and _byte(data, at + 1) == 0xBB and _byte(data, at + 2) == 0xBF:
            at += 3
        first, at = count, _skip_space(data, at)
        if _byte(data, at) != 10:
            end = _fault(NO_OBJECT, at)
            if _byte(data, at) == 123:
                end, count = _record(data, at, tokens, count, nodes, names, table, sizes)
            if end > 0:
                at = _skip_space(data, end)
                end = end if _byte(data, at) == 10 else _fault(SYNTAX, at)
            if sizes[0] == len(nodes):
                return
            if end < 0:
                at = -end >> 3
                is_cut = _byte(data, _skip_space(data, at)) == 10
                tokens[first, 0], tokens[first, 1] = NULL, at << 32 | (CUT if is_cut else -end & 7)
                count = first + 1
                while _byte(data, at) != 10:
                    at += 1
            tokens[first, 2] = line
        at, line = at + 1, line + 1
    sizes[2], sizes[3] = count, line


@kernel(_TABLE, _TABLE, _TABLE)
def tally(tokens: Any, counts: Any, lines: Any) -> None:
    """For each node and kind, how many tokens there are, and the line of the first."""
    line = 0
    for token in range(len(tokens)):
        node, kind = tokens[token, 0] >> 4, tokens[token, 0] & 15
        line = line if node else tokens[token, 2]
        if not counts[node, kind]:
            lines[node, kind] = line
        counts[node, kind] += 1


@kernel(_TABLE, _TABLE, INTS, OUT_INTS, OUT_BYTES, OUT_INTS, OUT_INTS)
def place(
    tokens: Any, nodes: Any, starts: Any, slots: Any, kinds: Any, spans: Any, values: Any
) -> None:
    """Sorts tokens into cells, for each node with a start. A field has its object's slot."""
    for token in range(len(tokens)):
        node = tokens[token, 0] >> 4
        if starts[node] >= 0:
            slot = slots[node] + 1 if nodes[node, NAME] < 0 else slots[nodes[node, PARENT]]
            slots[node], cell = slot, uint64(starts[node] + slot)
            kinds[cell], spans[cell] = tokens[token, 0] & 15, tokens[token, 1]
            values[cell] = tokens[token, 2]


@kernel(BYTES, BYTES, INTS, OUT_INTS, OUT_BYTES)
def spell(data: Any, kinds: Any, spans: Any, offsets: Any, out: Any) -> None:
    """Each text as it reads, and any other value as it is written."""
    to = offsets[0] = 0
    for cell in range(len(kinds)):
        kind, start, stop = kinds[cell], spans[cell] >> 32, spans[cell] & 0xFFFFFFFF
        if kind == ESCAPED:
            to = _unescape(out, to, data, start + 1, stop - 1)
        elif kind != NULL:
            quotes = int64(kind == TEXT)
            to = copy(out, to, data, start + quotes, stop - start - 2 * quotes)
        offsets[cell + 1] = to
