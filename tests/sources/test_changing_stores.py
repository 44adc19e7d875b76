"""Tables and Zarr stores whose meaning changes while their data files stay."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import zarr
from pyiceberg.types import LongType

import shardwright as sw
from shardwright.sources.logged.columns import DELTA_ID, readings_of
from tests.sources.test_logged_tables import catalog, folder_of, ids, values  # noqa: F401
from tests.support import column

NIGHTLY = {"verify": False, "incremental": True}


@pytest.fixture
def table(catalog):  # noqa: F811
    table = catalog.create_table("db.t", ids(1, b=[2]).schema)
    table.append(ids(1, b=[2]))
    return table


def file_at(uri):
    return Path(uri.removeprefix("file://"))


def test_an_increment_follows_a_tables_columns(table, out):
    sw.convert(folder_of(table), out, **NIGHTLY)
    table.update_schema().add_column("late", LongType()).commit()
    assert sw.convert(folder_of(table), out, **NIGHTLY).read == 0

    for old, new in [("id", "swap"), ("b", "id"), ("swap", "b")]:
        table.update_schema().rename_column(old, new).commit()
    sw.convert(folder_of(table), out, **NIGHTLY)
    assert (column(out, "id"), column(out, "b")) == ([2], [1])

    table.update_schema().delete_column("b").commit()
    table.update_schema().add_column("b", LongType()).commit()
    sw.convert(folder_of(table), out, **NIGHTLY)
    assert column(out, "b__valid") == [False]


def test_only_a_field_of_nulls_leaves_earlier_records_right():
    def field(name, number, *inner):
        kind = pa.list_(pa.struct(inner)) if inner else pa.int64()
        return pa.field(name, kind, metadata={DELTA_ID: str(number)})

    before = readings_of([field("s", 1, field("a", 2))], ())[-1]
    wider = [field("s", 1, field("a", 2), field("b", 3)), field("c", 4)]

    assert before in readings_of(wider, ())
    assert before not in readings_of(wider, ["c"])
    assert before not in readings_of([field("s", 1, field("renamed", 2))], ())


def test_a_failed_commit_whose_manifests_were_removed_stops_the_run(table):
    committed = file_at(table.metadata_location)
    table.append(ids(7, b=[8]))
    file_at(table.current_snapshot().manifest_list).unlink()

    with pytest.raises(sw.SourceError, match=f"is current: .* or {committed.name}"):
        sw.plan(folder_of(table))
    assert values(committed) == [1]


def test_a_version_hint_must_agree_with_the_last_file(table):
    hint = Path(folder_of(table), "metadata/version-hint.text")
    hint.write_text("1\n")
    assert values(folder_of(table)) == [1]

    table.append(ids(7, b=[8]))
    with pytest.raises(sw.SourceError, match=r"'1', which version-hint\.text names"):
        sw.plan(folder_of(table))


def test_a_later_commit_with_a_lower_number_stops_the_run(table, catalog):  # noqa: F811
    earlier = table.metadata_location
    table.append(ids(7, b=[8]))
    table.append(ids(9, b=[8]))
    catalog.drop_table("db.t")
    restored = catalog.register_table("db.t", earlier)
    restored.append(ids(3, b=[4]))

    with pytest.raises(sw.SourceError, match=file_at(restored.metadata_location).name):
        sw.plan(folder_of(table))


def test_an_increment_follows_a_stores_arrays(tmp_path, out):
    store = tmp_path / "s.zarr"
    zarr.open_group(store).create_array("x", data=np.arange(9))
    options = NIGHTLY | {"split": "train=0.5,test=0.5"}
    sw.convert(store, out, **options)
    held_out = column(out, "x", "test")
    assert sw.convert(store, out, **options).read == 0

    zarr.open_group(store).create_array("more/y", data=-np.arange(9))
    sw.convert(store, out, **options)

    assert column(out, "more/y", "test") == [-x for x in held_out]


@pytest.mark.parametrize("version", [2, 3])
def test_arrays_along_other_axes_are_not_joined(tmp_path, version):
    group = zarr.open_group(tmp_path, zarr_format=version)
    for name, axes in {"heat": ["time", "lat"], "lat": ["lat"], "time": ["time"]}.items():
        named = {2: {"attributes": {"_ARRAY_DIMENSIONS": axes}}, 3: {"dimension_names": axes}}
        group.create_array(name, data=np.ones([3] * len(axes), "i2"), **named[version])
    group["heat"].attrs["scale_factor"] = 0.1

    with pytest.raises(sw.SchemaError, match="--columns heat,time"):
        sw.plan(tmp_path)
    assert "scale_factor and add_offset to heat" in " ".join(
        sw.plan(tmp_path, columns=["heat", "time"]).notes
    )
