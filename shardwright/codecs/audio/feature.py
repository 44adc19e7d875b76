"""A sound: a file or an array in the source, a plain WAV in a record, samples when it is loaded."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, field_validator, model_validator

from shardwright.codecs.audio import batches, reading, wav
from shardwright.codecs.audio.wav import Form
from shardwright.errors import SchemaError, suggest
from shardwright.schemas import arrays
from shardwright.schemas.features.base import Feature, Path, Proven, Shape, Spec
from shardwright.schemas.features.media import (
    Asked,
    BadValueError,
    Beside,
    Cell,
    Content,
    Each,
    FirstRows,
    Media,
    Prepared,
    arrays_in,
    is_array,
)
from shardwright.schemas.features.tensor import Tensor

_USUAL = Form(16_000, 1, "int16")
"""For a feature of which no sound could be read."""
_DIFFERENCES = {
    "rate": ("{:,} Hz", "resamples the others"),
    "channels": ("{} channel(s)", "mixes the others down"),
    "dtype": ("{} samples", "scales the others to it"),
}


class Audio(Media):
    type: ClassVar[str] = "audio"
    head_bytes: ClassVar[int] = wav.HEADER_BYTES
    family: ClassVar[str] = "audio"

    shape: Shape = (None, None)
    """Any lists around the sound, then its samples and channels."""
    dtype: str | None = None
    """None, like the rate and the channels, until the sounds have been seen."""
    rate: int | None = Field(default=None, ge=1, le=wav.MOST_RATE, strict=True)
    asked_channels: None = Field(default=None, alias="channels")
    """Only a way to write the last axis of the shape."""
    found: dict[str, Form] | None = None
    """During the survey only: a file of each form, as far as the schema leaves that open."""
    mixed: tuple[str, ...] = ()
    """For the user's function only: the keys in which its inputs may differ."""
    decoded: bool = False
    """Likewise: it takes arrays."""

    @model_validator(mode="before")
    @classmethod
    def _read_axes(cls, spec: Spec) -> Spec:
        spec = dict(spec)
        shape = cls._read_shape(spec.get("shape", (None, None)))
        if len(shape) < 2:
            raise ValueError("a sound's shape ends in samples and channels, as [null, 1] does")
        shape[-1] = shape[-1] if (channels := spec.pop("channels", None)) is None else channels
        if isinstance(shape[-1], int) and shape[-1] > wav.MOST_CHANNELS:
            raise ValueError(f"a sound has at most {wav.MOST_CHANNELS} channels, on its last axis")
        return spec | {"shape": shape}

    @field_validator("dtype")
    @classmethod
    def _check_dtype(cls, name: str | None) -> str | None:
        if name is not None and name not in wav.WIDTHS:
            raise ValueError(f"{name!r} is not a sample type. {suggest(name, wav.WIDTHS)}")
        return name

    @property
    def lists(self) -> Shape:
        return self.shape[:-2]

    @property
    def length(self) -> int | None:
        return self.shape[-2]

    @property
    def channels(self) -> int | None:
        return self.shape[-1]

    @property
    def is_unsettled(self) -> bool:
        return None in (self.rate, self.dtype, self.channels)

    def form_for(self, own: Form) -> Form:
        """That in which a sound is stored."""
        return Form(self.rate or own.rate, self.channels or own.channels, self.dtype or own.dtype)

    def _with(self, length: int | None, channels: int | None, **changes: Any) -> Self:
        return self.but(shape=(*self.lists, length, channels), **changes)

    @classmethod
    def declare(cls, inferred: Feature, spec: Spec) -> Self:
        if isinstance(inferred, Audio):
            is_resampled = spec.get("rate", inferred.rate) != inferred.rate
            kept = (inferred._with(None, inferred.channels) if is_resampled else inferred).to_spec()
        else:
            is_samples = isinstance(inferred, Tensor) and inferred.value_type.is_number
            lists = inferred.shape[:-2] if is_samples else inferred.shape
            kept = {k: v for k, v in inferred.to_spec().items() if k in ("from", "place")}
            kept["shape"] = [*lists, None, None]
        fields = kept | {"nullable": ()} | spec
        audio = cls.model_validate({key: value for key, value in fields.items() if key != "type"})
        depths = () if "nullable" in spec else inferred.nullable
        return audio.with_nulls(*(depth for depth in depths if depth <= len(audio.lists)))

    @classmethod
    def recognise(
        cls, features: dict[str, Feature], rows: FirstRows, asked: Asked
    ) -> tuple[dict[str, Feature], list[str]]:
        from shardwright.codecs.audio import recognition

        return recognition.recognise(features, rows, asked)

    def discover_files(self, each: Each) -> Self | None:
        examples: dict[Form, Cell] = {}
        lengths = set()
        for _, ((form, length), cell) in each(lambda cell: (self._peek(cell), cell)):
            examples.setdefault(form, cell)
            lengths.add(length if form.rate == (self.rate or form.rate) else None)
        length = self.length or (lengths.pop() if len(lengths) == 1 else None) or None
        found: dict[str, Form] = {}
        for own, cell in examples.items():
            form = self.form_for(own)._replace(**{key: getattr(_USUAL, key) for key in self.mixed})
            found[getattr(cell, "text", f"a row ({len(found) + 1})")] = form
        return self._with(length, self.channels, found=found) if found else None

    def telling(self, heads: pa.Array, sizes: arrays.Array) -> arrays.Mask:
        return (
            batches.telling(heads, sizes) if type(self) is Audio else super().telling(heads, sizes)
        )

    def _peek(self, cell: Cell) -> tuple[Form, int | None]:
        if not isinstance(cell, np.ndarray):
            return reading.peek(cell)
        if not self.rate:
            raise SchemaError(
                "a sound is given as an array, which tells no rate; nothing was published.\n"
                "Declare it beside the type, as in `{type: audio, rate: 16000}`."
            )
        return reading.from_array(cell[:0], self.rate).form, len(cell)

    def combine(self, found: Sequence[Self], name: str) -> Self:
        """Raises SchemaError as soon as two sounds differ."""
        seen = [one for one in found if one.found]
        both = self.with_nulls(*(depth for one in found for depth in one.nullable))
        if not seen:
            return both
        forms = {form: file for one in reversed(seen) for file, form in (one.found or {}).items()}
        if len(forms) > 1:
            raise _differing(name, forms)
        ((form, file),), lengths = forms.items(), {one.length for one in seen}
        settled = form._asdict() | dict.fromkeys(self.mixed)
        return both._with(
            lengths.pop() if len(lengths) == 1 else None, **settled, found={file: form}
        )

    def settle(self, path: Path, features: dict[str, Feature], asked: Asked) -> Self:
        """A length that the schema lets vary stays so, whatever the sounds showed."""
        stated = asked.spec_at(path).get("shape")
        length = self.length if stated is None else self._read_shape(stated)[-2]
        rounds = asked.options.float32 and "dtype" not in asked.spec_at(path)
        dtype = "float32" if rounds and self.dtype == "float64" else self.dtype
        return self._with(length, self.channels, found=None, dtype=dtype)

    def complete(self, path: Path) -> Feature:
        form = self.form_for(_USUAL)._asdict() | dict.fromkeys(self.mixed)
        return self._with(self.length, **form)

    def notes(self, path: Path, asked: Asked) -> list[str]:
        name, form = "/".join(path), self.form_for(_USUAL)
        note = f"{name} loads as {wav.loaded_dtype(form.dtype)} samples by {form.channels} "
        note += f"channel{'s' * (form.channels > 1)}, at {form.rate:,} Hz."
        if not self.length:
            note += " Its batches are ragged; load with pad=0 for dense ones."
        if form.dtype == "float32" and "dtype" not in asked.spec_at(path):
            note += " `dtype: int16` in the schema rounds them, and halves their size."
        return [note]

    def other_cells(self, values: pa.Array) -> Sequence[Content | BadValueError | None]:
        if is_array(values.type):
            return [_as_samples(one) for one in arrays_in(values)]
        if not {"array", "sampling_rate"} <= {*getattr(values.type, "names", ())}:
            return super().other_cells(values)
        fields = dict(zip(values.type.names, map(arrays.plain, values.flatten()), strict=True))
        pairs = zip(self.cells(fields["array"]), fields["sampling_rate"].to_pylist(), strict=True)
        return [_as_file(*pair) for pair in pairs]

    def stored_bytes(self, cell: Cell, size: int) -> float:
        own, length = self._peek(cell)
        form = self.form_for(own)
        return (
            length * form.rate / own.rate * form.frame_bytes + wav.HEADER_BYTES if length else size
        )

    def prepare(self, opened: Any, beside: Beside) -> Prepared:
        is_file, kept = isinstance(opened, bytes), self._kept_form()
        if is_file and kept and wav.is_stored(opened, len(opened), kept, self.length):
            return Prepared(opened)
        sound = reading.decode(opened) if is_file else reading.from_array(opened, self.rate)
        form, changes = self.form_for(sound.form), list[str]()
        if form != sound.form:
            sound, changes = reading.converted(sound, form)
        if self.length and sound.length != self.length:
            raise BadValueError(f"has {sound.length:,} samples, the schema says {self.length:,}")
        value = wav.unpack(sound.body, form) if self.decoded else wav.plain(sound.body, form)
        return Prepared(value, changes)

    def intact(self, files: pa.Array) -> arrays.Mask:
        form = type(self) is Audio and self._kept_form()
        return batches.are_stored(files, form, self.length) if form else super().intact(files)

    def _kept_form(self) -> Form | None:
        """That of the files which are stored as they are."""
        return None if self.decoded or self.is_unsettled else self.form_for(_USUAL)

    def for_function(self) -> Self:
        return self.but(decoded=True)

    def holding(self, made: Tensor) -> Self | None:
        """Files, which tell their own rate, or arrays of samples, or of samples by channels."""
        if made.dtype not in wav.WIDTHS:
            return (audio := super().holding(made)) and audio.but(rate=None)
        lists, axes = made.shape[: len(self.lists)], made.shape[len(self.lists) :]
        if len(axes) == 1 or (len(axes) == 2 and 0 < (axes[1] or 0) <= max(2, self.channels or 0)):
            return self.but(shape=(*lists, *self.shape[-2:]))
        return None

    def unseen(self) -> Self:
        return self._with(None, None, dtype=None)

    def decoding(self) -> dict[str, Any]:
        # Without the length, which a later span may make vary.
        return {"dtype": self.dtype, "channels": self.channels, "rate": self.rate}

    def standalone_decoder(self) -> tuple[str, str, Spec]:
        form = self.form_for(_USUAL)
        settings = self.decoding() | {
            "dtype": wav.loaded_dtype(form.dtype),
            "width": wav.WIDTHS[form.dtype],
            "length": self.length,
            "signature": wav.signature(form).hex(),
        }
        return f"{__package__}.decoding", "decode_sounds", settings

    def decode(self, stored: Any) -> Any:
        from shardwright.codecs.audio import decoding

        return decoding.decode_sounds(stored, self.standalone_decoder()[2])

    def decoder(self, **load_options: Any) -> Callable[[Any], Any]:
        return self.decode

    def unproven(self, stored: pa.Array, proven: Proven) -> Sequence[int]:
        """Only a header or a size can keep a file from loading, so one of each kind tells."""
        period = wav.MOST_BYTES if self.length else self.form_for(_USUAL).frame_bytes
        headers, sizes = batches.headers_of(stored)
        facts = zip(headers["signature"].tolist(), (sizes % period).tolist(), strict=True)
        kinds = {(id(self), *one): at for at, one in enumerate(facts)}
        slots = sorted(at for kind, at in kinds.items() if kind not in proven.kinds)
        proven.kinds.update(kinds)
        return slots

    def prover(self) -> Callable[[Any], Any]:
        """One at a time, since in a batch a long sound could make up for a short one."""
        import tensorflow as tf

        return lambda files: tf.map_fn(
            lambda file: tf.reduce_max(tf.cast(self.decode(file), tf.float32)),
            files,
            fn_output_signature=tf.float32,
        )

    def loaded_item(self) -> tuple[str, Shape]:
        return wav.loaded_dtype(self.dtype or ""), self.shape[-2:]

    def measure(self, files: pa.Array) -> dict[str, Any]:
        form = self.form_for(_USUAL)
        sizes = np.diff(arrays.buffer_of(files, np.int64, extra=1)) - wav.HEADER_BYTES
        return {"seconds": sizes / form.frame_bytes / form.rate, "rate": form.rate}

    def assumed(self) -> Self:
        if self.is_unsettled:
            raise ValueError("sound needs its rate, channels and dtype here, or converting first")
        return self

    def unify(self, other: Self) -> Self | None:
        own, its = self.decoding(), other.decoding()
        if any(own[key] and its[key] and own[key] != its[key] for key in own):
            return None
        both, form = super().unify(other), {key: own[key] or its[key] for key in own}
        return both and both._with(both.length, **form)


def _differing(name: str, forms: dict[Form, str]) -> SchemaError:
    keys = [key for key in _DIFFERENCES if len({getattr(form, key) for form in forms}) > 1]
    lines = (
        f"  {file}: " + ", ".join(_DIFFERENCES[k][0].format(getattr(form, k)) for k in keys) + "\n"
        for form, file in sorted(forms.items(), key=lambda item: item[1])[:8]
    )
    dtypes = {form.dtype for form in forms}
    is_wide = "float64" in dtypes or {"int32", "float32"} <= dtypes
    dtype = "float64" if is_wide else max(dtypes, key=list(wav.WIDTHS).index)
    advised = Form(max(form.rate for form in forms), 1, dtype)
    asked = ", ".join(f"{key}: {getattr(advised, key)}" for key in keys)
    effects = " and ".join(f"`{key}` {_DIFFERENCES[key][1]}" for key in keys)
    return SchemaError(
        f"the sounds of {name} differ in {' and '.join(keys)}; nothing was published.\n"
        f"{''.join(lines)}Ask for one with --schema, where {effects}:\n"
        f"  features: {{{name}: {{type: audio, {asked}}}}}",
        {"feature": name, "keys": keys},
    )


def _as_samples(cell: Any) -> Any:
    if not isinstance(cell, np.ndarray) or cell.ndim == 1:
        return cell
    if cell.ndim == 2 and not 0 < cell.shape[0] <= 2 < cell.shape[1]:
        return cell
    return BadValueError(f"has shape {cell.shape}, not samples by channels")


def _as_file(samples: Any, rate: Any) -> Any:
    """Hugging Face's decoded form has a rate for each row."""
    if not isinstance(samples, np.ndarray):
        return samples
    if not isinstance(rate, int):
        return BadValueError(f"has the sampling_rate {rate!r}, not a whole number")
    try:
        sound = reading.from_array(samples, rate)
    except BadValueError as error:
        return error
    return wav.plain(sound.body, sound.form)
