"""A source whose files come, change and go reads only those, and holds what a load from nothing would."""

import json
import os
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from random import Random

import pytest
from test_growing_sources import put, start, table, version

from headwater.run.runners import source_parts
from headwater.store import pieces

SEEDS = 60 if os.environ.get("TORTURE") else 3


def reason(ws, **options):
    (build,) = ws.project.build(**options).builds
    return build.reason


def ids(ws):
    return [member.id for piece in pieces.pieces_of(version(ws)) for member in piece.members()]


def content(kind, number):
    return {
        "csv": f"n,t\n{number},x\n",
        "jsonl": f'{{"n": {number}, "t": "x"}}',
        "parquet": f"SELECT {number} n, 'x' t",
        "xlsx": [["n", "t"], [number, "x"]],
    }[kind]


@pytest.mark.parametrize("folder", ["", "k=1/"])
@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "xlsx"])
def test_only_the_files_that_differ_are_read(tmp_path, kind, folder):
    ws = start(tmp_path, {f"{folder}{n}.{kind}": content(kind, n) for n in (1, 3, 5, 7)})
    ws.build()
    one, _, five, seven = ids(ws)

    put(ws, f"{folder}3.{kind}", content(kind, 30))
    assert ws.plan()["t"] == f"data/{folder}3.{kind} changed; loads 1 of 4 files"
    assert reason(ws, verify=True) == "loaded 1 of 4 files"
    put(ws, f"{folder}4.{kind}", content(kind, 4))
    assert reason(ws) == "loaded 1 of 5 files"
    (ws.root / f"data/{folder}5.{kind}").unlink()
    assert reason(ws, verify=True) == "loaded 0 of 4 files"

    assert [row[0] for row in ws.rows("t")] == [1, 30, 4, 7]
    assert (ids(ws)[0], ids(ws)[-1]) == (one, seven)
    assert five not in ids(ws)
    assert version(ws).parent is None
    assert all("of" in file for file in version(ws).files)
    assert f".{kind}" not in json.dumps(version(ws).state.as_json)
    assert reason(ws, force=True) == "forced"


@pytest.mark.parametrize(
    ("kind", "usual", "odd"),
    [
        ("csv", "a,b\n1,x\n", "a,b\n1.5,x\n"),
        ("csv", "a,b\n1,x\n", "a,b\nfew,x\n"),
        ("csv", "a,b\n1,x\n", "a,b,c\n1,x,2\n"),
        ("csv", "a,b\n1,x\n", "b,a\nx,1\n"),
        ("csv", "a,b\n1,x\n", "A,b\n1,x\n"),
        ("csv", "a,b\n,x\n", "a,b\n1,x\n"),
        ("csv", "a,b\n1,x\n", "a;b\n1,5;x\n"),
        ("csv", "a,b\n1.1,x\n", "a,b\n1.10,x\n"),
        ("csv", "a,b\n12E3,x\n1.5,x\n", "a,b\nfew,x\n"),
        ("csv", "a,b\n01/02/2024,x\n", "a,b\n25/02/2024,x\n"),
        ("jsonl", '{"a": 1}', '{"a": 1.5}'),
        ("jsonl", '{"a": {"x": 1}}', '{"a": {"y": 1, "x": 1}}'),
        ("jsonl", '{"a": "2024-01-02"}', '{"a": "soon"}'),
        ("jsonl", '{"a": "01/02/2024"}', '{"a": "25/02/2024"}'),
        ("jsonl", '{"a": "x"}', '{"a": [1]}'),
        ("jsonl", '{"a": 1}\n{"A": 2}', '{"a": 1, "A": 2}'),
        ("parquet", "SELECT 1 a", "SELECT 1.5::DOUBLE a"),
        ("parquet", "SELECT 1 a", "SELECT 2 b, 1 a"),
        ("xlsx", [["a", "b"], ["1.234", "x"]], [["a", "b"], ["1,5", "x"]]),
    ],
)
@pytest.mark.parametrize("place", [1, 3])
def test_what_only_a_lost_file_had_shown_goes_with_it(tmp_path, kind, usual, odd, place):
    others = {f"2.{kind}": usual, f"4.{kind}": usual}
    ws = start(tmp_path / "shrunk", others | {f"{place}.{kind}": odd})
    ws.build()
    (ws.root / f"data/{place}.{kind}").unlink()
    assert outcome(ws)[1] == outcome(start(tmp_path / "fresh", others))[1]


def outcome(ws):
    """How it was built, and the table or else the error."""
    (build,) = ws.project.build(check=False).builds or [None]
    if build and build.error:
        return "failed", build.error
    return build.reason if build else "", table(ws)


def test_a_file_that_decides_a_type_is_not_read_again_while_it_stays(tmp_path):
    files = {f"{n}.csv": f"a,b\n{n},x\n" for n in range(6)} | {"4.csv": "a,b,c\n1.5,x,25/02/2024\n"}
    ws = start(tmp_path, files)
    ws.build()
    put(ws, "0.csv", "a,b\n7,y\n")
    put(ws, "5.csv", "a,b,c\n7,y,01/02/2024\n")
    assert reason(ws, verify=True) == "loaded 2 of 6 files"


def test_the_oldest_long_file_can_go(tmp_path):
    """The types were taken from its first rows alone, so the next file is read to confirm them."""
    ws = start(tmp_path, {f"{n}.csv": "a,b\n" + f"{n}.5,x\n" * 5000 for n in range(4)})
    ws.build()
    before = ids(ws)
    (ws.root / "data/0.csv").unlink()
    assert reason(ws, verify=True) == "loaded 1 of 3 files"
    assert ids(ws) == before[1:]


def test_a_file_within_a_joined_one_is_replaced_alone(tmp_path):
    ws = start(tmp_path, {f"{n:02}.csv": f"a\n{n}\n" for n in range(40)})
    ws.build()
    before = ids(ws)
    assert len(before) == 40 > 10 > len(version(ws).files)
    assert ws.project.store.files.listing().keys() == {file["name"] for file in version(ws).files}
    put(ws, "11.csv", "a\n-1\n")
    assert reason(ws) == "loaded 1 of 40 files"
    assert [at for at, id in enumerate(ids(ws)) if id != before[at]] == [11]
    assert ws.rows("t") == [(-1 if n == 11 else n,) for n in range(40)]


def test_a_load_of_all_keeps_the_pieces_whose_rows_are_the_same(tmp_path):
    ws = start(tmp_path, {f"{n:02}.csv": f"a,b\n{n},x\n" for n in range(40)})
    ws.build()
    before, old = ids(ws), version(ws)
    put(ws, "40.csv", "a;b\n40;x\n")
    assert reason(ws).startswith("loaded all 41 files, as the files differ in their separator")
    assert ids(ws)[:40] == before
    assert version(ws).parent == old.id


def test_a_warning_goes_with_its_file(tmp_path):
    ws = start(tmp_path, {"1.csv": "a,b\n1,x\n", "2.csv": "a,b\n2,Zoë\n".encode("cp1252"), "3.csv": "a,b\n3,y\n"})
    ws.build()
    assert version(ws).read_notes["warnings"]
    put(ws, "2.csv", "a,b\n2,Zoë\n")
    assert reason(ws) == "loaded 1 of 3 files"
    assert "warnings" not in version(ws).read_notes


@pytest.mark.slow
def test_the_record_of_a_version_does_not_grow_with_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "MOST_SMALL_FILES", 8)
    ws = start(tmp_path, {})
    for number in range(90):
        put(ws, f"{number:03}.csv", f"a\n{number}\n" if number % 3 == 0 else f"a{' ' * number}\n")
        assert reason(ws) == (f"loaded 1 of {number + 1} files" if number else "never built")
    with closing(sqlite3.connect(ws.root / ".headwater/catalog.db")) as catalog:
        sizes = [size for (size,) in catalog.execute("SELECT length(body) FROM versions ORDER BY id")]
    assert max(sizes[60:]) < 1.3 * max(sizes[:40])
    assert ws.rows("t") == [(number,) for number in range(0, 90, 3)]


# The first value of each column is its usual one.
VALUES = {
    "n": [1, 2, 1.5, None, "few", 12345678901234567],
    "f": [2.5, 3, None, "12E3"],
    "d": ["01/02/2024", "25/02/2024", "25/02/2024", "02/25/2024", None, "01/01/2024"],
    "e": [None, "x", "NA", 4, "2024-01-02"],
    "t": ["x", "y", "007"],
}


def random_file(random, kind):
    columns = list(VALUES)
    if random.random() < 0.15:
        columns = random.sample([*columns, "extra"], 5)
    rows = []
    for _ in range(random.choice([0, 1, 1, 2, 3])):
        row = {name: VALUES.get(name, [7])[0] for name in columns}
        row |= {name: random.choice(VALUES[name]) for name in columns if name in VALUES and random.random() < 0.06}
        row |= {"t": f"row {random.randrange(50)}"} if "t" in row else {}
        row |= {"d": "25/02/2024"} if "d" in row and random.random() < 0.4 else {}
        rows.append(row)
    if kind == "jsonl":
        return "\n".join(map(json.dumps, rows)) or "\n"
    if kind == "parquet":
        values = rows[0] if rows else dict.fromkeys(columns, 1)
        items = (f"{'NULL' if value is None else repr(value)} AS {name}" for name, value in values.items())
        return f"SELECT {', '.join(items)} FROM range({len(rows)})"
    lines = [columns, *(["" if value is None else str(value) for value in row.values()] for row in rows)]
    return "".join(",".join(line) + "\n" for line in lines)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_random_changes_give_the_table_of_a_load_from_nothing(tmp_path, monkeypatch, kind, seed):
    random = Random(f"{kind} {seed}")
    monkeypatch.setattr(pieces, "MOST_SMALL_FILES", random.choice([5, 32]))
    monkeypatch.setattr(source_parts, "MOST_PARTS", random.choice([4, 128, 128]))
    monkeypatch.setattr("headwater.connectors.files.type_inference._FIRST_ROWS", random.choice([2, 4096]))
    settings = "allow_empty = true\n" + ["", 'types = { f = "VARCHAR", d = "DATE" }', 'nulls = ["few"]'][seed % 3]
    folders = random.choice([[""], ["k=1/", "k=2/"], ["k=1/"] * 9 + ["k=x/", ""]])

    def new_name():
        return f"{random.choice(folders)}{random.randrange(100):02}.{kind}"

    files = {new_name(): random_file(random, kind) for _ in range(9)}
    ws, ways, last = start(tmp_path / "kept", {}, settings), Counter(), None
    for turn in range(14):
        before = dict(files)
        for _ in range(random.choice([1, 1, 2])):
            some = random.choice(sorted(files))
            match random.choice(["add", "add", "replace", "replace", "remove", "remove", "copy"]):
                case "add":
                    files[new_name()] = random_file(random, kind)
                case "replace":
                    files[some] = random_file(random, kind)
                case "remove" if len(files) > 3:
                    del files[some]
                case _:
                    files[new_name()] = files[some]
        shutil.rmtree(ws.root / "data", ignore_errors=True)
        for name, each in files.items():
            put(ws, name, each)
        how, found = outcome(ws)
        assert found == outcome(start(tmp_path / f"fresh{turn}", files, settings))[1], (how, before, files)
        if how == "failed":
            files = before if last else {new_name(): random_file(random, kind) for _ in range(9)}
            continue
        ways["some" if how.startswith("loaded") and " of " in how[:14] else "other"] += 1
        if last and version(ws).parent == last[0]:
            assert (found[0], found[1][: len(last[1][1])]) == last[1]
        last = version(ws).id, found
    assert ways["some"]
