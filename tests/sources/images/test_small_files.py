"""Small files are taken many at a time, with the outcome that each would have by itself."""

import gzip
import io
import json
import os
import random
import shutil
import struct
import wave
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from PIL import Image as Pillow

import shardwright as sw
from shardwright.codecs.image import decoding
from shardwright.codecs.image.feature import Image
from shardwright.codecs.image.png import are_sound
from shardwright.dataset import proving
from shardwright.errors import SchemaError, VerificationError
from shardwright.records import local_files
from shardwright.schemas.features.base import Proven
from shardwright.schemas.features.media import column_of_files, column_of_paths
from shardwright.sources import small_files, tasks
from shardwright.storage import stat

SIDE = 16
ROWS = b"".join(b"\0" + random.Random(row % 9).randbytes(3 * SIDE) for row in range(SIDE))


def chunk(name, data=b""):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png(*chunks, height=SIDE):
    header = chunk(b"IHDR", struct.pack(">IIBBHB", SIDE, height, 8, 2, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + b"".join(chunks)


def packed_png(packed, **size):
    return png(chunk(b"IDAT", packed), chunk(b"IEND"), **size)


def with_288_codes():
    """Black rows in a block that declares two more codes than deflate has."""
    bits = "1" + "01" + "11111" + "00000" + "1111"
    order = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15]
    bits += "".join("010" if length in (1, 7, 8, 9) else "000" for length in order)
    bits += "10" * 144 + "11" * 112 + "01" * 24 + "10" * 8 + "00"
    bits += "00110000" * len(ROWS) + "0" * 7
    body = int(bits[::-1], 2).to_bytes(-(-len(bits) // 8), "little")
    return b"\x78\x01" + body + struct.pack(">I", zlib.adler32(bytes(len(ROWS))))


PACKED = zlib.compress(ROWS)
GOOD = packed_png(PACKED)
FAULTY = {
    "cut": GOOD[:-40],
    "checksum": GOOD[:-13] + bytes([GOOD[-13] ^ 1]) + GOOD[-12:],
    "filter": packed_png(zlib.compress(b"\5" + ROWS[1:])),
    "few rows": packed_png(zlib.compress(ROWS[:-49])),
    "small window": packed_png(b"\x08\x1d" + PACKED[2:]),
    "codes": packed_png(with_288_codes()),
    "scattered": png(
        chunk(b"IDAT", PACKED[:99]), chunk(b"tEXt", b"a\0"), chunk(b"IDAT", PACKED[99:]), GOOD[-12:]
    ),
    "other size": packed_png(zlib.compress(ROWS[:-49]), height=SIDE - 1),
}


def mutants(count):
    """With right chunk checksums, so that the damage is not caught at the door."""
    rng = random.Random(0)
    for _ in range(count):
        packed, rows = bytearray(PACKED), bytearray(ROWS)
        packed[rng.randrange(rng.choice([4, 60, len(packed)]))] ^= 1 << rng.randrange(8)
        rows[49 * rng.randrange(SIDE)] = rng.randrange(7)
        names = [b"tEXt", b"zTXt", b"iTXt", b"tIME", b"eXIf", b"PLTE", b"IDAT", b"IHDR", b"ABCD"]
        late = chunk(rng.choice(names), rng.randbytes(rng.randrange(12)))
        yield packed_png(bytes(packed))
        yield packed_png(zlib.compress(rows + bytes(rng.randrange(2))) + bytes(rng.randrange(2)))
        yield png(chunk(b"IDAT", PACKED), late, chunk(b"IEND"))


def test_the_proof_passes_over_no_png_that_tensorflow_refuses():
    image = Image.model_validate({"shape": [SIDE, SIDE, 3], "dtype": "uint8"})
    settings = image.standalone_decoder()[2]
    check = tf.function(
        lambda files: decoding.check_images(files, settings), [tf.TensorSpec([None], tf.string)]
    )

    def loads(file):
        try:
            check(tf.constant([file]))
        except tf.errors.OpError:
            return False
        return True

    files = [GOOD, GOOD, *FAULTY.values(), *mutants(200)]
    refused = {slot for slot, file in enumerate(files) if not loads(file)}
    decoded = set(image.unproven(column_of_files(files), Proven(set())))
    assert len(refused) > 200
    assert refused <= decoded
    assert 0 in decoded
    assert 1 not in decoded
    assert len(files) - len(decoded) > 50


@pytest.mark.parametrize("others", [3, 40])
@pytest.mark.parametrize("fault", [None, "small window", "codes"])
def test_only_strictly_checked_pngs_are_not_inflated_again(
    tmp_path, out, monkeypatch, others, fault
):
    odd = FAULTY[fault] if fault else GOOD
    claims, check = [], proving.check
    monkeypatch.setattr(proving, "check", lambda c, advance: claims.append(c) or check(c, advance))
    source = folder_of(tmp_path / "files", [*[GOOD] * others, odd, GOOD], ".png")
    try:
        rejected = sw.convert(source, out, max_errors=1).rejected
    except VerificationError as error:
        assert fault and "does not load" in str(error)
    else:
        assert [claim.is_intact for claim in claims] == [bool(rejected) or not fault]
        assert sum(1 for _ in sw.load(out)) == others + 2 - rejected


def test_no_invalid_file_of_pngsuite_is_sound(data):
    paths = sorted(next(data.rglob("basn2c08.png")).parent.glob("*.png"))
    files = column_of_files([path.read_bytes() for path in paths])
    sound = dict(
        zip((p.stem for p in paths), are_sound(files, np.ones(len(paths), bool)), strict=True)
    )
    assert not any(verdict for name, verdict in sound.items() if name.startswith("x"))
    assert all(sound[name] for name in ("basn0g01", "basn2c16", "basn6a08", "oi9n2c16", "z00n2c08"))


def encoded(seed, format, mode="RGB", size=SIDE, alpha=255):
    pixels = np.random.default_rng(seed).integers(0, 256, (size, size, 4), np.uint8)
    pixels[..., 3] = alpha
    Pillow.fromarray(pixels).convert(mode).save(file := io.BytesIO(), format)
    return file.getvalue()


def wav(seed, samples=200, rate=8000):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, rate, 0, "NONE", ""))
        sound.writeframes(random.Random(seed).randbytes(2 * samples))
    return file.getvalue()


def folder_of(path, files, suffix):
    for number, data in enumerate(files):
        (path / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        (path / "ab"[number % 2] / f"{number:03}{suffix}").write_bytes(data)
    return path


@pytest.fixture(autouse=True)
def one_task(monkeypatch):
    monkeypatch.setattr(tasks, "_UNIT_BYTES", 0)


def outcome(source, out):
    sw.convert(source, out, verify=False, max_errors=20, split={"a": 0.6, "b": 0.4})
    names = ("*.tfrecord*", "rejected*", "repaired*", "schema.yaml")
    return [sorted(path.read_bytes() for path in out.rglob(name)) for name in names]


JPEG = encoded(0, "JPEG")
IMAGES = [
    *(encoded(seed, format) for seed in range(12) for format in ("PNG", "JPEG")),
    *(encoded(1, "PNG", mode) for mode in ("L", "P", "RGBA", "RGBA")),
    *(FAULTY[name] for name in ("cut", "checksum", "filter", "few rows", "scattered")),
    *(JPEG[:-60], JPEG[:-2], JPEG + b"\0", encoded(2, "BMP"), b"", b"<html>"),
]
SOUNDS = [*map(wav, range(20)), wav(1, 100), wav(2)[:-2], wav(3) + b"\0\0", b"RIFF"]


@pytest.mark.parametrize("kind", ["images", "zip", "table", "sounds"])
def test_the_outcome_is_that_of_each_file_by_itself(kind, tmp_path, monkeypatch):
    files, suffix = (SOUNDS, ".wav") if kind == "sounds" else (IMAGES, ".png")
    source = folder_of(tmp_path / "files", files, suffix)
    if kind == "zip":
        source = shutil.make_archive(tmp_path / "packed", "zip", source)
    if kind == "table":
        column = [{"bytes": data, "path": "x.png"} for data in files]
        pq.write_table(pa.table({"image": column}), source := tmp_path / "table.parquet")
    together = outcome(source, tmp_path / "together")
    monkeypatch.setattr(small_files, "_FEWEST_ROWS", 10**6)
    assert together == outcome(source, tmp_path / "apart")
    assert together[0]
    assert together[1][0].count(b"\n") >= (2 if kind == "sounds" else 8)


def test_one_odd_file_among_many_shapes_the_schema(tmp_path):
    opaque = [encoded(seed, "PNG", "RGBA") for seed in range(30)]
    for name, odd, shape in [
        ("clear", encoded(0, "PNG", "RGBA", alpha=9), (SIDE, SIDE, 4)),
        ("larger", encoded(0, "PNG", size=17), (None, None, 3)),
    ]:
        source = folder_of(tmp_path / name, [*opaque[:17], odd, *opaque[17:]], ".png")
        assert sw.plan(source).schema.features["image"].shape == shape
    with pytest.raises(SchemaError, match=r"020\.wav: 9,000 Hz"):
        sw.plan(folder_of(tmp_path / "sounds", [*map(wav, range(20)), wav(0, rate=9000)], ".wav"))


def test_any_name_is_listed_with_its_file_and_its_split(tmp_path, out):
    source = folder_of(tmp_path / "files", [GOOD] * 20, ".png")
    for name in ('a/"quoted" \\.png', "a/é.png", os.fsdecode(b"b/\xff.png")):
        (source / name).write_bytes(GOOD)
    result = sw.convert(source, out, verify=False, split={"x": 0.5, "y": 0.5})
    with gzip.open(next(out.rglob("sources.jsonl.gz"))) as file:
        lines = list(map(json.loads, file))
    found = {line["name"]: [*line["files"][0], *line["versions"]] for line in lines}
    paths = source.glob("*/*")
    assert found == {str(path.relative_to(source)): list(stat(str(path))) for path in paths}
    assert sum(line["records"] == {"y": 1} for line in lines) == result.splits["y"].records


def test_files_that_changed_or_vanished_are_not_vouched_for(tmp_path):
    paths = [tmp_path / name for name in ("same", "rewritten", "shorter", "gone")]
    for path in paths:
        path.write_bytes(b"1234")
    seen = [stat(str(path)) for path in paths]
    while stat(str(paths[1])).is_same(seen[1]):
        paths[1].write_bytes(b"abcd")
        os.utime(paths[1], ns=(0, seen[1].modified_ns))
    paths[2].write_bytes(b"12")
    paths[3].unlink()
    names, sizes = column_of_paths([file.path for file in seen]), np.full(4, 4)
    assert local_files.read_files(names, sizes).to_pylist() == [b"1234", b"abcd", None, None]
    versions = pa.array([file.version for file in seen], pa.large_binary())
    assert not local_files.are_unchanged(names, sizes, versions)[1:].any()
