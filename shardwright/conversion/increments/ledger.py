"""One file that spares a run a request for each span, and remembers the pruned source files.

It is a zip archive of copies of the spans' lists of sources and keys. The newest few spans are left
out, so that it is not written again each night. Only the copies know of a move.
"""

import contextlib
import io
import zipfile
import zlib
from collections.abc import Iterator, Sequence

from shardwright import storage
from shardwright.dataset.manifest import Span, ledger_name
from shardwright.errors import OutputError, is_passing
from shardwright.storage.threads import map_ahead

PRUNED = "pruned.jsonl.gz"
_BAD_ARCHIVE = (zlib.error, zipfile.BadZipFile)
_MOST_LEFT_OUT = 4
_MOST_BYTES = 1 << 20
"""A larger file is worth a request of its own. An empty entry stands for it."""


class Ledger:
    def __init__(
        self, output: str, name: str | None = None, amended: dict[str, bytes] | None = None
    ) -> None:
        """`amended` has entries that this run puts in the place of the file's."""
        self.output, self.name, self._is_amended = output, name, bool(amended)
        self.path = storage.join(output, name or "")
        self._entries: dict[str, bytes] = {}
        if name:
            with (
                reading(self.path),
                zipfile.ZipFile(io.BytesIO(storage.read_bytes(self.path))) as z,
            ):
                self._entries = {entry.filename: z.read(entry) for entry in z.infolist()}
        self._entries |= amended or {}

    def read(self, span: Span, file: str) -> bytes:
        entry = f"{span.name}/{file}"
        return self._entries.get(entry) or storage.read_bytes(storage.join(self.output, entry))

    @property
    def pruned(self) -> bytes:
        """A list of sources."""
        return self._entries.get(PRUNED, b"")

    def updated(
        self, run_id: str, spans: Sequence[Span], files: Sequence[str], pruned: bytes
    ) -> str | None:
        """The name of the ledger for these spans, which is a new one if need be."""
        wanted = [f"{span.name}/{file}" for span in spans for file in files]
        lacking = [entry for entry in wanted if entry not in self._entries]
        if not (pruned or self._is_amended) and len(lacking) <= _MOST_LEFT_OUT * len(files):
            return self.name
        entries = self._entries | dict(zip(lacking, map_ahead(self._copy, lacking), strict=True))
        entries[PRUNED], packed = self.pruned + pruned, io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for entry in (*wanted, PRUNED):
                archive.writestr(zipfile.ZipInfo(entry), entries[entry])
        storage.write_bytes(storage.join(self.output, ledger_name(run_id)), packed.getvalue())
        return ledger_name(run_id)

    def _copy(self, entry: str) -> bytes:
        with reading(path := storage.join(self.output, entry)):
            data = storage.read_bytes(path)
        return data if len(data) <= _MOST_BYTES else b""


@contextlib.contextmanager
def reading(path: str, *also: type[Exception]) -> Iterator[None]:
    """Around the reading of one of a data set's own files."""
    damage: tuple[type[Exception], ...] = (OSError, EOFError, ValueError, *_BAD_ARCHIVE, *also)
    try:
        yield
    except damage as error:
        if is_passing(error):
            raise
        raise damaged(path) from None


def damaged(path: str) -> OutputError:
    return OutputError(
        f"{path} is missing or damaged; nothing was published.\nRestore it, or convert everything "
        "anew with --overwrite, which keeps only the records whose files are still in the source."
    )
