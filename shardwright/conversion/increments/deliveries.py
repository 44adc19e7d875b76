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
    if job.options.new_delivery:
        return True
    runs, on_missing = {one.span.name for one, _ in same}, job.options.on_missing
    # A delivery serves one run, so a folder that has served several is a standing source.
    if on_missing in ("replace", "drop") or len(runs) > 1:
        return False
    files = [(one.files[0], unit.files[0]) for one, unit in same]
    is_numbered = re.sub(r"\d+", "0", old) == re.sub(r"\d+", "0", new)
    is_dated = is_numbered and _DATE.search(new)
    # A sender may keep its files' times too, but only a renamed folder keeps their versions.
    if all(a.modified_ns == b.modified_ns and (a.is_same(b) or not is_dated) for a, b in files):
        return False
    is_series = is_dated or (len(job.sources) == 1 and _has_peers(old, new, runs, absent))
    if is_series and on_missing:
        return True
    if is_series or is_numbered or _differ_in_one_name(old, new):
        raise SchemaError(
            f"{new} has {count(len(same), 'file')} of {old} "
            f"({some((unit.name for _, unit in same), 3)}). The source may have moved, or a new "
            "delivery may repeat an old one; nothing was published.\n"
            "If it has moved, run once with --on-missing replace, which stores them once.\n"
            "To have the records of both, run with --on-missing keep --new-delivery."
        )
    return False


def _differ_in_one_name(old: str, new: str) -> bool:
    """As inbox/mon/events and inbox/tue/events do."""
    before, now = old.split("/"), new.split("/")
    return len(before) == len(now) and sum(map(str.__ne__, before, now)) == 1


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
