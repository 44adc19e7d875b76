"""Path arithmetic."""

import os
import posixpath
import re

from shardwright.errors import UsageError

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://")

join = posixpath.join
parent = posixpath.dirname
basename = posixpath.basename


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
