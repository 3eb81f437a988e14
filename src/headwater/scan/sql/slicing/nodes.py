"""Building blocks for DuckDB's syntax trees. No function here changes the tree that it is given."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headwater.names import fold
from headwater.scan.sql.syntax import Node, mixes_rows, outside_subqueries

CLAUSES = ("select_list", "where_clause", "group_expressions", "having", "qualify", "modifiers")
"""All parts of a SELECT but its FROM."""

_UNORDERED = ("exclude_list", "qualified_exclude_list", "replace_list", "rename_list")
_LAYOUT = ("query_location", "query_location_length", "is_implicit", "is_operator")


class Obstacle(Exception):
    """The query cannot be sliced. The message says what it does, and completes a sentence that begins "its query"."""


class Unresolved(Obstacle):
    """It hangs on a name whose column cannot be told. While scanning, no table's columns are known."""


def transformed(node: Any, swap: Callable[[Node], Node | None]) -> Any:
    """A copy, in which each node for which `swap` gives another is replaced, with all that is below it."""
    if type(node) is list:
        return [transformed(each, swap) for each in node]
    if type(node) is not dict:
        return node
    return swap(node) or {key: transformed(each, swap) for key, each in node.items()}


def without_layout(node: Any) -> Any:
    """A copy that is equal for two queries which differ only in how they are written."""
    if type(node) is list:
        return [without_layout(each) for each in node]
    if type(node) is not dict:
        return node
    plain = {key: without_layout(each) for key, each in node.items() if key not in _LAYOUT}
    plain |= {key: sorted(plain[key], key=repr) for key in _UNORDERED if key in plain}
    if "group_sets" in plain:  # a reprint may number the keys otherwise
        keys = plain.pop("group_expressions", [])
        plain["group_sets"] = sorted(sorted(repr(keys[at]) for at in each) for each in plain["group_sets"])
    if plain.get("alias") == "valueslist" and plain["type"] == "SUBQUERY":  # each reprint wraps VALUES once more
        inner = plain["subquery"]["node"]
        return inner["from_table"] if inner == select_from(inner.get("from_table", {})) else plain
    return plain


def column_named(*path: str) -> Node:
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "column_names": list(path)}


def position(number: int) -> Node:
    return {"class": "CONSTANT", "type": "VALUE_CONSTANT", "literal": {"kind": "INTEGER", "text": str(number)}}


def table_named(name: str) -> Node:
    return {"type": "BASE_TABLE", "table_name": name, "qualified_name": {"path": [name]}}


def call(function: str, *arguments: Node) -> Node:
    return {
        "class": "FUNCTION",
        "type": "FUNCTION",
        "function_name": function,
        "qualified_name": {"path": [function]},
        "order_bys": {"type": "ORDER_MODIFIER"},
        "arguments": [{"expression": each} for each in arguments],
    }


def select_from(table: Node, items: Sequence[Node] = ({"class": "STAR", "type": "STAR"},)) -> Node:
    return {
        "type": "SELECT_NODE",
        "cte_map": {},
        "select_list": list(items),
        "from_table": table,
        "aggregate_handling": "STANDARD_HANDLING",
    }


def called(node: Node) -> str:
    """The function that a node calls; empty if it is no call."""
    return fold(node.get("function_name", ""))


def is_unnest(node: Node) -> bool:
    """Whether it is a call that makes several rows of one."""
    return called(node) in ("unnest", "unlist", "regexp_split_to_table", "generate_subscripts")


def modifier(query: Node, kind: str) -> Node | None:
    """`kind` is DISTINCT, ORDER or LIMIT."""
    return next((each for each in query.get("modifiers", ()) if each["type"].startswith(kind)), None)


def own_expressions(query: Node) -> Iterator[Node]:
    """Every node in the clauses of one SELECT, but not in its FROM or its subqueries."""
    return outside_subqueries([query.get(key) for key in CLAUSES])


def is_aggregate(node: Node, aggregates: frozenset[str]) -> bool:
    return node.get("class") == "FUNCTION" and mixes_rows(node, aggregates)


def has_groups(query: Node, aggregates: frozenset[str]) -> bool:
    """Whether a SELECT aggregates, with or without GROUP BY."""
    if query.get("aggregate_handling") == "FORCE_AGGREGATES" or query.keys() & {"group_sets", "having"}:
        return True
    return any(is_aggregate(each, aggregates) for each in own_expressions(query))


def distinct_as_groups(query: Node, aggregates: frozenset[str]) -> Node:
    """`SELECT DISTINCT` as `GROUP BY ALL`, where those are the same. Any other query is answered as it is."""
    distinct, parts = modifier(query, "DISTINCT"), list(own_expressions(query))
    if not distinct or "distinct_on_targets" in distinct or has_groups(query, aggregates):
        return query
    if any(each.get("class") in ("WINDOW", "SUBQUERY") or is_unnest(each) for each in parts):
        return query
    if not any(each.get("class") in ("COLUMN_REF", "STAR") for each in outside_subqueries(query["select_list"])):
        return query
    others = [each for each in query["modifiers"] if each is not distinct]
    return query | {"modifiers": others, "aggregate_handling": "FORCE_AGGREGATES"}
