"""SQL transforms: a query or a script, stored as a table or left as a view, on DuckDB or on Spark."""

from collections.abc import Container, Iterator
from functools import partial

from headwater import digests
from headwater.errors import HeadwaterError, Problem, Refusal
from headwater.kinds.kind import Kind
from headwater.names import DatasetName
from headwater.programs import Incremental, Program
from headwater.records import record
from headwater.scan import Found, Scanning, Unlinked
from headwater.scan.checks import DeclaredCheck
from headwater.scan.facts import Part, SqlFacts
from headwater.scan.naming import name_of
from headwater.scan.sql.linking import LinkedSql, dataset_of_parts, problems_in
from headwater.transforms import Traits, Transform
lazy from headwater.run.runners import spark_sql, sql, view
lazy from headwater.run.runners.context import StepContext
lazy from headwater.run.runners.protocol import StepRequest, StepResult
lazy from headwater.scan.sql.script import read_query


@record()
class SqlSpec(Kind):
    kind = "sql"

    program: Program
    engine: str = "duckdb"
    incremental: Incremental | None = None
    is_view: bool = False
    can_be_view: bool = False

    def traits(self) -> Traits:
        return Traits(
            can_be_reused=True,
            writes_outside=False,
            reads_only_outside=False,
            keeps_history=False,
            decodes_files=bool(self.program.file_tables),
            can_be_partial=self.engine == "duckdb",
            demand=self.incremental,
            is_view=self.is_view,
            can_be_view=self.can_be_view,
            engine=self.engine,
        )

    def sql(self) -> Program:
        return self.program

    @classmethod
    def find(cls, scanning: Scanning) -> Iterator[Found]:
        scanning.problems += scanning.sql.problems
        for file, facts in scanning.files.sql.items():
            if "faults" in facts:
                yield from _broken(file, facts, scanning)
            elif not facts["parts"] and "macros" not in facts:
                scanning.warnings.append(Problem("the file makes no dataset", "end it with a query", file))
            for part in facts["parts"]:
                outputs = _outputs(file, part, scanning)
                yield Unlinked(outputs, partial(_link, file, facts, part, outputs, scanning))

    def run(self, request: StepRequest, context: StepContext) -> StepResult:
        if self.is_view:
            return view.run(self.program, request, context)
        if self.engine == "spark":
            return spark_sql.run(self.program, request, context)
        return sql.run(self.program, request, context)


def scan_query(sql: str, scanning: Scanning, datasets: Container[str]) -> Transform:
    """One query, as if it were a transform of the project: with its macros and variables."""
    try:
        part = read_query(sql, scanning.files.parser)
    except HeadwaterError as error:
        raise Refusal(error.problem.message, error.problem.hint) from None
    return _link("query", {"parts": [part]}, part, _outputs("query", part, scanning), scanning, datasets)


def _outputs(file: str, part: Part, scanning: Scanning) -> list[DatasetName]:
    names = list(part.get("created", ()))
    if part["query"]:
        names.append(part.get("name") or name_of(file, scanning.settings))
    return [DatasetName(name) for name in names]


def _broken(file: str, facts: SqlFacts, scanning: Scanning) -> Iterator[Transform]:
    """A file that cannot be read still claims the datasets that it seems to make. One of macros alone claims none."""
    if facts["likely_macros"] and not facts["likely_outputs"]:
        scanning.problems += problems_in(file, facts)
        return
    names = (DatasetName(name or name_of(file, scanning.settings)) for name in facts["likely_outputs"] or [""])
    yield Transform(
        id=file,
        spec=SqlSpec(Program(query=None)),
        file=file,
        line=1,
        outputs=list(dict.fromkeys(names)),
        problems=problems_in(file, facts),
        might_read=set(facts["words"]),
    )


def _link(
    file: str, facts: SqlFacts, part: Part, outputs: list[DatasetName], scanning: Scanning, datasets: Container[str]
) -> Transform:
    line, directives = part["line"] or 1, facts.get("directives", {})
    sql = scanning.sql.link(part, file, line, outputs, datasets)
    engine, incremental = directives.get("engine", "duckdb"), directives.get("incremental")
    problems, more_code = list(sql.problems), []
    if incremental:
        problems += (Problem(message, hint, file, line) for message, hint in _incremental_faults(incremental, sql))
        if incremental["strategy"] == "upsert":  # it changes the rows; the others change only the way to them
            more_code.append(digests.of_value([incremental["key"], incremental["order_by"]]))
    stated_form = "view" if "view" in part else directives.get("materialize")
    is_view = (stated_form or scanning.settings.materialize.get(outputs[0] if outputs else file)) == "view"
    why_no_view = _why_no_view(sql.program, engine, incremental)
    if is_view:
        more_code.append("view")
        if why_no_view:
            where = "the query's file" if stated_form else "[materialize] in headwater.toml"
            message = f"`{outputs[0]}` cannot be a view: {why_no_view}"
            problems.append(Problem(message, f"leave it a table, in {where}", file, line))
    for name, at in part.get("dropped", {}).items():
        if name in datasets:
            message = f"DROP writes to `{name}`, which another file makes"
            problems.append(Problem(message, "a transform changes only its own tables", file, at or line))
    for name in facts.get("untranslated", ()):
        if not scanning.sql.has_macro(name) and not scanning.settings.extensions:  # one of those may have it
            hint = f"write it another way, or supply it with CREATE MACRO {name}(...)"
            problems.append(
                Problem(f"cannot translate the function {name}() from {facts['dialect']}", hint, file, line)
            )
    libraries = scanning.libraries.spark if engine == "spark" else scanning.libraries.engine
    transform = Transform(
        id=f"{file}:{outputs[0]}" if "view" in part and len(facts["parts"]) > 1 else file,
        spec=SqlSpec(sql.program, engine, incremental, is_view, can_be_view=not stated_form and not why_no_view),
        file=file,
        line=line,
        outputs=outputs,
        inputs=sql.inputs,
        code=sql.code(*more_code),
        libraries=scanning.with_extensions(libraries),
        variables=sql.variables,
        files=sql.files,
        sees_paths=sql.sees_paths,
        allow_empty=scanning.settings.allow_empty,
        always="is marked @always" if "always" in directives else sql.always,
        columns=sql.columns(),
        timeout=directives.get("timeout"),
        retries=directives.get("retries"),
        problems=problems,
    )
    return scanning.with_checks(transform, _checks(facts, part, outputs), datasets)


def _checks(facts: SqlFacts, part: Part, outputs: list[DatasetName]) -> list[DeclaredCheck]:
    """Those of the file's checks that are on this part. One that names no dataset is on the file's bare query."""
    has_bare_query = part["query"] and "name" not in part
    return [
        DeclaredCheck(DatasetName(name) or outputs[-1], text, warns, line)
        for name, text, warns, line in facts.get("checks", ())
        if name in outputs or (not name and has_bare_query)
    ]


def _incremental_faults(incremental: Incremental, sql: LinkedSql) -> Iterator[tuple[str, str]]:
    """Each as a message and a hint."""
    (driver,) = incremental["drivers"]
    if driver not in sql.inputs:
        yield f"`{driver}` is no dataset, so its new rows cannot be told", "make it a source, with a glob"
    for reads in sql.macro_reads:
        reads_driver = any(dataset_of_parts(parts) == driver for parts, _ in reads["tables"])
        if reads_driver or "mixes_rows" in reads or "takes_tables" in reads:
            message = f"@incremental could be wrong here: a macro aggregates, has a window, or reads `{driver}`"
            yield message, "write that part in the query itself"


def _why_no_view(program: Program, engine: str, incremental: Incremental | None) -> str | None:
    if incremental:
        return "it is incremental"
    if engine == "spark":
        return "it runs on Spark"
    if program.script:
        return "it is a script, and not one query"
    is_dynamic = program.is_staged and program.query and "pivot" in str(program.query["text"]).lower()
    return "the columns of its PIVOT depend on its rows" if is_dynamic else None
