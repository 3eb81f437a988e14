"""Backups, gc and doctor around rows that cannot be made again, on disk and on S3."""

import os
import re
import shlex
import sqlite3
from contextlib import closing

import pytest
from syncing import declare, ids
from workspace import Workspace

from headwater.automation.schedules.maintenance import maintain
from headwater.errors import Busy
from headwater.store import backups

pytestmark = pytest.mark.usefixtures("each_store")
on_disk = pytest.mark.parametrize("each_store", ["folder"], indirect=True)


@pytest.fixture
def arrive(ws, monkeypatch):
    """Builds once for each id, while the source has that row alone. Every version rewrites the sync's one file."""
    monkeypatch.setenv("DB_URL", "sqlite:///app.db")
    declare(ws, 'table = "t"\ncursor = "at"\nkey = "id"')
    ws.sql(below="SELECT sum(id) AS total FROM s")

    def arrive(*new_ids):
        for id in new_ids:
            with closing(sqlite3.connect(ws.root / "app.db")) as source:
                source.executescript("DROP TABLE IF EXISTS t; CREATE TABLE t (id int, at int)")
                source.executescript(f"INSERT INTO t VALUES (0, {id}), ({id}, {id})")
            ws.build()

    return arrive


def store_of(ws):
    return ws.project.scope().store


def files_of(ws, dataset):
    return ws.project.history(dataset)[0].version.files


def lose(ws, dataset):
    """Delete its newest file, and answer that file's name and bytes."""
    file, files = files_of(ws, dataset)[-1], store_of(ws).files
    lease = store_of(ws).leases.take_for_reading()
    with open(files.path(file), "rb") as content:
        lost = file["name"], content.read()
    lease.release()
    files.delete([file["name"]])
    return lost


def test_gc_frees_nothing_that_the_latest_backup_needs(ws, arrive, tmp_path):
    arrive(1, 2)
    backup = ws.project.backup(str(tmp_path / "backup.db"))
    arrive(3, 4, 5)
    assert ws.project.gc(retention=0).files
    ws.project.restore(backup, force=True, take_over=True)
    assert (ids(ws), ws.rows("below")) == ([0, 1, 2], [(3,)])
    assert store_of(ws).catalog.remembered("latest backup") == backup

    needed = {file["name"] for file in files_of(ws, "s")}
    arrive(6, 7, 8)
    ws.project.gc(retention=0)
    assert needed <= store_of(ws).files.listing().keys()  # the copy knew what it needs
    with pytest.raises(IsADirectoryError):
        ws.project.backup(str(tmp_path))
    ws.project.gc(retention=0)
    assert needed <= store_of(ws).files.listing().keys()
    ws.project.backup(backup)
    ws.project.gc(retention=0)
    assert not needed <= store_of(ws).files.listing().keys()


def test_a_backup_keeps_every_branch_and_what_views_read(trunk, tmp_path):
    trunk.sql(v="-- @materialize view\nFROM a")
    trunk.commit()
    trunk.build()
    trunk.csv(n="x\n2\n")
    trunk.build("a")
    trunk.project.branches.fork("side")
    trunk.csv(n="x\n3\n")
    trunk.build("a")
    backup = trunk.project.backup(str(tmp_path / "backup.db"))
    trunk.project.branches.drop("side")
    trunk.csv(n="x\n4\n")
    trunk.build()
    trunk.project.gc(retention=0)
    trunk.project.restore(backup, force=True)
    assert (trunk.rows("v"), trunk.rows("a", branch="side"), trunk.rows("a")) == ([(10,)], [(20,)], [(30,)])


def test_gc_during_a_backup_frees_nothing_that_it_needs(ws, arrive, tmp_path, monkeypatch):
    arrive(1)
    real = backups.needed_by

    def after_the_copy(*given):
        arrive(2, 3, 4)
        ws.project.gc(retention=0)
        with pytest.raises(Busy, match="another backup"):
            ws.project.backup(str(tmp_path / "other.db"))
        return real(*given)

    monkeypatch.setattr(backups, "needed_by", after_the_copy)
    backup = ws.project.backup(str(tmp_path / "backup.db"))
    ws.project.gc(retention=0)
    ws.project.restore(backup, force=True)
    assert ids(ws) == [0, 1]


@pytest.fixture
def small_files(ws, monkeypatch):
    """A sync whose 5,811 rows are in five files."""
    monkeypatch.setenv("DB_URL", "sqlite:///app.db")
    declare(ws, 'table = "t"\ncursor = "id"')
    ws.settings("retention = 0\n" + (ws.root / "headwater.toml").read_text())
    with closing(sqlite3.connect(ws.root / "app.db", autocommit=True)) as source:
        source.execute("CREATE TABLE t (id INTEGER PRIMARY KEY)")
        for count in (5000, 700, 100, 10, 1):
            source.execute(f"INSERT INTO t VALUES {', '.join(['(NULL)'] * count)}")
            ws.build()
    return files_of(ws, "s")


def test_maintenance_frees_nothing_that_the_backup_needs(ws, small_files, tmp_path):
    backup = ws.project.backup(str(tmp_path / "backup.db"))
    with closing(sqlite3.connect(ws.root / "app.db", autocommit=True)) as source:
        for _ in range(3):
            source.execute("DELETE FROM t WHERE id = (SELECT min(id) FROM t)")
            ws.build("s", full_refresh=True)
    maintain(ws.project.scope())
    assert (len(small_files), len(files_of(ws, "s"))) == (5, 1)
    ws.project.restore(backup, force=True)
    assert ids(ws) == list(range(1, 5812))


def test_a_rollback_reaches_the_version_in_the_backup(ws, arrive, tmp_path):
    arrive(1)
    ws.project.backup(str(tmp_path / "backup.db"))
    backed_up = ws.project.history("s")[0].version.id
    arrive(2, 3, 4)
    ws.project.gc(retention=0)
    ws.project.rollback("s", to=backed_up)
    assert ids(ws) == [0, 1]


@on_disk
def test_only_a_store_that_takes_over_keeps_the_id(trunk, tmp_path):
    backup = trunk.project.backup(str(tmp_path / "backup.db"))
    clone, heir = Workspace(tmp_path / "clone"), Workspace(tmp_path / "heir")
    clone.cli("store", "restore", backup)
    heir.cli("store", "restore", backup, "--take-over")
    assert store_of(clone).id() != store_of(trunk).id() == store_of(heir).id()


def test_doctor_names_the_file_to_put_back(ws, arrive, each_store, request):
    arrive(1, 2)
    name, content = lose(ws, "s")
    lose(ws, "below")
    found = ws.project.doctor()
    below, sync = sorted(found.problems)
    assert found.rebuild == {}
    assert "first restore the history of `s`" in below.hint and "headwater build" not in below.hint
    place = re.match(rf"put {name} back in (\S+)/ ", sync.hint)[1]
    if each_store == "s3":
        bucket, prefix = place.removeprefix("s3://").split("/", 1)
        request.getfixturevalue("s3").put_object(Bucket=bucket, Key=f"{prefix}/{name}", Body=content)
    else:
        ws.write(f"{place}/{name}", content)
    assert ws.project.doctor().rebuild == {"main": ["below"]}
    ws.build("below")
    assert (ids(ws), ws.project.doctor().problems) == ([0, 1, 2], [])


@pytest.mark.server
@pytest.mark.parametrize("each_store", ["s3"], indirect=True)
def test_an_object_with_wrong_bytes_counts_as_lost(ws, arrive, s3, bucket, objects):
    arrive(1, 2, 3)
    file = files_of(ws, "s")[-1]
    (key,) = (each for each in objects() if each.endswith(file["name"]))
    s3.put_object(Bucket=bucket, Key=key, Body=bytes(file["bytes"]))
    (ws.root / ".headwater/data" / file["name"]).unlink(missing_ok=True)
    assert ws.project.gc(retention=0).broken_history == ["s"]
    (problem,) = ws.project.doctor().problems
    assert problem.hint.startswith(f"put {file['name']} back in s3://") and "makes it again" not in str(problem)


def test_gc_keeps_the_past_of_history_that_has_lost_a_file(ws, arrive):
    arrive(1, 2, 3)
    lose(ws, "s")
    assert ws.project.gc(retention=0).broken_history == ["s"]
    assert all(not entry.version.collected for entry in ws.project.history("s"))


@on_disk
def test_doctors_way_back_to_an_earlier_version_works_after_gc(ws, arrive):
    arrive(1, 2, 3, 4)
    damaged = [ws.root / ".headwater/data" / each.version.files[-1]["name"] for each in ws.project.history("s")[:2]]
    for path in damaged:
        path.write_bytes(path.read_bytes()[::-1])
    assert "kept every version of `s`" in ws.cli("gc", "--retention", "0s").stdout  # though doctor has not yet run
    (problem,) = ws.project.doctor().problems
    ws.project.gc(retention=0)
    assert all(os.path.exists(f"{path}.damaged") for path in damaged)
    back, release, discard = re.findall(r"`headwater (.*?)`", problem.hint)
    assert discard == "build s --full-refresh --branch main"
    ws.cli(*shlex.split(back))
    ws.cli(*shlex.split(release))
    arrive(5)
    assert ids(ws) == [0, 1, 2, 5]
    ws.project.gc(retention=0)
    assert not list(ws.root.glob(".headwater/data/*.damaged"))


@on_disk
def test_an_orphan_that_holds_history_needs_a_yes(ws, arrive):
    arrive(1, 2)
    ws.settings("")
    ws.remove("transforms/below.sql")
    said = ws.cli("gc", "--orphans", "--retention", "0s").stdout
    assert "dropped the orphans `below`" in said and "kept the orphans `s`" in said and "--yes" in said
    assert ids(ws) == [0, 1, 2]
    done = ws.json("gc", "--orphans", "--yes")
    assert (done["orphans"], done["kept_orphans"], ws.states()) == (["s"], [], {})


@on_disk
def test_a_checkout_stays_while_a_view_reads_it(ws, tmp_path):
    def gc_much_later():
        for folder in ws.root.glob(".headwater/checkouts/*"):
            os.utime(folder, (0, 0))
        ws.project.gc(retention=0)

    ws.write("rates.csv", "x\n1\n")
    ws.sql(v="-- @materialize view\nFROM 'rates.csv'")
    ws.commit()
    ws.git("switch", "-c", "other")
    ws.write("rates.csv", "x\n9\n")
    ws.commit()
    ws.build(branch="main")
    (checkout,) = ws.root.glob(".headwater/checkouts/*")
    ws.git("switch", "main")
    gc_much_later()
    assert ws.rows("v") == [(1,)]
    backup = ws.project.backup(str(tmp_path / "backup.db"))
    ws.sql(v="SELECT 2 AS x")
    ws.build()
    gc_much_later()
    assert checkout.exists()
    ws.project.backup(backup)
    gc_much_later()
    assert not checkout.exists()
