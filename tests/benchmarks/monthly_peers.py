"""The peers on the monthly TPC-H pipeline: rebuilding what lies below the files, and with incremental models by hand.

The incremental models are told which month changed. They read only its files, rely on an order's lines being in the
order's own month, and keep partial sums for the marts, none of which Headwater is told.
"""

import calendar
from dataclasses import replace

import layouts
from pipelines import spelled, write

_MONTH_OF_FILE = "strptime(parse_filename(filename, true), '%Y-%m')::DATE"
_BY_MONTH = {  # `{wanted}` becomes a test that a date is in the months that are run
    "sales": "SELECT l.order_id, l.part_id, o.customer_id, o.ordered, o.priority, l.quantity, l.revenue, l.shipped, l.ship_mode, l.flag, c.segment, c.nation, l.batch FROM <stg_lines> AS l JOIN <stg_orders> AS o ON l.order_id = o.order_id JOIN <stg_customers> AS c ON o.customer_id = c.customer_id WHERE l.batch {wanted} AND o.batch {wanted}",
    "order_totals": "SELECT order_id, customer_id, ordered, sum(revenue) AS revenue, count(*) AS line_count, batch FROM <sales> WHERE batch {wanted} GROUP BY order_id, customer_id, ordered, batch",
    "monthly_nation": "SELECT nation, batch, sum(revenue) AS revenue FROM <sales> WHERE batch {wanted} GROUP BY 1, 2",
    "brand_months": "SELECT p.brand, s.flag, s.batch, sum(s.revenue) AS revenue FROM <sales> AS s JOIN <stg_parts> AS p ON s.part_id = p.part_id WHERE s.batch {wanted} GROUP BY 1, 2, 3",
    "delay_months": "SELECT ship_mode, priority, batch, max(shipped - ordered) AS worst_days, count(*) AS line_count FROM <sales> WHERE batch {wanted} GROUP BY 1, 2, 3",
}
_TOTALS = {
    "brand_returns": "SELECT brand, flag, sum(revenue) AS revenue FROM <brand_months> GROUP BY 1, 2",
    "shipping_delay": "SELECT ship_mode, priority, max(worst_days) AS worst_days, sum(line_count) AS line_count FROM <delay_months> GROUP BY 1, 2",
}


def _incremental_models(pipeline):
    staged = {}
    for name in ("stg_lines", "stg_orders"):
        columns, source = pipeline.models[name].strip().split(" FROM ")
        files = f"read_parquet('{pipeline.sources[source[1:-1]]}', filename = true)"
        staged[name] = f"{columns}, {_MONTH_OF_FILE} AS batch FROM {files} WHERE {_MONTH_OF_FILE} {{wanted}}"
    return staged | _BY_MONTH


def dbt_by_month(pipeline, root):
    layouts.dbt(replace(pipeline, models=pipeline.models | _TOTALS), root)
    wanted = "{% if is_incremental() %} = DATE '{{ var('month') }}-01' {% else %} IS NOT NULL {% endif %}"
    forget = "{% if is_incremental() %} DELETE FROM {{ this }} WHERE batch = DATE '{{ var('month') }}-01' {% endif %}"
    config = f"""{{{{ config(materialized='incremental', incremental_strategy='append', pre_hook="{forget}") }}}}\n"""
    for name, sql in _incremental_models(pipeline).items():
        write(
            root / f"models/{name}.sql",
            config + spelled(pipeline, sql.replace("{wanted}", wanted), "{{{{ ref('{name}') }}}}"),
        )


def sqlmesh_by_month(pipeline, root):
    layouts.sqlmesh(replace(pipeline, models=pipeline.models | _TOTALS), root)
    kind = "kind INCREMENTAL_BY_TIME_RANGE (time_column batch), cron '@monthly', start '1992-01-01', end '1998-12-31'"
    for name, sql in _incremental_models(pipeline).items():
        query = spelled(pipeline, sql.replace("{wanted}", "BETWEEN @start_date AND @end_date"), "m.{name}")
        write(root / f"models/{name}.sql", f"MODEL (name m.{name}, {kind});\n{query}")


def _restate(month):
    last = calendar.monthrange(*map(int, month.split("-")))[1]
    return f"{_SQLMESH} -r m.stg_lines -r m.stg_orders --start {month}-01 --end {month}-{last}"


_SQLMESH, _SQB = "sqlmesh plan --auto-apply --no-prompts", "sqb build --no-sql-analysis --concurrency 2"
_BELOW = "-s stg_lines+ -s stg_orders+"
PEERS = {  # the tool, its layout, its first build, and its command for a month that has changed
    "sqlbuild, rebuilding": ("sqlbuild", layouts.sqlbuild, _SQB, lambda month: f"{_SQB} {_BELOW}"),
    "dbt, rebuilding": ("dbt", layouts.dbt, "dbt run", lambda month: f"dbt run {_BELOW}"),
    "dbt, by month": ("dbt", dbt_by_month, "dbt run", lambda month: f'dbt run {_BELOW} --vars {{"month":"{month}"}}'),
    "sqlmesh, by month": ("sqlmesh", sqlmesh_by_month, _SQLMESH, _restate),
}
