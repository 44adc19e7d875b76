"""The plan for shuffling 10 TB, made by the real planners from sizes alone."""

import pickle

from shardwright.conversion import infer_schema, reorder
from shardwright.conversion.job import Run
from shardwright.conversion.options import Options
from shardwright.conversion.recipe import Recipe
from shardwright.conversion.resolve_schema import Draft
from shardwright.conversion.state import State
from shardwright.dataset.manifest import Manifest, Span, Split
from shardwright.records import shards
from shardwright.records.parts import Part
from shardwright.records.spills import SPILL_BYTES, Block
from shardwright.schemas.declared import Declared
from shardwright.sources import listing
from shardwright.sources.base import Unit
from shardwright.sources.tasks import Extent
from shardwright.storage import File

MB, TOTAL, FILES, ROW_BYTES = 1 << 20, 10 << 40, 10_240, 1024
NAME = "0" * 32


def test_ten_terabytes_shuffled_stay_within_bounds(tmp_path, monkeypatch):
    run = Run(("gs://b/in",), str(tmp_path), Options(shuffle=True), Declared())
    recipe = Recipe(
        format="parquet",
        schema_spec={"features": {"x": {"dtype": "float32", "shape": [256]}}},
        helper_specs={},
        splits=["train"],
        split_rule="one",
        shuffle=True,
    )
    state = State(None, run.output, row_overhead=30, recipe=run.stash(recipe.to_bytes()))
    state.draft = Draft(recipe.dataset_schema.features, {}, [])
    state.survey.rows, state.survey.nbytes = TOTAL // ROW_BYTES, TOTAL
    size, row_groups = TOTAL // FILES, [(128 * MB // ROW_BYTES, 128 * MB)] * 8
    units = (Unit(f"{n}", (File(f"gs://b/in/{n}", size, 0),)) for n in range(FILES))
    extents = [Extent(unit, size // ROW_BYTES, size, row_groups) for unit in units]
    monkeypatch.setattr(infer_schema, "read_extents", lambda state: extents)

    tasks = list(infer_schema.plan_tasks(run, state))
    assert sum(task.rows for task in tasks) == TOTAL // ROW_BYTES
    files, buckets = [len(tasks)], 1
    ways = reorder.first_fan_out(run, state)
    for left in range(reorder.REFINING_PASSES, -1, -1):
        # Keys are uniform, so one bucket stands for all.
        buckets, block = buckets * ways, SPILL_BYTES // ways
        assert block >= MB
        blocks = range(-(-TOTAL // buckets // block))
        state.buckets = [[Block(NAME, 0, n * block, block, 1024, 1 << 63) for n in blocks]]
        assert len(blocks) * buckets < 11_000_000
        assert len(pickle.dumps(state.buckets)) * buckets < 512 * MB
        if items := reorder.refining_items(run, state, max(left, 1)):
            assert left > 0
            assert max(len(pickle.dumps(item)) for item in items) < MB
            files.append(len(items) * buckets)
            ways = items[0].destination.ways
    assert TOTAL // buckets <= SPILL_BYTES
    assert sum(files) + buckets < 700_000

    nbytes = TOTAL // buckets
    part = Part(file=NAME, split="train", records=1, bytes=nbytes, plain_bytes=nbytes, digests="")
    planned = len(shards.by_size([part] * buckets, run.options.shard_bytes))
    assert 0.75 < TOTAL / planned / (128 * MB) < 1.25

    rows = state.survey.rows
    span = Span(
        name="span-00001-" + run.id,
        created="",
        splits={"train": Split(records=rows, shards=planned, bytes=TOTAL, record_bytes=ROW_BYTES)},
        sources=list(run.sources),
        source_files=FILES,
        read=rows,
        written=rows,
        rejected=0,
        verified=True,
        versions={},
    )
    manifest = Manifest(schema_spec=recipe.schema_spec, spans=[span], run_id=run.id, last_span=1)
    assert len(manifest.to_bytes(indent=1)) < 2000


def test_ten_million_files_are_described_in_a_few_thousand_small_chunks():
    sizes = [len(chunk) for chunk in listing.in_chunks(range(10_000_000))]
    assert (sum(sizes), max(sizes) <= 5000, len(sizes) <= 5000) == (10_000_000, True, True)
