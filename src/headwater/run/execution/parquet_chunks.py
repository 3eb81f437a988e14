"""Where in its Parquet files the values of a piece lie. Equal bytes are equal values, and far quicker to compare."""

import bisect
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from headwater.run.engines.duckdb.engine import Session
from headwater.sql_text import file_list
from headwater.store.pieces import Piece

_BLOCK = 1 << 18


class _Chunk(NamedTuple):
    """One column of one row group."""

    path: str
    offset: int
    length: int
    decoding: Any  # all else that decides which values its bytes stand for


class _RowGroup(NamedTuple):
    start: int
    rows: int
    chunks: dict[str, list[_Chunk]]  # by column; a nested one has several


class _Part(NamedTuple):
    """The rows of a row group from `start` up to `end`."""

    group: _RowGroup
    start: int
    end: int


class Chunks:
    """Of the files that hold some pieces. Any run of rows in those files can then be compared."""

    def __init__(self, session: Session, pieces: Iterable[Piece]) -> None:
        paths = {piece.file["name"]: session.engine.store.files.path(piece.file) for piece in pieces}
        groups = _row_groups(session, list(paths.values())) if paths else {}
        self._groups = {name: groups[path] for name, path in paths.items()}

    def same_bytes(self, old: Sequence[Piece], new: Sequence[Piece], column: str) -> bool | None:
        """None if the two are cut or encoded differently, so that their bytes tell nothing."""
        sides = [self._parts(old), self._parts(new)]
        if not all(column in part.group.chunks for side in sides for part in side):
            return None
        old_layout, new_layout = (
            [(start, end, group.rows, [chunk.decoding for chunk in group.chunks[column]]) for group, start, end in side]
            for side in sides
        )
        if old_layout != new_layout:
            return None
        old_chunks, new_chunks = ([chunk for part in side for chunk in part.group.chunks[column]] for side in sides)
        return all(map(_same_bytes, old_chunks, new_chunks, strict=True))

    def _parts(self, pieces: Sequence[Piece]) -> list[_Part]:
        parts: list[_Part] = []
        for piece in pieces:
            groups = self._groups[piece.file["name"]]
            first = bisect.bisect_right(groups, piece.start, key=lambda group: group.start) - 1
            after = bisect.bisect_left(groups, piece.start + piece.rows, key=lambda group: group.start)
            for group in groups[first:after]:
                start, end = max(piece.start - group.start, 0), min(piece.start + piece.rows - group.start, group.rows)
                if parts and parts[-1].group is group and parts[-1].end == start:
                    start = parts.pop().start
                parts.append(_Part(group, start, end))
        return parts


def _row_groups(session: Session, paths: list[str]) -> dict[str, list[_RowGroup]]:
    nodes: dict[str, list[Any]] = {path: [] for path in paths}
    for path, *node in session.cursor.execute(
        "SELECT file_name, name, num_children, [type, type_length, repetition_type, converted_type, logical_type]"
        f" FROM parquet_schema({file_list(paths)}) ORDER BY column_id"
    ).fetchall():
        nodes[path].append(node)
    leaves = {path: list(_leaves(each)) for path, each in nodes.items()}
    found: dict[str, list[_RowGroup]] = {path: [] for path in paths}
    for path, leaf, offset, length, rows, compression in session.cursor.execute(
        "SELECT file_name, column_id, least(nullif(dictionary_page_offset, 0), data_page_offset),"
        f" total_compressed_size, row_group_num_rows, compression FROM parquet_metadata({file_list(paths)})"
        " WHERE row_group_num_rows > 0 ORDER BY row_group_id, column_id"
    ).fetchall():
        groups = found[path]
        if leaf == 0:
            groups.append(_RowGroup(groups[-1].start + groups[-1].rows if groups else 0, rows, {}))
        column, shape = leaves[path][leaf]
        groups[-1].chunks.setdefault(column, []).append(_Chunk(path, offset, length, (shape, compression)))
    return found


def _leaves(nodes: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    """For each leaf of a Parquet schema, which comes depth first: its column, and that column's nodes so far."""
    open_nodes, column = 0, list[Any]()
    for node in nodes[1:]:
        column = [*column, node] if open_nodes else [node]
        open_nodes += (node[1] or 0) - bool(open_nodes)
        if not node[1]:
            yield column[0][0], column


def _same_bytes(old: _Chunk, new: _Chunk) -> bool:
    if old == new or old.length != new.length:
        return old.length == new.length
    with open(old.path, "rb", buffering=0) as first, open(new.path, "rb", buffering=0) as second:
        for at in range(0, old.length, _BLOCK):
            size = min(_BLOCK, old.length - at)
            if os.pread(first.fileno(), size, old.offset + at) != os.pread(second.fileno(), size, new.offset + at):
                return False
    return True
