"""What the scanner says that SQL reads, held to DuckDB's binder and parser."""

import json
import re

import duckdb
import pytest
from workspace import FIXTURES

from headwater.scan import code_files
from headwater.scan.sql import script, statement_reads, syntax, tokens

_, *_PIECES = re.split(r"(?m)^-- reads:(.*)\n", (FIXTURES / "scanner" / "tables.sql").read_text())
CASES = {sql.strip(): set(names.split()) for names, sql in zip(_PIECES[::2], _PIECES[1::2], strict=True)}
ROWS = "SELECT 1 AS k, 2 AS v"


def run_with(tables, sql):
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("CREATE SCHEMA s;" + "".join(f"CREATE TABLE {name} AS {ROWS};" for name in tables))
        return connection.execute(sql + ("; FROM t" if "CREATE TABLE t" in sql else "")).fetchall()


@pytest.mark.parametrize("sql", CASES)
def test_a_case_needs_exactly_the_tables_that_are_found(ws, sql):
    ws.sql(**dict.fromkeys(["a", "b", "c", "d", "s.a"], ROWS), t=sql)
    assert ws.build("t") == CASES[sql] | {"t"}
    assert ws.rows("t") == run_with(CASES[sql], sql)
    for name in CASES[sql]:
        with pytest.raises(duckdb.Error, match="does not exist|Circular reference"):
            run_with(CASES[sql] - {name}, sql)


def test_the_cases_agree_with_a_plain_walk_of_the_parse_tree():
    checked = 0
    for sql, expected in CASES.items():
        nodes = []
        text = duckdb.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()[0][0]
        json.loads(text, object_hook=nodes.append)
        if nodes[-1]["error"] or "query" in sql:
            continue
        named = {n["table_name"].lower() for n in nodes if n.get("type") == "BASE_TABLE"}
        local = {n["key"] for n in nodes if "key" in n}
        assert named - local <= {name.rpartition(".")[2] for name in expected} <= named, sql
        checked += 1
    assert checked > 10


def test_the_lists_of_functions_are_held_to_duckdb():
    rows = duckdb.execute("SELECT function_name, function_type, stability, macro_definition FROM duckdb_functions()")
    rows = rows.fetchall()
    listed = statement_reads._CLOCK | statement_reads._RANDOM | statement_reads._SESSION
    assert listed - statement_reads._CLOCK_WORDS - {"getenv"} <= {row[0] for row in rows}
    no_new_values = {"error", "setseed", "sleep_ms", "stats", "write_log", "vector_type"}
    assert {row[0] for row in rows if row[2] == "VOLATILE"} - listed - no_new_values == set()
    assert {row[0] for row in rows if row[3] and statement_reads.volatility(tokens.tokenize(row[3]))} - listed == set()
    assert {
        row[0] for row in rows if row[1] == "table" and row[0].startswith("read_")
    } - statement_reads.READERS == set()


def test_only_new_content_is_parsed(ws, monkeypatch):
    parsed, real = [], script.read_file
    monkeypatch.setattr(code_files, "read_file", lambda sql, *rest: parsed.append(sql) or real(sql, *rest))
    ws.sql(a="SELECT 1 AS x", b="FROM a")
    ws.plan()
    ws.sql(a="SELECT 2 AS x", c="FROM a")
    ws.remove("transforms/b.sql")
    assert set(ws.plan()) == {"a", "c"}
    assert parsed == ["SELECT 1 AS x", "FROM a", "SELECT 2 AS x"]


def test_texts_that_are_parsed_ahead_read_as_they_do_alone(monkeypatch):
    monkeypatch.setattr(syntax, "_BATCH_CHARACTERS", 200)
    texts, parser = [*CASES, "SELECT FROM WHERE", "", *CASES], syntax.Parser()
    alone = [script.read_file(text, "duckdb", parser) for text in texts]
    assert [script.read_file(text, "duckdb", parser) for text in parser.ahead(texts)] == alone
