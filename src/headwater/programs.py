"""The user's code as the scanner hands it to the runners: SQL programs, Python functions and chat calls."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict, final

from headwater.names import DatasetName


@final
class VariablePiece(TypedDict):
    var: str


@final
class FilesPiece(TypedDict):
    files: list[Template]  # the paths or globs given to a reader such as read_csv


Template = list[str | VariablePiece | FilesPiece]
"""SQL text, with holes for the variables and files that are only known when it runs."""


class Statement(TypedDict):
    text: Template
    line: int | None  # where it starts in the user's file; unknown once translated from a dialect
    file: NotRequired[str]  # set on a macro, which may live in another file than its caller


class Program(NamedTuple):
    """The SQL of one transform, with its macros and the tables that it names."""

    query: Statement | None
    macros: Sequence[Statement] = ()  # each after those that it calls
    script: Sequence[Statement] = ()  # the statements before `query`
    created: Mapping[str, list[str]] = {}  # output -> the table of `script` that holds it; any other output is `query`
    schemas: Sequence[list[str]] = ()  # those that `script` creates tables in
    tables: Sequence[tuple[list[str], DatasetName]] = ()  # a name as the SQL spells it, and its dataset
    file_tables: Sequence[tuple[list[str], str]] = ()  # a name as the SQL spells it, and its path or glob
    is_staged: bool = False  # the query's columns cannot be known without running it

    @property
    def statements(self) -> list[Statement]:
        return [*self.macros, *self.script, *filter(None, [self.query])]


class Incremental(TypedDict):
    strategy: Literal["append", "upsert", "partition", "python"]
    drivers: list[DatasetName]  # the inputs of which it sees only the new rows
    also_whole: NotRequired[list[DatasetName]]  # the drivers of which a Python step also sees all rows
    key: NotRequired[list[str]]  # the upsert's key, or the partition column
    order_by: NotRequired[list[str]]
    in_order: NotRequired[bool]  # the query keeps its driver's order


class RowwiseInput(TypedDict):
    """The input that a Python transform takes row by row."""

    dataset: DatasetName
    is_also_whole: bool  # it sees all of that dataset's rows in another way


class Function(TypedDict):
    """The code of one Python transform, as it was when scanned."""

    module: str
    name: str
    modules: dict[str, tuple[str, str]]  # import name -> (file, source), for its own module and its helpers
    returns: dict[str, Any] | None  # the declaration of the output that it returns
    parameters: dict[str, dict[str, Any]]
    engine: str
    incremental: Incremental | None
    declares_no_input: bool  # neither a dataset nor a file
    seeded: list[str]  # the random generators that it seeds
    undeclared: list[str]  # the kinds of undeclared read that its text shows
    uses_project: bool
    paths: list[str]  # globs, for the texts in its code that could name a file
    rowwise: NotRequired[RowwiseInput]
    answers: NotRequired[tuple[str, str | None]]  # set if it answers one row at a time: the new column, and its type


class ChatCall(TypedDict):
    """What a flow's `model` step asks a chat endpoint about each row. `config.calls.Model` has validated it."""

    input: str
    column: str  # for the answers
    url: str
    name: str  # of the model
    key: str | None
    headers: dict[str, str]
    system: str | None
    prompt: str
    options: dict[str, Any]
    concurrency: int
    attempts: int
    request_timeout: str | float


class ColumnUse(TypedDict):
    """Which columns of one input a step may read. The names are in lower case."""

    names: list[str]
    must_exist: list[str]  # not read, but the query fails without them, as with EXCLUDE
    all_but: list[str] | None  # set if it also reads all other columns, as a star does: those that it leaves out


ALL_COLUMNS: ColumnUse = {"names": [], "must_exist": [], "all_but": []}


def fill(template: Template, variables: Mapping[str, Any]) -> str:
    """A path, with the values of its variables."""
    return "".join(
        piece if isinstance(piece, str) else str(variables.get(piece["var"]) if "var" in piece else None)
        for piece in template
    )
