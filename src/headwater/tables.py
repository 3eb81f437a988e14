"""A table as user code meets it, in whichever library the user likes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from headwater.errors import StepError, require
from headwater.quoting import fold, identifier

if TYPE_CHECKING:
    from pathlib import Path

    import duckdb


class Table:
    """The rows of a dataset or query. Nothing is read until one of these methods asks."""

    def __init__(
        self, relation: Callable[[], duckdb.DuckDBPyRelation], folder: Callable[[], Path] | None = None
    ) -> None:
        self._relation, self._folder = relation, folder
        self.interrupt: Callable[[], None] = lambda: None  # stops a read that another thread is making
        self.to_spark: Callable[[Sequence[str] | None], Any] | None = None  # given the columns that are wanted
        self.is_incremental = False  # it holds only the rows that were added since the transform last ran

    @property
    def path(self) -> Path:
        """The folder of a model or media set, whose rows list its files."""
        if not self._folder:
            raise StepError("this is a table, and has no .path", "read it with .duckdb() or .arrow()")
        return self._folder()

    def duckdb(self) -> duckdb.DuckDBPyRelation:
        return self._relation()

    def only(self, columns: Sequence[str] | None) -> Table:
        if not columns:
            return self
        table = Table(lambda: self.duckdb().project(", ".join(map(identifier, columns))))
        if to_spark := self.to_spark:
            table.to_spark = lambda fewer: to_spark(fewer or columns)
        return table

    def spark(self) -> Any:
        if not self.to_spark:
            raise StepError("only a step that runs on Spark has .spark()", 'give its @transform engine="spark"')
        return self.to_spark(None)

    def arrow(self) -> Any:
        require("pyarrow", "pyarrow")
        return self.duckdb().to_arrow_table()

    def pandas(self) -> Any:
        require("pandas", "pandas")
        return self.duckdb().df()

    def polars(self) -> Any:
        require("polars", "polars")
        require("pyarrow", "pyarrow")
        return self.duckdb().pl()

    def rows(self) -> list[dict[str, Any]]:
        return self.duckdb().to_dicts()

    @property
    def columns(self) -> list[str]:
        return self.duckdb().columns

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        return self.duckdb().__arrow_c_stream__(requested_schema)


def as_relation(table: Any, connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyRelation:
    """Whatever user code calls a table, as a relation. One that is a relation already keeps its own connection."""
    import duckdb

    if isinstance(table, Table):
        return table.duckdb()
    if isinstance(table, duckdb.DuckDBPyRelation):
        return table
    library = type(table).__module__.partition(".")[0]
    if library == "pandas" and hasattr(table, "columns"):
        # A named index, as groupby leaves, is data; DuckDB would drop it.
        levels = [name for name in table.index.names if name is not None and name not in table.columns]
        table = table.reset_index(levels) if levels else table
        refuse_repeats(list(map(str, table.columns)))
        return connection.from_df(table)
    if library == "polars" and hasattr(table, "collect"):
        table = table.collect()
    if not hasattr(table, "__arrow_c_stream__"):
        raise StepError(
            f"expected a table, and got {'None' if table is None else 'a ' + type(table).__name__}",
            "give a DuckDB relation, a pandas or Polars frame, or anything with an Arrow stream",
        )
    if library == "pyarrow" and hasattr(table, "schema"):
        refuse_repeats(table.schema.names)
    return connection.from_arrow(table)


def refuse_repeats(columns: list[str]) -> None:
    """DuckDB would rename the second of two columns of one name without a word."""
    seen: set[str] = set()
    for name in map(fold, columns):
        if name in seen:
            raise StepError(
                f"the result has two columns named `{name}`", "rename one, or leave it out (in SQL: EXCLUDE or USING)"
            )
        seen.add(name)
