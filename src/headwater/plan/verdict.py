"""What the rebuilder answers of one step: `Skip`, `Reuse`, `Run` or `Fail`, each with its reason."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from headwater.errors import StepError
from headwater.names import DatasetName
from headwater.plan.columns import Comparison
from headwater.plan.fingerprint import Matches
from headwater.plan.increments import Driver
from headwater.plan.reasons import Cause, Reason
from headwater.store import Built, Recipe, Version

Action = Literal["skip", "reuse", "run", "maybe", "check"]
"""A verdict as a plan shows it."""


class Work(NamedTuple):
    """What a runner is to do."""

    matches: Matches
    recipe: Recipe
    fingerprint: str
    is_forced: bool = False
    full_refresh: bool = False  # discard history too
    keep_history: bool = False  # the user has said to go on from it, though its source or code has changed
    take_over: bool = False  # the user has said to write where another store has been writing
    verify: bool = False  # run in full as well, and compare
    only_verifies: bool = False  # it is up to date, so the full run's rows are compared and thrown away
    new_files: Sequence[str] | None = None  # set for a source that may keep the rows of its other files
    drivers: Mapping[DatasetName, Driver] | None = None  # set if it runs on the new rows of these alone
    is_partial: bool = False  # only its inputs differ from the present output's, so it may redo just what that touches
    in_pieces: bool = False  # it or a step below demands partial builds, however small the data
    as_written: bool = False  # run the user's code once on all rows, with no thought for the next build


class Skip(NamedTuple):
    """The present versions stand."""

    reason: Reason
    versions: Sequence[Version] = ()
    note: str | None = None  # what the user should know all the same


class Reuse(NamedTuple):
    """Versions that were built before from the same recipe take their place."""

    reason: Reason
    versions: Sequence[Built]
    work: Work  # should their files be gone by then
    note: str | None = None


class Run(NamedTuple):
    reason: Reason
    work: Work | None  # None only in a forecast for an empty store, which does not read the step's files
    note: str | None = None
    is_certain: bool = True  # else it depends on how its inputs come out
    is_routine: bool = False  # nothing is known to have changed: it always runs, or an input may change
    carries_over: bool = False  # it holds history and has nothing to add, so its rows get the new recipe
    rewrite: Cause | None = None  # set where its outputs are known not to just gain rows
    comparisons: Sequence[Comparison] = ()  # if there are any and all agree, the present rows are right after all
    extent: Cause | None = None  # whether it redoes only a part, where that is in question


class Fail(NamedTuple):
    """Running it would fail, or cannot be allowed."""

    reason: Reason
    error: StepError
    note: str | None = None
    refuses_plan: bool = False  # else the other steps may go ahead
    is_routine: bool = False


Verdict = Skip | Reuse | Run | Fail


def action_of(verdict: Verdict) -> Action:
    match verdict:
        case Skip():
            return "skip"
        case Reuse():
            return "reuse"
        case Run(is_certain=False):
            return "maybe"
        case Run(carries_over=True):
            return "reuse"
        case Run() | Fail():
            return "run"
