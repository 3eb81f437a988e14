"""Finds the rows that a slice of a query's result depends on.

A slice is all that comes from one piece of a table, or all result rows with one value of a key. Either way it is
computed by showing one read of one table, the *anchor*, only some of its rows. That is right if, on the way from the
anchor to the result, its rows go through each join one by one, and are grouped only with rows of the same key.

Joins *link* other tables to the anchor: only their rows that match can have an effect. So a change in a linked table
touches only the slices that it leads back to, and a change in any other touches all.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from headwater.columns import Column
from headwater.names import fold
from headwater.scan.sql.resolving import OPEN, FromItem, Resolver, Select, scope_within
from headwater.scan.sql.slicing.inlining import Inlined, Reference
from headwater.scan.sql.slicing.joins import Joins, Match, sources_of
from headwater.scan.sql.slicing.nodes import (
    Obstacle,
    Unresolved,
    column_named,
    has_groups,
    is_aggregate,
    is_unnest,
    modifier,
    own_expressions,
    select_from,
    table_named,
    transformed,
)
from headwater.scan.sql.slicing.row_order import is_union_all
from headwater.scan.sql.slicing.traces import Arm, Key, Link, Trace
from headwater.scan.sql.syntax import Node, mixes_rows, walk

# Equal values of these can give unequal results, as one month and 30 days do when added to a date.
_LOOSE = re.compile("DOUBLE|FLOAT|INTERVAL|TIME WITH|VARIANT")


class Tables(NamedTuple):
    """What the tracer may ask about the data."""

    columns: Mapping[Reference, Sequence[Column]]  # empty while scanning
    weights: Mapping[Reference, int]  # the heavier table is the better anchor
    describe: Callable[[Node], Sequence[Column]] | None  # the columns of a query; not while scanning


class Tracer:
    def __init__(self, tree: Inlined, tables: Tables, aggregates: frozenset[str]) -> None:
        self.tree, self.aggregates, self._tables = tree, aggregates, tables
        names = {each.name: [column.name for column in columns] for each, columns in tables.columns.items()}
        self._resolver = Resolver(lambda path: names.get(path[-1]))
        self._scope = scope_within({"cte_map": {"map": tree.shared}}, {})
        self._joins: dict[int, Joins] = {}
        if tables.describe:
            self._refuse_outer_aggregates()

    def _refuse_outer_aggregates(self) -> None:
        """In `SELECT (SELECT max(t.a)) FROM t` it is the outer query that aggregates, as the column is one of its."""
        subqueries = [node["subquery"] for node in walk([self.tree.root, self.tree.shared]) if "subquery_type" in node]
        for query in (node for node in walk(subqueries) if node.get("type") == "SELECT_NODE"):
            for call in (each for each in own_expressions(query) if is_aggregate(each, self.aggregates)):
                select = self.select(query)
                is_own = any(select.sources[at].columns for at in sources_of(select.resolve(call)))
                if not is_own and any("column_names" in node for node in walk(call)):
                    raise Obstacle("has a subquery that may aggregate the rows around it")

    def select(self, query: Node) -> Select:
        return self._resolver.select(query, self._scope)

    def joins(self, query: Node) -> Joins:
        if id(query) not in self._joins:
            self._joins[id(query)] = Joins(query, self.select(query))
        return self._joins[id(query)]

    def names(self, query: Node) -> list[str] | None:
        return self._resolver.names(query, self._scope)

    def has_inner_order(self, query: Node) -> bool:
        """Whether an ORDER BY further in still shows in the order of its rows."""
        if query["type"] != "SELECT_NODE":
            inner = query["children"] if is_union_all(query) else []
        elif query["from_table"]["type"] == "SUBQUERY" and not has_groups(query, self.aggregates):
            inner = [_query_of(query["from_table"])]
        else:
            inner = []
        return any(modifier(each, "ORDER") or self.has_inner_order(each) for each in inner)

    def is_order_free(self, query: Node) -> bool:
        """Whether DuckDB may give its rows in any order, as it does after a GROUP BY or a join."""
        if modifier(query, "ORDER") or self.has_inner_order(query):
            return False
        if query["type"] != "SELECT_NODE":
            return query["type"] == "SET_OPERATION_NODE" and not is_union_all(query)
        table = query["from_table"]
        if has_groups(query, self.aggregates) or table.get("ref_type") in ("REGULAR", "NATURAL"):
            return True
        return table["type"] == "SUBQUERY" and self.is_order_free(_query_of(table))

    def brings_rows_together(self, root: Node) -> bool:
        queries = (node for node in walk(root) if "cte_map" in node and not is_union_all(node))
        return any(query["type"] != "SELECT_NODE" or any(self._groupings(query)) for query in queries)

    def weight(self, root: Node) -> int:
        return sum(self._tables.weights[each] for each in self.tree.references_in(root))

    # Slices that are pieces of a table.

    def arms(self, query: Node) -> list[Arm]:
        _refuse_limits(query)
        if modifier(query, "ORDER"):
            raise Obstacle("has ORDER BY")
        if query["type"] != "SELECT_NODE":
            return self._arms_of_union(query)
        if what := next((what for what, _ in self._groupings(query)), None):
            raise Obstacle(what)
        return self.arms_of_from(query)

    def arms_of_from(self, query: Node) -> list[Arm]:
        """For the rows of a SELECT before it groups them."""
        obstacles = []
        for at in self._candidates(query):
            table = self.select(query).sources[at].node
            try:
                below = self._arms_of_table(table)
            except Obstacle as obstacle:
                obstacles.append(obstacle)
                continue
            links = self._links(query, at, None).links
            return [Arm(arm.anchor, arm.links + links, [(query, table), *arm.route]) for arm in below]
        raise obstacles[0]

    def _arms_of_union(self, query: Node) -> list[Arm]:
        if not is_union_all(query):
            raise Obstacle("compares rows with UNION, EXCEPT or INTERSECT")
        found, obstacles = [], []
        for side in query["children"]:
            try:
                below = self.arms(side)
            except Obstacle as obstacle:
                obstacles.append(obstacle)
                below = [Arm(None, [], [])]
            found += [arm._replace(route=[(query, side), *arm.route]) for arm in below]
        if len(obstacles) == len(query["children"]):
            raise obstacles[0]
        return found

    def _arms_of_table(self, table: Node) -> list[Arm]:
        if "reference" in table:
            return [Arm(self.tree.references[table["reference"]], [], [])]
        if table["type"] == "PIVOT" and "unpivot_names" in table and "sample" not in table["source"]:
            below = self._arms_of_table(table["source"])
            return [arm._replace(route=[(table, table["source"]), *arm.route]) for arm in below]
        return self.arms(_query_of(table))

    def _candidates(self, query: Node) -> list[int]:
        """The tables of a SELECT that may hold the anchor, the heaviest first."""
        sources = self.select(query).sources
        with_data = [at for at, source in enumerate(sources) if self.tree.references_in(source.node)]
        if not with_data:
            raise Obstacle("has rows that come from no dataset")
        if not (kept := [at for at in with_data if at in self.joins(query).kept]):
            raise Obstacle("has a join in which a new row can change other rows")
        return sorted(kept, key=lambda at: -self.weight(sources[at].node))

    # Slices that are the rows with one key.

    def trace(self, query: Node, names: list[str], with_links: bool = True) -> Trace:
        """For slices by these columns of the query's result."""
        _refuse_limits(query)
        if query["type"] != "SELECT_NODE":
            sides = [self.trace(side, its_names, with_links) for side, its_names in self._sides(query, names)]
            return _merged([*sides, Trace([], [], [query])])
        candidates = self._candidates(query)
        values = [self._value(query, name) for name in names]
        for what, keys in self._groupings(query):
            for name, value in zip(names, values, strict=True):
                if not _follows_from(value, keys):
                    kind = Unresolved if OPEN in walk(keys) else Obstacle
                    raise kind(f"{what} across the values of `{name}`")
        left_out = self.keys_left_out(query)
        if any(node in left_out for node in walk(values)):
            raise Obstacle(f"has a grouping set without `{names[0]}`")
        used = sources_of(values)
        if len(used) > 1 or not used <= set(candidates):
            raise Obstacle(f"does not take `{names[0]}` from one table whose rows it keeps")
        at = min(used, default=candidates[0])
        own = self._trace_table(self.select(query).sources[at], values, with_links)
        linked = self._links(query, at, values) if with_links else Trace([], [], [])
        return _merged([own, linked, Trace([], [], [query])])

    def _trace_table(self, source: FromItem, values: list[Node], with_links: bool = True) -> Trace:
        names = _names_in(values)
        inner = self._inner_names(source, names)
        if "reference" in source.node:
            below = Trace([self._key(source.node, inner)], [], [])
        else:
            below = self.trace(_query_of(source.node), inner, with_links)
        return below._replace(anchors=[self._composed(values, names, key) for key in below.anchors])

    def _composed(self, values: list[Node], names: list[str], below: Key) -> Key:
        """`values`, with each column among `names` replaced by what it is made of."""
        made_of = dict(zip(names, below.values, strict=True))
        composed = transformed(values, lambda node: made_of[node["name"]] if node.get("class") == "RESOLVED" else None)
        describe = self._tables.describe
        operands = [each for value in composed for each in list(walk(value))[1:] if "class" in each]
        operands = [each for each in operands if Key(below.reference, [each]).has_columns]
        if describe and operands and any(value["class"] != "RESOLVED" for value in values):
            table = table_named(below.reference.name) | {"reference": below.reference.number}
            if any(_LOOSE.search(column.type) for column in describe(select_from(table, operands))):
                raise Obstacle("computes a key from floats or intervals")
        return Key(below.reference, composed)

    def _key(self, table: Node, names: list[str]) -> Key:
        reference = self.tree.references[table["reference"]]
        for column in self._tables.columns.get(reference, ()):
            if column.collation and fold(column.name) in names:
                raise Obstacle(f"compares `{column.name}` by a collation")
        return Key(reference, [column_named(name) for name in names])

    def _value(self, query: Node, name: str) -> Node:
        if (value := self.select(query).output(name)) is None:
            raise Obstacle(f"has no column `{name}`")
        self._refuse_unless_of_one_row(value, f"`{name}`")
        return value

    def _refuse_unless_of_one_row(self, value: Node, what: str) -> None:
        parts = list(walk(value))
        if any(mixes_rows(each, self.aggregates) or each.get("type") == "GROUPING_FUNCTION" for each in parts):
            raise Obstacle(f"computes {what} from several rows")
        if any(each.get("class") in ("SUBQUERY", "COLLATE") for each in parts):
            raise Obstacle(f"makes {what} with a subquery or a collation")
        if OPEN in parts or any(is_unnest(each) for each in parts):
            raise Unresolved(f"makes {what} in a way that cannot be traced")

    def _groupings(self, query: Node) -> Iterator[tuple[str, list[Node]]]:
        """Each way in which a SELECT brings rows together, with the keys that such rows share."""
        select = self.select(query)
        if is_grouped := has_groups(query, self.aggregates):
            keys = self.group_keys(query)
            left_out = self.keys_left_out(query)
            yield "aggregates", [key for key in keys if key not in left_out]
        for each in own_expressions(query):
            if each.get("class") == "WINDOW":
                partitions = each.get("partitions", [])
                is_unclear = is_grouped and select.is_ambiguous(partitions)
                yield "has a window", [OPEN] if is_unclear else select.resolve(partitions)
        if distinct := modifier(query, "DISTINCT"):
            if targets := distinct.get("distinct_on_targets"):
                yield "has DISTINCT ON", [select.key(each, alias_first=True) for each in targets]
            else:
                yield "has DISTINCT", select.values

    def keys_left_out(self, query: Node) -> list[Node]:
        """Those that some of its grouping sets lack, and that are NULL in some rows whatever they are made of."""
        sets = query.get("group_sets", ())
        keys = self.group_keys(query) if len(sets) > 1 else []
        return [key for at, key in enumerate(keys) if not all(at in each for each in sets)]

    def group_keys(self, query: Node) -> list[Node]:
        select = self.select(query)
        if query["aggregate_handling"] != "FORCE_AGGREGATES":
            return [select.key(each) for each in query.get("group_expressions", [])]
        plain = (each for each in select.values if not any(mixes_rows(node, self.aggregates) for node in walk(each)))
        return [each for each in plain if any(node.get("class") in ("RESOLVED", "OPEN") for node in walk(each))]

    def _sides(self, union: Node, names: list[str]) -> Iterator[tuple[Node, list[str]]]:
        """Each side of a set operation, with what it calls these columns."""
        if union["type"] != "SET_OPERATION_NODE":
            raise Obstacle("is recursive")
        all_names = self.names(union)
        for side in union["children"]:
            own = self.names(side)
            is_by_name = union["setop_type"].endswith("BY_NAME")
            its_names = names if is_by_name else _in_the_same_places(names, all_names, own)
            if (describe := self._tables.describe) and names:
                if not all_names or not own or not set(its_names) <= set(own):
                    raise Obstacle(f"has a UNION in which `{names[0]}` cannot be traced")
                for name, its_name in zip(names, its_names, strict=True):
                    if describe(union)[all_names.index(name)][1:] != describe(side)[own.index(its_name)][1:]:
                        raise Obstacle(f"has a UNION that changes the type of `{name}`")
            yield side, its_names

    def _inner_names(self, source: FromItem, names: list[str]) -> list[str]:
        """What the columns of `t(a, b)` are called within."""
        if "column_name_alias" not in source.node:
            return names
        plain = {key: value for key, value in source.node.items() if key != "column_name_alias"}
        return _in_the_same_places(names, source.columns, self._resolver.columns(plain, self._scope))

    # Links.

    def _links(self, query: Node, anchor: int, key: list[Node] | None) -> Trace:
        """To the other tables of a SELECT. `key` has the values by which it is sliced, if it is by any."""
        found, reached = [], [anchor]
        for parent in reached:
            from_here = [each for each in self.joins(query).matches if each.parent == parent]
            for child in dict.fromkeys(each.child for each in from_here if each.child not in reached):
                matches = [each for each in from_here if each.child == child]
                for some in (matches, *([each] for each in matches)):  # all conditions, or else any one
                    with contextlib.suppress(Obstacle):
                        found.append(self._link(query, some, key))
                        reached.append(child)
                        break
        return _merged(found)

    def _link(self, query: Node, matches: list[Match], key: list[Node] | None) -> Trace:
        parent_values, child_values = [each.parent_value for each in matches], [each.child_value for each in matches]
        for value in (*parent_values, *child_values):
            self._refuse_unless_of_one_row(value, "a join's key")
        parents = self._origins_in(query, parent_values, is_plain=True)
        below = self._trace_table(self.select(query).sources[matches[0].child], child_values)
        goes_into_one_slice = key is not None and _follows_from(key, parent_values)
        return Trace(
            [], [Link(parents, below.anchors), *below.links], below.whole_groups if goes_into_one_slice else []
        )

    def _origins_in(self, query: Node, values: list[Node], is_plain: bool) -> list[Key]:
        """The tables in whose rows these values of a SELECT are found. `is_plain` if NULL stays NULL further up."""
        if len(used := sources_of(values)) != 1:
            raise Obstacle("joins on the columns of several tables")
        (at,) = used
        is_plain &= all(each["class"] == "RESOLVED" for each in values)
        if at not in self.joins(query).kept and not is_plain:
            raise Obstacle("joins on what an outer join may have filled in")
        source, names = self.select(query).sources[at], _names_in(values)
        inner = self._inner_names(source, names)
        if "reference" in source.node:
            below = [self._key(source.node, inner)]
        else:
            below = self._origins(_query_of(source.node), inner, is_plain)
        return [self._composed(values, names, key) for key in below]

    def _origins(self, query: Node, names: list[str], is_plain: bool) -> list[Key]:
        if query["type"] != "SELECT_NODE":
            sides = self._sides(query, names)
            return [key for side, its_names in sides for key in self._origins(side, its_names, is_plain)]
        if len(query.get("group_sets", ())) > 1:
            raise Obstacle("joins on what a ROLLUP may have left out")
        return self._origins_in(query, [self._value(query, name) for name in names], is_plain)


def _refuse_limits(query: Node) -> None:
    if modifier(query, "LIMIT") or "sample" in query:
        raise Obstacle("has a LIMIT or takes a sample")


def _query_of(table: Node) -> Node:
    if "cte" in table:
        raise Obstacle("has a CTE that is recursive, or that is read twice and depends on the order of rows")
    if table["type"] != "SUBQUERY":
        raise Obstacle("has a PIVOT" if table["type"] == "PIVOT" else "does not take the rows of a dataset one by one")
    query: Node = table["subquery"]["node"]
    return query


def _merged(traces: list[Trace]) -> Trace:
    return Trace(
        anchors=[each for trace in traces for each in trace.anchors],
        links=[each for trace in traces for each in trace.links],
        whole_groups=[each for trace in traces for each in trace.whole_groups],
    )


def _names_in(values: list[Node]) -> list[str]:
    return list(dict.fromkeys(node["name"] for node in walk(values) if node.get("class") == "RESOLVED"))


def _follows_from(value: Any, keys: list[Node]) -> bool:
    """Whether rows that agree on `keys` agree on `value`."""
    if type(value) is list:
        return all(_follows_from(each, keys) for each in value)
    if type(value) is not dict:
        return True
    if value in keys and OPEN not in walk(value):
        return True
    return value.get("class") not in ("RESOLVED", "OPEN") and _follows_from(list(value.values()), keys)


def _in_the_same_places(wanted: list[str], names: list[str] | None, others: list[str] | None) -> list[str]:
    """What the columns among `names` are called in `others`."""
    if not wanted:
        return []
    if names is None or others is None or len(names) != len(others) or len(set(others)) < len(others):
        raise Unresolved(f"has columns whose places cannot be told, among them `{wanted[0]}`")
    if not set(wanted) <= set(names):
        raise Obstacle(f"has no column `{wanted[0]}`")
    return [others[names.index(name)] for name in wanted]
