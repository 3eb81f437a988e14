"""An output that has one file for each piece of an input, and keeps that file for as long as the piece stays."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from headwater import digests
from headwater.run.engines.duckdb.engine import Session
from headwater.run.runners import append
from headwater.run.runners.context import StepContext
from headwater.store import Content, StoredFile, Version
from headwater.store.pieces import Piece
from headwater.store.versions import table_of
from headwater.wording import counted


class Slice(NamedTuple):
    """A share of a step's work."""

    arm: str  # tells apart the ways in which one step reads pieces
    piece: Piece | None  # None for an arm that cannot be divided

    @property
    def tag(self) -> str:
        """The `of` of what is made from it."""
        return digests.of_value([self.arm, self.piece and self.piece.id])

    @property
    def rows(self) -> int:
        return self.piece.rows if self.piece else 0

    def parts(self, known: Container[str]) -> list[Slice]:
        """Itself, or the members of a newly joined piece if that spares doing some of those again."""
        if not self.piece or self.tag in known:
            return [self]
        members = [Slice(self.arm, member) for member in self.piece.members()]
        return members if any(member.tag in known for member in members) else [self]


def files_by_tag(present: Content | None) -> dict[str, StoredFile]:
    return {file["of"]: file for file in present.files if "of" in file and "is_memo" not in file} if present else {}


def without_repeats(slices: Sequence[Slice]) -> list[Slice]:
    """A table may have the same piece twice."""
    return list({each.tag: each for each in slices}.values())


def assemble(
    context: StepContext,
    session: Session,
    like: Content,
    parts: Sequence[tuple[Slice, list[Slice]]],
    made: Mapping[str, StoredFile],
    present: Version | None,
) -> Content:
    """`parts` has each slice in order, with its `Slice.parts`; `made` has the file of each part, by its tag."""
    files, names = [], []
    for whole, its_parts in parts:
        own = [made[part.tag] for part in its_parts]
        names += [file["name"] for file in own if file["rows"]]
        files.append(append.joined(context, session, like, own) | {"of": whole.tag})
    files = files or context.keep_empty(like.dataset, like.columns, session).files
    content = replace(table_of(like.dataset, like.columns, [file for file in files if file["rows"]]), files=files)
    if present and (before := [file["name"] for file in present.row_files if file["rows"]]) == names[: len(before)]:
        return replace(content, parent=present.id)
    return content


def extent(done: Sequence[Slice], parts: Sequence[tuple[Slice, list[Slice]]]) -> str:
    """How much was redone, for the log."""
    everything = [part for _, its_parts in parts for part in its_parts]
    rows, all_rows = (sum(each.rows for each in slices) for slices in (done, everything))
    return f"redid {len(done):,} of {counted(len(everything), 'piece')}, reading {rows:,} of {counted(all_rows, 'row')}"
