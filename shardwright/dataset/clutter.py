"""What a listing leaves out: the names that hold no data, and second names of one file."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from shardwright import storage
from shardwright.dataset.file_columns import Walked
from shardwright.dataset.table_folders import Rule
from shardwright.errors import count

NO_DATA = re.compile(
    r"(?P<unfinished>_temporary|_staging|_tmp(\..*)?|beam-temp-.*|_impala_insert_staging|__magic.*"
    r"|incomplete\..*|[^.].*\.(te?mp|part|partial|crdownload|_COPYING_|in(complete|progress).*))"
    r"|\.(?!z(array|group)$).*|~\$.*|.*~|__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN|(?i:thumbs\.db|desktop\.ini)"
    # What Spark, Hadoop and Dask leave beside their output.
    r"|_SUCCESS|_(common_|spark_)?metadata|_(started|committed)_.*|.*_\$folder\$",
    re.DOTALL,
)
_TABLE = re.compile(r"(?i)\.(parq|pq|csv|tsv|arrow|feather|ipc|tfr|rec)[^/]*$|/[^./]*$")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
COPY = "a compressed copy of a file that is read"
SECOND_NAME = "another name for a file that is read"
_NAMED = 5


@dataclass
class LeftOut:
    """What a walk passed over, by reason."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)

    def add(self, reason: str, names: list[str], total: int = 1) -> None:
        self.counts[reason] += total
        self.examples[reason] = [*self.examples.get(reason, ()), *names][:_NAMED]

    def merge(self, later: "LeftOut") -> None:
        for reason, total in later.counts.items():
            self.add(reason, later.examples[reason], total)

    def notes(self) -> list[str]:
        return [
            f"Skipped as {reason}: {', '.join(self.examples[reason])}"
            + (f" and {count(total - _NAMED, 'other')}." if total > _NAMED else ".")
            for reason, total in self.counts.items()
            if reason
        ]


def why_not(name: str, rules: list[Rule], is_asked_for: bool) -> str | None:
    if not is_asked_for and (clutter := NO_DATA.fullmatch(name)):
        return "unfinished" if clutter["unfinished"] else "hidden, or a tool's marker"
    for rule in rules:
        if rule.is_stale(name):
            return rule.reason
    return None


def is_plain(name: str) -> bool:
    """Whether a file counts whatever lies beside it."""
    return not (NO_DATA.fullmatch(name) or name.endswith(_COMPRESSED))


def decompressed(name: str) -> str:
    return name.rpartition(".")[0] if name.endswith(_COMPRESSED) else ""


def doubles(
    found: Sequence[Walked], shared: str, roles: Sequence[str | None], left_out: LeftOut
) -> set[Walked]:
    """Of the names that give the same records, the file's own stays, or else the first.

    `shared` and `roles` are those of the walk's `Reach`.
    """
    linked = {inode for _, _, inode, is_linked in found if is_linked and inode}
    names = Counter(inode for _, _, inode, _ in found if inode in linked)
    alike, doubles, start = defaultdict(list), set(), len(shared) - 1
    for position, (number, (path, size, *_), inode, _) in enumerate(found):
        if names[inode] > 1 and size:
            is_link = storage.real_path(path) != storage.real_path(shared) + path[start:]
            key = inode, size, roles[number], _meaning(path)
            alike[key].append((is_link, "/latest" in path[start:], position, path))
    for _, *others in map(sorted, alike.values()):
        for *_, position, path in others:
            left_out.add(SECOND_NAME, [path[start + 1 :]])
            doubles.add(found[position])
    return doubles


def _meaning(path: str) -> tuple[str, ...]:
    """What a file's place adds to its records: a table's partitions, or else a class."""
    if _TABLE.search(path):
        return tuple(name for name in storage.real_path(path).split("/")[:-1] if "=" in name)
    return (storage.basename(storage.real_path(storage.parent(path))),)
