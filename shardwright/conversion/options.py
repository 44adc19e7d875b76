"""Every option, declared once for the CLI, job files, Python and the Dataflow template."""

import codecs
import datetime
import math
import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from shardwright.errors import UsageError, suggest

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_MOST_SECONDS = 36_500 * 86_400
DEFAULT_SHARD_BYTES = 128 << 20
MAX_SPLITS = 64
_SOURCE_OPTIONS = {"header", "delimiter", "quoting", "null", "encoding", "boxes", "key_end"}
STORED_IMAGE_OPTIONS = ("resize", "resize_mode", "rotate", "fill", "channels", "image_format")
_IMAGE_OPTIONS = (*STORED_IMAGE_OPTIONS, "transparency", "frames", "image_folder")


def _names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (size := re.fullmatch(r"([\d.]+) *([kmgt]?)i?b?", value.strip().lower())):
        raise ValueError(f"{value!r} is not a size such as 128MB")
    return int(float(size[1]) * _UNITS[size[2]])


def _duration(value: Any) -> datetime.timedelta:
    text = f"{value.total_seconds():f}s" if isinstance(value, datetime.timedelta) else str(value)
    found = re.fullmatch(r"(\d+\.?\d*) *([a-z]+)", text.strip().lower())
    if found and found[2] == "m":
        raise ValueError(f"{value!r} may be minutes or months; write {found[1]}min, or days as 30d")
    if (
        not found
        or not 0 < (seconds := float(found[1]) * _SECONDS.get(found[2], 0)) <= _MOST_SECONDS
    ):
        raise ValueError(f"{value!r} is not a time such as 90min, 48h, 30d or 2w, up to 100 years")
    return datetime.timedelta(seconds=seconds)


def _budget(value: Any) -> str:
    text = str(value).replace(" ", "")
    share = re.fullmatch(r"(\d+(\.\d*)?|\.\d+)%", text)
    if not (text.isdecimal() or (share and float(share[1]) <= 100)):
        raise ValueError(f"{value!r} is neither a whole number nor a share such as 0.5%")
    return text


def _splits(value: Any) -> dict[str, float | str]:
    pairs = (
        value.items()
        if isinstance(value, dict)
        else [str(p).partition("=")[::2] for p in _names(value)]
    )
    splits: dict[str, float | str] = {}
    for name, rule in ((str(name).strip(), str(rule).strip()) for name, rule in pairs):
        if not re.fullmatch(r"\w+", name) or name.lower() in map(str.lower, splits) or not rule:
            raise ValueError(
                "write it as train=0.8,test=0.2, each name once, in letters, digits or _"
            )
        try:
            splits[name] = (
                rule if ".." in rule else float(rule.rstrip("%")) / (100 if "%" in rule else 1)
            )
        except ValueError:
            raise ValueError(
                f"{rule!r} is neither a share nor a range such as ..2024-01-01"
            ) from None
    shares = [rule for rule in splits.values() if isinstance(rule, float)]
    if 0 < len(shares) < len(splits):
        raise ValueError("give every split a share, or every split a range")
    if shares and (min(shares) <= 0 or not math.isclose(sum(shares), 1, abs_tol=1e-6)):
        raise ValueError(f"the shares must be positive and add up to 1, not {sum(shares):g}")
    if not 0 < len(splits) <= MAX_SPLITS:
        raise ValueError(f"give from 1 to {MAX_SPLITS} splits")
    return splits


def _image_size(value: Any) -> tuple[int, int]:
    from shardwright.codecs.image.feature import read_size

    return read_size(value)


def _numbers(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else str(value).split(",")


def _delimiter(value: Any) -> Any:
    sign = {"tab": "\t", "\\t": "\t", "space": " "}.get(str(value).lower(), value)
    is_sign = isinstance(sign, str) and sign.isascii() and not {*sign} & {*'"\r\n'}
    if sign != "spaces" and not (is_sign and (len(sign) == 1 or re.fullmatch(r"[^\w\\]+", sign))):
        raise ValueError(f"{value!r} is not ASCII signs such as ';' or '::', nor tab or spaces")
    return sign


def _encoding(value: Any) -> str:
    try:
        "".encode(str(value))
    except LookupError:
        raise ValueError(f"{value!r} is not a text encoding such as cp1252 or utf-16") from None
    return codecs.lookup(str(value)).name


def _words(value: Any) -> Any:
    return [str(word) for word in _names(value if isinstance(value, list | tuple) else str(value))]


def _code(value: Any) -> Any:
    if not (isinstance(value, str) or callable(value)):
        raise ValueError(f"a {type(value).__name__} is not a function, a class or prep.py:fn")
    return value


def _version(value: Any) -> str:
    if isinstance(value, float):
        raise ValueError(f"put {value} in quotes, since 1.1 and 1.10 are one number")
    return str(value)


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _lower(value: Any) -> Any:
    text = _folded(value)
    return None if text in ("none", "") else text


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Code = Annotated[Any, BeforeValidator(_code)]
Duration = Annotated[datetime.timedelta, BeforeValidator(_duration)]
Lower = BeforeValidator(_lower)


class Traits(NamedTuple):
    help: str
    metavar: str | None
    meaning: bool
    """It decides what the records mean, so every span of a data set must share it."""


def option(
    default: Any, help: str, metavar: str | None = None, meaning: bool = False, **checks: Any
) -> Any:
    extra: dict[str, Any] = {"metavar": metavar, "meaning": meaning}
    return Field(default, description=help, json_schema_extra=extra, **checks)


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    schema_: Any = option(None, "a whole or partial schema, in YAML", "FILE", alias="schema")
    like: Annotated[str, BeforeValidator(str)] | None = option(
        None, "use this data set's schema, label ids and image settings", "DATASET"
    )
    strict: bool = option(False, "write the schema's features and no other key", meaning=True)
    format: Annotated[str | None, Lower] = option(None, "the kind of source, if in doubt", "NAME")
    columns: Names | None = option(None, "keep only these columns", "A,B", min_length=1)
    header: Names | None = option(
        None, "names for CSV files without a header; first-row if there is one", "A,B", min_length=1
    )
    delimiter: Annotated[str, BeforeValidator(_delimiter)] | None = option(
        None, "the sign between CSV cells (default: the one that the file shows)", "SIGN|tab|spaces"
    )
    quoting: Annotated[Literal["double", "backslash", "none"], BeforeValidator(_folded)] | None = (
        option(None, "how a CSV cell writes a quote in its text", "double|backslash|none")
    )
    null: Annotated[tuple[str, ...], BeforeValidator(_words)] | None = option(
        None, "the CSV cells that mean null, in any column; '' keeps blank rows", "NA,-"
    )
    encoding: Annotated[str, BeforeValidator(_encoding)] | None = option(
        None, "the encoding of CSV or JSON Lines (default: utf-8)", "NAME"
    )
    key_end: Annotated[Literal["first-dot", "last-dot"] | None, Lower] = option(
        None, "where a WebDataset member's key ends (default: first-dot)", "first-dot|last-dot"
    )
    map: Code = option(None, "your function or class, for each record", "FILE.py:NAME")
    map_batches: Code = option(None, "your function or class, for each Arrow batch", "FILE.py:NAME")
    map_version: Annotated[str, BeforeValidator(_version)] | None = option(
        None, "vouches that your code is the same as in other runs with this text", "TEXT", True
    )
    float32: bool = option(False, "round float64 to float32, stored as float_list", meaning=True)
    sequence: bool = option(False, "write SequenceExamples: lists become steps", meaning=True)
    group_by: Names = option((), "make one sequence of the rows of each key", "COL", True)
    order_by: Names = option((), "order each group's steps by this", "COL", True)
    last: int | None = option(None, "keep only each group's last N steps", "N", True, gt=0)
    window: int | None = option(None, "make a record of each N steps of a group", "N", True, gt=0)
    stride: int | None = option(None, "steps between windows (default: 1)", "N", True, gt=0)
    resize: Annotated[tuple[int, int], BeforeValidator(_image_size)] | None = option(
        None, "give every image this height and width", "HxW", True
    )
    resize_mode: Annotated[Literal["stretch", "pad", "crop", "shorter"] | None, Lower] = option(
        None,
        "how --resize meets another shape (default: stretch)",
        "stretch|pad|crop|shorter",
        True,
    )
    rotate: float | None = option(
        None, "turn images counter-clockwise, in the same shape", "DEGREES", True
    )
    fill: Annotated[tuple[float, ...], BeforeValidator(_numbers)] | None = option(
        None, "the value of corners and padding (default: 0)", "V|R,G,B", True
    )
    channels: Annotated[Literal[1, 3, 4], BeforeValidator(int)] | None = option(
        None, "load images as grey, RGB or RGBA (default: what they need)", "1|3|4", True
    )
    image_format: Annotated[Literal["jpeg", "png", "raw"] | None, Lower] = option(
        None, "store images so (default: as they are)", "jpeg|png|raw", True
    )
    transparency: Annotated[Literal["white", "black", "drop"] | None, Lower] = option(
        None, "lay transparent images on a colour, or drop alpha", "white|black|drop", True
    )
    frames: Annotated[Literal["first"] | None, Lower] = option(
        None, "keep only the first frame or page of an image", "first", True
    )
    image_folder: str | None = option(
        None, "where a table's image paths start, seen from the table", "FOLDER"
    )
    boxes: Annotated[Literal["upright", "stored"] | None, Lower] = option(
        None,
        "whether boxes were drawn on upright images or stored pixels",
        "upright|stored",
    )
    split: Annotated[dict[str, float | str], BeforeValidator(_splits)] | None = option(
        None,
        "shares, or ranges of --split-by such as train=..2024-01-01,test=2024-01-01..",
        "train=0.8,test=0.2",
        True,
    )
    folds: int | None = option(
        None, "divide the training data into fold0, fold1, ...", "N", True, ge=2, le=MAX_SPLITS
    )
    split_by: Names = option(
        (), "keep each value in one split; without --split, it names the split", "COL", True
    )
    stratify: bool = option(False, "give each split its exact share of each label", meaning=True)
    shuffle: bool | None = option(None, "shuffle the whole data set (default: only class folders)")
    seed: int = option(0, "for splits and shuffling", "N")
    shard_size: Annotated[int, BeforeValidator(_size)] | None = option(
        None, "about how large a shard is (default: 128MB)", "SIZE", gt=0
    )
    shards: int | None = option(
        None, "exactly this many shards for each split", "N", gt=0, lt=100_000
    )
    compression: Annotated[Literal["gzip"] | None, Lower] = option(
        None, "compress the shards", "gzip", True
    )
    index: bool = option(False, "write a DALI-style index beside each shard")
    max_errors: Annotated[str, BeforeValidator(_budget)] = option(
        "0", "leave out up to this many bad records (default: 0)", "N|N%"
    )
    limit: int | None = option(None, "read only the first N records", "N", gt=0)
    batched: bool = option(False, "in Python: the source yields batches, not records")
    verify: bool = option(True, "re-parse every shard with TensorFlow before publishing (default)")
    overwrite: bool = option(False, "replace an existing data set")
    incremental: bool = option(False, "add what is new or changed to an existing data set")
    on_missing: Annotated[Literal["keep", "replace", "drop"] | None, Lower] = option(
        None, "what --incremental does with the records of deleted files", "keep|replace|drop"
    )
    new_delivery: bool = option(False, "take another folder's copies of published files as new")
    keep_last: int | None = option(None, "prune all but the newest N spans", "N", gt=0)
    older_than: Duration | None = option(None, "prune the spans converted this long ago", "30d")
    compact: bool = option(False, "afterwards, join earlier small spans into full shards")
    keep_replaced: Duration | None = option(
        None, "leave replaced spans this long, for those still reading them", "48h"
    )
    local_disk: Annotated[int, BeforeValidator(_size)] | None = option(
        None, "how much of a bucket's staging one machine may hold (default: 8GB)", "SIZE", ge=0
    )
    runner: str = option("direct", "direct (default), dask, dataflow or any Beam runner", "NAME")
    workers: int | None = option(None, "how many (default: one for each core)", "N", gt=0)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        for first, second, why in (
            ("shard_size", "shards", "give the size or the number"),
            ("keep_last", "older_than", "prune by number or by age"),
            ("compact", "shards", "joined spans have as many shards as they fill"),
            ("map", "map_batches", "do both steps in one function"),
            ("overwrite", "incremental", "replace the data set or add to it"),
            ("index", "compression", "a compressed file has no offsets to jump to"),
            ("stratify", "incremental", "exact shares would move records between splits"),
            ("folds", "split", "folds are splits of equal shares"),
            ("stratify", "group_by", "a group has no single label"),
            ("limit", "incremental", "the rest of a file would count as converted"),
        ):
            if getattr(self, first) and getattr(self, second):
                raise ValueError(f"{flag(first)} cannot go with {flag(second)}: {why}")
        if self.folds:
            vars(self)["split"] = {f"fold{fold}": 1 / self.folds for fold in range(self.folds)}
        elif self.stratify and self.split_by:
            raise ValueError(
                "--stratify cannot go with --split-by: exact shares would put one key in two "
                "splits. With --folds they do go together, and balance the folds as keys allow"
            )
        if self.on_missing and not self.incremental:
            raise ValueError("--on-missing needs --incremental")
        if self.new_delivery and self.on_missing != "keep":
            raise ValueError("--new-delivery needs --incremental --on-missing keep")
        has_code = self.map is not None or self.map_batches is not None
        if self.map_version and not has_code:
            raise ValueError("--map-version needs --map or --map-batches")
        if self.incremental and has_code and not self.map_version:
            raise ValueError(
                "--incremental with your own code needs --map-version, such as --map-version 1, "
                "to vouch that every run converts alike. Change it whenever the code changes"
            )
        if self.resize_mode and not self.resize:
            raise ValueError("--resize-mode needs --resize")
        if self.stratify and not self.shares:
            raise ValueError(
                "--stratify needs shares, such as --split train=0.8,test=0.2 or --folds 5"
            )
        if not self.shares and (self.split or self.split_by) and len(self.split_by) != 1:
            raise ValueError("unless --split gives shares, --split-by names exactly one column")
        return self

    @classmethod
    def read(cls, values: dict[str, Any], origin: str = "") -> "Options":
        """From any spelling of the names. None stands for the default."""
        given = {}
        for key, value in values.items():
            name = str(key).strip().replace("-", "_")
            if name not in OPTIONS:
                raise UsageError(f"{origin}unknown option {key!r}. {suggest(name, OPTIONS)}")
            if value is not None:
                given[name] = value
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            from shardwright.schemas.documents import explain

            raise UsageError(f"{origin}{explain(error)}.") from None

    @property
    def shares(self) -> list[float]:
        return [rule for rule in (self.split or {}).values() if isinstance(rule, float)]

    @property
    def shard_bytes(self) -> int:
        return self.shard_size or DEFAULT_SHARD_BYTES

    @property
    def image_settings(self) -> dict[str, Any]:
        """Those that were given, by the names of the options."""
        return self.model_dump(include=set(_IMAGE_OPTIONS), exclude_none=True)

    @property
    def source_settings(self) -> dict[str, Any]:
        """Those that were given of the options that only some formats take."""
        return self.model_dump(include=_SOURCE_OPTIONS, exclude_none=True)

    def budget(self, rows: int) -> int:
        """How many of so many rows may be rejected."""
        if self.max_errors.endswith("%"):
            return math.floor(round(rows * float(self.max_errors[:-1]) / 100, 6))
        return int(self.max_errors)

    def meaning(self) -> dict[str, Any]:
        """The options that decide what the records mean, as JSON, without the defaults."""
        names = {name for name, traits in OPTIONS.items() if traits.meaning}
        names |= {"seed"} if self.shares else set()
        meaning = self.model_dump(mode="json", include=names, exclude_defaults=True)
        # As a list, since the order of the splits decides which records each gets.
        return meaning | ({"split": [[*pair] for pair in self.split.items()]} if self.split else {})


OPTIONS = {
    field.alias or name: Traits(field.description or "", **field.json_schema_extra)  # type: ignore[arg-type]
    for name, field in Options.model_fields.items()
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
