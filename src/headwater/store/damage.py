"""Finding files that are missing, or whose bytes are wrong."""

from headwater import digests
from headwater.errors import HeadwaterError
from headwater.names import DatasetName
from headwater.store.needs import names_in, present_versions
from headwater.store.store import Store
from headwater.store.versions import StoredFile, Version

MISSING, WRONG_DIGEST = "is missing or cut short", "does not match its digest"


def fault_of(store: Store, file: StoredFile) -> str | None:
    """Reads the whole file, so the caller must hold a lease."""
    if not store.files.has(file["name"], file["bytes"]):
        return MISSING
    try:
        is_sound = digests.of_file(store.files.path(file)) == file["name"].partition(".")[0]
    except HeadwaterError as error:
        return f"cannot be read: {error.problem.message}"
    except OSError as error:
        return f"cannot be read: {error}"
    return None if is_sound else WRONG_DIGEST


def broken_history(store: Store) -> list[DatasetName]:
    """The datasets of which some branch points to history that has lost a file, so that their past may be needed."""
    present = store.versions.outlines(present_versions(store.catalog)).values()
    if not (histories := [each for each in present if each.holds_history]):
        return []
    lease = store.leases.take_for_reading()
    try:
        return sorted({version.dataset for version in histories if _is_broken(store, version)})
    finally:
        lease.release()


def _is_broken(store: Store, version: Version) -> bool:
    """Only the files that some other stored version lacks are read. No other version could stand in for the rest."""
    if not store.files.is_whole(version):
        return True
    with store.catalog.transaction(write=False):
        query = "SELECT json_extract(body, '$[1]') FROM versions WHERE dataset = ? AND NOT collected ORDER BY id"
        in_all = {file["name"] for file in version.files}
        for (files,) in store.catalog.rows(query, [version.dataset]):
            if in_all:
                in_all &= names_in(store.catalog, [files])
    return any(fault_of(store, file) for file in version.files if file["name"] not in in_all)
