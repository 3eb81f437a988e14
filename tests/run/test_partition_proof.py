"""`@incremental partition` gives the rows of a full build, whatever the query's names stand for."""

import itertools
import random

import duckdb
import pytest
from workspace import Workspace

from headwater import Refusal

pytestmark = pytest.mark.slow

HEADER = "id,day,shipped,amount\n"
OLD = "1,1,2,10\n2,2,2,20\n3,3,1,40\n"
NEW = "4,1,3,80\n2,4,1,160\n"
OTHER = "SELECT * FROM (VALUES (1, 7), (2, 7), (3, 8), (4, 7)) AS t(id, day)"


def grow(ws, queries):
    """Builds each query that the scanner accepts, adds rows, and answers the reasons of the second build."""
    ws.settings('[sources.events]\npath = "drop/*.csv"')
    ws.write("drop/1.csv", HEADER + OLD)
    ws.sql(other=OTHER)
    ws.sql(**{name: f"-- @incremental partition(day) on events\n{sql}" for name, sql in queries.items()})
    for problem in ws.project.scan().errors:
        ws.remove(problem.file)
    ws.build()
    ws.write("drop/2.csv", HEADER + NEW)
    return {build.target_id: build.reason for build in ws.project.build().builds}


@pytest.fixture(scope="module")
def plain():
    connection = duckdb.connect()
    rows = ", ".join(f"({line})" for line in (OLD + NEW).split())
    connection.execute(f"CREATE TABLE events AS FROM (VALUES {rows}) AS t({HEADER}); CREATE TABLE other AS {OTHER}")
    return connection


@pytest.mark.parametrize(
    "query",
    [
        "SELECT day, sum(amount) OVER (PARTITION BY 1) AS total FROM events",
        "SELECT e.day, sum(amount) OVER (PARTITION BY o.day) AS total FROM events e JOIN other o USING (id)",
        "SELECT DISTINCT ON (o.day) e.day, amount FROM events e JOIN other o USING (id)",
        "SELECT DISTINCT ON (events.day) shipped AS day FROM events",
        "SELECT DISTINCT ON (2) day, id FROM events",
        'SELECT day, "SUM"(amount) OVER () AS total FROM events',
    ],
)
def test_what_is_wrong_for_any_columns_is_refused(ws, query):
    ws.csv(events=HEADER + OLD)
    ws.sql(other=OTHER, wrong=f"-- @incremental partition(day) on events\n{query}")
    with pytest.raises(Refusal, match="across the values of `day`"):
        ws.plan()


UNPROVEN = {
    "shadowed": "SELECT shipped AS day, sum(amount) OVER (PARTITION BY day) AS total FROM events",
    "other_first": "SELECT * EXCLUDE (shipped) FROM other JOIN (SELECT * RENAME (day AS d) FROM events) USING (id)",
    "using": "SELECT day, sum(amount) AS total FROM (SELECT day - 6 AS day FROM other) JOIN events USING (day) GROUP BY 1",
    "union": "SELECT * FROM events UNION ALL SELECT * FROM (SELECT id, shipped, day, amount FROM events)",
    "receiver": "SELECT day + shipped.abs() AS day, sum(amount) OVER (PARTITION BY day) AS total FROM events",
    "unnested": "SELECT unnest([day, shipped]) AS day, amount FROM events",
    "sorted": "SELECT day, sum(amount) AS total FROM events GROUP BY day ORDER BY day",
}
INCREMENTAL = {
    "coarser": "SELECT day // 2 AS day, sum(amount) OVER (PARTITION BY day) AS total FROM events",
    "lateral": "SELECT shipped + 1 AS next, next * 2 AS day, sum(amount) OVER (PARTITION BY next) AS total FROM events",
    "renamed": "SELECT day, sum(amount) AS total FROM (SELECT * EXCLUDE (day) RENAME (shipped AS day) FROM events) GROUP BY day",
    "joined": "SELECT day, count(*) AS n FROM events JOIN (SELECT id FROM other) USING (id) GROUP BY events.day",
    "left_using": "SELECT day, count(*) AS n FROM events LEFT JOIN other USING (day) GROUP BY day",
    "starred": "SELECT DISTINCT ON (2, 1) * FROM events",
    "both_sides": "SELECT day, amount FROM events UNION ALL SELECT day AS d, -amount FROM events",
}


def test_a_query_runs_on_its_partitions_only_where_its_resolved_columns_allow(ws, plain):
    reasons = grow(ws, UNPROVEN | INCREMENTAL)
    for name, query in (UNPROVEN | INCREMENTAL).items():
        assert sorted(ws.rows(name)) == sorted(plain.execute(query).fetchall()), name
        assert name in UNPROVEN or "; redid" in reasons[name], name
    assert ws.rows("sorted") == [(1, 90), (2, 20), (3, 40), (4, 160)]


def test_random_queries_are_refused_or_give_the_rows_of_a_full_build(tmp_path, plain):
    values = ["day", "e.day", "o.day", "shipped", "day // 2", "e.day + shipped", "late", "1"]
    keys = [*values, "2", "id", "e.shipped, e.day"]
    tables = [
        "events e",
        "(SELECT id, shipped AS day, day AS shipped, amount FROM events) e",
        "events e JOIN other o USING (id)",
        "other o JOIN events e USING (id)",
        "(SELECT id, day - 6 AS day FROM other) o RIGHT JOIN events e USING (day)",
    ]
    shapes = [
        "SELECT shipped + 1 AS late, {0} AS day, sum(amount) OVER (PARTITION BY {1}) AS total FROM {2}",
        "SELECT {0} AS day, sum(amount) AS total FROM {2} GROUP BY {1}",
        "SELECT {0} AS day, amount FROM {2} QUALIFY amount = max(amount) OVER (PARTITION BY {1})",
        "FROM (SELECT DISTINCT ON ({1}) {0} AS day, amount FROM {2} ORDER BY amount, 1)",
    ]
    candidates = [shape.format(*parts) for shape, *parts in itertools.product(shapes, values, keys, tables)]
    random.Random(13).shuffle(candidates)
    expected = {}
    for query in candidates[:700]:
        try:
            expected[query] = sorted(plain.execute(query).fetchall(), key=repr)
        except duckdb.BinderException:
            continue
    queries = {f"q{number}": query for number, query in enumerate(expected)}
    ws = Workspace(tmp_path)
    reasons = grow(ws, queries)
    for name in queries.keys() & reasons.keys():
        assert sorted(ws.rows(name), key=repr) == expected[queries[name]], queries[name]
    assert sum("; redid" in reason for reason in reasons.values()) > 20
    assert sum("runs in full" in reason for reason in reasons.values()) > 20
