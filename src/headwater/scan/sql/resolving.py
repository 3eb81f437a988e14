"""Which column a name in a SELECT stands for, by DuckDB's rules.

Resolving an expression replaces each column reference in its tree with a node of the class RESOLVED, or with OPEN if
the column cannot be determined. That is common while scanning, when no table's columns are known. The runner knows all.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from headwater.names import fold
from headwater.scan.sql.syntax import Node, outside_subqueries


class VisibleCte(NamedTuple):
    node: Node  # its definition
    scope: CteScope  # the CTEs that the definition can see


CteScope = dict[str, VisibleCte]
"""The common table expressions that a query can see, by their folded names."""

ColumnsOf = Callable[[list[str]], list[str] | None]
"""The columns of the table with this dotted name, or None if they are not known."""

OPEN: Node = {"class": "OPEN"}
"""Stands for an expression whose columns cannot be determined."""

SHOWING_NAMES = ("struct_pack", "struct_insert", "struct_update", "union_value", "alias")
"""The functions in whose value the name of an argument can show."""

_BUILT_IN_SCHEMAS = ("main", "system", "pg_catalog")


class FromItem(NamedTuple):
    """One table or subquery in a FROM clause."""

    node: Node
    alias: str
    columns: list[str] | None  # None if they are not known


class ResultColumn(NamedTuple):
    """One column of a query's result."""

    name: str
    value: Node  # resolved


def scope_within(query: Node, scope: CteScope) -> CteScope:
    """`scope`, with the CTEs of the query's own WITH clause."""
    for entry in query.get("cte_map", {}).get("map", ()):
        scope = scope | {fold(entry["key"]): VisibleCte(entry["value"], scope)}
    return scope


def definition_of(table: Node, scope: CteScope) -> VisibleCte | None:
    """The common table expression that `table` names."""
    if table["type"] != "BASE_TABLE" or len(path := table["qualified_name"]["path"]) > 1:
        return None
    return scope.get(fold(path[0]))


def column(source: int, name: str) -> Node:
    """A resolved column: the position of its table in the FROM clause, and its name there."""
    return {"class": "RESOLVED", "source": source, "name": name}


class Resolver:
    def __init__(self, columns_of: ColumnsOf) -> None:
        self._columns_of = columns_of
        self._selects: dict[int, Select] = {}  # each holds its node, whose id is therefore never used again

    def select(self, node: Node, scope: CteScope) -> Select:
        """`scope` is that within the query. Each is resolved once, however many others read it."""
        if id(node) not in self._selects:
            tables = _tables_in(node["from_table"])
            sources = [FromItem(each, _alias_of(each), self.columns(each, scope)) for each in tables]
            self._selects[id(node)] = Select(node, sources)
        return self._selects[id(node)]

    def names(self, query: Node, scope: CteScope) -> list[str] | None:
        """The columns of a query's result."""
        scope = scope_within(query, scope)
        if query["type"] == "SELECT_NODE":
            outputs = self.select(query, scope).outputs
            return None if outputs is None else [each.name for each in outputs]
        if query["type"] != "SET_OPERATION_NODE":
            return None
        if not query["setop_type"].endswith("BY_NAME"):
            return self.names(query["children"][0], scope)
        sides = [self.names(child, scope) for child in query["children"]]
        return None if None in sides else list(dict.fromkeys(name for side in sides for name in side or ()))

    def columns(self, table: Node, scope: CteScope) -> list[str] | None:
        names = None
        if definition := definition_of(table, scope):
            names = _renamed(
                self.names(definition.node["query_node"], definition.scope), definition.node.get("aliases")
            )
        elif table["type"] == "SUBQUERY":
            names = self.names(table["subquery"]["node"], scope)
        elif table["type"] == "BASE_TABLE" and (found := self._columns_of(table["qualified_name"]["path"])):
            names = [fold(name) for name in found]
        return _renamed(names, table.get("column_name_alias"))


class Select:
    """The select list of one SELECT, resolved, and the means to resolve the names in its other clauses."""

    def __init__(self, node: Node, sources: list[FromItem]) -> None:
        self.node, self.sources, self._from = node, sources, node["from_table"]
        self._aliases: dict[str, Node] = {}  # an item sees those before it, and a clause sees all
        self._items: list[ResultColumn | Node] = []  # a star stays as it is where its columns are not known
        for item in node["select_list"]:
            if item["class"] == "STAR":
                self._items += self._expand(item) or [item]
            elif _may_give_several_columns(item):
                self._items.append(item)
            else:
                self._items.append(output := ResultColumn(_name_of(item), self._resolve_item(item)))
                if "alias" in item:
                    self._aliases[output.name] = OPEN if output.name in self._aliases else output.value

    @property
    def outputs(self) -> list[ResultColumn] | None:
        outputs = [each for each in self._items if isinstance(each, ResultColumn)]
        return outputs if len(outputs) == len(self._items) else None

    @property
    def values(self) -> list[Node]:
        """What makes each item of the select list."""
        return [each.value if isinstance(each, ResultColumn) else OPEN for each in self._items]

    def is_ambiguous(self, root: Any) -> bool:
        """Whether it has a name that is both a column and an alias. After a GROUP BY, DuckDB may mean either."""
        paths = (each["column_names"] for each in outside_subqueries(root) if "column_names" in each)
        names = [fold(path[0]) for path in paths if len(path) == 1]
        return any(name in self._aliases and self._aliases[name] != self._reference([name]) for name in names)

    def output(self, name: str) -> Node | None:
        """What makes the result's column of this name, or None if there is none. Of two, the first keeps the name."""
        names = [each.name for each in self._items if isinstance(each, ResultColumn)]
        if re.search(r"_\d+$", name) and len(set(names)) < len(names):  # the second `x` takes the name `x_1`
            return OPEN
        for at, item in enumerate(self._items):
            if isinstance(item, ResultColumn):
                if item.name == name:
                    return item.value
            elif at == len(self._items) - 1 and _is_plain_star(item) and len(self.sources) == 1:
                return column(0, name)  # if the result has it at all, it comes from the one table
            elif not _is_plain_star(item) or name not in map(fold, item.get("exclude_list", ())):
                return OPEN
        return None

    def key(self, node: Node, alias_first: bool = False) -> Node:
        """A key of GROUP BY or DISTINCT ON, where a number is a position. In a window it is only a number."""
        if node["class"] == "CONSTANT" and node["literal"]["kind"] == "INTEGER":
            up_to = self._items[: int(node["literal"]["text"])]
            outputs = [each for each in up_to if isinstance(each, ResultColumn)]
            return outputs[-1].value if outputs and len(outputs) == len(up_to) else OPEN
        path = node.get("column_names", ())
        if alias_first and len(path) == 1 and fold(path[0]) in self._aliases:
            return self._aliases[fold(path[0])]
        return self._resolve_item(node)

    def resolve(self, node: Any) -> Any:
        """An expression with each name resolved, and without its alias and its place in the text."""
        if type(node) is list:
            return [self.resolve(each) for each in node]
        if type(node) is not dict:
            return node
        kind = node.get("class")
        if kind == "COLUMN_REF":
            return self._reference([fold(part) for part in node["column_names"]])
        if kind in ("STAR", "POSITIONAL_REFERENCE", "LAMBDA"):
            return OPEN
        if kind == "FUNCTION" and fold(node.get("schema", "main")) not in _BUILT_IN_SCHEMAS:
            return OPEN  # `name.upper()` reads the column `name`
        if fold(node.get("function_name", "")) in SHOWING_NAMES and any(
            map(_is_bare_column, node.get("arguments", ()))
        ):
            return OPEN  # the column's name is part of the value
        return {
            key: value if key == "subquery" else self.resolve(value)
            for key, value in node.items()
            if key != "alias" and not key.startswith("query_location")
        }

    def _resolve_item(self, item: Node) -> Node:
        try:
            value: Node = self.resolve(item)
        except RecursionError:  # a sum of hundreds of columns is valid SQL, and seldom matters here
            return OPEN
        return value

    def _reference(self, path: list[str]) -> Node:
        name = path[-1]
        if len(path) > 1:
            tables = [at for at, source in enumerate(self.sources) if source.alias == path[-2]]
            return column(tables[0], name) if len(tables) == 1 and len(path) == 2 else OPEN
        having = [at for at, source in enumerate(self.sources) if name in (source.columns or ())]
        unknown = [at for at, source in enumerate(self.sources) if source.columns is None]
        if len(having) == 1 and not (unknown and _merges_columns(self._from)):
            return column(having[0], name)  # were it in two tables, DuckDB would refuse the query
        if having:
            merged = dict(self._joined_columns(self._from) or ())
            return merged.get(name, OPEN)
        if name not in self._aliases:
            return column(unknown[0], name) if len(unknown) == 1 else OPEN
        alias = self._aliases[name]  # a table's column comes before an alias
        return alias if not unknown or (len(unknown) == 1 and alias == column(unknown[0], name)) else OPEN

    def _joined_columns(self, table: Node) -> list[ResultColumn] | None:
        """What `*` gives. A column that a join is USING appears once, in the left table's place."""
        if table["type"] != "JOIN" or "alias" in table:
            at = next(at for at, source in enumerate(self.sources) if source.node is table)
            return self._columns_at(at)
        left, right = self._joined_columns(table["left"]), self._joined_columns(table["right"])
        if table["join_type"] in ("SEMI", "ANTI"):
            return left
        if left is None or right is None:
            return None
        shared = set(map(fold, table.get("using_columns", ())))
        if table["ref_type"] == "NATURAL":
            shared = {each.name for each in left} & {each.name for each in right}
        if table["join_type"] not in ("INNER", "LEFT"):
            values = dict(right) if table["join_type"] == "RIGHT" else {}
            left = [ResultColumn(name, values.get(name, OPEN) if name in shared else value) for name, value in left]
        return left + [each for each in right if each.name not in shared]

    def _columns_at(self, at: int) -> list[ResultColumn] | None:
        names = self.sources[at].columns
        if names is None or len(set(names)) < len(names):
            return None
        return [ResultColumn(name, column(at, name)) for name in names]

    def _expand(self, star: Node) -> list[ResultColumn] | None:
        if "expr" in star or "qualified_exclude_list" in star:
            return None
        if prefix := fold(star.get("relation_name", "")):
            tables = [at for at, source in enumerate(self.sources) if source.alias == prefix]
            outputs = self._columns_at(tables[0]) if len(tables) == 1 else None
        else:
            outputs = self._joined_columns(self._from)
        renames = star.get("rename_list", ())
        if outputs is None or any("table" in each["key"] for each in renames):
            return None
        excluded = set(map(fold, star.get("exclude_list", ())))
        values = {fold(each["key"]): self.resolve(each["value"]) for each in star.get("replace_list", ())}
        names = {fold(each["key"]["column"]): fold(each["value"]) for each in renames}
        outputs = [
            ResultColumn(names.get(name, name), values.get(name, value))
            for name, value in outputs
            if name not in excluded
        ]
        self._aliases |= {name: value for name, value in outputs if name in values or name in names.values()}
        return outputs


def _is_bare_column(argument: Node) -> bool:
    return "name" not in argument and "column_names" in argument["expression"]


def _tables_in(table: Node) -> list[Node]:
    if table["type"] == "JOIN" and "alias" not in table:
        return _tables_in(table["left"]) + _tables_in(table["right"])
    return [table]


def _merges_columns(table: Node) -> bool:
    """Whether a join in the FROM clause lets two tables have a column of one name without making it ambiguous."""
    if table["type"] != "JOIN":
        return False
    merges = "using_columns" in table or table["ref_type"] == "NATURAL" or table["join_type"] in ("SEMI", "ANTI")
    return merges or _merges_columns(table["left"]) or _merges_columns(table["right"])


def _alias_of(table: Node) -> str:
    return fold(table.get("alias") or table.get("table_name", ""))


def _renamed(names: list[str] | None, aliases: list[str] | None) -> list[str] | None:
    """The columns of `t(a, b)`."""
    if names is None or not aliases:
        return names
    return [*map(fold, aliases), *names[len(aliases) :]]


def _name_of(item: Node) -> str:
    """The name of the column that an item of the select list gives."""
    if alias := item.get("alias"):
        return fold(alias)
    if "column_names" in item:
        return fold(item["column_names"][-1])
    return f"\0{id(item)}"  # an unnamed expression needs a unique name that no SQL can spell, and SQL has no NULs


def _is_plain_star(item: Node) -> bool:
    """Whether it is a `*` that passes columns on unchanged, though it may leave some out."""
    return item["class"] == "STAR" and item.keys().isdisjoint(("expr", "replace_list", "rename_list"))


def _may_give_several_columns(item: Node) -> bool:
    """`max(COLUMNS(*))` does, and so does the unnesting of a struct."""
    is_unnest = fold(item.get("function_name", "")) in ("unnest", "unlist")
    return is_unnest or any(each.get("class") == "STAR" and "columns" in each for each in outside_subqueries(item))
