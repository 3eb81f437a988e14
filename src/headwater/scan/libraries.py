"""The versions of installed libraries, which are part of the code that uses them."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from functools import cached_property, partial

from headwater import digests
from headwater.cache import Cache


def _canonical(name: str) -> str:
    return name.lower().replace("-", "_").replace(".", "_")


class Libraries:
    """importlib.metadata is too slow to ask on every command, so versions come from the names of its folders."""

    def __init__(self, home: str) -> None:
        self._home = home
        self.versions: dict[str, str] = {}
        for folder in sys.path:
            if os.path.isdir(folder):
                for entry in os.listdir(folder):
                    if entry.endswith((".dist-info", ".egg-info")):
                        name, _, version = entry.rpartition(".")[0].partition("-")
                        self.versions.setdefault(_canonical(name), version)
        self.engine = {"duckdb": self.versions.get("duckdb", "")}
        self.spark = {"pyspark": self.versions.get("pyspark") or self.versions.get("pyspark_client", "")}

    @cached_property
    def _cache(self) -> Cache:
        return Cache(self._home, "libraries", digests.of_value(self.versions))

    def reached_from(self, modules: Iterable[str]) -> dict[str, str]:
        """The libraries that provide these top-level modules, and all that those require."""
        found = {"python": f"{sys.version_info.major}.{sys.version_info.minor}", **self.engine}
        for module in modules:
            if module not in sys.stdlib_module_names and module not in ("headwater", "duckdb"):
                names = self._cache.remember(module, partial(self._required, module))
                found.update((name, self.versions[name]) for name in names)
        return found

    def _required(self, module: str) -> list[str]:
        from importlib import metadata

        providers = self._cache.remember("", lambda: dict(metadata.packages_distributions()))
        names, waiting = set(), list(providers.get(module, ()))
        while waiting:
            name = _canonical(waiting.pop())
            if name in self.versions and name not in names:
                names.add(name)
                needs = [need for need in metadata.requires(name) or () if not re.search(r"extra\s*==", need)]
                waiting += [re.split(r"[^\w.-]", need)[0] for need in needs]
        return sorted(names)

    def save(self) -> None:
        if "_cache" in self.__dict__:
            self._cache.save()
