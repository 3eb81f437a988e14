"""Old records go, and nothing then gives a wrong answer or is done twice."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from headwater import Flows, Refusal, Schedules, clock
from headwater.errors import HeadwaterError
from headwater.store import chunks, past, pruning

DAY = 86400
TABLES = ("versions", "moves", "batches", "builds", "logs", "firings")


@pytest.fixture(autouse=True)
def days(monkeypatch):
    """Call it to let days pass. It answers the time. The clock stays behind the real one, by which leases go."""
    moment = [time.time() - 1000 * DAY]
    monkeypatch.setattr(clock, "now", lambda: moment[0])
    monkeypatch.setattr(chunks, "LONGEST_WHOLE", 200)
    for module in (past, pruning):
        monkeypatch.setattr(module, "LATEST", 2)

    def wait(count):
        moment[0] += count * DAY
        return moment[0]

    return wait


def counts(ws, tables=TABLES):
    return {name: ws.project.store.catalog.value(f"SELECT count(*) FROM {name}") for name in tables}


def land(ws, n):
    ws.write(f"data/{n:03}.csv", f"a\n{n}\n")


def land_anywhere(ws, n):
    ws.write(f"data/{n * 7 % 17:03}.csv", f"a\n{n}\n")


def insert(ws, n):
    with closing(sqlite3.connect(ws.root / "app.db", autocommit=True)) as source:
        source.execute("CREATE TABLE IF NOT EXISTS t (a INTEGER PRIMARY KEY)")
        source.execute("INSERT INTO t VALUES (?)", [n])


GLOB = 'sources.t = { path = "data/*.csv" }\n'
SYNC = 'connections.db = { url = "sqlite:///app.db" }\nsyncs.t = { connection = "db", table = "t", cursor = "a" }\n'
SCHEDULE = 'schedules.daily = { cron = "@daily", build = [] }\n'


def fire(ws):
    assert Schedules(ws.project).run("daily").status == "SUCCESS"


@pytest.mark.parametrize(("settings", "arrive"), [(GLOB, land), (GLOB, land_anywhere), (SYNC, insert)])
@pytest.mark.parametrize("has_a_reader", [False, True])
def test_a_schedule_keeps_the_catalog_flat(ws, days, settings, arrive, has_a_reader):
    ws.settings(settings + SCHEDULE + 'exports.out = { dataset = "total", path = "out.csv" }')
    ws.sql(seen="-- @view\nSELECT * FROM t", total="SELECT sum(a) AS a FROM seen")
    seen = []
    for n in range(1, 17):
        days(10)
        arrive(ws, n)
        time.sleep(0.03)  # a file that was used just before a lease began counts as in use
        reader = ws.project.store.leases.take_for_reading()
        if not has_a_reader:
            reader.release()
        fire(ws)
        reader.release()
        seen.append(counts(ws))
    assert seen[10] == seen[-1]
    assert (ws.rows("total"), ws.project.doctor().problems) == ([(136,)], [])
    assert ws.project.store.catalog.faults() == []


def test_rows_that_cannot_be_made_again_go_only_with_gc(ws, days):
    ws.settings(SCHEDULE)
    ws.sql(b="SELECT x * 2 AS x FROM n")
    stray = ws.write(".headwater/data/of-another-catalog.parquet", "rows")
    for x in range(8):
        days(20)
        ws.csv(n=f"x\n{x}\n")
        fire(ws)
    assert [each.stored for each in ws.project.history("n")] == [True] * 8
    assert not ws.project.history("b")[-1].stored
    assert stray.exists()
    foreseen, before = ws.project.gc(dry_run=True), counts(ws)
    assert foreseen.records and counts(ws) == before
    assert ws.project.gc().records == foreseen.records
    assert len(ws.project.history("n")) < 8
    assert ws.project.gc().records == 0


def test_a_longer_retention_keeps_records_longer(ws, days):
    ws.settings('retention = "400d"\n' + GLOB + SCHEDULE)
    for n in range(8):
        days(20)
        land(ws, n)
        fire(ws)
    assert (ws.project.gc().records, len(ws.project.history("t"))) == (0, 8)


def test_the_past_is_right_or_refused(ws, days):
    ws.csv(n="x\n0\n")
    ws.commit()
    times = {}
    for x in range(14):
        ws.csv(n=f"x\n{x}\n")
        ws.commit()
        ws.build()
        if x in (4, 8):  # these stay stored amid the rest
            ws.git("branch", f"pin{x}")
            ws.project.branches.fork(f"pin{x}")
        times[x] = clock.iso(days(1))
        days(19)
    ids = [each.version.id for each in reversed(ws.project.history("n"))]
    assert ws.project.gc(retention=0).records
    assert len(ws.project.history("n")) < 14
    found = set()
    for x, moment in times.items():
        try:
            assert ws.rows("n", at=moment) == [(x,)]
            found.add(x)
        except HeadwaterError as error:
            assert "freed by gc" in str(error)
    assert found == {4, 8, 12, 13}
    ws.project.rollback("n", to=ids[8])
    with pytest.raises(Refusal, match=f"version {ids[7]} of `n` is no longer stored"):
        ws.project.rollback("n")


def test_a_step_that_was_left_behind_goes_on_from_the_rows_that_it_saw(ws, days):
    ws.settings(GLOB)
    ws.python(
        log="""
        @transform(Output("log"), t=Input("t", incremental=True))
        def log(t):
            return t.duckdb().aggregate("count(*) AS new")
        """
    )
    for n in range(12):
        land(ws, n)
        ws.build() if n == 2 else ws.build("t")
        days(20)
    assert ws.project.gc().records
    store = ws.project.store
    assert [each.rows for each in store.inputs_of(store.branches.pointers("")["log"].version).values()] == [3]
    assert ws.build() == {"log"}
    assert ws.rows("log") == [(3,), (9,)]


def test_a_purge_reaches_history_that_read_the_dataset_only_long_ago(ws, days):
    ws.csv(people="name\nann\n")
    ws.python(
        log="""
        @transform(out=Output("log"), middle=Input("middle"))
        def log(out, middle):
            out.write(middle.duckdb(), mode="append")
        """
    )
    for n in range(14):
        ws.csv(other=f"name\nn{n}\n")
        ws.sql(middle="FROM other UNION ALL FROM people" if n == 5 else "FROM other")
        ws.build()
        days(20)
    assert ws.project.gc().records
    assert "log" in ws.project.purge("people", dry_run=True).datasets


def test_a_list_of_format_1_outlives_the_versions_that_it_leaned_on(ws, days):
    ws.settings(GLOB)
    for n in range(9):
        land(ws, n)
        ws.build()
        days(20)
    store = ws.project.store
    for version in store.versions.all()[1:]:
        gained = dict([max(version.recipe["files"].items())])
        update = "UPDATE versions SET gained = ?, body = json_set(body, '$[3].files', json('{}')) WHERE id = ?"
        store.catalog.rows(update, [json.dumps(gained), version.id])
    assert ws.project.gc().records
    assert (counts(ws)["versions"], ws.build()) == (4, set())


def test_a_time_that_has_fired_does_not_fire_again(ws, days):
    ws.settings(GLOB + SCHEDULE)
    land(ws, 0)
    schedules = Schedules(ws.project)
    schedules.tick()
    for _ in range(6):
        days(20)
        assert len(schedules.tick()) == 1
    days(40)
    ws.project.gc()
    assert len(schedules.history("daily")) == 2
    assert (len(schedules.tick()), len(schedules.tick())) == (1, 0)


def test_a_run_that_can_be_resumed_repeats_nothing(ws, days):
    ws.write("flows/inner.toml", '[steps.note]\nrun = ["sh", "-c", "echo x >> inner.txt"]')
    ws.write(
        "flows/outer.toml",
        """
        on_error = "continue"
        [steps.each]
        for_each = "SELECT unnest(['a', 'b']) AS name"
        run = ["sh", "-c", "echo x >> tried.txt && test -e $0", "{name}"]
        [steps.nested]
        for_each = "SELECT 1 AS one"
        flow = "inner"
        """,
    )
    ws.write("a", "")
    flows = Flows(ws.project)
    runs = []
    for _ in range(5):
        runs.append(flows.run("outer").id)
        days(20)
    for _ in range(3):
        flows.run("inner")
    days(40)
    ws.project.store.flows.keep_result("answers", "key", '["paid for"]')
    before = counts(ws, ["calls"])["calls"]
    ws.project.gc()
    assert [run.id for run in flows.history("outer")] == runs[:-3:-1]
    assert (len(flows.history("inner")), counts(ws, ["calls"])["calls"] - 1) == (4, (before - 1) * 2 // 5)
    with pytest.raises(Refusal, match="no such run"):
        flows.run("outer", resume=runs[0])
    for name in ("b", "tried.txt", "inner.txt"):
        ws.write(name, "")
    assert flows.run("outer", resume=True).status == "SUCCESS"
    assert [(ws.root / name).read_text() for name in ("tried.txt", "inner.txt")] == ["x\n", ""]


def test_a_build_frees_no_version_that_another_run_would_not_give(ws, days):
    ws.csv(ids="id\n1\n")
    ws.sql(
        today="-- @materialize view\nFROM 'today.csv'",
        through_view="FROM today",
        drawn="SELECT id, random() FROM ids",
        copied="FROM through_view",
    )
    for n in range(6):
        ws.write("today.csv", f"price\n{n}\n")
        ws.build()
        days(40)
    stored = dict(
        ws.project.store.catalog.rows("SELECT dataset, count(*) FROM versions WHERE NOT collected GROUP BY 1")
    )
    assert (stored["through_view"], stored["drawn"], stored["copied"]) == (6, 6, 2)
