"""Writing a query in one statement gives what binding it first would, and reads no row if a type needs care."""

import json
from collections import Counter

import duckdb
import pytest

from headwater.store import parquet
from headwater.tables import with_unique_names

EVERY_TYPE = [f'SELECT "{name}" FROM test_all_types()' for name in duckdb.sql("FROM test_all_types()").columns]
SHAPES = [
    "SELECT NULL AS a, [] AS b, {x: NULL} AS c",
    "SELECT 1 AS a, 2 AS a, 3 AS A, 4 AS a_1, 3 + 4",
    "SELECT '{}'::JSON AS j, 1 AS written -- the end",
    "WITH written AS (SELECT 5 AS x) FROM written",
    "DESCRIBE SELECT 1",
    "VALUES (1, 2)",
]


@pytest.mark.parametrize("keeps", ["true", "false"])
def test_the_file_and_its_columns_are_those_of_a_bound_query(tmp_path, keeps):
    cursor, plain = duckdb.connect(), 0
    for number, shape in enumerate(EVERY_TYPE + SHAPES):
        query = shape if keeps == "true" else f"FROM ({shape}\n) WHERE false"
        at_once, bound = tmp_path / f"{number}a", tmp_path / f"{number}b"
        if written := parquet.write_if_plain(cursor, query, str(at_once)):
            relation = with_unique_names(cursor.sql(query))
            columns = parquet.columns_of(relation)
            cursor.execute(parquet.copy_statement(query, str(bound), columns, relation.types))
            assert written == (columns, cursor.fetchall()[0][0]), query
            assert at_once.read_bytes() == bound.read_bytes(), query
            plain += 1
    assert plain > 30


@pytest.mark.parametrize("value", ["1::HUGEINT", "[{a: INTERVAL 1 DAY}]", "'a'::ENUM('a')", "struct_pack()"])
def test_a_type_that_needs_care_is_noticed_before_any_row_is_read(tmp_path, value):
    query = f"SELECT {value} AS v, max(error('a row was read')::INT) AS n FROM range(3)"
    assert parquet.write_if_plain(duckdb.connect(), query, str(tmp_path / "rows")) is None


@pytest.mark.parametrize(
    "query", ["FROM t", "SELECT random(), * FROM t ORDER BY n DESC", "FROM t a JOIN t b USING (n)"]
)
def test_the_rows_stream_to_the_file_as_in_a_bare_copy(tmp_path, query):
    """Were DuckDB to keep the query's rows for their second mention, a table would have to fit in memory twice."""
    cursor, path = duckdb.connect(), str(tmp_path / "rows")
    cursor.execute("CREATE TABLE t AS SELECT range AS n FROM range(10)")
    cursor.execute("CALL enable_logging('QueryLog')")
    parquet.write_if_plain(cursor, query, path)
    ((statement,),) = cursor.execute("SELECT message FROM duckdb_logs WHERE message LIKE 'WITH %'").fetchall()

    def operators(statement):
        nodes = json.loads(cursor.execute(f"EXPLAIN (FORMAT json) {statement}").fetchall()[0][1])
        for node in nodes:
            nodes += node["children"]
        return Counter(node["name"] for node in nodes if node["name"] != "PROJECTION")

    for_the_count = Counter(["CTE", "CTE_SCAN"])
    assert operators(statement) == operators(parquet.copy_statement(query, path, [], [])) + for_the_count
