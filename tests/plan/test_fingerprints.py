"""Everything in a step's code counts in its fingerprint, except what cannot change its result."""

import io
import os
import random
import tokenize

import pytest
from workspace import Workspace

from headwater import digests
from headwater.plan.fingerprint import fingerprint
from headwater.scan.sql import tokens

HELPER = '''
"""Rates."""
import functools
from dataclasses import dataclass

LOW = 2
HIGH = 5

def scale(value, by=LOW):
    """Times the rate."""
    return value * by

@functools.cache
def unused(value):
    """Nothing calls it."""
    import decimal
    return decimal.Decimal(value) * HIGH

def label(function):
    return (function.__doc__ or "none").split()[0]

@dataclass
class Spare:
    size: int = 3
'''
STEP = '''
import duckdb
import rates
from rates import scale as times

NAME = "a"

def bonus():
    """Extra points."""
    return 7

@transform(Output(NAME, checks=["total > 0"]), t=Input("t", columns=["n", "m"]), k=Var("k"), retries=0)
def step(t, k):
    """Adds up."""
    total = sum(times(value) for row in t.rows() for value in row.values()) + bonus() + k
    return duckdb.sql(f"SELECT {total} AS total, '{rates.label(bonus)}' AS label")
'''
SCRIPT = """
CREATE MACRO twice(x) AS x * 2;
CREATE TABLE a (Values INT, Nothing INT, Set DECIMAL(9, 2) DEFAULT 1.5);
CREATE TABLE IF NOT EXISTS a AS SELECT 9 Values, 9 Nothing, 9 Set;
INSERT INTO a VALUES (1, 2, 2), (3, 3, NULL);
UPDATE a SET Nothing = twice(Nothing) WHERE Nothing BETWEEN 2 AND 3;
CREATE OR REPLACE TEMP TABLE b AS SELECT n Update, {Over: m} AS Left FROM t;
CREATE TABLE c AS PIVOT (SELECT 1 AS k, 2 AS Conflict, 'x' AS y FROM a) ON y USING sum(k);
CREATE TABLE d AS SELECT *, sum(Update) OVER (ORDER BY Update DESC), 1::Double, $k FROM b ORDER BY 1
"""
GOLDEN = "bcf83db8bfbb297a228e44ced9a04e9adc91a69e70d1ddcf80fadba56c5895b0"


@pytest.fixture
def rates(ws):
    ws.settings("[vars]\nk = 1\nj = 2")
    ws.csv(t="n,m,o\n1,10,100\n2,20,200\n", u="n,m,o\n3,30,300\n")
    ws.write("transforms/rates.py", HELPER)
    ws.python(step=STEP)
    return ws


def test_the_python_fingerprint_is_pinned(rates):
    """If this fails, every Python step would run again. Where that is meant, raise SCHEME and see plan/upgrade.py."""
    rates.build("a")
    recipe = rates.project.show("a").version.recipe
    assert sorted(recipe["setup"]) == ["duckdb", "python", "timezone"]
    recipe |= {"setup": {}, "inputs": {"t": digests.of_bytes(b"")}}
    assert fingerprint(rates.project.scope().graph.producers["a"], recipe) == GOLDEN


def edit(ws, file, old, new):
    path = ws.root / "transforms" / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("file", "old", "new", "reruns"),
    [
        ("rates.py", "Decimal(value) * HIGH", "Decimal(value) + HIGH", False),
        ("rates.py", "import decimal", "import decimal, pandas", False),
        ("rates.py", "HIGH = 5", "HIGH = 6", False),
        ("rates.py", "size: int = 3", "size: int = 4", False),
        ("rates.py", "@dataclass", "def new(x: int): pass\n@dataclass", False),
        ("step.py", 'checks=["total > 0"]', 'warn=["total > 1"]', False),
        ("step.py", "retries=0", "timeout='1m'", False),
        ("rates.py", "LOW = 2", "LOW = 3", True),
        ("rates.py", "value * by", "value + by", True),
        ("rates.py", "@functools.cache", "@print", True),
        ("rates.py", "size: int = 3", "size: int = print()", True),
        ("step.py", "Extra points", "More points", True),
        ("step.py", 'columns=["n", "m"]', 'columns=["n", "m"], incremental=True', True),
    ],
)
def test_an_edit_reruns_the_step_exactly_if_it_can_matter(rates, file, old, new, reruns):
    before = rates.project.scope().graph.producers["a"]
    edit(rates, file, old, new)
    after = rates.project.scope().graph.producers["a"]
    assert ((before.code, before.libraries) != (after.code, after.libraries)) == reruns


UTIL = 'def one():\n    "Old words."\n    return 1  # old comment\ndef two():\n    return 2\n'


@pytest.mark.parametrize(
    ("body", "old", "new", "reruns"),
    [
        ("util.one()", "return 2", "return 3", False),
        ("util.one()", "Old words", "New words", False),
        ("util.one()", "old comment", "new comment", False),
        ("json.loads(name) + util.one()", "return 2", "return 3", False),
        ("getattr(util, name)()", "return 2", "return 3", True),
        ("t.pandas().eval('n + 1'), vars(t)", "return 2", "return 3", False),
        ("util.__getattribute__(name)()", "return 2", "return 3", True),
        ("vars(util)[name]()", "return 2", "return 3", True),
        ("pickle.loads(name)()", "return 2", "return 3", True),
        ("t.pandas().query(name)", "return 2", "return 3", True),
        ("t.pandas().query('n > @two()')", "return 2", "return 3", True),
        ("library.run(util.one)", "Old words", "New words", True),
        ("inspect.getsource(util.one)", "old comment", "new comment", True),
    ],
)
def test_what_could_reach_a_definition_without_naming_it_makes_it_count(ws, body, old, new, reruns):
    head = "import inspect, json, library, pickle, util\nfrom util import two as other\n"
    ws.python(a=f"{head}@transform(Output('a'), t=Input('t'), name=Var('name'))\ndef a(t, name):\n    return {body}")
    codes = []
    for text in (UTIL, UTIL.replace(old, new), UTIL.replace("def two", "def gone")):
        ws.write("transforms/util.py", text)
        codes.append(ws.project.scope().graph.producers["a"].code)
    assert (codes[0] != codes[1], codes[0] != codes[2]) == (reruns, True)


def test_taking_incremental_out_gives_the_full_result(ws):
    ws.settings('[sources.t]\npath = "drop/*.csv"')
    code = "@transform(Output('a'), t=Input('t', incremental=True))\ndef a(t):\n    return t.duckdb().sum('n')"
    ws.python(a=code)
    for n in (10, 30):
        ws.write(f"drop/{n}.csv", f"n\n{n}\n")
        ws.build()
    ws.python(a=code.replace(", incremental=True", ""))
    assert (ws.build(), ws.rows("a")) == ({"a"}, [(40,)])


@pytest.mark.parametrize("has_record", [True, False])
def test_a_librarys_files_count_and_the_time_of_its_install_does_not(ws, tmp_path, monkeypatch, has_record):
    site = tmp_path / "site-packages"
    (info := site / "gadget-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: gadget\nVersion: 1.0\n")
    (info / "top_level.txt").write_text("gadget\n")

    def install(value, at):
        (site / "gadget.py").write_text(f"X = {value}\n")
        os.utime(site / "gadget.py", (at, at))
        if has_record:
            (info / "RECORD").write_text("gadget.py,,\n")

    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    ws.csv(t="n\n1\n")
    ws.python(
        a="import gadget\n@transform(Output('a'), t=Input('t'))\ndef a(t):\n    return t.duckdb().project(str(gadget.X))"
    )
    install(1, at=1000)
    ws.build()
    install(1, at=2000)
    assert ws.plan() == {}
    install(2, at=3000)
    assert ws.plan() == {"a": "the installed files of gadget changed"}
    ws.build()
    assert ws.rows("a") == [(2,)]


def test_an_extension_counts_for_the_steps_that_duckdb_runs(ws):
    ws.csv(t="n\n1\n")
    ws.sql(a="FROM t")
    ws.build()
    ws.settings('extensions = ["json"]')
    ((name, reason),) = ws.plan().items()
    assert (name, reason.startswith("the extension json changed from none to ")) == ("a", True)


def spans(file, text):
    if file.endswith(".sql"):
        return [(token.start, token.end) for token in tokens.tokenize(text)]
    starts = [0]
    for line in text.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))
    found = (token for token in tokenize.generate_tokens(io.StringIO(text).readline) if token.string.strip())
    return [(starts[each.start[0] - 1] + each.start[1], starts[each.end[0] - 1] + each.end[1]) for each in found]


def mutants(files, seed):
    """For every token: its case swapped, another token in its place, a character changed, and nothing in its place."""
    chance = random.Random(seed)
    for file, text in files.items():
        places = spans(file, text)
        for start, end in places:
            token, other = text[start:end], text[slice(*chance.choice(places))]
            at = chance.randrange(len(token))
            altered = token[:at] + chance.choice("4ju") + token[at + 1 :]
            for new in sorted({token.swapcase(), other, altered, ""} - {token}):
                yield file, text[:start] + new + text[end:]
        if "IF NOT EXISTS" in text:
            yield file, text.replace("TABLE IF NOT EXISTS", "OR REPLACE TABLE")


def identity(ws):
    """All of the fingerprint that the code decides, or None for code that is refused."""
    view = ws.project.scope()
    if view.problems or "a" not in view.graph.producers:
        return None
    step = view.graph.producers["a"]
    return step.code, step.libraries, step.variables, step.outputs, list(step.inputs)


def results(ws):
    batch = ws.project.build("a", force=True, check=False)
    outputs = ws.project.scope().graph.producers["a"].outputs
    return batch.ok and [(ws.project.show(name).version.columns, ws.rows(name)) for name in outputs]


@pytest.mark.parametrize("language", ["python", "sql"])
@pytest.mark.slow
def test_an_edit_to_any_token_changes_the_fingerprint_or_leaves_the_result(tmp_path, language):
    ws = Workspace(tmp_path)
    ws.settings("[vars]\nk = 1\nj = 2")
    ws.csv(t="n,m,o\n1,10,100\n2,20,200\n", u="n,m,o\n3,30,300\n")
    step = "from headwater import *" + STEP.replace(', checks=["total > 0"]', "")
    files = {"rates.py": HELPER, "step.py": step} if language == "python" else {"a.sql": SCRIPT}
    for file, text in files.items():
        ws.write(f"transforms/{file}", text.encode())
    original, expected = identity(ws), results(ws)
    assert expected
    unnoticed = 0
    for file, text in mutants(files, seed=13):
        ws.write(f"transforms/{file}", text.encode())
        if identity(ws) == original:
            unnoticed += 1
            assert results(ws) == expected, text
        ws.write(f"transforms/{file}", files[file].encode())
    assert unnoticed > 10
