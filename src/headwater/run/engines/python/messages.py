"""What a batch and its worker processes send each other."""

from collections.abc import Mapping, Set
from typing import Any, NamedTuple

from headwater.config import Settings
from headwater.errors import Problem
from headwater.names import DatasetName
from headwater.plan.fingerprint import Matches
from headwater.programs import Function
from headwater.run.engines.duckdb.namespace import Written
from headwater.run.engines.outputs import Folder, Parts
from headwater.store import Built, Content
from headwater.store.pieces import Piece
from headwater.store.states import Read


class WorkerSetup(NamedTuple):
    """Sent once, before any call."""

    home: str
    settings: Settings
    scratch: str
    root: str  # the project's; the worker may run in a stand-in for it


class FunctionCall(NamedTuple):
    """All that a worker needs for one step."""

    function: Function
    inputs: Mapping[DatasetName, Built]
    outputs: list[DatasetName]
    variables: Mapping[str, Any]
    matches: Matches
    branch: str
    being_built: Set[DatasetName] | None
    seen_rows: Mapping[DatasetName, int] | None  # set on an incremental run
    new_rows: Mapping[DatasetName, Content]  # stands in for a driver whose new rows are not its last ones
    previous: Mapping[DatasetName, Built]
    spark: str | None = None  # the address of its session, if it runs on Spark
    piece: Piece | None = None  # all that it is given of its rowwise input


class FunctionResult(NamedTuple):
    outputs: Mapping[DatasetName, Written | Parts | Folder]
    undeclared: str | None = None  # why the step must always run
    reads: Set[Read] = frozenset()
    appended: Set[DatasetName] = frozenset()  # the outputs that are new rows for the previous version
    read_previous: bool = False
    replaces: bool = False
    problem: Problem | None = None
    is_spent: bool = False  # the step changed its process in a way that the next must not inherit
