"""Random queries. Every table and query has the columns id, k, g, v and s, so that any can be read by any other.

`id` has many values and `k` some; `g` has few. All repeat, and all can be NULL. Where a tie can fall either way, the
query shows only what the tied rows share, so that its rows are fixed.
"""

from typing import NamedTuple

MACROS = """
CREATE MACRO twice(x) AS x * 2;
CREATE MACRO total(x, start := 0) AS (start + sum(x))::BIGINT;
CREATE MACRO larger(t, least) AS TABLE SELECT * FROM query_table(t) WHERE v >= least;
CREATE MACRO top_of_dims(key) AS (SELECT max(d.v) FROM dims AS d WHERE d.k = key);
"""

# `{a}` and `{b}` are tables or subqueries, and `{name}` is a table's name.
ROW_BY_ROW = [
    "SELECT * FROM {a} AS a",
    "SELECT id, k, g, v, s FROM {a} AS a WHERE v % 3 <> 1",
    "SELECT * FROM {a} AS a WHERE g = 1 AND v > 7",
    "SELECT id, k, coalesce(g, 9) AS g, twice(v) AS v, upper(s) AS s FROM {a} AS a",
    "SELECT * REPLACE (k + 1 AS k) FROM {a} AS a WHERE s IS DISTINCT FROM 'b'",
    "SELECT k AS id, id AS k, g, v + $shift AS v, s FROM {a} AS a",
    "SELECT p AS id, q AS k, g, v, s FROM {a} AS a(p, q)",
    "SELECT id, k, g, unnest([v, 1]) AS v, s FROM {a} AS a WHERE g = 0",
    "SELECT * FROM larger({name}, 2)",
    "SELECT * FROM {a} AS a UNION ALL SELECT * FROM {b} AS b WHERE v > 4",
    "SELECT * FROM {a} AS a UNION ALL BY NAME SELECT s, v, k::INTEGER AS k, id FROM {b} AS b WHERE g = 2",
    "SELECT * FROM {a} AS a UNION ALL SELECT 0, 0, 0, 0, 'z'",
]
JOINS = [
    "SELECT a.id, a.k, b.g, a.v + b.v AS v, b.s FROM {a} AS a JOIN {b} AS b ON a.id = b.id",
    "SELECT a.id, a.k, b.g, a.v, b.s FROM {a} AS a LEFT JOIN {b} AS b ON a.k = b.id",
    "SELECT id, b.k, a.g, b.v, a.s FROM {a} AS a LEFT JOIN {b} AS b USING (id)",
    "SELECT a.* FROM {a} AS a LEFT JOIN {b} AS b ON a.id = b.id AND b.v > 3 WHERE b.id IS NULL",
    "SELECT b.id, a.k, a.g, b.v, a.s FROM {a} AS a, {b} AS b WHERE a.id + 1 = b.id AND a.g = b.g",
    "SELECT b.id, a.k, b.g, a.v, b.s FROM {a} AS a RIGHT JOIN {b} AS b ON a.id = b.id",
    "SELECT * FROM {a} AS a SEMI JOIN {b} AS b ON a.k = b.id",
    "SELECT * FROM {a} AS a ANTI JOIN {b} AS b USING (id)",
    "SELECT a.id, a.k, c.g, b.v, c.s FROM {a} AS a LEFT JOIN {b} AS b ON a.id = b.id LEFT JOIN dims AS c ON b.k = c.id",
    "SELECT a.id, b.k, c.g, a.v, c.s FROM {a} AS a LEFT JOIN {b} AS b USING (id) JOIN dims AS c ON coalesce(b.k, 1) = c.id",
    "SELECT a.id, a.k, a.g, b.v, a.s FROM {a} AS a JOIN (SELECT k, max(v) AS v FROM {b} AS b GROUP BY k) AS b USING (k)",
    "SELECT a.id, b.k, a.g, a.v, b.s FROM {a} AS a JOIN {b} AS b ON a.id IS NOT DISTINCT FROM b.id AND a.v < b.v",
    "SELECT a.* FROM {a} AS a JOIN (SELECT DISTINCT s COLLATE nocase AS s FROM {b} AS b WHERE v = 1) AS b ON a.s = b.s",
]
GROUPS = [
    "SELECT id, min(k) AS k, count(*) AS g, sum(v)::BIGINT AS v, max(lower(s)) AS s FROM {a} AS a GROUP BY id",
    "SELECT count(DISTINCT id) AS id, k, g, total(v) AS v, min(lower(s)) AS s FROM {a} AS a GROUP BY k, g",
    "SELECT max(id) AS id, count(k) AS k, g, (avg(v) * 64)::BIGINT AS v, 'x' AS s FROM {a} AS a GROUP BY ALL",
    "SELECT id // 2 AS id, max(k) AS k, 0 AS g, count(*) AS v, 'y' AS s FROM {a} AS a GROUP BY 1 HAVING count(*) > 1",
    "SELECT min(id) AS id, max(k) AS k, count(g) AS g, total(v, start := 1) AS v, 'all' AS s FROM {a} AS a",
    "SELECT 1 AS id, grouping(g) AS k, g, sum(v) FILTER (k > 5)::BIGINT AS v, 'r' AS s FROM {a} AS a GROUP BY ROLLUP (g)",
    "SELECT count(*) AS id, 0 AS k, 0 AS g, max(v) AS v, lower(s) AS s FROM {a} AS a GROUP BY s",
    "SELECT DISTINCT id, k, 0 AS g, 1 AS v, lower(s) AS s FROM {a} AS a",
    "SELECT DISTINCT g AS id, g AS k, g, v // 5 AS v, 'd' AS s FROM {a} AS a",
    "SELECT id, k, g, sum(v) OVER (PARTITION BY k ORDER BY id)::BIGINT AS v, s FROM {a} AS a",
    "SELECT * FROM {a} AS a QUALIFY rank() OVER (PARTITION BY id ORDER BY v DESC) = 1",
    "SELECT id, row_number() OVER (PARTITION BY id ORDER BY g) AS k, g, 0 AS v, 't' AS s FROM {a} AS a",
    "SELECT id, k, g, v, lower(s) AS s FROM {a} AS a"
    " QUALIFY row_number() OVER (PARTITION BY id ORDER BY v, k, g, lower(s)) = 1",
    "SELECT k // 3 AS id, k, 0 AS g, count(DISTINCT v) AS v, 'g' AS s FROM {a} AS a GROUP BY GROUPING SETS ((k // 3), (k))",
    "SELECT rank() OVER (ORDER BY sum(v)) AS id, 0 AS k, g, count(*) AS v, 'w' AS s FROM {a} AS a GROUP BY g",
    "SELECT id, k, 0 AS g, 0 AS v, 'u' AS s FROM {a} AS a UNION SELECT id, k, 0, 0, 'u' FROM {b} AS b",
    "SELECT id, 0 AS k, 0 AS g, 0 AS v, 'e' AS s FROM {a} AS a EXCEPT ALL SELECT id, 0, 0, 0, 'e' FROM {b} AS b",
]
OTHERS = [
    "SELECT coalesce(a.id, b.id) AS id, a.k, b.g, a.v, b.s FROM {a} AS a FULL JOIN {b} AS b ON a.id = b.id",
    "SELECT * FROM {a} AS a WHERE v > (SELECT avg(v) FROM {b} AS b)",
    "SELECT * FROM {a} AS a WHERE k IN (SELECT id FROM {b} AS b WHERE v > 5)",
    "SELECT id, k, g, top_of_dims(outer_rows.id) AS v, s FROM {a} AS outer_rows",
    "SELECT id, k, g, v, 'l' AS s FROM {a} AS a ORDER BY ALL LIMIT 50",
    "SELECT id, k, g, sum(v) OVER (ORDER BY id)::BIGINT AS v, s FROM {a} AS a",
]


class Query(NamedTuple):
    sql: str
    is_ordered: bool  # a full build's order is fixed


def query(rng, tables, depth):
    """`tables` says of each name whether its order is fixed."""
    shapes = rng.choices([ROW_BY_ROW, JOINS, GROUPS, OTHERS], weights=[4, 4, 4, 1])[0]
    shape, ctes, parts, is_ordered = rng.choice(shapes), [], {}, shapes is ROW_BY_ROW
    for hole in (hole for hole in ("a", "b", "name") if f"{{{hole}}}" in shape):
        if hole == "b" and ctes and rng.random() < 0.3:
            parts[hole] = parts["a"]
        elif depth and hole != "name" and rng.random() < 0.45:
            inner, name = query(rng, tables, depth - 1), rng.choice([f"{hole}_{depth}", None])
            ctes += [f"{name} AS ({inner.sql})"] if name else []
            parts[hole], is_ordered = name or f"({inner.sql})", is_ordered and inner.is_ordered
        else:
            parts[hole] = rng.choice(list(tables))
            is_ordered &= tables[parts[hole]]
    return Query((f"WITH {', '.join(ctes)} " if ctes else "") + shape.format(**parts), is_ordered)
