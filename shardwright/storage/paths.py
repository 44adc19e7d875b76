"""Path arithmetic, and what is known of a file without reading it."""

import os
import posixpath
import re
from typing import NamedTuple

from shardwright.errors import UsageError

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://")

join = posixpath.join
parent = posixpath.dirname
basename = posixpath.basename


class File(NamedTuple):
    """A file as it was when seen."""

    path: str
    size: int
    modified_ns: int
    version: str = ""
    """Changes whenever the content may have, even if size and time stay. Empty if unknown."""

    def is_same(self, other: "File") -> bool:
        """The one meaning of "unchanged". Lists from format 1 data sets hold no version."""
        if self.version and other.version:
            return (self.size, self.version) == (other.size, other.version)
        return (self.size, self.modified_ns) == (other.size, other.modified_ns)


def on_disk(path: str, found: os.stat_result) -> File:
    # Tools can set a file's time, but not the time of its last change.
    return File(path, found.st_size, found.st_mtime_ns, f"{found.st_mtime_ns}-{found.st_ctime_ns}")


def is_remote(path: str) -> bool:
    return path.startswith(("gs://", "s3://"))


def absolute(path: str | os.PathLike[str], base: str = "") -> str:
    """The one spelling of a path. A relative one is taken from `base`, else the working folder."""
    text = os.fspath(path)
    if not _SCHEME.match(text):
        text = join(base, os.path.expanduser(text))
    scheme = _SCHEME.match(text)
    if not scheme:
        return os.path.abspath(text)
    if not is_remote(text):
        raise UsageError(f"{text}: {scheme[0]} is not supported. Use a local path, gs:// or s3://.")
    return scheme[0] + posixpath.normpath(text[scheme.end() :])


def is_inside(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it, through links too."""
    path, folder = (p if is_remote(p) else os.path.realpath(p) for p in (path, folder))
    return (path + "/").startswith(folder.rstrip("/") + "/")
