"""One step of a batch, from its inputs to outputs that have passed their checks."""

import math
import time
from collections.abc import Mapping, Set
from functools import cached_property

from headwater import clock
from headwater.errors import StepError
from headwater.names import DatasetName
from headwater.plan import Fail, Rebuilder, Reuse, Run, Skip
from headwater.plan.checks import due
from headwater.plan.experiments import origin_of, overrides_of
from headwater.plan.fingerprint import refuse_lfs_pointers
from headwater.plan.history import refuse_to_replace
from headwater.plan.reasons import in_words
from headwater.run.engines.shared import Engines
from headwater.run.execution.outcome import Outcome
from headwater.run.execution.recutting import with_old_pieces
from headwater.run.runners.context import FileChanged, Runner, StepContext
from headwater.run.runners.protocol import StepRequest, StepResult
from headwater.run.scheduler import Attempt
from headwater.store import Built, Draft, Version
from headwater.store.versions import Origin
from headwater.transforms import Transform
from headwater.wording import counted
lazy from headwater.run.execution import increments
lazy from headwater.run.execution.checking import examine, rejection
lazy from headwater.run.execution.column_comparer import ColumnComparer

_REREADS = 2  # of a file that changes as it is read


class Steps:
    """Carries out the steps of one batch, each on its own thread."""

    def __init__(
        self,
        rebuilder: Rebuilder,
        engines: Engines,
        runner: Runner,
        batch: str,
        being_built: Set[DatasetName],
        commit: str | None,
        origin: Origin,
    ) -> None:
        self._rebuilder, self._snapshot, self._engines, self._runner = rebuilder, rebuilder.snapshot, engines, runner
        self._batch, self._being_built, self._commit, self._origin = batch, being_built, commit, origin
        self._made: dict[DatasetName, Built] = {}  # a step starts on its inputs as soon as they exist, published or not

    def version_of(self, name: DatasetName) -> Built | None:
        return self._made.get(name) or self._snapshot.present(name)

    def carry_out(self, transform: Transform, build: int, attempt: Attempt) -> Outcome:
        inputs = {name: self._made.get(name) or self._snapshot.pointers[name].version for name in transform.inputs}
        context = StepContext(self._engines, self._rebuilder.file_digests, attempt)
        for rereads in range(_REREADS + 1):
            try:
                outcome = self._make(transform, inputs, build, context)
                break
            except FileChanged:
                if rereads == _REREADS:
                    raise
        if self._snapshot.is_trunk:
            self._guard_trunk(transform, outcome)
        outcome = self._checked(transform, outcome, context)
        rows = sum(version.rows or 0 for version in outcome.versions)
        attempt.log(f"{'reused' if outcome.reused else 'wrote'} {counted(rows, 'row')}: {outcome.reason}")
        self._made.update(zip(transform.outputs, outcome.versions, strict=True))
        return outcome

    def _guard_trunk(self, transform: Transform, outcome: Outcome) -> None:
        tree = self._rebuilder.tree
        reads_working_tree = not tree.commit and (transform.files or transform.traits.is_watched)
        if reads_working_tree and tree.repository and tree.repository.has_switched():
            message = "another git branch was checked out during the build, so the step may have read its files"
            raise StepError(message, "build again; with --branch and the trunk's name, it reads the trunk's commit")
        if transform not in self._rebuilder.policy.refreshed:
            for new in outcome.versions:
                if pointer := self._snapshot.pointers.get(new.dataset):
                    refuse_to_replace(pointer.version, new, transform)

    def _make(
        self, transform: Transform, inputs: Mapping[DatasetName, Built], build: int, context: StepContext
    ) -> Outcome:
        """The step is judged again, now that its inputs exist."""
        verdict = self._rebuilder.judge(transform, inputs)
        match verdict:
            case Fail():
                raise verdict.error
            case Skip():
                return Outcome(verdict.versions, reused=True, reason="its inputs came out as they were")
            case Reuse() if all(context.store.files.claim(each.files) for each in verdict.versions):
                return Outcome(verdict.versions, reused=True, reason=in_words(verdict.reason))
            case Reuse():
                return self._run(transform, Run(verdict.reason, verdict.work), inputs, build, context)
            case Run():
                return self._run(transform, verdict, inputs, build, context)

    def _run(
        self, transform: Transform, run: Run, inputs: Mapping[DatasetName, Built], build: int, context: StepContext
    ) -> Outcome:
        work, began = run.work, time.monotonic()
        assert work
        refuse_lfs_pointers(work.matches, only=work.new_files)
        present = {name: version for name in transform.outputs if (version := self._snapshot.present(name))}
        request = StepRequest(
            transform=transform,
            work=work,
            inputs=inputs,
            present=present,
            branch=self._snapshot.branch,
            batch=self._batch,
            being_built=self._being_built,
        )
        try:
            keeps_its_rows = run.carries_over or self._reads_same_columns(transform, run, context)
            result = None if keeps_its_rows else self._result_of(request, context)
        finally:  # also after an error, which a half-written file may have caused
            digests = work.recipe["files"]
            context.confirm_unchanged(
                {path: digests[name] for found in work.matches.values() for name, path in found.items()}
            )

        made = {"recipe": work.recipe, "fingerprint": work.fingerprint, "made_from": inputs, "build": build}
        policy = self._rebuilder.policy
        overrides = overrides_of(transform, inputs, policy, context.settings.vars)
        origin = origin_of(transform, overrides, self._origin, policy, self._snapshot)
        made |= {"commit": self._commit, "origin": origin, "created": clock.now()}
        if result is None:
            drafts = [Draft.of(each, slot=slot, parent=each.id, **made) for slot, each in enumerate(present.values())]
            why = in_words(run.reason) if run.carries_over else "the columns that it reads are as they were"
            return Outcome(drafts, reused=True, reason=why)
        reason = result.how or in_words(run.reason)
        if extent := result.extent or (run.extent and str(run.extent)):
            reason = f"{reason}; {extent}"
        if not result.outputs:
            return Outcome(list(present.values()), reused=True, reason=reason)
        seconds = time.monotonic() - began
        if result.is_partial:  # a version records what a full run takes
            seconds = max(seconds, present[transform.target].seconds)
        outputs = with_old_pieces(request, result, context, lambda: self._seconds_below(transform))
        drafts = [Draft.of(each, slot=slot, seconds=seconds, checked=(), **made) for slot, each in enumerate(outputs)]
        return Outcome([_older_twin(each, present.get(each.dataset)) for each in drafts], reused=False, reason=reason)

    def _result_of(self, request: StepRequest, context: StepContext) -> StepResult:
        work = request.work
        is_compared = work.verify and (work.new_files is not None or request.transform.traits.can_be_partial)
        if work.drivers is None and not (work.only_verifies or is_compared):
            return self._runner(request, context)
        run = increments.verify if work.drivers is None else increments.run_on_new_rows
        return run(self._runner, request, context)

    def _seconds_below(self, transform: Transform) -> float:
        """How long full runs of all the steps below it took. One whose rows may each cost much is worth any time."""
        below = [each for each in self._rebuilder.graph.walk([transform], "downstream") if each is not transform]
        if any(each.traits.needs_pieces for each in below):
            return math.inf
        return sum(pointer.version.seconds for each in below if (pointer := self._snapshot.pointers.get(each.target)))

    @cached_property
    def _comparer(self) -> ColumnComparer:
        return ColumnComparer()

    def _reads_same_columns(self, transform: Transform, run: Run, context: StepContext) -> bool:
        if not run.comparisons:
            return False

        def seconds_saved() -> float:
            spared = self._rebuilder.graph.walk([transform], "downstream")
            pointers = (self._snapshot.pointers.get(each.target) for each in spared)
            return sum(pointer.version.seconds for pointer in pointers if pointer)

        with context.session() as session:
            return all(self._comparer.agree(session, each, seconds_saved) for each in run.comparisons)

    def _checked(self, transform: Transform, outcome: Outcome, context: StepContext) -> Outcome:
        """Raises Rejected if a check fails."""
        own = dict(zip(transform.outputs, outcome.versions, strict=True))

        def lookup(name: DatasetName) -> Built | None:
            return own.get(name) or self.version_of(name)

        if not (checks := due(self._rebuilder.graph.checks_to_run(transform), lookup)):
            return outcome
        outcome = outcome._replace(findings=examine(checks, lookup, self._rebuilder.graph, context))
        for warning in outcome.findings.warnings:
            context.attempt.log(f"warning: {warning}", always=True)
        if outcome.findings.failures:
            raise rejection(outcome, self._snapshot.branch)
        tried = f"tried {counted(len(checks), 'check')}"
        context.attempt.log(tried)
        if outcome.reused and all(each is self._snapshot.present(name) for name, each in own.items()):
            return outcome._replace(reason=f"{tried} on the present version")
        return outcome


def _older_twin(new: Draft, old: Version | None) -> Built:
    """A step that ran again to the very same end adds no version."""

    def end(version: Built) -> tuple[object, ...]:
        return (
            version.fingerprint,
            version.digest,
            version.state,
            version.observed,
            version.read_notes,
            version.origin.overrides,
        )

    return old if old and end(old) == end(new) else new
