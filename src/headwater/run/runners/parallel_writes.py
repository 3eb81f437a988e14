"""Writes many queries to a file each, several at once, as one short query seldom keeps all cores busy."""

import os
from concurrent.futures import ThreadPoolExecutor

import duckdb

from headwater.run.engines.duckdb.engine import Session
from headwater.run.engines.duckdb.namespace import Written
from headwater.run.runners.context import StepContext
from headwater.store import parquet

_MOST_WRITERS = 4


def write_all(context: StepContext, session: Session, queries: list[str]) -> list[Written]:
    """The queries have the same columns, so only the first is bound to learn them. An error cancels the rest."""
    engine, relation = context.engines.duckdb(), session.relation(queries[0])
    columns, types = parquet.columns_of(relation), relation.types

    def write(query: str) -> Written | None:
        path = engine.aside(".parquet")
        with engine.session() as own, context.attempt.interruptible(own.interrupt):
            try:
                ((rows,),) = own.cursor.execute(parquet.copy_statement(query, path, columns, types)).fetchall()
            except duckdb.OutOfMemoryException:  # it is tried again alone
                return None
        return Written(path, columns, rows)

    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MOST_WRITERS)) as pool:
        written = list(pool.map(write, queries))
    return [each or session.write(query) for each, query in zip(written, queries, strict=True)]
