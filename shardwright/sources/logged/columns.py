"""A data file's columns under the names and types that its table has now."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import xxhash

from shardwright.schemas import arrays

FIELD_ID = "PARQUET:field_id"
DELTA_ID = "delta.columnMapping.id"
_MOST_READINGS = 16


@dataclass(frozen=True)
class Columns:
    """How a table's fields are found in its files, at any depth."""

    id_key: str = ""
    """The key in a field's metadata that holds its Parquet field id, if ids count."""
    name_key: str = ""
    """Likewise for the name that it has in files."""
    earlier_names: dict[str, list[str]] = field(default_factory=dict)
    """By id, for files without ids."""
    partitions: list[str] = field(default_factory=list)
    """Columns whose values only the log may give."""

    def names_in(self, table: Any, file: Any) -> dict[str, str]:
        """For each field of a table's schema or struct that the file's has, its name there."""
        by_id = {_metadata(one, FIELD_ID): one.name for one in file if _metadata(one, FIELD_ID)}
        by_name = {one.name.casefold(): one.name for one in file} | {o.name: o.name for o in file}
        found = {}
        for one in table:
            number = _metadata(one, self.id_key)
            if number and by_id:
                name = by_id.get(number)
            else:
                own = [_metadata(one, self.name_key) or one.name]
                names = self.earlier_names.get(number, []) if self.earlier_names else own
                known = (by_name.get(n) or by_name.get(n.casefold()) for n in names)
                name = next(filter(None, known), None)
            if name is not None:
                found[one.name] = name
        return found

    def as_type(self, array: pa.Array, wanted: pa.DataType) -> pa.Array:
        """Raises an Arrow error rather than change a value."""
        if not pa.types.is_nested(wanted):
            return array if _are_alike(array.type, wanted) else array.cast(wanted)
        array = arrays.plain(array)
        valid = arrays.validity(array) if array.null_count else None
        if pa.types.is_struct(wanted) and pa.types.is_struct(array.type):
            names = self.names_in(wanted, array.type)
            held = dict(zip(array.type.names, array.flatten(), strict=True))
            fields = {
                one.name: self.as_type(held[names[one.name]], one.type)
                if one.name in names
                else pa.nulls(len(array), one.type)
                for one in wanted
            }
            return arrays.structs(fields, valid)
        if pa.types.is_struct(wanted) or not arrays.is_list(array.type):
            return array.cast(wanted)
        offsets, items = arrays.open_lists(array)
        if not pa.types.is_map(wanted):
            return arrays.variable_lists(offsets, self.as_type(items, wanted.value_type), valid)
        entry = {"key": wanted.key_type, "value": wanted.item_type}
        pairs = zip(entry.items(), items.flatten(), strict=True)
        entries = arrays.structs({key: self.as_type(one, kind) for (key, kind), one in pairs})
        return arrays.variable_lists(offsets, entries, valid)


def readings_of(schema: pa.Schema, filled: Collection[str]) -> list[str]:
    """A `Unit`'s. An added field has the highest id, and is null in old rows unless `filled`."""
    hashes, so_far = list[str](), xxhash.xxh3_64()
    for number, path in sorted(_ids_in(schema, ())):
        so_far.update(ascii((number, path)).encode())
        if len(path) == 1 and path[0] in filled:
            hashes.clear()
        hashes.append(so_far.hexdigest())
    return hashes[-_MOST_READINGS:]


def _ids_in(
    fields: Iterable[pa.Field], above: tuple[str, ...]
) -> Iterator[tuple[int, tuple[str, ...]]]:
    for one in fields:
        path = (*above, one.name)
        if number := _metadata(one, FIELD_ID) or _metadata(one, DELTA_ID):
            yield int(number), path
        yield from _ids_in(map(one.type.field, range(one.type.num_fields)), path)


def _metadata(one: pa.Field, key: str) -> str:
    return (one.metadata or {}).get(key.encode(), b"").decode()


def _are_alike(first: pa.DataType, second: pa.DataType) -> bool:
    alike = ({pa.string(), pa.large_string()}, {pa.binary(), pa.large_binary()})
    return first == second or any(first in kinds and second in kinds for kinds in alike)
