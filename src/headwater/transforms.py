"""What the scanner finds and everything above it works on: the producers of datasets, as plain data."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

from headwater.errors import Problem
from headwater.names import DatasetName
from headwater.programs import ColumnUse, Incremental, Program
from headwater.records import record


class Address(NamedTuple):
    """Where a step writes outside the store, as its settings spell it."""

    form: Literal["file", "part of a file", "object", "table"]  # a part is a table or a sheet; an object is on S3
    path: str = ""  # or the object's URL
    connection: str = ""


class Traits(NamedTuple):
    """All that the graph, the planner and the executor know of a kind of step. They never ask which kind it is."""

    can_be_reused: bool
    """A version built earlier from the same recipe, on any branch, may stand in for a run."""
    writes_outside: bool
    """It changes something outside the store. So it runs on the trunk only, once its inputs are published, and what it
    leaves in the store is a record of that, which no transform can read."""
    reads_only_outside: bool
    """All that it reads lies outside the project. So on a branch it keeps its version, unless the user names it."""
    keeps_history: bool
    """It may add to the rows that it has, and a run from nothing may not give those again."""

    sends_rows_outside: bool = False
    """It hands rows to a paid service. So on a branch it runs only when the user names it."""
    declared_in_settings: bool = False
    """Its code is a table in headwater.toml, so a change to it is worded as one of settings."""
    source_files: Literal["table", "set"] | None = None
    """Set if it only mirrors files: as the rows of a table, or as a set of whole files. Such a step is brought up to
    date whenever something reads it, and a fork pins it."""
    decodes_files: bool = False
    """Headwater's own readers turn files into rows for it, so the project's `encoding` counts in its fingerprint."""
    is_watched: bool = False
    """It runs code that may read anything, so its runner watches it and records what it read with the version."""
    incremental: Incremental | None = None
    """Set if it is given only the new rows of some inputs, and adds to what it has."""
    can_be_partial: bool = False
    """When only its inputs have changed, its runner may redo just what that touches, with the same result."""
    demand: Incremental | None = None
    """Set if the user demands such partial builds, however small the data."""
    needs_pieces: bool = False
    """Each row may cost it much, so it and all above it keep what is unchanged, however small the data."""
    is_view: bool = False
    """Nothing is stored for it: its readers run its SQL."""
    can_be_view: bool = False
    """The settings may make it a view, as its own code does not choose."""
    engine: str = "duckdb"
    """Where it runs, and so where the checks on its outputs are tried."""
    destination: Address | None = None
    """What it writes outside the store. It runs again if that is no longer as it left it."""


class Spec(ABC):
    """What one kind of step needs in order to run. Each kind has its own subclass, in `headwater.kinds`."""

    kind: ClassVar[str]  # as plans and builds show it

    @abstractmethod
    def traits(self) -> Traits: ...

    def sql(self) -> Program | None:
        """Its SQL, if it is written in SQL. That is what column lineage and `optimize` work from."""
        return None

    def code_in_scheme_1(self, setup: Mapping[str, str]) -> str | None:
        """The digest that fingerprint scheme 1 gave its code, where that can be worked out and differs from today's."""
        return None


@record(eq=False, kw_only=True)
class Check:
    """What must hold of a dataset. It is no part of a fingerprint."""

    dataset: DatasetName
    text: str
    warns: bool  # bad rows give a warning, and the version is published all the same
    file: str
    line: int | None
    condition: Program  # true of each good row
    variables: Mapping[str, Any]
    others: Sequence[DatasetName]  # the other datasets that the condition reads
    always: str | None  # why what it found once says nothing of now, such as that it reads the clock
    code: str  # the digest of the condition, with its macros and variables
    unique: list[str] | None
    min_rows: int | None


@record(eq=False, kw_only=True)
class Transform:
    """One producer of datasets. What is particular to its kind is in `spec`."""

    id: str
    spec: Spec
    file: str
    line: int | None = None
    outputs: Sequence[DatasetName]
    inputs: Mapping[DatasetName, int | None] = field(default_factory=dict)  # each with the line that reads it

    # With the inputs, these make its fingerprint.
    code: str = ""  # the digest of its normalised code, with the macros and helpers that it reaches
    libraries: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, Any] = field(default_factory=dict)
    files: Sequence[str] = ()  # paths and globs that it reads
    sees_paths: bool = False  # its result can hold the full paths of those files

    allow_empty: bool = False  # one of `files` may be missing or empty
    always: str | None = None  # why it is never up to date; the words follow "it", as in "it reads the clock"
    columns: Mapping[str, ColumnUse] = field(default_factory=dict)  # by input; of one that is not here it reads all
    timeout: float | None = None
    retries: int | None = None
    checks: Sequence[Check] = ()  # on its outputs

    problems: Sequence[Problem] = ()  # why it cannot be built
    might_read: Set[str] | Literal["anything"] | None = None  # for a broken file, whose inputs are unknown

    @property
    def kind(self) -> str:
        return self.spec.kind

    @cached_property
    def traits(self) -> Traits:
        return self.spec.traits()

    @property
    def target(self) -> DatasetName:
        """What its step goes by: its first output. A broken file whose outputs are unknown goes by its id."""
        return self.outputs[0] if self.outputs else DatasetName(self.id)

    def problem(self, message: str, hint: str | None = None, line: int | None = None) -> Problem:
        """A problem that points at this transform's file."""
        return Problem(message, hint, self.file, line or self.line)

    def with_problems(self, problems: Sequence[Problem]) -> Transform:
        return replace(self, problems=[*self.problems, *problems]) if problems else self
