"""CSV files of other shapes than a header above commas are read rightly, or refused."""

import pytest

import shardwright as sw
from shardwright.errors import SourceError
from tests.sources.test_csv_exactness import BadRecordsError, read  # noqa: F401

# ruff: noqa: F811


@pytest.mark.parametrize("cell", ["1,200", "1.200"])
def test_what_may_be_thousands_is_text_with_a_note(tmp_path, cell):
    (path := tmp_path / "t.csv").write_text(f"a;b\n{cell};x\n950;y\n")
    plan = sw.plan(path)
    assert plan.schema.features["a"].dtype == "string"
    assert plan.notes[0].startswith(f"a was kept as text, since '{cell}'")


@pytest.mark.parametrize(
    ("text", "first", "options"),
    [
        ("63,?,2.3\n67,3,1.5\n", [63, None, 2.3], {"null": ("?",)}),
        ("63,gone,2.3\n67,3,1.5\n", [63, None, 2.3], {"null": ("gone",)}),
        (" 0.06  18.00   0\n 0.02   0.00   1\n", [0.06, 18.0, 0], {}),
        ("1 -0.5 7  \n2 0.25 8  \n", [1, -0.5, 7], {}),
        ("A11 6 A34\nA12 48 A32\n", ["A11", 6, "A34"], {}),
        ("ADT1_YEAST  0.58  MIT\nAAR2_YEAST  0.5   NUC\n", ["ADT1_YEAST", 0.58, "MIT"], {}),
        ('18.0   8\t"ford  pinto"\n15.0   8\t"amc"\n', [18.0, 8, "ford  pinto"], {}),
        ("+1 1:0.7 2:1\n-1 1:0.5 3:1\n", ["+1", "1:0.7", "2:1"], {}),
        ("1::1193::5\n1::661::3\n", [1, 1193, 5], {"delimiter": "::"}),
        ("25, ?, x\n38, 3, y\n", [25, None, "x"], {"null": ("?",)}),
        ("bo,Oslo\ncy,Bern\n", ["bo", "Oslo"], {}),
        ("What a fine film!,pos\nDull and long,neg\n", ["What a fine film!", "pos"], {}),
        ("user_1,$5\nuser_2,$7\n", ["user_1", "$5"], {}),
    ],
)
def test_a_file_without_a_header_keeps_its_first_row(read, text, first, options):
    with pytest.raises(SourceError, match="--header A,B"):
        read(text)
    found = read(text, header=tuple("abc"[: len(first)]), **options)
    assert [cells[0] for cells in found.values()] == first
    assert len(found["a"]) == 2


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("land,town\nChad,Mao\n", {}, {"land": ["Chad"], "town": ["Mao"]}),
        ("Name,Town\nAl,Rome\n", {}, {"Name": ["Al"], "Town": ["Rome"]}),
        ("Item weight\n1.5 kg\n", {}, {"Item weight": ["1.5 kg"]}),
        ("# by foo, v2\nday,mm\nx,1.5\n", {}, {"day": ["x"], "mm": [1.5]}),
        ("# by foo, v2\na,b\nx,y\n", {"header": ("a", "b")}, {"a": ["x"], "b": ["y"]}),
        ("#,who\n1,al\n", {}, {"#": [1], "who": ["al"]}),
        ("price\n1,5\n2,25\n", {"header": ("first-row",)}, {"price": [1.5, 2.25]}),
        ("a,a\n1,2\n", {"header": ("first-row", "x", "y")}, {"x": [1], "y": [2]}),
        ("a\tb\nr\t1\t2\n", {"header": ("first-row", *"iab")}, {"i": ["r"], "a": [1], "b": [2]}),
        ('"a"\t"b"\n"r"\t1.5\t"x"\n', {}, {"index": ["r"], "a": [1.5], "b": ["x"]}),
        ('"a" "b"\n1.5 "x y"\nNA "y"\n', {}, {"a": [1.5, None], "b": ["x y", "y"]}),
        ('"a" "b"\n"r" 1 "x \\"y\\""\n', {}, {"index": ["r"], "a": [1], "b": ['x "y"']}),
        ("a,b\n1,2,\n4,5,\n", {}, {"a": [1, 4], "b": [2, 5]}),
        (",index,v\n0,5,1\n", {}, {"level_0": [0], "index": [5], "v": [1]}),
        ("a b c\n1  3\n4 5 6\n", {"delimiter": " "}, {"a": [1, 4], "b": [None, 5], "c": [3, 6]}),
        ("a   b\n1   x\n22  y", {"delimiter": " "}, {"a": [1, 22], "b": ["x", "y"]}),
        ('a::b\n1::"x::y"\n2::p: q\n', {"delimiter": "::"}, {"a": [1, 2], "b": ["x::y", "p: q"]}),
        ('id,t \n1,"  x "\n2, y\n', {}, {"id": [1, 2], "t": ["  x ", " y"]}),
        ('id, t\n1,"  x "\n2,  y \n', {}, {"id": [1, 2], "t": ["  x ", "y"]}),
        ('id, t\n1, "a, b"\n2, 5" x\n', {}, {"id": [1, 2], "t": ["a, b", '5" x']}),
        ('t,n\n"a \\"q\\"",\\N\n"x\\\ny",3\n', {}, {"t": ['a "q"', "x\ny"], "n": [None, 3]}),
        ("a,b\n\n,\n\n1,2\n,\n", {}, {"a": [None, 1, None], "b": [None, 2, None]}),
        (
            "a\n-999.00\n-9.990e+02\n-999\n-9990\n-999.5\n",
            {"null": ("-999",)},
            {"a": [None, None, None, -9990.0, -999.5]},
        ),
    ],
)
def test_the_table_that_was_meant(read, text, options, expected):
    assert read(text, **options) == expected


@pytest.mark.parametrize(
    ("text", "options", "remedy"),
    [
        ("price\n1,5\n2,25\n", {}, "single column, add --header first-row"),
        ("a,a\n1,2\n", {"header": ("x", "y")}, "--header first-row,A,B"),
        ("# by foo, v2\nwho,town\nal,Rome\n", {}, "may be a comment"),
    ],
)
def test_a_doubtful_top_names_its_remedy(read, text, options, remedy):
    with pytest.raises(SourceError, match=remedy):
        read(text, **options)


def test_a_bad_row_keeps_its_number_among_blank_lines_and_rows_of_nulls(read):
    with pytest.raises(BadRecordsError, match="row=2"):
        read("a,b\n\n,\n\n1,2\n\n3\n4,5\n")


def test_the_escapes_of_postgres(read):
    text = 'n\tt\n1\tl1\\nl2\\t.\n\\N\t5" a\\\\n\n'
    with pytest.raises(SourceError, match="--quoting backslash gives"):
        read(text)
    assert read(text, quoting="backslash") == {"n": [1, None], "t": ["l1\nl2\t.", '5" a\\n']}
    assert read(text, quoting="double")["t"] == ["l1\\nl2\\t.", '5" a\\\\n']


@pytest.mark.parametrize(
    ("text", "spec", "expected"),
    [
        ("a;b\n1,200;x\n950;y\n", {"dtype": "float64"}, ["1.2", "950.0"]),
        ("a;b\n1,200;x\n", {"dtype": "decimal(9, 3)"}, ["1.200"]),
        ("a\tb\n1,5\tx\nNA\ty\n", {"dtype": "float32"}, ["1.5", "None"]),
        ("a\tb\n1,5\tx\n", {}, ["1,5"]),
        ("a,b\nt,1\nf,2\n", {"dtype": "bool"}, ["True", "False"]),
        ("a,b\n1/2/2024,1\nNA,2\n", {"parse": "%d/%m/%Y"}, ["2024-02-01", "None"]),
    ],
)
def test_a_declared_type_settles_the_spelling(read, text, spec, expected):
    assert list(map(str, read(text, features={"a": spec})["a"])) == expected


@pytest.mark.parametrize(
    ("text", "dtype"), [("a;b\n1.200;x\n", "int64"), ("a\tb\n1,200\tx\n", "float64")]
)
def test_a_sign_for_thousands_is_named(read, text, dtype):
    with pytest.raises(BadRecordsError, match="sign for thousands"):
        read(text, features={"a": {"dtype": dtype}})


def test_a_folder_of_other_suffixes_says_to_name_the_files(tmp_path):
    (path := tmp_path / "u.data").write_text("1::2\n")
    with pytest.raises(SourceError, match="Name each file"):
        sw.plan(tmp_path, format="csv")
    plan = sw.plan(path, format="csv", delimiter="::", header="a,b")
    assert list(plan.schema.features) == ["a", "b"]
