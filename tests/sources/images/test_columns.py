import io

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwright as sw
from shardwright.codecs.image.feature import Image
from shardwright.errors import BadRecordsError, UsageError
from shardwright.sources import media_sample
from shardwright.sources.base import BATCH_BYTES, Piece, Unit
from shardwright.sources.csv import Csv
from shardwright.sources.preparing import read_prepared
from shardwright.storage import stat
from tests.pictures import encoded, noise, write_files
from tests.stores import gs_endpoint, s3_endpoint, store, upload  # noqa: F401
from tests.support import loaded, rejections, write_parquet

A, B = noise(6, 8), noise(6, 8, seed=1)
BLACK = np.zeros_like(A).tolist()


def images(**features):
    return {"features": {name: {"type": "image"} | spec for name, spec in features.items()}}


def test_paths_in_a_table_are_recognised_and_other_text_is_not(tmp_path, out):
    mask = PIL.Image.fromarray(A[..., 0] % 3)
    mask.putpalette(noise(3, 1).tobytes())
    table = (
        "photo;mask;url;former;label\r\n"
        "in\\a.png;m.png;https://example.com/a.jpg;gone.jpg;007\r\n"
        ";m.png;https://example.com/b.jpg;gone.jpg;NA\r\n"
        "in/lost.png;m.png;https://example.com/c.jpg;gone.jpg;x\r\n"
    )
    files = {"in/a.png": encoded(A), "m.png": encoded(mask), "t.csv": table}
    sw.convert(write_files(tmp_path / "set", files), out, max_errors=1)
    first, second = loaded(out)
    assert first == {
        "photo": A.tolist(),
        "photo__valid": True,
        "mask": (A[..., :1] % 3).tolist(),
        "url": b"https://example.com/a.jpg",
        "former": b"gone.jpg",
        "label": b"007",
    }
    assert (second["photo"], second["photo__valid"], second["label"]) == (BLACK, False, b"NA")
    (line,) = rejections(out)
    assert (line["file"], line["row"], line["feature"]) == ("t.csv", 2, "photo")
    assert line["reason"].startswith("'in/lost.png' is not there")


def test_a_table_and_its_pictures_in_an_object_store(tmp_path, out, store):  # noqa: F811
    files = {"in/a.png": encoded(A), "lists/t.csv": "photo\n../in/a.png\n..\\in//b.png\n"}
    upload(write_files(tmp_path / "set", files), f"{store}/set")
    sw.convert(f"{store}/set", out, max_errors=1, verify=False)
    assert loaded(out) == [{"photo": A.tolist()}]
    assert "is not there" in rejections(out)[0]["reason"]


def test_a_picture_that_changes_or_appears_is_converted_again(tmp_path, out):
    files = {"in/a.png": encoded(A), "t.csv": "photo\na.png\nb.png\n"}
    source = write_files(tmp_path / "set", files)
    options = {"incremental": True, "max_errors": 1, "image_folder": "in", "verify": False}
    assert sw.convert(source / "t.csv", out, **options).rejected == 1
    write_files(source, {"in/b.png": encoded(B)})
    sw.convert(source / "t.csv", out, **options)
    assert loaded(out) == [{"photo": A.tolist()}, {"photo": B.tolist()}]


def test_pictures_in_lists_and_structs(tmp_path, out):
    a, b = encoded(A), encoded(B)
    write_files(tmp_path, {"b.png": b})
    columns = {
        "frames": [[a, b], [], [None, b]],
        "view": [
            {"eye": {"bytes": a, "path": "x"}},
            None,
            {"eye": {"bytes": None, "path": "b.png"}},
        ],
        "paper": [{"bytes": b"%PDF-1.7", "path": "a.wav"}] * 3,
        "blob": [a] * 3,
    }
    schema = images(frames={}, small={"from": "frames", "resize": 1, "format": "raw"})
    schema["features"]["blob"] = {"dtype": "binary"}
    sw.convert(write_parquet(tmp_path / "t.parquet", columns), out, schema=schema)
    records = loaded(out)
    assert [one["frames"] for one in records] == [[A.tolist(), B.tolist()], [], [BLACK, B.tolist()]]
    assert records[2]["frames__valid_1"] == [False, True]
    assert [one["view"]["eye"] for one in records] == [A.tolist(), BLACK, B.tolist()]
    assert np.allclose(records[0]["small"][1], B.mean(axis=(0, 1)), atol=1)
    assert (records[0]["blob"], records[0]["paper"]["path"]) == (a, b"a.wav")
    assert sw.load(out).element_spec["frames"].shape.as_list() == [None, 6, 8, 3]
    [(batch, *_)] = loaded(out, batch_size=3, structure=("frames", "frames__valid_1"))
    assert batch == [one["frames"] for one in records]


def test_rows_of_frames_are_grouped_into_a_video(tmp_path, out):
    columns = {"clip": [1, 2, 1], "frame": [encoded(A), encoded(A), encoded(B)]}
    source = write_parquet(tmp_path / "t.parquet", columns)
    sw.convert(source, out, group_by="clip", schema=images(frame={}))
    videos = dict(loaded(out, structure=("clip", "frame")))
    assert videos == {1: [A.tolist(), B.tolist()], 2: [A.tolist()]}


def test_an_array_loses_an_axis_of_one_and_any_other_mismatch_names_both_shapes(tmp_path, out):
    arrays = [[A.tolist()], [A.tolist(), B.tolist()], [A[:5].tolist()], [(A / 300).tolist()]]
    source = write_parquet(tmp_path / "t.parquet", {"x": arrays})
    with pytest.raises(BadRecordsError) as error:
        sw.convert(source, out, schema=images(x={"shape": [6, 8, 3], "dtype": "uint8"}))
    reasons = {line["row"]: line["reason"] for line in error.value.details["rejections"]}
    assert list(reasons) == [1, 2, 3]
    assert reasons[1] == "has shape (2, 6, 8, 3), the schema says (6, 8, 3)"
    assert reasons[2].startswith("has shape (5, 8, 3), the schema says (6, 8, 3)")
    assert reasons[3].endswith("does not fit uint8")


def test_rotate_finds_the_arrays_that_are_pictures(tmp_path, out):
    grey = np.random.default_rng(0).random((2, 6, 6), np.float32)
    tensors = {
        "x": grey,
        "mask": (grey * 9).astype(np.int32),
        "boxes": np.ones((2, 6, 4), np.int32),
    }
    columns = {name: pa.FixedShapeTensorArray.from_numpy_ndarray(v) for name, v in tensors.items()}
    source = write_parquet(tmp_path / "t.parquet", columns)
    sw.convert(source, out, rotate=90, schema={"features": {"boxes": {}}})
    (batch,) = sw.load(out, batch_size=2).as_numpy_iterator()
    for name in ("x", "mask"):
        assert np.array_equal(batch[name], np.rot90(tensors[name], axes=(1, 2)))
        assert batch[name].dtype == tensors[name].dtype
    assert np.array_equal(batch["boxes"], tensors["boxes"])
    assert sw.schema(out).features["mask"].type == "mask"
    with pytest.raises(UsageError, match="--resize cannot be used, since no feature is an image"):
        sw.plan(source, columns="boxes", resize=8)


def test_tasks_and_batches_follow_the_weight_of_the_pictures(tmp_path):
    heavy = encoded(noise(600, 600), "BMP")
    source = write_files(tmp_path, {"a.bmp": heavy, "t.csv": "photo\n" + "a.bmp\n" * 20}) / "t.csv"
    plan = sw.plan(source, shard_size="4MB")
    assert plan.estimated_bytes == pytest.approx(20 * len(heavy), rel=0.01)
    unit = Unit("t.csv", (stat(str(source)),))
    pieces = [Piece(unit._replace(note=Csv().describe(unit).note), 0, 20)]
    batches = list(read_prepared(Csv(), pieces, {"photo": Image(channels=3, dtype="uint8")}))
    assert all(batch.columns.nbytes < BATCH_BYTES + len(heavy) + 1000 for batch in batches)
    assert [batch.origins for batch in batches] == [[("t.csv", row, 4)] for row in range(0, 20, 4)]


def test_a_heavy_column_thins_only_its_own_sample_and_every_image_is_still_checked(
    tmp_path, out, monkeypatch
):
    monkeypatch.setattr(media_sample, "_MOST_BYTES", 30_000)
    rng = np.random.default_rng(0)
    PIL.Image.fromarray(rng.integers(0, 256, (64, 64, 3), np.uint8)).save(
        file := io.BytesIO(), "PNG"
    )
    PIL.Image.new("RGB", (4, 4)).save(small := io.BytesIO(), "PNG")
    columns = {
        "heavy": [*[file.getvalue()] * 59, file.getvalue()[:-99]],
        "late": [*[None] * 50, *[small.getvalue()] * 10],
    }
    columns = {
        name: [data and {"bytes": data, "path": "a.png"} for data in files]
        for name, files in columns.items()
    }
    pq.write_table(pa.table(columns), source := tmp_path / "in.parquet", row_group_size=2)

    result = sw.convert(source, out, max_errors=1, verify=False)

    assert [one.type for one in sw.plan(source).schema.features.values()] == ["image", "image"]
    assert (result.written, result.rejected) == (59, 1)
