"""What an archive holds, what its name tells, and how far it may expand."""

import re
from typing import NamedTuple

from shardwright.errors import SourceError, show_bytes

TARS = (".tar", ".tgz", ".tar.gz", ".tbz2", ".tar.bz2", ".txz", ".tar.xz", ".tar.zst")
SUFFIXES = (".zip", *TARS)
SUFFIX = re.compile(rf"\.(?i:{'|'.join(re.escape(one[1:]) for one in SUFFIXES)})(?=/|$)")
_FOLDER = re.compile(rf"(?<![^/])([^/]+?){SUFFIX.pattern}(?:/\1(?![^/]))?")
MOST_EXPANSION = 200
ALWAYS_ALLOWED_BYTES = 1 << 30

PLAIN, DEFLATED = 0, 8
"""Zip's numbers for the ways of packing."""


class Member(NamedTuple):
    offset: int
    """Of a tar member's bytes, or of a zip member's header."""
    size: int
    modified_ns: int
    crc: int | None = None
    """Only a zip has this, and the next three."""
    method: int = PLAIN
    packed: int = 0
    end: int = 0
    """Where the next member begins."""
    link: str | None = None
    """A symbolic link's target."""
    refusal: str = ""
    """Why its bytes cannot be read."""


def is_archive(path: str) -> bool:
    return path.lower().endswith(SUFFIXES)


def unpacked_name(path: str) -> str:
    """As if each archive had been unpacked by a click: `a.zip/x` and `a.zip/a/x` are `a/x`."""
    return _FOLDER.sub(r"\1", path) if SUFFIX.search(path) else path


def tidy_name(name: str, archive: str) -> str:
    """Without the `./` or `/` that tools put in front."""
    name = name.removeprefix("./")
    if "/." not in (framed := f"/{name}/") and "//" not in framed:
        return name
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise SourceError(
            f"{archive} holds {name!r}, which lies outside it; nothing was published.\n"
            "Pack the folder again, from above all of its files.",
            {"file": archive},
        )
    return "/".join(parts)


def most_bytes(size: int) -> int:
    """How far an archive of this size may expand."""
    return max(ALWAYS_ALLOWED_BYTES, MOST_EXPANSION * size)


def too_large(archive: str, limit: int) -> SourceError:
    return SourceError(
        f"{archive} expands to more than {show_bytes(limit)}, the limit for an archive of its "
        "size; nothing was published.\nIf you trust it, unpack it, and convert the folder.",
        {"file": archive},
    )


def damaged(path: str, reason: object) -> SourceError:
    return SourceError(
        f"{path} is cut off or damaged: {str(reason).rstrip('.')}; nothing was published.\n"
        "Download or pack the archive again.",
        {"file": path},
    )
