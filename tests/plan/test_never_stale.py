"""A step is stale when anything that it read has changed, declared or not; and only then."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from workspace import Workspace, eventually

from headwater.run.runners import source_parts

pytestmark = pytest.mark.slow

FETCHES = "import socket; CONNECT = socket.socket"


@pytest.fixture
def events(ws):
    ws.settings('[sources.events]\npath = "drop/*.csv"')
    ws.write("drop/2.csv", "id,n\n1,10\n")
    return ws


def incremental(ws, value, head=""):
    ws.python(
        a=f"""
        import os, time, duckdb
        {head}
        @transform(Output("a"), events=Input("events", incremental=True))
        def a(events):
            if not events.rows():
                return events.duckdb().project("n, '' AS v")
            return events.duckdb().project(f"n, '{{{value}}}' AS v")
        """
    )


@pytest.mark.parametrize(
    ("value", "change", "new"),
    [
        ("open('rate.csv').read().split()[1]", lambda ws, _: ws.write("rate.csv", "r\n3\n"), "3"),
        ("duckdb.read_csv('rate*.csv').sum('r').fetchall()[0][0]", lambda ws, _: ws.write("rate.csv", "r\n3\n"), "3"),
        ("len(os.listdir('rates'))", lambda ws, _: ws.write("rates/b", ""), "2"),
        ("os.path.exists('flag')", lambda ws, _: ws.write("flag", ""), "True"),
        ("os.path.expandvars('$RATE')", lambda _, patch: patch.setenv("RATE", "3"), "3"),
        ("os.environ.get('RATE')", lambda _, patch: patch.setenv("RATE", "3"), "3"),
    ],
)
def test_an_incremental_step_runs_in_full_when_something_undeclared_changed(events, monkeypatch, value, change, new):
    events.write("rate.csv", "r\n2\n")
    events.write("rates/a", "")
    incremental(events, value)
    events.build()
    events.build()  # on no rows, it reads nothing
    assert "incremental on 0 new rows" in events.plan()["a"]
    change(events, monkeypatch)
    assert "runs in full, as" in events.plan()["a"]
    events.build()
    assert events.rows("a") == [(10, new)]
    assert "runs in full" not in events.plan()["a"]


def test_force_redoes_an_incremental_step_that_only_read_files(events):
    events.write("rate.csv", "2")
    incremental(events, "open('rate.csv').read()")
    events.build()
    assert events.plan("a", target_only=True, force=True)["a"] == "forced"


def test_rows_that_cannot_be_made_again_survive_a_late_file_and_force(events):
    incremental(events, "time.time_ns()")
    events.build()
    first = events.rows("a")
    events.write("drop/1.csv", "id,n\n1,10\n2,20\n")
    events.build()
    events.build(force=True)
    assert ([n for n, _ in events.rows("a")], events.rows("a")[:1]) == ([10, 20, 10], first)
    events.remove("drop/2.csv")
    events.build()
    assert [n for n, _ in events.rows("a")] == [10, 20]


def test_a_new_key_does_not_restart_a_step_that_uses_the_network(events, monkeypatch):
    incremental(events, "os.environ.get('KEY') + open('.env').read()", FETCHES)
    for secret in ("old", "new"):
        monkeypatch.setenv("KEY", secret)
        events.write(".env", secret)
        events.build()
    assert events.rows("a") == [(10, "oldold")]


def test_a_late_file_gives_the_values_of_a_build_from_nothing(events):
    events.sql(staged="-- @incremental append\nFROM events", latest="-- @incremental upsert(id)\nFROM staged")
    events.build()
    events.write("drop/1.csv", "id,n\n1,5\n")
    events.build(verify=True)
    assert events.rows("latest") == [(1, 10)]


def test_verify_compares_a_grown_source_with_a_load_of_all_its_files(events, monkeypatch):
    events.build()
    events.write("drop/3.csv", "id,n\n1,30\n")
    (build,) = events.project.build(verify=True).builds
    assert "verified: `events` has the 2 rows" in next(events.project.builds.log(build.id)).text
    events.write("drop/1.csv", "id,n\n1,5\n")
    runs = source_parts.matched

    def at_the_end(keys, known):
        found = list(runs(keys, known))
        return found[1:] + found[:1] if known else found

    monkeypatch.setattr(source_parts, "matched", at_the_end)
    assert "differs from a full build" in events.failure(verify=True)


def test_a_step_with_no_input_runs_on_a_branch_when_what_it_read_has_changed(ws):
    ws.write("rates.csv", "n\n1\n")
    ws.python(a="import duckdb\n@transform(Output('a'))\ndef a():\n    return duckdb.sql(\"FROM 'rates.csv'\")")
    ws.python(
        b="import datetime, duckdb\n@transform(Output('b'))\ndef b():\n    return duckdb.values([datetime.date.today()])"
    )
    ws.build()
    assert list(ws.plan(branch="x")) == ["b"]
    ws.write("rates.csv", "n\n2\n")
    ws.build(branch="x")
    assert (ws.rows("a"), ws.rows("a", branch="x")) == ([(1,)], [(2,)])


@pytest.mark.parametrize("read", ['read("rates")', 'query("SELECT r FROM rates WHERE r > " + str(0))'])
def test_a_dataset_read_through_project_is_built_first_and_comes_from_the_same_branch(events, read):
    events.csv(base="r\n2\n")
    events.sql(rates="FROM base")
    incremental(events, "rate()", f"rate = lambda: Project('.').{read}.rows()[0]['r']")
    events.build("a")
    events.csv(base="r\n3\n")
    events.build("a", branch="x", atomic=True)
    assert (events.rows("a"), events.rows("a", branch="x")) == ([(10, "2")], [(10, "3")])


def test_a_computed_name_is_read_through_project_unless_the_same_build_makes_it(ws):
    ws.csv(rates="r\n2\n")
    ws.build()
    code = "@transform(Output('a'))\ndef a():\n    return Project().read('RATES'.lower())"
    ws.python(a=code)
    ws.build()
    assert ws.rows("a") == [(2,)]
    ws.csv(rates="r\n3\n")
    assert 'declare it with Input("rates")' in ws.failure()
    ws.python(a=code.replace("('a'))", "('a'), _=Input('rates'))").replace("a():", "a(_):"))
    ws.build()
    assert ws.rows("a") == [(3,)]


def test_a_macro_in_a_query_through_project_is_followed(events):
    incremental(events, "rate()", "rate = lambda: Project().query('SELECT rate() AS r').rows()[0]['r']")
    for rate in (2, 3):
        events.sql(macros=f"CREATE MACRO rate() AS {rate}")
        events.build()
        assert events.rows("a") == [(10, str(rate))]


def test_a_step_that_also_reads_all_of_its_driver_runs_in_full(events):
    events.python(
        a="""
        @transform(Output("a"), new=Input("events", incremental=True), whole=Input("events"))
        def a(new, whole):
            return new.duckdb().project(f"n / {sum(row['n'] for row in whole.rows())} AS share")
        """
    )
    events.build()
    events.write("drop/3.csv", "id,n\n2,30\n")
    events.build()
    assert events.rows("a") == [(0.25,), (0.75,)]


def test_a_timed_step_that_replaces_its_result_takes_a_late_file_in_its_place(events):
    events.python(
        a="""
        import time, duckdb
        @transform(events=Input("events", incremental=True), out=Output("a"))
        def a(events, out):
            print(time.time())
            rows = [*(out.previous.rows() if out.previous else []), *events.rows()]
            out.write(duckdb.sql(f"SELECT {rows[-1]['n']} AS n"), mode="replace")
        """
    )
    events.build()
    events.write("drop/1.csv", "id,n\n1,5\n")
    events.build()
    assert events.rows("a") == [(10,)]


@pytest.mark.parametrize(("way_out", "value"), [("keep_history", "2"), ("full_refresh", "3")])
def test_a_step_that_fetched_stops_when_a_file_changed_and_both_ways_out_work(events, way_out, value):
    events.write("rate.csv", "2")
    incremental(events, "open('rate.csv').read()", FETCHES)
    events.build(verify=True)
    events.write("rate.csv", "3")
    assert events.plan()["a"].startswith("will fail: rate.csv changed")
    assert "--full-refresh" in events.failure()
    events.build("a", target_only=True, **{way_out: True})
    events.build(verify=True)
    assert events.rows("a") == [(10, value)]


def test_a_cache_that_a_fetching_step_writes_is_its_own(events):
    events.write("cache/other", "")
    incremental(events, "len(os.listdir('cache')) + open('cache/mine', 'w').write('')", FETCHES)
    events.build()
    events.remove("cache/other")
    events.build()
    assert events.rows("a") == [(10, "1")]


def test_another_checkouts_edit_does_not_restart_the_trunks_step(events):
    events.write("transforms/rate.txt", "2")
    incremental(events, "open(os.path.dirname(__file__) + '/rate.txt').read()", FETCHES)
    events.commit()
    events.build()
    events.git("switch", "-c", "x")
    events.write("transforms/rate.txt", "3")
    events.build(branch="main")
    assert events.rows("a", branch="main") == [(10, "2")]


def test_another_projects_dataset_is_followed(events, tmp_path):
    other = Workspace(tmp_path / "other")
    incremental(events, "rate()", "rate = lambda: Project('../other').read('rates').rows()[0]['r']")
    for rate in (2, 3):
        other.csv(rates=f"r\n{rate}\n")
        other.build()
        events.build()
        assert events.rows("a") == [(10, str(rate))]


@pytest.mark.parametrize(
    "macro", ["stamp() AS current_timestamp", "stamp(t := 1) AS localtimestamp", "stamp(x) AS x, () AS current_date"]
)
def test_the_clock_is_seen_at_the_start_of_a_macro(ws, macro):
    ws.sql(m=f"CREATE MACRO {macro}", a="SELECT stamp() AS t", b="SELECT 1 AS current_date")
    ws.build()
    assert list(ws.plan()) == ["a"]


@pytest.mark.parametrize(
    "code",
    [
        "from time import *\nnow = time",
        "from clocks import time\nnow = time.time",
        "import time\nnow = time.gmtime(None)",
    ],
)
def test_the_clock_is_seen_however_python_imports_it(ws, code):
    ws.csv(t="n\n1\n")
    ws.python(clocks="import time", a=f"{code}\n@transform(Output('a'), t=Input('t'))\ndef a(t):\n    return t")
    assert "reads the clock" in ws.project.scope().graph.producers["a"].always


def test_a_check_that_reads_the_clock_is_tried_in_every_build(ws):
    ws.csv(t="n\n1\n")
    ws.sql(a="FROM t", b="FROM a")
    ws.build()
    deadline = datetime.now(UTC) + timedelta(seconds=1)
    ws.sql(a=f"-- @warn now() < '{deadline}'\nFROM t")
    ws.build()
    eventually(lambda: time.time() > deadline.timestamp())
    assert (ws.states()["a"], ws.states()["b"]) == ("unsure", "fresh")
    (build,) = ws.project.build().builds
    assert (build.reused, "1 bad row" in build.warnings[0]) == (True, True)
    assert ws.project.show("a").checks[0]["state"] == "tried in every build"


LIBRARIES = {
    "linear": "from sklearn.linear_model import LogisticRegression; LogisticRegression().fit(x, y).predict(x)",
    "boosted": "from sklearn.ensemble import HistGradientBoostingClassifier as M; M(max_iter=2, random_state=0).fit(x, y)",
    "searched": "from sklearn import linear_model as m, model_selection as s; s.GridSearchCV(m.Ridge(), {'alpha': [1, 2]}, n_jobs=2).fit(x, y)",
    "xgboost": "import xgboost; xgboost.XGBClassifier(n_estimators=2).fit(x, y).save_model(out.path / 'm.json')",
    "statsmodels": "import statsmodels.formula.api as smf; print(smf.ols('y ~ x', t.pandas()).fit().summary())",
    "matplotlib": "import matplotlib.pyplot as plt; plt.plot(x); plt.title('$x^2$'); plt.savefig(out.path / 'a.png')",
    "versions": "import importlib.metadata as m, pkgutil; m.version('duckdb'); m.entry_points(); list(pkgutil.iter_modules())",
    "unseeded": "from sklearn.ensemble import RandomForestClassifier; RandomForestClassifier(2).fit(x, y)",
}


def test_the_usual_modelling_libraries_leave_a_step_fresh(ws, monkeypatch, tmp_path):
    monkeypatch.setenv("MPLCONFIGDIR", str(tmp_path / "matplotlib"))  # as on a machine that has never drawn a chart
    ws.sql(t="SELECT i / 7 AS x, i % 2 AS y FROM range(40) t(i)")
    for name, code in LIBRARIES.items():
        declared = f"@transform(t=Input('t'), out=Output('{name}', kind='files'))"
        ws.python(
            **{f"try_{name}": f"{declared}\ndef f(t, out):\n    x, y = t.pandas()[['x']], t.pandas().y\n    {code}"}
        )
    ws.build()
    assert {name: "random_state" in why for name, why in ws.plan().items()} == {"unseeded": True}


def test_the_projects_encoding_and_a_files_folder_count(ws):
    ws.write("h/year=2023/a.csv", b"name\n\xe6\n")
    source = '[sources.t]\npath = "h/*/a.csv"'
    ws.settings(source)
    ws.build()
    (ws.root / "h/year=2023").rename(ws.root / "h/year=2024")
    ws.build()
    assert ws.rows("t") == [("æ", 2024)]
    ws.settings(f'encoding = "cp1250"\n{source}')
    assert ws.plan() == {"t": "encoding changed from none to cp1250"}
    ws.build()
    assert ws.rows("t") == [("ć", 2024)]


def test_a_git_lfs_pointer_reaches_no_step(ws):
    ws.write("big.csv", f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 123456\n")
    ws.sql(a="FROM read_csv('big.csv')")
    ws.python(b="@transform(Output('b'), f=File('big.csv'))\ndef b(f): pass")
    for name in "ab":
        assert "git lfs pull" in ws.failure(name)
