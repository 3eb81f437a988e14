"""Which columns of a query's result can be its key, and which it is sorted by."""

from collections import defaultdict
from collections.abc import Callable

from headwater.columns import Column
from headwater.names import fold
from headwater.run.runners.partial.query import SlicedQuery
from headwater.scan.sql.resolving import OPEN
from headwater.scan.sql.slicing.inlining import Reference
from headwater.scan.sql.slicing.nodes import Obstacle, modifier, position, without_layout
from headwater.scan.sql.slicing.traces import Key
from headwater.scan.sql.syntax import Node, walk
from headwater.store import parquet

_ALL_COLUMNS = {"class": "STAR", "type": "STAR", "columns": True}
_NO_COMMON_KEY = "selects no column that all its groupings and windows have among their keys"
_MOST_KEY_COLUMNS = 4  # more would hardly make the slices finer


def key_columns(query: SlicedQuery, columns: list[Column], is_wanted: Callable[[Key], bool] = bool) -> list[Column]:
    """The columns of the result by which it is best sliced: those that come from the largest anchor."""
    by_anchors: dict[tuple[Reference, ...], list[Column]] = defaultdict(list)
    untraced, inexact = [], None
    for column, name in zip(columns, traced_names(query, columns), strict=True):
        try:
            anchors = query.tracer.trace(query.tree.root, [name], with_links=False).anchors
        except Obstacle as obstacle:
            untraced.append(str(obstacle))
            continue
        try:
            refuse_inexact(query, anchors, [column])
        except Obstacle as obstacle:
            inexact = obstacle
            continue
        if any(key.has_columns and is_wanted(key) for key in anchors):
            by_anchors[tuple(key.reference for key in anchors)].append(column)
    if not by_anchors:
        is_the_same_for_all = len(untraced) == len(columns) and len(set(untraced)) == 1
        raise inexact or Obstacle(untraced[0] if is_the_same_for_all else _NO_COMMON_KEY)
    return by_anchors[max(by_anchors, key=query.weight)][:_MOST_KEY_COLUMNS]


def traced_names(query: SlicedQuery, columns: list[Column]) -> list[str]:
    """What the tracer calls the result's columns."""
    names = query.tracer.names(query.tree.root) or [fold(each.name) for each in query.describe(query.tree.root)]
    if len(names) != len(columns) or len(set(names)) < len(names):
        raise Obstacle("has two columns of one name")
    return names


def refuse_inexact(query: SlicedQuery, anchors: list[Key], columns: list[Column]) -> None:
    """A key must be the same value in the result as in the anchor. Parquet's statistics can hide a NaN."""
    if any(column.collation or column.type in ("DOUBLE", "FLOAT") for column in columns):
        raise Obstacle("has only keys that are floating-point numbers or have a collation")
    for reference, values in anchors:
        no_rows = parquet.select([], query.versions[reference].columns)
        found = query.session.relation(f"SELECT {', '.join(query.expressions(values))} FROM ({no_rows})").types
        if list(map(str, found)) != [column.type for column in columns]:
            raise Obstacle("changes the type of its key")


def order_by_result(query: SlicedQuery, names: list[str]) -> Node | None:
    """The query's ORDER BY, by the places of the result's columns, so that it can sort the stored rows."""
    root = query.tree.root
    if not (order := modifier(root, "ORDER")):
        return None
    select = query.tracer.select(root) if root["type"] == "SELECT_NODE" else None

    def by_place(expression: Node) -> Node:
        path = [fold(part) for part in expression.get("column_names", ())]
        if len(path) == 1 and path[0] in names:
            return position(names.index(path[0]) + 1)
        if expression["class"] == "CONSTANT" or without_layout(expression) == _ALL_COLUMNS:
            return expression
        if select and select.outputs and not select.is_ambiguous(expression):
            value = select.resolve(expression)
            if value in select.values and OPEN not in walk(value):
                return position(select.values.index(value) + 1)
        raise Obstacle("is sorted by something other than its own columns")

    return order | {"orders": [term | {"expression": by_place(term["expression"])} for term in order["orders"]]}
