"""What the FROM and WHERE of one SELECT say about its tables."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from headwater.names import fold
from headwater.scan.sql.resolving import FromItem, Select
from headwater.scan.sql.slicing.nodes import column_named
from headwater.scan.sql.syntax import Node, walk

# For each join: the sides whose rows go through it one by one, and the sides whose rows count only where they match.
_SIDES = {
    "INNER": (("left", "right"), ("left", "right")),
    "LEFT": (("left",), ("right",)),
    "RIGHT": (("right",), ("left",)),
    "SEMI": (("left",), ("right",)),
    "ANTI": (("left",), ("right",)),
}


class Match(NamedTuple):
    """A row of the table `child` has no effect unless its value equals that of a row of `parent`."""

    parent: int  # by its place in the FROM clause
    parent_value: Node
    child: int
    child_value: Node


class Joins:
    def __init__(self, query: Node, select: Select) -> None:
        self._sources = select.sources
        self._invisible: set[int] = set()  # the other side of a SEMI or ANTI join
        self.matches: list[Match] = []
        self.kept = self._visit(query["from_table"])[1]
        """The tables whose rows go through the joins one by one: each result row comes from one row of each."""
        for left, right in _equalities(select.resolve(query.get("where_clause"))):
            self._add(left, right, self.kept)

    def _visit(self, table: Node) -> tuple[list[int], list[int]]:
        """The tables under a node, and those of them that are kept."""
        if table["type"] != "JOIN" or "alias" in table:
            found = [at for at, source in enumerate(self._sources) if source.node is table]
            return found, [] if "sample" in table else found
        sides = {side: self._visit(table[side]) for side in ("left", "right")}
        (left, _), (right, _) = sides.values()
        kept, filtered = _SIDES.get(table["join_type"], ((), ()))
        if table["ref_type"] not in ("REGULAR", "NATURAL", "CROSS"):
            kept, filtered = ("left",) if table["ref_type"] == "ASOF" and "left" in kept else (), ()
        for pair in self._conditions(table, left, right):
            self._add(*pair, [at for side in filtered for at in sides[side][1]])
        if table["join_type"] in ("SEMI", "ANTI"):
            self._invisible.update(right)
        return left + right, [] if "sample" in table else [at for side in kept for at in sides[side][1]]

    def _conditions(self, join: Node, left: list[int], right: list[int]) -> Iterator[tuple[Node, Node]]:
        yield from _equalities(self._scope(join, left + right).resolve(join.get("condition")))
        shared = [fold(name) for name in join.get("using_columns", ())]
        if join["ref_type"] == "NATURAL":
            left_names, right_names = (self._visible_columns(side) for side in (left, right))
            shared = sorted(left_names & right_names)
        for name in map(column_named, shared):
            yield self._scope(join["left"], left).resolve(name), self._scope(join["right"], right).resolve(name)

    def _visible_columns(self, tables: list[int]) -> set[str]:
        return {name for at in tables if at not in self._invisible for name in self._sources[at].columns or ()}

    def _scope(self, table: Node, within: list[int]) -> Select:
        """A join's condition sees only the tables under that join."""
        sources = [
            source if at in within and at not in self._invisible else FromItem(source.node, "\0", [])
            for at, source in enumerate(self._sources)
        ]
        return Select({"select_list": [], "from_table": table}, sources)

    def _add(self, left: Node, right: Node, children: list[int]) -> None:
        for parent_value, child_value in ((left, right), (right, left)):
            parents, its_children = sources_of(parent_value), sources_of(child_value)
            if len(parents) == len(its_children) == 1 and parents != its_children:
                (parent,), (child,) = parents, its_children
                if child in children and parent not in self._invisible:
                    self.matches.append(Match(parent, parent_value, child, child_value))


def sources_of(value: Any) -> set[int]:
    """The tables whose columns a resolved expression uses."""
    return {node["source"] for node in walk(value) if node.get("class") == "RESOLVED"}


def _equalities(condition: Node | None) -> Iterator[tuple[Node, Node]]:
    if condition and condition.get("type") == "CONJUNCTION_AND":
        for each in condition["children"]:
            yield from _equalities(each)
    elif condition and condition.get("type") == "COMPARE_EQUAL":
        yield condition["left"], condition["right"]
