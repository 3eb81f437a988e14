"""Headwater against its peers on the same pipelines, as whole processes, in one run.

    race.py PEERS_DIR [--tools a,b] [--repeats N] [WORKLOAD ...]

PEERS_DIR has a virtual environment for each tool (see install-peers). Each peer gets its best command for the job:
dbt is handed its previous manifest, and SQLBuild is told which model changed. Each edit is new in each repeat.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import layouts
import pipelines
import shapes
from common import DATA, table

WORKLOADS = {
    "500": lambda: pipelines.many_small(DATA / "small", 500),
    "tpch": lambda: pipelines.tpch(DATA / "tpch"),
    "chain": lambda: shapes.deep_chain(DATA / "small"),
    "fan-in": lambda: shapes.wide_fan_in(DATA / "small"),
    "long": lambda: shapes.long_queries(DATA / "small"),
    "python": lambda: shapes.python_transforms(DATA / "small"),
    "5000": lambda: pipelines.many_small(DATA / "small", 5000),
}
# Only dbt is raced on Python, and only the fastest peer on 5,000 models.
ONLY = {"python": {"headwater", "dbt"}, "5000": {"headwater", "sqlbuild", "floor"}}
JOBS = (
    "cold build",
    "nothing changed",
    "plan after an edit",
    "edit a leaf and build",
    "add a column to a root and build",
)
APPLY, CHANGED = "sqlmesh plan --auto-apply --no-prompts", "-s state:modified+ --state previous"
SQB_BUILD, SQB_PLAN = "sqb build --no-sql-analysis --concurrency 2", "sqb plan --no-sql-analysis"
COMMANDS = {  # cold, nothing changed, plan, after an edit
    "headwater": ("headwater build", "headwater build", "headwater plan", "headwater build"),
    "optimized": ("headwater build",),
    "sqlbuild": (SQB_BUILD, SQB_PLAN, SQB_PLAN, SQB_BUILD + " -s {model}+"),
    "dbt": ("dbt run", f"dbt run {CHANGED}", f"dbt ls {CHANGED}", f"dbt run {CHANGED}"),
    "sqlmesh": (APPLY, APPLY, "sqlmesh plan --explain --no-prompts", APPLY),
    "floor": ("python run.py",),
}
SLOW = 5  # a peer whose cold build takes more seconds than this does each job once
PEERS = ("sqlbuild", "dbt", "sqlmesh")


class Runner:
    def __init__(self, tool, peers, pipeline, root):
        self.tool, self.root, self.pipeline = tool, root, replace(pipeline, models=dict(pipeline.models))
        bin = peers / ("headwater" if tool == "optimized" else tool) / "bin"
        self.environment = os.environ | {"PATH": f"{bin}:{os.environ['PATH']}"}

    def lay_out(self, **edits):
        self.pipeline.models.update(edits)
        getattr(layouts, self.tool)(self.pipeline, self.root)

    def timed(self, command, model=""):
        start = time.perf_counter()
        words = command.format(model=model).split()
        done = subprocess.run(words, cwd=self.root, env=self.environment, capture_output=True, stdin=subprocess.DEVNULL)
        took = time.perf_counter() - start
        if done.returncode:
            raise RuntimeError(f"`{command}` failed:\n{(done.stdout + done.stderr).decode()[-1500:]}")
        if command.startswith("dbt run"):
            (self.root / "previous").mkdir(exist_ok=True)
            shutil.copy(self.root / "target/manifest.json", self.root / "previous")
        return took

    def race(self, repeats):
        cold, *others = COMMANDS[self.tool]
        times, original = {}, dict(self.pipeline.models)
        if self.tool == "optimized":
            self.pipeline.settings = ""
            self.lay_out()
            self.timed(cold)
            self.timed("headwater optimize --apply")
            self.pipeline.settings = (self.root / "headwater.toml").read_text()
        for _ in range(repeats):
            shutil.rmtree(self.root, ignore_errors=True)
            self.lay_out()
            os.sync()  # or the tool pays for flushing the layout
            times.setdefault(JOBS[0], []).append(self.timed(cold))
            if times[JOBS[0]][0] > SLOW and self.tool in PEERS:
                repeats = 1
                break
        names, readers = list(original), "".join(original.values()).count
        root, leaf = max(names[: max(len(names) // 10, 1)], key=lambda name: readers(f"<{name}>")), names[-1]
        for n in range(repeats if others else 0):
            took = [self.timed(others[0])]
            edited = re.sub(r"\nSELECT a\.id,", f"\nSELECT {n} AS x{n}, a.id,", original[leaf])
            self.lay_out(**{leaf: edited.replace("LIMIT 100", f"LIMIT {101 + n}")})
            assert self.pipeline.models[leaf] != original[leaf]
            took += [self.timed(others[1]), self.timed(others[2], leaf)]
            head, _, tail = original[root].rpartition("FROM part_36" if "part_36" in original[root] else "FROM <")
            self.lay_out(**{root: f"{head}, {n} AS extra_{n} {_}{tail}"})
            took.append(self.timed(others[2], root))
            for job, seconds in zip(JOBS[1:], took, strict=True):
                times.setdefault(job, []).append(seconds)
        return {job: statistics.median(runs) for job, runs in times.items()}


def race(workload, tools, peers, repeats):
    pipeline, results = WORKLOADS[workload](), {}
    for tool in tools:
        if tool in ONLY.get(workload, tools) and (tool != "optimized" or workload == "tpch"):
            with tempfile.TemporaryDirectory() as scratch:
                runner = Runner(tool, peers, pipeline, Path(scratch) / "race")
                try:
                    results[tool] = runner.race(repeats)
                except RuntimeError as failure:
                    if tool not in PEERS:
                        raise
                    print(f"{tool} on {workload}: {failure}", file=sys.stderr)
    rows = []
    for job in JOBS:
        best = min((results[tool][job] for tool in PEERS if tool in results), default=None)
        ours = [results[tool][job] for tool in ("headwater", "optimized") if job in results.get(tool, ())]
        ratios = ", optimized ".join(f"{best / seconds:.1f}" for seconds in ours) if best else ""
        rows.append((job, *(f"{times[job]:.2f}" if job in times else "" for times in results.values()), ratios))
    table([f"{workload}: seconds", *results, "times as fast"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peers", type=Path)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--tools", default=",".join(COMMANDS))
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_intermixed_args()
    for each in given.workloads:
        race(each, given.tools.split(","), given.peers.resolve(), given.repeats)
