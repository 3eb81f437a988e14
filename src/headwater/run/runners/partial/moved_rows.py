"""What differs between two versions for a query that may break ties by the order of its rows.

A row counts as unchanged only if it has kept its place among all the other unchanged rows.
"""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from headwater.columns import Column
from headwater.run.runners import exact_values
from headwater.run.runners.partial.query import SlicedQuery
from headwater.sql_text import identifier
from headwater.store import Content
from headwater.store.pieces import Piece, pieces_of


class Gap(NamedTuple):
    """A place between pieces that both versions have in the same order, and what each has there."""

    removed: list[Piece]
    added: list[Piece]


def gaps(old: Content, new: Content) -> list[Gap]:
    before, after = _with_members(old, new), _with_members(new, old)
    matcher = SequenceMatcher(a=[piece.id for piece in before], b=[piece.id for piece in after], autojunk=False)
    return [Gap(before[a:b], after[c:d]) for kind, a, b, c, d in matcher.get_opcodes() if kind != "equal"]


def _with_members(version: Content, other: Content) -> list[Piece]:
    """Its pieces. One that is joined is taken apart unless the other version knows it whole."""
    known = {each.id for piece in pieces_of(other) for each in (piece, *piece.members())}
    return [each for piece in pieces_of(version) for each in ([piece] if piece.id in known else piece.members())]


def moved_rows(query: SlicedQuery, found: Sequence[Gap], columns: Sequence[Column], read: Sequence[Column]) -> str:
    """A query for the rows that came, went or moved, in the columns that are `read`."""
    session, names = query.session, ", ".join(identifier(column.name) for column in read) or "1"
    sides = [[piece for gap in found for piece in gap[side]] for side in (0, 1)]
    everything = f"SELECT {names} FROM ({session.select_pieces(sides[0] + sides[1], columns)})"
    if not all(sides) or not read or not exact_values.can_compare(read):
        return everything
    row = f"row(__key_0, {', '.join(exact_values.row_forms(read))})"
    tables = []
    for side, pieces in enumerate(sides):
        gap_of_piece = [number for number, gap in enumerate(found) for _ in gap[side]]
        numbered = session.select_pieces(pieces, columns, "__piece")
        rows = f"SELECT *, {gap_of_piece}[__piece + 1] AS __key_0 FROM ({numbered})"
        tables.append(query.keep(f"SELECT {names}, {row} AS __keys, row_number() OVER () AS __place FROM ({rows})")[0])
    old, new = tables
    uneven, _ = query.keep(
        f"SELECT __keys FROM (SELECT __keys, -1 AS side FROM {old} UNION ALL SELECT __keys, 1 FROM {new})"
        " GROUP BY __keys HAVING sum(side) <> 0"
    )
    others = [f"(SELECT __keys FROM {each} ANTI JOIN {uneven} USING (__keys) ORDER BY __place)" for each in tables]
    is_reordered = f"SELECT 1 FROM {others[0]} AS a POSITIONAL JOIN {others[1]} AS b WHERE a.__keys <> b.__keys LIMIT 1"
    if session.cursor.execute(is_reordered).fetchall():
        return everything
    return " UNION ALL ".join(f"SELECT {names} FROM {each} SEMI JOIN {uneven} USING (__keys)" for each in tables)
