"""What a Python transform imports to say what it reads and writes."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal
lazy import tempfile

lazy import duckdb

from headwater import clock
from headwater.errors import Refusal
from headwater.tables import Table, as_relation


@dataclass(frozen=True)
class Declaration:
    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise Refusal(f"{type(self).__name__} needs a name, and got {self.name!r}", "give it a string")

    def as_dict(self) -> dict[str, Any]:
        fields = {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}
        return {"declares": type(self).__name__, **fields}


@dataclass(frozen=True)
class Input(Declaration):
    """A dataset that the transform reads. The function gets a `Table`.

    With `rowwise`, the function promises that what it writes for each row depends on no other row of this input. It is
    then called for a piece at a time, and only for the pieces that have changed.
    With `incremental`, it holds only the rows added since the last run, and what the function writes is appended.
    With `columns`, it holds only those, and a change in any other does not make the transform run.
    """

    _: KW_ONLY
    rowwise: bool = False
    incremental: bool = False
    columns: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        names = self.columns
        is_list_of_names = isinstance(names, list | tuple) and names and all(isinstance(each, str) for each in names)
        if names is not None and not is_list_of_names:
            raise Refusal(f"`columns` is a list of names, and cannot be {names!r}", 'write columns=["id", "amount"]')


@dataclass(frozen=True)
class Output(Declaration):
    """A dataset that the transform writes: by returning it, or through `.write()` when it is a parameter.

    One of the kind `model` or `files` is a folder: write into its `.path`, or return the path of a folder.
    """

    _: KW_ONLY
    kind: Literal["table", "model", "files"] = "table"
    checks: Sequence[str] = ()  # what must hold before it is published, each written as after `@check`
    warn: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in ("checks", "warn"):
            texts = getattr(self, option)
            if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
                raise Refusal(f"`{option}` takes a list of strings", f'write {option}=["unique(id)", "amount > 0"]')
            object.__setattr__(self, option, tuple(texts))
        if self.kind not in ("table", "model", "files"):
            raise Refusal(f"an Output cannot be of the kind {self.kind!r}", 'give "table", "model" or "files"')


@dataclass(frozen=True)
class File(Declaration):
    """A file that the transform reads, relative to the project root.

    The function gets a `Path`, or for a glob a sorted list of them.
    """

    _: KW_ONLY
    allow_empty: bool = False


@dataclass(frozen=True)
class Var(Declaration):
    """A variable from `[vars]` or `--var`. The function gets its value."""


@dataclass(frozen=True)
class Connection(Declaration):
    """A database from `[connections]`. The function gets a psycopg or sqlite3 connection, read-only off the trunk."""


class _CapturedOutput:
    """Stands in for an output when a test calls the function: it keeps what was written."""

    previous = None  # a test has no earlier version

    def __init__(self) -> None:
        self.table: Any = None

    def write(self, table: Any, mode: str | None = None) -> None:
        self.table = table

    @property
    def path(self) -> Path:
        self.table = folder = self.table or Path(tempfile.mkdtemp())
        return folder


@dataclass(frozen=True)
class TransformDecorator:
    """The arguments of one `@transform`. It wraps the function so that a test can call it with plain frames."""

    returns: Output | None
    parameters: dict[str, Declaration]
    always: bool
    timeout: float | None
    retries: int | None
    engine: str = "duckdb"

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def callable_with_frames(*args: Any, **kwargs: Any) -> Any:
            given = inspect.signature(function).bind_partial(*args, **kwargs)
            written: dict[str, _CapturedOutput] = {}
            for name, declaration in self.parameters.items():
                if name in given.arguments:
                    given.arguments[name] = _for_test(declaration, given.arguments[name])
                elif isinstance(declaration, Output):
                    given.arguments[name] = written[name] = _CapturedOutput()
            result = function(*given.args, **given.kwargs)
            return {name: each.table for name, each in written.items()} if written and not self.returns else result

        callable_with_frames.declared = self  # type: ignore[attr-defined]
        return callable_with_frames


def _for_test(declaration: Declaration, value: Any) -> Any:
    """Turn what a test passes, such as a frame or a path, into what the function would get in a build."""
    if isinstance(declaration, File) and isinstance(value, str):
        return Path(value)
    if isinstance(declaration, Input | Output) and isinstance(value, str | Path):
        return SimpleNamespace(path=Path(value))
    if isinstance(declaration, Input) and not hasattr(value, "duckdb"):
        table = Table(lambda: as_relation(value, duckdb.default_connection()))
        if hasattr(value, "sparkSession"):
            table.to_spark = lambda columns: value.select(*columns) if columns else value
        return table.only(declaration.columns)
    return value


def transform(
    returns: Output | None = None,
    /,
    *,
    always: bool = False,
    timeout: str | float | None = None,
    retries: int | None = None,
    engine: Literal["duckdb", "spark"] = "duckdb",
    **parameters: Declaration,
) -> TransformDecorator:
    """Declare a function as a transform.

    The first argument is the output that the function returns. Each keyword that holds a declaration fills the
    function's parameter of that name. Called directly, the function takes plain frames for its inputs; outputs left
    out of that call come back in a dict.
    """
    example = 'write @transform(Output("name"), parameter=Input("dataset"))'
    if returns is not None and not isinstance(returns, Output):
        raise Refusal("only the Output that the function returns goes without a keyword", example)
    for name, declaration in parameters.items():
        if not isinstance(declaration, Declaration):
            raise Refusal(f"`{name}` is neither a declaration nor an option of @transform", example)
    if returns is None and not any(isinstance(each, Output) for each in parameters.values()):
        raise Refusal("the transform declares no Output", example)
    declared = [returns, *parameters.values()]
    is_incremental = any(isinstance(each, Input) and each.incremental for each in declared)
    makes_a_folder = any(isinstance(each, Output) and each.kind != "table" for each in declared)
    if is_incremental and makes_a_folder:
        raise Refusal("only tables can be made incrementally", "take incremental=True out")
    rowwise = sum(isinstance(each, Input) and bool(each.rowwise) for each in declared)
    if rowwise > 1:
        raise Refusal("only one input can be rowwise", "keep rowwise=True on the largest; the others are given whole")
    if rowwise and is_incremental:
        raise Refusal("a transform cannot have both rowwise=True and incremental=True", "take incremental=True out")
    if rowwise and (makes_a_folder or engine == "spark"):
        raise Refusal("only tables can be made row by row, and not on Spark", "take rowwise=True out")
    if not isinstance(always, bool) or not (retries is None or (isinstance(retries, int) and retries >= 0)):
        raise Refusal("`always` takes True or False, and `retries` a count", "neither can name a parameter")
    if engine not in ("duckdb", "spark"):
        raise Refusal(f"there is no engine {engine!r}", 'give "duckdb" or "spark"; `engine` cannot name a parameter')
    seconds = None if timeout is None else clock.seconds(timeout)
    return TransformDecorator(returns, parameters, always=always, timeout=seconds, retries=retries, engine=engine)
