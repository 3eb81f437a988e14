"""Gives a table that was made anew the piece ids of its unchanged rows, so that the steps below redo only the rest."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

lazy import duckdb

from headwater.errors import StepError
from headwater.run.runners.context import StepContext
from headwater.run.runners.protocol import StepRequest, StepResult
from headwater.store import Built, Content, Version
from headwater.store.versions import Span, StoredFile
from headwater.wording import counted
lazy from headwater.run.engines.duckdb.engine import Session
lazy from headwater.run.execution import piece_search, unordered_patch
lazy from headwater.run.runners import exact_values
lazy from headwater.store import pieces

_MOST_SPENT = 0.5  # on the comparison, as a share of the time that the steps below take in full
_MOST_WASTED = 0.1  # if too much has changed, as a share of that time and the step's own


def with_old_pieces(
    request: StepRequest, result: StepResult, context: StepContext, seconds_below: Callable[[], float]
) -> Sequence[Content]:
    """The step's outputs, each with the same rows."""
    if request.work.is_forced:
        return result.outputs
    traits, seconds = request.transform.traits, cache(seconds_below)
    is_delivered = bool(traits.source_files) or traits.reads_only_outside
    return [
        recut(context, new, present, seconds, order_is_free=result.order_is_free, is_delivered=is_delivered)
        if (present := request.present.get(new.dataset))
        else new
        for new in result.outputs
    ]


def recut(
    context: StepContext,
    new: Content,
    present: Content,
    seconds_below: Callable[[], float],
    *,
    order_is_free: bool = False,
    is_delivered: bool = False,
) -> Content:
    """Content with the rows of `new`, in which the pieces of `present` that it holds unchanged have their ids.

    If it `is_delivered` from outside, any large file may be an old one that has come again with a few changes.
    """
    if (new.kind, present.kind) != ("table", "table") or new.columns != present.columns:
        return new
    if (new.digest == present.digest and new.files == present.files) or (new.rows or 0) <= 2 * pieces.PIECE_ROWS:
        return new
    new = _cut_as_before(new, present)
    shared = {piece.id for piece in pieces.pieces_of(new)} & {piece.id for piece in pieces.pieces_of(present)}
    lost = [piece for piece in pieces.pieces_of(present) if piece.id not in shared]
    fresh = [file for file in new.row_files if shared.isdisjoint(piece.id for piece in pieces.pieces_in(file))]
    if shared or sum("of" in file for file in new.row_files) > 1:  # its runner knows which parts have changed
        fresh = [file for file in fresh if is_delivered and file["rows"] > 2 * pieces.PIECE_ROWS]
    rows = sum(file["rows"] for file in fresh)

    def pays(seconds_per_value: float) -> bool:
        all_seconds = seconds_below() + (present.seconds if isinstance(present, Built) else 0)
        can_afford_to_fail = piece_search.seconds_to_give_up(rows) < _MOST_WASTED * all_seconds
        return can_afford_to_fail and rows * len(new.columns) * seconds_per_value < _MOST_SPENT * seconds_below()

    if lost and rows and pays(exact_values.SECONDS_PER_VALUE) and exact_values.can_compare(new.columns):
        may_patch = order_is_free and not shared and not any("of" in file for file in new.files)
        may_patch = may_patch and pays(unordered_patch.SECONDS_PER_VALUE)
        new = _compared(context, new, present, fresh, lost, may_patch)
    is_same = [piece.id for piece in pieces.pieces_of(new)] == [piece.id for piece in pieces.pieces_of(present)]
    return replace(new, digest=present.digest) if is_same else new


def _cut_as_before(new: Content, present: Content) -> Content:
    """A file that comes again byte for byte keeps the ids that it was given."""
    cuts = {file["name"]: file["pieces"] for file in present.files if "pieces" in file}
    return _with_cuts(new, {file["name"]: cuts[file["name"]] for file in new.files if file["name"] in cuts})


def _with_cuts(new: Content, cuts: dict[str, list[Span]]) -> Content:
    def cut(file: StoredFile) -> StoredFile:
        return file | {"pieces": cuts[file["name"]]} if file["name"] in cuts and "pieces" not in file else file

    return replace(new, files=[cut(file) for file in new.files])


def _compared(
    context: StepContext,
    new: Content,
    present: Content,
    fresh: list[StoredFile],
    lost: list[pieces.Piece],
    may_patch: bool,
) -> Content:
    if (isinstance(present, Version) and present.collected) or not context.store.files.claim(present.files):
        return new
    with context.session() as session:
        try:
            result = _in_order(context, session, new, fresh, lost)
            if may_patch and 2 * _rows_shared(result, present) < (new.rows or 0):
                result = unordered_patch.patched(context, session, new, present) or result
        except duckdb.InterruptException:
            raise
        except duckdb.Error, OSError, StepError:  # the old files are damaged, say: the new ones are right anyway
            session.is_spent = True
            return new
    if unchanged := _rows_shared(result, present):
        context.attempt.log(f"found {unchanged:,} of {counted(new.rows or 0, 'row')} in unchanged pieces")
    return result


def _rows_shared(new: Content, present: Content) -> int:
    ids = {piece.id for piece in pieces.pieces_of(present)}
    return sum(piece.rows for piece in pieces.pieces_of(new) if piece.id in ids)


def _in_order(
    context: StepContext, session: Session, new: Content, fresh: list[StoredFile], lost: list[pieces.Piece]
) -> Content:
    fresh = list({file["name"]: file for file in fresh}.values())
    found = piece_search.unchanged(context, session, lost, fresh, new.columns)
    by_file = itertools.groupby(found, lambda piece: piece.file["name"])
    return _with_cuts(new, {name: _spans(list(kept)) for name, kept in by_file})


def _spans(kept: list[pieces.Piece]) -> list[Span]:
    """All the pieces of a file, given those that have old ids.

    A short run of new rows takes in a short neighbour. Otherwise each delivery could add a piece, however small.
    """
    file, small = kept[0].file, pieces.SMALL_ROWS
    staying: list[pieces.Piece] = []
    for piece, following in zip(kept, [*(each.start for each in kept[1:]), file["rows"]], strict=True):
        before = piece.start - (staying[-1].start + staying[-1].rows if staying else 0)
        after = following - piece.start - piece.rows
        if piece.rows >= small or not (0 < before < small or 0 < after < small):
            staying.append(piece)
    spans: list[Span] = []
    end = 0
    for piece in staying:
        spans += [*_new_spans(file, end, piece.start), piece.span]
        end = piece.start + piece.rows
    return spans + _new_spans(file, end, file["rows"])


def _new_spans(file: StoredFile, start: int, end: int) -> list[Span]:
    """Their ids are those that fixed cuts at these places would have."""
    if start == end:
        return []
    cuts = [start, *range(start + pieces.PIECE_ROWS, end - pieces.SMALL_ROWS + 1, pieces.PIECE_ROWS), end]
    return [{"id": f"{file['name']}:{at}:{to - at}", "rows": to - at} for at, to in itertools.pairwise(cuts)]
