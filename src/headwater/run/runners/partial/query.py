"""A step's query as a tree, with the means to run it on other rows than its inputs'."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import duckdb

from headwater import digests
from headwater.columns import Column, any_collated
from headwater.names import DatasetName, fold
from headwater.plan.columns import columns_read
from headwater.programs import ALL_COLUMNS, Statement
from headwater.run.engines.duckdb.engine import Session
from headwater.run.engines.duckdb.prepared import Prepared
from headwater.run.runners.context import StepContext
from headwater.run.runners.protocol import StepRequest
from headwater.scan.sql.slicing.inlining import Names, Path, Reference, View, inline
from headwater.scan.sql.slicing.macros import Macro, read_macro
from headwater.scan.sql.slicing.nodes import Obstacle, without_layout
from headwater.scan.sql.slicing.rewriting import replaced
from headwater.scan.sql.slicing.row_order import order_matters
from headwater.scan.sql.slicing.ties import tie_finders
from headwater.scan.sql.slicing.tracing import Tables, Tracer
from headwater.scan.sql.syntax import Node, Parser, walk
from headwater.sql_text import identifier
from headwater.store import Built, parquet

_OUR_NAMES = re.compile(r"(?i)\b__(piece|place|keys|tag|rows|(key|state|table|cte|kept|partials|subquery)_\d+)\b")
_DRIVER_WEIGHT = 10**18
_MOST_VIEWS = 500  # in stacked views that each read the last twice, the count doubles with each layer

Shown = Mapping[Reference, str]
"""A query for the rows that each reference is to show. Any other shows all of its own."""


class Rendered(NamedTuple):
    """SQL in which each reference is a table that is yet to be defined."""

    text: str
    references: list[Reference]


def _refuse_our_names(text: str) -> None:
    if found := _OUR_NAMES.search(text):
        raise Obstacle(f"uses the name `{found[0]}`, which partial builds need")


class SlicedQuery:
    def __init__(self, request: StepRequest, context: StepContext, session: Session, prepared: Prepared) -> None:
        self.request, self.context, self.session, self.prepared = request, context, session, prepared
        self._parser, program = Parser(session.cursor), prepared.program
        self._macro_texts: dict[str, str] = {}
        self._is_collated = prepared.is_collated
        self._described: dict[int, tuple[Node, list[Column]]] = {}
        self._ties: dict[int, tuple[Node, bool]] = {}
        self._tables = 0
        self._versions: dict[Path, Built] = {}
        session.is_spent = True
        assert program.query
        names = self._names((), program.tables, program.macros, request.inputs)
        root = self._parse(prepared.text(program.query))
        self.aggregates = context.engines.duckdb().aggregates(lambda: self._parser.aggregates)
        self.tree = inline(root, names, self.aggregates, self._is_collated, self._parser.text_of)
        self.versions = {each: self._versions[each.path] for each in self.tree.references}
        columns = {each: version.columns for each, version in self.versions.items()}
        weights = {each: self.weight([each]) for each in self.versions}
        self.tracer = Tracer(self.tree, Tables(columns, weights, self.describe), self.aggregates)

    @property
    def is_collated(self) -> bool:
        return self._is_collated

    def weight(self, references: Sequence[Reference]) -> int:
        """How good they are as anchors: by their rows, but the driver that the user names outweighs all others."""
        demand = self.request.transform.traits.demand
        drivers = sum(each.path[0] in demand["drivers"] for each in references) if demand else 0
        return self.rows(references) + drivers * _DRIVER_WEIGHT

    def _parse(self, sql: str) -> Node:
        """What is run is DuckDB's reprint of the tree, so that must mean the same."""
        _refuse_our_names(sql)
        tree = self._parser.parse(sql)
        if tree is None:
            raise Obstacle("is not a plain SELECT")
        again = self._parser.parse(self._parser.sql_of(tree.root))
        if not again or without_layout(again.root) != without_layout(tree.root):
            raise Obstacle("has syntax that cannot be rewritten")
        return tree.root

    def _names(
        self,
        views: Path,
        tables: Sequence[tuple[list[str], DatasetName]],
        macros: Sequence[Statement],
        inputs: Mapping[DatasetName, Built],
    ) -> Names:
        """For the step's own query, or for the last of `views`."""
        read = [self._macro(each, is_defined=not views) for each in macros]
        found = {tuple(map(fold, parts)): self._input((*views, name), inputs[name]) for parts, name in tables}
        return Names(lambda parts: found.get(tuple(map(fold, parts))), {macro.name: macro for macro in read})

    def _input(self, path: Path, version: Built) -> Path | View:
        self._versions[path] = version
        _refuse_our_names(" ".join(column.name for column in version.columns))
        self._is_collated |= any_collated(version.columns)
        if not (view := version.view):
            return path
        if view.matches or view.variables or version.digest != digests.of_value([version.fingerprint, None]):
            raise Obstacle(f"reads the view `{path[-1]}`, which reads files, the clock or random values")
        if len(self._versions) > _MOST_VIEWS:
            raise Obstacle("reads its views too many times")
        self._is_collated |= view.is_staged
        names = self._names(path, view.tables, view.macros, self.context.store.inputs_of(version))
        return View(self._parse(self.prepared.text(view.query)), names)

    def _macro(self, statement: Statement, is_defined: bool) -> Macro:
        """A view's macros are defined beside the step's own."""
        text = self.prepared.text(statement)
        macro = read_macro(text, self._parse)
        if macro.name not in self._macro_texts and not is_defined and not macro.is_table:
            if any(node.get("class") == "SUBQUERY" for node in walk(macro.body)):
                raise Obstacle(f"reads a view that calls the macro `{macro.name}`, which has a subquery")
            self.session.cursor.execute(text)
        if self._macro_texts.setdefault(macro.name, text) != text:
            raise Obstacle(f"reads a view that was built with another `{macro.name}`")
        return macro

    def version_at(self, path: Path) -> Built:
        return self._versions[path]

    def rows(self, references: Sequence[Reference]) -> int:
        return sum(self.versions[each].rows or 0 for each in references)

    def columns_read(self, reference: Reference) -> list[Column]:
        uses = self.request.transform.columns if len(reference.path) == 1 else {}
        return columns_read(uses.get(reference.dataset, ALL_COLUMNS), self.versions[reference])

    def refuse_ties(self, root: Node, whole_groups: Sequence[Node] = ()) -> bool:
        """Raises Obstacle if slices could disagree on a tie. Answers whether the order of rows matters within them."""
        within_one_slice = set(map(id, whole_groups))
        reached = [root, self.tree.shared if any("cte" in node for node in walk(root)) else []]
        found = list(order_matters(reached, self.aggregates, self._is_collated))
        for node, words in found:
            if id(node) not in within_one_slice and self._may_have_ties(node):
                raise Obstacle(
                    f"has {words} in a part that many rows share, where ties could fall either way: break them, or make"
                    " that part a transform of its own"
                )
        return any(id(node) in within_one_slice for node, _ in found)

    def _may_have_ties(self, node: Node) -> bool:
        """The data is searched anew in each build, so a result that has slices never had any."""
        if id(node) not in self._ties:
            finders = [] if self._is_collated else tie_finders(node, self.tracer)
            searches = (f"SELECT 1 FROM ({self.sql(self.render(each), {})}) LIMIT 1" for each in finders)
            try:
                has_ties = not finders or any(self.session.cursor.execute(each).fetchall() for each in searches)
            except duckdb.BinderException:  # it uses a column of the query around it
                has_ties = True
            self._ties[id(node)] = node, has_ties
        return self._ties[id(node)][1]

    def queries_in(self, root: Node | list[Node]) -> list[Node]:
        return [node for node in walk(root) if "cte_map" in node or node.get("type") in ("JOIN", "PIVOT")]

    def render(self, root: Node, replacements: Mapping[int, Node] | None = None) -> Rendered:
        root = replaced(root, replacements or {})
        if any("cte" in node for node in walk(root)):
            root |= {"cte_map": replaced({"map": self.tree.shared}, replacements or {})}
        numbers = sorted({node["reference"] for node in walk(root) if "reference" in node})
        return Rendered(self._parser.sql_of(root), [self.tree.references[number] for number in numbers])

    def sql(self, rendered: Rendered, shown: Shown, names: Sequence[str] = ()) -> str:
        """A query that can run. `names` are for its columns, as a reprint may call an unnamed one otherwise."""
        tables = ", ".join(
            f"{each.name} AS NOT MATERIALIZED ({shown.get(each) or self.session.select(self.versions[each])})"
            for each in rendered.references
        )
        renamed = f" AS __result({', '.join(map(identifier, names))})" if names else ""
        return f"{f'WITH {tables} ' if tables else ''}SELECT * FROM ({rendered.text}){renamed}"

    def without_rows(self, rendered: Rendered, names: Sequence[str] = ()) -> str:
        """For its columns alone. To bind it opens no file."""
        nothing = {each: parquet.select([], self.versions[each].columns) for each in rendered.references}
        return self.sql(rendered, nothing, names)

    def describe(self, query: Node) -> list[Column]:
        if id(query) not in self._described:
            columns = self.session.describe(self.without_rows(self.render(query)), self._is_collated)
            self._described[id(query)] = query, columns  # with the node, so that its id is never used again
        return self._described[id(query)][1]

    def no_rows_like(self, *more: Column) -> Callable[[Node], Node]:
        return partial(self._no_rows_like, more)

    def _no_rows_like(self, more: Sequence[Column], query: Node) -> Node:
        tree = self._parser.parse(parquet.select([], [*self.describe(query), *more]))
        assert tree
        return tree.root

    def expressions(self, values: Sequence[Node]) -> list[str]:
        """SQL for a key. It is computed for rows that the query's WHERE would drop too, where it may fail."""
        texts = map(self._parser.text_of, values)
        return [text if "column_names" in value else f"TRY({text})" for value, text in zip(values, texts, strict=True)]

    def keep(self, query: str) -> tuple[str, int]:
        """Put a query's rows in a table. Answers its name and its count of rows."""
        self._tables += 1
        name = f"__kept_{self._tables}"
        return name, self.session.cursor.execute(f"CREATE TABLE {name} AS {query}").fetchall()[0][0]
