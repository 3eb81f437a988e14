"""From the files of a source, in any format, to one table."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import duckdb

from headwater.config import Reading
from headwater.connectors.files import columnar, delimited, records, workbooks
from headwater.connectors.files.declared import dated, misfit, retyped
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
    columns_if_empty: Columns | None = None,
) -> Loaded:
    """`files` maps each file's name in the project to its path."""
    files = {name: path for name, path in files.items() if os.path.getsize(path)}
    unpacked = [unpack(name, path, aside) for name, path in files.items()]
    formats = sorted({file.format for file in unpacked})
    if len(formats) > 1 and formats != ["json", "jsonl"]:
        raise StepError(f"the files are of several formats: {listed(formats)}", "give each format its own source")
    kind, first = formats[0] if formats else "none", next(iter(files), "")
    notes: dict[str, Any] = {}
    written: tuple[str, Columns, int] | None
    if kind == "parquet":
        parts = columnar.parts(cursor, {file.name: file.path for file in unpacked})
        if not options.types and not options.nulls and all(part.columns == parts[0].columns for part in parts):
            same: Columns = [list(column) for column in parts[0].columns]
            return Loaded([part.path for part in parts], [part.rows for part in parts], same, {"format": kind})
        written = _write_typed(cursor, columnar.united(cursor, parts, options), options, first, write)
    elif kind in ("json", "jsonl"):
        query, notes = records.read(unpacked, options, aside)
        written = _write_typed(cursor, dated(cursor, query, options, first), options, first, write) if query else None
    elif kind == "excel":
        sheets, as_csv, names = workbooks.as_delimited(unpacked, options, aside)
        written, notes = delimited.read(cursor, sheets, as_csv, aside, write)
        notes = {"sheet": names} | {key: notes[key] for key in ("header_row", "columns") if key in notes}
    else:
        written, notes = delimited.read(cursor, unpacked, options, aside, write)
    if written is None:
        if files and not options.allow_empty:
            raise StepError("the file is blank", "put the data back, or set allow_empty = true", first)
        columns = columns_if_empty or list(options.types.items()) or [("empty", "VARCHAR")]
        blanks = (f"NULL::{column[1]} AS {identifier(column[0])}" for column in columns)
        written = write(f"SELECT {', '.join(blanks)} LIMIT 0")
    path, columns, rows = written
    return Loaded([path], [rows], columns, {"format": kind, **notes})


def _write_typed(
    cursor: duckdb.DuckDBPyConnection, query: str, options: Reading, file: str, write: Write
) -> tuple[str, Columns, int]:
    try:
        return write(retyped(cursor, query, options, file))
    except duckdb.Error as error:
        if MISFIT in str(error):
            raise misfit(error, file) from None
        raise
