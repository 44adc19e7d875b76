"""What a YOLO set says of itself: in data.yaml, or in a list of names such as classes.txt."""

import functools
import re
from collections import Counter
from typing import Any, NamedTuple

import yaml

from shardwright import storage
from shardwright.errors import SourceError
from shardwright.sources.base import reading
from shardwright.storage import File

USUAL_FILES = ("data.yaml", "dataset.yaml", "classes.txt", "obj.names")
MOST_BYTES = 16 << 20
_LIST = re.compile(r"_?classes\.txt|.+\.names|_darknet\.labels", re.IGNORECASE)
_NAMES_KEY = re.compile(rb"""\b(names|nc)["']?\s*:""")
_SPLITS = ("train", "val", "valid", "validation", "test")
_MOST_NUMBERED = 100_000


class Config(NamedTuple):
    names: dict[int, str]
    splits: dict[str, list[str]]
    """The folders, or lists of images, of each."""
    keypoints: tuple[str, ...] = ()
    keypoint_values: int = 0
    """2, or 3 with a visibility."""
    path: str = ""
    """Where the splits' paths start."""


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def is_config(file: File) -> bool:
    """A model's own YAML has `nc` too, and a backbone."""
    if (name := storage.basename(file.path)) in USUAL_FILES or not is_yaml(name):
        return name in USUAL_FILES or bool(_LIST.fullmatch(name))
    with reading(file.path, "YAML"):
        data = storage.read_bytes(file.path) if file.size <= MOST_BYTES else b""
    return bool(_NAMES_KEY.search(data.replace(b"\0", b""))) and b"backbone:" not in data


def text_of(file: File) -> str:
    """Raises ValueError for what is not UTF-8, or is too large."""
    if file.size > MOST_BYTES:
        raise ValueError(f"is larger than {MOST_BYTES >> 20} MB, the limit for a YOLO file")
    with reading(file.path, "text"):
        return storage.read_bytes(file.path).decode("utf-8-sig")


@functools.lru_cache(maxsize=16)
def read_config(file: File) -> Config:
    try:
        if is_yaml(file.path):
            config = _config_of(yaml.load(text_of(file), _TextLoader))
        else:
            config = Config(
                dict(enumerate(map(str.strip, text_of(file).rstrip().splitlines()))), {}
            )
        for number, name in config.names.items():
            if not name or not isinstance(name, str):
                raise ValueError(f"class {number} has no name")
        for name, times in Counter(config.names.values()).most_common(1):
            if times > 1:
                raise ValueError(f"{times} classes have the name {name!r}")
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise SourceError(
            f"cannot read the classes in {file.path}: {' '.join(str(error).split())}; "
            "nothing was published.\nCorrect the file.",
            {"file": file.path},
        ) from None
    return config


class _TextLoader(yaml.BaseLoader):
    """Leaves every value text, since `no` and `010` are names here."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            keys = Counter(key.value for key, _ in node.value)
            raise ValueError(f"the key {keys.most_common(1)[0][0]} occurs twice")
        return mapping


def _config_of(document: Any) -> Config:
    if not isinstance(document, dict) or not (document.get("names") or document.get("nc")):
        raise ValueError("it has no `names`")
    names = document.get("names") or range(_whole(document.get("nc"), "nc"))
    if isinstance(names, str):
        raise ValueError("`names` is neither a list nor numbered names")
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    numbered = {
        _whole(key, "a key of `names`"): str(name) if isinstance(name, int) else name
        for key, name in pairs
    }
    if len(numbered) != _whole(document.get("nc", len(names)), "nc"):
        raise ValueError(f"nc is {document.get('nc', len(names))}, for {len(numbered)} names")
    places = {key: document[key] for key in _SPLITS if document.get(key) not in (None, "", "null")}
    splits = {
        k: list(map(str, one)) if isinstance(one, list) else [str(one)] for k, one in places.items()
    }
    start = str(document.get("path") or "")
    return Config(dict(sorted(numbered.items())), splits, *_keypoints_of(document), start)


def _keypoints_of(document: dict[str, Any]) -> tuple[tuple[str, ...], int]:
    if not (shape := document.get("kpt_shape")):
        return (), 0
    if not isinstance(shape, list) or shape[1:] not in (["2"], ["3"]):
        raise ValueError("kpt_shape is not a number of keypoints, and then 2 or 3")
    points, by_class = _whole(shape[0], "kpt_shape"), document.get("kpt_names")
    first, *others = by_class.values() if by_class and isinstance(by_class, dict) else [()]
    is_named = len(first) == points and all(one == first for one in others)
    return tuple(map(str, first if is_named else range(points))), int(shape[1])


def _whole(text: Any, what: str) -> int:
    if not str(text).isdecimal() or int(text) > _MOST_NUMBERED:
        raise ValueError(f"{what} is {text!r}, not a whole number up to {_MOST_NUMBERED:,}")
    return int(text)
