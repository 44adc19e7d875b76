"""A shard's samples, and whether a tar file is a shard at all."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from shardwright import storage
from shardwright.errors import SourceError, some
from shardwright.sources.base import Listed, reading
from shardwright.sources.webdataset.dotted_keys import at_last_dot, refuse_dotted_keys
from shardwright.storage import File
from shardwright.storage.archives import scratch, tars
from shardwright.storage.archives.members import Member, most_bytes

Sample = tuple[str, dict[str, Member]]
"""Its key, and its members by suffix."""
_Part = tuple[str, str, Member]
"""A member, after its key and its suffix."""

_NAME = re.compile(r"(?!__[^/]*__(?:/|$)|__MACOSX/)((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)
_NUMBERED = re.compile(r"(^|[-_.])\d{3,}$")
_NO_SAMPLES = (".parquet", ".csv", ".tsv", ".xml", ".tfrecord", ".arrow", ".h5", ".jsonl", ".tar")
_PEEKED_MEMBERS, _PEEKED_BYTES = 64, 64 << 20
MOST_SUFFIXES = 1000


def open_shard(file: File) -> pa.NativeFile:
    """Seekable. A compressed one is unpacked in staging."""
    stream = storage.open_input(file.path)
    if not tars.decompressor_of(stream):
        return stream
    with stream:
        plain = tars.plain(stream, file.path, most_bytes(file.size))
        return storage.open_input(scratch.staged(file, "tar", lambda: iter(plain.read, b"")))


def _parts(members: Iterable[tuple[str, Member]], others: list[str]) -> Iterator[_Part]:
    """`others` gets the names that have no key and suffix."""
    for name, member in members:
        if found := _NAME.fullmatch(name):
            yield found[1], found[2], member
        else:
            others.append(name)


def _runs(parts: Iterable[_Part]) -> Iterator[tuple[str, Any]]:
    """Each key, with its suffixes and members."""
    for key, run in itertools.groupby(parts, lambda one: one[0]):
        yield key, [(suffix.lower(), member) for _, suffix, member in run]


def samples_in(stream: Any, path: str, others: list[str], key_end: str | None) -> list[Sample]:
    samples, seen, suffixes = list[Sample](), dict[str, dict[str, Member]](), set[str]()
    parts = list(_parts(tars.members_in(stream, path), others))
    if key_end == "last-dot":
        parts = [(*at_last_dot(key, suffix), member) for key, suffix, member in parts]
    elif not key_end:
        refuse_dotted_keys([one[:2] for one in parts], path)
    for key, run in _runs(parts):
        members = dict(run)
        suffixes.update(members)
        if len(members) < len(run):
            raise _refusal(path, f"{key!r} has two members of one suffix")
        if key in seen and seen[key].keys().isdisjoint(members):
            raise _refusal(path, f"the members of {key!r} do not follow each other")
        if len(suffixes) > MOST_SUFFIXES:
            raise _refusal(path, f"it has more than {MOST_SUFFIXES:,} suffixes, which is the limit")
        for suffix, member in run:
            if member.refusal or member.link is not None:
                raise _refusal(path, f"{key}.{suffix}: {member.refusal or 'it is a link'}")
        samples.append((key, seen.setdefault(key, members) and members))
    return samples


def _refusal(path: str, reason: str) -> SourceError:
    return SourceError(
        f"cannot read {path} as WebDataset: {reason}; nothing was published.\nA key is a name up "
        "to its first dot, or its last under --key-end last-dot. Pack the files again, with "
        "`tar --sort=name --dereference`.",
        {"file": path},
    )


def is_shard(tar: Listed) -> bool:
    """As its first members tell. Raises SourceError if it may as well be a packed folder."""
    file = tar.file
    with reading(tar.name, "a tar file"), storage.open_input(file.path) as stream:
        members = tars.members_in(tars.plain(stream, file.path, most_bytes(file.size)), file.path)
        first = list[tuple[str, Member]]()
        for name, member in itertools.islice(members, _PEEKED_MEMBERS):
            first.append((name, member))
            if member.offset + member.size > _PEEKED_BYTES:
                break
    runs = list(_runs(_parts(first, [])))
    names = [f"{key}.{suffix}" for key, run in runs for suffix, _ in run]
    if not runs or any(f"{end}." in f"{name}." for name in names for end in _NO_SAMPLES):
        return False
    paired = [key for key, run in runs if len(dict(run)) > 1]
    are_paired = 2 * len(paired) >= len(runs)
    is_numbered = bool(_NUMBERED.search(storage.unpacked_name(storage.basename(tar.name))))
    is_flat = not any("/" in name for name in names)
    if any(name.endswith(".cls") for name in names) or (are_paired and is_numbered and is_flat):
        return True
    if not ((are_paired and (len(paired) > 1 or is_numbered)) or (is_numbered and is_flat)):
        return False
    raise SourceError(
        f"{tar.name} may be a WebDataset shard or a packed folder: it holds {some(names[:4])}; "
        "nothing was published.\n"
        "For a record of each name, with a feature for each suffix, add --format webdataset.\n"
        "To read it as the folder that it holds, add that folder's format, as in --format images.",
        {"file": file.path},
    )
