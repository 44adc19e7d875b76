"""What a conversion reports."""

from pydantic import Field

from shardwright.dataset.manifest import Split
from shardwright.reporting.drift import Drift
from shardwright.schemas.documents import Document


class Upkeep(Document):
    """What pruning and compacting did, or with `dry_run` would do."""

    output: str
    dry_run: bool = False
    pruned: list[str]
    """The spans whose records were removed."""
    pruned_records: int
    rewritten: list[list[str]]
    """For each new span, those that it was made of."""
    written: list[str] = Field(default_factory=list)
    """The new spans. A dry run has no names for them."""
    replaced: list[str]
    """The spans whose folders are no longer part of the data set."""
    spans: int
    records: int
    """Of the data set afterwards."""


class Result(Document):
    output: str
    finished: bool = True
    """False if the job was only submitted or checked. Then `notes` says which."""
    span: str | None = None
    """The span that this run published. None if there was nothing new."""
    read: int = 0
    written: int = 0
    """Source rows in the records; with `rejected` and `left_out`, they add up to `read`."""
    rejected: int = 0
    left_out: int = 0
    """Good rows that `last` or `window` put in no record."""
    dropped: int = 0
    """Inputs for which the user's function gave nothing."""
    added: int = 0
    """Its outputs past the first of each input. They count beside `read`."""
    records: int = 0
    """Fewer than `written` when rows are grouped."""
    shards: int = 0
    bytes: int = 0
    splits: dict[str, Split] = Field(default_factory=dict)
    features: dict[str, str] = Field(default_factory=dict)
    """The dtype and shape of each, in words."""
    classes: dict[str, list[str]] = Field(default_factory=dict)
    """Each label's names, in the order of their ids. The schema has those past the first 1,000."""
    verified: bool = False
    repairs: dict[str, int] = Field(default_factory=dict)
    replaced: list[str] = Field(default_factory=list)
    """The spans that this run removed."""
    missing: list[str] = Field(default_factory=list)
    """Deleted source files whose records were kept."""
    drift: Drift | None = None
    """None unless the run added to a data set, or found nothing to add."""
    upkeep: Upkeep | None = None
    """Of `keep_last`, `older_than` and `compact`."""
    upkeep_error: str | None = None
    """Why that failed, after the records were published."""
    reused_tasks: int = 0
    notes: list[str] = Field(default_factory=list)
    seconds: float = 0.0
    load: str = ""
    """The line of Python that loads the data set."""
