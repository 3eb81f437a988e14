"""The first two promises, on random projects under random edits.

After each edit the data must equal a build from nothing, and a second build must run nothing. The build from nothing
is plain DuckDB running the same SQL in order, so it shares no code with Headwater.
"""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import duckdb
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from workspace import Workspace

from headwater import Refusal
from headwater.plan import rebuilder

SOURCES = ("s0", "s1")
# Every dataset has the columns k and v, so any of these can read any other.
SHAPES = {
    "add": "SELECT k, v + {n} AS v FROM {a}",
    "filter": "SELECT k, v FROM {a} WHERE v % 3 <> {n}",
    "total": "SELECT k, sum(v)::BIGINT AS v FROM {a} GROUP BY k ORDER BY k",
    "join": "SELECT k, (x.v + y.v) % 50 AS v FROM {a} x JOIN (SELECT k, max(v) AS v FROM {b} GROUP BY k) y"
    " USING (k) ORDER BY ALL",
    "number": "SELECT k, row_number() OVER () + {n} AS v FROM {a}",
    "variable": "SELECT k, v * $factor AS v FROM {a}",
    "macro": "SELECT k, bump(v) AS v FROM {a}",
    "file": "SELECT k, v + (SELECT sum(v) FROM read_csv('{root}data/*.csv'))::BIGINT AS v FROM {a}",
    "script": "SELECT k, v FROM {a} WHERE k <> {n}",
    "python": "SELECT k, v + {helper} + {n} AS v FROM {a}",
    "fail": "SELECT k, error('on purpose')::BIGINT AS v FROM (SELECT count(*) AS k FROM {a})",
}
SCRIPT = (
    "CREATE TEMP TABLE work AS SELECT k, v FROM {a}; DELETE FROM work WHERE k = {n}; CREATE TABLE {name} AS FROM work"
)
PYTHON = """
import helper
@transform(Output("{name}"), table=Input("{a}"))
def make(table):
    return table.duckdb().project(f"k, v + {{helper.amount()}} + {n} AS v")
"""


@dataclass
class Model:
    """A project, as data."""

    sources: dict = field(default_factory=lambda: {name: [(0, 1), (1, 2)] for name in SOURCES})
    transforms: dict = field(
        default_factory=dict
    )  # name -> (shape, a, b, n); each reads only names that sort before it
    files: dict = field(default_factory=lambda: {"a": 1})
    knobs: dict = field(default_factory=lambda: {"factor": 1, "macro": 1, "helper": 1, "comment": 0})

    def sql(self, name, root=""):
        shape, a, b, n = self.transforms[name]
        return SHAPES[shape].format(a=a, b=b, n=n, root=root, helper=self.knobs["helper"])

    def texts(self):
        knobs = self.knobs
        texts = {
            f"sources/{name}.csv": "k,v\n" + "".join(f"{k},{v}\n" for k, v in rows)
            for name, rows in self.sources.items()
        }
        texts |= {f"data/{name}.csv": f"v\n{value}\n" for name, value in self.files.items()}
        texts["headwater.toml"] = f"[vars]\nfactor = {knobs['factor']}\n"
        texts["transforms/macros.sql"] = f"CREATE MACRO bump(x) AS x + {knobs['macro']}"
        texts["transforms/helper.py"] = f"def amount():\n    return {knobs['helper']}\n"
        for name, (shape, a, _, n) in self.transforms.items():
            if shape == "python":
                texts[f"transforms/{name}.py"] = "from headwater import *" + PYTHON.format(name=name, a=a, n=n)
            else:
                text = SCRIPT.format(name=name, a=a, n=n) if shape == "script" else self.sql(name)
                texts[f"transforms/{name}.sql"] = f"-- {knobs['comment']}\n{text}"
        return texts

    def inputs(self, name):
        shape, a, b, _ = self.transforms[name]
        return {a, b} if shape == "join" else {a}

    def from_nothing(self, root):
        """The rows of each dataset that can be built."""
        plain = duckdb.connect()
        plain.execute(f"CREATE MACRO bump(x) AS x + {self.knobs['macro']}")
        for name in self.sources:
            plain.execute(f"CREATE TABLE {name} AS FROM read_csv('{root}/sources/{name}.csv')")
        for name in sorted(self.transforms):
            try:
                sql = self.sql(name, f"{root}/").replace("$factor", str(self.knobs["factor"]))
                plain.execute(f"CREATE TABLE {name} AS {sql}")
            except (duckdb.CatalogException, duckdb.InvalidInputException):
                continue
        return {name: plain.table(name).fetchall() for (name,) in plain.execute("SHOW TABLES").fetchall()}


def story(random):
    """A project with most shapes in it, then edits, some of them followed by a detour."""

    def transform(number, shape):
        return ("transform", number, shape, random.randrange(4), random.randrange(9), random.randrange(3))

    def edit():
        rows = [(random.randrange(3), random.randrange(10)) for _ in range(random.randint(1, 4))]
        return random.choice(
            [
                transform(random.randrange(9), random.choice(list(SHAPES))),
                transform(random.randrange(9), random.choice(list(SHAPES))),
                ("source", random.choice(SOURCES), rows),
                ("reverse", random.choice(SOURCES)),
                ("file", random.choice("ab"), random.randrange(3)),
                ("delete", random.randrange(9)),
                *(("knob", knob, random.randrange(3)) for knob in ("factor", "macro", "helper", "comment")),
            ]
        )

    shapes = random.sample(sorted(SHAPES.keys() - {"fail"}), 8)
    detours = [None, None, "target_only", "propagate", "lose a file"]
    return list(map(transform, range(8), shapes)), [(edit(), random.choice(detours)) for _ in range(8)]


stories = st.integers(0, 2**32).map(lambda seed: story(Random(seed)))


def apply(model, edit):
    match edit:
        case ("transform", number, shape, a, b, n):
            earlier = [*SOURCES, *sorted(name for name in model.transforms if name < f"t{number}")][::-1]
            model.transforms[f"t{number}"] = (shape, earlier[a % len(earlier)], earlier[b % len(earlier)], n)
        case ("source", name, new):
            model.sources[name] = new
        case ("reverse", name):
            model.sources[name] = model.sources[name][::-1]
        case ("knob", name, value):
            model.knobs[name] = value
        case ("file", "b", 0):
            model.files.pop("b", None)
        case ("file", name, value):
            model.files[name] = value
        case ("delete", number):
            model.transforms.pop(f"t{number}", None)


def lay_out(model, ws):
    texts = model.texts()
    for file in [*ws.root.glob("transforms/*"), *ws.root.glob("data/*")]:
        if str(file.relative_to(ws.root)) not in texts:
            file.unlink()
    for path, text in texts.items():
        ws.write(path, text)


def take_detour(ws, model, detour):
    """A partial build, or an accident. Whatever it leaves, the next plain build must put right."""
    try:
        if detour == "target_only" and model.transforms:
            ws.project.build(max(model.transforms), target_only=True, check=False)
        elif detour == "propagate":
            ws.project.propagate("s0", check=False)
        elif detour == "lose a file":
            min(ws.root.glob(".headwater/data/*")).unlink()
    except Refusal:
        return


def check(ws, model):
    expected = model.from_nothing(ws.root)
    dangling = any(not model.inputs(name) <= {*model.sources, *model.transforms} for name in model.transforms)
    if dangling:
        with pytest.raises(Refusal, match="orphan|unknown dataset"):
            ws.build()
    batch = ws.project.build(sorted(expected) if dangling else (), keep_going=True, check=False)
    assert batch.ok == (dangling or len(expected) == len(model.sources) + len(model.transforms))
    union = " UNION ALL ".join(f"SELECT '{name}', k, v FROM {name}" for name in expected)
    wanted = [(name, *row) for name, table in expected.items() for row in table]
    assert ws.query(union) == wanted, "the data differs from a build from nothing"
    assert ws.project.build(sorted(expected)).builds == [], "a second build ran something"


def play(story):
    first, later = story
    with tempfile.TemporaryDirectory() as folder:
        ws, model = Workspace(Path(folder)), Model()
        for edit in first:
            apply(model, edit)
        for edit, detour in [(None, None), *later]:
            apply(model, edit)
            lay_out(model, ws)
            take_detour(ws, model, detour)
            check(ws, model)


@settings(max_examples=15, phases=[Phase.generate])
@given(stories)
def test_the_data_equals_a_build_from_nothing(story):
    play(story)


@pytest.mark.parametrize("part", ["code", "inputs", "variables", "files"])
def test_the_oracle_catches_a_planner_that_forgets(part, monkeypatch):
    real = rebuilder.fingerprint

    def forgetful(transform, recipe):
        return real(transform, recipe if transform.kind == "source" else {**recipe, part: None})

    monkeypatch.setattr(rebuilder, "fingerprint", forgetful)
    with pytest.raises(AssertionError, match="differs from a build from nothing"):
        settings(max_examples=15, phases=[Phase.generate], report_multiple_bugs=False)(given(stories)(play))()
