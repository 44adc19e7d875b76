import gzip
import pickle
import random
import struct
import tracemalloc
import zlib

import google_crc32c
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.records import frames
from shardwright.records.frames import DamageError, Mark
from tests.foreign import write_records

COMPRESSIONS = {"": None, "GZIP": "gzip", "ZLIB": "zlib"}
RECORDS = [random.Random(n).randbytes(n * 37 % 900) for n in range(300)]
OFFSETS = [sum(len(record) + 16 for record in RECORDS[:n]) for n in range(len(RECORDS) + 1)]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    return {c: write_records(folder / f"x{c}", RECORDS, c).read_bytes() for c in COMPRESSIONS}


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("altered") / "shard"


def read(path, data=None):
    """The records, and the damage that ended them."""
    if data is not None:
        path.write_bytes(data)
    alone, in_bulk = _read(path, False), _read(path, True)
    assert (alone[0], str(alone[1])) == (in_bulk[0], str(in_bulk[1]))
    return alone


def _read(path, in_bulk):
    records = []
    try:
        for block in frames.read_blocks(str(path), in_bulk=in_bulk):
            records += block.records
    except DamageError as damage:
        return records, damage
    return records, None


def header(length):
    packed = struct.pack("<Q", length)
    crc = google_crc32c.value(packed)
    return packed + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_reads_what_tensorflow_wrote_and_tells_compression_by_content(tmp_path, compression):
    records = [*RECORDS, bytes(5_000_000), *[b"x"] * 20_000]
    path = write_records(tmp_path / "misnamed.gz", records, compression)

    assert frames.sniff(str(path)) == (COMPRESSIONS[compression], True)
    assert read(path) == (records, None)
    assert read(write_records(path, [], compression)) == ([], None)


@pytest.mark.parametrize("length", [0x8B1F, 0x9C78])
def test_a_length_that_looks_like_a_magic_number_is_plain(tmp_path, length):
    assert read(write_records(tmp_path / "x", [bytes(length)])) == ([bytes(length)], None)


def test_concatenated_gzip_files_are_one(written, scratch):
    assert read(scratch, written["GZIP"] * 2) == (RECORDS * 2, None)


def test_reading_can_begin_at_a_mark(written, scratch):
    scratch.write_bytes(written[""])
    blocks = list(frames.read_blocks(str(scratch), Mark(100, OFFSETS[100])))

    assert [record for block in blocks for record in block.records] == RECORDS[100:]
    assert blocks[-1].end == (300, OFFSETS[300])


@settings(max_examples=150)
@given(st.integers(0, OFFSETS[-1] - 1), st.integers(1, 255), st.booleans(), st.booleans())
def test_any_cut_or_altered_byte_is_located(written, scratch, position, change, cut, zipped):
    data = bytearray(written[""])
    data[position] ^= change
    data = data[:position] if cut else data
    good = max(row for row, offset in enumerate(OFFSETS) if offset <= position)

    records, damage = read(scratch, gzip.compress(data, 1) if zipped else data)

    assert records == RECORDS[:good]
    if cut and position == OFFSETS[good]:
        assert damage is None
    else:
        assert (damage.details["good_records"], damage.details["offset"]) == (good, OFFSETS[good])
        assert str(scratch) in str(damage)


@settings(max_examples=150)
@given(st.sampled_from(["GZIP", "ZLIB"]), st.floats(0, 1), st.integers(1, 255), st.booleans())
def test_damaged_compressed_data_is_refused(written, scratch, compression, where, change, cut):
    data = bytearray(written[compression])
    # A gzip header's first ten bytes hold a time and flags that nothing checks.
    position = 10 + int(where * (len(data) - 11))
    data[position] ^= change
    data = data[:position] if cut else data

    records, damage = read(scratch, data)

    assert damage.details["good_records"] == len(records)
    assert records == RECORDS[: len(records)]
    # The bytes are random, so each lies at about the same place compressed or not.
    assert OFFSETS[len(records)] > position - 3000


def test_records_before_a_wrong_gzip_checksum_are_all_counted(written, scratch):
    data = written["GZIP"]
    records, damage = read(scratch, data[:-8] + struct.pack("<I", zlib.crc32(b"x")) + data[-4:])

    assert records == RECORDS
    assert "gzip data is corrupt" in str(damage)


@pytest.mark.parametrize("length", [2**31 - 1, 2**40, 2**64 - 1])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_length_with_a_right_checksum_is_not_allocated(written, scratch, length, pack):
    scratch.write_bytes(pack(written[""] + header(length) + b"little"))
    tracemalloc.start()
    records, damage = read(scratch)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert (len(records), damage.details["offset"]) == (300, OFFSETS[-1])
    assert peak < 2 << 20


def test_the_error_survives_a_trip_between_workers(scratch):
    damage = read(scratch, b"name,age\nAda,36\n")[1]
    copy = pickle.loads(pickle.dumps(damage))

    assert "may not be a TFRecord file" in str(copy)
    assert copy.details == damage.details


def test_the_end_of_a_file_is_checked_alone(written, scratch):
    for size, whole in (
        (OFFSETS[200], True),
        (OFFSETS[200] - 1, False),
        (OFFSETS[200] + 14, False),
    ):
        scratch.write_bytes(written[""][:size])
        assert frames.ends_whole(str(scratch), 2000) is whole
