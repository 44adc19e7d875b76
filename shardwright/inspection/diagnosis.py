"""`diagnose`: why a feature spec fails on some TFRecords, and what to write instead."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardwright import storage
from shardwright.dataset.manifest import is_dataset, read_manifest
from shardwright.errors import UsageError, count, some, suggest
from shardwright.inspection import mismatches
from shardwright.inspection.census import Census, Key, take_census
from shardwright.inspection.contents import Observer
from shardwright.inspection.finding import Paths
from shardwright.inspection.mismatches import FIXED, SPEC_CLASSES, class_of
from shardwright.inspection.report import find
from shardwright.inspection.specs import feature_code, program, quoted, shape_for
from shardwright.records.inflating import Codec
from shardwright.schemas.layout import leaves

Spec = Mapping[str, Any]

_UNKNOWN = "missing feature"


@dataclass
class Mismatch:
    feature: str | None
    """None if it is about the whole reader."""
    cause: str
    message: str
    fix: str | None = None
    """The corrected line."""


@dataclass(repr=False)
class Diagnosis:
    mismatches: list[Mismatch]
    notes: list[str]
    spec: str
    """The user's spec with every fix made, as code that needs `tf` and a list called `files`."""
    records_read: int
    sampled: bool

    @property
    def ok(self) -> bool:
        return not self.mismatches

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __repr__(self) -> str:
        read = count(self.records_read, "record")
        read = f"a sample of {read} (--all reads everything)" if self.sampled else f"all {read}"
        lines = [f"The spec {'fits' if self.ok else 'does not fit'} the data. Read {read}."]
        for one in self.mismatches:
            subject = "" if one.feature is None else f"{quoted(one.feature)}: "
            stop = "" if one.message.endswith("?") else "."
            lines.append(f"\n{subject}{one.cause}: {one.message}{stop}")
            lines += [f"  Write: {one.fix}"] * bool(one.fix)
        lines += [f"\n{note}" for note in self.notes]
        if any(one.fix for one in self.mismatches):
            lines.append(f"\n# Corrected; `files` is a list of the paths.\n{self.spec}")
        return "\n".join(lines)


def diagnose(
    path: Paths,
    feature_spec: Spec | tuple[Spec | None, Spec | None],
    *,
    compression: str | None = None,
    all: bool = False,
) -> Diagnosis:
    """Each mismatch between a feature spec and the records, with the corrected line.

    Args:
      feature_spec: the dict for `parse_example`, or the context's and the feature lists' in a pair.
      compression: the reader's `compression_type`: "", "GZIP" or "ZLIB". If it is not given,
        compressed files get a reminder.
      all: reads every record at once. By default that is done if a sample shows nothing certain.
    """
    context, steps = _read_spec(feature_spec)
    found = find(path)
    for sample in (False,) if all else (True, False):
        observer = Observer()
        census = take_census(found.files, sample=sample, observe=observer)
        diagnosis = _Doctor(census, observer).examine(context, steps, compression)
        # A feature that the sample lacks may only be rare.
        causes = {one.cause for one in diagnosis.mismatches}
        if census.complete or (causes and _UNKNOWN not in causes):
            break
    _name_float32(diagnosis, [file.path for file in found.files[:1]], {**context, **(steps or {})})
    diagnosis.mismatches += [Mismatch(None, "damage", f"{one} is missing") for one in found.missing]
    return diagnosis


def _name_float32(diagnosis: Diagnosis, shards: list[str], spec: Spec) -> None:
    """Our own float64 is raw bytes, which a consumer that cannot change would rather not have."""
    wrong = [one for one in diagnosis.mismatches if one.cause == "wrong dtype"]
    if not (wrong and is_dataset(folder := storage.parent(storage.parent(shards[0])))):
        return
    stored = leaves(read_manifest(folder).dataset_schema)
    raw = {leaf.values_key for leaf in stored if leaf.dtype.name == "float64"}
    for one in wrong:
        if (getattr(spec[str(one.feature)], "value_key", None) or one.feature) in raw:
            one.message += (
                ". It is float64, kept exactly as raw bytes: decode_raw it as tf.float64, or "
                "convert with --float32 to store a float_list"
            )


def _read_spec(spec: Any) -> tuple[Spec, Spec | None]:
    paired = isinstance(spec, tuple | list) and len(spec) == 2
    context, steps = (spec[0] or {}, spec[1] or {}) if paired else (spec, None)
    for mapping in (context, steps or {}):
        if not isinstance(mapping, Mapping):
            raise UsageError(
                "a feature spec is a dict of tf.io.FixedLenFeature and the like, or for "
                f"SequenceExamples a pair of them, not a {class_of(mapping)}."
            )
        for name, entry in mapping.items():
            if not isinstance(name, str) or class_of(entry) not in SPEC_CLASSES:
                raise UsageError(
                    f"the spec's {name!r} is a {class_of(entry)}. Each entry goes from a name to "
                    f"one of tf.io's {some(SPEC_CLASSES)}."
                )
    return context, steps


class _Doctor:
    def __init__(self, census: Census, observer: Observer) -> None:
        self._census, self._observer = census, observer
        self._found: list[Mismatch] = []
        self._lines: dict[bool, list[str]] = {False: [], True: []}

    def examine(self, context: Spec, steps: Spec | None, compression: str | None) -> Diagnosis:
        census = self._census
        damage = [one.damage.finding for one in census.files if one.damage]
        faults = filter(None, [*damage, census.fault_in_words()])
        self._found += [Mismatch(None, "damage", fault) for fault in faults]
        codecs = {one.codec for one in census.files if one.end.row}
        notes = self._compression_notes(codecs, compression)
        for in_steps, spec in ((False, context), (True, steps or {})):
            for name, entry in spec.items():
                self._examine_entry(name, entry, in_steps, steps is not None)
        as_sequence = self._lines[True] or (steps is not None and census.is_sequence)
        if census.is_sequence and not as_sequence:
            names = some(quoted(key.name) for key in census.keys if key.in_steps)
            notes.append(f"These are SequenceExamples; the spec leaves out their steps: {names}.")
        code = program(self._lines[False], self._lines[True] if as_sequence else None, codecs)
        return Diagnosis(self._found, notes, code, census.records, not census.complete)

    def _compression_notes(self, codecs: set[Codec], given: str | None) -> list[str]:
        used = None if (given or "none").lower() == "none" else (given or "").lower()
        if used not in (None, "gzip", "zlib"):
            raise UsageError(f'the compression type is "", "GZIP" or "ZLIB", not {given!r}.')
        notes = []
        for codec in sorted(codecs - {used}, key=str):
            line = f'tf.data.TFRecordDataset(files, compression_type="{(codec or "").upper()}")'
            what = "some files" if len(codecs) > 1 else "the files"
            what += f" are compressed with {codec}" if codec else " are not compressed"
            effect = 'TensorFlow does not detect that, and fails with "corrupted record"'
            if given is None:
                notes.append(f"Check the compression type: {what}. {effect}.\n  Write: {line}")
            else:
                message = f"{what}, and the reader says {given or 'none'}"
                self._found.append(Mismatch(None, "compression type", message, line))
        return notes

    def _examine_entry(self, name: str, entry: Any, in_steps: bool, has_steps: bool) -> None:
        census, key = self._census, getattr(entry, "value_key", None) or name
        usage = census.keys.get(Key(key, in_steps)) or census.keys.get(Key(key, not in_steps))
        if usage is None:
            self._unknown(name, key, entry)
            return
        reasons = mismatches.reasons(entry, usage, census.records)
        if usage.in_steps != in_steps:
            reasons = [_misplaced(usage.in_steps, has_steps)]
        elif in_steps and class_of(entry) == FIXED:
            reasons = [("wrong class", f"a feature list cannot be parsed with a {FIXED}")]
        code: str | None = mismatches.code_of(entry)
        if reasons:
            hint = shape_for(usage, self._observer)
            code = mismatches.corrected(entry, usage, census.records, hint)
        line = code and f"{quoted(name)}: {code},"
        self._found += [Mismatch(name, cause, message, line) for cause, message in reasons]
        self._lines[usage.in_steps].append(line or f"# {quoted(name)} cannot be parsed")

    def _unknown(self, name: str, key: str, entry: Any) -> None:
        names = {one.name: usage for one, usage in self._census.keys.items()}
        advice = suggest(key, names) if names else "The records hold no features."
        meant = next((one for one in names if advice == f"Did you mean {one!r}?"), None)
        code = meant is not None and feature_code(names[meant], self._census.records)
        line = f"{quoted(meant)}: {code}," if meant is not None and code else None
        needed = class_of(entry) == FIXED and entry.default_value is None
        effect = "" if needed else ", so it would always be empty or its default"
        message = f"no record has it{effect}. {advice.removesuffix('.')}"
        self._found.append(Mismatch(name, _UNKNOWN, message, line))
        in_steps = meant is not None and names[meant].in_steps
        self._lines[in_steps].append(line or f"# {quoted(name)} is in no record")


def _misplaced(is_list: bool, has_steps: bool) -> mismatches.Reason:
    if not is_list:
        return "wrong section", "it is not a feature list, so it belongs in the context's spec"
    if has_steps:
        return "wrong section", "it is a feature list, so it belongs in the sequence's spec"
    return (
        "Example for SequenceExample",
        "it is a feature list of a SequenceExample, which parse_example does not see; give it to "
        "tf.io.parse_single_sequence_example in sequence_features",
    )
