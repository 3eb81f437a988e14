"""The state of every dataset, worked out once for all who ask."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, field
from typing import Any

from headwater.project import Project
from headwater.project.datasets import Dataset, survey
from headwater.project.view import View

_QUICK = (
    0.03  # seconds: a project that is surveyed in less is surveyed anew for each caller who finds no survey under way
)
_REST = 4  # a larger one is left for this many times as long as that took
_MOST_BRANCHES = 16


@dataclass
class Survey:
    view: View
    datasets: dict[str, Dataset]
    began: float
    cost: float
    rendered: dict[Any, bytes] = field(default_factory=dict)  # answers made from it


class Surveys:
    """Each survey scans the code as it is then, so a saved file shows with no restart."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._latest: dict[str | None, Survey] = {}
        self._lock = threading.Lock()

    def get(self, branch: str | None) -> Survey:
        asked, known = time.monotonic(), self._latest.get(branch)
        if known and known.cost > _QUICK and (age := asked - known.began) < max(5, 4 * _REST * known.cost):
            if age > _REST * known.cost and not self._lock.locked():
                threading.Thread(target=self._renew_quietly, args=[branch, asked], daemon=True).start()
            return known
        return self._renew(branch, asked)

    def forget(self) -> None:
        self._latest = {}

    def _renew(self, branch: str | None, asked: float) -> Survey:
        with self._lock:
            if (known := self._latest.get(branch)) and known.began + known.cost >= asked:
                return known
            began, working, view = time.monotonic(), time.thread_time(), self._project.view(branch)
            datasets = {each.name: each for each in survey(view)}
            others = list(self._latest.items())[-_MOST_BRANCHES:]
            self._latest = dict(
                [*others, (branch, made := Survey(view, datasets, began, time.thread_time() - working))]
            )
            return made

    def _renew_quietly(self, branch: str | None, asked: float) -> None:
        try:
            self._renew(branch, asked)
        except Exception:  # the next caller surveys for itself, and so is told
            self.forget()
