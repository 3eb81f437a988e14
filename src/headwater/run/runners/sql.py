"""Runs a SQL transform on DuckDB."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from headwater.plan.fingerprint import are_alike_but_for
from headwater.programs import Program
from headwater.run.engines.duckdb.engine import Session
from headwater.run.engines.duckdb.prepared import Prepared, SqlCode
from headwater.run.runners.context import StepContext
from headwater.run.runners.protocol import StepRequest, StepResult
from headwater.sql_text import qualified
from headwater.store import Built, Content, Store, pieces
from headwater.store.states import SavedState, Slicing
lazy from headwater.run.runners import upsert
lazy from headwater.run.runners.partial import running
lazy from headwater.run.runners.partial.by_key import Upsert

_SLOW_SECONDS = 5  # a step that takes this long is worth slicing, however few rows it reads


def run(program: Program, request: StepRequest, context: StepContext) -> StepResult:
    transform = request.transform
    with context.session() as session:
        code, is_view = SqlCode.of(program, transform), transform.traits.is_view
        is_sliced = _is_worth_slicing(request, context.store)
        if is_sliced:
            session.clear()
        prepared = Prepared(session, code, request.inputs, request.work.matches, is_view)
        if how := transform.traits.demand:
            with prepared.query(may_run=False) as query:
                upsert.refuse_unknown_columns(session, how, query, transform.file)
        if _was_too_small(request):
            why = "it is not stored in pieces yet" if is_sliced else "its inputs are small, or one piece each"
            context.attempt.log(f"runs in full, as {why}")
        if not is_sliced:
            return StepResult(_as_written(request, context, session, prepared))
        try:
            if program.script:
                raise running.CannotSlice("it is a script, and not one query")
            return running.run(request, context, session, prepared, _upsert(request, session))
        except running.CannotSlice as obstacle:
            state = SavedState.of(Slicing(method="", obstacle=str(obstacle)))
            outputs = [replace(each, state=state) for each in _as_written(request, context, session, prepared)]
            extent = f"runs in full, as {obstacle}" if request.present else None
            return StepResult(outputs, extent=extent, order_is_free=obstacle.order_is_free)


def _is_worth_slicing(request: StepRequest, store: Store) -> bool:
    work, present = request.work, request.present.get(request.target)
    if work.as_written or request.transform.always or not request.inputs:
        return False
    if work.in_pieces or work.is_partial or (present and present.seconds > _SLOW_SECONDS):
        return True
    tables = _tables(request.inputs.values(), store)
    is_large = sum(each.rows or 0 for each in tables) >= pieces.SMALL_ROWS
    return is_large and any(len(pieces.pieces_of(each)) > 1 for each in tables)


def _was_too_small(request: StepRequest) -> bool:
    """Whether only that keeps it from redoing a part. Any other cause is in its reason."""
    work, present = request.work, request.present.get(request.target)
    if not present or present.state.read(Slicing) or work.in_pieces or work.is_forced or request.transform.always:
        return False
    return are_alike_but_for(present.recipe, work.recipe, "inputs")


def _tables(inputs: Iterable[Built], store: Store) -> list[Built]:
    """In place of a view, the tables that it reads."""
    found, queue = {}, list(inputs)
    for each in queue:
        if each.digest not in found:
            found[each.digest] = each
            queue += store.inputs_of(each).values() if each.view else ()
    return [each for each in found.values() if not each.view]


def _upsert(request: StepRequest, session: Session) -> Upsert | None:
    how = request.transform.traits.demand
    if not how or how["strategy"] != "upsert":
        return None
    return Upsert(how["key"], partial(upsert.last_of_each_key, session, how))


def _as_written(request: StepRequest, context: StepContext, session: Session, prepared: Prepared) -> list[Content]:
    program = prepared.program
    for statement in program.script:
        prepared.execute(statement)
    tables = [prepared.named(f"FROM {qualified(parts)}") for parts in program.created.values()]
    written = [session.write(table, prepared.is_collated) for table in tables]
    if program.query:
        with prepared.query() as query:
            its_upsert = _upsert(request, session)
            written.append(
                session.write(its_upsert.last_of_each_key(query) if its_upsert else query, prepared.is_collated)
            )
    return [context.keep(name, each) for name, each in zip(request.transform.outputs, written, strict=True)]
