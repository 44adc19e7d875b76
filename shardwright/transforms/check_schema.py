"""Dividing a PCollection into the rows that fit a schema, and those that do not."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa

from shardwright.conversion.check_elements import Checker
from shardwright.transforms.bundles import count, in_lists


class CheckSchema(beam.PTransform):
    """Checks Arrow batches, dicts or Beam rows as `convert` does, and gives two PCollections.

    `.valid` has Arrow batches in the schema's types, with labels as names and images ready to
    store. `.rejected` has a dict for each bad row: its `record`, the `feature` and the `reason`.
    Counts `records_valid` and `records_rejected`.

    Args:
      schema: a `Schema`, a mapping or a file. Columns that it does not name pass through.
    """

    def __init__(self, schema: Any) -> None:
        super().__init__()
        self._checker = Checker.of(schema)

    def expand(self, elements: beam.PCollection) -> Any:
        check = beam.FlatMap(_check, self._checker).with_outputs("rejected", main="valid")
        outputs = in_lists(elements) | "Check" >> check
        outputs.valid.element_type, outputs.rejected.element_type = pa.RecordBatch, dict[str, Any]
        # So that a WriteDataset with the same schema does not rename or rotate a second time.
        outputs.valid.checked_by = self._checker.declared
        return outputs


def _check(elements: list[Any], checker: Checker) -> Iterator[Any]:
    for one in checker.check(elements):
        if isinstance(one, dict):
            count("records_rejected")
            yield beam.pvalue.TaggedOutput("rejected", one)
        else:
            count("records_valid", len(one))
            yield one
