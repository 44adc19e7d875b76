"""TensorFlow code that parses the records of a census."""

import json
import math
from collections.abc import Sequence

from shardwright.inspection import contents
from shardwright.inspection.census import Census, Key, Usage
from shardwright.inspection.contents import Observer
from shardwright.records.inflating import Codec

TF_DTYPES = {"int64": "tf.int64", "float": "tf.float32", "bytes": "tf.string"}


def quoted(text: str) -> str:
    """A Python literal, in which no name can act as code or as a terminal's control sequence."""
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else repr(text)


def feature_code(usage: Usage, records: int, shape: Sequence[int] | None = None) -> str | None:
    """None if it has no one kind. `shape` stands in for a flat length."""
    if usage.kind is None:
        return None
    dtype, always = TF_DTYPES[usage.kind], usage.present == records
    if not usage.width or not (always or usage.in_steps):
        return f"tf.io.VarLenFeature({dtype})"
    sizes = list(shape) if shape is not None else [usage.width] * (usage.width > 1)
    if usage.in_steps:
        missing = "" if always else ", allow_missing=True"
        return f"tf.io.FixedLenSequenceFeature({sizes}, {dtype}{missing})"
    return f"tf.io.FixedLenFeature({sizes}, {dtype})"


def shape_for(usage: Usage, observer: Observer) -> list[int] | None:
    """The shape that another feature seems to record for this one."""
    return next(
        (
            sizes
            for name, sizes in observer.shapes.items()
            if name != usage.name
            and len(sizes) > 1
            and min(sizes) > 0
            and math.prod(sizes) == usage.width != 1
        ),
        None,
    )


def reader_code(census: Census, observer: Observer) -> str:
    """A program that needs only `tf`, and `files`, a list of paths."""
    lines = {False: list[str](), True: list[str]()}
    for key, usage in sorted(census.keys.items()):
        if code := feature_code(usage, census.records):
            line = f"{quoted(key.name)}: {code},{_comment(key, usage, observer)}"
        else:
            why = "changes kind, so no spec parses it" if usage.kinds else "never has a value"
            line = f"# {quoted(key.name)} {why}"
        lines[key.in_steps].append(line)
    codecs = {one.codec for one in census.files if one.end.row}
    return program(lines[False], lines[True] if census.is_sequence else None, codecs)


def program(context: list[str], steps: list[str] | None, codecs: set[Codec]) -> str:
    def mapping(name: str, lines: list[str]) -> str:
        return f"{name} = {{\n" + "".join(f"    {line}\n" for line in lines) + "}\n"

    def opened(codec: str | None) -> str:
        keyword = f', compression_type="{codec.upper()}"' if codec else ""
        return f"tf.data.TFRecordDataset(files{keyword})"

    first, *others = sorted(codecs or {None}, key=str)
    code = f"records = {opened(first)}\n"
    code += "".join(f"# Some of the files need {opened(codec)}\n" for codec in others)
    if steps is None:
        parse = "lambda record: tf.io.parse_single_example(record, feature_spec)"
        return f"{mapping('feature_spec', context)}{code}dataset = records.map({parse})"
    parse = (
        "lambda record: tf.io.parse_single_sequence_example(record, context_spec, sequence_spec)"
    )
    specs = mapping("context_spec", context) + mapping("sequence_spec", steps)
    return f"{specs}{code}dataset = records.map(\n    {parse}\n)"


def _comment(key: Key, usage: Usage, observer: Observer) -> str:
    kind, details = observer.holds(key) or ("", "")
    if kind == contents.IMAGE:
        return "  # then tf.io.decode_image"
    if kind == contents.SOUND and details.startswith("WAV int16"):
        return "  # then tf.audio.decode_wav"
    if kind == contents.TENSOR:
        return f"  # then tf.io.parse_tensor(value, tf.{details.split()[0]})"
    shape = shape_for(usage, observer)
    return f"  # perhaps of shape {shape}" if shape else ""
