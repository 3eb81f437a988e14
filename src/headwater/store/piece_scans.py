"""SQL that reads some of a table's pieces."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from headwater.columns import Column
from headwater.names import fold
from headwater.sql_text import identifier
from headwater.store import parquet
from headwater.store.pieces import Piece


class _Placed(NamedTuple):
    number: int  # its place among the pieces that are read
    path: str
    piece: Piece


def select(pieces: Sequence[tuple[str, Piece]], columns: Sequence[Column], numbered: str | None) -> str:
    """Each piece comes with its file's path. The column `numbered` has each piece's place among them."""
    if not pieces:
        return parquet.select([], [*columns, Column(numbered, "INTEGER")] if numbered else columns)
    # A column of the user's hides DuckDB's own of that name.
    hidden = {fold(column.name) for column in columns} & {"file_index", "file_row_number"}
    placed = [_Placed(number, *each) for number, each in enumerate(pieces)]
    scans = []
    for run in ([each] for each in placed) if hidden else _runs(placed):
        first, last = run[0].piece, run[-1].piece
        if first.is_whole_file:
            rows = parquet.scan([each.path for each in run])
            number = f"{run[0].number} + file_index::INTEGER" if len(run) > 1 else str(run[0].number)
        else:
            end = last.start + last.rows
            between = f"WHERE file_row_number >= {first.start} AND file_row_number < {end}"
            rows = f"{parquet.scan([run[0].path])} {f'LIMIT {first.rows} OFFSET {first.start}' if hidden else between}"
            number = _number_by_row(run)
        extra = f", {number} AS {identifier(numbered)}" if numbered else ""
        scans.append(f"(SELECT {parquet.select_list(columns)}{extra} FROM {rows})")
    return " UNION ALL ".join(scans)


def _runs(placed: list[_Placed]) -> Iterator[list[_Placed]]:
    """What one scan can read: any number of whole files, or neighbours within one file."""
    run = placed[:1]
    for each in placed[1:]:
        before, piece = run[-1].piece, each.piece
        if before.is_whole_file or piece.is_whole_file:
            goes_on = before.is_whole_file and piece.is_whole_file
        else:
            goes_on = run[-1].path == each.path and before.start + before.rows == piece.start
        if not goes_on:
            yield run
            run = []
        run.append(each)
    yield run


def _number_by_row(run: Sequence[_Placed]) -> str:
    """A binary search, as a long file has thousands of pieces."""
    if len(run) == 1:
        return str(run[0].number)
    before, after = run[: len(run) // 2], run[len(run) // 2 :]
    is_before = f"file_row_number < {after[0].piece.start}"
    return f"CASE WHEN {is_before} THEN {_number_by_row(before)} ELSE {_number_by_row(after)} END"
