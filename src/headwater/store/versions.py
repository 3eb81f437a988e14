"""A version is one immutable state of a dataset. It comes about in three stages, each with its own type.

A runner makes `Content`. The executor adds how that was built, which gives a `Draft`: later steps can read it at once.
The publisher then stores the draft in the catalog, as a `Version` with an id.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, Literal, NamedTuple, NotRequired, Self, TypedDict

from headwater import digests
from headwater.columns import Column, columns_as_json
from headwater.names import DatasetName
from headwater.records import record
from headwater.store.states import NO_STATE, NOTHING_OBSERVED, Observed, SavedState, ViewDefinition

Form = Literal["table", "view", "model", "files", "export"]
"""`model` is a trained model's folder, `files` a set of files, and `export` only the record that one has run."""


class Span(TypedDict):
    """A piece, without its place."""

    id: str
    rows: int


class StoredFile(TypedDict):
    name: str  # its digest and extension
    bytes: int
    rows: NotRequired[int]
    path: NotRequired[str]  # its place in a model or media set; a file without one is Parquet
    # The rest is for partial builds, and `store/pieces.py` explains it. To drop any of it only ever costs time.
    pieces: NotRequired[list[Span]]  # how it is cut, where that does not follow from its name and length
    members: NotRequired[list[Span]]  # the small pieces that were joined to make it
    of: NotRequired[str]  # what its runner made it from, so that it can keep the file while that is unchanged
    is_memo: NotRequired[bool]  # it holds what its runner wants to know next time, and none of the dataset's rows


class Recipe(TypedDict):
    """All that a step's result depends on. Its digest is the fingerprint; the difference of two is the reason."""

    scheme: int
    code: str
    setup: dict[str, str]  # libraries and settings
    variables: dict[str, str]
    files: dict[str, str]
    inputs: dict[DatasetName, str | None]  # None for one that is yet to be built


class CheckResult(NamedTuple):
    """That a version has passed a check, or has been warned about by one."""

    code: str  # the check's
    others: str  # a digest of the other datasets that the check read; empty if it reads none
    bad_rows: int


class Origin(NamedTuple):
    """In which ways a version is not simply what its commit gives."""

    has_edits: bool = False  # the working tree had uncommitted edits
    overrides: Mapping[str, str] = {}  # the variables that --var set for it or its inputs, with their values' digests
    is_trial: bool = False  # it has overrides and was not a named target, so what it gathered is no history
    resumes: str | None = None  # of history that has overrides: the fingerprint that it last had without any
    had_stale_inputs: bool = False  # or may have: its build did not bring its upstream up to date
    is_unsteady: bool = False  # its step always runs, so another run need not give these rows


PLAIN = Origin()


@record(eq=False, kw_only=True)
class Content:
    """What a runner made for one dataset."""

    dataset: DatasetName
    kind: Form = "table"
    digest: str  # equal digests mean equal rows in equal order
    rows: int | None
    columns: list[Column]
    files: list[StoredFile]
    view: ViewDefinition | None = None
    parent: int | None = None  # the version whose rows are its first rows
    holds_history: bool = False  # it has rows that a build from nothing may not give again
    observed: Observed = NOTHING_OBSERVED
    read_notes: Mapping[str, Any] | None = None  # how its source files were read, for `show`
    state: SavedState = NO_STATE  # what its runner wants to know next time, such as a sync's cursor

    @property
    def bytes(self) -> int:
        return sum(file["bytes"] for file in self.files)

    @property
    def row_files(self) -> list[StoredFile]:
        """The Parquet files that a reader of its rows opens. An empty one is left out, unless there is no other."""
        files = [file for file in self.files if "path" not in file and "is_memo" not in file]
        return [file for file in files if file["rows"]] or files[:1]


@record(eq=False, kw_only=True)
class Built(Content):
    """Content, and how it came to be. Where it does not matter whether it is stored yet, code takes this type."""

    recipe: Recipe
    fingerprint: str
    slot: int  # which of its step's outputs it is
    checked: Sequence[CheckResult] = ()
    created: float
    seconds: float
    build: int | None
    commit: str | None
    origin: Origin = PLAIN


@record(eq=False, kw_only=True)
class Draft(Built):
    """Not in the catalog yet. Its inputs may not be either, so it holds them as objects."""

    made_from: Mapping[DatasetName, Built]

    @classmethod
    def of(cls, content: Content, **changes: Any) -> Self:
        """A draft with all that `content` has. `changes` must give the fields that it lacks."""
        own = {each.name: getattr(content, each.name) for each in fields(cls) if hasattr(content, each.name)}
        return cls(**own | changes)

    def __getstate__(self) -> object:
        """For another process. Only a view needs its inputs there; a table's would be the whole graph above it."""
        return vars(self) if self.view else vars(self) | {"made_from": {}}


@record(eq=False, kw_only=True)
class Version(Built):
    """In the catalog."""

    id: int
    inputs: Mapping[DatasetName, int]  # the id of each version that it was made from
    collected: bool = False  # gc has freed its files; the row stays for the history


def table_of(dataset: DatasetName, columns: list[Column], files: list[StoredFile]) -> Content:
    """Equal bytes are equal rows. The reverse need not hold, which only ever costs time."""
    digest = digests.of_value([columns_as_json(columns), [file["name"] for file in files]])
    return Content(
        dataset=dataset, digest=digest, rows=sum(file["rows"] for file in files), columns=columns, files=files
    )


def same_rows(content: Content) -> Content:
    """The rows of a version as new content: a step that added none must still record that it has seen new input."""
    if not isinstance(content, Version):
        return content
    return Content(
        dataset=content.dataset,
        kind=content.kind,
        digest=content.digest,
        rows=content.rows,
        columns=content.columns,
        files=content.files,
        parent=content.id,
    )


def logic(code: str, variables: Mapping[str, str]) -> str:
    """The part of a recipe that the project's text decides. A merge compares it without loading whole versions."""
    return digests.of_value([code, variables]) if variables else code
