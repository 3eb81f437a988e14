"""Data branches. They move pointers, and never copy data."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from headwater import clock
from headwater.errors import Refusal, did_you_mean
from headwater.plan import Request
from headwater.project import building
from headwater.project.batches import Batch
from headwater.project.building import BuildOptions
from headwater.project.merging import Merge
from headwater.project.view import View
from headwater.store import TRUNK, Store
from headwater.transforms import dataset_of


@dataclass
class BranchSummary:
    name: str
    trunk: bool
    current: bool
    datasets: int  # those that it has its own pointer for
    changed: int
    pinned: int
    created: float | None

    def as_dict(self) -> dict[str, Any]:
        return vars(self) | {"created": clock.iso(self.created)}


class Branches:
    """`project.branches`."""

    def __init__(self, root: str, store: Store) -> None:
        self._root, self._store = root, store

    def _view(self, branch: str | None, doing: str, must_exist: bool = True) -> View:
        view = View(self._root, self._store, branch)
        if view.key == TRUNK:
            raise Refusal(f"`{view.branch}` is the trunk, which cannot be {doing}", "name another branch")
        if must_exist and view.key not in (known := self._store.branches.names()):
            hint = did_you_mean(view.branch, known, "a data branch begins with a fork, or with a build on it")
            raise Refusal(f"there is no data branch `{view.branch}`", hint)
        return view

    def _lineage(self, view: View, root: str | None) -> set[str] | None:
        """All that lies downstream of the root, and all that it or any of those is made from."""
        if root is None:
            return None
        name, graph = dataset_of(root), view.graph
        if name not in graph.producers and name in self._store.branches.datasets(view.key):
            return {name}
        walked = graph.walk([graph.producer(name), *graph.below(name)], "upstream")
        return {output for each in walked for output in each.outputs}

    def fork(self, name: str, root: str | None = None) -> int:
        """Pin the trunk's present versions of the root's lineage, or of everything, and count them."""
        view = self._view(name, "forked", must_exist=False)
        lineage = self._lineage(view, root)
        with self._store.catalog.transaction():
            self._store.builds.refuse_if_busy(view.key, lineage)
            self._store.catalog.remember("trunk", view.trunk)
            return self._store.branches.fork(view.key, lineage)

    def merge(self, name: str | None = None) -> Merge:
        """Give the trunk what the branch has built: all of it, or if anything stands in the way, nothing."""
        return self._merge(self._view(name, "merged"), None)

    def promote(self, dataset: str, source: str) -> Merge:
        view, name = self._view(source, "promoted from"), dataset_of(dataset)
        if name not in (own := self._store.branches.own(view.key)):
            hint = did_you_mean(name, own, f"build it there first: `headwater build {name} --branch {view.branch}`")
            raise Refusal(f"{view.branch} has no version of its own of `{name}`", hint)
        return self._merge(view, [name])

    def _merge(self, view: View, only: Collection[str] | None) -> Merge:
        return Merge(View(self._root, self._store, view.trunk), view.key, only).run()

    def rebase(self, name: str | None = None, **options: Unpack[BuildOptions]) -> Batch:
        """Take the trunk's present data, and rebuild what needs it."""
        building.refuse_unknown(options, BuildOptions)
        view = self._view(name, "rebased")
        targets = [each for each in self._store.branches.own(view.key) if each in view.graph.producers]
        request = Request(targets, by_name=False)

        def look() -> View:
            return View(self._root, self._store, view.branch, options.get("vars"))

        if targets:
            building.plan(look(), request, options)  # if the build would be refused, nothing changes
        with self._store.catalog.transaction():
            self._store.builds.refuse_if_busy(view.key, None)
            self._store.branches.rebase(view.key)
        return building.build(look, request, options) if targets else Batch(self._store, view.branch)

    def drop(self, name: str, root: str | None = None) -> int:
        """Forget the branch, or its part in the root's lineage, and count the pointers. gc frees the data later."""
        view = self._view(name, "dropped")
        lineage = self._lineage(view, root)
        with self._store.catalog.transaction():
            self._store.builds.refuse_if_busy(view.key, lineage)
            return self._store.branches.drop(view.key, lineage)

    def list(self) -> Sequence[BranchSummary]:
        view = View(self._root, self._store)
        return [
            BranchSummary(name or view.trunk, name == TRUNK, name == view.key, datasets, changed, pinned, created)
            for name, created, datasets, changed, pinned in self._store.branches.summaries()
        ]
