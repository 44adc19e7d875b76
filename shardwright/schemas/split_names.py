"""The words that name a split, and the one rule by which the names of files divide a source."""

import functools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

_WORDS = r"train(?:ing|val)?|val(?:id(?:ation|ate)?)?|test(?:ing)?|dev|eval(?:uation)?|holdout"
_ENDING = r"(?:[ _-]?(?:set|data|images))?"
_WHOLE = re.compile(
    rf"(?:seg_|(?:split|set|subset)=)?({_WORDS}){_ENDING}(?:20\d\d)?", re.IGNORECASE
)
# After a separator, or as in KDDTrain and xtrain.
_WITHIN = re.compile(
    rf"(?:(?<![^\W_])|(?=Train|Test|Valid)|(?<=\b[xyXY]))(?i:({_WORDS})(?:set|data)?)(?![a-z])(?!(?<=[A-Z])[A-Z])"
)
_KEYED = re.compile(r"(?:^|/)split=([^\W_]\w*)/")
_HUB_SHARD = re.compile(r"(\w+)-\d{5}-of-\d{5}(?:-\w+)?\.parquet")


def split_of(folder: str) -> str | None:
    """The split that a whole name stands for, as `Train`, `test_set` and `split=val` do."""
    named = _WHOLE.fullmatch(folder)
    return named[1].lower() if named else None


def split_in(name: str) -> str | None:
    """The split that a part of a name tells of, as in `mnist_test.csv`, if there is just one."""
    words = {word.lower() for word in _WITHIN.findall(name)}
    return words.pop() if len(words) == 1 else None


def without_split(name: str) -> str:
    """`x_train` and `train/x` are both `x`."""
    return re.sub(r"([-_./ ])[-_./ ]+", r"\1", _WITHIN.sub("", name)).strip("-_./ ")


class Hint(NamedTuple):
    """What one file's path says of its split."""

    folder: str | None
    """By a folder that is named for nothing else."""
    word: str | None
    """By a part of its own name, or of a folder's."""
    slot: str | None
    """By a form in which any word is a split: the Hub's names, and `split=` folders."""


def hint_of(name: str) -> Hint:
    """For a path below the source."""
    folders, _, base = name.rpartition("/")
    folder, folder_word = _folder_hint(folders)
    word, hub = split_in(base), _HUB_SHARD.fullmatch(base)
    shard = hub[1].lower() if hub else None
    if word and shard and shard.startswith(f"{word}_"):
        word = shard
    keyed = _KEYED.search(name)
    slot = (word or shard) if shard else keyed[1].lower() if keyed else None
    return Hint(folder, word or folder_word, slot)


@functools.lru_cache(maxsize=1 << 12)
def _folder_hint(path: str) -> tuple[str | None, str | None]:
    folders = path.split("/")[::-1]
    # mode=train beside mode=bus is a column's value.
    words = (split_in(folder) for folder in folders if "=" not in folder)
    return next(filter(None, map(split_of, folders)), None), next(filter(None, words), None)


def divide(hints: Collection[Hint]) -> dict[Hint, str | None]:
    """The split of each kind of file. Empty if the source is not divided; None is for no split."""
    words = {hint.word for hint in hints}
    if len({hint.folder for hint in hints}) == 1 and len(words - {None}) > 1 and None not in words:
        return {hint: hint.word for hint in hints}
    splits = {hint: hint.folder or hint.word for hint in hints}
    if any(hint.slot and splits[hint] for hint in hints):
        splits = {hint: split or hint.slot for hint, split in splits.items()}
    # A word that every file has, as in blood_test_1.csv, sets none apart.
    is_divided = len(set(splits.values())) > 1 or any(hint.folder for hint in hints)
    return splits if is_divided else {}


def splits_of(names: Sequence[str]) -> list[str | None]:
    """Each file's split: all `train` if the names divide nothing, and None for a file in none."""
    hints = list(map(hint_of, names))
    splits = divide(set(hints))
    return [splits.get(hint, "train") for hint in hints]
