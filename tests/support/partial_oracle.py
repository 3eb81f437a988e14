"""Changes the sources of a random project again and again, and compares each build with plain DuckDB."""

import re
from collections import Counter

import duckdb
import query_grammar
from workspace import Workspace

from headwater import Refusal
from headwater.run.runners.partial import choice
from headwater.store import pieces

SOURCES = {"facts": 9, "events": 6, "dims": 2}  # with the count of files that each starts with
DIFFERS = "differs from plain DuckDB"
_MOST_ROWS = 1500


def shrink_pieces(monkeypatch, rng):
    """So that a few hundred rows are cut, joined and sliced as millions would be."""
    monkeypatch.setattr(pieces, "PIECE_ROWS", rng.choice([12, 30]))
    monkeypatch.setattr(pieces, "SMALL_ROWS", rng.choice([10, 25]))
    monkeypatch.setattr(pieces, "MOST_SMALL_FILES", rng.choice([4, 32]))
    monkeypatch.setattr(choice, "_FEW_GROUPS", rng.choice([0.5, 1]))


class Story:
    def __init__(self, root, rng, models=10):
        self.ws, self.rng, self.plain = Workspace(root), rng, duckdb.connect(config={"threads": 1})
        self.files = {name: {} for name in SOURCES}
        self.models, self.methods = {}, Counter()
        self.ws.settings(
            "[vars]\nshift = 3\n" + "".join(f'[sources.{name}]\npath = "{name}/*.parquet"\n' for name in SOURCES)
        )
        for name, count in SOURCES.items():
            for number in range(count):
                self._deliver(name, 10 * number, self._rows(number, rng.randint(8, 24)))
        self._load()
        self.ws.sql(macros=query_grammar.MACROS)
        self.plain.execute(query_grammar.MACROS)
        self._add("collated", query_grammar.Query("SELECT * REPLACE (s COLLATE nocase AS s) FROM events", True))
        while len(self.models) < models:
            tables = dict.fromkeys(SOURCES, True) | {name: each.is_ordered for name, each in self.models.items()}
            self._add(f"m{len(self.models)}", query_grammar.query(rng, tables, depth=2))

    def _add(self, name, query):
        directive = self.rng.choices(["", "-- @materialize view\n"], weights=[5, 1])[0]
        if not directive and self.rng.random() < 0.15:
            query = query_grammar.Query(f"SELECT id, k, g, v, lower(s) AS s FROM ({query.sql}) ORDER BY ALL", True)
        self._make(name, query)
        if self.plain.sql(f"SELECT count(*) FROM {name}").fetchall()[0][0] < _MOST_ROWS:
            self.models[name] = query
            self.ws.sql(**{name: directive + query.sql})

    def _make(self, name, query):
        self.plain.execute(f"CREATE OR REPLACE TABLE {name} AS {query.sql.replace('$shift', '3')}")

    def _rows(self, number, count):
        """Most keys of a file lie close together, as a month's do."""
        rng = self.rng

        def key(spread):
            return rng.choices([None, rng.randrange(120), 12 * number + rng.randrange(spread)], weights=[1, 1, 18])[0]

        return [
            (key(14), key(5), rng.choice([0, 1, 2, None]), rng.choice([*range(10), None]), rng.choice([*"aAbBc", None]))
            for _ in range(count)
        ]

    def _deliver(self, name, number, rows):
        self.files[name][number] = rows
        self._table("delivery", rows)
        self.plain.execute(f"COPY delivery TO '{self.ws.write(f'{name}/{number:04}.parquet', b'')}'")

    def _table(self, name, rows):
        self.plain.execute(f"CREATE OR REPLACE TABLE {name} (id BIGINT, k BIGINT, g BIGINT, v BIGINT, s VARCHAR)")
        if rows:
            self.plain.execute(f"INSERT INTO {name} VALUES {', '.join(map(repr, rows)).replace('None', 'NULL')}")

    def _load(self):
        for name, files in self.files.items():
            self._table(name, [row for _, rows in sorted(files.items()) for row in rows])

    def change(self):
        rng = self.rng
        name = rng.choice(list(SOURCES))
        files = self.files[name]
        number = rng.choice(list(files))
        rows, other = list(files[number]), rng.choice([each for each in range(max(files) + 20) if each not in files])
        match rng.choice(["update", "update", "delete", "insert", "add", "remove", "empty", "copy", "move", "shuffle"]):
            case "update" if rows:
                at, column = rng.randrange(len(rows)), rng.randrange(5)
                rows[at] = (*rows[at][:column], self._rows(number // 10, 1)[0][column], *rows[at][column + 1 :])
            case "delete":
                rows = [row for row in rows if rng.random() < 0.8]
            case "insert":
                rows += self._rows(number // 10, 2) + rows[:1]
            case "empty":
                rows = []
            case "shuffle":
                rng.shuffle(rows)
            case "copy":
                number = other
            case "remove" | "move" as how if len(files) > 1:
                del files[number]
                self.ws.remove(f"{name}/{number:04}.parquet")
                if how == "remove":
                    return
                number = other
            case _:
                number, rows = other, self._rows(other // 10, rng.randint(1, 20))
        self._deliver(name, number, rows)

    def build(self, *targets, branch=None):
        batch = self.ws.project.build(*targets, branch=branch)
        for build in batch.builds:
            self._count(build, branch)

    def _count(self, build, branch):
        """Only a step that really left some of its work undone counts as partial."""
        read = re.search(r"; redid .* reading ([\d,]+) of ([\d,]+) rows?$", build.reason)
        if read and read[1] != read[2]:
            state = self.ws.project.show(build.target_id, branch=branch).version.state
            self.methods[state.as_json["method"]] += 1
        elif "failed when run in parts" in build.reason:
            print(build.reason, self.models[build.target_id].sql)
            self.methods["failed"] += 1
        elif "in full" in build.reason:
            self.methods["in full"] += 1

    def compare(self, branch=None):
        self._load()
        for name, query in self.models.items():
            self._make(name, query)
            ours, theirs = self.ws.project.read(name, branch=branch).duckdb(), self.plain.sql(f"FROM {name}")
            assert (ours.columns, list(map(str, ours.types))) == (theirs.columns, list(map(str, theirs.types)))
            arrange = list if query.is_ordered else Counter
            assert arrange(ours.fetchall()) == arrange(theirs.fetchall()), f"{name} {DIFFERS}: {query.sql}"

    def play(self, rounds):
        project, rng = self.ws.project, self.rng
        self.build()
        for number in range(rounds):
            for _ in range(rng.choice([1, 1, 1, 2, 3])):
                self.change()
            match rng.choice(["build"] * 5 + ["branch", "rollback", "gc", "lag"]):
                case "branch":
                    project.branches.fork(branch := f"try{number}")
                    self.build(*SOURCES, *self.models, branch=branch)
                    self.compare(branch)
                    project.branches.merge(branch) if rng.random() < 0.5 else project.branches.drop(branch)
                    self.change()
                case "rollback" if len(project.history(name := rng.choice([*SOURCES, *self.models]))) > 1:
                    self._roll_back(name)
                case "gc":  # it frees the versions that the steps below last saw
                    self.build(*SOURCES)
                    project.gc(retention=0)
                case "lag":
                    self.build(rng.choice(list(self.models)))
                    self.change()
            self.build()
            self.compare()
        return self.methods

    def _roll_back(self, name):
        try:
            self.ws.project.rollback(name)
        except Refusal:  # gc has freed the version before
            return
        self.build()
        self.ws.project.rollback(name, release=True)
