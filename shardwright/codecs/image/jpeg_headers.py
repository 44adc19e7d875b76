"""The segments of a JPEG before its first scan."""

import functools
import re

APP0, APP1, APP2, APP14, START_OF_SCAN = 0xE0, 0xE1, 0xE2, 0xEE, 0xDA
START, END = b"\xff\xd8", b"\xff\xd9"
FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
"""The markers of a frame header, one for each coding process."""
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]..", re.DOTALL)
_SHORT_BYTES = 1024

Segment = tuple[int, int, int]
"""A marker, and where its contents start and stop."""


def segments(data: bytes) -> tuple[Segment, ...]:
    """Up to the first scan's header, if the data reaches it. Bytes between them are passed over."""
    scan = data.find(b"\xff\xda", 0, _SHORT_BYTES)
    # Thumbnails share a few headers, and take no longer to decode than one takes to walk.
    found = _walk_cached(data[: scan + 2 + data[scan + 3]]) if 0 < scan < len(data) - 3 else ()
    return found if found and found[-1][0] == START_OF_SCAN else _walk(data)


def kind_of(data: bytes) -> tuple[object, ...]:
    """What decides a decoder's path: the markers, the precision and each channel's sampling."""
    return tuple(
        (marker, data[start : start + 1], data[start + 5 : stop]) if marker in FRAMES else marker
        for marker, start, stop in segments(data)
        if marker < APP0 or marker == APP14
    )


def _walk(data: bytes) -> tuple[Segment, ...]:
    found, stop, marker = [], len(START), 0
    while marker != START_OF_SCAN and (match := _MARKER.search(data, stop)):
        _, marker, high, low = match[0]
        stop = match.end() + max(0, (high << 8 | low) - 2)
        if stop > len(data):
            break
        found.append((marker, match.end(), stop))
    return tuple(found)


_walk_cached = functools.lru_cache(maxsize=1024)(_walk)
