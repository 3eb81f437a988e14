"""Stores rows that are to be a part of a table."""

from collections import defaultdict

from headwater.run.engines.duckdb.engine import Session
from headwater.run.engines.duckdb.namespace import Written
from headwater.run.runners import append
from headwater.run.runners.context import StepContext
from headwater.scan.sql.slicing.rewriting import PIECE
from headwater.store import Content, StoredFile, parquet

_FLUSH_ROWS = 30_000  # what each thread gathers before it sorts rows into their files; more is slower


def file_of(context: StepContext, like: Content, written: Written) -> StoredFile:
    """Unlike `append.fitted`, it stores an empty file too."""
    (file,) = append.fitted(context, like, written) or context.keep(like.dataset, written).files
    return file


def write_apart(context: StepContext, session: Session, like: Content, query: str) -> dict[int, list[StoredFile]]:
    """The files of the rows with each number in the query's last column, PIECE, which they do not hold."""
    relation = session.relation(query)
    columns = parquet.columns_of(relation)
    layout = f"PARTITION_BY {PIECE}, RETURN_STATS"
    statement = parquet.copy_statement(query, session.engine.aside(), columns, relation.types, layout)
    session.cursor.execute(f"SET partitioned_write_flush_threshold = {_FLUSH_ROWS}")
    files = session.cursor.execute(statement).fetchall()
    found = defaultdict(list)
    for path, rows, _, _, _, partition, *_ in files:
        found[int(partition[PIECE])].append(file_of(context, like, Written(path, columns[:-1], rows)))
    return dict(sorted(found.items()))
