"""Writes a query's rows as files of about one piece each, so that a later change rewrites little."""

import duckdb

from headwater.run.engines.duckdb.engine import Session
from headwater.run.engines.duckdb.namespace import Written
from headwater.store import parquet, pieces

_ROW_GROUP = 122_880  # DuckDB's default
_SMALL_ROW_GROUP = 8192


def write_pieces(session: Session, query: str, in_order: bool = True) -> list[Written]:
    """There is at least one, which may be empty. To keep a join's rows `in_order`, DuckDB runs it on one core."""
    relation = session.relation(query)
    columns = parquet.columns_of(relation)

    def copy(group: int) -> list[Written]:
        group = min(group, pieces.PIECE_ROWS)
        sizes = f"ROW_GROUP_SIZE {group}, ROW_GROUPS_PER_FILE {pieces.PIECE_ROWS // group}"
        layout = f"{sizes}, PRESERVE_ORDER {in_order}, RETURN_STATS"
        statement = parquet.copy_statement(query, session.engine.aside(), columns, relation.types, layout)
        files = session.cursor.execute(statement).fetchall()
        files.sort(key=lambda file: (len(file[0]), file[0]))  # data_9 comes before data_10
        return [Written(path, columns, rows) for path, rows, *_ in files]

    try:
        return copy(_ROW_GROUP)
    except duckdb.OutOfMemoryException:  # the row groups being written cannot spill
        return copy(_SMALL_ROW_GROUP)
