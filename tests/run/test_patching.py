"""Replacing rows piece by piece, and finding the rows in which two versions differ."""

import itertools
import random
from collections import Counter

import pytest
from workbench import INCOMPARABLE, LOOKALIKES, lower_piece_sizes, piece_ids, typed, workbench

from headwater.run.runners import append
from headwater.run.runners.changed_rows import changed_pieces, changed_rows
from headwater.run.runners.row_marks import pieces_with_keys


@pytest.fixture
def bench(tmp_path, monkeypatch):
    lower_piece_sizes(monkeypatch)
    with workbench(tmp_path) as bench:
        yield bench


def values(rows, names):
    text = ", ".join(f"({', '.join('NULL' if each is None else str(each) for each in row)})" for row in rows)
    casts = ", ".join(f"{name}::BIGINT AS {name}" for name in names)
    return f"SELECT {casts} FROM (VALUES {text}) AS v({', '.join(names)})"


@pytest.mark.parametrize("names", [("a", "b", "v"), ("file_index", "file_row_number", "v")])
@pytest.mark.parametrize("seed", range(4))
def test_random_replacements_keep_the_order_and_every_untouched_id(bench, seed, names):
    chance = random.Random(seed)

    def row():
        return (chance.choice([None, *range(300)]), chance.choice([None, 0, 1]), chance.randrange(10**6))

    files = [[row() for _ in range(size)] for size in (30, 650, 120)]
    files.append(files[0])  # one file may be listed twice
    table, expected = bench.table(*(values(each, names) for each in files)), list(itertools.chain(*files))
    for _ in range(6):
        added = [row() for _ in range(chance.randint(1, 3))]
        keys = {each[:2] for each in [*added, *chance.sample(expected, 2)]}
        before = bench.piece_rows(table)
        table = append.replace_rows(
            bench.context, bench.session, table, values(added, names), names[:2], values(list(keys), names[:2])
        )
        expected = [each for each in expected if each[:2] not in keys] + added
        assert (bench.rows(table), table.rows) == (expected, len(expected))
        untouched = {id: rows for id, rows in before.items() if keys.isdisjoint(each[:2] for each in rows)}
        assert untouched and untouched.items() <= bench.piece_rows(table).items()


def test_a_long_file_is_split_once_and_other_entries_stay(bench):
    table = bench.table("FROM range(1000) t(k)", "FROM range(1000, 1050) t(k)")
    table = bench.with_files(table, [table.files[0], table.files[1] | {"of": "x"}])
    found = pieces_with_keys(bench.session, table, ["K"], "SELECT unnest([250, 251, 5000]) AS k")
    assert [(each.place, each.found) for each in found] == [(2, 2)]
    once = append.replace_marked(bench.context, bench.session, table, found, [])
    assert [file["rows"] for file in once.files] == [100, 100, 98, *[100] * 7, 50]
    assert once.files[-1] == table.files[-1]
    twice = append.replace_rows(bench.context, bench.session, once, "SELECT 0::BIGINT AS k", ["k"])
    assert twice.files[1:-1] == once.files[1:]


def test_rows_keep_their_order_across_row_groups_and_many_added_ones_get_several_files(tmp_path):
    with workbench(tmp_path) as bench:
        table = bench.table("FROM range(800000) t(k)")
        keys = "SELECT k FROM range(200000, 3000000) t(k) WHERE k % 3 = 0"
        added = "FROM range(800000, 1500000) t(k)"
        new = append.replace_rows(bench.context, bench.session, table, added, ["k"], keys)
        assert [k for (k,) in bench.rows(new)] == [k for k in range(1500000) if k % 3 or not 200000 <= k < 800000]
        assert [file["rows"] // 10000 for file in new.files[-3:]] == [24, 24, 20]


@pytest.mark.parametrize(
    ("type", "held", "key", "left"),
    [
        ("VARCHAR COLLATE nocase", ["'a'", "'A'", "'b'", "NULL"], "'a'", 2),
        ("DOUBLE", ["'0.0'", "'-0.0'", "'nan'"], "0", 1),
        ("DOUBLE", ["1", "2", "'nan'"], "'nan'", 2),
        ("INTEGER[]", ["[NULL]", "[1]", "NULL"], "[NULL]", 2),
        ("INTEGER", ["1", "NULL"], "NULL", 1),
        ("INTEGER", ["1", "1"], "1", 0),
    ],
)
def test_keys_match_as_groups_do(bench, type, held, key, left):
    table = bench.table(" UNION ALL ".join(f"SELECT {typed(each, type)} AS k" for each in held))
    keys = f"SELECT {typed(key, type)} AS k"
    new = append.replace_rows(bench.context, bench.session, table, f"{keys} LIMIT 0", ["k"], keys)
    assert len(bench.rows(new)) == new.rows == left


def test_pieces_cancel_as_multisets_and_joined_ones_come_apart(bench):
    table = bench.table(*(f"SELECT {n} AS k" for n in range(5)))
    a, b, c, d, e = table.files
    name = dict(zip(piece_ids(table), "abcde", strict=True))

    def join(*files):
        file = append.joined(bench.context, bench.session, table, list(files))
        name[file["name"]] = f"[{''.join(name[each['name']] for each in files)}]"
        return file

    def differing(old, new):
        changed = changed_pieces(bench.with_files(table, old), bench.with_files(table, new))
        return tuple("".join(name[piece.id] for piece in side) for side in changed)

    assert differing([a, a, b], [b, a, c]) == ("a", "c")
    assert differing([a, b, e], [join(a, b, c)]) == ("e", "c")
    assert differing([join(a, b)], [join(a, c)]) == ("b", "c")
    assert differing([join(a, b), e], [join(c, d), e]) == ("[ab]", "[cd]")
    assert differing([join(a, b)], [join(join(a, b), c)]) == ("", "c")


@pytest.mark.parametrize("type", LOOKALIKES)
def test_lookalike_values_differ(bench, type):
    table = bench.table(*(f"SELECT 1 AS key0, {typed(each, type)} AS side" for each in LOOKALIKES[type]))
    everything = append.joined(bench.context, bench.session, table, table.files)
    del everything["members"]

    def texts(query):
        return sorted(bench.query(f"SELECT key0, coalesce(side::VARCHAR, '?') FROM ({query})"))

    for old, new in itertools.combinations(table.files, 2):
        changed = changed_pieces(bench.with_files(table, [old]), bench.with_files(table, [new]))
        query = changed_rows(bench.session, changed, table.columns)
        assert texts(query) == texts(bench.session.select(bench.with_files(table, [old, new])))
        assert bench.session.describe(query, collated=True) == table.columns
        assert not bench.query(changed_rows(bench.session, changed, table.columns, ["key0"]))
    changed = changed_pieces(table, bench.with_files(table, [everything]))
    assert changed.rows and not bench.query(f"SELECT 1 FROM ({changed_rows(bench.session, changed, table.columns)})")


@pytest.mark.parametrize("type", INCOMPARABLE)
def test_all_rows_differ_where_values_cannot_be_compared(bench, type):
    old, new = (bench.table(f"SELECT {typed(each, type)} AS v FROM range(2)") for each in INCOMPARABLE[type])
    assert len(bench.query(changed_rows(bench.session, changed_pieces(old, new), old.columns))) == 4


@pytest.mark.parametrize("names", [["a"], ["b", "a"], []])
def test_changed_rows_are_those_whose_counts_differ(bench, names):
    chance = random.Random(0)
    sides = [[(chance.choice([None, *range(40)]), chance.randrange(2)) for _ in range(n)] for n in (250, 251)]
    old, new = (bench.table(values(rows, "ab"), values([(1, 1)], "ab")) for rows in sides)
    before, after = (Counter(tuple(row["ab".index(name)] for name in names) for row in rows) for rows in sides)
    found = bench.query(changed_rows(bench.session, changed_pieces(old, new), old.columns, names))
    assert Counter(row[: len(names)] for row in found) == Counter((before - after).keys() | (after - before).keys())
