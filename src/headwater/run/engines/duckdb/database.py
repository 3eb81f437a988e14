"""DuckDB, set up so that a result depends on nothing but the step's own inputs."""

import os
import threading
from collections.abc import Callable
from typing import Any

import _duckdb as duckdb  # the engine alone: see `Namespace.cursor`

from headwater.config import Settings, extensions
from headwater.errors import StepError
from headwater.scan.sql import dialect_macros
from headwater.sql_text import literal
from headwater.store import Store

_BYTES_PER_THREAD = 125_000_000  # with less, a sort may run out of memory rather than spill


class DuckDatabase:
    """One database, so that all its sessions share one memory limit and spill to `scratch` past it."""

    def __init__(self, store: Store, settings: Settings, scratch: str) -> None:
        self.store, self.settings, self.scratch = store, settings, scratch
        config: dict[str, Any] = {
            **extensions.CONFIG,
            "pandas_analyze_sample": 2**62,  # every row, or a late value is rounded to the type of the early ones
            "python_enable_replacements": False,
            "temp_directory": self.aside(".spill"),
        }
        if not settings.extensions:  # then nothing is remote, and to hand each read to a thread is a tenth of a step
            config["async_threads"] = 0
        self.connection = duckdb.connect(config=config)
        extensions.load(self.connection, settings.extensions)
        if settings.memory_limit:
            try:
                self.connection.execute(f"SET GLOBAL memory_limit = {literal(settings.memory_limit)}")
                fit = f"parse_formatted_bytes(current_setting('memory_limit')) // {_BYTES_PER_THREAD}"
                self.connection.execute(f"SET GLOBAL threads = greatest(1, least(current_setting('threads'), {fit}))")
            except duckdb.Error:
                message = f"`{settings.memory_limit}` cannot be the `memory_limit`"
                raise StepError(message, "write it like 500MB or 4GB", "headwater.toml") from None
        # These follow the machine unless pinned, and a plain SET would not reach a cursor.
        self.connection.execute(
            f"SET GLOBAL TimeZone = {literal(settings.timezone)}; SET GLOBAL Calendar = 'gregorian'"
        )
        self.opened: set[str] = set()  # the files of every version that was selected
        self._lock = threading.Lock()
        self._has_dialect_macros = False
        self._aggregates: frozenset[str] = frozenset()

    def aside(self, extension: str = "") -> str:
        """A new path in scratch space."""
        return f"{self.scratch}/{os.urandom(8).hex()}{extension}"

    def define_dialect_macros(self) -> None:
        """Only translated SQL calls them, so they are not defined until some does."""
        with self._lock:
            if not self._has_dialect_macros:
                self.connection.execute(dialect_macros.definitions())
                self._has_dialect_macros = True

    def aggregates(self, ask: Callable[[], frozenset[str]]) -> frozenset[str]:
        """The aggregate functions. To `ask` takes 25 ms, so that is done once."""
        with self._lock:
            self._aggregates = self._aggregates or ask()
            return self._aggregates

    def close(self) -> None:
        self.connection.close()
