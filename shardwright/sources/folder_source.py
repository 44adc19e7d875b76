"""Sources in which a file is a record, and its folders tell its class and its split.

What the folders mean is judged from a census, so no worker needs the whole listing.
"""

import itertools
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

from shardwright.schemas.split_names import split_in
from shardwright.sources.base import Listed, Source, Unit, suffix_of

SAMPLED_FILES = 32
_SAMPLED_FOLDERS = 25_000


@dataclass
class FolderCensus:
    """It grows with the folders, and not with the files."""

    tops: dict[str, str] = field(default_factory=dict)
    """The folders that hold records, each with its `Listed.top`."""
    samples: dict[str, list[str]] = field(default_factory=dict)
    """For the first folders, the names of the first records."""
    others: dict[str, list[str]] = field(default_factory=dict)
    """Likewise, of the files that are no records."""
    words: set[str | None] = field(default_factory=set)
    """The splits that the records' names tell of. With None among them, it is not complete."""
    first: Listed | None = None
    """The first record."""
    aliases: set[str | None] = field(default_factory=set)

    def merge(self, later: "FolderCensus") -> None:
        self.tops |= later.tops
        self.words |= later.words
        self.first = self.first or later.first
        self.aliases |= later.aliases
        for own, added in ((self.samples, later.samples), (self.others, later.others)):
            for folder, names in added.items():
                _sample(own, folder, names)


@dataclass(frozen=True)
class FolderSource(Source):
    is_table: ClassVar[bool] = False
    one_row_a_unit: ClassVar[bool] = True
    has_class_folders: ClassVar[bool] = True

    may_pair: bool = True
    """False for an increment of a data set in which each file is a record."""

    def needs_all_files(self, census: FolderCensus) -> bool:
        """Whether it has to `select` from the whole listing, since files may belong together."""
        return False

    def is_record(self, listed: Listed) -> bool:
        return listed.given or self.has_suffix(listed.name)

    def speaks_for_others(self, listed: Listed) -> bool:
        """Whether this shows that every file of its folder and suffix is a record."""
        return False

    def places_by_folder(self, judged: Any) -> bool:
        """Whether the units of one folder differ only in their name and their file."""
        return False

    @abstractmethod
    def judge(self, census: FolderCensus) -> Any:
        """What `units` must know of the folders."""

    @abstractmethod
    def units(self, records: Iterable[Listed], judged: Any) -> Iterator[Unit]:
        """One for each of any run of the records."""

    @abstractmethod
    def is_among_classes(self, unit: Unit) -> bool:
        """Then the listing is shuffled by default."""

    def select(self, files: Iterable[Listed], ignored: Counter[str]) -> Iterator[Unit]:
        census, marks = self.count(files, ignored)
        return self.units(itertools.compress(files, marks), self.judge(census))

    def count(self, files: Iterable[Listed], ignored: Counter[str]) -> tuple[FolderCensus, bytes]:
        """With a byte for each file, which says whether it is a record."""
        census, marks = FolderCensus(), bytearray()
        for folder, run in itertools.groupby(files, lambda one: one.name.rpartition("/")[0]):
            records, others = list[str](), list[str]()
            for one in run:
                marks.append(is_record := self.is_record(one))
                if len(sample := records if is_record else others) < SAMPLED_FILES:
                    sample.append(one.name.rpartition("/")[2])
                census.aliases.add(one.alias)
                if not is_record:
                    ignored[suffix_of(one.name)] += 1
                    continue
                census.tops[folder], census.first = one.top, census.first or one
                if None not in census.words:
                    census.words.add(split_in(one.name.rpartition("/")[2]))
            _sample(census.samples, folder, records)
            _sample(census.others, folder, others)
        return census, bytes(marks)


def _sample(samples: dict[str, list[str]], folder: str, names: list[str]) -> None:
    if names and (folder in samples or len(samples) < _SAMPLED_FOLDERS):
        samples[folder] = [*samples.get(folder, ()), *names][:SAMPLED_FILES]
