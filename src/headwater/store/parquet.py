"""Tables to Parquet and back, with every value and type intact.

Left to itself DuckDB writes HUGEINT as DOUBLE, cuts INTERVAL to milliseconds and drops a TIMETZ's offset. Those are
stored as text. The version keeps the logical type of every column, and reading casts back to it.
"""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

lazy from duckdb import DuckDBPyConnection, DuckDBPyRelation, InvalidInputException
lazy from duckdb.sqltypes import DuckDBPyType

from headwater.columns import Column
from headwater.sql_text import file_list, identifier, literal
from headwater.tables import unique_names

_OPTIONS = "FORMAT parquet, COMPRESSION lz4, DICTIONARY_SIZE_LIMIT 4096, PARQUET_VERSION v2"
ONE_FILE = "USE_TMP_FILE false"
IN_SMALL_GROUPS = f"{ONE_FILE}, ROW_GROUP_SIZE 8192"  # for when memory is short
COLUMNS_KEY = "headwater_columns"  # the logical types, in the footer of a file that leaves its version behind
_AS_TEXT = {"hugeint", "uhugeint", "interval", "time with time zone"}
_NEEDS_CARE = re.compile(  # DuckDB matches with it too
    r"HUGEINT|INTERVAL|TIME WITH|BIGNUM|BIT|TIMESTAMP_M?S|ENUM|UNION|TUPLE|GEOMETRY|\[\d|STRUCT([^(]|$)"
)


def _stored_type(logical: DuckDBPyType) -> str:
    kind = logical.id
    if kind in _AS_TEXT or str(logical) == "STRUCT":  # Parquet has no struct without fields
        return "VARCHAR"
    if kind not in ("list", "array", "map", "struct", "union", "tuple"):
        return str(logical)
    children: list[tuple[str, Any]] = logical.children
    if kind in ("list", "array"):
        return f"{_stored_type(children[0][1])}[]"
    if kind in ("map", "tuple"):
        return f"{kind.upper()}({', '.join(_stored_type(child) for _, child in children)})"
    members = children[1:] if kind == "union" else children  # a union's first child is its tag
    return f"{kind.upper()}({', '.join(f'{identifier(name)} {_stored_type(child)}' for name, child in members)})"


def columns_of(relation: DuckDBPyRelation) -> list[Column]:
    names = unique_names(relation.columns)
    return [Column(name, str(logical)) for name, logical in zip(names, relation.types, strict=True)]


def with_collations(columns: list[Column], cursor: DuckDBPyConnection, query: str) -> list[Column]:
    """The columns of `query`, each with its collation. Only the definition of a table shows those."""
    names = ", ".join(f"c{position}" for position in range(len(columns)))
    cursor.execute(f"CREATE OR REPLACE TEMP TABLE __collations AS FROM ({query}\n) AS q({names}) LIMIT 0")
    (definition,) = cursor.execute("SELECT sql FROM duckdb_tables() WHERE table_name = '__collations'").fetchall()[0]
    found = {int(at): name for at, name in re.findall(r"[( ]c(\d+) VARCHAR COLLATE ([^,)]+)", definition)}
    return [column._replace(collation=found.get(position)) for position, column in enumerate(columns)]


def copy_statement(
    query: str,
    path: str,
    columns: Sequence[Column],
    types: Sequence[DuckDBPyType],
    layout: str = ONE_FILE,
    notes: Mapping[str, str] | None = None,
) -> str:
    """SQL that writes the rows of `query` and answers their count. The query's lines keep their numbers.

    `layout` has the options of COPY that divide the rows among files and row groups.
    """
    casts = [
        f"CAST({identifier(column.name)} AS {_stored_type(logical)}) AS {identifier(column.name)}"
        for column, logical in zip(columns, types, strict=True)
        if _NEEDS_CARE.search(column.type)
    ]
    if casts:
        query = f"SELECT * REPLACE ({', '.join(casts)}) FROM ({query}\n)"
    pairs = ", ".join(f"{literal(key)}: {literal(value)}" for key, value in (notes or {}).items())
    footer = f", KV_METADATA {{{pairs}}}" if pairs else ""
    return f"COPY ({query}\n) TO {literal(path)} ({_OPTIONS}{footer}, {layout})"


def write_if_plain(cursor: DuckDBPyConnection, query: str, path: str) -> tuple[list[Column], int] | None:
    """Write the rows of `query`, and answer their columns and count. None, with no row read, if a type needs care.

    To ask for the types first would parse and bind the query twice, which is a quarter of a small step. Here both the
    filter and the cast use only the type of the query's row, so neither is left in the plan.
    """
    row = f"__row_{os.urandom(4).hex()}"  # a column of this name would hide the row
    if_plain = f"FROM {row} WHERE NOT regexp_matches(typeof({row}), {literal(_NEEDS_CARE.pattern)})"
    try:
        cursor.execute(
            f"WITH {row} AS ({query}\n), written AS ({copy_statement(if_plain, path, [], [])})"
            f" SELECT *, cast_to_type(NULL, (SELECT {row} FROM {row})) FROM written"
        )
        row_type = cursor.description[1][1]
        ((count, _),) = cursor.fetchall()
    except InvalidInputException:  # perhaps a struct without fields, which COPY refuses whatever the filter says
        if any(map(_needs_cast, columns_of(cursor.sql(query)))):
            return None
        raise
    if _NEEDS_CARE.search(str(row_type)):
        return None
    return [Column(name, str(logical)) for name, logical in row_type.children], count


def scan(paths: Sequence[str]) -> str:
    """The files as they are stored. By default a folder named `a=9` would override the column `a`."""
    by_name = ", union_by_name = true" if len(paths) > 1 else ""
    files = file_list(paths).strip("[]") if len(paths) == 1 else file_list(paths)  # a list is slow to parse and bind
    return f"read_parquet({files}, hive_partitioning = false{by_name})"


def select(paths: Sequence[str], columns: Sequence[Column]) -> str:
    """A query for the rows in `paths`, with their logical types."""
    if not paths:
        return f"SELECT {', '.join(map(blank, columns))} WHERE false"
    is_plain = len(paths) == 1 and not any(map(_needs_cast, columns))
    if is_plain:
        return f"SELECT * FROM {scan(paths)}"
    # Read within a macro, a bare name would clash with a parameter of that name.
    return f"SELECT {select_list(columns, '__stored.')} FROM {scan(paths)} AS __stored"


def select_list(columns: Sequence[Column], prefix: str = "") -> str:
    """The columns of a `scan`, with their logical types."""
    names = (identifier(column.name) for column in columns)
    return ", ".join(
        f"{_typed(prefix + name, column)} AS {name}" if _needs_cast(column) else prefix + name
        for name, column in zip(names, columns, strict=True)
    )


def blank(column: Column) -> str:
    """An item of a select list: NULL, with the column's name and type."""
    return f"{_typed('NULL', column)} AS {identifier(column.name)}"


def _needs_cast(column: Column) -> bool:
    return bool(column.collation or _NEEDS_CARE.search(column.type))


def _typed(value: str, column: Column) -> str:
    cast = f"CAST({value} AS {column.type})"
    return f"{cast} COLLATE {column.collation}" if column.collation else cast
