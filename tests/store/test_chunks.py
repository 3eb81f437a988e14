"""Long lists in the catalog: versions share them, and every command still sees them whole."""

import random
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headwater import digests
from headwater.errors import HeadwaterError
from headwater.store import Store, chunks
from headwater.store.chunks import Chunks


def entry(n):
    return {"name": f"{digests.of_value(n)}.parquet", "bytes": 1000 + n, "rows": 100}


def size(store):
    return store.catalog.value("SELECT coalesce(sum(length(text)), 0) FROM chunks")


@pytest.fixture
def store(tmp_path):
    with closing(Store(str(tmp_path / "home"))) as store, store.catalog.transaction():
        yield store


def test_a_short_list_stays_as_it_is(store):
    files = [entry(n) for n in range(10)]
    assert (Chunks(store.catalog).stored(files), size(store)) == (files, 0)


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_change_anywhere_adds_little(store, is_nested):
    shared, files, chance = Chunks(store.catalog), [entry(n) for n in range(3000)], random.Random(1)
    value = [entry(-1) | {"members": files}] if is_nested else files
    shared.stored(value)
    whole = size(store)
    for n in range(60):
        at = chance.randrange(len(files))
        files[at : at + n % 2] = [entry(5000 + n)] * (n % 3)
        assert shared.value(shared.stored(value)) == value
    assert (size(store) - whole) / 60 < whole / 100


AWKWARD = st.text('",:{}[]\n\\1é', max_size=6)


@settings(max_examples=60, deadline=None)
@given(st.dictionaries(AWKWARD, AWKWARD, min_size=1) | st.lists(AWKWARD, min_size=1), st.integers(1, 3000))
def test_any_value_comes_back(tmp_path_factory, value, repeats):
    with closing(Store(str(tmp_path_factory.getbasetemp() / "chunks"))) as store, store.catalog.transaction():
        shared = Chunks(store.catalog)
        assert shared.value(shared.stored([value] * repeats)) == [value] * repeats


@pytest.fixture
def landed(ws, monkeypatch):
    """Every list is in chunks, and a list of a few files has several."""
    monkeypatch.setattr(chunks, "LONGEST_WHOLE", 0)
    ws.settings('sources.t = { path = "data/*.csv" }')
    ws.sql(total="SELECT sum(a) AS a FROM t", seen="-- @view\nSELECT * FROM t")
    for n in range(24):
        ws.write(f"data/{n:02}-person{n}x.csv", f"a\n{n}\n")
        if n >= 20:
            ws.build()
    return ws


def dump(ws):
    with closing(sqlite3.connect(ws.root / ".headwater/catalog.db")) as catalog:
        return "".join(catalog.iterdump())


def test_gc_backups_and_doctor_see_the_files(landed, tmp_path):
    backup = landed.project.backup(str(tmp_path / "backup.db"))
    for n in range(3):
        landed.remove(f"data/{n + 1:02}-person{n + 1}x.csv")
        landed.build()
    assert landed.project.gc(retention=0).files
    assert (landed.rows("total"), landed.project.doctor().problems, landed.build()) == ([(270,)], [], set())
    landed.project.restore(backup, force=True)
    assert (landed.query("SELECT sum(a) FROM seen"), landed.project.doctor().problems) == ([(276,)], [])


def test_a_purge_leaves_no_name_in_a_chunk(landed):
    assert dump(landed).count("person3x") == 1
    landed.remove("data/03-person3x.csv")
    landed.build()
    landed.project.purge("t")
    for file in (landed.root / ".headwater").rglob("*"):
        assert not file.is_file() or b"person3x" not in file.read_bytes(), file
    assert (landed.rows("total"), landed.build()) == ([(273,)], set())


def test_a_merge_takes_the_branchs_versions(landed):
    landed.commit()
    landed.git("switch", "-c", "more")
    landed.write("data/99.csv", "a\n24\n")
    landed.commit()
    landed.build()
    landed.git("switch", "main")
    landed.git("merge", "more")
    landed.project.branches.merge("more")
    assert (landed.rows("total"), landed.build()) == ([(300,)], set())


def test_a_missing_chunk_is_damage_and_frees_nothing(landed):
    files = set((landed.root / ".headwater/data").iterdir())
    landed.project.store.catalog.rows("DELETE FROM chunks WHERE height = 0 AND text LIKE '%.parquet%'")
    for command in (landed.project.doctor, landed.project.gc, landed.build):
        with pytest.raises(HeadwaterError, match="lacks a part"):
            command()
    assert set((landed.root / ".headwater/data").iterdir()) == files
