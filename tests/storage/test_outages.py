"""A store that fails at each step of a conversion, and at each kind of request in that step."""

import time
from types import SimpleNamespace

import pytest

import shardwright as sw
from shardwright import storage
from shardwright.errors import Failure
from shardwright.storage import retries
from tests import outages
from tests.gcs_server import RESET
from tests.stores import files_in, shards_in

STAGES = {
    "ListFiles",
    "InferSchema",
    "ConvertTasks",
    "Stratify",
    "Shuffle",
    "VerifyShards",
    "Publish",
}


@pytest.fixture
def check_conversion(gcs, tmp_path, out):
    """Converts in the store, and expects what a conversion on a disk gives, and no more."""
    source = outages.write_source(tmp_path)
    sw.convert(source, out, **outages.OPTIONS)

    def check(may_leave_staging=False):
        result = outages.convert(source, gcs)
        gcs.recover()
        assert (result.records, result.verified) == (40, True)
        assert shards_in(result.output) == shards_in(out)
        left = files_in(result.output)
        left = [name for name in left if not (may_leave_staging and name.startswith("_staging/"))]
        assert sorted(map(storage.basename, left)) == sorted(map(storage.basename, files_in(out)))

    return check


@pytest.fixture
def clock(monkeypatch):
    """The retries' own clock, on which a pause takes no time."""
    clock = SimpleNamespace(skipped=0.0, monotonic=lambda: time.monotonic() + clock.skipped)
    clock.sleep = lambda seconds: setattr(clock, "skipped", clock.skipped + seconds)
    monkeypatch.setattr(retries, "time", clock)
    return clock


def stages_of(steps):
    return {step.partition("/")[0] for step in steps}


def test_a_minute_of_503s_at_each_step_fails_nothing(gcs, check_conversion, clock, monkeypatch):
    steps, ends = outages.Steps(monkeypatch), {}

    def fault(method, url):
        end = ends.setdefault((steps.current, method), clock.monotonic() + 60)
        return 503 if clock.monotonic() < end else None

    gcs.fault = fault
    check_conversion()

    assert stages_of(step for step, _ in ends) >= STAGES | {outages.LAUNCHING, outages.ENDING}


def test_a_reset_at_each_kind_of_request_fails_nothing(gcs, check_conversion, clock, monkeypatch):
    steps, seen = outages.Steps(monkeypatch), set()

    def fault(method, url):
        place = steps.place(method, url)
        return None if place in seen else seen.add(place) or RESET

    gcs.fault = fault
    check_conversion()

    assert stages_of(step for step, *_ in seen) >= STAGES | {outages.LAUNCHING, outages.ENDING}


def test_a_longer_outage_is_raised_and_the_runners_retry_succeeds(
    gcs, check_conversion, monkeypatch
):
    monkeypatch.setattr(retries, "PATIENCE", 0.0)
    seen, raised, down_in = set(), set(), set()

    def retry(error):
        assert down_in, error
        assert "is unavailable" in Failure.reported_in(error).message
        assert [key for key in gcs.objects if "failure" in key] == []
        raised.add(steps.current)
        down_in.clear()
        return True

    def fault(method, url):
        place = steps.place(method, url)
        if steps.current not in {*down_in, outages.LAUNCHING, outages.ENDING} and place not in seen:
            seen.add(place)
            down_in.add(steps.current)
        return 503 if steps.current in down_in else None

    steps = outages.Steps(monkeypatch, retry)
    gcs.fault = fault
    # An attempt that is cut off while it publishes cannot say that it no longer reads staging.
    check_conversion(may_leave_staging=True)

    assert stages_of(raised) == STAGES


@pytest.mark.parametrize("stage", ["ListFiles", "ConvertTasks"])
def test_each_of_the_runners_attempts_has_its_own_patience(
    gcs, check_conversion, clock, monkeypatch, stage
):
    failures, ends = [], {}
    steps = outages.Steps(monkeypatch, lambda error: failures.append(error) or len(failures) < 4)

    def fault(method, url):
        if steps.current.startswith(stage):
            end = ends.setdefault(stage, clock.monotonic() + 2.5 * retries.PATIENCE)
            return 503 if clock.monotonic() < end else None
        return None

    gcs.fault = fault
    check_conversion()

    assert len(failures) == 2
