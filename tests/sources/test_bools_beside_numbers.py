"""`true` beside `3` has the same outcome in two files of text as in one."""

import pytest

import shardwright as sw
from tests.support import column

QUICK = {"verify": False, "workers": 1}


def write(folder, suffix, *texts):
    (folder := folder / "in").mkdir(exist_ok=True)
    for number, text in enumerate(texts):
        (folder / f"part-{number}.{suffix}").write_text(text)
    return folder


@pytest.mark.parametrize("form", ["%s", "[%s]", '{"b": %s}'])
@pytest.mark.parametrize("files", [1, 2])
def test_json_stops(tmp_path, out, form, files):
    lines = [f'{{"a": {form % value}}}\n' for value in ("true", "3")]

    with pytest.raises(sw.SchemaError, match="without a type"):
        sw.convert(write(tmp_path, "jsonl", *(lines if files == 2 else ["".join(lines)])), out)


@pytest.mark.parametrize("texts", [("a\ntrue\n3\n",), ("a\ntrue\n", "a\n3\n")])
def test_csv_keeps_the_text(tmp_path, out, texts):
    sw.convert(write(tmp_path, "csv", *texts), out, **QUICK)

    assert column(out, "a") == [b"true", b"3"]


def test_a_declared_string_keeps_both(tmp_path, out):
    source = write(tmp_path, "jsonl", '{"a": true}\n', '{"a": 3}\n')
    sw.convert(source, out, schema={"features": {"a": {"dtype": "string"}}}, **QUICK)

    assert column(out, "a") == [b"true", b"3"]


def test_an_increment_stops_too(tmp_path, out):
    sw.convert(source := write(tmp_path, "jsonl", '{"a": 3}\n'), out, incremental=True, **QUICK)
    (source / "part-1.jsonl").write_text('{"a": true}\n')

    with pytest.raises(sw.SchemaError, match="bool"):
        sw.convert(source, out, incremental=True, **QUICK)
