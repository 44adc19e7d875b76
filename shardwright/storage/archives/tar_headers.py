"""The headers of ordinary files in a tar, for which `tarfile` takes ten times as long."""

import re
import struct
from collections.abc import Callable

from isal import isal_zlib

BLOCK = 512
_FIELDS = struct.Struct("100s24x12s12s8sc100x5s83x155s12x")
_OCTALS = re.compile(rb"(?s).{100}(?:[0-7]{6}[0-7 ][ \0]){3}(?:[0-7]{11}[ \0]){2}[0-7]{6}\0 ")
_RECORD = re.compile(rb"(\d{1,3}) (?:mtime=(\d{1,12}(?:\.\d{1,12})?)|[ac]time=[\d.]+)\n")
_FILE, _EXTENSION = b"0", b"x"
_BLANK_CHECKSUM = 8 * ord(" ")


def plain_file(read: Callable[[int, int], bytes], at: int) -> tuple[str, int, int, int] | None:
    """Its name, where its bytes start, their number, and its time. None leaves it to `tarfile`."""
    data, time = read(3 * BLOCK, at), None
    header = _header(data[:BLOCK])
    if header and header[0] == _EXTENSION and header[2] <= BLOCK:
        # Python and bsdtar write one for each file, with the fractions of its times.
        start, stop = BLOCK, BLOCK + header[2]
        while found := _RECORD.match(data, start, stop):
            if int(found[1]) != len(found[0]):
                return None
            start, time = found.end(), found[2] or time
        header, at = _header(data[2 * BLOCK :]) if BLOCK < start == stop else None, at + 2 * BLOCK
    if not header or header[0] != _FILE:
        return None
    return header[1], at + BLOCK, header[2], int(float(time)) if time else header[3]


def _header(block: bytes) -> tuple[bytes, str, int, int] | None:
    if len(block) < BLOCK or not block.isascii() or not _OCTALS.match(block):
        return None
    name, size, time, checksum, kind, magic, prefix = _FIELDS.unpack(block)
    # Adler-32 holds one more than the sum of the bytes, which for ASCII is below its modulus.
    total = (isal_zlib.adler32(block) & 0xFFFF) - 1 - sum(checksum) + _BLANK_CHECKSUM
    if total != int(checksum[:6], 8) or magic != b"ustar":
        return None
    name = name.partition(b"\0")[0]
    name = prefix.partition(b"\0")[0] + b"/" + name if prefix[0] else name
    return kind, name.decode(), int(size[:11], 8), int(time[:11], 8)
