"""Local paths, object stores and archives, behind one set of functions on plain strings."""

from shardwright.storage.archives.members import is_archive, unpacked_name
from shardwright.storage.archives.paths import (
    changed_among,
    children,
    fetch_ahead,
    has_changed,
    is_folder,
    is_on_disk,
    local_copy,
    local_members,
    open_input,
    read_bytes,
    read_head,
    real_path,
    stat,
)
from shardwright.storage.archives.scratch import lend_scratch
from shardwright.storage.downloads import keeping_downloads
from shardwright.storage.files import (
    link,
    lock_file,
    locked,
    remove,
    remove_if_empty,
    remove_tree,
    rename_folder,
    swap,
    sync,
    write_bytes,
)
from shardwright.storage.listing import glob, is_pattern, reaches, walk
from shardwright.storage.paths import File, absolute, basename, is_inside, is_remote, join, parent
from shardwright.storage.retries import renew_patience
from shardwright.storage.sinks import Sink, create, drop_cache
from shardwright.storage.versions import as_listed

__all__ = [
    "File",
    "Sink",
    "absolute",
    "as_listed",
    "basename",
    "changed_among",
    "children",
    "create",
    "drop_cache",
    "fetch_ahead",
    "glob",
    "has_changed",
    "is_archive",
    "is_folder",
    "is_inside",
    "is_on_disk",
    "is_pattern",
    "is_remote",
    "join",
    "keeping_downloads",
    "lend_scratch",
    "link",
    "local_copy",
    "local_members",
    "lock_file",
    "locked",
    "open_input",
    "parent",
    "reaches",
    "read_bytes",
    "read_head",
    "real_path",
    "remove",
    "remove_if_empty",
    "remove_tree",
    "rename_folder",
    "renew_patience",
    "stat",
    "swap",
    "sync",
    "unpacked_name",
    "walk",
    "write_bytes",
]
