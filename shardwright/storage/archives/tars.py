"""Tar files, plain or compressed, read from start to end."""

import bz2
import contextlib
import lzma
import tarfile
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from isal import igzip, isal_zlib

from shardwright.errors import is_passing
from shardwright.storage.archives.members import Member, damaged, tidy_name, too_large
from shardwright.storage.archives.tar_headers import BLOCK, plain_file

_READ_BYTES = 1 << 20
_MOST_HEADER_BYTES = 1 << 20
_EXTENDED = (b"L", b"K", b"x", b"X", b"g")
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b\x08": lambda stream: igzip.GzipFile(fileobj=stream, mode="rb"),
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ\0": lzma.LZMAFile,
    b"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}


def decompressor_of(stream: Any) -> Callable[[Any], Any] | None:
    """By content, since browsers unpack a `.tar.gz` and leave its name."""
    head = stream.read_at(min(512, stream.size()), 0)
    stream.seek(0)
    if head[257:262] == b"ustar":
        return None
    return next((one for magic, one in _DECOMPRESSORS.items() if head.startswith(magic)), None)


class Expanded:
    """The bytes of a compressed tar, up to a limit. It seeks only forwards."""

    def __init__(self, stream: Any, path: str, limit: int) -> None:
        self._stream, self._path, self._limit, self._position = stream, path, limit, 0

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        while position > self._position and self.read(min(_READ_BYTES, position - self._position)):
            pass

    def read(self, size: int = _READ_BYTES) -> bytes:
        try:
            data = self._stream.read(min(size, self._limit + 1 - self._position))
        except (OSError, EOFError, isal_zlib.error, lzma.LZMAError, pa.ArrowException) as error:
            if is_passing(error):
                raise
            raise damaged(self._path, error) from None
        self._position += len(data)
        if self._position > self._limit:
            raise too_large(self._path, self._limit)
        return data


def plain(stream: Any, path: str, limit: int) -> Any:
    """The tar in a file that may be compressed."""
    decompressor = decompressor_of(stream)
    return Expanded(decompressor(stream), path, limit) if decompressor else stream


def members_in(stream: Any, path: str) -> Iterator[tuple[str, Member]]:
    """Files and links."""
    has_ended = False

    class Header(tarfile.TarInfo):
        """tarfile takes a cut or a damaged header for the archive's end, without a word."""

        @classmethod
        def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
            nonlocal has_ended
            had_ended, has_ended = has_ended, False
            try:
                return super().fromtarfile(archive)
            except tarfile.HeaderError as error:
                is_empty = str(error) == "empty header"
                if has_ended := str(error) == "end of file header" or (had_ended and is_empty):
                    raise
                raise damaged(path, "it has no end" if is_empty else error) from None

        def _proc_member(self, archive: tarfile.TarFile) -> Any:
            if self.size < 0 or (self.type in _EXTENDED and self.size > _MOST_HEADER_BYTES):
                raise damaged(path, "a header states an impossible size")
            return super()._proc_member(archive)  # type: ignore[misc]

    earlier: dict[str, Member] = {}
    end = 0 if isinstance(stream, Expanded) else stream.size()
    # Reading on past the zeros finds the second of two tars that were joined with `cat`.
    with _naming(path), tarfile.TarFile(fileobj=stream, tarinfo=Header, ignore_zeros=True) as tar:
        while info := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]
            name, time = tidy_name(info.name, path), int(info.mtime) * 10**9
            member = Member(info.offset_data, info.size, time)
            if info.size < 0:
                raise damaged(path, "a header states an impossible size")
            if info.issym():
                member = member._replace(link=info.linkname)
            elif info.islnk():
                lost = member._replace(refusal="it is a link to a file that the archive lacks")
                member = earlier.get(tidy_name(info.linkname, path), lost)
            elif info.issparse():
                member = member._replace(refusal="it was packed as a sparse file")
            elif not info.isreg():
                continue
            earlier[name] = member
            yield name, member
            if end and tar.pax_headers.keys() <= {"comment"}:
                while tar.offset < end and (found := plain_file(stream.read_at, tar.offset)):
                    name, start, size = tidy_name(found[0], path), found[1], found[2]
                    earlier[name] = member = Member(start, size, found[3] * 10**9)
                    tar.offset = start + size + -size % BLOCK
                    yield name, member
                # So that tarfile seeks, and finds out if the last of them is cut off.
                stream.seek(min(tar.offset, end) - 1)


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise damaged(path, error) from None
