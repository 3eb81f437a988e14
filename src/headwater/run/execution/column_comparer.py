"""Whether two versions hold the same values in some columns, at a small part of the cost of reading them."""

import itertools
import threading
from collections.abc import Callable, Hashable

import duckdb

from headwater.plan.columns import Comparison
from headwater.run.engines.duckdb.engine import Session
from headwater.run.execution.parquet_chunks import Chunks
from headwater.run.runners import exact_values
from headwater.store import Built
from headwater.store.pieces import Piece, pieces_of


class ColumnComparer:
    """One for each batch: the readers of a dataset share what is found out about it."""

    def __init__(self) -> None:
        self._pairs: dict[tuple[str, str], _Pair] = {}

    def agree(self, session: Session, comparison: Comparison, saving: Callable[[], float]) -> bool:
        """`saving` gives the seconds that a yes would save."""
        old, new, columns = comparison
        pair = self._pairs.setdefault((old.digest, new.digest), _Pair(old, new))
        try:
            with pair.lock:
                return pair.agree(session, columns, saving)
        except duckdb.IOException, duckdb.InvalidInputException, OSError:  # the old files are gone or damaged
            return False


class _Pair:
    """Two versions with equally many rows."""

    def __init__(self, old: Built, new: Built) -> None:
        self._old, self._new, self.lock = old, new, threading.Lock()
        self._old_pieces, self._new_pieces = _unshared(old, new)
        self._known: dict[str, bool] = {}
        self._chunks: Chunks | None = None

    def agree(self, session: Session, columns: list[str], saving: Callable[[], float]) -> bool:
        """Equal bytes are equal values. Only where the row groups were cut differently are the values decoded."""
        unsettled = []
        for name in columns:
            if name not in self._known:
                self._chunks = self._chunks or Chunks(session, self._old_pieces + self._new_pieces)
                if (is_same := self._chunks.same_bytes(self._old_pieces, self._new_pieces, name)) is None:
                    unsettled.append(name)
                else:
                    self._known[name] = is_same
            if self._known.get(name) is False:
                return False
        if unsettled:
            rows = sum(piece.rows for piece in self._new_pieces)
            if rows * len(unsettled) * exact_values.SECONDS_PER_VALUE > saving() / 3:
                return False
            if not self._same_values(session, unsettled):
                return False
            self._known |= dict.fromkeys(unsettled, True)
        return True

    def _same_values(self, session: Session, names: list[str]) -> bool:
        columns = [column for column in self._new.columns if column.name in names]
        if not exact_values.can_compare(columns):
            return False
        old = session.select_pieces(self._old_pieces, self._old.columns)
        new = session.select_pieces(self._new_pieces, self._new.columns)
        return not session.cursor.execute(exact_values.first_difference(old, new, columns)).fetchall()


def _unshared(old: Built, new: Built) -> tuple[list[Piece], list[Piece]]:
    """The pieces of each but for those that the other has at the same place. So both lists cover the same rows."""

    def by_place(version: Built) -> dict[Hashable, Piece]:
        pieces = pieces_of(version)
        places = itertools.accumulate((piece.rows for piece in pieces), initial=0)
        # An id only speaks for versions with the same columns.
        return {
            (place, piece.id if old.columns == new.columns else (piece.file["name"], piece.start, piece.rows)): piece
            for place, piece in zip(places, pieces, strict=False)
        }

    before, after = by_place(old), by_place(new)
    return [before[key] for key in before if key not in after], [after[key] for key in after if key not in before]
