"""A first sync from PostgreSQL, against psql's \\copy of the same table to a file. The argument is the row count."""

import os
import statistics
import subprocess
import sys

from common import scratch_project, seconds, table
from servers_postgres import program, running_postgres

ORDERS = """
    CREATE TABLE orders AS SELECT n::bigint AS id, n % 9973 AS customer, (n % 100000 / 100.0)::numeric(12, 2) AS amount,
        timestamptz '2024-01-01' + n * interval '1 second' AS placed, md5(n::text) AS note, n % 3 = 0 AS paid
    FROM generate_series(1, {rows}) AS n
"""


def measure(url, rows):
    def psql(command):
        subprocess.run([program("psql"), "-Xq", url, "-c", command], check=True)

    psql(ORDERS.format(rows=rows))
    psql("VACUUM ANALYZE orders")
    times = []
    for _ in range(3):
        with scratch_project() as ws:
            ws.settings('[connections.db]\nurl = "${DB_URL}"\n[syncs.orders]\nconnection = "db"\ntable = "orders"')
            bare = seconds(lambda ws=ws: psql(f"\\copy orders TO '{ws.root}/orders.csv' CSV"))
            times.append((bare, seconds(lambda ws=ws: ws.cli("build", env=os.environ | {"DB_URL": url}))))
            assert ws.query("SELECT count(*) FROM orders") == [(rows,)]
    bare, ours = map(statistics.median, zip(*times, strict=True))
    return f"{rows:,}", f"{bare:.2f} s", f"{ours:.2f} s", f"{ours / bare:.2f}"


if __name__ == "__main__":
    with running_postgres() as url:
        row = measure(url, int(sys.argv[1]) if sys.argv[1:] else 5_000_000)
    table(["Rows", "psql `\\copy`", "`headwater build`", "Ratio"], [row])
