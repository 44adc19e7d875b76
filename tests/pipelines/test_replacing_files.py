"""What an incremental run makes of files that are gone, renamed, touched or read in part."""

import gzip
import json
import os
import shutil

import numpy as np
import pytest

import shardwright as sw
from shardwright.conversion.increments.changes import increment_of
from shardwright.conversion.increments.source_lists import Converted
from shardwright.dataset.manifest import Span, Split
from shardwright.sources.base import Unit
from shardwright.storage import File
from tests.pipelines.stored import stored
from tests.support import loaded, manifest_of, span_file, write_parquet

UUID = "3f2b8c1e-77aa-4c0d-9e51-0a1b2c3d4e5f"


@pytest.fixture
def night(tmp_path, out):
    def run(files=(), **options):
        for name, values in dict(files).items():
            write_parquet(tmp_path / f"in/{name}.parquet", {"x": values})
        return sw.convert(tmp_path / "in", out, **{"incremental": True, "verify": False} | options)

    return run


def increment(spans, now, on_missing="replace"):
    """For files of ten rows and of sizes that all differ."""
    paths = dict.fromkeys([*" ".join(spans).split(), *now.split()])
    files = {name: File(f"/in/{name}", size, size, "1") for size, name in enumerate(paths, 1)}
    published = []
    for number, names in enumerate(map(str.split, spans)):
        rows = 10 * len(names)
        span = Span.model_construct(
            name=f"span-{number}",
            read=rows,
            source_files=len(names),
            splits={"train": Split.model_construct(records=rows)},
        )
        published += [Converted(span, n, [files[n]], [], None, {}, 10, False, n) for n in names]
    return increment_of(published, [Unit(n, (files[n],)) for n in now.split()], on_missing, None)


@pytest.mark.parametrize(
    ("spans", "now", "dropped"),
    [
        (["d=1/part-0.pq", "d=2/part-0.pq"], "d=2/part-1.pq", "d=2/part-0.pq"),
        (["d=1/a.pq", "d=2/a.pq"], "d=2/a.pq d=3/a.pq", ""),
        (["2/part.0.pq 2/part.1.pq"], f"2/part-00000-{UUID}-c000.pq", "2/part.0.pq 2/part.1.pq"),
        (["day1.csv", "day2.csv"], "day2-v2.csv", "day2.csv"),
        (["day1.csv.gz", "day2_v1.csv.gz"], "day2_v2.csv.gz day3.csv.gz", "day2_v1.csv.gz"),
        (["eu/1.pq", "eu/2.pq", "us/1.pq"], "eu/2 us/1.pq", "eu/2.pq"),
    ],
)
def test_replace_drops_what_a_name_leaves_no_doubt_about(spans, now, dropped):
    assert [one.name for one in increment(spans, now).dropped] == dropped.split()


@pytest.mark.parametrize(
    ("spans", "now"),
    [
        (["day1.pq", "day2.pq"], "day2.pq day3.pq"),
        (["day1.pq", "day2.pq"], "day21.pq"),
        (["region=eu/2024-01-01.csv"], "region=eu/2024-01-02.csv"),
        (["region=eu/data-20240101.csv"], "region=eu/data-20240102.csv"),
        (["region=eu/202401011200.csv"], "region=eu/202401021200.csv"),
        (["01-a3f9c.csv", "02-77b0e.csv"], "02-77b0e.csv 03-c1d2e.csv"),
        (["Jan-31.csv"], "Feb-01.csv"),
        (["north.csv"], "north-east.csv"),
        (["part-0.pq"], "part-1.pq"),
    ],
)
def test_replace_does_not_take_the_next_delivery_for_a_new_version(spans, now):
    with pytest.raises(sw.SchemaError, match=r"drop deletes \d0 records(.|\n)*--on-missing keep"):
        increment(spans, now)


def test_replace_never_gives_up_an_expired_file_whose_records_cannot_be_found():
    with pytest.raises(sw.SchemaError, match=r"d=1/a.pq, which is gone(.|\n)*deletes 20 records"):
        increment(["d=1/a.pq d=2/a.pq"], "d=2/a-v2.pq")


def test_the_advice_keeps_an_expired_day_and_counts_what_it_deletes(night, tmp_path, out):
    night({"day=1/a": [1, 1, 1]})
    night({"day=2/a": [2, 2]})
    shutil.rmtree(tmp_path / "in")

    with pytest.raises(sw.SchemaError, match="--on-missing replace, which deletes 2 records"):
        night({"day=2/a-v2": [20]})
    with pytest.raises(sw.UsageError, match="--overwrite would delete 5 records"):
        night(compression="gzip")
    result = night(on_missing="replace")

    assert stored(out, "x") == [1, 1, 1, 20]
    assert "--on-missing drop deletes 3 records" in " ".join(result.notes)


@pytest.mark.parametrize(
    "more", [{}, {"split": "train=.5,test=.5"}, {"compression": "gzip", "shuffle": True}]
)
def test_an_expired_day_outlives_the_span_that_it_shared(tmp_path, out, more):
    schema = {"features": {"x": {"min": 0}, "shop": {"type": "label"}}}
    options = {"schema": schema, "max_errors": 4, "shards": 2} | more

    def deliver(name, values, **others):
        shops, tags = [f"shop {v % 3}" for v in values], [[v] * (v % 3) for v in values]
        write_parquet(
            tmp_path / f"in/{name}.parquet", {"x": values, "shop": shops, "tags": tags} | others
        )

    def records():
        splits = manifest_of(out)["spans"][0]["splits"]
        rows = ((split, row) for split in splits for row in loaded(out, split))
        return {row["x"]: (split, row["shop"], row["tags"]) for split, row in rows}

    for day in range(3):
        deliver(f"day={day}/a", [-1, *range(day * 20, day * 20 + 20)])
    sw.convert(tmp_path / "in", out, **options | {"shuffle": False})
    before = records()
    shutil.rmtree(tmp_path / "in")
    deliver(
        "day=1/b", [-1, *range(20, 40), 100], **{} if "split" in more else {"extra": [1.5] * 22}
    )

    result = sw.convert(tmp_path / "in", out, incremental=True, on_missing="replace", **options)

    after = records()
    assert after.pop(100)[2] == [100]
    assert (after, result.verified, sw.verify(out).records) == (before, True, 61)
    assert "--on-missing drop deletes" in " ".join(result.notes)
    assert len(result.missing) == 2


@pytest.mark.parametrize("limit", [2, 3, 4])
def test_an_increment_converts_what_a_limit_left_out(night, out, limit):
    night({"a": [0, 1, 2], "b": [3, 4], "c": [5]}, limit=limit, incremental=False)

    night()

    assert stored(out, "x") == list(range(6))
    assert night().span is None


@pytest.mark.parametrize("rows", [10, 100_000])
def test_content_decides_whether_a_file_has_changed(tmp_path, out, rows):
    path, values = tmp_path / "x.npy", np.arange(rows)
    np.save(path, values)
    sw.convert(path, out, incremental=True, verify=False)
    before = path.stat()

    path.chmod(0o600)
    os.link(path, tmp_path / "backup")
    os.utime(path, (0, 0))
    assert sw.convert(path, out, incremental=True).span is None

    values[rows // 2] = -1
    np.save(path, values)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    sw.convert(path, out, incremental=True, verify=False)
    assert stored(out, "x") == values.tolist()


def test_a_correction_of_the_same_size_and_time_is_not_answered_with_old_work(tmp_path, out):
    path, options = tmp_path / "a.csv", {"schema": {"features": {"x": {"min": 0}}}}
    path.write_text("x\n10\n-1\n")
    before = path.stat()
    with pytest.raises(sw.BadRecordsError):
        sw.convert(path, out, **options)
    path.write_text("x\n20\n11\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    sw.convert(path, out, overwrite=True, max_errors=1, verify=False, **options)

    assert stored(out, "x") == [20, 11]


def test_a_copy_follows_the_spans_that_its_source_replaces(night, tmp_path, out):
    night({"1": [1]})
    night({"2": [2]})
    sw.convert(out, tmp_path / "copy", incremental=True, verify=False)
    night({"2": [20]})
    night({"2": [21]})

    sw.convert(out, tmp_path / "copy", incremental=True, verify=False)

    assert stored(tmp_path / "copy", "x") == [1, 21]


def test_a_damaged_source_list_or_manifest_is_named(night, out):
    night({"1": [1]})
    sources, manifest = span_file(out, "sources.jsonl.gz"), manifest_of(out)
    whole = sources.read_bytes()
    lines = [b"{", b"[]", b"{}", b'{"name": "a", "files": [], "referenced": []}', b"\xff"]
    damages = [(sources, gzip.compress(line)) for line in lines]
    damages += [(sources, data) for data in (b"", whole[:-9], whole[:10] + b"\xff" + whole[11:])]
    changes = [
        {"schema": {}},
        {"schema": {"features": {"x": {"dtype": "int65"}}}},
        {"schema": {"features": 3}},
        {"source_types": "AAAA"},
        {"key_types": {"x": "int65"}},
        {"spans": []},
    ]
    damages += [(out / "manifest.json", json.dumps(manifest | one).encode()) for one in changes]
    damages += [(out / "manifest.json", b"[" * 100_000)]

    for path, data in damages:
        sound = path.read_bytes()
        path.write_bytes(data)
        with pytest.raises(sw.OutputError, match=f"{path.name} is .*damaged"):
            night()
        path.write_bytes(sound)
