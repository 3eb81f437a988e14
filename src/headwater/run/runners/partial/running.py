"""Runs a query by the method that suits it. Whatever goes wrong with that, the user's own text runs in full."""

from dataclasses import replace

from headwater.run.engines.duckdb.engine import Session
from headwater.run.engines.duckdb.prepared import Prepared
from headwater.run.runners.append import NotIncremental
from headwater.run.runners.context import StepContext
from headwater.run.runners.partial.by_key import Upsert
from headwater.run.runners.partial.changes import InFull
from headwater.run.runners.partial.choice import choose
from headwater.run.runners.partial.method import Method
from headwater.run.runners.partial.query import SlicedQuery
from headwater.run.runners.protocol import StepRequest, StepResult
from headwater.scan.sql.slicing.nodes import Obstacle
from headwater.store import Content
from headwater.store.states import SavedState, Slicing


class CannotSlice(Exception):
    """The message follows "as"."""

    def __init__(self, why: str, order_is_free: bool = False) -> None:
        super().__init__(why)
        self.order_is_free = order_is_free


def run(
    request: StepRequest, context: StepContext, session: Session, prepared: Prepared, upsert: Upsert | None
) -> StepResult:
    """Raises CannotSlice. If the user's query is at fault, its own run then says so, at the right line."""
    is_free = False
    try:
        query = SlicedQuery(request, context, session, prepared)
        is_free = not upsert and query.tracer.is_order_free(query.tree.root)
        return replace(_run(query, upsert), order_is_free=is_free)
    except Obstacle as obstacle:
        raise CannotSlice(f"its query {obstacle}", is_free) from None
    except RecursionError:
        raise CannotSlice("its query is nested too deeply") from None
    except Exception as error:
        if context.attempt.stopped.is_set():
            raise
        # The error's text may quote a row that is gone, and this is kept with the version.
        raise CannotSlice(f"it failed when run in parts, with {type(error).__name__}") from None


def _run(query: SlicedQuery, upsert: Upsert | None) -> StepResult:
    request, extent = query.request, None
    if request.work.is_partial:
        present = request.present[request.target]
        try:
            method = choose(query, present.columns, upsert, present)
            content, extent = method.update(present)
            return StepResult([_marked(content, method)], extent=extent, is_partial=True)
        except InFull as why:
            extent = f"runs in full, as {why}"
        except Obstacle as obstacle:
            extent = f"runs in full, as its query {obstacle}"
        except NotIncremental:
            extent = "runs in full, as its columns changed"
    assert query.prepared.program.query
    text = query.prepared.named(query.prepared.text(query.prepared.program.query))
    method = choose(query, query.session.describe(text, query.prepared.is_collated), upsert, None)
    return StepResult([_marked(method.build(), method)], extent=extent)


def _marked(content: Content, method: Method) -> Content:
    return replace(content, state=SavedState.of(Slicing(method.name, keeps_order=method.keeps_order)))
