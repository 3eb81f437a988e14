"""Records a batch as it goes: flushes the files, then moves the pointers and notes the builds in one transaction."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from headwater import clock
from headwater.errors import StepError
from headwater.plan import Rebuilder
from headwater.run.scheduler import Task
from headwater.store import Build, Status, Version


class Outcome(NamedTuple):
    versions: list[Version]
    reused: bool
    reason: str


class Publisher:
    """With `atomic`, a finished step's versions are stored but stay unseen, and its build RUNNING, until `finish`."""

    def __init__(
        self,
        rebuilder: Rebuilder,
        builds: dict[int, Build],
        atomic: bool,
        listener: Callable[[Build], None] | None,
        fail: Callable[[int, str], None],
    ) -> None:
        self._store, self._branch, self._seen = rebuilder.store, rebuilder.branch, rebuilder.pointers
        self._builds, self._atomic, self._listener, self._fail = builds, atomic, listener, fail
        self._finished: dict[int, Task] = {}
        self._tell(builds.values())

    def record(self, tasks: list[Task]) -> None:
        store, changed = self._store, []
        store.files.flush(version for task in tasks if task.status == "SUCCESS" for version in task.result.versions)
        with store.catalog.transaction():
            for task in tasks:
                build, status = self._builds[task.id], task.status
                if status == "SUCCESS":
                    try:
                        self._keep(build, task)
                    except StepError as error:
                        self._fail(task.id, str(error))
                        continue
                    if self._atomic:
                        status = "RUNNING"
                    else:
                        self._publish(build, task.result)
                if build.status != status:
                    changed.append(_noted(build, task, status, task.error))
            store.builds.update(changed)
            store.builds.append_log(line for task in tasks for line in task.lines)
        self._tell(changed)

    def finish(self) -> None:
        if not self._atomic:
            return
        builds = [self._builds[id] for id in self._finished]
        with self._store.catalog.transaction():
            whole = len(builds) == len(self._builds)
            status: Status = "SUCCESS" if whole else "CANCELLED"
            error = None if whole else "not published: the batch is atomic, and another step did not succeed"
            try:
                for build in builds if whole else ():
                    self._confirm(self._finished[build.id].result)
            except StepError as obstacle:
                status, error = "FAILED", str(obstacle)
            for build in builds:
                if status == "SUCCESS":
                    self._publish(build, self._finished[build.id].result)
                _noted(build, self._finished[build.id], status, error)
            self._store.builds.update(builds)
        self._tell(builds)

    def _keep(self, build: Build, task: Task) -> None:
        for id in build.depends_on:
            if id not in self._finished:
                raise StepError(f"not published, as its input `{self._builds[id].target_id}` was not")
        self._confirm(task.result)
        for version in task.result.versions:
            if not version.id:
                self._store.versions.add(version)
        self._finished[build.id] = task

    def _confirm(self, outcome: Outcome) -> None:
        for version in outcome.versions:
            name = version.dataset
            if not self._store.branches.is_at(self._branch, name, self._seen.get(name)):
                raise StepError(f"not published: another command changed `{name}` while this step ran", "build again")
            if not self._store.files.is_whole(version):
                raise StepError(f"not published: the files of `{name}` went missing", "build again")

    def _publish(self, build: Build, outcome: Outcome) -> None:
        for version in outcome.versions:
            seen = self._seen.get(version.dataset)
            if seen is None or seen.version.id != version.id:
                self._store.branches.move(self._branch, version, seen, "reuse" if outcome.reused else "build", build.id)
        build.reused, build.reason = outcome.reused, outcome.reason
        counts = [version.rows for version in outcome.versions if version.rows is not None]
        build.rows = sum(counts) if counts else None

    def _tell(self, builds: Iterable[Build]) -> None:
        for build in builds if self._listener else ():
            self._listener(replace(build))  # type: ignore[misc]


def _noted(build: Build, task: Task, status: Status, error: str | None) -> Build:
    build.status, build.error, build.started = status, error, task.started
    build.finished = (task.finished or clock.now()) if build.is_over else None
    return build
