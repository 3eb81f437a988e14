"""Pipelines whose data changes a little, for changes.py.

Each class lays a project out in a folder. Its `changes` each alter the data in a way that is new in every call.
"""

import os
import shutil
import sqlite3

import duckdb
import pipelines
from common import DATA
from pipelines import spelled, write


def rewrite(path, query):
    """`query` reads the file as `old`. A link to the generated data is replaced, and not written through."""
    aside = path.with_name(f".new-{path.name}")
    duckdb.execute(f"COPY (WITH old AS (FROM '{path}') {query}) TO '{aside}'")
    aside.replace(path)


def link_tree(source, target):
    shutil.copytree(source, target, copy_function=os.link, dirs_exist_ok=True)


def generated(name, make):
    """A folder of generated data, which is kept from run to run."""
    if not (folder := DATA / name).exists():
        shutil.rmtree(aside := DATA / f"{name}.new", ignore_errors=True)
        aside.mkdir(parents=True)
        make(aside)
        aside.rename(folder)
    return folder


class Monthly:
    """The race's TPC-H pipeline, with `lineitem` and `orders` as a file for each of 80 months."""

    def __init__(self, root, scale=3):
        self.root, self.month, self._months = root, None, (f"{1993 + n // 12}-{n % 12 + 1:02}" for n in range(60))
        self.pipeline = pipelines.tpch(DATA / f"tpch-{scale}", scale)
        link_tree(generated(f"monthly-{scale}", self._split), root / "data")
        self.pipeline.sources |= {f"src_{name}": root / f"data/{name}/*.parquet" for name in ("lineitem", "orders")}
        self.changes = {
            "one month corrected": self.correct,
            "one month removed": self.remove,
            "one month added": self.add,
            "a row in every month corrected": self.scatter,
        }
        self._removed = []

    def _split(self, folder):
        orders, lines = (self.pipeline.sources[f"src_{name}"] for name in ("orders", "lineitem"))
        month = "strftime(o_orderdate, '%Y-%m') AS month"
        tables = {
            "orders": (f"SELECT *, {month} FROM '{orders}'", "o_orderkey"),
            "lineitem": (
                f"SELECT l.*, {month} FROM '{lines}' l JOIN '{orders}' ON l_orderkey = o_orderkey",
                "l_orderkey",
            ),
        }
        for name, (query, key) in tables.items():
            duckdb.execute(
                f"COPY ({query}) TO '{folder / name}' (FORMAT parquet, PARTITION_BY month, ORDER_BY ({key}))"
            )
            for part in list((folder / name).iterdir()):
                (part / "data_0.parquet").rename(part.with_name(part.name.removeprefix("month=") + ".parquet"))
                part.rmdir()

    def lay_out(self):
        paths = {name: os.path.relpath(path, self.root) for name, path in self.pipeline.sources.items()}
        write(self.root / "headwater.toml", "".join(f'[sources.{n}]\npath = "{path}"\n' for n, path in paths.items()))
        for name, sql in self.pipeline.models.items():
            write(self.root / f"transforms/{name}.sql", spelled(self.pipeline, sql, "{name}", "{name}"))

    def _files(self):
        return [self.root / f"data/{name}/{self.month}.parquet" for name in ("lineitem", "orders")]

    def correct(self):
        """Of its lines 2% are corrected, and 1% of its orders are cancelled or get another priority."""
        self.month = next(self._months)
        lines, orders = self._files()
        discount = "if(hash(l_orderkey, l_linenumber) % 50 = 0, 0.11, l_discount)::DECIMAL(15,2) AS l_discount"
        rewrite(lines, f"SELECT * REPLACE ({discount}) FROM old WHERE hash(l_orderkey) % 100 <> 0")
        priority = "if(hash(o_orderkey) % 100 = 1, '1-URGENT', o_orderpriority) AS o_orderpriority"
        rewrite(orders, f"SELECT * REPLACE ({priority}) FROM old WHERE hash(o_orderkey) % 100 <> 0")

    def remove(self):
        self.month = next(self._months)
        self._removed.append(self.month)
        for file in self._files():
            file.rename(file.with_suffix(".away"))

    def add(self):
        """A month that was removed comes late, with other rows than it had."""
        self.month = self._removed.pop()
        for file, key in zip(self._files(), ("l_orderkey", "o_orderkey"), strict=True):
            file.with_suffix(".away").rename(file)
            rewrite(file, f"FROM old WHERE hash({key}) % 100 <> 0")

    def scatter(self):
        for file in sorted(self.root.glob("data/lineitem/*.parquet")):
            rewrite(file, "FROM old OFFSET 1")


class Clicks:
    """Two feeds of daily CSV files, united, freed of repeats, joined to users, and cut into sessions."""

    DAYS, ROWS = 60, 100_000
    MODELS = {
        "clicks": "SELECT *, 'web' AS channel FROM web UNION ALL BY NAME SELECT *, 'app' AS channel FROM app",
        "unique_clicks": "FROM clicks QUALIFY row_number() OVER (PARTITION BY channel, id ORDER BY seen DESC) = 1",
        "visits": """
            SELECT c.*, seen::DATE AS day, regexp_extract(url, '/(\\w+)/', 1) AS section, u.country
            FROM unique_clicks c LEFT JOIN users u USING (user_id) WHERE url NOT LIKE '%/health%'
        """,
        "sessions": """
            WITH gaps AS (
                SELECT *, seen - lag(seen) OVER (PARTITION BY user_id, day ORDER BY seen) > INTERVAL 30 MINUTE AS is_new
                FROM visits
            )
            SELECT user_id, day, 1 + count_if(is_new) AS sessions, count(*) AS clicks FROM gaps GROUP BY ALL
        """,
        "daily_users": "SELECT day, country, count(DISTINCT user_id) AS users FROM visits GROUP BY ALL ORDER BY ALL",
        "sections": "SELECT section, channel, count(*) AS clicks, avg(seconds) AS seconds FROM visits GROUP BY ALL",
    }

    def __init__(self, root):
        self.root, self._next_day, self._corrected = root, self.DAYS, 10
        link_tree(generated("clicks", self._generate), root / "data")
        self.changes = {"one day added": self.add, "one day corrected": self.correct}

    def _generate(self, folder):
        users = "SELECT range AS user_id, 'c' || hash(range) % 40 AS country FROM range(200000)"
        duckdb.execute(f"COPY ({users}) TO '{folder}/users.csv'")
        for day in range(self.DAYS):
            self._day(folder, day)

    def _day(self, folder, day):
        for feed, rows in (("web", self.ROWS), ("app", self.ROWS // 3)):
            (folder / feed).mkdir(exist_ok=True)
            duckdb.execute(f"""
                COPY (SELECT {day * self.ROWS} + range - (range % 97 = 1)::INT AS id, hash(range, {day}) % 200000 AS user_id,
                    TIMESTAMP '2025-01-01' + to_days({day}) + to_milliseconds(range * 86400000 // {rows}) AS seen,
                    '/s' || hash(range) % 12 || '/p' || hash(range, 1) % 5000 AS url, hash(range, 2) % 600 AS seconds
                FROM range({rows})) TO '{folder / feed}/{day:03}.csv'
            """)

    def lay_out(self):
        paths = {"web": "web/*.csv", "app": "app/*.csv", "users": "users.csv"}
        write(self.root / "headwater.toml", "".join(f'[sources.{n}]\npath = "data/{p}"\n' for n, p in paths.items()))
        for name, sql in self.MODELS.items():
            write(self.root / f"transforms/{name}.sql", sql)

    def add(self):
        self._day(self.root / "data", self._next_day)
        self._next_day += 1

    def correct(self):
        self._corrected += 1
        rewrite(self.root / f"data/web/{self._corrected:03}.csv", "FROM old WHERE id % 40 <> 0")


class Ledger:
    """Payments that are synced from a database, and accounts in one large file that comes again."""

    PAYMENTS, ACCOUNTS = 4_000_000, 2_000_000
    SETTINGS = """
[connections.bank]
url = "sqlite:///data/bank.db"
[syncs.payments]
connection = "bank"
table = "payments"
cursor = "revision"
key = "id"
[sources.accounts]
path = "data/accounts.parquet"
"""
    MODELS = {
        "holders": "SELECT id AS account_id, md5(lower(trim(email))) AS holder, tier, opened FROM accounts",
        "settled": "SELECT id, account_id, DATE '2024-01-01' + day::INT AS day, cents FROM payments WHERE state <> 'void'",
        "entries": "SELECT s.*, h.holder, h.tier FROM settled s JOIN holders h USING (account_id)",
        "balances": "SELECT id, account_id, sum(cents) OVER (PARTITION BY account_id ORDER BY id) AS balance FROM entries",
        "tiers": "SELECT tier, date_trunc('week', day) AS week, sum(cents) AS cents, max(cents) AS top FROM entries GROUP BY ALL",
    }

    def __init__(self, root):
        self.root, self._revision = root, self.PAYMENTS
        shutil.copytree(generated("ledger", self._generate), root / "data")
        self.changes = {"a sync's inserts and updates": self.pay, "three rows of one large file": self.edit}

    def _generate(self, folder):
        duckdb.execute(f"""
            COPY (SELECT range AS id, ' User' || range || '@example.com' AS email, 't' || hash(range) % 5 AS tier,
                DATE '2020-01-01' + (range // 2000)::INT AS opened FROM range({self.ACCOUNTS})) TO '{folder}/accounts.parquet'
        """)
        with sqlite3.connect(folder / "bank.db") as bank:
            bank.executescript(f"""
                CREATE TABLE payments (
                    id INTEGER PRIMARY KEY, account_id INTEGER, day INTEGER, cents INTEGER, state TEXT, revision INTEGER
                );
                WITH RECURSIVE n(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM n WHERE id + 1 < {self.PAYMENTS})
                INSERT INTO payments SELECT id, max(0, id / 2 - id * 7919 % 50000), id / 10000, id * 31 % 9999, 'paid', id FROM n;
                CREATE INDEX by_revision ON payments (revision);
            """)
        bank.close()

    def lay_out(self):
        write(self.root / "headwater.toml", self.SETTINGS)
        for name, sql in self.MODELS.items():
            write(self.root / f"transforms/{name}.sql", sql)

    def pay(self):
        """2,000 new payments, and 200 recent ones are voided."""
        self._revision += 1
        with sqlite3.connect(self.root / "data/bank.db") as bank:
            bank.executescript(f"""
                INSERT INTO payments SELECT id + 2000, account_id, day, cents, 'paid', {self._revision}
                FROM payments ORDER BY id DESC LIMIT 2000;
                UPDATE payments SET state = 'void', revision = {self._revision}
                WHERE id > {self.PAYMENTS - 100_000} AND id % 500 = {self._revision % 500};
            """)
        bank.close()

    def edit(self):
        self._revision += 1
        ids = [1_900_000 + self._revision % 1000 * step for step in (1, 7, 31)]
        rewrite(
            self.root / "data/accounts.parquet", f"SELECT * REPLACE (if(id IN {ids}, 'gold', tier) AS tier) FROM old"
        )
