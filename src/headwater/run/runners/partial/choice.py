"""Which method suits a query and the sizes of its inputs."""

import contextlib

from headwater.columns import Column
from headwater.names import fold
from headwater.run.runners.partial.by_key import ByKey, Upsert
from headwater.run.runners.partial.by_partials import ByPartials, aggregations
from headwater.run.runners.partial.by_piece import ByPiece
from headwater.run.runners.partial.changes import InFull
from headwater.run.runners.partial.method import Method
from headwater.run.runners.partial.query import SlicedQuery
from headwater.run.runners.partial.result_columns import key_columns
from headwater.scan.sql.slicing.nodes import Obstacle, modifier
from headwater.scan.sql.slicing.traces import Key
from headwater.store import Version
from headwater.store.states import Slicing

_FEW_GROUPS = 1 / 16  # for each row of a piece. With more, to combine partial results saves too little


def choose(query: SlicedQuery, columns: list[Column], upsert: Upsert | None, present: Version | None) -> Method:
    """Raises Obstacle if none does. To update `present`, it is the method that made it, or else InFull is raised."""
    before = present.state.read(Slicing) if present else None
    method = _method(query, columns, upsert, present, before)
    if before and method.name != before.method:  # one method would not keep up what another remembers
        raise InFull("its data now calls for other pieces")
    return method


def _method(
    query: SlicedQuery, columns: list[Column], upsert: Upsert | None, present: Version | None, before: Slicing | None
) -> Method:
    if upsert:
        key = [column for name in upsert.key for column in columns if fold(column.name) == fold(name)]
        return ByKey(query, columns, key, rows_per_row=None, upsert=upsert)
    if before and present and before.method == ByPartials.name:
        labels = {file["of"] for file in present.files if "is_memo" in file}
        if len(parts := [each for each in aggregations(query) if each.label in labels]) == len(labels):
            return ByPartials(query, columns, parts)
    try:
        by_piece = ByPiece(query, columns)
    except Obstacle as obstacle:
        return _for_groups(query, columns, obstacle, may_sample=not before)
    if before.method == ByPiece.name if before else _suits_pieces(query, by_piece):
        return by_piece
    if not before and (by_partials := _by_partials(query, columns)[0]):
        return by_partials
    # To write a large join apart takes a third longer. Its rows come out near their places anyway.
    joined = [parent for arm in by_piece.arms for link in arm.links for parent in link.parents]
    with contextlib.suppress(Obstacle):
        key = key_columns(query, columns, lambda key: any(_is_part_of(key, each) for each in joined))
        return ByKey(query, columns, key, rows_per_row=None)
    return by_piece


def _suits_pieces(query: SlicedQuery, by_piece: ByPiece) -> bool:
    demand = query.request.transform.traits.demand
    anchors = [arm.anchor for arm in by_piece.arms if arm.anchor]
    if demand and demand["strategy"] == "append":
        return True
    is_mostly_anchors = 2 * query.rows(anchors) >= query.rows(query.tree.references)
    return is_mostly_anchors and (query.request.work.in_pieces or not by_piece.has_large_sides)


def _is_part_of(key: Key, other: Key) -> bool:
    return key.reference == other.reference and all(value in other.values for value in key.values)


def _for_groups(query: SlicedQuery, columns: list[Column], obstacle: Obstacle, may_sample: bool) -> Method:
    """`obstacle` is why the query does not take rows one by one."""
    rows_per_row = 1.0
    if may_sample:
        by_partials, rows_per_row = _by_partials(query, columns)
        if by_partials:
            return by_partials
    if modifier(query.tree.root, "ORDER") and not query.tracer.brings_rows_together(query.tree.root):
        raise obstacle
    return ByKey(query, columns, key_columns(query, columns), rows_per_row)


def _by_partials(query: SlicedQuery, columns: list[Column]) -> tuple[ByPartials | None, float]:
    """The method if it pays; and how many groups each row makes, where that is known."""
    groups_per_row = {each: each.groups_per_row() for each in aggregations(query) if each.rows}
    parts = [each for each, share in groups_per_row.items() if share <= _FEW_GROUPS]
    covered = {reference for each in parts for reference in query.tree.references_in(each.select)}
    pays = parts and 2 * query.rows(list(covered)) >= query.rows(query.tree.references)
    return ByPartials(query, columns, parts) if pays else None, min(groups_per_row.values(), default=1.0)
