"""Loading clean files, against DuckDB's bare COPY."""

import os
import subprocess
import sys
import time

from common import DATA, scratch_project, table
from workspace import HEADWATER

ROWS = """
SELECT i AS id, 'customer ' || hash(i) % 50000 AS customer, (hash(i, 1) % 1000000 / 100)::DECIMAL(9,2) AS amount,
       DATE '2020-01-01' + (i % 1500)::INT AS day, TIMESTAMP '2020-01-01' + to_seconds(i) AS seen,
       i % 3 = 0 AS paid, md5(i::VARCHAR) AS note
FROM range({}) AS rows(i)
"""
WIDE = ", ".join(f"i * {at} AS n{at}, 'x' || i AS t{at}" for at in range(400))
FILES = {
    "long.csv": ROWS.format(10_000_000),
    "wide.csv": f"SELECT {WIDE} FROM range(20000) AS rows(i)",
    "long.jsonl": ROWS.format(2_000_000),
}


def sql(statement):
    return [sys.executable, "-c", "import duckdb, sys; duckdb.execute(sys.argv[1])", statement]


def measure(command, folder):
    """Seconds and peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def compare(name, query):
    if not (file := DATA / name).exists():
        subprocess.run(sql(f"COPY ({query}) TO '{DATA}/part-{name}'"), check=True, capture_output=True)
        os.replace(DATA / f"part-{name}", file)
        os.sync()
    with scratch_project() as ws:
        ws.settings(f'[sources.clean]\npath = "{file}"\n')
        bare, _ = measure(sql(f"COPY (FROM '{file}') TO 'bare.parquet'"), ws.root)
        ours, peak = measure([HEADWATER, "build"], ws.root)
    return name, f"{file.stat().st_size / 1e6:,.0f}", f"{bare:.2f}", f"{ours:.2f}", f"{ours / bare:.2f}", f"{peak:,.0f}"


if __name__ == "__main__":
    DATA.mkdir(exist_ok=True)
    table(["File", "MB", "DuckDB s", "Headwater s", "Ratio", "Peak MB"], (compare(*each) for each in FILES.items()))
