"""One run of a sync against one snapshot of its database: what to fetch, and where the cursor stands afterwards."""

import os
import re
from dataclasses import replace
from typing import Any

from headwater.config.settings import SyncSettings, as_list
from headwater.connectors.cursors import Cursor, cursor_of
from headwater.connectors.database import Database, Seen, Server, column_named
from headwater.names import DatasetName, fold
from headwater.run.engines.duckdb.engine import Session
from headwater.run.engines.duckdb.namespace import Written
from headwater.run.runners import sync_joining
from headwater.run.runners.context import StepContext
from headwater.run.runners.sync_columns import check_types, reshaped
from headwater.run.runners.sync_rows import SyncRows
from headwater.run.runners.sync_state import NOT_RECORDED, Base, CursorState, Obstacle, settings_digest
from headwater.sql_text import identifier, literal
from headwater.store import Content
from headwater.store.states import SavedState
from headwater.store.versions import same_rows
from headwater.wording import counted


class Transfer:
    """A run is one of `anew`, `new_rows`, `read_again` and `going_on`. All but the first may raise Obstacle."""

    def __init__(
        self, sync: SyncSettings, dataset: DatasetName, context: StepContext, session: Session, database: Database
    ) -> None:
        self.sync, self.database = sync, database
        self._dataset, self._context, self._session, self._log = dataset, context, session, context.attempt.log
        names = list(database.declared)
        self._cursor = column_named(sync.cursor, names, "cursor") if sync.cursor else ""
        key = [column_named(name, names, "key") for name in as_list(sync.key)]
        self._rows = SyncRows(context, session, names, self._cursor, key)

    @property
    def asks_for_order(self) -> bool:
        """Otherwise a database returns rows in any order."""
        return bool(re.search(r"(?i)\border\s+by\b", self.sync.query or ""))

    def anew(self, present: Content | None) -> Content:
        """The source's rows, and no others."""
        if not self._cursor:
            return self._whole(present, self._fetch({}, Cursor(""), None)[0])
        fetched, _, state = self._fetch_all({})
        return _with_state(self._whole(present, fetched), state)

    def going_on(self, base: Base, may_diverge: bool, may_be_rewritten: bool) -> Content:
        """For --keep-history: the held rows, and those that they lack of a source that may be another one."""
        rows = self._rows
        held, fetched, cursor, state = self._both_sides(base, may_convert=True)
        if rows.key:
            return _with_state(sync_joining.by_key(rows, held, fetched, cursor, expects_updates=False), state)
        table = sync_joining.without_key(rows, held, fetched, cursor, may_diverge, may_be_rewritten)
        return _with_state(table, replace(state, inherited=sync_joining.inherited(rows, held, fetched)))

    def read_again(self, base: Base, server: Server | None) -> Content:
        """The held rows, and those that they lack of the same source, to which the old cursor may not apply."""
        rows, inherited = self._rows, base.state.inherited
        held, fetched, cursor, state = self._both_sides(base, may_convert=False)
        state = replace(state, server=server)
        if rows.key:
            return _with_state(sync_joining.by_key(rows, held, fetched, cursor, expects_updates=True), state)
        table = sync_joining.without_key(rows, held, fetched, cursor, may_diverge=True, may_be_rewritten=False)
        unplaced = self._session.write(f"FROM ({rows.select(fetched)}) WHERE {identifier(self._cursor)} IS NULL")
        return _with_state(rows.grown(table, unplaced, inherited), replace(state, inherited=inherited))

    def _both_sides(self, base: Base, may_convert: bool) -> tuple[Content, Written, Cursor, CursorState]:
        """The held rows in the source's columns, and then all that `_fetch_all` answers."""
        rows = self._rows
        if set(map(fold, base.state.declared)).isdisjoint(map(fold, rows.names)):
            raise Obstacle("the source has none of their columns", "give the columns their old names in a `query`")
        fetched, cursor, state = self._fetch_all(base.state.seen)
        check_types(rows, base, fetched.columns, self.database.declared, may_convert)
        return reshaped(rows, base, fetched.columns, fetched), fetched, cursor, state

    def new_rows(self, base: Base, server: Server | None) -> Content:
        """The held rows, and those from the cursor on."""
        rows, before = self._rows, base.state
        since, awaited, seen = before.cursor, before.awaited, before.seen
        cursor = self._ordered(base.rows) if before.order is None else Cursor(self._cursor, before.order, before.prefix)
        everything = None
        if before.declared.keys() != set(rows.names):  # the old rows need their new columns
            everything, seen = self._fetch(seen, cursor, None)
            everything = rows.latest(everything, cursor)
        # The first release compared all text as text, and so it may have skipped rows.
        was_text = before.order is None and cursor.order != "native"
        start = since
        if since is not None and (why := self._why_catch_up(base, was_text)):
            self._log(f"reads all rows once, for any that were missed: {why}")
            start = None
        read, seen = self._fetch(seen, cursor, start)
        if since is None:
            cursor = self._ordered(read)
            awaited = awaited if (before.order or "native") == cursor.order else None
        has_lost = False  # whether the rows with no position lose to held rows, as they did in the last run
        if contested := rows.outranked(read, [base.rows], cursor):
            has_lost = contested == before.outranked
            if not has_lost and start is not None:
                self._log(f"reads all rows, to see if those with no `{self._cursor}` are their keys' latest")
                start = None
                read, seen = self._fetch(seen, cursor, start)
        fetched = rows.latest(rows.without_outranked(read, base.rows, cursor) if has_lost else read, cursor)
        check_types(rows, base, fetched.columns, self.database.declared, may_convert=False)
        held = reshaped(rows, base, fetched.columns, everything)

        last = self._last(fetched, cursor)
        outranked = rows.outranked(read, [fetched, held] if has_lost else [fetched], cursor)
        fetched = rows.without_old(held, fetched, cursor, None if was_text else since, is_all=start is None)
        if was_text and since is not None:
            since, awaited = rows.value(f"SELECT ({cursor.position_of_text(literal(str(since)))})::VARCHAR"), None
        table = rows.grown(held, fetched, before.inherited)
        state = self._state(cursor, self._advanced(since, last, awaited), outranked, seen)
        state = replace(state, inherited=before.inherited, server=server)
        # Transaction ids move on all the time, which alone must not add a version.
        is_as_before = table.digest == base.rows.digest and replace(state, server=before.server) == before
        return _with_state(table, before if is_as_before and before.server else state)

    def _whole(self, present: Content | None, fetched: Written) -> Content:
        if present and self._rows.is_same(present, fetched, self.asks_for_order):
            return same_rows(present)
        return self._context.keep(self._dataset, fetched)

    def _fetch_all(self, seen: Seen) -> tuple[Written, Cursor, CursorState]:
        """The source's rows, with the cursor and state of a sync that starts from them."""
        read, seen = self._fetch(seen, Cursor(self._cursor), None)
        cursor = self._ordered(read)
        fetched = self._rows.latest(read, cursor)
        reached = self._advanced(None, self._last(fetched, cursor), None)
        return fetched, cursor, self._state(cursor, reached, self._rows.outranked(read, [fetched], cursor), seen)

    def _fetch(self, seen: Seen, cursor: Cursor, since: Any) -> tuple[Written, Seen]:
        path = self._context.aside(".csv")
        read = self.database.read(self._session.cursor, path, seen, cursor if cursor.name else None, since)
        written = self._session.write(read.query)
        os.remove(path)
        if since is not None and cursor.order != "native":
            condition = cursor.from_on(since, self._rows.cursor_type(written.columns))
            written = self._session.write(f"FROM ({self._rows.select(written)}) WHERE {condition}")
        self._log(f"fetched {counted(written.rows, 'row')}")
        for note in read.notes:
            self._log(note)
        return written, read.seen

    def _state(self, cursor: Cursor, reached: tuple[Any, Any], outranked: str | None, seen: Seen) -> CursorState:
        since, awaited = reached
        return CursorState(
            cursor=since,
            awaited=awaited,
            order=cursor.order,
            prefix=cursor.prefix,
            visibility=self.database.visibility,
            outranked=outranked,
            settings=settings_digest(self.sync),
            place=self.database.place,
            server=self.database.server,
            schemas=self.database.schemas,
            tables=self.database.tables,
            declared=self.database.declared,
            seen=seen,
        )

    def _advanced(self, since: Any, last: Any, awaited: Any) -> tuple[Any, Any]:
        """The next run's `cursor` and `awaited`.

        An open transaction can still commit a row below `last`, so the cursor moves there only after a run that saw
        the end of each.
        """
        if last is None or not (unfinished := self.database.unfinished()):
            return since if last is None else last, None
        if awaited:
            awaited_value, transactions = awaited
            if self.database.has_finished(transactions):
                since, awaited = awaited_value, None
        if last == since:
            return since, None
        self._log("other transactions were open, so the next run reads some of these rows again")
        return since, awaited or [last, unfinished]

    def _ordered(self, rows: Written | Content) -> Cursor:
        query, type = self._rows.select(rows), self._rows.cursor_type(rows.columns)
        cursor = cursor_of(self._session.cursor, query, self._cursor, type, self.database.times_are_text)
        if cursor.order == "unknown":
            self._log(f"the values of `{self._cursor}` show no order, so the next run reads all rows too")
        return cursor

    def _last(self, fetched: Written, cursor: Cursor) -> Any:
        rows = self._rows.positioned(fetched, cursor)
        if cursor.order == "native":
            return self.database.last(self._session.cursor, rows.query, cursor.name)
        return self._rows.value(f"SELECT max({rows.position})::VARCHAR FROM ({rows.query})")

    def _why_catch_up(self, base: Base, was_text: bool) -> str | None:
        if was_text:
            return f"`{self._cursor}` was compared as text"
        if base.state.visibility != self.database.visibility:
            return "the role or its row-level security may have changed"
        # The first release let NULL replace any value.
        may_have_lost, held = self._rows.key and base.state.outranked == NOT_RECORDED, self._rows.select(base.rows)
        if may_have_lost and self._rows.any(f"FROM ({held}) WHERE {identifier(self._cursor)} IS NULL"):
            return f"a row with no `{self._cursor}` may have replaced a later one"
        return None


def _with_state(table: Content, state: CursorState) -> Content:
    return replace(table, state=SavedState.of(state), holds_history=True)
