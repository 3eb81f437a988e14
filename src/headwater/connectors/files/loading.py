"""From the files of a source, in any format, to one table."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import duckdb

from headwater.columns import Column
from headwater.config import ReadOptions
from headwater.connectors.files import decoding, hive, parquet
from headwater.connectors.files.decimal_codes import refuse_turning_to_text
from headwater.connectors.files.declared_types import Retyping, misfit
from headwater.connectors.files.evidence import Evidence, MustLoadAll, together
from headwater.connectors.files.type_inference import MISFIT, from_first_rows
from headwater.connectors.files.unpacking import Aside, Unpacked, by_part, unpack
from headwater.errors import StepError
from headwater.names import fold
from headwater.records import record
from headwater.sql_text import identifier
from headwater.wording import listed
lazy from headwater.connectors.files import delimited, json_files, workbooks

Write = Callable[[str], tuple[str, list[Column], int]]
"""Writes a query's rows as Parquet in scratch space, and returns the path, the columns and the row count."""


WriteAll = Callable[[list[str]], Sequence[tuple[str, list[Column], int]]]
"""The same for several queries, which have the same columns."""


class Loaded(NamedTuple):
    paths: list[str]  # Parquet: the user's own files, or new ones in scratch space
    rows: list[int]  # the row count of each path
    parts: list[int]  # the part whose rows each path has
    columns: list[Column]
    notes: dict[str, Any]  # how the files were read: format, encoding, separator, warnings and so on

    @property
    def warnings(self) -> list[str]:
        """What the build should tell the user."""
        return list(self.notes.get("warnings", ()))


def load(
    cursor: duckdb.DuckDBPyConnection,
    files: Mapping[str, str],
    options: ReadOptions,
    aside: Aside,
    write: Write,
    present: list[Column] | None = None,
    evidence: Evidence | None = None,
    *,
    pattern: str | None = None,
    decode: parquet.Decode = "everything",
    default_encoding: str | None = None,
    write_all: WriteAll | None = None,
) -> Loaded:
    """Load `files`, which maps each file's name in the project to its path, as one table.

    `present` has the columns of the dataset's current version, if there is one.

    `evidence` may cut the files into parts. Each that has rows then gets one path, by `write_all` if that is given.
    If `evidence` stands in for other parts, the rows get the types that a load of all files would give them. Where
    such a load might change the rows of those parts, this raises `MustLoadAll`.

    `pattern` is the glob that matched the names. Hive partition folders (key=value) below its fixed part are columns.
    `decode` says how much of a Parquet file to decode in search of damage. A query about to read it all needs none.
    `default_encoding` is the project's `encoding`.
    """
    evidence = evidence or Evidence()
    unpacked = [unpack(name, path, aside) for name, path in files.items() if os.path.getsize(path)]
    unpacked = [file._replace(number=at, part=evidence.part_of.get(file.name, 0)) for at, file in enumerate(unpacked)]
    kind = _format_of(unpacked, evidence)
    partitions = hive.Partitions(unpacked, pattern, options, evidence)
    reader = _FormatReader(
        cursor=cursor,
        options=options,
        aside=aside,
        write=partial(_write_parts, write, write_all),
        evidence=evidence,
        decode=decode,
        default_encoding=default_encoding,
        is_one_file=len(files) == 1 and (pattern is None or pattern in files),
    )
    if partitions:
        reader = replace(reader, options=partitions.options_for_files(), write=partitions.writer(cursor, reader.write))
    else:
        unpacked = [file._replace(number=None) for file in unpacked]
    loaded = reader.read(kind, unpacked) if unpacked else None

    if loaded is None:
        if evidence.earlier and together(evidence.parts) != evidence.earlier_facts:
            raise MustLoadAll("the files that changed are blank, and tell nothing about the columns")
        evidence.chosen = dict(evidence.earlier)
        if unpacked and not options.allow_empty and not evidence.earlier:
            raise StepError("the file is blank", "put the data back, or set allow_empty = true", unpacked[0].name)
        loaded = _empty_table(write, present, options)
    if present and evidence.earlier:
        _require_same_columns(loaded.columns, present)
    elif present:
        refuse_turning_to_text(evidence, present, unpacked[0].name if unpacked else None)
    notes = {key: note for key, note in loaded.notes.items() if note != []}
    return loaded._replace(notes={"format": kind, **notes})


def _empty_table(write: Write, present: list[Column] | None, options: ReadOptions) -> Loaded:
    """It keeps the columns that the dataset had, so that the queries which read it still run."""
    columns = present or [Column(name, kind) for name, kind in options.types.items()] or [Column("empty", "VARCHAR")]
    blanks = (f"NULL::{column.type} AS {identifier(column.name)}" for column in columns)
    return _write_parts(write, None, {0: f"SELECT {', '.join(blanks)} LIMIT 0"})


def _require_same_columns(columns: list[Column], earlier: list[Column]) -> None:
    before = {column.name: column.type for column in earlier}
    for name, kind, _ in columns:
        if before.get(name, kind) != kind:
            raise MustLoadAll(f"the column `{name}` was {before[name]} and is now {kind}")
    if [column.name for column in columns] != list(before):
        raise MustLoadAll("the files have other columns now")


def _format_of(files: Sequence[Unpacked], evidence: Evidence) -> str:
    """The one format that all the files have. JSON and JSON Lines count as the same."""
    formats = sorted({file.format for file in files})
    if len(formats) > 1 and formats != ["json", "jsonl"]:
        raise StepError(f"the files are of several formats: {listed(formats)}", "give each format its own source")
    kind = formats[0] if formats else "none"
    if files:
        evidence.choose("format", kind.replace("jsonl", "json"), "the new files are of another format")
    return kind


def _write_parts(write: Write, write_all: WriteAll | None, queries: dict[int, str]) -> Loaded:
    each = list(queries.values())
    written = write_all(each) if write_all and len(each) > 1 else list(map(write, each))
    paths, rows = [path for path, _, _ in written], [count for _, _, count in written]
    return Loaded(paths=paths, rows=rows, parts=list(queries), columns=written[0][1], notes={})


@record()
class _FormatReader:
    """One method for each file format. A format's module is imported on first use, to keep start-up quick."""

    cursor: duckdb.DuckDBPyConnection
    options: ReadOptions
    aside: Aside
    write: Callable[[dict[int, str]], Loaded]  # it takes a query for each part
    evidence: Evidence
    decode: parquet.Decode
    default_encoding: str | None
    is_one_file: bool  # the source is one file, and not a glob that may match others

    def read(self, kind: str, files: list[Unpacked]) -> Loaded | None:
        """None if the files hold nothing."""
        if kind == "parquet":
            return self._parquet(files)
        if kind == "excel":
            return self._workbooks(files)
        decoded = [decoding.as_utf8(file, self.options.encoding, self.default_encoding, self.aside) for file in files]
        files = [each.file for each in decoded]
        loaded = self._json(files) if kind in ("json", "jsonl") else self._delimited(files, self.options)
        if not loaded:
            return None
        notes = decoding.notes_on(decoded)
        return loaded._replace(notes=notes | loaded.notes | {"warnings": notes["warnings"] + loaded.warnings})

    def _parquet(self, files: list[Unpacked]) -> Loaded:
        options, evidence = self.options, self.evidence
        paths = {file.name: file.path for file in files}
        examined = {each.name: each for each in parquet.examined(self.cursor, paths, self.aside, self.decode)}
        parts = by_part(files)
        for part, own in parts.items():
            schemas = dict.fromkeys(tuple(examined[file.name].columns) for file in own)
            evidence.parts[part]["schemas"] = [[list(column) for column in schema] for schema in schemas]
        wanted = parquet.common_columns(self.cursor, evidence.facts("schemas"), options)
        evidence.choose_columns("schema", dict(wanted))

        as_they_are, queries = [], {}
        for part, own in parts.items():
            found, first = [examined[file.name] for file in own], own[0].number
            is_alike = not options.types and not options.nulls and all(each.columns == wanted for each in found)
            is_as_given = not any(each.is_converted for each in found)
            if is_alike and first is None and (len(own) == 1 or not evidence.part_of):
                as_they_are += [(part, each.path, each.rows) for each in found]
            elif is_alike and is_as_given and first is None:
                queries[part] = parquet.scan_alike([each.path for each in found])
            elif is_alike and is_as_given and hive.FILE_INDEX not in (fold(name) for name, _ in wanted):
                queries[part] = hive.numbered_parquet([each.path for each in found], first or 0)
            else:
                query = parquet.united(self.cursor, found, options, wanted)
                counts = [each.rows for each in found]
                queries[part] = query if first is None else hive.numbered_by_count(query, counts, first)
        columns = [Column(name, kind) for name, kind in wanted]
        loaded = self._write_typed(queries, files[0].name) if queries else Loaded([], [], [], columns, {})
        return loaded._replace(
            parts=loaded.parts + [part for part, _, _ in as_they_are],
            paths=loaded.paths + [path for _, path, _ in as_they_are],
            rows=loaded.rows + [rows for _, _, rows in as_they_are],
        )

    def _json(self, files: list[Unpacked]) -> Loaded | None:
        write = partial(self._write_typed, file=files[0].name, has_dates_as_text=True)
        loaded, warnings = json_files.read(self.cursor, files, self.options, self.aside, write, self.evidence)
        return loaded._replace(notes={"warnings": warnings}) if loaded else None

    def _workbooks(self, files: list[Unpacked]) -> Loaded | None:
        sheets = workbooks.as_delimited(files, self.options, self.aside, self.evidence)
        if not (loaded := self._delimited(sheets.files, sheets.options)):
            return None
        notes = {key: loaded.notes[key] for key in ("header_row", "columns", "warnings")}
        return loaded._replace(notes={"sheet": ", ".join(sheets.names), **notes})

    def _delimited(self, files: list[Unpacked], options: ReadOptions) -> Loaded | None:
        loaded, notes = delimited.read(
            self.cursor, files, options, self.aside, self.write, self.evidence, self.is_one_file
        )
        return loaded._replace(notes=notes) if loaded else None

    def _write_typed(self, queries: dict[int, str], file: str, has_dates_as_text: bool = False) -> Loaded:
        """Write the rows with the source's `types` and `nulls` applied. An error names `file`."""

        def attempt(row_limit: int | None) -> Loaded:
            retyping = Retyping(self.cursor, self.options, self.evidence, file, row_limit)
            return self.write(retyping.declared(retyping.dated(queries) if has_dates_as_text else queries))

        try:
            return from_first_rows(attempt)
        except duckdb.Error as error:
            if MISFIT in str(error):
                raise misfit(error, file) from None
            raise
