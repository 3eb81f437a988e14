"""What has changed in a step's inputs since its present output was made, and which keys that touches."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from headwater.plan.fingerprint import are_alike_but_for
from headwater.run.runners.changed_rows import ChangedPieces, changed_pieces, changed_rows
from headwater.run.runners.partial.moved_rows import Gap, gaps, moved_rows
from headwater.run.runners.partial.query import SlicedQuery
from headwater.scan.sql.slicing.inlining import Path, Reference
from headwater.scan.sql.slicing.traces import Key, Link
from headwater.store import Built, StoredFile, Version, pieces
from headwater.store.damage import fault_of


class InFull(Exception):
    """This time the step must run in full, or that is cheaper. The message follows "as"."""


class Keys(NamedTuple):
    """A table of distinct keys, in columns that are called `__key_0` and so on."""

    table: str
    rows: int
    with_nulls: list[bool]  # for each column

    def matching(self, values: Sequence[str]) -> str:
        """A join that keeps the rows whose `values` are among the keys. Only `=` lets DuckDB skip row groups."""
        tests = (
            f"({value}) {'IS NOT DISTINCT FROM' if has_nulls else '='} __keys.__key_{at}"
            for at, (value, has_nulls) in enumerate(zip(values, self.with_nulls, strict=True))
        )
        return f"SEMI JOIN {self.table} AS __keys ON {' AND '.join(tests)}"


def keys_of(query: SlicedQuery, selects: Sequence[str], width: int, matches_null: bool) -> Keys:
    """The distinct rows of some queries, each with `width` columns."""
    names = [f"__key_{at}" for at in range(width)]
    table, count = query.keep(f"SELECT DISTINCT * FROM ({' UNION ALL '.join(selects)}) AS keys({', '.join(names)})")
    if not matches_null:
        return Keys(table, count, [False] * width)
    counts = query.session.cursor.execute(f"SELECT count(COLUMNS(*)) FROM {table}").fetchall()[0]
    return Keys(table, count, [each < count for each in counts])


def is_sound(query: SlicedQuery, files: Sequence[StoredFile]) -> bool:
    """For old files that new rows are to be made from. Damage that went into those would pass every later check."""
    store, distinct = query.context.store, list({file["name"]: file for file in files}.values())
    return store.files.claim(distinct) and not any(fault_of(store, file) for file in distinct)


def usable(links: Sequence[Link], anchors: Sequence[Reference], present: Sequence[Reference]) -> list[Link]:
    """The links that lead back to an anchor, where the query reads only the references that are `present`."""
    reached, found = set(anchors), []
    for link in links:
        parents = [key for key in link.parents if key.reference in present]
        if parents and all(key.reference in reached for key in parents):
            reached.update(key.reference for key in link.children)
            found.append(link._replace(parents=parents))
    return found


class Changes:
    """Where `order_matters`, a row counts as changed if it has only moved."""

    def __init__(self, query: SlicedQuery, present: Version, order_matters: bool = False) -> None:
        self._query, self._present, self._order_matters = query, present, order_matters
        self._pieces: dict[Path, ChangedPieces] = {}
        self._gaps: dict[Path, list[Gap]] = {}
        self._rows: dict[Path, str | None] = {}
        for path in {each.path for each in query.tree.references} | set(query.tree.hidden):
            old, new = self._before(path), query.version_at(path)
            if old is None:
                continue
            if (old.kind, new.kind) != ("table", "table"):
                raise InFull(f"`{path[-1]}` is not a stored table")
            if old.columns != new.columns:
                raise InFull(f"the columns of `{path[-1]}` changed")
            if path in query.tree.hidden:
                raise InFull(f"a macro reads `{path[-1]}`")
            if order_matters:
                found = self._gaps[path] = gaps(old, new)
                removed, added = ([piece for gap in found for piece in gap[side]] for side in (0, 1))
                self._pieces[path] = ChangedPieces(removed, added)
            else:
                self._pieces[path] = changed_pieces(old, new)

    def _before(self, path: Path) -> Built | None:
        """The version that the present output was made from; None if that has the same rows as today's."""
        versions, reader = self._query.context.store.versions, self._present
        for depth, name in enumerate(path, 1):
            new, digest = self._query.version_at(path[:depth]), reader.recipe["inputs"].get(name)
            if new.digest == digest:
                return None
            old = versions.get(reader.inputs[name]) if name in reader.inputs else None
            if not old or old.digest != digest or not old.columns:  # purge leaves a record with none
                raise InFull(f"the `{name}` that it last saw is gone")
            if (new.view or old.view) and not are_alike_but_for(old.recipe, new.recipe, "inputs"):
                raise InFull(f"the view `{name}` changed")
            reader = old
        return reader

    def is_costly(self, references: Sequence[Reference], share: float, among: Sequence[Reference]) -> bool:
        """Whether to find their changed rows means comparing over a `share` of the rows `among` those, and many."""
        paths = {each.path for each in references} & self._pieces.keys()
        rows = sum(self._pieces[path].rows for path in paths)
        return rows > max(share * self._query.rows(among), 2 * pieces.PIECE_ROWS)

    def rows(self, reference: Reference) -> str | None:
        """A table of the rows that came or went, in the columns that the step reads. None if there are none."""
        path, query = reference.path, self._query
        if path in self._pieces and path not in self._rows:
            changed, columns = self._pieces[path], query.versions[reference].columns
            if not is_sound(query, [piece.file for piece in changed.removed]):
                raise InFull(f"the `{reference.dataset}` that it last saw is gone or damaged")
            read = query.columns_read(reference)
            if self._order_matters:
                rows = moved_rows(query, self._gaps[path], columns, read)
            else:
                rows = changed_rows(query.session, changed, columns, [column.name for column in read])
            table, count = query.keep(rows)
            self._rows[path] = table if count else None
        return self._rows.get(path)

    def unlinked(
        self, references: Sequence[Reference], anchors: Sequence[Reference], links: Sequence[Link]
    ) -> str | None:
        """A dataset whose change may touch any slice, if there is one."""
        linked = {*anchors, *(key.reference for link in links for key in link.children)}
        return next((each.dataset for each in references if each not in linked and self.rows(each)), None)

    def touched(self, keys: Sequence[Key], links: Sequence[Link], matches_null: bool = False) -> Keys | None:
        """The keys of the rows that changed, and of those that a change in a linked table leads back to."""
        query, selects = self._query, []
        for reference, values in keys:
            key = ", ".join(query.expressions(values))
            if changed := self.rows(reference):
                selects.append(f"SELECT {key} FROM {changed}")
            for join in self.joins_to_changes(reference, links):
                selects.append(f"SELECT {key} FROM ({query.session.select(query.versions[reference])}) AS own {join}")
        found = keys_of(query, selects, len(keys[0].values), matches_null) if selects else None
        return found if found and found.rows else None

    def joins_to_changes(self, reference: Reference, links: Sequence[Link]) -> Iterator[str]:
        """Joins, each of which keeps those rows of `reference` that a change in one linked table leads back to."""
        for link in links:
            for parent in (key for key in link.parents if key.reference == reference):
                if keys := self.touched(link.children, links):
                    yield keys.matching(self._query.expressions(parent.values))
