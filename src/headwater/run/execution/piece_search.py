"""Finds where the pieces of an old table lie in new files, when rows may have been inserted or deleted before them.

Each row gives one bit, from a hash of a telling column. To look for a piece is then to look for a string in a string.
That only suggests a place: the rows there are compared with the piece's, exactly and in every column.
"""

import bisect
from collections.abc import Sequence

from headwater.columns import Column
from headwater.run.engines.duckdb.engine import Session
from headwater.run.execution.parquet_chunks import Chunks
from headwater.run.runners import exact_values
from headwater.run.runners.context import StepContext
from headwater.run.runners.parallel import on_all_cores
from headwater.run.runners.row_marks import marked
from headwater.sql_text import identifier
from headwater.store import StoredFile, pieces
from headwater.store.pieces import Piece

_SAMPLE_ROWS = 2048
_MOST_TELLING = 4  # columns, where none tells the rows apart by itself
_FEWEST_BITS = 32  # a shorter piece would be found anywhere, so it is only tried right after its old neighbour
_MOST_VAIN_SEARCHES = 16  # through all the new rows; after that, a piece is only looked for near its old neighbours


def seconds_to_give_up(rows: int) -> float:
    return 0.05 + rows * 15e-9


def unchanged(
    context: StepContext, session: Session, old: list[Piece], files: list[StoredFile], columns: list[Column]
) -> list[Piece]:
    """The old pieces that these files hold, each with its id and its new place, in their new order.

    It gives up if none of a few sample pieces is there.
    """
    sample = sample_of(old)
    test = _even_test(session, sample[0], columns)
    new = [piece for file in files for piece in pieces.pieces_in(file)]
    new_bits = b"".join(_bits(session, new, columns, test))
    chunks: Chunks | None = None
    proven: dict[tuple[str, str, int], bool] = {}

    def is_same(session: Session, pair: tuple[Piece, Piece]) -> bool:
        before, after = pair
        if (key := (after.id, after.file["name"], after.start)) not in proven:
            assert chunks
            unsettled = [column for column in columns if not chunks.same_bytes([before], [after], column.name)]
            old_rows, new_rows = (session.select_pieces([piece], columns) for piece in pair)
            query = exact_values.first_difference(old_rows, new_rows, unsettled)
            proven[key] = not (unsettled and session.cursor.execute(query).fetchall())
        return proven[key]

    if not (pairs := _places(sample, _bits(session, sample, columns, test), files, new_bits)):
        return []
    chunks = Chunks(session, old + new)
    if not any(is_same(session, pair) for pair in pairs):
        return []
    pairs = _places(old, _bits(session, old, columns, test), files, new_bits)
    verdicts = on_all_cores(context, session, is_same, pairs)
    return _without_overlaps([after for (_, after), verdict in zip(pairs, verdicts, strict=True) if verdict])


def _without_overlaps(found: list[Piece]) -> list[Piece]:
    """Where rows repeat, two old pieces may both be found in the same new rows."""
    apart: list[Piece] = []
    for piece in sorted(found, key=lambda piece: (piece.file["name"], piece.start, -piece.rows)):
        last = apart[-1] if apart and apart[-1].file["name"] == piece.file["name"] else None
        if not last or last.start + last.rows <= piece.start:
            apart.append(piece)
    return apart


def sample_of(old: list[Piece]) -> list[Piece]:
    """Changes tend to gather at one end, so the middle comes first."""
    return [old[at] for at in dict.fromkeys(len(old) * tenths // 10 for tenths in (5, 1, 8))]


def telling_columns(session: Session, piece: Piece, columns: list[Column]) -> list[Column]:
    """One column, or a few, in which neighbouring rows tend to differ. A number is quicker to read than a text."""
    counts = ", ".join(f"approx_count_distinct(hash({identifier(column.name)}))" for column in columns)
    rows = _first_rows(session, piece, columns)
    total, *distinct = session.cursor.execute(f"SELECT count(*), {counts} FROM ({rows})").fetchall()[0]
    shares = {column: count / total for column, count in zip(columns, distinct, strict=True)}

    def merit(column: Column) -> float:
        is_quick = exact_values.is_plain(column) and column.type not in ("VARCHAR", "BLOB")
        return float(shares[column] * (1 if is_quick else 0.2))

    best = sorted(columns, key=merit, reverse=True)
    return best[: 1 if shares[best[0]] > 0.1 else _MOST_TELLING]


def _even_test(session: Session, piece: Piece, columns: list[Column]) -> str:
    """A condition that about half of the rows meet. With few distinct values, not every bit of a hash gives one."""
    row_hash = exact_values.row_hash(telling_columns(session, piece, columns), "own")
    tests = [f"{row_hash} & {1 << bit}::UBIGINT <> 0" for bit in range(16, 32)]
    shares = ", ".join(f"avg(({test})::INTEGER)" for test in tests)
    found = session.cursor.execute(f"SELECT {shares} FROM ({_first_rows(session, piece, columns)}) AS own").fetchall()
    return tests[min(range(len(tests)), key=lambda at: abs(found[0][at] - 0.5))]


def _first_rows(session: Session, piece: Piece, columns: list[Column]) -> str:
    return f"FROM ({session.select_pieces([piece], columns)}) LIMIT {_SAMPLE_ROWS}"


def _bits(session: Session, among: list[Piece], columns: list[Column], test: str) -> list[bytes]:
    """For each piece, a 0 or a 1 for each of its rows."""
    marks = {each.place: each.marks for each in marked(session, among, columns, f"WHERE {test}")}
    return [f"{marks.get(place, 0):0{piece.rows}b}".encode()[::-1] for place, piece in enumerate(among)]


def _places(
    old: Sequence[Piece], old_bits: Sequence[bytes], files: Sequence[StoredFile], new_bits: bytes
) -> list[tuple[Piece, Piece]]:
    """Each old piece whose bits are among the new ones, and the piece that it would be there."""
    all_bits, starts, reach = bytearray(), [], pieces.PIECE_ROWS
    for number, file in enumerate(files):
        starts.append(len(all_bits))
        start = len(all_bits) - number
        all_bits += new_bits[start : start + file["rows"]] + b"|"  # a piece lies within one file
    pairs = []
    end = expected = vain_searches = 0  # where the last one that was found ends, and where the next would be
    for piece, bits in zip(old, old_bits, strict=True):
        at = expected if all_bits.startswith(bits, expected) else -1
        may_search = piece.rows >= _FEWEST_BITS
        for near in dict.fromkeys((expected, end)):
            if at < 0 and may_search:
                at = all_bits.find(bits, max(near - reach, end), near + reach + piece.rows)
        if at < 0 and may_search and vain_searches < _MOST_VAIN_SEARCHES:
            at = all_bits.find(bits)
            vain_searches += at < 0
        if at < 0:
            expected += piece.rows
            continue
        end = expected = at + piece.rows
        number = bisect.bisect_right(starts, at) - 1
        pairs.append((piece, Piece(piece.id, files[number], at - starts[number], piece.rows)))
    return pairs
