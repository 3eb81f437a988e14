"""Whatever changes in the sources, a partial build gives the rows that plain DuckDB does."""

import os
from collections import Counter
from random import Random

import pytest
from partial_oracle import DIFFERS, Story, shrink_pieces

from headwater.run.runners.partial import changes
from headwater.scan.sql.slicing import tracing

pytestmark = pytest.mark.slow

STORIES = int(os.environ.get("STORIES", 8))
FIRST = int(os.environ.get("FIRST_STORY", 0))


def tell_stories(count, folder, monkeypatch):
    methods = Counter()
    for seed in range(FIRST, FIRST + count):
        print("story", seed)
        shrink_pieces(monkeypatch, rng := Random(seed))
        methods += Story(folder / str(seed), rng).play(rounds=8)
    return methods


def test_partial_builds_give_the_rows_of_plain_duckdb(tmp_path, monkeypatch):
    methods = tell_stories(STORIES, tmp_path, monkeypatch)
    print(methods)
    assert min(methods[name] for name in ("pieces", "keys", "partials", "in full")) >= STORIES // 2
    assert not methods["failed"]


def forget_null_keys(monkeypatch):
    real = changes.keys_of
    monkeypatch.setattr(changes, "keys_of", lambda query, selects, width, _: real(query, selects, width, False))


def overlook_rows_that_went(monkeypatch):
    real = changes.changed_pieces
    monkeypatch.setattr(changes, "changed_pieces", lambda old, new: real(old, new)._replace(removed=[]))


def overlook_the_other_side_of_joins(monkeypatch):
    monkeypatch.setattr(changes.Changes, "joins_to_changes", lambda self, reference, links: ())


def slice_across_groups(monkeypatch):
    monkeypatch.setattr(tracing, "_follows_from", lambda value, keys: True)


@pytest.mark.parametrize(
    "mistake", [forget_null_keys, overlook_rows_that_went, overlook_the_other_side_of_joins, slice_across_groups]
)
def test_the_oracle_catches_a_mistake(mistake, tmp_path, monkeypatch):
    mistake(monkeypatch)
    with pytest.raises(AssertionError, match=DIFFERS):
        tell_stories(40, tmp_path, monkeypatch)
