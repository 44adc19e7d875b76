"""The words that name a split, and the one rule by which the names of files divide a source."""

import functools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

_WORDS = (
    r"train(?:ing|val)?|val(?:id(?:ation|ate)?)?|test(?:ing)?|dev|eval(?:uation)?|holdout|trn|tst"
)
_IN_FULL = {"trn": "train", "tst": "test"}
_ENDING = r"(?:[ _-]?(?:set|data|images))?"
_WHOLE = re.compile(
    rf"(?:seg_|(?:split|set|subset)=)?({_WORDS}){_ENDING}(?:20\d\d)?", re.IGNORECASE
)
# After a separator, or as in KDDTrain and xtrain.
_WITHIN = re.compile(
    rf"(?:(?<![^\W_])|(?=Train|Test|Valid)|(?<=\b[xyXY]))(?i:({_WORDS})(?:set|data)?)(?![a-z])(?!(?<=[A-Z])[A-Z])"
)
_TELLING = re.compile(f"{_WORDS}|-of-", re.IGNORECASE)
_GLUED = re.compile(r"train(?:ing)?|test(?:ing)?|valid(?:ation)?")
_KEYED = re.compile(r"(?:^|/)split=([^\W_]\w*)/")
_HUB_SHARD = re.compile(r"(\w+)-\d{5}-of-\d{5}(?:-\w+)?\.parquet")


def split_of(folder: str) -> str | None:
    """The split that a whole name stands for, as `Train`, `test_set` and `split=val` do."""
    named = _WHOLE.fullmatch(folder)
    return _spelled(named[1]) if named else None


def split_in(name: str) -> str | None:
    """The split that a part of a name tells of, as in `mnist_test.csv`, if there is just one."""
    words = split_words(name)
    return words.pop() if len(words) == 1 else None


def may_tell(base: str) -> bool:
    """False if a file of this name has the hint of its folder."""
    return bool(_TELLING.search(base))


def split_words(name: str) -> set[str]:
    return set(map(_spelled, _WITHIN.findall(name)))


def _spelled(word: str) -> str:
    return _IN_FULL.get(word.lower(), word.lower())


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
    glued: tuple[str, str] | None = None
    """The rest and the word of `fraudtest`, which is a split only beside a `fraudtrain`."""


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
    glued = None
    if not (word or folder) and (found := _GLUED.search(stem := base.lower().partition(".")[0])):
        glued = re.sub(r"[\W\d_]", "", stem.replace(found[0], "", 1)), found[0]
    return Hint(folder, word or folder_word, slot, glued)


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
    rests = Counter(rest for rest, _ in {hint.glued for hint in hints if hint.glued})
    splits |= {one: one.glued[1] for one in hints if one.glued and rests[one.glued[0]] > 1}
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
