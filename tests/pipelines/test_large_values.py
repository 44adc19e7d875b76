"""Large values are sampled and proved with few of them in memory."""

import pytest

import shardwright as sw
from shardwright.dataset import verification
from shardwright.records import parts
from shardwright.schemas.features import Media
from shardwright.sources import batches, media_sample
from tests.support import write_parquet


def test_the_sample_for_media_ends_at_its_limit_in_bytes(tmp_path, monkeypatch):
    for number in range(4):
        write_parquet(tmp_path / f"{number}.parquet", {"blob": [bytes([number]) * 1000]})
    seen, cells = set(), Media.cells

    def noting(self, values):
        seen.update(one[0] for one in values.to_pylist())
        return cells(self, values)

    monkeypatch.setattr(Media, "cells", noting)
    monkeypatch.setattr(batches, "BATCH_BYTES", 1000)
    monkeypatch.setattr(media_sample, "_MOST_BYTES", 1500)
    sw.plan(tmp_path)

    assert seen == {0, 1}


def test_long_strings_are_compared_without_reading_ahead(tmp_path, out, monkeypatch):
    pairs = [[b"a" * 5000 + b"\0", b""], [b"c" * 3000, b"d" * 4000]]
    source = write_parquet(tmp_path / "0.parquet", {"pair": pairs})
    monkeypatch.setattr(verification, "_HUGE_BYTES", 0)
    assert sw.convert(source, out).verified

    write = parts.Encoder.write

    def with_a_wrong_byte(self, measured):
        (wire,), _ = measured.sections[0]
        data = wire.data.copy()
        data[6000] += 1
        measured.sections[0][0][0] = wire._replace(data=data)
        return write(self, measured)

    monkeypatch.setattr(parts.Encoder, "write", with_a_wrong_byte)
    with pytest.raises(sw.VerificationError, match="does not hold the source's values"):
        sw.convert(source, tmp_path / "wrong")
