"""What a member's suffix says of its bytes: the feature, and the column."""

import contextlib
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from tokenize import TokenError
from typing import Any

import pyarrow as pa

from shardwright.codecs import signatures
from shardwright.schemas.checks import Problem
from shardwright.schemas.features import NULL, Feature, Label, Spec, Tensor, unify
from shardwright.schemas.features.label import in_order
from shardwright.schemas.features.media import column_of_files
from shardwright.sources.arrays import features as array_features
from shardwright.sources.arrays.npy import open_npy
from shardwright.sources.arrays.stored import Stored
from shardwright.sources.python.columns import from_values
from shardwright.sources.python.joining import joined

Contents = Sequence[bytes | None]
"""For each sample. None where it lacks the suffix."""
Column = tuple[pa.Array, list[Problem]]

_ID = re.compile(rb"-1|0|[1-9]\d{0,4}")
_NPY_ERRORS = (ValueError, OSError, SyntaxError, TokenError, TypeError, KeyError)
_JSON_KEY = "json"
_BOM = b"\xef\xbb\xbf"


class Bytes:
    """Any other suffix, and the base of the rest. A pickle is never loaded."""

    def feature(self, blocks: Iterable[Contents], specs: list[Spec]) -> Feature | str:
        """`blocks` are read only if they are gone through."""
        return Tensor.model_construct(dtype="binary")

    def column(self, name: str, contents: Contents, users: list[Feature]) -> Column:
        return column_of_files(list(contents)), []


class Text(Bytes):
    def feature(self, blocks: Iterable[Contents], specs: list[Spec]) -> Feature | str:
        return Tensor.model_construct(dtype="string")

    def column(self, name: str, contents: Contents, users: list[Feature]) -> Column:
        return column_of_files(list(contents)).view(pa.large_string()), []


class ImageFile(Bytes):
    def feature(self, blocks: Iterable[Contents], specs: list[Spec]) -> Feature | str:
        from shardwright.codecs.image.feature import Image

        return Image.model_construct()


class SoundFile(Bytes):
    def feature(self, blocks: Iterable[Contents], specs: list[Spec]) -> Feature | str:
        from shardwright.codecs.audio.feature import Audio

        return Audio.model_construct()


class Class(Text):
    """A number is an id, so every number below it is a name too. -1 is no label."""

    def feature(self, blocks: Iterable[Contents], specs: list[Spec]) -> Feature | str:
        found = {one.strip() for block in blocks for one in block if one is not None}
        names: Iterable[str] = in_order(
            one.decode(errors="replace") for one in found - {b"-1", b""}
        )
        if all(map(_ID.fullmatch, found - {b""})):
            names = map(str, range(max(map(int, names), default=-1) + 1))
        label = Label.model_construct(names=tuple(names))
        return label.with_nulls(0) if found & {b"-1", b""} else label

    def column(self, name: str, contents: Contents, users: list[Feature]) -> Column:
        texts = [
            None if not one or one.strip() in (b"-1", b"") else one.strip() for one in contents
        ]
        column, _ = super().column(name, texts, users)
        are_ids = all(map(_ID.fullmatch, set(filter(None, texts))))
        return column.cast(pa.int64()) if are_ids else column, []


class Npy(Bytes):
    def feature(self, blocks: Iterable[Contents], specs: list[Spec]) -> Feature | str:
        forms = dict[Any, None]()
        for data in (one for block in blocks for one in block if one is not None):
            # It is a bad record when it is read.
            with contextlib.suppress(*_NPY_ERRORS):
                forms[array_features.form_of(_stored(data), True, 1)] = None
        both: Feature | None = None
        for form in forms:
            one = array_features.features_of((("", form),))[""]
            if isinstance(one, str):
                return one
            if not (both := unify(both or one, one)):
                return "its arrays differ in dtype or in rank"
        return both or NULL

    def column(self, name: str, contents: Contents, users: list[Feature]) -> Column:
        values, problems = list[Any](), []
        for row, data in enumerate(contents):
            try:
                values.append(None if data is None else _stored(data).whole())
            except _NPY_ERRORS as error:
                values.append(None)
                problems.append(Problem(row, name, f"is no NumPy array that can be read: {error}"))
        return from_values(values), problems


def _stored(data: bytes) -> Stored:
    if isinstance(stored := open_npy(io.BytesIO(data), len(data), True, None, True), str):
        raise ValueError(stored)
    return stored


class Json(Bytes):
    """Read as JSON Lines are, each document as the one value of a line."""

    def feature(self, blocks: Iterable[Contents], specs: list[Spec]) -> Feature | str:
        from shardwright.sources.json.blocks import Block
        from shardwright.sources.json.contents import Contents as Kinds

        kinds, lines = Kinds(), 0
        for block in blocks:
            kinds.add(Kinds.of(Block(b"".join(_as_lines(block)))), lines)
            lines += len(block)
        try:
            return kinds.column(_JSON_KEY, specs) if kinds.fields else NULL
        except ValueError as error:
            return str(error).replace(" on line ", " in sample ")

    def column(self, name: str, contents: Contents, users: list[Feature]) -> Column:
        from shardwright.sources.json.blocks import Block
        from shardwright.sources.json.columns import rows_of

        block = Block(b"".join(_as_lines(contents)))
        parts, problems, start = [], list[Problem](), 0
        for rows, found in rows_of(block, {_JSON_KEY: users}, 0):
            parts.append(rows[0] if rows.num_columns else pa.nulls(len(rows)))
            problems += (Problem(start + row, name, _reason(why)) for row, _, why in found)
            start += len(rows)
        return joined(parts, {}) if len(parts) > 1 else parts[0], problems


def _reason(why: str) -> str:
    """Without the line and the byte, which are not the member's."""
    return re.sub(r"^(on )?line [\d,]+ |,? (from|at) byte [\d,]+|; name the file's.*", "", why)


def _as_lines(contents: Contents) -> Iterator[bytes]:
    for data in contents:
        # Like a line feed, a return is a space between tokens, and not allowed in text.
        line = b"null" if data is None else data.removeprefix(_BOM).replace(b"\n", b"\r")
        yield b'{"%b":%b}\n' % (_JSON_KEY.encode(), line)


def kind_of(suffix: str) -> Bytes:
    """By its last part, so that `left.jpg` is an image."""
    last = f".{suffix.rpartition('.')[2]}"
    if last in signatures.SUFFIXES:
        return ImageFile()
    if last in signatures.SOUND_SUFFIXES:
        return SoundFile()
    return _KINDS.get(last, Bytes)()


_KINDS = {
    **dict.fromkeys([".cls", ".cls2", ".class"], Class),
    **dict.fromkeys([".txt", ".text", ".transcript", ".caption"], Text),
    **dict.fromkeys([".json", ".jsn"], Json),
    ".npy": Npy,
}
