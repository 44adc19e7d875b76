"""A large CSV file is described in ranges, on as many workers."""

import csv
import dataclasses
import random

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import shardwright as sw
from shardwright import storage
from shardwright.conversion.job_files import read_job
from shardwright.sources import csv_scans
from shardwright.sources.base import Piece, Unit
from shardwright.sources.csv import Csv
from shardwright.transforms.conversion import ListFiles, convert_files
from tests.support import shard_bytes

PLAIN = ["a", "b c"]
QUOTED = ["one\ntwo\nthree", 'say "hi",\r\nthen go', "a,b"]
LIKE_ROWS = ["x\n" + "7,y,8\n" * 300]


@pytest.fixture(autouse=True)
def small_ranges(monkeypatch):
    monkeypatch.setattr(csv_scans, "RANGE_BYTES", 3001)
    monkeypatch.setattr(csv_scans, "_LOOK_BACK_BYTES", 500)


@pytest.fixture
def scanned(monkeypatch):
    """Where each range that was scanned ends."""
    stops, stretch = [], csv_scans._stretch

    def noted(file, dialect, start, stop, *others):
        stops.append(stop)
        return stretch(file, dialect, start, stop, *others)

    monkeypatch.setattr(csv_scans, "_stretch", noted)
    return stops


def write(path, texts, rows, ending="\n"):
    pick = random.Random(0).choice
    table = [[row, pick(texts), row if row < rows - 1 else 0.5] for row in range(rows)]
    with open(path, "w", newline="") as file:
        csv.writer(file, lineterminator=ending).writerows([["id", "text", "x"], *table])
    return Unit(path.name, (storage.stat(str(path)),)), table


def examined(unit):
    return [Csv().examine(unit, number) for number in range(Csv().ranges(unit))]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(("texts", "rows"), [(PLAIN, 3000), (QUOTED, 1500), (LIKE_ROWS, 20)])
def test_ranges_give_what_one_scan_gives(tmp_path, texts, rows, ending):
    unit, table = write(tmp_path / "t.csv", texts, rows, ending)
    ranges = examined(unit)
    assert len(ranges) > 8

    found = Csv().describe(unit, ranges)

    assert found == Csv().describe(unit)
    assert (found.rows, found.features["x"].dtype) == (rows, "float64")
    piece = Piece(unit._replace(note=found.note), rows // 2, rows)
    read = [text for one in Csv().read([piece], ["text"]) for text in one.columns[0].to_pylist()]
    assert read == [text for _, text, _ in table[rows // 2 :]]


@pytest.mark.parametrize(
    ("texts", "rows", "guessed"),
    [(PLAIN, 3000, True), (QUOTED, 1500, True), (LIKE_ROWS, 20, False)],
)
def test_only_a_wrong_guess_is_scanned_again(tmp_path, scanned, texts, rows, guessed):
    unit, _ = write(tmp_path / "t.csv", texts, rows)
    ranges = examined(unit)
    scanned.clear()

    # With the quoting given, no other is tried.
    Csv(settings={"quoting": "double"}).describe(unit, ranges)

    assert (scanned == []) == guessed


def test_a_stray_quote_in_a_later_range_is_reported_by_its_line(tmp_path):
    lines = ["id,text", *(f'{row},"a b"' for row in range(3000))]
    lines[2000] = '1,"a" b"'
    (path := tmp_path / "t.csv").write_text("\n".join(lines))
    unit = Unit(path.name, (storage.stat(str(path)),))

    with pytest.raises(sw.ShardwrightError, match="line 2,001"):
        Csv().describe(unit, examined(unit))


def test_a_cluster_scans_each_range_once_and_gives_the_same_shards(tmp_path, scanned, monkeypatch):
    (source := tmp_path / "source").mkdir()
    units = [write(source / f"{n}.csv", PLAIN, rows)[0] for n, rows in enumerate((3000, 9, 2000))]
    sw.convert(source, tmp_path / "direct", verify=False)
    scanned.clear()
    asked, examine = [], Csv.examine
    monkeypatch.setattr(Csv, "examine", lambda *given: asked.append(1) or examine(*given))
    job = read_job(source, tmp_path / "cluster", {"verify": False})
    job = dataclasses.replace(job, awaited=False)

    with beam.Pipeline(FnApiRunner(), argv=[]) as pipeline:
        convert_files(pipeline | ListFiles(job), job)

    assert len(asked) == sum(map(Csv().ranges, units)) == len(scanned) - 1
    assert shard_bytes(tmp_path / "cluster") == shard_bytes(tmp_path / "direct")
