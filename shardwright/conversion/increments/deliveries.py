"""Telling a source that has moved from the next delivery, where both would hold the same files."""

import re

from shardwright.conversion.increments.source_lists import Converted
from shardwright.conversion.job import Job
from shardwright.errors import SchemaError, count, some
from shardwright.sources.base import Unit

_DATE = re.compile(r"(19|20)\d\d[-_./]?(0\d|1[0-2])")


def is_next_delivery(
    job: Job, old: str, new: str, same: list[tuple[Converted, Unit]], absent: list[Converted]
) -> bool:
    """Whether files that are the same in both folders are new all the same. Stops if in doubt."""
    runs = {one.span.name for one, _ in same}
    # A delivery serves one run, so a folder that has served several is a standing source.
    if job.options.on_missing in ("replace", "drop") or len(runs) > 1:
        return False
    files = [(one.files[0], unit.files[0]) for one, unit in same]
    kept_times = all(before.modified_ns == now.modified_ns for before, now in files)
    is_numbered = re.sub(r"\d+", "0", old) == re.sub(r"\d+", "0", new)
    if is_numbered and _DATE.search(new):
        # A sender may keep its files' times too, but only a renamed folder keeps their versions.
        is_doubtful = not (kept_times and all(before.is_same(now) for before, now in files))
    else:
        is_series = is_numbered or (len(job.sources) == 1 and _has_peers(old, new, runs, absent))
        is_doubtful = is_series and not kept_times
    if is_doubtful and not job.options.on_missing:
        raise SchemaError(
            f"{new} has {count(len(same), 'file')} of {old} "
            f"({some((unit.name for _, unit in same), 3)}). The source may have moved, or a new "
            "delivery may repeat an old one; nothing was published.\n"
            "If it has moved, run once with --on-missing replace, which stores them once.\n"
            "To have the records of both, run with --on-missing keep."
        )
    return is_doubtful


def _has_peers(old: str, new: str, runs: set[str], absent: list[Converted]) -> bool:
    """Whether other runs have read other folders beside these two."""
    above = old
    while above and not new.startswith(f"{above}/"):
        above = above.rpartition("/")[0]
    return old.count("/") == new.count("/") and any(
        one.path.startswith(f"{above}/") and not one.path.startswith((f"{old}/", f"{new}/"))
        for one in absent
        if one.span.name not in runs
    )
