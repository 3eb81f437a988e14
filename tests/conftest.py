import os
import signal

import pytest
from hypothesis import HealthCheck, settings
from workspace import Workspace

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The tests' builds must not be reported to the developer's own catalog.
for name in ("URL", "NAMESPACE", "API_KEY"):
    os.environ.pop(f"OPENLINEAGE_{name}", None)

# The developer's own git settings must not reach the repositories that the tests make.
os.environ.update(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_SYSTEM=os.devnull)
for role in ("AUTHOR", "COMMITTER"):
    os.environ.update({f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.invalid"})


@pytest.fixture
def ws(tmp_path):
    """An empty project."""
    return Workspace(tmp_path / "project")


@pytest.fixture
def trunk(ws):
    """n -> a -> b, committed and built on main. `n` is untracked, and b is 10."""
    ws.write(".gitignore", "n.csv\n")
    ws.csv(n="x\n1\n")
    ws.sql(a="SELECT x * 10 AS x FROM n", b="SELECT max(x) AS x FROM a")
    ws.commit()
    ws.build()
    return ws


@pytest.fixture
def feature(trunk):
    """The same with feat/x checked out and built, where b is 20."""
    trunk.git("switch", "-c", "feat/x")
    trunk.sql(a="SELECT x * 20 AS x FROM n")
    trunk.commit()
    assert trunk.build() == {"a", "b"}
    return trunk
