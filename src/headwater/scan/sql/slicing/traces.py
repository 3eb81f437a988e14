"""What tracing finds out about a query."""

from typing import NamedTuple

from headwater.scan.sql.slicing.inlining import Reference
from headwater.scan.sql.syntax import Node, walk


class Key(NamedTuple):
    """Values of each row of a table, as expressions over its own columns."""

    reference: Reference
    values: list[Node]

    @property
    def has_columns(self) -> bool:
        return any("column_names" in node for node in walk(self.values))


class Link(NamedTuple):
    """The rows of `children` count only where their key is among those of the rows of `parents` that count."""

    parents: list[Key]  # several where they are the sides of a UNION
    children: list[Key]


class Trace(NamedTuple):
    anchors: list[Key]
    links: list[Link]  # each after those that lead to its parents
    whole_groups: list[Node]  # the queries each of whose groups goes into one slice only


Route = list[tuple[Node, Node]]
"""A way down a query: each SELECT with the table that it goes on in, and each UNION ALL with the side."""


class Arm(NamedTuple):
    """One way through the UNION ALLs of a query that takes rows one by one. The arms, in turn, give its rows."""

    anchor: Reference | None  # None for a side of a UNION ALL that can only be computed whole
    links: list[Link]
    route: Route
