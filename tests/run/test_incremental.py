import pytest

from headwater import Refusal
from headwater.store import pieces

HEADER = "id,day,at,amount\n"


@pytest.fixture
def events(ws):
    ws.settings('[sources.events]\npath = "drop/*.csv"')
    arrive(ws, "a", "1,2024-01-01,1,10", "2,2024-01-02,1,20")
    return ws


def arrive(ws, file, *rows):
    ws.write(f"drop/{file}.csv", HEADER + "".join(f"{row}\n" for row in rows))


def reasons(ws, **options):
    return {build.target_id: build.reason for build in ws.project.build(**options).builds}


def reasons_of(ws, name):
    return ws.project.build(name).builds[-1].reason


def files(ws, name, **options):
    return [file["name"] for file in ws.project.show(name, **options).version.files]


def test_append_runs_on_the_new_rows_and_shares_the_old_files(events):
    events.sql(big="-- @incremental append\nSELECT id FROM events WHERE amount > 10")
    events.build()
    before = files(events, "big")
    arrive(events, "b", "3,2024-01-01,1,30", "4,2024-01-01,1,5")
    assert events.plan()["big"].endswith("redoes only what the change touches, if that is quicker")
    assert reasons(events, verify=True)["big"].endswith("redid 1 of 2 pieces, reading 2 of 4 rows")
    assert (events.rows("big"), files(events, "big")[:1]) == ([(2,), (3,)], before)
    arrive(events, "c", "5,2024-01-01,1,1")
    events.build()
    assert (events.rows("big"), events.plan()) == ([(2,), (3,)], {})


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda ws: arrive(ws, "a", "7,2024-01-01,1,70"), "redid 1 of 2 pieces"),
        (lambda ws: ws.remove("drop/a.csv"), "redid 0 of 1 piece"),
        (lambda ws: ws.csv(rates="rate\n3\n"), "redid 2 of 2 pieces, reading 3 of 3 rows, as a change in `rates` can"),
    ],
)
def test_append_also_takes_rows_that_change_or_go(events, change, why):
    events.csv(rates="rate\n2\n")
    events.sql(paid="-- @incremental append on events\nSELECT id, amount * rate AS paid FROM events, rates")
    arrive(events, "b", "3,2024-01-01,1,30")
    events.build()
    change(events)
    assert why in reasons(events)["paid"]
    assert sorted(events.rows("paid")) == events.query("SELECT id, amount * rate FROM events, rates ORDER BY 1")


def test_upsert_keeps_the_last_row_of_each_key_however_late_it_comes(events):
    events.sql(latest='-- @incremental upsert(id, at)\nSELECT id, "at", amount FROM events')
    arrive(events, "b", "1,2024-01-01,5,11")
    events.build()
    arrive(events, "c", "1,2024-01-01,3,12", "2,2024-01-01,1,21", "3,2024-01-01,1,30")
    assert "redid 3 keys of `id`" in reasons(events, verify=True)["latest"]
    assert sorted(events.rows("latest")) == [(1, 5, 11), (2, 1, 21), (3, 1, 30)]


def test_partition_recomputes_what_late_rows_touch(events):
    events.sql(
        monthly="""
        -- @incremental partition(month)
        WITH dated AS (SELECT e.*, date_trunc('month', day) AS month FROM events e)
        SELECT month, sum(amount) AS total FROM dated GROUP BY 1 HAVING sum(amount) < 100
        """
    )
    arrive(events, "b", "3,2024-02-01,1,1", "4,2024-03-01,1,90", "5,,1,1")
    events.build()
    arrive(events, "c", "6,2024-01-09,1,5", "7,2024-03-01,1,90", "8,,1,2")
    assert "redid 3 keys of `month`, reading 7 of 8 rows" in reasons(events, verify=True)["monthly"]
    assert events.query("SELECT month(month), total FROM monthly ORDER BY 1") == [(1, 35), (2, 1), (None, 3)]


def test_rollback_and_branches_count_from_the_recorded_input(events):
    events.sql(ids="-- @incremental append\nSELECT id FROM events")
    events.build()
    arrive(events, "b", "3,2024-01-01,1,1")
    events.build()
    events.project.rollback("ids")
    events.project.rollback("ids", release=True)
    arrive(events, "c", "4,2024-01-01,1,1")
    assert "reading 2 of 4 rows" in reasons(events, branch="try")["ids"]
    assert (events.rows("ids"), events.rows("ids", branch="try")) == ([(1,), (2,)], [(1,), (2,), (3,), (4,)])
    events.project.branches.merge("try")
    arrive(events, "d", "5,2024-01-01,1,1")
    assert "reading 1 of 5 rows" in reasons(events, verify=True)["ids"]


def test_small_files_are_joined_and_no_row_is_done_twice(events, monkeypatch):
    monkeypatch.setattr(pieces, "MOST_SMALL_FILES", 8)
    events.sql(ids="-- @incremental append\nSELECT id FROM events", lagging="-- @incremental append\nFROM ids")
    events.build()
    for id in range(3, 25):
        arrive(events, f"b{id:02}", f"{id},2024-01-01,1,1")
        assert f"reading 1 of {id} rows" in reasons_of(events, "ids")
    events.build()
    assert events.rows("lagging") == [(id,) for id in range(1, 25)]
    assert max(len(files(events, "ids")), len(files(events, "events"))) <= 8


@pytest.mark.parametrize(
    ("directive", "query", "why"),
    [
        ("append", "SELECT day, count(*) FROM events GROUP BY day", "aggregates"),
        ("append", "SELECT geomean(amount) FROM events", "aggregates"),
        ("append", "SELECT total(amount) FROM events", "a macro aggregates"),
        ("append", "WITH x AS (SELECT row_number() OVER () FROM events) FROM x", "window"),
        ("append", "SELECT DISTINCT id FROM events", "DISTINCT"),
        ("upsert(id, at)", "FROM (FROM events LIMIT 5)", "LIMIT"),
        ("append", "FROM events a JOIN events b USING (id)", "to itself"),
        ("append", "FROM events WHERE amount > (SELECT avg(amount) FROM events)", "in a subquery"),
        ("append", "SELECT id FROM events UNION SELECT 0", "UNION"),
        ("append on events", "FROM other LEFT JOIN events USING (id)", "can change earlier rows"),
        ("append", "FROM events JOIN other USING (id)", "no one input drives"),
        ("partition(day)", "SELECT max(day) AS day FROM events GROUP BY id", "from several rows"),
        ("partition(day)", "SELECT day, sum(amount) OVER (ORDER BY day) FROM events", "across the values"),
        ("partition(day)", "SELECT day, count(*) FROM events GROUP BY ROLLUP (day)", "across the values"),
        ("partition(day)", "SELECT DISTINCT ON (id) day FROM events", "across the values"),
        ("partition(day)", "FROM (FROM events QUALIFY rank() OVER (PARTITION BY id ORDER BY day) = 1)", "across"),
        ("partition(day) on events", "SELECT o.day FROM events e JOIN other o USING (id)", "from elsewhere"),
        ("upsert", "FROM events", "cannot read"),
    ],
)
def test_a_demand_that_cannot_be_met_is_refused(events, directive, query, why):
    events.sql(
        other="SELECT 1 AS id", macros="CREATE MACRO total(x) AS sum(x)", wrong=f"-- @incremental {directive}\n{query}"
    )
    with pytest.raises(Refusal, match=why):
        events.plan()


PYTHON = """
@transform(Output("ids"), events=Input("events", incremental=True))
def ids(events):
    print("got", len(events.rows()))
    return events.duckdb().project("id")

@transform(events=Input("events", incremental=True), out=Output("total"))
def total(events, out):
    before = out.previous.rows()[0]["total"] if out.previous else 0
    out.write(events.duckdb().aggregate(f"{before} + coalesce(sum(amount), 0) AS total"), mode="replace")
"""


def test_python_gets_the_added_rows_and_its_previous_output(events):
    events.python(both=PYTHON)
    events.build()
    arrive(events, "b", "3,2024-01-01,1,30")
    events.build(verify=True)
    assert (events.rows("ids"), events.rows("total")) == ([(1,), (2,), (3,)], [(60,)])
    assert next(events.project.builds.log(events.project.builds.find("ids")[0].id)).text == "got 1"
    events.remove("drop/a.csv")
    events.build()
    assert (events.rows("ids"), events.rows("total")) == ([(3,)], [(30,)])


def test_verify_catches_python_that_is_not_incremental(events):
    events.python(
        count="""
        @transform(Output("n"), events=Input("events", incremental=True))
        def n(events):
            return events.duckdb().count("*")
        """
    )
    events.build()
    arrive(events, "b", "3,2024-01-01,1,30")
    assert "differs from a full build: 2 rows too many, 1 missing" in events.failure(verify=True)
    assert events.rows("n") == [(2,)]
    events.build()
    assert events.plan(verify=True)["n"] == "to be verified"
    assert "differs from a full build" in events.failure(verify=True)


def test_verifying_what_is_up_to_date_publishes_nothing_and_passes_no_empty_input(events):
    events.python(
        ids="""
        @transform(Output("ids"), events=Input("events", incremental=True))
        def ids(events):
            assert events.rows()
            return events.duckdb().select("id")
        """
    )
    events.build()
    arrive(events, "b", "3,2024-01-01,1,30")
    events.build()
    (events.root / "drop/b.csv").rename(events.root / "drop/c.csv")
    assert reasons(events, verify=True) == {"events": "verified", "ids": "verified"}
    assert [len(events.project.history(name)) for name in ("events", "ids")] == [2, 2]


def test_only_a_full_refresh_discards_what_a_transform_has_accumulated(ws):
    ws.python(
        poll="""
        import duckdb
        @transform(out=Output("polls"))
        def poll(out):
            out.write(duckdb.sql("SELECT 1 AS n"), mode="append")
        """
    )
    ws.build()
    ws.build(force=True)
    assert ws.rows("polls") == [(1,), (1,)]
    ws.build(full_refresh=True, yes=True)
    assert ws.rows("polls") == [(1,)]
