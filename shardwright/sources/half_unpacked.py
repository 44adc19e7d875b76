"""Whether the folder beside an archive is all that the archive holds."""

from collections import Counter
from collections.abc import Iterator

from shardwright import storage
from shardwright.dataset.clutter import NO_DATA, decompressed
from shardwright.errors import SourceError, count, some
from shardwright.sources.base import Listed, reading, suffix_of
from shardwright.storage.archives import tars, zips
from shardwright.storage.archives.members import most_bytes, tidy_name


def refuse_half_unpacked(archive: Listed) -> None:
    """Files are known by their own names, since tools add or strip a folder."""
    base = storage.unpacked_name(storage.basename(archive.name))
    beside = storage.join(storage.parent(archive.file.path), base)
    with reading(archive.name, "an archive"):
        packed = list(_members_of(archive))
    if file := storage.stat(beside):
        files = [file]
    else:
        files = list(storage.walk(beside)) if storage.is_folder(beside) else []
    sizes, wanted = Counter[str](), Counter[str]()
    for file in files:
        sizes[storage.basename(file.path)] += file.size
    for name, size in packed:
        wanted[storage.basename(name)] += size
    held = Counter(storage.basename(file.path) for file in files)
    # What was packed twice may have been unpacked twice, and then deleted.
    names = [storage.basename(name) for name, _ in packed if not _is_packed(name)]
    # Unpacking may spell a name otherwise, which leaves as many files of its kind.
    fewer = Counter(map(suffix_of, names)) - Counter(map(suffix_of, held.elements()))
    lacking = [name for name in Counter(names) - held if suffix_of(name) in fewer]
    shorter = [name for name in held if sizes[name] < wanted[name]]
    if lacking and files:
        told = f"{base} lacks {count(fewer.total(), 'file')} of {archive.name} ({some(lacking, 3)})"
    elif len(shorter) == 1:  # Several were edited, since unpacking breaks off in only one.
        told = f"in {base}, {shorter[0]} is shorter than in {archive.name}"
    else:
        return
    raise SourceError(
        f"{told}, so it may be only half unpacked; nothing was published.\n"
        f"For all the files, give {archive.file.path} as the source, or unpack it again.\n"
        f"If they were changed on purpose, give {beside} as the source, or move the archive away.",
        {"file": archive.file.path},
    )


def _is_packed(name: str) -> bool:
    return storage.is_archive(name) or bool(decompressed(name))


def _members_of(archive: Listed) -> Iterator[tuple[str, int]]:
    """Names and sizes. A compressed tar is read through, and takes no room in staging."""
    path, limit = archive.file.path, most_bytes(archive.file.size)
    with storage.open_input(path) as stream:
        if path.lower().endswith(".zip"):
            members = dict(zips.members_in(stream, path))
        else:
            members = dict(tars.members_in(tars.plain(stream, path, limit), path))
    for name, member in members.items():
        parts = tidy_name(name, path).split("/")
        if member.link is None and not any(map(NO_DATA.fullmatch, parts)):
            yield name, member.size
