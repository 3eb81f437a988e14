"""Compares the rows that a sync has fetched with those that it holds, and joins them."""

from collections.abc import Iterable
from typing import Any

from headwater.columns import Column
from headwater.connectors import overlap
from headwater.connectors.cursors import Cursor
from headwater.connectors.overlap import Positioned
from headwater.errors import StepError
from headwater.names import fold
from headwater.records import record
from headwater.run.engines.duckdb.engine import Session
from headwater.run.engines.duckdb.namespace import Written
from headwater.run.runners import append, exact_values
from headwater.run.runners.context import StepContext
from headwater.run.runners.row_marks import after_row, marked
from headwater.sql_text import identifier
from headwater.store import Content, parquet
from headwater.store.pieces import pieces_of
from headwater.store.versions import same_rows
from headwater.wording import listed


def row_text(names: Iterable[str]) -> str:
    """A row, for telling it from another. As values, 0.0 equals -0.0 and a month equals 30 days."""
    return f"[{', '.join(f'CAST({identifier(name)} AS VARCHAR)' for name in names)}]"


@record()
class SyncRows:
    """Rows are compared in the source's columns alone. A column that the source has dropped is NULL in new rows."""

    context: StepContext
    session: Session
    names: list[str]  # the source's columns
    cursor: str  # empty if there is none
    key: list[str]

    def select(self, rows: Written | Content) -> str:
        return self.session.select(rows) if isinstance(rows, Content) else parquet.select([rows.path], rows.columns)

    def value(self, query: str) -> Any:
        return self.session.cursor.execute(query).fetchall()[0][0]

    def any(self, query: str) -> bool:
        return bool(self.session.cursor.execute(f"SELECT 1 FROM ({query}) LIMIT 1").fetchall())

    def cursor_type(self, columns: list[Column]) -> str:
        return next(type for name, type, _ in columns if name == self.cursor)

    def positioned(self, rows: Written | Content, cursor: Cursor) -> Positioned:
        return Positioned(self.select(rows), cursor.position(self.cursor_type(rows.columns)))

    def minus(self, left: str, right: str) -> str:
        """As EXCEPT ALL, but exact, and in the order of `left`."""
        row = row_text(self.names)
        numbered = f"SELECT *, {row} AS __row, row_number() OVER () AS __at FROM ({left})"
        return (
            f"SELECT {', '.join(map(identifier, self.names))} FROM ({numbered}) "
            f"LEFT JOIN (SELECT {row} AS __row, count(*) AS __had FROM ({right}) GROUP BY ALL) USING (__row) "
            "QUALIFY row_number() OVER (PARTITION BY __row ORDER BY __at) > coalesce(__had, 0) ORDER BY __at"
        )

    def is_same(self, present: Content, fetched: Written, in_order: bool) -> bool:
        """Equal rows need not be equal bytes."""
        if present.rows != fetched.rows or present.columns != fetched.columns:
            return False
        own, new = self.select(present), self.select(fetched)
        if not self.any(exact_values.first_difference(own, new, present.columns)):
            return True
        hashes = f"SELECT sum({exact_values.row_hash(present.columns)}) FROM"
        if in_order or self.value(f"{hashes} ({own})") != self.value(f"{hashes} ({new})"):
            return False
        forms = f"SELECT {', '.join(exact_values.row_forms(present.columns))} FROM"
        return not self.any(f"{forms} ({new}) EXCEPT ALL {forms} ({own})")

    def repeats_a_key(self, rows: Written | Content) -> bool:
        key = ", ".join(map(identifier, self.key))
        return self.any(f"SELECT {key} FROM ({self.select(rows)}) GROUP BY ALL HAVING count(*) > 1")

    def latest(self, fetched: Written, cursor: Cursor) -> Written:
        """With a key, one row for each: that with the greatest cursor."""
        if not self.key or not self.repeats_a_key(fetched):
            return fetched
        key = ", ".join(map(identifier, self.key))
        latest = self.session.write(overlap.latest(self.positioned(fetched, cursor), key, identifier(self.cursor)))
        if self.repeats_a_key(latest):
            message = (
                f"several rows have the same key ({listed(self.key)}) and `{self.cursor}` does not tell the latest"
            )
            hint = "give a `key` that tells the rows apart, or none"
            if cursor.order != "native":
                hint += f"; or turn each `{self.cursor}` into a number or an ISO 8601 time in a `query`"
            raise StepError(message, hint)
        return latest

    def outranked(self, read: Written, rivals: list[Written | Content], cursor: Cursor) -> str | None:
        """A digest of the rows that have no position while a rival with their key has one, or None if there are none.

        Such a row is either an early state of its key, or the rival itself after an edit. Only all rows tell which.
        """
        fetched = self.positioned(read, cursor)
        if (
            not self.key
            or cursor.order == "unknown"
            or not self.any(fetched.where(f"{fetched.position} IS NULL").query)
        ):
            return None
        tests = [overlap.is_outranked(fetched, self.positioned(each, cursor), row_text(self.key)) for each in rivals]
        losers = fetched.where(" OR ".join(tests)).query
        digest: str | None = self.value(f"SELECT sum(hash({row_text(self.names)}))::VARCHAR FROM ({losers})")
        return digest

    def without_outranked(self, read: Written, held: Content, cursor: Cursor) -> Written:
        fetched = self.positioned(read, cursor)
        is_outranked = overlap.is_outranked(fetched, self.positioned(held, cursor), row_text(self.key))
        return self.session.write(fetched.where(f"NOT {is_outranked}").query)

    def without_old(self, held: Content, fetched: Written, cursor: Cursor, since: Any, is_all: bool) -> Written:
        """Rows from before `since`, and strays, must not undo or repeat what is held."""
        new, own = self.positioned(fetched, cursor), self.positioned(held, cursor)
        column, bound = identifier(self.cursor), cursor.bound(since, self.cursor_type(fetched.columns))
        if not self.key:
            if is_all or self.any(new.where(f"{new.position} IS NULL AND {column} IS NOT NULL").query):
                return self.session.write(overlap.without_edited(new, own, held.rows or 0, column, bound))
            return fetched
        key, later = row_text(self.key), own.where(f"{own.position} > {bound}")
        if is_all:
            new = Positioned(overlap.without_superseded(new, own, key, bound), new.position)
        elif not self.any(later.query):
            return fetched
        # The rows at `since` come again in every run. After a restore, a later state of one may be held.
        is_behind = f"{new.position} = {bound} AND {key} IN (SELECT __key FROM ({later.keys(key)}))"
        return self.session.write(new.where(f"NOT coalesce({is_behind}, false)").query)

    def grown(self, held: Content, fetched: Written, inherited: int) -> Content:
        """The rows that share the last value come again, so only those that are not held are new."""
        cursor, own, new = identifier(self.cursor), self.select(held), self.select(fetched)
        is_in_range = f"{cursor} >= (SELECT min({cursor}) FROM ({new}))"
        lacking = self.minus(new, f"FROM ({own}) WHERE {is_in_range} OR {cursor} IS NULL")
        if self.key:
            return self.upserted(held, lacking)
        # A row without a cursor value may get one, and then come again: so these are kept as the source has them.
        since_inherited = f"FROM ({own}) OFFSET {inherited}" if inherited else own
        own_nulls, new_nulls = (f"FROM ({each}) WHERE {cursor} IS NULL" for each in (since_inherited, new))
        if not self.any(self.minus(own_nulls, new_nulls)):
            return self.appended(held, lacking)
        if inherited:
            nulls = marked(self.session, pieces_of(held), held.columns, f"WHERE {cursor} IS NULL")
            staying = append.replace_marked(self.context, self.session, held, after_row(inherited, held, nulls), [])
            return self.grown(staying, fetched, inherited)
        added = self._padded(self.minus(new, f"FROM ({own}) WHERE {is_in_range}"), held)
        return append.replace_rows(self.context, self.session, held, added, [self.cursor], f"{own_nulls} LIMIT 1")

    def appended(self, held: Content, query: str) -> Content:
        return append.append(self.context, self.session, held, self._padded(query, held))

    def upserted(self, held: Content, query: str) -> Content:
        changed = self.session.write(self._padded(query, held))
        if not changed.rows:
            return same_rows(held)
        return append.replace_rows(self.context, self.session, held, self.select(changed), self.key)

    def rewritten(self, held: Content, query: str) -> Content:
        return self.context.keep(held.dataset, self.session.write(query))

    def dropped(self, held: Content) -> list[Column]:
        """The held columns that the source no longer has."""
        names = set(map(fold, self.names))
        return [column for column in held.columns if fold(column.name) not in names]

    def _padded(self, query: str, held: Content) -> str:
        nulls = [f"CAST(NULL AS {column.type}) AS {identifier(column.name)}" for column in self.dropped(held)]
        return f"SELECT *, {', '.join(nulls)} FROM ({query})" if nulls else query
