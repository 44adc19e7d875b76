"""The YAML files that people type, and the JSON files that we write."""

import json
import math
import re
from typing import Any, Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from shardwright import storage
from shardwright.errors import UsageError

MAX_BYTES = 32 << 20
MAX_NODES = 2_000_000
MAX_NESTING = 100
FLOAT = r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+|\.inf)|\.nan"

Compression = Literal["gzip"] | None


class Document(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, populate_by_name=True)

    def to_bytes(self, indent: int | None = None) -> bytes:
        # The json module keeps a NaN default, and file names that are not UTF-8.
        return json.dumps(self.model_dump(by_alias=True), indent=indent).encode() + b"\n"

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls.model_validate(json.loads(data))


class _Loader(yaml.CSafeLoader):
    """YAML 1.2's scalars, in which `no`, `007` and `12:30` are text, and no key twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != "tag:yaml.org,2002:merge":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"{key.value!r} is given twice", key.start_mark
                    )
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": FLOAT,
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^({_pattern})$"), None)


def read_small(path: str, what: str) -> bytes:
    try:
        found = storage.stat(path)
        if found is None:
            raise UsageError(f"{path}: there is no such file.")
        if found.size > MAX_BYTES:
            raise UsageError(f"{path} is larger than {MAX_BYTES >> 20} MB, the limit for {what}.")
        return storage.read_bytes(path)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}.") from None


def read_yaml(path: str) -> Any:
    text = read_small(path, "a YAML file")
    try:
        if not _is_too_large(text):
            return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):
            raise _too_large(path) from None
        line = f" line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if re.search(rb"(?m)^ *\t", text) else ""
        hint += " Replace its no-break spaces." if "\xa0".encode() in text else ""
        raise UsageError(f"{path}{line}: not valid YAML: {error.problem}.{hint}") from None
    except yaml.YAMLError as error:
        reason = str(error).splitlines()[0]
        raise UsageError(f"{path}: not valid YAML: {reason}. Save it as UTF-8.") from None
    except ValueError as error:
        raise UsageError(f"{path}: not valid YAML: {str(error)[:200]}.") from None
    raise _too_large(path)


def _too_large(path: str) -> UsageError:
    return UsageError(f"{path} passes the limit of {MAX_NESTING} levels or {MAX_NODES:,} values.")


def _is_too_large(text: bytes) -> bool:
    """Counts before anything is built. Aliases let a small file stand for an endless one."""
    values = 0.0
    anchors: dict[str | None, tuple[float, int]] = {}
    # For each open collection: its anchor, the count before it, and what each node in it adds.
    around: list[tuple[Any, float, float]] = [(None, 0, 0)]
    deepest = [0]
    event: Any
    for event in iter(_Loader(text).get_event, None):
        if isinstance(event, yaml.ScalarEvent):
            values += around[-1][2]
        elif isinstance(event, yaml.AliasEvent):
            inside, levels = anchors.get(event.anchor, (0, 0))
            values += around[-1][2] + inside
            deepest[-1] = max(deepest[-1], levels)
        elif isinstance(event, yaml.CollectionStartEvent):
            values += around[-1][2]
            # A key and its value count as one.
            around.append(
                (event.anchor, values, 1 / (1 + isinstance(event, yaml.MappingStartEvent)))
            )
            deepest.append(0)
            anchors[event.anchor] = math.inf, 0
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, _ = around.pop()
            anchors[anchor] = values - before, (levels := deepest.pop() + 1)
            deepest[-1] = max(deepest[-1], levels)
        if values > MAX_NODES or len(around) + deepest[-1] > MAX_NESTING:
            return True
    return False


def explain(error: ValidationError) -> str:
    """Pydantic's first complaint, in a line."""
    first = error.errors()[0]
    where = f"{first['loc'][0]}: " if first["loc"] else ""
    if first["type"] == "value_error":
        return where + first["msg"].removeprefix("Value error, ")
    if first["type"] == "missing":
        return f"{where}is required"
    return f"{where}{first['msg'][0].lower()}{first['msg'][1:]}, not {first['input']!r}"
