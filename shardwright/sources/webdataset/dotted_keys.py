"""Telling keys that hold dots, as `cat.1` does, from suffixes that do, as `left.jpg` does."""

from collections import Counter

from shardwright.errors import SourceError, count, some

Name = tuple[str, str]
"""A member's key and suffix."""


def at_last_dot(key: str, suffix: str) -> Name:
    middle, dot, last = suffix.rpartition(".")
    return key + dot + middle, last


def refuse_dotted_keys(names: list[Name], path: str) -> None:
    """Of names that were cut at their first dots, if the last would give samples more alike."""
    if not (dotted := Counter(suffix for _, suffix in names if "." in suffix)):
        return
    recut = [at_last_dot(*name) for name in names]
    (keys, suffixes), (new_keys, new_suffixes) = (
        map(dict.fromkeys, zip(*one, strict=True)) for one in (names, recut)
    )
    cells, new_cells = len(keys) * len(suffixes), len(new_keys) * len(new_suffixes)
    if max(dotted.values()) > max(1, len(keys) / 2):
        # Most samples share a suffix, as features do. But so do the numbered frames of clips.
        are_numbered = all(any(map(str.isdigit, one.rpartition(".")[0])) for one in dotted)
        is_doubtful = are_numbered and len(new_suffixes) > 1 and len(new_keys) > len(keys)
    else:
        is_doubtful = new_cells < cells or len(new_keys) > len(keys)
    if is_doubtful and new_cells <= cells:
        raise SourceError(
            f"the keys in {path} may hold dots; nothing was published.\n"
            f"  --key-end last-dot   gives {count(len(new_keys), 'sample')} "
            f"({some(new_keys, 2)}) with {some(new_suffixes, 4)}\n"
            f"  --key-end first-dot  gives {count(len(keys), 'sample')} "
            f"({some(keys, 2)}) with {some(suffixes, 4)}, as the webdataset library does",
            {"file": path},
        )
