"""The schema of a SQLite catalog, and the migrations that bring an older catalog up to it.

A catalog's format is the number of migrations that it has had, and `PRAGMA user_version` holds it. To change the
format, add a function to `MIGRATIONS`, and bring `SCHEMA` and `SCHEMA_FORMAT` up to date. Never edit a released one.
"""

import sqlite3
from collections.abc import Callable

lazy import sqlite_utils
lazy from sqlite_utils import Database

from headwater.errors import Refusal

_FORMAT_1 = """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE versions (
        id INTEGER PRIMARY KEY AUTOINCREMENT, dataset TEXT NOT NULL, kind TEXT NOT NULL, digest TEXT NOT NULL,
        fingerprint TEXT NOT NULL, slot INTEGER NOT NULL, code TEXT NOT NULL, rows INTEGER, created REAL NOT NULL,
        seconds REAL NOT NULL, build INTEGER, git_commit TEXT, parent INTEGER, collected INTEGER NOT NULL DEFAULT 0,
        gained TEXT, checked TEXT NOT NULL, inputs TEXT NOT NULL, body TEXT NOT NULL
    );
    CREATE INDEX versions_by_fingerprint ON versions (fingerprint);
    CREATE TABLE branches (name TEXT PRIMARY KEY, created REAL NOT NULL) WITHOUT ROWID;
    CREATE TABLE pointers (
        branch TEXT NOT NULL, dataset TEXT NOT NULL, version INTEGER NOT NULL REFERENCES versions,
        base INTEGER, pinned INTEGER NOT NULL DEFAULT 0, held TEXT, PRIMARY KEY (branch, dataset)
    ) WITHOUT ROWID;
    CREATE TABLE rejections (
        branch TEXT NOT NULL, dataset TEXT NOT NULL, version INTEGER NOT NULL REFERENCES versions,
        PRIMARY KEY (branch, dataset)
    ) WITHOUT ROWID;
    CREATE TABLE moves (
        id INTEGER PRIMARY KEY, branch TEXT NOT NULL, dataset TEXT NOT NULL, version INTEGER, at REAL NOT NULL,
        cause TEXT NOT NULL, build INTEGER
    );
    CREATE INDEX moves_by_dataset ON moves (branch, dataset);
    CREATE TABLE batches (
        id TEXT PRIMARY KEY, branch TEXT NOT NULL, name TEXT NOT NULL, started_by TEXT, started REAL NOT NULL,
        finished REAL
    ) WITHOUT ROWID;
    CREATE INDEX open_batches ON batches (branch) WHERE finished IS NULL;
    CREATE TABLE builds (
        id INTEGER PRIMARY KEY AUTOINCREMENT, batch TEXT NOT NULL REFERENCES batches, target TEXT NOT NULL,
        transform TEXT NOT NULL, kind TEXT NOT NULL, outputs TEXT NOT NULL, depends_on TEXT NOT NULL,
        reason TEXT NOT NULL, status TEXT NOT NULL, reused INTEGER NOT NULL DEFAULT 0, started REAL, finished REAL,
        rows INTEGER, error TEXT, cancel INTEGER NOT NULL DEFAULT 0, warnings TEXT NOT NULL DEFAULT '[]'
    );
    CREATE INDEX builds_by_batch ON builds (batch, cancel);
    CREATE INDEX builds_of_several ON builds (id) WHERE instr(outputs, ',');
    CREATE INDEX builds_by_target ON builds (target);
    CREATE TABLE flow_runs (
        batch TEXT NOT NULL UNIQUE REFERENCES batches, flow TEXT NOT NULL, text TEXT NOT NULL, origin TEXT NOT NULL
    );
    CREATE INDEX flow_runs_by_flow ON flow_runs (flow);
    CREATE TABLE calls (
        scope TEXT NOT NULL, key TEXT NOT NULL, result TEXT NOT NULL, PRIMARY KEY (scope, key)
    ) WITHOUT ROWID;
    CREATE TABLE deliveries (
        id INTEGER PRIMARY KEY, at REAL NOT NULL, notification TEXT NOT NULL, subject TEXT NOT NULL, about TEXT,
        error TEXT
    );
    CREATE TABLE schedules (
        name TEXT PRIMARY KEY, timing TEXT NOT NULL, reached REAL NOT NULL, paused INTEGER NOT NULL, gone REAL
    ) WITHOUT ROWID;
    CREATE TABLE firings (
        id TEXT NOT NULL UNIQUE, schedule TEXT NOT NULL, due REAL, started_by TEXT, started REAL NOT NULL,
        finished REAL, status TEXT NOT NULL, error TEXT, batches TEXT NOT NULL, UNIQUE (schedule, due)
    );
    CREATE INDEX open_firings ON firings (schedule) WHERE finished IS NULL;
    CREATE TABLE tokens (name TEXT PRIMARY KEY, role TEXT NOT NULL, created REAL NOT NULL, hash TEXT NOT NULL UNIQUE);
    CREATE TABLE positions (node TEXT PRIMARY KEY, x REAL NOT NULL, y REAL NOT NULL) WITHOUT ROWID;
    CREATE TABLE logs (
        build INTEGER NOT NULL, number INTEGER NOT NULL, at REAL NOT NULL, text TEXT NOT NULL,
        PRIMARY KEY (build, number)
    ) WITHOUT ROWID;
    """


_FORMAT_2 = """
    ALTER TABLE versions ADD COLUMN origin TEXT;
    ALTER TABLE branches ADD COLUMN birth TEXT;
    CREATE TABLE saved (
        kind TEXT NOT NULL, name TEXT NOT NULL, text TEXT, base TEXT, git_commit TEXT NOT NULL, at REAL NOT NULL,
        PRIMARY KEY (kind, name)
    ) WITHOUT ROWID;
    CREATE TABLE backed_up (file TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE chunks (
        id INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE, height INTEGER NOT NULL, text TEXT NOT NULL
    );
    """


def create_format_1(database: Database) -> None:
    for statement in _FORMAT_1.split(";"):
        database.execute(statement)


def move_to_format_2(database: Database) -> None:
    for statement in _FORMAT_2.split(";"):
        database.execute(statement)


# Each may change tables and move rows. All of them run in one transaction, which none may end.
# Beware that sqlite-utils' `transform` drops a table's WITHOUT ROWID.
MIGRATIONS: list[Callable[[Database], None]] = [create_format_1, move_to_format_2]

# A new catalog is made straight from this, since importing sqlite-utils can take longer than a whole first build.
# A test holds it equal to the result of all the migrations.
SCHEMA = _FORMAT_1 + _FORMAT_2
SCHEMA_FORMAT = 2


def create(connection: sqlite3.Connection) -> None:
    connection.executescript(f"BEGIN IMMEDIATE; {SCHEMA}; PRAGMA user_version = {SCHEMA_FORMAT}; COMMIT")


def upgrade(connection: sqlite3.Connection, home: str) -> None:
    """Run the migrations that the catalog lacks, all or none. Foreign keys must be off, so that tables can be rebuilt.

    The transaction is ours because sqlite-utils' own begins as a reader, and fails if two processes migrate at once.
    """
    if is_current(connection, home):
        return
    database = sqlite_utils.Database(connection, recursive_triggers=False, execute_plugins=False)
    with connection:  # commits, or rolls back after an error
        connection.execute("BEGIN IMMEDIATE")
        # The format says what is pending. sqlite-utils' own table lists only the migrations that it ran on this file.
        pending = sqlite_utils.Migrations("catalog")
        done = _format_of(connection, home)  # another process may have been first
        for format, migration in enumerate(MIGRATIONS[done:], done + 1):
            pending(name=f"format {format}")(migration)
        broken_before = _count_broken_references(connection)
        connection.set_authorizer(_deny_ending_the_transaction)
        try:
            pending.apply(database)
        finally:
            connection.set_authorizer(None)
        if _count_broken_references(connection) > broken_before:
            raise sqlite3.IntegrityError("a migration left rows that refer to missing ones")
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def is_current(connection: sqlite3.Connection, home: str) -> bool:
    return _format_of(connection, home) == len(MIGRATIONS)


def _format_of(connection: sqlite3.Connection, home: str) -> int:
    found: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if found > len(MIGRATIONS):
        message = f"the store has format {found}, and this Headwater reads up to {len(MIGRATIONS)}"
        raise Refusal(message, "upgrade Headwater; the store is untouched", home)
    return found


def _count_broken_references(connection: sqlite3.Connection) -> int:
    return len(connection.execute("PRAGMA foreign_key_check").fetchall())


def _deny_ending_the_transaction(action: int, *_: str | None) -> int:
    return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_TRANSACTION else sqlite3.SQLITE_OK
