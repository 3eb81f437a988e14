"""Splits a SELECT that aggregates in two: partial results for each piece of a table, and their combination."""

from typing import NamedTuple

from headwater.names import fold
from headwater.scan.sql.resolving import OPEN, Select
from headwater.scan.sql.slicing.nodes import (
    Obstacle,
    call,
    called,
    column_named,
    distinct_as_groups,
    has_groups,
    is_aggregate,
    position,
    select_from,
    table_named,
    transformed,
)
from headwater.scan.sql.slicing.tracing import Tracer
from headwater.scan.sql.syntax import Node, walk

# DuckDB can hand out the state of nearly any aggregate. These have one of a fixed size, and no order.
_SMALL_STATES = {
    "avg", "bit_and", "bit_or", "bit_xor", "bool_and", "bool_or", "count", "count_if", "count_star", "countif", "max",
    "mean", "min", "stddev", "stddev_pop", "stddev_samp", "sum", "var_pop", "var_samp", "variance",
}  # fmt: skip


class Split(NamedTuple):
    partial: Node  # its columns are `keys`, then `states`. It shares its FROM with the SELECT that was split
    keys: list[str]
    states: list[str]
    combined: Node  # gives the rows of that SELECT from a table of partial results


def split(query: Node, tracer: Tracer, names: list[str], table: str) -> Split:
    """`names` are those of the SELECT's columns, and `table` is to hold the partial results."""
    query = distinct_as_groups(query, tracer.aggregates)
    if not has_groups(query, tracer.aggregates):
        raise Obstacle("does not aggregate")
    select = tracer.select(query)
    if select.outputs is None or len(select.outputs) != len(names) or "sample" in query:
        raise Obstacle("aggregates columns that cannot be told")
    if len({each.name for each in select.outputs}) < len(names):
        raise Obstacle("has two columns of one name")
    rewriter = _Rewriter(select, tracer.group_keys(query), tracer.aggregates)
    if tracer.keys_left_out(query) and _overlap(rewriter.keys):
        raise Obstacle("has grouping sets whose keys overlap")
    items = [rewriter.combined(each.value) | {"alias": name} for each, name in zip(select.outputs, names, strict=True)]
    keys = [f"__key_{at}" for at in range(len(rewriter.keys))]
    combined = select_from(table_named(table), items) | _grouped_by(list(map(column_named, keys)))
    if "group_sets" in query:
        combined["group_sets"] = query["group_sets"]
    combined |= {clause: rewriter.clause(query[clause]) for clause in ("having", "qualify") if clause in query}
    combined["modifiers"] = [rewriter.modifier(each, names) for each in query.get("modifiers", ())]

    states = [f"__state_{at}" for at in range(len(rewriter.aggregates))]
    key_values = [rewriter.unresolved(each) for each in rewriter.keys]
    state_values = [rewriter.unresolved(each) | {"export_state": True} for each in rewriter.aggregates]
    items = [value | {"alias": name} for value, name in zip(key_values + state_values, keys + states, strict=True)]
    if not items:
        raise Obstacle("aggregates nothing")
    partial = select_from(query["from_table"], items) | _grouped_by([position(at + 1) for at in range(len(keys))])
    if "where_clause" in query:
        partial["where_clause"] = rewriter.where(query["where_clause"])
    return Split(partial, keys, states, combined)


def _is_constant(value: Node) -> bool:
    return not any(each.get("class") in ("RESOLVED", "OPEN") for each in walk(value))


def _overlap(keys: list[Node]) -> bool:
    """Whether an expression could stand for either of two keys, or for a key or itself."""
    return any(_is_constant(key) or sum(key in walk(other) for other in keys) > 1 for key in keys)


def _grouped_by(keys: list[Node]) -> Node:
    return {"group_expressions": keys, "group_sets": [list(range(len(keys)))]}


class _Rewriter:
    def __init__(self, select: Select, keys: list[Node], aggregates: frozenset[str]) -> None:
        self._select, self._functions, self.keys = select, aggregates, keys
        self.aggregates: list[Node] = []

    def combined(self, value: Node) -> Node:
        """A resolved expression, over the keys and states of the partial results."""
        result: Node = transformed(value, self._swap)
        return result

    def _swap(self, node: Node) -> Node | None:
        if node in self.keys and node != OPEN and not _is_constant(node):
            return column_named(f"__key_{self.keys.index(node)}")
        if is_aggregate(node, self._functions):
            has_options = node.keys() & {"distinct", "export_state"} or "orders" in node["order_bys"]
            if called(node) not in _SMALL_STATES or has_options or len(node.get("arguments", ())) > 1:
                raise Obstacle(f"has {called(node)}(), whose partial results cannot be combined")
            if node not in self.aggregates:
                self.aggregates.append(node)
            return call("finalize", call("combine_aggr", column_named(f"__state_{self.aggregates.index(node)}")))
        if node.get("class") in ("RESOLVED", "OPEN", "SUBQUERY"):
            raise Obstacle("aggregates in a way that cannot be traced")
        return None

    def clause(self, expression: Node) -> Node:
        outside_aggregates = transformed(expression, lambda node: OPEN if is_aggregate(node, self._functions) else None)
        if self._select.is_ambiguous(outside_aggregates):
            raise Obstacle("has a name that is both a column and an alias")
        return self.combined(self._select.resolve(expression))

    def modifier(self, modifier: Node, names: list[str]) -> Node:
        """In ORDER BY and DISTINCT ON, a bare name or number stands for a column of the result."""

        def term(expression: Node) -> Node:
            path = [fold(part) for part in expression.get("column_names", ())]
            is_of_result = len(path) == 1 and list(map(fold, names)).count(path[0]) == 1
            return (
                expression if is_of_result or expression["class"] in ("CONSTANT", "STAR") else self.clause(expression)
            )

        if "orders" in modifier:
            return modifier | {
                "orders": [each | {"expression": term(each["expression"])} for each in modifier["orders"]]
            }
        if "distinct_on_targets" in modifier:
            return modifier | {"distinct_on_targets": list(map(term, modifier["distinct_on_targets"]))}
        return modifier

    def where(self, condition: Node) -> Node:
        """It may use an alias, which the partial SELECT lacks. One that cannot be resolved stays as it is."""
        try:
            return self.unresolved(self._select.resolve(condition))
        except Obstacle:
            return condition

    def unresolved(self, value: Node) -> Node:
        """A resolved expression as SQL's own, with each column named by its table."""
        if any(each.get("class") in ("OPEN", "SUBQUERY") for each in walk(value)):
            raise Obstacle("aggregates in a way that cannot be traced")
        sources = self._select.sources

        def swap(node: Node) -> Node | None:
            return (
                column_named(sources[node["source"]].alias, node["name"]) if node.get("class") == "RESOLVED" else None
            )

        result: Node = transformed(value, swap)
        return result
