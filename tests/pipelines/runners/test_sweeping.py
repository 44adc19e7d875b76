"""On a cluster, many workers remove what a job leaves and what it replaces."""

import dataclasses

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import shardwright as sw
from shardwright.conversion import staging
from shardwright.conversion.job_files import read_job
from shardwright.transforms.conversion import ListFiles, convert_files
from tests.support import column, write_parquet


def test_workers_remove_a_replaced_span_but_not_a_foreign_file_in_it(tmp_path, out, monkeypatch):
    write_parquet(source := tmp_path / "t.parquet", {"id": list(range(100))})
    old = out / sw.convert(source, out, shards=70, verify=False).span
    (old / "notes.txt").write_text("mine")
    swept, sweep = [], staging.sweep
    monkeypatch.setattr(staging, "_NAMES_A_HEAP", 30)
    monkeypatch.setattr(staging, "sweep", lambda heap: swept.append(len(heap.names)) or sweep(heap))
    job = read_job(source, out, {"overwrite": True, "shards": 64, "verify": False})
    job = dataclasses.replace(job, awaited=False)

    with beam.Pipeline(FnApiRunner(), argv=[]) as pipeline:
        convert_files(pipeline | ListFiles(job), job)

    assert (max(swept), sum(swept) > 70) == (30, True)
    assert [path.name for path in old.iterdir()] == ["notes.txt"]
    assert not (out / "_staging").exists()
    assert column(out, "id") == list(range(100))
