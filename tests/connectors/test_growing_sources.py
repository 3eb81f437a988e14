"""A source that gains files loads only those, and holds what a load from nothing would."""

import sqlite3
from contextlib import closing

import duckdb
import openpyxl
import pytest
from workspace import Workspace

from headwater.store import pieces


def put(ws, name, content):
    if name.endswith(".parquet"):
        duckdb.sql(content).write_parquet(str(ws.write(f"data/{name}", b"")))
    elif name.endswith(".xlsx"):
        book = openpyxl.Workbook()
        for row in content:
            book.active.append(row)
        book.save(ws.write(f"data/{name}", b""))
    else:
        ws.write(f"data/{name}", content)


def start(folder, files, settings=""):
    ws = Workspace(folder)
    ws.settings(f'[sources.t]\npath = "data/**/*"\n{settings}')
    for name, content in files.items():
        put(ws, name, content)
    return ws


def version(ws):
    return next(dataset.version for dataset in ws.project.ls() if dataset.name == "t")


def table(ws):
    return [list(column[:2]) for column in version(ws).columns], ws.rows("t")


@pytest.mark.parametrize(
    ("kind", "old", "new", "appends", "settings"),
    [
        ("csv", "a,b\n1.5,x\n", "a,b\n2,007\n", True, ""),
        ("csv", "a,b\n1,x\n", "a,b\n1,x\n", True, ""),
        ("csv", "a,b\n1,x\n", "a,b\n,y\n", True, ""),
        ("csv", "a,b,c\n1,x,2\n", "b,a\ny,2\n", True, ""),
        ("csv", "a,b\n1,x\n", "a,b\n", True, ""),
        ("csv", "a,b\n1,x\n", "", True, "allow_empty = true"),
        ("csv", "a,b\n1,\n", "a,b\n2,y\n", True, ""),
        ("csv", "d,b\n02/25/2024,x\n", "d,b\n01/02/2024,y\n", True, ""),
        ("csv", "a;b\n1,5;x\n", "a;b\n1.234;y\n", True, 'types = {a = "DECIMAL(9,2)"}'),
        ("csv", "a,b\n1,x\n", "a,b\n1.5,y\n", False, ""),
        ("csv", "a,b\n1,\n", "a,b\n2,3\n", False, ""),
        ("csv", "a,b\n1,x\n", "a,b,c\n2,y,3\n", False, ""),
        ("csv", "a,b\n1e5,x\n", "a,b\n1.5,y\n", False, ""),
        ("csv", "a,b\n1,x\n", "a;b\n2;y\n", False, ""),
        ("csv", "a,b\n2.50,x\n", "a,b\n3.10,y\n2.50,y\n", True, ""),
        ("csv", "a,b\n1.10,x\n1.1,x\n", "a,b\n1.20,y\n", True, ""),
        ("csv", "a,b\n2.50,x\n3.1,x\n", "a,b\n2.50,y\n4.2,y\n3.1,y\n", False, ""),
        ("csv", "a,b\n2.50,x\n", "a,b\n3.1,y\n", False, ""),
        ("csv", "a,b\n2.50,x\n3.1,x\n", "a,b\nfew,y\n", False, ""),
        ("csv", "a;b\n2,50;x\n3,1;x\n", "a;b\n4,20;y\n", False, ""),
        ("csv", "a,b\n1.5,x\n", "a,b\n1e400,y\n", False, ""),
        ("csv", "a;b\n192.168.100.200;x\n", "a;b\n1.500.000;y\n", False, ""),
        ("csv", "a\n1\n\n", "a\n\n2\n", True, ""),
        ("csv", "a,b\n1,2\nTotal,2\n", "a,b\n3,4\n5,6\nTotal,10\n", True, "total_row = true"),
        ("jsonl", '{"a": 1, "A": 2}', '{"A": 3}', True, ""),
        ("jsonl", '{"a": 1}\n{"A": 2}', '{"a": 3, "A": 4}', False, ""),
        ("jsonl", '{"a": 1, "A": 2}', '{"a_2": 3}', False, ""),
        (
            "jsonl",
            '{"a": 1.5, "s": {"x": 1, "y": 2}, "d": "25/02/2024"}',
            '{"a": 2, "s": {"y": 3}, "d": "01/02/2024"}',
            True,
            "",
        ),
        ("jsonl", '{"a": 1, "b": "x"}', '{"b": "2024-01-01"}', True, ""),
        ("jsonl", '{"a": "x"}', '{"a": [1]}', False, ""),
        ("jsonl", '{"a": 1}', '{"a": 1, "b": 2}', False, ""),
        ("parquet", "SELECT 1 a", "SELECT 1 a", True, ""),
        ("parquet", "SELECT 1::BIGINT a, 'x' b", "SELECT 2 a", True, ""),
        ("parquet", "SELECT 1 a", "SELECT 2 a", True, 'types = {a = "DOUBLE"}'),
        ("parquet", "SELECT 1 a", "SELECT 2::BIGINT a", False, ""),
        ("xlsx", [["a", "b"], [1.5, "x"]], [["a", "b"], [2, None]], True, ""),
    ],
)
def test_a_new_file_gives_the_table_of_a_fresh_load(tmp_path, kind, old, new, appends, settings):
    ws = start(tmp_path / "grown", {f"1.{kind}": old}, settings)
    ws.build()
    before, rows = version(ws), ws.rows("t")
    put(ws, f"2.{kind}", new)
    (build,) = ws.project.build().builds
    assert build.reason.startswith("loaded all 2 files, as ") != appends
    assert (version(ws).parent == before.id) == (
        version(ws).columns == before.columns and ws.rows("t")[: len(rows)] == rows
    )
    assert ws.build() == set()
    fresh = start(tmp_path / "fresh", {f"1.{kind}": old, f"2.{kind}": new}, settings)
    fresh.build()
    assert table(ws) == table(fresh)


@pytest.mark.parametrize(
    ("kind", "content"), [("csv", "v\n1\n"), ("jsonl", '{"v": 1}\n' * 3), ("parquet", "SELECT 1 v")]
)
@pytest.mark.parametrize(
    ("old", "new", "appends"),
    [
        ("k=1", "k=2", True),
        ("k=1", "other", True),
        ("k=01", "k=10", True),
        ("k=1", "k=x", False),
        ("k=1", "k=2/j=3", False),
        ("a", "k=1", False),
        ("k=__HIVE_DEFAULT_PARTITION__", "k=x", True),
        ("v=1", "w", True),
    ],
)
def test_a_new_partition_gives_the_table_of_a_fresh_load(tmp_path, kind, content, old, new, appends):
    ws = start(tmp_path / "grown", {f"{old}/a.{kind}": content})
    ws.build()
    put(ws, f"{new}/a.{kind}", content)
    (build,) = ws.project.build().builds
    assert (build.reason == "loaded 1 of 2 files") == appends
    fresh = start(tmp_path / "fresh", {f"{old}/a.{kind}": content, f"{new}/a.{kind}": content})
    fresh.build()
    assert table(ws) == table(fresh)


def test_uneven_decimals_keep_a_step_incremental_until_two_would_merge(tmp_path):
    ws = start(tmp_path, {"1.csv": "a,b\n2.50,x\n3.1,x\n"})
    ws.sql(copied="-- @incremental append\nSELECT a FROM t")
    ws.build()
    for number, value in [(2, "4.20"), (3, "5.5")]:
        put(ws, f"{number}.csv", f"a,b\n{value},y\n")
        reasons = {build.target_id: build.reason for build in ws.project.build().builds}
        assert f"redid 1 of {number} pieces" in reasons["copied"]
    assert ws.rows("copied") == [(2.5,), (3.1,), (4.2,), (5.5,)]
    put(ws, "4.csv", "a,b\n4.2,y\n")
    assert "holds both `4.20` and `4.2`" in ws.failure()
    start(tmp_path, {}, 'types = { a = "VARCHAR" }').build()
    assert ws.rows("copied") == [("2.50",), ("3.1",), ("4.20",), ("5.5",), ("4.2",)]


def test_a_new_file_cannot_slip_in_an_ambiguous_date(tmp_path):
    ws = start(tmp_path, {"1.csv": "d,b\n01/01/2024,x\n"})
    ws.build()
    put(ws, "2.csv", "d,b\n01/02/2024,y\n")
    assert "ambiguous" in str(ws.failure())


def test_a_late_file_takes_its_place_by_name(tmp_path):
    ws = start(tmp_path, {"3.csv": "a,b\n3,x\n"})
    ws.build()
    put(ws, "2.csv", "a,b\n2,y\n")
    ws.build()
    assert ws.rows("t") == [(2, "y"), (3, "x")]
    put(ws, "1.csv", "b,a\nz,1\n")
    ws.build()
    assert ws.rows("t") == [("z", 1), ("y", 2), ("x", 3)]


def test_small_files_are_joined_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "MOST_SMALL_FILES", 8)
    ws = start(tmp_path, {f"{n:03}.parquet": f"SELECT {n} n" for n in range(20)})
    ws.build()
    assert len(version(ws).files) == 2
    for n in range(20, 30):
        put(ws, f"{n:03}.parquet", f"SELECT {n} n")
        assert ws.build() == {"t"}
    assert len(version(ws).files) <= 8
    assert ws.rows("t") == [(n,) for n in range(30)]


def test_a_cursor_sync_that_gained_rows_drives_an_append(tmp_path):
    ws = Workspace(tmp_path)
    ws.settings('[connections.c]\nurl = "sqlite:///app.db"\n[syncs.t]\nconnection = "c"\ntable = "t"\ncursor = "id"')
    ws.sql(doubled="-- @incremental append\nSELECT id * 2 AS n FROM t")
    with closing(sqlite3.connect(tmp_path / "app.db", isolation_level=None)) as database:
        database.executescript("CREATE TABLE t (id INTEGER); INSERT INTO t VALUES (1), (2)")
        ws.build()
        before = version(ws)
        database.execute("INSERT INTO t VALUES (3)")
    reasons = {build.target_id: build.reason for build in ws.project.build().builds}
    assert version(ws).parent == before.id
    assert "reading 1 of 3 rows" in reasons["doubled"]
    assert ws.rows("doubled") == [(2,), (4,), (6,)]


def test_a_version_knows_all_its_files_once_the_earlier_ones_are_freed(tmp_path):
    ws = start(tmp_path, {})
    for day in range(5):
        put(ws, f"day{day}.csv", f"a\n{day}\n")
        ws.build()
    ws.project.gc(retention=0)
    assert list(version(ws).recipe["files"]) == [f"data/day{day}.csv" for day in range(5)]
    ws.project.rollback("t")
    ws.project.rollback("t", release=True)
    put(ws, "day1.csv", "a\n10\n")
    assert ws.plan()["t"] == "data/day4.csv appeared, data/day1.csv changed; loads 2 of 5 files"
    ws.build()
    assert ws.rows("t") == [(0,), (10,), (2,), (3,), (4,)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a,b\n1.1,x\n", "a,b\n1.10,y\n"),
        ("a,b\n1.10,x\n", "a,b\n1.1,y\n"),
        ("a,b\n1.10,x\n1.2,x\n", "a,b\n1.20,y\n"),
        ("a,b\n2.50,x\n3.1,x\n", "a,b\n2.5,y\n"),
        ("a;b\n2,50;x\n3,1;x\n", "a;b\n3,10;y\n"),
        ("a,b\n250.0,x\n", "a,b\n250.00,y\n"),
    ],
)
def test_a_column_of_numbers_does_not_turn_into_codes_unasked(tmp_path, old, new):
    ws = start(tmp_path, {"1.csv": old})
    ws.build()
    before = ws.rows("t")
    put(ws, "2.csv", new)
    assert "`a` has been DOUBLE, and holds both" in ws.failure()
    start(tmp_path, {}, 'types = { a = "DOUBLE" }').build()
    *earlier, (value, _) = ws.rows("t")
    assert earlier == before
    assert value in [number for number, _ in before]


def test_a_first_row_of_numbers_with_exponents_is_no_header(tmp_path):
    ws = start(tmp_path, {"1.csv": "1.51e+02\n7.5e+01\n1.41e+02\n"})
    assert "header_row" in ws.failure()
