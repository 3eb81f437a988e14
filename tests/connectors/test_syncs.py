"""Syncs from a real PostgreSQL and from SQLite."""

import sqlite3
from contextlib import closing
from decimal import Decimal

import psycopg
import pytest
from servers_postgres import PASSWORD
from syncing import declare, fetched, ids
from workspace import eventually

from headwater.errors import Refusal


@pytest.fixture(params=[pytest.param("pg", marks=pytest.mark.server), "lite"])
def db(request, ws):
    execute = request.getfixturevalue(request.param)
    execute("CREATE TABLE t (id int, at int, v text); INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b'), (3, NULL, 'c')")
    ws.sql(below="SELECT count(*) AS n FROM s")
    return execute


def described(ws):
    """Each column's type, and its values as text."""
    columns = zip(*ws.query("SELECT COLUMNS(*)::VARCHAR FROM s"), strict=True)
    return [(row[1], *values) for row, values in zip(ws.query("DESCRIBE s"), columns, strict=True)]


@pytest.mark.server
def test_postgres_types(ws, pg):
    cases = {
        "12.5::numeric(10,2)": ("DECIMAL(10,2)", "12.50"),
        "12345678901234567890.123": ("DECIMAL(38,3)", "12345678901234567890.123"),
        "1e40": ("VARCHAR", "1" + "0" * 40),
        "'NaN'::numeric(5,2)": ("DOUBLE", "nan"),
        "'-Infinity'::float8": ("DOUBLE", "-inf"),
        "'infinity'::date": ("DATE", "infinity"),
        "'0044-03-15 12:00 BC'::timestamp": ("TIMESTAMP", "0044-03-15 (BC) 12:00:00"),
        "'2024-01-01 05:30:00.000001+05:30'::timestamptz": (
            "TIMESTAMP WITH TIME ZONE",
            "2024-01-01 00:00:00.000001+00",
        ),
        "'-14 mons 3 days -04:05:06.000007'::interval": ("INTERVAL", "-1 year -2 months 3 days -04:05:06.000007"),
        "'01:02+03'::timetz": ("TIME WITH TIME ZONE", "01:02:00+03"),
        "repeat('a', 32)::uuid": ("UUID", "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"),
        "'[1, null]'::jsonb": ("JSON", "[1, null]"),
        "decode('00ff', 'hex')": ("BLOB", r"\x00\xFF"),
        "'{{1,2},{3,NULL}}'::int[]": ("INTEGER[][]", "[[1, 2], [3, NULL]]"),
        "ARRAY[1.5, -20.25]": ("DECIMAL(38,2)[]", "[1.50, -20.25]"),
        "ARRAY['a,b', '', NULL, 'NULL']": ("VARCHAR[]", "['a,b', '', NULL, 'NULL']"),
        "'ok'::mood": ("VARCHAR", "ok"),
        "'10.0.0.0/8'::inet": ("VARCHAR", "10.0.0.0/8"),
        "ARRAY[decode('00', 'hex'), NULL]": ("BLOB[]", r"['\\x00', NULL]"),
        "'{}'::date[]": ("DATE[]", "[]"),
        "'1000000 hours'::interval": ("INTERVAL", "1000000:00:00"),
        "'24:00'::time": ("TIME", "24:00:00"),
        "'Infinity'::numeric": ("DOUBLE", "inf"),
        "'=r/tester'::aclitem": ("VARCHAR", "=r/tester"),
        "true": ("BOOLEAN", "true"),
        "''::text": ("VARCHAR", ""),
        "E'a\\r\\n\"b\",'": ("VARCHAR", 'a\r\n"b",'),
    }
    items = ", ".join(f"{value} AS c{at}" for at, value in enumerate(cases))
    pg(f'CREATE TYPE mood AS ENUM (\'ok\'); CREATE TABLE "All" AS SELECT {items}; INSERT INTO "All" DEFAULT VALUES')
    declare(ws, 'table = "syncs.All"')
    assert ws.build() == {"s"}
    assert described(ws) == [(*expected, None) for expected in cases.values()]
    assert ws.build() == set()


def test_sqlite_values_that_do_not_fit_stay_as_they_are(ws, lite):
    lite("""
        CREATE TABLE t (a INT, b INT, c INT, d DATE, e DATE, f BOOLEAN, g BLOB, h DATETIME, i);
        INSERT INTO t VALUES (1, 1, 1, '2024-01-02', '2024-01-02', 1, x'00ff', '2024-01-02T03:04:05', 0.5),
            (NULL, 1.6, 'n/a', NULL, '2024-02-30', 0, x'', NULL, 9007199254740993)
    """)
    declare(ws, 'query = "SELECT * FROM t; -- all"')
    ws.build()
    assert described(ws) == [
        ("BIGINT", "1", None),
        ("DOUBLE", "1.0", "1.6"),
        ("VARCHAR", "1", "n/a"),
        ("DATE", "2024-01-02", None),
        ("VARCHAR", "2024-01-02", "2024-02-30"),
        ("BOOLEAN", "true", "false"),
        ("BLOB", r"\x00\xFF", ""),
        ("TIMESTAMP", "2024-01-02 03:04:05", None),
        ("VARCHAR", "0.5", "9007199254740993"),
    ]


def test_a_lone_column_keeps_its_nulls_and_may_be_empty(ws, db):
    db("CREATE TABLE lone (v text)")
    declare(ws, 'table = "lone"')
    ws.build()
    assert ws.rows("s") == []
    db(f"INSERT INTO lone VALUES (NULL), (''), ('{'x' * 3_000_000}'), (NULL)")
    ws.build()
    assert ws.query("SELECT length(v) FROM s") == [(None,), (0,), (3_000_000,), (None,)]


def test_the_same_rows_rebuild_nothing(ws, db):
    declare(ws, 'table = "t"')
    assert ws.build() == {"s", "below"}
    db("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, 1, 'a')")
    assert ws.build() == set()
    db("DELETE FROM t WHERE id = 1")
    assert ws.build() == {"s", "below"}
    assert ids(ws) == [2, 3]


def test_a_cursor_loses_and_doubles_nothing(ws, db):
    declare(ws, 'table = "t"\ncursor = "AT"')
    ws.build()
    assert ws.build() == set()
    db("INSERT INTO t VALUES (2, 2, 'b'), (4, 2, 'd'), (5, NULL, 'e'); DELETE FROM t WHERE id = 1")
    assert ws.build() == {"s", "below"}
    assert ids(ws) == [1, 2, 2, 3, 4, 5]
    db("UPDATE t SET at = 3 WHERE id = 3; DELETE FROM t WHERE id = 4")
    ws.build(force=True)
    assert ids(ws) == [1, 2, 2, 3, 4, 5]
    assert ws.build() == set()
    ws.build("s", full_refresh=True)
    assert ids(ws) == [2, 2, 3, 5]


def test_a_key_upserts(ws, db):
    declare(ws, 'table = "t"\ncursor = "at"\nkey = "id"')
    ws.build()
    db("UPDATE t SET v = 'B' WHERE id = 2; INSERT INTO t VALUES (1, 4, 'last'), (1, 3, 'earlier')")
    ws.build()
    assert sorted(ws.rows("s")) == [(1, 4, "last"), (2, 2, "B"), (3, None, "c")]
    assert ws.build() == set()
    db("INSERT INTO t VALUES (1, 4, 'tie')")
    assert "same key" in ws.failure()


@pytest.mark.parametrize("key", ["", 'key = "id"'])
def test_columns_may_be_added_but_not_dropped(ws, db, key):
    declare(ws, f'table = "t"\ncursor = "at"\n{key}')
    ws.build()
    db("DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (4, 2, 'd'); ALTER TABLE t ADD w int DEFAULT 7")
    ws.build()
    assert ws.query("SELECT id, w FROM s ORDER BY id") == [(1, 7), (2, None), (3, 7), (4, 7)]
    assert ws.build() == set()
    db("ALTER TABLE t DROP COLUMN v")
    assert "--full-refresh" in ws.failure()


@pytest.mark.server
def test_types_widen_and_infinity_is_no_cursor(ws, pg):
    pg("CREATE TABLE t AS SELECT 1 AS id, 1.5 AS n, now() AS at; INSERT INTO t VALUES (2, 2, 'infinity')")
    declare(ws, 'table = "t"\ncursor = "at"')
    ws.build()
    pg("ALTER TABLE t ALTER id TYPE bigint; INSERT INTO t VALUES (3, 0.125, now())")
    ws.build()
    assert ws.query("SELECT n FROM s ORDER BY id") == [(Decimal("1.5"),), (2,), (Decimal("0.125"),)]
    pg("ALTER TABLE t ALTER id TYPE text")
    assert "`id` was BIGINT and is now VARCHAR" in ws.failure()


def test_other_settings_or_another_database_need_a_full_refresh(ws, db, monkeypatch):
    declare(ws, 'table = "t"\ncursor = "at"')
    ws.build()
    declare(ws, 'table = "t"')
    assert "--full-refresh" in ws.failure(force=True)
    declare(ws, 'table = "t"\ncursor = "at"')
    with closing(sqlite3.connect(ws.root / "other.db")) as other:
        other.execute("CREATE TABLE t (id int, at int, v text)")
    monkeypatch.setenv("DB_URL", "sqlite:///other.db")
    assert "another database" in ws.failure()
    assert ids(ws) == [1, 2, 3]


def test_a_plan_and_a_branch_contact_nothing(ws, db, monkeypatch):
    declare(ws, 'table = "t"\ncursor = "at"')
    ws.commit()
    ws.build()
    with monkeypatch.context() as patch:
        patch.delenv("DB_URL")
        assert "reads from a database" in ws.plan()["s"]
        assert "DB_URL" in ws.failure()
        ws.git("switch", "-c", "try")
        assert ws.build() == set()
    declare(ws, 'query = "SELECT * FROM t WHERE id = 2"\ncursor = "at"')
    ws.build()
    assert ids(ws) == [2]


@pytest.mark.server
def test_a_cut_connection_publishes_nothing_and_moves_no_cursor(ws, pg):
    pg("CREATE TABLE t AS SELECT 0 AS id, false AS cut")
    query = "SELECT id, CASE WHEN cut THEN pg_terminate_backend(pg_backend_pid()) END AS cut FROM t"
    declare(ws, f'query = "{query}"\ncursor = "id"')
    ws.build()
    pg("INSERT INTO t SELECT n, n = 25000 FROM generate_series(1, 50000) AS n")
    assert "PostgreSQL: " in ws.failure()
    assert ids(ws) == [0]
    pg("UPDATE t SET cut = false")
    ws.build()
    assert ids(ws) == list(range(50001))


@pytest.mark.server
def test_an_error_halfway_publishes_nothing(ws, pg):
    declare(ws, 'query = "SELECT 1 / (5000 - n) AS x FROM generate_series(1, 9000) AS n"')
    assert "division by zero" in ws.failure()


@pytest.mark.server
def test_a_timeout_stops_the_server_too(ws, pg):
    declare(ws, 'query = "SELECT pg_sleep(600)::text AS nap"\ntimeout = 0.5')
    assert "time" in ws.failure()
    eventually(lambda: not pg("SELECT FROM pg_stat_activity WHERE query LIKE 'COPY%AS nap%'").rowcount)


def test_a_timeout_stops_sqlite(ws, lite):
    lite("CREATE VIEW endless AS WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x FROM n) SELECT max(x) FROM n")
    declare(ws, 'table = "endless"\ntimeout = 0.3')
    assert "time" in ws.failure()


@pytest.mark.server
def test_secrets_reach_no_file_and_no_error(ws, pg, postgres, monkeypatch):
    declare(ws, 'query = "SELECT 1 AS id"\ncursor = "id"')
    ws.build()
    for wrong in ("x", "%zz", "@x"):
        monkeypatch.setenv("DB_URL", postgres.replace(PASSWORD, PASSWORD + wrong))
        error = ws.failure()
        assert "connection `db`" in error
        assert PASSWORD not in error
    assert not [file for file in ws.root.rglob("*") if file.is_file() and PASSWORD.encode() in file.read_bytes()]


def test_mistakes_are_named(ws, db):
    for settings, words in {
        'table = "nope"': "nope",
        'table = "t"\ncursor = "att"': "did you mean `at`",
    }.items():
        declare(ws, settings)
        assert words in ws.failure()
    for settings, words in {"": "exactly one", 'table = "t"\nkey = "id"': "needs a `cursor`"}.items():
        declare(ws, settings)
        with pytest.raises(Refusal, match=words):
            ws.plan()


@pytest.mark.server
def test_a_sync_cannot_write(ws, pg):
    pg("CREATE SEQUENCE counter")
    declare(ws, "query = \"SELECT nextval('counter')\"")
    assert "read-only" in ws.failure()


@pytest.mark.server
def test_moments_survive_the_projects_time_zone(ws, pg):
    pg("CREATE TABLE t AS SELECT 1 AS id, '1880-01-01 00:00Z'::timestamptz AS at")
    declare(ws, 'table = "t"\ncursor = "at"')
    ws.settings('timezone = "Europe/Berlin"\n' + (ws.root / "headwater.toml").read_text())
    ws.build()
    pg("INSERT INTO t VALUES (2, '2024-10-27 00:30Z')")
    ws.build()
    pg("INSERT INTO t VALUES (3, '2024-10-27 01:10Z')")
    ws.build()
    assert ws.query("SELECT epoch(s.at) FROM s ORDER BY id") == [(-2840140800,), (1729989000,), (1729991400,)]


@pytest.mark.server
def test_arrays_of_mixed_dimensions_are_json(ws, pg):
    declare(ws, "query = \"VALUES ('{1}'::int[]), ('{{2}}')\"")
    ws.build()
    assert described(ws) == [("JSON", '["1"]', '[["2"]]')]


@pytest.mark.server
def test_line_breaks_in_a_large_table(ws, pg):
    pg(r"""CREATE TABLE t AS SELECT n, repeat(E'\n,1,"x"', 40) AS v FROM generate_series(1, 100000) AS n""")
    declare(ws, 'table = "t"')
    ws.build()
    assert ws.query("SELECT v, count(DISTINCT n) FROM s GROUP BY v") == [('\n,1,"x"' * 40, 100000)]


@pytest.mark.parametrize("key", ["", 'key = "id"'])
@pytest.mark.parametrize("has_written", [True, False])
@pytest.mark.server
def test_a_row_that_is_committed_late_is_not_lost(ws, pg, postgres, monkeypatch, key, has_written):
    pg("CREATE TABLE t (id int, at timestamptz DEFAULT now()); INSERT INTO t VALUES (0, '2020-01-01')")
    pg(f"DROP ROLE IF EXISTS guest; CREATE ROLE guest LOGIN PASSWORD '{PASSWORD}'")
    pg("GRANT USAGE ON SCHEMA syncs TO guest; GRANT SELECT ON t TO guest; INSERT INTO t VALUES (1)")
    monkeypatch.setenv("DB_URL", postgres.replace("tester", "guest"))
    declare(ws, f'table = "t"\ncursor = "at"\n{key}')
    assert [fetched(ws), fetched(ws)] == [2, 1]
    with psycopg.connect(postgres) as slow:
        slow.execute("INSERT INTO t VALUES (2)" if has_written else "SELECT 1")
        for id in (3, 4):
            pg(f"INSERT INTO t VALUES ({id})")
            ws.build()
        assert ids(ws) == [0, 1, 3, 4]
        slow.execute("SELECT 1" if has_written else "INSERT INTO t VALUES (2)")
    assert [fetched(ws), fetched(ws)] == [4, 1]
    assert ids(ws) == [0, 1, 2, 3, 4]


@pytest.mark.server
def test_the_cursor_moves_on_in_a_database_that_is_never_idle(ws, pg, postgres):
    pg("CREATE TABLE t (id int)")
    declare(ws, 'table = "t"\ncursor = "id"')
    ws.sql(below="-- @incremental append\nFROM s")
    counts = []
    for id in range(0, 50, 10):
        with psycopg.connect(postgres) as busy:
            busy.execute(f"INSERT INTO t VALUES ({id})")
            pg(f"INSERT INTO t SELECT generate_series({id + 1}, {id + 9})")
            counts.append(fetched(ws))
        if id == 0:
            ws.build("below", target_only=True)
    assert counts == [9, 19, 20, 20, 20]
    ws.build("s")
    assert "reading 41 of 50 rows" in ws.project.build("below", target_only=True).builds[0].reason
    assert ids(ws) == list(range(50))


@pytest.mark.server
def test_translated_sql_divides_as_postgres_does(ws, pg):
    pg("CREATE TABLE s AS SELECT n::int2 AS h, n AS i, n::int8 AS b, n * 0.5 AS d FROM generate_series(1, 5) AS n")
    queries = [
        "SELECT -7 / 2 a, 7.0 / 2 b, 7::float8 / 2 c, 2 * 9 / 2 / 2 d, interval '1 day' / 2 e",
        "SELECT sum(h) / 4 h, sum(i) / 4 i, sum(b) / 4 b, sum(d) / 4 d, sum(DISTINCT i) / count(*) + 1 e FROM s",
        "SELECT sum / 4 a, n / 4 b FROM (SELECT sum(b), sum(i) FILTER (WHERE i > 1) AS n FROM s) AS totals",
        "SELECT sum(sum(i)) OVER () / 4 a, sum(i) FILTER (WHERE i = 3) OVER () / 2 b FROM s GROUP BY i",
        "SELECT y.extract / 10 a FROM (SELECT extract(year FROM date '2025-01-01' + i) FROM s GROUP BY 1) AS y",
        "SELECT (SELECT sum / 4 FROM (SELECT sum(i) FROM s) AS total) + 1, sum(h)::int FROM s HAVING sum(b) / 2 > 7",
    ]
    declare(ws, 'table = "s"')
    ws.sql(**{f"q{at}": f"-- @dialect postgres\n{query}" for at, query in enumerate(queries)})
    ws.build()
    assert [ws.rows(f"q{at}") for at in range(len(queries))] == [pg(query).fetchall() for query in queries]


def test_below_a_sync_only_a_known_change_is_stale(ws, lite):
    lite("CREATE TABLE t AS SELECT 1 AS id")
    declare(ws, 'table = "t"')
    ws.sql(a="FROM s", b="FROM a")
    ws.build()
    assert ws.states() == {"s": "unsure", "a": "unsure", "b": "unsure"}
    lite("INSERT INTO t VALUES (2)")
    ws.build("s")
    assert ws.states() == {"s": "unsure", "a": "stale", "b": "stale"}
    ws.build()
    ws.sql(b="SELECT id + 1 AS id FROM a")
    assert ws.states() == {"s": "unsure", "a": "unsure", "b": "stale"}
