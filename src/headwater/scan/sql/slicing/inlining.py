"""Makes one tree of a query, with each CTE, view and table macro in the place where it is read.

Each read of a dataset is then a node of its own, a `Reference`, which can be shown fewer rows than another read of the
same dataset. The exception is a CTE that is read twice and need not give the same rows twice. That stays a CTE.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from headwater.names import DatasetName, fold
from headwater.scan.sql.columns import BY_NAME
from headwater.scan.sql.resolving import SHOWING_NAMES
from headwater.scan.sql.slicing.macros import Macro
from headwater.scan.sql.slicing.nodes import (
    Obstacle,
    called,
    is_unnest,
    select_from,
    table_named,
    transformed,
    without_layout,
)
from headwater.scan.sql.slicing.row_order import is_repeatable, order_matters
from headwater.scan.sql.statement_reads import name_parts
from headwater.scan.sql.syntax import Node, mixes_rows, outside_subqueries, walk

_MOST_COPIES = 2000  # of CTEs; where each is read twice by the next, the count doubles with each

Path = tuple[DatasetName, ...]
"""A dataset that the query reads, after the views through which it does."""


TextOf = Callable[[Node], str]
"""An expression as DuckDB prints it, which is also what it calls a column with no alias."""


class Names(NamedTuple):
    """What the names in a query stand for. A view has its own."""

    table: Callable[[list[str]], Path | View | None]  # None for a file
    macros: Mapping[str, Macro]


class View(NamedTuple):
    query: Node
    names: Names


class Reference(NamedTuple):
    """One place where a dataset is read. Its node has its number under the key "reference"."""

    number: int
    path: Path

    @property
    def name(self) -> str:
        """What the rewritten SQL calls it."""
        return f"__table_{self.number}"

    @property
    def dataset(self) -> DatasetName:
        return self.path[-1]


class Inlined(NamedTuple):
    root: Node
    shared: list[Node]  # the CTEs that remain, each after those that it reads
    references: list[Reference]
    hidden: list[Path]  # what is read inside a macro that stays a call, and so always in full

    def references_in(self, root: Any) -> list[Reference]:
        """With those of the shared CTEs, if it reads any."""
        nodes = list(walk(root))
        if any("cte" in node for node in nodes):
            nodes += walk(self.shared)
        return [
            self.references[number] for number in sorted({node["reference"] for node in nodes if "reference" in node})
        ]


def inline(query: Node, names: Names, aggregates: frozenset[str], is_collated: bool, text_of: TextOf) -> Inlined:
    gatherer = _Gatherer(aggregates, text_of)
    root = gatherer.gather(query, names, {})
    expander = _Expander(gatherer.definitions, gatherer.shared(root, is_collated))
    root = _unwrapped(expander.expand(root))
    return Inlined(root, expander.shared_entries(), expander.references, gatherer.hidden)


def _unwrapped(query: Node) -> Node:
    """Without a closing `SELECT * FROM final`. The caller names the result's columns."""
    table = query.get("from_table", {})
    if table.get("type") != "SUBQUERY" or "sample" in table:
        return query
    is_plain = without_layout(query | {"from_table": {}}) == select_from({})
    return _unwrapped(table["subquery"]["node"]) if is_plain else query


def _read_of(definition: str, table: Node, default_alias: str) -> Node:
    """A read of a definition that takes the place of `table`."""
    kept = {key: table[key] for key in ("column_name_alias", "sample") if key in table}
    return table_named(definition) | kept | {"alias": table.get("alias", default_alias), "cte": definition}


class _Gatherer:
    """Gives each CTE, view and call of a table macro a name of its own, so that none can hide another."""

    def __init__(self, aggregates: frozenset[str], text_of: TextOf) -> None:
        self._aggregates, self._text_of = aggregates, text_of
        self._count = 0
        self.definitions: dict[str, Node] = {}  # as the values of a WITH clause, each after those that it reads
        self.hidden: list[Path] = []

    def gather(self, root: Any, names: Names, ctes: Mapping[str, str]) -> Any:
        def swap(node: Node) -> Node | None:
            if node.get("cte_map"):
                return self._with(node, names, ctes)
            if any(_loses_its_name(item, names) for item in node.get("select_list", ())):
                items = [self._named(item, names) for item in node["select_list"]]
                named: Node = self.gather(node | {"select_list": items}, names, ctes)
                return named
            if node.get("type") == "BASE_TABLE":
                return self._table(node, node["qualified_name"]["path"], names, ctes)
            if node.get("type") == "TABLE_FUNCTION":
                return self._table_function(node, names, ctes)
            if node.get("type") == "SHOW_REF":
                raise Obstacle("describes a table")
            if node.get("class") == "FUNCTION" and called(node) in names.macros:
                return self._scalar_macro(node, names, ctes)
            return None

        return transformed(root, swap)

    def _named(self, item: Node, names: Names) -> Node:
        return item | {"alias": self._text_of(item)} if _loses_its_name(item, names) else item

    def _new_name(self) -> str:
        self._count += 1
        return f"__cte_{self._count}"

    def _with(self, query: Node, names: Names, ctes: Mapping[str, str]) -> Node:
        for entry in query["cte_map"]["map"]:
            name, value = self._new_name(), entry["value"]
            within = {**ctes, fold(entry["key"]): name}
            body = value["query_node"]
            if body["type"] == "RECURSIVE_CTE_NODE":  # only its second half sees it
                if body.get("cte_map"):
                    raise Obstacle("is recursive")
                gathered = self.gather(body | {"right": None}, names, ctes)
                body = gathered | {"cte_name": name, "right": self.gather(body["right"], names, within)}
            else:
                body = self.gather(body, names, ctes)
            self.definitions[name], ctes = value | {"query_node": body}, within
        gathered_query: Node = self.gather(query | {"cte_map": {}}, names, ctes)
        return gathered_query

    def _table(self, node: Node, parts: list[str], names: Names, ctes: Mapping[str, str]) -> Node:
        if len(parts) == 1 and fold(parts[0]) in ctes:
            return _read_of(ctes[fold(parts[0])], node, parts[-1])
        match names.table(parts):
            case None if node["type"] == "BASE_TABLE":
                return node
            case None:
                raise Obstacle("reads a file through query_table()")
            case View(query, its_names):
                return self._defined(self.gather(query, its_names, {}), node, parts[-1])
            case path:
                read = _read_of("", node, parts[-1])
                return {key: value for key, value in read.items() if key != "cte"} | {"dataset": tuple(path)}

    def _defined(self, query: Node, table: Node, default_alias: str) -> Node:
        self.definitions[name := self._new_name()] = {"query_node": query}
        return _read_of(name, table, default_alias)

    def _table_function(self, node: Node, names: Names, ctes: Mapping[str, str]) -> Node | None:
        function, name = node["function"], called(node["function"])
        macro, arguments = names.macros.get(name), [each["expression"] for each in function.get("arguments", ())]
        is_followed = (macro and macro.is_table) or name in BY_NAME
        if is_followed and node.get("with_ordinality", "WITHOUT_ORDINALITY") != "WITHOUT_ORDINALITY":
            raise Obstacle("numbers its rows WITH ORDINALITY")
        if macro and macro.is_table:  # its body sees the caller's CTEs
            return self._defined(self.gather(macro.applied(function), names, ctes), node, name)
        if name == "query_table" and len(arguments) == 1:
            (argument,) = arguments
            if argument.get("literal", {}).get("kind") == "STRING":
                return self._table(node, name_parts(argument["literal"]["text"]), names, ctes)
            if "column_names" in argument:
                return self._table(node, argument["column_names"], names, ctes)
        if name in BY_NAME:
            raise Obstacle(f"reads through {name}()")
        return None

    def _scalar_macro(self, node: Node, names: Names, ctes: Mapping[str, str]) -> Node | None:
        """One that works on a single row stays a call."""
        macro = names.macros[called(node)]
        if macro.is_table:
            return None
        body = [each for reached in _reached(macro, names.macros) for each in walk(reached.body)]
        if any(each.get("class") == "SUBQUERY" for each in body):
            self._note_reads(macro, names, ctes)
        elif any(
            mixes_rows(each, self._aggregates) or is_unnest(each) or called(each) in SHOWING_NAMES for each in body
        ):
            applied: Node = self.gather(macro.applied(node), names, ctes)
            return applied | {key: node[key] for key in ("alias",) if key in node}
        return None

    def _note_reads(self, macro: Macro, names: Names, ctes: Mapping[str, str]) -> None:
        """For a macro with a subquery, such as one that looks up a rate."""
        inner = _Gatherer(self._aggregates, self._text_of)
        body = inner.gather(macro.body, names, {})
        everything = [body, list(inner.definitions.values())]
        sees_callers_cte = any(fold(each.get("table_name", "")) in ctes for each in walk(macro.body))
        paths = [each["dataset"] for each in walk(everything) if "dataset" in each] + inner.hidden
        is_unsteady = any(order_matters(everything, self._aggregates, is_collated=False))
        is_mixing = any(mixes_rows(each, self._aggregates) for each in outside_subqueries(body))
        for each in (each for each in walk(everything) if mixes_rows(each, self._aggregates)):
            used = {fold(node["column_names"][0]) for node in walk(each) if "column_names" in node}
            is_mixing |= bool(used) and used <= macro.parameters.keys()  # it aggregates the caller's rows
        if sees_callers_cte or is_unsteady or is_mixing or any(len(path) > 1 for path in paths):
            raise Obstacle(f"calls the macro `{macro.name}`, whose subquery cannot be followed")
        self.hidden += paths

    def shared(self, root: Node, is_collated: bool) -> set[str]:
        """The definitions that must be computed once, however often they are read."""
        reads = Counter(node["cte"] for node in walk([root, list(self.definitions.values())]) if "cte" in node)
        unrepeatable, recursive = set[str](), set[str]()
        for name, value in self.definitions.items():
            reads_one = any(node.get("cte") in unrepeatable for node in walk(value))
            if reads_one or not is_repeatable(value, self._aggregates, is_collated):
                unrepeatable.add(name)
            if value["query_node"]["type"] == "RECURSIVE_CTE_NODE":
                recursive.add(name)
        return recursive | {name for name in unrepeatable if reads[name] > 1}


def _loses_its_name(item: Node, names: Names) -> bool:
    """A column with no alias is called after its text, which inlining may change. A name can end up in the rows."""
    parts = list(outside_subqueries(item))
    if "alias" in item or any(each.get("class") == "STAR" for each in parts):
        return False
    return any(each.get("class") == "SUBQUERY" or called(each) in names.macros for each in parts)


def _reached(macro: Macro, macros: Mapping[str, Macro]) -> list[Macro]:
    """It, and all the macros that it calls."""
    found = {macro.name: macro}
    queue = [macro]
    for each in queue:
        for name in map(called, walk(each.body)):
            if name in macros and name not in found:
                found[name] = macros[name]
                queue.append(macros[name])
    return queue


class _Expander:
    """Puts a copy of each definition where it is read, and numbers the references."""

    def __init__(self, definitions: Mapping[str, Node], shared: set[str]) -> None:
        self._definitions, self._shared = definitions, shared
        self._copies = 0
        self._used: set[str] = set()
        self.references: list[Reference] = []

    def expand(self, root: Any) -> Any:
        return transformed(root, self._swap)

    def shared_entries(self) -> list[Node]:
        entries = []
        for name in reversed(list(self._definitions)):  # one may be the first to read an earlier one
            if name in self._used:
                entries.append({"key": name, "value": self.expand(self._definitions[name])})
        return entries[::-1]

    def _swap(self, node: Node) -> Node | None:
        if "dataset" in node:
            self.references.append(reference := Reference(len(self.references), node["dataset"]))
            return node | table_named(reference.name) | {"reference": reference.number}
        if node.get("type") == "SUBQUERY" and "class" not in node and "alias" not in node:
            self._copies += 1
            expanded: Node = self.expand(node | {"alias": f"__subquery_{self._copies}"})
            return expanded
        if "cte" not in node:
            return None
        if node["cte"] in self._shared:
            self._used.add(node["cte"])
            return dict(node)
        self._copies += 1
        if self._copies > _MOST_COPIES:
            raise Obstacle("reads its CTEs and views too many times")
        definition = self._definitions[node["cte"]]
        given, own = node.get("column_name_alias", []), definition.get("aliases", [])
        table: Node = {key: node[key] for key in ("alias", "sample") if key in node}
        if given or own:
            table["column_name_alias"] = [*given, *own[len(given) :]]
        return table | {"type": "SUBQUERY", "subquery": {"node": self.expand(definition["query_node"])}}
