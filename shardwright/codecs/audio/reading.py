"""From a file, or an array, to its samples, and to the form that the schema asks for."""

import contextlib
import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from shardwright.codecs.audio import streams, wav
from shardwright.codecs.audio.wav import Form
from shardwright.codecs.signatures import sound_format_of
from shardwright.schemas.arrays import Array
from shardwright.schemas.features.media import BadValueError, Reference

_HEAD_BYTES = 4096
_UNKNOWN_LENGTH = 1 << 62
_BLOCK_SAMPLES = 1 << 16
_DTYPES = {
    "PCM_U8": "uint8",
    "PCM_S8": "int8",
    "PCM_24": "int24",
    "PCM_32": "int32",
    **dict.fromkeys(("FLOAT", "VORBIS", "OPUS"), "float32"),
    **dict.fromkeys(("MPEG_LAYER_I", "MPEG_LAYER_II", "MPEG_LAYER_III"), "float32"),
    "DOUBLE": "float64",
}
"""By libsndfile's name. The rest, such as mu-law and ADPCM, decode to int16."""
_FLAC_DTYPES = {8: "int8", 16: "int16", 24: "int24"}


class Sound(NamedTuple):
    form: Form
    body: bytes | memoryview
    """The samples, as a plain WAV holds them."""

    @property
    def length(self) -> int:
        return len(self.body) // self.form.frame_bytes


def peek(file: bytes | Reference) -> tuple[Form, int | None]:
    """The form, and the length where a header can be trusted with it."""
    head = file if isinstance(file, bytes) else file.head(_HEAD_BYTES)
    format = sound_format_of(head)
    if format == "wav":
        try:
            form, _, size = wav.read_header(head)
        except wav.ShortHeaderError:
            form, _, size = wav.read_header(file if isinstance(file, bytes) else file.read())
        if form:
            return form, size and size // form.frame_bytes
    elif format == "flac" and len(head) > 26:
        facts = int.from_bytes(head[18:26])
        if dtype := _FLAC_DTYPES.get((facts >> 36 & 31) + 1):
            form = Form(facts >> 44, (facts >> 41 & 7) + 1, dtype)
            return wav.checked(form), facts % (1 << 36) or None
    with _opened(file if isinstance(file, bytes) else file.read()) as (_, form, length):
        return form, length


def decode(data: bytes) -> Sound:
    if sound_format_of(data) == "wav" and (header := wav.read_header(data)).form:
        return Sound(header.form, wav.body_of(data, header))
    with _opened(data) as (file, form, stated):
        wav.refuse_too_long(stated or 0, form)
        # In blocks, so that a header cannot claim more memory than its file fills.
        dtype = "int16" if wav.WIDTHS[form.dtype] == 1 else wav.loaded_dtype(form.dtype)
        body = bytearray()
        while len(block := file.read(_BLOCK_SAMPLES, dtype, always_2d=True)):
            if wav.WIDTHS[form.dtype] == 1:
                block = _quantised(block / 32768, form.dtype)
            body += wav.pack(block, form.dtype)
            wav.refuse_too_long(len(body) / form.frame_bytes, form)
        sound = Sound(form, memoryview(body))
        # An MP3's frames have been counted, and some encoders state one too many.
        if stated and sound.length < stated and file.format != "MP3":
            raise BadValueError(f"is cut short: it has {sound.length:,} of its {stated:,} samples")
        return sound


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[tuple[Any, Form, int | None]]:
    """With its length, if it states one."""
    import soundfile

    try:
        data, length = _whole(data, lambda mp3: soundfile.info(io.BytesIO(mp3)).frames)
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            # Or it would seek after each read, which changes what an MP3 decodes to, and fails
            # in a FLAC of unstated length.
            file.seekable = lambda: False
            form = Form(file.samplerate, file.channels, _DTYPES.get(file.subtype, "int16"))
            stated = file.frames if file.frames < _UNKNOWN_LENGTH else None
            yield file, wav.checked(form), length or stated
    except soundfile.LibsndfileError as error:
        reason = error.error_string.removeprefix("Error : ").rstrip(".")
        raise BadValueError(f"is cut short, damaged or of an unknown encoding: {reason}") from None


def _whole(data: bytes, estimate: Callable[[bytes], int]) -> tuple[bytes, int | None]:
    """What the decoder is given, once all is found to be there that it would not miss."""
    format = sound_format_of(data)
    if format == "mp3" and data.startswith(b"fLaC", start := streams.after_tags(data)):
        return data[start:], None
    if format == "mp3" or (not format and sound_format_of(data.lstrip(b"\0")) == "mp3"):
        return streams.whole_mp3(data, estimate)
    if format == "ogg":
        streams.check_ogg(data)
    elif format == "wav":
        wav.body_of(data, wav.read_header(data))
    elif not format:
        raise BadValueError("is not a WAV, FLAC, Ogg or MP3 file" if data else "is empty")
    return data, None


def from_array(samples: Array, rate: int | None) -> Sound:
    if not rate:
        raise BadValueError("is an array, which tells no rate; declare `rate` in the schema")
    if samples.dtype.name not in wav.WIDTHS:
        raise BadValueError(
            f"holds {samples.dtype} samples, whose full scale is unknown; give int16 or float32"
        )
    form = Form(rate, samples.shape[1] if samples.ndim == 2 else 1, samples.dtype.name)
    return Sound(wav.checked(form), wav.pack(samples, form.dtype))


def converted(sound: Sound, wanted: Form) -> tuple[Sound, list[str]]:
    """With a word on each change. Full scale stays full scale, so a wider type loses nothing."""
    form, changes = sound.form, []
    wav.refuse_too_long(sound.length * wanted.rate / form.rate, wanted)
    if form.channels != wanted.channels and 1 not in (form.channels, wanted.channels):
        raise BadValueError(
            f"has {form.channels} channels, and the schema says {wanted.channels}; "
            "`channels: 1` mixes any number down"
        )
    signal = _scaled(wav.unpack(sound.body, form))
    if form.channels > wanted.channels:
        signal = signal.mean(axis=1, keepdims=True)
        changes.append(f"mixed down from {form.channels} channels")
    if form.rate != wanted.rate:
        import soxr

        signal = soxr.resample(signal, form.rate, wanted.rate)
        changes.append(f"resampled from {form.rate:,} Hz")
    if form.channels < wanted.channels:
        signal = np.repeat(signal, wanted.channels, axis=1)
        changes.append("copied from one channel to all")
    if form.dtype != wanted.dtype:
        changes.append(f"converted from {form.dtype}")
    if "int" in wanted.dtype and not (peak := np.abs(signal).max(initial=0)) <= 1:
        if not np.isfinite(peak):
            raise BadValueError(f"holds NaN or infinity, which {wanted.dtype} cannot")
        changes.append("clipped at full scale")
    return Sound(wanted, wav.pack(_quantised(signal, wanted.dtype), wanted.dtype)), changes


def _scaled(samples: Array) -> Array:
    """From -1 to 1."""
    if samples.dtype.kind == "f":
        return samples.astype(np.float64)
    half = 2.0 ** (8 * samples.itemsize - 1)
    return samples / half - (samples.dtype.kind == "u")


def _quantised(signal: Array, dtype: str) -> Array:
    if dtype.startswith("float"):
        return signal.astype(dtype)
    half = 2 ** (8 * wav.WIDTHS[dtype] - 1)
    steps = np.rint(signal * half).clip(-half, half - 1)
    steps = steps * 256 if dtype == "int24" else steps + half * (dtype == "uint8")
    return steps.astype(wav.loaded_dtype(dtype))
