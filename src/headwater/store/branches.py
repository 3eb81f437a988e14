"""A branch is a set of pointers to versions. Every move of one is recorded."""

from __future__ import annotations

from collections.abc import Collection
from json import dumps
from typing import NamedTuple

from headwater import clock
from headwater.store.catalog import Catalog
from headwater.store.versions import FIELDS, Version, from_row

TRUNK = ""
"""The trunk's pointers are filed under no name, so that renaming it in git strands nothing."""


class Pointer(NamedTuple):
    version: Version
    own: bool  # else it is the trunk's, showing through
    pinned: bool
    held: str | None  # after a rollback: the code of the version that was left


class Branches:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def pointers(self, branch: str, only: Collection[str] | None = None) -> dict[str, Pointer]:
        """What `branch` sees: its own version of a dataset where it has one, else the trunk's."""
        some = "" if only is None else "AND p.dataset IN (SELECT value FROM json_each(:only))"
        rows = self._catalog.rows(
            f"SELECT p.dataset, p.branch, p.pinned, p.held, {FIELDS} FROM pointers p"
            f" JOIN versions v ON v.id = p.version WHERE p.branch IN ('', :branch) {some} ORDER BY p.branch",
            {"branch": branch, "only": dumps(list(only or ()))},
        )
        latest = {row[0]: row for row in rows}
        return {name: Pointer(from_row(r[4:]), r[1] == branch, bool(r[2]), r[3]) for name, r in latest.items()}

    def datasets(self, branch: str) -> set[str]:
        return {
            name for (name,) in self._catalog.rows("SELECT dataset FROM pointers WHERE branch IN ('', ?)", [branch])
        }

    def last_move(self) -> int:
        return self._catalog.value("SELECT max(id) FROM moves") or 0

    def is_at(self, branch: str, dataset: str, seen: Pointer | None) -> bool:
        """Whether the branch's own pointer is still as it was `seen`."""
        rows = self._catalog.rows(
            "SELECT version, held FROM pointers WHERE branch = ? AND dataset = ?", [branch, dataset]
        )
        return rows == ([(seen.version.id, seen.held)] if seen and seen.own else [])

    def move(self, branch: str, version: Version, seen: Pointer | None, cause: str, build: int | None = None) -> None:
        """Point to `version`. A branch's first write remembers the trunk's version, as the base of a later merge."""
        base = seen.version.id if seen and branch != TRUNK else None
        self._catalog.rows(
            "INSERT INTO pointers (branch, dataset, version, base) VALUES (?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET version = excluded.version",
            [branch, version.dataset, version.id, base],
        )
        self._catalog.rows(
            "INSERT INTO moves (branch, dataset, version, at, cause, build) VALUES (?, ?, ?, ?, ?, ?)",
            [branch, version.dataset, version.id, clock.now(), cause, build],
        )

    def note(self, branch: str) -> None:
        if branch != TRUNK:
            self._catalog.rows("INSERT OR IGNORE INTO branches VALUES (?, ?)", [branch, clock.now()])
