"""Pipelines as data, so that the same work can be laid out for any tool.

A pipeline is its sources (name -> Parquet file) and its models (name -> SQL, in build order).
In the SQL, <name> stands for a table; each layout spells it in its tool's own way.
"""

import random
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import duckdb

TABLE = re.compile(r"<([a-z_][a-z0-9_]*)>")


@dataclass
class Pipeline:
    sources: dict[str, Path]
    models: dict[str, str]


def many_small(data: Path, count: int, seed: int = 1) -> Pipeline:
    """`count` models in ten layers over ten 2,000-row sources: the tool's own overhead dominates."""
    data.mkdir(parents=True, exist_ok=True)
    sources = {f"src_{i}": data / f"src_{i}.parquet" for i in range(10)}
    for i, path in enumerate(sources.values()):
        duckdb.sql(
            f"COPY (SELECT range AS id, (range * {i + 3}) % 17 AS grp, (range * {i + 7}) % 1000 AS amount,"
            f" 'n' || range % 50 AS label FROM range(2000)) TO '{path}'"
        )
    rng, models, previous = random.Random(seed), {}, list(sources)
    for layer in range(10):
        names = [f"m_{layer}_{i}" for i in range(count // 10)]
        for name in names:
            a, b = rng.sample(previous, 2)
            models[name] = (
                f"WITH per_group AS (\n  SELECT grp, max(amount) AS top FROM <{b}> GROUP BY grp\n)\n"
                f"SELECT a.id, a.grp, (a.amount + g.top + {rng.randrange(1000)}) % 1000 AS amount,\n"
                f"  CASE WHEN a.amount > {rng.randrange(1000)} THEN upper(a.label) ELSE lower(a.label) END AS label\n"
                f"FROM <{a}> AS a\nJOIN per_group AS g ON a.grp = g.grp\n"
            )
        previous = names
    return Pipeline(sources, models)


def tpch(data: Path, scale: float = 1) -> Pipeline:
    """A staging, fact and mart pipeline over TPC-H: the data dominates."""
    if not (data / "lineitem.parquet").exists():
        generator = Path(sys.executable).with_name("tpchgen-cli")
        subprocess.run([generator, "parquet", "-s", str(scale), "--output-dir", data], check=True)
    sources = {f"src_{t}": data / f"{t}.parquet" for t in ("lineitem", "orders", "customer", "part", "nation")}
    models = {
        "stg_lines": "SELECT l_orderkey AS order_id, l_partkey AS part_id, l_suppkey AS supplier_id, l_quantity AS quantity, l_extendedprice * (1 - l_discount) AS revenue, l_shipdate AS shipped, l_shipmode AS ship_mode, l_returnflag AS flag FROM <src_lineitem>",
        "stg_orders": "SELECT o_orderkey AS order_id, o_custkey AS customer_id, o_orderdate AS ordered, o_orderpriority AS priority FROM <src_orders>",
        "stg_customers": "SELECT c.c_custkey AS customer_id, c.c_name AS customer, c.c_mktsegment AS segment, n.n_name AS nation FROM <src_customer> AS c JOIN <src_nation> AS n ON c.c_nationkey = n.n_nationkey",
        "stg_parts": "SELECT p_partkey AS part_id, p_brand AS brand, p_type AS kind FROM <src_part>",
        "sales": "SELECT l.order_id, l.part_id, o.customer_id, o.ordered, o.priority, l.quantity, l.revenue, l.shipped, l.ship_mode, l.flag, c.segment, c.nation FROM <stg_lines> AS l JOIN <stg_orders> AS o ON l.order_id = o.order_id JOIN <stg_customers> AS c ON o.customer_id = c.customer_id",
        "order_totals": "SELECT order_id, customer_id, ordered, sum(revenue) AS revenue, count(*) AS line_count FROM <sales> GROUP BY order_id, customer_id, ordered",
        "customer_value": "SELECT customer_id, sum(revenue) AS revenue, count(*) AS order_count, min(ordered) AS first_order FROM <order_totals> GROUP BY customer_id",
        "monthly_nation": "SELECT nation, date_trunc('month', ordered) AS order_month, sum(revenue) AS revenue FROM <sales> GROUP BY 1, 2",
        "brand_returns": "SELECT p.brand, s.flag, sum(s.revenue) AS revenue FROM <sales> AS s JOIN <stg_parts> AS p ON s.part_id = p.part_id GROUP BY 1, 2",
        "shipping_delay": "SELECT ship_mode, priority, max(shipped - ordered) AS worst_days, count(*) AS line_count FROM <sales> GROUP BY 1, 2",
        "top_customers": "SELECT c.customer, c.segment, v.revenue FROM <customer_value> AS v JOIN <stg_customers> AS c ON v.customer_id = c.customer_id ORDER BY v.revenue DESC, c.customer LIMIT 100",
    }
    return Pipeline(sources, {name: sql + "\n" for name, sql in models.items()})


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def spelled(pipeline: Pipeline, sql: str, model: str, source: str = "read_parquet('{path}')") -> str:
    def spell(match: re.Match[str]) -> str:
        name = match[1]
        if name in pipeline.sources:
            return source.format(name=name, path=pipeline.sources[name])
        return model.format(name=name)

    return TABLE.sub(spell, sql)


def for_headwater(pipeline: Pipeline, root: Path) -> None:
    write(root / "headwater.toml", "")
    (root / "sources").mkdir(exist_ok=True)
    for name, path in pipeline.sources.items():
        if not (link := root / "sources" / f"{name}.parquet").exists():
            link.write_bytes(path.read_bytes())
    for name, sql in pipeline.models.items():
        write(root / "transforms" / f"{name}.sql", spelled(pipeline, sql, "{name}", "{name}"))
