"""Builds run in a process of their own, so that the server stays quick beside them and outlives their crashes."""

from __future__ import annotations

import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from headwater.errors import HeadwaterError, Problem, rebuilt
from headwater.project import Project
from headwater.run.processes import Child

_ANSWER = "\x1eanswer "
_MOST_AT_ONCE = 16
_RESTART = 5  # seconds


class Jobs:
    def __init__(self, project: Project) -> None:
        self._root = project.root
        self._children: set[Child] = set()
        self._stopping = threading.Event()
        self._daemon: Child | None = None
        self._starting = threading.Semaphore(_MOST_AT_ONCE)

    def start(self, verb: str, *arguments: Any, **options: Any) -> dict[str, Any]:
        """Call `build`, `propagate`, `rebase`, `flow` or `schedule`, and answer what it starts as soon as it exists."""
        lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        with self._starting, tempfile.TemporaryFile("w+") as request:  # a command line has no room for many targets
            json.dump([verb, arguments, options], request)
            request.seek(0)
            self._spawn(["-m", __name__, str(request.fileno())], lines.put, request.fileno())
            printed = ""
            while (text := lines.get()) is not None and (printed := printed + text).count(_ANSWER) < 2:
                continue
        if text is None:
            raise HeadwaterError(f"the build's process ended before it began: {printed[-500:]}")
        answer: dict[str, Any] = json.loads(printed.split(_ANSWER)[1])
        if "problems" in answer:
            raise rebuilt(answer["kind"], [Problem(*each) for each in answer["problems"]])
        return answer

    def fire_schedules(self, tell: Callable[[str], None]) -> None:
        """Keep a schedule daemon running. One that ends, as it does on broken settings, is started again."""

        def log(text: str | None) -> None:
            if text is not None:
                with suppress(OSError):  # nobody reads the output any more, which must not end the schedules
                    tell(text)
            elif not self._stopping.wait(_RESTART):
                self.fire_schedules(tell)

        self._daemon = self._spawn(["-m", "headwater", "schedule", "daemon"], log)

    def _spawn(self, arguments: list[str], log: Callable[[str | None], None], *descriptors: int) -> Child:
        """`log` gets what the process prints, and then None."""
        self._children.add(child := Child([sys.executable, "-P", "-u", *arguments], self._root, {}, *descriptors))

        def follow() -> None:
            with child:
                child.follow(log)
            self._children.discard(child)
            log(None)

        threading.Thread(target=follow, daemon=True).start()
        return child

    def stop(self) -> None:
        """Cancel what runs, so that it is recorded as cancelled. What lingers dies with this process."""
        self._stopping.set()
        children = list(self._children)
        for child in children:
            child.process.send_signal(signal.SIGTERM)
        if self._daemon:
            try:
                self._daemon.process.wait(0.5)
            except subprocess.TimeoutExpired:  # the first signal lets its firings finish, and the second cancels them
                self._daemon.process.send_signal(signal.SIGTERM)
        for child in children:
            try:
                child.process.wait(5)
            except subprocess.TimeoutExpired:
                child.kill()


def _begin(project: Project, verb: str, arguments: Any, options: Any) -> tuple[Any, Callable[[], object]]:
    """What was started, and how to wait for its end."""
    if verb == "schedule":
        from headwater.automation.schedules.schedules import Schedules, waited

        firing = Schedules(project).start(*arguments, **options)
        return firing.record, lambda: waited([firing])
    if verb == "flow":
        from headwater.automation.flows import Flows

        run = Flows(project).run(*arguments, **options, background=True)
        return run, lambda: run.batch.wait(check=False)
    batch = getattr(project.branches if verb == "rebase" else project, verb)(*arguments, **options, background=True)
    return batch, lambda: batch.wait(check=False)


def main() -> None:
    with open(int(sys.argv[1])) as request:
        verb, arguments, options = json.load(request)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.nice(10)
    project = Project()
    try:
        started, wait = _begin(project, verb, arguments, options)
    except HeadwaterError as error:
        return print(_ANSWER + json.dumps({"kind": type(error).__name__, "problems": error.problems}) + _ANSWER)
    print(_ANSWER + json.dumps(started.as_dict()) + _ANSWER)
    wait()
    return None


if __name__ == "__main__":
    main()
