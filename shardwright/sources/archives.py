"""Which of a listing's archives are read as the folders that they hold."""

from collections.abc import Sequence

from shardwright import storage
from shardwright.dataset.listing import Walk
from shardwright.dataset.reach import Reach
from shardwright.errors import SourceError, some
from shardwright.sources import registry
from shardwright.sources.base import Listed
from shardwright.sources.half_unpacked import refuse_half_unpacked
from shardwright.sources.layout_series import Copies
from shardwright.sources.listing import Kind, Listing, Park


def with_archives_opened(listing: Listing, format: str | None, park: Park) -> Listing:
    """Listed again with their members, and so on for the archives among those."""
    while archives := _to_open(listing, format):
        reach, loose = listing.reach, _data_in(listing)
        opened = reach.opened | {one.file.path for one in archives}
        reach = Reach(reach.paths, reach.roles, reach.output, opened)
        listing = Listing.of(reach, Walk(reach), park).settled(park)
        if loose and (found := [one for one in archives if not one.given]):
            for name, kind in _data_in(listing).items():
                if name in loose and kind.files > loose[name].files and not _is_form(loose[name]):
                    raise _mixture(found, loose[name].sample[0])
    return listing


def _to_open(listing: Listing, format: str | None) -> list[Listed]:
    kinds = (kind for end, kind in listing.kinds.items() if storage.is_archive(end))
    if not any(kinds):
        return []
    archives = registry.as_folders(_not_unpacked(listing, format), format)
    if format and _has_loose_files(listing, format):
        archives = [one for one in archives if one.given]
    by_name: dict[tuple[str, str | None], Listed] = {}
    copies = Copies()
    for one in archives:
        copies.add(one.file)
        twin = by_name.setdefault((storage.unpacked_name(one.name), one.alias), one)
        if twin is not one:
            raise SourceError(
                f"{twin.name} and {one.name} may hold the same files; nothing was published.\n"
                "Name one of them as the source, or rename one to read both."
            )
    return archives


def _not_unpacked(listing: Listing, format: str | None) -> list[Listed]:
    """An archive beside a file or folder of its name is what that came out of."""
    archives = [one for one in listing if storage.is_archive(one.name)]
    stems = {storage.unpacked_name(one.name) for one in archives}
    unpacked, folders = set[str](), set[str]()
    for one in listing:
        name = one.name
        while name and name not in folders:
            if name in stems:
                unpacked.add(name)
            if name != one.name:
                folders.add(name)
            name = storage.parent(name)
    left_out = [one for one in archives if storage.unpacked_name(one.name) in unpacked]
    for one in registry.as_folders(left_out, format) if format else left_out:
        refuse_half_unpacked(one)
    return [one for one in archives if storage.unpacked_name(one.name) not in unpacked]


def _has_loose_files(listing: Listing, format: str) -> bool:
    source = registry.source_named(format)
    return any(source.has_suffix(kind.sample[0].name) for kind in listing.kinds.values())


def _data_in(listing: Listing) -> dict[str, Kind]:
    """By format."""
    found: dict[str, Kind] = {}
    for ending, kind in listing.kinds.items():
        if format := registry.format_of(ending, kind):
            found.setdefault(format, Kind(0, kind.sample)).files += kind.files
    return found


def _is_form(kind: Kind) -> bool:
    """Kaggle leaves its sample submission beside the archives, which are no copy of that."""
    return all("submission" in storage.basename(one.name).lower() for one in kind.sample)


def _mixture(archives: Sequence[Listed], loose: Listed) -> SourceError:
    return SourceError(
        f"{some(one.name for one in archives)} may hold more data, or a copy of files such as "
        f"{loose.name}; nothing was published.\nTo read both, name each archive and folder as a "
        "source. To leave the archives out, give the --format of the other files.",
        {"file": archives[0].file.path},
    )
