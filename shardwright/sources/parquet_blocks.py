"""Fetching a remote Parquet file's column chunks in a few large blocks, ahead of the decoder."""

import bisect
import itertools
import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from shardwright.storage.objects import RangedFile

_BLOCK_BYTES = 16 << 20
_GAP_BYTES = 1 << 20
"""Unwanted bytes that come sooner than the answer to another request."""
_HELD_BYTES = 160 << 20
_WHOLE_GROUP_BYTES = 112 << 20
_WINDOWS_BYTES = 48 << 20
"""Of a larger row group, one window on each column."""
_LEAST_WINDOW_BYTES = 1 << 20
_AHEAD = 2


class _Block(NamedTuple):
    start: int
    stop: int
    ahead: int
    """How many of the following blocks are fetched with it."""


class ChunkFile(RangedFile):
    """Arrow's own `pre_buffer` holds every row group that it is asked for."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._blocks: list[_Block] = []
        self._fetched: dict[_Block, Future[bytes]] = {}
        """The one that was used longest ago comes first."""
        self._network = ThreadPoolExecutor(1 + _AHEAD)

    def expect(self, metadata: Any, groups: list[int], leaves: list[int]) -> None:
        blocks = (one for at in groups for one in _blocks_of(metadata.row_group(at), leaves))
        self._blocks = [one for one in _joined(sorted(blocks)) if one.stop <= self.size]

    def read(self, size: int | None = -1) -> bytes:
        start = position = self.seek(0, os.SEEK_CUR)
        stop = self.size if size is None or size < 0 else min(start + size, self.size)
        pieces: list[Any] = []
        while position < stop:
            index = bisect.bisect(self._blocks, position, key=lambda one: one.start) - 1
            if index >= 0 and position < (block := self._blocks[index]).stop:
                data = memoryview(self._content(index))
                pieces.append(data[position - block.start : stop - block.start])
            else:
                self.seek(position)
                pieces.append(super().read(stop - position))
            position += len(pieces[-1])
        self.seek(position)
        return b"".join(pieces)

    def close(self) -> None:
        self._network.shutdown(cancel_futures=True)
        self._fetched.clear()
        super().close()

    def _content(self, index: int) -> bytes:
        block, fetched = self._blocks[index], self._fetched
        for one in self._blocks[index : index + 1 + block.ahead]:
            held = fetched.pop(one) if one in fetched else None
            fetched[one] = held or self._network.submit(self.fetch, one.start, one.stop)
        content = fetched[block]
        while sum(one.stop - one.start for one in fetched) > _HELD_BYTES:
            del fetched[next(iter(fetched))]
        return content.result()


def _blocks_of(group: Any, leaves: list[int]) -> Iterator[_Block]:
    chunks = sorted(_range_of(group.column(leaf)) for leaf in leaves)
    gaps = (later[0] - one[1] for one, later in itertools.pairwise(chunks))
    total = sum(stop - start for start, stop in chunks) + sum(g for g in gaps if g <= _GAP_BYTES)
    is_whole = total <= _WHOLE_GROUP_BYTES
    for start, stop in chunks:
        # The decoder goes through all the columns side by side, each at the pace of its size.
        window = _BLOCK_BYTES if is_whole else (stop - start) * _WINDOWS_BYTES // total
        ahead = _AHEAD if is_whole else int(window >= _LEAST_WINDOW_BYTES)
        window = min(max(window, _LEAST_WINDOW_BYTES), _BLOCK_BYTES)
        yield from (_Block(at, min(at + window, stop), ahead) for at in range(start, stop, window))


def _range_of(chunk: Any) -> tuple[int, int]:
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    return start, start + chunk.total_compressed_size


def _joined(blocks: list[_Block]) -> list[_Block]:
    joined = blocks[:1]
    for block in blocks[1:]:
        last = joined[-1]
        most = _BLOCK_BYTES if last.ahead == block.ahead == _AHEAD else _LEAST_WINDOW_BYTES
        if block.start - last.stop <= _GAP_BYTES and block.stop - last.start <= most:
            joined[-1] = last._replace(stop=max(last.stop, block.stop))
        else:
            joined.append(block)
    return joined
