"""The catalog's table of versions."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from headwater.columns import columns_as_json, columns_from_json
from headwater.names import DatasetName
from headwater.store.catalog import Catalog
from headwater.store.chunks import Chunks
from headwater.store.version_format import (
    check_as_text,
    check_from_text,
    details_as_json,
    details_from_json,
    origin_as_text,
    origin_from_text,
)
from headwater.store.versions import Built, CheckResult, Draft, StoredFile, Version, logic

_OUTLINE = (
    "v.id, v.dataset, v.kind, v.digest, v.fingerprint, v.slot, v.rows, v.created, v.seconds, v.build, v.git_commit,"
    " v.parent, v.collected, v.origin, '[' || v.checked || ',' || v.inputs || ',' || v.body || ']'"
)
# Format 1 stored only the files that a recipe had `gained` over its parent's. No version is written so any more.
FIELDS = f"""{_OUTLINE}, CASE WHEN v.gained IS NOT NULL THEN (
    WITH RECURSIVE line(files, rest) AS (
        SELECT v.gained, v.parent UNION ALL
        SELECT coalesce(p.gained, json_extract(p.body, '$[3].files')), iif(p.gained IS NULL, NULL, p.parent)
        FROM line JOIN versions p ON p.id = line.rest
    ) SELECT '[' || group_concat(files) || ']' FROM line
) END"""
_MOST_CHECK_RESULTS = 500  # a check that reads another dataset leaves one for each version of that, so the oldest go
_BUILT_FIELDS = [each.name for each in fields(Built)]
_encode = json.JSONEncoder(separators=(",", ":")).encode


def from_row(row: Sequence[Any], chunks: Chunks, is_outline: bool = False) -> Version:
    """`row` has the columns of `FIELDS`. Call it in the transaction that read them."""
    id, dataset, kind, digest, fingerprint, slot, rows, created, seconds, build, commit, parent, collected = row[:13]
    origin, as_json, gains = row[13:]
    checked, inputs, (columns, files, stored_details, recipe) = json.loads(as_json)
    if gains:
        parts = map(chunks.value, json.loads(gains))
        recipe["files"] = dict(sorted(entry for gained in parts for entry in gained.items()))
    elif isinstance(recipe["files"], int):
        recipe["files"] = {} if is_outline else chunks.value(recipe["files"])
    details = details_from_json(chunks.value(stored_details), recipe["scheme"])
    return Version(
        id=id,
        dataset=dataset,
        kind=kind,
        digest=digest,
        rows=rows,
        columns=columns_from_json(columns),
        files=chunks.value(files),
        view=details.view,
        parent=parent or None,
        holds_history=details.holds_history,
        observed=details.observed,
        read_notes=details.read_notes,
        state=details.state,
        recipe=recipe,
        fingerprint=fingerprint,
        slot=slot,
        checked=[check_from_text(each) for each in checked],
        created=created,
        seconds=seconds,
        build=build,
        commit=commit,
        origin=origin_from_text(origin),
        inputs=inputs,
        collected=bool(collected),
    )


def _sharing_entries(versions: Iterable[Version]) -> Iterator[Version]:
    """Thousands of versions that list much the same files would otherwise fill the memory."""
    seen: dict[str, StoredFile] = {}
    for version in versions:
        version.files[:] = [
            known if (known := seen.setdefault(file["name"], file)) == file else file for file in version.files
        ]
        yield version


class VersionRecords:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._chunks = catalog, Chunks(catalog)

    def _where(self, condition: str, parameters: Sequence[Any] = (), is_outline: bool = False) -> list[Version]:
        query = f"SELECT {f'{_OUTLINE}, NULL' if is_outline else FIELDS} FROM versions v WHERE {condition}"
        with self._catalog.transaction(write=False):
            found = (from_row(row, self._chunks, is_outline) for row in self._catalog.rows(query, parameters))
            return list(_sharing_entries(found) if is_outline else found)

    def get(self, id: int) -> Version | None:
        return next(iter(self._where("id = ?", [id])), None)

    def inputs_of(self, version: Version) -> dict[DatasetName, Version]:
        return {name: found for name, id in version.inputs.items() if (found := self.get(id))}

    def outlines(self, ids: Sequence[int]) -> dict[int, Version]:
        """For a listing: the `files` of their recipes may be left out, as those take long to gather."""
        found = self._where("id IN (SELECT value FROM json_each(?))", [_encode(ids)], is_outline=True)
        return {version.id: version for version in found}

    def all(self) -> list[Version]:
        """Oldest first, so each comes after its inputs. A recipe may list only the files that its parent's lacks."""
        with self._catalog.transaction(write=False):
            rows = self._catalog.rows("SELECT id, gained, json_extract(body, '$[3].files') FROM versions")
            gains, lists = {id: gained for id, gained, _ in rows}, {id: files for id, _, files in rows}
            versions = []
            for version in self._where("true ORDER BY id", is_outline=True):
                if gained := gains[version.id]:
                    version = replace(version, recipe={**version.recipe, "files": json.loads(gained)})
                elif isinstance(own := lists[version.id], int):
                    parents = lists.get(version.parent)
                    files = self._chunks.items_beyond(own, parents if isinstance(parents, int) else None)
                    version = replace(version, recipe={**version.recipe, "files": files})
                versions.append(version)
            return versions

    def built_with(self, fingerprint: str) -> list[Version]:
        """Newest first."""
        return self._where("fingerprint = ? AND NOT collected ORDER BY id DESC", [fingerprint])

    def uncollected(self) -> list[Version]:
        """As outlines."""
        return self._where("NOT collected", is_outline=True)

    def newest_tables(self) -> dict[DatasetName, Version]:
        """Of each dataset that was ever stored as a table, the last version that was."""
        found = self._where("id IN (SELECT max(id) FROM versions WHERE kind = 'table' GROUP BY dataset)")
        return {version.dataset: version for version in found}

    def next_after(self, version: Version) -> Version | None:
        """The next version of the same dataset, on any branch."""
        return next(
            iter(self._where("dataset = ? AND id > ? ORDER BY id LIMIT 1", [version.dataset, version.id])), None
        )

    def rows_inherited(self, version: Built, digest: str | None) -> int | None:
        """If `version` only added rows to content with this digest, how many of its first rows are that content."""
        if version.digest == digest:
            return version.rows
        rows: int | None = self._catalog.value(
            "WITH RECURSIVE line AS (SELECT parent, digest, rows FROM versions WHERE id = ?1 UNION ALL"
            " SELECT v.parent, v.digest, v.rows FROM line JOIN versions v ON v.id = line.parent"
            " WHERE line.digest <> ?2)"
            " SELECT rows FROM line WHERE digest = ?2",
            [version.parent, digest],
        )
        return rows

    def files_of(self, ids: Sequence[int]) -> list[tuple[str, str, int]]:
        """The dataset, name and size of each of their files."""
        query = "SELECT dataset, json_extract(body, '$[1]') FROM versions WHERE id IN (SELECT value FROM json_each(?))"
        with self._catalog.transaction(write=False):
            return [
                (dataset, file["name"], file["bytes"])
                for dataset, files in self._catalog.rows(query, [_encode(ids)])
                for file in (self._chunks.value(files) if isinstance(files, int) else json.loads(files))
            ]

    def any(self) -> bool:
        return bool(self._catalog.value("SELECT 1 FROM versions LIMIT 1"))

    def any_checked_against_others(self, ids: Sequence[int]) -> bool:
        query = "SELECT 1 FROM versions WHERE id IN (SELECT value FROM json_each(?)) AND instr(checked, '.') LIMIT 1"
        return bool(self._catalog.value(query, [_encode(ids)]))

    def rejected(self, branch: str) -> dict[DatasetName, Version]:
        """Of each dataset whose last build on the branch failed a check, the version that did."""
        found = self._where("id IN (SELECT version FROM rejections WHERE branch = ?)", [branch])
        return {version.dataset: version for version in found}

    # All that follows writes, and belongs in a transaction.

    def add(self, draft: Draft, inputs: Mapping[DatasetName, int]) -> Version:
        """`inputs` has the id of each version that it was made from."""
        recipe = draft.recipe
        row = {
            "dataset": draft.dataset,
            "kind": draft.kind,
            "digest": draft.digest,
            "fingerprint": draft.fingerprint,
            "slot": draft.slot,
            "code": logic(recipe["code"], recipe["variables"]),
            "rows": draft.rows,
            "created": draft.created,
            "seconds": draft.seconds,
            "build": draft.build,
            "git_commit": draft.commit,
            "origin": origin_as_text(draft.origin),
            "parent": draft.parent,
            "checked": _encode([check_as_text(each) for each in draft.checked]),
            "inputs": _encode(inputs),
            "body": self._body(draft),
        }
        insert = f"INSERT INTO versions ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) RETURNING id"
        id = self._catalog.value(insert, list(row.values()))
        return Version(id=id, inputs=inputs, **{name: getattr(draft, name) for name in _BUILT_FIELDS})

    def _body(self, built: Built) -> str:
        stored = self._chunks.stored
        recipe = {**built.recipe, "files": stored(built.recipe["files"])}
        return _encode([columns_as_json(built.columns), stored(built.files), stored(details_as_json(built)), recipe])

    def erase(self, remains: Sequence[Version]) -> None:
        """Put these in the place of the versions with their ids, as collected ones that no recipe matches."""
        self._stop_leaning_on([version.id for version in remains])
        update = "UPDATE versions SET collected = 1, fingerprint = '', gained = NULL, checked = '[]', body = ?"
        for version in remains:
            self._catalog.rows(f"{update} WHERE id = ?", [self._body(version), version.id])
        self._chunks.sweep()

    def forget(self, ids: Collection[int], parents: Mapping[int, int | None]) -> None:
        """`parents` has a new one for each version that stays while its parent goes."""
        self._stop_leaning_on(ids)
        self._catalog.each("UPDATE versions SET parent = ?2 WHERE id = ?1", parents.items())
        self._catalog.each("DELETE FROM versions WHERE id = ?", [(id,) for id in ids])
        self._chunks.sweep()

    def _stop_leaning_on(self, ids: Collection[int]) -> None:
        """A version of format 1 that stores only the files which it gained over one of these gets the whole list."""
        among = "IN (SELECT value FROM json_each(?1))"
        for version in self._where(f"gained IS NOT NULL AND parent {among} AND id NOT {among}", [_encode(list(ids))]):
            update = "UPDATE versions SET gained = NULL, body = json_set(body, '$[3].files', json(?)) WHERE id = ?"
            self._catalog.rows(update, [_encode(self._chunks.stored(version.recipe["files"])), version.id])

    def add_check_results(self, version: Version, results: Sequence[CheckResult]) -> None:
        """They go beside any that another process has recorded."""
        new = [check_as_text(each) for each in results]
        stored = json.loads(self._catalog.value("SELECT checked FROM versions WHERE id = ?", [version.id]))
        earlier = [each for each in stored if each not in new][-_MOST_CHECK_RESULTS:]
        self._catalog.rows("UPDATE versions SET checked = ? WHERE id = ?", [_encode(earlier + new), version.id])

    def reject(self, branch: str, version: Version) -> None:
        self._catalog.rows("INSERT OR REPLACE INTO rejections VALUES (?, ?, ?)", [branch, version.dataset, version.id])

    def forget_rejection(self, branch: str, dataset: DatasetName) -> None:
        self._catalog.rows("DELETE FROM rejections WHERE branch = ? AND dataset = ?", [branch, dataset])
