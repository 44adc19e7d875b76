"""Tables beside the files that their rows name: Kaggle's ids, and Hugging Face's metadata."""

import dataclasses
import functools
import itertools
import json
import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import xxhash

from shardwright import storage
from shardwright.errors import SourceError, count, some
from shardwright.schemas import arrays
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Feature, Media, Tensor
from shardwright.schemas.split_names import hint_of, split_of, splits_of, without_split
from shardwright.sources import layout_columns, path_columns, registry
from shardwright.sources.base import Listed, Piece, Replay, Source, Unit
from shardwright.sources.batches import read_batches
from shardwright.sources.id_matches import Match, Stems, in_doubt, seen_from, split_at, type_of
from shardwright.sources.images.folder_pairs import is_mask
from shardwright.sources.listing import Listing
from shardwright.sources.named_files import leads_to_file
from shardwright.sources.path_columns import TEXT, PathColumn

MOST_FILES, MOST_TABLES = 5_000_000, 1000
_TABLE_BYTES, _BYTES_A_FILE = 256 << 20, 64 << 10
"""Tables that outweigh this are no lists of the files, and one worker must not read them."""
_FIRST_ROWS = 200
_METADATA = re.compile(r"(^|/)metadata\.[^/]+$")
_FILE_NAME = re.compile(r"(?:(.+)_)?file_name(s?)")
_MAIN_TABLE = re.compile(r"(labels?|metadata|annotations?)?", re.IGNORECASE)
"""Its name, without any split."""
_SUBMISSION = re.compile(r"submission[^/]*$", re.IGNORECASE)


@dataclass
class Joins:
    suffixes: tuple[str, ...] = ()
    """Those that the schema's templates end in."""
    columns: dict[str, list[PathColumn]] = field(default_factory=dict)
    """By the name of each table."""
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def may_name(self, name: str) -> bool:
        return bool(type_of(name)) or name.lower().endswith(self.suffixes)

    def tables(self, files: Iterable[Listed]) -> Iterable[Listed]:
        """The listing without what is accounted for here."""
        gone = set(self.left_out)
        return Replay(lambda: (f for f in files if not (self.may_name(f.name) or f.name in gone)))


def choose(
    listing: Listing,
    named: str | None,
    source_of: Callable[[str], Source],
    declared: Declared,
    may_add: bool,
) -> tuple[str, Listing, Joins | None]:
    """The format, the listing as that sees it, and the tables' files, if they name any.

    Unless a run `may_add` columns, only a schema joins files.
    """
    endings = (re.search(r"\.\w+$", path.lower()) for path in declared.paths.values())
    joins = Joins(tuple(found[0] for found in endings if found))
    kinds = {ending: kind for ending, kind in listing.kinds.items() if not joins.may_name(ending)}
    rest, refusal = dataclasses.replace(listing, kinds=kinds), None
    if not kinds or len(kinds) == len(listing.kinds):
        return registry.choose(listing, named), listing, None
    try:
        format = registry.choose(listing, named)
    except SourceError as error:
        try:
            format, refusal = registry.choose(rest, named), error
        except SourceError as several:
            # Downloads often add the same data as TFRecords, or a spreadsheet about it.
            formats = set(several.details.get("formats", ())) - {"tfrecord"}
            if len(formats) != 1 or any(kind.sample[0].given for kind in kinds.values()):
                raise error from None
            format, refusal = formats.pop(), error
    kind = registry.source_named(format)
    is_table = (
        kind.is_table and not kind.joins_files and not any(map(kind.has_suffix, joins.suffixes))
    )
    if is_table and _Joiner(source_of(format), listing, joins, bool(named)).joins(may_add):
        return format, rest, joins
    if refusal:
        raise refusal
    return format, listing, None


class _Table:
    def __init__(self, source: Source, unit: Unit, alias: str | None) -> None:
        self._source, self.name, self.alias = source, unit.name, alias
        hint = hint_of(unit.name)
        self.split = split_of(alias or "") or hint.folder or hint.word
        unit = unit._replace(split=self.split or "")
        found = layout_columns.described(unit, source.describe(unit), source.declared)
        self._unit, self.rows = unit._replace(note=found.note or unit.note), found.rows
        self.features = {n: one for n, one in found.features.items() if isinstance(one, Feature)}

    def values(self, columns: Iterable[str], most: int | None = None) -> dict[str, Counter[str]]:
        """How many rows hold each, in the order of the rows."""
        features = {name: self.features[name] for name in columns}
        found = {name: Counter[str]() for name in features}
        pieces = [Piece(self._unit, 0, min(self.rows, most or self.rows))]
        for batch in read_batches(self._source, pieces, features) if found and self.rows else ():
            for name in found.keys() & batch.columns.schema.names:
                cells = arrays.plain(batch.columns[name])
                while arrays.is_list(cells.type):
                    cells = arrays.plain(arrays.open_lists(cells)[1])
                texts, rows = path_columns.as_texts(cells).drop_null().value_counts().flatten()
                names = map(os.fsdecode, texts.view(pa.large_binary()).to_pylist())
                found[name].update(dict(zip(names, rows.to_pylist(), strict=True)))
                del found[name][""]
        return found

    def file_at(self, path: str) -> str:
        """Its name in the listing."""
        path = path.strip().replace("\\", "/")
        return posixpath.normpath(posixpath.join(posixpath.dirname(self.name), path))

    def leads_to_files(self, paths: Iterable[str]) -> bool:
        folder, named = storage.parent(self._unit.files[0].path), filter(type_of, paths)
        return any(leads_to_file(folder, path) for path in itertools.islice(named, 20))


class _Joiner:
    def __init__(self, source: Source, listing: Listing, joins: Joins, is_chosen: bool) -> None:
        self._source, self._listing, self._joins = source, listing, joins
        self._is_chosen = is_chosen
        """Whether the user has said that the tables hold the records."""
        self._named: dict[str, set[str]] = {}
        """By table, the files that it names."""

    def joins(self, may_add: bool) -> bool:
        source, listing, joins = self._source, self._listing, self._joins
        files = sum(kind.files for ending, kind in listing.kinds.items() if joins.may_name(ending))
        found = source.select(self._joins.tables(listing), Counter())
        units = list(itertools.islice(found, MOST_TABLES + 1)) if files <= MOST_FILES else []
        nbytes = sum(unit.files[0].size for unit in units)
        is_small = len(units) <= MOST_TABLES and nbytes <= _TABLE_BYTES + _BYTES_A_FILE * files
        if not (may_add and units and is_small):
            note = (
                f"Of {count(files, 'file')} beside the tables, only those that rows name are read."
            )
            joins.notes.append(note)
            return bool(source.declared.paths)
        listed = {one.name: one for one in self._joins.tables(listing)}
        spare = {u.name for u in units if _SUBMISSION.search(u.name) and not listed[u.name].given}
        kept = [unit for unit in units if unit.name not in spare] or units
        tables = [_Table(source, unit, listed[unit.name].alias) for unit in kept]
        self._is_chosen |= any(listed[unit.name].given for unit in kept)
        if source.declared.paths:
            for table in tables:
                self._add_paths(table, table.values(source.declared.paths).values())
        elif not self._by_metadata(tables) and not self._by_ids(tables):
            return False
        self._account([u.name for u in units if not listed[u.name].given])
        return True

    def _files(self, alias: str | None = None) -> Iterator[str]:
        own = (one.name for one in self._listing if alias in (None, one.alias))
        return filter(self._joins.may_name, own)

    def _add_paths(self, table: _Table, columns: Iterable[Iterable[str]]) -> None:
        self._named[table.name] = {table.file_at(path) for paths in columns for path in paths}

    def _by_metadata(self, tables: list[_Table]) -> bool:
        """`file_name` is the feature `image` or `audio`, and `x_file_name` is `x`."""
        own = [table for table in tables if _METADATA.search(table.name)]
        own = [table for table in own if any(map(_FILE_NAME.fullmatch, table.features))]
        values = {t.name: t.values(filter(_FILE_NAME.fullmatch, t.features)) for t in own}
        if not any(t.leads_to_files(paths) for t in own for paths in values[t.name].values()):
            return False
        types = Counter(
            (c, type_of(p.strip())) for one in values.values() for c in one for p in one[c]
        )
        for table in own:
            self._add_paths(table, values[table.name].values())
            for column in values[table.name]:
                kind = next((k for (c, k), _ in types.most_common() if c == column and k), "file")
                start, plural = _FILE_NAME.findall(column)[0]
                name = (start or kind) + plural
                kind = "mask" if kind == "image" and is_mask(f"{start}/") else kind
                self._add_column(table, column, PathColumn(name, f"{{{column}}}", kind))
        self._divide(own)
        return True

    def _by_ids(self, tables: list[_Table]) -> bool:
        heads = {table.name: table.values(_may_be_ids(table), _FIRST_ROWS) for table in tables}
        if any(t.leads_to_files(paths) for t in tables for paths in heads[t.name].values()):
            return False
        # With train=a.csv train=images, a table has the files of its own split.
        by_alias = functools.cache(lambda alias: Stems(self._files(alias)))
        matches = dict[str, list[Match]]()
        for table in tables:
            head, stems = heads[table.name], by_alias(table.alias)
            likely = [n for n in head if any(any(stems.named(value)) for value in head[n])]
            matches[table.name] = stems.matches(table.name, table.split, table.values(likely))
        found = list(itertools.chain(*matches.values()))
        for column in {match.column for match in found}:
            if not by_alias(None).is_no_chance(
                [one.files for one in found if one.column == column]
            ):
                matches = {n: [m for m in own if m.column != column] for n, own in matches.items()}
        if not (first := next(filter(None, matches.values()), None)):
            return False
        _refuse_borrowed(tables, matches)
        if not self._is_chosen and first[0].column not in self._source.features:
            self._refuse_side_tables({name: own for name, own in matches.items() if own})
        for table in tables:
            # Its files are missing, which its rows will say.
            like = [one._replace(files={}) for one in first if one.column in table.features]
            for match in matches[table.name] or like:
                self._named.setdefault(table.name, set()).update(match.files.values())
                template, moved = match.template(table.name), self._parked(table, match)
                self._add_column(
                    table, match.column, PathColumn(match.type, template, match.type, moved)
                )
        self._divide([table for table in tables if table.name in self._named])
        return True

    def _refuse_side_tables(self, matches: dict[str, list[Match]]) -> None:
        """A list of a few duplicates or damaged files must not take the place of the data set."""
        stems = (storage.basename(name).partition(".")[0] for name in matches)
        if any(_MAIN_TABLE.fullmatch(without_split(stem)) for stem in stems):
            return
        found = (one for own in matches.values() for one in own)
        named = {name for one in found for name in one.files.values()}
        kinds = set(map(type_of, named))
        peers = Stems(name for name in self._files() if type_of(name) in kinds).peers(named)
        if 2 * len(named) <= peers:
            other = "audio" if "audio" in kinds else "images" if "image" in kinds else "files"
            raise SourceError(
                f"the rows of {some(matches)} name only {len(named):,} of {count(peers, 'file')}; "
                f"nothing was published.\nFor those rows with their files, add --format "
                f"{self._source.name}. For a record of each file, add --format {other}."
            )

    def _parked(self, table: _Table, match: Match) -> str:
        """Named by its content, so that the same source gives the same tasks."""
        usual = ((value.join(match.place), name) for value, name in match.files.items())
        moved = {seen_from(table.name, a): seen_from(table.name, b) for a, b in usual if a != b}
        if not moved:
            return ""
        name = f"paths-{xxhash.xxh3_128_hexdigest(data := json.dumps(moved).encode())}"
        storage.write_bytes(storage.join(self._source.scratch, name), data, durable=False)
        return name

    def _add_column(self, table: _Table, ids: str, column: PathColumn) -> None:
        """Every column stays, unless the schema or the data set has the ids' own as the files."""
        columns, declared = self._joins.columns.setdefault(table.name, []), self._source.declared
        specs = [*declared.specs_for(ids).values(), *declared.later_specs.get(ids, ())]
        stated = any(spec.get("type") in (column.type, "image", "mask", "file") for spec in specs)
        taken = {*table.features, *(one.name for one in columns)}
        if column.name == ids and f"{ids}_id" not in taken:
            columns.append(PathColumn(f"{ids}_id", f"{{{ids}}}", TEXT))
        elif not columns and (stated or isinstance(self._source.features.get(ids), Media)):
            column = column._replace(name=ids)
        else:
            while column.name in taken:
                column = column._replace(name=f"{column.name}_file")
        columns.append(column)

    def _divide(self, tables: list[_Table]) -> None:
        """Where no table tells its split, the folders of its files may."""
        folders = {posixpath.dirname(name) for names in self._named.values() for name in names}
        splits = sorted({hint_of(f"{folder}/").folder or "" for folder in folders} - {""})
        if len(splits) > 1 and not any(table.split for table in tables):
            for columns in self._joins.columns.values():
                columns[-1] = columns[-1]._replace(splits=splits)

    def _account(self, tables: list[str]) -> None:
        joins, splits = self._joins, dict(zip(self._named, splits_of([*self._named]), strict=True))
        # A table in no split is left out later, unless the arguments name the splits.
        read = [name for name in splits if splits[name] or any(self._listing.reach.roles)]
        named = set().union(*(self._named[name] for name in read))
        made = (one for name in read for one in joins.columns.get(name, ()) if one.type != TEXT)
        ways = (f"{one.template}{' and the like' * bool(one.moved)} as {one.name}" for one in made)
        if told := list(dict.fromkeys(ways)):
            joins.notes.append(f"Read {some(told)}. A schema's `path` can say otherwise.")
        joins.left_out = [name for name in tables if name not in self._named]
        if joins.left_out:
            joins.notes.append(
                f"Left out {count(len(joins.left_out), 'table')}, as a sample submission or for "
                f"naming no files: {some(joins.left_out)}."
            )
        if others := [name for name in self._files() if name not in named]:
            folders = Counter(posixpath.dirname(name) or "." for name in others)
            where = some([f"{files:,} in {folder}/" for folder, files in folders.most_common()])
            joins.notes.append(
                f"Left out {count(len(others), 'file')} that no row names: {where}, such as "
                f"{some(others[:3])}."
            )


def _may_be_ids(table: _Table) -> Iterator[str]:
    for name, feature in table.features.items():
        is_plain = isinstance(feature, Tensor) and re.match("string|u?int|float", feature.dtype)
        if is_plain and not feature.shape and not re.search("[][{}:!]", name):
            yield name


def _refuse_borrowed(tables: list[_Table], matches: dict[str, list[Match]]) -> None:
    """test.csv may count from 1 as train.csv does, while its own files were not downloaded."""
    firsts = [(table, matches[table.name][0]) for table in tables if matches[table.name]]
    for table, match in firsts:
        folder = split_at(match.place[0])
        for other, theirs in firsts if folder and table.split not in (None, folder) else ():
            if other.split == folder and {*match.files.values()} & {*theirs.files.values()}:
                why = f"the ids in {table.name} are those of files that {other.name} names too"
                raise in_doubt(why, table.name, [match])
