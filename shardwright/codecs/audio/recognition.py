"""Telling, from a table's first rows, which of its columns hold sound."""

from typing import Any

from shardwright.codecs.audio.feature import Audio
from shardwright.codecs.signatures import family_of
from shardwright.errors import some
from shardwright.schemas.features import Feature, Media, Struct
from shardwright.schemas.features.base import Path
from shardwright.schemas.features.media import Asked, FirstRows
from shardwright.schemas.features.struct import feature_at, features_in, with_each


def recognise(
    features: dict[str, Feature], rows: FirstRows, asked: Asked
) -> tuple[dict[str, Feature], list[str]]:
    embedded, named, notes = list[Path](), list[Path](), []
    for path, cells in rows.candidates(features).items():
        sounds: list[Any] = [cell for cell in cells if _is_sound(cell)]
        if asked.holds(path, Audio) is False or 2 * len(sounds) <= len(cells):
            continue
        names, name = [cell for cell in sounds if hasattr(cell, "text")], "/".join(path)
        if len(names) < len(sounds) and isinstance(feature_at(features, path), Struct):
            embedded.append(path)
        elif any(one.exists() for one in names):
            named.append(path)
        elif names:
            notes.append(
                f"{name} was kept as text, since {names[0].text!r} is not there. If the files lie "
                f"in another folder, declare `{path[-1]}: {{type: audio, folder: FOLDER}}`."
            )
        elif not asked.holds(path, Audio):
            notes.append(
                f"{name} seems to hold sound, and was kept as bytes. "
                "`{type: audio}` in the schema has it checked and decoded."
            )
    # Beside the sounds themselves, a column of their names is only their names.
    new = [*(embedded or named), *(path for path, _ in features_in(asked.published, Audio))]
    new = [p for p in dict.fromkeys(new) if not isinstance(feature_at(features, p), Media | None)]
    new = [path for path in new if asked.holds(path, Audio) is not False]
    notes = [] if embedded else notes
    if new:
        listed = some("/".join(path) for path in new)
        notes.append(f"Read as sound: {listed}. A schema file can say otherwise.")
    for path in new:
        features = _as_sound(features, path)
    return with_each(features, Audio, lambda path, one: _for_function(one, path, asked)), notes


def _is_sound(cell: Any) -> bool:
    value = getattr(cell, "text", cell)
    return family_of(value) == Audio.family and not (isinstance(value, str) and "://" in value)


def _as_sound(features: dict[str, Feature], path: Path) -> dict[str, Feature]:
    feature = features[path[0]]
    if isinstance(feature, Struct) and path[1:]:
        return features | {path[0]: feature.but(fields=_as_sound(feature.fields, path[1:]))}
    return features | {path[0]: Audio.declare(feature, {})}


def _for_function(audio: Audio, path: Path, asked: Asked) -> Audio:
    """An array shows the user's function its dtype and channels, but not its rate."""
    spec = asked._replace(specs=asked.later_specs).spec_at(path)
    mixed = {"channels" if key == "shape" else key for key in spec} & {"dtype", "channels"}
    audio = audio.but(mixed=tuple(sorted(mixed)))
    return Audio.declare(audio, {"rate": spec["rate"]}) if "rate" in spec else audio
