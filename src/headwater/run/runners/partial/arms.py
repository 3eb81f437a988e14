"""One arm of a query that takes rows one by one: its slices, which of them are stale, and SQL for their rows."""

from collections.abc import Container, Sequence
from functools import cached_property

from headwater.columns import Column
from headwater.run.runners.partial.changes import Changes, usable
from headwater.run.runners.partial.narrowing import Narrowing
from headwater.run.runners.partial.query import Rendered, Shown, SlicedQuery
from headwater.run.runners.piecewise import Slice, without_repeats
from headwater.run.runners.row_marks import marked
from headwater.scan.sql.slicing.rewriting import PIECE, carrying_piece, only_arm
from headwater.scan.sql.slicing.traces import Arm
from headwater.scan.sql.syntax import Node
from headwater.store.pieces import Piece, pieces_of

_MOST_TO_COMPARE = 1 / 4  # of the rows that an arm reads; to compare more costs about as much as to redo it


class ArmRunner:
    """`root` is the query, and `label` tells this arm from every other of the step."""

    def __init__(self, query: SlicedQuery, root: Node, arm: Arm, label: str) -> None:
        self._query, self._root, self._arm, self.anchor = query, root, arm, arm.anchor
        self.label = f"{label} of table {self.anchor.number}" if self.anchor else label
        self.rendered = query.render(root, only_arm(arm, query.no_rows_like()))
        self.sides = [each for each in self.rendered.references if each != self.anchor]
        self.links = usable(arm.links, [self.anchor] if self.anchor else [], self.rendered.references)

    @property
    def has_join(self) -> bool:
        return any(query.get("from_table", {}).get("type") == "JOIN" for query, _ in self._arm.route)

    @cached_property
    def slices(self) -> list[Slice]:
        pieces = pieces_of(self._query.versions[self.anchor]) if self.anchor else [None]
        return [Slice(self.label, piece) for piece in pieces]

    def due(
        self, slices: Sequence[Slice], done: Container[str], changes: Changes | None
    ) -> tuple[list[Slice], str | None]:
        """Each slice, once, whose tag is not among those `done` before or that is stale. If all are, also why."""
        needed = without_repeats(slices)
        new = [each for each in needed if each.tag not in done]
        if not changes:
            return new, None
        stale, why_all = self.stale(changes, [each for each in needed if each.tag in done])
        return without_repeats(new + stale), why_all

    def stale(self, changes: Changes, known: Sequence[Slice]) -> tuple[list[Slice], str | None]:
        """Of the slices that were done before, those that a change in another table touches. If all, also why."""
        query, anchors = self._query, [self.anchor] if self.anchor else []
        if not known:
            return [], None
        is_costly = changes.is_costly(self.sides, _MOST_TO_COMPARE, among=self.rendered.references)
        if is_costly and not query.request.work.in_pieces:
            return list(known), "many pieces changed in the tables that it joins"
        if dataset := changes.unlinked(self.sides, anchors, self.links):
            return list(known), f"a change in `{dataset}` can touch any row"
        found: list[Slice] = []
        for join in changes.joins_to_changes(self.anchor, self.links) if self.anchor else ():
            assert self.anchor
            hits = marked(query.session, _pieces(known), query.versions[self.anchor].columns, join)
            found += [known[hit.place] for hit in hits]
        return found, None

    def narrowed(self, due: Sequence[Slice]) -> Narrowing:
        """The other tables, for these slices. For many slices they stay whole."""
        narrowing, rows = Narrowing(self._query), sum(each.rows for each in due)
        if self.anchor and 2 * rows < self._query.rows([self.anchor]):
            narrowing.show(self.anchor, self._select(due), rows)
            narrowing.follow(self.links)
        return narrowing

    def sql(self, one: Slice, shown: Shown, names: Sequence[str] = ()) -> str:
        anchor = {self.anchor: self._select([one])} if self.anchor else {}
        return self._query.sql(self.rendered, {**shown, **anchor}, names)

    def numbered(self, groups_by_piece: bool = False) -> Rendered:
        """The arm with one more column, for `numbered_sql`. Raises Obstacle if that would change the others."""
        query = self._query
        replacements = only_arm(self._arm, query.no_rows_like(Column(PIECE, "INTEGER")))
        return query.render(self._root, replacements | carrying_piece(self._arm.route, query.tracer, groups_by_piece))

    def numbered_sql(self, numbered: Rendered, due: Sequence[Slice], shown: Shown, names: Sequence[str] = ()) -> str:
        """The rows of many slices in one query. Its last column has the place in `due` of each row's slice."""
        assert self.anchor
        return self._query.sql(numbered, {**shown, self.anchor: self._select(due, PIECE)}, names)

    def _select(self, slices: Sequence[Slice], numbered: str | None = None) -> str:
        assert self.anchor
        return self._query.session.select_pieces(_pieces(slices), self._query.versions[self.anchor].columns, numbered)


def _pieces(slices: Sequence[Slice]) -> list[Piece]:
    return [each.piece for each in slices if each.piece]
