"""Tables that name files: by a `path` template, by their ids, or as Hugging Face's metadata."""

import pyarrow as pa
import pytest

import shardwright as sw
from tests.pictures import write_files
from tests.shades import convert, pairs, shade, stored
from tests.support import rejections, write_parquet


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


CONTEST = {
    "train.csv": "id,label\n007,1\n1,0\n2,1\n",
    "test.csv": "id\n1\n2\n",
    "sample_submission.csv": "id,label\n1,0\n2,0\n",
    **{f"train_images/{n}.png": shade(int(n)) for n in ("007", "1", "2", "9")},
    **{f"test_images/{n}.png": shade(100 + n) for n in (1, 2)},
}


def test_a_contest_is_joined_split_by_split_with_no_option(source, out):
    result = convert(source, out, CONTEST, verify=True)
    assert pairs(out) == [("007", 7), ("1", 1), ("2", 2)]
    assert pairs(out, split="test") == [("1", 101), ("2", 102)]
    notes = " ".join(result.notes)
    assert "1 file that no row names: 1 in train_images/, such as train_images/9.png" in notes
    assert "sample_submission.csv" in notes


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        pytest.param(
            {
                "labels.csv": "id,breed\na,x\nb,y\n",
                "sample_submission.csv": "id,x,y\nc,0.5,0.5\n",
                "breeds.csv": "breed,size\nx,1\n",
                "train/a.png": shade(1),
                "train/b.png": shade(2),
                "test/c.png": shade(3),
            },
            [("a", 1), ("b", 2)],
            id="labels beside other tables",
        ),
        pytest.param(
            {"train.csv": "id\na.png\nb.png\n", "x/a.png": shade(1), "x/b.png": shade(2)},
            [("a.png", 1), ("b.png", 2)],
            id="ids with a suffix",
        ),
        pytest.param(
            {"meta/all.csv": "id\na\nb\na\n", "p1/a.png": shade(1), "p{2}/b.JPG": shade(2, "JPEG")},
            [("a", 1), ("b", 2), ("a", 1)],
            id="several folders and suffixes",
        ),
        pytest.param(
            {"t.csv": "id,y\n0,1\n1,0\n2,0\n3,1\n", **{f"i/{n}.png": shade(n) for n in range(4)}},
            [(n, n) for n in range(4)],
            id="classes that count as the files do",
        ),
    ],
)
def test_ids_find_their_files(source, out, files, expected):
    convert(source, out, files)
    assert pairs(out) == expected


def test_masks_join_too_and_ids_called_image_stay(source, out):
    files = {"train.csv": "image\na\n", "images/a.png": shade(9), "masks/a_mask.png": shade(1)}
    convert(source, out, files)
    assert stored(out) == [{"image_id": "a", "image": 9, "mask": 1}]
    assert sw.schema(out).features["mask"].type == "mask"


def test_one_table_takes_its_splits_from_the_folders_of_its_files(source, out):
    files = {"labels.csv": "id\na\nb\n", "test/a.png": shade(1), "train/b.png": shade(2)}
    convert(source, out, files, incremental=True)
    more = {"labels.csv": "id\na\nb\nc\n", "test/c.png": shade(3)}
    convert(source, out, more, incremental=True)
    assert (pairs(out), pairs(out, split="test")) == ([("b", 2)], [("a", 1), ("c", 3)])


@pytest.mark.parametrize(
    ("table", "names", "message"),
    [
        (
            "t.csv:left,right,y\na,b,1\nb,a,0",
            "i/a i/b",
            r"(?s)several columns.*i/\{left\}.*i/\{right\}",
        ),
        ("t.csv:id,style\na,s\nb,s\nc,s", "i/a i/b i/c j/s", "several columns"),
        ("t.csv:id\na\nb", "big/a big/b small/a", r"(?s)several files.*big/\{id\}.*small/\{id\}"),
        ("labels.csv:id\n1\n2", "train/1 train/2 test/1 test/2", "several files"),
        ("train.csv:id\n1\n2;test.csv:id\n1", "train/1 train/2", "train.csv names too"),
        ("t.csv:id,y\nx,0\ny,1\nz,1", "i/0 i/1 i/2 i/3 i/4", "2 kinds of data"),
    ],
)
def test_doubt_stops_the_run(source, table, names, message):
    tables = {name: text.encode() for name, text in (one.split(":") for one in table.split(";"))}
    write_files(source, tables | {f"{name}.png": shade(1) for name in names.split()})
    with pytest.raises(sw.SourceError, match=message):
        sw.plan(source)


def test_a_template_says_it_outright_and_no_value_leaves_its_folder(source, out):
    ids = ["007", "../secret", "..\\secret", "gone", "{x}"]
    files = {f"pictures/{name}.png": shade(n) for n, name in enumerate(["007", "{x}", "spare"])}
    files |= {"t.csv": "\n".join(["id", *ids]), "secret.png": shade(9)}
    schema = {"features": {"photo": {"path": "pictures/{id}.png"}}}
    result = convert(source, out, files, schema=schema, max_errors=3)
    assert pairs(out, second="photo") == [("007", 0), ("{x}", 1)]
    reasons = [one["reason"] for one in rejections(out)]
    assert ["leads out of" in one for one in reasons] == [True, True, False]
    assert "'pictures/gone.png' is not there" in reasons[2]
    assert any("pictures/spare.png" in note for note in result.notes)


@pytest.mark.parametrize("value", ["/etc/a", " ../a", "s3://bucket/a", "a/../../b", "..", "x/.."])
def test_what_climbs(value):
    from shardwright.schemas.path_templates import climbing, filled

    template, values = "{id}/../x.png", pa.array([value, "a..", "a/b", None], pa.large_string())
    assert climbing(template, filled(template, {"id": values})).tolist() == [1, 0, 0, 0]


def test_a_template_takes_several_columns_the_split_and_zeros(source, out, monkeypatch):
    write_files(source, {"train/a/007.png": shade(1), "test/a/007.png": shade(2)})
    for split in ("train", "test"):
        write_parquet(source / f"{split}.parquet", {"study": ["a"], "id": [7], "y": [1]})
    schema = {"features": {"image": {"type": "image", "path": "{split}/{study}/{id:03}.png"}}}
    sw.convert(source / "*.parquet", out, schema=schema, columns=["image", "y"], verify=False)
    assert stored(out) + stored(out, "test") == [{"image": 1, "y": 1}, {"image": 2, "y": 1}]
    monkeypatch.chdir(source)
    table = pa.table({"study": ["a"], "id": [7], "y": [0]})
    sw.convert(table, out, schema=schema, columns=["image"], overwrite=True, verify=False)
    assert stored(out) == [{"image": 1}]


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"image": {"path": "a.png"}}, "names no column"),
        ({"image": {"path": {"id": None}}}, "text in quotes"),
        ({"image": {"path": "{id!r}.png"}}, "write a column as"),
        ({"image": {"path": "{id.__class__}.png"}}, "'id.__class__', which t.csv lacks"),
        ({"y": {"path": "{id}.png"}}, "take the place of the column"),
        ({"id": {"path": "{id}.png"}, "name": {"from": "id"}}, "takes that column's place"),
        ({"image": {"type": "label", "path": "{id}.png"}}, "no key 'path'"),
    ],
)
def test_a_wrong_template_is_refused(source, features, message):
    write_files(source, {"t.csv": b"id,y\na,1\n"})
    with pytest.raises(sw.UsageError, match=message):
        sw.plan(source / "t.csv", schema={"features": features})


def test_metadata_names_the_files_of_each_split_folder(source, out):
    files = {
        "train/metadata.csv": "file_name,depth_file_name,text\ncat/1.png,d/1.png,a cat\n",
        "test/metadata.csv": "file_name,depth_file_name,text\n1.png,2.png,a dog\n",
        "train/cat/1.png": shade(1),
        "train/d/1.png": shade(2),
        "train/x.png": shade(0),
        "test/1.png": shade(3),
        "test/2.png": shade(4),
    }
    result = convert(source, out, files)
    assert pairs(out, "image", "depth") + pairs(out, "image", "depth", "test") == [(1, 2), (3, 4)]
    assert pairs(out, "file_name", "text") == [("cat/1.png", "a cat")]
    assert any("no row names" in note and "train/x.png" in note for note in result.notes)


def test_a_named_split_has_its_own_files(source, out):
    write_files(source, {"a.csv": b"id\nx\n", "b.csv": b"id\nx\n"})
    write_files(source, {"a/x.png": shade(1), "b/x.png": shade(2)})
    named = {"train": "a", "val": "b"}
    sources = [f"{split}={source / n}{end}" for split, n in named.items() for end in ("", ".csv")]
    sw.convert(sources, out, header="first-row", verify=False)
    assert pairs(out) + pairs(out, split="val") == [("x", 1), ("x", 2)]


def test_ids_may_start_with_folders(source, out):
    files = {f"frames/{name}.png": shade(n) for n, name in enumerate(["v1/1", "v2/1", "xv2/1"])}
    convert(source, out, files | {"t.csv": "id\nv2/1\nv1/1\n"})
    assert pairs(out) == [("v2/1", 1), ("v1/1", 0)]


def test_a_template_accounts_for_files_of_any_suffix(source, out):
    files = {"t.csv": "id,y\na,1\n", "essays/a.txt": "one", "essays/b.txt": "two"}
    result = convert(
        source, out, files, schema={"features": {"essay": {"path": "essays/{id}.txt"}}}
    )
    assert pairs(out, second="essay") == [("a", "one")]
    assert [note for note in result.notes if "Left out" in note] == [
        "Left out 1 file that no row names: 1 in essays/, such as essays/b.txt."
    ]
