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


ONE_PIECE = "redid 1 of 8 pieces, reading 64 of 512 rows"


@pytest.mark.parametrize(
    ("query", "how"),
    [
        ("SELECT id, amount * 2 FROM lines WHERE kind = 1", ONE_PIECE),
        ("SELECT * FROM lines LEFT JOIN customers USING (customer)", ONE_PIECE),
        ("SELECT id, amount FROM lines UNION ALL SELECT -id, amount FROM lines", "redid 2 of 16 pieces, reading 128 of 1,024 rows"),
        ("SELECT kind, avg(amount), max(amount), count(*) FROM lines GROUP BY kind", ONE_PIECE),
        ("SELECT sum(amount) FROM lines", ONE_PIECE),
        ("SELECT DISTINCT month, amount > 50 FROM lines", ONE_PIECE),
        ("SELECT month, sum(sum(amount)) OVER (ORDER BY month) FROM lines GROUP BY 1 ORDER BY 1 DESC LIMIT 6", ONE_PIECE),
        ("SELECT order_id, sum(amount) FROM lines GROUP BY 1", "redid 1 key of `order_id`, reading 2 of 512 rows"),
        ("SELECT month, median(amount) FROM lines GROUP BY 1", "redid 1 key of `month`, reading 64 of 512 rows"),
        ("SELECT *, sum(amount) OVER (PARTITION BY customer ORDER BY id) FROM lines", "redid 1 key of `customer`, reading 8 of 512 rows"),
        (
            "WITH totals AS (SELECT customer, sum(amount) AS total FROM lines GROUP BY 1)"
            " SELECT * FROM customers LEFT JOIN totals USING (customer)",
            "redid 1 key of `customer`, reading 1 of 60 rows",
        ),
        ("SELECT order_id, count(*), sum(amount) > 0 FROM lines WHERE id <> 197 GROUP BY 1", "redid 1 key of `order_id`, reading 2 of 512 rows"),
        ("FROM lines ORDER BY amount, id", "runs in full, as its query has ORDER BY"),
        ("FROM lines FULL JOIN customers USING (customer)", "runs in full, as its query has a join in which a new row can change other rows"),
        ("SELECT id, sum(amount) OVER (ORDER BY id) FROM lines", "runs in full, as its query selects no column that all its groupings and windows have among their keys"),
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
    assert (extent(sales), sales.rows("t")) == ("redid 0 of 7 pieces, reading 0 of 448 rows", plain(sales, query))


def test_the_gain_goes_down_through_tables_views_and_macros(sales):
    sales.sql(
        macros="CREATE MACRO total(x) AS sum(x); CREATE MACRO odd(t) AS TABLE FROM query_table(t) WHERE kind = 1",
        staged="SELECT * EXCLUDE (month) FROM lines",
        odd_lines="-- @materialize view\nFROM odd(staged)",
        t="SELECT customer, total(amount) AS total FROM odd_lines GROUP BY customer",
    )
    sales.build()
    correct(sales)
    assert sales.plan()["t"].endswith("; redoes only what the change touches, if that is quicker")
    assert extent(sales) == "redid 1 key of `customer`, reading 8 of 512 rows"
    assert sorted(sales.rows("t")) == plain(
        sales, "SELECT customer, sum(amount) FROM lines WHERE kind = 1 GROUP BY 1 ORDER BY 1"
    )


@pytest.mark.parametrize("order", ["total DESC, order_id", "sum(amount) DESC, lines.order_id", "2, 1 DESC", "ALL"])
def test_a_sorted_result_is_sorted_again(sales, order):
    query = f"SELECT order_id, sum(amount) AS total FROM lines GROUP BY 1 ORDER BY {order}"
    assert after(sales, query).startswith("redid 1 key")
    assert sales.rows("t") == plain(sales, query)


def test_the_steps_below_one_that_runs_in_full_still_gain(sales):
    sales.sql(numbered="SELECT *, row_number() OVER (ORDER BY id) AS n FROM lines ORDER BY id")
    sales.python(
        t='@transform(Output("t"), rows=Input("numbered", rowwise=True))\ndef t(rows):\n    return rows.duckdb()'
    )
    sales.build()
    correct(sales)
    assert extent(sales) == ONE_PIECE


@pytest.mark.parametrize(
    "query",
    [
        "FROM lines JOIN (FROM customers QUALIFY row_number() OVER (PARTITION BY name ORDER BY customer // 2) = 1) USING (customer)",
        "SELECT id, amount, n FROM lines ASOF JOIN (SELECT customer // 2 * 2 AS n FROM customers WHERE customer % 2 = 0 OR name = 'c0') ON id >= n",
    ],
)  # fmt: skip
def test_a_part_that_many_slices_share_must_have_no_ties(sales, query):
    assert after(sales, query) == ONE_PIECE
    sales.csv(customers="customer,name\n0,c0\n1,c0\n")
    assert "in a part that many rows share, where ties could fall either way" in extent(sales)
    correct(sales, 4)
    assert "runs in full, as its query has" in sales.plan()["t"]


def test_where_order_breaks_ties_only_rows_that_changed_or_moved_are_redone(sales):
    sales.sql(t="-- @incremental upsert(order_id) on lines\nFROM lines")
    sales.build()
    correct(sales)
    assert extent(sales) == "redid 1 key of `order_id`, reading 2 of 512 rows"
    deliver(sales, 2, "FROM old ORDER BY id DESC")
    assert extent(sales, verify=True) == "redid 32 keys of `order_id`, reading 64 of 512 rows"
    assert sales.query("SELECT DISTINCT kind FROM t WHERE month = 2") == [(0,)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT (SELECT name FROM customers c WHERE c.customer = max(l.month)) FROM lines l",
        "SELECT month // 2, month, count(DISTINCT id), sum(amount) FROM lines GROUP BY GROUPING SETS ((month // 2), (month))",
        "SELECT customer, customer // 10, sum(amount) FROM lines GROUP BY customer, ROLLUP (customer // 10)",
        "SELECT kind AS a, kind AS b, sum(amount) FROM lines GROUP BY ROLLUP (a, b)",
        "SELECT to_json(struct_pack(kind, total := sum(amount))) FROM lines GROUP BY kind",
        "UNPIVOT (SELECT kind, (SELECT count(*) FROM customers), sum(amount) FROM lines GROUP BY 1) ON COLUMNS(* EXCLUDE (kind))",
        "SELECT 'all' AS k, count(*) FROM (SELECT amount FROM lines UNION ALL SELECT max(customer) FROM customers) WHERE amount < 0 GROUP BY k",
        "SELECT DATE '2024-01-01' + span AS due, sum(amount) OVER (PARTITION BY span) FROM"
        " (SELECT amount, if(kind = 0, to_months(customer::INT), to_days(30 * customer::INT)) AS span FROM lines)",
        "CREATE MACRO boxed(x) AS struct_pack(x); SELECT boxed(kind)::VARCHAR, sum(amount) FROM lines GROUP BY kind",
        "SELECT __piece, sum(amount) FROM (SELECT kind AS __piece, amount FROM lines) GROUP BY 1",
    ],
)  # fmt: skip
def test_what_a_rewrite_could_get_wrong(sales, query):
    assert "failed" not in after(sales, query)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * REPLACE (-id AS id, kind + 1 AS kind, month * 2 AS month) FROM lines",
        "SELECT kind, month, sum(amount) FROM lines GROUP BY ROLLUP (kind), month",
        "SELECT 2 AS version, avg(amount)::DECIMAL(9, 2) FROM lines GROUP BY 1",
        "SELECT code::INT AS n, median(amount) FROM (SELECT if(kind = 1, order_id::VARCHAR, 'none') AS code, * FROM lines) WHERE kind = 1 GROUP BY n",
    ],
)  # fmt: skip
def test_less_usual_sql_gains_too(sales, query):
    assert after(sales, query).startswith("redid 1 ")


def test_a_macros_parameter_may_have_the_name_of_a_stored_column(sales):
    sales.sql(
        t="CREATE MACRO above(amount) AS TABLE SELECT id FROM lines l WHERE l.amount > amount; FROM above(8) LIMIT 2"
    )
    sales.build()
    assert sales.rows("t") == [(9,), (19,)]


def test_much_change_and_force_run_in_full(sales):
    def correct_all(ws):
        for month in range(MONTHS):
            correct(ws, month)

    assert (
        after(sales, "SELECT order_id, sum(amount) FROM lines GROUP BY 1", correct_all)
        == "runs in full, as many pieces of its inputs changed"
    )
    deliver(sales, 3)
    assert extent(sales, force=True) == "forced"
    deliver(sales, 4)
    assert extent(sales).startswith("redid 1 key")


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
    assert (extent(sales), calls(sales)) == ("redid 2 of 7 pieces, reading 71 of 391 rows", ["got 64", "got 7"])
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
    assert "`amount` is BIGINT for some pieces and DOUBLE for others" in build.warnings[0]
    assert sales.query("SELECT typeof(amount), count(amount) FROM t GROUP BY 1") == [("DOUBLE", 511)]


def test_a_rowwise_column_that_is_null_throughout_a_piece_takes_the_type_of_the_others(sales):
    sales.python(
        t="""
        import pandas

        @transform(Output("t"), rows=Input("lines", rowwise=True))
        def t(rows):
            notes = [{"id": row["id"], "note": "odd" if row["amount"] == 99 else None} for row in rows.rows()]
            return pandas.DataFrame(notes)
        """
    )
    sales.build()
    correct(sales)
    assert extent(sales, verify=True) == ONE_PIECE
    deliver(sales, 5, "FROM old LIMIT 3")
    assert extent(sales, verify=True) == "redid 1 of 8 pieces, reading 3 of 451 rows"
    assert sales.query("SELECT id, note FROM t WHERE note IS NOT NULL") == [(197, "odd")]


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


@pytest.mark.parametrize(("key", "what"), [("kind", "its partial results are"), ("order_id", "its stored rows are")])
def test_nothing_is_built_on_a_damaged_file(sales, key, what):
    def damage_and_correct(ws):
        for file in ws.project.show("t").version.files:
            path = ws.root / ".headwater/data" / file["name"]
            path.write_bytes(path.read_bytes().replace(b"DuckDB", b"DuckDC"))  # which no reader notices
        correct(ws)

    query = f"SELECT {key}, sum(amount) FROM lines GROUP BY 1"
    assert after(sales, query, damage_and_correct) == f"runs in full, as {what} damaged"


def test_a_purge_leaves_no_value_that_a_warning_on_several_files_quoted(ws):
    ws.settings('[sources.t]\npath = "d/*.csv"')
    numbers = "".join(f"{n}\n" for n in range(30))
    for name, stray in (("1", ""), ("2", "ann@example.org\n"), ("3", "none given\n")):
        ws.write(f"d/{name}.csv", f"n\n{numbers}{stray}")
    assert "ann@example.org" in ws.project.build().builds[0].warnings[0]
    ws.write("d/2.csv", f"n\n{numbers}")
    ws.build()
    ws.cli("purge", "t", "--yes")
    assert not [path for path in ws.root.rglob("*") if path.is_file() and b"ann@example.org" in path.read_bytes()]


@pytest.mark.parametrize(
    "text", ["CREATE TABLE t AS SELECT id, amount FROM lines", "-- @materialize view\nFROM lines WHERE amount > $least"]
)
def test_other_ways_to_write_a_stored_query_gain_too(sales, text):
    sales.settings('vars.least = 1\n[sources.lines]\npath = "lines/*.parquet"')
    sales.sql(t=text)
    sales.build()
    correct(sales)
    assert extent(sales, verify=True) == ONE_PIECE
