"""Arrays with a scale_factor or an add_offset give the values that xarray gives."""

import h5py
import numpy as np
import pytest
import zarr

import shardwright as sw
from tests.support import column

PACKED = np.array([[0, 10], [-4, -999]], "i2")
ATTRIBUTES = {"scale_factor": 0.5, "add_offset": 273.0}


def write_hdf5(path, data=PACKED, compression=None, **attributes):
    with h5py.File(path, "w") as file:
        file.create_dataset("heat", data=data, compression=compression).attrs.update(attributes)
    return path


def heat(source, out, **options):
    sw.convert(source, out, verify=False, workers=1, **options)
    return column(out, "heat")


@pytest.mark.parametrize("kind", ["zarr 2", "zarr 3", "hdf5", "gzip"])
def test_physical_values_are_stored(tmp_path, out, kind):
    if kind.startswith("zarr"):
        # Where xarray notes the fill value depends on the version.
        own = {"_ARRAY_DIMENSIONS": ["time", "x"]} if kind == "zarr 2" else {"_FillValue": -999}
        group = zarr.open_group(source := tmp_path / "a.zarr", zarr_format=int(kind[-1]))
        fill = -999 if kind == "zarr 2" else 0
        group.create_array("heat", data=PACKED, fill_value=fill, attributes=ATTRIBUTES | own)
    else:
        # NetCDF writes each attribute as an array of one.
        own = {key: [value] for key, value in (ATTRIBUTES | {"_FillValue": -999}).items()}
        source = write_hdf5(tmp_path / "a.h5", compression={"gzip": "gzip"}.get(kind), **own)

    np.testing.assert_array_equal(heat(source, out), [[273, 278], [271, np.nan]])


def test_the_fill_value_of_floats_as_xarray_spells_it(tmp_path, out):
    attributes = {"scale_factor": 2, "_FillValue": "AAAAAICHw8A="}
    group = zarr.open_group(tmp_path / "a.zarr")
    group.create_array("heat", data=np.array([1.5, -9999]), attributes=attributes)

    np.testing.assert_array_equal(heat(tmp_path / "a.zarr", out), [3, np.nan])


def test_unsigned_bytes_and_single_precision(tmp_path, out):
    attributes = {"scale_factor": np.float32(2), "_Unsigned": np.bytes_("true"), "_FillValue": -1}
    source = write_hdf5(tmp_path / "a.h5", np.array([1, -2, -1], "i1"), **attributes)

    np.testing.assert_array_equal(heat(source, out), [2, 508, np.nan])
    assert sw.schema(out).features["heat"].dtype == "float32"


def test_a_declared_integer_dtype_keeps_the_packed_numbers(tmp_path, out):
    source = write_hdf5(tmp_path / "a.h5", **ATTRIBUTES)

    assert heat(source, out, schema={"features": {"heat": {"dtype": "int16"}}}) == PACKED.tolist()


def test_a_scale_for_each_band_is_not_guessed_at(tmp_path):
    with pytest.raises(sw.SourceError, match="scale_factor or add_offset is not one number"):
        sw.plan(write_hdf5(tmp_path / "a.h5", scale_factor=[1.0, 2.0]))
