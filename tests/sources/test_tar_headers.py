"""The quick reading of a tar's headers finds what tarfile finds."""

import io
import tarfile

import pyarrow as pa
import pytest

from shardwright.errors import SourceError
from shardwright.storage.archives import tars
from shardwright.storage.archives.tar_headers import plain_file

NAMES = ["first", "./a/b.png", "a//.c", "deep/" * 25 + "d", "é", "x" * 100, "last"]


def packed(format, time, **options):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=format, **options) as tar:
        for number, name in enumerate(NAMES):
            info = tarfile.TarInfo(name)
            info.size, info.mtime = 256 * number, time
            tar.addfile(info, io.BytesIO(bytes(info.size)))
    return file.getvalue()


def members(data):
    return [(name, *one[:3]) for name, one in tars.members_in(pa.BufferReader(data), "a.tar")]


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("time", [1_700_000_000, 1_700_000_000.75])
@pytest.mark.parametrize("shared", [{}, {"mtime": "5"}])
def test_members_are_those_that_tarfile_lists(format, time, shared):
    data = packed(format, time, pax_headers=shared)
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        listed = tar.getmembers()
    names = [name.removeprefix("./").replace("//", "/") for name in NAMES]

    assert plain_file(pa.BufferReader(data).read_at, listed[-1].offset)
    assert members(data) == [
        (name, one.offset_data, one.size, int(one.mtime) * 10**9)
        for name, one in zip(names, listed, strict=True)
    ]


def test_a_changed_header_is_refused():
    data = packed(tarfile.GNU_FORMAT, 0)
    for at in (*range(512, 666), *range(668, 1024, 7)):
        with pytest.raises(SourceError, match="cut off or damaged"):
            members(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
