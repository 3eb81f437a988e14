"""Many small queries at once. DuckDB gives a query on one piece little more than one core."""

from collections.abc import Callable, Sequence
lazy from concurrent.futures import ThreadPoolExecutor

import duckdb

from headwater.run.engines.duckdb.engine import Session
from headwater.run.engines.duckdb.namespace import Written
from headwater.run.runners.context import StepContext
from headwater.store import parquet


def on_all_cores[Item, Result](
    context: StepContext, session: Session, work: Callable[[Session, Item], Result], items: Sequence[Item]
) -> list[Result]:
    """The results in the order of `items`. `work` may get another session, which sees none of this one's tables."""
    if len(items) < 2:
        return [work(session, item) for item in items]

    def in_own_session(item: Item) -> Result:
        if context.attempt.stopped.is_set():  # a short query may end before the next interrupt comes
            raise duckdb.InterruptException("Interrupted!")
        with context.engines.duckdb().session() as own, context.attempt.interruptible(own.interrupt):
            return work(own, item)

    cores = session.cursor.execute("SELECT current_setting('threads')").fetchall()[0][0]
    with ThreadPoolExecutor(cores) as pool:
        return list(pool.map(in_own_session, items))


def write_all(context: StepContext, session: Session, queries: list[str]) -> list[Written]:
    """The queries have the same columns, so only the first is bound to learn them. An error cancels the rest."""
    relation = session.relation(queries[0])
    columns, types = parquet.columns_of(relation), relation.types

    def write(own: Session, query: str) -> Written | None:
        path = context.aside(".parquet")
        try:
            ((rows,),) = own.cursor.execute(parquet.copy_statement(query, path, columns, types)).fetchall()
        except duckdb.OutOfMemoryException:  # it is tried again alone
            return None
        return Written(path, columns, rows)

    written = on_all_cores(context, session, write, queries)
    return [each or session.write(query) for each, query in zip(written, queries, strict=True)]
