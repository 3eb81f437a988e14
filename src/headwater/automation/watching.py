"""Builds what a change has made stale, and no more."""

import threading
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from headwater import digests
from headwater.automation.changes import Change, matched, snapshot
from headwater.plan import BuildRequest, Rebuilder
from headwater.plan.history import history_of
from headwater.plan.planner import foresee
from headwater.project import Batch, Project, building
from headwater.project.scope import Scope
from headwater.project.upkeep import tidy_if_due
from headwater.store import TRUNK, Build
from headwater.transforms import Transform


class Follower:
    """Call `build` with each of a project's `Changes`.

    The store says what is stale, not the list of changed files: so a switch of branch, an edited macro and a batch
    that was cancelled all need no rule of their own.
    """

    def __init__(
        self,
        project: Project,
        stop: threading.Event | None = None,
        *,
        exports: bool = False,
        vars: Mapping[str, Any] | None = None,
        jobs: int | None = None,
    ) -> None:
        self._project, self._stop = project, stop or threading.Event()
        self._exports, self._vars, self._jobs = exports, vars, jobs
        self._failed: set[str] = set()  # a database that is down is not asked again at each save

    def build(self, change: Change, **listeners: Callable[..., None]) -> Batch | None:
        """None if nothing can or need be built. `listeners` are those of `Project.build`."""
        if (scope := change.scope) is None:
            return None
        scope.must_be_writable()
        if not (stale := {str(each.target): each for each in self._stale(scope, change.unfinished)}):
            return None
        files = {name: snapshot(matched(scope.tree, each.files)) for name, each in stale.items() if each.files}
        request = BuildRequest(list(stale), target_only=True, by_name=False)
        options: Any = {"exports": self._exports, "jobs": self._jobs, "started_by": "watch", **listeners}
        options |= {"keep_going": True, "wait": True, "background": True}
        scopes = [scope]  # after queueing behind another batch, the code is read again
        batch = building.build(
            lambda: scopes.pop() if scopes else self._project.scope(vars=self._vars), request, options
        )

        def is_overtaken(build: Build) -> bool:
            """A file that it has yet to read is being written again. That change will start it anew."""
            name = build.target_id
            return name in files and files[name] != snapshot(matched(scope.tree, stale[name].files))

        try:
            while not batch.done:
                if self._stop.wait(0.05) or any(is_overtaken(each) for each in batch.builds if not each.is_over):
                    break
        finally:
            if not batch.done:
                batch.cancel()
            batch.wait(check=False)
        failed = (stale.get(build.target_id) for build in batch.builds if build.status == "FAILED")
        self._failed.update(_attempt(scope, each) for each in failed if each and each.traits.reads_only_outside)
        tidy_if_due(scope)
        return batch

    def _stale(self, scope: Scope, unfinished: set[str]) -> list[Transform]:
        """What has changed and all below it, but for what is broken, is half written, or lies below such a step."""
        graph, rebuilder = scope.graph, scope.rebuilder()
        chosen: dict[Transform, None] = {}
        blocked: set[Transform] = set()
        has_edits = cache(lambda: scope.key == TRUNK and bool(scope.uncommitted_edits()))
        for each in graph.ordered(graph.transforms):
            if each.traits.writes_outside and not self._exports:
                continue
            if history_of(each, rebuilder.snapshot) and has_edits():  # a save must not add to production's history
                continue
            if (
                each.problems
                or blocked.intersection(graph.waits_for(each))
                or (unfinished and unfinished.intersection(matched(scope.tree, each.files)))
            ):
                blocked.add(each)
            elif each.traits.reads_only_outside and _attempt(scope, each) in self._failed:
                if not all(map(rebuilder.snapshot.present, each.outputs)):
                    blocked.add(each)
            else:
                above = graph.before(each) if each.always else graph.waits_for(each)
                if any(other in chosen for other in above) or _has_changed(rebuilder, each):
                    chosen[each] = None
        scope.file_digests.save()
        return list(chosen)


def _has_changed(rebuilder: Rebuilder, transform: Transform) -> bool:
    """Whether it has a reason to run, other than that it always does."""
    forecast = foresee(rebuilder, [transform])[transform]
    return forecast.action != "skip" and not (forecast.is_routine and not forecast.awaited)


def _attempt(scope: Scope, transform: Transform) -> str:
    checks = [check.text for check in transform.checks]
    facts = scope.key, transform.id, transform.code, transform.variables, checks, scope.settings.connections
    return digests.of_value(repr(facts))
