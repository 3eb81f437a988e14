"""The user's SQL, made ready to run: its own text, with its inputs as views."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

lazy import duckdb

from headwater import digests
from headwater.columns import any_collated
from headwater.errors import StepError
from headwater.names import DatasetName
from headwater.plan.fingerprint import Matches
from headwater.programs import Program, Statement, fill
from headwater.run.engines.duckdb.errors import explain
from headwater.run.engines.duckdb.namespace import Namespace
from headwater.scan.sql import dialect_macros
from headwater.sql_text import file_list, identifier
from headwater.store import Content, parquet
from headwater.tables import unique_names
from headwater.transforms import Transform
lazy from headwater.connectors.files.direct import load_directly

_READS_FOLDERS = re.compile(r"(?i)\b(parquet_scan|read_(csv|parquet|json|ndjson)\w*)\W*$")


class SqlCode(NamedTuple):
    program: Program
    file: str  # for errors
    variables: Mapping[str, Any]

    @classmethod
    def of(cls, program: Program, transform: Transform) -> SqlCode:
        return cls(program, transform.file, transform.variables)


class Prepared:
    """A program in a session, with its inputs, variables and macros in place.

    `is_view` says that it is about to be published as a view, without any of its rows being read.
    """

    def __init__(
        self,
        session: Namespace,
        code: SqlCode,
        inputs: Mapping[DatasetName, Content],
        matches: Matches,
        is_view: bool = False,
    ) -> None:
        self._session, self._code, self._matches, self._is_view = session, code, matches, is_view
        self.program = program = code.program
        if program.script or program.macros or program.is_staged or program.file_tables:
            session.clear()
        self.is_collated = program.is_staged or any(any_collated(version.columns) for version in inputs.values())
        self._variables = {name: self._set(name, value) for name, value in code.variables.items()}
        views = {tuple(parts): session.select(inputs[dataset]) for parts, dataset in program.tables}
        for parts, pattern in program.file_tables:
            views[tuple(parts)] = self._read(pattern)
        session.bind(views)
        for statement in (each for parts in program.schemas for each in session.schemas(parts)):
            session.cursor.execute(statement)
        for macro in program.macros:
            self.execute(macro)

    def _set(self, variable: str, value: Any) -> str:
        """A session variable, unlike a parameter, also works in a macro, a view or a PIVOT."""
        name = _name_of(variable, value)
        self._session.cursor.execute(f"SET VARIABLE {name} = ?", [value])
        return f"getvariable('{name}')"

    @contextmanager
    def lent_to(self, other: Namespace) -> Iterator[None]:
        """Let another session see this one's tables, macros and variables, so that two queries can run at once."""
        for variable, value in self._code.variables.items():
            other.cursor.execute(f"SET VARIABLE {_name_of(variable, value)} = ?", [value])
        other.cursor.execute(f"USE {self._session.catalog}")
        yield
        other.cursor.execute(f"USE {other.catalog}")

    def _read(self, pattern: str) -> str:
        session, engine, files = self._session, self._session.engine, self._matches[pattern]
        # A query fails by itself on a page that it cannot decode. A view is published without reading any.
        encoding = engine.settings.encoding
        loaded = load_directly(
            session.cursor,
            pattern,
            files,
            engine.aside,
            session.write,
            decode="everything" if self._is_view else "nothing",
            encoding=encoding,
        )
        session.warnings += loaded.warnings
        return parquet.select(loaded.paths, loaded.columns)

    def text(self, statement: Statement) -> str:
        pieces = []
        for piece in statement["text"]:
            if isinstance(piece, str):
                pieces.append(piece)
            elif "var" in piece:
                pieces.append(self._variables[piece["var"]])
            else:
                patterns = [fill(path, self._code.variables) for path in piece["files"]]
                files = [file for pattern in patterns for file in self._matches[pattern].items()]
                options = _own_folders_only(files, pieces[-1], statement)
                pieces.append(file_list(path for _, path in files) + options)
        text = "".join(pieces)
        if dialect_macros.PREFIX in text.lower():
            self._session.engine.define_dialect_macros()
        return text

    def named(self, query: str) -> str:
        """DuckDB names a column with no alias after its expression, which should say `$name` as the user did."""
        if not self._variables:
            return query
        names = given = self._session.relation(query).columns
        for variable, call in self._variables.items():
            names = [name.replace(call, f"${variable}") for name in names]
        if names == given:
            return query
        return f"FROM ({query}\n) AS __named({', '.join(map(identifier, unique_names(names)))})"

    @contextmanager
    def at(self, statement: Statement) -> Iterator[str]:
        """The statement's text. An error within points at the user's file."""
        text = self.text(statement)
        try:
            yield text
        except duckdb.Error as error:
            file = statement.get("file", self._code.file)
            raise explain(error, file, statement["line"]) from None

    def execute(self, statement: Statement) -> None:
        with self.at(statement) as text:
            self._session.cursor.execute(text)

    @contextmanager
    def query(self, may_run: bool = True) -> Iterator[str]:
        """The final query. One whose columns depend on its rows runs once, into a table, if it `may_run`."""
        assert self.program.query
        with self.at(self.program.query) as text:
            if self.program.is_staged and may_run and not self._is_view:
                self._session.cursor.execute(f"CREATE TEMP TABLE __result AS {text}")
                text = "FROM __result"
            yield self.named(text)


def _name_of(variable: str, value: Any) -> str:
    return f"v{digests.of_value(repr((variable, value)))[:32]}"


def _own_folders_only(files: list[tuple[str, str]], call: str, statement: Statement) -> str:
    """The options that keep DuckDB from taking a folder above the project, such as `env=prod`, for a column."""
    above = [folder for name, path in files for folder in sorted(_partitions(path) - _partitions(name))]
    text = "".join(piece for piece in statement["text"] if isinstance(piece, str))
    if not above or not _READS_FOLDERS.search(call) or re.search(r"(?i)hive_partitioning\W+(false|0)", text):
        return ""
    if "hive_partitioning" in text.lower() or any(_partitions(name) for name, _ in files):
        hint = "write FROM 'path/*/*.parquet', which reads only the folders in the glob"
        raise StepError(f"DuckDB would take the folder `{above[0]}`, above the project, for a column", hint)
    return ", hive_partitioning = false"


def _partitions(path: str) -> set[str]:
    return {folder for folder in path.split("/")[:-1] if "=" in folder}
