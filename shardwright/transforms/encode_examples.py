"""Rows as serialized records, for a sink of the user's own."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from shardwright.conversion.check_elements import Checker
from shardwright.errors import UsageError
from shardwright.transforms.bundles import count, in_lists


class EncodeExamples(beam.PTransform):
    """Gives each row as the serialized Example or SequenceExample that `convert` would store.

    It takes what `CheckSchema` takes or gives as `.valid`. A row that does not fit fails the
    pipeline. Counts `records_encoded` and `bytes_encoded`.

    Args:
      schema: a `Schema`, a mapping or a file, which names or drops each column.
    """

    def __init__(self, schema: Any) -> None:
        super().__init__()
        self._checker = Checker.of(schema)
        if self._checker.declared.group_by:
            raise UsageError(
                "the schema has `group_by`, and EncodeExamples makes a record of each row.\n"
                "Use WriteDataset, or group the rows first and declare their lists."
            )

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        return in_lists(elements) | "Encode" >> beam.FlatMap(_encode, self._checker)


def _encode(elements: list[Any], checker: Checker) -> Iterator[bytes]:
    for records in checker.encode(elements):
        count("records_encoded", len(records))
        count("bytes_encoded", sum(map(len, records)))
        yield from records
