"""Runs a Python transform with a `rowwise` input: once for each piece of it whose result is not at hand."""

import time
from dataclasses import replace

from headwater.columns import Column
from headwater.names import DatasetName
from headwater.programs import Function, RowwiseInput
from headwater.run.engines.duckdb.engine import Session
from headwater.run.engines.duckdb.namespace import Written
from headwater.run.engines.python.messages import FunctionResult
from headwater.run.runners import piecewise, python
from headwater.run.runners.context import StepContext
from headwater.run.runners.piecewise import Slice
from headwater.run.runners.protocol import StepRequest, StepResult
from headwater.sql_text import identifier
from headwater.store import Content, StoredFile, Version, parquet
from headwater.store.pieces import pieces_of
from headwater.store.states import SavedState, Slicing
from headwater.store.versions import table_of

_NO_TABLE = "is not a stored table"
_IN_PIECES = SavedState.of(Slicing("pieces", keeps_order=True))


class _Uneven(Exception):
    """Two pieces gave other columns, so only one call on all rows can tell what a full build gives."""


class _Output:
    """The files that one output has for each piece. `kept` are those of the present version that are still right.

    A column that is NULL throughout a piece may have lost its type on the way, so it takes that of the other pieces.
    """

    def __init__(
        self, name: DatasetName, kept: dict[str, StoredFile], columns: list[Column], context: StepContext
    ) -> None:
        self._name, self._context = name, context
        self._files = {
            tag: (file, columns) for tag, file in kept.items()
        }  # each with the columns that it was written in
        self._columns = columns if any(file["rows"] for file in kept.values()) else None
        self._last = columns

    def add(self, tag: str, written: Written) -> None:
        (file,) = self._context.keep(self._name, written).files
        if written.rows:
            self._columns = self._agreed(self._columns, file, written.columns) if self._columns else written.columns
        self._files[tag], self._last = (file, written.columns), written.columns

    def _agreed(self, columns: list[Column], file: StoredFile, its_columns: list[Column]) -> list[Column]:
        if [each.name for each in columns] != [each.name for each in its_columns]:
            raise _Uneven("its pieces differ in their columns")
        agreed = []
        for old, new in zip(columns, its_columns, strict=True):
            if old == new or not self._has_values(new.name, [file]):
                agreed.append(old)
            elif self._has_values(old.name, [each for each, _ in self._files.values() if each["rows"]]):
                raise _Uneven(f"`{new.name}` is {old.type} for some pieces and {new.type} for others")
            else:
                agreed.append(new)
        return agreed

    def _has_values(self, name: str, files: list[StoredFile]) -> bool:
        scans = (parquet.scan([self._context.store.files.path(file)]) for file in files)
        with self._context.session() as session:
            searches = (f"SELECT 1 FROM {scan} WHERE {identifier(name)} IS NOT NULL LIMIT 1" for scan in scans)
            return any(session.cursor.execute(each).fetchall() for each in searches)

    def content(self, parts: list[tuple[Slice, list[Slice]]], present: Version | None) -> Content:
        like = table_of(self._name, self._columns or self._last, [])
        with self._context.session() as session:
            files = {tag: self._fitted(session, like, *each) for tag, each in self._files.items()}
            is_alike = present and present.columns == like.columns
            return piecewise.assemble(self._context, session, like, parts, files, present if is_alike else None)

    def _fitted(self, session: Session, like: Content, file: StoredFile, columns: list[Column]) -> StoredFile:
        if columns == like.columns:
            return file
        rows = parquet.select([], like.columns)
        if file["rows"]:
            items = (identifier(each.name) if each in columns else parquet.blank(each) for each in like.columns)
            rows = f"SELECT {', '.join(items)} FROM ({parquet.select([self._context.store.files.path(file)], columns)})"
        return self._context.keep(self._name, session.write(rows)).files[0]


def run(function: Function, rowwise: RowwiseInput, request: StepRequest, context: StepContext) -> StepResult:
    version = request.inputs[rowwise["dataset"]]
    if request.work.as_written or version.rows == 0:
        return python.run(function, request, context)
    if version.kind != "table":
        return _in_one_call(function, request, context, f"`{version.dataset}` {_NO_TABLE}")
    if obstacle := _as_last_time(request):
        return _in_one_call(function, request, context, obstacle)
    try:
        return _in_pieces(function, rowwise, request, context)
    except _Uneven as why:
        context.attempt.warn([f"`{request.target}` is called on all rows at once, as {why}: give each column one type"])
        return _in_one_call(function, request, context, str(why))


def _as_last_time(request: StepRequest) -> str | None:
    """Why the same code could not be called in pieces before. To try again in each build would double its cost."""
    present = request.present.get(request.target)
    if not present or request.work.is_forced or present.recipe["code"] != request.work.recipe["code"]:
        return None
    slicing = present.state.read(Slicing)
    return slicing.obstacle if slicing and not slicing.obstacle.endswith(_NO_TABLE) else None


def _in_one_call(function: Function, request: StepRequest, context: StepContext, obstacle: str) -> StepResult:
    result = python.run(function, request, context)
    state = SavedState.of(Slicing(method="", obstacle=obstacle))
    return StepResult([replace(each, state=state) for each in result.outputs], extent=f"runs in full, as {obstacle}")


def _in_pieces(function: Function, rowwise: RowwiseInput, request: StepRequest, context: StepContext) -> StepResult:
    began_ns, name = time.time_ns(), rowwise["dataset"]
    why_all = _changed_beside(rowwise, request) if request.work.is_partial else None
    present = request.present if request.work.is_partial and not why_all else {}
    before = {output: piecewise.files_by_tag(present.get(output)) for output in request.transform.outputs}
    known = set.intersection(*map(set, before.values()))
    # The same bytes can stand for other rows under other types, so those are part of what a file was made from.
    slices = [Slice(repr(request.inputs[name].columns), piece) for piece in pieces_of(request.inputs[name])]
    parts = [(each, each.parts(known)) for each in slices]
    needed = piecewise.without_repeats([part for _, its_parts in parts for part in its_parts])
    kept = known & {each.tag for each in needed}
    outputs = {
        output: _Output(output, {tag: files[tag] for tag in kept}, present[output].columns if present else [], context)
        for output, files in before.items()
    }
    due, seen = [each for each in needed if each.tag not in known], FunctionResult({})
    for each in due:
        result = python.call(function, request, context, each.piece)
        seen = seen._replace(undeclared=seen.undeclared or result.undeclared, reads=seen.reads | result.reads)
        for output, written in result.outputs.items():
            assert isinstance(written, Written)
            outputs[output].add(each.tag, written)
    observed = python.observed_in(function, seen, began_ns, request, context)
    return StepResult(
        [
            replace(each.content(parts, request.present.get(output)), observed=observed, state=_IN_PIECES)
            for output, each in outputs.items()
        ],
        extent=f"runs in full, as {why_all}" if why_all else piecewise.extent(due, parts) if present else None,
        is_partial=bool(present),
    )


def _changed_beside(rowwise: RowwiseInput, request: StepRequest) -> str | None:
    """Why no piece's result stands any more."""
    before, now = request.present[request.target].recipe["inputs"], request.work.recipe["inputs"]
    for name in (name for name in now if now[name] != before.get(name)):
        if name != rowwise["dataset"] or rowwise["is_also_whole"]:
            return f"it reads all of `{name}`"
    return None
