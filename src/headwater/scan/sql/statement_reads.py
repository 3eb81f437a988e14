"""What one statement reads: tables, files, variables, macros, and the clock."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from headwater import digests
from headwater.errors import HeadwaterError
from headwater.names import fold
from headwater.programs import Statement, Template
from headwater.scan.facts import Reads
from headwater.scan.sql import tokens as lexer
from headwater.scan.sql.columns import BY_NAME, columns_read
from headwater.scan.sql.syntax import Node, Parser, SyntaxTree, scoped
from headwater.scan.sql.tokens import SqlToken
from headwater.sql_text import identifier
lazy from headwater.scan.sql.translation import as_plain_select

# duckdb_functions() cannot tell a clock function from `+`, so these are lists. A test compares them with it.
_CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_CLOCK = _CLOCK_WORDS | {
    "ago", "current_localtime", "current_localtimestamp", "get_current_time", "get_current_timestamp", "now",
    "pg_conf_load_time", "pg_postmaster_start_time", "today", "transaction_timestamp",
}  # fmt: skip
_RANDOM = {"gen_random_uuid", "random", "uuid", "uuidv4", "uuidv7"}
_SESSION = {
    "current_catalog", "current_connection_id", "current_database", "current_query", "current_query_id",
    "current_setting", "current_transaction_id", "currval", "getenv", "nextval", "setval", "txid_current",
}  # fmt: skip
_VOLATILE = {*_CLOCK, *_RANDOM, *_SESSION, "age"}
# Table functions that read files. These ones give each file's path in their result, so moving a file changes it.
_NAMING_READERS = {
    "glob", "parquet_bloom_probe", "parquet_file_metadata", "parquet_full_metadata", "parquet_kv_metadata",
    "parquet_metadata", "parquet_page_index", "parquet_schema", "read_blob", "read_text", "sniff_csv",
}  # fmt: skip
READERS = _NAMING_READERS | {
    "parquet_scan", "read_csv", "read_csv_auto", "read_duckdb", "read_json", "read_json_auto", "read_json_objects",
    "read_json_objects_auto", "read_ndjson", "read_ndjson_auto", "read_ndjson_objects", "read_parquet",
    "read_single_csv_file", "read_single_json_file", "read_single_parquet_file",
}  # fmt: skip
# Table functions that read nothing.
_PURE = {"generate_series", "json_each", "json_tree", "range", "repeat", "repeat_row", "test_all_types", "unnest"}
_NAME = re.compile(r"[\w.]+")
_BEFORE_A_TABLE = {"from", "join", ",", "(", "lateral", "using", "pivot", "unpivot"}


def volatility(tokens: Sequence[SqlToken]) -> str | None:
    """Why this SQL can give other rows on the same inputs, or None if it cannot."""
    words = {token.word for token in tokens}
    if _VOLATILE.isdisjoint(word.strip('"') for word in words):
        return None
    # After AS, `current_date` names a column; unless that AS begins a macro's body.
    has_macro = "create" in words and not words.isdisjoint(("macro", "function"))
    before_a_name = (".",) if has_macro else (".", "as")
    for index, token in enumerate(tokens):
        if (word := token.word.strip('"')) not in _VOLATILE or not token.is_name:
            continue
        if index + 1 < len(tokens) and tokens[index + 1].text == "(":
            if word in _CLOCK or (word == "age" and len(lexer.split(tokens, index + 2)) < 2):
                return f"reads the clock with {word}()"
            if word in _RANDOM:
                return f"draws random values with {word}()"
            if word in _SESSION:
                return f"reads the session with {word}()"
        elif word in _CLOCK_WORDS and (index == 0 or tokens[index - 1].word not in before_a_name):
            return f"reads the clock with {word}"
    return None


@dataclass
class _ScannedStatement:
    """One statement, and what has been found in it so far."""

    tokens: Sequence[SqlToken]
    parameters: Sequence[str]  # if it creates a macro
    reads: Reads


class StatementReader:
    """Reads the statements of one text."""

    def __init__(self, sql: str, parser: Parser, original: str | None = None) -> None:
        self.sql, self.parser = sql, parser
        self._original = original  # what the user wrote, where `sql` is its translation
        self.functions: set[str] = set()  # all that the statements read so far call

    @property
    def is_original(self) -> bool:
        return self._original is None

    def text(self, tokens: Sequence[SqlToken]) -> str:
        return self.sql[tokens[0].start : tokens[-1].end]

    def line(self, token: SqlToken) -> int | None:
        """The token's line in the user's file. In a translation, that is the first line with the same word."""
        if self._original is None:
            return self.sql.count("\n", 0, token.start) + 1
        found = re.search(rf"(?im)^(?!\s*--).*(?<!\w){re.escape(token.value)}(?!\w)", self._original)
        return found and self._original.count("\n", 0, found.start()) + 1

    def parse(self, tokens: Sequence[SqlToken], prefix: str = "") -> SyntaxTree | None:
        try:
            return self.parser.parse(prefix + self.text(tokens))
        except HeadwaterError as error:
            message, hint, _, line = error.problem
            first = self.line(tokens[0])
            line = first + line - 1 if first and line and self.is_original else first
            raise HeadwaterError(message, hint, line=line) from None

    def read(
        self, tokens: Sequence[SqlToken], trees: Sequence[SyntaxTree | str], parameters: Sequence[str] = ()
    ) -> tuple[Statement, Reads]:
        """The statement made of `tokens`, and what it reads.

        `trees` are the queries in it; a string is one that DuckDB has no tree for. `parameters` are a macro's.
        """
        if trees and isinstance(trees[0], SyntaxTree) and tokens[0].word != "create":
            digest = trees[0].digest
        else:
            digest = digests.of_value(lexer.normalised(tokens))
        reads: Reads = {"digest": digest, "tables": [], "calls": []}
        scanned = _ScannedStatement(tokens, parameters, reads)
        unaliased: list[str] = []
        for tree in trees:
            if isinstance(tree, str):
                reads["staged"] = True
            unaliased += self._find_tables(self._plain(tree, tokens), frozenset(), scanned)
        if len(trees) == 1 and isinstance(trees[0], SyntaxTree):
            columns = columns_read(trees[0].root)
            if columns is not None and not _columns_depend_on_caller(tokens, trees[0]):
                reads["columns"] = columns
        reads["tables"].sort(key=lambda table: (table[1] or 0, table[0]))
        text = self._template(tokens, reads, unaliased)
        if always := volatility(tokens):
            reads["always"] = always
        return {"text": text, "line": self.line(tokens[0]) if self.is_original else None}, reads

    def _plain(self, tree: SyntaxTree | str, tokens: Sequence[SqlToken]) -> Node:
        """A tree in which to look for tables. For a statement that has none, that of a SELECT with the same tables."""
        if not isinstance(tree, str):
            return tree.root
        try:
            if plain := self.parser.parse(as_plain_select(tree)):
                return plain.root
            raise HeadwaterError("cannot tell what this statement reads", "write it as a SELECT")
        except HeadwaterError as error:
            raise HeadwaterError(error.problem.message, error.problem.hint, line=self.line(tokens[0])) from None

    def _line_of(self, name: str, tokens: Sequence[SqlToken]) -> int | None:
        """The line of the first mention of `name` that looks like a table."""
        first = None
        for index, token in enumerate(tokens):
            if name in token.text:
                if tokens[index - 1].word in ("from", "join", "."):
                    return self.line(token)
                first = first or token
        return self.line(first or tokens[0])

    def _find_tables(self, root: Node, outer_ctes: frozenset[str], scanned: _ScannedStatement) -> list[str]:
        """Add the tree's tables to `scanned.reads`, and return the names of those that have no alias."""
        unaliased = []
        for node, ctes in scoped(root, outer_ctes):
            kind = node.get("type")
            if "function_name" in node:
                self.functions.add(node["function_name"])
                if not node.get("is_operator"):
                    _note_strings(node, ctes, scanned.reads)
            if kind == "BASE_TABLE":
                self._add_table(node["qualified_name"]["path"], ctes, scanned)
                if "alias" not in node:
                    unaliased.append(node["table_name"])
            elif kind == "TABLE_FUNCTION":
                self._table_function(node["function"], ctes, scanned)
            elif kind == "SHOW_REF" and "query" not in node:
                line = self.line(scanned.tokens[0])
                raise HeadwaterError("SHOW is no query", "`headwater ls` lists datasets", line=line)
            if "sample" in node and not node["sample"].get("repeatable"):
                scanned.reads["always"] = "draws a sample with no seed"
        return unaliased

    def _add_table(self, parts: list[str], ctes: frozenset[str], scanned: _ScannedStatement) -> None:
        # Within a recursive CTE, `recurring.name` is DuckDB's way to read the rows that it has given so far.
        is_cte = fold(parts[-1]) in ctes and [fold(part) for part in parts[:-1]] in ([], ["recurring"])
        if not is_cte and all(parts != known for known, _ in scanned.reads["tables"]):
            scanned.reads["tables"].append((parts, self._line_of(parts[-1], scanned.tokens)))

    def _table_function(self, call: Node, ctes: frozenset[str], scanned: _ScannedStatement) -> None:
        function = fold(call.get("function_name", ""))
        arguments = [each["expression"] for each in call.get("arguments", ())]
        if function in BY_NAME:
            texts = _texts(arguments[0], names=function != "query") if arguments else None
            self._tables_by_name(function, texts, ctes, scanned)
        elif function not in READERS and function not in _PURE:  # perhaps a macro, which may be given a table's name
            named = [text for argument in arguments for text in _texts(argument, names=True) or ()]
            names = scanned.reads.setdefault("table_functions", {}).setdefault(function, [])
            names += [".".join(name_parts(text)) for text in named if fold(text) not in ctes]

    def _tables_by_name(
        self, function: str, texts: list[str] | None, ctes: frozenset[str], scanned: _ScannedStatement
    ) -> None:
        """A call such as query_table('t') or query('...'). `texts` is its first argument, if that is a constant."""
        if texts is None or {fold(text) for text in texts} & set(scanned.parameters):
            if not scanned.parameters or function == "query":
                raise HeadwaterError(
                    f"cannot tell which table {function}() reads",
                    "give it a plain string, or name the table in FROM",
                    line=self._line_of(function, scanned.tokens),
                )
            scanned.reads["takes_tables"] = True
        elif function == "query":
            inner = self._plain(self.parser.parse(texts[0]) or texts[0], scanned.tokens)
            self._find_tables(inner, ctes, scanned)
            self._read_query_text(lexer.tokenize(texts[0]), scanned.tokens, scanned.reads)
        else:
            for text in texts:
                self._add_table(name_parts(text), ctes, scanned)

    def _read_query_text(self, inner: list[SqlToken], tokens: Sequence[SqlToken], reads: Reads) -> None:
        """Note what the text of query('...') calls. It runs as it is, so no path or variable in it can be filled in."""
        if any(token.word in READERS or token.text == "$" for token in inner):
            hint = "write the query out, without query()"
            raise HeadwaterError("query() cannot read a file or a variable", hint, line=self._line_of("query", tokens))
        reads["calls"] += [token.word for token in inner if token.is_name]
        if always := volatility(inner):
            reads["always"] = always

    def _template(self, tokens: Sequence[SqlToken], reads: Reads, unaliased: list[str]) -> Template:
        """The user's own text, with a placeholder for each variable and for the paths given to read_csv and the like.

        It also adds those, and the functions that are called, to `reads`. Line breaks stay, so that the lines in
        DuckDB's errors are the user's.
        """
        pieces: Template = []
        copied, calls = tokens[0].start, set(reads["calls"])

        def replace(first: SqlToken, last: SqlToken, piece: Any) -> None:
            nonlocal copied
            pieces.extend([self.sql[copied : first.start], piece, "\n" * self.sql.count("\n", first.start, last.end)])
            copied = last.end

        for index, token in enumerate(tokens):
            if token.text == "$":
                name = self._variable(tokens, index)
                reads.setdefault("variables", {}).setdefault(name, self.line(tokens[index + 1]))
                if token.start >= copied:
                    replace(token, tokens[index + 1], {"var": name})
            elif token.text == "(" and index and tokens[index - 1].is_name:
                calls.add(function := tokens[index - 1].word.strip('"'))
                arguments = lexer.split(tokens, index + 1) if function in READERS else None
                if arguments and (function != "glob" or tokens[index - 2].word in _BEFORE_A_TABLE):
                    paths = self._paths(arguments[0], function)
                    reads.setdefault("files", []).extend(paths)
                    replace(arguments[0][0], arguments[0][-1], {"files": paths})
                    if function in _NAMING_READERS or "filename" in self.text(tokens).lower():
                        reads["sees_paths"] = True
            elif token.word == "collate":
                reads["staged"] = True
            elif token.kind == "string" and unaliased.count(token.value) == 1 and _is_bare_table(tokens, index):
                # DuckDB lets FROM 'data/x.csv' go by `x`. The view that stands in for the file needs that said.
                stem = token.value.rpartition("/")[2].partition(".")[0]
                replace(token, token, f"{token.text} AS {identifier(stem)}" if stem.isidentifier() else token.text)
        reads["calls"] = sorted(calls)
        return [piece for piece in [*pieces, self.sql[copied : tokens[-1].end]] if piece]

    def _variable(self, tokens: Sequence[SqlToken], index: int) -> str:
        if index + 1 == len(tokens) or not tokens[index + 1].is_name:
            raise HeadwaterError("a variable needs a name", "write it as $name", line=self.line(tokens[index]))
        return fold(tokens[index + 1].value)

    def _paths(self, argument: Sequence[SqlToken], function: str) -> list[Template]:
        """A reader's first argument: a path or a list of them, each made of strings and variables joined by `||`."""
        paths = []
        items = lexer.split(argument, 1) if argument[0].text == "[" else [argument]
        for item in items:
            path: Template = []
            for index, token in enumerate(item):
                if token.text[0] in "'\"":
                    path.append(token.value)
                elif token.text == "$":
                    path.append({"var": self._variable(item, index)})
                elif token.text != "||" and (index == 0 or item[index - 1].text != "$"):
                    raise HeadwaterError(
                        f"cannot tell which files {function}() reads",
                        "give it a string, a $variable, those joined by ||, or a list of them",
                        line=self.line(token),
                    )
            paths.append(path)
        return paths


def _columns_depend_on_caller(tokens: Sequence[SqlToken], tree: SyntaxTree) -> bool:
    """In a macro, what `*`, `#1` or a table's name stands for depends on the query that calls it."""
    is_macro = tokens[0].word == "create" and any(token.word in ("macro", "function") for token in tokens[:5])
    return is_macro and re.search('"(STAR|POSITIONAL_REFERENCE|BASE_TABLE)"', tree.json) is not None


def _note_strings(call: Node, ctes: frozenset[str], reads: Reads) -> None:
    """Record the string arguments that could name a table, in case the function is a macro that reads one."""
    for argument in call.get("arguments", ()):
        for text in _texts(argument["expression"], names=False) or ():
            if _NAME.fullmatch(text) and fold(text) not in ctes:
                reads.setdefault("strings", {}).setdefault(fold(call["function_name"]), []).append(text)


def name_parts(text: str) -> list[str]:
    """The parts of a dotted name in a string. Any other text, such as a path, is one part."""
    tokens = lexer.tokenize(text)
    parts, end = lexer.dotted_name(tokens, 0) if tokens else ([text], 0)
    return parts if end == len(tokens) else [text]


def _is_bare_table(tokens: Sequence[SqlToken], index: int) -> bool:
    """Whether the string at `index` follows FROM or JOIN, with no alias and not as in IS DISTINCT FROM."""
    following = tokens[index + 1] if index + 1 < len(tokens) else None
    aliased = following is not None and (following.kind == "name" or following.word == "as")
    return tokens[index - 1].word in ("from", "join") and tokens[index - 2].word != "distinct" and not aliased


def _texts(node: Node, names: bool) -> list[str] | None:
    """The strings in a constant argument, where a bare name counts as one. None if it has to be computed."""
    if node["class"] == "CONSTANT":
        return [node["literal"].get("text", "")] if node["literal"]["kind"] == "STRING" else None
    if node["class"] == "COLUMN_REF" and names:
        return [".".join(node["column_names"])]
    if node.get("function_name") == "list_value":
        items = [_texts(each["expression"], names) for each in node.get("arguments", ())]
        return None if None in items else [text for item in items for text in item or ()]
    return None
