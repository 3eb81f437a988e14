"""What differs between two versions with equal columns: first the pieces, and then the rows within those."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from headwater.columns import Column
from headwater.run.engines.duckdb.engine import Session
from headwater.run.runners import exact_values
from headwater.sql_text import identifier
from headwater.store import Content, parquet
from headwater.store.pieces import Piece, pieces_of


class ChangedPieces(NamedTuple):
    """Each list is in the order of its version's rows."""

    removed: list[Piece]  # only the old version has these
    added: list[Piece]

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.removed + self.added)


def changed_pieces(old: Content, new: Content) -> ChangedPieces:
    """As multisets: it says nothing of the order of the pieces that both have."""
    changed = _cancelled(pieces_of(old), pieces_of(new))
    # A joined piece may itself be a member on the other side, so it stays whole until it has had that chance.
    for ids_in in (_own_ids, _member_ids):
        removed, added = changed
        changed = _cancelled(_taken_apart(removed, added, ids_in), _taken_apart(added, removed, ids_in))
    return changed


def _own_ids(piece: Piece) -> list[str]:
    return [piece.id]


def _member_ids(piece: Piece) -> list[str]:
    return [member.id for member in piece.members()]


def _taken_apart(pieces: list[Piece], others: list[Piece], ids_in: Callable[[Piece], list[str]]) -> list[Piece]:
    wanted = {id for other in others for id in ids_in(other)}
    return [
        part for piece in pieces for part in ([piece] if wanted.isdisjoint(_member_ids(piece)) else piece.members())
    ]


def _cancelled(old: list[Piece], new: list[Piece]) -> ChangedPieces:
    return ChangedPieces(removed=_minus(old, new), added=_minus(new, old))


def _minus(pieces: list[Piece], others: list[Piece]) -> list[Piece]:
    unmatched = Counter(other.id for other in others)
    left = []
    for piece in pieces:
        if unmatched[piece.id]:
            unmatched[piece.id] -= 1
        else:
            left.append(piece)
    return left


def changed_rows(
    session: Session, changed: ChangedPieces, columns: Sequence[Column], names: Sequence[str] | None = None
) -> str:
    """A query for each distinct row that the removed and the added pieces do not have equally often.

    `columns` are all those of the versions. Rows are compared and given in the columns `names` alone, which are spelt
    as there; by default in all. If one has a type that cannot be compared exactly, it gives all rows of those pieces.
    With no names it gives one row, in a column that means nothing, if the counts of rows differ.
    """
    by_name = {column.name: column for column in columns}
    wanted = list(columns) if names is None else [by_name[name] for name in names]
    if not wanted:
        return f"SELECT true AS differs WHERE {2 * sum(piece.rows for piece in changed.added) != changed.rows}"
    old, new = (session.select_pieces(side, columns) for side in changed)
    shown = ", ".join(identifier(column.name) for column in wanted)
    if not exact_values.can_compare(wanted):
        return f"SELECT {shown} FROM ({old}) UNION ALL SELECT {shown} FROM ({new})"
    # Columns go by their places until the end, as the user's may have any name.
    keys = {f"key{at}": form for at, form in enumerate(exact_values.row_forms(wanted))}
    key_of = {form: key for key, form in keys.items()}
    carried, results = {}, []
    for at, column in enumerate(wanted):
        name = identifier(column.name)
        if exact_values.is_plain(column):
            results.append(key_of[name])
        else:
            carried[f"value{at}"] = name
            is_nested = column.type.endswith(("]", ")"))  # within such a value, first() turns -0.0 into 0.0
            results.append(f"list(value{at})[1]" if is_nested else f"first(value{at})")
    values, aliases = ", ".join((keys | carried).values()), ", ".join(keys | carried)
    both = f"SELECT {values}, -1 FROM ({old}) UNION ALL SELECT {values}, 1 FROM ({new})"
    uneven = (
        f"SELECT {', '.join(results)} FROM ({both}) AS sides({aliases}, side)"
        f" GROUP BY {', '.join(keys)} HAVING sum(side) <> 0"
    )
    return f"SELECT {parquet.select_list(wanted)} FROM ({uneven}) AS uneven({shown})"
