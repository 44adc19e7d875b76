"""`type: file`, and the word on paths that stay text."""

import io

import numpy as np
import pytest

import shardwright as sw
from tests.sounds import write
from tests.support import loaded, rejections, write_parquet


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def table_of(folder, **columns):
    """Each column's contents as files, which a table names."""
    paths = {}
    for name, contents in columns.items():
        paths[name] = []
        for row, content in enumerate(contents):
            path = f"{name}/{row}.{'npy' if isinstance(content, np.ndarray) else 'dat'}"
            if content is not None:
                write(folder / path, npy(content) if path.endswith("npy") else content)
            paths[name].append(None if content is None else path)
    schema = {"features": {name: {"type": "file"} for name in columns}}
    return write_parquet(folder / "table.parquet", paths), schema


def test_files_come_back_as_bytes_and_npy_as_arrays(tmp_path):
    grid = np.arange(6, dtype="float32").reshape(2, 3)
    columns = {
        "blob": [b"\0\xff", b"", b"text"],
        "grid": [grid, np.asfortranarray(grid + 1), (grid + 2).astype(">f4")],
        "steps": [np.ones((n, 2), "int16") for n in (1, 3, 0)],
        "single": [np.array(2**60 + n) for n in range(3)],
        "maybe": [np.array([True, False]), None, np.array([False, True])],
    }
    source, schema = table_of(tmp_path, **columns)
    sw.convert(source, tmp_path / "out", schema=schema)
    records, spec = loaded(tmp_path / "out"), sw.load(tmp_path / "out").element_spec
    assert [one["blob"] for one in records] == columns["blob"]
    for name in ("grid", "steps", "single"):
        assert [one[name] for one in records] == [one.tolist() for one in columns[name]]
        assert spec[name].dtype == columns[name][0].dtype
    assert [one["maybe__valid"] for one in records] == [True, False, True]
    assert spec["grid"].shape == (2, 3)
    sw.convert(source, tmp_path / "again", schema=max((tmp_path / "out").glob("*/schema.yaml")))
    assert loaded(tmp_path / "again") == records


def test_bad_arrays_are_bad_records(tmp_path):
    good = np.arange(4)
    contents = [good, npy(good)[:-1], np.array([{}]), np.array([300]), np.zeros((2, 2), int)]
    source, _ = table_of(tmp_path, x=contents)
    schema = {"features": {"x": {"type": "file", "dtype": "uint8", "shape": [None]}}}
    sw.convert(source, tmp_path / "out", schema=schema, max_errors=4, verify=False)
    words = ["cut short", "holds object", "300, which does not fit uint8", "has shape (2, 2)"]
    for word, bad in zip(words, rejections(tmp_path / "out"), strict=True):
        assert word in bad["reason"]


def test_arrays_among_other_files_stop_the_run(tmp_path):
    source, schema = table_of(tmp_path, x=[np.arange(4), b"other"])
    with pytest.raises(sw.SchemaError, match="dtype: binary"):
        sw.plan(source, schema=schema)


def test_the_summary_says_which_text_names_files(tmp_path):
    write(tmp_path / "docs/a.pdf", b"%PDF")
    write(tmp_path / "blob", b"1")
    table = {"doc": ["docs/a.pdf"], "bare": ["blob"], "gone": ["docs/b.pdf"], "folder": ["docs"]}
    source = write_parquet(tmp_path / "table.parquet", table)
    notes = [note for note in sw.plan(source).notes if "names files" in note]
    assert [note.split()[0] for note in notes] == ["doc", "bare"]
    assert "`doc: {type: file}`" in notes[0]


def test_only_paths_that_end_up_as_text_are_remarked_on(tmp_path):
    path = str(write(tmp_path / "a.pdf", b"%PDF"))
    rows = [{"kept": path, "opened": path}]
    result = sw.convert(rows, tmp_path / "out", map=lambda row: {"kept": row["kept"]}, verify=False)
    assert [note.split()[0] for note in result.notes if "names files" in note] == ["kept"]
