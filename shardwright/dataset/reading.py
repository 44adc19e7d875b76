"""Serialized records for one worker, in order or shuffled. `reader.py` holds a copy of this."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.dataset.runs import (
    GONE,
    Stored,
    buffer_records,
    file_ends,
    run_edges,
    stretches_of,
)
from shardwright.dataset.steps import applied, flat_mapped, interleaved, mapped

_MOST_WORKERS = 1 << 14
_MOST_PARTS = 256
_READ_BYTES = 256 << 10
_CHUNK_RECORDS = 1024
_MISCOUNTED = " does not hold the records that were written. `shardwright verify` tells more."


def open_range(path: tf.Tensor, start: tf.Tensor, stop: tf.Tensor, compression: str) -> Any:
    """The records from the byte `start`, of which those up to `stop` will be read."""
    size = tf.where(stop < 0, tf.constant(_READ_BYTES, tf.int64), stop - start)
    # Reads of one size that end at `stop`, since what follows may be another worker's.
    buffer_size = -(-size // -(-size // _READ_BYTES))

    def from_start() -> Any:
        variant = tf.raw_ops.TFRecordDatasetV2(
            filenames=path, compression_type="", buffer_size=buffer_size, byte_offsets=start
        )
        return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))

    # The branches also hide the reader from tf.distribute, which would deal out whole runs.
    return tf.cond(
        start > 0, from_start, lambda: tf.data.TFRecordDataset(path, compression, buffer_size)
    )


class Records:
    """A share is three numbers: the workers, and the range of places that this one reads.

    It depends on nothing but the shards, so no seed or earlier epoch can make two shares overlap.
    Small records come in vectors of any length, and others one by one.
    """

    def __init__(self, stored: Stored, shuffled: bool, opener: Callable[..., Any]) -> None:
        self._stored, self._shuffled, self._opener = stored, shuffled, opener
        self._stretches = stretches_of(stored)
        self._edges = run_edges(stored, self._stretches, shuffled)
        self._paths = tf.constant([os.fsencode(path) for path in stored.paths], tf.string)

    def share(self, workers: Any, worker: Any) -> tf.Tensor:
        """As many records as every other worker's, or one more."""
        workers, worker = tf.cast(workers, tf.int64), tf.cast(worker, tf.int64)
        each, extra = self._edges[-1].item() // workers, self._edges[-1].item() % workers
        first, end = (at * each + tf.minimum(at, extra) for at in (worker, worker + 1))
        if self._stored.counts is None:
            # Too few files to be dealt evenly: an empty range at the worker's own index.
            first, end = (tf.where(self._takes_turns(workers), worker, at) for at in (first, end))
        return tf.stack([workers, first, end])

    def dealt_shares(self) -> tf.data.Dataset:
        """What tf.distribute or a tf.data service gives this worker, or else the whole.

        Automatic sharding deals out whatever feeds a file reader. Here that is the numbers from
        zero, so the first is the worker's index, and the step to the next is the number of workers.
        A service's dynamic sharding deals out the graph's sources instead, and so the `parts`.
        """
        edges = self._edges[:-1][:: 1 + len(self._edges) // _MOST_PARTS]
        edges = np.append([0] if self._shuffled or not len(edges) else edges, self._edges[-1])
        last = len(edges) - 1

        def as_if_read(number: tf.Tensor) -> tf.data.Dataset:
            unread = tf.data.TFRecordDataset(tf.as_string(number)).take(0)
            return tf.data.Dataset.from_tensors(tf.as_string(number)).concatenate(unread)

        def for_each_part(names: tf.Tensor) -> tf.data.Dataset:
            worker, following = tf.unstack(tf.strings.to_number(names, tf.int64), 2)
            own = tf.data.Dataset.from_tensors((following - worker, worker))
            return own.repeat(tf.cast(tf.where(following - worker > 1, 1, last), tf.int64))

        def share(own: tuple[tf.Tensor, tf.Tensor], name: tf.Tensor) -> tf.Tensor:
            part = tf.strings.to_number(name, tf.int64)
            ends = tf.gather(tf.constant(edges, tf.int64), tf.minimum([part, part + 1], last))
            return tf.where(own[0] > 1, self.share(*own), tf.concat([[1], ends], 0))

        sources = tf.data.Dataset.range(_MOST_WORKERS)
        numbers = flat_mapped(sources, lambda _: tf.data.Dataset.range(2 * _MOST_WORKERS))
        first_two = flat_mapped(numbers, as_if_read).take(2).batch(2)
        parts = flat_mapped(sources, as_if_read)
        own = flat_mapped(first_two, for_each_part)
        return mapped(tf.data.Dataset.zip((own, parts)), share)

    def in_order(self, shares: tf.data.Dataset) -> tf.data.Dataset:
        runs = flat_mapped(shares, lambda share: self._located(share, *self._cut(share)))
        return flat_mapped(runs, functools.partial(self._read, _CHUNK_RECORDS))

    def shuffled(self, share: tf.Tensor, seed: tf.Tensor, shuffle_buffer: Any) -> tf.data.Dataset:
        """The runs that are open at one time lie evenly over the share, which may be sorted."""
        firsts, ends = self._cut(share)
        size = buffer_records(self._stored, shuffle_buffer)
        if self._stored.counts and size >= self._edges[-1]:
            # The buffer holds them all, so fewer and longer runs mix as well.
            shards = tf.searchsorted(
                np.cumsum(self._stored.counts, dtype=np.int64), firsts, "right"
            )
            apart = (firsts != tf.roll(ends, 1, 0)) | (shards != tf.roll(shards, 1, 0))
            firsts, ends = firsts[apart], ends[tf.roll(apart, -1, 0)]
        width, runs = self._stored.open_runs, tf.size(firsts, tf.int64)
        draws = tf.random.stateless_uniform([2, runs], [seed, 0], dtype=tf.float64)
        # Each of `width` zones gives one of its runs to each round.
        zones = tf.cast(tf.range(runs) * width // runs, tf.float64)
        by_zone = tf.argsort(zones + draws[0])
        rounds = tf.range(tf.size(zones)) - tf.searchsorted(zones, zones)
        order = tf.gather(by_zone, tf.argsort(tf.cast(rounds, tf.float64) + draws[1]))
        located = self._located(share, tf.gather(firsts, order), tf.gather(ends, order))
        read = functools.partial(self._read, min(_CHUNK_RECORDS, 1 + size // (4 * width)))
        # For small records on a disk, threads cost more than they save.
        in_threads = self._stored.is_remote or not self._stored.is_small
        records = interleaved(located, read, width, in_threads)
        if not self._stored.is_small:
            # Inside a function, `Dataset.shuffle` has a state that no checkpoint can hold.
            return applied(tf.raw_ops.ShuffleDataset, records, buffer_size=size, seed=seed, seed2=1)

        def mixed(number: tf.Tensor, held: tf.Tensor) -> tf.Tensor:
            return tf.random.experimental.stateless_shuffle(held, [seed, number], "philox")

        return mapped(records.rebatch(size).enumerate(1), mixed).prefetch(1)

    def _takes_turns(self, workers: tf.Tensor) -> tf.Tensor:
        files = len(self._stored.paths)
        return (files < 4 * workers) & (files % workers > 0)

    def _cut(self, share: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The first record and the end of each run in a share."""
        workers, first, end = tf.unstack(share, 3)
        edges = tf.constant(self._edges, tf.int64)
        firsts, sizes = edges[:-1], edges[1:] - edges[:-1]
        if self._shuffled:
            # Dealt like cards, so that no worker has one end of a sorted split to itself.
            order = tf.argsort(tf.range(tf.size(sizes, tf.int64)) % workers, stable=True)
            firsts, sizes = tf.gather(firsts, order), tf.gather(sizes, order)
        if self._stored.counts is None:
            every = self._takes_turns(workers)
            first, end = tf.where(every, edges[0], first), tf.where(every, edges[-1], end)
        places = tf.cumsum(sizes, exclusive=True)
        starts, ends = (firsts + tf.clip_by_value(at - places, 0, sizes) for at in (first, end))
        kept = tf.where(starts < ends)[:, 0]
        kept = tf.gather(kept, tf.argsort(tf.gather(starts, kept)))
        return tf.gather(starts, kept), tf.gather(ends, kept)

    def _located(self, share: tf.Tensor, firsts: tf.Tensor, ends: tf.Tensor) -> tf.data.Dataset:
        """For each run: its file, its bytes, and which of the records there are its own."""
        known, shards, starts, stops, skips = (
            tf.constant(one, tf.int64) for one in self._stretches
        )
        before, last = (tf.searchsorted(known, at, "right") - 1 for at in (firsts, ends - 1))
        # Counting records takes time, and a run that ends with its file needs no count.
        to_end = tf.gather(file_ends(self._stored), tf.gather(shards, before)) == ends
        skipped = firsts - tf.gather(known[:-1] - skips, before)
        which: tuple[tf.Tensor, ...] = skipped, ends - firsts, to_end
        if self._stored.counts is None:
            workers = tf.where(self._takes_turns(share[0]), share[0], 1)
            which = workers + 0 * firsts, (share[1] - firsts) % workers
        paths = tf.gather(self._paths, tf.gather(shards, before))
        spans = tf.gather(starts, before), tf.gather(stops, last)
        return tf.data.Dataset.from_tensor_slices((paths, *spans, which))

    def _read(
        self, chunk: int, path: tf.Tensor, start: tf.Tensor, stop: tf.Tensor, which: Any
    ) -> tf.data.Dataset:
        records, is_small = self._open(path, start, stop, which), self._stored.is_small
        if self._stored.counts is None:
            return records.batch(chunk) if is_small else records
        if not is_small:
            return records.apply(tf.data.experimental.assert_cardinality(which[1]))

        def counted(number: tf.Tensor, held: tf.Tensor) -> tf.Tensor:
            is_whole = tf.size(held, tf.int64) == tf.minimum(which[1] - number * chunk, chunk)
            tf.raw_ops.Assert(condition=is_whole, data=[path + _MISCOUNTED])
            return held

        chunks = mapped(records.batch(chunk).enumerate(), counted)
        return chunks.apply(tf.data.experimental.assert_cardinality(-(-which[1] // chunk)))

    def _open(self, path: tf.Tensor, start: tf.Tensor, stop: tf.Tensor, which: Any) -> Any:
        # In a bucket, a match would list the whole span.
        if self._stored.is_own and not self._stored.is_remote:
            found = tf.io.matching_files(tf.strings.regex_replace(path, r"[*[\]\\]", "?"))
            tf.raw_ops.Assert(condition=tf.size(found) > 0, data=[path + GONE])
        records = self._opener(path, start, stop, (self._stored.compression or "").upper())
        if self._stored.counts is None:
            return tf.cond(which[0] > 1, lambda: records.shard(*which), lambda: records)
        rest = tf.cond(which[0] > 0, lambda: records.skip(which[0]), lambda: records)
        return tf.cond(which[2], lambda: rest, lambda: rest.take(which[1]))


def in_batches(records: tf.data.Dataset, size: int, drop_remainder: bool = False) -> Any:
    """For what `Records` gives."""
    regroup = records.rebatch if records.element_spec.shape.rank else records.batch
    return regroup(size, drop_remainder)


def with_length(dataset: tf.data.Dataset, length: int | None) -> tf.data.Dataset:
    """Not `assert_cardinality`, which fails in a service's worker that is dealt only some."""
    if length is None:
        return dataset
    endless_in_name = dataset.repeat().skip(-1)
    return dataset.concatenate(endless_in_name).take(length)


def anew_each_epoch(
    shares: tf.data.Dataset, seed: int, epoch: Callable[..., tf.data.Dataset], length: int | None
) -> tf.data.Dataset:
    """`epoch(share, seed)`, with the next of a series of seeds whenever it is iterated.

    A checkpoint holds nothing of a step that has run out, as a shuffle has before the last batches
    come. So the series is also given to a last shuffle, of one element, which only saves it.
    """
    generator, deleter = tf.raw_ops.AnonymousSeedGenerator(seed=seed, seed2=1, reshuffle=True)

    def shuffle(dataset: tf.data.Dataset, size: int) -> tf.data.Dataset:
        seeds = {"seed": seed, "seed2": 1, "seed_generator": generator}
        shuffled = applied(tf.raw_ops.ShuffleDatasetV3, dataset, buffer_size=size, **seeds)
        shuffled.keeps_alive = dataset, deleter
        return shuffled

    digits = shuffle(tf.data.Dataset.range(32), 32)

    def seeded(share: tf.Tensor) -> tf.data.Dataset:
        def from_digits(order: tf.Tensor) -> tf.data.Dataset:
            text = tf.strings.reduce_join(tf.as_string(order), separator=",")
            return epoch(share, tf.strings.to_hash_bucket_fast(text, 1 << 62))

        return flat_mapped(digits.batch(32), from_digits)

    return shuffle(with_length(flat_mapped(shares, seeded), length), 1)
