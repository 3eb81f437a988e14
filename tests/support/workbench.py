"""A real store and session without a build around them, for the code that patches and compares tables."""

import math
from contextlib import contextmanager
from dataclasses import replace

from headwater.code.file_digests import FileDigests
from headwater.config import Settings
from headwater.run.engines.shared import Engines
from headwater.run.execution import recutting
from headwater.run.runners.context import StepContext
from headwater.run.scheduler import Attempt, Task
from headwater.store import Store, pieces

# Each list has values that `=`, hash() or their text would take for one another.
LOOKALIKES = {
    "DOUBLE": ["'0.0'", "'-0.0'", "'nan'", "'inf'", "0.1", "NULL"],
    "FLOAT": ["'0.0'", "'-0.0'", "'nan'", "NULL"],
    "DECIMAL(38,2)": ["-0.01", "0", "NULL"],
    "HUGEINT": ["9007199254740992", "9007199254740993"],
    "INTERVAL": ["'1 month'", "'30 days'", "'720 hours'", "NULL"],
    "TIMETZ": ["'12:00:00+01'", "'11:00:00+00'"],
    "VARCHAR": ["'a'", "'A'", "''", "'NULL'", "NULL"],
    "VARCHAR COLLATE nocase": ["'a'", "'A'", "NULL"],
    "JSON": ["'[1]'", "'[ 1]'", "'null'", "NULL"],
    "INTEGER[]": ["[]", "[NULL]", "NULL"],
    "VARCHAR[]": ["['a, b']", "['a', 'b']", "['NULL']", "[NULL]", "['']", "[]"],
    "ENUM('a, b', 'a', 'b', 'NULL')[]": ["['a, b']", "['a', 'b']", "['NULL']", "[NULL]"],
    "DOUBLE[2]": ["['0.0', '1']", "['-0.0', '1']"],
    "STRUCT(a DOUBLE, b INTERVAL)": [
        "{a: '0.0', b: '1 month'}",
        "{a: '-0.0', b: '1 month'}",
        "{a: '0.0', b: '30 days'}",
    ],
    "MAP(VARCHAR, INTEGER)": ["MAP {'a': 1, 'b': 2}", "MAP {'b': 2, 'a': 1}", "MAP {'a=1, b': 2}"],
}
INCOMPARABLE = {
    "VARIANT": ["1", "'1'"],
    "UNION(n INTEGER, s VARCHAR)": ["union_value(n := 1)", "union_value(s := '1')"],
}


def typed(value, type):
    plain, _, collation = type.partition(" COLLATE ")
    return f"CAST({value} AS {plain})" + (f" COLLATE {collation}" if collation else "")


def lower_piece_sizes(monkeypatch, rows=100):
    monkeypatch.setattr(pieces, "PIECE_ROWS", rows)
    monkeypatch.setattr(pieces, "SMALL_ROWS", rows * 2 // 5)


def always_recut(monkeypatch):
    """However quick the steps below are, as long as there is one."""
    for name in ("_MOST_SPENT", "_MOST_WASTED"):
        monkeypatch.setattr(recutting, name, math.inf)


def piece_ids(content):
    return [piece.id for piece in pieces.pieces_of(content)]


def present_of(ws, name):
    return ws.project.store.versions.newest_tables()[name]


class Workbench:
    def __init__(self, context, session, task):
        self.context, self.session, self._task = context, session, task

    def table(self, *queries):
        """With a file for each query."""
        written = [self.session.write(query, collated=True) for query in queries]
        return self.context.keep_files("t", written[0].columns, [(each.path, each.rows) for each in written])

    def with_files(self, like, files):
        return replace(like, files=files, rows=sum(file["rows"] for file in files))

    def query(self, sql):
        return self.session.cursor.execute(sql).fetchall()

    def rows(self, content):
        return self.query(self.session.select(content))

    def piece_rows(self, content):
        return {
            piece.id: self.query(self.session.select_pieces([piece], content.columns))
            for piece in pieces.pieces_of(content)
        }

    @property
    def log(self):
        return [line.text for line in self._task.lines]


@contextmanager
def workbench(folder):
    for name in ("home", "scratch"):
        (folder / name).mkdir(parents=True)
    store = Store(str(folder / "home"))
    store.files.prepare()
    engines = Engines(store, Settings(), None, str(folder / "scratch"), "main")
    task = Task(1, "t", print, [], cost=0, timeout=600, retries=0)
    context = StepContext(engines, FileDigests(store.home), Attempt(task))
    try:
        with context.session() as session:
            yield Workbench(context, session, task)
    finally:
        engines.close()
        store.close()
