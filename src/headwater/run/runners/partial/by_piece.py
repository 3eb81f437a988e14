"""For a query that takes rows one by one: an output file for each piece of its anchor."""

from collections.abc import Sequence

from headwater.columns import Column
from headwater.run.engines.duckdb.engine import Session
from headwater.run.runners import append, piecewise
from headwater.run.runners.parallel import on_all_cores
from headwater.run.runners.partial.arms import ArmRunner
from headwater.run.runners.partial.changes import Changes
from headwater.run.runners.partial.method import Made
from headwater.run.runners.partial.query import Shown, SlicedQuery
from headwater.run.runners.partial.writing import file_of, write_apart
from headwater.run.runners.piecewise import Slice
from headwater.scan.sql.slicing.nodes import Obstacle
from headwater.store import Content, StoredFile, Version, pieces
from headwater.store.versions import table_of


class ByPiece:
    name = "pieces"

    def __init__(self, query: SlicedQuery, columns: list[Column]) -> None:
        self._query, self._columns = query, columns
        self._like = table_of(query.request.target, columns, [])
        root = query.tree.root
        arms = query.tracer.arms(root)
        # A side of a UNION ALL that has no anchor is one slice, within which ties may fall as they like.
        whole = [arm.route[-1][1] for arm in arms if not arm.anchor]
        query.refuse_ties(root, query.queries_in(whole))
        self.arms = [ArmRunner(query, root, arm, f"arm {at}") for at, arm in enumerate(arms)]

    @property
    def keeps_order(self) -> bool:
        return all(arm.anchor and not arm.has_join and not arm.sides for arm in self.arms)

    @property
    def has_large_sides(self) -> bool:
        """Whether it would cost too much to join each piece by itself."""
        return any(_is_large(self._query.rows(arm.sides), arm.slices) for arm in self.arms)

    def build(self) -> Content:
        return self._redo(None).content

    def update(self, present: Version) -> Made:
        return self._redo(present)

    def _redo(self, present: Version | None) -> Made:
        query, made = self._query, piecewise.files_by_tag(present)
        changes = Changes(query, present) if present else None
        parts: list[tuple[Slice, list[Slice]]] = []
        done: list[Slice] = []
        why_all = None
        for arm in self.arms:
            own = [(each, each.parts(made)) for each in arm.slices]
            due, why = arm.due([part for _, its_parts in own for part in its_parts], made, changes)
            why_all = why_all or why
            made |= zip((each.tag for each in due), self._make(arm, due), strict=True)
            parts += own
            done += due
        content = piecewise.assemble(query.context, query.session, self._like, parts, made, present)
        return Made(content, piecewise.extent(done, parts) + (f", as {why_all}" if why_all else ""))

    def _make(self, arm: ArmRunner, due: list[Slice]) -> list[StoredFile]:
        if not due:
            return []
        query, names = self._query, [column.name for column in self._columns]
        narrowing = arm.narrowed(due)
        if _is_large(narrowing.rows(arm.sides), due):
            try:
                return self._make_at_once(arm, due, narrowing.shown)
            except Obstacle:
                if not query.request.work.in_pieces:
                    raise

        def make(session: Session, one: Slice) -> StoredFile:
            with query.prepared.lent_to(session):
                return file_of(query.context, self._like, session.write(arm.sql(one, narrowing.shown, names)))

        return on_all_cores(query.context, query.session, make, due)

    def _make_at_once(self, arm: ArmRunner, due: list[Slice], shown: Shown) -> list[StoredFile]:
        if not arm.has_join:  # its order is fixed, and writing apart would lose it
            raise Obstacle("has a subquery on a large table")
        query, session = self._query, self._query.session
        rows = arm.numbered_sql(arm.numbered(), due, shown, [column.name for column in self._columns])
        apart = write_apart(query.context, session, self._like, rows)
        empty = query.context.keep_empty(self._like.dataset, self._columns, session).files
        return [append.joined(query.context, session, self._like, apart.get(at, empty)) for at in range(len(due))]


def _is_large(side_rows: int, slices: Sequence[Slice]) -> bool:
    """A query for each slice reads the other tables each time."""
    return len(slices) > 1 and side_rows > max(pieces.SMALL_ROWS, sum(each.rows for each in slices) // len(slices))
