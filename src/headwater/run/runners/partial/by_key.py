"""For a query whose result rows with one key depend only on input rows with that key: replaces the touched ones."""

import math
from collections.abc import Callable
from typing import NamedTuple

from headwater.columns import Column
from headwater.run.runners import append
from headwater.run.runners.partial.changes import Changes, InFull, Keys, is_sound, usable
from headwater.run.runners.partial.method import Made
from headwater.run.runners.partial.narrowing import Narrowing
from headwater.run.runners.partial.query import SlicedQuery
from headwater.run.runners.partial.result_columns import order_by_result, refuse_inexact, traced_names
from headwater.run.runners.partial.writing import write_apart
from headwater.run.runners.row_marks import pieces_with_keys
from headwater.scan.sql.slicing.nodes import Obstacle, modifier, select_from, table_named
from headwater.scan.sql.slicing.rewriting import PIECE, carrying_piece, route_to
from headwater.scan.sql.syntax import Node
from headwater.sql_text import identifier
from headwater.store import Content, StoredFile, Version, pieces
from headwater.store.versions import same_rows, table_of
from headwater.wording import counted

_MOST = 1 / 2  # of the rows; past that, to find and replace them costs more than a full run
_FEW_FILES = 8  # a result of a piece or so still gets up to this many, or each change would rewrite all of it
_MOST_SHARED_KEYS = 1 / 4  # between two pieces that lie far apart
_MOST_FILES = 100  # that DuckDB writes at once


class Upsert(NamedTuple):
    key: list[str]
    last_of_each_key: Callable[[str], str]  # from a query to a query


class ByKey:
    """`rows_per_row` is a guess at how many rows it gives for each of its anchor; None if they keep their places."""

    name = "keys"
    keeps_order = False

    def __init__(
        self,
        query: SlicedQuery,
        columns: list[Column],
        key: list[Column],
        rows_per_row: float | None,
        upsert: Upsert | None = None,
    ) -> None:
        self._query, self._key, self._rows_per_row, self._upsert = query, key, rows_per_row, upsert
        self._like, self._names = table_of(query.request.target, columns, []), [column.name for column in columns]
        root, traced = query.tree.root, traced_names(query, columns)
        trace = query.tracer.trace(root, [traced[columns.index(column)] for column in key])
        refuse_inexact(query, trace.anchors, key)
        if query.tracer.has_inner_order(root) or (upsert and modifier(root, "ORDER")):
            raise Obstacle("has ORDER BY")
        self._order = order_by_result(query, traced)
        self._order_matters = query.refuse_ties(root, trace.whole_groups) or bool(upsert)
        self._rendered, self._anchors = query.render(root), trace.anchors
        self._references = [each.reference for each in trace.anchors]
        self._links = usable(trace.links, self._references, self._rendered.references)

    def _sql(self, narrowing: Narrowing) -> str:
        rows = self._query.sql(self._rendered, narrowing.shown, self._names)
        return self._upsert.last_of_each_key(rows) if self._upsert else rows

    def build(self) -> Content:
        query = self._query
        files = self._clustered()
        if files is None:
            in_order = bool(self._order or self._upsert)
            files = append.stored(query.context, query.session, self._like, self._sql(Narrowing(query)), in_order)
        return self._table(files)

    def _table(self, files: list[StoredFile]) -> Content:
        query, like = self._query, self._like
        files = files or query.context.keep_empty(like.dataset, like.columns, query.session).files
        return table_of(like.dataset, like.columns, append.compacted(query.context, query.session, like, files))

    def _clustered(self) -> list[StoredFile] | None:
        """Groups come out in the order of their hashes, so that a change to one piece would rewrite every file.

        They are therefore stored by the piece that they came from, where there are many and that can be told.
        """
        query, anchor = self._query, self._references[0]
        own = pieces.pieces_of(query.versions[anchor])
        expected = int(query.rows([anchor]) * (self._rows_per_row or 0))
        files = max(expected // pieces.PIECE_ROWS, min(expected * _FEW_FILES // pieces.PIECE_ROWS, _FEW_FILES))
        if self._order or len(self._references) > 1 or min(files, len(own)) <= 2 or not self._has_local_keys(own):
            return None
        try:
            root = query.tree.root
            rendered = query.render(root, carrying_piece(route_to(root, anchor, query.tracer), query.tracer))
        except Obstacle:
            return None
        shown = {anchor: query.session.select_pieces(own, query.versions[anchor].columns, PIECE)}
        file = f"{PIECE} // {math.ceil(len(own) / min(files, _MOST_FILES))}"
        rows = f"SELECT * REPLACE ({file} AS {PIECE}) FROM ({query.sql(rendered, shown, self._names)})"
        return [file for own in write_apart(query.context, query.session, self._like, rows).values() for file in own]

    def _has_local_keys(self, own: list[pieces.Piece]) -> bool:
        """Whether pieces that lie far apart share few keys. Else a change would touch every file anyway.

        Two pairs are tried, as one may well be the same days of two feeds.
        """
        return any(self._shared_keys(own[0], own[at]) < _MOST_SHARED_KEYS for at in (len(own) // 3, -1))

    def _shared_keys(self, *pair: pieces.Piece) -> float:
        """As a share of the keys of the one that has fewer, in a sample."""
        query, (anchor, values) = self._query, self._anchors[0]
        rows = query.session.select_pieces(pair, query.versions[anchor].columns, PIECE)
        hashes = f"SELECT hash({', '.join(query.expressions(values))}) AS key, {PIECE} FROM ({rows})"
        keys = f"SELECT min({PIECE}) = 0 AS a, max({PIECE}) = 1 AS b FROM ({hashes}) WHERE key % 4 = 0 GROUP BY key"
        shared = f"SELECT count_if(a AND b) / greatest(least(count_if(a), count_if(b)), 1) FROM ({keys})"
        ((share,),) = query.session.cursor.execute(shared).fetchall()
        return float(share or 0)

    def update(self, present: Version) -> Made:
        query, context, session = self._query, self._query.context, self._query.session
        if not (keys := self._touched(present)):
            return Made(same_rows(present), "redid nothing, as the change touches none of its rows")
        names = [column.name for column in self._key]
        as_columns = f"FROM {keys.table} AS keys({', '.join(map(identifier, names))})"
        found = pieces_with_keys(session, present, names, as_columns)
        most = int(_MOST * query.rows(self._rendered.references))
        self._refuse_if(sum(each.found for each in found) > _MOST * (present.rows or 0), "most of its rows are touched")
        self._refuse_if(
            sum(each.piece.rows for each in found) > max(most, pieces.PIECE_ROWS),
            "the change touches rows all over its result",
        )

        if not is_sound(query, present.files if self._order else [each.piece.file for each in found]):
            raise InFull("its stored rows are damaged")

        narrowing = Narrowing(query, self._order_matters)
        for anchor in self._anchors:
            narrowing.to_keys(anchor, keys, at_most=None if query.request.work.in_pieces else most)
        narrowing.follow(self._links)
        # An aggregate without GROUP BY gives a row even if it is shown none.
        rows = f"FROM ({self._sql(narrowing)}) AS own {keys.matching([f'own.{identifier(name)}' for name in names])}"
        content = append.replace_marked(
            context, session, present, found, append.stored(context, session, present, rows, in_order=False)
        )
        if self._order:
            content = self._sorted(content, self._order)
        read = f"{narrowing.rows(self._references):,} of {counted(query.rows(self._references), 'row')}"
        return Made(content, f"redid {counted(keys.rows, 'key')} of `{', '.join(names)}`, reading {read}")

    def _touched(self, present: Version) -> Keys | None:
        query, references = self._query, self._rendered.references
        changes = Changes(query, present, self._order_matters)
        self._refuse_if(changes.is_costly(references, _MOST, among=references), "many pieces of its inputs changed")
        if dataset := changes.unlinked(references, self._references, self._links):
            raise InFull(f"a change in `{dataset}` can touch any row")
        return changes.touched(self._anchors, self._links, matches_null=True)

    def _refuse_if(self, is_costly: bool, why: str) -> None:
        if is_costly and not self._query.request.work.in_pieces:
            raise InFull(why)

    def _sorted(self, content: Content, order: Node) -> Content:
        query = self._query
        ordered = query.render(select_from(table_named("__rows")) | {"modifiers": [order]})
        rows = f"WITH __rows AS ({query.session.select(content)}) {ordered.text}"
        return self._table(append.stored(query.context, query.session, self._like, rows))
