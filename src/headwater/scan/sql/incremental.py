"""Whether a query gives the same rows piece by piece as it does at once. One that would not is refused."""

from __future__ import annotations

import copy
import re
from typing import Any

from headwater.errors import HeadwaterError
from headwater.quoting import fold
from headwater.scan.sql import tokens as lexer
from headwater.scan.sql.columns import BY_NAME
from headwater.scan.sql.linking import dataset_name
from headwater.scan.sql.reading import Reader
from headwater.scan.sql.syntax import Node, Parser, Tree, mixes_rows, outside_subqueries, walk
from headwater.transforms import Incremental, dataset_of

Scope = dict[str, Any]  # each common table expression in sight: its definition, and the scope that it sees

# Where the driver may stand in a join, so that each of its rows gives its own rows, whatever else it holds.
_DRIVER_SIDES = {
    "INNER": ("left", "right"),
    "LEFT": ("left",),
    "RIGHT": ("right",),
    "SEMI": ("left",),
    "ANTI": ("left",),
}
_CLAUSES = ("select_list", "where_clause", "group_expressions", "having", "qualify", "modifiers")


def read_directive(text: str) -> Incremental:
    """`append`, `upsert(key, order_by)` or `partition(column)`, and then perhaps `on dataset`."""
    match = re.fullmatch(r"(?is)(append|upsert|partition)\s*(?:\((.*)\))?(?:\s+(?:on|from)\s+(\S.*))?", text)
    if not match:
        raise ValueError
    strategy, tokens = match[1].lower(), lexer.tokenize(match[2] or "")
    groups = [[token.value for token in item if token.is_name] for item in lexer.split(tokens)]
    labelled = [item[0].word if item[1:] and item[1].text in ("=", ":=") else None for item in lexer.split(tokens)]
    groups = [group[1:] if label else group for group, label in zip(groups, labelled, strict=True)]
    driver = [dataset_of(match[3].replace('"', ""))] if match[3] else []
    if not all(groups) or not set(labelled) <= {None, "key", "order_by"}:
        raise ValueError
    if strategy == "append" and len(groups) + len(driver) < 2:
        return {"strategy": "append", "drivers": driver or [dataset_of(".".join(group)) for group in groups]}
    if strategy == "partition" and [len(group) for group in groups] == [1]:
        return {"strategy": "partition", "drivers": driver, "key": groups[0]}
    if strategy == "upsert" and groups:
        order_by = groups.pop(labelled.index("order_by") if "order_by" in labelled else -1) if groups[1:] else []
        key = [name for group in groups for name in group]
        return {"strategy": "upsert", "drivers": driver, "key": key, "order_by": order_by}
    raise ValueError


def analyse(asked: Incremental, tree: Tree | None, tables: list[str], parser: Parser) -> Incremental:
    """`asked`, with its driver and all else that the runner needs. `tables` are those that the query names."""
    if tree is None:
        hint = "write it with WITH, and give a PIVOT its IN list"
        raise HeadwaterError("an incremental transform is one plain query", hint)
    drivers = asked["drivers"] or tables
    if len(drivers) != 1 or drivers[0] not in tables:
        problem = f"the query does not read `{drivers[0]}`" if asked["drivers"] else "no one input drives this query"
        raise HeadwaterError(
            problem, f"name the dataset that gains rows: `@incremental ... on {(tables or ['NAME'])[0]}`"
        )
    found: Incremental = {**asked, "drivers": drivers}
    tracer = _Tracer(drivers[0], asked["strategy"], parser.aggregates)
    if asked["strategy"] == "partition":
        (expression,) = tracer.query(tree.root, {}, [fold(asked["key"][0])])
        text = parser.text_of(expression)
        found["partition"] = Reader(text, parser).read(lexer.tokenize(text), [])[0]
    else:
        tracer.query(tree.root, {}, [])
        found["in_order"] = tracer.in_order
        if asked["strategy"] == "upsert" and not asked["order_by"] and not tracer.in_order:
            hint = f"say which row is the last: upsert({asked['key'][0]}, updated_at)"
            raise HeadwaterError("this query does not keep its input's order, so no row of a key is the last", hint)
    return found


def _bare(node: Any) -> Any:
    """An expression without its position, its alias, or the tables before its columns' names."""
    if type(node) is list:
        return [_bare(each) for each in node]
    if type(node) is not dict:
        return node
    if node.get("class") == "COLUMN_REF":
        return fold(node["column_names"][-1])
    return {key: _bare(value) for key, value in node.items() if not key.startswith("query_location") and key != "alias"}


class _Tracer:
    """Follows the driver's rows from its table up to the result.

    `query` and `table` take the columns that must come through unmixed, and answer each as an expression over the
    driver's own columns. With none asked for, no step on the way may look at more than one of the driver's rows.
    """

    def __init__(self, driver: str, strategy: str, aggregates: frozenset[str]) -> None:
        self._driver, self._strategy, self._aggregates = driver, strategy, aggregates
        self._reads: dict[int, bool] = {}
        self.in_order = True

    def _wrong(self, what: str) -> HeadwaterError:
        if self._strategy == "partition":
            hint = "every GROUP BY and window must keep the partitions apart; or take the directive out"
            return HeadwaterError(f"@incremental partition would be wrong here: the query {what}", hint)
        hint = "use partition(column) for totals by day or the like, or do that part in a transform below this one"
        return HeadwaterError(f"@incremental {self._strategy} would be wrong here: the query {what}", hint)

    def _scope(self, node: Node, scope: Scope) -> Scope:
        for entry in node.get("cte_map", {}).get("map", ()):
            scope = scope | {fold(entry["key"]): (entry["value"], scope)}
        return scope

    def _definition(self, table: Node, scope: Scope) -> tuple[Node, Scope] | None:
        path = table["qualified_name"]["path"]
        return scope.get(fold(path[0])) if len(path) == 1 else None

    def reads(self, root: Any, scope: Scope) -> bool:
        """Whether the driver's rows reach `root`. In doubt, yes."""
        for node in walk(root):
            if node.get("type") == "BASE_TABLE":
                if definition := self._definition(node, scope):
                    if id(definition[0]) not in self._reads:
                        self._reads[id(definition[0])] = self.reads(*definition)
                    if self._reads[id(definition[0])]:
                        return True
                elif dataset_name(node["qualified_name"]["path"]) == self._driver:
                    return True
            elif node.get("function_name") in BY_NAME:
                return True
        return False

    def query(self, node: Node, scope: Scope, wanted: list[str]) -> list[Node]:
        scope = self._scope(node, scope)
        modifiers = {each["type"]: each for each in node.get("modifiers", ())}
        if any(kind.startswith("LIMIT") for kind in modifiers) or "sample" in node:
            raise self._wrong("has a LIMIT or takes a sample")
        self.in_order &= "ORDER_MODIFIER" not in modifiers
        if node["type"] == "SET_OPERATION_NODE":
            return self._union(node, scope, wanted)
        if node["type"] != "SELECT_NODE":
            raise self._wrong("is recursive")
        clauses = [node.get(key) for key in _CLAUSES]
        if self.reads(clauses, scope):
            raise self._wrong(f"reads `{self._driver}` in a subquery")
        expressions = [self._item(node, name) for name in wanted]
        self._refuse_mixing(node, clauses, modifiers.get("DISTINCT_MODIFIER"), wanted, expressions)
        results = copy.deepcopy(expressions)
        references = [each for each in walk(results) if each.get("class") == "COLUMN_REF"]
        if wanted and (not references or any(each.get("class") == "SUBQUERY" for each in walk(results))):
            raise self._wrong(f"does not make `{wanted[0]}` from the columns of `{self._driver}` alone")
        below = self.table(
            node["from_table"], scope, [[fold(part) for part in each["column_names"]] for each in references]
        )
        for reference, expression in zip(references, below, strict=True):
            reference.clear()
            reference.update(expression)
        return [{key: value for key, value in each.items() if key != "alias"} for each in results]

    def _union(self, node: Node, scope: Scope, wanted: list[str]) -> list[Node]:
        self.in_order = False
        if not node["setop_type"].startswith("UNION") or not (node.get("setop_all") or wanted):
            raise self._wrong("compares rows with UNION, EXCEPT or INTERSECT")
        if not all(self.reads(child, scope) for child in node["children"]):
            raise self._wrong(f"has a UNION with rows that do not come from `{self._driver}`")
        first, *others = (self.query(child, scope, wanted) for child in node["children"])
        places = [[self._place(child, name) for name in wanted] for child in node["children"]]
        by_position = node["setop_type"] == "UNION" and any(each != places[0] for each in places)
        if by_position or any(_bare(other) != _bare(first) for other in others):
            raise self._wrong(f"makes `{wanted[0]}` in several ways")
        return first

    def _place(self, node: Node, name: str) -> int | None:
        return next((at for at, item in enumerate(node.get("select_list", ())) if _name(item) == name), None)

    def _item(self, node: Node, name: str) -> Node:
        if (place := self._place(node, name)) is not None:
            item: Node = node["select_list"][place]
            return item
        for star in (item for item in node["select_list"] if item["class"] == "STAR"):
            altered = {key: value for key, value in star.items() if key.endswith("_list") or key in ("columns", "expr")}
            if "expr" not in altered and name not in re.findall(r"\w+", fold(str(altered))):
                path = [star["relation_name"], name] if "relation_name" in star else [name]
                return {"class": "COLUMN_REF", "type": "COLUMN_REF", "column_names": path}
        raise HeadwaterError(f"cannot find the partition column `{name}` in the query", "select it by that name")

    def _refuse_mixing(
        self, node: Node, clauses: list[Any], distinct: Node | None, wanted: list[str], expressions: list[Node]
    ) -> None:
        mixers = [each for each in outside_subqueries(clauses) if mixes_rows(each, self._aggregates)]
        windows = [each for each in mixers if each["class"] == "WINDOW"]
        by_all = node.get("aggregate_handling") == "FORCE_AGGREGATES"
        groups = len(mixers) > len(windows) or by_all or "group_expressions" in node or "having" in node
        if not wanted:
            for found, what in ((groups, "aggregates"), (windows, "has a window function"), (distinct, "has DISTINCT")):
                if found:
                    raise self._wrong(what)
        for name, expression in zip(wanted, expressions, strict=True):
            if any(mixes_rows(each, self._aggregates) for each in walk(expression)):
                raise self._wrong(f"computes `{name}` from several rows")
            divisions = [("has a window", each.get("partitions", [])) for each in windows]
            if groups and not by_all:
                keys = node.get("group_expressions", [])
                divisions += [("groups", [keys[at] for at in each]) for each in node.get("group_sets") or [[]]]
            if distinct and "distinct_on_targets" in distinct:
                divisions.append(("has DISTINCT ON", distinct["distinct_on_targets"]))
            for what, keys in divisions:
                if not self._follows_from(expression, name, keys, node["select_list"]):
                    raise self._wrong(f"{what} across the values of `{name}`")

    def _follows_from(self, expression: Node, name: str, keys: list[Node], items: list[Node]) -> bool:
        """Whether rows that agree on `keys` agree on `expression`."""
        known: list[Any] = []
        for key in keys:
            ordinal = key["class"] == "CONSTANT" and key["literal"].get("text", "").isdecimal()
            known += _bare(items[int(key["literal"]["text"]) - 1 :][:1]) if ordinal else [_bare(key)]

        def is_known(node: Any) -> bool:
            if _bare(node) in known:
                return True
            if type(node) is dict and node.get("class") == "COLUMN_REF":
                return False
            return all(map(is_known, node.values() if type(node) is dict else node if type(node) is list else ()))

        return name in known or is_known(expression)

    def table(self, node: Node, scope: Scope, wanted: list[list[str]]) -> list[Node]:
        kind = node["type"]
        if "sample" in node:
            raise self._wrong("takes a sample")
        if kind == "JOIN":
            return self._join(node, scope, wanted)
        if kind == "PIVOT" and "unpivot_names" in node and not wanted:
            self.in_order = False
            return self.table(node["source"], scope, [])
        definition = self._definition(node, scope) if kind == "BASE_TABLE" else None
        own = fold(node.get("alias") or node.get("table_name", ""))
        renamed = "column_name_alias" in node or (definition and "aliases" in definition[0])
        if wanted and (renamed or any(len(path) > 1 and path[-2] != own for path in wanted)):
            raise self._wrong(f"takes the partition column from elsewhere than a column of `{self._driver}`")
        names = [path[-1] for path in wanted]
        if definition:
            return self.query(definition[0]["query_node"], definition[1], names)
        if kind == "SUBQUERY":
            return self.query(node["subquery"]["node"], scope, names)
        if kind == "BASE_TABLE" and self.reads(node, scope):
            return [{"class": "COLUMN_REF", "type": "COLUMN_REF", "column_names": [name]} for name in names]
        raise self._wrong(f"does not take the rows of `{self._driver}` one by one")

    def _join(self, node: Node, scope: Scope, wanted: list[list[str]]) -> list[Node]:
        self.in_order = False
        sides = [side for side in ("left", "right") if self.reads(node[side], scope)]
        if len(sides) != 1 or self.reads(node.get("condition"), scope):
            raise self._wrong(f"joins `{self._driver}` to itself")
        allowed = {"POSITIONAL": (), "ASOF": ("left",)}.get(node["ref_type"], ("left", "right"))
        if sides[0] not in allowed or sides[0] not in _DRIVER_SIDES.get(node["join_type"], ()):
            raise self._wrong(f"has a join in which a new row of `{self._driver}` can change earlier rows")
        return self.table(node[sides[0]], scope, wanted)


def _name(item: Node) -> str:
    return fold(item.get("alias") or item.get("column_names", [""])[-1])
