"""A CSV file comes back as it was written, or is refused with the option that settles it."""

import csv
import gzip
import io
import itertools
import json
import random

import numpy as np
import pytest

import shardwright as sw
from shardwright.errors import ShardwrightError, SourceError
from shardwright.schemas.checks import check
from shardwright.schemas.declared import Declared
from shardwright.sources import csv_rows
from shardwright.sources.base import Piece, Unit
from shardwright.sources.batches import read_batches
from shardwright.sources.csv import Csv
from shardwright.sources.survey import Survey
from shardwright.storage import stat
from tests.support import column, rejections


class BadRecordsError(Exception):
    pass


@pytest.fixture
def read(tmp_path):
    """The columns of one or more files, as Python values."""
    numbers = itertools.count()

    def run(*contents, features=None, columns=None, **settings):
        source, units = Csv(Declared(features or {}), columns, str(tmp_path), settings), []
        for content in contents:
            path = tmp_path / f"{next(numbers)}.csv"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            units.append(Unit(path.name, (stat(str(path)),)))
        found = [(unit, source.describe(unit)) for unit in units]
        survey = Survey.of([(unit.name, one) for unit, one in found], source.declared)
        chosen = {name: survey.feature(name) for name in survey.variants}
        pieces = [Piece(unit._replace(note=one.note), 0, one.rows) for unit, one in found]
        values = {name: [] for name in chosen}
        for batch in read_batches(source, pieces, chosen):
            rows, problems = check(batch.columns, chosen)
            if batch.problems or problems:
                raise BadRecordsError(batch.problems or problems)
            for name, cells in rows.to_pydict().items():
                values[name] += cells
        return values

    return run


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected"),
    [
        ("\t", ['"Heroes" (live)', '12" single'], None),
        ("\t", ['"Heroes"', '12" single'], None),
        ("\t", ['"Come in, she said.', "second", 'Then go."', '"Hi" is short'], None),
        ("\t", ['"never closed', '"quoted"'], None),
        (",", ['"Heroes" (live)', '12" single'], None),
        (",", ['5" disk', "plain"], None),
        (",", ['5" disk', '"a, b"'], ['5" disk', "a, b"]),
        (",", [r"C:\temp", r"\\server\share", "D:\\"], None),
        (",", [r'"C:\a, b\"', r'"\\host\x, y"'], ["C:\\a, b\\", r"\\host\x, y"]),
        (",", [r'"the \"best\" one"', r'"{\"k\":1}"'], ['the "best" one', '{"k":1}']),
        (",", [r'"a \"b\" c\\d"', r"C:\temp", r"\\host"], ['a "b" c\\d', r"C:\temp", r"\\host"]),
        (",", [r'"a \"b\" c\d"', "x"], ['a "b" c\\d', "x"]),
        (",", [r"a\,b", r"c\\d"], ["a,b", r"c\d"]),
        (",", [r'"{""a"": ""x\""y""}"'], [r'{"a": "x\"y"}']),
        (",", ['"a,b,c,d,e,f"', '"g,h,i,j,k,l\nm"'], ["a,b,c,d,e,f", "g,h,i,j,k,l\nm"]),
        ("\t", ['"a, b"', '"say ""hi"""', '"x\ty"'], ["a, b", 'say "hi"', "x\ty"]),
    ],
)
def test_the_one_quoting_that_fits_is_used(read, delimiter, cells, expected):
    lines = [f"id{delimiter}text", *(f"{n}{delimiter}{cell}" for n, cell in enumerate(cells))]
    assert read("\n".join(lines) + "\n")["text"] == (expected or cells)


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        (
            'id\ttext\n1\t"Come in\n2\tGo home"\n',
            {"double": ["Come in\n2\tGo home"], "none": ['"Come in', 'Go home"']},
        ),
        ('id\ttext\n1\t"Heroes"\n', {"double": ["Heroes"], "none": ['"Heroes"']}),
        ("id,text\n1,a\\\\b\n", {"double": ["a\\\\b"], "backslash": ["a\\b"]}),
    ],
)
def test_two_quotings_that_fit_are_both_shown(read, text, readings):
    with pytest.raises(SourceError) as caught:
        read(text)
    for quoting, cells in readings.items():
        assert f"--quoting {quoting} gives {len(cells)} row" in str(caught.value)
        assert f"{cells[0]!r}] on line 2" in str(caught.value)
        assert read(text, quoting=quoting)["text"] == cells


def test_a_stray_quote_deep_in_a_file_is_named_by_its_line(read):
    rows = csv_rows.BLOCK_BYTES // 1000 + 10
    text = "id,text\n" + f"0,{'x' * 1000}\n" * rows + '1,"never closed\n2,b\n3,"quoted"\n'
    with pytest.raises(SourceError, match=f"(?s)line {rows + 2:,}.*--quoting none"):
        read(text)
    assert read(text, quoting="none")["text"][-3:] == ['"never closed', "b", '"quoted"']


_PIECES = ["a", "bc", " ", "é", '"', '""', "\\", "\n", "\r\n", *csv_rows.DELIMITERS]
_ESCAPES = [{}, {"escapechar": "\\"}, {"escapechar": "\\", "doublequote": False}]


@pytest.mark.parametrize("escapes", _ESCAPES, ids=["doubled", "both", "escaped"])
@pytest.mark.parametrize(
    "mode", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC, csv.QUOTE_NONE]
)
def test_what_python_writes_comes_back_equal_or_is_refused(read, mode, escapes):
    rng, outcomes = random.Random(f"{mode}{escapes}"), []
    quoting = "backslash" if escapes else "none" if mode == csv.QUOTE_NONE else "double"
    for delimiter, ending, _ in itertools.product(",;\t|", ["\n", "\r\n", "\r"], range(5)):
        pieces, rows = ["a", *rng.sample(_PIECES, 3)], rng.randint(1, 5)
        table = {"id": list(range(rows))} if rng.random() < 0.7 else {}
        for name in ("text", "label")[: rng.randint(1, 2)]:
            cells = (["w", *rng.choices(pieces, k=rng.randint(0, 4))] for _ in range(rows))
            table[name] = ["".join(rng.sample(cell, len(cell))) for cell in cells]
        file = io.StringIO(newline="")
        writer = csv.writer(
            file, delimiter=delimiter, lineterminator=ending, quoting=mode, **escapes
        )
        try:
            writer.writerows([table, *zip(*table.values(), strict=True)])
        except csv.Error:
            continue
        text = file.getvalue()
        if (ending != "\r\n" and "\\r" in repr(table)) or (ending == "\r" and "\\n" in repr(table)):
            continue  # Before 3.13, Python leaves a line break bare unless it is the terminator.
        assert read(text, delimiter=delimiter, quoting=quoting) == table, text
        try:
            assert read(text) == table, text
            outcomes.append(True)
        except (SourceError, BadRecordsError):
            outcomes.append(False)
    assert sum(outcomes) > len(outcomes) / 2


def test_csv_spectrum(read, data):
    paths = sorted((data / "csv-spectrum" / "csvs").glob("*.csv"))
    assert paths
    for path in paths:
        rows = json.loads((path.parent.parent / "json" / f"{path.stem}.json").read_bytes())
        found = read(path.read_bytes())
        as_text = {k: ["" if one is None else str(one) for one in v] for k, v in found.items()}
        assert as_text == {name: [row[name] for row in rows] for name in rows[0]}, path.name


TABLE = {
    "id": [1, None, 2**63 - 1, -4],
    "share": [0.1, 1 / 3, None, 5e-324],
    "text": ['say "hi", twice', "NA", "two\nlines", "C:\\temp"],
    "flag": [True, False, None, True],
}


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("gap", ["", "NA", "\\N"])
@pytest.mark.parametrize("tool", ["pandas", "polars", "duckdb"])
def test_what_table_libraries_write(read, tmp_path, tool, gap, delimiter):
    import pyarrow as pa

    library, table, path = pytest.importorskip(tool), pa.table(TABLE), tmp_path / "written.csv"
    if tool == "pandas":
        frame = library.DataFrame(TABLE, dtype=object)
        frame.to_csv(path, sep=delimiter, na_rep=gap, index=False)
    elif tool == "polars":
        library.from_arrow(table).write_csv(path, separator=delimiter, null_value=gap)
    else:
        library.from_arrow(table).write_csv(str(path), sep=delimiter, na_rep=gap)
    assert read(path.read_bytes()) == TABLE


def test_the_row_that_pandas_writes_for_a_lone_null(read):
    pandas = pytest.importorskip("pandas")
    text = pandas.DataFrame({"x": [None, 1.5, None]}).to_csv(index=False)
    assert read(text + "\n") == {"x": [None, 1.5, None]}


@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
@pytest.mark.parametrize("fmt", ["%.18e", "%d"])
def test_what_numpy_writes(read, fmt, delimiter):
    array = np.arange(12).reshape(4, 3) / (1 if fmt == "%d" else 7)
    expected = dict(zip("abc", array.T.tolist(), strict=True))

    def saved(**options):
        np.savetxt(file := io.BytesIO(), array, fmt, delimiter, **options)
        return file.getvalue()

    assert read(saved(header=delimiter.join("abc"))) == expected
    assert read(saved(header="made today\n" + delimiter.join("abc"))) == expected
    for text in (saved(), saved(header="made today")):
        with pytest.raises(SourceError, match="--header A,B"):
            read(text)
        assert read(text, header=("a", "b", "c")) == expected


@pytest.mark.parametrize(
    "text",
    [
        "alice,0\nbob,1\n",
        "alice,1990\nbob,1985\n",
        "alice,NA\nbob,1\n",
        "alice,true\nbob,false\n",
        "2024-03-01,open\n2024-03-02,shut\n",
        "fine,pos\nawful,neg\ngood,pos\n",
        "1e-3,-inf\n2e-3,1\n",
        "3,4\n",
    ],
)
def test_a_first_row_that_may_be_values_is_never_lost(read, text):
    with pytest.raises(SourceError, match=r"--header A,B.*--header first-row"):
        read(text)
    lines = text.splitlines()
    assert len(read(text, header=("a", "b"))["a"]) == len(lines)
    if len(lines) > 1:
        assert list(read(text, header=("first-row",))) == lines[0].split(",")


@pytest.mark.parametrize(
    "text",
    ["land,2019,2020\nChad,1,2\n", "0,1,2\n0.5,1.0,2.5\n", "id,1,2\n7,8,9\n", "# of a,b\n1,2\n"],
)
def test_names_that_are_unlike_their_columns_need_no_option(read, text):
    assert list(read(text)) == text.splitlines()[0].split(",")


def test_a_name_above_one_column_is_not_taken_for_a_title(read):
    text = "text\nred;green\nblue;black\n"
    with pytest.raises(SourceError, match="--delimiter"):
        read(text)
    assert read(text, delimiter=",") == {"text": ["red;green", "blue;black"]}
    assert read(text, delimiter=";", header=("first-row",)) == {"red": ["blue"], "green": ["black"]}


def test_a_header_past_the_limit_says_so(read):
    with pytest.raises(SourceError, match="header passes the limit of 1 MB"):
        read(",".join(f"gene_{n:0100}" for n in range(11_000)) + "\n1\n")


@pytest.mark.parametrize("word", ["NA", "N/A", "null", "NULL", "\\N"])
def test_null_words_are_null_among_numbers_and_text_among_text(read, word):
    text = f"n,x,land\n1,{word},{word}\n{word},2.5,FR\n"
    expected = {"n": [1, None], "x": [None, 2.5], "land": [word, "FR"]}
    assert read(text) == expected
    assert read(text, features={"n": {"dtype": "int8"}, "x": {"dtype": "float32"}}) == expected
    assert read(text, features={"n": {"dtype": "string"}})["n"] == ["1", word]
    assert read(f"n\n{word}\n") == {"n": [word]}
    assert read(f"n\n{word}\n", features={"n": {"dtype": "int8"}}) == {"n": [None]}
    assert read(f"n\n1\n{word}\n", "n\nX\n") == {"n": ["1", word, "X"]}
    assert read(f"n\n{word}\n", "n\n1\n") == {"n": [None, 1]}


def test_a_file_without_labels_adds_no_class_to_numbered_ones(tmp_path):
    (tmp_path / "a.csv").write_text("id,y\n1,4\n2,NA\n3,5\n")
    (tmp_path / "b.csv").write_text("id,y\n4,NA\n")
    label = sw.plan(tmp_path, schema={"features": {"y": {"type": "label"}}}).schema.features["y"]
    assert (list(label.names), label.nullable) == (["4", "5"], (0,))


def test_null_names_the_gaps_of_every_column(read):
    assert read("n,t\n-,a\n2,NA\n", null=("-", "NA")) == {"n": [None, 2], "t": ["a", None]}
    assert read("n,t\n,\n2,a\n", null=("",)) == {"n": [None, 2], "t": [None, "a"]}


@pytest.mark.parametrize("cell", ["1,5", " 7 ", "TRUE", "1e3"])
def test_a_column_that_another_file_makes_text_keeps_its_spelling(read, cell):
    assert read(f"x;y\n{cell};1\n", "x;y\nword;2\n")["x"] == [cell, "word"]


@pytest.mark.parametrize("cell", ["9007199254740993", "0.12345678901234567890123", "1e400"])
def test_a_number_that_a_float_would_change_is_text_or_a_bad_record(read, cell):
    assert read(f"x\n0.5\n{cell}\n") == {"x": ["0.5", cell]}
    assert read("x\n" + "0.5\n" * 20_000 + cell)["x"][-1] == cell
    with pytest.raises(BadRecordsError, match="row=1"):
        read(f"x\n0.5\n{cell}\n", features={"x": {"dtype": "float64"}})


def test_whole_numbers_are_exact_or_bad_records(read):
    whole = {"x": {"dtype": "int64"}}
    assert read("x\n1234567890123456789.0\n", features=whole) == {"x": [1234567890123456789]}
    with pytest.raises(BadRecordsError, match="9007199254740993"):
        read("x\n9007199254740993\n", "x\n0.5\n")
    with pytest.raises(BadRecordsError, match="thousands"):
        read("x;y\n1.000;a\n", features=whole)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_read_when_it_is_named(read, encoding):
    content = "name;n\nJosé €;1\n".encode(encoding)
    with pytest.raises(SourceError, match="--encoding"):
        read(content)
    assert read(content, encoding=encoding) == {"name": ["José €"], "n": [1]}


def test_skipped_rows_are_counted(tmp_path):
    (path := tmp_path / "t.csv").write_text("Results\n\na,b\n1,2\n\n,\n  \n3,4\n")
    above, blank = (note for note in sw.plan(path).notes if note.startswith("Skipped"))
    assert above.startswith("Skipped 2 lines above")
    assert blank.startswith("Skipped 2 blank rows")
    assert "Kept 1 row of empty cells in t.csv, as nulls." in sw.plan(path).notes


@pytest.mark.parametrize("choice", [{"columns": ("id",)}, {"features": {"ssn": {"drop": True}}}])
@pytest.mark.parametrize(
    "text",
    [
        'id,ssn\n1,"SECRET\n',
        'id\tssn\n1\t"SECRET\n2\tSECRET"\n',
        "1,SECRET\n2,SECRET\n",
        "id,ssn\n1,SECRET,3\n",
    ],
)
def test_no_error_quotes_a_column_that_is_left_out(read, text, choice):
    with pytest.raises((ShardwrightError, BadRecordsError)) as caught:
        read(text, **choice)
    assert "SECRET" not in str(caught.value)


def test_the_options_reach_the_reader_and_a_column_left_out_reaches_no_file(tmp_path, out):
    text = '"é:1:12\n-:2:13\nx:3:SECRET:4\ny:4:14 SECRET\n'
    (path := tmp_path / "t.csv.gz").write_bytes(gzip.compress(text.encode("cp1252")))
    options = {"delimiter": ":", "quoting": "none", "null": "-", "encoding": "cp1252"}
    result = sw.convert(
        path, out, header="name,id,ssn", columns="name,id", max_errors=1, verify=False, **options
    )
    assert column(out, "id") == [1, 2, 4]
    assert column(out, "name")[0].decode() == '"é'
    assert [line["row"] for line in rejections(out)] == [2]
    assert "SECRET" not in repr(result)
    assert not [one for one in out.rglob("*") if one.is_file() and b"SECRET" in one.read_bytes()]


def test_ids_that_look_like_powers_of_ten_stay_text_unless_declared(read):
    assert read("well\n12E3\n1234\n") == {"well": ["12E3", "1234"]}
    assert read("x\n12E3\n1234\n", features={"x": {"dtype": "float64"}}) == {"x": [12e3, 1234]}
    assert read("x,y,z\n12E3,1e+3,1e-3\n0.5,1,1\n") == {
        "x": [12e3, 0.5],
        "y": [1e3, 1],
        "z": [1e-3, 1],
    }
