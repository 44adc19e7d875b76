"""Huge jobs on the cluster's graph, with stand-in tasks. `make scale` adds times and memory."""

import pytest

from benchmarks.scale.jobs import Images, Table
from benchmarks.scale.simulation import scaled, simulate
from benchmarks.scale.store import Store

MB = 10**6


@pytest.fixture(
    scope="module", params=[(Table, 12_500, 16), (Images, 3000, 32)], ids=["100TB", "100M"]
)
def runs(request):
    kind, one_in, shrink = request.param
    return [simulate(kind(Store(), part / one_in, shrink)) for part in (0.5, 1)]


def over(runs, measure, bound):
    return {step: one[measure] for step, one in scaled(*runs).items() if one[measure] > bound}


def test_no_element_exceeds_100_mb(runs):
    assert over(runs, "element", 100 * MB) == {}


def test_no_context_exceeds_100_mb_nor_any_other_stashed_value_200(runs):
    assert [step for step in over(runs, "stash", 100 * MB) if runs[1].steps[step].is_serial] == []
    assert over(runs, "stash", 200 * MB) == {}


def test_no_call_is_given_more_than_400_mb_of_elements(runs):
    assert over(runs, "given", 400 * MB) == {}


def test_no_call_makes_five_minutes_of_requests(runs):
    assert over(runs, "waiting", 300) == {}


def test_pages_multiply_and_only_the_data_set_is_left(runs):
    small, large = (run.steps["ConvertTasks/Add up/Fold"].calls for run in runs)
    assert 1 < small < large
    written = [key for key in runs[1].job.store.objects if key.startswith("output/")]
    assert {key.split("/")[1].partition("-")[0] for key in written} == {"manifest.json", "span"}
