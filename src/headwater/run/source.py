"""Keeps a source's files, as they are now, as a version."""

from __future__ import annotations

import shutil

from headwater.connectors.files import load
from headwater.run.job import Job, table_version
from headwater.store import StoredFile, Version


def run(job: Job) -> list[Version]:
    transform = job.transform
    (files,) = job.verdict.matches.values()
    digest_of = {path: job.verdict.recipe["files"][name] for name, path in files.items()}
    with job.session() as session:
        before = job.present.get(transform.target)
        aside = session.engine.aside
        loaded = load(session.cursor, files, transform.spec, aside, session.write, before.columns if before else None)
        stored: list[StoredFile] = []
        for path, rows in zip(loaded.paths, loaded.rows, strict=True):
            if path in digest_of:  # the user's own Parquet file: a copy of it is the version
                copy = shutil.copyfile(path, aside())
                job.resources.confirm({path: digest_of[path]})
                stored.append(job.store.files.take(copy, digest=digest_of[path]))
            else:
                stored.append(job.store.files.take(path))
            stored[-1]["rows"] = rows
    return [table_version(transform.target, loaded.columns, stored, {"read": loaded.notes})]
