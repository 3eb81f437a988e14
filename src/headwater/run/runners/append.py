"""New versions that share the files of the present one: by adding rows, or by replacing some."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from headwater import digests
from headwater.columns import Column
from headwater.errors import StepError
from headwater.run.engines.duckdb.engine import Session
from headwater.run.engines.duckdb.namespace import Written
from headwater.run.runners.context import StepContext
from headwater.run.runners.parallel import on_all_cores
from headwater.run.runners.piece_files import write_pieces
from headwater.run.runners.row_marks import Marked, pieces_with_keys, unmarked_rows
from headwater.store import Content, StoredFile, Version, parquet
from headwater.store.pieces import groups_to_join, pieces_in
from headwater.store.versions import same_rows


class NotIncremental(StepError):
    """The new rows cannot join the present version, so the step must run in full."""


def append(context: StepContext, session: Session, present: Content, query: str) -> Content:
    """`present` with the rows of `query` at its end."""
    return extend(context, session, present, stored(context, session, present, query))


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
    columns: Sequence[str],
    keys_query: str | None = None,
) -> Content:
    """Drop the rows whose `columns` match a row of `keys_query`, by default of `query`, and add the rows of `query`."""
    added = stored(context, session, present, query)
    keys = keys_query or parquet.select([context.store.files.path(file) for file in added], present.columns)
    return replace_marked(context, session, present, pieces_with_keys(session, present, columns, keys), added)


def replace_marked(
    context: StepContext, session: Session, present: Content, found: Sequence[Marked], added: list[StoredFile]
) -> Content:
    """`present` without the rows that were `found` among its pieces, and with `added` at its end.

    The other rows keep their order, and the other pieces their ids. Memos are dropped if any row is.
    """
    if not found:
        return extend(context, session, present, added)
    touched, places = {each.place: each for each in found}, itertools.count()
    entries: list[StoredFile | Marked] = []
    for file in present.row_files:
        own = {next(places): piece for piece in pieces_in(file)}
        if touched.keys().isdisjoint(own):
            entries.append(file)
        else:  # a piece cannot be taken out of a file, so each gets its own
            entries += [touched.get(place) or Marked(place, piece, 0) for place, piece in own.items()]

    def rewritten(session: Session, each: Marked) -> list[StoredFile]:
        if each.found == each.piece.rows:
            return []
        if each.marks:
            return context.keep(present.dataset, session.write(unmarked_rows(session, each, present.columns))).files
        written = session.write(session.select_pieces([each.piece], present.columns))
        return [file | {"pieces": [each.piece.span]} for file in context.keep(present.dataset, written).files]

    made = iter(on_all_cores(context, session, rewritten, [each for each in entries if isinstance(each, Marked)]))
    files = [file for each in entries for file in (next(made) if isinstance(each, Marked) else [each])] + added
    return _version(context, session, present, files, [file["name"] for file in files] + ["replaced"])


def stored(
    context: StepContext, session: Session, present: Content, query: str, in_order: bool = True
) -> list[StoredFile]:
    """Store the rows of `query`, which are to join `present`, in files of about one piece each."""
    return [file for written in write_pieces(session, query, in_order) for file in fitted(context, present, written)]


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
    rows = sum(file["rows"] for file in files if "is_memo" not in file)
    return Content(dataset=present.dataset, digest=digest, rows=rows, columns=present.columns, files=files)


def compacted(context: StepContext, session: Session, like: Content, files: list[StoredFile]) -> list[StoredFile]:
    """The same rows in the same order, with a long run of small files joined."""
    memos, files = [file for file in files if "is_memo" in file], [file for file in files if "is_memo" not in file]
    groups = (files[group.start : group.stop] for group in groups_to_join([file["rows"] for file in files]))
    return [joined(context, session, like, group) for group in groups] + memos


def joined(context: StepContext, session: Session, like: Content, files: list[StoredFile]) -> StoredFile:
    """One file with the rows of these, which remembers its members."""
    members = [piece for file in files for piece in pieces_in(file)]
    if len(files) == 1 or not members:
        return files[0]
    written = session.write(session.select_pieces(members, like.columns))
    (file,) = context.keep(like.dataset, written).files
    return file | {"members": [piece.span for piece in members]}
