"""Copies, parts and odd names in a download are not converted into wrong records."""

import json
import lzma

import fastavro
import pyarrow as pa
import pytest
from pyarrow import orc

import shardwright as sw
from tests.pictures import encoded, noise, write_files
from tests.sources.reading import read_directly
from tests.sources.test_archives import zip_of

PNG = encoded(noise())
LINES = b'{"id": 1}\n{"id": 2}\n'
DRIVE = "20240101T000000Z"


@pytest.mark.parametrize(
    ("archives", "classes"),
    [
        ({f"pets-{DRIVE}-001": "pets/cat", f"pets-{DRIVE}-002": "pets/dog"}, ("cat", "dog")),
        ({f"drive-{DRIVE}-1-001": "cat", f"drive-{DRIVE}-1-002": "dog"}, ("cat", "dog")),
        ({"pets_part1": "pets/cat", "pets_part2": "pets/dog"}, ("cat", "dog")),
        ({"images_001": "images", "images_002": "images"}, None),
        ({"class_1": "images", "class_2": "images"}, ("class_1", "class_2")),
    ],
)
def test_the_parts_of_a_download_are_no_classes(tmp_path, archives, classes):
    for name, folder in archives.items():
        zip_of(tmp_path / f"{name}.zip", {f"{folder}/{name}.png": PNG})

    plan = sw.plan(tmp_path)

    assert plan.rows == 2
    assert getattr(plan.schema.features.get("label"), "names", None) == classes


@pytest.mark.parametrize("copy", ["a (1)", "a(2)", "a - Copy", "a copy"])
def test_a_file_that_was_downloaded_twice_stops_the_run(tmp_path, copy):
    write_files(tmp_path, {"loose/a.jsonl": LINES, f"loose/{copy}.jsonl": LINES})
    packed = zip_of(tmp_path / "packed/a.zip", {"rows.jsonl": LINES})
    (tmp_path / f"packed/{copy}.zip").write_bytes(packed.read_bytes())

    for folder in ("loose", "packed"):
        with pytest.raises(sw.SourceError, match="seems to be a copy of"):
            sw.plan(tmp_path / folder)


def test_another_export_under_a_copys_name_is_read(tmp_path):
    write_files(tmp_path, {"a.jsonl": LINES, "a (1).jsonl": LINES.replace(b"1", b"3")})

    assert sw.plan(tmp_path).rows == 4


def test_a_sample_submission_does_not_keep_archives_shut(tmp_path):
    zip_of(tmp_path / "train.csv.zip", {"train.csv": "id,x,y\n1,5,0\n2,6,1\n"})
    zip_of(tmp_path / "test.csv.zip", {"test.csv": "id,x\n3,7\n"})
    (tmp_path / "sampleSubmission.csv").write_text("id,y\n3,0\n")

    plan = sw.plan(tmp_path)

    assert (plan.rows, sorted(plan.splits)) == (3, ["test", "train"])


@pytest.mark.parametrize("name", ["b.7z", "b.csv.7z", "B-2.7Z", "b.7z.001"])
def test_a_7z_archive_is_refused_as_one(tmp_path, name):
    write_files(tmp_path, {"a.jsonl": LINES, name: b"7z\xbc\xaf\x27\x1c\0\4"})

    with pytest.raises(sw.SourceError, match="Unpack it"):
        sw.plan(tmp_path / name)
    with pytest.raises(sw.SourceError, match=r"archive \(not supported\)"):
        sw.plan(tmp_path)


def test_a_7z_archive_beside_its_contents_is_left_out(tmp_path):
    write_files(tmp_path, {"a.jsonl": LINES, "a.jsonl.7z": b"7z\xbc\xaf\x27\x1c\0\4"})

    assert sw.plan(tmp_path).rows == 2


@pytest.mark.parametrize("indent", [None, 2])
def test_a_split_that_is_a_json_list_is_not_lost(tmp_path, indent):
    listed = json.dumps([{"id": 3}], indent=indent).encode()
    write_files(tmp_path, {"train.jsonl": LINES, "train.json": listed, "eval.json": b'[{"f1": 1}]'})
    assert sw.plan(tmp_path).rows == 2

    write_files(tmp_path, {"dev.json": listed})
    with pytest.raises(sw.SourceError, match=r"dev\.json holds a split as one list"):
        sw.plan(tmp_path)


@pytest.mark.parametrize("name", ["a.jsonl.xz", "a.json.xz"])
def test_json_lines_are_read_from_xz_unless_it_is_cut(tmp_path, name):
    (tmp_path / name).write_bytes(lzma.compress(LINES))
    assert read_directly(tmp_path) == [{"id": 1}, {"id": 2}]

    (tmp_path / name).write_bytes(lzma.compress(LINES)[:-9])
    with pytest.raises(sw.SourceError, match="cannot read"):
        sw.plan(tmp_path)


def test_hives_files_need_no_suffix(tmp_path):
    write_files(tmp_path, {"orc/AUTHORS": b"ORCID 0000\n", "avro/LICENSE": b"Free\n"})
    orc.write_table(pa.table({"id": [1]}), tmp_path / "orc/000000_0")
    schema = {"type": "record", "name": "r", "fields": [{"name": "id", "type": "long"}]}
    with (tmp_path / "avro/000000_0").open("wb") as file:
        fastavro.writer(file, schema, [{"id": 2}])

    assert read_directly(tmp_path / "orc") == [{"id": 1}]
    assert read_directly(tmp_path / "avro") == [{"id": 2}]


def test_an_orc_timestamp_out_of_range_names_its_column(tmp_path):
    until = pa.array([253402300799], pa.timestamp("s"))
    orc.write_table(pa.table({"id": [1], "until": until}), tmp_path / "a.orc")

    with pytest.raises(sw.SourceError, match="columns: until"):
        sw.plan(tmp_path)
    assert sw.plan(tmp_path, columns=["id"]).rows == 1
