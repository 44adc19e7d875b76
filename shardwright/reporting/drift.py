"""How a run's rows differ from those of the spans before it."""

from pydantic import Field

from shardwright.schemas.documents import Document


class Share(Document):
    now: float
    before: float
    change: float
    """`now` less `before`."""


class Range(Document):
    """Times are text, and have no mean."""

    min: int | float | str
    max: int | float | str
    min_before: int | float | str
    max_before: int | float | str
    mean: float | None = None
    mean_before: float | None = None
    shift: float | None = None
    """Of the mean, in earlier standard deviations. None for what always moves, as an id does."""


class Classes(Document):
    distance: float
    """The share of the values that would have to change class for the shares to agree."""
    shares: dict[str, Share]
    """Those that changed most."""
    new: list[str]
    missing: list[str]


class FeatureDrift(Document):
    nulls: Share
    nan: Share | None = None
    ranges: dict[str, Range] = Field(default_factory=dict)
    """Of its `values`, and of its `lengths`, `width`, `height` or `seconds`."""
    classes: Classes | None = None


class Alert(Document):
    kind: str
    """`no_rows`, `rows`, `nulls`, `nan`, `range` or `classes`."""
    feature: str | None = None
    text: str


class Drift(Document):
    spans: list[str]
    """Those compared with."""
    rows: int
    """The source rows that are new, without those that were only converted again."""
    usual_rows: int
    """The median of those spans."""
    rows_ratio: float
    max_null_change: float = 0
    max_shift: float = 0
    max_class_distance: float = 0
    """Each over all the features, and without its sign."""
    alerts: list[Alert] = Field(default_factory=list)
    """What stands out."""
    features: dict[str, FeatureDrift] = Field(default_factory=dict)
