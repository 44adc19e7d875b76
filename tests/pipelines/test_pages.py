"""A job of many pages gives the records that a job of one page gives."""

import json
from collections import Counter

import numpy as np
import pytest

import shardwright as sw
from shardwright.conversion import infer_schema, order_units, reorder, verify_shards
from shardwright.conversion.increments.source_lists import read_sources
from shardwright.dataset.manifest import read_manifest
from shardwright.sources import tasks
from shardwright.transforms import verify_dataset
from tests.support import column, rejections, shard_bytes, span_file, write_parquet

ROWS = 1200


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "_LEAST_BYTES", 1 << 10)
    monkeypatch.setattr(tasks, "_UNIT_BYTES", 0)
    for file, ids in enumerate(np.split(np.arange(ROWS), [0, 500, 500, *range(600, ROWS, 100)])):
        columns = {"id": ids, "user": ids % 31, "label": (ids % 3).astype(str)}
        write_parquet(tmp_path / f"in/{file}.parquet", columns, row_group_size=50)
    return tmp_path / "in"


@pytest.fixture
def small_pages(monkeypatch):
    def use():
        monkeypatch.setattr(infer_schema, "TASKS_A_PAGE", 3)
        monkeypatch.setattr(order_units, "UNITS_A_PAGE", 4)
        monkeypatch.setattr(reorder, "SPILL_BYTES", 4 << 10)
        for module in (verify_shards, verify_dataset):
            monkeypatch.setattr(module, "shards_a_page", lambda leaves: 2)

    return use


def account(out):
    units = read_sources(str(out), read_manifest(out).spans)
    statistics = json.loads(span_file(out, "statistics.json").read_text())
    return (
        {one.name: (one.rows, one.records) for one in units},
        rejections(out),
        statistics["records"],
    )


SPLIT = {"split": "train=0.7,test=0.3"}
SCHEMA = {"features": {"id": {"min": 7}, "label": {"type": "label"}}}


@pytest.mark.parametrize(
    "options",
    [{}, {"shards": 7}, {"shuffle": True}, {"group_by": "user", "shuffle": True}, {"limit": 730}],
    ids=str,
)
def test_pages_change_no_record_and_no_count(source, tmp_path, out, small_pages, options):
    options |= SPLIT | {"schema": SCHEMA, "max_errors": 7, "verify": False}
    options |= {} if "shards" in options else {"shard_size": "4KB"}
    whole = tmp_path / "whole"
    sw.convert(source, whole, **options)
    small_pages()

    result = sw.convert(source, out, **options)

    for split in ("train", "test"):
        assert column(out, "id", split) == column(whole, "id", split)
    assert account(out) == account(whole)
    assert len(rejections(out)) == 7
    assert list(out.glob("span-*/digests-*.json"))
    assert sw.verify(out).records == result.records
    if "shards" in options:
        assert shard_bytes(out) == shard_bytes(whole)


def test_strata_stay_exact_across_pages(source, out, small_pages):
    small_pages()
    sw.convert(source, out, stratify=True, shard_size="4KB", verify=False, **SPLIT)

    assert Counter(column(out, "label", "test")) == {b"0": 120, b"1": 120, b"2": 120}
    assert sorted(column(out, "id") + column(out, "id", "test")) == list(range(ROWS))


def test_an_increment_knows_the_files_of_every_page(source, out, small_pages):
    small_pages()
    options = {"incremental": True, "shard_size": "4KB", "verify": False}
    sw.convert(source, out, **options)

    assert all(one.fingerprint for one in read_sources(str(out), read_manifest(out).spans))
    assert sw.convert(source, out, **options).span is None


def test_a_lost_page_of_digests_fails_verification(source, out, small_pages):
    small_pages()
    sw.convert(source, out, shards=4, verify=False)
    span_file(out, "digests-00001.json").unlink()

    with pytest.raises(sw.VerificationError, match=r"digests-00001\.json is missing"):
        sw.verify(out)
