"""What is known of a file without reading it."""

import os
from typing import NamedTuple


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
