"""New versions that share the files of the present one: by adding rows, or by replacing some."""

from dataclasses import replace

from headwater import digests
from headwater.columns import Column
from headwater.errors import StepError
from headwater.run.engines.duckdb.engine import Session
from headwater.run.engines.duckdb.namespace import Written
from headwater.run.runners.context import StepContext
from headwater.sql_text import identifier
from headwater.store import Content, StoredFile, Version, parquet
from headwater.store.pieces import groups_to_join, pieces_in
from headwater.store.versions import same_rows


class NotIncremental(StepError):
    """The new rows cannot join the present version, so the step must run in full."""


def append(context: StepContext, session: Session, present: Content, query: str) -> Content:
    """`present` with the rows of `query` at its end."""
    return extend(context, session, present, _stored(context, session, present, query))


def extend(context: StepContext, session: Session, present: Content, added: list[StoredFile]) -> Content:
    if not added:
        return same_rows(present)
    version = _version(context, session, present, present.files + added, [file["name"] for file in added])
    # Its first rows are exactly those of `present`, however its files are cut.
    return replace(version, parent=present.id) if isinstance(present, Version) else version


def replace_rows(
    context: StepContext,
    session: Session,
    present: Content,
    query: str,
    columns: list[str],
    keys_query: str | None = None,
) -> Content:
    """Drop the rows whose `columns` match a row of `keys_query`, by default of `query`, and add the rows of `query`."""
    files, added = context.store.files, _stored(context, session, present, query)
    keys = keys_query or parquet.select([files.path(file) for file in added], present.columns)
    matches = matching(columns)
    kept: list[StoredFile] = []
    for file in present.files:
        own = parquet.select([files.path(file)], present.columns)
        semi, anti = (f"FROM ({own}) AS own {how} JOIN ({keys}\n) AS keys ON {matches}" for how in ("SEMI", "ANTI"))
        is_touched = session.cursor.execute(f"SELECT 1 FROM ({semi}) LIMIT 1").fetchall()
        kept += _stored(context, session, present, anti) if is_touched else [file]
    if kept == present.files:
        return extend(context, session, present, added)
    return _version(context, session, present, kept + added, [file["name"] for file in kept + added] + ["replaced"])


def matching(columns: list[str]) -> str:
    return " AND ".join(f"own.{identifier(name)} IS NOT DISTINCT FROM keys.{identifier(name)}" for name in columns)


def _stored(context: StepContext, session: Session, present: Content, query: str) -> list[StoredFile]:
    return fitted(context, present, session.write(query))


def fitted(context: StepContext, present: Content, written: Written) -> list[StoredFile]:
    """Store rows that are to join `present`."""
    if _names_and_types(written.columns) != _names_and_types(present.columns):
        raise NotIncremental(
            f"the new rows have other columns than `{present.dataset}`", "rebuild it with --full-refresh"
        )
    return context.keep(present.dataset, written).files if written.rows else []


def _names_and_types(columns: list[Column]) -> list[tuple[str, str]]:
    return [(column.name, column.type) for column in columns]


def _version(
    context: StepContext, session: Session, present: Content, files: list[StoredFile], change: list[str]
) -> Content:
    files = compacted(context, session, present, files)
    digest = digests.of_value([present.digest, change])
    rows = sum(file["rows"] for file in files)
    return Content(dataset=present.dataset, digest=digest, rows=rows, columns=present.columns, files=files)


def compacted(context: StepContext, session: Session, like: Content, files: list[StoredFile]) -> list[StoredFile]:
    """The same rows in the same order, with a long run of small files joined."""
    groups = (files[group.start : group.stop] for group in groups_to_join([file["rows"] for file in files]))
    return [joined(context, session, like, group) for group in groups]


def joined(context: StepContext, session: Session, like: Content, files: list[StoredFile]) -> StoredFile:
    """One file with the rows of these, which remembers its members."""
    members = [piece for file in files for piece in pieces_in(file)]
    if len(files) == 1 or not members:
        return files[0]
    written = session.write(session.select_pieces(members, like.columns))
    (file,) = context.keep(like.dataset, written).files
    return file | {"members": [piece.span for piece in members]}
