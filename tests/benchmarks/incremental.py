"""A refresh against a forced build, as whole processes; and a read after many small appends against a fresh build."""

import argparse
import statistics

import duckdb
from common import scratch_project, seconds, table

SOURCE = '[sources.events]\npath = "data/*.{}"'
CHAIN = {
    "cleaned": """
        -- @incremental append
        SELECT id, day, shop, lower(trim(label)) AS label, round(amount, 2) AS amount FROM events WHERE amount > 0
    """,
    "located": """
        -- @incremental append on cleaned
        SELECT cleaned.*, shops.region FROM cleaned JOIN shops USING (shop)
    """,
    "daily": """
        -- @incremental partition(day)
        SELECT day, region, count(*) AS events, sum(amount::DECIMAL(18,2)) AS amount FROM located GROUP BY day, region
    """,
}


def add_day(ws, day, rows, kind):
    path = ws.write(f"data/{day:05}.{kind}", b"")
    duckdb.execute(f"""
        COPY (SELECT range AS id, DATE '2024-01-01' + {day} AS day, (hash(range) % 1000)::BIGINT AS shop,
                     ' Item ' || hash(range, 1) % 50000 AS label, hash(range, 2) % 100000 / 100 AS amount
              FROM range({day * rows}, {(day + 1) * rows})) TO '{path}'
    """)


def refresh(rows, kind):
    with scratch_project() as ws:
        ws.settings(SOURCE.format(kind))
        ws.csv(shops="shop,region\n" + "".join(f"{shop},r{shop % 20}\n" for shop in range(1000)))
        ws.sql(**CHAIN)
        for day in range(100):
            add_day(ws, day, rows // 100, kind)
        ws.cli("build")
        times = []
        for day in range(100, 103):
            add_day(ws, day, rows // 100, kind)
            times.append(seconds(lambda: ws.cli("build")))
        grown = sorted(ws.rows("daily"))
        forced, quick = seconds(lambda: ws.cli("build", "--force")), statistics.median(times)
        assert sorted(ws.rows("daily")) == grown
        return kind, f"{rows:,}", f"{forced:.2f} s", f"{quick:.2f} s", f"{forced / quick:.1f}"


def read_times(*workspaces):
    """In turns, so that other load on the machine weighs on each alike."""
    query = "SELECT count(*), sum(id), max(label) FROM cleaned"
    assert len({tuple(ws.query(query)) for ws in workspaces}) == 1
    rounds = [[seconds(lambda ws=ws: ws.query(query)) for ws in workspaces] for _ in range(21)]
    return map(statistics.median, zip(*rounds, strict=True))


def appends(count, rows):
    with scratch_project() as grown, scratch_project() as fresh:
        for ws in (grown, fresh):
            ws.settings(SOURCE.format("parquet"))
            ws.sql(cleaned=CHAIN["cleaned"])
        for day in range(count + 1):
            for ws in (grown, fresh):
                add_day(ws, day, rows, "parquet")
            grown.build()
        fresh.build()
        after, anew = read_times(grown, fresh)
        files = next(len(each.version.files) for each in grown.project.ls() if each.name == "cleaned")
        catalog = sum(path.stat().st_size for path in grown.root.glob(".headwater/catalog*"))
        times = f"{after * 1000:.1f} ms", f"{anew * 1000:.1f} ms", f"{after / anew:.2f}"
        return f"{count:,} of {rows:,} rows", files, *times, f"{catalog / 1e6:.1f} MB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000, help="0 skips the refresh")
    parser.add_argument("--formats", nargs="+", choices=["csv", "parquet"], default=["csv", "parquet"])
    parser.add_argument("--appends", type=int, default=1000, help="0 skips the reads")
    parser.add_argument("--append-rows", type=int, default=1000)
    sizes = parser.parse_args()
    if sizes.rows:
        header = ["Source", "Rows", "`--force`", "1% more rows", "Times as fast"]
        table(header, (refresh(sizes.rows, kind) for kind in sizes.formats))
    if sizes.appends:
        header = ["Appends", "Files", "Read", "Read of a fresh build", "Ratio", "Catalog"]
        table(header, [appends(sizes.appends, sizes.append_rows)])
