"""A schedule that appends for a long time, with default settings and a faked clock.

    python tests/benchmarks/appends.py [BUILDS [MINUTES_APART]]
    python tests/benchmarks/appends.py seeded [COUNT]
    python tests/benchmarks/appends.py files [COUNT]

Every build is a real firing. A year is 105,120 of them five minutes apart; wider gaps reach pruning sooner. `seeded`
writes the records of that many at once, unpruned. `files` shows what each file under a glob costs.
"""

import itertools
import os
import sqlite3
import statistics
import sys
import time
from contextlib import closing
from dataclasses import replace

from common import scratch_project, table

from headwater import Schedules, clock
from headwater.store import TRUNK, Draft

SCHEDULE = 'schedules.often = { cron = "*/5 * * * *", build = [] }\n'
TABLES = ("versions", "moves", "builds", "firings")


def landing_files(ws):
    ws.settings(f'{SCHEDULE}sources.events = {{ path = "landing/*.csv" }}')
    return lambda n: ws.write(f"landing/{n:07}.csv", f"id,kind\n{n},k{n % 7}\n")


def cursor_sync(ws):
    ws.settings(
        f'{SCHEDULE}connections.db = {{ url = "sqlite:///app.db" }}\n'
        'syncs.events = { connection = "db", table = "events", cursor = "id" }'
    )

    def arrive(n):
        with closing(sqlite3.connect(ws.root / "app.db", autocommit=True)) as source:
            source.execute("CREATE TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY, kind TEXT)")
            source.execute("INSERT INTO events VALUES (?, ?)", [n, f"k{n % 7}"])

    return arrive


def cpu_ms(call):
    start = time.process_time()
    call()
    return (time.process_time() - start) * 1000


def catalog_figures(ws):
    """Its size in bytes, and the rows of `TABLES`."""
    with closing(sqlite3.connect(ws.root / ".headwater/catalog.db")) as catalog:
        (size,) = catalog.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
        return size, [catalog.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in TABLES]


def a_long_run(feed, builds, minutes):
    now = time.time()
    clock.now = lambda: now
    with scratch_project() as ws:
        arrive = feed(ws)
        ws.sql(kinds="SELECT kind, count(*) AS n FROM events GROUP BY kind")
        schedules, times = Schedules(ws.project), []
        schedules.tick()

        def fire():
            (firing,) = schedules.tick()
            assert firing.status == "SUCCESS", firing.error

        for n in range(1, builds + 1):
            now += minutes * 60
            arrive(n)
            times.append(cpu_ms(fire))
            if n % (builds // 8) == 0:
                size, rows = catalog_figures(ws)
                usual, stored = statistics.median(times), len(os.listdir(ws.root / ".headwater/data"))
                yield n, n * minutes // 1440, f"{size / 1e6:.2f}", *rows, stored, f"{usual:.0f}", f"{max(times):.0f}"
                times = []
        assert ws.query("SELECT sum(n) FROM kinds") == [(builds,)]


def seed(store, count, wait):
    """Records as that many more builds would leave, if each had added no row."""
    pointers = store.branches.pointers(TRUNK)
    versions, builds = [pointers[name].version for name in ("events", "kinds")], store.builds.find(2)[::-1]
    with store.catalog.transaction():
        for n in range(count):
            wait()
            batch, first, inputs = f"g0{n:016}", store.builds.next_id(), {}
            builds = [replace(each, id=first + at, group_id=batch) for at, each in enumerate(builds)]
            store.builds.open(TRUNK, builds)
            store.builds.update(builds)
            store.builds.close(batch, "")
            store.firings.claim(batch, "often", clock.now(), None)
            store.firings.close(batch, "SUCCESS", None)
            for at, old in enumerate(versions):
                draft = Draft.of(old, made_from={}, parent=old.id, build=first + at, created=clock.now())
                versions[at] = store.versions.add(draft, inputs)
                store.branches.move(TRUNK, versions[at], None, "build", first + at)
                inputs = {"events": versions[0].id}


def a_seeded_run(count):
    now, rows = time.time() - count * 300 - 10 * 86400, itertools.count()
    clock.now = lambda: now

    def wait(seconds=300):
        nonlocal now
        now += seconds

    with scratch_project() as ws:
        arrive = cursor_sync(ws)
        ws.sql(kinds="SELECT kind, count(*) AS n FROM events GROUP BY kind")

        def figures(when, once=""):
            times = [cpu_ms(lambda: (arrive(next(rows)), ws.build())) for _ in range(15)]
            size, counts = catalog_figures(ws)
            return when, f"{size / 1e6:.1f}", *counts, f"{statistics.median(times):.0f}", once

        def fire():
            return f"{cpu_ms(lambda: Schedules(ws.project).run('often')):.0f}"

        yield figures("at first")
        seed(ws.project.store, count, wait)
        yield figures(f"after {count:,} builds, unpruned")
        yield figures("pruned for the first time", fire())
        seed(ws.project.store, 289, wait)
        yield figures("pruned a day later", fire())


def many_files(count):
    with scratch_project() as ws:
        arrive = landing_files(ws)
        for n in range(count):
            arrive(n)
        time.sleep(2.1)  # the digest of a newer file is not cached
        ws.build()
        before, _ = catalog_figures(ws)
        appends = []
        for n in range(count, count + 5):
            arrive(n)
            appends.append(cpu_ms(ws.build))
        idle = min(cpu_ms(ws.build) for _ in range(3))
        return f"{count:,}", f"{idle:.0f}", f"{min(appends):.0f}", f"{(catalog_figures(ws)[0] - before) / 5000:.1f}"


if __name__ == "__main__":
    if sys.argv[1:2] == ["files"]:
        header = ["files", "CPU ms with nothing to do", "CPU ms for one new file", "kB that it adds to the catalog"]
        table(header, map(many_files, map(int, sys.argv[2:] or (1000, 20_000))))
    elif sys.argv[1:2] == ["seeded"]:
        header = ["", "catalog MB", *TABLES, "median CPU ms", "CPU ms of the firing that pruned"]
        table(header, a_seeded_run(int(sys.argv[2]) if sys.argv[2:] else 105_120))
    else:
        builds, minutes = (*map(int, sys.argv[1:]), *(4000, 60)[len(sys.argv) - 1 :])
        header = ["build", "day", "catalog MB", *TABLES, "data files", "median CPU ms", "longest"]
        for feed in (cursor_sync, landing_files):
            print(feed.__name__.replace("_", " "), end="\n\n")
            table(header, a_long_run(feed, builds, minutes))
