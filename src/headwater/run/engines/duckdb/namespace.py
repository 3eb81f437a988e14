"""A DuckDB cursor with a catalog of its own, in which names stand for queries."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from importlib import import_module
from typing import NamedTuple

lazy import duckdb

from headwater.columns import Column
from headwater.run.engines.duckdb.database import DuckDatabase
from headwater.sql_text import qualified
from headwater.store import Content, parquet, piece_scans
from headwater.store.pieces import Piece
from headwater.tables import with_unique_names


class Written(NamedTuple):
    """A table in scratch space."""

    path: str
    columns: list[Column]
    rows: int


class Namespace:
    def __init__(self, engine: DuckDatabase, catalog: str, cursor: duckdb.DuckDBPyConnection | None = None) -> None:
        self.engine, self._catalog = engine, catalog
        self._cursor = cursor or engine.connection.cursor()
        self._cursor.execute(f"SET enable_progress_bar = false; ATTACH ':memory:' AS {catalog}; USE {catalog}")
        self.is_spent = False  # it holds more than views, so the next step must not inherit it
        self._views: dict[str, str] = {}
        self.warnings: list[str] = []  # about the files that SQL has read in it

    @property
    def catalog(self) -> str:
        return self._catalog

    @cached_property
    def cursor(self) -> duckdb.DuckDBPyConnection:
        """With all its methods. The package `duckdb` adds those that make relations, such as `sql`.

        Importing it is a fifth of a small build, so a step that only binds names and writes a query uses `_cursor`.
        """
        import_module("duckdb")
        return self._cursor

    def select(self, version: Content, after: int = 0) -> str:
        """A query for a version's rows, or for those `after` so many."""
        paths: list[str] = []
        for file in version.row_files:
            if not paths and 0 < file["rows"] <= after:
                after -= file["rows"]
            else:
                paths.append(self.engine.store.files.path(file))
        self.engine.opened.update(paths)
        return parquet.select(paths, version.columns) + (f" OFFSET {after}" if after else "")

    def select_pieces(self, pieces: Sequence[Piece], columns: Sequence[Column], numbered: str | None = None) -> str:
        """A query for the rows of these pieces, in order. The column `numbered` has each piece's place among them."""
        runs = [(self.engine.store.files.path(piece.file), piece) for piece in pieces]
        self.engine.opened.update(path for path, _ in runs)
        return piece_scans.select(runs, columns, numbered)

    def bind(self, queries: Mapping[tuple[str, ...], str]) -> None:
        """Let each name stand for its query."""
        statements = []
        for parts, query in queries.items():
            name = qualified(parts)
            if self._views.get(name.lower()) != query:
                statements += self.schemas(parts[:-1])
                statements.append(f"CREATE OR REPLACE VIEW {name} WITH (defer_binding) AS {query}")
                self._views[name.lower()] = query
        if statements:
            self._cursor.execute(";".join(statements))

    def clear(self) -> None:
        """Forget the views of earlier steps, for one that creates things of its own."""
        self.is_spent = True
        if self._views:
            catalog, self._views = self._catalog, {}
            self.cursor.execute(f"USE memory; DETACH {catalog}; ATTACH ':memory:' AS {catalog}; USE {catalog}")

    def schemas(self, parts: Sequence[str]) -> list[str]:
        paths = [[self._catalog, *parts[: count + 1]] for count in range(len(parts))]
        return [f"CREATE SCHEMA IF NOT EXISTS {qualified(path)}" for path in paths]

    def relation(self, query: str) -> duckdb.DuckDBPyRelation:
        """Bind a query. A relation's error has no line, so DESCRIBE raises it again with one."""
        try:
            return with_unique_names(self.cursor.sql(query))
        except duckdb.BinderException, duckdb.CatalogException:
            self.cursor.execute(f"DESCRIBE {query}")
            raise

    def describe(self, query: str, collated: bool, relation: duckdb.DuckDBPyRelation | None = None) -> list[Column]:
        columns = parquet.columns_of(self.relation(query) if relation is None else relation)
        return parquet.with_collations(columns, self.cursor, query) if collated else columns

    def write(self, query: str, collated: bool = False) -> Written:
        path = self.engine.aside(".parquet")
        if not collated and (written := self._write_if_plain(query, path)):
            return written
        relation = self.relation(query)
        columns = self.describe(query, collated, relation)
        copy = partial(parquet.copy_statement, query, path, columns, relation.types)
        try:
            counts = self.cursor.execute(copy()).fetchall()
        except duckdb.OutOfMemoryException:  # the row groups being written cannot spill
            counts = self.cursor.execute(copy(parquet.IN_SMALL_GROUPS)).fetchall()
        return Written(path, columns, counts[0][0])

    def _write_if_plain(self, query: str, path: str) -> Written | None:
        """None if the query must be bound first, or written in smaller groups."""
        try:
            plain = parquet.write_if_plain(self._cursor, query, path)
        except duckdb.OutOfMemoryException:
            return None
        return Written(path, *plain) if plain else None

    def interrupt(self) -> None:
        try:
            self._cursor.interrupt()
        except duckdb.Error:  # it was closed meanwhile
            return
