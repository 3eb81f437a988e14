"""From the parts of a source, old and new, to the stored files of its next version."""

import itertools
import os
from collections.abc import Sequence

from headwater import digests
from headwater.columns import Column
from headwater.run.engines.duckdb.engine import Session
from headwater.run.runners.context import StepContext
from headwater.run.runners.source_parts import Block, Part, Place, as_one, block_of, runs_in_one_block
from headwater.store import StoredFile, piece_scans, pieces
from headwater.store.pieces import Piece

_EQUAL_IS_SAME = ("BIGINT", "INTEGER", "BOOLEAN", "DATE", "TIMESTAMP", "VARCHAR")


class SourceStorage:
    """A new file enters the store only if the version lists it. A first load of short files joins them all at once."""

    def __init__(self, context: StepContext, session: Session) -> None:
        self._context, self._session = context, session
        self._waiting: dict[str, str] = {}  # the path of each file that is not in the store, by its name
        self._users: set[str] = set()  # those paths that are the user's own files

    def entry(self, path: str, rows: int, users_digest: str | None = None) -> StoredFile:
        """For a Parquet file in scratch space, or for one of the user's, of which a copy is to be stored."""
        name = f"{users_digest or digests.of_file(path)}.parquet"
        self._waiting[name] = path
        if users_digest:
            self._users.add(path)
        return {"name": name, "bytes": os.path.getsize(path), "rows": rows}

    def store(self, files: Sequence[StoredFile]) -> None:
        for file in files:
            digest = file["name"].removesuffix(".parquet")
            if (path := self._waiting.pop(file["name"], None)) in self._users:
                self._context.copy_in(path, digest, ".parquet")
            elif path:
                self._context.store.files.take(path, ".parquet", digest)

    def _select(self, wanted: Sequence[Piece], columns: list[Column]) -> str:
        paths = (self._waiting.get(each.file["name"]) or self._context.store.files.path(each.file) for each in wanted)
        return piece_scans.select(list(zip(paths, wanted, strict=True)), columns, None)

    def have_same_rows(self, first: Place, second: Place, columns: list[Column]) -> bool:
        """Where `=` is lenient, values are compared as text: 0.0 and -0.0 differ, and so do a month and 30 days."""
        if first.part.rows != second.part.rows:
            return False
        sides = [place.block.pieces_by_part()[place.at] for place in (first, second)]
        if [piece.id for piece in sides[0]] == [piece.id for piece in sides[1]]:
            return True
        names = [f"c{at}" for at in range(len(columns))]
        one, other = (f"(FROM ({self._select(side, columns)}) AS rows({', '.join(names)}))" for side in sides)
        casts = ("" if column.type in _EQUAL_IS_SAME else "::VARCHAR" for column in columns)
        differ = " OR ".join(
            f"one.{name}{cast} IS DISTINCT FROM other.{name}{cast}" for name, cast in zip(names, casts, strict=True)
        )
        query = f"SELECT 1 FROM {one} AS one POSITIONAL JOIN {other} AS other WHERE {differ} LIMIT 1"
        return not self._session.cursor.execute(query).fetchall()

    def blocks(self, places: Sequence[Place], columns: list[Column]) -> list[Block]:
        blocks = [self._rest_of_block(run, columns) for run in runs_in_one_block(places)]
        groups = pieces.groups_to_join([block.rows for block in blocks])
        return [self._joined(blocks[group.start : group.stop], columns) for group in groups]

    def _rest_of_block(self, run: list[Place], columns: list[Column]) -> Block:
        block, parts = run[0].block, [place.part for place in run]
        by_part = block.pieces_by_part()
        members = [piece for place in run for piece in by_part[place.at]]
        is_whole = sum(piece.rows for piece in members) == block.rows
        return block_of(parts, block.file if is_whole else self._file_of(members, columns))

    def _joined(self, blocks: list[Block], columns: list[Column]) -> Block:
        if len(blocks) == 1:
            return blocks[0]
        files = [block.file for block in blocks if block.file]
        if len(files) == 1:
            parts, file = [part for block in blocks for part in block.parts], files[0]
            return block_of(_with_fewer_blanks(parts), file)
        members = [piece for file in files for piece in pieces.pieces_in(file)]
        return block_of(_with_fewer_blanks([as_one(block.parts) for block in blocks]), self._file_of(members, columns))

    def _file_of(self, members: list[Piece], columns: list[Column]) -> StoredFile | None:
        """One file with the rows of these pieces, which keep their ids."""
        if not members:
            return None
        written = self._session.write(self._select(members, columns))
        file, spans = self.entry(written.path, written.rows), [piece.span for piece in members]
        return file | {"members": spans} if len(spans) > 1 else file | {"pieces": spans}


def _with_fewer_blanks(parts: list[Part]) -> list[Part]:
    """Neighbours that have no rows become one part."""
    fewer: list[Part] = []
    for has_rows, run in itertools.groupby(parts, lambda part: bool(part.rows)):
        alike = list(run)
        fewer += alike if has_rows else [as_one(alike)]
    return fewer
