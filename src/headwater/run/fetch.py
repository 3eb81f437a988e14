"""A sync with a `url`: downloads what has changed, and reads it as a source file is read."""

from __future__ import annotations

import os
from urllib.parse import quote, urlsplit

from headwater import digests
from headwater.config.s3 import ACCESS
from headwater.config.secrets import expand, scrubber
from headwater.config.settings import Connection
from headwater.connectors import http, s3
from headwater.connectors.files import load
from headwater.errors import StepError
from headwater.formats import FORMATS, split_extension
from headwater.quoting import fold
from headwater.run.job import Job, table_version
from headwater.store import Version

_EXTENSIONS = {
    "text/csv": "csv",
    "application/csv": "csv",
    "text/plain": "txt",
    "text/tab-separated-values": "tsv",
    "application/json": "json",
    "application/jsonl": "jsonl",
    "application/x-ndjson": "jsonl",
    "application/vnd.apache.parquet": "parquet",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
    "application/zip": "zip",
}


def run(job: Job) -> list[Version]:
    options, settings, owner = job.transform.spec, job.resources.settings, job.transform.id
    connection = settings.connections.get(fold(options.connection or ""), Connection())
    is_s3 = options.url.startswith("s3://")
    url = expand(options.url, owner, str if is_s3 else lambda value: quote(value, safe=""))
    headers = {name: expand(value, owner) for name, value in connection.headers.items()}
    access = {name: expand(value, owner) for name in ACCESS if (value := getattr(connection, name))}
    allow_empty = options.allow_empty or settings.allow_empty

    before = job.present.get(job.transform.target)
    request = digests.of_value([job.verdict.fingerprint, url, headers, access.get("endpoint"), allow_empty])
    known = before.details["etags"] if before and before.details.get("request") == request else {}
    known = {} if job.verdict.forced else known
    if url.startswith("s3://"):
        answer = s3.get(url, access, known, job.aside, job.attempt.stopped.is_set)
    elif url.lower().startswith(("http://", "https://")):
        client = http.Client()
        with job.attempt.interruptible(client.interrupt):
            answer = client.get(url, headers, known, job.aside())
    else:
        raise StepError(f"{owner} cannot fetch its `url`", "begin it with https://, http:// or s3://")
    if answer is None:
        assert before
        return [before]
    downloads, tags = answer
    full = [each for each in downloads if os.path.getsize(each.path)]
    if not allow_empty and (not full or len(full) < len(downloads)):
        what = "answered with no bytes" if downloads else "matches no object"
        raise StepError(f"{options.url if is_s3 else 'the URL'} {what}", "if that can be right, set allow_empty = true")
    scrub, files = scrubber(settings), dict[str, str]()
    for number, each in enumerate(full):
        name = _named(each, options.format, scrub(each.names[0] or urlsplit(url).hostname or "").lstrip("/"))
        files[f"{number}/{name}" if name in files else name] = each.path
    with job.session() as session:
        loaded = load(session.cursor, files, options, job.aside, session.write, before.columns if before else None)
    stored = [job.store.files.take(path) for path in loaded.paths]
    for file, rows in zip(stored, loaded.rows, strict=True):
        file["rows"] = rows
    details = {"read": loaded.notes, "request": request, "etags": tags}
    return [table_version(job.transform.target, loaded.columns, stored, details)]


def _named(download: http.Download, format: str | None, shown: str) -> str:
    """A name for messages, whose extension tells the reader the format."""
    with open(download.path, "rb") as file:
        start = file.read(512)
    if download.content_type == "text/html" and start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise StepError("the server sent a web page, not data", "give the file's direct URL; it may need a login")
    names = [f"x.{format}"] if format else [*download.names, f"x.{_EXTENSIONS.get(download.content_type)}"]
    name = next((each for each in names if split_extension(each)[1]), None)
    if name is None:
        cause = f"`{format}` is not a format" if format else "cannot tell the format of the download"
        raise StepError(cause, f"set `format` to one of {', '.join(FORMATS)}")
    stem, _, packing = split_extension(name)
    extension = name[len(stem) :] + (".gz" if not packing and start.startswith(b"\x1f\x8b") else "")
    return shown if shown.endswith(extension) else (shown or "download") + extension
