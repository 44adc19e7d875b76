"""Telling what a Python source is, and feeding it to a spooler."""

import itertools
import math
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.errors import ShardwrightError, SourceError, UsageError
from shardwright.sources.base import BATCH_BYTES
from shardwright.sources.python import nesting, tables
from shardwright.sources.python.snapshots import fields_of
from shardwright.sources.python.spool import Held
from shardwright.sources.python.spooler import Spooler

_TEXT_BYTES = 64 << 10
"""Assumed for a string in a `tf.data.Dataset`, since it may be an encoded image."""


def feed(
    spooler: Spooler, source: Any, batched: bool, limit: int | None, hold_in: Held | None
) -> Iterator[None]:
    """Spools up to `limit` records, pausing after each batch of a stream."""
    if _is_one_batch(source, batched):
        spooler.add_batch(source, limit, hold_in)
        return
    if _is_tf_dataset(source):
        source, batched = _from_tf_dataset(source, batched, limit)
    items = _items(source, spooler)
    for first in itertools.islice(items, 1):
        if isinstance(first, os.PathLike) and not spooler.takes_paths:
            raise UsageError(
                f"the source yields paths, such as {first}. To read those files, give a list."
            )
        items = itertools.chain([first], items)
        if batched or tables.is_table(first):
            for batch in items:
                spooler.add_batch(batch, limit and limit - spooler.rows)
                if spooler.rows == limit:
                    return
                yield
        else:
            records = itertools.islice(items, limit)
            while spooler.add_records(records):
                yield


def may_be_endless(source: Any) -> bool:
    if _is_tf_dataset(source):
        return bool(source.cardinality() < 0)
    return not isinstance(source, Sized)


def is_dataset(source: Any) -> bool:
    """Whether it gives its items only by index, as a PyTorch Dataset does."""
    kind = type(source)
    iterates = getattr(kind, "__iter__", Sequence.__iter__) is not Sequence.__iter__
    is_other = iterates or hasattr(source, "__arrow_c_stream__")
    is_indexed = isinstance(source, Sized) and hasattr(kind, "__getitem__")
    return is_indexed and not is_other and not _is_one_batch(source, False)


def _is_one_batch(source: Any, batched: bool) -> bool:
    """Whether the first axis of its arrays counts records, rather than its own items doing so."""
    if tables.is_table(source) or tables.is_column(source) or fields_of(source) is not None:
        return True
    if not isinstance(source, tuple | list) or not source:
        return False
    if isinstance(source, tuple):
        return all(map(_holds_only_columns, source))
    # As in [x, y] and [[x1, x2], y]: items that could not be records of one kind.
    ranks = {len(item.shape) if hasattr(item, "shape") else None for item in source[:100]}
    return not batched and len(ranks) > 1 and nesting.common_length(source) is not None


def _holds_only_columns(value: Any) -> bool:
    if (fields := fields_of(value)) is not None or isinstance(value, tuple):
        return all(map(_holds_only_columns, fields.values() if fields else value))
    return isinstance(value, list) or tables.is_table(value) or tables.is_column(value)


def _items(source: Any, spooler: Spooler) -> Iterator[Any]:
    if is_dataset(source):
        # Python's own loop would take an IndexError for the end, and lose the other items.
        return _guarded((source[index] for index in range(len(source))), spooler)
    if hasattr(source, "__arrow_c_stream__"):
        source = pa.RecordBatchReader.from_stream(source)
    elif callable(source) and not isinstance(source, Iterable):
        source = source()
    try:
        items = iter(None if isinstance(source, bytes) else source)  # type: ignore[arg-type]
    except TypeError:
        raise UsageError(
            f"a {type(source).__name__} is not a source. Give paths, arrays, a table, a "
            "tf.data.Dataset, or an iterable of records."
        ) from None
    # Keras' iterators start again after their last batch.
    is_indexed = isinstance(source, Sized) and hasattr(source, "__getitem__")
    return _guarded(itertools.islice(items, len(source)) if is_indexed else items, spooler)


def _guarded(items: Iterator[Any], spooler: Spooler) -> Iterator[Any]:
    """Tells the source's own failures from those of writing."""
    try:
        # Not `yield from`, which would close the caller's generator at a `limit`.
        for item in items:  # noqa: UP028
            yield item
    except ShardwrightError:
        raise
    except Exception as error:
        frames, package = traceback.walk_tb(error.__traceback__), __name__.partition(".")[0]
        places = (
            f" ({os.path.basename(frame.f_code.co_filename)} line {line})"
            for frame, line in frames
            if frame.f_globals.get("__name__", "").partition(".")[0] != package
        )
        raise SourceError(
            f"the source raised {type(error).__name__} at record {spooler.rows:,}: {error}"
            f"{next(places, '')}\n"
            "Nothing was published. Fix the source, and run again.",
            {"row": spooler.rows},
        ) from error


def _is_tf_dataset(source: Any) -> bool:
    return "tensorflow" in sys.modules and isinstance(
        source, sys.modules["tensorflow"].data.Dataset
    )


def _from_tf_dataset(dataset: Any, batched: bool, limit: int | None) -> tuple[Any, bool]:
    """In batches wherever the shapes allow it, since each element costs a call into TensorFlow."""
    tf = sys.modules["tensorflow"]
    if limit is None and dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise UsageError("the tf.data.Dataset repeats without end. Give `limit`, or take a part.")
    specs = tf.nest.flatten(dataset.element_spec)
    if batched or not all(
        isinstance(spec, tf.TensorSpec) and spec.shape.is_fully_defined() for spec in specs
    ):
        return dataset, batched
    nbytes = sum(
        math.prod(spec.shape) * (_TEXT_BYTES if spec.dtype == tf.string else spec.dtype.size)
        for spec in specs
    )
    size = int(np.clip(BATCH_BYTES // max(1, nbytes), 1, 4096))
    return dataset.take(limit or -1).batch(size), True
