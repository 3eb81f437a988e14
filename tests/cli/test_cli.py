"""The command line, as a script or a person meets it."""

import contextlib
import json
import os
import pty

import pytest
from workspace import Workspace


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    ws = Workspace(tmp_path_factory.mktemp("cli"))
    ws.csv(orders="id,amount\n1,5\n2,7\n")
    ws.sql(revenue="SELECT sum(amount) AS total FROM orders")
    ws.build()
    return ws


def test_json_shapes(built):
    assert built.json("scan").items() >= {"transforms_found": 1, "edges_created": 1, "warnings": []}.items()
    plan = built.json("plan", "--force")
    assert plan.keys() >= {"branch", "steps"}
    assert plan["steps"][1].keys() >= {"target_id", "transform_id", "kind", "outputs", "depends_on", "reason"}
    for command in (["build"], ["propagate", "orders"]):
        batch = built.json(*command, "--force")
        assert batch.keys() >= {"group_id", "branch", "builds"}
        assert batch["builds"][-1].keys() >= {"id", "target_id", "status", "reused", "depends_on"}
    assert built.json("builds", "show", batch["group_id"])["builds"] == batch["builds"]
    assert built.json("builds", "list")[0] == batch["builds"][-1]
    assert "1 row" in built.json("builds", "logs", "revenue")[0]["text"]
    assert [each["name"] for each in built.json("ls")] == ["orders", "revenue"]
    assert built.json("show", "revenue")["preview"] == [{"total": 12}]


def test_text_answers(built):
    for command in ("ls", "show revenue", "plan --force", "builds list", "builds show revenue"):
        assert "revenue" in built.cli(*command.split()).stdout


def test_lineage_formats(built):
    for form, mark in {"text": "revenue", "json": "{", "mermaid": "-->", "dot": "digraph"}.items():
        answer = built.cli("lineage", "revenue", "--format", form).stdout
        assert mark in answer and "orders" in answer


def test_query_formats(built):
    sql = """SELECT total, 'a,"b' AS t, '' AS e, NULL AS n, 'nan'::DOUBLE AS f FROM revenue"""
    assert built.cli("query", sql, "--format", "csv").stdout == 'total,t,e,n,f\n12,"a,""b","",,nan\n'
    rows = json.loads(built.cli("query", sql, "--format", "json").stdout)
    assert rows == [{"total": 12, "t": 'a,"b', "e": "", "n": None, "f": "NaN"}]
    assert built.cli("query", sql).stdout.splitlines()[2].split() == ["12", 'a,"b', "NULL", "nan"]
    assert built.json("query", "FROM revenue WHERE false") == []


def test_exit_codes(ws):
    ws.sql(bad="SELECT error('boom') AS x")
    assert "boom" in ws.cli("build", status=1).stderr
    assert "bad" in ws.json("build", "badd", status=2)["errors"][0]["hint"]
    assert "boom" in ws.cli("query", "SELECT error('boom')", status=2).stderr
    assert "over already" in ws.cli("builds", "cancel", "bad", status=2).stderr


def test_progress_is_live_only_on_a_terminal(built):
    assert "\x1b" not in built.cli("build", "--force").stderr
    ours, theirs = pty.openpty()
    with built.spawn("build", "--force", stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux ends a terminal's output
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert b"\x1b[?25l" in shown and b"\x1b[?25h" in shown and b"revenue" in shown


def test_completion(built):
    assert "_HEADWATER_COMPLETE" in built.cli("completion", "zsh").stdout
    asked = {"_HEADWATER_COMPLETE": "bash_complete", "COMP_WORDS": "headwater build re", "COMP_CWORD": "2"}
    assert built.cli(env=os.environ | asked).stdout == "plain,revenue\n"


@pytest.mark.parametrize("command", ["build", "--help"])
def test_quick_commands_import_nothing_heavy(built, command):
    report = built.cli(command, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "click" in imported
    assert not imported & {"duckdb", "sqlglot", "pydantic", "networkx", "rich"}


def test_a_plain_sql_step_needs_only_duckdbs_engine(ws):
    ws.sql(first="FROM range(3)", second="SELECT count(*) AS n FROM first")
    report = ws.cli("build", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert imported & {"duckdb", "_duckdb"} == {"_duckdb"}
    assert ws.rows("second") == [(3,)]


def test_a_trace_has_each_step_and_a_long_summary_its_critical_path(ws):
    ws.sql(first="SELECT sleep_ms(2100) AS n", second="FROM first", aside="SELECT 1 AS n")
    summary = ws.cli("build", "--trace", "trace.json").stdout
    events = json.loads((ws.root / "trace.json").read_text())["traceEvents"]
    assert {event["name"]: event["args"]["critical"] for event in events} == {
        "first": True,
        "second": True,
        "aside": False,
    }
    assert "critical path" in summary
    assert "aside" not in summary


def test_rows_are_utf8_in_any_locale(ws):
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert ws.cli("query", "SELECT chr(233) AS e", "--format", "csv", env=plain, encoding="utf-8").stdout == "e\né\n"


@pytest.mark.parametrize("command", ["ls", "plan", "builds list", "builds show revenue", "branch list", "token list"])
def test_only_json_answers_load_the_models(built, command):
    report = built.cli(*command.split(), env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "click" in imported
    assert not imported & {"pydantic", "headwater.api"}


def test_a_root_may_be_spelled_with_its_schema(built):
    plan = built.json("propagate", "Main.Orders", "--dry-run", "--force")
    assert [step["target_id"] for step in plan["steps"]] == ["revenue"]
