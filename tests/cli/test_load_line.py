"""The summary's line gives batches that a model can train on, or says what they lack."""

import shardwright as sw
from tests.support import as_python, write_parquet


def test_the_line_gives_dense_batches_with_the_label_and_leaves_a_fold_out(tmp_path, out):
    columns = {
        "tokens": [[1] * (1 + row % 3) for row in range(12)],
        "embedding": [[row, 1, 2] for row in range(12)],
        "target": ["no", "yes"] * 6,
    }
    source = write_parquet(tmp_path / "rows.parquet", columns)

    result = sw.convert(source, out, folds=3, stratify=True, verify=False)

    scope = {"shardwright": sw}
    exec(result.load, scope)
    ((inputs, labels),) = scope["ds"]
    assert sorted(as_python(labels)) == [b"no"] * 4 + [b"yes"] * 4
    assert {name: one.shape for name, one in inputs.items()} == {
        "tokens": (8, 3),
        "embedding": (8, 3),
    }
    said = " ".join(result.notes)
    assert "`target: {type: label}`" in said
    assert "declare `embedding: {shape: [3]}` in --schema" in said


def test_the_line_leaves_out_rows_without_a_label(out):
    rows = [{"tokens": [7] * row, "target": row if row % 2 else None} for row in range(4)]

    result = sw.convert(rows, out, verify=False)

    scope = {"shardwright": sw}
    exec(result.load, scope)
    ((inputs, labels),) = scope["ds"]
    pairs = zip(as_python(labels), as_python(inputs["tokens"]), strict=True)
    assert sorted(pairs) == [(1, [7, 0, 0]), (3, [7, 7, 7])]
