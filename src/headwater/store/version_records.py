"""The catalog's table of versions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from headwater.columns import columns_as_json, columns_from_json
from headwater.names import DatasetName
from headwater.store.catalog import Catalog
from headwater.store.version_format import (
    check_as_text,
    check_from_text,
    details_as_json,
    details_from_json,
    origin_as_text,
    origin_from_text,
)
from headwater.store.versions import Built, CheckResult, Draft, Version, logic

_OUTLINE = (
    "v.id, v.dataset, v.kind, v.digest, v.fingerprint, v.slot, v.rows, v.created, v.seconds, v.build, v.git_commit,"
    " v.parent, v.collected, v.origin, '[' || v.checked || ',' || v.inputs || ',' || v.body || ']'"
)
# Where a recipe has all the files of its parent's and more, only those `gained` are stored. Otherwise a source that
# gains a file at a time would make the catalog grow with the square of their number.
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


def from_row(row: Sequence[Any]) -> Version:
    """`row` has the columns of `FIELDS`."""
    id, dataset, kind, digest, fingerprint, slot, rows, created, seconds, build, commit, parent, collected = row[:13]
    origin, as_json, gains = row[13:]
    checked, inputs, (columns, files, stored_details, recipe) = json.loads(as_json)
    if gains:
        recipe["files"] = dict(sorted(entry for gained in json.loads(gains) for entry in gained.items()))
    details = details_from_json(stored_details, recipe["scheme"])
    return Version(
        id=id,
        dataset=dataset,
        kind=kind,
        digest=digest,
        rows=rows,
        columns=columns_from_json(columns),
        files=files,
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


class VersionRecords:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def _where(self, condition: str, parameters: Sequence[Any] = ()) -> list[Version]:
        rows = self._catalog.rows(f"SELECT {FIELDS} FROM versions v WHERE {condition}", parameters)
        return [from_row(row) for row in rows]

    def get(self, id: int) -> Version | None:
        return next(iter(self._where("id = ?", [id])), None)

    def inputs_of(self, version: Version) -> dict[DatasetName, Version]:
        return {name: found for name, id in version.inputs.items() if (found := self.get(id))}

    def outlines(self, ids: Sequence[int]) -> dict[int, Version]:
        """For a listing: the `files` of their recipes may be left out, as those take long to gather."""
        query = f"SELECT {_OUTLINE}, NULL FROM versions v WHERE id IN (SELECT value FROM json_each(?))"
        return {version.id: version for version in map(from_row, self._catalog.rows(query, [_encode(ids)]))}

    def built_with(self, fingerprint: str) -> list[Version]:
        """Newest first."""
        return self._where("fingerprint = ? AND NOT collected ORDER BY id DESC", [fingerprint])

    def uncollected(self) -> list[Version]:
        return self._where("NOT collected")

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
        return self._catalog.rows(
            "SELECT v.dataset, json_extract(f.value, '$.name'), json_extract(f.value, '$.bytes') FROM versions v,"
            " json_each(v.body, '$[1]') f WHERE v.id IN (SELECT value FROM json_each(?))",
            [_encode(ids)],
        )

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
        recipe, gained = draft.recipe, self._gained_files(draft)
        stored_recipe = recipe | {"files": {}} if gained else recipe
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
            "gained": gained,
            "checked": _encode([check_as_text(each) for each in draft.checked]),
            "inputs": _encode(inputs),
            "body": _encode([columns_as_json(draft.columns), draft.files, details_as_json(draft), stored_recipe]),
        }
        insert = f"INSERT INTO versions ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) RETURNING id"
        id = self._catalog.value(insert, list(row.values()))
        return Version(id=id, inputs=inputs, **{name: getattr(draft, name) for name in _BUILT_FIELDS})

    def _gained_files(self, draft: Draft) -> str | None:
        files = draft.recipe["files"]
        parent = self.get(draft.parent) if draft.parent and files else None
        if not parent or not (before := parent.recipe["files"]).items() < files.items():
            return None
        return _encode({name: digest for name, digest in files.items() if name not in before})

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
