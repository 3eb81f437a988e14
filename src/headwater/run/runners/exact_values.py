"""SQL that tells values apart wherever a reader could.

DuckDB's `=` and GROUP BY do not: they call 0.0 and -0.0, one month and 30 days, and collated texts equal.
"""

import re
from collections.abc import Iterable, Sequence

from headwater.columns import Column
from headwater.sql_text import identifier

SECONDS_PER_VALUE = 6e-9  # for `first_difference` to decode a value of each side and compare the two

_PLAIN = re.compile(r"\w*INT(EGER)?|DECIMAL\([\d, ]+\)|VARCHAR|BOOLEAN|DATE|TIMESTAMP[\w ]*|BLOB|UUID")
_TEXT_HIDES_SOMETHING = re.compile(r"\b(VARIANT|GEOMETRY)\b|\bUNION\(")  # such as which type a value has


def is_plain(column: Column) -> bool:
    """Whether `=` is exact for it."""
    return not column.collation and bool(_PLAIN.fullmatch(column.type))


def can_compare(columns: Iterable[Column]) -> bool:
    """The functions below are only exact for columns that pass."""
    return not any(_TEXT_HIDES_SOMETHING.search(column.type) for column in columns)


def forms(column: Column, value: str) -> list[str]:
    """Expressions of `value`. Two values are the same if none of these is distinct."""
    if is_plain(column):
        return [value]
    if column.type in ("DOUBLE", "FLOAT"):
        return [value, f"signbit({value})"]
    return [f"encode({value}::VARCHAR)"]


def row_forms(columns: Sequence[Column], table: str | None = None) -> list[str]:
    prefix = f"{table}." if table else ""
    return [form for column in columns for form in forms(column, prefix + identifier(column.name))]


def row_hash(columns: Sequence[Column], table: str | None = None) -> str:
    """Rows that are the same have one hash. The reverse is only likely, and never a proof."""
    return f"hash({', '.join(row_forms(columns, table))})"


def first_difference(old: str, new: str, columns: Sequence[Column]) -> str:
    """A query that has a row if two queries with equally many rows differ at some place in these columns."""
    pairs = zip(row_forms(columns, "old"), row_forms(columns, "new"), strict=True)
    differs = " OR ".join(f"{left} IS DISTINCT FROM {right}" for left, right in pairs)
    return f"SELECT 1 FROM ({old}) AS old POSITIONAL JOIN ({new}) AS new WHERE {differs} LIMIT 1"
