"""Local paths and object stores, behind one set of functions on plain strings."""

from shardwright.storage.files import (
    children,
    has_changed,
    is_folder,
    link,
    local_copy,
    open_input,
    read_bytes,
    remove,
    remove_if_empty,
    remove_tree,
    rename_folder,
    stat,
    sync,
    write_bytes,
)
from shardwright.storage.identity import File
from shardwright.storage.listing import glob, is_pattern, reaches, walk
from shardwright.storage.paths import absolute, basename, is_inside, is_remote, join, parent
from shardwright.storage.sinks import Sink, create, drop_cache
from shardwright.storage.swap import lock_file, locked, swap

__all__ = [
    "File",
    "Sink",
    "absolute",
    "basename",
    "children",
    "create",
    "drop_cache",
    "glob",
    "has_changed",
    "is_folder",
    "is_inside",
    "is_pattern",
    "is_remote",
    "join",
    "link",
    "local_copy",
    "lock_file",
    "locked",
    "open_input",
    "parent",
    "reaches",
    "read_bytes",
    "remove",
    "remove_if_empty",
    "remove_tree",
    "rename_folder",
    "stat",
    "swap",
    "sync",
    "walk",
    "write_bytes",
]
