"""The process that runs users' Python, one step after another."""

import decimal
import faulthandler
import logging
import os
import re
import shutil
import signal
import sys
import threading
import traceback
import warnings
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import duckdb

from headwater.code.globs import is_glob
from headwater.code.tree import Tree
from headwater.columns import any_collated
from headwater.errors import HeadwaterError, Problem, StepError
from headwater.names import DatasetName, dataset_name, fold
from headwater.run.engines.duckdb import answers
from headwater.run.engines.duckdb.engine import Engine, Session
from headwater.run.engines.duckdb.namespace import Written
from headwater.run.engines.outputs import Folder, Parts
from headwater.run.engines.python.audit import Audit
from headwater.run.engines.python.messages import FunctionCall, FunctionResult, WorkerSetup
from headwater.run.engines.python.modules import UserModules
from headwater.run.engines.python.project_reads import RunningStep, serving
from headwater.store import TRUNK, Content, Store, parquet
from headwater.store.states import Read
from headwater.tables import Table, as_relation
lazy from headwater.connectors.connections import connect
lazy from headwater.run.engines.spark import frames
lazy from headwater.run.engines.spark.cluster import explain
lazy from headwater.run.engines.spark.python import Joined

# Options of a library outlive the step that sets them, and no library has one way to take them back.
_SETS_OPTIONS = re.compile(
    r"\b(set_option|Config\b|setlocale|seterr|set_printoptions|set_config|set_random_seed|enable_string_cache|tzset"
    r"|setrecursionlimit|create_function|field_size_limit|rcParams|options\.\w+\.)"
)


class Writer:
    """An output that is a parameter of the function."""

    def __init__(self, name: DatasetName, step: Invocation) -> None:
        self.name, self._step = name, step

    @property
    def previous(self) -> Table | None:
        """The output as it is now. None on a first run, and whenever the step starts anew."""
        return self._step.previous(self.name)

    def write(self, table: Any, mode: str | None = None) -> None:
        """`mode` is "append" or "replace". By default an incremental run appends, and any other replaces."""
        self._step.write(self.name, table, mode)


class Invocation:
    def __init__(self, call: FunctionCall, session: Session, root: str) -> None:
        self._call, self._session, self._root = call, session, root
        self.outputs: dict[DatasetName, Written | Parts | Folder] = {}
        self.spark: Joined | None = None
        self.appended: set[DatasetName] = set()
        self.read_previous: set[str] = set()
        self.replaces = False

    def previous(self, name: DatasetName) -> Table | None:
        self._refuse_if_rowwise("look at .previous")
        self.read_previous.add(name)
        return self._table(self._call.previous[name]) if name in self._call.previous else None

    def _refuse_if_rowwise(self, action: str) -> None:
        if "rowwise" in self._call.function:
            hint = "write only what the given rows make; to accumulate, use incremental=True in its place"
            raise StepError(f"a transform with rowwise=True cannot {action}", hint)

    def _table(self, version: Content, after: int = 0) -> Table:
        table = self._session.table(version, after)
        if self.spark:
            table.to_spark = partial(self.spark.read, version)
        return table

    def join_spark(self, url: str) -> None:
        self.spark = Joined(url, self._session.engine.store)

    def run(self, modules: UserModules) -> None:
        with ExitStack() as self._open:
            self._call_function(modules)

    def _call_function(self, modules: UserModules) -> None:
        spec = self._call.function
        if "answers" in spec:
            self._answer_rows(modules)
            return
        arguments = {name: self._argument(each) for name, each in spec["parameters"].items()}
        function = getattr(modules.load(spec["module"]), spec["name"])
        declared = getattr(function, "declared", None)
        if declared and {name: each.as_dict() for name, each in declared.parameters.items()} != spec["parameters"]:
            raise StepError("the declarations change as the module runs", "build them from constants alone")
        if declared and (declared.returns and declared.returns.as_dict()) != spec["returns"]:
            raise StepError("the Output changes as the module runs", "build it from constants alone")
        if self.spark:
            self.spark.ship(spec["modules"])
        result = function(**arguments)
        if spec["returns"] and spec["returns"]["kind"] != "table":
            if not isinstance(result, str | os.PathLike) or not os.path.exists(result):
                raise StepError(
                    f"expected the path of a folder, and got {result!r:.80}", "or write into a parameter's .path"
                )
            (shutil.copytree if os.path.isdir(result) else shutil.copy)(
                result, self._folder(spec["returns"], is_made=not os.path.isdir(result))
            )
        elif spec["returns"]:
            self.write(dataset_name(spec["returns"]["name"]), result)
        for name, each in spec["parameters"].items():
            written = self.outputs.get(dataset_name(each["name"]))
            is_empty = isinstance(written, Folder) and written.kind == "model" and not os.listdir(written.path)
            if each["declares"] == "Output" and (written is None or is_empty):
                hint = f"write its files into {name}.path" if is_empty else f"call {name}.write(table)"
                raise StepError(f"the output `{each['name']}` was not written", hint)

    def _answer_rows(self, modules: UserModules) -> None:
        spec = self._call.function
        assert spec["returns"]
        function = getattr(modules.load(spec["module"]), spec["name"])
        folder = self._argument(spec["parameters"]["model"]).path
        rows = self._call.inputs[dataset_name(spec["parameters"]["rows"]["name"])]
        answered = answers.of_function(self._session, function, folder, rows, *spec["answers"])
        self.write(dataset_name(spec["returns"]["name"]), answered)

    def _folder(self, declaration: dict[str, Any], is_made: bool = True) -> Path:
        path = os.path.realpath(self._session.engine.aside())
        self.outputs[dataset_name(declaration["name"])] = Folder(path, declaration["kind"])
        if is_made:
            os.mkdir(path)
        return Path(path)

    def _argument(self, declaration: dict[str, Any]) -> Any:
        name = declaration["name"]
        match declaration["declares"]:
            case "Input" if declaration["rowwise"] and self._call.piece:
                rows = self._session.select_pieces([self._call.piece], self._call.inputs[dataset_name(name)].columns)
                return Table(lambda: self._session.cursor.sql(rows)).only(declaration["columns"])
            case "Input":
                seen = self._call.seen_rows if declaration["incremental"] else None
                versions = {**self._call.inputs, **(self._call.new_rows if seen else {})}
                table = self._table(versions[dataset_name(name)], seen[dataset_name(name)] if seen else 0)
                table = table.only(declaration["columns"])
                table.is_incremental = seen is not None
                return table
            case "Output" if declaration["kind"] != "table":
                return SimpleNamespace(path=self._folder(declaration))
            case "Output":
                return Writer(dataset_name(name), self)
            case "Connection":
                engine = self._session.engine
                tree = Tree(self._root, engine.store.home, None)
                connection = connect(name, engine.settings, tree, read_only=self._call.branch != TRUNK)
                self._open.callback(connection.close)
                return self._open.enter_context(connection)  # commits if the function returns, and else rolls back
            case "Var":
                return self._call.variables[fold(name)]
        found = self._call.matches[name]
        paths = [Path(path) for path in found.values()]
        return paths if is_glob(name) and os.path.normpath(name) not in found else next(iter(paths), None)

    def _may_collate(self) -> bool:
        inherited = any(any_collated(version.columns) for version in self._call.inputs.values())
        return inherited or any("collat" in source.lower() for _, source in self._call.function["modules"].values())

    def write(self, name: DatasetName, table: Any, mode: str | None = None) -> None:
        if mode not in ("append", "replace") and (mode is not None or name in self.read_previous):
            hint = 'give write() mode="append" for new rows, or mode="replace" for the whole table'
            raise StepError(f"cannot tell whether this adds to `{name}` or takes its place", hint)
        if (mode == "append" or (mode is None and self._call.seen_rows is not None)) and name in self._call.previous:
            self.appended.add(name)
        if mode == "append":
            self._refuse_if_rowwise("append")
            self.read_previous.add(name)
        self.replaces |= mode == "replace"
        if name in self.outputs:
            raise StepError(f"the output `{name}` was written twice", "combine the parts, and write once")
        if self.spark and hasattr(type(table), "sparkSession"):
            if mode == "append":
                raise StepError("a Spark step cannot append", 'write the union with .previous, with mode="replace"')
            self.outputs[name] = frames.write(table, self._session.engine.aside())
            return
        # An Arrow stream may be drawing on the step's cursor, which runs one query at a time.
        relation = as_relation(table, self._session.cursor.cursor())
        columns = parquet.columns_of(relation)
        if self._may_collate():
            owner: Any = SimpleNamespace(execute=lambda sql: relation.query("__output", sql))
            columns = parquet.with_collations(columns, owner, "FROM __output")
        path = self._session.engine.aside(".parquet")
        # The relation may belong to a connection that the user opened, so it does its own writing.
        statement = parquet.copy_statement("FROM __output", path, columns, relation.types)
        result = relation.query("__output", statement)
        assert result is not None
        self.outputs[name] = Written(path, columns, result.fetchall()[0][0])


def _run(call: FunctionCall, engine: Engine, audit: Audit, modules: UserModules, root: str) -> FunctionResult:
    folder, environment = os.getcwd(), dict(os.environ)
    handlers, level, threads = logging.root.handlers[:], logging.root.level, threading.active_count()
    with engine.session() as session, modules.serving(call.function["modules"]):
        session.is_spent = True
        engine.opened.clear()  # the audit takes these for read by this step's own inputs
        session.cursor.execute("SET python_enable_replacements = true")  # so that duckdb.sql("FROM frame") works
        duckdb.set_default_connection(session.cursor)
        step = Invocation(call, session, root)
        try:
            if call.spark:
                step.join_spark(call.spark)
            running = RunningStep(
                engine.store.home, call.branch, call.inputs, call.outputs, call.being_built, audit.note
            )
            with warnings.catch_warnings(), decimal.localcontext(), serving(running), audit.watching(call):
                step.run(modules)
            configured = any(_SETS_OPTIONS.search(source) for _, source in call.function["modules"].values())
            spent = bool(step.spark) or configured or audit.changed_engine or threading.active_count() > threads
            undeclared, reads = audit.undeclared, audit.reads
            if step.spark and step.spark.undeclared:
                undeclared, reads = undeclared or step.spark.undeclared, reads | {Read("network")}
            return FunctionResult(
                outputs=step.outputs,
                undeclared=undeclared,
                reads=reads,
                appended=step.appended,
                read_previous=bool(step.read_previous),
                replaces=step.replaces,
                is_spent=spent,
            )
        except BaseException as error:
            return FunctionResult({}, problem=_report(error, modules))
        finally:
            os.chdir(folder)
            logging.root.handlers[:] = handlers
            logging.root.setLevel(level)
            sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
            if os.environ != environment:
                os.environ.clear()
                os.environ.update(environment)


def _report(error: BaseException, modules: UserModules) -> Problem:
    """Print the traceback, cut to the user's frames, and say where it ends."""
    report = traceback.TracebackException.from_exception(error)
    links = [report]
    for link in links:
        own = [frame for frame in link.stack if frame.filename in modules.files]
        link.stack = traceback.StackSummary.from_list(own)
        for frame in own:
            frame.filename = modules.files[frame.filename]
        links += filter(None, (link.__cause__, link.__context__, *(link.exceptions or ())))
    file, line = (report.stack[-1].filename, report.stack[-1].lineno) if report.stack else (None, None)
    if isinstance(error, HeadwaterError):
        return Problem(*error.problem[:2], file, line)
    print("".join(report.format()), end="")
    if type(error).__module__.startswith("pyspark."):
        return Problem(*explain(error).problem[:2], file, line)
    if isinstance(error, SystemExit):
        return Problem(
            f"the transform called sys.exit({error.code!r})", "return from the function, or raise", file, line
        )
    return Problem(f"{type(error).__name__}: {error}"[:2000], None, file, line)


def main() -> None:
    channel = Connection(int(sys.argv[1]))
    os.set_inheritable(channel.fileno(), False)
    signal.signal(signal.SIGIO, lambda *_: os.killpg(0, signal.SIGKILL))  # where the lifeline cannot itself kill
    del sys.argv[1:]
    faulthandler.enable()
    setup: WorkerSetup = channel.recv()
    engine = Engine(Store(setup.home), setup.settings, setup.scratch)
    modules = UserModules(os.getcwd())
    audit = Audit(engine, modules)
    while True:
        channel.send(_run(channel.recv(), engine, audit, modules, setup.root))


if __name__ == "__main__":
    main()
