"""Which files belong together, and whether a file is one record or many."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from shardwright import storage
from shardwright.errors import SourceError, count, some
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Feature
from shardwright.schemas.split_names import split_in, without_split
from shardwright.sources.arrays import classes
from shardwright.sources.arrays.files import NPY, NPZ, Note, open_unit, stem_of
from shardwright.sources.arrays.stored import Stored
from shardwright.sources.base import Listed, Source, Unit, suffix_of
from shardwright.sources.python.nesting import LONE_NAME

Group = Sequence[tuple[Listed, str | None]]
"""The files of a unit, each with the name of its array."""

_SAMPLE_FILES = 2000
_MOST_ALIGNED = 64
"""More names than this are those of records, not of features."""
_MOST_SERIES = 16
_DIGITS = re.compile(r"\d+")
_FIRST_OF_MANY = re.compile(r"[\d_-]+|.*(?<!\d)0\d+")


def units_in(files: Iterable[Listed], source: Source) -> Iterator[Unit]:
    """For the files of one split."""
    labels = classes.labels_of(files, source.known_classes, bool(source.features))
    # label=FOLDER has said all that it had to.
    units = _units((one._replace(alias=None) if labels else one for one in files), source, labels)
    return _with_splits(units, source)


def units_of_stores(stores: Sequence[Listed], source: Source) -> Iterator[Unit]:
    """Folders that are each one file of arrays, as Zarr's are. Their first axis counts records."""
    groups: Iterable[Group]
    if any(one.alias for one in stores):
        groups = _by_alias(stores)
    elif _are_numbered_arrays(folders := [_as_folder(one) for one in stores], stores):
        numbered = sorted(zip(folders, stores, strict=True), key=lambda two: _number_of(two[0]))
        name = _shared_name(folders)
        groups = ([(one, name)] for _, one in numbered)
    elif stores and _are_aligned(stores):
        groups = [[(one, None) for one in stores]]
    else:
        groups = ([(one, None)] for one in stores)
    return _with_splits(map(_unit, groups), source)


def _as_folder(store: Listed) -> Listed:
    return store._replace(name=storage.unpacked_name(storage.parent(store.file.path)))


def _are_numbered_arrays(folders: Sequence[Listed], stores: Sequence[Listed]) -> bool:
    """As part-0.zarr and part-1.zarr are, if each is one array, which has no name of its own."""
    stems = [stem_of(one.name) for one in folders]
    if not stems or not (_is_series(folders) or classes.SHARD_WORDS.search(stems[0])):
        return False
    with open_unit(_unit([(stores[0], None)])) as opened:
        return list(opened) == stems[:1] and len(set(map(_series_of, folders))) == 1


def _with_splits(units: Iterator[Unit], source: Source) -> Iterator[Unit]:
    first = list(itertools.islice(units, 1))
    is_shared = any(_holds_splits(unit, source) for unit in first)
    for unit in itertools.chain(first, units):
        yield from _by_keys(unit) if is_shared else [unit]


def _units(files: Iterator[Listed], source: Source, labels: dict[str, str]) -> Iterator[Unit]:
    """The layout is told from the first files, so that a long listing is streamed."""
    sample = list(itertools.islice(files, _SAMPLE_FILES))
    everything = itertools.chain(sample, files)
    plain = [one for one in sample if _is_npy(one)]
    is_series = _is_series(plain) or _starts_series(sample, source)
    groups: Iterable[Group]
    if any(one.alias for one in sample):
        groups = _by_alias(list(everything))
        firsts = [group[0][0] for group in groups]
        is_record = len({stem_of(one.name) for one in firsts if _is_npy(one) and not one.given}) > 1
    elif labels and not plain:
        is_record = all(suffix_of(one.name) == NPZ for one in sample)
        groups = ([(one, None)] for one in everything)
    elif labels and not is_series:
        is_record = len({stem_of(one.name) for one in plain}) > 1
        name = None if not is_record else LONE_NAME
        groups = ([(one, name)] for one in everything)
    elif is_record := is_series:
        groups = _in_series(everything, _shared_name(plain))
    elif sample and _are_aligned(sample):
        groups = [[(one, None) for one in sample]]
    elif _are_nameless_features(sample):
        groups = [[(one, stem_of(one.name)) for one in sample]]
    else:
        groups = _in_folders(everything)
    is_record &= not any(classes.SHARD_WORDS.search(stem_of(one.name)) for one in plain[:1])
    for number, group in enumerate(groups):
        if number == 0:
            numbered = _is_series([one for one in sample if not _is_npy(one)])
            is_record = _is_record(_unit(group), source.declared, is_record, numbered)
        yield _unit(group, is_record, labels.get(storage.parent(group[0][0].name)))


def _unit(group: Group, is_record: bool = False, label: str | None = None) -> Unit:
    first = group[0][0]
    note = Note([name for _, name in group], is_record, first.split, label=label)
    return Unit(first.name, tuple(listed.file for listed, _ in group), note)


def _holds_splits(unit: Unit, source: Source) -> bool:
    """As mnist.npz does, unless the job asks for x_train by that name."""
    if Note.of(unit).split or Note.of(unit).is_record:
        return False
    with open_unit(unit) as opened:
        keys = [key for key in opened if split_in(key)]
    asked = {*(source.columns or ()), *map(source.declared.column_of, source.declared.features)}
    asked |= set(source.features)
    return len(set(map(without_split, keys))) < len(keys) and asked.isdisjoint(keys)


def _by_keys(unit: Unit) -> Iterator[Unit]:
    with open_unit(unit) as opened:
        splits = {key: split_in(key) for key in opened}
    strays = [key for key, split in splits.items() if not split]
    if len(strays) == len(splits):
        raise SourceError(
            f"the arrays of {unit.name} name no split, as those of the other files do.\n"
            "Rename them, or convert that file by itself."
        )
    remark = f"Left out the arrays in no split: {some(strays)}." if strays else ""
    for split in dict.fromkeys(filter(None, splits.values())):
        note = Note.of(unit)._replace(split=split, shared=True, remark=remark)
        yield Unit(f"{unit.name}:{split}", unit.files, note, split)


def _is_record(first: Unit, declared: Declared, by_names: bool, numbered: bool) -> bool:
    """A declared shape settles it. Numbered archives that hold single values are records, too."""
    with open_unit(first) as opened:
        shapes = {
            n: one.stored.shape for n, one in opened.items() if isinstance(one.stored, Stored)
        }
    for name, spec in declared.features.items():
        found = shapes.get(declared.column_of(name))
        if found is not None and "shape" in spec:
            shape = Feature._read_shape(spec["shape"])
            if found and len(shape) == len(found) - 1:
                return False
            if len(shape) == len(found) and shape[:1] in ([None], list(found[:1])):
                return True
    return by_names or (numbered and () in shapes.values())


def _is_npy(listed: Listed) -> bool:
    return suffix_of(listed.name) == NPY


def _is_series(files: Sequence[Listed]) -> bool:
    """Whether the names count files, as scan_1 and scan_2 do, and pixels_64 and labels_10 don't."""
    stems = {stem_of(one.name) for one in files}
    counts = len(set(map(_series_of, files))) < len(stems) or len(stems) > _MOST_SERIES
    return len(stems) > _MOST_ALIGNED or (counts and all(map(_DIGITS.search, stems)))


def _starts_series(files: Sequence[Listed], source: Source) -> bool:
    """A folder's 001.npy means what it will mean once 002.npy has come."""
    stems = {stem_of(one.name) for one in files}
    if len(stems) != 1 or stems & source.features.keys():
        return False
    are_found = all(_is_npy(one) and not one.given for one in files)
    return are_found and _FIRST_OF_MANY.fullmatch(stems.pop()) is not None


def _are_nameless_features(files: Sequence[Listed]) -> bool:
    """np.savez calls a lone array arr_0, so images.npz and labels.npz must name their own."""
    if not 1 < len(files) == len(set(map(_series_of, files))) <= _MOST_SERIES:
        return False
    for one in files:
        with open_unit(_unit([(one, None)])) as opened:
            if list(opened) != ["arr_0"]:
                return False
    return len(set(map(classes.kind_of, files))) > 1


def _series_of(listed: Listed) -> str:
    """`mask_007` and `mask-part-7` belong to the series `mask`."""
    return re.sub(r"[-_. ]*\d+", "", classes.SHARD_WORDS.sub("", stem_of(listed.name))).strip(
        "-_. "
    )


def _number_of(listed: Listed) -> tuple[int, ...]:
    return tuple(map(int, _DIGITS.findall(stem_of(listed.name))))


def _shared_name(files: Sequence[Listed]) -> str:
    names = set(map(_series_of, files))
    return (len(names) == 1 and names.pop()) or LONE_NAME


def _folders(files: Iterable[Listed]) -> Iterator[list[Listed]]:
    """A folder's own files, which the listing may interrupt with those of its subfolders."""
    pending: dict[str, list[Listed]] = {}
    for folder, run in itertools.groupby(files, lambda one: storage.parent(one.file.path)):
        for done in [one for one in pending if not f"{folder}/".startswith(f"{one}/")]:
            yield pending.pop(done)
        pending.setdefault(folder, []).extend(run)
    yield from pending.values()


def _in_series(files: Iterable[Listed], name: str) -> Iterator[Group]:
    """Files with one number, such as image_7.npy and mask_7.npy, belong together."""
    for folder in _folders(files):
        by_number: dict[tuple[int, ...], list[tuple[Listed, str]]] = {}
        for one in folder:
            by_number.setdefault(_number_of(one), []).append((one, _series_of(one) or LONE_NAME))
        series = {series for group in by_number.values() for _, series in group}
        paired = 1 < len(series) <= _MOST_SERIES and len(by_number) < len(folder)
        if paired and all(map(_is_npy, folder)):
            yield from (by_number[number] for number in sorted(by_number))
        else:
            ordered = sorted(folder, key=_number_of) if len(series) == 1 else folder
            yield from ([(one, name if _is_npy(one) else None)] for one in ordered)


def _in_folders(files: Iterable[Listed]) -> Iterator[Group]:
    for folder in _folders(files):
        together = folder if _are_aligned(folder) else list(filter(_is_npy, folder))
        if together:
            yield [(one, None) for one in together]
        if len(together) < len(folder):
            yield from ([(one, None)] for one in folder if not _is_npy(one))


def _are_aligned(files: Sequence[Listed]) -> bool:
    """Whether no two files hold an array of the same name."""
    if len(files) > _MOST_ALIGNED:
        return False
    seen: set[str] = set()
    for one in files if len(files) > 1 else ():
        with open_unit(_unit([(one, None)])) as opened:
            if not seen.isdisjoint(opened):
                return False
            seen.update(opened)
    return True


def _by_alias(files: Sequence[Listed]) -> list[Group]:
    """The first file of each name makes the first unit, and so on."""
    lanes: dict[str, list[Listed]] = {}
    for one in files:
        lanes.setdefault(one.alias or (stem_of(one.name) if _is_npy(one) else ""), []).append(one)
    for lane in lanes.values():
        if not lane[0].given and len({(storage.parent(o.name), _series_of(o)) for o in lane}) == 1:
            lane.sort(key=_number_of)
    (name, first), *others = lanes.items()
    for other, lane in others:
        if len(lane) != len(first):
            raise SourceError(
                f"{name or 'the unnamed source'} has {count(len(first), 'file')} and "
                f"{other or 'the unnamed source'} has {len(lane):,}, so they cannot be paired.\n"
                "Give each name the same number of files."
            )
        _refuse_strangers(first, lane)
    return [[(one, one.alias) for one in unit] for unit in zip(*lanes.values(), strict=True)]


def _refuse_strangers(first: list[Listed], second: list[Listed]) -> None:
    for a, b in zip(first, second, strict=True) if len(first) > 1 else ():
        if not (a.given or b.given) and _number_of(a) != _number_of(b):
            raise SourceError(
                f"{a.name} would be paired with {b.name}, which has another number.\n"
                "Check that no file is missing, and give partners the same number."
            )
