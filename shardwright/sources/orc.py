"""ORC files."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import pyarrow as pa

from shardwright import storage
from shardwright.errors import SourceError, some
from shardwright.schemas.inference import infer_columns
from shardwright.sources.arrow import as_batches, columns_with_nulls, rows_between
from shardwright.sources.base import Batch, Description, Piece, Unit, reading
from shardwright.sources.signed import SignedSource

_TRANSACTIONAL = {"operation", "originalTransaction", "bucket", "rowId", "row"}


class Orc(SignedSource):
    name: ClassVar[str] = "orc"
    suffixes: ClassVar[tuple[str, ...]] = (".orc",)
    signature: ClassVar[bytes] = rb"ORC(?![ -~]{5})"  # Not text that starts so.

    def describe(self, unit: Unit) -> Description:
        """Reads every stripe, since Arrow tells neither their rows nor their nulls."""
        cuts, unsure = [], set()
        with _opened(unit) as file:
            if _TRANSACTIONAL.issubset(file.schema.names):
                raise SourceError(
                    f"{unit.name} is part of a transactional Hive table, whose files include "
                    "deleted rows.\nExport its current version, and convert that.",
                    {"file": unit.name},
                )
            fields = [one for one in file.schema if one.name in (self.columns or [one.name])]
            names = [one.name for one in fields]
            for stripe in _stripes(file, [n for n in names if not self._is_dropped(n)]):
                cuts.append((len(stripe), stripe.nbytes))
                unsure |= columns_with_nulls(stripe)
            starts = [0, *itertools.accumulate(rows for rows, _ in cuts)]
            nbytes = sum(nbytes for _, nbytes in cuts)
            features = infer_columns(fields)
            return Description(
                features, starts[-1], nbytes, cuts, frozenset(unsure), file.schema, starts
            )

    def _is_dropped(self, column: str) -> bool:
        return all(spec.get("drop") for spec in self.declared.specs_for(column).values())

    def read(self, pieces: Sequence[Piece], columns: Sequence[str]) -> Iterator[Batch]:
        for unit, start, stop in pieces:
            skipped = sum(row <= start for row in unit.note) - 1
            with _opened(unit) as file:
                rows = rows_between(
                    _stripes(file, columns, skipped), unit.note[skipped], start, stop
                )
                yield from as_batches(rows, columns, unit.name, start)


@contextlib.contextmanager
def _opened(unit: Unit) -> Iterator[Any]:
    from pyarrow import orc

    with reading(unit.name, "ORC", UnicodeError), storage.open_input(unit.files[0].path) as file:
        opened = orc.ORCFile(file)
        try:
            yield opened
        except pa.ArrowException as error:
            if "out of range for nanosecond" not in str(error):
                raise
            timed = some(one.name for one in opened.schema if "timestamp" in str(one.type))
            raise SourceError(
                f"{unit.name} has a timestamp outside the years 1677 to 2262, in one of these "
                f"columns: {timed}; nothing was published.\nLeave it out with --columns.",
                {"file": unit.name},
            ) from None


def _stripes(file: Any, columns: Sequence[str], skip: int = 0) -> Iterator[Any]:
    # Without a column, a stripe has no rows. With a dot, a name would be taken for a path.
    names = [name for name in file.schema.names if name in columns] or file.schema.names[:1]
    for number in range(skip, file.nstripes):
        stripe = file.read_stripe(number, None if any("." in name for name in names) else names)
        stripe.validate(full=True)
        yield stripe
