"""Looking at the data for what metadata cannot tell: nulls, a label's names, a picture's shape."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from shardwright.codecs.image.feature import Image
from shardwright.schemas import arrays, text_order
from shardwright.schemas.checks import Findings, check
from shardwright.schemas.features import Feature, Label, Struct, unify
from shardwright.schemas.features.label import as_names, in_order, refuse_too_many
from shardwright.sources.base import Batch, Piece, Source
from shardwright.sources.batches import read_batches
from shardwright.sources.images.columns import Pictures, cells_of, column_of_files, with_images
from shardwright.sources.images.headers import HeaderSurvey
from shardwright.sources.preparing import as_prepared, with_pictures

FORMS = "\0forms:"
"""Starts the name of a label whose names are only a text of each form that its column holds."""


def is_unsettled(feature: Feature) -> bool:
    """Whether the feature cannot be used until the data has been seen."""
    if isinstance(feature, Struct):
        return any(map(is_unsettled, feature.fields.values()))
    if isinstance(feature, Image):
        return feature.is_unsettled
    return isinstance(feature, Label) and feature.names is None


def discover(
    source: Source,
    pieces: Sequence[Piece],
    features: dict[str, Feature],
    advance: Callable[[int], None],
) -> dict[str, Feature]:
    """The features as these rows show them. The results for several tasks are then unified."""
    findings = Findings(reports_nulls=False)
    headers = HeaderSurvey(source, pieces, features)
    sampled = {name: one.source for name, one in features.items() if name.startswith(FORMS)}
    checked = {name: one for name, one in features.items() if name not in sampled}
    as_files = with_images(as_prepared(checked), lambda _, image: image.as_file())
    for batch in read_batches(source, pieces, features):
        headers.add(batch)
        rows = _readable_rows(batch)
        check(with_pictures(rows, features, _blanks), as_files, findings)
        findings.problems.clear()
        for name, column in sampled.items():
            if column in rows.schema.names:
                texts = as_names(arrays.plain(rows[column]), lambda bad, reason: None)
                forms = [*findings.names.get((name,), ()), *text_order.examples(texts)]
                findings.names[name,] = set(text_order.thinned(forms))
        advance(len(batch.columns))
        for path, names in findings.names.items():
            refuse_too_many(features[path[0]].source or "/".join(path), len(names))
    seen = with_images(features, headers.settled)
    return {name: _settled(feature, (name,), findings) for name, feature in seen.items()}


def merged(name: str, found: list[Feature]) -> Feature:
    """What several tasks discovered of one feature."""
    first = found[0]
    if isinstance(first, Label) and any(one != first for one in found):
        names: set[str] = set()
        for one in found:
            names.update(getattr(one, "names", None) or ())
            names = set(text_order.thinned(names)) if name.startswith(FORMS) else names
            refuse_too_many(first.source or name, len(names))
        if any(getattr(one, "names", None) != first.names for one in found):
            first = first.but(names=in_order(names))
    elif isinstance(first, Struct):
        structs = [one for one in found if isinstance(one, Struct)]
        fields = {
            n: merged(f"{name}/{n}", [one.fields[n] for one in structs]) for n in first.fields
        }
        first = first.but(fields=fields)
    else:
        for one in found:
            both = first if one == first else unify(first, one)
            assert both is not None
            first = both
    return first.with_nulls(*(depth for one in found for depth in one.nullable))


def _readable_rows(batch: Batch) -> pa.RecordBatch:
    readable = np.ones(len(batch.columns), bool)
    readable[[problem.row for problem in batch.problems]] = False
    return batch.columns.filter(arrays.from_numbers(readable)) if batch.problems else batch.columns


def _blanks(pictures: Pictures) -> pa.Array:
    """Enough for the check to find the nulls."""
    cells = cells_of(pictures.values, pictures.image)
    return column_of_files([None if cell is None else b"" for cell in cells])


def _settled(feature: Feature, path: tuple[str, ...], findings: Findings) -> Feature:
    feature = feature.with_nulls(*(depth for where, depth in findings.nulls if where == path))
    if isinstance(feature, Struct):
        fields = {n: _settled(one, (*path, n), findings) for n, one in feature.fields.items()}
        return feature.but(fields=fields)
    if isinstance(feature, Label) and feature.names is None:
        default = () if feature.default is None else (feature.default,)
        return feature.but(names=in_order({*findings.names.get(path, ()), *default}))
    return feature
