"""What one running server holds."""

from __future__ import annotations

import getpass
import os
import time
from collections.abc import Sequence
from typing import Any

from headwater import clock, config
from headwater.errors import Refusal
from headwater.project import Project
from headwater.server.jobs import Jobs
from headwater.server.polls import Polls
from headwater.server.surveys import Surveys
from headwater.store.tokens import Token, hashed, new_secret


class Site:
    def __init__(self, project: Project, hosts: Sequence[str] = ()) -> None:
        self.project = project
        self.hosts = {"localhost", "127.0.0.1", "::1", *(host.lower() for host in hosts)}
        self.jobs, self.surveys, self.polls = Jobs(project), Surveys(project), Polls(project.store.catalog)
        self.starters_secret = new_secret()  # an owner's, stored nowhere, and so good for as long as this server runs
        self.tasks: dict[str, dict[str, Any]] = {}
        self._starter = Token(_user(), "owner", clock.now())
        self._settings: tuple[float, config.Settings] | None = None

    def holder(self, secret: str) -> Token | None:
        return self._starter if hashed(secret) == hashed(self.starters_secret) else self.project.tokens.holder(secret)

    def settings(self) -> config.Settings:
        """The working tree's. Broken ones count as none, which opens nothing to anyone."""
        if not self._settings or time.monotonic() - self._settings[0] > 0.05:
            try:
                loaded = config.load(self.project.root, self.project.store.home)
            except Refusal:
                loaded = config.Settings()
            self._settings = time.monotonic(), loaded
        return self._settings[1]

    def is_public(self) -> bool:
        return self.settings().public

    @property
    def name(self) -> str:
        return self.settings().name or os.path.basename(self.project.root)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "owner"
