"""Runs a Python transform with a `rowwise` input: once for each piece of it whose result is not at hand."""

import time
from dataclasses import replace

from headwater.columns import Column
from headwater.names import DatasetName
from headwater.programs import Function, RowwiseInput
from headwater.run.engines.duckdb.namespace import Written
from headwater.run.engines.python.messages import FunctionResult
from headwater.run.runners import piecewise, python
from headwater.run.runners.context import StepContext
from headwater.run.runners.piecewise import Slice
from headwater.run.runners.protocol import StepRequest, StepResult
from headwater.store import Content, StoredFile, parquet
from headwater.store.pieces import pieces_of
from headwater.store.states import SavedState, Slicing
from headwater.store.versions import table_of

_IN_PIECES = SavedState.of(Slicing("pieces", keeps_order=True))


class _Uneven(Exception):
    """Two pieces gave other columns, so only one call on all rows can tell what a full build gives."""


class _Output:
    """The files that one output has for each piece. `kept` are those of the present version that are still right."""

    def __init__(self, name: DatasetName, kept: dict[str, StoredFile], columns: list[Column]) -> None:
        self._name, self.files, self._columns = name, kept, columns
        self._has_rows = any(file["rows"] for file in kept.values())
        self._empty = [tag for tag, file in kept.items() if not file["rows"]]

    def add(self, tag: str, written: Written, context: StepContext) -> None:
        """A result with no rows may have lost its types, so it has no say in the columns once another has rows."""
        if not self._has_rows:
            self._columns, self._has_rows = written.columns, bool(written.rows)
        if not written.rows:
            self._empty.append(tag)
        elif written.columns == self._columns:
            (self.files[tag],) = context.keep(self._name, written).files
        else:
            odd = next((each for each in written.columns if each not in self._columns), None)
            raise _Uneven(f"`{odd.name}` is {odd.type} for only some pieces" if odd else "its pieces differ in columns")

    def content(self, parts: list[tuple[Slice, list[Slice]]], request: StepRequest, context: StepContext) -> Content:
        like = table_of(self._name, self._columns, [])
        with context.session() as session:
            if self._empty:
                (empty,) = context.keep(self._name, session.write(parquet.select([], self._columns))).files
                self.files |= dict.fromkeys(self._empty, empty)
            present = request.present.get(self._name)
            return piecewise.assemble(context, session, like, parts, self.files, present)


def run(function: Function, rowwise: RowwiseInput, request: StepRequest, context: StepContext) -> StepResult:
    version = request.inputs[rowwise["dataset"]]
    if request.work.as_written or version.rows == 0:
        return python.run(function, request, context)
    if version.kind != "table":
        return _in_one_call(function, request, context, f"`{version.dataset}` is not a stored table")
    try:
        return _in_pieces(function, rowwise, request, context)
    except _Uneven as why:
        context.attempt.warn([f"it is called on all rows at once, as {why}: give each column one type"])
        return _in_one_call(function, request, context, str(why))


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
        output: _Output(output, {tag: files[tag] for tag in kept}, present[output].columns if present else [])
        for output, files in before.items()
    }
    due, seen = [each for each in needed if each.tag not in known], FunctionResult({})
    for each in due:
        result = python.call(function, request, context, each.piece)
        seen = seen._replace(undeclared=seen.undeclared or result.undeclared, reads=seen.reads | result.reads)
        for output, written in result.outputs.items():
            assert isinstance(written, Written)
            outputs[output].add(each.tag, written, context)
    observed = python.observed_in(function, seen, began_ns, request, context)
    return StepResult(
        [
            replace(each.content(parts, request, context), observed=observed, state=_IN_PIECES)
            for each in outputs.values()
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
