"""The kinds of source. Each is imported only when it is asked about."""

import importlib
import itertools
from collections.abc import Sequence

from shardwright.codecs.signatures import MEDIA_SUFFIXES, read_head
from shardwright.dataset.table_folders import table_kind, table_root
from shardwright.errors import SourceError, UsageError, count, some, suggest
from shardwright.sources.base import Listed, Source, reading
from shardwright.sources.listing import Kind, Listing
from shardwright.sources.unsupported import COMPRESSED, is_document, refusal, unsupported_name

# In the order of their claims: a table or annotations come before the images that they name.
_SOURCES = {
    "zarr": "arrays.zarr_source:Zarr",
    "webdataset": "webdataset.source:WebDataset",
    "parquet": "parquet:Parquet",
    "tfrecord": "tfrecords:TFRecords",
    "arrays": "arrays.source:Arrays",
    "arrow": "arrow:ArrowFiles",
    "coco": "detection.coco:Coco",
    "voc": "detection.voc:Voc",
    "yolo": "detection.yolo:Yolo",
    "csv": "csv:Csv",
    "jsonl": "json.source:JsonLines",
    "images": "images.folders:ImageFolders",
    "audio": "audio_folders:AudioFolders",
    "avro": "avro:Avro",
    "orc": "orc:Orc",
    "delta": "logged.delta:Delta",
    "iceberg": "logged.iceberg:Iceberg",
    "files": "files:Files",
    "python": "python.source:Spooled",
}
_MEDIA = ("images", "audio")
_DETECTED = [name for name in _SOURCES if name not in ("files", "python")]


def added_sources() -> tuple[type[Source], ...]:
    """The subclasses outside this package. Of those with one name, the latest counts."""
    kinds = Source.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
    outside = (kind for kind in kinds if not kind.__module__.startswith("shardwright."))
    return tuple({kind.name: kind for kind in outside if "name" in vars(kind)}.values())


def _formats() -> list[str]:
    return list(dict.fromkeys([*(kind.name for kind in added_sources()), *_DETECTED]))


def source_named(name: str) -> type[Source]:
    if added := [kind for kind in added_sources() if kind.name == name]:
        return added[0]
    if name not in _SOURCES:
        raise UsageError(f"{name!r} is not a format. {suggest(name, [*_formats(), 'files'])}")
    module, _, attribute = _SOURCES[name].partition(":")
    return getattr(importlib.import_module(f"shardwright.sources.{module}"), attribute)


def choose(listing: Listing, named: str | None) -> str:
    """The format of a listing, unless the user has `named` one."""
    if not named:
        return _detect(listing) if listing.kinds else "parquet"
    source = source_named(named)
    for ending, kind in listing.kinds.items():
        if table_kind(head := kind.sample[0].file.path) and not source.keeps_log:
            raise SourceError(
                f"{table_root(head)} is a table in {ending} format, whose files include deleted "
                f"rows.\nRead it with --format {ending}, or leave it out of the source."
            )
        # Forcing a format on a compressed file may well work.
        is_foreign = unsupported_name(ending) not in (None, COMPRESSED)
        if is_foreign and kind.sample[0].given and not source.has_suffix(ending):
            raise refusal({ending: kind})
    names = (one.name for kind in listing.kinds.values() for one in kind.sample)
    if source.is_table and not any(map(source.has_suffix, names)):
        listing.take_all_matches()
    return named


def _detect(listing: Listing) -> str:
    """The one kind of data among all the files. Several are the user's to choose from."""
    found: dict[str, Kind] = {}
    documents = {}
    for ending, kind in listing.kinds.items():
        if is_document(ending) and not kind.sample[0].given:
            documents[ending] = kind
        elif unsupported_name(ending) == "archive" and not _unless_unpacked(ending, kind, listing):
            continue
        elif name := _claimant(kind.sample) or _unless_unpacked(ending, kind, listing):
            _add(found, name, kind)
    if not found or found.keys() & _MEDIA:
        for ending, kind in sorted(documents.items()):
            largest_first = sorted(kind.sample, key=lambda one: -one.file.size)
            is_read = any(source_named(name).has_suffix(ending) for name in _formats())
            if is_read and (name := _claimant(largest_first)):
                _add(found, name, Kind(kind.files, largest_first))
    if found.keys() & {"coco", "voc"}:
        found.pop("yolo", None)  # The same boxes again, with less said about them.
    sources = {name: source_named(name) for name in found if name in _formats()}
    naming = {name: source for name, source in sources.items() if source.names_images}
    for (name, source), media in itertools.product(naming.items(), _MEDIA):
        kind = found.get(media, Kind())
        may_name = kind.files and (source.is_table or media == "images")
        if may_name and source.claims(both := found[name].sample + kind.sample) == len(both):
            del found[media]
    # Tools such as xml_to_csv leave a table of the same boxes beside the annotations.
    for name in naming if any(not source.is_table for source in naming.values()) else ():
        if naming[name].is_table and all(map(_names_images, found[name].sample)):
            del found[name]
    if not (readable := [name for name in found if name in sources]):
        raise refusal(listing.kinds)
    if len(found) > 1:
        raise _several_kinds(found, readable)
    return readable[0]


def as_folders(archives: list[Listed], named: str | None) -> list[Listed]:
    """Without those that are a format's own files, as WebDataset's shards are."""
    for source in (
        [source_named(named)] if named else [*added_sources(), source_named("webdataset")]
    ):
        own = [one for one in archives if source.has_suffix(one.name)]
        if own and (named or source.claims(own)):
            archives = [one for one in archives if not source.has_suffix(one.name)]
    return archives


def format_of(ending: str, kind: Kind) -> str | None:
    """Of files that are data by themselves."""
    is_other = is_document(ending) or unsupported_name(ending) == "archive"
    return None if is_other else _claimant(kind.sample)


def _claimant(sample: Sequence[Listed]) -> str | None:
    if sample and (table := table_kind(sample[0].file.path)):
        return table
    # A link to nothing is listed with no size, and only its name can tell what it was.
    sample = [one for one in sample if one.file.size or "." in one.name]
    return next((name for name in _formats() if sample and source_named(name).claims(sample)), None)


def _names_images(table: Listed) -> bool:
    with reading(table.name, "CSV"):
        head = read_head(table.file.path, 4096).lower()
    return any(suffix.encode() in head for suffix in MEDIA_SUFFIXES)


def _unless_unpacked(ending: str, kind: Kind, listing: Listing) -> str | None:
    """What cannot be read is data too, but for an archive beside what came out of it."""
    name, stems = unsupported_name(ending), (one.name[: -len(ending)] for one in kind.sample)
    return None if name in ("archive", COMPRESSED) and listing.holds(stems) else name


def _add(found: dict[str, Kind], name: str, kind: Kind) -> None:
    known = found.get(name, Kind())
    found[name] = Kind(known.files + kind.files, known.sample + kind.sample)


def _several_kinds(found: dict[str, Kind], readable: list[str]) -> SourceError:
    lines = "".join(
        f"  {name}{'' if name in readable else ' (not supported)'}: "
        f"{count(kind.files, 'file')}, such as {some(one.name for one in kind.sample[:2])}\n"
        for name, kind in found.items()
    )
    # A file that is named is read whatever the format, so --format would not leave it out.
    if any(one.given for kind in found.values() for one in kind.sample):
        remedy = "Name files of one kind only."
    else:
        formats = " or ".join(f"--format {name}" for name in readable)
        remedy = f"Choose with {formats}, which leaves the rest out, or name the files to read."
        if found.keys() & _MEDIA and any(source_named(name).is_table for name in readable):
            remedy += (
                "\nTo store a table's rows with their files, choose the table's format. Unless a "
                "column holds the files' stems, also declare their paths with --schema, as in "
                'image: {path: "images/{id}.jpg"}.'
            )
    return SourceError(
        f"the source holds {len(found)} kinds of data; nothing was published.\n{lines}{remedy}",
        {"formats": readable},
    )
