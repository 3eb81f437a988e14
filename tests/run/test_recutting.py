"""A table that is made anew keeps the ids of the pieces that it holds unchanged."""

import itertools
import math
import random
from pathlib import Path

import duckdb
import pytest
from workbench import INCOMPARABLE, LOOKALIKES, always_recut, lower_piece_sizes, piece_ids, present_of, typed, workbench

from headwater.plan.columns import Comparison
from headwater.run.execution import piece_search, recutting
from headwater.run.execution.column_comparer import ColumnComparer
from headwater.store.pieces import pieces_of


@pytest.fixture
def bench(tmp_path, monkeypatch):
    lower_piece_sizes(monkeypatch)
    with workbench(tmp_path) as bench:
        yield bench


def recut(bench, new, present, seconds=math.inf, **options):
    return recutting.recut(bench.context, new, present, lambda: seconds, **options)


def listing(rows, names=("k", "v")):
    """A query for pairs of numbers."""
    first, second = ([row[at] for row in rows] for at in (0, 1))
    return f"SELECT unnest({first})::BIGINT AS {names[0]}, unnest({second})::BIGINT AS {names[1]}"


def numbers(start, end, value="0"):
    return f"SELECT k, {value} AS v FROM range({start}, {end}) t(k)"


def edited(chance, rows, fresh):
    rows, at = list(rows), chance.randrange(len(rows))
    match chance.choice(["insert", "delete", "update", "append"]):
        case "insert":
            rows[at:at] = itertools.islice(fresh, chance.choice([1, 5, 330]))
        case "delete":
            del rows[at : at + chance.choice([1, 5, 130])]
        case "update":
            rows[at] = (rows[at][0], -1 - chance.randrange(10**6))
        case "append":
            rows.append(next(fresh))
    return rows


def holds(rows, run):
    return any(rows[at : at + len(run)] == run for at, row in enumerate(rows) if row == run[0])


@pytest.mark.parametrize("keys", [10**9, 3], ids=["unique", "duplicates"])
@pytest.mark.parametrize("seed", range(3))
def test_random_deliveries_keep_every_unchanged_piece_and_an_id_never_changes_its_rows(bench, seed, keys):
    chance = random.Random(seed)
    names = ("file_row_number", "v") if seed == 0 else ("k", "v")
    fresh = ((chance.randrange(keys), chance.randrange(2)) for _ in itertools.count())
    rows = list(itertools.islice(fresh, 1500))
    present = bench.table(listing(rows, names))
    known = before = bench.piece_rows(present)
    for _ in range(10):
        rows = edited(chance, edited(chance, rows, fresh), fresh)
        new = bench.table(listing(rows, names))
        present = recut(bench, new, present)
        after = bench.piece_rows(present)
        assert [file["name"] for file in present.files] == [new.files[0]["name"]]
        assert [row for id in piece_ids(present) for row in after[id]] == rows
        assert all(known.get(id, run) == run for id, run in after.items())
        assert {id for id, run in before.items() if len(run) >= 40 and holds(rows, run)} <= after.keys()
        known, before = known | after, after


def test_many_small_additions_do_not_fragment_it(bench):
    present = bench.table(numbers(0, 500))
    for delivery in range(1, 60):
        before, present = present, recut(bench, bench.table(numbers(-2 * delivery, 500 + 3 * delivery)), present)
        assert sum(piece.rows for piece in pieces_of(present) if piece.id not in piece_ids(before)) < 100
    assert len(piece_ids(present)) <= 14


def test_repeating_rows_and_a_lost_short_piece_do_not_hide_the_others(bench):
    present = bench.table("SELECT k % 10 AS k FROM range(600) t(k)")
    new = recut(bench, bench.table("SELECT k % 10 AS k FROM range(3, 450) t(k)"), present)
    assert [k for run in bench.piece_rows(new).values() for (k,) in run] == [k % 10 for k in range(3, 450)]
    assert len(set(piece_ids(new)) & set(piece_ids(present))) == 4
    for lost in range(1000, 1008):
        present = bench.table(numbers(lost, lost + 1), numbers(0, 600))
        assert piece_ids(recut(bench, bench.table(numbers(0, 601)), present))[:6] == piece_ids(present)[1:]


def test_a_rolling_window_and_moved_pieces_are_found(bench):
    present = bench.table(numbers(0, 1000))
    rolled = recut(bench, bench.table(numbers(450, 1450)), present)
    assert piece_ids(rolled)[1:6] == piece_ids(present)[5:]
    assert bench.log == ["found 500 of 1,000 rows in unchanged pieces"]
    swapped = recut(bench, bench.table(numbers(650, 1000), numbers(0, 650)), present)
    assert set(piece_ids(present)) - set(piece_ids(swapped)) == {piece_ids(present)[6]}


def test_equal_rows_get_the_present_digest_also_when_they_come_again(bench):
    present, new = bench.table(numbers(0, 300), numbers(300, 600)), bench.table(numbers(0, 600))
    once = recut(bench, new, present)
    again = recut(bench, new, once, seconds=0)
    assert once.digest == again.digest == present.digest != new.digest
    assert piece_ids(again) == piece_ids(present)


@pytest.mark.parametrize("order_is_free", [False, True])
@pytest.mark.parametrize("type", LOOKALIKES)
def test_a_lookalike_value_is_a_change(bench, type, order_is_free):
    def table(value, order):
        usual, odd = numbers(0, 499, typed(LOOKALIKES[type][0], type)), numbers(499, 500, typed(value, type))
        return bench.table(f"{usual} UNION ALL {odd} ORDER BY {order}")

    def texts(content):
        return sorted(bench.query(f"SELECT k, coalesce(v::VARCHAR, '?') FROM ({bench.session.select(content)})"))

    present = table(LOOKALIKES[type][0], "k")
    for value in LOOKALIKES[type][1:]:
        new = table(value, "k DESC" if order_is_free else "k")
        result = recut(bench, new, present, order_is_free=order_is_free)
        assert texts(result) == texts(new) != texts(present)
        assert result.digest != present.digest and piece_ids(present)[4] not in piece_ids(result)
        if result.files != new.files or type != "DECIMAL(38,2)":  # where hashes collide, it gives up
            assert piece_ids(result)[:4] == piece_ids(present)[:4]


@pytest.mark.parametrize("seed", range(4))
def test_rows_in_free_order_patch_the_present_version(bench, seed):
    chance = random.Random(seed)
    rows = [(chance.randrange(20000), chance.randrange(2)) for _ in range(2000)]
    rows += rows[:3]
    present = bench.table(listing(rows))
    for _ in range(4):
        before, shuffled = bench.piece_rows(present), chance.sample(rows, len(rows))
        changed = [shuffled[0], shuffled[1], (chance.randrange(20000), 7)]
        rows = shuffled[1:] + changed[1:]
        present = recut(bench, bench.table(listing(rows)), present, order_is_free=True)
        assert (sorted(bench.rows(present)), present.rows) == (sorted(rows), len(rows))
        assert {id for id, run in before.items() if set(changed).isdisjoint(run)} <= set(piece_ids(present))
    same = recut(bench, bench.table(listing(sorted(rows))), present, order_is_free=True)
    assert (same.digest, same.files) == (present.digest, present.files)


def test_it_gives_up_on_a_sample(bench, monkeypatch):
    monkeypatch.delattr(piece_search, "on_all_cores")
    monkeypatch.delattr(recutting.unordered_patch, "marked")
    present, new = bench.table(numbers(0, 2000, "false")), bench.table(numbers(0, 2000, "k % 90 = 0"))
    assert recut(bench, new, present, order_is_free=True).files == new.files


def test_what_is_left_alone(bench):
    def is_left(new, present, **options):
        return recut(bench, new, present, **options).files == new.files

    present, new = bench.table(numbers(0, 1000)), bench.table(numbers(1, 1000))
    assert is_left(new, present, seconds=0)
    assert is_left(bench.table(numbers(0, 150)), present)
    assert is_left(bench.table(numbers(0, 1000, "0::BIGINT")), present)
    for type, (one, other) in INCOMPARABLE.items():
        assert is_left(*(bench.table(numbers(0, 1000, typed(value, type))) for value in (one, other)))
    assert not is_left(new, present)
    path = bench.context.store.files.path(present.files[0])
    with open(path, "r+b") as file:
        file.write(bytes(present.files[0]["bytes"]))
    assert is_left(new, present)
    bench.context.store.files.delete([present.files[0]["name"]])
    assert is_left(new, present)


def test_among_tagged_files_only_a_delivered_one_is_searched(bench):
    def tagged(*queries):
        table = bench.table(*queries)
        return bench.with_files(table, [file | {"of": str(at)} for at, file in enumerate(table.files)])

    present, new = tagged(numbers(0, 500), numbers(500, 1000)), tagged(numbers(0, 500), numbers(501, 1000))
    assert recut(bench, new, present).files == new.files
    result = recut(bench, new, present, is_delivered=True)
    assert (result.files[0], result.files[1]["of"]) == (present.files[0], "1")
    assert piece_ids(result)[6:] == piece_ids(present)[6:]


def test_columns_are_compared_only_in_the_pieces_that_differ(bench):
    old = bench.table(numbers(0, 50), numbers(50, 90), numbers(90, 150))
    new = bench.table(numbers(0, 50), numbers(50, 70, "1"), numbers(70, 90), numbers(90, 150))
    new = bench.with_files(new, [*new.files, bench.table("SELECT 'x' AS k").files[0] | {"is_memo": True}])
    moved = bench.table(numbers(50, 90), numbers(0, 50), numbers(90, 150))

    def agree(other, column):
        return ColumnComparer().agree(bench.session, Comparison(old, other, [column]), lambda: 1)

    assert not agree(moved, "k") and agree(moved, "v")
    bench.context.store.files.delete([old.files[0]["name"], old.files[2]["name"]])
    assert agree(new, "k") and not agree(new, "v")


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_a_large_source_file_gains_when_it_first_comes_again(ws, monkeypatch, extension):
    always_recut(monkeypatch)
    path = ws.write(f"sources/big.{extension}", "")

    def deliver(where, **options):
        duckdb.execute(f"COPY (SELECT k, k % 7 AS v FROM range(800000) t(k) WHERE {where}) TO '{path}'")
        builds = ws.project.build(**options).builds
        assert ws.rows("total") == duckdb.execute(f"SELECT sum(k * v) FROM '{path}'").fetchall()
        return [line.text for build in builds for line in ws.project.builds.log(build.id)]

    ws.sql(total="SELECT sum(k * v) AS n FROM big")
    deliver("true")
    first = piece_ids(present_of(ws, "big"))
    assert "found 554,240 of 799,999 rows in unchanged pieces" in deliver("k <> 5")
    assert piece_ids(big := present_of(ws, "big"))[1:] == first[1:]
    if extension == "parquet":
        assert Path(ws.project.store.files.path(big.files[0])).read_bytes() == path.read_bytes()
    deliver("k <> 6", force=True)
    assert set(piece_ids(present_of(ws, "big"))).isdisjoint(first)
