"""Formats whose files are known by their first bytes, where their names say nothing."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from shardwright import storage
from shardwright.sources.base import Listed, Source, Unit, reading, suffix_of

_VAGUE_SUFFIXES = ("no suffix", ".gzip", ".gz", ".snappy", ".zstd", ".zst", ".brotli", ".lz4")


class SignedSource(Source):
    """Hive and Athena give their files no suffix, and others end them with the codec's name."""

    signature: ClassVar[bytes]
    """A pattern for the first eight bytes."""

    @classmethod
    def claims(cls, sample: Sequence[Listed]) -> int:
        return super().claims(sample) or len(sample) * any(map(cls._is_signed, sample[:20]))

    def select(self, files: Iterable[Listed], ignored: Counter[str]) -> Iterator[Unit]:
        marked = (one._replace(given=one.given or self._is_signed(one)) for one in files)
        return super().select(marked, ignored)

    @classmethod
    def _is_signed(cls, listed: Listed) -> bool:
        if suffix_of(listed.name) not in _VAGUE_SUFFIXES and not listed.given:
            return False
        with reading(listed.name, "a file"):
            return re.match(cls.signature, storage.read_head(listed.file.path, 8)) is not None
