"""Parquet files, which are used as they are unless their schemas differ."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import duckdb

from headwater.config import Reading
from headwater.errors import StepError
from headwater.quoting import file_list, fold, identifier

# DuckDB also unites a truth value with a number, and a local time with a zoned one. Those change the meaning.
_KIN = re.compile(r"\b(U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL)\b")


class Part(NamedTuple):
    name: str
    path: str
    rows: int
    columns: list[tuple[str, str]]

    @property
    def scan(self) -> str:
        return f"read_parquet({file_list([self.path])}, hive_partitioning = false)"


def parts(cursor: duckdb.DuckDBPyConnection, files: Mapping[str, str]) -> list[Part]:
    found = []
    for name, path in files.items():
        try:
            ((rows,),) = cursor.execute(f"SELECT num_rows FROM parquet_file_metadata({file_list([path])})").fetchall()
            part = Part(name, path, rows, [])
            found.append(part._replace(columns=_columns(cursor, f"FROM {part.scan}")))
        except duckdb.InterruptException:
            raise
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0].replace(path, name)
            hint = "it may be cut short: fetch it again"
            raise StepError(f"the file is not whole Parquet: {cause}", hint, name) from None
    return found


def _columns(cursor: duckdb.DuckDBPyConnection, query: str) -> list[tuple[str, str]]:
    table = cursor.sql(query)
    return list(zip(table.columns, map(str, table.types), strict=True))


def united(
    cursor: duckdb.DuckDBPyConnection, files: list[Part], options: Reading, earlier: Sequence[Sequence[str]] = ()
) -> str:
    """A query for all the files, matched by column name. The columns that `types` names are left as text.

    `earlier` has the columns of files that were loaded before.
    """
    declared = set(map(fold, options.types))
    blanks = [
        f"NULL::{'VARCHAR' if fold(name) in declared else kind} AS {identifier(name)}" for name, kind, *_ in earlier
    ]
    selects = [f"SELECT {', '.join(blanks)} WHERE false"] if blanks else []
    for part in files:
        items = (
            f"{identifier(name)}{'::VARCHAR' if fold(name) in declared else ''} AS {identifier(name)}"
            for name, _ in part.columns
        )
        selects.append(f"SELECT {', '.join(items)} FROM {part.scan}")
    query = " UNION ALL BY NAME ".join(selects)
    common = {fold(name): kind for name, kind in _columns(cursor, query)}
    for part in files:
        for name, kind in part.columns:
            if fold(name) not in declared and kind != common[fold(name)]:
                _refuse_change(cursor, part, name, kind, common[fold(name)])
    return query


def _refuse_change(cursor: duckdb.DuckDBPyConnection, part: Part, name: str, kind: str, common: str) -> None:
    column = identifier(name)
    changed = f"TRY_CAST(TRY_CAST({column} AS {common}) AS {kind}) IS DISTINCT FROM {column}"
    if common != "VARCHAR" and (
        ("TIME ZONE" in kind) != ("TIME ZONE" in common) or (_KIN.match(common) and not _KIN.match(kind))
    ):
        changed = f"{column} IS NOT NULL"
    for (value,) in cursor.execute(f"SELECT {column}::VARCHAR FROM {part.scan} WHERE {changed} LIMIT 1").fetchall():
        message = f"column `{name}` is {kind} here but {common} with the other files, which would change `{value}`"
        raise StepError(message, "give the column one type with the source's `types`, such as VARCHAR", part.name)
