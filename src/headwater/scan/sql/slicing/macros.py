"""The user's macros as trees, so that a query can be traced through them."""

from collections.abc import Callable
from typing import NamedTuple

from headwater.names import fold
from headwater.scan.sql import tokens as lexer
from headwater.scan.sql.slicing.nodes import Obstacle, transformed
from headwater.scan.sql.syntax import Node, walk


class Macro(NamedTuple):
    name: str
    parameters: dict[str, Node | None]  # each with its default
    body: Node  # a query for a table macro, and else an expression
    is_table: bool
    is_typed: bool  # its arguments are cast

    def applied(self, call: Node) -> Node:
        """Its body, with the call's arguments in place of its parameters, which is what DuckDB does too."""
        has_options = call.keys() & {"filter", "distinct", "schema"} or "orders" in call.get("order_bys", ())
        # Within a subquery or a lambda, a column of the caller's could come to mean something else.
        has_columns = any(each.get("class") == "COLUMN_REF" for each in walk(call.get("arguments", [])))
        has_scope = self.is_table or any(each.get("class") == "LAMBDA" for each in walk(self.body))
        if self.is_typed or has_options or (has_columns and has_scope and not self._takes_only_table_names(call)):
            raise Obstacle(f"calls the macro `{self.name}` in a way that cannot be followed")
        values = self._arguments(call)

        def swap(node: Node) -> Node | None:
            path = node.get("column_names", ())
            if not path or fold(path[0]) not in values:
                return None
            if len(path) > 1 or (value := values[fold(path[0])]) is None:
                raise Obstacle(f"calls the macro `{self.name}` in a way that cannot be followed")
            return {key: each for key, each in value.items() if key != "alias"} | {
                key: node[key] for key in node.keys() & {"alias"}
            }

        body: Node = transformed(self.body, swap)
        return body

    def _arguments(self, call: Node) -> dict[str, Node | None]:
        values = dict(self.parameters)
        for name, argument in zip(self.parameters, call.get("arguments", ()), strict=False):
            values[fold(argument.get("name", name))] = argument["expression"]
        return values

    def _takes_only_table_names(self, call: Node) -> bool:
        """Whether each argument that looks like a column is only ever given to query_table()."""
        named = {name for name, value in self._arguments(call).items() if any(map(_is_column, walk(value or {})))}
        nodes = list(walk(self.body))
        as_tables = {id(each) for node in nodes if node.get("function_name") == "query_table" for each in walk(node)}
        return all(
            id(node) in as_tables for node in nodes if _is_column(node) and fold(node["column_names"][0]) in named
        )


def _is_column(node: Node) -> bool:
    return node.get("class") == "COLUMN_REF"


def read_macro(sql: str, parse: Callable[[str], Node]) -> Macro:
    """From the statement that creates it."""
    tokens = [token for token in lexer.tokenize(sql) if token.kind != "comment"]
    opening = next(at for at, token in enumerate(tokens) if token.text == "(")
    name = fold(tokens[opening - 1].value)
    keywords = [at for at in lexer.outermost(tokens, opening) if tokens[at].word == "as"]
    is_table = tokens[keywords[0] + 1].word == "table"
    body = sql[tokens[keywords[0] + 1 + is_table].start :]
    if any(tokens[at + 1].word == "table" or not is_table for at in keywords[1:]):
        raise Obstacle(f"calls the macro `{name}`, which is overloaded")

    def expression(text: str) -> Node:
        item: Node = parse(f"SELECT {text}")["select_list"][0]
        return item

    parameters: dict[str, Node | None] = {}
    is_typed = False
    for item in filter(None, lexer.split(tokens, opening + 1)):
        has_default = len(item) > 2 and item[1].text in (":=", "=>")
        is_typed |= len(item) > 1 and not has_default
        parameters[fold(item[0].value)] = expression(sql[item[2].start : item[-1].end]) if has_default else None
    return Macro(name, parameters, parse(body) if is_table else expression(body), is_table, is_typed)
