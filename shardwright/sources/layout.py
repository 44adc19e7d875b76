"""What the names in a source mean: the split of each file, and the columns of its folders."""

import functools
import itertools
import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shardwright import storage
from shardwright.errors import SourceError, UsageError, count, some
from shardwright.schemas.split_names import Hint, divide, hint_of, may_tell, split_of, without_split
from shardwright.sources import layout_series
from shardwright.sources.base import Listed, Replay, Source, Unit
from shardwright.sources.folder_source import FolderCensus, FolderSource
from shardwright.sources.layout_columns import partitions_of
from shardwright.sources.listing import split_alias
from shardwright.sources.python.nesting import LONE_NAME

_TRAIN, _LABEL = "train", "label"
_MOST_STRAYS = 20


class Published(NamedTuple):
    """The data set that a run adds to."""

    files: dict[str, list[str]]
    """By the path of each unit, the splits of its span."""
    splits: Sequence[str]


@dataclass
class Layout:
    source: Source
    arguments: Sequence[str]
    incremental: bool = False
    published: Published | None = None
    split_by_option: bool = False
    """Whether options deal the rows into splits."""
    ignored: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def units(self, files: Iterable[Listed], paths: dict[str, Any] | None = None) -> Iterator[Unit]:
        """`paths` has the `path_columns` of each table that names files."""
        files = self._with_tops(files)
        if self._names_splits():
            units = self._by_argument(files)
        elif self.source.joins_files:
            units = self._by_file_name(files)
        elif self.source.is_table or self.source.splits_by_name:
            units = self._by_unit_name(files)
        else:
            units = self.source.select(files, self.ignored)
        if self.source.is_table:
            units = (unit._replace(partitions=self._columns_of(unit.name)) for unit in units)
        if paths:
            units = (unit._replace(path_columns=paths.get(unit.name, ())) for unit in units)
        return self._fitted(units, self.published) if self.published else units

    def runs(self, files: Iterable[Listed]) -> Iterator[tuple[str | None, Iterable[Listed]]]:
        """Any part of a listing, by the split that its arguments name, as `units` would show it."""
        files = self._with_tops(files)
        if not self._names_splits():
            yield None, files
            return
        for name, run in itertools.groupby(files, lambda one: one.alias):
            yield name, _in_split(run, name, None)

    def judge(self, censuses: dict[str | None, FolderCensus]) -> dict[str | None, Any]:
        """From the census of each of the `runs`."""
        assert isinstance(self.source, FolderSource)
        for name, census in censuses.items():
            if name and not census.first:
                raise self._holds_nothing(name)
        return {name: self.source.judge(census) for name, census in censuses.items()}

    def _with_tops(self, files: Iterable[Listed]) -> Iterable[Listed]:
        if len(self.arguments) > 1 and self.source.has_class_folders:
            return Replay(lambda: _with_tops(files, self.arguments))
        return files

    def _columns_of(self, name: str) -> tuple[tuple[str, str | None], ...]:
        label = [(_LABEL, layout_series.class_of(name))] if self._labels_tables else []
        return (*partitions_of("" if self.source.keeps_log else name), *label)

    @functools.cached_property
    def _labels_tables(self) -> bool:
        names = {split_alias(argument)[0] for argument in self.arguments}
        return self.source.is_table and names == {_LABEL}

    def _names_splits(self) -> bool:
        """Whether the arguments are `train=PATH`. Any other name must mean something, too."""
        names = [split_alias(argument)[0] for argument in self.arguments]
        others = [one for one, name in zip(self.arguments, names, strict=True) if not name]
        wrong = [name for name in names if name and not split_of(name)]
        if wrong and (self._labels_tables or self.source.takes_name(wrong[0])):
            return False
        if wrong:
            raise UsageError(
                f"{wrong[0]}= means nothing for a source in {self.source.name} format. A name "
                "before = is a split's, such as train, validation or test.\n"
                "Use one of those, or give the path alone."
            )
        if any(names) and others:
            raise UsageError(
                f"{some(others)} has no split, as the other sources have.\n"
                f"Give it one, as in train={others[0]}"
            )
        return any(names)

    def _by_argument(self, files: Iterable[Listed]) -> Iterator[Unit]:
        splits = dict[str, Any]()
        for one in files:
            if splits.setdefault(one.file.path, one.alias) != one.alias:
                raise UsageError(
                    f"{one.file.path} is in both {splits[one.file.path]}= and {one.alias}=.\n"
                    "Give each file to one split, or divide its rows with --split."
                )
        names = list(dict.fromkeys(splits.values()))
        # train=a.npy test=b.npy is one feature, which the files cannot name.
        bases = {without_split(storage.basename(path)) for path in splits}
        is_one = len(splits) == len(names) and len(bases) > 1
        alias = LONE_NAME if is_one and all(p.endswith(".npy") for p in splits) else None
        splits.clear()
        for name in names:
            own = functools.partial(_in_split, files, name, alias)
            units = self._select(own, split_of(name) or "")
            if not (first := list(itertools.islice(units, 1))):
                raise self._holds_nothing(name)
            yield from itertools.chain(first, units)

    def _holds_nothing(self, name: str) -> SourceError:
        return SourceError(
            f"{name}= holds no file in {self.source.name} format, as the other sources do.\n"
            "Check the path, or convert it by itself."
        )

    def _select(self, files: Callable[[], Iterable[Listed]], split: str) -> Iterator[Unit]:
        units = self.source.select(Replay(files), self.ignored)
        return (unit._replace(split=split) for unit in units) if split else units

    def _by_file_name(self, files: Iterable[Listed]) -> Iterator[Unit]:
        """Files of two splits must not be joined, so they are divided first."""
        own = Replay.of(self.source.own_files, files, self.ignored)
        split_at, splits = self._divide((one.name, one.file.path) for one in own)

        def files_of(split: str) -> Iterator[Listed]:
            return (one._replace(split=split) for one in own if split_at(one.file.path) == split)

        for split in splits:
            yield from self._select(functools.partial(files_of, split), split)

    def _by_unit_name(self, files: Iterable[Listed]) -> Iterator[Unit]:
        units = Replay.of(self.source.select, files, self.ignored)
        split_at, _ = self._divide((u.name, u.files[0].path) for u in units if not u.split)
        copies = layout_series.Copies(self.published.files if self.published else ())
        for unit in units:
            if (split := unit.split or split_at(unit.files[0].path)) is not None:
                if self.source.name != "files":
                    copies.add(unit.files[0])
                yield unit._replace(split=split)

    def _divide(
        self, files: Iterator[tuple[str, str]]
    ) -> tuple[Callable[[str], str | None], list[str]]:
        """From names and paths: the split at a path (None to leave it out), and all the splits."""
        if not (first := next(files, None)):
            return lambda path: "", []
        # New files are judged beside the published ones, wherever the source now begins.
        earlier = self.published.files if self.published else {}
        top = storage.parent(storage.unpacked_name(first[1])).rsplit("/", first[0].count("/"))[0]
        start = (
            posixpath.commonprefix([f"{top}/", *map(storage.unpacked_name, earlier)]).rfind("/") + 1
        )
        hint_at = functools.partial(_hint_at, f"{top}/", start)
        counts, examples = Counter[Hint](), dict[Hint, list[str]]()
        # What a data set holds is settled, and it must go on taking increments.
        sample = None if self.published or self.source.keeps_log else layout_series.Sample()
        for name, path in itertools.chain([first], files):
            if sample:
                sample.add(name)
            counts[hint := hint_at(path)] += 1
            if counts[hint] <= _MOST_STRAYS:
                examples.setdefault(hint, []).append(path)
        before = {hint_at(path) for path in earlier}
        splits = divide({*counts, *before})
        if len(set(splits.values())) <= 1:
            splits = dict.fromkeys(counts, self._lone_split(examples))
        elif any(splits[hint] is None for hint in before):
            splits = {hint: split or _TRAIN for hint, split in splits.items()}
        elif None in splits.values():
            self._account_for_strays(splits, counts, examples, start)
        if sample:
            self._refuse_mixtures(sample, lambda name: hint_at(f"{top}/{name}"), splits)
        named = sorted(filter(None, set(splits.values())))
        if self.split_by_option and self.published and len(named) > 1:
            if len({splits[hint] for hint in before}) == 1:
                raise UsageError(
                    f"the source now has the splits {some(named)}, which the published options "
                    "would mix.\nGive only the files of one."
                )
            splits = {hint: split and "" for hint, split in splits.items()}
        found = [split for split in dict.fromkeys(map(splits.get, counts)) if split is not None]
        if len({splits[hint] for hint in counts}) == 1:
            return lambda path: splits[hint], found
        return lambda path: splits[hint_at(path)], found

    def _refuse_mixtures(
        self, names: Iterable[str], hint_for: Callable[[str], Hint], splits: dict[Hint, str | None]
    ) -> None:
        kept: dict[Hint, list[str]] = {}
        for name in names:
            if splits.get(hint := hint_for(name)) is not None:
                kept.setdefault(hint, []).append(name)
        # The names of arrays are features, and folders that the user lists are meant to be joined.
        are_folders = len(self.arguments) > 1 and all(map(storage.is_folder, self.arguments))
        only_folds = self.source.joins_files or self._labels_tables or are_folders
        layout_series.refuse_variants(kept, splits, only_folds)
        if self.source.is_table and len(self.arguments) == 1 and not only_folds:
            layout_series.refuse_classes(itertools.chain(*kept.values()))

    def _lone_split(self, examples: dict[Hint, list[str]]) -> str:
        """A file called test.csv is often no test set, so a lone word needs more to show."""
        split, *others = {hint.folder or hint.word for hint in examples}
        if others or not split:
            return ""
        if self.published:
            return split if split in self.published.splits else ""
        paths = [path for paths in examples.values() for path in paths]
        stems = (storage.basename(path).partition(".")[0].rstrip("0123456789-_") for path in paths)
        more_will_come = self.incremental and all(map(split_of, stems))
        is_hub = all(hint.slot for hint in examples) and paths[0] not in self.arguments
        return split if more_will_come or is_hub or all(hint.folder for hint in examples) else ""

    def _account_for_strays(
        self,
        splits: dict[Hint, str | None],
        counts: Counter[Hint],
        examples: dict[Hint, list[str]],
        start: int,
    ) -> None:
        """Files in no split are left out only beside a training set and another."""
        named = list(dict.fromkeys(filter(None, splits.values())))
        paths = [path for hint in counts if not splits[hint] for path in examples[hint]]
        strays = sum(files for hint, files in counts.items() if not splits[hint])
        listed = some((path[start:] for path in paths), _MOST_STRAYS)
        inside = [examples[hint][0][start:] for hint in counts if splits[hint]]
        is_complete = len(named) > 1 and any(split.startswith(_TRAIN) for split in named)
        is_few = strays <= max(_MOST_STRAYS, counts.total() - strays)
        if inside and is_complete and is_few and len(self.arguments) == 1:
            self.notes.append(
                f"Left out {count(strays, 'file')} in no split: {listed}. "
                "To use one, name every source's split, as in train=PATH test=PATH."
            )
            return
        raise SourceError(
            f"the names of some files tell of a split ({some(inside or named)}), and those of "
            f"{strays:,} do not ({listed}); nothing was published.\n"
            "If these are splits, give the files of each, as in train=PATH test=PATH. "
            "If all is one set, put train= before each source."
        )

    def _fitted(self, units: Iterable[Unit], published: Published) -> Iterator[Unit]:
        """Format 1 data sets put every table in train, and must still take increments."""
        merged = []
        for unit in units:
            if not self.split_by_option and not any(one.splits for one in unit.path_columns):
                if not unit.split and set(published.splits) != {_TRAIN} and self._sets_splits:
                    raise SourceError(
                        f"the data set has the splits {some(published.splits)}, and nothing tells "
                        f"which {unit.name} is in; nothing was published.\n"
                        "Name every source's split, as in train=PATH test=PATH."
                    )
                held = published.files.get(unit.files[0].path, [unit.split])
                merged += [unit.name] * bool(unit.split and unit.split not in held)
            yield unit
        if merged:
            self.notes.append(
                f"{count(len(merged), 'file')} had been published in another split than the source "
                f"names: {some(merged)}. --overwrite puts every record in its own."
            )

    @property
    def _sets_splits(self) -> bool:
        return self.source.has_class_folders or self.source.is_table or self.source.splits_by_name


def _in_split(files: Iterable[Listed], name: str | None, alias: str | None) -> Iterator[Listed]:
    """Those of the arguments `name=PATH`, under another alias."""
    split = split_of(name or "") or ""
    return (one._replace(alias=alias, split=split) for one in files if one.alias == name)


def _hint_at(top: str, start: int, path: str) -> Hint:
    folder, slash, base = path.rpartition("/")
    is_mute = not may_tell(base) and _is_unpacked(folder)
    return _hint_of_path(top, start, folder + slash if is_mute else path)


@functools.lru_cache(maxsize=4096)
def _is_unpacked(folder: str) -> bool:
    return storage.unpacked_name(folder) == folder


@functools.lru_cache(maxsize=4096)
def _hint_of_path(top: str, start: int, path: str) -> Hint:
    """Of the folders outside the source, which may be anyone's, only the nearest have a say."""
    path = storage.unpacked_name(path)
    inside = len(top) if path.startswith(top) else path.rfind("/") + 1
    above = path[start:inside].split("/")[:-1]
    above = above if len(above) < 2 else list(filter(split_of, above[-2:]))
    return hint_of("/".join([*above, path[inside:]]))


def _with_tops(files: Iterable[Listed], arguments: Sequence[str]) -> Iterator[Listed]:
    given = {storage.unpacked_name(split_alias(argument)[1]) for argument in arguments}

    @functools.lru_cache(maxsize=256)
    def depth_below(folder: str) -> int | None:
        names = storage.unpacked_name(folder).split("/")
        ends = (end for end in range(len(names), 0, -1) if "/".join(names[:end]) in given)
        return next((len(names) - end for end in ends), None)

    for one in files:
        depth = depth_below(storage.parent(one.file.path))
        top = "" if depth is None else "/".join(one.name.split("/")[: -depth - 1])
        yield one._replace(top=top)
