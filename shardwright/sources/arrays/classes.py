"""Whether the folders that hold array files are classes."""

import itertools
import re
from collections.abc import Collection, Iterable

from shardwright import storage
from shardwright.errors import SourceError, some
from shardwright.schemas.split_names import split_in
from shardwright.sources.arrays.features import LABEL, form_of
from shardwright.sources.arrays.files import NPY, Note, open_unit, stem_of
from shardwright.sources.base import Listed, Unit, suffix_of
from shardwright.sources.images.folder_layout import is_delivery, places_of
from shardwright.sources.images.folder_pairs import refuse_masks

_ROLES = re.compile(r"[xy]|(input|feature|image|label|target|mask|output)s?", re.IGNORECASE)
SHARD_WORDS = re.compile(r"(?<![a-z])(part|shard|chunk|batch)(?![a-z])", re.IGNORECASE)
_LABELS = re.compile(r"y|(label|target)s?|class(es)?", re.IGNORECASE)
_NUMBER = re.compile(r"\d")
_SAMPLE_FILES = 8
_PAIR = "Pair them by name, as in image=FOLDER mask=FOLDER."


def labels_of(files: Iterable[Listed], known: Collection[str], adds: bool) -> dict[str, str]:
    """The class of each folder, if they are classes."""
    tops, samples, names, split = dict[str, str](), dict[str, list[Listed]](), set(), ""
    for one in files:
        if one.alias not in (None, LABEL):
            return {}
        tops[folder := storage.parent(one.name)], split = one.top, one.split
        names.add(one.alias)
        if len(samples.setdefault(folder, [])) < _SAMPLE_FILES:
            samples[folder].append(one)
    outermost = LABEL in names
    if len(names) > 1 or not any(tops):
        return {}
    firsts = list(itertools.chain(*samples.values()))
    are_plain = {suffix_of(one.name) == NPY for one in firsts}
    if len(are_plain) > 1:
        return {}
    if not outermost and not (
        _hold_records(samples.values()) if True in are_plain else _lack_labels(firsts, known, adds)
    ):
        return {}
    if not outermost and not adds:
        # image_1.npy beside image_1_mask.npy are read as a pair, so only folders are compared.
        bases = {f: [storage.basename(o.name) for o in sample] for f, sample in samples.items()}
        refuse_masks(bases, _PAIR, within_folders=False)
    places = places_of(tops, tops, known, outermost, settled=True)
    labels = {folder: place.label for folder, place in places.items()}
    found = set(filter(None, labels.values()))
    if not outermost and found.isdisjoint(known):
        are_roles = len(found) > 1 and all(map(_ROLES.fullmatch, found))
        stems = {stem_of(sample[0].name) for sample in samples.values()}
        if are_roles and len(stems) == 1 and not adds:
            raise SourceError(
                f"the folders {some(sorted(found))} seem to hold features of the same records; "
                f"nothing was published.\n{_PAIR}"
            )
        is_lone = len(found) < 2 and not (split and found and not any(map(split_in, found)))
        if is_lone or all(map(is_delivery, found)) or are_roles:
            return {}
    if strays := [samples[folder][0].name for folder, place in places.items() if place.stray]:
        raise SourceError(
            f"{some(strays)} lies beside the class folders ({some(sorted(found))}); nothing was "
            "published.\nMove it into one, or give only the class folders as the source."
        )
    return {folder: label for folder, label in labels.items() if label}


def _hold_records(samples: Collection[list[Listed]]) -> bool:
    """Not if a folder holds several features, as x.npy and y.npy are."""
    stems = [[stem_of(one.name) for one in sample] for sample in samples]
    everywhere = list(itertools.chain(*stems))
    if all(map(_NUMBER.search, everywhere)) or len(set(everywhere)) == 1:
        return True
    if any(map(_ROLES.fullmatch, everywhere)):
        return False
    kinds = {kind_of(one) for one in itertools.islice(itertools.chain(*samples), _SAMPLE_FILES)}
    if len(kinds) == 1 and len(stems) > 1 and all(one == stems[0] for one in stems):
        name = stems[0][0]
        raise SourceError(
            f"each folder holds {some(stems[0])}, which may be features, or records of the "
            "folder's class; nothing was published.\nFor records, give the source as "
            f"label=FOLDER. For features, name each, as in {name}='FOLDER/*/{name}.npy'."
        )
    return len(kinds) == 1


def _lack_labels(archives: list[Listed], known: Collection[str], adds: bool) -> bool:
    """Not if the archives are parts of a table, or hold their own labels."""
    stems = {stem_of(one.name) for one in archives}
    if adds and not known:
        return False
    if any(map(SHARD_WORDS.search, stems)) or not (known or any(map(_NUMBER.search, stems))):
        return False
    unit = Unit(archives[0].name, (archives[0].file,), Note([None], True))
    with open_unit(unit) as opened:
        return not any(map(_LABELS.fullmatch, opened))


def kind_of(listed: Listed) -> object:
    unit = Unit(listed.name, (listed.file,), Note([None], True))
    with open_unit(unit) as opened:
        form = form_of(next(iter(opened.values())).stored, True, 1)
    return form if isinstance(form, str) else (form[0], len(form[1]))
