"""Sessions on one DuckDB database, in which a step's inputs go by their names."""

import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

lazy import duckdb

from headwater.code.file_digests import FileDigests
from headwater.config import Settings
from headwater.errors import StepError
from headwater.programs import Program
from headwater.run.engines.duckdb.database import DuckDatabase
from headwater.run.engines.duckdb.namespace import Namespace
from headwater.run.engines.duckdb.prepared import Prepared, SqlCode
from headwater.run.engines.folders import copy_folder
from headwater.sql_text import file_list, literal
from headwater.store import Built, Content, Store
from headwater.store.states import ViewDefinition
lazy from headwater.tables import Table


class Session(Namespace):
    """A namespace that can also read views, by running their SQL."""

    def __init__(self, engine: DuckDatabase, catalog: str, cursor: duckdb.DuckDBPyConnection | None = None) -> None:
        super().__init__(engine, catalog, cursor)
        self._view_catalogs: dict[str, str] = {}  # the catalog of each view in use, by its digest

    def select(self, version: Content, after: int = 0) -> str:
        if version.view is None:
            return super().select(version, after)
        assert isinstance(version, Built)
        if version.digest not in self._view_catalogs:
            self._define(version, version.view)
        return f"FROM {self._view_catalogs[version.digest]}.main.__view"

    def _define(self, version: Built, view: ViewDefinition) -> None:
        """A view has a catalog to itself, as its names may stand for other versions than its reader's do."""
        self.is_spent = True
        inner = Session(self.engine, f"__view_{os.urandom(8).hex()}", self.cursor)
        inner._view_catalogs = self._view_catalogs
        self._view_catalogs[version.digest] = inner._catalog
        _refuse_changed_files(version, view, FileDigests(self.engine.store.home))
        self.engine.opened.update(path for found in view.matches.values() for path in found.values())
        program = Program(
            view.query, view.macros, tables=view.tables, file_tables=view.file_tables, is_staged=view.is_staged
        )
        code = SqlCode(program, view.file, view.variables)
        prepared = Prepared(inner, code, self.engine.store.inputs_of(version), view.matches)
        inner.bind({("__view",): prepared.named(prepared.text(view.query))})
        self.cursor.execute(f"USE {self._catalog}")

    def table(self, version: Content, after: int = 0) -> Table:
        """A version as user code gets it."""
        query, store, folder = self.select(version, after), self.engine.store, self.engine.aside()
        return Table(lambda: self.cursor.sql(query), lambda: copy_folder(store, version, folder))

    def confine(self, paths: Iterable[str] = ()) -> None:
        """A SELECT can call a function that writes a file. From now on, only these and its inputs can be opened."""
        paths = [*paths, *self.engine.opened]
        files = f"[{', '.join(map(literal, paths))}] || {file_list(paths)}"  # DuckDB checks the glob, then its match
        self.cursor.execute(
            f"SET allowed_paths = ({files})::VARCHAR[]; SET allowed_directories = [{literal(self.engine.scratch)}];"
            " SET enable_external_access = false"
        )

    def close(self) -> None:
        catalogs = (self._catalog, *self._view_catalogs.values())
        try:
            self.cursor.execute("USE memory" + "".join(f"; DETACH {each}" for each in catalogs))
            self.cursor.close()
        except duckdb.Error:  # it was interrupted, or the engine is closed: either way its memory goes with the batch
            return


def _refuse_changed_files(version: Built, view: ViewDefinition, file_digests: FileDigests) -> None:
    """A view keeps no copy of its files. With other content, it would show rows that no check or fingerprint saw."""
    for found in view.matches.values():
        for name, path in found.items():
            if not os.path.isfile(path) or file_digests.digest(path) != version.recipe["files"][name]:
                hint = f"run `headwater build {version.dataset}`; as a table, it would keep its rows"
                raise StepError(f"{name} has changed since the view `{version.dataset}` was built", hint)


class Engine(DuckDatabase):
    """Lends out sessions. One that holds only views is lent again, which spares most steps the setting up."""

    def __init__(self, store: Store, settings: Settings, scratch: str) -> None:
        super().__init__(store, settings, scratch)
        self._idle: list[Session] = []
        self._numbers = itertools.count()

    @contextmanager
    def session(self) -> Iterator[Session]:
        with self._lock:
            session = self._idle.pop() if self._idle else Session(self, f"__step_{next(self._numbers)}")
        try:
            yield session
        except BaseException:
            session.is_spent = True
            raise
        finally:
            if session.is_spent:
                session.close()
            else:
                session.warnings.clear()
                self._idle.append(session)
