"""From the files of a source, in any format, to one table."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import duckdb

from headwater.config import Reading
from headwater.connectors.files import columnar
from headwater.connectors.files.declared import dated, misfit, retyped
from headwater.connectors.files.evidence import Evidence, Unlike
from headwater.connectors.files.judging import MISFIT
from headwater.connectors.files.text import unpack
from headwater.errors import StepError
from headwater.quoting import identifier, listed

Columns = list[Sequence[str]]
Write = Callable[[str], tuple[str, Columns, int]]
"""Writes a query's rows as Parquet in scratch space, and answers the path, the columns and the row count."""


class Loaded(NamedTuple):
    paths: list[str]  # Parquet: the user's own files, or new ones in scratch space
    rows: list[int]
    columns: Columns
    notes: dict[str, Any]  # how it was read


def load(
    cursor: duckdb.DuckDBPyConnection,
    files: Mapping[str, str],
    options: Reading,
    aside: Callable[[str], str],
    write: Write,
    present: Columns | None = None,
    evidence: Evidence | None = None,
) -> Loaded:
    """`files` maps each file's name in the project to its path. `present` has the columns of the last load.

    With the `evidence` of earlier files, the rows are those that `files` would get in a load of all. Unlike is raised
    where such a load would change the earlier rows or the columns.
    """
    evidence = evidence or Evidence()
    loaded = _load(cursor, files, options, aside, write, present, evidence)
    if evidence.earlier and present:
        evidence.admit((column[0] for column in loaded.columns), [column[0] for column in present])
        for old, new in zip(present, loaded.columns, strict=True):
            if old[1] != new[1]:
                raise Unlike(f"the column `{old[0]}` was {old[1]} and is now {new[1]}")
    return loaded


def _load(
    cursor: duckdb.DuckDBPyConnection,
    files: Mapping[str, str],
    options: Reading,
    aside: Callable[[str], str],
    write: Write,
    present: Columns | None,
    evidence: Evidence,
) -> Loaded:
    files = {name: path for name, path in files.items() if os.path.getsize(path)}
    unpacked = [unpack(name, path, aside) for name, path in files.items()]
    formats = sorted({file.format for file in unpacked})
    if len(formats) > 1 and formats != ["json", "jsonl"]:
        raise StepError(f"the files are of several formats: {listed(formats)}", "give each format its own source")
    kind, first = formats[0] if formats else "none", next(iter(files), "")
    family = evidence.found["format"] = kind.replace("jsonl", "json")
    if evidence.earlier and files and family != evidence.earlier["format"]:
        raise Unlike("the new files are of another format")
    earlier = present if present and evidence.earlier else []
    notes: dict[str, Any] = {}
    written: tuple[str, Columns, int] | None
    if kind == "parquet":
        parts = columnar.parts(cursor, {file.name: file.path for file in unpacked})
        if earlier:
            labels = dict.fromkeys(name for part in parts for name, _ in part.columns)
            evidence.admit(labels, [column[0] for column in earlier])
        wanted = [(column[0], column[1]) for column in earlier] or parts[0].columns
        if not options.types and not options.nulls and all(part.columns == wanted for part in parts):
            same: Columns = [list(column) for column in wanted]
            return Loaded([part.path for part in parts], [part.rows for part in parts], same, {"format": kind})
        written = _write_typed(
            cursor, columnar.united(cursor, parts, options, earlier), options, first, write, evidence
        )
    elif kind in ("json", "jsonl"):
        from headwater.connectors.files import records

        query, notes = records.read(cursor, unpacked, options, aside, evidence)
        query = query and dated(cursor, query, options, first, evidence)
        written = _write_typed(cursor, query, options, first, write, evidence) if query else None
    elif kind == "excel":
        from headwater.connectors.files import delimited, workbooks

        sheets, as_csv, names = workbooks.as_delimited(unpacked, options, aside)
        written, notes = delimited.read(cursor, sheets, as_csv, aside, write, evidence)
        notes = {"sheet": names} | {key: notes[key] for key in ("header_row", "columns") if key in notes}
    else:
        from headwater.connectors.files import delimited

        written, notes = delimited.read(cursor, unpacked, options, aside, write, evidence)
    if written is None:
        evidence.found = dict(evidence.earlier)
        if files and not options.allow_empty and not earlier:
            raise StepError("the file is blank", "put the data back, or set allow_empty = true", first)
        columns = present or list(options.types.items()) or [("empty", "VARCHAR")]
        blanks = (f"NULL::{column[1]} AS {identifier(column[0])}" for column in columns)
        written = write(f"SELECT {', '.join(blanks)} LIMIT 0")
    path, columns, rows = written
    return Loaded([path], [rows], columns, {"format": kind, **notes})


def _write_typed(
    cursor: duckdb.DuckDBPyConnection, query: str, options: Reading, file: str, write: Write, evidence: Evidence
) -> tuple[str, Columns, int]:
    try:
        return write(retyped(cursor, query, options, file, evidence))
    except duckdb.Error as error:
        if MISFIT in str(error):
            raise misfit(error, file) from None
        raise
