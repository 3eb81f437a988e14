"""From a request to a plan, and from a plan to a running batch."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypedDict

from headwater.allocation import in_bulk
from headwater.config import FILE_NAME
from headwater.errors import Busy, Refusal
from headwater.kinds import run_step
from headwater.names import DatasetName, dataset_name
from headwater.plan import BuildPolicy, BuildRequest, Plan, Rebuilder, make_plan
from headwater.plan.experiments import has_other_variables, not_from_this_commit, varied_by
from headwater.plan.history import history_of
from headwater.plan.selection import select
from headwater.project.batches import Batch
from headwater.project.scope import Scope
from headwater.store import TRUNK, Build
from headwater.store.versions import Origin
from headwater.transforms import Transform
from headwater.wording import counted, listed
lazy from headwater.project.upkeep import tidy_if_due
lazy from headwater.run.execution.executor import Execution, ExecutionOptions, Overtaken


class PlanOptions(TypedDict, total=False):
    branch: str | None
    vars: Mapping[str, Any] | None
    force: bool
    full_refresh: bool  # force, and also discard the rows that the targets have accumulated
    yes: bool  # let a full refresh discard history that no target names
    keep_history: bool  # go on from the targets' accumulated rows, though their source or code has changed
    take_over: bool  # let the targets write to tables that another store has been writing
    keep_going: bool
    verify: bool  # build each incremental step in full too, and fail if the rows differ
    exports: bool  # run the exports that are not named too; the default, unless `vars` is given
    allow_external: bool  # whether to ask remote models off the trunk; by default, those that are named
    wait: bool  # queue behind a batch that writes the same datasets, rather than be refused


class BuildOptions(PlanOptions, total=False):
    atomic: bool  # publish the whole batch in one step, or nothing
    jobs: int | None
    background: bool  # hand the batch back at once
    check: bool  # raise BuildFailed if a build fails; the default
    started_by: str | None
    confirm: Callable[[str], bool]  # asks the user, in place of `yes`
    on_plan: Callable[[Plan], None]
    on_change: Callable[[Build], None]  # called from another thread, whenever a build's status changes
    on_queue: Callable[[Busy], None]


def refuse_unknown(options: Mapping[str, Any], known: type) -> None:
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")


@in_bulk()
def plan(scope: Scope, request: BuildRequest, options: PlanOptions) -> tuple[Plan, Rebuilder]:
    """The one planner: `build` calls this too, so a plan is refused exactly where the build would be."""
    scope.must_be_writable()
    snapshot = scope.snapshot()
    graph, variables = scope.graph, scope.settings.vars
    unfit: set[DatasetName] = set()
    if request.target_only or request.root is not None:  # only these read anything as it is
        unfit = {name for name, each in snapshot.pointers.items() if has_other_variables(each.version, variables)}
        unfit |= not_from_this_commit(graph, snapshot) if scope.is_unattended else set()
    selection = select(graph, request, lambda name: snapshot.present(name) is not None, scope.root, unfit)
    refreshed = frozenset(selection.wanted if options.get("full_refresh") else ())
    spared = [each for each in refreshed.difference(selection.named) if request.targets and history_of(each, snapshot)]
    refreshed = refreshed.difference(spared)
    is_forced = options.get("force") or scope.settings.rebuild == "always"
    policy = BuildPolicy(
        named=frozenset(selection.named if request.by_name else ()),
        named_exactly=frozenset(each for each in selection.named if request.by_name and _is_spelled(each, request)),
        forced=frozenset(selection.wanted) if is_forced else refreshed,
        only_checked=frozenset(selection.only_checked),
        refreshed=refreshed,
        overridden=scope.overridden,
        varied=varied_by(scope.overridden, graph),
        keep_history=options.get("keep_history", False),
        take_over=options.get("take_over", False),
        keep_going=options.get("keep_going", False),
        verify=options.get("verify", False),
        exports=options.get("exports", not scope.overrides),
        allow_external=options.get("allow_external"),
    )
    rebuilder = scope.rebuilder(snapshot, policy)
    wants_everything = not request.targets and request.root is None
    made = make_plan(rebuilder, selection, scope.branch, scope.scan.problems if wants_everything else ())
    notes = [
        f"`{each.target}` keeps its accumulated rows: name it as a target to discard them"
        for each in graph.ordered(spared)
    ]
    if not options.get("yes") and (unnamed := _unnamed_history(made, rebuilder)):
        notes.append(f"no target names {listed(unnamed)}, so the build asks before it discards, or needs --yes")
    if (options.get("keep_history") or options.get("take_over")) and not policy.named:
        raise Refusal("--keep-history and --take-over apply only to the targets that you name", "name one")
    made = replace(made, notes=[*made.notes, *notes])
    if not options.get("wait"):
        scope.store.builds.refuse_if_busy(scope.key, made.outputs)
    return made, rebuilder


def _is_spelled(transform: Transform, request: BuildRequest) -> bool:
    """Whether a target is its very name or file. A glob or a folder may take in more than the user meant."""
    files = {transform.id, transform.file} - {FILE_NAME}
    return any(dataset_name(each) in transform.outputs or os.path.normpath(each) in files for each in request.targets)


def _unnamed_history(made: Plan, rebuilder: Rebuilder) -> dict[DatasetName, int]:
    """What a full refresh would discard, though no target names it."""
    producers, named = rebuilder.graph.producers, rebuilder.policy.named_exactly
    return {name: rows for name, rows in made.discards.items() if producers[name] not in named}


def _confirm_discarding(history: Mapping[DatasetName, int], options: BuildOptions) -> None:
    losses = ", ".join(f"{counted(rows, 'row')} of `{name}`" for name, rows in history.items())
    message = f"the full refresh would discard accumulated rows that cannot be made again: {losses}"
    if not options.get("confirm", lambda _: False)(message):
        raise Refusal(message, "add --yes, or name as targets just the datasets that you mean")


def build(look: Callable[[], Scope], request: BuildRequest, options: BuildOptions) -> Batch:
    queued = False
    agreed: set[DatasetName] = set()
    while True:
        scope = look()
        made, rebuilder = plan(scope, request, options)
        if not made.steps:
            options.get("on_plan", lambda _: None)(made)
            return Batch(scope.store, scope.branch, None, made.up_to_date, made.notes)
        if not options.get("yes") and not (unnamed := _unnamed_history(made, rebuilder)).keys() <= agreed:
            _confirm_discarding(unnamed, options)
            agreed.update(unnamed)
        has_edits = not scope.tree.commit and bool(scope.uncommitted_edits())
        how = ExecutionOptions(
            jobs=options.get("jobs"),
            keep_going=options.get("keep_going", False),
            atomic=options.get("atomic", False),
            started_by=options.get("started_by"),
            commit=scope.commit,
            origin=Origin(has_edits, had_stale_inputs=request.target_only or request.root is not None),
            on_change=options.get("on_change"),
        )
        execution = Execution(made, rebuilder, run_step, how)
        try:
            execution.claim(scope.note_branch)
            break
        except Overtaken:
            continue
        except Busy as busy:
            if not options.get("wait"):
                raise
            if not queued:
                options.get("on_queue", lambda _: None)(busy)
            queued = True
            _wait_for_turn(scope, made)
    made = replace(made, notes=[*made.notes, *execution.notes])
    try:
        options.get("on_plan", lambda _: None)(made)
    finally:
        execution.start()
    batch = Batch(scope.store, scope.branch, execution.group_id, made.up_to_date, made.notes, execution)
    if options.get("background"):
        return batch
    batch.wait(options.get("check", True))
    if scope.key == TRUNK and not options.get("started_by"):  # as from cron; a schedule tidies when its firing ends
        tidy_if_due(scope)
    return batch


def _wait_for_turn(scope: Scope, made: Plan) -> None:
    while True:
        try:
            return scope.store.builds.refuse_if_busy(scope.key, made.outputs)
        except Busy:
            time.sleep(0.1)
