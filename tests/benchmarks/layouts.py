"""A pipeline as each raced tool wants it."""

import re
from dataclasses import replace

import pipelines
from pipelines import spelled, write


def _python(sql):
    """The columns and the input of a Python model; None for SQL."""
    match = re.fullmatch(r"python:\nSELECT (.*)FROM <(\w+)>", sql, re.DOTALL)
    return match and (match[1].replace("a.id", "id"), match[2])


def headwater(pipeline, root):
    pipelines.for_headwater(
        replace(pipeline, models={n: s for n, s in pipeline.models.items() if not _python(s)}), root
    )
    for name, sql in pipeline.models.items():
        if python := _python(sql):
            declaration = f"@transform(Output({name!r}), rows=Input({python[1]!r}))"
            body = f"def make(rows):\n    return rows.duckdb().project({python[0]!r})\n"
            write(
                root / f"transforms/{name}.py",
                f"from headwater import Input, Output, transform\n\n{declaration}\n{body}",
            )


def optimized(pipeline, root):
    """Headwater with the settings that `optimize --apply` left in the pipeline."""
    headwater(pipeline, root)
    write(root / "headwater.toml", pipeline.settings)


def dbt(pipeline, root):
    project = "name: race\nprofile: race\nflags: {send_anonymous_usage_stats: false}\n"
    write(root / "dbt_project.yml", project + "models: {race: {+materialized: table}}\n")
    write(root / "profiles.yml", "race: {target: dev, outputs: {dev: {type: duckdb, path: race.duckdb, threads: 2}}}\n")
    for name, sql in pipeline.models.items():
        if python := _python(sql):
            columns, read = python
            rows = (
                f"session.read_parquet('{pipeline.sources[read]}')"
                if read in pipeline.sources
                else f"dbt.ref({read!r})"
            )
            write(root / f"models/{name}.py", f"def model(dbt, session):\n    return {rows}.project({columns!r})\n")
        else:
            write(root / f"models/{name}.sql", spelled(pipeline, sql, "{{{{ ref('{name}') }}}}"))


def sqlmesh(pipeline, root):
    gateway = "gateways: {local: {connection: {type: duckdb, database: race.duckdb}}}\n"
    write(root / "config.yaml", gateway + "model_defaults: {dialect: duckdb}\ndisable_anonymized_analytics: true\n")
    for name, sql in pipeline.models.items():
        write(root / f"models/{name}.sql", f"MODEL (name m.{name}, kind FULL);\n" + spelled(pipeline, sql, "m.{name}"))


def sqlbuild(pipeline, root):
    write(
        root / "sqlbuild_project.toml",
        'name = "race"\nadapter = "duckdb"\ndefault_target = "dev"\n[connections.local]\ndatabase = "race.duckdb"\n'
        '[defaults]\nmaterialized = "table"\n[targets.dev]\nconnection = "local"\nschema = "dev"\n',
    )
    for name, sql in pipeline.models.items():
        write(
            root / f"models/{name}.sql",
            'MODEL (description "A raced model.");\n' + spelled(pipeline, sql, '__ref("{name}")'),
        )


def floor(pipeline, root):
    """No tool at all: one DuckDB connection writes each model to Parquet, in order."""
    model = "read_parquet('{name}.parquet')"
    steps = [f"COPY ({spelled(pipeline, sql, model)}) TO '{name}.parquet';" for name, sql in pipeline.models.items()]
    write(root / "steps.sql", "\n".join(steps))
    write(root / "run.py", "import duckdb\nduckdb.connect().execute(open('steps.sql').read())\n")
