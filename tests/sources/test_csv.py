import csv
import gzip
import io

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardwright as sw
from shardwright.errors import SchemaError, SourceError
from shardwright.schemas.checks import check
from shardwright.schemas.declared import Declared
from shardwright.sources import csv_rows
from shardwright.sources.base import Piece, Unit
from shardwright.sources.csv import Csv
from shardwright.storage import stat
from tests.pictures import write_files
from tests.support import column, loaded, rejections


@pytest.fixture
def read(tmp_path):
    """A file's columns as Python values."""

    def run(text, name="t.csv", **features):
        source = Csv(Declared(features), scratch=str(tmp_path))
        unit = Unit(name, (stat(str(write_files(tmp_path, {name: text}) / name)),))
        found = source.describe(unit)
        pieces = [Piece(unit._replace(note=found.note), 0, found.rows)]
        (batch,) = source.read(pieces, list(found.features))
        assert not batch.problems
        return check(batch.columns, found.features)[0].to_pydict()

    return run


CLEAN = 'name,count,share\n007,1,0.5\n"a, b",,1.25\nNA,3,2\n'
SAVED = {
    "clean": CLEAN,
    "Excel": "\ufeffname;count;share\r\n007;1;0,5\r\na, b;;1,25\r\nNA;3;2\r\n",
    "tabs": "name\tcount\tshare\n007\t1\t0.5\na, b\t\t1.25\nNA\t3\t2",
    "old Mac": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "title": "Results by name\n\n" + CLEAN,
    "comment": "# Exported today\n" + CLEAN,
    "title in cells": "Results,,\n,,\n" + CLEAN,
    "padded": 'name , count, share\n007 , 1, 0.5\n"a, b",  , 1.25\nNA , 3, 2\n',
    "cased": CLEAN.replace("count", "COUNT"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "all quoted": '"name","count","share"\n"007","1","0.5"\n"a, b","","1.25"\n"NA","3","2"\n',
}
VALUES = {"name": ["007", "a, b", "NA"], "count": [1, None, 3], "share": [0.5, 1.25, 2.0]}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_reads_as_a_clean_one(read, text):
    assert read(text, count={}) == VALUES


def test_one_column_of_prose_is_not_divided(read):
    lines = ["one; two", "three", "four; five", "six", "seven"]
    assert read("\n".join(["text", *lines])) == {"text": lines}


def test_gzip(read):
    assert read(gzip.compress(CLEAN.encode()), "t.csv.gz") == VALUES


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("-5 9223372036854775807", [-5, 2**63 - 1]),
        ("1 1e-3 -inf", [1.0, 0.001, float("-inf")]),
        ("True FALSE", [True, False]),
        *(
            (cells, cells.split())
            for cells in (
                "1 007",
                "1 none",
                "1 +49",
                "1 9223372036854775808",
                "0.5 9007199254740993",
                "1 1e999",
                "1,234 5",
                "1.234 5",
                "Nan Inf",
            )
        ),
    ],
)
def test_a_column_holds_numbers_only_where_nothing_is_lost(read, cells, expected):
    found = read("x;y\n" + "".join(f"{cell};a\n" for cell in cells.split()))["x"]
    assert (found, type(found[0])) == (expected, type(expected[0]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,n\nJos\xe9,1\n".encode("latin-1"), "save it as CSV UTF-8"),
        (CLEAN.encode("utf-16"), "save it as CSV UTF-8"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "add a header"),
        ("cat/1.jpg,cat\ncat/2.jpg,cat\n", "add a header"),
        ('a,b\n1,"x\n2,y\n', "quote is never closed"),
        pytest.param('"a,b\n' + "1,2\n" * 50_000, "quote is never closed", id="open header"),
        ("a,,c\n1,2,3\n", "column 2 holds values but has no name"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(read, text, cause):
    with pytest.raises(SourceError, match=f"(?s)t.csv.*{cause}"):
        read(text)


@given(st.lists(st.lists(st.text('a,"\n', min_size=1), min_size=2, max_size=2)), st.integers(1, 40))
def test_blocks_end_between_rows(rows, size):
    file = io.StringIO(newline="")
    csv.writer(file, lineterminator="\n").writerows(rows)
    data = ('5" disk,x\n' + file.getvalue()).encode()
    blocks = csv_rows.blocks(
        pa.BufferReader(data), csv_rows.Dialect(",", "double", []), 0, len(data), size
    )
    found = [row for _, block in blocks for row in csv.reader(io.StringIO(block.decode()))]
    assert found == [['5" disk', "x"], *rows]


def test_a_large_file_is_divided_and_its_bad_rows_are_named(tmp_path, out):
    lines = [f'{row},"line\nbreak {row:>60}",{row}\n' for row in range(120_000)]
    lines[70_000], lines[-1] = "\n\n70000,too few\n", "119999,last,0.5\n"
    source = write_files(tmp_path / "in", {"t.csv": "id,text,late\n" + "".join(lines)})
    result = sw.convert(source, out, max_errors=1, shard_size="4MB")
    assert result.shards > 1
    assert column(out, "id") == [row for row in range(120_000) if row != 70_000]
    assert column(out, "late")[-2:] == [119_998.0, 0.5]
    (line,) = rejections(out)
    assert line["row"] == 70_000
    assert line["reason"].startswith("has 2 cells where the header has 3")


def test_one_file_overturns_the_guess_of_another(tmp_path, out):
    files = {"a.csv": "code,size\n1.50,1\n", "b.csv": "size,code\n2.5,x\n"}
    source = write_files(tmp_path / "in", files)
    sw.convert(source, out)
    assert loaded(out) == [{"code": b"1.50", "size": 1.0}, {"code": b"x", "size": 2.5}]
    write_files(source, {"c.csv": "Size,code\n1,y\n"})
    with pytest.raises(SchemaError, match=r"'size', which c.csv spells 'Size'"):
        sw.plan(source)


def test_a_column_that_one_cell_keeps_from_being_numbers_is_mentioned(tmp_path):
    (note,) = sw.plan(write_files(tmp_path, {"t.csv": "age\n31\n47\nold\n"})).notes
    assert note.startswith("age was kept as text, since 'old' in t.csv")
