"""Moving a pointer back, and holding it there."""

from __future__ import annotations

from headwater.errors import Refusal
from headwater.project.view import View
from headwater.store import Pointer, Version


def _pointer(view: View, name: str) -> Pointer:
    view.store.builds.refuse_if_busy(view.key, [name])
    if not (pointer := view.store.branches.pointers(view.key, [name]).get(name)):
        view.graph.producer(name)
        raise Refusal(f"`{name}` was never built", "there is nothing to roll back")
    return pointer


def roll_back(view: View, name: str, to: int | None) -> Version:
    view.must_be_writable()
    store = view.store
    with store.catalog.transaction():
        pointer = _pointer(view, name)
        version = store.versions.get(_previous(view, pointer.version) if to is None else to)
        hint = f"`headwater history {name}` lists its versions"
        if version is None or version.dataset != name:
            raise Refusal(f"`{name}` has no version {to}", hint)
        if to is not None and all(move.version != to for move in store.branches.moves(view.key, name)):
            raise Refusal(f"version {to} of `{name}` was never on {view.branch}", f"{hint}; `promote` takes a branch's")
        if version.collected or not store.files.is_whole(version):
            raise Refusal(f"version {version.id} of `{name}` is no longer stored", hint)
        store.branches.note(view.key)
        store.branches.move(view.key, version, pointer, "rollback")
        if not pointer.held:
            store.branches.hold(view.key, name, pointer.version.recipe["code"])
    return version


def _previous(view: View, present: Version) -> int:
    """Rollbacks undo moves: a second goes further back, and none returns to a version that an earlier one left."""
    arrivals: list[int | None] = []
    for move in view.store.branches.moves(view.key, present.dataset):
        if move.cause == "rollback" and move.version in arrivals:
            while arrivals.pop() != move.version:
                continue
        arrivals.append(move.version)
    for id in reversed(arrivals):
        if id and id != present.id:
            return id
    raise Refusal(f"`{present.dataset}` has no earlier version", f"see `headwater history {present.dataset}`")


def release(view: View, name: str) -> Version:
    view.must_be_writable()
    with view.store.catalog.transaction():
        pointer = _pointer(view, name)
        if not pointer.held:
            hint = (
                f"the hold is {view.trunk}'s: add --branch {view.trunk}"
                if pointer.held_on_trunk
                else "`headwater ls` shows holds"
            )
            raise Refusal(f"`{name}` is not held on {view.branch}", hint)
        view.store.branches.hold(view.key, name, None)
    return pointer.version
