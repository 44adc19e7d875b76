"""No stale or doubled rows, and no silent choice between two kinds of data."""

import gzip
import json
import os
import shutil

import h5py
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import shardwright as sw
from shardwright import storage
from tests.support import write_parquet


def write(path, text="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (4, 4)).save(path)
    return path


def ids(path, *values):
    return write_parquet(path, {"id": list(values)})


def rows(source, **options):
    return sw.plan(source, **options).rows


@pytest.fixture(scope="module")
def shard(tmp_path_factory):
    """The one shard, of three records, of a data set."""
    folder = tmp_path_factory.mktemp("own")
    sw.convert(ids(folder / "a.parquet", 1, 2, 3), folder / "out", verify=False)
    (path,) = sw.files(folder / "out")
    return folder / "out" / os.path.relpath(path, folder / "out")


def copy(shard, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(shard, path)


def test_files_inside_an_iceberg_table_are_refused_however_they_are_reached(tmp_path):
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("c", uri="sqlite://", warehouse=f"file://{tmp_path}/lake")
    catalog.create_namespace("db")
    data = pa.table({"id": [1, 2, 3]})
    table = catalog.create_table("db.t", data.schema)
    table.append(data)
    table.delete("id = 2")
    catalog.close()
    (folder,) = tmp_path.glob("lake/db*/t")
    (tmp_path / "link").symlink_to(folder / "data")
    named = sorted(folder.glob("data/*.parquet"))

    ways = [folder / "data", folder / "*/*.parquet", tmp_path / "lake/**/*.parquet"]
    for source in [*ways, tmp_path / "link", named]:
        with pytest.raises(sw.SourceError, match="is an Iceberg table"):
            sw.plan(source)


def test_of_a_delta_table_only_named_files_that_are_current_are_read(tmp_path):
    from deltalake import DeltaTable, write_deltalake

    write_deltalake(tmp_path, pa.table({"id": [1, 2, 3], "day": [1, 1, 2]}), partition_by=["day"])
    DeltaTable(tmp_path).delete("id = 2")

    every = sorted(tmp_path.glob("*/*.parquet"))
    for source in [tmp_path / "day=1", tmp_path / "day=*/*.parquet", every]:
        with pytest.raises(sw.SourceError, match="is a Delta table"):
            sw.plan(source)
    assert rows(DeltaTable(tmp_path).file_uris()) == 2


def test_a_partition_of_a_hudi_table_is_refused(tmp_path):
    write(tmp_path / ".hoodie/hoodie.properties")
    ids(tmp_path / "2024/01/a.parquet", 1)

    with pytest.raises(sw.SourceError, match="is a Hudi table"):
        sw.plan(tmp_path / "2024/01")


def test_of_a_saved_hugging_face_data_set_only_the_saved_rows_are_read(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    from datasets import Dataset, DatasetDict, load_from_disk

    saved, three = tmp_path / "saved", Dataset.from_dict({"id": [1, 2, 3]})
    DatasetDict(train=three, test=three, validation=three).save_to_disk(saved)
    DatasetDict(train=three, test=three).save_to_disk(saved)
    load_from_disk(saved)["train"].map(lambda row: {"id": row["id"] + 1})
    (cache,) = saved.glob("train/cache-*.arrow")

    assert rows(saved) == 6
    assert cache.name in " ".join(sw.plan(saved).notes)
    for source in [saved / "train", saved / "train/*.arrow", sorted(saved.glob("train/*.arrow"))]:
        assert rows(source) == 3
    next(saved.glob("test/data-*.arrow")).unlink()
    with pytest.raises(sw.SourceError, match=r"missing, though state\.json names it"):
        sw.plan(saved)


def test_only_what_spark_committed_is_read(tmp_path):
    for name in ("part-0-kept", "part-0-orphan"):
        ids(tmp_path / f"stream/day=1/{name}.parquet", 1)
    entry = json.dumps({"path": "file:///old/day=1/part-0-kept.parquet", "action": "add"})
    write(tmp_path / "stream/_spark_metadata/0", f"v1\n{entry}\n")
    for number in (1, 2, 3):
        ids(tmp_path / f"dbio/part-0-tid-{number}-a.parquet", 1)
        write(tmp_path / f"dbio/_started_{number}", "")
    write(tmp_path / "dbio/_committed_1", '{"added": [], "removed": []}')
    write(tmp_path / "dbio/_committed_2", '{"removed": ["part-0-tid-1-a.parquet"]}')

    assert [rows(tmp_path / name) for name in ("stream", "stream/day=1", "dbio")] == [1, 1, 1]


@pytest.mark.parametrize(
    "stale", ["beam-temp-a-1f/a", "_temporary/0/a", "_tmp.000/a", "incomplete.X_1.0/a", "a.tmp/a"]
)
def test_unfinished_writes_are_named_and_never_read(tmp_path, shard, stale):
    for name in ("done/a", stale):
        ids(tmp_path / f"tables/{name}.parquet", 1, 2)
        copy(shard, tmp_path / f"records/{name}.tfrecord")
    tables, note = tmp_path / "tables", f"Skipped as unfinished: {stale.split('/')[0]}/."

    assert note in sw.plan(tables).notes
    for source in [tables, tables / "**/*.parquet", sorted(tables.rglob("*.parquet"))]:
        assert rows(source) == 2
    assert sw.files(tmp_path / "records") == [str(tmp_path / "records/done/a.tfrecord")]
    assert sw.inspect(tmp_path / "records").left_out == [note]


def test_a_file_with_several_names_is_read_once_under_its_own(tmp_path, shard):
    target = copy(shard, tmp_path / "v2/a.tfrecord")
    (tmp_path / "latest").symlink_to("v2")
    (tmp_path / "current.tfrecord").symlink_to(target)
    os.link(target, tmp_path / "v2/b.tfrecord")

    for source in [tmp_path, tmp_path / "*", sorted(tmp_path.iterdir())]:
        assert sw.files(source) == [str(target)]
        assert rows(source) == 3
    assert sw.files(tmp_path / "latest") == [str(tmp_path / "latest/a.tfrecord")]
    assert "latest/a.tfrecord" in " ".join(sw.plan(tmp_path).notes)


def test_a_compressed_copy_is_read_only_without_its_original(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(
        gzip.compress(write(tmp_path / "a.csv", "a\n1\n").read_bytes())
    )

    for source in [tmp_path, tmp_path / "*.gz", sorted(tmp_path.iterdir())]:
        assert rows(source) == 1


def test_a_partition_of_a_table_in_a_store_is_refused(tmp_path, store):
    table = ids(tmp_path / "a.parquet", 1).read_bytes()
    for name in ("t/day=1/a.parquet", "t/day=1/beam-temp-1/a.parquet"):
        storage.write_bytes(f"{store}/{name}", table)
    assert rows(f"{store}/t/day=*") == 1
    storage.write_bytes(f"{store}/t/_delta_log/0.json", b"{}")

    with pytest.raises(sw.SourceError, match="is a Delta table"):
        sw.plan(f"{store}/t/day=1")


def test_a_link_that_gives_other_records_is_kept(tmp_path):
    cat = write_image(tmp_path / "images/cat/a.png")
    (tmp_path / "images/pet").mkdir()
    (tmp_path / "images/pet/a.png").symlink_to(cat)
    (tmp_path / "images/cat/latest.png").symlink_to(cat)
    (tmp_path / "tables/day=2").mkdir(parents=True)
    os.link(ids(tmp_path / "tables/day=1/a.parquet", 1), tmp_path / "tables/day=2/a.parquet")

    assert (rows(tmp_path / "images"), rows(tmp_path / "tables")) == (2, 2)


def test_a_pattern_does_not_read_the_output(tmp_path, shard):
    copy(shard, tmp_path / "raw/a.tfrecord")
    pattern = tmp_path / "**/*.tfrecord"

    for _ in range(2):
        assert sw.convert(pattern, tmp_path / "out", overwrite=True, verify=False).records == 3
    for read in (sw.plan, sw.files):
        with pytest.raises(sw.SourceError, match="may hold the same records"):
            read(pattern)
    assert rows([tmp_path / "raw", tmp_path / "out"]) == 6


def test_a_pattern_reads_only_the_published_spans_of_a_data_set(tmp_path, shard):
    out = shutil.copytree(shard.parent.parent, tmp_path / "out")
    shutil.copytree(shard.parent, out / "span-00007-0123456789ab")
    copy(shard, out / "_staging/0123456789ab/parts/a.tfrecord")

    for source in [out / "**/*.tfrecord", sorted(out.glob("span-*/*.tfrecord"))]:
        assert sw.files(source) == [str(out / shard.parent.name / shard.name)]


def test_two_kinds_of_data_stop_the_run_and_each_format_named_works(tmp_path, shard):
    copy(shard, tmp_path / "00000.tfrecord")
    ids(tmp_path / "00000.parquet", 1, 2)
    write(tmp_path / "00000_stats.json", "{}")

    with pytest.raises(sw.SourceError, match="--format parquet or --format tfrecord") as error:
        sw.plan(tmp_path)
    assert "00000.tfrecord" in str(error.value)
    assert [rows(tmp_path, format=name) for name in ("parquet", "tfrecord")] == [2, 3]
    with pytest.raises(sw.SourceError, match="Name files of one kind only"):
        sw.plan(sorted(tmp_path.glob("00000.*")))


def test_a_table_behind_thousands_of_images_is_noticed(tmp_path):
    image = write_image(tmp_path / "a/0.png").read_bytes()
    for number in range(1, 2100):
        (tmp_path / f"a/{number}.png").write_bytes(image)
    write(tmp_path / "z/labels.csv", "id,label\n0,cat\n")

    with pytest.raises(sw.SourceError, match=r"images: 2,100 files.*\n  csv: 1 file"):
        sw.plan(tmp_path)


def test_annotations_behind_many_other_json_files_are_noticed(tmp_path):
    write_image(tmp_path / "0.png")
    for number in range(300):
        write(tmp_path / f"{number}.json", "{}")
    coco = {
        "images": [{"id": 1, "file_name": "0.png", "width": 4, "height": 4}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 2, 2]}],
        "categories": [{"id": 1, "name": "cat"}],
    }
    write(tmp_path / "z.json", json.dumps(coco))

    assert sw.plan(tmp_path).format == "coco"


def test_parquet_that_is_named_for_its_codec_is_parquet(tmp_path):
    write_parquet(tmp_path / "df.parquet.gzip", {"id": [1]}, compression="gzip")
    ids(tmp_path / "more.parquet", 2)

    assert rows(tmp_path) == 2


def test_documents_and_an_unpacked_archive_are_counted_but_are_no_data(tmp_path):
    ids(tmp_path / "data/a.parquet", 1)
    for name in ("README.md", "LICENSE", "info.json", "notes.txt"):
        write(tmp_path / name)
    shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data")

    notes = " ".join(sw.plan(tmp_path).notes)
    assert "Left out 5 files of other kinds" in notes
    assert all(name in notes for name in ("README.md", "LICENSE", "info.json", "data.zip"))
    write(tmp_path / "more.lance", "x")
    with pytest.raises(sw.SourceError, match=r"Lance \(not supported\): 1 file"):
        sw.plan(tmp_path)


@pytest.mark.parametrize("name", ["a.xlsx", "a.rar", "a.pkl", "a.pkl.gz", "a.lance"])
def test_a_format_that_is_not_supported_is_called_so(tmp_path, name):
    path = write(tmp_path / name, '{"id": 1}\n')

    for source in (path, tmp_path):
        with pytest.raises(sw.SourceError, match="supported") as error:
            sw.plan(source)
        # `files` takes any file, for the user's own function to read.
        assert "--format" not in str(error.value).replace("--format files --map", "")


def test_a_pandas_store_is_not_read_as_its_inner_blocks(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["df/block0_values"] = np.zeros((3, 2))
        file["df"].attrs["pandas_type"] = "frame"

    with pytest.raises(sw.SourceError, match="is a pandas HDF5 store, which is not supported"):
        sw.plan(tmp_path)


def test_the_format_that_is_suggested_for_text_works(tmp_path):
    path = write(tmp_path / "iris.data", "a,b\n1,2\n")

    with pytest.raises(sw.SourceError, match="name them, and add --format csv"):
        sw.plan(tmp_path)
    assert rows(path, format="csv") == 1


@pytest.mark.parametrize(("source", "output"), [("a.parquet", ""), ("", "out"), ([""], "out")])
def test_an_empty_path_is_not_the_working_folder(tmp_path, monkeypatch, source, output):
    monkeypatch.chdir(ids(tmp_path / "a.parquet", 1).parent)

    with pytest.raises(sw.UsageError, match="is empty text"):
        sw.convert(source, output)
    assert os.listdir() == ["a.parquet"]


def test_a_name_that_is_not_utf8_is_read_or_else_refused_for_that(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    table = write(tmp_path / name / f"{name}.csv", "a,b\n1,2\n")
    write(tmp_path / f"parts/city={name}/a.csv", "a,b\n1,2\n")
    np.save(tmp_path / f"{name}.npy", np.zeros(3))

    assert sw.convert(table.parent, tmp_path / "out", verify=False).records == 1
    with pytest.raises(sw.UsageError, match=r"caf\\xe9/out' is not valid UTF-8"):
        sw.convert(table, table.parent / "out")
    for source in ("parts", f"{name}.npy"):
        with pytest.raises(sw.SourceError, match="is not valid UTF-8"):
            sw.plan(tmp_path / source)


def test_a_mapping_names_the_splits(tmp_path):
    ids(tmp_path / "a.parquet", 1, 2)
    ids(tmp_path / "b.parquet", 3)
    job = write(tmp_path / "job.yaml", "source: {train: a.parquet, test: b.parquet}\noutput: out")

    splits = sw.convert(job=job, verify=False).splits
    assert {name: split.records for name, split in splits.items()} == {"train": 2, "test": 1}
