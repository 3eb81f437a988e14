"""The first two promises: after any edit the data equals a build from nothing, and a second build runs nothing."""

import os
from random import Random

import oracle
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from headwater.plan import columns, rebuilder
from headwater.store.version_records import VersionRecords

pytestmark = pytest.mark.slow

STORIES = int(os.environ.get("STORIES", 8))
DIFFERS = "differs from a build from nothing"


def tell_stories(family, count):
    reasons = []

    @settings(max_examples=count, phases=[Phase.generate], report_multiple_bugs=False)
    @given(st.integers(0, 2**32))
    def tell(seed):
        reasons.extend(oracle.play(family, Random(seed)))

    tell()
    return reasons


@pytest.mark.parametrize(
    ("family", "shortcut"),
    [("plain", "reuses a version"), ("growing", "; redid"), ("columns", "the columns that it reads")],
)
def test_the_data_equals_a_build_from_nothing(family, shortcut):
    assert any(shortcut in reason for reason in tell_stories(family, STORIES))


@pytest.mark.parametrize("part", ["code", "inputs", "variables", "files"])
def test_the_oracle_catches_a_planner_that_forgets(part, monkeypatch):
    real = rebuilder.fingerprint

    def forgetful(transform, recipe):
        return real(transform, recipe if transform.kind == "source" else {**recipe, part: None})

    monkeypatch.setattr(rebuilder, "fingerprint", forgetful)
    with pytest.raises(AssertionError, match=DIFFERS):
        tell_stories("plain", 40)


def test_the_oracle_catches_a_planner_that_takes_a_rewrite_for_new_rows(monkeypatch):
    monkeypatch.setattr(VersionRecords, "rows_inherited", lambda self, version, digest: max(version.rows or 0, 1) - 1)
    with pytest.raises(AssertionError, match=DIFFERS):
        tell_stories("growing", 40)


def test_the_oracle_catches_a_planner_that_overlooks_a_column(monkeypatch):
    monkeypatch.setattr(columns, "_read", lambda use, old, new: ["k", "v"])
    with pytest.raises(AssertionError, match=DIFFERS):
        tell_stories("columns", 40)
