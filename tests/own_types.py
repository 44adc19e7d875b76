"""Feature types as a user would write them, outside the package."""

import zlib
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas import Feature, Media, Tensor
from shardwright.schemas.features.media import BadValueError, Prepared


class Dna(Feature):
    """Letters in the source, compressed in the records, and padded ASCII codes when loaded."""

    type: ClassVar[str] = "dna"

    longest: int | None = None

    @property
    def is_unsettled(self):
        return self.longest is None

    def discover(self, values):
        return self.but(longest=pc.max(pc.binary_length(values)).as_py())

    def unify(self, other):
        both = super().unify(other)
        return both and both.but(longest=max(self.longest or 0, other.longest or 0) or None)

    def check_values(self, values, flag):
        foreign = pc.match_substring_regex(values, "[^ACGT]").fill_null(False)
        flag(foreign.to_numpy(False), lambda index: f"{values[index]} is not made of A, C, G, T")
        packed = [None if one is None else zlib.compress(one.encode()) for one in values.tolist()]
        return pa.array(packed, pa.large_binary())

    def stored(self):
        return Tensor(dtype="binary", shape=self.shape, nullable=self.nullable)

    def decode(self, stored):
        import tensorflow as tf

        letters = tf.io.decode_compressed(stored, "ZLIB")
        return tf.io.decode_raw(letters, tf.uint8, fixed_length=self.longest)


class MispackedDna(Dna):
    type: ClassVar[str] = "mispacked"

    def check_values(self, values, flag):
        packed = super().check_values(values, flag).tolist()
        return pa.array([*packed[:-1], b"not zlib"], pa.large_binary())


class Script(Media):
    """A text file that a row names."""

    type: ClassVar[str] = "script"

    def prepare(self, opened, beside):
        if not opened.startswith(b"#!"):
            raise BadValueError("names no interpreter")
        fixed = opened.replace(b"\r\n", b"\n")
        return Prepared(fixed, ["line ends changed"] * (fixed != opened))
