"""The closing summary shows what was understood, and all that was left out."""

from decimal import Decimal

from tests.support import write_parquet


def test_it_names_splits_features_classes_and_what_was_left_out(cli, tmp_path, out):
    columns = {
        "price": [Decimal("1.25"), None, Decimal("3.00")],
        "shop": ["south", "north\n", "south"],
        "sizes": [[1], [], [2]],
        "email": ["a", "b", "c"],
    }
    source = write_parquet(tmp_path / "rows.parquet", columns)
    (schema := tmp_path / "s.yaml").write_text(
        "features: {shop: {type: label}, email: {drop: true}}"
    )

    _, said, _ = cli("convert", source, "-o", out, "--schema", schema, "--limit=2", "--no-verify")

    assert {
        "Splits: train 2.",
        "Features: price decimal(3, 2) with nulls, shop label, sizes int64 (None,).",
        "Classes of shop, from id 0: north\\n, south.",
        "Left out 1 column: email.",
        "Left out 1 row past --limit 2.",
        "Decimals load exactly: price as an int64 that counts units of 0.01. "
        "--float32 gives their values instead.",
    } <= set(said.splitlines())
