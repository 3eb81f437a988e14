"""Parquet files, which are used as they are unless their schemas differ or DuckDB would misread them."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import Literal, NamedTuple

import duckdb

from headwater.config import ReadOptions
from headwater.connectors.files.page_checksums import damaged_column
from headwater.connectors.files.parquet_types import exact_query, read_footer
from headwater.connectors.files.unpacking import Aside
from headwater.errors import FULL_DISK, StepError
from headwater.names import fold
from headwater.sql_text import file_list, identifier, literal
from headwater.tables.conversions import TEXT, choose

# DuckDB's UNION also casts a boolean to a number, and a local time to a zoned one. Those casts change the meaning.
_NUMERIC = re.compile(r"\b(U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL)\b")
_ZONED = re.compile("TIME ZONE|TIMESTAMPTZ")
_SMALL_BYTES = 8_000_000  # a file up to this size decodes in a few hundredths of a second
_UNDECODABLE = (
    "if it is damaged, fetch it again; if DuckDB lacks its encoding, write it again with the default encodings,"
    " as pyarrow's write_table(read_table(path), path) does"
)


Decode = Literal["everything", "a sample", "nothing"]
"""How much of a file is decoded to prove that it can be. All of it takes about as long as a query on every column."""


class ParquetFile(NamedTuple):
    name: str
    path: str
    rows: int
    columns: list[tuple[str, str]]  # name and DuckDB type
    is_converted: bool = False  # a copy, in which some types are text, as they are in the store

    @property
    def scan(self) -> str:
        file = f"read_parquet({file_list([self.path])}, hive_partitioning = false)"
        if not self.is_converted:
            return file
        items = (f"CAST({identifier(name)} AS {kind}) AS {identifier(name)}" for name, kind in self.columns)
        return f"(SELECT {', '.join(items)} FROM {file})"


def examined(
    cursor: duckdb.DuckDBPyConnection, files: Mapping[str, str], aside: Aside, decode: Decode
) -> list[ParquetFile]:
    """Each file, or an exact copy of one that DuckDB would misread."""
    found = []
    for name, path in files.items():
        part = ParquetFile(name, path, rows=0, columns=[])
        with _blaming(part, "is not whole Parquet", "it may be cut short: fetch it again"):
            footer = read_footer(cursor, path)
            part = part._replace(rows=footer.rows, columns=_columns(cursor, f"FROM {part.scan}"))
        with _blaming(part, "cannot be decoded", _UNDECODABLE):
            if (column := damaged_column(cursor, path)) is not None:
                message = f"the file is damaged: a page of column `{column}` fails its checksum"
                raise StepError(message, "fetch or write it again", name)
            if query := exact_query(cursor, name, path, footer, partial(aside, ".parquet")):
                part = _converted(cursor, part, query, aside(".parquet"))
            elif decode != "nothing":
                _decode(cursor, part, is_sampled=decode == "a sample" and os.path.getsize(path) > _SMALL_BYTES)
        found.append(part)
    return found


def _decode(cursor: duckdb.DuckDBPyConnection, part: ParquetFile, is_sampled: bool) -> None:
    """Nothing short of decoding shows a damaged page. This aggregate does no work beyond that."""
    scans = _one_group_of_each_encoding(cursor, part) if is_sampled else [part.scan]
    for scan in scans:
        cursor.execute(f"SELECT hash(first(COLUMNS(*))) FROM {scan}").fetchall()


def _one_group_of_each_encoding(cursor: duckdb.DuckDBPyConnection, part: ParquetFile) -> list[str]:
    """Scans of row groups that between them show every way in which the file encodes each column."""
    if "file_row_number" in (fold(name) for name, _ in part.columns):  # it hides DuckDB's own
        return [part.scan]
    chunks = cursor.execute(
        "SELECT row_group_id, row_group_num_rows, concat_ws(' ', column_id, compression, encodings)"
        f" FROM parquet_metadata({file_list([part.path])}) ORDER BY row_group_id"
    ).fetchall()
    sizes = {group: rows for group, rows, _ in chunks}
    starts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
    last_of_each = {encoding: group for group, rows, encoding in chunks if rows}
    return [
        f"{part.scan} WHERE file_row_number >= {starts[group]} AND file_row_number < {starts[group] + sizes[group]}"
        for group in sorted(set(last_of_each.values()))
    ]


@contextmanager
def _blaming(part: ParquetFile, fault: str, hint: str) -> Iterator[None]:
    """Turn DuckDB's errors into one that names the file, unless they are not the file's fault."""
    try:
        yield
    except duckdb.InterruptException, duckdb.OutOfMemoryException:
        raise
    except (duckdb.Error, UnicodeDecodeError) as error:  # DuckDB's message may quote the damaged bytes
        if any(os.strerror(number) in str(error) for number in FULL_DISK):
            raise
        cause = str(error).partition("\n")[0].replace(part.path, part.name)
        raise StepError(f"the file {fault}: {cause}", hint, part.name) from None


def _converted(cursor: duckdb.DuckDBPyConnection, part: ParquetFile, query: str, path: str) -> ParquetFile:
    lossy = ("interval", "time with time zone", "hugeint", "uhugeint")  # as DuckDB writes them to Parquet
    stored = choose(cursor.sql(query), lambda leaf: [TEXT] if leaf.type.id in lossy else []).items()
    options = "FORMAT parquet, COMPRESSION lz4, USE_TMP_FILE false"
    cursor.execute(f"COPY (SELECT {', '.join(stored)} FROM ({query})) TO {literal(path)} ({options})")
    return ParquetFile(part.name, path, part.rows, _columns(cursor, query), is_converted=True)


def _columns(cursor: duckdb.DuckDBPyConnection, query: str) -> list[tuple[str, str]]:
    table = cursor.sql(query)
    return list(zip(table.columns, map(str, table.types), strict=True))


def scan_alike(paths: Sequence[str]) -> str:
    """A query for files of one schema."""
    return f"FROM read_parquet({file_list(paths)}, hive_partitioning = false)"


def common_columns(
    cursor: duckdb.DuckDBPyConnection, schemas: Sequence[Sequence[Sequence[str]]], options: ReadOptions
) -> list[tuple[str, str]]:
    """The columns of files with these schemas, matched by name. Those that `types` names are text."""
    declared = set(map(fold, options.types))
    as_read = [[(name, "VARCHAR" if fold(name) in declared else kind) for name, kind in each] for each in schemas]
    return as_read[0] if len(as_read) == 1 else _columns(cursor, " UNION ALL BY NAME ".join(map(_no_rows, as_read)))


def _no_rows(columns: Sequence[tuple[str, str]]) -> str:
    return f"SELECT {', '.join(f'NULL::{kind} AS {identifier(name)}' for name, kind in columns)} WHERE false"


def united(
    cursor: duckdb.DuckDBPyConnection, files: list[ParquetFile], options: ReadOptions, columns: list[tuple[str, str]]
) -> str:
    """A query for these files, with the `common_columns` of all."""
    declared, common = set(map(fold, options.types)), {fold(name): kind for name, kind in columns}
    selects = [_no_rows(columns)]
    for part in files:
        items = []
        for name, kind in part.columns:
            if fold(name) not in declared and kind != common[fold(name)]:
                _refuse_change(cursor, part, name, kind, common[fold(name)])
            items.append(f"{identifier(name)}{'::VARCHAR' if fold(name) in declared else ''} AS {identifier(name)}")
        selects.append(f"SELECT {', '.join(items)} FROM {part.scan}")
    return " UNION ALL BY NAME ".join(selects)


def _refuse_change(cursor: duckdb.DuckDBPyConnection, part: ParquetFile, name: str, kind: str, common: str) -> None:
    """Fail if casting the file's column from its own `kind` to the `common` type would change any value."""
    column = identifier(name)
    changed = f"TRY_CAST(TRY_CAST({column} AS {common}) AS {kind}) IS DISTINCT FROM {column}"
    if common != "VARCHAR" and (
        bool(_ZONED.search(kind)) != bool(_ZONED.search(common))
        or (_NUMERIC.match(common) and not _NUMERIC.match(kind))
    ):
        changed = f"{column} IS NOT NULL"
    for (value,) in cursor.execute(f"SELECT {column}::VARCHAR FROM {part.scan} WHERE {changed} LIMIT 1").fetchall():
        message = f"column `{name}` is {kind} here but {common} with the other files, which would change `{value}`"
        raise StepError(message, "give the column one type with the source's `types`, such as VARCHAR", part.name)
