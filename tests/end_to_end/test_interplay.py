"""Where features meet: skipping by column, increments, views, checks, rollback and gc, in one pipeline."""

import random

import pytest
from workspace import Workspace

from headwater.errors import HeadwaterError

pytestmark = pytest.mark.slow

TRANSFORMS = {
    "big": "-- @incremental append\n-- @check amount < 1000\nSELECT id, day, amount FROM events WHERE amount > 2",
    "latest": "-- @incremental upsert(day, id)\nSELECT day, id, note FROM events",
    "daily": "-- @incremental partition(day)\nSELECT day, sum(amount) AS total FROM big GROUP BY day",
    "noted": "CREATE VIEW noted AS SELECT day, total, note FROM daily JOIN latest USING (day)",
    "totals": "SELECT sum(total) AS total, max(note) AS note FROM noted",
    "ids": "-- @incremental append\nSELECT id FROM big",
}


def put(ws, number, amount, note="a"):
    ws.write(f"data/{number:03}.csv", f"id,day,amount,note\n{number},{number % 3},{amount},{note}\n")


def start(folder):
    ws = Workspace(folder)
    ws.settings('[sources.events]\npath = "data/*.csv"')
    ws.sql(**TRANSFORMS)
    return ws


def contents(ws):
    return {name: sorted(ws.rows(name)) for name in TRANSFORMS}


@pytest.fixture
def events(tmp_path):
    ws = start(tmp_path / "events")
    put(ws, 1, 10)
    ws.build()
    return ws


def test_an_increment_follows_a_skip_by_column_and_gc(events):
    put(events, 1, 10, "b")
    assert events.build() == {"events", "latest", "noted", "totals"}
    assert events.project.gc(retention="0s").versions
    put(events, 2, 20)
    assert "redoes only what the change touches" in events.plan()["big"]
    events.build()
    assert events.rows("ids") == [(1,), (2,)]
    assert events.rows("totals") == [(30, "b")]
    assert events.build() == set()


def test_rows_that_failed_a_check_are_in_no_later_increment(events):
    put(events, 2, 5000)
    assert "amount < 1000" in events.failure(keep_going=True)
    put(events, 3, 30)
    assert "amount < 1000" in events.failure(keep_going=True)
    events.project.gc(retention="0s")
    assert events.rows("ids") == [(1,)]
    put(events, 2, 20)
    events.build()
    assert events.rows("totals") == [(60, "a")]
    assert events.build() == set()


def test_a_released_increment_catches_up_on_what_it_missed(events):
    put(events, 2, 20)
    events.build()
    events.project.rollback("big")
    put(events, 3, 30)
    events.build()
    events.project.gc(retention="0s")
    assert events.rows("totals") == [(10, "a")]
    events.project.rollback("big", release=True)
    events.build()
    assert events.rows("ids") == [(1,), (2,), (3,)]
    assert events.rows("totals") == [(60, "a")]
    assert events.build() == set()


def test_a_held_view_keeps_its_inputs_through_gc(events):
    put(events, 2, 20)
    events.build()
    events.project.rollback("noted")
    put(events, 3, 30)
    events.build()
    assert events.project.gc(retention="0s").versions
    assert events.rows("noted") == [(1, 10, "a")]


@pytest.mark.parametrize("seed", range(2))
def test_any_history_ends_as_a_build_from_nothing(events, tmp_path, seed):
    chance, files = random.Random(seed), {1: (10, "a")}
    for _ in range(8):
        number = chance.randint(1, 5)
        amount, note = files.get(number, (10, "a"))
        files[number] = chance.choice([(amount, note + "b"), (chance.choice([1, 20, 5000]), note)])
        put(events, number, *files[number])
        if chance.random() < 0.3:
            events.project.gc(retention="0s")
        events.build(*chance.choice([(), (), ("big",), ("latest",)]), check=False, keep_going=True)
    fresh = start(tmp_path / "fresh")
    for ws in (events, fresh):
        for number, (amount, note) in files.items():
            put(ws, number, min(amount, 999), note)
        ws.build()
    assert contents(events) == contents(fresh)
    assert events.build() == set()


@pytest.fixture
def filed(ws):
    ws.write("data/x.csv", "n\n1\n")
    ws.sql(v="-- @check n < 5\nCREATE VIEW v AS FROM 'data/x.csv'", t="FROM v")
    ws.build()
    return ws


def test_a_view_of_a_file_never_shows_rows_that_failed_its_check(filed):
    filed.write("data/x.csv", "n\n9\n")
    assert "n < 5" in filed.failure()
    with pytest.raises(HeadwaterError, match=r"data/x\.csv has changed"):
        filed.rows("v")
    assert filed.rows("t") == [(1,)]
    filed.write("data/x.csv", "n\n1\n")
    assert filed.rows("v") == [(1,)]


def test_a_held_view_of_a_file_passes_no_newer_rows_off_as_its_own(filed):
    filed.write("data/x.csv", "n\n2\n")
    filed.build()
    filed.project.rollback("v")
    filed.sql(t="SELECT n * 10 AS n FROM v")
    assert "data/x.csv has changed" in filed.failure()
    filed.write("data/x.csv", "n\n1\n")
    filed.project.rollback("v", release=True)
    assert filed.build() == {"t"}
    assert filed.rows("t") == [(10,)]
    assert filed.build() == set()


def test_python_below_a_view_of_a_file_is_fresh_until_the_file_changes(ws):
    ws.write("data/x.csv", "n\n1\n")
    ws.sql(viewed="-- @materialize view\nFROM read_csv('data/x.csv')")
    ws.python(py='@transform(Output("py"), rows=Input("viewed"))\ndef py(rows):\n    return rows')
    ws.build()
    assert ws.build() == set()
    ws.write("data/x.csv", "n\n2\n")
    assert (ws.build(), ws.rows("py")) == ({"viewed", "py"}, [(2,)])
