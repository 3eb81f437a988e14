"""A branch is a set of pointers to versions. Every move of one is recorded, and none copies data."""

from collections.abc import Callable, Collection
from json import dumps
from typing import Any, NamedTuple

from headwater import clock, digests
from headwater.names import DatasetName
from headwater.store.catalog import Catalog
from headwater.store.chunks import Chunks
from headwater.store.version_format import PLAIN_ORIGIN
from headwater.store.version_records import FIELDS, from_row
from headwater.store.versions import Version

TRUNK = ""
"""The trunk's pointers are filed under no name, so that renaming it in git strands nothing."""

_AMONG = "(:only IS NULL OR p.dataset IN (SELECT value FROM json_each(:only)))"


class Pointer(NamedTuple):
    version: Version
    own: bool  # else it is the trunk's, showing through
    pinned: bool
    held: bool  # by a rollback on this branch
    held_on_trunk: str | None  # where the trunk's hold shows through: the code of the version that the trunk left


class Move(NamedTuple):
    branch: str
    version: int | None  # None where the pointer was dropped
    at: float
    cause: str
    build: int | None


class BranchChange(NamedTuple):
    """A dataset that a branch has moved: its version, the base, and the trunk's present one."""

    dataset: DatasetName
    version: int
    digest: str
    code: str
    commit: str | None
    base_digest: str | None
    base_code: str | None
    trunk_digest: str | None
    trunk_is_held: bool
    is_plain: bool  # it was built from its commit as that is, with all its upstream, and reads no file
    may_meet_history: bool  # it or the trunk's version may hold some


class OutsideInput(NamedTuple):
    """An input that one of a set of versions read, and that is not itself in the set."""

    reader: DatasetName
    dataset: DatasetName
    digest_read: str
    trunk_digest: str | None


class BranchTotals(NamedTuple):
    name: str
    created: float | None
    datasets: int
    changed: int
    pinned: int


def _selecting(branch: str, only: Collection[DatasetName] | None) -> dict[str, Any]:
    """The parameters of a statement that uses `:branch` and `_AMONG`."""
    return {"branch": branch, "only": None if only is None else dumps(list(only))}


def _may_hold_history(version: str) -> str:
    """Quicker than to read each version. Format 1 had no one word for it."""
    in_details = f"""instr({version}.body, '"history":true') OR json_type({version}.body, '$[2]') = 'integer'"""
    return f"({version}.id IS NOT NULL AND ({version}.origin IS NULL OR {in_details}))"


class BranchRecords:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._chunks = catalog, Chunks(catalog)

    def pointers(self, branch: str, only: Collection[DatasetName] | None = None) -> dict[DatasetName, Pointer]:
        """What `branch` sees: its own version of a dataset where it has one, else the trunk's."""
        with self._catalog.transaction(write=False):
            return self._pointers(branch, only)

    def _pointers(self, branch: str, only: Collection[DatasetName] | None) -> dict[DatasetName, Pointer]:
        some = "" if only is None else "AND p.dataset IN (SELECT value FROM json_each(:only))"
        rows = self._catalog.rows(
            f"SELECT p.dataset, p.branch, p.pinned, p.held, {FIELDS} FROM pointers p"
            f" JOIN versions v ON v.id = p.version WHERE p.branch IN ('', :branch) {some} ORDER BY p.branch",
            _selecting(branch, only),
        )
        trunk_holds = {id: held for _, owner, _, held, id, *_ in rows if held is not None and owner != branch}
        visible = {row[0]: row for row in rows}  # the trunk's rows come first, and the branch's replace them
        pointers = {}
        for dataset, owner, pinned, held, *stored in visible.values():
            version, own = from_row(stored, self._chunks), owner == branch
            pointers[dataset] = Pointer(
                version=version,
                own=own,
                pinned=bool(pinned),
                held=own and held is not None,
                held_on_trunk=trunk_holds.get(version.id),
            )
        return pointers

    def datasets(self, branch: str) -> set[DatasetName]:
        rows = self._catalog.rows("SELECT dataset FROM pointers WHERE branch IN ('', ?)", [branch])
        return {name for (name,) in rows}

    def own(self, branch: str) -> list[DatasetName]:
        return [name for (name,) in self._catalog.rows("SELECT dataset FROM pointers WHERE branch = ?", [branch])]

    def summaries(self) -> list[BranchTotals]:
        """The trunk first."""
        rows = self._catalog.rows(
            "SELECT b.name, b.created, count(p.dataset), "
            " count(p.dataset) FILTER (WHERE b.name <> '' AND p.version IS NOT p.base), count(nullif(p.pinned, 0))"
            " FROM (SELECT '' AS name, NULL AS created UNION ALL SELECT name, created FROM branches) b"
            " LEFT JOIN pointers p ON p.branch = b.name GROUP BY b.name ORDER BY b.name"
        )
        return list(map(BranchTotals._make, rows)) or [
            BranchTotals(TRUNK, created=None, datasets=0, changed=0, pinned=0)
        ]

    def names(self) -> list[str]:
        return [name for (name,) in self._catalog.rows("SELECT name FROM branches")]

    def birth(self, branch: str) -> str | None:
        """What was noted of its git branch. None if it has never had a local one."""
        noted: str | None = self._catalog.value("SELECT birth FROM branches WHERE name = ?", [branch])
        return noted

    def last_move(self) -> int:
        return self._catalog.value("SELECT max(id) FROM moves") or 0

    def moves(self, branch: str, dataset: DatasetName) -> list[Move]:
        """What the branch has seen of a dataset, oldest first. While it had no pointer, it saw the trunk's moves."""
        rows = self._catalog.rows(
            "SELECT branch, version, at, cause, build FROM moves WHERE branch IN ('', ?) AND dataset = ? ORDER BY id",
            [branch, dataset],
        )
        seen: list[Move] = []
        on_trunk, has_own = None, False
        for move in map(Move._make, rows):
            if move.branch != TRUNK:
                has_own = move.version is not None
                seen.append(move if has_own else move._replace(version=on_trunk))
            else:
                on_trunk = move.version
                if not has_own:
                    seen.append(move)
        return seen

    def is_at(self, branch: str, dataset: DatasetName, seen: Pointer | None) -> bool:
        """Whether the branch's own pointer is still as it was `seen`."""
        query = "SELECT version, held IS NOT NULL FROM pointers WHERE branch = ? AND dataset = ?"
        expected = [(seen.version.id, seen.held)] if seen and seen.own else []
        return self._catalog.rows(query, [branch, dataset]) == expected

    def changes(self, branch: str, only: Collection[DatasetName] | None) -> list[BranchChange]:
        rows = self._catalog.rows(
            "SELECT p.dataset, v.id, v.digest, v.code, v.git_commit, b.digest, b.code, t.digest, tp.held IS NOT NULL,"
            f" v.origin = '{PLAIN_ORIGIN}' AND v.gained IS NULL AND instr(v.body, '\"files\":{{}}'),"
            f" {_may_hold_history('v')} OR {_may_hold_history('t')}"
            " FROM pointers p JOIN versions v ON v.id = p.version LEFT JOIN versions b ON b.id = p.base"
            " LEFT JOIN pointers tp ON tp.branch = '' AND tp.dataset = p.dataset"
            " LEFT JOIN versions t ON t.id = tp.version"
            f" WHERE p.branch = :branch AND p.version IS NOT p.base AND {_AMONG}",
            _selecting(branch, only),
        )
        return list(map(BranchChange._make, rows))

    def state(self, branch: str) -> str:
        """It differs whenever what the branch would bring to a merge does."""
        query = "SELECT dataset, version FROM pointers WHERE branch = ? AND version IS NOT base ORDER BY dataset"
        return digests.of_value(self._catalog.rows(query, [branch]))

    def outside_inputs(self, versions: Collection[int]) -> list[OutsideInput]:
        rows = self._catalog.rows(
            "SELECT v.dataset, i.key, used.digest, t.digest FROM versions v, json_each(v.inputs) i"
            " JOIN versions used ON used.id = i.value LEFT JOIN pointers tp ON tp.branch = '' AND tp.dataset = i.key"
            " LEFT JOIN versions t ON t.id = tp.version WHERE v.id IN (SELECT value FROM json_each(?1))"
            " AND i.value NOT IN (SELECT value FROM json_each(?1))",
            [dumps(list(versions))],
        )
        return list(map(OutsideInput._make, rows))

    # All that follows writes, and belongs in a transaction.

    def note(self, branch: str, birth: str | None = None) -> None:
        """`birth` tells its git branch from any other of that name."""
        self._catalog.rows(
            "INSERT INTO branches (name, created, birth) VALUES (?, ?, ?)"
            " ON CONFLICT (name) DO UPDATE SET birth = coalesce(excluded.birth, branches.birth)",
            [branch, clock.now(), birth],
        )

    def disown_if_made_again(self, branch: str, birth: Callable[[], str | None]) -> None:
        """Drop the data branch if its git branch was deleted, and another has taken the name."""

        def is_made_again() -> bool:
            noted = self.birth(branch)
            return noted is not None and not (birth() or noted).startswith(noted)

        if is_made_again() and self._catalog.is_writable():
            with self._catalog.transaction():
                if is_made_again():
                    self.drop(branch, None)
                    # Under a name that git allows no branch, gc still sees how long ago each version was in use.
                    self._catalog.rows("UPDATE moves SET branch = branch || '~' WHERE branch = ?", [branch])

    def move(self, branch: str, version: Version, seen: Pointer | None, cause: str, build: int | None = None) -> None:
        """Point to `version`. A branch's first write remembers the trunk's version, as the base of a later merge."""
        base = seen.version.id if seen and branch != TRUNK else None
        self._catalog.rows(
            "INSERT INTO pointers (branch, dataset, version, base) VALUES (?, ?, ?, ?)"
            " ON CONFLICT (branch, dataset) DO UPDATE SET version = excluded.version",
            [branch, version.dataset, version.id, base],
        )
        self._catalog.rows(
            "INSERT INTO moves (branch, dataset, version, at, cause, build) VALUES (?, ?, ?, ?, ?, ?)",
            [branch, version.dataset, version.id, clock.now(), cause, build],
        )
        if cause != "build":  # gc may have given it up meanwhile, though another version kept its files
            self._catalog.rows("UPDATE versions SET collected = 0 WHERE id = ? AND collected", [version.id])

    def hold(self, branch: str, dataset: DatasetName, code: str | None) -> None:
        self._catalog.rows("UPDATE pointers SET held = ? WHERE branch = ? AND dataset = ?", [code, branch, dataset])

    def _record(self, branch: str, cause: str, selection: str, parameters: dict[str, Any]) -> None:
        """Record a move to each (dataset, version) of `selection`."""
        self._catalog.rows(
            f"INSERT INTO moves (branch, at, cause, dataset, version) SELECT :moved, :at, :cause, {selection}",
            parameters | {"moved": branch, "at": clock.now(), "cause": cause},
        )

    def fork(self, branch: str, only: Collection[DatasetName] | None) -> int:
        """Pin the trunk's present versions. What the branch has already built stays."""
        given, trunks = _selecting(branch, only), f"FROM pointers p WHERE p.branch = '' AND {_AMONG}"
        new = "AND p.dataset NOT IN (SELECT dataset FROM pointers WHERE branch = :branch)"
        self._record(branch, "fork", f"dataset, version {trunks} {new}", given)
        return self._catalog.count_changed(
            f"INSERT INTO pointers (branch, dataset, version, base, pinned)"
            " SELECT :branch, dataset, version, version, 1"
            f" {trunks} ON CONFLICT (branch, dataset) DO UPDATE SET pinned = 1",
            given,
        )

    def merge(self, branch: str, taken: Collection[DatasetName], settled: Collection[DatasetName]) -> None:
        """The trunk gets the branch's versions of `taken`. For those and `settled`, that version is the new base."""
        given, own = _selecting(branch, taken), f"FROM pointers p WHERE p.branch = :branch AND {_AMONG}"
        self._record(TRUNK, f"merge from {branch}", f"dataset, version {own}", given)
        self._catalog.rows(
            f"INSERT INTO pointers (branch, dataset, version) SELECT '', dataset, version {own}"
            " ON CONFLICT (branch, dataset) DO UPDATE SET version = excluded.version",
            given,
        )
        rebased = _selecting(branch, [*taken, *settled])
        self._catalog.rows(f"UPDATE pointers AS p SET base = version WHERE branch = :branch AND {_AMONG}", rebased)

    def rebase(self, branch: str) -> list[str]:
        """Where the trunk has moved since the base, take its version. A held dataset only takes the new base."""
        moved = "t.branch = '' AND t.dataset = p.dataset AND p.branch = :branch AND t.version IS NOT p.base"
        given = {"branch": branch}
        self._record(
            branch,
            "rebase",
            f"p.dataset, t.version FROM pointers p, pointers t WHERE {moved} AND p.held IS NULL",
            given,
        )
        rows = self._catalog.rows(
            "UPDATE pointers AS p SET base = t.version,"
            " version = CASE WHEN p.held IS NULL THEN t.version ELSE p.version END"
            f" FROM pointers t WHERE {moved} RETURNING dataset",
            given,
        )
        return [name for (name,) in rows]

    def drop(self, branch: str, only: Collection[DatasetName] | None) -> int:
        given, own = _selecting(branch, only), f"FROM pointers AS p WHERE p.branch = :branch AND {_AMONG}"
        self._record(branch, "drop", f"dataset, NULL {own}", given)
        count = self._catalog.count_changed(f"DELETE {own}", given)
        if only is None:
            self._catalog.rows("DELETE FROM rejections WHERE branch = ?", [branch])
            self._catalog.rows("DELETE FROM branches WHERE name = ?", [branch])
        return count
