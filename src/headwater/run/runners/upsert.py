"""`@incremental upsert`: of the rows that a query gives, the last of each key."""

from collections.abc import Sequence

from headwater.errors import StepError, did_you_mean
from headwater.names import fold
from headwater.programs import Incremental
from headwater.run.engines.duckdb.engine import Session
from headwater.sql_text import identifier


def refuse_unknown_columns(session: Session, how: Incremental, query: str, file: str) -> None:
    columns = session.relation(query).columns
    for name in (*how.get("key", ()), *how.get("order_by", ())):
        if fold(name) not in map(fold, columns):
            hint = did_you_mean(name, columns, "select it")
            raise StepError(f"@incremental names `{name}`, which the result lacks", hint, file)


def last_of_each_key(session: Session, how: Incremental, query: str) -> str:
    """Of rows that tie, the later one wins. Where the query has lost the input's order, their values decide."""
    order = [*how["order_by"], *(() if how["in_order"] else session.relation(query).columns), "__place"]
    window = f"PARTITION BY {_names(how['key'])} ORDER BY {_names(order, ' DESC NULLS LAST')}"
    numbered = f"SELECT *, row_number() OVER () AS __place FROM ({query}\n)"
    return f"SELECT * EXCLUDE (__place) FROM ({numbered}) QUALIFY row_number() OVER ({window}) = 1 ORDER BY __place"


def _names(columns: Sequence[str], suffix: str = "") -> str:
    return ", ".join(identifier(name) + suffix for name in columns)
