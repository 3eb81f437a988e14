"""Keeps a source's files, as they are now, as a version."""

from __future__ import annotations

import os
import re

from headwater.connectors.files import load
from headwater.run import folders
from headwater.run.job import Job, table_version
from headwater.store import StoredFile, Version


def run(job: Job) -> list[Version]:
    transform = job.transform
    ((pattern, files),) = job.verdict.matches.items()
    if transform.spec.kind == "files":
        base = os.path.dirname(re.split(r"[*?\[]", os.path.expanduser(pattern))[0]) or "."
        return [folders.keep(job, transform.target, "files", folders.take_source(job, files, base))]
    digest_of = {path: job.verdict.recipe["files"][name] for name, path in files.items()}
    with job.session() as session:
        before = job.present.get(transform.target)
        aside = session.engine.aside
        loaded = load(session.cursor, files, transform.spec, aside, session.write, before.columns if before else None)
        stored: list[StoredFile] = []
        for path, rows in zip(loaded.paths, loaded.rows, strict=True):
            if path in digest_of:  # the user's own Parquet file: a copy of it is the version
                stored.append(job.copy_in(path, digest_of[path], ".parquet"))
            else:
                stored.append(job.store.files.take(path))
            stored[-1]["rows"] = rows
    return [table_version(transform.target, loaded.columns, stored, {"read": loaded.notes})]
