"""What a runner works with, on the machine where it runs."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from headwater.code.file_digests import FileDigests
from headwater.columns import Column
from headwater.errors import StepError
from headwater.names import DatasetName
from headwater.run.engines.shared import Engines
from headwater.run.runners.protocol import StepRequest, StepResult
from headwater.run.scheduler import Attempt
from headwater.store import Content, StoredFile, parquet
from headwater.store.versions import table_of
lazy from headwater.run.engines.duckdb.engine import Session
lazy from headwater.run.engines.duckdb.errors import as_step_errors
lazy from headwater.run.engines.duckdb.namespace import Written


class FileChanged(StepError):
    """A file changed as a step read it, so the step may be tried again."""


class StepContext:
    """`attempt` takes the step's log and warnings, and says when it is to stop."""

    def __init__(self, engines: Engines, file_digests: FileDigests, attempt: Attempt) -> None:
        self.engines, self.file_digests, self.attempt = engines, file_digests, attempt
        self.store, self.settings, self.tree = engines.store, engines.settings, engines.tree

    @contextmanager
    def session(self, file: str | None = None) -> Iterator[Session]:
        """A DuckDB session, which a timeout or a cancellation interrupts. Its errors become StepErrors in `file`."""
        with self.engines.duckdb().session() as session, self.attempt.interruptible(session.interrupt):
            with as_step_errors(file):
                yield session
            self.attempt.warn(session.warnings)

    def aside(self, extension: str = "") -> str:
        """A new path in scratch space, which is removed when the batch ends."""
        return self.engines.duckdb().aside(extension)

    def keep(self, dataset: DatasetName, written: Written) -> Content:
        """Move what `session.write` wrote into the store."""
        return self.keep_files(dataset, written.columns, [(written.path, written.rows)])

    def keep_empty(self, dataset: DatasetName, columns: list[Column], session: Session) -> Content:
        """A table with no rows. It has a file all the same, for the readers that take its columns from that."""
        return self.keep(dataset, session.write(parquet.select([], columns)))

    def keep_files(self, dataset: DatasetName, columns: list[Column], files: Iterable[tuple[str, int]]) -> Content:
        """The same for Parquet files in scratch space, each given with its count of rows."""
        return table_of(dataset, columns, [self.store.files.take(path) | {"rows": rows} for path, rows in files])

    def copy_in(self, path: str, digest: str, extension: str) -> StoredFile:
        """Store a copy of one of the user's files, unless the store has that content."""
        file: StoredFile = {"name": digest + extension, "bytes": os.stat(path).st_size}
        if self.store.files.claim([file]):
            return file
        copy = shutil.copyfile(path, self.aside())
        self.confirm_unchanged({path: digest})
        return self.store.files.take(copy, extension, digest)

    def confirm_unchanged(self, digests: Mapping[str, str]) -> None:
        """A version must hold what its fingerprint says, so a file that changed as it was read spoils the step."""
        for path, digest in digests.items():
            if not self.file_digests.still(path, digest):
                name = os.path.relpath(path, self.tree.root)
                raise FileChanged(f"{name} kept changing while it was read", "build again once it is fully written")


Runner = Callable[[StepRequest, StepContext], StepResult]
