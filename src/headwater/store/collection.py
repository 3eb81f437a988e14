"""gc: frees what neither a branch nor the latest backup needs. It is safe beside running builds and readers.

It then prunes the catalog's old records. `tidy` is the part of it that may run without being asked.
"""

import contextlib
import json
import os
import shutil
import time
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field

from headwater import clock
from headwater.store import needs, pruning
from headwater.store.damage import broken_history
from headwater.store.files.interface import ListedFile
from headwater.store.needs import CHECKOUTS
from headwater.store.past import Past
from headwater.store.store import Store

_ABANDONED = 3600  # seconds after which a file that was being written aside has no writer any more

# Each move ends when the next move of the same pointer begins.
_KEPT = """
    WITH RECURSIVE
    stays AS (SELECT *, lead(at) OVER (PARTITION BY branch, dataset ORDER BY id) AS ended FROM moves),
    kept(id) AS (
        SELECT version FROM pointers
        UNION SELECT version FROM stays WHERE ended >= :cutoff
        UNION SELECT id FROM versions WHERE created >= :cutoff AND NOT collected
        UNION SELECT value FROM json_each(:in_use)
        UNION SELECT id FROM versions WHERE dataset IN (SELECT value FROM json_each(:broken)) AND NOT collected
        UNION SELECT (  -- the previous version of a dataset whose data may be gone from where it came
            SELECT m.version FROM moves m WHERE m.branch = p.branch AND m.dataset = p.dataset
            AND m.version <> p.version ORDER BY m.id DESC LIMIT 1
        ) FROM pointers p JOIN versions v ON v.id = p.version JOIN builds b ON b.id = v.build
        WHERE b.kind IN (SELECT value FROM json_each(:keep_previous_of))
        UNION SELECT i.value FROM kept JOIN versions v USING (id), json_each(v.inputs) i WHERE v.kind = 'view'
    )
    SELECT id FROM kept WHERE id IS NOT NULL
"""


@dataclass
class Collected:
    versions: int = 0
    files: int = 0
    bytes: int = 0
    log_lines: int = 0
    leftovers: int = 0
    records: int = 0  # of versions, moves, builds, firings, deliveries and calls
    orphans: list[str] = field(default_factory=list)
    kept_orphans: list[str] = field(default_factory=list)  # they hold history, and nobody has said yes
    broken_history: list[str] = field(default_factory=list)  # datasets that have lost files, and so keep every version
    dry_run: bool = False


def collect(store: Store, retention: float, dry_run: bool, keep_previous_of: Sequence[str]) -> Collected:
    """`keep_previous_of` names the kinds of step whose datasets also keep the version before their present one."""
    result = Collected(dry_run=dry_run)
    if not store.catalog.exists():
        return result
    store.builds.reap()
    result.broken_history = list(broken_history(store))
    with contextlib.ExitStack() as until_deleted:
        with store.catalog.transaction():  # the catalog first, then the guard: the order in which a batch takes them
            until_deleted.enter_context(store.leases.guard(exclusive=True))
            leases, on_disk = store.leases.survey(), store.files.listing()
            started, cutoff = leases.oldest_start, clock.now() - retention
            given_up, needed = _give_up(store, on_disk, cutoff, started, keep_previous_of, (), result)
            result.records = pruning.prune(store, Past(store.catalog), retention, started, given_up, dry_run)
        doomed = {name: file.size for name, file in on_disk.items() if name not in needed}
        leftovers = _half_written(store.home)
        if leases.oldest_start is None:  # else one of those running may be reading a checkout
            unused = _older_than(max(retention, _ABANDONED), os.path.join(store.home, CHECKOUTS))
            leftovers += [path for path in unused if os.path.relpath(path, store.home) not in needed]
        result.files, result.bytes = len(doomed), sum(doomed.values())
        result.leftovers = len(leases.abandoned) + len(leftovers)
        if not dry_run:  # only now that the catalog names none of them: a crash here leaves litter, and no hole
            store.files.delete(doomed)
            for name in leases.abandoned:
                store.leases.clear(name)
            for path in leftovers:
                _remove(path)
    if not dry_run:
        _forget_variables(store)
    return result


def tidy(store: Store, retention: float, keep_previous_of: Sequence[str]) -> None:
    """Prune, and free the versions that are as old as what is pruned, except those that could not be made again.

    It deletes no file but theirs. One that the catalog does not name may be the history of a catalog that was replaced.
    """
    cutoff = pruning.cutoff(retention)
    store.builds.reap()
    if not pruning.has_records_before(store.catalog, cutoff):
        return
    result = Collected(broken_history=list(broken_history(store)))
    with contextlib.ExitStack() as until_deleted:
        with store.catalog.transaction():
            until_deleted.enter_context(store.leases.guard(exclusive=True))
            started, on_disk, past = store.leases.survey().oldest_start, store.files.listing(), Past(store.catalog)
            spared = past.irreplaceable(cutoff) | past.latest() | past.last_read()
            given_up, needed = _give_up(store, on_disk, cutoff, started, keep_previous_of, spared, result)
            doomed = (needs.needed_by(store.catalog, given_up) & on_disk.keys()) - needed
            pruning.prune(store, past, retention, started, given_up, dry_run=False)
        store.files.delete(doomed)


def _forget_variables(store: Store) -> None:
    """The first release kept the values of variables, with each view and each run of a flow."""
    catalog, place = store.catalog, "'$[2].view.variables'"
    views = f"kind = 'view' AND collected AND json_extract(body, {place}) <> '{{}}'"
    if store.flows.has_unmasked_variables() or catalog.value(f"SELECT 1 FROM versions WHERE {views}"):
        with catalog.erasing():
            catalog.rows(f"UPDATE versions SET body = json_remove(body, {place}) WHERE {views}")
            store.flows.mask_variables()


def _give_up(
    store: Store,
    on_disk: Mapping[str, ListedFile],
    cutoff: float,
    started: float | None,
    keep_previous_of: Sequence[str],
    spared: Collection[int],
    result: Collected,
) -> tuple[set[int], set[str]]:
    """Mark versions as collected. Answers those, and the names of all that is still needed.

    `started` is when the oldest running batch or reader began. All that it can have seen or written since stays.
    """
    catalog, files = store.catalog, needs.file_lists(store.catalog)
    touched = {name for name, file in on_disk.items() if started is not None and file.last_used >= started}
    backed_up = {name for (name,) in catalog.rows("SELECT file FROM backed_up")}
    in_use = [*spared, *needs.made_only_of(catalog, files, touched)]
    in_use += needs.made_only_of(catalog, files, backed_up)  # so a rollback can reach them too
    given = {
        "cutoff": cutoff if started is None else min(cutoff, started),
        "in_use": json.dumps(in_use),
        "broken": json.dumps(result.broken_history),
        "keep_previous_of": json.dumps(keep_previous_of),
    }
    kept = {id for (id,) in catalog.rows(_KEPT, given)}
    if started is not None and (views := _within_reach(store, [id for id in files if files[id] == "[]"], kept)):
        kept = {id for (id,) in catalog.rows(_KEPT, given | {"in_use": json.dumps(in_use + views)})}
    given_up = files.keys() - kept
    old_logs = "FROM logs WHERE build IN (SELECT id FROM builds WHERE finished < ?)"
    result.versions, result.log_lines = len(given_up), catalog.value(f"SELECT count(*) {old_logs}", [cutoff])
    if not result.dry_run:
        when = time.time()  # by the clock of leases: a batch that began earlier may yet reuse one
        catalog.each("UPDATE versions SET collected = ? WHERE id = ?", [(when, id) for id in given_up])
        catalog.rows(f"DELETE {old_logs}", [cutoff])
    needed = touched | backed_up | needs.needed_by(catalog, kept & files.keys())
    if result.broken_history:  # some of its rows may yet be read out of a file that doctor has set aside
        needed.update(name for name in on_disk if name.endswith(".damaged"))
    return given_up, needed


def _within_reach(store: Store, without_files: Sequence[int], kept: Set[int]) -> list[int]:
    """Of these views and the like, oldest first, those that may be in use. They have no file that would show it.

    A batch or a reader comes to one only by way of inputs with the digests that it was made from.
    """
    if not (candidates := [id for id in without_files if id not in kept]):
        return []
    rows = store.catalog.rows("SELECT id, digest, inputs FROM versions")
    digests, inputs = {id: digest for id, digest, _ in rows}, {id: text for id, _, text in rows}
    at_hand, found = {digests.get(id) for id in kept}, []
    for id in candidates:
        if all(digests.get(each) in at_hand for each in json.loads(inputs[id]).values()):
            at_hand.add(digests[id])
            found.append(id)
    return found


def _half_written(home: str) -> list[str]:
    """What crashes left of new catalogs and of the cache's files."""
    catalogs = [path for path in _older_than(_ABANDONED, home) if ".new" in os.path.basename(path)]
    caches = [path for path in _older_than(_ABANDONED, os.path.join(home, "cache")) if not path.endswith(".json")]
    return catalogs + caches


def _older_than(seconds: float, folder: str) -> list[str]:
    found = []
    with contextlib.suppress(FileNotFoundError):
        for entry in os.scandir(folder):
            if time.time() - entry.stat().st_mtime > seconds:
                found.append(entry.path)
    return found


def _remove(path: str) -> None:
    """A folder is renamed first, so that no one finds half a checkout."""
    with contextlib.suppress(FileNotFoundError):
        if os.path.isdir(path):
            os.rename(path, moved := os.path.join(os.path.dirname(path), f"{os.urandom(8).hex()}.new"))
            shutil.rmtree(moved, ignore_errors=True)
        else:
            os.unlink(path)
