"""Records that hold the schema's features and nothing else, for a consumer that already exists."""

from shardwright.errors import SchemaError, UsageError, some
from shardwright.schemas.declared import Declared
from shardwright.schemas.features import Feature, Spec, Struct
from shardwright.schemas.layout import leaves
from shardwright.schemas.schema import Schema


def as_named(
    features: dict[str, Feature], declared: Declared
) -> tuple[dict[str, Feature], list[str]]:
    """Without the fields that the schema does not name, and a note on those."""
    if unnamed := [name for name in features if name not in declared.features]:
        raise UsageError(
            f"--strict stores only what {declared.origin} names, and --columns or --group-by asks "
            f"for {some(unnamed)} too. Name it in the schema."
        )
    left: list[str] = []

    def pruned(path: str, feature: Feature, spec: Spec) -> Feature:
        if feature.type != Struct.type or not (specs := spec.get("fields")):
            return feature
        assert isinstance(feature, Struct)
        left.extend(f"{path}/{name}" for name in feature.fields if name not in specs)
        fields = ((name, one) for name, one in feature.fields.items() if name in specs)
        return feature.but(fields={n: pruned(f"{path}/{n}", one, specs[n]) for n, one in fields})

    kept = {name: pruned(name, one, declared.features[name]) for name, one in features.items()}
    return kept, [f"Left out the fields {some(left, 12)}."] if left else []


def refuse_extra_keys(schema: Schema) -> None:
    """Masks and lengths are what keeps such values exact, so they cannot just be left out."""
    lines = []
    for leaf in leaves(schema):
        if leaf.is_mask:
            lines.append(
                f"{leaf.key} would mark nulls. Give a `default`, `omitted: true` to leave a null "
                "list out, or `nullable: false` to reject such rows."
            )
        elif leaf.length_keys:
            lines.append(
                f"{leaf.length_keys[0]} would hold the lengths of inner lists. Declare a `shape` "
                "in which only the first size varies, or use --sequence for one more level."
            )
    if lines:
        raise SchemaError(
            "--strict allows no key but the schema's, and these values need more to stay exact; "
            "nothing was published.\n" + "\n".join(f"  {line}" for line in lines[:12])
        )
