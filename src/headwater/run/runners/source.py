"""Keeps a source's files, as they are now, as a version."""

import os
import re
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from headwater.columns import Column
from headwater.config import SourceSettings
from headwater.connectors.files import Evidence, Loaded, MustLoadAll, load
from headwater.connectors.files.decimal_codes import require_no_codes
from headwater.connectors.files.evidence import OBSTACLE, together
from headwater.errors import StepError
from headwater.plan.source_files import keys_of
from headwater.run.engines.duckdb.engine import Session
from headwater.run.runners import folders, source_parts
from headwater.run.runners.context import StepContext
from headwater.run.runners.parallel import write_all
from headwater.run.runners.protocol import StepRequest, StepResult
from headwater.run.runners.source_parts import Part, Place, SourceState
from headwater.run.runners.source_storage import SourceStorage
from headwater.store import Content, StoredFile, Version
from headwater.store.states import SavedState
from headwater.store.versions import table_of
from headwater.wording import counted

_MOST_WARNINGS = 20  # that a version keeps, as each new file may bring its own

type _Runs = list[tuple[range, Place | None]]
"""The files of each part, and where its rows are stored unless they are to be loaded."""


class _Table(NamedTuple):
    places: list[Place]
    columns: list[Column]
    chosen: dict[str, Any]
    notes: dict[str, Any]


def run(options: SourceSettings, request: StepRequest, context: StepContext) -> StepResult:
    ((pattern, files),) = request.work.matches.items()
    if options.kind == "files":
        base = os.path.dirname(re.split(r"[*?\[]", os.path.expanduser(pattern))[0]) or "."
        members = folders.take_source(context, files, request.work.recipe["files"], base)
        return StepResult([folders.keep(context, request.target, "files", members)])
    with context.session() as session:
        return _Loader(options, request, context, session).run()


class _Loader:
    def __init__(self, options: SourceSettings, request: StepRequest, context: StepContext, session: Session) -> None:
        self._options, self._request, self._context, self._session = options, request, context, session
        ((self._pattern, self._files),) = request.work.matches.items()

        self._storage = SourceStorage(context, session)
        self._names = list(self._files)
        self._keys = keys_of(request.work.recipe["files"], self._pattern)
        self._present = request.present.get(request.target)

    def run(self) -> StepResult:
        present = self._present
        if self._pattern in self._files:  # it is no glob, so there is nothing to keep or to remember
            loaded = self._load(self._files, Evidence())
            content = table_of(self._request.target, loaded.columns, self._entries(self._files, loaded))
            self._storage.store(content.files)
            return StepResult([replace(content, read_notes=loaded.notes)])
        if not present or self._request.work.new_files is None:
            return StepResult([self._content(self._loaded(self._runs([]), Evidence()), [])])

        state = present.state.read(SourceState)
        blocks = state and source_parts.blocks_in(present, state, keys_of(present.recipe["files"], self._pattern))
        known = source_parts.places_in(blocks or [])
        runs = self._runs(known)
        try:
            if not state or not state.chosen or not known:
                raise MustLoadAll("the present version does not say which rows came from which file")
            table, count = self._changed(present, state, known, runs)
            how = f"loaded {count:,} of {counted(len(self._files), 'file')}"
        except MustLoadAll as obstacle:
            table = self._loaded([(files, None) for files, _ in runs], Evidence())
            if table.columns == present.columns:
                table = table._replace(places=[self._older(*each) for each in zip(table.places, runs, strict=True)])
            how = f"loaded all {counted(len(self._files), 'file')}, as {obstacle}"
        return StepResult([self._content(table, known)], how)

    def _runs(self, known: list[Place]) -> _Runs:
        runs = list(source_parts.matched(self._keys, known))
        new = (files.start for files, place in runs if not place)
        return source_parts.batched(runs, {at: os.path.getsize(self._files[self._names[at]]) for at in new})

    def _changed(self, present: Version, state: SourceState, known: list[Place], runs: _Runs) -> tuple[_Table, int]:
        """The table, from the known parts and the files that they lack, and how many files were read."""
        kept = [place for _, place in runs if place]
        if obstacle := state.chosen.get(OBSTACLE):
            raise MustLoadAll(obstacle)
        if not kept:
            raise MustLoadAll("they were stored together with one that has changed")
        if len({id(place) for place in kept}) < len(known):
            require_no_codes(state.chosen)
        facts, old_notes = together(place.part.facts for place in known), self._notes_that_stand(present)
        to_read = list(runs)
        if len(kept) == len(runs):
            if together(place.part.facts for place in kept) == facts:
                return _Table(kept, present.columns, state.chosen, old_notes), 0
            # The types were taken from the first rows, so the file that now has those may well confirm them.
            first = next((at for at, place in enumerate(kept) if place.part.rows), 0)
            to_read[first] = runs[first][0], None
        try:
            table = self._loaded(to_read, Evidence(earlier=state.chosen, earlier_facts=facts))
        except StepError as error:  # the other files may settle it; if not, the full load says so
            raise MustLoadAll("the new ones cannot be read alone") from error
        places = [self._older(*each) for each in zip(table.places, runs, strict=True)]
        count = sum(len(files) for files, place in to_read if not place)
        return table._replace(places=places, notes=_notes(old_notes, table.notes)), count

    def _loaded(self, runs: _Runs, evidence: Evidence) -> _Table:
        """Loads each part that is not stored."""
        evidence.parts = [place.part.facts if place else {} for _, place in runs] or [{}]
        evidence.part_of = {
            self._names[at]: part for part, (files, place) in enumerate(runs) if not place for at in files
        }
        paths = {name: self._files[name] for name in evidence.part_of}
        loaded = self._load(paths, evidence)
        stored = dict(zip(loaded.parts, self._entries(paths, loaded), strict=True))
        places = []
        for number, (files, place) in enumerate(runs):
            file = stored.get(number)
            part = Part(self._keys[files.start : files.stop], evidence.parts[number], file["rows"] if file else 0)
            places.append(place or Place(source_parts.block_of([part], file), 0, part))
        return _Table(places, loaded.columns, evidence.chosen, loaded.notes)

    def _older(self, new: Place, run: tuple[range, Place | None]) -> Place:
        """A part that was read again keeps its stored rows if they are the same, as its bytes need not be."""
        assert self._present
        if (old := run[1]) and old is not new and self._storage.have_same_rows(old, new, self._present.columns):
            return old._replace(part=new.part)
        return new

    def _content(self, table: _Table, known: list[Place]) -> Content:
        target, present = self._request.target, self._present
        blocks = self._storage.blocks(table.places, table.columns)
        content = table_of(target, table.columns, [block.file for block in blocks if block.file])
        self._storage.store(content.files)
        if not content.files:
            content = self._context.keep_empty(target, table.columns, self._session)
        if present and known and table.columns == present.columns:
            before, now = source_parts.row_ids(known), source_parts.row_ids(table.places)
            if now[: len(before)] == before:
                content = replace(
                    content, parent=present.id, digest=present.digest if now == before else content.digest
                )
        state = SavedState.of(source_parts.state_of(blocks, table.chosen))
        return replace(content, read_notes=table.notes, state=state)

    def _load(self, files: dict[str, str], evidence: Evidence) -> Loaded:
        present = self._present
        loaded = load(
            self._session.cursor,
            files,
            self._options,
            self._session.engine.aside,
            self._session.write,
            present.columns if present else None,
            evidence,
            pattern=self._pattern,
            decode="everything" if present else "a sample",  # only a present version can be lost to a damaged page
            default_encoding=self._context.settings.encoding,
            write_all=partial(write_all, self._context, self._session),
        )
        self._context.attempt.warn(loaded.warnings)
        return loaded

    def _entries(self, files: dict[str, str], loaded: Loaded) -> list[StoredFile]:
        digest_of = {path: self._request.work.recipe["files"][name] for name, path in files.items()}
        written = zip(loaded.paths, loaded.rows, strict=True)
        return [self._storage.entry(path, rows, digest_of.get(path)) for path, rows in written]

    def _notes_that_stand(self, present: Version) -> dict[str, Any]:
        """A warning may quote a value, and must go with it. One on several files does not say which has the value."""
        notes, now = dict(present.read_notes or {}), self._request.work.recipe["files"]
        before = present.recipe["files"]
        if before.items() <= now.items():
            return notes
        starts = tuple(f"{name}:" for name, digest in before.items() if now.get(name) == digest)
        if warnings := [each for each in notes.pop("warnings", ()) if each.startswith(starts)]:
            notes["warnings"] = warnings
        return notes


def _notes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    notes = old | {key: new[key] for key in ("columns",) if key in new}
    for key in old.keys() & new.keys() & {"encoding", "header_row"}:
        notes[key] = ", ".join(dict.fromkeys(f"{old[key]}, {new[key]}".split(", ")))
    if warnings := [*old.get("warnings", ()), *new.get("warnings", ())]:
        notes["warnings"] = list(dict.fromkeys(warnings))[-_MOST_WARNINGS:]
    return notes
