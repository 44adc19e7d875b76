"""Whether an Ogg or MP3 file is whole. Their decoders play what is there, and say nothing."""

import functools
import struct
import zlib
from collections.abc import Callable

from shardwright.schemas.features.media import BadValueError

_PAGE = struct.Struct("<4sxB8xIIIB")
_LAST_PAGE = 4
_MIRRORED = bytes(int(f"{octet:08b}"[::-1], 2) for octet in range(256))
_KILOBITS = {
    (True, 3): (32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 1): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 3): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
}
"""By whether it is MPEG-1, and the code of the layer."""
_LOW_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_TRAILERS = (b"TAG", b"APETAGEX", b"LYRICSBEGIN")
_COUNTERS = (b"Xing", b"Info")


def check_ogg(data: bytes) -> None:
    at = flags = 0
    expected = None
    while at < len(data) and (not flags & _LAST_PAGE or data.startswith(b"OggS", at)):
        if at + _PAGE.size > len(data):
            break
        has_ended = flags & _LAST_PAGE
        mark, flags, stream, number, checksum, segments = _PAGE.unpack_from(data, at)
        body = at + _PAGE.size + segments
        end = body + sum(data[at + _PAGE.size : body])
        if mark == b"OggS" and end > len(data):
            flags = 0
            break
        if (
            mark != b"OggS"
            or _checksum(data[at : at + 22] + bytes(4) + data[at + 26 : end]) != checksum
        ):
            raise BadValueError(f"is damaged: the page at byte {at:,} fails its checksum")
        if has_ended or (expected and stream != expected[0]):
            raise BadValueError("holds several streams; save each as a file of its own")
        if expected and number != expected[1]:
            raise BadValueError(f"is damaged: a page is missing before byte {at:,}")
        at, expected = end, (stream, number + 1)
    if not flags & _LAST_PAGE:
        raise BadValueError("is cut short: its last page is missing")


def _checksum(page: bytes) -> int:
    """Ogg's CRC is zlib's with every bit mirrored, and without the inversions."""
    mirrored = zlib.crc32(page.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return int.from_bytes(mirrored.to_bytes(4, "little").translate(_MIRRORED))


def after_tags(data: bytes, at: int = 0) -> int:
    """Where the sound begins, behind any ID3v2 tags and their padding."""
    while data.startswith(b"ID3", at) and len(head := data[at : at + 10]) == 10:
        size = functools.reduce(lambda high, low: high << 7 | low, head[6:])
        at += size + (20 if head[5] & 0x10 else 10)
    return len(data) - len(data[at:].lstrip(b"\0")) if data.startswith(b"\0", at) else at


def whole_mp3(data: bytes, estimate: Callable[[bytes], int]) -> tuple[bytes, int | None]:
    """Its frames, and their samples if no header counts them.

    The decoder stops at its own `estimate`. Where that is short, a frame with the count is added.
    """
    start = at = after_tags(data)
    frames = 0
    while size := _frame_bytes(data[at : at + 3]):
        at, frames = at + size, frames + 1
    rest = data[after_tags(data, at) :]
    if at > len(data) or not frames or (rest.startswith(b"\xff") and len(rest) < 3):
        raise BadValueError("is cut short: its last frame is not whole")
    if rest and not rest.startswith(_TRAILERS):
        raise BadValueError(f"is damaged, or several files in one: no frame begins at byte {at:,}")
    head = data[start : start + 4]
    is_first, is_mono = head[1] & 0x18 == 0x18, head[3] >> 6 == 3
    mark = 4 + ((17 if is_mono else 32) if is_first else (9 if is_mono else 17))
    counter = data[start + mark : start + mark + 16]
    if counter.startswith(_COUNTERS) and counter[7] & 1:
        stated = int.from_bytes(counter[8:12])
    elif data.startswith(b"VBRI", start + 36):
        stated, counter = int.from_bytes(data[start + 50 : start + 54]), b""
    else:
        stated, counter = 0, b""
    # Some encoders count the frame that holds the count, which their count of bytes then shows.
    if stated >= frames + (int.from_bytes(counter[12:]) == at - start):
        raise BadValueError(f"is cut short: it has {frames - 1:,} of its {stated:,} frames")
    if counter and stated >= frames - 1:
        return data[start:at], None
    layer = head[1] >> 1 & 3
    samples = frames * (384 if layer == 3 else 576 if layer == 1 and not is_first else 1152)
    if not stated and estimate(data[start:at]) >= samples:
        return data[start:at], samples
    if layer != 1:
        raise BadValueError(
            "is MPEG layer 1 or 2 at a varying bit rate, which cannot be read whole"
        )
    if stated:
        start, frames = start + _frame_bytes(head[:3]), frames - 1
    head = bytes([head[0], head[1] | 1, head[2] & 0x0C | 0x90, head[3]])
    counter = head.ljust(mark, b"\0") + struct.pack(">4sII", b"Xing", 1, frames)
    return counter.ljust(_frame_bytes(head[:3]), b"\0") + data[start:at], None


@functools.lru_cache(maxsize=1024)
def _frame_bytes(head: bytes) -> int:
    """Zero unless a frame begins so."""
    if len(head) < 3 or head[0] != 0xFF or head[1] < 0xE0:
        return 0
    version, layer = head[1] >> 3 & 3, head[1] >> 1 & 3
    speed, clock, padding = head[2] >> 4, head[2] >> 2 & 3, head[2] >> 1 & 1
    if version == 1 or not layer or speed in (0, 15) or clock == 3:
        return 0
    bits = 1000 * _KILOBITS.get((version == 3, layer), _LOW_KILOBITS)[speed - 1]
    rate = (44100, 48000, 32000)[clock] >> (2, 0, 1, 0)[version]
    if layer == 3:
        return (12 * bits // rate + padding) * 4
    return (72 if layer == 1 and version != 3 else 144) * bits // rate + padding
