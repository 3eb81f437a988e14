"""All else that users call, through the command and through the library, on a small and a large project."""

import sqlite3
import statistics
import subprocess
import sys

import pipelines
from common import DATA, scratch_project, seconds, table
from workspace import HEADWATER

LEAF = "m_9_0"
CALLS = {
    "--help": None,
    "plan": lambda project: project.plan(),
    "ls": lambda project: project.ls(),
    f"show {LEAF}": lambda project: (project.show(LEAF), project.read(LEAF).duckdb().limit(10).fetchall()),
    f"query FROM {LEAF}": lambda project: project.query(f"FROM {LEAF}").duckdb().fetchall(),
    f"lineage {LEAF}": lambda project: project.lineage(LEAF).tree(),
    "plan --base main": lambda project: project.review("main"),
    f"diff {LEAF}": lambda project: project.diff(LEAF),
    f"history {LEAF}": lambda project: project.history(LEAF),
    "gc": lambda project: project.gc(),
    "builds list": lambda project: project.builds.list(limit=50),
}


def pad_history(project, count):
    """Copies of the real builds, as a year of schedules would leave."""
    columns = "batch, target, transform, kind, outputs, depends_on, reason, status, started, finished, rows"
    catalog = sqlite3.connect(project.store.catalog.path)
    with catalog:
        while (lacking := count - catalog.execute("SELECT count(*) FROM builds").fetchone()[0]) > 0:
            catalog.execute(f"INSERT INTO builds ({columns}) SELECT {columns} FROM builds LIMIT ?", [lacking])
    catalog.close()


def milliseconds(call):
    return f"{statistics.median(seconds(call) for _ in range(3)) * 1000:,.0f}"


def measure(models, builds, command):
    with scratch_project() as ws:
        pipelines.for_headwater(pipelines.many_small(DATA / "small", models), ws.root)
        ws.commit()
        project = ws.project
        project.build()
        ws.git("switch", "-c", "change")
        leaf = ws.root / f"transforms/{LEAF}.sql"
        leaf.write_text(f"{leaf.read_text()} WHERE a.id > 5")
        project.build()
        pad_history(project, builds)
        for words, call in CALLS.items():
            arguments = [command, *words.split(" ", 1 if words.startswith("query") else -1)]
            whole = milliseconds(lambda a=arguments: subprocess.run(a, cwd=ws.root, check=True, capture_output=True))
            yield whole, milliseconds(lambda call=call: call(project)) if call else ""


if __name__ == "__main__":
    command = sys.argv[1] if sys.argv[1:] else HEADWATER  # the tests' environment, which has pandas
    small, large = list(measure(50, 0, command)), list(measure(5000, 100_000, command))
    header = ["ms", "50 models: command", "library", "5,000 models, 100,000 builds: command", "library"]
    table(header, [(f"`{words}`", *a, *b) for words, a, b in zip(CALLS, small, large, strict=True)])
