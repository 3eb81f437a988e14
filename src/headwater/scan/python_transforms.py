"""Makes a transform of a declared Python function, and fingerprints it with all the code that it reaches."""

import os
from collections.abc import Callable, Container, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from headwater import digests
from headwater.errors import Problem
from headwater.names import DatasetName, dataset_name, fold
from headwater.programs import ColumnUse, Function, Incremental
from headwater.scan.checks import DeclaredCheck, declared_checks
from headwater.scan.facts import DeclaredFunction, Unit, as_code
from headwater.scan.python.effects import NOW_WORDS, PARSES_NOW
from headwater.scan.python.linking import ModuleCode
from headwater.scan.python.reach import Reach
from headwater.scan.scanning import Scanning
from headwater.scan.settings import connection_problems, variable_problem
from headwater.transforms import Spec, Transform
from headwater.undeclared import undeclared

_FRAMES = {"pandas": "pandas", "df": "pandas", "polars": "polars", "pl": "polars", "arrow": "pyarrow"}


class Declarations:
    """What the `Input`, `Output`, `File`, `Var` and `Connection` of one function say."""

    def __init__(self, file: str, declared: DeclaredFunction, scanning: Scanning) -> None:
        self.id, self.function = f"{file}:{declared['function']}", declared
        self.outputs: list[DatasetName] = []
        self.checks: list[DeclaredCheck] = []
        self.inputs: dict[DatasetName, int | None] = {}
        self.drivers: list[DatasetName] = []  # the inputs that it takes with incremental=True
        self.rowwise: list[DatasetName] = []  # the one that it takes with rowwise=True
        self.read_whole: list[DatasetName] = []  # those that it takes with neither
        self.columns: dict[str, ColumnUse] = {}
        self.files: list[str] = []
        self.variables: dict[str, Any] = {}
        self.connection: str | None = None
        self.allow_empty = scanning.settings.allow_empty
        self.problems: list[Problem] = []
        settings = scanning.settings
        returned = {"": declared["returns"]} if declared["returns"] else {}
        for parameter, each in (returned | declared["parameters"]).items():
            name, line = each["name"], declared["lines"].get(parameter)
            match each["declares"]:
                case "Output":
                    self.outputs.append(dataset_name(name))
                    self.checks += declared_checks(dataset_name(name), each["checks"], each["warn"], line)
                case "Input":
                    self._add_input(dataset_name(name), each, line)
                case "File":
                    self.files.append(name)
                    self.allow_empty |= each["allow_empty"]
                case "Connection":
                    self.connection = name
                    self.problems += connection_problems(self.id, name, settings, file, line or declared["line"])
                case "Var" if problem := variable_problem(fold(name), settings, file, line or declared["line"]):
                    self.problems.append(problem)
                case "Var":
                    self.variables[fold(name)] = settings.vars[fold(name)]

    def _add_input(self, name: DatasetName, declaration: dict[str, Any], line: int | None) -> None:
        self.inputs.setdefault(name, line)
        if declaration["incremental"]:
            self.drivers.append(name)
        elif declaration["rowwise"]:
            self.rowwise.append(name)
        else:
            self.read_whole.append(name)
        use = self.columns.setdefault(name, {"names": [], "must_exist": [], "all_but": None})
        if columns := declaration["columns"]:
            use["names"] += map(fold, columns)
        else:
            use["all_but"] = []


def link_function(
    module: ModuleCode,
    declarations: Declarations,
    scanning: Scanning,
    datasets: Container[str],
    spec_of: Callable[[Function], Spec],
) -> Transform:
    declared = declarations.function
    reach = Reach(declared["function"], module.closure, scanning.files.python)
    reached = [(module.closure.modules[name], unit) for name, unit in reach.named_units]
    uses_project = "Project" in reach.words
    # A dataset that it reads through `Project` is an input like any other, so that it is built first.
    through_project = _read_through_project(reached, datasets, declarations.outputs) if uses_project else {}

    seeded = {seed for _, unit in reached for seed in unit["seeds"]}
    effects = _uncovered_effects(reached, seeded, reach.words, declarations)
    undeclared_kinds = {kind for kind, _ in effects}
    declares_no_input = not declarations.inputs and not declarations.files
    always = effects[0][1] if effects else None
    if declarations.connection is not None:
        always = f"uses the connection `{declarations.connection}`"
        undeclared_kinds.add("connection")
    if declares_no_input:
        always = "has no input"
    if declared["always"]:
        always = "is marked always=True"
        undeclared_kinds.add("marked")

    frames = {_FRAMES[word] for word in reach.words & _FRAMES.keys()}
    libraries = scanning.libraries.reached_from(reach.libraries | frames)
    if declared["engine"] == "spark":
        libraries = libraries | scanning.libraries.spark
    read_whole = [*declarations.read_whole, *through_project]
    function: Function = {
        "module": module.name,
        "name": declared["function"],
        "modules": module.texts,
        "returns": declared["returns"],
        "parameters": declared["parameters"],
        "engine": declared["engine"],
        "incremental": _incremental(declarations.drivers, read_whole),
        "declares_no_input": declares_no_input,
        "seeded": sorted(seeded),
        "uses_project": uses_project,
        "undeclared": sorted(undeclared_kinds),
        "paths": [path for _, unit in reached for path in unit["paths"]],
    }
    for name in declarations.rowwise:
        function["rowwise"] = {"dataset": name, "is_also_whole": name in read_whole}
    transform = Transform(
        id=declarations.id,
        spec=spec_of(function),
        file=module.file,
        line=declared["line"],
        outputs=declarations.outputs,
        inputs=declarations.inputs
        | {name: at for name, at in through_project.items() if name not in declarations.inputs},
        code=digests.of_value([as_code(declared), reach.digest()]),
        libraries=scanning.with_extensions(libraries),
        variables=declarations.variables,
        files=declarations.files,
        allow_empty=declarations.allow_empty,
        always=always,
        columns={name: use for name, use in declarations.columns.items() if name not in through_project},
        timeout=declared["timeout"],
        retries=declared["retries"],
        problems=[*module.closure.problems, *declarations.problems],
    )
    return scanning.with_checks(transform, declarations.checks, datasets)


def _read_through_project(
    reached: list[tuple[str, Unit]], datasets: Container[str], outputs: Sequence[DatasetName]
) -> Mapping[DatasetName, int]:
    """Each with the first line that reads it."""
    found: dict[DatasetName, int] = {}
    for _, unit in reached:
        for text, line in unit["datasets"]:
            if (name := dataset_name(text)) in datasets and name not in outputs:
                found.setdefault(name, line)
    return found


def _incremental(drivers: list[DatasetName], read_whole: list[DatasetName]) -> Incremental | None:
    if not drivers:
        return None
    return {"strategy": "python", "drivers": drivers, "also_whole": [name for name in drivers if name in read_whole]}


def _uncovered_effects(
    reached: list[tuple[str, Unit]], seeded: set[str], words: set[str], declarations: Declarations
) -> list[tuple[str, str]]:
    """The undeclared reads that the code shows: the kind of each, and the same in words."""
    found = []
    for name, value in declarations.variables.items():
        if isinstance(value, str) and value in NOW_WORDS and words & PARSES_NOW:
            found.append(("clock", undeclared("clock", f"the variable `{name}` is {value!r}")))
    declared = {os.path.normpath(path) for path in declarations.files}
    # A frame's .sample() draws from its library's generator, and Polars does not use numpy's.
    frames_seeded = ("polars" if words & {"polars", "pl"} else "numpy.random") in seeded
    for file, unit in reached:
        for kind, what, line in unit["effects"]:
            covered = kind in seeded or (kind == "frame" and frames_seeded)
            if kind == "file":  # a glob matches loosely here; the audit of the running step is exact
                path = os.path.normpath(what)
                covered = path in declared or any(fnmatchcase(path, pattern) for pattern in declared)
            if not covered:
                found.append((kind, undeclared(kind, what, f"{file}:{line}")))
    return found
