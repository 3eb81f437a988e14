"""Queries that have a row if the data holds a tie. Where it holds none, the order of rows cannot matter."""

from collections.abc import Iterator

from headwater.names import fold
from headwater.scan.sql.slicing.nodes import call, column_named, modifier, own_expressions, position, select_from
from headwater.scan.sql.slicing.row_order import depends_on_order
from headwater.scan.sql.slicing.tracing import Tracer
from headwater.scan.sql.syntax import Node


def tie_finders(node: Node, tracer: Tracer) -> list[Node]:
    """For a SELECT or a join that `order_matters` has found. Empty if its ties cannot be looked for."""
    if node.get("ref_type") == "ASOF":
        keys = list(_asof_keys(node, tracer))
        return [_with_ties(select_from(node["right"]), keys)] if keys and all(keys) else []
    if node.get("type") != "SELECT_NODE" or modifier(node, "LIMIT") or modifier(node, "DISTINCT"):
        return []
    found = [each for each in own_expressions(node) if depends_on_order(each, tracer.aggregates)]
    if not all(each["class"] == "WINDOW" for each in found):
        return []
    orders = ([*each.get("partitions", ()), *(term["expression"] for term in each.get("orders", ()))] for each in found)
    return [_with_ties(node, keys) for keys in orders]


def _with_ties(query: Node, keys: list[Node]) -> Node:
    peers = call("count_star") | {
        "class": "WINDOW",
        "type": "WINDOW_AGGREGATE",
        "partitions": keys,
        "start": "UNBOUNDED_PRECEDING",
        "end": "CURRENT_ROW_RANGE",
    }
    del peers["order_bys"]
    is_tied = {"class": "COMPARISON", "type": "COMPARE_GREATERTHAN", "left": peers, "right": position(1)}
    return query | {"qualify": is_tied, "modifiers": []}


def _asof_keys(join: Node, tracer: Tracer) -> Iterator[Node]:
    """For each condition, the right table's column that it compares; or an empty node if there is no such."""
    yield from map(column_named, join.get("using_columns", ()))
    condition, alias = join.get("condition"), fold(join["right"].get("alias", ""))
    if not condition:
        return
    names = tracer.names(select_from(join["right"])) or []

    def is_right_column(side: Node) -> bool:
        *table, name = map(fold, side.get("column_names", [""]))
        return table in ([], [alias]) and name in names

    for each in condition["children"] if condition["type"] == "CONJUNCTION_AND" else [condition]:
        is_comparison = each["class"] == "COMPARISON" and each["type"] not in (
            "COMPARE_NOTEQUAL",
            "COMPARE_DISTINCT_FROM",
        )
        yield next((each[side] for side in ("left", "right") if is_comparison and is_right_column(each[side])), {})
