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
SOUND_SUFFIXES = (".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3")
MEDIA_SUFFIXES = SUFFIXES + SOUND_SUFFIXES
_SOUND_SIGNATURES = re.compile(
    rb"(?P<wav>(?:RIF[FX]|RF64)....WAVE)|(?P<flac>fLaC[\0\x80])|(?P<ogg>OggS\0)"
    rb"|(?P<mp3>ID3[\2-\4]|\xff[\xe2\xe3\xf2-\xf5\xfa-\xfd])",
    re.DOTALL,
)
SIGNATURE_BYTES = 32
FAMILIES = ("image", "audio")
"""The feature types that are recognised in a table's columns."""


def format_of(data: bytes) -> str | None:
    found = _SIGNATURES.match(data)
    return found.lastgroup if found else None


def sound_format_of(data: bytes) -> str | None:
    found = _SOUND_SIGNATURES.match(data)
    return found.lastgroup if found else None


def has_media_suffix(name: str) -> bool:
    return name.lower().endswith(MEDIA_SUFFIXES)


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def family_of(value: str | bytes) -> str | None:
    """Which of FAMILIES a path, or a file's contents, suggests."""
    if isinstance(value, str):
        name = value.strip()
        return "image" if has_image_suffix(name) else "audio" if has_media_suffix(name) else None
    return "image" if format_of(value) else "audio" if sound_format_of(value) else None
