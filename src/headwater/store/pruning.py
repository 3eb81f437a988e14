"""Deletes old records from the catalog: of collected versions, and of moves, builds, firings, deliveries and calls."""

import json
from collections import defaultdict
from collections.abc import Collection, Set

from headwater import clock
from headwater.store.catalog import Catalog
from headwater.store.past import LATEST, Past
from headwater.store.store import Store

KEPT_SECONDS = 30 * 86400  # or the retention, if that is longer

_AMONG = "IN (SELECT value FROM json_each(?))"


def cutoff(retention: float) -> float:
    return clock.now() - max(retention, KEPT_SECONDS)


def has_records_before(catalog: Catalog, moment: float) -> bool:
    query = "SELECT 1 FROM batches WHERE finished < ?1 UNION ALL SELECT 1 FROM firings WHERE finished < ?1 LIMIT 1"
    return bool(catalog.value(query, [moment]))


def prune(store: Store, past: Past, retention: float, started: float | None, given_up: Set[int], dry_run: bool) -> int:
    """Within gc's transaction, with the other arguments as in `Past.forgettable`. Answers how many records go."""
    catalog, before = store.catalog, cutoff(retention)
    old = past.forgettable(before, started, given_up)
    firings = _old_firings(catalog, before)
    deliveries = [id for (id,) in catalog.rows("SELECT id FROM deliveries WHERE at < ?", [before])]
    batches = _old_batches(store, before, old.builds_in_use, set(firings))
    builds = [id for (id,) in catalog.rows(f"SELECT id FROM builds WHERE batch {_AMONG}", [json.dumps(batches)])]
    # A run's calls have the scopes `ORIGIN/STEP`, and `0` is the character after `/`. A chat model's answers stay.
    calls = (
        "FROM calls WHERE scope IN (SELECT c.scope FROM json_each(?) j CROSS JOIN calls c"
        " ON c.scope >= j.value || '/' AND c.scope < j.value || '0')"
    )
    count: int = catalog.value(f"SELECT count(*) {calls}", [json.dumps(batches)])
    if not dry_run:
        doomed: list[tuple[str, Collection[int | str]]] = [
            (calls, batches),
            (f"FROM logs WHERE build {_AMONG}", builds),
            (f"FROM builds WHERE id {_AMONG}", builds),
            (f"FROM flow_runs WHERE batch {_AMONG}", batches),
            (f"FROM batches WHERE id {_AMONG}", batches),
            (f"FROM firings WHERE id {_AMONG}", firings),
            (f"FROM deliveries WHERE id {_AMONG}", deliveries),
            (f"FROM moves WHERE id {_AMONG}", old.moves),
        ]
        for selection, ids in doomed:
            catalog.rows(f"DELETE {selection}", [json.dumps(ids)])
        if old.versions:
            store.versions.forget(old.versions, old.parents)
    return count + len(old.versions) + len(old.moves) + len(builds) + len(firings) + len(deliveries)


def _old_firings(catalog: Catalog, before: float) -> list[str]:
    """Catching up goes by how far a schedule has got, and not by these."""
    rows = catalog.rows(
        "SELECT id FROM (SELECT id, finished, row_number() OVER (PARTITION BY schedule ORDER BY rowid DESC) AS place"
        " FROM firings) WHERE place > ? AND finished < ?",
        [LATEST, before],
    )
    return [id for (id,) in rows]


def _old_batches(store: Store, before: float, builds_in_use: Set[int], old_firings: Set[str]) -> list[str]:
    """A batch goes whole, and only with all that tells of it: a purge finds what quotes a batch by way of the batch."""
    catalog = store.catalog
    if not (old := {id for (id,) in catalog.rows("SELECT id FROM batches WHERE finished < ?", [before])}):
        return []
    kept = {
        id
        for (id,) in catalog.rows(
            "SELECT id FROM batches WHERE finished IS NULL OR finished >= ?1"
            " UNION SELECT * FROM (SELECT id FROM batches ORDER BY id DESC LIMIT ?2)"
            " UNION SELECT batch FROM builds WHERE id IN (SELECT value FROM json_each(?3))"
            " UNION SELECT about FROM deliveries WHERE at >= ?1"
            " UNION SELECT batch FROM (SELECT batch, row_number() OVER (PARTITION BY flow, name ORDER BY r.rowid DESC)"
            "  AS place FROM flow_runs r JOIN batches g ON g.id = r.batch) WHERE place <= ?2",
            [before, LATEST, json.dumps(list(builds_in_use))],
        )
    }
    for id, batches in catalog.rows("SELECT id, batches FROM firings"):
        if id not in old_firings:
            kept.update(batches.split())
    companions, waiting = _companions(store, old), list(kept)
    while waiting:
        more = companions.get(waiting.pop(), set()) - kept
        kept |= more
        waiting += more
    return list(old - kept)


def _companions(store: Store, old: Set[str]) -> dict[str, set[str]]:
    """For each run of a flow, what must stay with it so that a resume repeats nothing.

    That is the runs which resume one another, and the old batches and runs that its steps started.
    """
    catalog = store.catalog
    found: dict[str, set[str]] = defaultdict(set)
    for batch, origin in catalog.rows("SELECT batch, origin FROM flow_runs"):
        found[batch].add(origin)
        found[origin].add(batch)
    for scope, inner_run in catalog.rows("SELECT scope, result FROM calls WHERE key LIKE 'flow %'"):
        found[scope.partition("/")[0]].add(inner_run)
    # A batch records only the name of the flow that started it, so its time must tell which run that was.
    events = catalog.rows(
        "SELECT 'flow ' || r.flow, g.started, 0, g.id, g.finished FROM flow_runs r JOIN batches g ON g.id = r.batch"
        " UNION ALL SELECT started_by, started, 1, id, NULL FROM batches WHERE started_by LIKE 'flow %' ORDER BY 2, 3"
    )
    running: dict[str, dict[str, float | None]] = defaultdict(dict)  # by flow: when each of its runs ends
    for flow, moment, is_started_by_it, batch, finished in events:
        running[flow] = {run: end for run, end in running[flow].items() if end is None or end >= moment}
        if not is_started_by_it:
            running[flow][batch] = finished
        elif batch in old:
            for run in running[flow]:
                found[run].add(batch)
    return found
