"""Rows are known again in a file of another name, folder or format, and only then replaced."""

import gzip
import json
import os

import pytest

import shardwright as sw
from tests.pipelines.stored import stored
from tests.support import manifest_of

SPLIT = {"split": "train=.5,test=.5"}


@pytest.fixture
def night(tmp_path, out):
    def run(files=(), gone="", **options):
        for name in gone.split():
            (tmp_path / "in" / name).unlink()
        for name, rows in dict(files).items():
            path = tmp_path / "in" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            text = rows if isinstance(rows, str) else "x\n" + "".join(f"{x}\n" for x in rows)
            path.write_bytes((gzip.compress if name.endswith("gz") else bytes)(text.encode()))
        options = {"incremental": "overwrite" not in options, "verify": False} | options
        return sw.convert(tmp_path / "in", out, **options)

    return run


@pytest.mark.parametrize(
    "new",
    [
        {"old/b.csv.gz": range(100)},
        {"done/b.csv": range(101)},
        {"other.csv": range(99, -1, -1)},
        {"other.csv": [-5, *range(1, 100)]},
        {"x/1.csv": range(50), "x/2.csv": range(50, 100)},
    ],
)
def test_rows_that_come_back_replace_their_file_and_no_other(night, out, new):
    night({"a.csv": [1000], "b.csv": range(100)}, incremental=False)

    with pytest.raises(sw.SchemaError, match="replace, which deletes 100 records of 1 deleted"):
        night(new, gone="a.csv b.csv")
    result = night(on_missing="replace")

    assert sorted(stored(out, "x")) == sorted([1000, *(x for rows in new.values() for x in rows)])
    assert f"{next(iter(new))} holds" in " ".join(result.notes)


def test_compacted_files_are_all_replaced(night, out):
    night({"expired.csv": [1000], "p0.csv": range(10)})
    night({"p1.csv": range(10, 20)})

    night({"merged.csv": range(20)}, gone="expired.csv p0.csv p1.csv", on_missing="replace")

    assert stored(out, "x") == [1000, *range(20)]


@pytest.mark.parametrize("rows", [range(5, 15), range(8)])
def test_a_file_with_only_some_of_the_rows_replaces_nothing(night, rows):
    night({"1/a.csv": range(10)})

    with pytest.raises(sw.SchemaError, match="holds some rows of"):
        night({"2/b.csv": rows}, gone="1/a.csv", on_missing="replace")
    assert "may have stored rows twice" in " ".join(night(on_missing="keep").notes)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"day=1/a.csv": range(10)}, {"day=2/a.csv": range(10)}),
        ({"1/a.csv": [0, 1] * 5}, {"2/a.csv": [0, 1, 1] * 5}),
    ],
)
def test_rows_that_are_only_alike_are_kept(night, out, old, new):
    night(old)

    night(new, gone=" ".join(old), on_missing="replace")

    assert stored(out, "x") == [x for rows in (old | new).values() for x in rows]


def test_a_second_name_for_a_published_file_adds_nothing(night, tmp_path, out):
    night({"2024.csv": range(10), "b.csv.gz": range(10, 20)})
    os.link(tmp_path / "in/2024.csv", tmp_path / "in/0latest.csv")

    result = night({"b.csv": range(10, 20)})

    assert (stored(out, "x"), result.missing) == (list(range(20)), [])


def test_overwrite_counts_the_records_that_it_cannot_make_again(night):
    night({"1/a.csv": range(10), "2/a.csv": [20]})

    result = night(gone="1/a.csv", overwrite=True)

    assert "--overwrite removed 10 records of 1 deleted file" in " ".join(result.notes)


def test_records_keep_their_split_when_a_column_is_added_or_computed_anew(night, out):
    def table(header, row, ids=range(60)):
        return {"a.csv": header + "\n" + "".join(row.format(x) + "\n" for x in ids)}

    night(table("x,v", "{},a"), **SPLIT)
    first = stored(out, "x", "test")

    for header, row in [("x,v", "{},b"), ("x,v,w", "{},b,1")]:
        night(table(header, row), **SPLIT)
        assert stored(out, "x", "test") == first
    with pytest.raises(sw.SchemaError, match="would move"):
        night(table("x,v,w", "{},c,1", range(59, -1, -1)), **SPLIT)
    with pytest.raises(sw.SchemaError, match="cannot be recognised"):
        night(table("x,v,w", "{},b,1", range(100, 160)), **SPLIT)


def test_a_rotated_log_keeps_its_splits(night, out):
    night({"log.csv": range(40)}, **SPLIT)
    first = stored(out, "x", "test")

    night({"log-1.csv": range(45), "log.csv": range(45, 80)}, **SPLIT)
    second = stored(out, "x", "test")
    night({"log-2.csv": range(45), "log-1.csv": range(45, 80), "log.csv": range(80, 99)}, **SPLIT)

    assert [x for x in second if x < 40] == first
    assert sorted(x for x in stored(out, "x", "test") if x < 80) == sorted(second)


def test_an_edit_to_what_governs_the_next_run_is_noticed(night, out):
    options = SPLIT | {"split_by": "x"}
    night({"1.csv": range(20)}, **options)
    night({"2.csv": range(20, 40)}, **options)
    sound = manifest_of(out)
    edits = {"options": sound["options"] | {"seed": 5}, "key_types": {"x": "string"}}

    for key, value in (edits | {"spans": sound["spans"][::-1]}).items():
        (out / "manifest.json").write_text(json.dumps(sound | {key: value}))
        for use in (lambda: sw.verify(out), lambda: night(**options)):
            with pytest.raises(sw.VerificationError, match="have been edited"):
                use()


@pytest.mark.parametrize(
    "options",
    [
        {"columns": "x", "split": "train=a..k5,test=k5..k9"},
        {"schema": {"features": {"key": {"drop": True, "dtype": "int64"}}}} | SPLIT,
    ],
)
def test_a_split_key_that_is_left_out_is_not_shown_in_a_rejection(night, out, options):
    start = "k" if "columns" in options else ""
    rows = "".join(f"{x},{start}{x % 9}\n" for x in range(40))

    result = night({"a.csv": f"x,key\n{rows}40,SECRET\n"}, split_by="key", max_errors=1, **options)

    assert result.rejected == 1
    assert not [path for path in out.rglob("*.*") if b"SECRET" in path.read_bytes()]
