"""The catalog as a SQLite file in WAL mode, with a connection for each thread."""

import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any
lazy from urllib.parse import quote

from headwater.cache import make_home
from headwater.disk import flush_path
from headwater.errors import HeadwaterError
from headwater.store.catalog import migrations
from headwater.store.catalog.interface import Catalog, Parameters

_BUSY_SECONDS = 120
_CHECKPOINT_SECONDS = 3  # writers wait while a checkpoint waits for readers


class _Connection(sqlite3.Connection):
    def __del__(self) -> None:  # each belongs to a thread, and goes with it
        self.close()


class _ReadOnlyConnection(_Connection):
    """Reads a store where SQLite may not make its WAL files. It would never see a change, so it is used only once."""


class SQLiteCatalog(Catalog):
    def __init__(self, path: str) -> None:
        self.path = self.location = path
        self._home = os.path.dirname(path)
        self._thread = threading.local()

    def _connection(self, create: bool = False) -> sqlite3.Connection | None:
        connection: sqlite3.Connection | None = getattr(self._thread, "connection", None)
        if isinstance(connection, _ReadOnlyConnection) and not connection.in_transaction:
            connection = None
        if connection is None:
            if not self.exists():
                if not create:
                    return None
                self._create()
            connection = self._thread.connection = self._open()
        return connection

    def _create(self) -> None:
        """The file is made aside and linked into place, as two processes cannot both switch one file to WAL."""
        make_home(self._home)
        aside = f"{self.path}.{os.urandom(6).hex()}.new"
        with closing(self._connect(aside)) as connection:
            migrations.create(connection)
            connection.execute("PRAGMA journal_mode = WAL")
        try:
            os.link(aside, self.path)
        except OSError:  # it exists by now, or this file system has no links
            if not self.exists():
                os.rename(aside, self.path)
                return
        os.unlink(aside)

    def _open(self) -> sqlite3.Connection:
        connection = self._connect(self.path)
        if self.is_writable() and not isinstance(connection, _ReadOnlyConnection):
            migrations.upgrade(connection, self._home)
        elif not migrations.is_current(connection, self._home):  # a reader who may not migrate it does so to a copy
            copy = sqlite3.connect(":memory:", factory=_ReadOnlyConnection, isolation_level=None)
            connection.backup(copy)
            migrations.upgrade(connection := copy, self._home)
            connection.execute("PRAGMA query_only = ON")
        connection.execute("PRAGMA foreign_keys = ON")
        return connection

    def _connect(self, path: str) -> sqlite3.Connection:
        read_only = not os.access(self._home, os.W_OK) and not os.path.exists(f"{path}-wal")
        if read_only:
            path = f"file:{quote(path)}?immutable=1"
        connection = sqlite3.connect(
            path,
            factory=_ReadOnlyConnection if read_only else _Connection,
            uri=read_only,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = OFF")
        return connection

    def rows(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        try:
            connection = self._connection()
            return connection.execute(sql, parameters).fetchall() if connection else []
        except sqlite3.Error as error:
            raise self._explained(error) from error

    def count_changed(self, sql: str, parameters: Parameters = ()) -> int:
        self.rows(sql, parameters)
        return int(self.value("SELECT changes()"))

    def next_id(self, table: str) -> int:
        return (self.value("SELECT seq FROM sqlite_sequence WHERE name = ?", [table]) or 0) + 1

    def each(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        connection = self._connection()
        assert connection and connection.in_transaction
        connection.executemany(sql, rows)

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[None]:
        """A writer takes the lock at the start, since one that began by reading would fail rather than wait."""
        try:
            connection = self._connection(create=write)
            if connection is None or connection.in_transaction:
                yield
                return
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                yield
                connection.execute("COMMIT")
            finally:
                if connection.in_transaction:
                    connection.execute("ROLLBACK")
        except sqlite3.Error as error:
            raise self._explained(error) from error

    def _explained(self, error: sqlite3.Error) -> HeadwaterError:
        if getattr(error, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
            return self.damaged(str(error))
        hint = "check that its disk has room and that you may write there; nothing was half written"
        return HeadwaterError(f"cannot use the catalog: {error}", hint, self.path)

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def is_writable(self) -> bool:
        return os.access(self.path, os.W_OK)

    def identity(self) -> list[str | int]:
        return [os.path.realpath(self.path), os.stat(self.path).st_ino]

    def change_marker(self) -> object:
        return self.value("PRAGMA data_version")

    def faults(self, quick: bool = False) -> list[str]:
        found = [text for (text,) in self.rows(f"PRAGMA {'quick' if quick else 'integrity'}_check") if text != "ok"]
        if not quick:
            broken = self.rows("PRAGMA foreign_key_check")
            found += [f"a row of {table} names no {parent}" for table, _, parent, _ in broken]
        return found

    def erase_traces(self) -> bool:
        """Free pages hold old values until a VACUUM, and the WAL holds old pages until it is cut to nothing."""
        self.rows("PRAGMA secure_delete = ON")
        self.rows("VACUUM")
        self.rows(f"PRAGMA busy_timeout = {_CHECKPOINT_SECONDS * 1000}")
        try:
            was_blocked = self.value("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self.rows(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")
        return not was_blocked

    @contextmanager
    def copied_to(self, path: str) -> Iterator[Catalog]:
        self.rows("VACUUM INTO ?", [path])
        with closing(SQLiteCatalog(path)) as copy:
            copy.rows("PRAGMA secure_delete = ON")
            with copy.transaction():
                yield copy
            copy.rows("PRAGMA journal_mode = WAL")

    def replace_with(self, path: str) -> None:
        self.close()
        aside = f"{self.path}.replaced-{os.urandom(4).hex()}"
        for ending in ("-wal", "-shm", ""):
            if os.path.exists(self.path + ending):
                os.rename(self.path + ending, aside + ending)
        flush_path(path)
        os.rename(path, self.path)
        flush_path(self._home)

    def close(self) -> None:
        if connection := self._thread.__dict__.pop("connection", None):
            connection.close()
