"""Numbers that are packed with a scale and an offset, as NetCDF's CF conventions define it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shardwright.schemas.arrays import Array
from shardwright.sources.arrays.stored import Stored
from shardwright.storage import File

_FACTORS = ("scale_factor", "add_offset")
_MISSING = ("_FillValue", "missing_value")


def packing_in(attributes: Mapping[str, Any]) -> dict[str, Any] | None:
    if not any(key in attributes for key in _FACTORS):
        return None
    return {
        key: attributes[key] for key in (*_FACTORS, *_MISSING, "_Unsigned") if key in attributes
    }


def unpacked(stored: Stored) -> Stored | str:
    packing = stored.packing or {}
    factors = {key: np.ravel(packing[key]) for key in _FACTORS if key in packing}
    if any(one.size != 1 or one.dtype.kind not in "iuf" for one in factors.values()):
        return (
            "its scale_factor or add_offset is not one number (an integer dtype in the schema "
            "keeps the packed numbers)"
        )
    return Unpacked(stored, packing, factors)


class Unpacked(Stored):
    def __init__(self, packed: Stored, packing: dict[str, Any], factors: dict[str, Array]) -> None:
        # Single precision only where it is asked for, and holds every packed number.
        is_single = all(one.dtype.char == "f" for one in factors.values())
        dtype = np.promote_types(packed.dtype, np.float32 if is_single else np.float64)
        super().__init__(packed.shape, dtype)
        self.grain, self.axis = packed.grain, packed.axis
        self._packed, self._factors, self._counted = packed, factors, packed.dtype
        if packed.dtype.kind == "i" and "true" in str(packing.get("_Unsigned")).lower():
            self._counted = np.dtype(packed.dtype.str.replace("i", "u"))
        marks = (np.ravel(packing[key]) for key in _MISSING if key in packing)
        self._missing = [mark for own in marks if own.dtype.kind in "iuf" for mark in own]

    def _read(self, start: int, stop: int) -> Array:
        packed = self._packed._read(start, stop)
        counted = packed.view(self._counted)
        values = counted.astype(self.dtype)
        for mark in self._missing:
            values[(packed if mark < 0 else counted) == mark] = np.nan
        values *= self._factors.get("scale_factor", 1)
        values += self._factors.get("add_offset", 0)
        return values

    def files_read(self) -> list[File]:
        return self._packed.files_read()
