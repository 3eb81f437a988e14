"""purge: erases versions, and all else in the store that may hold their rows.

An erased version leaves a row with no values in it: its id, times, counts, digests and inputs. So history and merges
still make sense, and a purge that was cut short finds the same datasets and files when it is run again.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from headwater.errors import Busy, HeadwaterError
from headwater.names import DatasetName
from headwater.records import record
from headwater.store import quotes
from headwater.store.flows import CallResult
from headwater.store.lineage import only_dataset_reads
from headwater.store.quotes import Quotes
from headwater.store.states import NO_STATE
from headwater.store.store import Store
from headwater.store.versions import Version


@record(kw_only=True)
class Erasure:
    """All that a purge removes. It is worked out first, with no lock held."""

    as_of: object  # from `state_of`
    versions: Sequence[Version]
    file_marks: Mapping[int, Mapping[str, str]]  # for each of them, the digests that replace its recipe's `files`
    pointers: Mapping[str, Sequence[DatasetName]]  # to drop, by branch
    quotes: Quotes
    answers: Sequence[CallResult]
    kept_files: Collection[str]
    kept_checkouts: Collection[str]  # their paths


class PastMove(NamedTuple):
    branch: str
    dataset: DatasetName
    version: int | None  # None where the pointer was dropped
    build: int | None


class PastBuild(NamedTuple):
    id: int
    branch: str
    kind: str
    outputs: list[DatasetName]


def state_of(store: Store) -> object:
    """A value that changes with each batch that starts or ends, and each pointer that moves."""
    batches = store.catalog.rows("SELECT count(*), count(finished) FROM batches")
    return batches, store.branches.last_move()


def refuse_if_in_use(store: Store) -> None:
    if store.leases.survey().oldest_start is not None:
        raise Busy(
            "a build or a reader is using the store, and may hold the rows that are to be erased",
            "wait for it to end, or stop it with `headwater builds cancel`; then purge again",
        )


def all_moves(store: Store) -> list[PastMove]:
    """Oldest first."""
    return list(
        map(PastMove._make, store.catalog.rows("SELECT branch, dataset, version, build FROM moves ORDER BY id"))
    )


def all_builds(store: Store) -> list[PastBuild]:
    rows = store.catalog.rows("SELECT b.id, g.branch, b.kind, b.outputs FROM builds b JOIN batches g ON g.id = b.batch")
    return [PastBuild(id, branch, kind, json.loads(outputs)) for id, branch, kind, outputs in rows]


def is_erased(version: Version) -> bool:
    return version.collected and not version.fingerprint and not version.columns


def files_to_keep(erased: Iterable[Version], others: Iterable[Version]) -> set[str]:
    """What gc has given up of other datasets is still theirs, as a backup may need it."""
    in_use: set[str] = set()
    given_up: set[str] = set()
    for version in others:
        (given_up if version.collected else in_use).update(file["name"] for file in version.files)
    return in_use | (given_up - {file["name"] for version in erased for file in version.files})


def checkouts_read_by(store: Store, views: Iterable[Version]) -> dict[str, set[DatasetName]]:
    """Each folder directly under `checkouts/` in which one of them has a file, with the names of those views."""
    checkouts = os.path.join(store.home, "checkouts", "")
    found: dict[str, set[DatasetName]] = {}
    for version in views:
        for files in version.view.matches.values() if version.view else ():
            for path in files.values():
                if path.startswith(checkouts):
                    folder = checkouts + path.removeprefix(checkouts).partition(os.sep)[0]
                    found.setdefault(folder, set()).add(version.dataset)
    return found


def erase(store: Store, erasure: Erasure) -> None:
    """The catalog goes first, so a crash leaves files that nothing names, and never a version that lacks its own."""
    with contextlib.ExitStack() as until_deleted:
        with store.catalog.transaction():  # the catalog first, then the guard: the order in which a batch takes them
            until_deleted.enter_context(store.leases.guard(exclusive=True))
            refuse_if_in_use(store)
            if state_of(store) != erasure.as_of:
                raise Busy("another command changed the store while the purge was worked out", "purge again")
            _erase_records(store, erasure)
        _erase_leftovers(store, erasure.kept_checkouts)
        store.files.erase_all_but(erasure.kept_files)
    # Only without the guard: a batch that waits for that holds the catalog.
    if not store.catalog.erase_traces():
        raise HeadwaterError(
            "another program is in the middle of reading the catalog, so erased text is still in its files",
            "close that program, and purge again",
            store.catalog.location,
        )


def _erase_records(store: Store, erasure: Erasure) -> None:
    catalog = store.catalog
    for branch, datasets in erasure.pointers.items():
        store.branches.drop(branch, datasets)
    ids = json.dumps([version.id for version in erasure.versions])
    store.versions.erase(
        [_emptied(each, erasure.file_marks[each.id]) for each in erasure.versions if not is_erased(each)]
    )
    catalog.rows("DELETE FROM rejections WHERE version IN (SELECT value FROM json_each(?))", [ids])
    kept = json.dumps(list(erasure.kept_files))
    catalog.rows("DELETE FROM backed_up WHERE file NOT IN (SELECT value FROM json_each(?))", [kept])
    quotes.erase(store, erasure.quotes)
    store.flows.forget_results(erasure.answers)


def _emptied(version: Version, file_marks: Mapping[str, str]) -> Version:
    """With only what is named here. The name of a column or of a source file may be a person's too."""
    return replace(
        version,
        columns=[],
        files=[{"name": file["name"], "bytes": file["bytes"]} for file in version.files],
        view=None,
        read_notes=None,
        state=NO_STATE,
        observed=only_dataset_reads(version.observed)._replace(is_incremental=version.observed.is_incremental),
        recipe={**version.recipe, "files": dict(file_marks)},
    )


def _erase_leftovers(store: Store, kept_checkouts: Collection[str]) -> None:
    """Unlike gc, this fails where it cannot delete."""
    half_made = [path for path in _entries(store.home) if ".new" in os.path.basename(path)]
    checkouts = [path for path in _entries(os.path.join(store.home, "checkouts")) if path not in kept_checkouts]
    for path in [*half_made, *checkouts, *_entries(os.path.join(store.home, "cache"))]:
        _remove(path)
    for name in store.leases.survey().abandoned:
        store.leases.clear(name)
    if left := store.leases.survey().abandoned:
        message = f"cannot delete the scratch folder {left[0]}, which a dead process left"
        raise HeadwaterError(message, "delete it as its owner, and purge again", os.path.join(store.home, "run"))


def _entries(folder: str) -> list[str]:
    return [entry.path for entry in os.scandir(folder)] if os.path.isdir(folder) else []


def _remove(path: str) -> None:
    """A folder is renamed first, so that no one finds half a checkout."""
    with contextlib.suppress(FileNotFoundError):
        if os.path.isdir(path) and not os.path.islink(path):
            os.rename(path, moved := os.path.join(os.path.dirname(path), f"{os.urandom(8).hex()}.new"))
            shutil.rmtree(moved)
        else:
            os.unlink(path)
