"""What a source does: pick its files, describe them, and read them as Arrow batches."""

import bisect
import contextlib
import itertools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import pyarrow as pa

from shardwright.errors import SourceError
from shardwright.schemas.arrays import Array, batch_bytes, numbers_of
from shardwright.schemas.checks import Problem
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Feature
from shardwright.storage import File

if TYPE_CHECKING:
    from shardwright.sources.units import Units

BATCH_BYTES = batch_bytes()
"""What a source of few columns should put in one batch."""
SOURCE_ROW = "\0row"
"""A column of each row's number in its file, in a batch whose `origins` count other rows."""
_HELD_ITEMS = 100_000


class Listed(NamedTuple):
    """A file that the user's SOURCE arguments reach."""

    file: File
    name: str
    """Its path below the folder that the arguments share."""
    given: bool = False
    """Named by the user itself, not found in a folder or by a pattern."""
    alias: str | None = None
    """The `name` of a `name=path` argument."""
    argument: int = 0
    """The number of the argument that reached it."""
    top: str = ""
    """The start of `name` that is the folder which the user gave, if several were given."""
    split: str = ""
    """Its split, where that is settled before the source sees it."""


@dataclass(frozen=True)
class Replay:
    """Items that are made anew each time that they are gone through, in place of being held."""

    make: Callable[[], Iterable[Any]]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.make())

    @classmethod
    def of(cls, select: Callable[..., Iterator[Any]], files: Any, ignored: Any) -> Iterable[Any]:
        """What `select` gives, which has counted the `ignored` files once when this returns."""
        items = select(files, ignored)
        first = list(itertools.islice(items, _HELD_ITEMS))
        return cls(lambda: select(files, Counter())) if sum(1 for _ in items) else first


class Unit(NamedTuple):
    """Files that are read together and hold a run of rows; most often a single file."""

    name: str
    """Its identity: in messages, in the hashes that split and shuffle, and between runs."""
    files: tuple[File, ...]
    note: Any = None
    """Whatever else the source needs in order to read it: a JSON value, so tuples become lists."""
    split: str = ""
    """The split of all its rows, where the source's layout names one."""
    partitions: Sequence[tuple[str, str | None]] = ()
    """The `key=value` folders above a table, which become columns."""
    path_columns: Sequence[Any] = ()
    """The `PathColumn`s by which a table's rows name the files beside it."""
    readings: Sequence[str] = ()
    """Hashes of what else decides its records, such as the names that a table gives its columns.
    The last holds now. Records that were made under one of the others are still right."""


class Piece(NamedTuple):
    unit: Unit
    start: int
    stop: int


@dataclass
class Description:
    """What a unit holds, told from metadata wherever the format has any."""

    features: dict[str, Feature | str]
    """By column. Text in place of a feature says why the column cannot be stored."""
    rows: int
    nbytes: int
    """About how large its values are in memory."""
    cuts: Sequence[tuple[int, int]] | None = None
    """Rows and bytes of each run that is best read whole. None: reading can start anywhere."""
    unsure: frozenset[str] = frozenset()
    """Columns that may hold nulls which `features` does not mention."""
    arrow: pa.Schema | None = None
    """The types for `export` to give back."""
    note: Any = None
    """Replaces the unit's note."""
    splits: tuple[str, ...] = ()
    """The splits that its batches will name."""
    record: str = "example"
    structure: Any = None
    remarks: tuple[str, ...] = ()
    """Sentences for the closing summary."""
    blank: frozenset[str] = frozenset()
    """Columns without a single value, whose type the writer may have had to make up."""


class Origin(NamedTuple):
    """Where a run of a batch's rows came from."""

    file: str
    first_row: int
    rows: int


class Repair(NamedTuple):
    """A change that made a row right, or an oddity worth reporting. The row is kept."""

    row: int
    feature: str
    kind: str


@dataclass
class Batch:
    columns: pa.RecordBatch
    origins: list[Origin]
    splits: list[str] | None = None
    """The split of each row, where the source's own layout names one."""
    problems: list[Problem] = field(default_factory=list)
    """Rows that could not be read. They stay in `columns`, holding anything."""
    repairs: list[Repair] = field(default_factory=list)
    referenced: list[tuple[int, File]] = field(default_factory=list)
    """Files read for a row besides its unit's own, as they were before reading."""
    is_intact: bool = False
    """Whether each value of its media `Prepared.is_intact`."""

    @property
    def source_rows(self) -> Array | None:
        """For what the user's function made: the number of each row's input in its file."""
        is_mapped = self.columns.schema.get_field_index(SOURCE_ROW) >= 0
        return numbers_of(self.columns[SOURCE_ROW]) if is_mapped else None

    def origins_of(self, rows: Iterable[int]) -> Iterator[tuple[str, int]]:
        """The file and the row in it, for each of these rows."""
        starts = [0, *itertools.accumulate(origin.rows for origin in self.origins)]
        numbers = self.source_rows
        for row in rows:
            run = bisect.bisect_right(starts, row) - 1
            file, first_row, _ = self.origins[run]
            yield file, first_row + row - starts[run] if numbers is None else int(numbers[row])


@dataclass(frozen=True)
class Source(ABC):
    """One kind of input. A subclass that sets a `name` is a format, wherever it is defined.

    An instance holds settings only, and is made anew on each worker.
    """

    name: ClassVar[str]
    """Its value for `--format`."""
    suffixes: ClassVar[tuple[str, ...]]
    """In lower case, with the dot."""
    is_table: ClassVar[bool] = True
    """Then the names of files and folders tell splits, and `key=value` folders become columns."""
    names_images: ClassVar[bool] = False
    """Whether images beside its files may be those that its records name."""
    splits_by_name: ClassVar[bool] = False
    """Whether names tell splits although it is no table."""
    one_row_a_unit: ClassVar[bool] = False
    """Then shuffling the listing shuffles the records."""
    joins_files: ClassVar[bool] = False
    """Whether a unit may be several files side by side."""
    keeps_log: ClassVar[bool] = False
    """Whether a log says which files count, and what their folders mean."""
    has_class_folders: ClassVar[bool] = False
    takes: ClassVar[tuple[str, ...]] = ()
    """The options that it finds in `settings`. Giving it another format's is an error."""

    declared: Declared = field(default_factory=Declared)
    columns: tuple[str, ...] | None = None
    """The columns that the job will use; None for all."""
    scratch: str = ""
    """A folder that every worker can reach, and that is removed after the run."""
    settings: dict[str, Any] = field(default_factory=dict)
    features: dict[str, Feature] = field(default_factory=dict)
    """While reading: the features that the columns will be checked against.
    While selecting: those of the data set that the run adds to."""

    @classmethod
    def claims(cls, sample: Sequence[Listed]) -> int:
        """How many of the first files of a listing this kind of source would account for."""
        return sum(cls.has_suffix(listed.name) for listed in sample)

    @classmethod
    def has_suffix(cls, name: str) -> bool:
        return name.lower().endswith(cls.suffixes)

    @classmethod
    def takes_name(cls, name: str) -> bool:
        """Whether `name=PATH` means something to it, besides a split."""
        return False

    def select(self, files: Iterable[Listed], ignored: Counter[str]) -> Iterator[Unit]:
        """The units in a listing, streamed in its order. Other files are counted by suffix.

        `files` may be gone through more than once.
        """
        return (Unit(one.name, (one.file,)) for one in self.own_files(files, ignored))

    def own_files(self, files: Iterable[Listed], ignored: Counter[str]) -> Iterator[Listed]:
        for listed in files:
            if listed.given or self.has_suffix(listed.name):
                yield listed
            else:
                ignored[suffix_of(listed.name)] += 1

    @property
    def known_classes(self) -> frozenset[str]:
        """The names of the label, as published or declared."""
        published = getattr(self.features.get("label"), "names", None)
        declared = self.declared.features.get("label", {}).get("names")
        return frozenset(map(str, published or (declared if isinstance(declared, list) else ())))

    @abstractmethod
    def describe(self, unit: Unit) -> Description:
        """Units that are alike should share one `features` dict, which is then examined once."""

    def describe_together(self, units: Sequence[Unit]) -> dict[int, Description]:
        """By their places, those of the units that are quicker to describe many at a time."""
        return {}

    def weigh(self, units: "Units") -> Array | None:
        """Each one's `nbytes`, if each is a row, and those of one layout are described alike."""
        return None

    @abstractmethod
    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        """Exactly the pieces' rows, in order, with those of `columns` that each unit has."""

    def settle(self, features: dict[str, Feature]) -> dict[str, Feature]:
        """The features as this format needs them. Raises UsageError if they cannot be."""
        return features

    def discover(self, batch: Batch, feature: Any, each: Callable[..., Any]) -> Feature | None:
        """What a batch's files show of a `Media` feature. See `Media.discover_files`."""
        return feature.discover_files(each)

    def complete(self, batch: Batch, prepared: dict[str, tuple[Any, list[Any]]]) -> None:
        """Changes what follows from the prepared values, given by column with their feature."""
        return


def suffix_of(name: str) -> str:
    stem, dot, suffix = name.rpartition("/")[2].rpartition(".")
    return dot + suffix.lower() if stem else "no suffix"


@contextlib.contextmanager
def reading(name: str, kind: str, *errors: type[Exception]) -> Iterator[None]:
    """Turns a library's complaint about a file into an error that names it."""
    try:
        yield
    except FileNotFoundError:
        raise SourceError(
            f"{name} has vanished, or is a link to nothing; nothing was published.\n"
            "Restore it or remove it, and run again.",
            {"file": name},
        ) from None
    except (OSError, pa.ArrowException, *errors) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise SourceError(
            f"cannot read {name} as {kind}: {reason}; nothing was published.\n"
            "Replace the file, or leave it out of the source.",
            {"file": name},
        ) from None
