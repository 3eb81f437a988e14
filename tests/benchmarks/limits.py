"""TPC-H at scale 10 under a 4 GB memory limit, and what a small Python transform costs."""

import resource
import statistics

import layouts
import pipelines
import shapes
from common import DATA, scratch_project, seconds, table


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
        took = seconds(lambda: ws.cli("build"))
        return f"{took:.0f} s, {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20:.1f} GiB at most"


if __name__ == "__main__":
    table(["Job", "Measured"], [("a small Python transform", python_overhead()), ("TPC-H, scale 10, 4 GB", large())])
