"""Runs a step on its new rows or files alone where the planner allows that, and in full where it proves impossible."""

from collections.abc import Sequence
from dataclasses import replace

from headwater.run.execution.new_rows import with_new_rows
from headwater.run.execution.verifying import compare
from headwater.run.runners.append import NotIncremental
from headwater.run.runners.context import Runner, StepContext
from headwater.run.runners.protocol import StepRequest, StepResult
from headwater.store import Content
from headwater.store.states import Slicing
from headwater.wording import listed


def run_on_new_rows(run: Runner, request: StepRequest, context: StepContext) -> StepResult:
    in_full = replace(request, work=request.work._replace(drivers=None))
    try:
        if not (on_new_rows := with_new_rows(request, context)):
            made_anew = [name for name, driver in (request.work.drivers or {}).items() if driver.seen_version]
            return replace(run(in_full, context), how=f"runs in full, as {listed(made_anew)} did not only gain rows")
        result = run(on_new_rows, context)
    except NotIncremental as obstacle:
        if any(version.holds_history for version in request.present.values()):
            raise
        return replace(run(in_full, context), how=f"runs in full, as {obstacle.problem.message}")
    if request.work.verify:
        _compare_with_full_run(run, request, context, result.outputs)
    return result


def verify(run: Runner, request: StepRequest, context: StepContext) -> StepResult:
    """For a step that is up to date, or that may redo only a part of its rows."""
    result = StepResult([], "verified") if request.work.only_verifies else run(request, context)
    _compare_with_full_run(run, request, context, result.outputs or list(request.present.values()))
    return result


def _compare_with_full_run(run: Runner, request: StepRequest, context: StepContext, grown: Sequence[Content]) -> None:
    """Where a full run's order is fixed, the rows must also be in that order."""
    traits = request.transform.traits
    if traits.source_files:
        hint = f"`headwater build {request.target} --force` loads all its files anew"
    elif traits.incremental:
        hint = "its strategy does not suit its code: mend that, then build it with --full-refresh"
    elif traits.needs_pieces:
        hint = "its result for a row depends on other rows: take rowwise=True out"
    else:
        hint = (
            "ties, approximate aggregates and list() without ORDER BY can differ between any two runs, so such a query"
            " cannot be verified. Any other difference is a fault in Headwater: please report it"
        )
    in_full = run(replace(request, work=request.work._replace(drivers=None, new_files=None, as_written=True)), context)
    for incremental, full in zip(grown, in_full.outputs, strict=True):
        slicing = incremental.state.read(Slicing)
        compare(
            context, incremental, full, hint, in_order=bool(traits.source_files or (slicing and slicing.keeps_order))
        )
