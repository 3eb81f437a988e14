"""Which of the catalog's old versions and moves still matter, to a present answer or to a purge."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Set
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from headwater.names import DatasetName
from headwater.store.catalog import Catalog
from headwater.store.chunks import Chunks
from headwater.store.needs import present_versions
from headwater.store.states import Read
from headwater.store.version_format import details_from_json

LATEST = 20  # this many moves of a pointer, firings of a schedule and runs of a flow stay, however old they are


class _Version(NamedTuple):
    """As little of one as will do, since all are read."""

    dataset: DatasetName
    kind: str
    digest: str
    code: str
    made: tuple[int | None, int, float]  # its build, slot and time, which the copy of a renamed dataset has too
    parent: int | None
    inputs: list[int]
    collected: float  # when, or 0
    holds_history: bool
    reads: frozenset[Read]  # undeclared ones
    reads_files: bool
    is_steady: bool  # its rows follow from its code, inputs and files


class _Move(NamedTuple):
    id: int
    version: int | None
    at: float


class Forgettable(NamedTuple):
    versions: set[int]
    moves: list[int]
    parents: dict[int, int | None]  # for each version that stays while its parent goes: its nearest ancestor that stays
    builds_in_use: set[int]  # those of the versions that stay


class Past:
    """All versions and moves, as they are in the caller's transaction."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._versions = catalog, dict(_read_versions(catalog))
        self._moves: dict[tuple[str, DatasetName], list[_Move]] = defaultdict(list)
        for branch, dataset, *move in catalog.rows("SELECT branch, dataset, id, version, at FROM moves ORDER BY id"):
            self._moves[branch, dataset].append(_Move(*move))

    def latest(self) -> set[int]:
        """The last few versions of each pointer that exists."""
        pointers = self._catalog.rows("SELECT branch, dataset FROM pointers")
        return {move.version for each in pointers for move in self._moves[each][-LATEST:] if move.version}

    def last_read(self) -> set[int]:
        """The inputs of present versions. A step that gathers history may need their rows to tell which are new."""
        return {each for id in present_versions(self._catalog) for each in self._versions[id].inputs}

    def irreplaceable(self, before: float) -> set[int]:
        """The stored versions from before that time that have rows from outside, which no later stored one has."""
        found: set[int] = set()
        outgrown: set[int | None] = set()
        digests: set[tuple[DatasetName, str]] = set()
        following: dict[tuple[DatasetName, str], int] = {}  # the next stored version with the same code
        for id, version in reversed(self._versions.items()):
            is_within_another = id in outgrown or (version.dataset, version.digest) in digests
            if (version.is_steady and not version.reads_files) or (version.collected and not is_within_another):
                continue
            outgrown.add(version.parent)
            digests.add((version.dataset, version.digest))
            if version.collected:
                continue
            later, following[version.dataset, version.code] = following.get((version.dataset, version.code)), id
            is_at_risk = not is_within_another and version.made[2] < before
            if is_at_risk and not (version.is_steady and later and self._has_only_files_of(id, later)):
                found.add(id)
        return found

    def _has_only_files_of(self, id: int, other: int) -> bool:
        """A source that gains a file which sorts before others has no parent, but loses nothing either."""
        chunks, query = Chunks(self._catalog), "SELECT json_extract(body, '$[3].files') FROM versions WHERE id = ?"
        own, others = (self._catalog.value(query, [each]) for each in (id, other))
        if isinstance(own, int) and isinstance(others, int):
            return chunks.items_beyond(own, others).items() <= chunks.items_beyond(others, own).items()
        own, others = (chunks.value(each) if isinstance(each, int) else json.loads(each) for each in (own, others))
        return bool(own and own.items() <= others.items())  # format 1 may have its list elsewhere

    def forgettable(self, cutoff: float, started: float | None, given_up: Set[int]) -> Forgettable:
        """`given_up` are collected in this transaction. `started` is when the oldest running batch or reader began."""
        versions = self._versions
        stored = {id for id, version in versions.items() if not version.collected} - given_up
        kept = stored | self._landmarks() | self.latest()
        kept.update(id for id, version in versions.items() if version.made[2] >= cutoff)
        if started is not None:
            kept.update(given_up, (id for id, version in versions.items() if version.collected >= started))
        in_use = "SELECT version FROM pointers UNION SELECT base FROM pointers UNION SELECT version FROM rejections"
        kept.update(id for (id,) in self._catalog.rows(in_use) if id)
        kept.update(self._in_needed_moves(cutoff, stored))
        kept.update(self._where_readers_stopped(stored))
        for id, version in reversed(versions.items()):  # each comes after its inputs
            if id in kept:
                kept.update(version.inputs)
        gone = versions.keys() - kept
        return Forgettable(
            versions=gone,
            moves=[move.id for moves in self._moves.values() for move in moves if move.version in gone],
            parents=self._new_parents(gone),
            builds_in_use={build for id in versions.keys() - gone if (build := versions[id].made[0])},
        )

    def _in_needed_moves(self, cutoff: float, stored: Set[int]) -> Iterator[int]:
        """A gap among a pointer's moves has a collected version on either side.

        So a rollback, a diff or a read as of some time that lands in one is refused, and never gets a wrong version.
        """
        for moves in self._moves.values():
            ends = [moves[0], moves[-1]] if moves else []
            for move, following in pairwise(moves):
                borders_no_gap = any(not each or each in stored for each in (move.version, following.version))
                if borders_no_gap or following.at >= cutoff:
                    ends += [move, following]
            yield from (move.version for move in ends if move.version)

    def _where_readers_stopped(self, stored: Set[int]) -> Iterator[int]:
        """`rows_inherited` looks among a version's ancestors for the digest that a stored version was made from."""
        versions = self._versions
        seen = {versions[each].digest for id in stored for each in versions[id].inputs if each in versions}
        for version in versions.values():
            parent = versions.get(version.parent or 0)
            if version.parent and parent and parent.digest in seen and parent.digest != version.digest:
                yield version.parent

    def _landmarks(self) -> set[int]:
        """What a purge needs in order to tell where rows have gone, though the code no longer shows it.

        That is both sides of each rename, and the first and last of the versions that a branch made in the same way all
        the way up. Their number grows with the edits to a project, and not with its builds.
        """
        branches: dict[int | None, set[str | None]] = defaultdict(set)
        for (branch, _), moves in self._moves.items():
            for move in moves:
                branches[move.version].add(branch)
        numbers: dict[Hashable, int] = {}
        ways: dict[int, int] = {}
        alike: dict[Hashable, list[int]] = defaultdict(list)
        twins: dict[Hashable, list[int]] = defaultdict(list)
        for id, version in self._versions.items():
            above = frozenset(map(ways.get, version.inputs))
            way = (version.dataset, version.kind, version.code, version.holds_history, version.reads, above)
            ways[id] = numbers.setdefault(way, len(numbers))
            for place in branches.get(id) or [None]:
                alike[ways[id], place].append(id)
            twins[version.made, version.digest].append(id)
        renamed = (ids for ids in twins.values() if len({self._versions[id].dataset for id in ids}) > 1)
        return {id for ids in alike.values() for id in (ids[0], ids[-1])}.union(*renamed)

    def _new_parents(self, gone: Set[int]) -> dict[int, int | None]:
        nearest: dict[int, int | None] = {}
        for id, version in self._versions.items():  # each comes after its parent
            if version.parent and version.parent in gone:
                nearest[id] = nearest.get(version.parent, self._versions[version.parent].parent)
        return {id: parent for id, parent in nearest.items() if id not in gone}


def _read_versions(catalog: Catalog) -> Iterable[tuple[int, _Version]]:
    chunks = Chunks(catalog)

    @cache
    def observed(stored: Any, scheme: int) -> tuple[bool, frozenset[Read], bool]:
        details = details_from_json(chunks.value(stored) if isinstance(stored, int) else json.loads(stored), scheme)
        reads = details.observed.reads
        is_steady = not (details.holds_history or details.observed.always or details.observed.outside or reads)
        return details.holds_history, frozenset(each for each in reads if each.kind in ("dataset", "file")), is_steady

    rows = catalog.rows(
        "SELECT id, dataset, kind, digest, build, slot, created, parent, inputs, collected,"
        " origin IS NULL OR json_extract(origin, '$.is_unsteady'),"
        " json_extract(body, '$[3].code'), json_extract(body, '$[3].scheme'),"
        " gained IS NOT NULL OR json_extract(body, '$[3].files') <> '{}',"
        " iif(kind = 'view', '{}', json_extract(body, '$[2]')) FROM versions ORDER BY id"
    )
    fleeting_views: set[int] = set()  # they keep no copy of their files, and no record of the clock
    for id, dataset, kind, digest, build, slot, created, parent, inputs, collected, *from_body in rows:
        may_vary, code, scheme, reads_files, details = from_body  # format 1 did not record which steps vary
        holds_history, reads, is_steady = observed(details, scheme)
        made_from = list(json.loads(inputs).values())
        may_vary = may_vary or not fleeting_views.isdisjoint(made_from)
        if kind == "view" and (may_vary or reads_files):
            fleeting_views.add(id)
        version = _Version(
            dataset=dataset,
            kind=kind,
            digest=digest,
            code=code,
            made=(build, slot, created),
            parent=parent,
            inputs=made_from,
            collected=collected,
            holds_history=holds_history,
            reads=reads,
            reads_files=bool(reads_files) and kind != "view",
            is_steady=kind in ("view", "export") or (is_steady and not may_vary and bool(made_from or reads_files)),
        )
        yield id, version
