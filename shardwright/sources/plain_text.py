"""Text files that are compressed or in another encoding, as UTF-8 that can be read anywhere."""

import lzma

import pyarrow as pa
import xxhash
from isal import igzip, isal_zlib

from shardwright import storage
from shardwright.sources.base import suffix_of
from shardwright.storage import File

CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".xz": "xz"}
FAULTS = (lzma.LZMAError, EOFError, isal_zlib.error)
"""Besides Arrow's."""
_BLOCK_BYTES = 4 << 20


def is_plain(file: File, encoding: str) -> bool:
    return encoding == "utf-8" and suffix_of(file.path) not in CODECS


def unpacked(stream: pa.NativeFile, path: str) -> pa.NativeFile:
    codec = CODECS.get(suffix_of(path))
    if codec == "xz":
        return pa.PythonFile(lzma.LZMAFile(stream), "r")
    if codec == "gzip":
        # Twice as fast as Arrow's zlib.
        return pa.PythonFile(igzip.GzipFile(fileobj=stream, mode="rb"), "r")
    return pa.CompressedInputStream(stream, codec) if codec else stream


def plain_path(file: File, scratch: str, encoding: str) -> str:
    """Its own, or that of a copy which is made once for all workers."""
    if is_plain(file, encoding):
        return file.path
    key = xxhash.xxh3_128_hexdigest(ascii((file, encoding)).encode())
    if not storage.stat(path := storage.join(scratch, f"text-{key}")):
        with storage.open_input(file.path) as stream, storage.create(path) as sink:
            text = pa.transcoding_input_stream(unpacked(stream, file.path), encoding, "utf-8")
            while block := text.read(_BLOCK_BYTES):
                sink.write(block)
    return path
