"""Runs a sync from a database: whole, or with a cursor by adding to the rows that it has."""

import os
from contextlib import AbstractContextManager

from headwater.config.settings import SyncSettings
from headwater.connectors import connections, postgres, sqlite
from headwater.connectors.database import Database
from headwater.errors import StepError
from headwater.names import fold
from headwater.plan.history import is_history
from headwater.run.runners.context import StepContext
from headwater.run.runners.protocol import UNCHANGED, StepRequest, StepResult
from headwater.run.runners.sync_servers import KnownServer
from headwater.run.runners.sync_state import Base, CursorState, Obstacle, only_gained_a_key, settings_digest
from headwater.run.runners.sync_transfer import Transfer
from headwater.store import Content, Version
from headwater.wording import listed
lazy from headwater.run.runners import download


def run(sync: SyncSettings, request: StepRequest, context: StepContext) -> StepResult:
    present = request.present.get(request.target)
    history = present if present and is_history(present, request.transform) and not request.work.full_refresh else None
    if history and (sync.url or not sync.cursor):
        why = "it now fetches a `url`" if sync.url else "it has no `cursor`"
        way_out = "undo the edit, or make it in a sync with another name"
        _give_up(Obstacle(f"{why}, so each run would replace them", way_out), request, context)
        history = None
    if sync.url:
        return download.run(sync, request, context)
    with context.session() as session, _open(sync, context) as database:
        transfer = Transfer(sync, request.target, context, session, database)
        try:
            table = _add_to(history, transfer, request, context) if history else transfer.anew(present)
        except Obstacle as obstacle:
            _give_up(obstacle, request, context)
            table = transfer.anew(present)
    is_same = present and present.digest == table.digest and present.fingerprint == request.work.fingerprint
    if present and is_same and present.state.read(CursorState) == table.state.read(CursorState):
        return UNCHANGED
    return StepResult([table], order_is_free=not sync.cursor and not transfer.asks_for_order)


def _open(sync: SyncSettings, context: StepContext) -> AbstractContextManager[Database]:
    name, settings, tree = sync.connection or "", context.settings, context.tree
    if connections.kind_of(name, settings) == "postgres":
        # Its one transaction is read-only. A setting of the session would outlive it in a connection pooler.
        connection = connections.connect(name, settings, tree, read_only=False)
        allow_row_security = settings.connections[fold(name)].allow_row_security
        return postgres.reading(connection, sync, settings.timezone, allow_row_security, context.attempt.interruptible)
    path = os.path.relpath(connections.sqlite_path(name, settings, tree), tree.root)
    return sqlite.reading(
        connections.connect(name, settings, tree, read_only=True), sync, path, context.attempt.interruptible
    )


def _add_to(history: Version, transfer: Transfer, request: StepRequest, context: StepContext) -> Content:
    """Raises Obstacle where the source has changed, unless the user has said to go on and that is possible."""
    sync, database, base = transfer.sync, transfer.database, Base.of(history)
    if history.kind != "table":
        raise Obstacle("they are not a table", "give the sync another name")
    known = KnownServer(context.store, request.branch, request.target, base.state)
    gained_key = only_gained_a_key(sync, base.state)
    is_edited = base.state.settings != settings_digest(sync) and not gained_key
    moved = known.why_another(database) or (None if is_edited else known.why_other_tables(database))
    gone = [name for name in base.state.declared if name not in database.declared]
    why = None
    if not base.state.settings:
        why = "another kind of step made them"
    elif is_edited or moved:
        why = " and ".join(filter(None, ["its settings changed" if is_edited else None, moved]))
    elif gone:
        why = f"the source no longer has {listed(gone)}"
    if request.work.keep_history:
        context.attempt.log(
            f"keeps its rows, and reads all once for those that it lacks: {why or 'you asked for that'}"
        )
        # Where nothing is seen to have changed, the user may know of a restore that leaves no sign.
        may_diverge = is_edited or bool(moved) or not why or _has_new_tables(base, database)
        return transfer.going_on(base, may_diverge, may_be_rewritten=is_edited and bool(sync.query))
    if why:
        raise Obstacle(why)
    server = known.note(database)
    if gained_key or _has_new_tables(base, database):
        why = "it now has a `key`" if gained_key else "a table that it reads was made anew"
        context.attempt.log(f"reads all rows once, as {why}")
        return transfer.read_again(base, server)
    return transfer.new_rows(base, server)


def _has_new_tables(base: Base, database: Database) -> bool:
    """Loaders and migrations drop or swap tables as a matter of course, but so does a restore."""
    return base.state.tables not in (None, database.tables)


def _give_up(obstacle: Obstacle, request: StepRequest, context: StepContext) -> None:
    """The accumulated rows cannot be kept. A branch may start again, since the trunk still has them."""
    name = request.target
    if request.is_on_trunk or request.work.keep_history:
        go_on = f"if that is meant, `headwater build {name} --keep-history` keeps them and adds the rows that it lacks"
        discard = f"`headwater build {name} --full-refresh` discards them and reads everything again"
        message = f"`{name}` cannot keep the rows that it has accumulated: {obstacle.why}"
        raise StepError(message, f"{obstacle.way_out or go_on}; {discard}") from None
    context.attempt.log(f"reads everything again: {obstacle.why}")
