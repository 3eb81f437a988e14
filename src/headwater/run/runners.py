"""Hands a step to its runner. Each is a module with `run(job) -> list[Version]`, imported when it is first needed."""

from __future__ import annotations

from dataclasses import replace
from importlib import import_module

from headwater.run.job import Job, renewed
from headwater.store import Version


def run_step(job: Job) -> list[Version]:
    transform = job.transform
    name = (
        "views"
        if transform.is_view
        else "incremental"
        if transform.incremental and transform.kind == "sql"
        else "spark.sql"
        if transform.engine == "spark" and transform.kind == "sql"
        else transform.kind
    )
    run = import_module(f"headwater.run.{name}").run
    if job.verdict.seen_rows is None:
        versions: list[Version] = run(job)
        return versions

    from headwater.run.growing import OtherColumns

    in_full = replace(job, verdict=replace(job.verdict, seen_rows=None))
    try:
        versions = list(map(renewed, run(job)))
    except OtherColumns as obstacle:
        if transform.kind == "python" and any(version.details for version in job.present.values()):
            raise  # it may not get again what it has accumulated
        job.verdict.reason = f"runs in full, as {obstacle.problem.message}"
        return run_step(in_full)
    if job.verdict.verify:
        from headwater.run.verifying import compare

        for incremental, full in zip(versions, run(in_full), strict=True):
            compare(job, incremental, full)
    return versions
