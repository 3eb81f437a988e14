from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import duckdb

from headwater.config import Reading
from headwater.errors import StepError
from headwater.formats import split_extension
from headwater.quoting import file_list, identifier, listed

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
    if files and all(split_extension(name)[1:] == ("parquet", None) for name in files):
        return _parquet(cursor, files)
    from headwater.connectors.files import delimited
    from headwater.connectors.files.text import unpack

    unpacked = [unpack(name, path, aside) for name, path in files.items()]
    formats = {file.format for file in unpacked}
    if len(formats) > 1:
        raise StepError(
            f"the files are of several formats: {listed(sorted(formats))}", "give each format its own source"
        )
    if formats == {"parquet"}:
        return _parquet(cursor, {file.name: file.path for file in unpacked})
    written, notes = delimited.read(cursor, unpacked, options, aside, write)
    if written is None:
        if files and not options.allow_empty:
            raise StepError("the file is blank", "put the data back, or set allow_empty = true", next(iter(files)))
        columns = columns_if_empty or list(options.types.items()) or [("empty", "VARCHAR")]
        written = write(
            f"SELECT {', '.join(f'NULL::{kind} AS {identifier(name)}' for name, kind, *_ in columns)} LIMIT 0"
        )
    return Loaded([written[0]], [written[2]], written[1], {"format": formats.pop() if formats else "none", **notes})


def _parquet(cursor: duckdb.DuckDBPyConnection, files: Mapping[str, str]) -> Loaded:
    rows = []
    for name, path in files.items():
        try:
            rows.append(
                cursor.execute(f"SELECT num_rows FROM parquet_file_metadata({file_list([path])})").fetchall()[0][0]
            )
        except duckdb.InterruptException:
            raise
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0].replace(path, name)
            raise StepError(
                f"the file is not whole Parquet: {cause}", "it may be cut short: fetch it again", name
            ) from None
    table = cursor.sql(
        f"FROM read_parquet({file_list(files.values())}, union_by_name = true, hive_partitioning = false)"
    )
    columns: Columns = [[name, str(kind)] for name, kind in zip(table.columns, table.types, strict=True)]
    return Loaded(list(files.values()), rows, columns, {"format": "parquet"})
