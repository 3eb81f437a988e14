"""For a query that aggregates many rows into few: partial results for each piece, which are combined anew each time.

The rest of the query, such as a HAVING, a window over the totals or an ORDER BY, runs in full on the combined rows.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import duckdb

from headwater.columns import Column
from headwater.run.runners import piecewise
from headwater.run.runners.partial.arms import ArmRunner
from headwater.run.runners.partial.changes import Changes, InFull, is_sound
from headwater.run.runners.partial.method import Made
from headwater.run.runners.partial.query import SlicedQuery
from headwater.run.runners.partial.writing import file_of
from headwater.run.runners.piecewise import Slice
from headwater.scan.sql.slicing.aggregates import split
from headwater.scan.sql.slicing.nodes import Obstacle, distinct_as_groups, has_groups
from headwater.scan.sql.slicing.rewriting import PIECE
from headwater.scan.sql.syntax import Node, walk
from headwater.sql_text import literal
from headwater.store import Content, StoredFile, Version, parquet
from headwater.store.versions import table_of

_NESTED = ("list", "array", "map", "union", "variant")


class Aggregation:
    """One SELECT of the query that aggregates. Its partial results are one file: a row for each group of each slice,
    and one more, with `__is_group` false, which says that the slice is done even if it has no groups.
    """

    def __init__(self, query: SlicedQuery, select: Node, number: int) -> None:
        self._query, self.select, self.label = query, select, f"__partials_{number}"
        if query.is_collated:
            raise Obstacle("has a collation")
        self._split = split(select, query.tracer, [column.name for column in query.describe(select)], self.label)
        partial = self._split.partial
        arms = query.tracer.arms_of_from(partial)
        query.refuse_ties(partial)  # last, as it may read the data
        self.arms = [ArmRunner(query, partial, arm, f"{self.label} arm {at}") for at, arm in enumerate(arms)]
        self._numbered = {arm.label: arm.numbered(groups_by_piece=True) for arm in self.arms if arm.anchor}
        self._no_rows = query.without_rows(query.render(partial))
        relation = query.session.relation(self._no_rows)
        if any(each.id in _NESTED for each in relation.types[len(self._split.keys) :]):
            raise Obstacle("aggregates nested values")
        self._keys = parquet.columns_of(relation)[: len(self._split.keys)]

    @property
    def combined(self) -> Node:
        return self._split.combined

    @property
    def rows(self) -> int:
        return self._query.rows([arm.anchor for arm in self.arms if arm.anchor])

    def groups_per_row(self) -> float:
        """As found in the longest slice."""
        arm, longest = max(((arm, each) for arm in self.arms for each in arm.slices), key=lambda pair: pair[1].rows)
        groups = self._query.session.cursor.execute(f"SELECT count(*) FROM ({arm.sql(longest, {})})").fetchall()
        return int(groups[0][0]) / max(longest.rows, 1)

    def redo(self, memo: StoredFile | None, changes: Changes | None) -> tuple[StoredFile, list[Slice], str | None]:
        """Define the table that `combined` reads. Answers the new file, what was redone, and perhaps why all was."""
        session, table = self._query.session, f"{self.label}_rows"
        session.cursor.execute(
            f"CREATE OR REPLACE TABLE {table} AS SELECT *, '' AS __tag FROM ({self._no_rows}) LIMIT 0"
        )
        stored = parquet.select([session.engine.store.files.path(memo)] if memo else [], self._stored_columns())
        known = {tag for (tag,) in session.cursor.execute(f"SELECT DISTINCT __tag FROM ({stored})").fetchall()}
        done, why_all = [], None
        for arm in self.arms:
            due, why = arm.due(arm.slices, known, changes)
            why_all = why_all or why
            if due:
                session.cursor.execute(f"INSERT INTO {table} {self._partials(arm, due)}")
            done += due
        tags = [each.tag for arm in self.arms for each in arm.slices]
        kept = _tags(sorted(set(tags) - {each.tag for each in done}))
        session.cursor.execute(
            f"INSERT INTO {table} SELECT * EXCLUDE (__is_group) FROM ({stored}) SEMI JOIN {kept} USING (__tag)"
            f" WHERE __is_group; CREATE OR REPLACE VIEW {self.label} AS FROM {table} JOIN {_tags(tags)} USING (__tag)"
        )
        return self._saved(table, sorted(set(tags))), done, why_all

    def _partials(self, arm: ArmRunner, due: list[Slice]) -> str:
        shown = arm.narrowed(due).shown
        if not arm.anchor:
            return f"SELECT *, {literal(due[0].tag)} FROM ({arm.sql(due[0], shown)})"
        rows = arm.numbered_sql(self._numbered[arm.label], due, shown)
        return f"SELECT * REPLACE ({_list([each.tag for each in due])}[{PIECE} + 1] AS {PIECE}) FROM ({rows})"

    def _stored_columns(self) -> list[Column]:
        """A state is kept as text, from which DuckDB reads it back exactly."""
        states = [Column(name, "VARCHAR") for name in self._split.states]
        return [*self._keys, *states, Column("__tag", "VARCHAR"), Column("__is_group", "BOOLEAN")]

    def _saved(self, table: str, tags: list[str]) -> StoredFile:
        items = [*self._split.keys, *(f"{name}::VARCHAR AS {name}" for name in self._split.states)]
        groups = f"SELECT {', '.join(items)}, __tag, true AS __is_group FROM {table}"
        written = self._query.session.write(
            f"{groups} UNION ALL BY NAME SELECT *, false AS __is_group FROM {_tags(tags)}"
        )
        (file,) = self._query.context.keep(self._query.request.target, written).files
        return file | {"of": self.label, "is_memo": True}


def _list(texts: Sequence[str]) -> str:
    return f"string_split({literal(' '.join(texts))}, ' ')" if texts else "[]::VARCHAR[]"


def _tags(tags: Sequence[str]) -> str:
    return f"(SELECT unnest({_list(tags)}) AS __tag)"


def aggregations(query: SlicedQuery) -> list[Aggregation]:
    """Those of the query's SELECTs that can keep partial results. None lies within another."""
    everything = [query.tree.root, query.tree.shared]
    nodes = list(walk(everything))  # each before those within it
    passed = {id(each) for node in nodes if node.get("type") == "RECURSIVE_CTE_NODE" for each in walk(node)}
    found = []
    for number, select in enumerate(node for node in nodes if node.get("type") == "SELECT_NODE"):
        if id(select) not in passed and has_groups(distinct_as_groups(select, query.aggregates), query.aggregates):
            # DuckDB refuses a SELECT that uses a column of the query around it, or a state that it cannot hand out.
            with contextlib.suppress(Obstacle, duckdb.BinderException, duckdb.NotImplementedException):
                found.append(Aggregation(query, select, number))
                passed.update(map(id, walk(select)))
    return found


class ByPartials:
    name = "partials"
    keeps_order = False

    def __init__(self, query: SlicedQuery, columns: list[Column], parts: list[Aggregation]) -> None:
        self._query, self._columns, self._parts = query, columns, parts

    def build(self) -> Content:
        return self._redo(None).content

    def update(self, present: Version) -> Made:
        return self._redo(present)

    def _redo(self, present: Version | None) -> Made:
        query = self._query
        memos = {file["of"]: file for file in present.files if "is_memo" in file} if present else {}
        if not is_sound(query, list(memos.values())):
            raise InFull("its partial results are damaged")
        changes = Changes(query, present) if present else None
        files, done, why_all = [], [], None
        for part in self._parts:
            file, its_done, why = part.redo(memos.get(part.label), changes)
            files.append(file)
            done += its_done
            why_all = why_all or why
        rendered = query.render(query.tree.root, {id(part.select): part.combined for part in self._parts})
        written = query.session.write(query.sql(rendered, {}, [column.name for column in self._columns]))
        like = table_of(query.request.target, self._columns, [])
        content = table_of(like.dataset, like.columns, [file_of(query.context, like, written)])
        slices = [(each, [each]) for part in self._parts for arm in part.arms for each in arm.slices]
        extent = piecewise.extent(done, slices) + (f", as {why_all}" if why_all else "")
        return Made(replace(content, files=content.files + files), extent)
