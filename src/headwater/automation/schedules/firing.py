"""One firing, from its claim to its record and its notifications."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from headwater.automation.live import LiveProject, LiveScope
from headwater.config.secrets import scrubber
from headwater.config.settings import Schedule, as_list
from headwater.errors import Busy, HeadwaterError
from headwater.names import dataset_name
from headwater.project import Batch
from headwater.project.batches import BuildFailed
from headwater.project.upkeep import tidy_if_due
from headwater.store import Status
from headwater.store.schedules import Firing
lazy from headwater.automation.flows import Flows
lazy from headwater.automation.notifications import announce
lazy from headwater.automation.schedules.maintenance import maintain

_QUEUE_POLL = 0.25


class _Cancelled(HeadwaterError):
    pass


class _Ending(NamedTuple):
    status: Status
    outcome: Batch | HeadwaterError  # what the notifications tell of
    error: str | None  # what the record keeps, with no secret in it


class RunningFiring:
    """Made in the transaction that claims the firing, so that no one finds the claim without its lease."""

    def __init__(self, project: LiveProject, scope: LiveScope, name: str, id: str) -> None:
        self.project, self.scope, self.name, self.id = project, scope, name, id
        self.schedule = scope.settings.schedules[name]
        self.done, self._cancelled = threading.Event(), threading.Event()
        self._batch = Batch(project.store, scope.branch)
        self._lease = project.store.leases.take(id)

    @property
    def record(self) -> Firing:
        return self.project.store.firings.get(self.id)

    def start(self, action: Callable[[RunningFiring], object]) -> None:
        threading.Thread(target=self._run, args=[action], name=f"headwater-schedule-{self.name}").start()

    def cancel(self) -> None:
        self._cancelled.set()
        self._batch.cancel()

    def follow(self, begin: Callable[[], Batch]) -> None:
        """Start a batch once no other writes its datasets, and see it to its end."""
        while not self._cancelled.is_set():
            try:
                batch = begin()
            except Busy:
                self._cancelled.wait(_QUEUE_POLL)
                continue
            if batch.group_id:
                self._batch = batch
                with self.project.store.catalog.transaction():
                    self.project.store.firings.attach(self.id, batch.group_id)
            if self._cancelled.is_set():
                batch.cancel()
            batch.wait()
            return
        raise _Cancelled("it was cancelled before its turn came")

    def _run(self, action: Callable[[RunningFiring], object]) -> None:
        store = self.project.store
        try:
            ending = self._attempt(action)
            with store.catalog.transaction():
                store.firings.close(self.id, ending.status, ending.error)
            notify(self.scope, self.name, ending.status, ending.outcome)
        finally:
            self._lease.release()
            try:
                tidy_if_due(self.scope)
            finally:
                store.close()
                self.done.set()

    def _attempt(self, action: Callable[[RunningFiring], object]) -> _Ending:
        scrub = scrubber(self.scope.settings)
        try:
            action(self)
        except BuildFailed as failure:
            return _Ending(failure.batch.status, failure.batch, scrub(str(failure)))
        except _Cancelled as cancelled:
            return _Ending("CANCELLED", cancelled, str(cancelled))
        except HeadwaterError as error:
            return _Ending("FAILED", error, scrub(str(error)))
        except Exception as error:  # no one is watching, so whatever it is must reach the record and the notifications
            message = scrub(f"{type(error).__name__}: {error}")
            return _Ending("FAILED", HeadwaterError(message), message)
        return _Ending("SUCCESS", self._batch, None)


def perform(running: RunningFiring) -> None:
    project, schedule = running.project, running.schedule
    branch = schedule.branch or running.scope.trunk
    options: Any = {"branch": branch, "background": True, "started_by": f"schedule {running.name}"}
    if schedule.keep_going:
        options["keep_going"] = True
    if schedule.maintenance:
        maintain(running.scope)
    elif flow := schedule.flow:
        running.follow(lambda: Flows(project).run(flow, **options).batch)
    elif schedule.propagate:
        running.follow(partial(project.build, dataset_name(schedule.propagate), **options))
        running.follow(partial(project.propagate, dataset_name(schedule.propagate), **options))
    else:
        running.follow(partial(project.build, as_list(schedule.build), **options))


def notify(scope: LiveScope, name: str, status: Status, outcome: Batch | HeadwaterError) -> None:
    schedule = scope.settings.schedules.get(name, Schedule())
    if recipients := as_list(schedule.on_success if status == "SUCCESS" else schedule.on_failure):
        announce(scope, recipients, f"Schedule {name}", outcome)
