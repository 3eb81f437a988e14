"""The pieces of a table, which are the unit in which a build tells what has changed.

A piece is a run of rows with an id. Among versions with the same columns, equal ids mean equal rows in equal order.
Most files are one piece, whose id is the file's name. A long file is cut at fixed places, unless it lists its own
`pieces`: that is how rows keep their id when they move to another file.

Many small pieces would slow every reader, so neighbours are joined. The joined file lists its `members`, by which a
step below can tell that it has seen most of those rows already.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from headwater.store.versions import Content, Span, StoredFile

PIECE_ROWS = 245_760  # two of DuckDB's row groups; a file of up to twice as many is not cut
SMALL_ROWS = 100_000  # a file this long costs a reader nothing extra, and is never rewritten to join another
MOST_SMALL_FILES = 32  # this many neighbours are left alone
_FAIR_ROWS, _MOST_FAIR_FILES = 20_000, 256  # and so are this many, if that is their average length


class Piece(NamedTuple):
    id: str
    file: StoredFile
    start: int  # how many of the file's rows come before it
    rows: int

    @property
    def is_whole_file(self) -> bool:
        return self.rows == self.file["rows"]

    @property
    def span(self) -> Span:
        return {"id": self.id, "rows": self.rows}

    def members(self) -> list[Piece]:
        """The pieces that were joined to make it, or else just itself."""
        return _laid_out(self.file, self.file["members"]) if self.is_whole_file and "members" in self.file else [self]


def pieces_of(version: Content) -> list[Piece]:
    """In the order of its rows. None is empty."""
    return [piece for file in version.row_files for piece in pieces_in(file)]


def pieces_in(file: StoredFile) -> list[Piece]:
    name, rows = file["name"], file["rows"]
    if "pieces" in file:
        return _laid_out(file, file["pieces"])
    if rows <= 2 * PIECE_ROWS:
        return [Piece(name, file, 0, rows)] if rows else []
    starts = range(0, rows, PIECE_ROWS)
    return [
        Piece(f"{name}:{start}:{size}", file, start, size)
        for start, size in ((start, min(PIECE_ROWS, rows - start)) for start in starts)
    ]


def _laid_out(file: StoredFile, spans: Sequence[Span]) -> list[Piece]:
    starts = itertools.accumulate((span["rows"] for span in spans), initial=0)
    return [Piece(span["id"], file, start, span["rows"]) for span, start in zip(spans, starts, strict=False)]


def groups_to_join(sizes: Sequence[int]) -> Iterator[range]:
    """Splits neighbours with these counts of rows into groups, each of which is to be one file.

    Nearly always each is a group by itself. A long run of small ones becomes about a dozen groups, or large ones.
    """
    for is_small, neighbours in itertools.groupby(range(len(sizes)), lambda at: sizes[at] < SMALL_ROWS):
        run = list(neighbours)
        total = sum(sizes[at] for at in run)
        if not is_small or len(run) <= max(MOST_SMALL_FILES, min(total // _FAIR_ROWS, _MOST_FAIR_FILES)):
            yield from (range(at, at + 1) for at in run)
            continue
        limit = min(PIECE_ROWS, total * 4 // MOST_SMALL_FILES)
        start, rows = run[0], 0
        for at in run:
            if at > start and rows + sizes[at] > limit:
                yield range(start, at)
                start, rows = at, 0
            rows += sizes[at]
        yield range(start, run[-1] + 1)
