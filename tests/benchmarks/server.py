"""The server with 2,000 models: how soon the page shows them, and how fast reads answer while a forced build runs."""

import argparse
import asyncio
import random
import shutil
import statistics
import time

from common import DATA, scratch_project, seconds, table
from pipelines import TABLE, many_small
from playwright.sync_api import sync_playwright
from servers_headwater import serving

from headwater import Client

CLIENTS = 20
READS = [
    "/graph",
    "/graph/activity",
    "/datasets/{name}",
    "/orchestration/builds?target_id={name}",
    "/orchestration/builds/{name}/logs",
    "/orchestration/lineage/{name}",
    "/orchestration/batches",
]


async def client(served, names, pause, until, times, rng):
    """One kept connection, and no parsing, as the clients share the server's cores."""
    reader, writer = await asyncio.open_connection("127.0.0.1", int(served.url.rpartition(":")[2]))
    while time.monotonic() < until:
        await asyncio.sleep(rng.uniform(0, 2 * pause))
        read, start = rng.choice(READS), time.time()
        path = read.format(name=rng.choice(names))
        writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {served.token}\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), (path, head)
        await reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
        times.append((read, start, time.time() - start))
    writer.close()


async def load(served, names, pause, duration):
    times, until = [], time.monotonic() + duration
    await asyncio.gather(*(client(served, names, pause, until, times, random.Random(n)) for n in range(CLIENTS)))
    return times


def row(label, times):
    cuts = statistics.quantiles(times, n=20)
    return label, len(times), f"{cuts[9] * 1000:.0f}", f"{cuts[18] * 1000:.0f}"


def page_times(served, count):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for label in ("the server's first visitor", "a later one"):
            with browser.new_context(viewport={"width": 1400, "height": 860}) as context:
                page = context.new_page()

                def show(page=page):
                    page.goto(served.link)
                    page.wait_for_function(f"() => document.querySelectorAll('.node').length >= {count}")

                yield label, f"{seconds(show):.2f}"


def call_times(served):
    """Through the Python client, each to its end."""
    client = Client(served.url, served.token)
    calls = {
        "plan": client.plan,
        "build, nothing changed": client.build,
        "build one leaf, forced": lambda: client.build("m_9_0", target_only=True, force=True),
        "query": lambda: client.query("FROM m_9_0").rows(),
    }
    for name, call in calls.items():
        yield name, f"{statistics.median(seconds(call) for _ in range(5)) * 1000:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=2000)
    parser.add_argument("--pause", type=float, default=0.25, help="a client's mean pause between requests, in seconds")
    parser.add_argument("--seconds", type=float, default=10)
    given = parser.parse_args()
    pipeline = many_small(DATA / "small", given.models)
    with scratch_project() as ws:
        for name, path in pipeline.sources.items():
            ws.write(f"sources/{name}.parquet", path.read_bytes())
        ws.sql(**{name: TABLE.sub(r"\1", text) for name, text in pipeline.models.items()})
        ws.cli("build")
        with serving(ws) as served:
            table(("Page", "Seconds until every node is there"), list(page_times(served, given.models)))
            table(("Call", "ms"), list(call_times(served)))
            batch = served.http.post("/orchestration/builds", json={"force": True}).json()
            times = asyncio.run(load(served, list(pipeline.models), given.pause, given.seconds))
            builds = ws.project.builds.find(batch["group_id"])
        end = max(each.finished or float("inf") for each in builds)
        times = [(read, took) for read, start, took in times if start < end]
        print(f"{CLIENTS} clients, each pausing {given.pause * 1000:.0f} ms on average, while the build ran\n")
        rows = [row(f"`{read}`", [took for each, took in times if each == read]) for read in READS]
        table(("Read", "Requests", "Median ms", "95th percentile ms"), [*rows, row("all", [t for _, t in times])])


if __name__ == "__main__":
    main()
