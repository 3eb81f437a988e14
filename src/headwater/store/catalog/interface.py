"""What the store needs of a database."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from headwater.errors import HeadwaterError

Parameters = Sequence[Any] | Mapping[str, Any]


class Catalog(ABC):
    """Any thread may use it. It is created by the first transaction that writes."""

    location: str  # where it is, for messages

    # Only the store's own modules run SQL.

    @abstractmethod
    def rows(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        """Run one statement. Where there is no catalog yet, a query has no rows."""

    def value(self, sql: str, parameters: Parameters = ()) -> Any:
        rows = self.rows(sql, parameters)
        return rows[0][0] if rows else None

    @abstractmethod
    def each(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        """Within a transaction, run a statement once for each row of parameters."""

    @abstractmethod
    def count_changed(self, sql: str, parameters: Parameters = ()) -> int:
        """Within a transaction, run a statement, and answer how many rows it inserted, updated or deleted."""

    @abstractmethod
    def next_id(self, table: str) -> int:
        """An id above any that the table has ever had. It and those after it are free until the transaction ends."""

    def damaged(self, how: str) -> HeadwaterError:
        hint = "`headwater store restore --force` a backup; or move .headwater/ aside, with all its history, and build"
        return HeadwaterError(f"cannot use the catalog: {how}", hint, self.location)

    # The rest is for any layer.

    @abstractmethod
    def transaction(self, write: bool = True) -> AbstractContextManager[None]:
        """All or nothing. Writers take turns, and a reader sees one state. One inside another is part of that one."""

    def remembered(self, key: str) -> str | None:
        value: str | None = self.value("SELECT value FROM meta WHERE key = ?", [key])
        return value

    def remember(self, key: str, value: str) -> None:
        self.rows("INSERT INTO meta VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value", [key, value])

    @abstractmethod
    def exists(self) -> bool: ...

    def is_readable(self) -> bool:
        try:
            return not self.faults(quick=True)
        except HeadwaterError:
            return False

    @abstractmethod
    def is_writable(self) -> bool: ...

    @abstractmethod
    def identity(self) -> list[str | int]:
        """What tells this catalog from every other, even from a copy of it."""

    @abstractmethod
    def change_marker(self) -> object:
        """A value that differs from the one that this thread got before, if another has written since."""

    @abstractmethod
    def faults(self, quick: bool = False) -> list[str]:
        """Any damage, in words. A quick look leaves out the indexes and the references between rows."""

    @abstractmethod
    def erase_traces(self) -> bool:
        """Leave nothing on disk of any value that was removed. False if another's open transaction kept some."""

    @contextmanager
    def erasing(self) -> Iterator[None]:
        """A transaction that leaves no trace on disk of the values that it removes, once no reader needs them."""
        with self.transaction():
            yield
        self.erase_traces()

    @abstractmethod
    def copied_to(self, path: str) -> AbstractContextManager[Catalog]:
        """Write a consistent copy to a file. What the block removes from the copy leaves no trace there."""

    @abstractmethod
    def replace_with(self, path: str) -> None:
        """Take the content of a file from `copied_to`, which is used up. The present content is set aside."""

    @abstractmethod
    def close(self) -> None:
        """Close this thread's connection. The next statement opens another."""
