"""Folders of sound, laid out as those of images are."""

from typing import ClassVar

from shardwright.codecs import signatures
from shardwright.codecs.audio.feature import Audio
from shardwright.schemas.features import Media
from shardwright.sources.images.folders import ImageFolders


class AudioFolders(ImageFolders):
    name: ClassVar[str] = "audio"
    suffixes: ClassVar[tuple[str, ...]] = signatures.SOUND_SUFFIXES
    media: ClassVar[type[Media]] = Audio

    @staticmethod
    def has_signature(head: bytes) -> bool:
        """Videos begin as Ogg does, and any file may as MP3 does."""
        return signatures.sound_format_of(head) in ("wav", "flac")
