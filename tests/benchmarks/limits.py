"""How time and memory grow, and what a small Python transform costs."""

import statistics
import subprocess
import sys

import layouts
import pipelines
import shapes
from common import DATA, scratch_project, table
from workspace import HEADWATER


def python_overhead():
    """One job, so that a step's time is its own: all of it counts, its 2,000 rows too."""
    with scratch_project() as ws:
        layouts.headwater(shapes.python_transforms(DATA / "small"), ws.root)
        builds = [each for each in ws.project.build(jobs=1).builds if each.kind == "python"]
        return f"{statistics.median(each.seconds for each in builds) * 1000:.1f} ms"


def large():
    with scratch_project() as ws:
        pipeline = pipelines.tpch(DATA / "tpch10", 10)
        layouts.headwater(pipelines.Pipeline({}, pipeline.models), ws.root)
        ws.settings(
            'memory_limit = "4GB"\n' + "".join(f'[sources.{n}]\npath = "{p}"\n' for n, p in pipeline.sources.items())
        )
        return built(ws)


def many(count):
    with scratch_project() as ws:
        layouts.headwater(pipelines.many_small(DATA / "small", count), ws.root)
        return built(ws)


def built(ws):
    """Measured from a small process, as a child's peak starts at its parent's."""
    return subprocess.run(
        [sys.executable, "-c", MEASURE, HEADWATER], cwd=ws.root, check=True, capture_output=True, text=True
    ).stdout


MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.argv[1], "build"], check=True, capture_output=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
print(f"{time.perf_counter() - start:.1f} s, {peak:,.0f} MB at most", end="")
"""

if __name__ == "__main__":
    jobs = {
        "a small Python transform": python_overhead,
        "cold build, 500 models": lambda: many(500),
        "cold build, 5,000 models": lambda: many(5000),
        'cold build, TPC-H at scale 10, `memory_limit = "4GB"`': large,
    }
    table(["Job", "Measured"], ((name, job()) for name, job in jobs.items()))
