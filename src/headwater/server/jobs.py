"""Builds run in a process of their own, so that the server stays quick beside them and outlives their crashes."""

from __future__ import annotations

import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

from headwater import errors
from headwater.errors import HeadwaterError, Problem, Refusal
from headwater.project import Project
from headwater.run.processes import Child

_ANSWER = "\x1eanswer "
_MOST_AT_ONCE = 16


class Jobs:
    def __init__(self, project: Project) -> None:
        self._root = project.root
        self._children: set[Child] = set()
        self._starting = threading.Semaphore(_MOST_AT_ONCE)

    def start(self, verb: str, *arguments: Any, **options: Any) -> dict[str, Any]:
        """Call `build`, `propagate`, `rebase`, `flow` or `schedule`, and answer what it starts as soon as it exists."""
        lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        with self._starting:
            self.spawn(["-m", __name__, json.dumps([verb, arguments, options])], lines.put)
            printed = ""
            while (text := lines.get()) is not None and not (printed := printed + text).endswith(_ANSWER):
                continue
        if text is None:
            raise HeadwaterError(f"the build's process ended before it began: {printed[-500:]}")
        answer: dict[str, Any] = json.loads(printed.removesuffix(_ANSWER).rpartition(_ANSWER)[2])
        if "problems" in answer:
            kind = getattr(errors, answer["kind"])
            error: HeadwaterError = kind("")
            error.problems = [Problem(*each) for each in answer["problems"]]
            raise error
        return answer

    def spawn(self, arguments: list[str], log: Any) -> None:
        """`log` gets what the process prints, and then None."""
        self._children.add(child := Child([sys.executable, "-P", "-u", *arguments], self._root, {}))

        def follow() -> None:
            with child:
                child.follow(log)
            self._children.discard(child)
            log(None)

        threading.Thread(target=follow, daemon=True).start()

    def stop(self) -> None:
        """Cancel what runs, so that it is recorded as cancelled. What lingers dies with this process."""
        children = list(self._children)
        for child in children:
            child.process.send_signal(signal.SIGTERM)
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
    verb, arguments, options = json.loads(sys.argv[1])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.nice(10)
    project = Project()
    try:
        started, wait = _begin(project, verb, arguments, options)
    except HeadwaterError as error:
        kind = type(error) if isinstance(error, Refusal) else HeadwaterError
        return print(_ANSWER + json.dumps({"kind": kind.__name__, "problems": error.problems}) + _ANSWER)
    print(_ANSWER + json.dumps(started.as_dict()) + _ANSWER)
    wait()
    return None


if __name__ == "__main__":
    main()
