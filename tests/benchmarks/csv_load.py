"""Loading a clean CSV, against DuckDB's bare COPY. Usage: csv_load.py [MEGABYTES], 1000 by default."""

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


def sql(statement):
    return [sys.executable, "-c", "import duckdb, sys; duckdb.execute(sys.argv[1])", statement]


def measure(command, folder):
    """Seconds, CPU seconds and peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(megabytes=1000):
    DATA.mkdir(exist_ok=True)
    if not (file := DATA / f"clean-{megabytes}.csv").exists():
        subprocess.run(sql(f"COPY ({ROWS.format(megabytes * 10_000)}) TO '{file}.part' (FORMAT csv)"), check=True)
        os.replace(f"{file}.part", file)
    with scratch_project() as ws:
        ws.settings(f'[sources.clean]\npath = "{file}"\n')
        bare = measure(sql(f"COPY (FROM read_csv('{file}')) TO 'bare.parquet'"), ws.root)
        ours = measure([HEADWATER, "build"], ws.root)
    rows = {"DuckDB": bare, "Headwater": ours, "ratio": [a / b for a, b in zip(ours, bare, strict=True)]}
    header = [f"{file.stat().st_size / 1e6:,.0f} MB", "seconds", "CPU seconds", "peak MB"]
    table(header, [[name, *(f"{each:.2f}" for each in row)] for name, row in rows.items()])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
