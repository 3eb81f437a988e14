"""Fork, merge and drop inside the library. The merge takes a new version of every dataset."""

import statistics

from common import scratch_project, seconds, table


def measure(datasets, rows):
    with scratch_project() as ws:
        ws.settings("[vars]\nround = 0")
        ws.sql(d0=f"SELECT hash(range) AS id, $round AS round FROM range({rows})")
        ws.sql(**{f"d{n}": f"SELECT max(round) + {n} AS round FROM d{(n - 1) // 10}" for n in range(1, datasets)})
        ws.commit()
        project, times = ws.project, []
        project.build()
        size = sum(dataset.version.bytes for dataset in project.ls())
        for round in (1, 2, 3):
            ws.git("switch", "-c", name := f"change{round}")
            fork = seconds(lambda name=name: project.branches.fork(name))
            ws.settings(f"[vars]\nround = {round}")
            ws.commit()
            project.build()
            ws.git("switch", "main")
            ws.git("merge", name)
            done = []
            merge = seconds(lambda name=name, done=done: done.append(project.branches.merge(name)))
            assert len(done[0].merged) == datasets
            warnings = seconds(lambda done=done: done[0].warnings)
            times.append((fork, merge, seconds(lambda name=name: project.branches.drop(name)), warnings))
        medians = [f"{statistics.median(column) * 1000:.0f} ms" for column in zip(*times, strict=True)]
        return f"{datasets:,}", f"{size / 1e6:,.0f} MB", *medians


if __name__ == "__main__":
    header = ["Datasets", "Data", "fork", "merge", "drop", "a merge's `warnings`"]
    table(header, (measure(*shape) for shape in [(5000, 1), (10, 125_000), (10, 125_000_000)]))
