"""What the gathering steps pass to one another, and what the run reports in the end."""

from collections import Counter
from dataclasses import dataclass, field

from shardwright.conversion.increments.source_lists import Converted
from shardwright.conversion.increments.stable_splits import Dealing
from shardwright.conversion.receipts import Receipt
from shardwright.conversion.resolve_schema import Draft
from shardwright.dataset.manifest import Manifest, parse_manifest
from shardwright.records.parts import Part
from shardwright.records.spills import Block
from shardwright.sources.survey import Survey


@dataclass
class State:
    base: bytes | None
    """The manifest as this run found it. Publishing succeeds only while it is still that."""
    output: str
    format: str = ""
    shuffle_rows: bool = False
    adds: bool = False
    """Whether the published schema, and with it the label ids, must be kept."""
    kept_spans: list[str] = field(default_factory=list)
    """The published spans that stay."""
    missing: list[str] = field(default_factory=list)
    """Deleted source files whose records stay."""
    carried: list[Converted] = field(default_factory=list)
    """Those of them whose span is replaced, so that their records move to the new one."""
    overwrite_loss: str = ""
    """A sentence on the records that could not be converted again."""
    key_types: dict[str, str] = field(default_factory=dict)
    """The dtypes that published split keys had, where the manifest does not tell."""
    dealing: Dealing = field(default_factory=Dealing)
    notes: list[str] = field(default_factory=list)
    extents: list[str] = field(default_factory=list)
    """Where the described units are stashed."""
    survey: Survey = field(default_factory=Survey)
    draft: Draft | None = None
    row_overhead: int = 0
    """The bytes of frame, keys and tags that a record adds to its values."""
    recipe: str | None = None
    """Where it is stashed. None if there is nothing to convert."""
    bucket_bytes: int = 0
    refining: list[int] = field(default_factory=list)
    """For each item of the current pass, the bucket that it divides."""
    read: int = 0
    rejected: int = 0
    repairs: Counter[str] = field(default_factory=Counter)
    reused_tasks: int = 0
    attachments: dict[str, list[str]] = field(default_factory=dict)
    """The files of each kind that tasks left beside their parts, in order."""
    strata: list[tuple[list[Block], list[int]]] = field(default_factory=list)
    """Each task's rows and their count for each label, while they wait for their splits."""
    buckets: list[list[Block]] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)

    @property
    def manifest(self) -> Manifest | None:
        return None if self.base is None else parse_manifest(self.base, self.output)

    def collect(self, receipts: list[Receipt]) -> None:
        """Takes over what a pass wrote."""
        self.reused_tasks += sum(receipt.reused for receipt in receipts)
        self.parts += [part for receipt in receipts for part in receipt.parts]
        for receipt in receipts:
            for kind, name in receipt.attachments.items():
                self.attachments.setdefault(kind, []).append(name)
        if any(receipt.blocks for receipt in receipts):
            self.buckets = into_buckets(receipts)


def into_buckets(receipts: list[Receipt]) -> list[list[Block]]:
    buckets: dict[int, list[Block]] = {}
    for receipt in receipts:
        for block in receipt.blocks:
            buckets.setdefault(block.bucket, []).append(block)
    return [buckets[number] for number in sorted(buckets)]
