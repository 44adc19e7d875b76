"""Serialized records as Arrow lists, one column for each key on the wire."""

import functools
import importlib.util
import operator
import platform
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from shardwright.dataset.step_integers import merged_example
from shardwright.errors import SourceError, UsageError
from shardwright.records.frames import Block
from shardwright.schemas.layout import Kind

_STEPS = "##feature lists of a SequenceExample##"
_STARTS = frozenset({b"", b"\x0a", b"\x12"})
"""The tags of features and of feature lists."""
_first_byte = operator.itemgetter(slice(1))
_KINDS: dict[pa.DataType, Kind] = {
    pa.int64(): "int64",
    pa.float32(): "float",
    pa.large_binary(): "bytes",
}


class Decoded(NamedTuple):
    """A run of records. A key that a record lacks is null, and one that all lack is not here."""

    path: str
    first_row: int
    rows: int
    context: dict[str, pa.Array]
    """The features of Examples, or the context of SequenceExamples: a list for each record."""
    steps: dict[str, pa.Array]
    """Feature lists: a list of lists for each record."""
    fault: str | None = None
    """Why this run, which is then a single record, cannot be decoded."""

    def error(self, row: int, reason: str, remedy: str) -> SourceError:
        row += self.first_row
        return SourceError(
            f"{self.path} row {row:,}  {reason}.\n{remedy}", {"file": self.path, "row": row}
        )


def decode(block: Block, in_bulk: bool = False) -> Iterator[Decoded]:
    """The block in one run, or in several where a feature changes kind or a record is bad.

    The decoder is given no schema, which costs nothing and means that no key goes unseen. An
    Example is a SequenceExample without feature lists, so one decoder serves both.
    """
    # Only on request, since `inspect` and `export` do without Numba.
    if in_bulk and _has_tfx_bsl():
        from shardwright.records.example_columns import columns_in

        if context := columns_in(block.records):
            return iter([Decoded(block.path, block.start.row, len(block.records), context, {})])
    return _decode(block.path, block.start.row, block.records)


@functools.cache
def _has_tfx_bsl() -> bool:
    """Without it, all records are refused alike, and not just the unusual ones."""
    return importlib.util.find_spec("tfx_bsl") is not None


def kind_of(column: pa.Array) -> Kind | None:
    """None where no record says."""
    arrow = column.type
    while pa.types.is_large_list(arrow):
        arrow = arrow.value_type
    return _KINDS.get(arrow)


def _decode(path: str, first_row: int, records: list[bytes]) -> Iterator[Decoded]:
    try:
        context, steps = _columns(records)
        steps |= _with_whole_integers(records, steps)
        _refuse_other_messages(records)
    except RuntimeError as error:
        if len(records) == 1:
            yield Decoded(path, first_row, 1, {}, {}, _in_plain_words(str(error)))
            return
        half = len(records) // 2
        yield from _decode(path, first_row, records[:half])
        yield from _decode(path, first_row + half, records[half:])
        return
    yield Decoded(path, first_row, len(records), context, steps)


def _columns(records: list[bytes]) -> tuple[dict[str, pa.Array], dict[str, pa.Array]]:
    batch = _decoder().DecodeBatch(records)
    context = dict(zip(batch.schema.names, batch.columns, strict=True))
    lists = context.pop(_STEPS, None)
    steps = {} if lists is None else dict(zip(lists.type.names, lists.flatten(), strict=True))
    return context, steps


def _refuse_other_messages(records: list[bytes]) -> None:
    """Protobuf skips unknown fields, so another message would pass as a record of nulls."""
    if not _STARTS.issuperset(map(_first_byte, records)):
        for record in records:
            if _first_byte(record) not in _STARTS and not any(_columns([record])):
                raise RuntimeError("DATA_LOSS")


def _decoder() -> Any:
    try:
        from tfx_bsl.coders.sequence_example_coder import SequenceExamplesToRecordBatchDecoder
    except ModuleNotFoundError:
        raise UsageError(
            "this needs the package tfx-bsl, which is not installed on this machine "
            f"({platform.system()} on {platform.machine()}), and has no build for Linux on Arm.\n"
            "It is used by export, inspect and diagnose, for TFRecords as a source, and for those "
            "of other tools. Install it, or do this on x86-64."
        ) from None
    return SequenceExamplesToRecordBatchDecoder(_STEPS)


def _with_whole_integers(records: list[bytes], steps: dict[str, pa.Array]) -> dict[str, pa.Array]:
    if not (keys := [key for key, column in steps.items() if kind_of(column) == "int64"]):
        return {}
    mended = {}
    for key, merged in _columns([merged_example(records, keys)])[0].items():
        outer, inner = steps[key], steps[key].values
        if len(merged.values) != len(inner.values):
            raise RuntimeError(f"it has two feature lists named {key!r}")
        mended[key] = _with_items(outer, _with_items(inner, merged.values))
    return mended


def _with_items(lists: pa.Array, items: pa.Array) -> pa.Array:
    return pa.Array.from_buffers(lists.type, len(lists), lists.buffers()[:2], children=[items])


def _in_plain_words(complaint: str) -> str:
    if complaint.startswith("DATA_LOSS"):
        return "is neither an Example nor a SequenceExample"
    return "cannot be decoded: " + re.sub(r"^[A-Z_]+: ", "", complaint)
