"""Increments whose schema, --columns or columns differ from the published ones."""

import pyarrow as pa
import pytest

import shardwright as sw
from tests.support import manifest_of, write_parquet

PEOPLE = {"id": [1, 2], "email": ["a@example.com", None], "age": [30, None]}


@pytest.fixture
def night(tmp_path, out):
    def run(files=(), features=None, **options):
        for name, columns in dict(files).items():
            write_parquet(tmp_path / f"in/{name}.parquet", columns)
        options = {"schema": {"features": features}, "incremental": True} | options
        return sw.convert(tmp_path / "in", out, verify=False, **options)

    return run


def test_a_changed_request_is_never_ignored(night, out):
    night({"1": PEOPLE})
    published = manifest_of(out)

    for options, words in [
        ({"features": {"email": {"drop": True}}}, "now leaves out email"),
        ({"columns": "id,age"}, "now leaves out email"),
        ({"columns": "id,email,age,town"}, "town: is not in the data set"),
        ({"features": {"email": {"type": "label"}}}, "email\n    published"),
        ({"features": {"id": {"max": 1}}}, "id\n    published"),
        ({"features": {"years": {"from": "age"}}}, "years: is not in the data set"),
        ({"schema": {"structure": ["id", "age"]}}, "structure: was None"),
    ]:
        with pytest.raises(sw.SchemaError, match=words):
            night(**options)
    assert night(features={"id": {"dtype": "int64"}}, columns="age,id,email").span is None
    with pytest.raises(sw.SchemaError, match="now leaves out email"):
        night({"2": PEOPLE}, features={"email": {"drop": True}})
    assert manifest_of(out) == published


@pytest.mark.parametrize("without", [{"features": {"email": {"drop": True}}}, {"columns": "id"}])
def test_a_column_that_was_left_out_does_not_slip_back_in(night, without):
    night({"1": PEOPLE}, **without)
    assert night(**without).span is None

    with pytest.raises(sw.SchemaError, match="records lack"):
        night({"2": PEOPLE})


def test_columns_that_come_go_or_turn_null_are_reported(night):
    night({"1": PEOPLE})
    renamed = {"id": [3], "mail": ["b@example.com"], "age": pa.nulls(1, pa.int64())}

    with pytest.raises(sw.SchemaError, match="lack the column 'email' and have a new one, 'mail'"):
        night({"2": renamed})
    notes = night(features={"mail": {}}).notes

    assert {
        "Absent from the new files, and so null: email.",
        "New, and so null in earlier records: mail.",
        "Null in every new record: age.",
    } <= set(notes)
