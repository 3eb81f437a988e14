"""What a small change to the data costs, as whole processes with default settings and no directive.

    changes.py [--peers PEERS_DIR] [--repeats N] [PIPELINE ...]

After all changes, `build --verify` compares every table with a full build. With --peers, the peers are timed on the
monthly pipeline too.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import DATA, seconds, table
from deliveries import Clicks, Ledger, Monthly
from monthly_peers import PEERS

PIPELINES = {"monthly": Monthly, "clicks": Clicks, "ledger": Ledger}


def timed(command, root, bin=Path(sys.executable).parent):
    environment = os.environ | {"PATH": f"{bin}:{os.environ['PATH']}"}
    os.sync()  # or the tool pays for flushing the change

    def run():
        done = subprocess.run(command.split(), cwd=root, env=environment, capture_output=True, stdin=subprocess.DEVNULL)
        assert not done.returncode, f"`{command}` failed:\n{(done.stdout + done.stderr).decode()[-1500:]}"

    return seconds(run)


def stored(root):
    return sum(file.stat().st_size for file in (root / ".headwater/data").iterdir())


def measure(name, repeats):
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        pipeline = PIPELINES[name](root := Path(folder))
        pipeline.lay_out()
        cold, size, results = timed("headwater build", root), stored(root), {}
        for change, make in pipeline.changes.items():
            runs = []
            for _ in range(repeats):
                make()
                before = stored(root)
                runs.append((timed("headwater build", root), (stored(root) - before) / size))
            results[change] = runs
        timed("headwater build --verify", root)
        forced = statistics.median(timed("headwater build --force", root) for _ in range(repeats))
    rows = [("cold build", f"{cold:.2f}", "", "", ""), ("`--force`", f"{forced:.2f}", "", "", "")]
    for change, runs in results.items():
        took, added = map(statistics.median, zip(*runs, strict=True))
        rows.append((change, f"{took:.2f}", f"{runs[0][0]:.2f}", f"{forced / took:.1f}", f"{added:.1%}"))
    table([name, "seconds", "the first time", "times as fast as `--force`", "added to the store"], rows)


def measure_peer(name, peers):
    tool, lay_out, first, after_change = PEERS[name]
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        monthly = Monthly(root := Path(folder))
        lay_out(monthly.pipeline, root)
        times = [timed(first, root, peers / tool / "bin")]
        for change in (monthly.correct, monthly.remove, monthly.add):
            change()
            times.append(timed(after_change(monthly.month), root, peers / tool / "bin"))
    return name, *(f"{each:.2f}" for each in times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pipelines", nargs="*", default=list(PIPELINES))
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_intermixed_args()
    DATA.mkdir(exist_ok=True)
    for each in given.pipelines:
        measure(each, given.repeats)
    if given.peers:
        header = ["monthly: seconds", "cold build", "one month corrected", "one month removed", "one month added"]
        table(header, (measure_peer(name, given.peers.resolve()) for name in PEERS))
