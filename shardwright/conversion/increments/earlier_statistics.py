"""The statistics of the latest few spans, with which a run is compared."""

import json
from collections.abc import Sequence

from shardwright import storage
from shardwright.conversion.plan import Plan
from shardwright.dataset.manifest import Span
from shardwright.errors import is_passing
from shardwright.reporting.compare_spans import Baseline, Earlier, compare
from shardwright.reporting.drift import Drift
from shardwright.reporting.sidecars import STATISTICS
from shardwright.reporting.statistics import Statistics
from shardwright.storage.threads import map_ahead

MEMBERS = "member_statistics.json"
"""In a span that was made of others: the statistics of the last of those, by name."""
_MOST_SPANS = 7
"""A week of nights."""


def baseline(plan: Plan) -> Baseline | None:
    """None unless the run adds to a data set."""
    base = plan.base
    if not (base.is_added_to and base.manifest):
        return None
    earlier = _latest(base.output, base.manifest.spans, base.manifest.originals)
    return Baseline(earlier, max(0, plan.of_source.rows - base.known_rows))


def drift_of(plan: Plan, span: str | None) -> Drift | None:
    """As the span that the run published tells it, if there is one."""
    if span and plan.base.is_added_to:
        told = _read(storage.join(plan.base.output, span, STATISTICS)).get("drift")
        return Drift.model_validate(told) if told else None
    return compare(found, {}) if (found := baseline(plan)) else None


def of_members(output: str, old: Sequence[Span], members: Sequence[Span]) -> dict[str, bytes]:
    """The file for a span that is made of these members of the old ones."""
    kept = {one.span.name: one.numbers for one in _latest(output, old, members)}
    return {MEMBERS: json.dumps(kept).encode()}


def _latest(output: str, holders: Sequence[Span], originals: Sequence[Span]) -> list[Earlier]:
    chosen = {one.name: one for one in [one for one in originals if one.records][-_MOST_SPANS:]}

    def held_by(span: Span) -> dict[str, Statistics]:
        found = _read(storage.join(output, span.name, MEMBERS if span.members else STATISTICS))
        return found if span.members else {span.name: found}

    needed = (span for span in holders if any(one.name in chosen for one in span.originals))
    numbers = {k: v for own in map_ahead(held_by, needed, _MOST_SPANS) for k, v in own.items()}
    return [Earlier(span, numbers.get(name, {})) for name, span in chosen.items()]


def _read(path: str) -> Statistics:
    """Lost statistics must not hold back new records. The manifest still tells the rows."""
    try:
        found = json.loads(storage.read_bytes(path))
    except (OSError, ValueError) as error:
        if is_passing(error):
            raise
        return {}
    if not isinstance(found, dict):
        return {}
    return found
