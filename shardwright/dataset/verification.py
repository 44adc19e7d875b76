"""The proof: TensorFlow reads a shard with `load`'s parser, and must find the source's values."""

import contextlib
import functools
import itertools
import json
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.dataset import agreement, runtime
from shardwright.dataset.decoding_proof import UndecodableError, proofs_for
from shardwright.dataset.parser_layout import describe
from shardwright.dataset.proving import Claim
from shardwright.errors import count, is_passing, some
from shardwright.records import digests, frames
from shardwright.records.columns import Column, Strings
from shardwright.schemas import arrays
from shardwright.schemas.documents import Compression
from shardwright.schemas.features.base import Proven
from shardwright.schemas.layout import Leaf, leaves, mask_name
from shardwright.schemas.schema import Schema

_MOST_COPIED_BYTES = 512 << 20
_LONG_STRING = 1 << 10
_HUGE_BYTES = 64 << 20
_BUFFER_BYTES = 256 << 10
_building = threading.Lock()
_huge_records = threading.Semaphore(max(1, (os.cpu_count() or 1) // 2))
"""Only half the cores prove those, since each is in memory three times."""


def verifier_for(schema_spec: dict[str, Any], compression: Compression) -> "Verifier":
    """Shared between threads and shards, since tracing the parser takes a while."""
    with _building:
        return _verifier_for(json.dumps(schema_spec), compression)


@functools.lru_cache(maxsize=4)
def _verifier_for(schema_text: str, compression: Compression) -> "Verifier":
    return Verifier(Schema.from_spec(json.loads(schema_text)), compression)


class Verifier:
    def __init__(self, schema: Schema, compression: Compression) -> None:
        tf = runtime.tensorflow()
        self._leaves = leaves(schema)
        self._is_step = [
            bool(schema.group_by) and not schema.is_constant(str(leaf.route[0]))
            for leaf in self._leaves
        ]
        self._layout = {"record": schema.record, "leaves": list(map(describe, self._leaves))}
        self._compression = (compression or "").upper()
        self._options = tf.data.Options()
        # The tuner times every record, which costs as much as reading it.
        self._options.autotune.enabled = False
        self._options.experimental_optimization.apply_default_optimizations = False
        with tf.device("CPU"):
            self._proofs = proofs_for(self._leaves)
            signature = [tf.TensorSpec([None], tf.string)]
            traced = tf.function(self._flatten, input_signature=signature, autograph=False)
            self._parse = traced.get_concrete_function()

    def check(self, claim: Claim, advance: Callable[[int], None]) -> str | None:
        """What is wrong with the shard, if anything."""
        tf, path, shard = runtime.tensorflow(), claim.path, claim.shard
        file = storage.stat(path)
        if file is None:
            return "is missing"
        found, records = digests.Digests(len(self._leaves)), 0
        proven = None if claim.thorough else Proven(set(), claim.is_intact)
        differences: list[str | None] = []
        batch_size = max(1, min(16384, arrays.batch_bytes(len(self._leaves)) // claim.record_bytes))
        is_huge = batch_size * claim.record_bytes > _HUGE_BYTES
        turn = _huge_records if is_huge else contextlib.nullcontext()
        try:
            with turn, tf.device("CPU"), self._batches(file, batch_size) as batches:
                # On this thread alone: a batch that moves between cores costs more than it saves.
                for columns, hashes in map(self._read, batches):
                    size = hashes.shape[1]
                    found.add(hashes)
                    for index, proof in self._proofs.items():
                        proof.check(columns[index], records, proven)
                    differences += [
                        agreement.disagreement(one, at, columns, self._leaves, self._is_step)
                        for one in claim.witnesses
                        if 0 <= (at := one.position - records) < size
                    ]
                    records += size
                    advance(size)
                    # Or they would stay in memory beside the next batch.
                    del columns
        except frames.DamageError as error:
            return error.finding.removeprefix(f"{path} ")
        except (UndecodableError, tf.errors.OpError, _ShapeError) as error:
            if is_passing(error):
                raise
            if isinstance(error, UndecodableError):
                return f"{error}: {_plain_words(error.__cause__ or error)}"
            return f"cannot be read by TensorFlow: {_plain_words(error)}"
        if records != shard.records:
            return f"holds {count(records, 'record')}, not the {shard.records:,} that were written"
        if len(changed := np.flatnonzero(found.values != digests.from_text(shard.digests))):
            names = some(self._leaves[index].key for index in changed)
            return f"does not hold the source's values, in their order, for: {names}"
        if file.size != shard.bytes:
            return f"has {file.size:,} bytes, not the {shard.bytes:,} that were written"
        return next(filter(None, differences), None)

    def _read(self, serialized: Any) -> tuple[list[Column], arrays.Array]:
        """A batch's columns, and their hashes."""
        size = len(serialized)
        parsed = zip(self._parse(serialized), self._leaves, strict=True)
        columns = [_column(tensors, leaf, size) for tensors, leaf in parsed]
        return columns, digests.hash_records(columns, self._leaves, size)

    @contextlib.contextmanager
    def _batches(self, file: storage.File, size: int) -> Iterator[Iterable[Any]]:
        """TensorFlow reads only local files here, so a large remote one is unframed for it."""
        tf = runtime.tensorflow()
        if storage.is_remote(file.path) and file.size > _most_copied():
            if (frames.sniff(file.path)[0] or "").upper() != self._compression:
                raise _ShapeError("it is not compressed as its data set says")
            records = (one for block in frames.read_blocks(file.path) for one in block.records)
            batches = iter(lambda: list(itertools.islice(records, size)), [])
            yield (tf.constant(np.array(batch, object), tf.string) for batch in batches)
            return
        with storage.local_copy(file.path) as local:
            stored = tf.data.TFRecordDataset(
                os.fsencode(local), self._compression, buffer_size=_BUFFER_BYTES
            )
            yield stored.batch(size).with_options(self._options)
            storage.drop_cache(local)

    def _flatten(self, serialized: Any) -> list[dict[str, Any]]:
        """Each leaf as flat values, with the lengths that divide them."""
        from shardwright.dataset import parser

        tf = runtime.tensorflow()
        tensors = parser.parse(serialized, self._layout)
        flattened = []
        for leaf in self._leaves:
            values, flat = tensors[leaf.key], dict[str, Any]()
            if isinstance(values, tf.RaggedTensor):
                values, flat["splits"] = values.flat_values, values.nested_row_splits
            if values.dtype == tf.string:
                flat["lengths"] = tf.strings.length(values)
            if leaf.optional:
                flat["present"] = tensors[mask_name(leaf.key)]
            flattened.append(flat | {"values": values})
        return flattened


def _most_copied() -> int:
    """Each core may be copying one."""
    free = shutil.disk_usage(tempfile.gettempdir()).free
    return min(_MOST_COPIED_BYTES, free // (2 * (os.cpu_count() or 1)))


class _ShapeError(Exception):
    pass


def _column(tensors: dict[str, Any], leaf: Leaf, records: int) -> Column:
    splits = tuple(np.asarray(level) for level in tensors.get("splits", ()))
    if leaf.ragged_rank and not splits:
        splits = (np.arange(records + 1) * (leaf.shape[0] or 0),)
    values: Any
    if "lengths" in tensors:
        offsets = arrays.offsets_from(np.asarray(tensors["lengths"]).reshape(-1))
        values = Strings(np.frombuffer(_joined(tensors["values"], offsets), np.uint8), offsets)
        found = len(offsets) - 1
    else:
        values = np.asarray(tensors["values"]).reshape(-1)
        found = len(values)
    # The kernels trust offsets, and these came from the file.
    items = records
    for level in splits:
        if len(level) != items + 1 or (np.diff(level) < 0).any():
            raise _ShapeError(f"the list lengths of {leaf.key} do not add up")
        items = int(level[-1])
    if found != items * leaf.dense_size:
        raise _ShapeError(
            f"{leaf.key} has {found:,} values where its shape needs {items * leaf.dense_size:,}"
        )
    return Column(values, splits, np.asarray(tensors["present"]) if leaf.optional else None)


def _joined(strings: Any, offsets: arrays.Offsets) -> Any:
    """TensorFlow's join makes two copies, but no Python object for each string."""
    if offsets[-1] >= _LONG_STRING * (len(offsets) - 1):
        return b"".join(strings.numpy().flat)
    # The axes are joined in the order given, so the innermost comes first.
    axes = np.arange(strings.ndim - 1, -1, -1, dtype=np.int32)
    return runtime.tensorflow().raw_ops.ReduceJoin(inputs=strings, reduction_indices=axes).numpy()


def _plain_words(error: BaseException) -> str:
    """TensorFlow's reason, without the graph node and stack around it."""
    text = re.sub(r"\{\{.*?\}\}|\[\[.*?\]\]|\[Op:.*", "", getattr(error, "message", str(error)))
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return lines[-1].rstrip(".") if lines else type(error).__name__
