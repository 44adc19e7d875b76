"""Telling what a file holds by its name or its first bytes, without a decoder."""

import re

from shardwright.storage import read_head as read_head

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".gif", ".bmp", ".webp"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif"),
)
_SIGNATURES = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)|(?P<png>\x89PNG\r\n\x1a\n)|(?P<gif>GIF8[79]a)"
    rb"|(?P<webp>RIFF....WEBP)|(?P<bmp>BM.{12}[\x0c-\x7c]\0\0\0)|(?P<tiff>II[*+]\0|MM\0[*+])"
    rb"|(?P<ppm>P[1-6]\s+[#\d])|(?P<avif>....ftypavi[fs])|(?P<jpeg2000>\0\0\0\x0cjP  )"
    rb"|(?P<heic>....ftyp(?:hei[cx]|mif1))",
    re.DOTALL,
)
SIGNATURE_BYTES = 32
FAMILIES = ("image",)
"""The feature types that are recognised in a table's columns."""


def format_of(data: bytes) -> str | None:
    found = _SIGNATURES.match(data)
    return found.lastgroup if found else None


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def family_of(value: str | bytes) -> str | None:
    """Which of FAMILIES a path, or a file's contents, suggests."""
    is_image = has_image_suffix(value.strip()) if isinstance(value, str) else format_of(value)
    return "image" if is_image else None
