"""Changes a query's tree so that it gives one arm of its rows, or tells which piece each row came from."""

from collections.abc import Callable, Mapping

from headwater.names import fold
from headwater.scan.sql.slicing.inlining import Reference
from headwater.scan.sql.slicing.nodes import (
    Obstacle,
    call,
    column_named,
    distinct_as_groups,
    has_groups,
    modifier,
    own_expressions,
    transformed,
)
from headwater.scan.sql.slicing.traces import Arm, Route
from headwater.scan.sql.slicing.tracing import Tracer
from headwater.scan.sql.syntax import Node, walk

PIECE = "__piece"
"""The column in which a row carries the number of the anchor's piece that it came from."""


def replaced(root: Node, replacements: Mapping[int, Node]) -> Node:
    """A copy. `replacements` are by the id of the node that they replace, and may hold nodes that are replaced too."""

    def swap(node: Node) -> Node | None:
        return replaced(replacements[id(node)], replacements) if id(node) in replacements else None

    copy: Node = transformed(root, swap)
    return copy


def only_arm(arm: Arm, no_rows_like: Callable[[Node], Node]) -> dict[int, Node]:
    """Replacements that leave out the other sides of each UNION ALL. One with no rows keeps the columns' types."""
    unions = [(union, side) for union, side in arm.route if union["type"] == "SET_OPERATION_NODE"]
    return {id(union): union | {"children": [no_rows_like(union), side]} for union, side in unions}


def route_to(query: Node, reference: Reference, tracer: Tracer) -> Route:
    """The way from a query down to one of its tables, which must lead through SELECTs alone."""
    for source in tracer.select(query).sources if query["type"] == "SELECT_NODE" else ():
        if source.node.get("reference") == reference.number:
            return [(query, source.node)]
        if "subquery" in source.node and reference in tracer.tree.references_in(source.node):
            return [(query, source.node), *route_to(source.node["subquery"]["node"], reference, tracer)]
    raise Obstacle("has a UNION")


def carrying_piece(route: Route, tracer: Tracer, groups_by_piece: bool = False) -> dict[int, Node]:
    """Replacements by which each SELECT on the way hands on the anchor's PIECE, as its last column.

    A group goes with the first of its pieces, unless the SELECT `groups_by_piece`, after its own keys.
    """
    selects = [(query, table) for query, table in route if query["type"] != "SET_OPERATION_NODE"]
    return {id(query): _with_piece(query, table, tracer, groups_by_piece) for query, table in selects}


def _with_piece(query: Node, table: Node, tracer: Tracer, groups_by_piece: bool) -> Node:
    query = distinct_as_groups(query, tracer.aggregates)
    if query["type"] != "SELECT_NODE" or "alias" not in table or _sees_every_column(query, table, tracer):
        raise Obstacle("uses whole rows, or columns by their place")
    alias = fold(table["alias"])
    items = [
        item | {"exclude_list": [*item.get("exclude_list", ()), PIECE]}
        if item["class"] == "STAR" and fold(item.get("relation_name", alias)) == alias
        else item
        for item in query["select_list"]
    ]
    piece = column_named(table["alias"], PIECE)
    if has_groups(query, tracer.aggregates) and groups_by_piece:
        keys = [*query["group_expressions"], piece]
        query = query | {"group_expressions": keys, "group_sets": [list(range(len(keys)))]}
    elif has_groups(query, tracer.aggregates):
        piece = call("min", piece)
    return query | {"select_list": [*items, piece | {"alias": PIECE}]}


def _sees_every_column(query: Node, table: Node, tracer: Tracer) -> bool:
    """Whether one more column in `table` could change what the SELECT gives."""
    plain_stars = {id(item) for item in query["select_list"] if not item.keys() & {"columns", "expr"}}
    conditions = [node.get("condition") for node in walk(query["from_table"]) if node.get("type") == "JOIN"]
    for node in (*own_expressions(query), *walk(conditions)):
        if node.get("class") == "POSITIONAL_REFERENCE" or (node.get("class") == "STAR" and id(node) not in plain_stars):
            return True
    alias = fold(table["alias"])
    columns = next(source.columns for source in tracer.select(query).sources if source.node is table)
    others = transformed(query, lambda node: {"type": "EMPTY"} if node is table else None)
    stars = (node for node in walk(others) if node.get("class") == "STAR" and node not in query["select_list"])
    if any(fold(node.get("relation_name", "")) == alias for node in stars):  # in a subquery
        return True
    is_named_alone = any([fold(part) for part in node.get("column_names", ())] == [alias] for node in walk(others))
    distinct = modifier(query, "DISTINCT")
    compares_rows = bool(distinct and "distinct_on_targets" not in distinct)
    return compares_rows or (is_named_alone and alias not in (columns or ()))
