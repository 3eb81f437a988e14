"""Shows each table of a query only the rows that can have an effect on the slices that are redone."""

from collections.abc import Sequence

from headwater.run.runners.partial.changes import InFull, Keys, keys_of
from headwater.run.runners.partial.query import SlicedQuery
from headwater.run.runners.row_marks import marked
from headwater.scan.sql.slicing.inlining import Reference
from headwater.scan.sql.slicing.traces import Key, Link
from headwater.sql_text import identifier
from headwater.store import parquet
from headwater.store.pieces import pieces_of


class Narrowing:
    """`keeps_order` where the query may break a tie by the order of its rows."""

    def __init__(self, query: SlicedQuery, keeps_order: bool = False) -> None:
        self._query, self._keeps_order = query, keeps_order
        self.shown: dict[Reference, str] = {}
        self._counts: dict[Reference, int] = {}

    def rows(self, references: Sequence[Reference]) -> int:
        return sum(self._counts.get(each, self._query.rows([each])) for each in references)

    def show(self, reference: Reference, rows: str, count: int) -> None:
        self.shown[reference], self._counts[reference] = rows, count

    def to_keys(self, key: Key, keys: Keys, at_most: int | None = None) -> None:
        """Raises InFull, without reading on, if there are more rows than `at_most`."""
        query, reference = self._query, key.reference
        version, read = query.versions[reference], query.columns_read(reference)
        join, names = keys.matching(query.expressions(key.values)), [identifier(column.name) for column in read]
        wanted = f"SELECT {', '.join(f'own.{name}' for name in names) or 1}"
        if self._keeps_order:  # a join need not keep it
            pieces = [each.piece for each in marked(query.session, pieces_of(version), version.columns, join)]
            rows = query.session.select_pieces(pieces, version.columns)
            numbered = f"SELECT *, row_number() OVER () AS __place FROM ({rows})"
            select = f"{wanted} FROM ({numbered}) AS own {join} ORDER BY __place"
        else:
            select = f"{wanted} FROM ({query.session.select(version)}) AS own {join}"
        table, count = query.keep(select if at_most is None else f"{select} LIMIT {at_most + 1}")
        if at_most is not None and count > at_most:
            raise InFull(f"the change touches much of `{reference.dataset}`")
        items = (identifier(each.name) if each in read else parquet.blank(each) for each in version.columns)
        self.show(reference, f"SELECT {', '.join(items)} FROM {table}", count)

    def follow(self, links: Sequence[Link]) -> None:
        """Narrow the linked tables too. One that is no longer than those it is joined to is left whole."""
        query = self._query
        for parents, children in links:
            references = [key.reference for key in parents]
            if not all(each in self.shown for each in references):
                continue
            if query.rows([key.reference for key in children]) <= self.rows(references):
                continue
            selects = [
                f"SELECT {', '.join(query.expressions(values))} FROM ({self.shown[each]})" for each, values in parents
            ]
            keys = keys_of(query, selects, len(parents[0].values), matches_null=False)
            for child in children:
                self.to_keys(child, keys)
