"""Which parts of a query can give other values when the same rows come in another order.

Such a part may break a tie one way today and another way tomorrow. If slices that were computed at different times
shared its rows, their sum would be a result that no full build gives.
"""

from collections.abc import Iterator
from typing import Any

from headwater.scan.sql.slicing.nodes import CLAUSES, called, has_groups, is_aggregate, modifier
from headwater.scan.sql.syntax import Node, outside_subqueries, walk

_EXACT = {
    "approx_count_distinct", "bit_and", "bit_or", "bit_xor", "bool_and", "bool_or", "count", "count_if", "count_star",
    "countif", "cume_dist", "dense_rank", "histogram", "mad", "max", "median", "min", "percent_rank", "quantile",
    "quantile_cont", "quantile_disc", "rank", "rank_dense",
}  # fmt: skip
# Of floating-point numbers, these differ in their last digits.
_SUMS = (
    "avg", "corr", "covar_", "entropy", "favg", "fsum", "geom", "kahan_sum", "kurtosis", "mean", "product", "regr_",
    "sem", "skewness", "stddev", "sum", "var_", "variance", "wavg", "weighted_avg",
)  # fmt: skip
_PLAIN_JOINS = ("REGULAR", "NATURAL", "CROSS")


def order_matters(root: Any, aggregates: frozenset[str], is_collated: bool) -> Iterator[tuple[Node, str]]:
    """Each query or table under `root` whose values can depend on the order of rows, and the words that show it."""
    for node in walk(root):
        if "sample" in node:
            yield node["sample"], "a sample"
        if node.get("type") == "JOIN" and node["ref_type"] not in _PLAIN_JOINS:
            yield node, f"{node['ref_type']} JOIN"
        if node.get("type") == "PIVOT" and "aggregates" in node:
            yield from ((node, f"{called(each)}()") for each in _mixers(node["aggregates"], aggregates) if _ties(each))
        if "cte_map" in node and (words := _words_in(node, aggregates, is_collated)):
            yield node, words


def depends_on_order(node: Node, aggregates: frozenset[str]) -> bool:
    """Whether it is a call of an aggregate or a window function that does."""
    return (node.get("class") == "WINDOW" or is_aggregate(node, aggregates)) and _ties(node)


def is_repeatable(root: Any, aggregates: frozenset[str], is_collated: bool) -> bool:
    """Whether two runs give the very same rows, to the last digit."""
    has_sums = any(called(node) in aggregates and called(node).startswith(_SUMS) for node in walk(root))
    return not has_sums and not any(order_matters(root, aggregates, is_collated))


def _words_in(query: Node, aggregates: frozenset[str], is_collated: bool) -> str | None:
    distinct = modifier(query, "DISTINCT")
    if modifier(query, "LIMIT"):
        return "LIMIT"
    if distinct and "distinct_on_targets" in distinct:
        return "DISTINCT ON"
    mixers = list(_mixers([query.get(key) for key in CLAUSES], aggregates))
    if by_order := next(filter(_ties, mixers), None):
        return f"{called(by_order)}()"
    compares_rows = query["type"] != "SELECT_NODE" and not is_union_all(query)
    if is_collated and (mixers or distinct or compares_rows or has_groups(query, aggregates)):
        return "a collation"  # which of `a` and `A` stands for both
    return None


def is_union_all(query: Node) -> bool:
    return bool(query.get("setop_type", "").startswith("UNION") and query.get("setop_all", True))


def _mixers(root: Any, aggregates: frozenset[str]) -> Iterator[Node]:
    nodes = outside_subqueries(root)
    return (each for each in nodes if each.get("class") == "WINDOW" or is_aggregate(each, aggregates))


def _ties(node: Node) -> bool:
    """Whether an aggregate or a window function tells apart rows that its ORDER BY does not."""
    counts_rows = any(str(node.get(edge)).endswith("_ROWS") for edge in ("start", "end"))
    return counts_rows or not (called(node) in _EXACT or called(node).startswith(_SUMS))
