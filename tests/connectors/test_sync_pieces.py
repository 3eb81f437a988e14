"""The inserts, updates and deletes of a sync leave all other pieces as they were."""

import functools
import random
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from syncing import declare
from workbench import always_recut, lower_piece_sizes, piece_ids, present_of

from headwater.store.pieces import pieces_of


@pytest.fixture(autouse=True)
def small_pieces(ws, monkeypatch):
    lower_piece_sizes(monkeypatch)
    always_recut(monkeypatch)
    ws.sql(below="SELECT count(*) AS n, sum(v) AS v FROM s")


@pytest.fixture(params=[pytest.param("pg", marks=pytest.mark.server), "lite"])
def db(request):
    execute = request.getfixturevalue(request.param)
    rows = ", ".join(f"({id}, {id}, 0)" for id in range(1000))
    execute(f"CREATE TABLE t (id int, at int, v int); INSERT INTO t VALUES {rows}")
    return execute


def without(ws, ids):
    """The pieces that hold none of these ids, and are too long to be joined to another."""
    rows, found = ws.rows("s"), set()
    for piece in pieces_of(present_of(ws, "s")):
        own, rows = rows[: piece.rows], rows[piece.rows :]
        if piece.rows >= 40 and ids.isdisjoint(row[0] for row in own):
            found.add(piece.id)
    return found


@pytest.mark.parametrize(
    "settings",
    ['table = "t"', 'query = "SELECT * FROM t ORDER BY id"', 'table = "t"\ncursor = "at"\nkey = "id"'],
    ids=["whole", "ordered", "key"],
)
def test_random_changes(ws, db, settings, request):
    may_fill_holes = request.node.callspec.id == "pg-whole"  # PostgreSQL puts new rows where old ones were
    declare(ws, settings)
    ws.build()
    chance, rows = random.Random(1), {id: (id, id, 0) for id in range(1000)}
    for now in range(2000, 2005):
        updated, deleted = chance.sample(sorted(rows), 2)
        untouched = without(ws, {updated, deleted})
        db(f"INSERT INTO t VALUES ({now}, {now}, 1); UPDATE t SET at = {now}, v = 2 WHERE id = {updated}")
        rows |= {now: (now, now, 1), updated: (updated, now, 2)}
        if "cursor" not in settings:
            db(f"DELETE FROM t WHERE id = {deleted}")
            del rows[deleted]
        ws.build()
        assert (ws.rows("s") if "ORDER" in settings else sorted(ws.rows("s"))) == sorted(rows.values())
        assert ws.rows("below") == [(len(rows), sum(row[2] for row in rows.values()))]
        lost = untouched - set(piece_ids(present_of(ws, "s")))
        assert len(untouched) >= 7 and len(lost) <= int(may_fill_holes)
    assert ws.build() == set()


def test_rows_that_come_in_another_order_keep_their_pieces(ws, db):
    declare(ws, 'table = "t"')
    ws.build()
    untouched = without(ws, {7})
    db("CREATE TABLE u AS SELECT * FROM t WHERE id <> 7 ORDER BY id DESC; DROP TABLE t; ALTER TABLE u RENAME TO t")
    ws.build()
    assert sorted(ws.rows("s")) == [(id, id, 0) for id in range(1000) if id != 7]
    assert untouched <= set(piece_ids(present_of(ws, "s")))


@pytest.mark.parametrize("has_inherited", [False, True])
def test_with_a_cursor_alone_only_a_piece_that_loses_a_null_is_rewritten(ws, db, has_inherited):
    db("INSERT INTO t VALUES (-1, NULL, 0)" if has_inherited else "SELECT 1")
    declare(ws, 'table = "t"\ncursor = "at"')
    ws.build()
    if has_inherited:
        db("DELETE FROM t WHERE id = -1")
        ws.build("s", keep_history=True)
    before, rows = piece_ids(present_of(ws, "s")), ws.rows("s")
    db("INSERT INTO t VALUES (1000, NULL, 0), (1001, 1001, 0)")
    ws.build()
    db("UPDATE t SET at = 1002 WHERE id = 1000")
    ws.build()
    assert ws.rows("s") == [*rows, (1001, 1001, 0), (1000, 1002, 0)]
    assert piece_ids(present_of(ws, "s"))[:-2] == before


def test_a_download_that_has_changed_a_little(ws, tmp_path):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        ws.settings(f'[syncs.s]\nurl = "http://127.0.0.1:{server.server_port}/t.csv"')

        def deliver(ids):
            (tmp_path / "t.csv").write_text("id,v\n" + "".join(f"{id},1\n" for id in ids))
            ran = ws.build()
            assert ws.rows("s") == [(id, 1) for id in ids]
            return ran

        try:
            deliver(range(1000))
            untouched = without(ws, {0})
            assert deliver(range(1, 1010)) == {"s", "below"}
            assert untouched <= set(piece_ids(present_of(ws, "s")))
            version = present_of(ws, "s").id
            assert "below" not in deliver(range(1, 1010))
            assert present_of(ws, "s").id == version
        finally:
            server.shutdown()
