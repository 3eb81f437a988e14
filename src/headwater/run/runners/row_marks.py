"""Finds which rows of which pieces meet a condition, with one query however many pieces there are."""

import itertools
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from headwater.columns import Column
from headwater.names import fold
from headwater.run.engines.duckdb.engine import Session
from headwater.run.runners import exact_values
from headwater.sql_text import identifier
from headwater.store import Content, parquet
from headwater.store.pieces import Piece, pieces_in, pieces_of

_BLOCK = 1 << 14  # rows, whose marks come from DuckDB as one value


class Marked(NamedTuple):
    """A piece in which some rows were found."""

    place: int  # among the pieces that were searched
    piece: Piece
    marks: int  # a bit for each row, the first row's being the lowest

    @property
    def found(self) -> int:
        return self.marks.bit_count()


def pieces_with_keys(session: Session, present: Content, names: Sequence[str], keys_query: str) -> list[Marked]:
    """The pieces with a row whose columns `names` equal those of a row of `keys_query`, as GROUP BY would judge."""
    keys, columns = f"__keys_{os.urandom(8).hex()}", {fold(column.name): column for column in present.columns}
    quoted = [identifier(name) for name in names]
    session.cursor.execute(f"CREATE TEMP TABLE {keys} AS SELECT {', '.join(quoted) or 1} FROM ({keys_query}\n)")
    counts = ", ".join(["count(*)", *(f"count({name})" for name in quoted)])
    rows, *not_null = session.cursor.execute(f"SELECT {counts} FROM {keys}").fetchall()[0]
    # Only `=` lets DuckDB skip the row groups that lie outside the keys' range.
    tests = [
        f"own.{name} {'=' if count == rows and exact_values.is_plain(column) else 'IS NOT DISTINCT FROM'} keys.{name}"
        for name, count, column in zip(quoted, not_null, (columns[fold(name)] for name in names), strict=True)
    ]
    clause = f"SEMI JOIN {keys} AS keys ON {' AND '.join(tests) or 'true'}"
    found = marked(session, pieces_of(present), present.columns, clause) if rows else []
    session.cursor.execute(f"DROP TABLE {keys}")
    return found


def marked(session: Session, pieces: Sequence[Piece], columns: Sequence[Column], clause: str) -> list[Marked]:
    """The pieces that have rows which pass `clause`: a WHERE or a SEMI JOIN, in which the rows are called `own`."""
    if not pieces:
        return []
    unique = os.urandom(4).hex()
    file, row = f"__file_{unique}", f"__row_{unique}"
    numbers = {name: number for number, name in enumerate(dict.fromkeys(piece.file["name"] for piece in pieces))}
    rows = _with_places(session, pieces, columns, numbers, file, row)
    found = session.cursor.execute(
        f"SELECT {file}, {row} // {_BLOCK}, bitstring_agg(({_BLOCK - 1} - {row} % {_BLOCK})::SMALLINT,"
        f" 0::SMALLINT, {_BLOCK - 1}::SMALLINT)::BLOB FROM ({rows}) AS own {clause} GROUP BY ALL"
    ).fetchall()
    blocks = {(number, block): bits for number, block, bits in found}
    blank = bytes(_BLOCK // 8)
    result = []
    for place, piece in enumerate(pieces):
        first, last = piece.start // _BLOCK, (piece.start + piece.rows - 1) // _BLOCK
        own = [blocks.get((numbers[piece.file["name"]], block)) for block in range(last, first - 1, -1)]
        if any(own):
            around = int.from_bytes(b"".join(bits or blank for bits in own))
            if marks := (around >> piece.start % _BLOCK) & ((1 << piece.rows) - 1):
                result.append(Marked(place, piece, marks))
    return result


def _with_places(
    session: Session, pieces: Sequence[Piece], columns: Sequence[Column], numbers: dict[str, int], file: str, row: str
) -> str:
    """At least the rows of these pieces, with the number of their file and their place in it."""
    by_file: dict[str, list[Piece]] = defaultdict(list)
    for piece in pieces:
        by_file[piece.file["name"]].append(piece)
    paths = {name: session.engine.store.files.path(own[0].file) for name, own in by_file.items()}
    values = parquet.select_list(columns)
    if {fold(column.name) for column in columns} & {"file_index", "file_row_number"}:  # they hide DuckDB's own
        return " UNION ALL ".join(
            f"SELECT {values}, {numbers[name]} AS {file}, row_number() OVER () - 1 AS {row} FROM {parquet.scan([path])}"
            for name, path in paths.items()
        )
    scans, whole = [], []
    for name, own in by_file.items():
        if 2 * len(own) > len(pieces_in(own[0].file)):
            whole.append(name)
            continue
        scans += [
            f"SELECT {values}, {numbers[name]} AS {file}, file_row_number AS {row} FROM {parquet.scan([paths[name]])}"
            f" WHERE file_row_number >= {piece.start} AND file_row_number < {piece.start + piece.rows}"
            for piece in own
        ]
    if whole:
        number = f"{[numbers[name] for name in whole]}[file_index::INTEGER + 1]"
        scan = parquet.scan([paths[name] for name in whole])
        scans.append(f"SELECT {values}, {number} AS {file}, file_row_number AS {row} FROM {scan}")
    return " UNION ALL ".join(scans)


def after_row(count: int, table: Content, found: Sequence[Marked]) -> list[Marked]:
    """What was `found` in the table, but for its first `count` rows."""
    starts = list(itertools.accumulate((piece.rows for piece in pieces_of(table)), initial=0))
    cleared = ((each, max(count - starts[each.place], 0)) for each in found)
    return [each._replace(marks=marks) for each, rows in cleared if (marks := each.marks >> rows << rows)]


def unmarked_rows(session: Session, found: Marked, columns: Sequence[Column]) -> str:
    """A query for the piece's other rows, in their order, which a join would not keep."""
    piece, place = found.piece, f"__place_{os.urandom(4).hex()}"
    size = (piece.rows + 7) // 8
    bits = f"unhex('{found.marks.to_bytes(size).hex()}')::BIT"
    numbered = f"SELECT *, row_number() OVER () AS {place} FROM ({session.select_pieces([piece], columns)})"
    return f"SELECT * EXCLUDE ({place}) FROM ({numbered}) WHERE get_bit({bits}, ({size * 8} - {place})::INTEGER) = 0"
