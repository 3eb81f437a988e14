"""`purge` leaves no byte of a person in the store, and leaves the store in working order."""

import os
import pty
import sqlite3
from contextlib import closing

import pytest
from traces import MARKER, holders, traces

from headwater import Busy, HeadwaterError, Refusal, clock
from headwater.store.files.local import LocalFiles

WITH, WITHOUT = f"id,name\n1,ann\n2,{MARKER}\n", "id,name\n1,ann\n"


@pytest.fixture
def people(ws):
    """people -> loud -> last, and `other` apart from them. The sources are not in git."""
    ws.write(".gitignore", "sources/\n*.db\nout/\n")
    ws.csv(people=WITH, other="n\n1\n")
    ws.sql(loud="SELECT id, upper(name) AS name FROM people", last="SELECT max(name) AS name FROM loud")
    ws.commit()
    ws.build()
    return ws


def remove(ws, *targets):
    ws.csv(people=WITHOUT)
    ws.build(*targets)


def erased(ws, name="people"):
    assert traces(ws)
    purged = ws.project.purge(name)
    assert traces(ws) == []
    assert not ws.project.doctor().problems
    return purged


def test_it_erases_the_past_below_and_leaves_the_present_and_other_datasets(people):
    people.csv(other="n\n2\n")
    remove(people)
    store = people.project.store
    logs = [store.builds.log(build.id) for build in store.builds.find(target="other")]
    foreseen = people.project.purge("people", dry_run=True)
    purged = erased(people)
    for each in (foreseen, purged):
        assert (each.datasets, each.versions, each.files, each.holders) == (["last", "loud", "people"], 3, 3, [])
    assert (people.rows("last"), people.build()) == ([("ANN",)], set())
    assert all(logs) and logs == [store.builds.log(build.id) for build in store.builds.find(target="other")]
    people.project.rollback("other")
    assert people.rows("other") == [(1,)]
    again = people.project.purge("people")
    assert (again.versions, again.files, again.log_lines) == (0, 0, 0)


def test_the_erased_past_is_listed_and_refused(people):
    before = clock.iso(clock.now() + 0.001)
    remove(people)
    erased(people)
    project = people.project
    assert [(each.version.rows, each.stored) for each in project.history("people")] == [(1, True), (2, False)]
    with pytest.raises(Refusal, match="no longer stored"):
        project.rollback("people")
    for look in (lambda: project.read("people", at=before), lambda: project.diff("people")):
        with pytest.raises(Refusal, match=r"version \d+ of `people` was"):
            look()
    people.cli("history", "loud", "--json")
    project.gc(retention=0)
    people.csv(people=WITH)
    assert people.build() == {"people", "loud", "last"}


def test_logs_errors_warnings_and_rejected_versions(people):
    people.python(
        shown="""
        @transform(Output("shown"), people=Input("people"))
        def shown(people):
            print(people.rows())
            raise ValueError(people.rows())
        """
    )
    people.sql(
        cast="SELECT name::INT AS n FROM people WHERE id = 2",
        checked="-- @check id = 1\nFROM people",
        warned="-- @warn id = 1\nFROM people",
        apart="-- @warn n < (SELECT min(name::INT) FROM people WHERE id = 2)\nFROM other",
    )
    people.project.build(check=False, keep_going=True)
    assert MARKER in people.project.store.builds.find(target="apart")[0].error
    for file in ("shown.py", "cast.sql"):  # now nothing tells what they read
        people.remove(f"transforms/{file}")
    people.sql(apart="FROM other")
    remove(people)
    erased(people)
    (failed,) = people.project.store.builds.find(target="cast")
    assert (failed.status, failed.error) == ("FAILED", "erased by purge")


def test_names_of_columns_and_files_and_leftovers(ws):
    ws.settings('[sources.people]\npath = "in/*.csv"')
    ws.write(f"in/{MARKER}.csv", f"id,name\n2,{MARKER}\n")
    ws.write("in/a.csv", WITHOUT)
    ws.sql(wide="PIVOT people ON name USING count(*)")
    ws.build()
    ws.remove(f"in/{MARKER}.csv")
    ws.build()
    for name in ("data/a.parquet", "data/b.parquet.damaged", "data/c.part", "run/g0/x", "catalog.db.1.new"):
        ws.write(f".headwater/{name}", MARKER)
    erased(ws)
    assert (ws.rows("wide"), ws.build()) == ([(1, 1)], set())


def test_a_growing_source_and_an_incremental_step_go_on(ws):
    ws.settings('[sources.people]\npath = "in/*.csv"')
    ws.sql(loud="-- @incremental append\nSELECT id, upper(name) AS name FROM people")
    for number in (1, 2, 3):
        ws.write(f"in/{number}.csv", f"id,name\n{number},n{number}\n")
        ws.build()
    assert ws.project.purge("people").versions == 4
    assert ws.build() == set()
    ws.write("in/4.csv", "id,name\n4,n4\n")
    ws.build("people")
    ws.project.purge("people")
    assert "as the `people` that it last saw is gone" in ws.project.build().builds[0].reason
    assert ws.rows("loud") == [(n, f"N{n}") for n in (1, 2, 3, 4)]


def test_branches_keep_only_what_was_made_from_the_present_version(people):
    people.project.branches.fork("pinned")
    people.git("switch", "-c", "old")
    people.sql(only_here="SELECT name || '!' AS name FROM loud")
    people.commit()
    people.build()
    people.git("switch", "main")
    remove(people)
    people.git("switch", "-c", "new")
    people.sql(last="SELECT max(name) || '?' AS name FROM loud")
    people.commit()
    people.build()
    purged = erased(people)
    pins = [("pinned", name, True) for name in ("last", "loud", "people")]
    assert purged.dropped == [("old", "only_here", False), *pins]
    assert people.project.purge("people").dropped == []
    assert (people.rows("last"), people.rows("last", branch="pinned")) == ([("ANN?",)], [("ANN",)])
    assert people.build(branch="old") == {"only_here"}
    people.git("switch", "main")
    people.git("merge", "new")
    people.project.branches.merge("new")
    assert (people.rows("last"), people.build()) == ([("ANN?",)], set())


def test_a_source_that_was_not_built_again_and_what_is_stale_are_named(people):
    people.settings('[exports.sheet]\ndataset = "loud"\npath = "out/loud.csv"\n[materialize]\nloud = "view"')
    people.build()
    people.csv(people=WITHOUT)
    below = {("stale", "loud"), ("stale", "last"), ("export", "sheet")}
    assert holders(people.project.purge("people")) == {("stale", "people"), *below}
    people.build("people")
    assert holders(people.project.purge("people")) == below
    assert len(people.rows("loud")) == 2  # the view keeps the version that it reads
    people.build()
    assert erased(people).holders == []
    assert MARKER.upper() not in (people.root / "out/loud.csv").read_text()


def test_a_hold_and_an_orphan_are_named_with_ways_out_that_work(people):
    people.remove("transforms/last.sql")
    remove(people)
    people.project.rollback("loud")
    assert holders(people.project.purge("people")) == {("held", "loud"), ("orphan", "last")}
    people.project.rollback("loud", release=True)
    people.build()
    people.project.gc(orphans=True)
    assert erased(people).holders == []


def test_the_past_under_an_earlier_name(people):
    os.rename(people.root / "sources/people.csv", people.root / "sources/folk.csv")
    people.sql(loud="SELECT id, upper(name) AS name FROM folk")
    people.build()
    people.csv(folk=WITHOUT)
    people.build()
    assert holders(people.project.purge("folk")) == {("orphan", "people")}
    people.project.gc(orphans=True)
    assert erased(people, "folk").holders == []


def read_quietly(ws, declared="", parameters=""):
    ws.python(
        quiet=f"""
        @transform(Output("quiet"), {declared})
        def quiet({parameters}):
            return Project().read("elpoep"[::-1]).duckdb().project("name, 1 AS seen")
        """
    )
    ws.build("quiet")
    remove(ws, "last")


@pytest.mark.parametrize("declared", [(), ("other=Input('other')", "other")])
def test_an_undeclared_read_is_followed(people, declared):
    read_quietly(people, *declared)
    assert holders(people.project.purge("people")) == {("stale", "quiet")}
    people.build("quiet")
    assert erased(people).holders == []


def test_a_version_from_the_first_release_has_no_reads_on_record_and_is_named(people):
    read_quietly(people, "other=Input('other')", "other")
    catalog = people.project.store.catalog
    as_released = "json_set(body, '$[2]', json('{}'), '$[3].scheme', 1)"
    catalog.rows(f"UPDATE versions SET body = {as_released}, fingerprint = 'older' WHERE dataset = 'quiet'")
    assert holders(people.project.purge("people")) == {("unknown", "quiet")}
    people.build("quiet")
    assert holders(people.project.purge("people")) == {("unknown", "quiet")}
    erased(people, "quiet")
    assert people.project.purge("people").holders == []


def test_a_step_that_reads_only_its_inputs_through_project_is_not_named(people):
    people.python(
        own="""
        import time

        @transform(Output("own"), other=Input("other"))
        def own(other):
            return Project().read("other").duckdb().project(f"n, {time.time()} AS read_at")
        """
    )
    remove(people)
    assert erased(people).holders == []


def test_history_is_named_and_a_full_refresh_ends_it(ws):
    with closing(sqlite3.connect(ws.root / "app.db", isolation_level=None)) as app:
        app.executescript(f"CREATE TABLE p (id INT, name TEXT); INSERT INTO p VALUES (1, 'ann'), (2, '{MARKER}')")
        ws.settings(
            '[connections.app]\nurl = "sqlite:///app.db"\n[syncs.people]\nconnection = "app"\ntable = "p"\ncursor = "id"'
        )
        ws.build()
        app.execute("DELETE FROM p WHERE id = 2")
        ws.build()
        assert holders(ws.project.purge("people")) == {("history", "people")}
        assert len(ws.rows("people")) == 2
        ws.build("people", full_refresh=True)
        erased(ws)
        app.execute("INSERT INTO p VALUES (3, 'cy')")
        ws.build()
    assert ws.rows("people") == [(1, "ann"), (3, "cy")]


def test_a_file_that_another_dataset_shares_stays_and_is_named(people):
    people.csv(twin=WITH)
    remove(people)
    for _ in range(2):
        assert holders(people.project.purge("people")) == {("shared", "twin")}
    assert len(people.rows("twin")) == 2
    people.csv(twin=WITHOUT)
    people.build()
    erased(people, "twin")


def test_exports_that_keep_rows_are_named(people):
    people.settings('[exports.sheet]\ndataset = "loud"\npath = "out/loud.csv"')
    people.build()
    people.settings(
        '[connections.app]\nurl = "${APP_URL}"\n[exports.rows]\ndataset = "loud"\nconnection = "app"\nkey = "id"'
    )
    assert holders(people.project.purge("people")) == {("export", "sheet"), ("export", "rows")}


def test_checkouts_go_and_git_is_named(people):
    people.write(".gitignore", "")
    people.commit()
    people.git("branch", "old")
    people.build(branch="old")
    remove(people)
    people.commit()
    assert any(name.startswith("checkouts/") for name in traces(people))
    assert holders(erased(people)) == {("git", "sources/people.csv")}


def test_a_checkout_that_a_view_reads_stays_and_is_named(people):
    people.git("switch", "-c", "side")
    people.write("rates.csv", "rate\n7\n")
    people.sql(rates="FROM 'rates.csv'")
    people.settings('[materialize]\nrates = "view"')
    people.commit()
    people.git("switch", "main")
    people.build(branch="side")
    assert [each.kind for each in people.project.purge("people").holders] == ["checkout"]
    assert people.rows("rates", branch="side") == [(7,)]
    people.git("switch", "side")
    people.build()
    assert people.project.purge("people").holders == []


def test_backups_are_named_and_protect_nothing(people, tmp_path):
    backup = people.project.backup(str(tmp_path / "backup.db"))
    people.project.restore(backup, force=True)
    store = people.project.store
    files = {each.dataset: each.files[0]["name"] for each in store.versions.uncollected()}
    with store.catalog.transaction():
        store.catalog.each("INSERT OR IGNORE INTO backed_up VALUES (?)", [(name,) for name in files.values()])
        store.catalog.remember("latest backup", backup)
    remove(people)
    (aside,) = people.root.glob(".headwater/catalog.db.replaced-????????")
    assert holders(erased(people)) == {("backup", backup), ("backup", str(aside))}
    assert store.catalog.rows("SELECT file FROM backed_up") == [(files["other"],)]


def test_it_is_refused_beside_a_reader(people):
    table = people.project.read("people")
    remove(people)
    with pytest.raises(Busy):
        people.project.purge("people")
    assert len(table.rows()) == 2
    del table
    erased(people)


def test_it_says_so_if_an_open_transaction_keeps_old_pages(people):
    people.sql(cast="SELECT name::INT AS n FROM people WHERE id = 2")
    people.failure()
    remove(people)
    with closing(sqlite3.connect(people.root / ".headwater/catalog.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM builds").fetchall()
        with pytest.raises(HeadwaterError, match="another program"):
            people.project.purge("people")
        reader.execute("COMMIT")
        erased(people)


def test_it_finishes_what_a_crash_left(people, monkeypatch):
    remove(people)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(LocalFiles, "delete", lambda *_: 1 / 0)
        people.project.purge("people")
    assert people.rows("last") == [("ANN",)]
    assert erased(people).files == 3


def test_an_unknown_name_is_refused_and_no_store_is_made(ws):
    ws.csv(people=WITH)
    with pytest.raises(Refusal, match="did you mean `people`"):
        ws.project.purge("peple")
    assert ws.project.purge("people").versions == 0
    assert not ws.project.store.catalog.exists()


def test_the_command_asks_on_a_terminal_and_is_refused_elsewhere(people):
    remove(people)
    refused = people.cli("purge", "people", status=2, input="y\n").stderr
    assert "would erase" in refused and "add --yes" in refused
    assert people.json("purge", "people", "--dry-run")["versions"] == 3
    for typed, status in ((b"n\n", 2), (b"y\n", 0)):
        assert traces(people)
        keyboard, terminal = pty.openpty()
        os.write(keyboard, typed)
        people.cli("purge", "people", status=status, stdin=terminal)
        os.close(keyboard)
        os.close(terminal)
    assert traces(people) == []
    people.csv(people=WITH)
    assert people.json("purge", "people", "--yes")["holders"][0]["kind"] == "stale"
