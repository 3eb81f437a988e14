"""The schemas of one version of the code, from binding its SQL against empty tables."""

from functools import partial

import duckdb

from headwater.columns import Column
from headwater.config import SourceSettings
from headwater.connectors.files import load
from headwater.errors import HeadwaterError, Problem
from headwater.kinds.source import SourceSpec
from headwater.names import DatasetName
from headwater.plan import BranchSnapshot, Reuse, Skip
from headwater.plan.fingerprint import logic_of, match_files
from headwater.project.scope import Scope
from headwater.run.engines.duckdb.checks import DuckTrial
from headwater.run.engines.duckdb.engine import Engine, Session
from headwater.run.engines.duckdb.errors import explain
from headwater.run.engines.duckdb.namespace import Namespace
from headwater.run.engines.duckdb.prepared import Prepared, SqlCode
from headwater.sql_text import qualified
from headwater.store import Content, parquet
from headwater.store.versions import logic, table_of
from headwater.transforms import Transform


def _describe(session: Namespace, query: str) -> tuple[str, list[Column], int]:
    return "", parquet.columns_of(session.relation(query)), 0


def _file_columns(
    session: Namespace, files: dict[str, str], own: SourceSettings, pattern: str | None = None
) -> list[Column]:
    engine, describe = session.engine, partial(_describe, session)
    encoding = engine.settings.encoding
    return load(session.cursor, files, own, engine.aside, describe, pattern=pattern, default_encoding=encoding).columns


class _Empty(Prepared):
    def _read(self, pattern: str) -> str:
        return parquet.select([], _file_columns(self._session, self._matches[pattern], SourceSettings(), pattern))


class _Unknown(Exception):
    """Only running it would tell its columns."""


class Binder:
    def __init__(self, scope: Scope, engine: Engine, before: Binder | None = None) -> None:
        self._scope, self._engine, self._before = scope, engine, before.schemas if before else {}
        self._rebuilder = scope.rebuilder(BranchSnapshot.take(scope.store, scope.key))
        self.schemas: dict[str, list[Column]] = {}
        self.states: dict[Transform, tuple[str, str]] = {}
        self.pointers = self._rebuilder.snapshot.pointers

    def bind(self, transforms: list[Transform]) -> None:
        """Bind these with their checks, and the upstream that their schemas come from."""
        graph = self._scope.graph
        read = [graph.producers[name] for each in transforms for name in checks_read(each) if name in graph.producers]
        for each in graph.walk([*transforms, *read], "upstream"):
            self.states[each] = self._state(each)
        for each in transforms:
            if self.states[each][0] == "ok" and each.checks:
                self._bind_checks(each)

    def _bind_checks(self, transform: Transform) -> None:
        known = [check for check in transform.checks if self.schemas.keys() >= {*check.others}]
        try:
            for name in dict.fromkeys(check.dataset for check in known):
                own = [check for check in known if check.dataset == name]
                with self._engine.session() as session:
                    DuckTrial(session, own, self._empty(name), self._empty).counts()
        except HeadwaterError as error:
            self.states[transform] = "broken", _text(error.problem)

    def _empty(self, name: DatasetName) -> Content:
        return table_of(name, self.schemas[name], [])

    def _state(self, transform: Transform) -> tuple[str, str]:
        if transform.problems:
            return "broken", _text(transform.problems[0])
        for other in self._scope.graph.before(transform):
            status, detail = self.states.get(other, ("ok", ""))
            if status == "broken":
                return "not checked", f"it lies below {other.target}, which does not bind"
            if status == "not checked" or (status == "unknown" and transform.spec.sql()):
                return status, detail
        try:
            self.schemas.update(zip(transform.outputs, self._columns(transform), strict=True))
        except _Unknown as why:
            return "unknown", f"the schema of {transform.target} is unknown: {why}"
        except (HeadwaterError, duckdb.Error) as error:
            problem = (error if isinstance(error, HeadwaterError) else explain(error, transform.file)).problem
            return "broken", _text(problem)
        return "ok", ""

    def _stored(self, transform: Transform, why: str) -> list[list[Column]]:
        versions = [self.pointers[name].version for name in transform.outputs if name in self.pointers]
        same = [v.columns for v in versions if logic(v.recipe["code"], v.recipe["variables"]) == logic_of(transform)]
        if len(same) < len(transform.outputs):
            raise _Unknown(why)
        for name in transform.inputs.keys() & self.schemas.keys() & self.pointers.keys():
            if self.pointers[name].version.columns != self.schemas[name]:
                raise _Unknown(f"it was not built from these columns of {name}")
        return same

    def _columns(self, transform: Transform) -> list[list[Column]]:
        if transform.traits.writes_outside:
            return [[]]
        if transform.traits.engine == "spark":
            return self._stored(transform, "this Spark code was never built")
        spec, program = transform.spec, transform.spec.sql()
        if not isinstance(spec, SourceSpec) and not program:
            return self._stored(transform, f"this {transform.kind} code was never built")
        try:
            matches = match_files(transform, self._scope.tree)
        except HeadwaterError as error:  # untracked data is absent from a fresh checkout
            return self._stored(transform, error.problem.message)
        with self._engine.session() as session:
            if isinstance(spec, SourceSpec):
                if self.pointers and isinstance(verdict := self._rebuilder.judge(transform, {}), Skip | Reuse):
                    return [verdict.versions[0].columns]
                ((pattern, files),) = matches.items()
                return [_file_columns(session, files, spec.options, pattern)]
            assert program
            inputs = {name: self._empty(name) for name in transform.inputs}
            return self._bound(
                _Empty(session, SqlCode.of(program, transform), inputs, matches, transform.traits.is_view),
                session,
                transform,
            )

    def _bound(self, prepared: Prepared, session: Session, transform: Transform) -> list[list[Column]]:
        statements = [*prepared.program.script, *filter(None, [prepared.program.query])]
        pivots = prepared.program.is_staged and any("pivot" in prepared.text(each).lower() for each in statements)
        try:
            for statement in prepared.program.script:
                prepared.execute(statement)
            found = [_describe(session, f"FROM {qualified(p)}")[1] for p in prepared.program.created.values()]
            if prepared.program.query:
                with prepared.query(may_run=not transform.traits.demand) as query:
                    found.append(_describe(session, query)[1])
        except HeadwaterError as error:
            # With no rows a PIVOT makes no columns, so only the loss of a column that an input had proves anything.
            had = {c.name for name in transform.inputs if name in self._before for c in self._before[name]}
            lost = had - {column.name for name in transform.inputs for column in self.schemas[name]}
            if not pivots or any(f'"{name}"' in error.problem.message for name in lost):
                raise
        return self._stored(transform, "its columns depend on its rows") if pivots else found


def checks_read(transform: Transform) -> list[DatasetName]:
    """The other datasets that its checks read."""
    return [name for check in transform.checks for name in check.others]


def _text(problem: Problem) -> str:
    return str(problem._replace(hint=None))
