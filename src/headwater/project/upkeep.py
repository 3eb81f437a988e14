"""Keeping the store small."""

from contextlib import suppress

from headwater import clock
from headwater.errors import HeadwaterError, Refusal
from headwater.kinds import KINDS
from headwater.names import DatasetName
from headwater.plan.history import is_history
from headwater.project.scope import Scope
from headwater.store import TRUNK, Store
lazy from headwater.store.collection import Collected, collect, tidy

_TIDIED = "last tidied"
_TIDY_EVERY = 86400  # seconds


def gc(here: Scope, retention: str | float | None, orphans: bool, dry_run: bool, yes: bool) -> Collected:
    """The store is shared by all branches, so it is the trunk's settings and code that count."""
    trunk = Scope(here.root, here.store, here.trunk)
    seconds = clock.seconds(trunk.settings.retention if retention is None else retention)
    dropped, kept = _drop_orphans(trunk, dry_run, yes) if orphans else ([], [])
    result = free_unused(here.store, seconds, dry_run)
    result.orphans, result.kept_orphans = list(dropped), list(kept)
    return result


def free_unused(store: Store, retention: float, dry_run: bool = False) -> Collected:
    return collect(store, retention, dry_run, keep_previous_of=_kinds_that_bring_data_in())


def tidy_if_due(scope: Scope) -> None:
    """Once a day, so that a project which builds unattended does not grow for ever. Call it with no lease held."""
    catalog = scope.store.catalog

    def is_due() -> bool:
        return abs(clock.now() - float(catalog.remembered(_TIDIED) or 0)) >= _TIDY_EVERY

    with suppress(HeadwaterError, OSError):  # it is tried again tomorrow, and `gc` says what is wrong
        if not is_due():
            return
        with catalog.transaction():
            if not is_due():  # another process was first
                return
            catalog.remember(_TIDIED, str(clock.now()))
        tidy(scope.store, clock.seconds(scope.settings.retention), _kinds_that_bring_data_in())


def _kinds_that_bring_data_in() -> list[str]:
    return [each.kind for each in KINDS if each.brings_data_in]


def _drop_orphans(trunk: Scope, dry_run: bool, with_history: bool) -> tuple[list[DatasetName], list[DatasetName]]:
    """Answers those that were dropped, and those that were kept for their history."""
    trunk.must_be_writable()
    if broken := [problem for each in trunk.graph.transforms if each.might_read for problem in each.problems]:
        raise Refusal.of(broken)  # a file that cannot be read may still make what looks like an orphan
    names = sorted(trunk.store.branches.datasets(TRUNK) - trunk.graph.producers.keys())
    pointers = trunk.store.branches.pointers(TRUNK, names)
    kept = [] if with_history else sorted(name for name, each in pointers.items() if is_history(each.version, None))
    dropped = [name for name in names if name not in kept]
    if dropped and not dry_run:
        with trunk.store.catalog.transaction():
            trunk.store.branches.drop(TRUNK, dropped)
    return dropped, kept
