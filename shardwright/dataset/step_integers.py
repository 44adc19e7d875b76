"""The integers of feature lists in full, since tfx-bsl 1.21 cuts them to 32 bits.

Its lengths are right, and so are the integers of plain features. Protobuf merges messages that
are laid end to end, so all of a key's steps can be made into one plain feature without visiting
any value in Python.
"""

from collections.abc import Iterable
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {"bytes": _Field.TYPE_BYTES, "int64": _Field.TYPE_INT64}

# SequenceExample's wire form, with lists for its maps and one step for a list of steps.
_MESSAGES = {
    "Record": [("context", 1, "Entries"), ("lists", 2, "Entries")],
    "Entries": [("entries", 1, "Entry[]")],
    "Entry": [("key", 1, "bytes"), ("value", 2, "bytes")],
    "Steps": [("merged", 1, "Step")],
    "Step": [("int64_list", 3, "Integers")],
    "Integers": [("values", 1, "int64[]")],
}


def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="steps.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field, number, kind in fields:
            label = _Field.LABEL_REPEATED if kind.endswith("[]") else _Field.LABEL_OPTIONAL
            item = kind.removesuffix("[]")
            typed = {"type": _SCALARS[item]} if item in _SCALARS else {"type_name": item}
            message.field.add(name=field, number=number, label=label, **typed)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_CLASSES = _classes()


def merged_example(records: list[bytes], keys: Iterable[str]) -> bytes:
    """One Example that holds, under each key, the integers of all its steps in all the records."""
    parts: dict[bytes, list[bytes]] = {key.encode(): [] for key in keys}
    for entry in _CLASSES["Record"].FromString(b"".join(records)).lists.entries:
        if (found := parts.get(entry.key)) is not None:
            found.append(entry.value)
    example = _CLASSES["Record"]()
    for key, found in parts.items():
        step = _CLASSES["Steps"].FromString(b"".join(found)).merged
        example.context.entries.add(key=key, value=step.SerializeToString())
    return example.SerializeToString()
