"""With no directive, a change redoes only what it touches. The oracle in end_to_end/ tries far more queries."""

from collections import Counter

import duckdb
import pytest

from headwater import Refusal
from headwater.run.runners.partial import by_piece
from headwater.store import pieces

MONTHS, ROWS = 8, 64


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """So that 512 rows are a large table, and 64 a large piece."""
    monkeypatch.setattr(pieces, "SMALL_ROWS", 50)
    monkeypatch.setattr(pieces, "PIECE_ROWS", ROWS)


def deliver(ws, month, change="FROM old"):
    """A customer's orders lie in one month, and each order has two lines."""
    rows = (
        f"SELECT range AS id, range // 2 AS order_id, range // 8 AS customer, {month} AS month, range % 2 AS kind,"
        f" range % 10 AS amount FROM range({month * ROWS}, {(month + 1) * ROWS})"
    )
    duckdb.execute(f"COPY (WITH old AS ({rows}) {change}) TO '{ws.write(f'lines/{month}.parquet', b'')}'")


def correct(ws, month=3):
    deliver(ws, month, f"SELECT * REPLACE (if(id = {month * ROWS + 5}, 99, amount) AS amount) FROM old")


def customers(ws, renamed=None):
    ws.csv(customers="customer,name\n" + "".join(f"{n},{'new' if n == renamed else f'c{n}'}\n" for n in range(60)))


@pytest.fixture
def sales(ws):
    ws.settings('[sources.lines]\npath = "lines/*.parquet"')
    for month in range(MONTHS):
        deliver(ws, month)
    customers(ws)
    return ws


def plain(ws, query):
    with duckdb.connect() as connection:
        connection.execute(f"CREATE VIEW lines AS FROM '{ws.root}/lines/*.parquet'")
        connection.execute(f"CREATE VIEW customers AS FROM '{ws.root}/sources/customers.csv'")
        return connection.execute(query).fetchall()


def extent(ws, name="t", **options):
    (build,) = [each for each in ws.project.build(**options).builds if each.target_id == name]
    return build.reason.rpartition("; ")[2]


def after(ws, query, change=correct):
    """How much of the query a change redoes. Its rows are checked too."""
    ws.sql(t=query)
    ws.build()
    change(ws)
    how = extent(ws)
    assert Counter(ws.rows("t")) == Counter(plain(ws, query))
    assert ws.build() == set()
    return how


ONE_PIECE = "redid 1 of 8 pieces, with 64 of 512 rows"


@pytest.mark.parametrize(
    ("query", "how"),
    [
        ("SELECT id, amount * 2 FROM lines WHERE kind = 1", ONE_PIECE),
        ("SELECT * FROM lines LEFT JOIN customers USING (customer)", ONE_PIECE),
        ("SELECT id, amount FROM lines UNION ALL SELECT -id, amount FROM lines", "redid 2 of 16 pieces, with 128 of 1,024 rows"),
        ("SELECT kind, avg(amount), max(amount), count(*) FROM lines GROUP BY kind", ONE_PIECE),
        ("SELECT sum(amount) FROM lines", ONE_PIECE),
        ("SELECT DISTINCT month, amount > 50 FROM lines", ONE_PIECE),
        ("SELECT month, sum(sum(amount)) OVER (ORDER BY month) FROM lines GROUP BY 1 ORDER BY 1 DESC LIMIT 6", ONE_PIECE),
        ("SELECT order_id, sum(amount) FROM lines GROUP BY 1", "redid 1 value of `order_id`, with 2 of 512 rows"),
        ("SELECT month, median(amount) FROM lines GROUP BY 1", "redid 1 value of `month`, with 64 of 512 rows"),
        ("SELECT *, sum(amount) OVER (PARTITION BY customer ORDER BY id) FROM lines", "redid 1 value of `customer`, with 8 of 512 rows"),
        (
            "WITH totals AS (SELECT customer, sum(amount) AS total FROM lines GROUP BY 1)"
            " SELECT * FROM customers LEFT JOIN totals USING (customer)",
            "redid 1 value of `customer`, with 1 of 60 rows",
        ),
        ("SELECT order_id, count(*), sum(amount) > 0 FROM lines WHERE id <> 197 GROUP BY 1", "redid 1 value of `order_id`, with 2 of 512 rows"),
        ("FROM lines ORDER BY amount, id", "runs in full, as its query has ORDER BY"),
        ("FROM lines FULL JOIN customers USING (customer)", "runs in full, as its query has a join in which a new row can change other rows"),
        ("SELECT id, sum(amount) OVER (ORDER BY id) FROM lines", "runs in full, as its query has no column that is among the keys of each of its groupings and windows"),
    ],
)  # fmt: skip
def test_a_corrected_row_redoes_what_it_touches(sales, query, how):
    assert after(sales, query) == how


@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN"])
def test_a_change_on_the_other_side_of_a_join_redoes_the_pieces_that_match(sales, join):
    assert after(sales, f"FROM lines {join} customers USING (customer)", lambda ws: customers(ws, 20)) == ONE_PIECE


def test_rows_keep_their_order_when_a_file_comes_late_or_goes(sales):
    sales.remove("lines/2.parquet")
    query = "SELECT id FROM lines WHERE amount > 3"
    assert after(sales, query, lambda ws: deliver(ws, 2)) == ONE_PIECE
    assert sales.rows("t") == plain(sales, query)
    sales.remove("lines/5.parquet")
    assert (extent(sales), sales.rows("t")) == ("redid 0 of 7 pieces, with 0 of 448 rows", plain(sales, query))


def test_the_gain_goes_down_through_tables_views_and_macros(sales):
    sales.sql(
        macros="CREATE MACRO total(x) AS sum(x); CREATE MACRO odd(t) AS TABLE FROM query_table(t) WHERE kind = 1",
        staged="SELECT * EXCLUDE (month) FROM lines",
        odd_lines="-- @materialize view\nFROM odd(staged)",
        t="SELECT customer, total(amount) AS total FROM odd_lines GROUP BY customer",
    )
    sales.build()
    correct(sales)
    assert sales.plan()["t"].endswith("; redoes only what the change touches")
    assert extent(sales) == "redid 1 value of `customer`, with 8 of 512 rows"
    assert sorted(sales.rows("t")) == plain(
        sales, "SELECT customer, sum(amount) FROM lines WHERE kind = 1 GROUP BY 1 ORDER BY 1"
    )


@pytest.mark.parametrize("order", ["total DESC, order_id", "sum(amount) DESC, lines.order_id", "2, 1 DESC", "ALL"])
def test_a_sorted_result_is_sorted_again(sales, order):
    query = f"SELECT order_id, sum(amount) AS total FROM lines GROUP BY 1 ORDER BY {order}"
    assert after(sales, query).startswith("redid 1 value")
    assert sales.rows("t") == plain(sales, query)


def test_the_steps_below_one_that_runs_in_full_still_gain(sales):
    sales.sql(numbered="SELECT *, row_number() OVER (ORDER BY id) AS n FROM lines ORDER BY id")
    sales.python(
        t='@transform(Output("t"), rows=Input("numbered", rowwise=True))\ndef t(rows):\n    return rows.duckdb()'
    )
    sales.build()
    correct(sales)
    assert extent(sales) == ONE_PIECE


def test_ties_that_many_slices_would_share_mean_a_full_run(sales):
    latest = "FROM customers QUALIFY row_number() OVER (PARTITION BY customer ORDER BY name) = 1"
    why = "runs in full, as its query has row_number() in a part that many rows share, where ties could fall either way"
    assert after(sales, f"SELECT id, amount, name FROM lines JOIN ({latest}) ON kind = length(name) - 2") == why
    correct(sales, 4)
    assert sales.plan()["t"].endswith(why)


def test_much_change_and_force_run_in_full(sales):
    def correct_all(ws):
        for month in range(MONTHS):
            correct(ws, month)

    assert (
        after(sales, "SELECT order_id, sum(amount) FROM lines GROUP BY 1", correct_all)
        == "runs in full, as much has changed"
    )
    deliver(sales, 3)
    assert extent(sales, force=True) == "forced"
    deliver(sales, 4)
    assert extent(sales).startswith("redid 1 value")


def test_an_error_in_a_new_piece_is_the_users_own_and_leaves_the_last_version(sales):
    sales.sql(t="SELECT id,\n  (amount * 10)::TINYINT AS small\nFROM lines")
    sales.build()
    correct(sales)
    error = sales.failure()
    assert "990" in error and "transforms/t.sql" in error and "__table" not in error
    assert len(sales.rows("t")) == MONTHS * ROWS


def test_verify_catches_a_wrong_partial_build(sales, monkeypatch):
    sales.sql(t="FROM lines JOIN customers USING (customer)")
    sales.build()
    customers(sales, 20)
    monkeypatch.setattr(by_piece.ArmRunner, "stale", lambda *_: ([], None))
    assert "differs from a full build: 8 rows too many, 8 missing" in sales.failure(verify=True)


def test_verify_allows_for_the_last_digits_of_sums(sales):
    sales.sql(t="SELECT kind, sum(amount / 10 + 12345.675) FROM lines GROUP BY 1")
    sales.build()
    correct(sales)
    assert extent(sales, verify=True) == ONE_PIECE


SCORED = """
@transform(Output("t"), rows=Input("lines", rowwise=True), names=Input("customers"))
def scored(rows, names):
    print("got", len(rows.rows()))
    return rows.duckdb().filter("amount > 8").project("id, amount * 2 AS score")
"""


def calls(ws):
    lines = ws.project.builds.log(ws.project.builds.find("t")[0].id)
    return [line.text for line in lines if line.text.startswith("got")]


def test_rowwise_python_is_called_for_the_pieces_that_changed(sales):
    sales.python(scored=SCORED)
    sales.build()
    assert calls(sales) == ["got 64"] * MONTHS
    correct(sales)
    deliver(sales, 5, "FROM old WHERE amount = 0")
    sales.remove("lines/0.parquet")
    assert (extent(sales), calls(sales)) == ("redid 2 of 7 pieces, with 71 of 391 rows", ["got 64", "got 7"])
    assert sales.rows("t") == plain(sales, "SELECT id, amount * 2 FROM lines WHERE amount > 8")
    sales.build(verify=True)
    assert calls(sales) == ["got 391"]
    customers(sales, 1)
    assert extent(sales) == "runs in full, as it reads all of `customers`"


def test_verify_catches_python_that_is_not_rowwise(sales):
    sales.python(
        t='@transform(Output("t"), rows=Input("lines", rowwise=True))\ndef t(rows):\n    return rows.duckdb().count("*")'
    )
    assert "8 rows too many, 1 missing" in sales.failure(verify=True)


def test_rowwise_python_whose_types_vary_is_called_on_all_rows(sales):
    sales.python(
        t="""
        @transform(Output("t"), rows=Input("lines", rowwise=True))
        def t(rows):
            frame = rows.pandas()
            return frame.assign(amount=frame["amount"].astype("int64").where(frame["id"] != 200))[["id", "amount"]]
        """
    )
    (build,) = [each for each in sales.project.build().builds if each.target_id == "t"]
    assert "`amount` is DOUBLE for only some pieces" in build.warnings[0]
    assert sales.query("SELECT typeof(amount), count(amount) FROM t GROUP BY 1") == [("DOUBLE", 511)]


@pytest.mark.parametrize(
    ("declarations", "why"),
    [
        ('a=Input("lines", rowwise=True), b=Input("customers", rowwise=True)', "only one input"),
        ('a=Input("lines", rowwise=True), b=Input("customers", incremental=True)', "cannot have both"),
    ],
)
def test_rowwise_is_refused_where_it_has_no_meaning(sales, declarations, why):
    sales.python(t=f'@transform(Output("t"), {declarations})\ndef t(a, b):\n    return a')
    with pytest.raises(Refusal, match=why):
        sales.plan()
