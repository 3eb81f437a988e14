"""What a version remembers beside its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields
from typing import TYPE_CHECKING, Any, NamedTuple

from headwater.names import DatasetName
from headwater.programs import Statement
from headwater.records import record

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


@record()
class SavedState:
    """A runner's own state. The runner defines it as a dataclass of JSON values, and only it can read that back.

    The names of the fields are the storage format. A field that is added later needs a default.
    """

    as_json: Mapping[str, Any]

    @classmethod
    def of(cls, state: DataclassInstance) -> SavedState:
        values = ((each, getattr(state, each.name)) for each in fields(state))
        return cls({each.name: value for each, value in values if value != each.default})

    def read[State: DataclassInstance](self, state_type: type[State]) -> State | None:
        """None if it is not of that type, as when another kind of step made the dataset before."""
        if any(each.default is MISSING and each.name not in self.as_json for each in fields(state_type)):
            return None
        return state_type(
            **{each.name: self.as_json[each.name] for each in fields(state_type) if each.name in self.as_json}
        )


NO_STATE = SavedState({})


class Read(NamedTuple):
    """Something that a Python step read without declaring it."""

    kind: str  # such as file, environment, dataset, network or clock
    what: str = ""  # a path, a variable's name, or a dataset's store, branch and name as JSON


UNRECORDED = "unrecorded"
"""Among `Observed.outside`: under fingerprint scheme 1, a version said only that its step had read something."""


class Observed(NamedTuple):
    """What a step was seen to do as it ran, where its code could not show that."""

    always: str | None = None  # why it is never up to date: it read something undeclared
    accumulates: bool = False  # it read or added to its own previous output
    is_incremental: bool = False  # it has an incremental input; the first release did not record that
    replaces: bool = False  # it wrote its whole output anew, though it ran on new rows alone
    outside: Sequence[str] = ()  # the kinds of read that have no state to compare, such as network and clock
    reads: Mapping[Read, str] = {}  # the other reads, each with a digest of what it found
    written: Sequence[str] = ()  # the files and folders that it wrote in the project


NOTHING_OBSERVED = Observed()


class ViewDefinition(NamedTuple):
    """All that it takes to run a view later, whatever has become of its file."""

    file: str
    query: Statement
    macros: Sequence[Statement]
    tables: Sequence[tuple[list[str], DatasetName]]  # a name as the SQL spells it, and its dataset
    file_tables: Sequence[tuple[list[str], str]]  # a name as the SQL spells it, and its path or glob
    is_staged: bool
    matches: dict[str, dict[str, str]]  # for each path or glob: the name of each file, and its path on disk
    depth: int  # how many views are stacked in it, itself included
    variables: Mapping[str, Any] = {}  # only the first release stored views that use any


@record()
class Slicing:
    """How a transform's output was made, which tells whether the next build may redo only a part of it."""

    method: str  # such as "pieces" or "keys"; empty if it can only run in full
    obstacle: str = ""  # why that is; the words follow "as"
    keeps_order: bool = False  # a full build's order is fixed, and it has that order
