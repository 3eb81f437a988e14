"""Whether one step must run. The planner asks with what it can foresee; the executor asks again with the facts."""

import os
from collections.abc import Mapping, Sequence

from headwater.code.file_digests import FileDigests
from headwater.code.globs import is_glob
from headwater.code.tree import Tree
from headwater.config import Settings
from headwater.errors import StepError
from headwater.graph import Graph
from headwater.names import DatasetName
from headwater.plan import holds
from headwater.plan.columns import comparisons
from headwater.plan.experiments import has_other_variables, overrides_of, relabelled
from headwater.plan.fingerprint import (
    SCHEME,
    Inputs,
    Matches,
    are_outputs_of,
    differences,
    fingerprint,
    match_files,
    recipe_of,
)
from headwater.plan.history import discarded_by, is_history, lost_files, undecided
from headwater.plan.increments import InFull, added_rows
from headwater.plan.policy import BuildPolicy
from headwater.plan.reasons import Cause, Reason, Why
from headwater.plan.snapshot import BranchSnapshot
from headwater.plan.verdict import Fail, Reuse, Run, Skip, Verdict, Work
from headwater.records import record
from headwater.store import Built, Draft, Recipe, Version
from headwater.transforms import Transform
lazy from headwater.plan import destinations
lazy from headwater.plan.landed_files import moved_by_git
lazy from headwater.plan.partial import is_sliced, with_extent
lazy from headwater.plan.source_files import with_changed_files
lazy from headwater.plan.undeclared import (
    ReadStates,
    gathers_from_outside,
    may_have_fetched,
    read_outside,
    varies_locally,
)
lazy from headwater.plan.upgrade import translated

_UP_TO_DATE = (Cause(Why.UP_TO_DATE),)
_NEVER_BUILT = Cause(Why.NEVER_BUILT)


@record()
class Rebuilder:
    """Judges the steps of one version of the code, against a snapshot of one branch, under one policy."""

    graph: Graph
    tree: Tree
    settings: Settings
    file_digests: FileDigests
    snapshot: BranchSnapshot
    policy: BuildPolicy

    def judge(
        self, transform: Transform, inputs: Inputs, rewritten: Mapping[DatasetName, Cause] | None = None
    ) -> Verdict:
        """`rewritten` is given in a forecast: of the inputs that are yet to be built, those that will not just grow."""
        present = self.snapshot.outputs_of(transform)
        if not present and transform not in self.policy.refreshed and (lost := lost_files(transform, self.snapshot)):
            return _will_fail(lost)._replace(refuses_plan=not self.policy.keep_going)
        if held_back := self._held_back(transform, present):
            return held_back
        try:
            matches = self._in_place(transform, match_files(transform, self.tree))
            if rewritten is not None and self.snapshot.is_store_empty:  # nothing could be reused: read no large file
                return Run((_NEVER_BUILT,), None)
            recipe = recipe_of(transform, inputs, matches, self.file_digests, self.settings)
        except StepError as error:
            return _will_fail(error)
        except OSError as error:
            return _will_fail(StepError(f"cannot read {error.filename}: {error.strerror}"))
        work = self._work(transform, present, matches, recipe)
        if present and present[0].origin.is_trial and present[0].holds_history and self._is_experiment(present[0]):
            return Run((Cause(Why.WAS_A_TRIAL),), work._replace(full_refresh=True))
        verdict = self._by_fingerprint(transform, work, present)
        if isinstance(verdict, Reuse) or (isinstance(verdict, Skip) and self._is_experiment(present[0])):
            verdict = self._relabelled(transform, verdict, work, inputs)
        if not isinstance(verdict, Skip) and (moved := self._moved_by_git(transform, present, work)):
            return _will_fail(moved)
        if present and not isinstance(verdict, Skip):
            is_source = transform.traits.source_files
            if is_source and (pinned := holds.pinned(transform, present, work, self.snapshot, self.policy, self.tree)):
                return pinned
            verdict = self._carried_over(transform, work, present, inputs) or verdict
        if self.policy.verify and (
            transform.traits.incremental or _may_have_grown(transform) or is_sliced(transform, present)
        ):
            is_up_to_date, verdict = isinstance(verdict, Skip), _to_be_verified(transform, verdict, work, present)
            if is_up_to_date:
                return verdict
        if not isinstance(verdict, Run) or (verdict.carries_over and verdict.is_certain):
            return verdict
        verdict = self._with_comparisons(transform, verdict, present, inputs, is_forecast=rewritten is not None)
        if transform.traits.can_be_partial:
            return with_extent(transform, verdict, present, self.graph)
        return self._with_increment(transform, verdict, present, inputs, rewritten or {})

    def _work(self, transform: Transform, present: list[Version], matches: Matches, recipe: Recipe) -> Work:
        is_as_before = present and present[0].recipe == recipe  # the usual case, and comparing is quicker than hashing
        work = Work(matches, recipe, present[0].fingerprint if is_as_before else fingerprint(transform, recipe))
        if transform in self.policy.named:
            return work._replace(keep_history=self.policy.keep_history, take_over=self.policy.take_over)
        return work

    def _in_place(self, transform: Transform, matches: Matches) -> Matches:
        """Where a step shows its files' paths, a commit's file is read in the working tree if it is the same there.

        Else a schedule and a build by hand would each undo the other's work.
        """
        if not self.tree.commit or not (transform.sees_paths or transform.traits.is_view):
            return matches

        def place(name: str, path: str) -> str:
            here, digest = self.tree.outside(name), self.file_digests.digest
            return here if os.path.isfile(here) and digest(here) == digest(path) else path

        return {key: {name: place(name, path) for name, path in found.items()} for key, found in matches.items()}

    def _moved_by_git(self, transform: Transform, present: list[Version], work: Work) -> StepError | None:
        version = present[0] if present else None
        reads_files = transform.files or (version and version.observed.reads)
        is_accepted = transform in self.policy.refreshed or work.keep_history
        if not reads_files or not self.snapshot.is_trunk or not self.tree.repository or is_accepted:
            return None
        return moved_by_git(transform, version, work, self.tree, self.snapshot.trunk_name)

    def _is_experiment(self, version: Version) -> bool:
        return bool(version.origin.overrides) and has_other_variables(version, self.settings.vars)

    def _relabelled(self, transform: Transform, verdict: Skip | Reuse, work: Work, inputs: Inputs) -> Reuse:
        overrides = overrides_of(transform, inputs, self.policy, self.settings.vars)
        reason = verdict.reason if isinstance(verdict, Reuse) else (Cause(Why.SAME_WITHOUT_VARIABLES),)
        return Reuse(reason, relabelled(verdict.versions, overrides, inputs), work)

    def _held_back(self, transform: Transform, present: list[Version]) -> Skip | Fail | None:
        snapshot, policy = self.snapshot, self.policy
        if transform.traits.writes_outside and (withheld := holds.withheld(transform, snapshot, policy)):
            return withheld
        if holds.may_not_send(transform, snapshot, policy) and (not present or self._is_experiment(present[0])):
            return holds.never_sent(transform, was_tried=bool(present))
        return holds.kept(transform, present, snapshot, policy, self._is_as_fetched) if present else None

    def _is_as_fetched(self, transform: Transform, version: Version) -> bool:
        """Whether a step with no input could give other rows only if some other system has changed."""
        if not transform.traits.is_watched:
            return version.recipe["code"] == transform.code
        recipe = recipe_of(transform, {}, {}, self.file_digests, self.settings)
        before = translated(transform, version, recipe, {}, self.graph, self.snapshot.store)
        return before == recipe and not varies_locally(version) and not self._changed_read(version)

    def _changed_read(self, version: Version) -> Cause | None:
        return ReadStates(self.tree, self.file_digests).first_change(version)

    def _by_fingerprint(self, transform: Transform, work: Work, present: list[Version]) -> Skip | Reuse | Run:
        if transform in self.policy.refreshed:
            discarded = discarded_by([transform], self.snapshot).items()
            reason = (Cause(Why.FULL_REFRESH), *(Cause(Why.DISCARDS, [name], rows=rows) for name, rows in discarded))
            return Run(reason, work._replace(is_forced=True, full_refresh=True))
        if transform in self.policy.forced:
            return Run((Cause(Why.FORCED),), work._replace(is_forced=True))
        if present and are_outputs_of(present, work.fingerprint):
            if always := transform.always or present[0].observed.always:
                return Run((Cause(Why.ALWAYS, text=always),), work, is_routine=True)
            if transform.traits.writes_outside and (cause := self._why_export_is_due(transform, present[0])):
                return Run((cause,), work, is_routine=cause.why is Why.ALWAYS)
            return Skip(_UP_TO_DATE, present)

        changes = self._changes(transform, work.recipe, present)
        awaited = [name for name, digest in work.recipe["inputs"].items() if digest is None]
        only_awaits = bool(awaited) and not changes
        if always := transform.always or (present[0].observed.always if only_awaits else None):
            return Run((*changes, Cause(Why.ALWAYS, text=always)), work, is_routine=only_awaits)
        if only_awaits:
            return Run((Cause(Why.INPUTS_MAY_CHANGE, awaited),), work, is_certain=False, is_routine=True)
        if not awaited and (stored := self._built_before(transform, work.fingerprint)):
            return Reuse((*(changes or [Cause(Why.OUTPUTS_MOVED)]), self._why_reused(transform, stored)), stored, work)
        return Run(changes or (Cause(Why.OUTPUTS_CHANGED_PLACES),), work)

    def _why_export_is_due(self, export: Transform, record: Version) -> Cause | None:
        return destinations.why_due(export, record, self.tree, self.settings, self.snapshot.store, self.file_digests)

    def _changes(self, transform: Transform, recipe: Recipe, present: list[Version]) -> Reason:
        if present:
            found = dict.fromkeys(
                each for version in present for each in differences(transform, version.recipe, recipe)
            )
            return (Cause(Why.RECIPE_CHANGED, parts=tuple(found)),) if found else ()
        if all(name in self.snapshot.pointers for name in transform.outputs):
            return (Cause(Why.FILES_MISSING),)
        return (_NEVER_BUILT,)

    def _built_before(self, transform: Transform, wanted: str) -> list[Built]:
        """The newest stored version of each output. One made under a name that is gone was renamed, and counts."""
        store = self.snapshot.store
        if self.snapshot.is_store_empty or not transform.traits.can_be_reused:
            return []
        candidates = store.versions.built_with(wanted)
        for observed in (each.observed for each in candidates):  # then the recipe is not all that decides the rows
            if observed.always or (observed.accumulates and not transform.traits.incremental):
                return []
        candidates.sort(key=lambda each: bool(each.origin.overrides) != bool(self.policy.overridden))
        found: list[Built] = []
        for slot, name in enumerate(transform.outputs):
            whole = [each for each in candidates if each.slot == slot and store.files.is_whole(each)]
            if own := next((each for each in whole if each.dataset == name), None):
                found.append(own)
            elif renamed := next((each for each in whole if each.dataset not in self.graph.producers), None):
                found.append(Draft.of(renamed, dataset=name, made_from=store.inputs_of(renamed)))
            else:
                return []
        return found

    def _why_reused(self, transform: Transform, stored: Sequence[Built]) -> Cause:
        if self.graph.checks_to_run(transform):
            rejected = {each.id for each in self.snapshot.store.versions.rejected(self.snapshot.branch).values()}
            if any(isinstance(each, Version) and each.id in rejected for each in stored):
                return Cause(Why.REUSED_AFTER_REJECTION)
        return Cause(Why.REUSED)

    def _recipe_before(self, transform: Transform, recipe: Recipe, present: list[Version], inputs: Inputs) -> Recipe:
        """The recipe of the present outputs. For history from an earlier release, as this one would write it."""
        if present[0].recipe["scheme"] == SCHEME or not _holds_history(transform, present):
            return present[0].recipe
        return translated(transform, present[0], recipe, inputs, self.graph, self.snapshot.store)

    def _carried_over(self, transform: Transform, work: Work, present: list[Version], inputs: Inputs) -> Run | None:
        """Keeps a step that accumulates from adding the same rows again, where only the release or --var is new."""
        runs_anyway = transform.always or present[0].observed.always or transform in self.policy.forced
        if runs_anyway or transform.traits.incremental:
            return None
        if present[0].origin.resumes == work.fingerprint:
            return Run((Cause(Why.RESUMED),), work, carries_over=True)
        before = self._recipe_before(transform, work.recipe, present, inputs)
        if before is present[0].recipe or any(differences(transform, before, work.recipe)):
            return None
        return Run((Cause(Why.CARRIED_OVER),), work, is_certain=None not in inputs.values(), carries_over=True)

    def _with_comparisons(
        self, transform: Transform, run: Run, present: list[Version], inputs: Inputs, is_forecast: bool
    ) -> Run:
        """It need not run after all if its inputs changed only in columns that it does not read."""
        assert run.work
        if transform.traits.writes_outside:
            return run
        if not present or not inputs or transform.always or run.work.verify or run.work.is_forced:
            return run
        if not (found := comparisons(transform, present, run.work.recipe, inputs, self.snapshot.store)):
            return run
        if is_forecast:
            return run._replace(reason=(Cause(Why.COLUMNS_MAY_BE_SAME, parts=run.reason),), is_certain=False)
        return run._replace(comparisons=found)

    def _with_increment(
        self,
        transform: Transform,
        run: Run,
        present: list[Version],
        inputs: Inputs,
        rewritten: Mapping[DatasetName, Cause],
    ) -> Run | Fail:
        """It may need to look at new files or new rows alone."""
        work, traits, name = run.work, transform.traits, [transform.target]
        assert work
        if not traits.source_files and not traits.incremental:
            # A sync adds rows with no input to go by, so only running it tells whether it does.
            may_grow = traits.keeps_history and not traits.is_watched
            return run if may_grow else run._replace(rewrite=Cause(Why.IS_REBUILT, name))
        starts_anew = work.full_refresh or (work.is_forced and not _holds_history(transform, present))
        base = [] if starts_anew else present
        if traits.source_files:
            return with_changed_files(transform, run, base)
        try:
            return self._on_new_rows(transform, run, base, inputs, rewritten)
        except InFull as obstacle:
            reason = run.reason
            if cause := obstacle.cause:
                is_said = reason == (Cause(Why.RECIPE_CHANGED, parts=(cause,)),)
                reason += (Cause(Why.IN_FULL) if is_said else Cause(Why.IN_FULL_BECAUSE, parts=[cause]),)
            return run._replace(reason=reason, rewrite=Cause(Why.IS_REBUILT, name))

    def _on_new_rows(
        self,
        transform: Transform,
        run: Run,
        present: list[Version],
        inputs: Inputs,
        rewritten: Mapping[DatasetName, Cause],
    ) -> Run | Fail:
        """Raises InFull unless that is sure to give the rows of a full build."""
        work, traits = run.work, transform.traits
        assert work and traits.incremental
        if not present:
            raise InFull(None)
        if (changed_read := self._changed_read(present[0])) and not may_have_fetched(present[0]):
            raise InFull(changed_read)
        before = self._recipe_before(transform, work.recipe, present, inputs)
        if is_history(present[0], transform):
            if work.keep_history:
                drivers_before = {name: before["inputs"].get(name) for name in traits.incremental["drivers"]}
                before = {**work.recipe, "inputs": work.recipe["inputs"] | drivers_before}
            elif self.policy.overridden or present[0].origin.overrides:  # it was named, so its rows are to be added
                before = {**before, "variables": work.recipe["variables"]}
        try:
            drivers, cause = added_rows(transform, present, before, work.recipe, inputs, self.snapshot.store, rewritten)
        except InFull as obstacle:
            if obstacle.cause and self.snapshot.is_trunk and gathers_from_outside(present[0]):
                return _will_fail(undecided(transform, obstacle.cause))
            raise
        if changed_read and not work.keep_history:
            error = undecided(transform, changed_read)
            return _will_fail(error)._replace(is_routine=run.is_routine)
        return run._replace(reason=(*run.reason, cause), work=work._replace(drivers=drivers))


def _will_fail(error: StepError) -> Fail:
    return Fail((Cause(Why.WILL_FAIL, text=error.problem.message),), error)


def _holds_history(transform: Transform, present: list[Version]) -> bool:
    """Under scheme 1, a version did not record that its step had fetched its rows: any that always runs may have."""
    if not present or not transform.traits.keeps_history:
        return False
    return any(each.holds_history for each in present) or (present[0].recipe["scheme"] == 1 and bool(transform.always))


def _to_be_verified(
    transform: Transform, verdict: Skip | Reuse | Run, work: Work, present: list[Version]
) -> Skip | Reuse | Run:
    if read_outside(present):
        return verdict._replace(
            note=f"`{transform.target}` is not verified: a second run would not give its rows again"
        )
    match verdict:
        case Skip():
            return Run((Cause(Why.TO_BE_VERIFIED),), work._replace(verify=True, only_verifies=True))
        case Run():
            return verdict._replace(work=(verdict.work or work)._replace(verify=True))
        case Reuse():  # running it in place of that could restart its history
            return verdict._replace(note=f"`{transform.target}` is reused: build again with --verify to verify it")


def _may_have_grown(transform: Transform) -> bool:
    """A source with a glob is loaded file by file, so `--verify` compares it with a load of them all."""
    return transform.traits.source_files == "table" and is_glob(transform.files[0])
