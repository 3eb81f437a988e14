"""Writers of a table to each kind of destination."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

INTEGERS = {f"{sign}{size}" for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")}


class Outgoing(NamedTuple):
    cursor: DuckDBPyConnection
    query: str
    columns: list[tuple[str, str]]  # name and DuckDB type
    count: int  # type: ignore[assignment]
    check: Callable[[], None]  # raises once the step is cancelled or out of time

    def select(self, items: Sequence[str]) -> str:
        return f"SELECT {', '.join(items)} FROM ({self.query})"

    def rows(self, items: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        result = self.cursor.execute(self.select(items))
        while batch := result.fetchmany(4096):
            self.check()
            yield from batch


def is_exact_number(kind: str) -> bool:
    return kind in INTEGERS or (kind.startswith("DECIMAL") and not kind.endswith("]"))


def as_text(column: str, kind: str) -> str:
    """SQL for a value as text, with JSON for a nested one."""
    nested = kind.endswith("]") or kind.startswith(("STRUCT", "MAP", "TUPLE"))
    return f"CAST({f'to_json({column})' if nested else column} AS VARCHAR)"
