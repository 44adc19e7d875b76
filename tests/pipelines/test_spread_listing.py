"""However many workers list a source, they give the units of one, in its order."""

import dataclasses
import itertools
import json
import os

import pytest
import xxhash

from shardwright import storage
from shardwright.conversion import list_files, order_units
from shardwright.conversion.job import unstash
from shardwright.conversion.job_files import read_job
from shardwright.dataset.listing import Walk
from shardwright.dataset.reach import Reach
from shardwright.errors import SourceError
from shardwright.sources import listing
from shardwright.sources.units import Units
from shardwright.transforms.conversion import ListFiles
from tests.pictures import write_files

IMAGES = [
    f"{split}/{label}/{deeper}{label}{number}.jpg"
    for split in ("test", "train")
    for label in ("cat", "dog", "emu")
    for deeper, number in (("", 0), ("", 1), ("", 2), ("z/", 3))
]


@pytest.fixture
def source(tmp_path):
    others = ["train/.hidden/a.jpg", "train/cat/notes.txt", "train/.DS_Store", "test/emu/b.tmp"]
    return write_files(tmp_path / "in", dict.fromkeys([*IMAGES, *others], "x"))


@pytest.fixture
def small_groups(monkeypatch):
    monkeypatch.setattr(listing, "FILES_A_CHUNK", 2)
    monkeypatch.setattr(listing, "_SAMPLE_FILES", 3)
    monkeypatch.setattr(order_units, "FILES_A_GROUP", 5)
    monkeypatch.setattr(order_units, "UNITS_A_PAGE", 7)
    monkeypatch.setattr(list_files, "_MERGED_AT_ONCE", 3)


def units_of(chunks):
    stashed = ((page, Units.from_bytes(unstash(path))) for page, _, path in sorted(chunks))
    return [(page, unit) for page, units in stashed for unit in units]


def spread(job, folder):
    """Through the real transforms."""
    import apache_beam as beam
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    def keep(work):
        with open(f"{folder}/works.jsonl", "a") as file:
            print(json.dumps([work.context, work.page, work.index, work.value]), file=file)

    with beam.Pipeline(FnApiRunner(), beam.options.pipeline_options.PipelineOptions([])) as start:
        _ = start | ListFiles(job) | beam.Map(keep)
    with open(f"{folder}/works.jsonl") as file:
        works = list(map(json.loads, file))
    return unstash(works[0][0]), units_of(work[1:] for work in works)


def by_hash(names):
    return sorted(names, key=lambda name: xxhash.xxh3_64_intdigest(f"shuffle:3:{name}".encode()))


@pytest.mark.parametrize(
    ("sources", "options", "expected"),
    [
        (["{}"], {}, by_hash(IMAGES)),
        (["{}"], {"limit": 11}, by_hash(IMAGES)[:11]),
        (["{}/**/*.jpg"], {"shuffle": False, "limit": 20}, IMAGES[:20]),
        (["train={}/test", "test={}/train"], {}, by_hash(IMAGES)),
        (["{}", "{}/train/dog"], {"shuffle": False}, IMAGES),
    ],
)
def test_workers_give_the_units_of_one(source, out, small_groups, sources, options, expected):
    job = read_job([one.format(source) for one in sources], out, options | {"seed": 3})
    alone, chunks = list_files.list_files(job)

    selection, units = spread(job, out)

    assert [unit[0] for _, unit in units] == expected
    assert [page for page, _ in units] == [number // 7 for number in range(len(expected))]
    assert (selection, units) == (alone, units_of(chunks))


def test_a_link_is_known_from_another_branch(source, out, small_groups):
    (source / "train/cat/again.jpg").symlink_to(source / "test/cat/cat0.jpg")

    selection, units = spread(read_job(source, out, {"shuffle": False}), out)

    assert [unit[0] for _, unit in units] == IMAGES
    assert (
        "Skipped as another name for a file that is read: train/cat/again.jpg." in selection.notes
    )


def test_any_cut_gives_the_same_walk(source):
    (source / "train/up").symlink_to(source)
    reach = Reach([str(source)])
    whole = list(walk := Walk(reach))
    names = [*IMAGES, "train", "train/up", "train/up/a", "train/.hidden/a", "train/gone/a", "zz"]

    assert len(reach.branches()) > 10
    for name in names:
        cut = (0, *name.split("/"))
        first, second = Walk(reach, ((), cut)), Walk(reach, (cut, (1,)))
        assert list(itertools.chain(first, second)) == whole
        first.left_out.merge(second.left_out)
        assert first.left_out == walk.left_out


def test_two_attempts_must_list_the_same_files(source, out):
    job = dataclasses.replace(read_job(source, out, {}), awaited=False)
    search, branches = list_files.divide_walk(job)

    def attempt():
        parts = [list_files.walk(job, search, branch) for _, _, branch in branches]
        list_files.choose_format(job, search, parts)

    attempt()
    attempt()
    os.remove(source / IMAGES[5])
    with pytest.raises(SourceError, match="the source changed"):
        attempt()


def test_a_bucket_is_listed_in_branches(store, tmp_path, small_groups):
    for name in IMAGES:
        storage.write_bytes(f"{store}/in/{name}", b"x")
    job = read_job(f"{store}/in", f"{store}/out", {"seed": 3})

    _, units = spread(job, tmp_path)

    assert len(Reach(job.sources).branches()) > 10
    assert [unit[0] for _, unit in units] == by_hash(IMAGES)
