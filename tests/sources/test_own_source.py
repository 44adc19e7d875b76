"""A source that is defined outside the package, in one class."""

import subprocess
import sys

import pyarrow as pa
import pytest
from apache_beam.internal import cloudpickle_pickler

import shardwright as sw
from shardwright import storage
from shardwright.conversion.job_files import read_job
from shardwright.schemas.inference import infer_columns
from shardwright.sources.base import Batch, Description, Origin, Source
from tests.pictures import write_files
from tests.support import column


@pytest.fixture
def verses():
    class Verses(Source):
        name = "verses"
        suffixes = (".verse",)

        def describe(self, unit):
            lines = storage.read_bytes(unit.files[0].path).decode().splitlines()
            features = infer_columns(pa.schema({"line": pa.string(), "left": pa.int64()}))
            return Description(features, len(lines), unit.files[0].size, note={"all": len(lines)})

        def read(self, pieces, columns):
            for unit, start, stop in pieces:
                lines = storage.read_bytes(unit.files[0].path).decode().splitlines()[start:stop]
                left = [unit.note["all"] - row for row in range(start, stop)]
                batch = pa.record_batch({"line": lines, "left": left})
                yield Batch(batch, [Origin(unit.name, start, stop - start)])

    return Verses


def test_its_suffix_is_detected_and_its_folders_are_read(verses, tmp_path, out):
    files = {"train/year=1/a.verse": "a\nb\n", "train/year=2/a.verse": "c\n"}
    files |= {"test/year=2/a.verse": "d\n", "README.md": "Verses"}

    sw.convert(write_files(tmp_path / "in", files), out)

    assert column(out, "line", "train") == [b"a", b"b", b"c"]
    assert column(out, "left", "train") == [2, 1, 1]
    assert column(out, "year", "train") == [1, 1, 2]
    assert column(out, "line", "test") == [b"d"]


def test_format_names_it(verses, tmp_path):
    source = write_files(tmp_path / "in", {"a.text": "a\nb\n"})

    assert sw.plan(source / "*.text", format="verses").rows == 2


def test_it_reaches_another_process_with_the_job(verses, tmp_path, out):
    source = write_files(tmp_path / "in", {"a.verse": "a\n"})
    worker = (
        "import sys; from apache_beam.internal.cloudpickle_pickler import loads\n"
        "from shardwright.conversion.list_files import list_files\n"
        "job = loads(sys.stdin.buffer.read()); print(list_files(job)[0].format)"
    )
    job = cloudpickle_pickler.dumps(read_job(source, out, {}))

    ran = subprocess.run([sys.executable, "-c", worker], input=job, capture_output=True)

    assert ran.stdout == b"verses\n", ran.stderr
