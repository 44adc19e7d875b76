"""Zip files. zipfile reads the directory, and members are read around it, by any thread at once."""

import calendar
import functools
import io
import os
import stat
import struct
import zipfile
from collections.abc import Iterator
from typing import Any

from isal import igzip_lib, isal_zlib

from shardwright.storage.archives.members import DEFLATED, PLAIN, Member, damaged
from shardwright.storage.archives.window import Window

_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED, _UTF8 = 1, 0x800
_UNICODE_PATH = 0x7075
_UNIX = 3
_METHODS = (PLAIN, DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_MOST_LINK_BYTES = 4096
_BLOCK = 1 << 20
MOST_HEADER_BYTES = _HEADER.size + 2 * 0xFFFF


def members_in(stream: Any, path: str) -> Iterator[tuple[str, Member]]:
    """In the order in which they lie. Folders are left out."""
    try:
        with zipfile.ZipFile(file := Window(stream, 0, stream.size())) as archive:
            infos = sorted(archive.infolist(), key=lambda info: info.header_offset)
            # zipfile does not compare them with the number that the archive states.
            if len(infos) < zipfile._EndRecData(file)[4]:  # type: ignore[attr-defined]
                raise zipfile.BadZipFile("its directory lacks members")
            ends = [info.header_offset for info in infos[1:]] + [stream.size()]
            for info, end in zip(infos, ends, strict=False):
                if not 0 <= info.header_offset <= end - info.compress_size - _HEADER.size:
                    raise zipfile.BadZipFile("its members overlap, or some are in another file")
                if not (name := _name(info)).endswith("/"):
                    yield name, _member(archive, info, end)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error) as error:
        raise damaged(path, error) from None


def _member(archive: zipfile.ZipFile, info: zipfile.ZipInfo, end: int) -> Member:
    refusal, link = "", None
    if info.flag_bits & _ENCRYPTED:
        refusal = "it is encrypted"
    elif info.compress_type not in _METHODS:
        method = {9: "Deflate64", 93: "Zstandard"}.get(info.compress_type, info.compress_type)
        refusal = f"it is packed by a method that is not supported ({method})"
    elif stat.S_ISLNK(info.external_attr >> 16) and info.file_size <= _MOST_LINK_BYTES:
        link = os.fsdecode(archive.read(info))
    place = info.compress_type, info.compress_size, end
    time = _nanoseconds(info.date_time)
    return Member(info.header_offset, info.file_size, time, info.CRC, *place, link, refusal)


@functools.lru_cache(maxsize=1024)
def _nanoseconds(time: tuple[int, ...]) -> int:
    return calendar.timegm((time[0], min(max(time[1], 1), 12), *time[2:])) * 10**9


def _name(info: zipfile.ZipInfo) -> str:
    """Bytes of no stated encoding stay as they are, like those of a name on disk."""
    name = info.orig_filename
    if not name.isascii() and not info.flag_bits & _UTF8:
        raw, extra = name.encode("cp437"), info.extra
        stated = struct.pack("<BL", 1, isal_zlib.crc32(raw))
        while len(extra) >= 4:
            kind, size = struct.unpack_from("<HH", extra)
            if kind == _UNICODE_PATH and extra.startswith(stated, 4):
                raw = extra[9 : 4 + size]
            extra = extra[4 + size :]
        name = os.fsdecode(raw)
    # Windows' Compress-Archive separates folders by backslashes.
    return name if info.create_system == _UNIX else name.replace("\\", "/")


def header_bytes(head: bytes, path: str) -> int:
    """How far a member's bytes lie behind its header's start."""
    if len(head) < _HEADER.size or not head.startswith(b"PK\3\4"):
        raise damaged(path, "it has no header")
    return _HEADER.size + sum(_HEADER.unpack_from(head)[1:])


def unpacked(member: Member, raw: bytes, path: str) -> bytes:
    """From its header and all that follows."""
    start = header_bytes(raw, path)
    if member.method == PLAIN:
        data = raw[start : start + member.packed]
    elif member.method == DEFLATED:
        try:
            inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)
            data = inflater.decompress(memoryview(raw)[start:], member.size + 1)
        except isal_zlib.error as error:
            raise damaged(path, error) from None
    else:
        stream = io.BytesIO(raw)
        stream.seek(start)
        return b"".join(blocks(member, stream, path))
    if len(data) != member.size or isal_zlib.crc32(data) != member.crc:
        raise damaged(path, "its checksum (CRC) is wrong")
    return data


def blocks(member: Member, stream: Any, path: str, size: int = _BLOCK) -> Iterator[bytes]:
    """From a stream at the start of its bytes. The checksum is checked at the end."""
    info, total = zipfile.ZipInfo(), 0
    info.compress_type, info.CRC = member.method, member.crc or 0
    info.compress_size, info.file_size = member.packed, member.size
    with zipfile.ZipExtFile(stream, "r", info) as file:
        while True:
            try:
                block = file.read(size)
            except zipfile.BadZipFile:
                raise damaged(path, "its checksum (CRC) is wrong") from None
            except Exception as error:
                # Each decompressor has an error of its own, and bzip2's is a bare OSError.
                if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                    raise
                raise damaged(path, error) from None
            if not block:
                break
            total += len(block)
            yield block
    if total != member.size:
        raise damaged(path, "it ends too early")
