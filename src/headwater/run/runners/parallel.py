"""Many small queries at once. DuckDB gives a query on one piece little more than one core."""

from collections.abc import Callable, Sequence
lazy from concurrent.futures import ThreadPoolExecutor

import duckdb

from headwater.run.engines.duckdb.engine import Session
from headwater.run.runners.context import StepContext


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
