"""Syntax trees from DuckDB's own parser, which is the only authority on what a query reads."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple
lazy from concurrent.futures import ThreadPoolExecutor

import _duckdb as duckdb  # the engine alone: the package around it would add a quarter to a plan

from headwater import digests
from headwater.errors import HeadwaterError
from headwater.names import fold
from headwater.sql_text import literal

Node = dict[str, Any]

_POSITIONS = re.compile(r'"query_location(?:_length)?":\d+,?')
_TYPE_NAMES = re.compile(r'"type_name":"\w+","qualified_name":\{"path":\["\w+"\]')
MAX_TOKENS = 250_000  # the parser takes up to 2 KB for each
_BATCH_CHARACTERS = 30_000  # parsed in one call: trees are large, so not all at once
_PARSING_THREADS = 2  # one falls behind, as it waits for the interpreter's lock at each end of a call
_JSON_DEPTH = 5000  # DuckDB allows 1,000 levels of expression, and each is up to four levels of JSON


class SyntaxTree(NamedTuple):
    root: Node
    json: str

    @property
    def digest(self) -> str:
        """Equal for two queries that differ only in comments, layout and keyword case."""
        text = _POSITIONS.sub("", self.json)
        if '"type_name"' in text and not self._names_a_column_after_a_type():
            text = _TYPE_NAMES.sub(lambda match: match[0].lower(), text)
        return digests.of_bytes(text.encode())

    def _names_a_column_after_a_type(self) -> bool:
        """`SELECT x::Date` with no alias makes a column named `CAST(x AS Date)`, in the case that was typed."""
        items = (item for node in walk(self.root) for item in node.get("select_list", ()))
        unnamed = [item for item in items if "alias" not in item and item["class"] != "STAR"]
        return any("type_name" in node for node in walk(unnamed))


def walk(root: Node | list[Any]) -> Iterator[Node]:
    stack: list[Any] = [root]
    while stack:
        node = stack.pop()
        if type(node) is dict:
            yield node
            stack.extend(node.values())
        elif type(node) is list:
            stack.extend(node)


def outside_subqueries(root: Any) -> Iterator[Node]:
    """Like `walk`, but it does not go into subqueries."""
    stack = [root]
    while stack:
        if type(node := stack.pop()) is dict:
            yield node
            stack += [child for key, child in node.items() if key != "subquery"]
        elif type(node) is list:
            stack += node


def mixes_rows(node: Node, aggregates: frozenset[str]) -> bool:
    """Whether the node is a window function or an aggregate, whose value depends on several rows."""
    return node.get("class") == "WINDOW" or fold(node.get("function_name", "")) in aggregates


def scoped(root: Node, names: frozenset[str] = frozenset()) -> Iterator[tuple[Node, frozenset[str]]]:
    """Each node but a column or a constant, with the names of the common table expressions that it can see."""
    scopes: list[tuple[list[Any], frozenset[str]]] = [([root], names)]
    for stack, names in scopes:
        while stack:
            node = stack.pop()
            if type(node) is list:
                stack += node
            elif type(node) is not dict or node.get("class") in ("COLUMN_REF", "CONSTANT"):
                continue
            elif with_clause := node.get("cte_map"):
                seen = names
                for entry in with_clause["map"]:  # each sees those before it, and not itself
                    scopes.append(([entry["value"]], seen))
                    seen |= {fold(entry["key"])}
                scopes.append(([node | {"cte_map": None}], seen))
            else:
                yield node, names
                if "cte_name" in node and "right" in node:  # the anchor of a recursive one does not see it
                    scopes.append(([node["right"]], names | {fold(node["cte_name"])}))
                    node = node | {"right": None}
                stack += node.values()


def _is_too_long(sql: str) -> bool:
    return len(sql) > MAX_TOKENS and len(duckdb.tokenize(sql)) > MAX_TOKENS


class Parser:
    def __init__(self, connection: duckdb.DuckDBPyConnection | None = None) -> None:
        self._connection = connection or duckdb.connect(config={"threads": 1, "enable_external_access": False})
        self._ready: dict[str, str] = {}

    def ahead(self, texts: Iterable[str]) -> Iterator[str]:
        """Each text, once `parse` has its tree at hand. DuckDB parses the next batches while Python walks this one."""
        batches: list[list[str]] = [[]]
        size = 0
        for text in texts:
            if size > _BATCH_CHARACTERS:
                batches.append([])
                size = 0
            batches[-1].append(text)
            size += len(text)
        if len(batches) == 1:
            self._prepare(batches[0], self._connection)
            yield from batches[0]
            return
        cursors = (self._connection.cursor() for _ in batches)
        with ThreadPoolExecutor(_PARSING_THREADS) as pool:
            prepared = pool.map(self._prepare, batches, cursors, buffersize=2 * _PARSING_THREADS)
            for batch, _ in zip(batches, prepared, strict=True):
                yield from batch

    def _prepare(self, texts: list[str], cursor: duckdb.DuckDBPyConnection) -> None:
        """Parse many texts in one call, which costs a third of one call each."""
        if wanted := [text for text in texts if "\0" not in text and not _is_too_long(text)]:
            rows = cursor.execute(
                "SELECT json_serialize_sql(unnest([" + ", ".join(map(literal, wanted)) + "]),"
                " skip_null := true, skip_empty := true, skip_default := true)"
            ).fetchall()
            self._ready.update(zip(wanted, (row[0] for row in rows), strict=True))

    def parse(self, sql: str) -> SyntaxTree | None:
        """The tree of one query. None for valid SQL that DuckDB has no tree for: all but a plain SELECT."""
        if "\0" in sql:
            raise HeadwaterError("the text holds a NUL character", "save the file as UTF-8")
        if _is_too_long(sql):
            hint = "put data under sources/, and split code into several transforms"
            raise HeadwaterError(f"SQL may have up to {MAX_TOKENS:,} words, values and signs", hint)
        if sql not in self._ready:
            self._prepare([sql], self._connection)
        text = self._ready.pop(sql)
        try:
            answer = json.loads(text)
        except RecursionError:
            sys.setrecursionlimit(sys.getrecursionlimit() + _JSON_DEPTH)
            answer = json.loads(text)
        if not answer["error"]:
            return SyntaxTree(answer["statements"][0]["node"], text) if len(answer.get("statements", ())) == 1 else None
        if answer["error_message"].startswith("Only SELECT"):
            return None
        before = sql.encode()[: int(answer.get("position", 0))].decode(errors="ignore")
        line = min(before.count("\n"), sql.rstrip().count("\n")) + 1
        hint = "look for a typo at or just before that place; if the SQL is not DuckDB's, add `-- @dialect NAME`"
        if "{{" in sql or "{%" in sql:
            hint = "there is no templating: write a dataset's name as it is, and $name for a variable"
        raise HeadwaterError(answer["error_message"], hint, line=line)

    def text_of(self, expression: Node) -> str:
        query = {"type": "SELECT_NODE", "cte_map": {}, "select_list": [expression], "from_table": {"type": "EMPTY"}}
        return self.sql_of(query | {"aggregate_handling": "STANDARD_HANDLING"}).removeprefix("SELECT ")

    def sql_of(self, query: Node) -> str:
        tree = json.dumps({"statements": [{"node": query}]})
        text: str = self._connection.execute(f"SELECT json_deserialize_sql({literal(tree)})").fetchall()[0][0]
        return text

    @cached_property
    def aggregates(self) -> frozenset[str]:
        """The aggregate functions, with the built-in macros that are made of them."""
        rows = self._connection.execute(
            "SELECT DISTINCT function_name, macro_definition FROM duckdb_functions()"
            " WHERE function_type IN ('aggregate', 'macro')"
        ).fetchall()
        found = {name for name, definition in rows if definition is None}
        for _ in range(2):  # geometric_mean is geomean, which is made of avg
            found |= {
                name
                for name, text in rows
                if text and "SELECT" not in text and found & {*re.findall(r'(\w+)"?\(', text)}
            }
        return frozenset(found)

    def functions(self, kind: str | None = None) -> set[str]:
        rows = self._connection.execute("SELECT DISTINCT function_name, function_type FROM duckdb_functions()")
        return {name for name, its_kind in rows.fetchall() if kind in (None, its_kind)}
