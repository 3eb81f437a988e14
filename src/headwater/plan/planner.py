"""The steps that a build would take, in an order in which they could run."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import field, replace
from typing import NamedTuple

from headwater.errors import Problem, Refusal, StepError
from headwater.names import DatasetName
from headwater.plan.checks import due, why_due
from headwater.plan.history import discarded_by
from headwater.plan.reasons import Cause, Reason, Why, in_words
from headwater.plan.rebuilder import Rebuilder
from headwater.plan.selection import Selection
from headwater.plan.verdict import Action, Fail, Reuse, Run, Skip, Verdict, action_of
from headwater.records import record
from headwater.store import Built
from headwater.transforms import Transform


@record()
class Step:
    target_id: DatasetName
    transform_id: str
    kind: str
    outputs: list[DatasetName]
    depends_on: list[DatasetName]  # the target of each step that it waits for
    reason: str
    action: Action


@record()
class Plan:
    branch: str
    steps: list[Step] = field(default_factory=list)  # in an order in which they could run
    up_to_date: int = 0
    notes: list[str] = field(default_factory=list)
    discards: Mapping[DatasetName, int] = field(default_factory=dict)  # how many accumulated rows each would lose

    @property
    def outputs(self) -> set[DatasetName]:
        return {name for step in self.steps for name in step.outputs}


class Forecast(NamedTuple):
    """What is foreseen of one step. That is its verdict, unless it is skipped and has checks to try all the same."""

    verdict: Verdict
    action: Action
    reason: Reason
    is_routine: bool  # it is due with no known change: it or its check always runs, or an input may change
    awaited: Sequence[DatasetName]  # the inputs that are yet to be built


def make_plan(rebuilder: Rebuilder, selection: Selection, branch_name: str, loose_problems: Sequence[Problem]) -> Plan:
    """Raises a Refusal where the build cannot start. `loose_problems` are those of files that make no dataset."""
    graph = rebuilder.graph
    transforms = graph.ordered({*selection.wanted, *selection.implied, *selection.only_checked})
    if problems := [*(problem for each in transforms for problem in each.problems), *loose_problems]:
        raise Refusal.of(sorted(problems, key=lambda problem: (problem.file or "", problem.line or 0)))

    forecasts = foresee(rebuilder, transforms)
    due_steps = {transform: each for transform, each in forecasts.items() if each.action != "skip"}
    notes = []
    for transform, (verdict, action, *_) in forecasts.items():
        if isinstance(verdict, Fail) and verdict.refuses_plan:
            raise Refusal(*verdict.error.problem)
        if verdict.note:
            notes.append(verdict.note)
        if action not in ("skip", "check") and (later := graph.checked_later_by(transform)):
            notes.append(
                f"`{transform.target}` can only be checked once `{later[0].target}` is built, so they go together"
            )
    if selection.root is not None and not transforms:
        notes.append(f"nothing lies downstream of `{selection.root}`")
    notes += _stale_side_inputs(rebuilder, selection.taken_as_is)
    steps = [
        Step(
            target_id=transform.target,
            transform_id=transform.id,
            kind=transform.kind,
            outputs=list(transform.outputs),
            depends_on=list(dict.fromkeys(each.target for each in graph.waits_for(transform) if each in due_steps)),
            reason=in_words(_with_extent(due_steps[transform])),
            action=due_steps[transform].action,
        )
        for transform in sorted(due_steps, key=lambda each: each.traits.writes_outside)  # nothing waits for those
    ]
    rebuilder.file_digests.save()
    discards = discarded_by(rebuilder.policy.refreshed & due_steps.keys(), rebuilder.snapshot)
    return Plan(branch_name, steps, up_to_date=len(forecasts) - len(steps), notes=notes, discards=discards)


def foresee(rebuilder: Rebuilder, transforms: Iterable[Transform]) -> dict[Transform, Forecast]:
    """Judge each transform in build order, knowing only those outputs that need no running."""
    versions: dict[DatasetName, Built | None] = {}
    rewritten: dict[DatasetName, Cause] = {}
    forecasts = {}

    def lookup(name: DatasetName) -> Built | None:
        return versions[name] if name in versions else rebuilder.snapshot.present(name)

    for transform in transforms:
        inputs = {name: lookup(name) for name in transform.inputs}
        verdict = _broken(transform) if transform.problems else rebuilder.judge(transform, inputs, rewritten)
        versions.update(dict.fromkeys(transform.outputs))
        if isinstance(verdict, Skip | Reuse):
            versions.update(zip(transform.outputs, verdict.versions, strict=False))
        elif isinstance(verdict, Run) and verdict.work and verdict.work.only_verifies:
            versions.update(zip(transform.outputs, rebuilder.snapshot.outputs_of(transform), strict=True))
        elif isinstance(verdict, Run) and verdict.rewrite:
            rewritten.update((name, verdict.rewrite._replace(names=[name])) for name in transform.outputs)
        awaited = [name for name, version in inputs.items() if version is None]
        if isinstance(verdict, Skip) and (checks := due(rebuilder.graph.checks_to_run(transform), lookup)):
            certain = [check for check in checks if not check.always]
            reason = (why_due((certain or checks)[0], lookup),)
            forecasts[transform] = Forecast(verdict, "check", reason, is_routine=not certain, awaited=())
        else:
            is_routine = isinstance(verdict, Run | Fail) and verdict.is_routine
            forecasts[transform] = Forecast(verdict, action_of(verdict), verdict.reason, is_routine, awaited)
    return forecasts


def _with_extent(forecast: Forecast) -> Reason:
    extent = forecast.verdict.extent if isinstance(forecast.verdict, Run) else None
    return (*forecast.reason, extent) if extent else forecast.reason


def _broken(transform: Transform) -> Fail:
    problem = transform.problems[0]
    return Fail((Cause(Why.BROKEN, text=problem.message),), StepError(*problem))


def _stale_side_inputs(rebuilder: Rebuilder, names: Set[DatasetName]) -> list[str]:
    graph, unforced = (
        rebuilder.graph,
        replace(rebuilder, policy=rebuilder.policy._replace(forced=frozenset(), refreshed=frozenset())),
    )
    forecasts = foresee(unforced, graph.walk((graph.producers[name] for name in names), "upstream"))
    notes = []
    for name in sorted(names):
        forecast = forecasts[graph.producers[name]]
        if forecast.action != "skip" and not (forecast.action == "check" and forecast.is_routine):
            why = in_words(forecast.reason)
            notes.append(f"`{name}` is stale, and is read as it is ({why}): `headwater build {name}` refreshes it")
    return notes
