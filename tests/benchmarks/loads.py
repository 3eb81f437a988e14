"""Loading clean files, against DuckDB's bare COPY."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

from common import DATA, scratch_project, table
from workspace import HEADWATER

ROWS = """
SELECT i AS id, 'customer ' || hash(i) % 50000 AS customer, (hash(i, 1) % 1000000 / 100)::DECIMAL(9,2) AS amount,
       DATE '2020-01-01' + (i % 1500)::INT AS day, TIMESTAMP '2020-01-01' + to_seconds(i) AS seen,
       i % 3 = 0 AS paid, md5(i::VARCHAR) AS note
FROM range({}) AS rows(i)
"""
WIDE = ", ".join(f"i * {at} AS n{at}, 'x' || i AS t{at}" for at in range(400))
TYPES = {
    "id": "INTEGER",
    "customer": "VARCHAR",
    "amount": "DECIMAL(9,2)",
    "day": "DATE",
    "seen": "TIMESTAMP",
    "paid": "BOOLEAN",
    "note": "VARCHAR",
}
# As in a real project: a few long tables, some of middling length, and many short ones to look things up in.
PROJECT_ROWS = [500_000, 300_000, 200_000, 100_000, *[30_000] * 7, *[2000] * 10, *[50] * 10]


class Job(NamedTuple):
    files: dict[str, str]  # the query that makes each
    is_glob: bool = False  # else each file is a source
    has_types: bool = False
    duckdb_guesses: bool = True  # else it is told all about the files, and checks only that each value casts


def numbered(name, counts):
    return {
        name.format(number): f"SELECT * REPLACE (id + {number} AS id) FROM ({ROWS.format(rows)})"
        for number, rows in enumerate(counts)
    }


PROJECT = numbered("project/t{:02}.csv.gz", PROJECT_ROWS)
JOBS = {
    "long.csv": Job({"long.csv": ROWS.format(10_000_000)}),
    "wide.csv": Job({"wide.csv": f"SELECT {WIDE} FROM range(20000) AS rows(i)"}),
    "long.jsonl": Job({"long.jsonl": ROWS.format(2_000_000)}),
    "31 .csv.gz with types": Job(PROJECT, has_types=True),
    "the same, against auto_detect = false": Job(PROJECT, has_types=True, duckdb_guesses=False),
    "the 31 as one glob": Job(PROJECT, is_glob=True, has_types=True),
    "a glob of 80 .csv": Job(numbered("months/{:02}.csv", [120_000] * 80), is_glob=True),
    "a glob of 80 short .csv": Job(numbered("days/{:02}.csv", [2000] * 80), is_glob=True),
    "a glob of 80 .jsonl": Job(numbered("events/{:02}.jsonl", [20_000] * 80), is_glob=True),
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


def made(name, query):
    if not (file := DATA / name).exists():
        file.parent.mkdir(exist_ok=True)
        subprocess.run(sql(f"COPY ({query}) TO '{DATA}/part-{file.name}'"), check=True, capture_output=True)
        os.replace(DATA / f"part-{file.name}", file)
        os.sync()
    return file


def settings_and_script(job, files):
    paths = [files[0].with_name("*" + "".join(files[0].suffixes))] if job.is_glob else files
    pairs = ", ".join(f'{column} = "{kind}"' for column, kind in TYPES.items())
    types = f"types = {{ {pairs} }}\n" if job.has_types else ""
    settings = "".join(f'[sources.t{number}]\npath = "{path}"\n{types}' for number, path in enumerate(paths))
    told = f"types = {TYPES}" if job.duckdb_guesses else f"auto_detect = false, header = true, columns = {TYPES}"
    scans = [f"read_csv('{path}', {told})" if job.has_types else f"'{path}'" for path in paths]
    return settings, ";".join(f"COPY (FROM {scan}) TO 'bare{number}.parquet'" for number, scan in enumerate(scans))


def compare(name, job):
    files = [made(*each) for each in job.files.items()]
    settings, script = settings_and_script(job, files)
    with scratch_project() as ws:
        ws.settings(settings)
        bare, _ = measure(sql(script), ws.root)
        ours, peak = measure([HEADWATER, "build"], ws.root)
    size = sum(file.stat().st_size for file in files)
    return name, f"{size / 1e6:,.0f}", f"{bare:.2f}", f"{ours:.2f}", f"{ours / bare:.2f}", f"{peak:,.0f}"


if __name__ == "__main__":
    DATA.mkdir(exist_ok=True)
    table(["Files", "MB", "DuckDB s", "Headwater s", "Ratio", "Peak MB"], (compare(*each) for each in JOBS.items()))
