"""Turns the present version into one with the new rows, where their order is free, by changing as little as it can."""

import os
from dataclasses import replace

from headwater.run.engines.duckdb.engine import Session
from headwater.run.execution.piece_search import sample_of, telling_columns
from headwater.run.runners import append, exact_values
from headwater.run.runners.changed_rows import changed_pieces, changed_rows
from headwater.run.runners.context import StepContext
from headwater.run.runners.row_marks import marked
from headwater.sql_text import identifier
from headwater.store import Content, StoredFile
from headwater.store.pieces import pieces_of

SECONDS_PER_VALUE = 100e-9  # for all of it: to group by every column is slow
_SAMPLE_ROWS = 4096  # of each sample piece


def patched(context: StepContext, session: Session, new: Content, present: Content) -> Content | None:
    """None if less than a third of the rows would stay in their pieces.

    Hashes choose the rows to drop and to add. The result is then compared with the new rows exactly.
    """
    if _is_mostly_changed(session, new, present):
        return None
    uneven, row_hash = f"__uneven_{os.urandom(8).hex()}", exact_values.row_hash(new.columns, "own")
    old_rows, new_rows = (f"({session.select(each)}) AS own" for each in (present, new))
    session.is_spent = True
    session.cursor.execute(
        f"CREATE TEMP TABLE {uneven} AS SELECT hash FROM (SELECT {row_hash}, -1 FROM {old_rows} UNION ALL"
        f" SELECT {row_hash}, 1 FROM {new_rows}) AS sides(hash, side) GROUP BY hash HAVING sum(side) <> 0"
    )
    is_uneven = f"SEMI JOIN {uneven} AS uneven ON {row_hash} = uneven.hash"
    found = marked(session, pieces_of(present), present.columns, is_uneven)
    if 3 * ((present.rows or 0) - sum(each.piece.rows for each in found)) < (new.rows or 0):
        return None
    added = append.stored(context, session, present, f"SELECT own.* FROM {new_rows} {is_uneven}")
    result = append.replace_marked(context, session, present, found, added)
    differences = changed_rows(session, changed_pieces(result, new), new.columns)
    if session.cursor.execute(f"SELECT 1 FROM ({differences}) LIMIT 1").fetchall():
        return None
    files = [_untagged(file) for file in result.row_files] + [file for file in new.files if "is_memo" in file]
    return replace(new, files=files, digest=result.digest, parent=result.parent)


def _is_mostly_changed(session: Session, new: Content, present: Content) -> bool:
    """Whether each of a few sample pieces has lost one of its first rows."""
    sample, row_hash = sample_of(pieces_of(present)), exact_values.row_hash(new.columns, "own")
    column = telling_columns(session, sample[0], new.columns)[0]
    name = identifier(column.name)
    first_rows = " UNION ALL ".join(
        f"(SELECT {number} AS piece, own.{name} AS value, {row_hash} AS hash"
        f" FROM ({session.select_pieces([piece], new.columns)}) AS own LIMIT {_SAMPLE_ROWS})"
        for number, piece in enumerate(sample)
    )
    # The join lets DuckDB skip most of the other columns' values.
    near = f"SEMI JOIN sample ON own.{name} = sample.value" if exact_values.is_plain(column) else ""
    ((changed,),) = session.cursor.execute(
        f"WITH sample AS MATERIALIZED ({first_rows}) SELECT count(DISTINCT piece) FROM sample"
        f" ANTI JOIN (SELECT {row_hash} AS hash FROM ({session.select(new)}) AS own {near}) USING (hash)"
        " WHERE value IS NOT NULL"
    ).fetchall()
    return bool(changed == len(sample))


def _untagged(file: StoredFile) -> StoredFile:
    """What the file was once made from says nothing of the table that it is in now."""
    untagged = file.copy()
    untagged.pop("of", None)
    return untagged
